"""What the tests of refresh rules and lease tables share."""

import binascii
import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stack import Database, Kafka, redis_settings, wait_until
from support.events import debezium_event
from support.upkeep import PRODUCT_RULE


def config(database: Database, redis: Any, **rule: Any) -> dict[str, Any]:
    """A setting of the rule that is None is left out."""
    settings = {name: value for name, value in (PRODUCT_RULE | rule).items() if value is not None}
    refresh = {"rules": [settings], "keys_per_second": 0}
    return {"redis": redis_settings(redis), "mysql": {"url": database.url}, "refresh": refresh}


def with_invalidation(settings: dict[str, Any], kafka: Kafka, topic: str, delay: str = "300ms") -> dict[str, Any]:
    rules = [{"table": "shop.products", "keys": ["product:{id}"], "columns": {"id": "bigint"}}]
    invalidate = {"change_topics": [topic], "rules": rules, "second_delete_after": delay}
    return settings | {"kafka": kafka.settings(), "invalidate": invalidate}


def change(number: int) -> Any:
    return debezium_event("shop.products", {"id": number}, {"id": number})


class Gate:
    """`query` gives each product's price, and waits after reading it while the gate is shut."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = f"{database.name}.gate"
        passing = f"LEFT(GET_LOCK('{self._lock}', 60) + RELEASE_LOCK('{self._lock}'), 0)"
        self.query = f"SELECT id, CONCAT(price, {passing}) AS value FROM products"

    def shut(self) -> None:
        assert self._database.value("SELECT GET_LOCK(%s, 30)", self._lock) == 1

    def open(self) -> None:
        self._database.query("SELECT RELEASE_LOCK(%s)", self._lock)

    @contextmanager
    def closed(self) -> Iterator[None]:
        self.shut()
        try:
            yield
        finally:
            self.open()

    def wait_reached(self) -> None:
        sql = self._database
        wait_until(lambda: sql.sessions(db=sql.name, state="User lock"), "the query to have read the row")


def slot_of(key: bytes) -> int:
    tag, brace, _ = key.partition(b"{")[2].partition(b"}")
    return binascii.crc_hqx(tag if tag and brace else key, 0) % 16384


@functools.cache
def cluster_lease_table(key: bytes) -> str:
    """As docs/scripts.md defines it."""
    slot = slot_of(key)
    return f"cachewarden:leases:{{{next(n for n in itertools.count() if slot_of(b'%d' % n) == slot)}}}"
