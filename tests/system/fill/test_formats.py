"""`warm`, refresh rules and `audit` beside an application that keeps its own format in the keys."""

import gzip
import json
import pickle
import zlib

import pytest

from support import wait_until
from support.invalidation import wait_gone
from support.refresh import change, config, with_invalidation
from support.upkeep import create_products

QUERY = "SELECT id, JSON_OBJECT('price', price) AS value FROM products"
JAVA = b"\xac\xed\x00\x05t\x00\x0c"
FORMATS = {
    "Java-serialised": lambda row: JAVA + json.dumps(row).encode(),
    "pickles": pickle.dumps,
    "compressed": lambda row: gzip.compress(json.dumps(row).encode()),
    "binary": lambda row: zlib.compress(pickle.dumps(row), 1),
    "class names": lambda row: json.dumps({"@class": "shop.Product"} | row),
    "PHP": lambda row: f'a:1:{{s:5:"price";i:{row["price"]};}}',
    "another Redis type": lambda row: row,
}


def cache(redis, name, ids):
    for number in ids:
        value = FORMATS[name]({"price": number})
        if isinstance(value, dict):
            redis.raw.hset(f"product:{number}", mapping=value)
        else:
            redis.raw.set(f"product:{number}", value)


def contents(redis):
    return {key: redis.raw.dump(key) for key in redis.raw.keys("product:*")}


@pytest.mark.parametrize("name", FORMATS)
def test_nothing_is_written_or_repaired_among_keys_of_another_format(mysql, redis, cachewarden, name):
    create_products(mysql, 700)
    cache(redis, name, [698, 699, 700])
    redis.client.mset({f"other:{n}": n for n in range(3000)})
    before, settings = contents(redis), config(mysql, redis, query=QUERY)

    for options in ([], ["--overwrite", "--where", "id < 5"]):
        result = cachewarden("warm", *options, config=settings, expect=None)
        assert contents(redis) == before
        assert (result.returncode, name in result.stderr) == (1, True)

    result = cachewarden("audit", "--repair", "--grace", "0", "--json", config=settings, expect=1)
    assert contents(redis) == before
    assert [result.json()[field] for field in ("stale", "uncomparable", "stale_ratio")] == [0, 3, None]
    assert "can't compare 3 keys" in result.stderr and name in result.stderr


def test_the_format_is_found_without_scan(mysql, redis, cachewarden):
    create_products(mysql, 50)
    cache(redis, "pickles", [40])
    settings = config(mysql, redis) | {"redis": {"url": redis.add_user("warmer", "secret", "+@all", "-scan", "~*")}}
    assert "pickles" in cachewarden("warm", config=settings, expect=1).stderr
    assert redis.client.dbsize() == 1


def test_a_query_may_give_the_applications_format(mysql, redis, cachewarden):
    mysql.execute("CREATE TABLE blobs (id INT PRIMARY KEY, value BLOB)")
    mysql.execute_many("INSERT INTO blobs VALUES (%s, %s)", [(n, pickle.dumps(n)) for n in (1, 2)])
    redis.raw.set("product:1", pickle.dumps(0))
    settings = config(mysql, redis, query="SELECT * FROM blobs")

    assert cachewarden("audit", "--grace", "0", "--json", config=settings, expect=1).json()["stale"] == 1
    cachewarden("warm", "--overwrite", config=settings)
    assert [pickle.loads(redis.raw.get(f"product:{n}")) for n in (1, 2)] == [1, 2]


def test_one_stray_key_is_left_and_stops_nothing(mysql, redis, cachewarden):
    create_products(mysql, 4)
    redis.client.mset({"product:1": "[1]", "product:2": "0", "product:3": "0"})
    assert cachewarden("warm", "--overwrite", "--json", config=config(mysql, redis)).json()["foreign"] == 1
    assert redis.client.mget([f"product:{n}" for n in (1, 2, 3, 4)]) == ["[1]", "2", "3", "4"]


def test_a_deleted_key_is_not_reloaded_in_another_format(kafka, mysql, redis, start_worker):
    create_products(mysql, 3)
    topic = kafka.topic()
    worker = start_worker(with_invalidation(config(mysql, redis, query=QUERY), kafka, topic, delay="0"))
    cache(redis, "Java-serialised", [1, 2])

    for number in (1, 2):  # after the second, no key shows the format any more
        kafka.produce(topic, change(number))
        wait_gone(redis.client, [f"product:{number}"])
        considered = worker.metric("refresh_keys_total")
        kafka.produce(topic, change(number))
        worker.wait_metric("refresh_keys_total", considered + 1)
        assert not redis.client.exists(f"product:{number}")

    worker.wait_log("Java-serialised")
    assert worker.metric("refresh_keys_total", result="foreign") >= 2
    assert worker.metric("refresh_keys_total", result="filled") == 0
    redis.client.set("product:3", '{"price": 3}')
    wait_until(lambda: kafka.produce(topic, change(1)) or redis.client.get("product:1"), "reloads", interval=0.3)


def test_a_schedule_and_an_audit_in_the_service_say_why_they_do_nothing(mysql, redis, start_worker, cachewarden):
    create_products(mysql, 2)
    cache(redis, "pickles", [1])
    before = contents(redis)
    settings = config(mysql, redis, every="200ms") | {"audit": {"grace": "0", "repair": True}}
    worker = start_worker(settings)

    worker.wait_metric("refresh_keys_total", 2)
    assert contents(redis) == before
    worker.wait_log("refresh on schedule is failing.*pickles")
    worker.wait_log("audit is failing.*can't compare")
    assert "cachewarden_audit_stale_ratio{" not in worker.get("/metrics")[1]
    assert "pickles" in cachewarden("check", config=settings, expect=1).stdout
