"""Draining a backlog of change events into deletes."""

import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial

from bench import events
from bench.cache import DELAY_SECONDS, Cache, Witnesses, feed, plain_cache, unlink_writes
from bench.events import Format
from bench.meter import Span, poll, require
from bench.results import JAVA, OURS, REDIS_ALONE, Figures, Runs
from bench.rig import PARTITIONS, Rig, Workload
from stack import Certificates, RedisCluster, RedisServer

_SAMPLED_WITNESSES = 24

Contender = AbstractContextManager[int | None]  # yields its process id


@contextmanager
def our_invalidator(rig: Rig, cache: Cache, format_: Format, topic: str, **more: object) -> Iterator[int]:
    invalidate = {format_.topics_setting: [topic], **({"rules": format_.rules} if format_.rules else {}), **more}
    config = rig.kafka_settings(rig.new_name("ours")) | {"redis": cache.settings, "invalidate": invalidate}
    with rig.worker(config) as worker:
        yield worker.pid


def java_invalidator(rig: Rig, topic: str) -> Contender:
    return rig.java(group=rig.new_name("java"), topic=topic, port=rig.redis.port)


def sampled_witnesses(ids: list[int]) -> list[int]:
    return ids[:: len(ids) // _SAMPLED_WITNESSES]


def drain(
    cache: Cache,
    count: int,
    witness_ids: Sequence[int],
    contender: Contender,
    servers: Mapping[str, Sequence[int]],
    feed_pids: Sequence[int] = (),
    event_count: int | None = None,
) -> Figures:
    """Times a contender whose backlog names the first `count` keys. `servers` and `feed_pids` are as in Span.

    `event_count` is the backlog's length, where that isn't one event for each key.
    """
    event_count = event_count or count
    cache.fill(count)
    full = cache.size()
    witnesses = Witnesses(cache, witness_ids)
    servers = {"redis": [node.pid for node in cache.nodes], **servers}
    with contender as pid:
        # The span starts at the last look that found nothing deleted, so that no work precedes it.
        span = Span(pid, servers, feed_pids)

        def has_begun() -> bool:
            nonlocal span
            candidate = Span(pid, servers, feed_pids)
            if cache.size() < full:
                return True
            span = candidate
            witnesses.begin()
            return False

        poll(has_begun, "the first delete", pid)
        poll(witnesses.all_deleted_twice, "the last second delete", pid)
        figures = span.finish(event_count, less_seconds=DELAY_SECONDS)
        cache.require_only_bystanders(count)
    return figures | {"first_per_second": event_count / (witnesses.last_first_delete - span.start)}


class Backlog:
    """A topic that names each of `count` keys once, in random order."""

    def __init__(
        self, rig: Rig, format_: Format, count: int, partitions: int = PARTITIONS, cache: Cache | None = None
    ) -> None:
        self._rig = rig
        self._format = format_
        self._cache = cache or plain_cache(rig.redis)
        rows = format_.rows
        self._ids = ids = list(range(count - count % rows))
        random.Random(1).shuffle(ids)
        starts = range(0, len(ids), rows)
        messages = (
            (at // rows % partitions, b'{"id":%d}' % ids[at], format_.render(ids[at : at + rows])) for at in starts
        )
        self._topic = rig.backlog(messages, partitions)
        last_of_each_partition = [ids[at + rows - 1] for at in starts[-partitions:]]
        self._witness_ids = last_of_each_partition + sampled_witnesses(ids)

    def ours(self) -> Figures:
        return self._drain(our_invalidator(self._rig, self._cache, self._format, self._topic))

    def java(self) -> Figures:
        return self._drain(java_invalidator(self._rig, self._topic))

    def redis_alone(self) -> Figures:
        return self._drain(self._feeder())

    @cached_property
    def _ready_made(self) -> list[tuple[bytes, int]]:
        return unlink_writes(self._ids)

    @contextmanager
    def _feeder(self) -> Iterator[None]:
        with ThreadPoolExecutor(1) as thread:
            feeding = thread.submit(feed, self._rig.redis, self._ready_made, repeat=True)
            yield
            feeding.result()

    def _drain(self, contender: Contender) -> Figures:
        figures = drain(self._cache, len(self._ids), self._witness_ids, contender, {"kafka": [self._rig.kafka.pid]})
        return figures | {"message_bytes": len(self._format.render(self._ids[: self._format.rows]))}


def _compare(format_: Format, count: int, rig: Rig) -> Runs:
    backlog = Backlog(rig, format_, rig.scaled(count))
    if rig.wants(JAVA):
        backlog.java()  # warms up the JVM and the broker
    return rig.interleave({OURS: backlog.ours, JAVA: backlog.java, REDIS_ALONE: backlog.redis_alone})


def _alone(format_: Format, count: int, rig: Rig, partitions: int = PARTITIONS, cache: Cache | None = None) -> Runs:
    return rig.small_and_large(count, lambda size: Backlog(rig, format_, size, partitions, cache).ours)


def _cluster(count: int, rig: Rig) -> Runs:
    with RedisCluster(rig.directory / "cluster", node_timeout_ms=60_000) as cluster:
        return _alone(events.DEBEZIUM, count, rig, cache=Cache(cluster, cluster.settings()))


def _tls(count: int, rig: Rig) -> Runs:
    certificates = Certificates(rig.directory / "certificates")
    with RedisServer(rig.directory / "redis-tls", tls=certificates) as server:
        cache = Cache(server, {"url": server.url, "tls": {"ca_file": certificates.ca}})
        return _alone(events.DEBEZIUM, count, rig, cache=cache)


def _sweep(rig: Rig, count: int) -> Figures:
    """Half of the `count` keys have the prefix."""
    cache, half = plain_cache(rig.redis), count // 2
    cache.clear()
    cache.add(half)
    cache.add(half, "search")
    topic = rig.new_topic(1)
    with our_invalidator(rig, cache, events.DELETE_CACHE, topic, allowed_prefixes=["search:"], prefix_index=0) as pid:
        cache.add(1, "ready")
        rig.kafka.produce(topic, "ready:0")
        poll(lambda: not rig.redis.client.exists("ready:0"), "the first delete", pid)
        poll(lambda: bool(rig.redis.client.keys("cachewarden:marker*")), "the marker", pid)
        own_keys = cache.size() - 2 * half
        span = Span(pid)
        rig.kafka.produce(topic, json.dumps({"prefixes": ["search:"]}))
        poll(lambda: cache.size() <= half + own_keys, "the end of the sweep", pid)
        figures = span.finish(count)
    require(len(rig.redis.client.keys("search:*")), 0, "keys that the sweep missed")
    require(rig.redis.client.eval("return #redis.call('KEYS', 'product:*')", 0), half, "other keys")
    return figures


def _side(name: str, title: str, run: Callable[[Rig], Runs]) -> Workload:
    return Workload(name, title, "growth", run)


COMPARED = [
    Workload("debezium", "Debezium", "backlog", partial(_compare, events.DEBEZIUM, 800_000)),
    Workload(
        "debezium-schema", "Debezium with schema", "schema_backlog", partial(_compare, events.DEBEZIUM_SCHEMA, 250_000)
    ),
    Workload("canal", "Canal", "backlog", partial(_compare, events.CANAL, 700_000)),
    Workload("maxwell", "Maxwell", "backlog", partial(_compare, events.MAXWELL, 800_000)),
    Workload("delete-cache", "Delete-cache messages", "backlog", partial(_compare, events.DELETE_CACHE, 1_000_000)),
]
ALONE = [
    _side("rules-1", "Debezium, 1 rule, 8 partitions", partial(_alone, events.DEBEZIUM, 300_000)),
    _side("rules-1000", "Debezium, 1,000 rules", partial(_alone, events.many_tables(1000), 300_000)),
    _side("partitions-1", "Debezium, 1 partition", partial(_alone, events.DEBEZIUM, 300_000, partitions=1)),
    _side("partitions-256", "Debezium, 256 partitions", partial(_alone, events.DEBEZIUM, 300_000, partitions=256)),
    _side("cluster", "Debezium, Redis Cluster of 3", partial(_cluster, 300_000)),
    _side("tls", "Debezium, Redis over TLS", partial(_tls, 300_000)),
    _side("wide-rows", "Debezium, 200 columns", partial(_alone, events.DEBEZIUM_WIDE, 50_000)),
    _side("canal-batches", "Canal, 1,000 rows a message (rows)", partial(_alone, events.canal_batches(1000), 500_000)),
    _side(
        "sweep",
        "Prefix sweep (keys examined)",
        lambda rig: rig.small_and_large(1_000_000, lambda size: partial(_sweep, rig, size)),
    ),
]
