"""Compression, transactions and brokers that refuse idempotent producers, against the real broker."""

import json

import pytest
from confluent_kafka import Producer

from stack.kafka_filter import NoIdempotence
from support import wait_until
from support.library import Application
from support.shop import DemoShop


def test_every_compression_is_read(kafka, redis, mysql, start_worker):
    shop = DemoShop(kafka, redis, mysql)
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    keys = {codec: [f"product:{codec}:{number}" for number in range(200)] for codec in codecs}
    for codec in codecs:
        redis.client.mset(dict.fromkeys(keys[codec], "old"))
        # librdkafka sends a batch uncompressed unless that makes it smaller, so the batches are large.
        producer = Producer(kafka.client_settings() | {"compression.type": codec, "linger.ms": 1000})
        for key in keys[codec]:
            producer.produce(shop.deletes, key)
            producer.produce(shop.writes, json.dumps(shop.view(codec)))
        assert producer.flush(60) == 0

    start_worker(shop.config())

    shop.wait_evicted(*(key for codec in codecs for key in keys[codec]))
    shop.wait_views(dict.fromkeys(codecs, 200))


def test_only_committed_transactions_take_effect(kafka, redis, mysql, start_worker):
    shop = DemoShop(kafka, redis, mysql)
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(60)
    worker = start_worker(shop.config())

    def transaction(name, end):
        redis.client.set(name, "old")
        producer.begin_transaction()
        producer.produce(shop.deletes, name)
        producer.produce(shop.writes, json.dumps(shop.view(name)))
        assert producer.flush(60) == 0
        end(60)

    transaction("aborted-first", producer.abort_transaction)
    transaction("first", producer.commit_transaction)
    transaction("aborted-last", producer.abort_transaction)
    shop.wait_views({"first": 1})

    # Markers and aborted messages take up offsets: those holes are neither lag nor lost messages.
    kafka.wait_committed("invalidate", shop.deletes)
    worker.kill()
    transaction("second", producer.commit_transaction)
    worker.start()

    shop.wait_views({"first": 1, "second": 1})
    shop.wait_evicted("first", "second")
    assert sorted(redis.client.keys("aborted-*")) == ["aborted-first", "aborted-last"]
    wait_until(lambda: kafka.lag("write-behind", shop.writes) <= 1, "the writes to be committed")


@pytest.mark.parametrize("how", ["unknown", "forbidden"])
def test_only_writes_need_an_idempotent_producer(kafka, redis, mysql, start_worker, tmp_path, how):
    shop = DemoShop(kafka, redis, mysql)
    redis.client.mset({"by-command": "old", "by-library": "old"})
    with NoIdempotence(int(kafka.brokers.rpartition(":")[2]), how) as broker:
        config = shop.config(kafka.settings() | {"brokers": broker.brokers})
        worker = start_worker(config)

        kafka.produce(shop.deletes, "{broken")
        [letter] = kafka.consume(f"{kafka.group}.dead-letters", at_least=1)
        worker.run("delete", "by-command")
        settings = {"redis": config["redis"], "kafka": config["kafka"], "delete_topic": shop.deletes}
        with Application(tmp_path / "application", mysql, settings) as application:
            assert application.call("send_delete", messages=["by-library"]) == "ok"
        refusal = worker.run("write", stdin=json.dumps(shop.view()), expect=1).stderr

        shop.wait_evicted("by-command", "by-library")
        kafka.wait_committed("invalidate", shop.deletes)
        worker.stop()
    assert letter.value() == b"{broken"
    assert "refuse an idempotent producer" in refusal
    assert kafka.end_offsets(shop.writes) == {0: 0}
