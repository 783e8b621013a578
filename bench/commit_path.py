"""The whole path, from a COMMIT in MySQL to the key's leaving Redis."""

import os
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial

from bench import events, latency
from bench.cache import key_of, plain_cache
from bench.invalidation import Contender, drain, our_invalidator, sampled_witnesses
from bench.meter import PATIENCE_SECONDS, Span, WrongResult, forget_peak_memory, poll
from bench.results import DEBEZIUM_DEFAULTS, DEBEZIUM_LATENCY, DEBEZIUM_RATE, JAVA, MYSQL_ALONE, OURS, Figures, Runs
from bench.rig import Rig, Workload
from stack import Database, Debezium
from stack.sql_client import PASSWORD, USER

_ROWS = 1_200_000  # so many that second deletes run beside the first
STRIDE = 1_000_003  # a prime, so that its multiples visit every row once, out of order
_ROWS_PER_CALL = 20_000
_WARM_UP_SECONDS = 8
_FIRST_EVENT = 4  # its offset in a binlog file
_COM_BINLOG_DUMP, _STOP_AT_THE_END = 0x12, 1

_TUNED: Mapping[str, object] = {
    **Debezium.SCHEMALESS,
    "column.include.list": "shop.products.id",
    "extended.headers.enabled": False,
    "statistics.metrics.enabled": False,
    "tombstones.on.delete": False,
    "max.queue.size": 16_384,
    "producer.override.linger.ms": 0,
    "producer.override.batch.size": 256 << 10,
    "producer.override.acks": 1,
    "producer.override.enable.idempotence": False,
}
_DEBEZIUM_SETTINGS: Mapping[str, Mapping[str, object]] = {
    DEBEZIUM_DEFAULTS: {"poll.interval.ms": 500},
    DEBEZIUM_RATE: {**_TUNED, "poll.interval.ms": 5, "max.batch.size": 4096},
    DEBEZIUM_LATENCY: {**_TUNED, "poll.interval.ms": 5, "max.batch.size": 1},
}


def new_binlog(shop: Database) -> str:
    """Leaves the server with one empty file, and returns its name."""
    shop.execute("FLUSH BINARY LOGS")
    name: str = shop.query("SHOW BINARY LOGS")[-1][0]

    def is_alone() -> bool:  # a file stays until the server notices that its last reader has gone
        shop.execute("FLUSH ENGINE LOGS", f"PURGE BINARY LOGS TO '{name}'")
        return len(shop.query("SHOW BINARY LOGS")) == 1

    poll(is_alone, "the purge of the old binlog")
    return name


class _Products:
    """The table shop.products, and the binlog of its changes."""

    def __init__(self, rig: Rig) -> None:
        self._shop = rig.shop
        self.rows = rig.scaled(_ROWS)
        self._shop.execute(
            "DROP TABLE IF EXISTS products",
            events.CREATE_TABLE,
            f"""CREATE PROCEDURE change_products(n BIGINT, stop BIGINT)
                WHILE n < stop DO
                    UPDATE products SET price = price + 1 WHERE id = n * {STRIDE} % {self.rows};
                    SET n = n + 1;
                END WHILE""",
        )
        self._shop.execute_many(events.INSERT_ROW, map(events.row_values, range(self.rows)))

    def change(self, id_: int) -> None:
        self._shop.execute(f"UPDATE products SET price = price + 1 WHERE id = {id_}")

    def change_all(self) -> list[int]:
        """One commit for each row, unsynced to save time. Returns the ids in the order of their commits."""
        syncing = "SET GLOBAL sync_binlog = {0}, GLOBAL innodb_flush_log_at_trx_commit = {0}"
        self._shop.execute(syncing.format(0))
        try:
            for start in range(0, self.rows, _ROWS_PER_CALL):
                self._shop.execute(f"CALL change_products({start}, {min(start + _ROWS_PER_CALL, self.rows)})")
        finally:
            self._shop.execute(syncing.format(1))
        return [n * STRIDE % self.rows for n in range(self.rows)]


_products = cache(_Products)


@dataclass(frozen=True)
class _Path:
    """`start` takes the binlog file to read from. `feed` holds the processes that the contender needs before it."""

    start: Callable[[str], Contender]
    feed: tuple[int, ...] = ()


@contextmanager
def _ours(rig: Rig, _oldest_file: str) -> Iterator[int]:
    invalidate = {"binlog": True, "start_from": "earliest", "rules": [events.RULE]}
    with rig.worker({"redis": {"url": rig.redis.url}, "mysql": {"url": rig.shop.url}, "invalidate": invalidate}) as one:
        yield one.pid


def _java(rig: Rig, file: str) -> Contender:
    account = {"mysql_port": rig.shop.port, "user": USER, "password": PASSWORD}
    return rig.java(binlog=file, server_id=200_000 + next(rig.numbers), port=rig.redis.port, **account)


