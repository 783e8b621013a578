"""Makes a real broker look like one that refuses idempotent producers, is slow to look up offsets, or holds fetches."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterator
from socketserver import BaseRequestHandler, ThreadingTCPServer

from stack.serving import Serving
from stack.waiting import wait_until

_FETCH, _LIST_OFFSETS, _METADATA, _FIND_COORDINATOR, _API_VERSIONS, _INIT_PRODUCER_ID = 1, 2, 3, 10, 18, 22
_CLUSTER_AUTHORIZATION_FAILED = 31


class _Filter(Serving):
    """Forwards `brokers` to a broker's port, and edits its answers."""

    def __init__(self, port: int) -> None:
        self._target = port
        serve = self._serve

        class Handler(BaseRequestHandler):
            def handle(self) -> None:
                serve(self.request)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self._port = self._server.server_address[1]
        self.brokers = f"127.0.0.1:{self._port}"

    def _serve(self, client: socket.socket) -> None:
        asked: dict[bytes, tuple[int, int]] = {}

        def forward(source: socket.socket, sink: socket.socket) -> None:
            with contextlib.suppress(OSError), source.makefile("rb") as stream:
                while size := stream.read(4):
                    frame = stream.read(int.from_bytes(size))
                    if source is client:
                        asked[frame[4:8]] = struct.unpack(">hh", frame[:4])
                    sink.sendall(
                        size + (self._ask(frame) if source is client else self._edit(frame, *asked.pop(frame[:4])))
                    )
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self._target)) as broker:
            threading.Thread(target=forward, args=(broker, client), daemon=True).start()
            forward(client, broker)

    def _ask(self, request: bytes) -> bytes:
        return request

    def _edit(self, answer: bytes, request: int, version: int) -> bytes:
        if request in (_METADATA, _FIND_COORDINATOR):
            return answer.replace(b"127.0.0.1" + self._target.to_bytes(4), b"127.0.0.1" + self._port.to_bytes(4))
        return answer


class SlowOffsets(_Filter):
    def _edit(self, answer: bytes, request: int, version: int) -> bytes:
        if request == _LIST_OFFSETS:
            time.sleep(0.1)
        return super()._edit(answer, request, version)


class HeldFetches(_Filter):
    """Lets a topic change between two fetches of a client that has `properties`, with no sign of a pause.

    Fetches that wait less, as those of the worker's checks do, pass only while `checks` is set.
    The broker seems to be from before Kafka 3.1, whose fetches name a topic and not its id.
    """

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.properties = {
            "fetch.wait.max.ms": 50_000,
            "topic.metadata.refresh.interval.ms": 300_000,
            "session.timeout.ms": 120_000,
        }
        self.checks, self._open, self._held = threading.Event(), threading.Event(), list[bytes]()
        self._open.set()
        self.check_count = 0
        self.checkers = set[threading.Thread]()  # one for each connection that has sent a check

    @contextlib.contextmanager
    def holding(self, *topics: str) -> Iterator[None]:
        self._open.clear()
        try:
            wait_until(lambda: all(topic.encode() in b"".join(self._held) for topic in topics), "a fetch of each")
            yield
        finally:
            self._held.clear()
            self._open.set()

    def _ask(self, request: bytes) -> bytes:
        wait = self.properties["fetch.wait.max.ms"].to_bytes(4)
        if int.from_bytes(request[:2]) != _FETCH:
            return request
        if wait not in request[8:]:
            self.checkers.add(threading.current_thread())
            self.checks.wait()
            self.check_count += 1
            return request
        if not self._open.is_set():
            self._held.append(request)
        self._open.wait()
        return request[:8] + request[8:].replace(wait, (50).to_bytes(4), 1)

    def _edit(self, answer: bytes, request: int, version: int) -> bytes:
        if request == _API_VERSIONS:
            at = next(at for at in range(7, len(answer), 7) if int.from_bytes(answer[at : at + 2]) == _FETCH)
            return answer[: at + 4] + (11).to_bytes(2) + answer[at + 6 :]
        return super()._edit(answer, request, version)


class NoIdempotence(_Filter):
    """With `how="unknown"` the broker doesn't list InitProducerId, as some services that speak Kafka's protocol don't.
    With "forbidden" it refuses that request, as Kafka before 2.8 does without the right IdempotentWrite.
    """

    def __init__(self, port: int, how: str) -> None:
        super().__init__(port)
        self._how = how

    def _edit(self, answer: bytes, request: int, version: int) -> bytes:
        if request == _API_VERSIONS and self._how == "unknown":
            at = next(at for at in range(7, len(answer), 7) if int.from_bytes(answer[at : at + 2]) == _INIT_PRODUCER_ID)
            return answer[:at] + (999).to_bytes(2) + answer[at + 2 :]
        if request == _INIT_PRODUCER_ID:
            at = 9 if version >= 2 else 8
            return answer[:at] + _CLUSTER_AUTHORIZATION_FAILED.to_bytes(2) + answer[at + 2 :]
        return super()._edit(answer, request, version)
