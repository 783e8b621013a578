"""The library while Redis or the database fails, and on each Redis topology."""

import pytest

from stack import RedisCluster, RedisSentinel, RedisServer, redis_flavors, wait_until
from support.invalidation import anchor

PAUSED = "calls to Redis are paused"


def test_while_loads_are_paused_the_reason_is_given_and_the_fallback_serves(application, shop):
    app = application(breaker={"failures": 3, "pause": "1h"})
    assert app.many("fetch", key="product:1", sql="SELECT no_such_column", repeat=5) == {
        "failed (the callback failed)": 3,
        "failed (loads are paused, because the loader keeps failing)": 2,
    }
    assert (app.fetch(fallback="0"), shop.queries) == ("ok fallback 0", 0)


def test_readers_over_the_cap_get_the_fallback(application, shop, redis):
    app = application(max_loads=2, load_wait=0)
    with shop.stalling():
        app.begin("fetch", key="product:$n", sql=shop.load(stalls=True), fallback="sold out", threads=20)
        wait_until(lambda: redis.calls("hdel") == 18, "the others to give up their leases")
    assert app.outcomes() == {"ok loader 100": 2, "ok fallback sold out": 18}
    assert redis.client.dbsize() == 2


def test_a_silent_redis_costs_a_few_timeouts_and_then_none(application, redis, proxy):
    link = proxy(redis.port)
    settings = {"url": redis.url_for(port=link.port), "timeout": "100ms"}
    app = application(redis=settings, breaker={"failures": 2, "pause": "1h"})
    link.blackhole()
    assert [PAUSED in app.fetch(explain=True) for _ in range(4)] == [False, False, True, True]
    assert app.fetch() == "ok bypass 100"


def test_a_bypass_says_why_and_keeps_the_password(application, start, redis):
    guarded = start(RedisServer, password="right-password")
    outcome = application(redis={"url": guarded.url_for(password="wrong-password")}).fetch(explain=True)
    assert outcome.startswith("ok bypass 100") and "WRONGPASS" in outcome and "wrong-password" not in outcome

    redis.client.hset("product:1", "mine", "kept")
    assert "WRONGTYPE" in application().fetch(explain=True)
    assert redis.client.hgetall("product:1") == {"mine": "kept"}


@pytest.mark.parametrize("flavor", redis_flavors())
def test_tls_and_the_documented_access_rights(application, start, certificates, flavor):
    server = start(RedisServer, flavor=flavor, tls=certificates)
    scripts = "+eval +evalsha +get +mget +set +del +type +time +pttl +pexpire +persist +hset +hmget +hdel"
    library = "+cluster|slots +select +unlink +exists +xadd +xrange +xrevrange +xread +hget +info"
    url = server.add_user("shop", "shop-password", "~product:*", "~cachewarden:*", *f"{scripts} {library}".split())
    anchor(server.client)
    app = application(redis={"url": url, "tls": {"ca_file": certificates.ca}}, local_cache={"size": "1MB"})
    app.wait_fetch("ok local 100", tags=["all"], stale_ms=1000)
    assert app.call("write_through", key="product:2", sql="SELECT 250") == "ok"
    assert app.fetch(2) == "ok redis 250"
    assert server.client.acl_log() == []


def test_sentinel_failover(application, start, shop):
    sentinel = start(RedisSentinel)
    anchor(sentinel.primary.client)
    sentinel.nodes[1].wait_replicated(sentinel.primary)
    app = application(redis=sentinel.settings(), local_cache={"size": "1MB", "ttl": "1h"})
    app.wait_fetch("ok local 100")
    promoted = sentinel.fail_over()
    shop.set_price(150)
    promoted.client.unlink("product:1")
    app.wait_fetch("ok local 150")
    assert promoted.client.get("product:1") == "150"


def test_a_cluster_with_a_moving_slot_and_a_dead_node(application, start, shop):
    cluster = start(RedisCluster)
    app = application(redis=cluster.settings(), breaker={"failures": 2, "pause": "1h"})
    assert app.call("invalidate", entries=[{"tags": ["b"]}, {"key": "product:1", "copies": 8}]) == "ok"

    source = cluster.owner("product:1")
    target, spare = (node for node in cluster.primaries if node is not source)
    with cluster.migrating(cluster.slot("product:1"), target):
        assert [app.fetch(), app.fetch()] == ["ok loader 100", "ok redis 100"]
    assert app.fetch() == "ok redis 100"

    lost = next(f"k{n}" for n in range(100) if cluster.owner(f"k{n}") is spare)
    owners = {product: cluster.owner(f"product:{product}") for product in range(10, 40)}
    spare.kill()
    for _ in range(4):
        outcome = app.fetch(key=lost, explain=True)
        assert app.fetch() == "ok redis 100"
    assert outcome.startswith("ok bypass 100") and PAUSED in outcome
    for alive in ("loader", "redis"):
        answers = ("bypass:-" if owner is spare else f"{alive}:-" for owner in owners.values())
        assert app.fetch_many(*owners, sources=True) == "ok " + ",".join(answers)

    # One connection learns the nodes; the others are first needed once the configured node is gone.
    late = application(redis={"url": source.url})
    assert late.fetch() == "ok redis 100"
    source.kill()
    assert late.many("fetch", key="product:1", sql=shop.load(), threads=16, repeat=50) == {"ok redis 100": 800}


@pytest.mark.soak
def test_torture_readers_through_cluster_failovers(application, start, shop):
    cluster = start(RedisCluster, replicas=1)
    anchor(cluster.client)
    app = application(redis=cluster.settings(), local_cache={"size": "16KB"}, lease="1s")
    reads = {"key": "product:$n", "sql": shop.load(), "threads": 8, "repeat": 50}
    app.wait_fetch("ok local 100")
    for _ in range(3):
        old = cluster.owner("product:1")
        app.begin("fetch", **reads)
        cluster.fail_over(old)
        assert all(outcome.startswith("ok") and outcome.endswith(" 100") for outcome in app.outcomes())
        wait_until(lambda: app.many("fetch", **reads).keys() <= {"ok redis 100", "ok local 100"}, "hits alone")
        app.wait_fetch("ok local 100")
        old.start()
        old.wait_replicated(cluster.owner("product:1"))
