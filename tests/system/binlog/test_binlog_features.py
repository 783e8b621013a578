"""What is built on invalidation works on the binlog too."""

import re

import pytest

from stack import SqlServer, wait_until
from support.binlog import BinlogShop, wait_done
from support.invalidation import fill, present, wait_gone
from support.upkeep import PRODUCT_RULE, bloom

ABSENT = range(-20, 0)


@pytest.fixture
def products(mysql):
    return BinlogShop(mysql, rows=0)


def insert(shop, *ids):
    shop.database.execute(*(f"INSERT INTO products (id, price) VALUES ({number}, 0)" for number in ids))


def test_replay_deletes_what_changed_since_a_time(private_sql, redis, cachewarden):
    mysql, products = private_sql, BinlogShop(private_sql, rows=0)
    insert(products, 1, 2)
    inserted = mysql.value("SELECT UNIX_TIMESTAMP()")
    wait_until(lambda: mysql.value("SELECT UNIX_TIMESTAMP()") > inserted + 1, "a later second")
    since = mysql.value("SELECT UTC_TIMESTAMP()").isoformat() + "Z"
    products.change([2])
    fill(redis.client, ["product:1", "product:2"])
    cachewarden("replay", "--since", since, config=products.config(redis))
    assert present(redis.client, ["product:1", "product:2"]) == ["product:1"]


def test_a_dry_run_counts_and_changes_nothing(products, redis, start_worker):
    fill(redis.client, ["product:1"])
    worker = start_worker(products.config(redis), arguments=["--dry-run"])
    insert(products, 1, 2)
    worker.wait_metric("invalidate_effects_total", 2)
    worker.stop()
    assert redis.client.keys() == ["product:1"]
    assert not (worker.directory / "state").exists()


@pytest.mark.mariadb
def test_the_second_delete_waits_for_a_replica(redis, start, start_worker):
    primary, replica = (start(SqlServer, flavor="mariadb") for _ in range(2))
    replica.replicate_from(primary)
    shop = BinlogShop(primary.database(), rows=2)
    worker = start_worker(shop.config(redis, replicas=[f"127.0.0.1:{replica.port}"], max_replica_wait="5m"))
    shop.expect_deletes(redis.client, [0])
    wait_done(worker, primary)
    replica.execute("STOP REPLICA SQL_THREAD")
    shop.expect_deletes(redis.client, [1])
    fill(redis.client, ["product:1"])
    worker.wait_metric("invalidate_replica_wait_seconds", 1)
    assert redis.client.exists("product:1")
    replica.execute("START REPLICA SQL_THREAD")
    wait_gone(redis.client, ["product:1"])


def test_a_change_is_broadcast_and_refreshed(products, mysql, redis, start_worker):
    insert(products, 1)
    rule = PRODUCT_RULE | {"query": "SELECT id, price AS value FROM products", "every": "200ms"}
    start_worker(products.config(redis, broadcast=True) | {"refresh": {"rules": [rule]}})
    wait_until(lambda: redis.client.get("product:1") == "0", "the key to be filled")
    products.change([1])
    wait_until(lambda: redis.client.get("product:1") == "1", "the new price")
    wait_until(lambda: "product:1" in str(redis.client.xrange("cachewarden:broadcast")), "the broadcast")


def test_a_change_that_is_not_logged_gets_advice_about_the_binlog(products, mysql, redis, start_worker):
    def change_unlogged():
        mysql.execute("SET sql_log_bin = 0", "UPDATE products SET price = price + 1", "SET sql_log_bin = 1")
        return re.search("no event has followed.*", worker.log)

    insert(products, 1)
    worker = start_worker(products.config(redis, feed_watch={"timeout": "2s"}))
    advice = wait_until(change_unlogged, "the report", interval=0.2)[0]
    assert "sql_log_bin=0" in advice and not re.search("connector|topic", advice)


def test_a_bloom_filter_follows_inserts_a_restart_and_ddl(private_sql, redis, start_worker):
    sql = private_sql

    def wait_known(*ids):
        def is_trusted_and_knows_them():
            absent = bloom(redis.client, "check", [*ids, *ABSENT])
            return absent and set(ids).isdisjoint(absent)

        wait_until(is_trusted_and_knows_them, f"the filter to know {ids}")

    shop = BinlogShop(sql, rows=3)
    insert(shop, 1000)  # ids above the highest are never called absent
    settings = {"name": "products", "table": f"{sql.name}.products", "column": "id", "longest_write": "0"}
    worker = start_worker(shop.config(redis) | {"bloom": {"filters": [settings | {"feed_timeout": "1h"}]}})
    wait_known(0, 1, 2)
    assert bloom(redis.client, "check", [100, 101, 102, 103]) == [100, 101, 102, 103]
    insert(shop, 100)
    wait_known(100)
    assert worker.run("check").stdout.endswith("0 faults, 0 warnings\n")

    worker.stop()
    insert(shop, 101)
    worker.start()
    wait_known(100, 101)
    assert worker.metric("bloom_builds_total") == 0

    sql.execute("ALTER TABLE products ADD first INT FIRST")
    insert(shop, 102)
    wait_known(102)
    sql.execute(
        "CREATE TABLE newer (id INT PRIMARY KEY)",
        "INSERT INTO newer VALUES (103)",
        "RENAME TABLE products TO older, newer TO products",
    )
    wait_known(103)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (True, None),
        ({}, None),
        ({"state_dir": "elsewhere"}, None),
        (False, "needs `binlog: true`"),
        (None, "binlog"),
        ("sometimes", "invalidate.binlog"),
        ([True], "invalidate.binlog"),
        ({"state_dri": "x"}, "state_dir"),
        ({"state_dir": ""}, "state_dir is empty"),
        ({"url": "redis://127.0.0.1"}, "mysql://"),
    ],
)
def test_the_setting_is_read_or_refused(products, redis, cachewarden, value, complaint):
    result = cachewarden("check", config=products.config(redis, binlog=value), expect=2 if complaint else 0)
    assert complaint in result.stderr if complaint else "sends its binlog" in result.stdout


def test_the_binlog_needs_mysql_and_rules(products, redis, cachewarden):
    config = products.config(redis)
    del config["mysql"]
    assert "mysql" in cachewarden("check", config=config, expect=2).stderr
    assert "no `rules`" in cachewarden("check", config=products.config(redis, rules=[]), expect=2).stderr
