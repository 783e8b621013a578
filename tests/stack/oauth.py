"""Tokens that KafkaServer accepts, and a stand-in for the identity provider that issues them."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from stack.serving import Serving

SCOPE = "kafka"


def token(seconds: int = 3600, scope: str = SCOPE) -> str:
    """An unsigned JWT. The broker checks its scope and its expiry."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": "shop", "scope": scope, "iat": now - 1, "exp": now + seconds}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint(Serving):
    """Answers OAuth's client-credentials request at `url`. `issued` lists the tokens."""

    CLIENT, SECRET = "shop", "client-secret"

    def __init__(self, seconds: int = 3600) -> None:
        self.issued: list[str] = []
        login = "Basic " + base64.b64encode(f"{self.CLIENT}:{self.SECRET}".encode()).decode()
        issued = self.issued

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                known = self.headers["Authorization"] == login
                answer = (
                    {"access_token": token(seconds), "expires_in": seconds} if known else {"error": "invalid_client"}
                )
                if known:
                    issued.append(str(answer["access_token"]))
                self.send_response(200 if known else 401)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"
