"""The time to a delete, at a steady rate. latency.c makes the load and takes the times."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from bench import events
from bench.cache import BYSTANDERS, key_of, plain_cache
from bench.invalidation import Backlog, Contender, java_invalidator, our_invalidator
from bench.meter import Span, poll
from bench.results import JAVA, OURS, PROGRAMS, Figures, Runs
from bench.rig import PARTITIONS, Rig, Workload
from stack.process import run

_WARM_UP_SECONDS = 1.5  # long enough for second deletes to be flowing too


def measure(
    rig: Rig,
    per_second: int,
    seconds: int,
    prepare: Callable[[range], tuple[Contender, list[object]]],
    feed: Sequence[int] = (),
) -> Figures:
    """`prepare` changes the rows with the given ids. It returns the contender and the arguments for latency.c."""
    timed = rig.scaled(per_second * seconds, least=100)
    warm_up = min(int(per_second * _WARM_UP_SECONDS), timed)
    count = warm_up + timed
    cache, client = plain_cache(rig.redis), rig.redis.client
    cache.fill(count)

    # One event in each partition shows when the contender is reading them all.
    probes = range(count + BYSTANDERS, count + BYSTANDERS + PARTITIONS)
    client.mset({key_of(id_): "probe" for id_ in probes})
    contender, load = prepare(probes)
    client.config_set("notify-keyspace-events", "Eg")
    try:
        with contender as pid:
            poll(lambda: not client.exists(*map(key_of, probes)), "the first deletes", pid)
            span = Span(pid, feed=feed)
            output = run([PROGRAMS / "latency", *map(str, [rig.redis.port, per_second, warm_up, timed, *load])])
            figures = span.finish(count)
    finally:
        client.config_set("notify-keyspace-events", "")
    cache.require_only_bystanders(count)
    percentiles: Figures = json.loads(output.splitlines()[-1])
    return figures | percentiles | {"count": timed}


def _measure(rig: Rig, per_second: int, seconds: int, contender: Callable[[str], Contender]) -> Figures:
    def prepare(probes: range) -> tuple[Contender, list[object]]:
        topic = rig.backlog((id_ % PARTITIONS, None, events.DEBEZIUM.render([id_])) for id_ in probes)
        return contender(topic), ["kafka", rig.kafka.brokers, topic, PARTITIONS, events.DEBEZIUM_TEMPLATE]

    return measure(rig, per_second, seconds, prepare)


def _compare(per_second: int, seconds: int, rig: Rig) -> Runs:
    ours = partial(our_invalidator, rig, plain_cache(rig.redis), events.DEBEZIUM)
    java = partial(java_invalidator, rig)
    # A backlog warms up the parsing. Polling, and the broker's small requests, need some 15,000 calls to be compiled.
    if rig.wants(JAVA):
        Backlog(rig, events.DEBEZIUM, rig.scaled(100_000)).java()
        _measure(rig, 20_000, 15, java)
    # librdkafka's requests are of other versions, so the broker's JVM has code to compile for them too.
    if rig.wants(OURS):
        _measure(rig, 20_000, 15, ours)
    timed = partial(_measure, rig, per_second, seconds)
    return rig.interleave({OURS: partial(timed, ours), JAVA: partial(timed, java)})


WORKLOADS = [
    Workload("latency-1000", "Latency at 1,000 events/s", "latency", partial(_compare, 1000, 10)),
    Workload("latency-20000", "Latency at 20,000 events/s", "latency", partial(_compare, 20_000, 4)),
]
