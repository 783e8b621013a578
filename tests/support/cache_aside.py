"""An application that updates prices in MySQL and reads them through a cache, carrying on through every fault."""

import itertools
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
            ids = range(self.changed, min(self.changed + 4, self.rows))
            with suppress(*_SQL_OUTAGES):
                self._primary.query("UPDATE shop.products SET price = 2 WHERE id BETWEEN %s AND %s", ids[0], ids[-1])
                self._publish(ids)
                self.changed = ids.stop

    def _read(self, number: int) -> None:
        chance = random.Random(self._seed * 100 + number)
        client = None
        while not self._stopping.wait(0.01):
            offset = chance.randint(-300, -100) if chance.random() < 0.3 else chance.randint(-20, 12)
            row = min(max(self.changed + offset, 0), self.rows - 1)
            try:
                client = client or self._connect()
                began = time.time()
                price = self._source.value("SELECT price FROM shop.products WHERE id = %s", row)
                time.sleep(chance.random() * 0.15)
                self.fills += bool(
                    client.eval(_FILL_IN_TIME, 1, f"product:{row}", price, began + _SLOWEST_FILL_SECONDS)
                )
            except _OUTAGES:
                client = None
                self._stopping.wait(0.2)

    def stale_keys(self) -> list[str]:
        prices = dict(self._primary.query("SELECT id, price FROM shop.products"))
        with self._connect() as client:
            pipeline = client.pipeline(transaction=False)
            for key in product_keys(prices):
                pipeline.get(key)
            cached = pipeline.execute()
        is_stale = (
            value is not None and int(value) != price for value, price in zip(cached, prices.values(), strict=True)
        )
        return list(itertools.compress(product_keys(prices), is_stale))
