"""The code blocks of docs/write-recipes.md, and its flash sale."""

import json
import re
from typing import Any

import yaml

from stack import wait_until
from stack.paths import ROOT
from stack.redis_server import redis_settings
from stack.sql_client import Database

SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/write-recipes.md").read_text()))
RESERVE = (ROOT / "client/scripts/reserve.lua").read_text()
STREAM = "writes:{sale}"


def blocks(recipe: str, language: str) -> list[str]:
    return re.findall(rf"(?s)```{language}\n(.*?)```", SECTIONS[recipe])


def set_up(database: Database, *recipes: str) -> list[Any]:
    """Creates the recipes' tables, and returns their entries."""
    for recipe in recipes:
        database.execute(*blocks(recipe, "sql")[0].split(";")[:-1])
    return [entry for recipe in recipes for entry in yaml.safe_load(blocks(recipe, "yaml")[0])]


class Sale:
    """`stock` maps each sku to its units. `port` is a proxy's, between the worker and MySQL."""

    COUNTERS = ("stock", "available", "stock:{{sale}}:{sku}")
    _ORDER = re.findall(r"(?s)'\n(.*)'", blocks("A flash sale", "sh")[1])[0]

    def __init__(self, database: Database, redis: Any, stock: dict[int, int], port: int | None = None) -> None:
        self.database = database
        tables = set_up(database, "An order with its items", "A flash sale")
        database.execute_many("INSERT INTO stock VALUES (%s, %s)", stock.items())
        write_behind = {"streams": [STREAM], "tables": tables, "takeover_after": "2s", "flush_interval": "50ms"}
        self.config = {"mysql": {"url": database.url}, "redis": redis_settings(redis), "write_behind": write_behind}
        self.worker_config = self.config | {"mysql": {"url": database.url_for(port=port)}}

    def reserve(self, client: Any, order: int, sku: int = 42) -> bool:
        """Whether the buyer got a unit."""
        message = re.sub("981|42", lambda found: str(order if found[0] == "981" else sku), self._ORDER)
        keys = f"stock:{{sale}}:{sku}", STREAM, f"reserved:{{sale}}:{order}"
        return bool(client.eval(RESERVE, len(keys), *keys, 1, message) >= 0)

    def append(self, client: Any, sku: object = 42, **members: Any) -> None:
        """Adds a write of the stock to the stream, and leaves the counter alone."""
        write = {"op": "update", "table": "stock", "key": {"sku": sku}, **members}
        client.xadd(STREAM, {"write": json.dumps(write)})

    def wait_flushed(self, client: Any) -> None:
        ((last, _),) = client.xrevrange(STREAM, count=1)
        query = "SELECT position FROM cachewarden_checkpoints WHERE source = %s"
        wait_until(lambda: self.database.value(query, f"stream:{STREAM}") == last, "the stream to be flushed")

    def available(self, sku: int = 42) -> int:
        return int(self.database.value("SELECT available FROM stock WHERE sku = %s", sku))

    def dead_letters(self) -> int:
        return int(self.database.value("SELECT COUNT(*) FROM cachewarden_dead_letters"))
