"""Cascades that a feed in Kafka omits."""

import time

import pytest

from stack import wait_until
from support import canal_event, debezium_event, maxwell_event
from support.cascades import SCHEMA, Entries
from support.invalidation import fill, wait_gone

pytestmark = pytest.mark.mariadb


@pytest.fixture
def database(new_database):
    database = new_database("mariadb")
    database.execute(*SCHEMA)
    return database


def test_each_producer_s_parents(database, shop, redis, start_worker):
    reviews = Entries(database, "reviews", "review:{id}", "of:{product}:{id}")
    start_worker(shop.config(redis, rules=[reviews.rule]) | {"mysql": {"url": database.url}})
    reviews.fill(redis.client)
    database.execute(
        "DELETE FROM brands WHERE id = 1",
        "UPDATE products SET id = 99 WHERE id = 1",
        "DELETE FROM users WHERE id = 1",
    )
    shop.kafka.produce(
        shop.changes,
        debezium_event(f"{database.name}.brands", {"id": 1, "name": "b"}, schema=True),
        maxwell_event(f"{database.name}.products", {"id": 1, "brand": 2}, {"id": 99, "brand": 2}),
        canal_event(f"{database.name}.users", {"id": 1}),
    )
    shop.wait_done()
    assert reviews.cached(redis.client) == reviews.fresh()


def test_a_parent_that_is_newer_than_the_worker_and_came_without_ddl(new_database, shop, redis, start_worker):
    database = new_database("mariadb")
    reviews = Entries(database, "reviews", "review:{id}")
    start_worker(shop.config(redis, rules=[reviews.rule]) | {"mysql": {"url": database.url}})
    shop.wait_next_commit()
    database.execute(*SCHEMA)
    reviews.fill(redis.client)
    database.execute("DELETE FROM brands WHERE id = 1")
    shop.kafka.produce(shop.changes, debezium_event(f"{database.name}.brands", {"id": 1, "name": "b"}))
    shop.wait_done()
    assert reviews.cached(redis.client) <= reviews.fresh()


def test_debezium_s_delete_that_stands_for_a_new_primary_key(database, shop, redis, start_worker):
    reviews = Entries(database, "reviews", "review:{id}")
    start_worker(shop.config(redis, rules=[reviews.rule]) | {"mysql": {"url": database.url}})
    reviews.fill(redis.client)
    database.execute("UPDATE products SET id = 99 WHERE id = 1")
    delete = debezium_event(f"{database.name}.products", {"id": 1, "brand": 2})
    shop.kafka.produce(shop.changes, delete, headers={"__debezium.newkey": '{"id":99}'})
    shop.wait_done()
    assert reviews.cached(redis.client) <= reviews.fresh()


@pytest.mark.soak
def test_torture_one_message_waits_for_the_rest_while_the_foreign_keys_are_unknown(
    database, shop, redis, start_worker, proxy
):
    reviews = Entries(database, "reviews", "review:{id}", columns={"id": "bigint"})
    link = proxy(database.port)
    link.cut()
    config = shop.config(redis, rules=[reviews.rule]) | {"mysql": {"url": database.url_for(port=link.port)}}
    worker = start_worker(config)
    worker.wait_log("cannot read column types")
    reviews.fill(redis.client)
    fill(redis.client, ["review:1"])
    database.execute("DELETE FROM brands WHERE id = 1")
    shop.kafka.produce(
        shop.changes,
        debezium_event(f"{database.name}.other", {"id": 1}),
        debezium_event(f"{database.name}.brands", {"id": 1, "name": "b"}),
        debezium_event(f"{database.name}.reviews", {"id": 1}),
    )
    wait_gone(redis.client, ["review:1"])
    wait_until(lambda: worker.status()["invalidate"]["waiting_for_column_types"] == 1, "one message to wait")
    link.restore()
    shop.wait_done()
    assert reviews.cached(redis.client) <= reviews.fresh()


@pytest.mark.soak
def test_torture_a_dropped_foreign_key_does_not_overtake_a_delete_that_waits(
    database, shop, redis, start_worker, proxy
):
    reviews = Entries(database, "reviews", "review:{id}", columns={"id": "bigint"})
    database.execute("ALTER TABLE reviews DROP FOREIGN KEY reviews_ibfk_2")  # or its sweep would cover for the other
    renamed = {"table": f"{database.name}.tags", "keys": ["tag:{id}"], "columns": {"id": "int"}}
    link = proxy(database.port)
    link.cut()
    config = shop.config(redis, rules=[reviews.rule, renamed]) | {"mysql": {"url": database.url_for(port=link.port)}}
    worker = start_worker(config)
    worker.wait_log("cannot read column types")
    reviews.fill(redis.client)
    fill(redis.client, ["review:1", "tag:1"])
    drop = "ALTER TABLE reviews DROP FOREIGN KEY reviews_ibfk_1"
    database.execute("DELETE FROM products WHERE id = 1", drop)
    alter = {"type": "table-alter", "database": database.name, "ts": int(time.time())}
    shop.kafka.produce(
        shop.changes,
        debezium_event(f"{database.name}.products", {"id": 1, "brand": 2}),
        alter | {"table": "reviews", "sql": drop},
        alter | {"table": "tags", "sql": "RENAME TABLE tags TO old_tags, new_tags TO tags"},
        debezium_event(f"{database.name}.reviews", {"id": 1}),
    )
    wait_gone(redis.client, ["review:1", "tag:1"])
    link.restore()
    shop.wait_done()
    assert reviews.cached(redis.client) <= reviews.fresh()


@pytest.mark.soak
def test_torture_a_dead_letter_keeps_the_sign_of_a_new_primary_key(database, shop, redis, start_worker):
    reviews = Entries(database, "reviews", "review:{id}")
    config = shop.config(redis, rules=[{"table": f"{database.name}.products", "keys": ["product:{typo}"]}])
    worker = start_worker(config)
    reviews.fill(redis.client)
    database.execute("UPDATE products SET id = 99 WHERE id = 1")
    delete = debezium_event(f"{database.name}.products", {"id": 1, "brand": 2})
    shop.kafka.produce(shop.changes, delete, headers={"__debezium.newkey": '{"id":99}'})
    shop.dead_letters(1)
    worker.stop()
    worker.configure(shop.config(redis, rules=[reviews.rule]) | {"mysql": {"url": database.url}})
    worker.run("dead-letters", "retry", "--all")
    assert reviews.cached(redis.client) <= reviews.fresh()
