"""Runs one of the standard library's servers on a thread of the test's own process."""

import threading
from socketserver import BaseServer
from typing import Self


class Serving:
    """Serves from `_server`, which a subclass sets, for the length of a `with` block."""

    _server: BaseServer

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
