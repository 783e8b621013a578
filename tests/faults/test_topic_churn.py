"""Topics come and go under both halves' patterns, and the worker must not grow."""

import statistics

import pytest

from stack import KafkaServer
from support import debezium_event, wait_until
from support.invalidation import Shop, wait_gone
from support.writes import Tally

ROUNDS, PARTITIONS = 24, 100
ALLOWED_BYTES_PER_PARTITION = 750


@pytest.mark.soak
def test_torture_topics_that_come_and_go_leave_no_memory_behind(start, redis, mysql, start_worker):
    kafka = start(KafkaServer)
    shop, tally = Shop(kafka), Tally(mysql)
    config = shop.config(redis, change_topics=[f"^{shop.changes}.*"])
    # A partition is remembered for as long as the WAL keeps a write of it, so the WAL's segments must turn over.
    config |= tally.config(kafka, topics=[f"^{kafka.topic('writes')}.*"], keep_after_flush="1s", wal_max_size="1MB")
    # With a pool for each thread, what was freed takes minutes to level off.
    worker = start_worker(config, env={"MALLOC_ARENA_MAX": "1"})
    memory = []

    for number in range(ROUNDS):
        changes, writes = (kafka.topic(f"{kind}.{number}", PARTITIONS) for kind in ("changes", "writes"))
        redis.client.set("product:1", "stale")
        kafka.produce(changes, debezium_event("shop.products", {"id": 1}, {"id": 1}))
        tally.produce(kafka, writes, 1, range(PARTITIONS))
        wait_gone(redis.client, ["product:1"])
        tally.wait_exact()
        kafka.delete_topic(changes)
        kafka.delete_topic(writes)
        wait_until(lambda gone=changes: gone not in worker.get("/metrics")[1], "the topic to be given up")
        memory.append(worker.rss())
        print(f"round {number}: {memory[-1] >> 10} KB, {worker.descriptors()} descriptors", flush=True)

    # The first quarter fills the allocator's pools.
    quarter = ROUNDS // 4
    growth = statistics.median(memory[-quarter:]) - statistics.median(memory[quarter : 2 * quarter])
    partitions = 2 * PARTITIONS * 2 * quarter  # of both halves, between the two medians
    assert growth < ALLOWED_BYTES_PER_PARTITION * partitions
