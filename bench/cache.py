"""Redis as the benchmark sees it: filling it, watching deletes arrive, and feeding it ready-made commands."""

import socket
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from bench.meter import WrongResult, require
from stack import RedisCluster, RedisServer

DELAY_SECONDS = 1
VALUE_BYTES = 200
BYSTANDERS = 100
_KEYS_PER_COMMAND = 64
_COMMANDS_PER_WRITE = 16
_WRITES_IN_FLIGHT = 4

# These scripts take keys as plain arguments, so that a Cluster node accepts several slots at once.
_FILL_OWN_SLOTS = """local value = string.rep('v', ARGV[3])
for id = 0, ARGV[1] - 1 do redis.pcall('SET', ARGV[2] .. ':' .. id, value) end"""
_REPLANT = """local gone = {}
for _, key in ipairs(ARGV) do
    if redis.call('SETNX', key, 'planted again') == 1 then gone[#gone + 1] = key end
end
return gone"""


def key_of(id_: int) -> str:
    return f"product:{id_}"


@dataclass(frozen=True)
class Cache:
    """One server or a Cluster, with the worker's `redis` section for it and the prefixes of its keys."""

    servers: RedisServer | RedisCluster
    settings: Mapping[str, Any]
    prefixes: Sequence[str] = ("product",)

    @property
    def nodes(self) -> list[RedisServer]:
        return self.servers.nodes if isinstance(self.servers, RedisCluster) else [self.servers]

    def by_node(self, keys: Iterable[str]) -> dict[RedisServer, list[str]]:
        found: dict[RedisServer, list[str]] = {}
        for key in keys:
            node = self.servers.owner(key) if isinstance(self.servers, RedisCluster) else self.servers
            found.setdefault(node, []).append(key)
        return found

    def size(self) -> int:
        return sum(node.client.dbsize() for node in self.nodes)

    def clear(self) -> None:
        for node in self.nodes:
            node.client.flushall()

    def add(self, count: int, prefix: str = "product") -> None:
        for node in self.nodes:
            if isinstance(self.servers, RedisCluster):
                node.client.eval(_FILL_OWN_SLOTS, 0, count, prefix, VALUE_BYTES)
            else:
                node.client.execute_command("DEBUG", "POPULATE", count, prefix, VALUE_BYTES)

    def fill(self, count: int) -> None:
        """Leaves the keys of the ids below `count`, and some bystanders above."""
        self.clear()
        for prefix in self.prefixes:
            self.add(count + BYSTANDERS, prefix)
        require(self.size(), (count + BYSTANDERS) * len(self.prefixes), "keys in Redis")

    def require_only_bystanders(self, count: int) -> None:
        left = {key for node in self.nodes for prefix in self.prefixes for key in node.client.keys(f"{prefix}:*")}
        bystanders = {f"{prefix}:{id_}" for prefix in self.prefixes for id_ in range(count, count + BYSTANDERS)}
        require(len(left - bystanders), 0, "stale keys")
        require(len(bystanders - left), 0, "keys deleted without cause")


def plain_cache(server: RedisServer) -> Cache:
    return Cache(server, {"url": server.url})


class Witnesses:
    """Keys that are planted again as soon as they are deleted, which makes the second delete visible from outside."""

    def __init__(self, cache: Cache, ids: Iterable[int]) -> None:
        self._waiting = cache.by_node(map(key_of, set(ids)))
        self._first_deleted_after: dict[str, float] = {}
        self._last_look = time.monotonic()
        self.last_first_delete = 0.0  # when it was seen

    def all_deleted_twice(self) -> bool:
        previous_look, self._last_look = self._last_look, time.monotonic()
        for node, keys in self._waiting.items():
            for key in node.client.eval(_REPLANT, 0, *keys) if keys else []:
                waited = time.monotonic() - self._first_deleted_after.get(key, previous_look)
                if key in self._first_deleted_after and waited < 0.99 * DELAY_SECONDS:
                    raise WrongResult(f"{key} was deleted again after only {waited:.3f} s")
                # After so long a pause between two looks, both deletes may have passed unseen.
                if key in self._first_deleted_after or waited >= DELAY_SECONDS:
                    keys.remove(key)
                    node.client.delete(key)
                if key not in self._first_deleted_after:
                    self.last_first_delete = time.monotonic()
                self._first_deleted_after[key] = previous_look
        return not any(self._waiting.values())

    def begin(self) -> None:
        self._last_look = time.monotonic()


def encode_command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def in_writes(commands: Sequence[bytes], per_write: int) -> list[tuple[bytes, int]]:
    """Joins commands that are answered by one line or by bits. Each write comes with its number of commands."""
    groups = (commands[start : start + per_write] for start in range(0, len(commands), per_write))
    return [(b"".join(group), len(group)) for group in groups]


def unlink_writes(ids: Sequence[int]) -> list[tuple[bytes, int]]:
    keys = [key_of(id_).encode() for id_ in ids]
    starts = range(0, len(keys), _KEYS_PER_COMMAND)
    return in_writes(
        [encode_command(b"UNLINK", *keys[at : at + _KEYS_PER_COMMAND]) for at in starts], _COMMANDS_PER_WRITE
    )


def _skip_reply(replies: BinaryIO) -> None:
    line = replies.readline()
    if line.startswith(b"$"):
        replies.readline()
    elif line.startswith(b"*"):
        replies.read(int(line[1:]) * len(b":0\r\n"))
    elif not line.startswith((b":", b"+")):
        raise WrongResult(f"Redis answered {line!r}")


def feed(server: RedisServer, writes: Sequence[tuple[bytes, int]], repeat: bool = False) -> None:
    """Keeps Redis busy with the writes. With `repeat`, each goes again DELAY_SECONDS after its replies."""
    fresh = deque(writes)
    delayed: deque[tuple[float, tuple[bytes, int]]] = deque()
    in_flight: deque[tuple[tuple[bytes, int], bool]] = deque()
    with socket.create_connection(("127.0.0.1", server.port)) as link, link.makefile("rb") as replies:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while fresh or delayed or in_flight:
            is_due = bool(delayed) and delayed[0][0] <= time.monotonic()
            if len(in_flight) < _WRITES_IN_FLIGHT and (is_due or fresh):
                write = delayed.popleft()[1] if is_due else fresh.popleft()
                link.sendall(write[0])
                in_flight.append((write, repeat and not is_due))
            elif in_flight:
                write, again = in_flight.popleft()
                for _ in range(write[1]):
                    _skip_reply(replies)
                if again:
                    delayed.append((time.monotonic() + DELAY_SECONDS, write))
            else:
                time.sleep(max(delayed[0][0] - time.monotonic(), 0))
