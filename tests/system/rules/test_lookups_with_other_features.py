"""The keys that a lookup finds get all that a rule's own keys get."""

import pytest

from stack import SqlServer, quickest_flavor, wait_until
from support.binlog import wait_done
from support.binlog_faults import wait_replicated
from support.events import canal_event, maxwell_event
from support.invalidation import fill, present, wait_gone
from support.joined_shop import JoinedShop, page_keys
from support.prefixes import java, page, served, wait_index

PAGES = page_keys(range(20))


def but(keys, *gone):
    return [key for key in keys if key not in gone]


def test_they_are_broadcast_and_the_lookups_values_are_not(mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    worker = start_worker(joined.config(redis, broadcast=True))
    joined.change_prices([3])
    wait_done(worker, mysql)
    entries = [fields for _, fields in redis.client.xrange("cachewarden:broadcast")]
    announced = [value for fields in entries for name, value in fields.items() if name != "n"]
    assert set(announced) == {"detail::3"}
    assert len(announced) >= 2


def test_they_are_refreshed(mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    query = "SELECT product_id AS id, price AS value FROM skus JOIN sku_prices ON sku_id = skus.id"
    refresh = {"rules": [{"key": "detail::{id}", "query": query, "ttl": "1h"}]}
    worker = start_worker(joined.config(redis) | {"refresh": refresh})
    fill(redis.client, PAGES, "0")
    joined.change_prices([3])
    wait_done(worker, mysql)
    wait_until(lambda: redis.client.mget(PAGES) == [str(int(n == 3)) for n in range(20)], "the new price")


def test_they_feed_prefixes_in_javas_encoding_too(mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    mysql.execute("UPDATE products SET category_id = id")
    lookup = "SELECT id, category_id FROM products WHERE brand_id = {id}"
    targets = {"keys": ["detail::{id}"], "prefixes": ["list::[{category_id}, "]}
    rules = [joined.rule("brands", lookup, name=name, key_encoding=name, **targets) for name in ("plain", "java")]
    entries = {n: [f"detail::{n}", page(n, 0), page(n, 12)] for n in range(20)}
    keys = {n: [*names, *map(java, names)] for n, names in entries.items()}
    worker = start_worker(joined.config(redis, rules=rules))
    wait_index(worker)
    wait_done(worker, mysql)
    fill(redis.raw, everything := [key for names in keys.values() for key in names])
    mysql.execute("UPDATE brands SET name = 'new' WHERE id = 1")
    wait_done(worker, mysql)
    assert present(redis.raw, everything) == [key for n in keys if n % 4 != 1 for key in keys[n]]
    by_index, by_sweep = served(worker)
    assert by_index > 0 == by_sweep


@pytest.mark.parametrize("event", [canal_event, maxwell_event])
def test_canal_and_maxwell_give_the_old_and_the_new_value(shop, mysql, redis, start_worker, event):
    joined = JoinedShop(mysql)
    start_worker(shop.config(redis, rules=joined.rules) | {"mysql": {"url": mysql.url}})
    fill(redis.client, PAGES)
    table = f"{mysql.name}.sku_prices"
    shop.kafka.produce(
        shop.changes,
        event(table, {"sku_id": 1001, "price": 1}, {"sku_id": 1002, "price": 1}),
        event(table, {"sku_id": 1003, "price": 1}, {"sku_id": 1003, "price": 2}),
        event(table, {"sku_id": 1004, "price": 1}, None),
    )
    shop.wait_done()
    assert present(redis.client, PAGES) == but(PAGES, *page_keys([1, 2, 3, 4]))


def test_a_minimal_row_is_looked_up_by_its_key_and_swept_for_what_it_lacks(mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    by_product = joined.rule("skus", "SELECT brand_id FROM products WHERE id = {product_id}", keys=["brand:{brand_id}"])
    worker = start_worker(joined.config(redis, rules=[joined.rules[2], by_product]))
    fill(redis.client, [*PAGES, "brand:1", "brand:1:logo"])
    mysql.execute("SET SESSION binlog_row_image = MINIMAL")
    joined.change_prices([3])
    mysql.execute("DELETE FROM skus WHERE id = 1005")
    wait_done(worker, mysql)
    assert present(redis.client, [*PAGES, "brand:1", "brand:1:logo"]) == [*but(PAGES, "detail::3"), "brand:1:logo"]


@pytest.mark.soak
def test_torture_they_go_again_once_a_replica_has_caught_up(start, redis, start_worker):
    primary, replica = (start(SqlServer, flavor=quickest_flavor()) for _ in range(2))
    joined = JoinedShop(primary.database("shop"))
    replica.replicate_from(primary)
    wait_replicated(replica, primary)
    worker = start_worker(joined.config(redis, replicas=[f"127.0.0.1:{replica.port}"], max_replica_wait="10m"))
    wait_done(worker, primary)
    replica.execute("STOP REPLICA SQL_THREAD")
    fill(redis.client, PAGES)
    joined.change_prices([3])
    wait_gone(redis.client, ["detail::3"])
    worker.wait_metric("invalidate_replica_wait_seconds", 1)
    fill(redis.client, ["detail::3"])
    replica.execute("START REPLICA SQL_THREAD")
    wait_done(worker, primary)
    assert present(redis.client, PAGES) == but(PAGES, "detail::3")
