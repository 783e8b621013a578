"""Draining a backlog of writes into MySQL."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from bench.cache import encode_command, feed, in_writes
from bench.connect import Connect, jdbc_url
from bench.meter import Span, poll, require
from bench.results import CONNECT, JAVA, MYSQL_ALONE, MYSQL_WITH_IDS, OURS, REPLAY, Figures, Runs
from bench.rig import PARTITIONS, Rig, Workload
from bench.write_data import HOT_ROWS, Chooser, Increments, Table, Writes, WriteSet, rising, uniform, zipf
from stack import Database
from stack.paths import ROOT

CONNECTIONS = 4  # the default of write_behind.flushers
_BATCH_SIZES = (1000, 4000, 16_000)
_READY_MADE_ROWS = 10_000
_TRIAL_SHARE = 4
_STREAM = "writes"


def items(rig: Rig) -> Table:
    return Table("items", rig.scaled(1_000_000))


def forget_writes(shop: Database) -> None:
    """Empties the worker's own tables."""
    for (table,) in shop.query(r"SHOW TABLES LIKE 'cachewarden\_%'"):
        if table != "cachewarden_schema_version":
            shop.execute(f"TRUNCATE {table}")


class Edition:
    """One set of writes, and the forms in which the contenders take it. Each form is made when first needed."""

    def __init__(self, rig: Rig, writes: WriteSet, partitions: int) -> None:
        self._rig = rig
        self._partitions = partitions
        self._connections = min(CONNECTIONS, partitions)  # as many as the worker can use
        self.writes = writes
        self.unfinished_query = writes.unfinished_query(partitions)

    def _publish(self, values: Iterator[bytes]) -> str:
        key = b"shop.%s:%%d" % self.writes.table.name.encode()
        pairs = zip(self.writes.ids, values, strict=True)
        return self._rig.backlog(((id_ % self._partitions, key % id_, value) for id_, value in pairs), self._partitions)

    @cached_property
    def topic(self) -> str:
        return self._publish(self.writes.messages())

    @cached_property
    def connect_topic(self) -> str:
        return self._publish(self.writes.connect_records())

    @cached_property
    def statements(self) -> list[list[bytes]]:
        return self.writes.statements(self._connections, _READY_MADE_ROWS)

    @cached_property
    def statements_with_ids(self) -> list[list[bytes]]:
        assert isinstance(self.writes, Writes)
        return self.writes.statements_with_ids(self._connections, _READY_MADE_ROWS)