@contextmanager
def _through_debezium(rig: Rig, settings: Mapping[str, object], file: str) -> Iterator[int]:
    name = rig.new_name("cdc")
    topic = rig.kafka.create_topic(rig.debezium.topic("products", name))
    for other in (rig.debezium.prefix(name), f"__debezium-heartbeat.{rig.debezium.prefix(name)}"):
        rig.kafka.create_topic(other)  # or Debezium would wait for its creation in the middle of the run
    with our_invalidator(rig, plain_cache(rig.redis), events.DEBEZIUM, topic) as pid:
        # The worker is reading before Debezium starts, or it would find a part of the work done.
        rig.redis.client.set(key_of(-1), "probe")
        rig.kafka.produce(topic, events.DEBEZIUM.render([-1]))
        poll(lambda: not rig.redis.client.exists(key_of(-1)), "the first delete", pid)
        forget_peak_memory(rig.debezium.pid)
        forget_peak_memory(rig.kafka.pid)
        with rig.debezium.reading(name, {**settings, "table.include.list": "shop.products"}, file, _FIRST_EVENT):
            yield pid
    rig.kafka.delete_topic(topic)


def _paths(rig: Rig) -> dict[str, _Path]:
    feed = rig.debezium.pid, rig.kafka.pid
    return {OURS: _Path(partial(_ours, rig)), JAVA: _Path(partial(_java, rig))} | {
        name: _Path(partial(_through_debezium, rig, settings), feed) for name, settings in _DEBEZIUM_SETTINGS.items()
    }


class _Backlog:
    """A binlog with one commit for each row. Every contender reads the same one."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._cache = plain_cache(rig.redis)
        products = _products(rig)
        self._file = new_binlog(rig.shop)
        self._ids = products.change_all()

    def warm_up(self, path: _Path) -> None:
        self._cache.fill(len(self._ids))
        last_key = key_of(self._ids[-1])
        with path.start(self._file) as pid:
            end = time.monotonic() + _WARM_UP_SECONDS
            poll(lambda: time.monotonic() > end or not self._rig.redis.client.exists(last_key), "the warm-up", pid)

    def drain(self, path: _Path) -> Figures:
        os.sync()  # or the disk would still be busy with the run before
        witnesses = self._ids[-1:] + sampled_witnesses(self._ids)
        servers = {"mysql": [self._rig.mysql.pid]}
        figures = drain(self._cache, len(self._ids), witnesses, path.start(self._file), servers, path.feed)
        return figures | {"per_second": figures["first_per_second"], "twice_per_second": figures["per_second"]}

    def discard(self) -> Figures:
        """Asks for the binlog as a replica does, and drops the bytes unparsed."""
        mysql = self._rig.mysql
        size = sum(file[1] for file in mysql.query("SHOW BINARY LOGS"))
        request = struct.pack("<BIHI", _COM_BINLOG_DUMP, _FIRST_EVENT, _STOP_AT_THE_END, 0) + self._file.encode()
        buffer = bytearray(1 << 20)
        link = socket.create_connection(("127.0.0.1", mysql.port), PATIENCE_SECONDS)
        with closing(mysql.connect(defer_connect=True)) as connection:
            connection.connect(link)
            connection.query("SET @source_binlog_checksum = 'CRC32', @master_binlog_checksum = 'CRC32'")
            connection.query("SET @mariadb_slave_capability = 4")
            span = Span(servers={"mysql": [mysql.pid]})
            link.sendall(struct.pack("<I", len(request)) + request)
            received = sum(iter(partial(link.recv_into, buffer), 0))
            figures = span.finish(len(self._ids))
        if received < size:
            raise WrongResult(f"MySQL sent {received} bytes of a binlog of {size}")
        return figures


def _backlog(rig: Rig) -> Runs:
    paths = _paths(rig)
    backlog = _Backlog(rig)
    for name in (*_DEBEZIUM_SETTINGS, JAVA, JAVA):
        backlog.warm_up(paths[name])
    runs = {name: partial(backlog.drain, path) for name, path in paths.items()}
    return rig.interleave({**runs, MYSQL_ALONE: backlog.discard})


def _steady(rig: Rig, per_second: int, seconds: int, path: _Path) -> Figures:
    products = _products(rig)

    def prepare(probes: range) -> tuple[Contender, list[object]]:
        file = new_binlog(rig.shop)
        for id_ in probes:
            products.change(id_)
        os.sync()
        return path.start(file), ["mysql", rig.shop.port, USER, PASSWORD]

    return latency.measure(rig, per_second, seconds, prepare, path.feed)


def _delay(per_second: int, seconds: int, rig: Rig) -> Runs:
    paths = _paths(rig)
    for name in (DEBEZIUM_RATE, DEBEZIUM_LATENCY, JAVA):
        _steady(rig, 3000, 4, paths[name])  # some 15,000 calls, so that the JVMs compile their waiting and waking
    return rig.interleave({name: partial(_steady, rig, per_second, seconds, path) for name, path in paths.items()})


WORKLOADS = [
    Workload("commit-backlog", "Backlog of commits", "commit_backlog", _backlog),
    Workload("commit-200", "200 commits/s", "commit_delay", partial(_delay, 200, 6)),
    Workload("commit-2000", "2,000 commits/s", "commit_delay", partial(_delay, 2000, 4)),
]
