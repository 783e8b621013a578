"""The time until a list's pages are gone, among few other keys and among many."""

import json
from functools import partial

from bench import events
from bench.cache import BYSTANDERS, plain_cache
from bench.meter import Span, poll, require
from bench.results import LARGE, PROGRAMS, SMALL, Figures, Runs
from bench.rig import PARTITIONS, Rig, Workload
from stack.process import run

_RULE = {"table": "shop.products", "prefixes": ["product:{id}:page:"], "columns": {"id": "bigint"}}
_PER_SECOND, _SECONDS, _PAGES = 1000, 10, 5
_WARM_UP = 1500  # long enough for second deletes to be flowing too


def _measure(rig: Rig, other_keys: int) -> Figures:
    timed = rig.scaled(_PER_SECOND * _SECONDS, least=100)
    warm_up = min(_WARM_UP, timed)
    count = warm_up + timed
    cache, client = plain_cache(rig.redis), rig.redis.client
    cache.clear()
    client.execute_command("DEBUG", "POPULATE", other_keys, "other")
    bystanders = {f"product:{id_}:page:0" for id_ in range(count, count + BYSTANDERS)}
    # One event in each partition shows when the worker is reading them all.
    probes = {id_: f"product:{id_}:page:0" for id_ in range(count + BYSTANDERS, count + BYSTANDERS + PARTITIONS)}
    client.mset(dict.fromkeys([*bystanders, *probes.values()], "page"))
    topic = rig.new_topic()
    invalidate = {"change_topics": [topic], "rules": [_RULE]}
    config = rig.kafka_settings(rig.new_name("ours")) | {"redis": cache.settings, "invalidate": invalidate}
    client.config_set("notify-keyspace-events", "Eg")
    try:
        with rig.worker(config) as worker:
            poll(lambda: "the index of prefixes is built" in worker.log, "the index", worker.pid)
            for id_ in probes:
                rig.kafka.produce(topic, events.DEBEZIUM.render([id_]), partition=id_ % PARTITIONS)
            poll(lambda: not client.exists(*probes.values()), "the first deletes", worker.pid)
            span = Span(worker.pid, {"redis": [rig.redis.pid]})
            load = ["lists", rig.kafka.brokers, topic, PARTITIONS, events.DEBEZIUM_TEMPLATE, _PAGES]
            output = run([PROGRAMS / "latency", *map(str, [rig.redis.port, _PER_SECOND, warm_up, timed, *load])])
            figures = span.finish(count)
    finally:
        client.config_set("notify-keyspace-events", "")
    require(set(client.keys("product:*")), bystanders, "the pages that are left")
    require(cache.size() - len(client.keys("cachewarden:*")) - BYSTANDERS, other_keys, "other keys")
    cache.clear()
    percentiles: Figures = json.loads(output.splitlines()[-1])
    return figures | percentiles | {"count": timed, "other_keys": other_keys}


def _compare(rig: Rig) -> Runs:
    sizes = {SMALL: rig.scaled(50_000), LARGE: rig.scaled(5_000_000)}
    _measure(rig, sizes[SMALL])  # warms up the broker
    return rig.interleave({name: partial(_measure, rig, size) for name, size in sizes.items()})


WORKLOADS = [Workload("lists", "Lists by prefix, at 1,000 changes/s", "lists", _compare)]