class WriteBacklog:
    """Upserts come in two editions with the same keys, used in turn, so that every run really changes its rows."""

    def __init__(
        self,
        rig: Rig,
        table: Table,
        choose: Chooser,
        count: int,
        kind: Callable[..., WriteSet] = Writes,
        partitions: int = PARTITIONS,
        **options: Any,
    ) -> None:
        self._rig = rig
        self._table = table
        ids = choose(count, table.rows)
        make = cache(lambda _: Edition(rig, kind(table, ids, next(rig.numbers), **options), partitions))
        self._edition: Callable[[int], Edition] = make
        self._edition_count = 2 if table.rows and kind is Writes else 1
        self._turn = 0
        self._last_wal: tuple[Edition, Path] | None = None

    def _next(self) -> Edition:
        self._turn += 1
        edition = self._edition(self._turn % self._edition_count)
        edition.writes.reset(self._rig.shop)
        forget_writes(self._rig.shop)
        return edition

    def _config(self, **write_behind: object) -> dict[str, Any]:
        tables = self._edition(0).writes.entries()
        return {"mysql": {"url": self._rig.shop.url}, "write_behind": {"tables": tables, **write_behind}}

    def _span(self, pid: int | None = None) -> Span:
        return Span(pid, {"mysql": [self._rig.mysql.pid]})

    def _finish(self, span: Span, edition: Edition) -> Figures:
        figures = span.finish(len(edition.writes.ids))
        edition.writes.verify(self._rig.shop)
        return figures

    def _drain(self, edition: Edition, pid: int, group: str | None) -> Figures:
        if group:
            self._rig.wait_joined(group, pid)
        span = self._span(pid)
        poll(lambda: self._rig.shop.value(edition.unfinished_query) == 0, "the last commit", pid)
        return self._finish(span, edition)

    def _run_worker(self, edition: Edition, config: dict[str, Any], group: str | None) -> Figures:
        if self._last_wal:
            shutil.rmtree(self._last_wal[1])
        with self._rig.worker(config) as worker:
            figures = self._drain(edition, worker.pid, group)
        self._last_wal = edition, worker.wal_dir
        dead_letters = self._rig.shop.value("SELECT COUNT(*) FROM cachewarden_dead_letters")
        require(dead_letters, edition.writes.refused_count, "dead letters")
        return figures

    def ours(self) -> Figures:
        edition, group = self._next(), self._rig.new_name("ours")
        config = self._rig.kafka_settings(group) | self._config(topics=[edition.topic])
        return self._run_worker(edition, config, f"{group}.write-behind")

    def ours_from_stream(self) -> Figures:
        edition, redis = self._next(), self._rig.redis
        redis.client.flushall()
        entry = partial(encode_command, b"XADD", _STREAM.encode(), b"*", b"write")
        feed(redis, in_writes([entry(message) for message in edition.writes.messages()], 1000))
        return self._run_worker(edition, {"redis": {"url": redis.url}} | self._config(streams=[_STREAM]), None)

    def replay(self) -> Figures:
        """Flushes the WAL of the last `ours` again. One other run must have changed the rows since."""
        edition = self._next()
        assert self._last_wal and self._last_wal[0] is edition
        config = self._rig.kafka_settings("replay") | self._config(topics=[edition.topic], wal_dir=self._last_wal[1])
        span = self._span()
        self._rig.command(config, "wal", "replay")
        return self._finish(span, edition)

    def java(self, batch: int) -> Figures:
        edition, group = self._next(), self._rig.new_name("java")
        sql = {"url": jdbc_url(self._rig.shop), **edition.writes.jdbc_settings()}
        with self._rig.java(group=group, topic=edition.topic, batch=batch, connections=CONNECTIONS, **sql) as pid:
            return self._drain(edition, pid, group) | {"batch": batch}

    def connect(self, connect: Connect, batch: int) -> Figures:
        edition, name = self._next(), self._rig.new_name("sink")
        with connect.sink(name, edition.connect_topic, self._table, CONNECTIONS, batch) as pid:
            return self._drain(edition, pid, f"connect-{name}") | {"batch": batch}

    def mysql_alone(self) -> Figures:
        edition = self._next()
        return self._send(edition, edition.statements)

    def mysql_with_ids(self) -> Figures:
        edition, shop = self._next(), self._rig.shop
        definition = (ROOT / "schemas/ids.sql").read_text().replace("cachewarden_ids", "ids")
        shop.execute("DROP TABLE IF EXISTS ids", definition)
        figures = self._send(edition, edition.statements_with_ids)
        require(shop.value("SELECT COUNT(*) FROM ids"), len(edition.writes.ids), "ids")
        return figures

    def _send(self, edition: Edition, shares: list[list[bytes]]) -> Figures:
        def send(connection: Any, statements: list[bytes]) -> None:
            for statement in statements:
                connection.query(statement)

        with ExitStack() as stack:
            connections = [stack.enter_context(closing(self._rig.shop.connect())) for _ in shares]
            span = self._span()
            with ThreadPoolExecutor(CONNECTIONS) as threads:
                list(threads.map(send, connections, shares))
            return self._finish(span, edition)


@cache
def _connect(rig: Rig) -> Connect:
    return rig.cleanup.enter_context(Connect(rig))


def _best_batch(trial: Callable[[int], Figures]) -> int:
    for batch in _BATCH_SIZES[:2]:
        trial(batch)  # warms up the JVM
    return max(_BATCH_SIZES, key=lambda batch: trial(batch)["per_second"])


