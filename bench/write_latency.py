"""The time from producing one write to its commit, at low load."""

import math
import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from confluent_kafka import Producer

from bench.meter import PATIENCE_SECONDS, require
from bench.results import OURS, Figures, Runs
from bench.rig import PARTITIONS, Rig, Workload
from bench.write_data import Increments, Table
from bench.writes import forget_writes
from stack import wait_until

_WARM_UP = PARTITIONS
_LOOK_SECONDS = 0.001
_SHORT_SILENCE_SECONDS, _LONG_SILENCE_SECONDS, _LONG_EVERY = 0.2, 1, 10


def _measure(rig: Rig, send: Callable[[int, bytes], object], settings: Mapping[str, Any], **source: object) -> Figures:
    count, generator = _WARM_UP + rig.scaled(60, least=_LONG_EVERY), random.Random(8)
    writes = Increments(Table(rig.new_name("counters"), count), range(count), 0)
    writes.reset(rig.shop)
    forget_writes(rig.shop)
    config = {**settings, "mysql": {"url": rig.shop.url}, "write_behind": {"tables": writes.entries(), **source}}
    delays = []
    with rig.worker(config) as worker:
        worker.wait_ready()
        for id_, message in enumerate(writes.messages()):
            is_long = id_ > _WARM_UP and id_ % _LONG_EVERY == 0
            time.sleep(is_long * _LONG_SILENCE_SECONDS + generator.uniform(0, _SHORT_SILENCE_SECONDS))
            has_landed = partial(rig.shop.value, f"SELECT version FROM {writes.table.name} WHERE id = {id_}")
            sent = time.monotonic()
            send(id_, message)
            wait_until(has_landed, "the commit", PATIENCE_SECONDS, _LOOK_SECONDS)
            delays.append((time.monotonic() - sent) * 1000)
    writes.verify(rig.shop)
    timed = sorted(delays[_WARM_UP:])
    return {"count": len(timed)} | {f"p{rank}_ms": timed[math.ceil(len(timed) * rank / 100) - 1] for rank in (50, 99)}


def _from_kafka(rig: Rig) -> Figures:
    topic, producer = rig.new_topic(), Producer(rig.kafka.client_settings() | {"linger.ms": 0})

    def send(id_: int, message: bytes) -> None:
        producer.produce(topic, message, partition=id_ % PARTITIONS)

    figures = _measure(rig, send, rig.kafka_settings(rig.new_name("ours")), topics=[topic])
    require(producer.flush(PATIENCE_SECONDS), 0, "unsent messages")
    return figures


def _from_stream(rig: Rig) -> Figures:
    stream = rig.new_name("writes")

    def send(_id: int, message: bytes) -> None:
        rig.redis.client.xadd(stream, {"write": message})

    return _measure(rig, send, {"redis": {"url": rig.redis.url}}, streams=[stream])


def _alone(run: Callable[[Rig], Figures], rig: Rig) -> Runs:
    return rig.interleave({OURS: partial(run, rig)}, rig.side_rounds)


WORKLOADS = [
    Workload("write-latency", "One write, through Kafka", "write_latency", partial(_alone, _from_kafka)),
    Workload("stream-latency", "One write, through a stream", "write_latency", partial(_alone, _from_stream)),
]
