"""Draining a backlog in which each row needs a lookup."""

import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from bench.cache import BYSTANDERS, DELAY_SECONDS, plain_cache
from bench.commit_path import STRIDE, new_binlog
from bench.meter import PATIENCE_SECONDS, Span, WrongResult, poll
from bench.results import MYSQL_ALONE, OURS, Figures, Runs
from bench.rig import Rig, Workload
from support.binlog import wait_done

_ROWS = 1_000_000
_ROWS_PER_COMMIT = 100
_BATCHES = (250, 1000, 4000)
_COM_QUERY = 3
_LOOKUP = "SELECT product_id FROM skus WHERE id"
_RULE = {"table": "shop.sku_prices", "lookup": f"{_LOOKUP} = {{sku_id}}", "keys": ["product:{product_id}"]}
_OWN_KEYS = 4  # at most; the marker and the position


class _Backlog:
    """A binlog that adds a price for each SKU, out of order. Each SKU has a product of its own."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._cache = plain_cache(rig.redis)
        count = rig.scaled(_ROWS)
        self._skus = [n * STRIDE % count for n in range(count)]
        rig.shop.execute(
            "DROP TABLE IF EXISTS skus, sku_prices",
            "CREATE TABLE skus (id BIGINT PRIMARY KEY, product_id BIGINT NOT NULL, code VARCHAR(40) NOT NULL)",
            "CREATE TABLE sku_prices (id BIGINT AUTO_INCREMENT PRIMARY KEY, sku_id BIGINT NOT NULL, price INT)",
        )
        rig.shop.execute_many(
            "INSERT INTO skus VALUES (%s, %s, %s)", ((n, count - 1 - n, f"SKU-{n:012}") for n in range(count))
        )
        new_binlog(rig.shop)
        for skus in self._in_batches(_ROWS_PER_COMMIT):
            rig.shop.execute_many("INSERT INTO sku_prices (sku_id, price) VALUES (%s, %s)", ((n, 999) for n in skus))

    def _in_batches(self, size: int) -> list[list[int]]:
        return [self._skus[start : start + size] for start in range(0, len(self._skus), size)]

    def ours(self) -> Figures:
        """From the worker's launch until its position has passed the last second delete, less the delay."""
        rig, count = self._rig, len(self._skus)
        self._cache.fill(count)
        os.sync()
        invalidate = {"binlog": True, "start_from": "earliest", "rules": [_RULE]}
        config = {"redis": self._cache.settings, "mysql": {"url": rig.shop.url}, "invalidate": invalidate}
        with rig.worker(config) as worker:
            span = Span(worker.pid, {"mysql": [rig.mysql.pid], "redis": [rig.redis.pid]})
            poll(lambda: self._cache.size() <= BYSTANDERS + _OWN_KEYS, "the last first delete", worker.pid)
            wait_done(worker, rig.shop, PATIENCE_SECONDS)
            figures = span.finish(count, less_seconds=DELAY_SECONDS)
        self._cache.require_only_bystanders(count)
        return figures

    def _ask(self, batch: int) -> Figures:
        """Sends ready-made statements without waiting for their answers, and drops those unparsed."""
        last_answer = b"the last answer"
        statements = [f"{_LOOKUP} IN ({','.join(map(str, skus))})".encode() for skus in self._in_batches(batch)]
        statements.append(b"SELECT '%s'" % last_answer)
        requests = b"".join(struct.pack("<IB", len(sql) + 1, _COM_QUERY) + sql for sql in statements)
        shop = self._rig.shop
        link = socket.create_connection(("127.0.0.1", shop.port), PATIENCE_SECONDS)
        with closing(shop.connect(defer_connect=True)) as connection, ThreadPoolExecutor(1) as thread:
            connection.connect(link)
            span = Span(servers={"mysql": [self._rig.mysql.pid]})
            thread.submit(link.sendall, requests)
            received, end = 0, b""
            while last_answer not in end and (answer := link.recv(1 << 20)):
                received += len(answer)
                end = (end + answer[-200:])[-200:]
            figures = span.finish(len(self._skus))
        if received < sum(len(str(id_)) + 5 for id_ in self._skus):  # a row has a header and a length
            raise WrongResult(f"MySQL sent only {received} bytes for {len(self._skus)} rows")
        return figures | {"batch": batch}

    def mysql_alone(self) -> Figures:
        return max(map(self._ask, _BATCHES), key=lambda figures: figures["per_second"])


def _backlog(rig: Rig) -> Runs:
    backlog = _Backlog(rig)
    return rig.interleave({MYSQL_ALONE: backlog.mysql_alone, OURS: backlog.ours})


WORKLOADS = [Workload("lookups", "Backlog of lookups", "lookups", _backlog)]
