"""Batches that unpack to far more than they take in Kafka, and batches past the limits."""

import pytest
from confluent_kafka import Producer

from support import wait_until
from support.invalidation import Shop, fill, present, wait_gone
from support.writes import Tally, sources, wait_stopped

MB = 1 << 20
# The sanitizer would otherwise keep freed memory, which then counts.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0:malloc_context_size=0"}


def produce(kafka, topic, codec, values):
    settings = {"compression.type": codec, "compression.level": 1, "message.max.bytes": 900_000_000}
    producer = Producer(kafka.client_settings() | settings | {"batch.num.messages": 1})
    failures = []
    for value in values:
        producer.produce(topic, value, on_delivery=lambda error, _: error and failures.append(error))
        while len(producer) > 20:
            producer.poll(0.01)
    assert producer.flush(120) == 0 and not failures


@pytest.mark.parametrize("codec", ["zstd", "gzip", "lz4"])
def test_a_fetch_that_unpacks_to_a_gigabyte_takes_little_memory(kafka, mysql, proxy, start_worker, codec):
    tally, topic, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
    tally.produce(kafka, topic, 3000)
    count = {"zstd": 1000, "gzip": 400, "lz4": 400}[codec]
    produce(kafka, topic, codec, (tally.make(1, padding=900_000)[0] for _ in range(count)))
    link.cut()
    worker = start_worker(tally.config(kafka, link.port, topics=[topic], wal_max_size="64MB"), env=NO_QUARANTINE)
    wait_until(lambda: worker.status()["write_behind"]["wal"]["state"] == "full", "a full WAL")
    link.restore()
    tally.wait_exact(timeout=240)
    assert worker.rss(peak=True) < 256 * MB


def test_a_message_past_the_limit_is_a_dead_letter_and_one_below_it_is_read(kafka, mysql, redis, start_worker):
    shop, tally, topic = Shop(kafka), Tally(mysql), kafka.topic()
    fill(redis.client, ["large", "after"])
    padded = [f'{{"keys": ["large"]{" " * (size * MB)}}}' for size in (63, 101)]
    produce(kafka, shop.messages, "zstd", [*padded, "after"])
    produce(kafka, topic, "zstd", [padded[1], *tally.make(2)])
    start_worker(shop.config(redis) | tally.config(kafka, topics=[topic]))
    wait_gone(redis.client, ["large", "after"])
    assert [letter["offset"] for letter in shop.dead_letters(1)] == ["1"]
    wait_until(lambda: tally.progress() == (1, 1), "the writes after it")
    assert mysql.value("SELECT COUNT(*) FROM cachewarden_dead_letters") == 1


@pytest.mark.parametrize(("codec", "limit"), [("zstd", None), ("gzip", None), ("none", 5 * MB)])
def test_a_batch_past_the_limit_is_named_and_holds_up_no_other(kafka, mysql, redis, start_worker, codec, limit):
    shop, tally, topic = Shop(kafka), Tally(mysql), kafka.topic(partitions=2)
    fill(redis.client, ["before", "after"])
    giant = " " * (limit + MB if limit else 210 * MB)
    produce(kafka, shop.messages, codec, ["before", giant, "after"])
    tally.produce(kafka, topic, 10, [0, 1])
    producer = Producer(kafka.client_settings() | {"compression.type": codec, "message.max.bytes": 900_000_000})
    producer.produce(topic, giant, partition=0)
    assert producer.flush(120) == 0
    tally.produce(kafka, topic, 10, [0, 1])

    properties = {"receive.message.max.bytes": limit, "fetch.max.bytes": MB} if limit else {}
    worker = start_worker(shop.config(redis) | tally.config(kafka, topics=[topic], properties=properties))

    shop.wait_done()
    assert present(redis.client, ["before", "after"]) == []
    worker.wait_log(f"gap in {shop.messages} partition 0: a damaged or oversized batch holds offsets 1 to 1")
    reason = wait_stopped(worker, f"kafka:{topic}:0")
    assert "offsets 10 to 10 are in a damaged or oversized batch" in reason
    wait_until(lambda: sources(worker)[f"kafka:{topic}:1"]["checkpoint"] == "20", "the other partition")
    worker.run(*reason.partition("run: cachewarden ")[2].split())
    tally.wait_exact()
