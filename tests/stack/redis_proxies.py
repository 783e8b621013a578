"""Proxies that spread keys over several Redis servers: the real twemproxy, and a mock of the others."""

import re
import socket
import socketserver
import threading
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Self

from stack.paths import installed
from stack.ports import free_port
from stack.process import Command, Server
from stack.redis_server import RedisServer


class Twemproxy(Server):
    def __init__(self, directory: Path | None = None, *, shards: Sequence[RedisServer]) -> None:
        super().__init__("twemproxy", directory)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._statistics_port = free_port()
        lines = ["cache:", f"  listen: 127.0.0.1:{self.port}", "  redis: true", "  servers:"]
        lines += [f"    - {shard.address}:1" for shard in shards]
        (self.directory / "pools.yml").write_text("\n".join([*lines, ""]))

    def command(self) -> Command:
        statistics = ["--stats-addr=127.0.0.1", f"--stats-port={self._statistics_port}"]
        return [
            installed("nutcracker/usr/sbin/nutcracker", "test"),
            "--conf-file=pools.yml",
            f"--output={self.log_path}",
            *statistics,
        ]

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


_CALL = re.compile(r"redis\.p?call\b(.{0,80})", re.DOTALL)
_LITERAL_CALL = re.compile(
    r"""\(\s*(?: '(?:TIME|INFO|CLUSTER)'
               | (?: '(?:OBJECT|MEMORY)',\s*'\w+' | '\w+' ) ,\s*KEYS\[\d+\] )""",
    re.VERBOSE,
)


def indirect_calls(script: str) -> list[str]:
    """The calls whose command or key isn't written in place, which Alibaba Cloud's proxy refuses."""
    code = re.sub(r"--.*", "", script)
    starts = [found.start() for found in re.finditer(r"redis\.p?call\b", code)]
    calls = [call for start in starts if (call := _CALL.match(code, start))]
    return [call.group().splitlines()[0] for call in calls if not _LITERAL_CALL.match(call.group(1))]


class Line(bytes):
    """A reply that is passed on as it is: a status, an error or a null."""


def _read(stream: BufferedIOBase) -> Any:
    line = stream.readline()
    if not line:
        raise ConnectionResetError
    if line[:1] not in b":$*" or line[1:] == b"-1\r\n":
        return Line(line[:-2])
    number = int(line[1:])
    if line[:1] == b"*":
        return [_read(stream) for _ in range(number)]
    return stream.read(number + 2)[:-2] if line[:1] == b"$" else number


def _encode(value: Any) -> bytes:
    if isinstance(value, Line):
        return value + b"\r\n"
    if isinstance(value, bytes):
        return b"$%d\r\n%s\r\n" % (len(value), value)
    if isinstance(value, int):
        return b":%d\r\n" % value
    return b"*%d\r\n" % len(value) + b"".join(map(_encode, value))


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: "ShardingProxy"

    def handle(self) -> None:
        self.links: dict[int, Any] = {}
        with ExitStack() as self.sockets, suppress(OSError):
            while True:
                self.wfile.write(_encode(self.answer(_read(self.rfile))))

    def forward(self, shard: int, words: list[bytes]) -> Any:
        port = self.server.shards[shard].port
        if shard in self.server.away:
            self.server.outage_errors += 1
            return Line(b"-no upstream host")
        try:
            if port not in self.links:
                link = self.sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                self.links[port] = link, self.sockets.enter_context(link.makefile("rb"))
            self.links[port][0].sendall(_encode(words))
            return _read(self.links[port][1])
        except OSError:
            self.links.pop(port, None)
            return Line(b"-upstream failure")

    def scan(self, words: list[bytes]) -> Any:
        count = len(self.server.shards)
        if self.server.style == "envoy":
            return [item for shard in range(count) for item in self.forward(shard, words)]
        cursor, shard = divmod(int(words[1]), count)
        page = self.forward(shard, [b"SCAN", b"%d" % cursor, *words[2:]])
        if isinstance(page, Line):
            return page
        return [b"%d" % (int(page[0]) * count + shard if int(page[0]) else (shard + 1) % count), page[1]]

    def answer(self, words: list[bytes]) -> Any:
        name, shard_of = words[0].upper(), self.server.shard_of
        if name == b"PING":
            return Line(b"+PONG")
        if name == b"SCAN":
            return self.scan(words)
        if name in (b"CLUSTER", b"INFO", b"CLIENT") or len(words) < 2:
            return Line(b"-unsupported command '%s'" % name)
        if name == b"UNLINK":
            counts = [self.forward(shard_of(key), [name, key]) for key in words[1:]]
            errors = sum(isinstance(count, Line) for count in counts)
            return Line(b"-finished with %d error(s)" % errors) if errors else sum(counts)
        if name == b"EVAL" and self.server.style == "alibaba" and indirect_calls(words[1].decode()):
            return Line(b"-ERR bad lua script for redis cluster")
        return self.forward(shard_of(words[3 if name in (b"EVAL", b"EVALSHA") else 1]), words)


class ShardingProxy(socketserver.ThreadingTCPServer):
    """A mock whose clients stay connected whatever becomes of a shard.

    With `style="envoy"`, SCAN gives a cursor and a list for each shard. With `style="alibaba"`, it goes from one shard
    to the next, and scripts must name their commands and keys in place. Put a shard's index in `away` for an outage,
    or another server in `shards` for a failover.
    """

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, directory: Path | None = None, *, shards: Sequence[RedisServer], style: str) -> None:
        self.port = free_port()
        super().__init__(("127.0.0.1", self.port), _Session)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.shards = list(shards)
        self.style = style
        self.away: set[int] = set()
        self.outage_errors = 0

    def shard_of(self, key: bytes | str) -> int:
        name = key.encode() if isinstance(key, str) else key
        tag = re.match(rb"[^{]*\{([^}]+)\}", name)
        return zlib.crc32(tag.group(1) if tag else name) % len(self.shards)

    def client_of(self, key: str) -> Any:
        return self.shards[self.shard_of(key)].client

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
