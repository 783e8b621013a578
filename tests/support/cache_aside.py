"""An application that updates prices in MySQL and reads them through a cache, carrying on through every fault."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import pymysql
import redis

from stack import Sql
from support.invalidation import product_keys

# Only a reader that is quicker than the delay is promised anything, and a loaded machine can stall any thread. So Redis
# itself turns away a fill that comes too late.
_FILL_IN_TIME = """
local now = redis.call('TIME')
if now[1] + now[2] / 1e6 < tonumber(ARGV[2]) then return redis.call('SET', KEYS[1], ARGV[1], 'NX') end
"""
_SLOWEST_FILL_SECONDS = 0.7
_SQL_OUTAGES = (pymysql.OperationalError, pymysql.InterfaceError, pymysql.InternalError)
_OUTAGES = (redis.RedisError, redis.exceptions.RedisClusterException, OSError, *_SQL_OUTAGES)


class CacheAside:
    """Each row changes once, so that no later change hides a lost delete. Readers keep close to the writer.

    `publish` is told of the rows that have changed.
    """

    def __init__(
        self,
        publish: Callable[[range], None],
        primary: Sql,
        source: Sql,
        connect: Callable[[], Any],
        seed: int,
        rows: int,
    ) -> None:
        self._publish, self._primary, self._source, self._connect = publish, primary, source, connect
        self._seed = seed
        self.rows = rows
        self.changed = 0
        self.fills = 0
        self._stopping = threading.Event()
        self._failures: list[BaseException] = []
        self._threads = [threading.Thread(target=self._guard, args=(self._write,))]
        self._threads += [threading.Thread(target=self._guard, args=(self._read, n)) for n in range(4)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        if self._failures:
            raise self._failures[0]

    def _guard(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except BaseException as failure:
            self._failures.append(failure)

    def _write(self) -> None:
        while not self._stopping.wait(0.04) and self.changed < self.rows:
            with suppress(*_SQL_OUTAGES):
                self._change_next()

    def _change_next(self) -> None:
        ids = range(self.changed, min(self.changed + 4, self.rows))
        self._primary.query("UPDATE shop.products SET price = 2 WHERE id BETWEEN %s AND %s", ids[0], ids[-1])
        self._publish(ids)
        self.changed = ids.stop

    def _choose_entry(self, chance: random.Random) -> tuple[str, Callable[[], object]]:
        """A key, and the query for its value."""
        offset = chance.randint(-300, -100) if chance.random() < 0.3 else chance.randint(-20, 12)
        row = min(max(self.changed + offset, 0), self.rows - 1)
        return f"product:{row}", lambda: self._source.value("SELECT price FROM shop.products WHERE id = %s", row)

    def _read(self, number: int) -> None:
        chance = random.Random(self._seed * 100 + number)
        client = None
        while not self._stopping.wait(0.01):
            key, select = self._choose_entry(chance)
            try:
                client = client or self._connect()
                if client.get(key) is not None and chance.random() < 0.5:  # or else, as if it had expired
                    continue
                began = time.time()
                value = select()
                time.sleep(chance.random() * 0.15)
                self.fills += bool(client.eval(_FILL_IN_TIME, 1, key, value, began + _SLOWEST_FILL_SECONDS))
            except _OUTAGES:
                client = None
                self._stopping.wait(0.2)

    def select_all(self) -> dict[str, str]:
        """The right value of every key."""
        prices = dict(self._primary.query("SELECT id, price FROM shop.products"))
        return dict(zip(product_keys(prices), map(str, prices.values()), strict=True))

    def stale_keys(self) -> list[str]:
        entries = self.select_all()
        with self._connect() as client:
            pipeline = client.pipeline(transaction=False)
            for key in entries:
                pipeline.get(key)
            cached = pipeline.execute()
        return [key for key, value in zip(entries, cached, strict=True) if value not in (None, entries[key].encode())]
