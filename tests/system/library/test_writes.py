"""Write-through, cache-aside writes and the producers."""

import base64
import json

import pytest

from stack import free_port, wait_until

PRODUCT = [{"key": "product:1"}]


def update(price):
    return f"UPDATE products SET price = {price} WHERE id = 1"


def test_write_through_leaves_the_new_value(application, shop, redis):
    app = application()
    app.many("fetch", key="product:1", copies=3, sql=shop.load(), repeat=100)
    shop.forget_queries()
    assert app.call("write_through", key="product:1", copies=3, sql=f"{update(150)}; SELECT 150") == "ok"
    assert redis.client.mget(redis.client.keys()) == ["150"]
    assert app.call("write_through", key="product:2", sql="DELETE FROM products WHERE id = 2") == "ok"
    assert app.fetch(2) == "absent redis"
    assert shop.queries == 0
    assert "use cachewarden_write_aside" in app.call("write_through", key="list", tags=["a"], sql=update(0))


def test_overlapping_writes_through_leave_no_stale_value(application, shop):
    first, second = application(), application()
    with shop.stalling():
        # It begins first and commits last.
        first.begin("write_through", key="product:1", sql=f"{shop.load(stalls=True)}; {update(110)}; SELECT 110")
        shop.wait_stalled()
        assert second.call("write_through", key="product:1", sql=f"{update(120)}; SELECT 120") == "ok"
    assert first.outcomes() == {"ok": 1}
    assert second.fetch() == "ok loader 110"


def test_racing_readers_and_writers_end_in_agreement(application, shop, mysql):
    readers, writers = application(), [application(), application()]
    step = "BEGIN; UPDATE products SET price = price + 1 WHERE id = 1; SELECT price FROM products WHERE id = 1; COMMIT"
    for _ in range(15):
        readers.begin("fetch", key="product:1", sql=shop.load(seconds=0.002), threads=4, repeat=5)
        writers[0].begin("write_through", key="product:1", sql=step, threads=2, repeat=2)
        writers[1].begin("write_aside", entries=PRODUCT, sql=step, threads=2)
        readers.outcomes()
        assert [writer.outcomes() for writer in writers] == [{"ok": 4}, {"ok": 2}]
        assert readers.fetch().endswith(f" {mysql.value('SELECT price FROM products WHERE id = 1')}")


@pytest.mark.parametrize("ending", ["", "; SELECT * FROM no_such_table"], ids=["committed", "seems failed"])
def test_write_aside_deletes_before_and_after(application, shop, redis, ending):
    writer, reader = application(), application()
    assert reader.fetch() == "ok loader 100"
    with shop.stalling():
        writer.begin("write_aside", entries=PRODUCT, sql=f"{shop.load(stalls=True)}; {update(150)}{ending}")
        shop.wait_stalled()
        assert reader.fetch() == "ok loader 100"
    assert writer.outcomes() == {"failed (the callback failed)" if ending else "ok": 1}
    assert reader.fetch() == "ok loader 150"


def test_the_message_covers_for_a_redis_that_the_writer_cannot_reach(application, invalidator, redis, kafka):
    _, messages = invalidator()
    unreachable = {"url": redis.url_for(port=free_port())}
    entries = [{"key": 'pro"duct:é', "copies": 2}, {"tags": ["all"]}]
    redis.client.mset({'pro"duct:é': 1, 'pro"duct:é#1': 1, "cachewarden:tag:all": "t", "product:1": 100})

    alone = application(redis=unreachable)
    assert alone.call("write_aside", entries=entries, sql=update(150)).startswith("unconfirmed (Redis at")
    assert alone.call("write_through", key="product:1", sql="SELECT 150").startswith("unconfirmed (Redis at")
    assert alone.call("invalidate", entries=entries).startswith("failed (Redis at")

    app = application(redis=unreachable, kafka=kafka.settings(), delete_topic=messages)
    assert app.call("write_aside", entries=entries, sql=update(160)) == "ok"
    assert app.call("write_through", key="product:1", sql="SELECT 160") == "ok"
    wait_until(lambda: not redis.client.keys("pro*") + redis.client.keys("*:tag:*"), "the worker's deletes")


def test_a_large_invalidation_and_a_raw_message(application, redis, kafka):
    topic = kafka.topic(partitions=1)
    app = application(kafka=kafka.settings(), delete_topic=topic)
    redis.client.xadd("cachewarden:broadcast", {"n": "anchor"})
    keys = [f"{'k' * 300}:{number}" for number in range(5000)]
    redis.client.mset(dict.fromkeys(keys, 1))
    assert app.call("invalidate", entries=[{"key": key} for key in keys]) == "ok"
    assert app.call("invalidate", entries=[]) == "ok"
    assert app.call("send_delete", messages=['{"keys": ["last"]}']) == "ok"

    assert redis.client.keys() == ["cachewarden:broadcast"]
    entries = redis.client.xrange("cachewarden:broadcast")
    assert [key for _, fields in entries for name, key in fields.items() if name != "n"] == keys
    sent = kafka.consume(topic)
    assert [key for message in sent for key in json.loads(message.value())["keys"]] == [*keys, "last"]

    binary = [{"key_base64": base64.b64encode(b"\xac\xed").decode()}]
    assert "only name keys that are UTF-8" in app.call("invalidate", entries=binary)


def test_a_message_that_kafka_never_gets_is_reported(application, mysql):
    away = {"brokers": f"127.0.0.1:{free_port()}"}
    app = application(kafka=away, delete_topic="deletes", send_timeout="100ms")
    assert app.call("write_aside", entries=PRODUCT, sql=update(150)).startswith("unconfirmed (Kafka at")
    assert mysql.value("SELECT price FROM products WHERE id = 1") == 150
    assert "set write_topic or write_stream" in app.call("send_writes", messages=["{}"])


def test_writes_are_checked_and_sent_as_written(application, kafka, redis):
    topic = kafka.topic()
    write = '{"op": "update", "table": "stock", "key": {"sku": $n}, "add": {"sold": 1}}'
    app = application(kafka=kafka.settings(), write_topic=topic, database="shop")
    assert app.call("send_writes", messages=[write, '{"op": "drop"}']).startswith("failed (message 2: ")
    assert app.many("send_writes", messages=[write, write], threads=8, repeat=5) == {"ok": 40}
    expected = [(f"shop.stock:{n}".encode(), write.replace("$n", str(n)).encode()) for n in range(1, 41)] * 2
    assert sorted((message.key(), message.value()) for message in kafka.consume(topic, 80)) == sorted(expected)

    writes = [write.replace("$n", str(n)) for n in range(3)]
    assert application(write_stream="writes:{a}").call("send_writes", messages=writes) == "ok"
    assert [fields for _, fields in redis.client.xrange("writes:{a}")] == [{"write": each} for each in writes]