def _compare(
    rig: Rig, table: Table, choose: Chooser, count: int, others: list[str], kind: type[Writes] = Writes
) -> Runs:
    backlog = WriteBacklog(rig, table, choose, rig.scaled(count), kind)
    trial = WriteBacklog(rig, table, choose, rig.scaled(count // _TRIAL_SHARE), kind)
    batch = _best_batch(trial.java) if rig.wants(JAVA) or rig.wants(CONNECT) else 0
    contenders: dict[str, Callable[[], Figures]] = {OURS: backlog.ours, JAVA: partial(backlog.java, batch)}
    if REPLAY in others:
        contenders[REPLAY] = backlog.replay
    if MYSQL_ALONE in others:
        contenders[MYSQL_ALONE] = backlog.mysql_alone
    if CONNECT in others and rig.with_connect and rig.wants(CONNECT):
        contenders[CONNECT] = partial(trial.connect, _connect(rig), batch)
        contenders[CONNECT]()  # warms up its JVM
    return rig.interleave(contenders, rotate=REPLAY not in others)


def _with_ids(rig: Rig) -> Runs:
    backlog = WriteBacklog(rig, items(rig), uniform, rig.scaled(200_000), with_ids=True)
    return rig.interleave(
        {OURS: backlog.ours, MYSQL_ALONE: backlog.mysql_alone, MYSQL_WITH_IDS: backlog.mysql_with_ids}
    )


def _one_source(ours: Callable[[WriteBacklog], Figures], rig: Rig) -> Runs:
    backlog = WriteBacklog(rig, items(rig), uniform, rig.scaled(250_000), partitions=1)
    return rig.interleave({OURS: partial(ours, backlog), MYSQL_ALONE: backlog.mysql_alone})


def hot_backlog(rig: Rig, count: int) -> WriteBacklog:
    return WriteBacklog(rig, Table("counters", HOT_ROWS), uniform, count, Increments)


def _alone(count: int, rig: Rig, **options: Any) -> Runs:
    return rig.small_and_large(count, lambda size: WriteBacklog(rig, items(rig), uniform, size, **options).ours)


def _unmergeable(rig: Rig) -> Runs:
    table = Table("named_items", rig.scaled(100_000), ", UNIQUE (name)")
    return rig.small_and_large(50_000, lambda size: WriteBacklog(rig, table, uniform, size).ours)


def _stream(rig: Rig) -> Runs:
    return rig.small_and_large(
        100_000, lambda size: WriteBacklog(rig, items(rig), uniform, size, partitions=1).ours_from_stream
    )


COMPARED = [
    Workload(
        "zipf",
        "Upserts, Zipf over a million rows",
        "zipf",
        lambda rig: _compare(rig, items(rig), zipf, 500_000, [REPLAY, CONNECT]),
    ),
    Workload(
        "hot",
        "Increments on 1,000 rows",
        "hot",
        lambda rig: _compare(rig, Table("counters", HOT_ROWS), uniform, 2_000_000, [], Increments),
    ),
    Workload(
        "uniform",
        "Upserts, uniform",
        "unmerged",
        lambda rig: _compare(rig, items(rig), uniform, 400_000, [MYSQL_ALONE, CONNECT]),
    ),
    Workload(
        "append",
        "Appends",
        "unmerged",
        lambda rig: _compare(rig, Table("clicks", 0), rising, 800_000, [MYSQL_ALONE, CONNECT]),
    ),
    Workload("ids", "Upserts with `id`", "near_mysql", _with_ids),
    Workload("one-partition", "Upserts from one partition", "near_mysql", partial(_one_source, WriteBacklog.ours)),
    Workload(
        "one-stream", "Upserts from one stream", "near_mysql", partial(_one_source, WriteBacklog.ours_from_stream)
    ),
]
ALONE = [
    Workload("write-partitions-1", "Upserts, 1 partition", "growth", partial(_alone, 100_000, partitions=1)),
    Workload("write-partitions-256", "Upserts, 256 partitions", "growth", partial(_alone, 100_000, partitions=256)),
    Workload("unmergeable", "Upserts, table with a second unique index", "growth", _unmergeable),
    Workload("write-ids", "Upserts with `id`", "growth", partial(_alone, 100_000, with_ids=True)),
    Workload("bad-rows", "Upserts, 1% refused", "growth", partial(_alone, 50_000, refuse_every=100)),
    Workload("stream", "Upserts from a Redis stream", "growth", _stream),
]
