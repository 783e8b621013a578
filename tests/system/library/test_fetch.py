"""cachewarden_fetch, with MySQL counting the queries that reach it. What all clients share is in ../clients/."""

import base64

import pytest

from stack import wait_until
from support import debezium_event
from support.invalidation import anchor
from support.library import empty_filter
from support.upkeep import SCRIPTS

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


def test_each_of_many_answers_has_its_own_source(application, redis):
    app = application(breaker={"failures": 0})
    entry = {"sources": True, "stale_ms": 600_000}
    assert app.fetch_many(1, **entry, ttl_ms=1) == "ok loader:100"
    assert app.fetch_many(2, 9, **entry) == "ok loader:200,loader:-"
    failed = "failed stale:100,redis:200,redis:-,nowhere:-,nowhere:- (the callback failed)"
    wait_until(lambda: app.fetch_many(1, 2, 9, 3, 3, **entry, sql=BROKEN) == failed, "the value to age")
    assert app.fetch_many(1, 3, 3, **entry, sql=BROKEN, fallback="0") == "ok stale:100,fallback:0,fallback:0"

    redis.client.hset("product:4", "mine", "kept")
    outcome = app.fetch_many(4, 2, 1, **entry, explain=True)
    assert outcome.startswith("ok bypass:-,redis:200,loader:100") and "WRONGTYPE" in outcome
    assert "(entry 1: keys that start with" in app.fetch_many(1, key="cachewarden:$id")


def test_a_loader_of_many_can_fetch_one_of_its_own_entries(application, shop, redis):
    app = application(lease="1h")
    assert app.fetch_many(1, 2, inner={"key": "product:2", "sql": shop.load(2)}) == "ok 100,200"
    assert redis.client.mget("product:1", "product:2") == ["100", "200"]


def test_many_keys_with_copies_and_a_tag_each(application, shop, redis):
    app = application()
    reads = {"key": "product:$id", "ids": [1, 2], "sql": shop.load_many(), "copies": 3, "repeat": 100}
    assert app.many("fetch_many", **reads) == {"ok 100,200": 100}
    assert sorted(redis.client.keys()) == [f"product:{product}#{copy}" for product in (1, 2) for copy in range(3)]

    lists = {"key": "list", "tags": ["all", "category:$id"], "sources": True}  # they differ in a tag alone
    assert app.fetch_many(1, 2, **lists) == "ok loader:100,loader:200"
    assert app.call("invalidate", entries=[{"tags": ["category:2"]}]) == "ok"
    assert app.fetch_many(1, 2, **lists) == "ok redis:100,loader:200"


def test_more_keys_than_one_command_takes(application, shop, redis):
    products = range(2500, 0, -1)
    shop.database.query("REPLACE INTO products VALUES " + ",".join(f"({n}, {n})" for n in products if n % 2))
    empty_filter(redis.client)
    app = application()
    assert app.call("write_aside", entries=[{"key": "k", "filter": "products", "item": "1"}], sql="DO 0") == "ok"
    request = {"sql": "SELECT id, price FROM products WHERE id IN ($ids) AND id % 2"}
    assert app.fetch_many(*products, **request, filter="products") == "ok " + "-," * 2499 + "1"
    expected = "ok " + ",".join(str(n) if n % 2 else "-" for n in products)
    assert [app.fetch_many(*products, **request), app.fetch_many(*products, sql=BROKEN)] == [expected] * 2


def test_a_waiter_for_many_loads_what_a_holder_gave_up_or_kept_too_long(application, shop, redis):
    app = application(lease="1s")
    assert redis.client.eval(SCRIPTS["get"], 1, "product:1", "slow", 600_000) == ["load"]
    assert redis.client.eval(SCRIPTS["get"], 1, "product:2", "slow", 600_000) == ["load"]
    with shop.stalling():
        app.begin("fetch_many", key="product:$id", ids=[1, 2, 9], sql=shop.load_many(stalls=True))
        shop.wait_stalled()
        assert redis.client.eval(SCRIPTS["release"], 1, "product:2", "slow") == 1
    assert app.outcomes() == {"ok 100,200,-": 1}
    assert shop.asked[0] == [9] and sorted(sum(shop.asked[1:], [])) == [1, 2]
    assert redis.client.hget("product:1", "lease") == "slow"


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
