"""The CPU time that each half takes to start, and at rest, on a topic with very many partitions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.cimpl import NewPartitions

from bench import events
from bench.cache import key_of, plain_cache
from bench.meter import PATIENCE_SECONDS, cpu_seconds, poll
from bench.resources import at_rest
from bench.results import HALVES, LARGE, SMALL, Figures, Runs
from bench.rig import Rig, Workload
from bench.write_data import Increments, Table
from bench.writes import forget_writes
from stack import KafkaServer, wait_until

_TOPIC = "wide"
_PROBES = 8
_MOST_ADDED_AT_ONCE = 1000
# By default a broker keeps 1,000 answered fetches, which overflow its heap if each names 10,000 partitions.
_BROKER = {"fetch.purgatory.purge.interval.requests": 10}


def _grow(kafka: KafkaServer, partitions: int) -> None:
    while (present := kafka.topics()[_TOPIC]) < partitions:
        wanted = min(present + _MOST_ADDED_AT_ONCE, partitions)
        kafka.admin.create_partitions([NewPartitions(_TOPIC, wanted)])[_TOPIC].result(PATIENCE_SECONDS)
        wait_until(partial(_serves, kafka, wanted), "the new partitions", PATIENCE_SECONDS, 0.2, (KafkaException,))


def _serves(kafka: KafkaServer, partitions: int) -> bool:
    return len(kafka.end_offsets(_TOPIC)) == partitions


def _measure(
    rig: Rig, kafka: KafkaServer, half: Mapping[str, Any], probes: Sequence[bytes], are_done: Callable[[], bool]
) -> Figures:
    """Start-up lasts until the worker is ready and has dealt with the probes, which span the partitions."""
    # Asking the producer also tells it of the new partitions.
    count = len(kafka.producer.list_topics(_TOPIC, PATIENCE_SECONDS).topics[_TOPIC].partitions)
    places = [number * (count - 1) // (_PROBES - 1) for number in range(_PROBES)]
    for place, probe in zip(places, probes, strict=True):
        kafka.produce(_TOPIC, probe, partition=place)
    with rig.worker({"kafka": {"brokers": kafka.brokers, "group": rig.new_name("ours")}, **half}) as worker:
        poll(are_done, "the probes", worker.pid)
        worker.wait_ready()
        figures = {"count": count, "start_cpu_seconds": cpu_seconds(worker.pid)}
        figures |= at_rest(worker.pid, rig.scaled(10, least=1))
    for place in places:
        kafka.delete_records(_TOPIC, partition=place)
    return figures


def _invalidation(rig: Rig, kafka: KafkaServer) -> Figures:
    cache = plain_cache(rig.redis)
    cache.fill(_PROBES)
    half = {"redis": cache.settings, "invalidate": {"message_topics": [_TOPIC]}}
    probes = [events.DELETE_CACHE.render([id_]) for id_ in range(_PROBES)]
    figures = _measure(rig, kafka, half, probes, lambda: not rig.redis.client.exists(*map(key_of, range(_PROBES))))
    cache.require_only_bystanders(_PROBES)
    return figures


def _write_behind(rig: Rig, kafka: KafkaServer) -> Figures:
    writes = Increments(Table("probes", _PROBES), range(_PROBES), 0)
    writes.reset(rig.shop)
    forget_writes(rig.shop)
    half = {"mysql": {"url": rig.shop.url}, "write_behind": {"topics": [_TOPIC], "tables": writes.entries()}}
    unfinished = writes.unfinished_query(_PROBES)
    figures = _measure(rig, kafka, half, list(writes.messages()), lambda: rig.shop.value(unfinished) == 0)
    writes.verify(rig.shop)
    return figures


def _both_sizes(rig: Rig) -> Runs:
    large = rig.scaled(10_000, least=10 * _PROBES)
    runs: Runs = {}
    # A shared broker would still be removing the partitions during the next workload.
    with rig.new_kafka(_BROKER) as kafka:
        kafka.create_topic(_TOPIC)
        for size, partitions in ((SMALL, large // 10), (LARGE, large)):
            _grow(kafka, partitions)
            halves = zip(HALVES, (_invalidation, _write_behind), strict=True)
            measured = rig.interleave({half: partial(run, rig, kafka) for half, run in halves}, rig.side_rounds)
            runs |= {f"{half}, {size}": figures for half, figures in measured.items()}
    return runs


WORKLOADS = [Workload("many-partitions", "Start-up and idle, many partitions", "many_partitions", _both_sizes)]
