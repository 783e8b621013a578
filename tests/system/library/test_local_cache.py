"""The local cache, and the broadcast stream that keeps it right."""

import json
import time

import pytest

from stack import wait_rise, wait_until
from support.invalidation import Shop, anchor

STREAM = "cachewarden:broadcast"
LOCAL = {"size": "1MB", "ttl": "1h"}


def warm(app, *products):
    wait_until(lambda: all(app.fetch(product).startswith("ok local") for product in products), "local hits")


def test_the_workers_deletes_reach_local_caches(application, invalidator, shop, redis, kafka):
    _, messages = invalidator(broadcast=True, allowed_prefixes=["product:"])
    app = application(local_cache=LOCAL | {"max_lag": "60s"})
    tagged = {"key": "list", "tags": ["all"]}
    warm(app, 1, 2)
    app.wait_fetch("ok local 100", **tagged)
    app.wait_fetch("absent local", 9)
    reads = redis.calls("mget")
    assert app.many("fetch", **tagged, sql=shop.load(), threads=4, repeat=100) == {"ok local 100": 400}
    assert redis.calls("mget") == reads

    shop.set_price(150)
    shop.set_price(900, product=9)
    redis.client.unlink("product:1")  # as though it had expired there
    kafka.produce(messages, json.dumps({"keys": ["product:1", "product:9"], "tags": ["all"]}))
    app.wait_fetch("ok local 150")
    app.wait_fetch("ok local 150", **tagged)
    app.wait_fetch("ok local 900", 9)
    assert app.fetch(2) == "ok local 200"

    shop.set_price(250, product=2)
    kafka.produce(messages, json.dumps({"prefixes": ["product:"]}))
    app.wait_fetch("ok local 250", 2)


@pytest.fixture
def cut_off(application, invalidator, shop, redis, kafka, proxy):
    """Changes a row while a local cache is cut off from Redis, and checks each answer from then on."""

    def run(fault, seconds):
        _, messages = invalidator(broadcast=True)
        link = proxy(redis.port)
        app = application(redis={"url": redis.url_for(port=link.port), "timeout": "500ms"}, local_cache=LOCAL)
        # The control hears no news, like a cache with a TTL alone: the worker writes to database 0.
        anchor(redis.connect(db=1))
        deaf = application(redis={"url": redis.url[:-1] + "1"}, local_cache=LOCAL | {"max_lag": "1h"})
        warm(app, 1)
        warm(deaf, 1)

        getattr(link, fault)()
        shop.set_price(150)
        kafka.produce(messages, "product:1")
        kafka.wait_committed("invalidate", messages)
        redis.client.xadd(STREAM, {"n": "later"}, maxlen=1, approximate=False)  # as a busy shop's cap would
        time.sleep(seconds)  # the length of the outage, which is above max_lag
        assert app.fetch() == "ok bypass 150"
        link.restore()

        outcomes = []
        wait_until(lambda: outcomes.append(app.fetch()) or outcomes[-1].startswith("ok local"), "local hits again")
        assert all(outcome.endswith(" 150") for outcome in outcomes), outcomes
        shop.forget_queries()
        assert app.many("fetch", key="product:1", sql=shop.load(), repeat=100).keys() <= {
            "ok local 150",
            "ok redis 150",
        }
        assert deaf.fetch() == "ok local 100"
        assert shop.queries == 0

    return run


@pytest.mark.parametrize("fault", ["blackhole", "cut"])
def test_a_cache_that_was_cut_off_serves_nothing_stale(cut_off, fault):
    cut_off(fault, seconds=1.2)


@pytest.mark.soak
def test_torture_a_cache_cut_off_for_thirty_seconds(cut_off):
    cut_off("blackhole", seconds=30)


@pytest.mark.parametrize("gap", ["trimmed", "deleted", "same id"])
def test_a_gap_on_an_unbroken_connection_clears_the_cache(application, shop, redis, gap):
    anchor(redis.client)
    app = application(local_cache=LOCAL | {"max_lag": "1h"})
    warm(app, 1)
    shop.set_price(150)
    ((last_id, _),) = redis.client.xrange(STREAM)
    with redis.client.pipeline() as at_once:
        at_once.unlink("product:1")
        if gap == "trimmed":
            at_once.xadd(STREAM, {"n": "later", "0": "other"}, maxlen=1, approximate=False)
        else:
            at_once.unlink(STREAM)
            at_once.xadd(STREAM, {"n": "another history"}, id=last_id if gap == "same id" else "*")
        at_once.execute()
    app.wait_fetch("ok local 150")


def test_a_backlog_is_applied_whole_and_spares_other_keys(application, shop, redis):
    anchor(redis.client)
    app = application(local_cache=LOCAL | {"max_lag": "1h"})
    warm(app, 1, 2)
    shop.set_price(150)
    with redis.client.pipeline() as at_once:
        at_once.unlink("product:1")
        for number in range(1000):
            at_once.xadd(STREAM, {"n": number, "0": "other", "1": "product:1" if number == 900 else "more"})
        at_once.execute()
    app.wait_fetch("ok local 150")
    assert app.fetch(2) == "ok local 200"


def test_an_invalidation_during_a_load_keeps_the_value_out(application, shop, redis):
    anchor(redis.client)
    app = application(local_cache=LOCAL | {"max_lag": "1h"})
    warm(app, 2)
    with shop.stalling():
        app.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        # Without its delete, so that the fill works and only the local cache can refuse the value.
        redis.client.xadd(STREAM, {"n": "x", "0": "product:1"})
        wait_rise(lambda: redis.calls("xrange"), 2, "polls for news")
    assert app.outcomes() == {"ok loader 100": 1}
    assert [app.fetch(), app.fetch()] == ["ok redis 100", "ok local 100"]


def test_it_is_on_only_while_a_worker_broadcasts(application, start_worker, kafka, redis):
    redis.client.set("product:1", "100")
    app = application(local_cache=LOCAL)
    wait_until(lambda: redis.calls("xrevrange") >= 3, "attempts to find the stream")
    assert [app.fetch(), app.fetch()] == ["ok redis 100"] * 2

    worker = start_worker(Shop(kafka).config(redis, broadcast=True))
    warm(app, 1)
    worker.stop()
    assert redis.client.pexpire(STREAM, 1, xx=True)  # it has an expiry; this spares the wait for it
    wait_until(lambda: [app.fetch(), app.fetch()] == ["ok redis 100"] * 2, "the local cache to switch off")


def test_the_librarys_own_writes_reach_every_local_cache(application, shop, redis):
    anchor(redis.client)
    writer, reader = application(local_cache=LOCAL), application(local_cache=LOCAL)
    for price, call in [(110, "write_aside"), (120, "write_through")]:
        warm(writer, 1)
        warm(reader, 1)
        sql = f"UPDATE products SET price = {price} WHERE id = 1; SELECT {price}"
        assert writer.call(call, key="product:1", entries=[{"key": "product:1"}], sql=sql) == "ok"
        assert writer.fetch().endswith(f" {price}")
        reader.wait_fetch(f"ok local {price}")

    shop.set_price(130)
    redis.client.config_set("maxmemory", 1)
    assert writer.call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    reader.wait_fetch("ok bypass 130")
