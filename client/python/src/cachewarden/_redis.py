"""Sends commands and the scripts through any redis-py client, behind a breaker for each node."""

import hashlib
import itertools
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from importlib import resources
from typing import Any, NamedTuple

import redis
import redis.asyncio
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import MaxConnectionsError, NoScriptError, RedisClusterException

from cachewarden._errors import log
from cachewarden._limits import Circuit
from cachewarden._runtime import Runtime, pauses
from cachewarden._settings import milliseconds

BROADCAST = b"cachewarden:broadcast"
LEASES = b"cachewarden:leases"
_KEYS_PER_BROADCAST = 1000
_FAILURES = (redis.RedisError, RedisClusterException, OSError)

Word = bytes | str | int


class Call(NamedTuple):
    key: bytes  # which picks the node
    words: tuple[Word, ...]
    source: bytes | None = None  # of the script that it runs


@cache
def _script(name: str) -> tuple[bytes, str]:
    source = (resources.files("cachewarden") / "scripts" / f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()


@cache
def _lease_tables() -> dict[int, bytes]:
    tables: dict[int, bytes] = {}
    numbers = itertools.count()
    while len(tables) < REDIS_CLUSTER_HASH_SLOTS:
        tag = b"%d" % next(numbers)
        tables.setdefault(key_slot(tag), b"%b:{%b}" % (LEASES, tag))
    return tables


def new_token() -> str:
    return secrets.token_hex(16)


def command(name: str, key: bytes, *arguments: Word) -> Call:
    return Call(key, (name, key, *arguments))


def script(name: str, keys: Sequence[bytes], *arguments: Word) -> Call:
    source, digest = _script(name)
    return Call(keys[0], ("EVALSHA", digest, len(keys), *keys, *arguments), source)


def broadcasts(keys: Sequence[bytes]) -> list[Call]:
    starts = range(0, len(keys), _KEYS_PER_BROADCAST)
    return [script("broadcast", [BROADCAST], new_token(), *keys[at : at + _KEYS_PER_BROADCAST]) for at in starts]


def raise_any(replies: Iterable[object]) -> None:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply


def _is_pool_full(error: Exception) -> bool:
    # The asyncio pool of redis-py 7 has no class for it.
    return isinstance(error, MaxConnectionsError) or str(error) == "Too many connections"


def _is_outage(error: Exception) -> bool:
    return not isinstance(error, redis.ResponseError) and not _is_pool_full(error)


class Redis:
    """A call's reply is its exception if it failed, so that one key or node fails alone."""

    def __init__(
        self, client: Any, runtime: Runtime, circuits: Mapping[str, Circuit], pool_wait: float, name: str = "Redis"
    ) -> None:
        self.client = client
        self.runtime = runtime
        self._circuits = circuits
        self._pool_wait = pool_wait
        self._name = name
        self._is_cluster = isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster)
        if client.get_encoder().decode_responses:
            raise ValueError("the Redis client must return bytes: leave decode_responses off")

    def lease_table(self, key: bytes) -> bytes:
        return _lease_tables()[key_slot(key)] if self._is_cluster else LEASES

    def get(self, key: bytes, token: str, lease: float, stale: float = 0, *, refresh: bool = False) -> Call:
        mode = ("stale", milliseconds(stale)) if stale else ("refresh",) if refresh else ()
        return script("get", [key, self.lease_table(key)], token, milliseconds(lease), *mode)

    def fill(
        self, key: bytes, token: Word, data: bytes, ttl: float, stale: float = 0, *, is_provisional: bool = False
    ) -> Call:
        """A `ttl` of 0 only removes the old value."""
        option = ("absent",) if not ttl else ("stale", milliseconds(stale)) if stale else ()
        option = ("provisional",) if is_provisional else option
        return script("fill", [key, self.lease_table(key)], token, data, milliseconds(ttl), *option)

    def release(self, key: bytes, token: Word) -> Call:
        return script("release", [key, self.lease_table(key)], token)

    def revoke(self, key: bytes) -> Call:
        """Send it before the key's delete, or the lease's fill could come between the two."""
        return command("HDEL", self.lease_table(key), key)

    async def read(self, keys: Sequence[bytes]) -> list[Any]:
        """Each key's string or None, in one round trip to each node."""
        if self._is_cluster:  # where MGET takes one slot only
            replies = await self.run([command("GET", key) for key in keys])
            return [None if isinstance(reply, redis.ResponseError) else reply for reply in replies]
        if not keys:
            return []
        if len(keys) == 1 and self._circuits[self._name].is_healthy:  # the short way to a hit
            try:
                return [await self.runtime.call(partial(self.client.execute_command, "GET", keys[0]))]
            except _FAILURES as error:
                if _is_outage(error):
                    self._note_failure(self._name, error)
                    return [error]
        (values,) = await self._run_on(self._name, [command("MGET", *keys)])
        return [values] * len(keys) if isinstance(values, Exception) else list(values)

    async def run(self, calls: Sequence[Call], *, insist: bool = False) -> list[Any]:
        """One pipeline to each node. With `insist`, an open breaker doesn't stop it: deletes must be tried."""
        if not calls:
            return []
        if not self._is_cluster:
            return await self._run_on(self._name, calls, insist)
        by_node: dict[str, list[int]] = {}
        for index, call in enumerate(calls):
            by_node.setdefault(self._node_of(call.key), []).append(index)
        replies: dict[int, Any] = {}
        for node, indexes in by_node.items():
            replies.update(zip(indexes, await self._run_on(node, [calls[at] for at in indexes], insist), strict=True))
        return [replies[index] for index in range(len(calls))]

    def _node_of(self, key: bytes) -> str:
        try:
            return str(self.client.get_node_from_key(key).name)
        except (RedisClusterException, LookupError):  # it has no map yet, or the slot has no owner
            return self._name

    async def _run_on(self, node: str, calls: Sequence[Call], insist: bool = False) -> list[Any]:
        circuit = self._circuits[node]
        if not insist and not circuit.admit():
            return [redis.ConnectionError(f"calls to {node} are paused, because it keeps failing")] * len(calls)
        try:
            replies = await self._send(calls)
            if unknown := [at for at, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
                again = [Call(calls[at].key, ("EVAL", calls[at].source or b"", *calls[at].words[2:])) for at in unknown]
                for at, reply in zip(unknown, await self._send(again), strict=True):
                    replies[at] = reply
        except _FAILURES as error:
            replies = [error] * len(calls)
        for reply in replies:
            if isinstance(reply, Exception):
                self._note_failure(node, reply)
                return replies
        circuit.record(True)
        return replies

    def _note_failure(self, node: str, error: Exception) -> None:
        log.warning("a call to %s failed: %s", node, error)
        self._circuits[node].record(worked=not _is_outage(error))

    async def _send(self, calls: Sequence[Call]) -> list[Any]:
        """Waits for a connection where redis-py's pool would refuse, since a burst of readers is no outage."""
        started, waits = time.monotonic(), pauses()
        while True:
            try:
                if len(calls) == 1:
                    return [await self.runtime.call(partial(self.client.execute_command, *calls[0].words))]
                pipeline = self.client.pipeline(transaction=False)
                for call in calls:
                    pipeline.execute_command(*call.words)
                return list(await self.runtime.call(partial(pipeline.execute, raise_on_error=False)))
            except redis.ResponseError as error:
                return [error] * len(calls)
            except redis.ConnectionError as error:
                if not _is_pool_full(error) or time.monotonic() > started + self._pool_wait:
                    raise
                await self.runtime.sleep(next(waits))
