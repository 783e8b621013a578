"""A lookup that finds very many rows, takes long or can't be made loses nothing, and holds up nothing else."""

import time

import pytest

from stack import SqlServer, wait_until
from support.binlog import wait_done
from support.binlog_faults import purge
from support.events import debezium_event
from support.invalidation import fill, present, wait_gone
from support.joined_shop import JoinedShop, page_keys
from support.prefixes import page, served, wait_index
from support.problems import wait_no_problem, wait_problem


def paged(worker):
    return worker.status()["invalidate"]["paged_lookups_pending"]


@pytest.mark.parametrize("source", ["binlog", "kafka"])
def test_sigterm_between_pages_leaves_the_change_for_the_next_run(request, mysql, redis, start_worker, source):
    joined, pages = JoinedShop(mysql, products=11_000, brands=1), page_keys(range(11_000))
    if source == "kafka":
        shop = request.getfixturevalue("shop")
        config = shop.config(redis, rules=joined.rules) | {"mysql": {"url": mysql.url}}
    else:
        config = joined.config(redis)
    worker = start_worker(config | {"invalidate": config["invalidate"] | {"lookup_rows_per_second": 10}})
    mysql.execute("UPDATE brands SET name = 'new'")
    if source == "kafka":
        shop.kafka.produce(shop.changes, debezium_event(f"{mysql.name}.brands", {"id": 0}, {"id": 0}))
    wait_until(lambda: paged(worker), "the pages to begin")
    assert worker.stop() == 0

    fill(redis.client, pages)
    worker.configure(config)
    worker.start()
    wait_gone(redis.client, pages)


def test_the_index_serves_the_prefixes_that_pages_find(mysql, redis, start_worker):
    joined = JoinedShop(mysql, products=11_000, brands=1)
    mysql.execute("UPDATE products SET category_id = id DIV 100")
    lookup = "SELECT category_id FROM products WHERE brand_id = {id}"
    rule = joined.rule("brands", lookup, prefixes=["list::[{category_id}, "])
    worker = start_worker(joined.config(redis, rules=[rule]))
    wait_index(worker)
    fill(redis.client, lists := [page(category, 0) for category in range(111)])
    mysql.execute("UPDATE brands SET name = 'new'")
    wait_done(worker, mysql)
    assert present(redis.client, lists) == [page(110, 0)]
    assert served(worker)[1] == 0


@pytest.mark.soak
def test_torture_values_that_together_outlast_the_timeout_are_asked_for_in_parts(mysql, redis, start_worker):
    joined, pages = JoinedShop(mysql, products=30), page_keys(range(30))
    lookup = "SELECT product_id FROM skus WHERE id = {sku_id} AND SLEEP(0.08 + 0 * id) = 0"
    config = joined.config(redis, rules=[joined.rule("sku_prices", lookup, keys=["detail::{product_id}"])])
    config["mysql"]["timeout"] = "2s"
    start_worker(config)
    fill(redis.client, pages)
    mysql.execute("UPDATE sku_prices SET price = 1")
    wait_gone(redis.client, pages)


