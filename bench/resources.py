"""The worker at rest, and its memory under a long backlog."""

import time

from bench import events
from bench.invalidation import Backlog
from bench.meter import Span, memory_mb
from bench.results import OURS, Figures, Runs
from bench.rig import Rig, Workload
from bench.writes import hot_backlog

_SETTLE_SECONDS = 2


def at_rest(pid: int, seconds: int) -> Figures:
    time.sleep(_SETTLE_SECONDS)
    span = Span(pid)
    time.sleep(seconds)
    figures = span.finish(1)
    return {"cpu_percent": figures["cpu_us"] / figures["seconds"] / 1e4, "resident_mb": memory_mb(pid, "VmRSS")}


def _idle(rig: Rig) -> Runs:
    """Both halves, each with an empty topic."""
    rig.shop.execute("CREATE TABLE IF NOT EXISTS unused (id BIGINT PRIMARY KEY)")
    config = rig.kafka_settings(rig.new_name("ours")) | {
        "redis": {"url": rig.redis.url},
        "mysql": {"url": rig.shop.url},
        "invalidate": {"change_topics": [rig.new_topic()], "rules": [events.RULE]},
        "write_behind": {"topics": [rig.new_topic()], "tables": [{"table": "shop.unused"}]},
    }
    with rig.worker(config) as worker:
        worker.wait_ready()
        return {OURS: [at_rest(worker.pid, rig.scaled(8, least=1))]}


def _invalidation_memory(rig: Rig) -> Runs:
    return rig.small_and_large(8_000_000, lambda size: Backlog(rig, events.DELETE_CACHE, size).ours, share=10)


def _write_memory(rig: Rig) -> Runs:
    return rig.small_and_large(4_000_000, lambda size: hot_backlog(rig, size).ours, share=10)


WORKLOADS = [
    Workload("idle", "Idle, both halves", "idle", _idle),
    Workload("memory-deletes", "Peak memory, delete-cache messages", "flat_memory", _invalidation_memory),
    Workload("memory-writes", "Peak memory, increments", "flat_memory", _write_memory),
]
