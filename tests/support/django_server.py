"""One instance of the site in django_site.py."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from stack import Database
from stack.ports import free_port
from stack.process import Command, Server
from stack.sql_client import PASSWORD, USER
from support.clients import python_program
from support.library import PriceTable

OURS, STOCK = "cachewarden.django.Cache", "django.core.cache.backends.redis.RedisCache"


class DjangoServer(Server):
    def __init__(self, directory: Path, *, database: Database, cache: dict[str, Any], asgi: bool = False) -> None:
        super().__init__("django", directory)
        self.port = free_port()
        account = {"PORT": database.port, "USER": USER, "PASSWORD": PASSWORD, "NAME": database.name}
        self._config = {"port": self.port, "cache": cache, "database": account, "asgi": asgi}

    def command(self) -> Command:
        return python_program("django_site.py", json.dumps(self._config))

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def begin(self, view: str, product: int = 1, sql: str | None = None) -> HTTPConnection:
        """Sends a request, for `answer`."""
        request = HTTPConnection("127.0.0.1", self.port, timeout=200)
        request.request("GET", f"/{view}/{product}", headers={"Host": "shop", "X-Sql": sql or PriceTable.load(product)})
        return request

    def get(self, view: str, product: int = 1, sql: str | None = None) -> str:
        return answer(self.begin(view, product, sql))


def answer(request: HTTPConnection) -> str:
    """The page, or a failure's status."""
    with closing(request):
        response = request.getresponse()
        return response.read().decode() if response.status == 200 else f"status {response.status}"
