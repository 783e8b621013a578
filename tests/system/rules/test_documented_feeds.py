"""The producers' settings in docs/feeds.md do what the page says."""

import json

import pytest

from stack import Maxwell, SqlServer
from stack.java import documented_properties
from stack.paths import ROOT
from support.invalidation import fill, wait_gone


def test_the_demos_connector_follows_the_page():
    demo = json.loads((ROOT / "examples/demo/debezium.json").read_text())
    assert "poll.interval.ms" in documented_properties("Debezium")
    assert documented_properties("Debezium").items() <= demo.items()


@pytest.mark.soak
def test_torture_maxwell_with_a_row_too_large_for_kafka(start, kafka, redis, start_worker):
    database = start(SqlServer, flavor="mariadb").database()
    database.execute(
        "CREATE TABLE products (id INT PRIMARY KEY, manual LONGTEXT)",
        "CREATE TABLE cachewarden_ids (id INT PRIMARY KEY)",
        "INSERT INTO products VALUES (1, '')",
    )
    maxwell = start(Maxwell, kafka=kafka, database=database)
    rules = [{"table": f"{database.name}.products", "keys": ["product:{id}"]}]
    invalidate = {"change_topics": [maxwell.topic], "rules": rules}
    start_worker({"kafka": kafka.settings(), "redis": {"url": redis.url}, "invalidate": invalidate})
    fill(redis.client, ["product:1"])

    database.execute("INSERT INTO cachewarden_ids VALUES (1)", "UPDATE products SET manual = REPEAT('x', 3000000)")

    wait_gone(redis.client, ["product:1"])
    assert [json.loads(message.value())["table"] for message in kafka.consume(maxwell.topic, 1)] == ["products"]
