"""Makes a real broker look like one that refuses idempotent producers, or is slow to look up offsets."""

import contextlib
import socket
import struct
import threading
import time
from socketserver import BaseRequestHandler, ThreadingTCPServer

from stack.serving import Serving

_LIST_OFFSETS, _METADATA, _FIND_COORDINATOR, _API_VERSIONS, _INIT_PRODUCER_ID = 2, 3, 10, 18, 22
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
                    sink.sendall(size + (frame if source is client else self._edit(frame, *asked.pop(frame[:4]))))
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self._target)) as broker:
            threading.Thread(target=forward, args=(broker, client), daemon=True).start()
            forward(client, broker)

    def _edit(self, answer: bytes, request: int, version: int) -> bytes:
        if request in (_METADATA, _FIND_COORDINATOR):
            return answer.replace(b"127.0.0.1" + self._target.to_bytes(4), b"127.0.0.1" + self._port.to_bytes(4))
        return answer


class SlowOffsets(_Filter):
    def _edit(self, answer: bytes, request: int, version: int) -> bytes:
        if request == _LIST_OFFSETS:
            time.sleep(0.1)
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
