"""A TCP link that can be broken in chosen ways."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from stack.ports import free_port


@dataclass
class _Trap:
    pattern: bytes
    forward: bool
    skip: int
    then_refuse: bool
    sprung: threading.Event = field(default_factory=threading.Event)


class Link:
    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.server = server
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self) -> None:
        _shut(self.client)
        _shut(self.server)


def _shut(end: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(how)


def _count_new(pattern: bytes, previous: bytes, chunk: bytes) -> int:
    """The matches that end in `chunk`."""
    return (previous[max(0, len(previous) - len(pattern) + 1) :] + chunk).count(pattern)


class Proxy:
    """Forwards `port` to `target_port` on loopback. Set `target_port` to send new connections elsewhere."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = free_port()
        self.connections = 0
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._lock = threading.Lock()
        self._links: set[Link] = set()
        self._trap: _Trap | None = None
        self._counts: dict[bytes, int] = {}
        self._refusing = False
        self._delay = 0.0
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self) -> None:
        """Closes the open connections; new ones work."""
        with self._lock:
            for link in self._links:
                link.cut()

    def cut(self) -> None:
        """Closes the open connections, and every new one until `restore`."""
        self._refusing = True
        self.drop()

    def blackhole(self) -> None:
        """Holds all traffic, both ways, until `restore`; call `drop` first to lose what was held."""
        self._flowing.clear()

    def delay(self, seconds: float) -> None:
        """Holds each chunk this long, in both directions."""
        self._delay = seconds

    def restore(self) -> None:
        self._refusing = False
        self._delay = 0
        self._trap = None
        self._flowing.set()

    def cut_before(self, pattern: bytes, skip: int = 0, then_refuse: bool = False) -> threading.Event:
        """Once, closes the connection whose client sends `pattern`, before the server gets it.

        The first `skip` matches pass. `then_refuse` follows with `cut`. The event is set when it has happened.
        """
        trap = self._trap = _Trap(pattern, False, skip, then_refuse)
        return trap.sprung

    def cut_after(self, pattern: bytes, skip: int = 0, then_refuse: bool = False) -> threading.Event:
        """Like `cut_before`, but the server gets it and acts on it, and the client never hears the answer."""
        trap = self._trap = _Trap(pattern, True, skip, then_refuse)
        return trap.sprung

    def counter(self, pattern: bytes) -> Callable[[], int]:
        """Returns a function that says how often clients have sent `pattern` since this call."""
        with self._lock:
            before = self._counts.setdefault(pattern, 0)
        return lambda: self._counts[pattern] - before

    def close(self) -> None:
        _shut(self._listener)
        self._listener.close()
        self.cut()
        self._flowing.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            if self._refusing or server.connect_ex(("127.0.0.1", self.target_port)) != 0:
                return
            link = Link(client, server)
            with self._lock:
                if self._refusing:
                    return
                self._links.add(link)
            replies = threading.Thread(target=self._carry_replies, args=(link,), daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                self._carry_requests(link, replies)
            _shut(server, socket.SHUT_WR)
            replies.join()
            with self._lock:
                self._links.discard(link)

    def _receive(self, end: socket.socket) -> bytes:
        try:
            return end.recv(1 << 18)
        finally:
            self._flowing.wait()
            if self._delay:
                time.sleep(self._delay)

    def _carry_replies(self, link: Link) -> None:
        with contextlib.suppress(OSError):
            while chunk := self._receive(link.server):
                link.client.sendall(chunk)
        link.cut()

    def _carry_requests(self, link: Link, replies: threading.Thread) -> None:
        previous = b""
        while chunk := self._receive(link.client):
            if trap := self._match(previous, chunk):
                self._refusing |= trap.then_refuse
                _shut(link.client)
                if trap.forward:
                    link.server.sendall(chunk)
                    replies.join(10)  # ends when the answer finds the client gone
                link.cut()
                if trap.then_refuse:
                    self.drop()
                trap.sprung.set()
                return
            link.server.sendall(chunk)
            previous = (previous + chunk)[-1024:]

    def _match(self, previous: bytes, chunk: bytes) -> _Trap | None:
        with self._lock:
            for pattern in self._counts:
                self._counts[pattern] += _count_new(pattern, previous, chunk)
            trap = self._trap
            if trap is None:
                return None
            trap.skip -= _count_new(trap.pattern, previous, chunk)
            if trap.skip >= 0:
                return None
            self._trap = None
            return trap
