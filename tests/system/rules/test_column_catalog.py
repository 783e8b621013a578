"""Column types that the service has to get from MySQL, also when MySQL is away or the table changes."""

import pytest

from support import canal_event, debezium_event, maxwell_event
from support.invalidation import fill, present, wait_gone


@pytest.fixture
def run_rules(shop, redis, mysql, start_worker):
    def run(table, keys, port=None):
        config = shop.config(redis, rules=[{"table": f"{mysql.name}.{table}", "keys": keys}])
        return start_worker(config | {"mysql": {"url": mysql.url_for(port=port)}})

    return run


@pytest.mark.parametrize("outage", ["cut", "blackhole"])
def test_in_an_outage_every_reading_is_deleted_and_the_message_waits(
    shop, kafka, redis, mysql, proxy, run_rules, outage
):
    mysql.execute("CREATE TABLE sales (id INT(3) ZEROFILL PRIMARY KEY, price DECIMAL(6,2))")
    table = f"{mysql.name}.sales"
    link = proxy(mysql.port)
    getattr(link, outage)()
    fill(redis.client, ["sale:001", "sale:2", "price:12.50", "price:3.00"])
    worker = run_rules("sales", ["sale:{id}", "price:{price}"], link.port)

    needs_no_catalog = canal_event(table, None, {"id": 2, "price": "3.00"})
    kafka.produce(shop.changes, debezium_event(table, None, {"id": 1, "price": "BOI="}), needs_no_catalog)

    wait_gone(redis.client, ["sale:2", "price:12.50", "price:3.00"])
    worker.wait_log("cannot read column types")
    assert present(redis.client, ["sale:001"])
    assert shop.lag() == 2

    link.restore()
    wait_gone(redis.client, ["sale:001"])
    shop.wait_done()
    assert shop.dead_letters(0) == []


def test_tables_that_appear_and_change(shop, kafka, redis, mysql, run_rules):
    table = f"{mysql.name}.sales"
    fill(redis.client, ["v:2023-03-23", "v:19439", "v:1.250"])
    run_rules("sales", ["v:{v}"])

    mysql.execute("CREATE TABLE sales (v DATE)")
    kafka.produce(shop.changes, debezium_event(table, None, {"v": 19439}))
    wait_gone(redis.client, ["v:2023-03-23"])

    mysql.execute("ALTER TABLE sales MODIFY v DECIMAL(6,3)")
    ddl = {"source": {"db": mysql.name}, "ddl": "ALTER TABLE sales MODIFY v DECIMAL(6,3)"}
    kafka.produce(shop.changes, ddl, debezium_event(table, None, {"v": "BOI="}))
    wait_gone(redis.client, ["v:1.250"])

    shop.wait_done()
    assert present(redis.client, ["v:19439"])
    assert shop.dead_letters(0) == []


def test_tables_that_mysql_lacks_hold_nothing_up(shop, kafka, redis, mysql, run_rules):
    fill(redis.client, ["v:1", "v:2", "v:3", "v:4"])
    run_rules("*", ["v:{v}"])

    names = ["absent", "😀", "x" * 300]
    kafka.produce(shop.changes, *(debezium_event(f"{mysql.name}.{n}", None, {"v": v}) for v, n in enumerate(names, 1)))
    kafka.produce(shop.changes, maxwell_event(f"{mysql.name}.absent", None, {"v": "NA=="}))

    wait_gone(redis.client, ["v:1", "v:2", "v:3", "v:4"])
    shop.wait_done()


def test_a_truncate_sweeps_only_the_keys_that_fit(shop, kafka, redis, mysql, run_rules):
    mysql.execute("CREATE TABLE products (id INT PRIMARY KEY)")
    bystanders = ["product:7:views", "product:by-slug:tea", "products"]
    fill(redis.client, ["product:7", "product:-8", *bystanders])
    run_rules("prod*", ["product:{id}"])

    kafka.produce(shop.changes, {"op": "t", "source": {"db": mysql.name, "table": "products"}})

    shop.wait_done()
    assert present(redis.client, ["product:7", "product:-8", *bystanders]) == bystanders