def test_a_shard_that_was_dropped_holds_up_no_other(shop, mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    dropped = f"{mysql.name}_dropped"
    rule = joined.rules[2] | {"table": f"{mysql.name}*.sku_prices", "keys": ["{@database}:{product_id}"]}
    rule["columns"] = {"sku_id": "int"}
    events = [debezium_event(f"{name}.sku_prices", None, {"sku_id": 1001}) for name in (dropped, mysql.name)]
    keys = [f"{mysql.name}:2", f"{mysql.name}:1", f"{dropped}:1"]
    worker = start_worker(shop.config(redis, rules=[rule]) | {"mysql": {"url": mysql.url}})
    fill(redis.client, keys)
    shop.kafka.produce(shop.changes, *events)
    shop.wait_done()
    assert present(redis.client, keys) == keys[:1]
    assert "keys go stale" not in worker.log


def test_a_shard_that_lacks_the_lookups_table_holds_up_no_other(shop, new_database, redis, start_worker):
    broken, sound = (JoinedShop(new_database()).database for _ in range(2))
    broken.execute("RENAME TABLE skus TO away")
    rule = {"name": "prices", "table": "*.sku_prices", "keys": ["page:{@database}:{product_id}"]}
    rule |= {"lookup": "SELECT product_id FROM skus WHERE id = {sku_id}", "columns": {"sku_id": "int"}}
    config = shop.config(redis, rules=[rule], feed_watch={"ignore": ["*.sku_prices"]})
    worker = start_worker(config | {"mysql": {"url": sound.url}})
    keys = [f"page:{shard.name}:1" for shard in (broken, sound)]
    shop.kafka.produce(shop.changes, debezium_event(f"{broken.name}.sku_prices", None, {"sku_id": 1001}))
    wait_problem(worker, "lookup_failing", "prices", "skus")
    fill(redis.client, keys)
    shop.kafka.produce(shop.changes, debezium_event(f"{sound.name}.sku_prices", None, {"sku_id": 1001}))
    worker.wait_metric("invalidate_keys_sent_total", 3, rule="prices")
    assert present(redis.client, keys) == keys[:1]
    wait_problem(worker, "lookup_failing", "prices", "skus", timeout=0)
    broken.execute("RENAME TABLE away TO skus")
    shop.wait_done()
    assert present(redis.client, keys) == []
    wait_no_problem(worker)


@pytest.mark.soak
def test_torture_pages_that_await_their_second_delete_hold_up_no_other_lookup(mysql, redis, start_worker):
    joined = JoinedShop(mysql, products=60_000, brands=1)
    joined.rules[3]["second_delete_after"] = "10m"
    worker = start_worker(joined.config(redis, buffer="1MB", lookup_rows_per_second=0) | {"shutdown_timeout": "1s"})
    mysql.execute("UPDATE brands SET name = 'new'")
    worker.wait_metric("invalidate_keys_sent_total", 15_000, rule="brands")
    worker.wait_rise("invalidate_ticks_total", 10)
    fill(redis.client, ["detail::7"])
    joined.change_prices([7])
    wait_gone(redis.client, ["detail::7"])
    assert paged(worker) == 1


@pytest.mark.soak
@pytest.mark.timeout(0)
def test_torture_a_brand_with_a_million_products(start, redis, start_worker):
    products, pace = 1_000_000, 40_000
    server = start(SqlServer, flavor="mariadb")
    joined = JoinedShop(server.database("shop"), products=100)
    joined.database.execute(
        "INSERT INTO brands (id) VALUES (9)",
        f"INSERT INTO products (id, brand_id) SELECT 99 + seq, 9 FROM seq_1_to_{products}",
    )
    purge(server)
    for first in range(100, 100 + products, 100_000):
        redis.client.eval(
            "for n = ARGV[1], ARGV[2] do redis.call('SET', 'detail::' .. n, 1) end", 0, first, first + 99_999
        )
    fill(redis.client, bystanders := page_keys(range(3, 100, 4)))
    config = joined.config(redis, lookup_rows_per_second=pace, second_delete_after="1s")
    worker = start_worker(config, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    before, began = worker.rss(), time.monotonic()

    joined.database.execute("UPDATE brands SET name = 'new' WHERE id = 9")
    wait_until(lambda: paged(worker), "the pages to begin")
    for statement, pages in [
        ("UPDATE brands SET name = UUID() WHERE id = 1", page_keys(range(1, 100, 4))),
        ("UPDATE sku_prices SET price = price + 1 WHERE sku_id = 1002", ["detail::2"]),
        ("UPDATE products SET title = UUID() WHERE id = 4", ["detail::4"]),
    ] * 5:
        fill(redis.client, pages)
        joined.database.execute(statement)
        wait_gone(redis.client, pages)
    assert redis.client.dbsize() > products // 2, "the others went only after most of the brand"
    wait_done(worker, server, timeout=600)

    assert time.monotonic() - began > products / pace - 2
    assert sorted(redis.client.keys("detail::*")) == sorted(bystanders)
    assert worker.metric("invalidate_lookup_rows_total", rule="brands") < 1.05 * products
    print(f"grew by {worker.rss(peak=True) - before} bytes")
    assert worker.rss(peak=True) - before < 24 << 20
