"""Invalidation's memory is bounded in bytes, however many keys its messages give."""

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from stack import wait_until
from stack.kafka_client import encode
from support import canal_event
from support.invalidation import Shop, fill, present

MB = 1 << 20
# A sanitizer would otherwise keep what was freed.
FRUGAL = {"ASAN_OPTIONS": "quarantine_size_mb=4"}


def insert(ids, **columns):
    return canal_event("shop.products", None, {"id": 0} | columns) | {"data": [{"id": str(n)} | columns for n in ids]}


def rules(template, **settings):
    return [{"table": "shop.products", "keys": [template]} | settings]


def keys_sent(worker):
    return worker.metric("invalidate_keys_sent_total", **{"pass": "first"})


def test_reading_stops_at_the_message_that_fills_the_buffer(kafka, redis, start_worker):
    shop = Shop(kafka, partitions=8)
    for number in range(96):
        kafka.produce(shop.changes, insert(range(number * 50, number * 50 + 50)), partition=number % 8)
    config = shop.config(redis, rules=rules("product:{id}", copies=256), buffer="4MB", second_delete_after="10m")
    worker = start_worker(config, env=FRUGAL)

    wait_until(lambda: keys_sent(worker) > 0 and worker.status()["invalidate"]["buffer_full"], "the buffer to fill")

    assert worker.status()["invalidate"]["buffer_bytes"] < 6 * MB
    worker.kill()


def test_one_message_with_many_keys_is_taken_in_pieces_and_loses_none(shop, kafka, redis, start_worker):
    padding = "x" * 1000
    worker = start_worker(shop.config(redis, rules=rules(padding + "{id}", copies=256), buffer="16MB"), env=FRUGAL)
    keys = [f"{padding}{number}#{number % 256}" for number in range(600)]
    fill(redis.client, keys)
    idle = worker.rss()

    kafka.produce(shop.changes, insert(range(600)))
    shop.wait_done()

    assert worker.rss(peak=True) < idle + 96 * MB
    assert present(redis.client, keys) == [] and keys_sent(worker) == 600 * 257


def test_a_message_in_pieces_makes_one_letter_and_survives_a_reload(shop, kafka, redis, start_worker):
    def config(*templates):
        rule = {"table": "shop.products", "keys": list(templates), "copies": 256}
        return shop.config(redis, rules=[rule], buffer="64KB", max_deletes_per_second=40_000, second_delete_after=0)

    worker = start_worker(config("old:{id}", "broken:{missing}"))
    keys = [f"new:{number}#7" for number in range(300)]
    fill(redis.client, keys)
    kafka.produce(shop.changes, insert(range(300)))
    worker.wait_metric("invalidate_keys_sent_total", 1)
    redis.freeze()
    worker.reload(config("new:{id}", "broken:{missing}"))
    worker.wait_log("reloaded")
    redis.thaw()
    shop.wait_done()

    assert present(redis.client, keys) == []
    assert worker.metric("invalidate_dead_letters_total") == 1


def test_letters_about_refused_keys_wait_for_room(shop, kafka, redis, start_worker):
    url = redis.add_user("narrow", "narrow-secret", "+@all", "~cachewarden:*")
    # Compaction refuses a record without a key, so no letter can be written.
    letters = kafka.topic("dead-letters", config={"cleanup.policy": "compact"})
    worker = start_worker(shop.config({"url": url}, rules=rules("product:{id}", copies=256), buffer="4MB"))

    kafka.produce(shop.changes, insert(range(200)))
    worker.wait_log("commits are held back")
    counts = [0]

    def has_settled():
        counts.append(worker.metric("invalidate_dead_letters_total"))
        return counts[-1] == counts[-2]

    wait_until(has_settled, "the refusals to end", interval=1)

    assert worker.status()["invalidate"]["buffer_bytes"] < 24 * MB
    redis.client.execute_command("ACL", "SETUSER", "narrow", "~product:*")
    policy = ConfigEntry("cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET)
    mended = ConfigResource("topic", letters, incremental_configs=[policy])
    kafka.admin.incremental_alter_configs([mended])[mended].result(60)
    shop.wait_done()


def test_a_sweep_of_long_keys_takes_small_steps(shop, redis, start_worker):
    worker = start_worker(
        shop.config(redis, allowed_prefixes=["search:"], prefix_index=0, second_delete_after=0), env=FRUGAL
    )
    fill(redis.client, (f"search:{number:060000}" for number in range(1000)))
    idle = worker.rss()

    shop.send({"prefixes": ["search:"]})
    shop.wait_done()

    assert worker.rss(peak=True) < idle + 48 * MB
    assert redis.client.keys("search:*") == []


def many_values():
    columns = {f"c{number}": "v" * 20 for number in range(19)}
    return insert(range(95_000), **columns)


LARGEST = {
    "many messages": (rules("product:{id}", copies=256), lambda: [insert(range(500))] * 100),
    "most key bytes": (rules("x" * 250 + "{id}", copies=255), lambda: [insert(range(3900))] * 2),
    "most values": (rules("product:{id}", copies=9), lambda: [many_values()] * 3),
    "unreadable": (rules("product:{id}"), lambda: [many_values() | {"type": "UNKNOWN"}] * 3),
    "most named keys": (rules("product:{id}"), lambda: [[f"{number:060}" for number in range(999_999)]] * 3),
    "most sweeps": (
        rules("product:{id}"),
        lambda: [{"prefixes": [f"p{n}:{m}" for m in range(1000)]} for n in range(300)],
    ),
}


@pytest.mark.soak
@pytest.mark.parametrize("case", LARGEST)
def test_torture_the_largest_messages_fit_in_512_mb(shop, kafka, redis, start_worker, case):
    case_rules, make_messages = LARGEST[case]
    producer = Producer(kafka.client_settings() | {"message.max.bytes": 80 * MB, "compression.type": "lz4"})
    messages = make_messages()
    for message in messages:
        producer.produce(shop.changes if "table" in message else shop.messages, encode(message))
        assert producer.flush(120) == 0
    config = shop.config(redis, rules=case_rules, allowed_prefixes=["p"], second_delete_after="500ms")
    worker = start_worker(config, env=FRUGAL)

    wait_until(lambda: shop.lag() == 0, "every message to be committed", timeout=240, interval=0.5)

    assert worker.metric("invalidate_messages_total") == len(messages)
    assert worker.rss(peak=True) < 512 * MB
    assert worker.metric("invalidate_dead_letters_total") == (len(messages) if case == "unreadable" else 0)
