"""Fills that are large enough for their keys to share script calls, and for MySQL to read ranges."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import RedisCluster, RedisServer
from stack.redis_proxies import ShardingProxy
from support.refresh import Gate, config
from support.upkeep import create_products

COUNT = 1000
KEYS = [f"product:{n}" for n in range(1, COUNT + 1)]
PRICES = [str(n) for n in range(1, COUNT + 1)]


def scripts_run(redis):
    return redis.calls("time")


@pytest.mark.parametrize("rights", [[], ["-exists"]])
def test_keys_share_calls(mysql, redis, cachewarden, rights):
    create_products(mysql, COUNT)
    url = redis.add_user("warmer", "secret", "+@all", *rights, "~product:*", "~cachewarden:*")
    settings = config(mysql, redis) | {"redis": {"url": url}}
    redis.client.mset({"product:698": "698", "product:699": "699"})
    redis.client.rpush("product:700", "a list")

    report = cachewarden("warm", "--json", config=settings).json()

    assert (report["filled"], report["present"], report["foreign"]) == (COUNT - 3, 2, 1)
    assert redis.client.mget(KEYS) == [None if price == "700" else price for price in PRICES]
    assert (redis.client.dbsize(), redis.client.ttl(KEYS[-1]) > 3000) == (COUNT, True)
    assert scripts_run(redis) < COUNT / 4


def test_a_refresh_writes_only_the_values_that_differ(mysql, redis, cachewarden):
    create_products(mysql, COUNT)
    redis.client.mset(dict(zip(KEYS, PRICES, strict=True)) | {"product:600": "0"})
    assert cachewarden("warm", "--overwrite", "--json", config=config(mysql, redis)).json()["filled"] == COUNT
    assert (redis.client.mget(KEYS), redis.calls("set")) == (PRICES, 1)
    assert all(3000 < redis.client.ttl(key) <= 3960 for key in KEYS[::50])


def test_large_values_get_smaller_calls(mysql, redis, cachewarden):
    create_products(mysql, COUNT)
    settings = config(mysql, redis, query="SELECT id, REPEAT('x', 20000) AS value FROM products")
    assert cachewarden("warm", "--json", config=settings).json()["filled"] == COUNT
    assert 3 * COUNT / 7 < scripts_run(redis) < COUNT  # seven values reach 128 KB, and each key takes three steps


def test_each_key_of_a_call_is_guarded_by_itself(mysql, redis, cachewarden):
    create_products(mysql, COUNT)
    gate = Gate(mysql)
    query = gate.query.replace("CONCAT(", "IF(id <> 400, price, CONCAT(").replace(" AS value", ") AS value")
    settings = config(mysql, redis, query=query)
    settings["refresh"]["lease"] = "60s"
    with ThreadPoolExecutor() as pool, gate.closed():
        warming = pool.submit(cachewarden, "warm", "--json", config=settings)
        gate.wait_reached()
        mysql.execute(
            "UPDATE products SET price = 0 WHERE id IN (301, 302, 303)", "DELETE FROM products WHERE id = 304"
        )
        assert redis.client.hdel("cachewarden:leases", "product:301") == 1
        redis.client.set("product:302", "mine")
        redis.client.delete("product:303", "product:304")

    report = warming.result().json()
    assert (report["filled"], report["revoked"], report["no_row"]) == (COUNT - 3, 2, 1)
    assert redis.client.mget(KEYS[299:305]) == ["300", None, "mine", "0", None, "305"]


def test_behind_a_proxy_each_key_goes_to_its_own_shard(mysql, redis, start, cachewarden):
    create_products(mysql, 300)
    shards = [redis, start(RedisServer)]
    proxy = start(ShardingProxy, shards=shards, style="alibaba")
    cachewarden("warm", config=config(mysql, redis) | {"redis": {"url": proxy.url}})
    assert [proxy.client_of(key).get(key) for key in KEYS[:300]] == PRICES[:300]
    assert sum(shard.client.dbsize() for shard in shards) == 300


def test_a_cluster_is_warmed_whether_or_not_it_shows_its_slots(mysql, start, cachewarden):
    create_products(mysql, 300)
    [node] = start(RedisCluster, shards=1, replicas=0).primaries
    for user, right in [("shown", "+cluster"), ("hidden", "-cluster")]:
        settings = config(mysql, node) | {"redis": {"url": node.add_user(user, "secret", "+@all", right, "~*")}}
        assert cachewarden("warm", "--json", config=settings).json()["filled"] == node.client.dbsize() == 300
        node.client.flushall()


def test_rows_in_a_range_that_are_not_wanted_are_ignored(sql, redis, cachewarden):
    sql.execute("CREATE TABLE scores (id BIGINT UNSIGNED, score INT)")
    ids = [2**64 - 5 + n for n in range(5)]
    sql.execute_many("INSERT INTO scores VALUES (%s, %s)", [*((id_, 1) for id_ in ids), (ids[2], 2)])
    redis.client.set(f"s:{ids[2]}", "3")
    cachewarden("warm", config=config(sql, redis, key="s:{id}", query="SELECT id, score AS value FROM scores"))
    assert redis.client.mget(f"s:{id_}" for id_ in ids) == ["1", "1", "3", "1", "1"]
