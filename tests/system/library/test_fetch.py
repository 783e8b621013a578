"""cachewarden_fetch, with MySQL counting the queries that reach it. What all clients share is in ../clients/."""

import base64

import pytest

from stack import wait_until
from support import debezium_event
from support.invalidation import anchor
from support.library import empty_filter

BROKEN = "SELECT price FROM no_such_table"


def test_each_answer_names_its_source(application, redis):
    anchor(redis.client)
    app = application()
    assert [app.fetch(), app.fetch()] == ["ok loader 100", "ok redis 100"]
    assert [app.fetch(9), app.fetch(9)] == ["absent loader", "absent redis"]
    application(local_cache={"size": "1MB"}).wait_fetch("ok local 100")
    assert app.fetch(2, ttl_ms=1, stale_ms=-1) == "ok loader 200"
    app.wait_fetch("ok stale 200", 2, stale_ms=-1, sql=BROKEN)
    assert application(absent_ttl=0).fetch(8) == "absent loader"
    assert redis.client.pttl("product:8") <= 1


def test_endless_empty_and_binary_entries(application, redis):
    app = application()
    assert app.fetch(2, ttl_ms=-1) == "ok loader 200"
    assert redis.client.pttl("product:2") == -1
    assert [app.fetch(key="empty", sql="SELECT ''") for _ in range(2)] == ["ok loader ", "ok redis "]
    binary = b"\xac\xed\0key"
    assert app.fetch(key_base64=base64.b64encode(binary).decode(), sql="SELECT X'4100FF'") == "ok loader A"
    assert redis.raw.get(binary) == b"A\0\xff"


def test_copies_spread_the_reads_and_the_worker_deletes_them_all(application, invalidator, shop, redis, kafka):
    events, _ = invalidator(rule={"copies": 4})
    outcomes = application().many("fetch", key="product:1", copies=4, sql=shop.load(), repeat=200)
    assert outcomes == {"ok loader 100": 4, "ok redis 100": 196}
    assert sorted(redis.client.keys("product:*")) == [f"product:1#{copy}" for copy in range(4)]
    kafka.produce(events, debezium_event("shop.products", before={"id": 1}, after=None))
    wait_until(lambda: not redis.client.keys("product:*"), "the copies to go")


@pytest.mark.parametrize("stale_ms", [0, 60_000])
def test_writes_add_their_rows_to_the_bloom_filter(application, redis, stale_ms):
    app = application()
    entry = {"filter": "products", "stale_ms": stale_ms}
    empty_filter(redis.client)
    assert app.fetch(**entry, item="1") == "absent filter"

    def row(product):
        return entry | {"key": f"product:{product}", "item": str(product)}

    assert app.call("filter_add", **row(1)) == "ok"
    assert app.call("write_aside", entries=[row(3)], sql="INSERT INTO products VALUES (3, 300)") == "ok"
    assert app.call("write_through", **row(4), sql="INSERT INTO products VALUES (4, 400); SELECT 400") == "ok"
    redis.client.unlink("product:4")
    assert [app.fetch(n, **row(n)) for n in (1, 3, 4)] == ["ok loader 100", "ok loader 300", "ok loader 400"]


def test_a_loader_may_fetch_with_the_cap_reached(application, shop):
    app = application(max_loads=1, load_wait=0, connections=1)
    assert app.call("fetch", key="page", inner={"key": "product:1", "sql": shop.load()}) == "ok loader 100"
    assert app.fetch() == "ok redis 100"


def test_bad_entries_are_refused_before_any_query(application, shop, redis):
    app = application()
    for entry, reason in [
        ({"key": ""}, "no key"),
        ({"key": "cachewarden:broadcast"}, "reserved"),
        ({"ttl_ms": -5}, "ten years"),
        ({"stale_ms": 10**15}, "ten years"),
        ({"tags": ["a"], "ttl_ms": -1}, "must expire"),
        ({"tags": [""]}, "cannot be empty"),
        ({"copies": 1025}, "1024 copies"),
        ({"filter": "products"}, "both filter and item"),
    ]:
        outcome = app.fetch(**entry, fallback="0")
        assert outcome.startswith("failed") and reason in outcome
    assert shop.queries == redis.client.dbsize() == 0


def test_without_the_library_readers_stampede_and_a_slow_one_stores_a_stale_value(application, shop, redis):
    """The control for the protocol's cases: the same loads, behind a plain GET and SET."""
    app = application()
    with shop.stalling():
        app.begin("fetch_unprotected", key="product:1", sql=shop.load(stalls=True), threads=30, redis_port=redis.port)
        shop.wait_stalled(30)
        shop.set_price(150)
        redis.client.unlink("product:1")
    assert app.outcomes() == {"ok 100": 30}
    assert (shop.queries, redis.client.get("product:1")) == (30, "100")
