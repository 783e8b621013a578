"""The read path's protocol, in every client. MySQL counts the queries that reach it, and Redis the commands.

support/clients.py describes the drivers.
"""

import json
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka import Producer

from stack import RedisCluster, wait_rise, wait_until
from support import debezium_event
from support.clients import LIBRARY, PACKAGES, Drivers
from support.invalidation import anchor
from support.library import PriceTable, empty_filter
from support.upkeep import SCRIPTS

BROKEN = "SELECT price FROM no_such_table"
STREAM = "cachewarden:broadcast"
LOCAL = {"size": "1MB", "ttl": "1h", "max_lag": "1h"}


@pytest.fixture(scope="session")
def drivers(tmp_path_factory):
    with Drivers(tmp_path_factory.mktemp) as running:
        yield running


# A package's variants share their logic, so `make torture` is enough for all but one.
USUAL = ["python", "spring"]


def clients(usual):
    others = [name for name in PACKAGES if name not in usual]
    return [
        LIBRARY,
        *usual,
        *(pytest.param(name, marks=pytest.mark.soak, id=f"test_torture_{name}") for name in others),
    ]


slow_in_packages = pytest.mark.parametrize("client", clients([]))
slow_in_python = pytest.mark.parametrize("client", clients(["spring"]))


@pytest.fixture(params=clients(USUAL))
def client(request):
    return request.param


@pytest.fixture
def shop(mysql):
    return PriceTable(mysql)


@pytest.fixture
def application(drivers, client, shop, redis):
    """application(**settings) opens the client in a process of its own, by default on the test's Redis."""
    with ExitStack() as opened:
        yield lambda cluster=None, **settings: opened.enter_context(
            drivers.open(client, shop.database, {"redis": {"url": (cluster or redis).url}} | settings, bool(cluster))
        )


def reads(redis):
    return redis.calls("mget") + redis.calls("get")


def has_failed(outcome):
    return outcome.startswith("failed (")


# One key


def test_a_value_is_loaded_once_and_stored_plainly(application, shop, redis):
    app = application()
    assert [app.fetch(), app.fetch(), application().fetch()] == ["ok loader 100", "ok cache 100", "ok cache 100"]
    assert shop.queries == 1
    assert redis.client.get("product:1") == "100"
    assert 300_000 < redis.client.pttl("product:1") <= 660_000
    assert redis.client.keys() == ["product:1"]

    redis.client.set("product:2", "set by other code")
    assert app.fetch(2) == "ok cache set by other code"
    assert [app.fetch(key="empty", sql="SELECT ''") for _ in range(2)] == ["ok loader ", "ok cache "]


def test_absent_rows_are_remembered_briefly(application, shop, redis):
    app = application()
    assert app.many("fetch", key="product:9", sql=shop.load(9), repeat=50) == {"absent loader": 1, "absent cache": 49}
    assert shop.queries == 1
    assert 0 < redis.client.pttl("product:9") <= 33_000
    shop.set_price(900, product=9)
    assert app.call("invalidate", entries=[{"key": "product:9"}]) == "ok"
    assert app.fetch(9) == "ok loader 900"


@slow_in_python
def test_five_hundred_readers_of_an_expired_key_cause_one_query(application, shop, redis):
    apps = [application(), application()]
    with shop.stalling():
        for app in apps:
            app.begin("fetch", key="product:1", sql=shop.load(stalls=True), threads=250)
        # Each get.lua that misses runs an MGET of its own, and a TIME.
        wait_until(lambda: reads(redis) - redis.calls("time") >= 500, "every reader to miss")
    assert sum((Counter(app.outcomes()) for app in apps), Counter()) == {"ok loader 100": 1, "ok cache 100": 499}
    assert shop.queries == 1


def test_where_the_lease_is_kept(application, client, shop, redis):
    app = application()
    with shop.stalling():
        app.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        assert redis.client.keys() == ["product:1" if client == LIBRARY else "cachewarden:leases"]
    assert app.outcomes() == {"ok loader 100": 1}


@slow_in_python
def test_a_reader_that_stalls_past_the_second_delete_caches_nothing(application, invalidator, shop, redis, kafka):
    events, _ = invalidator()
    slow = application()
    with shop.stalling():
        slow.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        shop.set_price(150)
        kafka.produce(events, debezium_event("shop.products", before={"id": 1}, after={"id": 1}))
        kafka.wait_committed("invalidate", events)  # both deletes are done
    assert slow.outcomes() == {"ok loader 100": 1}
    assert redis.client.get("product:1") is None
    assert slow.fetch() == "ok loader 150"


def test_a_reader_that_comes_after_a_delete_gets_no_older_load(application, shop):
    slow, other = application(), application()
    with shop.stalling():
        slow.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        shop.set_price(150)
        assert other.call("invalidate", entries=[{"key": "product:1"}]) == "ok"
        assert other.fetch() == "ok loader 150"
    assert slow.outcomes() == {"ok loader 100": 1}
    assert slow.fetch() == "ok cache 150"


@pytest.mark.parametrize("keys", [["product:1"], ["product:1", "cachewarden:leases"]], ids=["one key", "table"])
def test_an_invalidation_revokes_a_lease_of_either_form(application, redis, keys):
    assert redis.client.eval(SCRIPTS["get"], len(keys), *keys, "slow", 600_000) == ["load"]
    assert application().call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    assert redis.client.eval(SCRIPTS["fill"], len(keys), *keys, "slow", "old", 600_000) == 0


def test_a_waiter_replaces_a_holder_that_died(application, client, shop, redis):
    app = application()
    keys = ["product:1"] if client == LIBRARY else ["product:1", "cachewarden:leases"]
    assert redis.client.eval(SCRIPTS["get"], len(keys), *keys, "dead", 300) == ["load"]
    assert app.many("fetch", key="product:1", sql=shop.load(), threads=20) == {"ok loader 100": 1, "ok cache 100": 19}


def test_a_waiter_gives_up_on_a_longer_lease_and_stores_nothing(application, shop, redis):
    slow = application()
    with shop.stalling():
        slow.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        assert application(lease="10ms").fetch() == "ok loader 100"
        assert redis.client.mget("product:1") == [None]
    assert slow.outcomes() == {"ok loader 100": 1}


def test_a_failing_loader_keeps_no_one_waiting(application, shop, redis):
    failing, waiting = application(lease="1h"), application(lease="1h")
    with shop.stalling():
        failing.begin("fetch", key="product:1", sql=f"{shop.load(stalls=True)}; {BROKEN}")
        shop.wait_stalled()
        waiting.begin("fetch", key="product:1", sql=shop.load())
        wait_rise(lambda: redis.calls("time"), 2, "the other reader to wait")
    assert all(map(has_failed, failing.outcomes()))
    assert waiting.outcomes() == {"ok loader 100": 1}
    assert redis.client.get("product:1") == "100"


def test_logical_expiry_serves_the_old_value_during_a_rebuild_and_a_failure(application, shop):
    app, rebuilder = application(breaker={"failures": 0}), application()
    entry = {"key": "product:1", "stale_ms": 600_000}
    assert app.fetch(**entry, ttl_ms=1) == "ok loader 100"
    shop.set_price(150)

    def has_tried_to_rebuild():
        assert app.fetch(**entry, sql=f"{shop.load()}; {BROKEN}") == "ok cache 100"
        return shop.queries == 2

    wait_until(has_tried_to_rebuild, "the value to age")
    with shop.stalling():
        rebuilder.begin("fetch", **entry, sql=shop.load(stalls=True))
        shop.wait_stalled()
        assert app.many("fetch", **entry, sql=shop.load(), threads=20) == {"ok cache 100": 20}
    assert rebuilder.outcomes() == {"ok loader 150": 1}
    assert app.fetch(**entry) == app.fetch() == "ok cache 150"
    assert shop.queries == 3


@slow_in_packages
def test_a_tag_invalidates_its_entries_and_no_others(application, invalidator, shop, redis, kafka):
    events, _ = invalidator(rule={"tags": ["category:{category}"]})
    app = application()
    lists = [{"key": "list:a", "tags": ["category:7", "shop"]}, {"key": "list:b", "tags": ["category:8", "shop"]}]

    def read():
        return [app.fetch(**entry) for entry in lists]

    assert [read(), read()] == [["ok loader 100"] * 2, ["ok cache 100"] * 2]
    tokens = redis.client.mget("cachewarden:tag:category:7", "cachewarden:tag:shop")
    assert redis.client.get("@".join(["list:a", *tokens])) == "100"
    shop.set_price(150)
    kafka.produce(events, debezium_event("shop.products", before=None, after={"id": 1, "category": 7}))
    kafka.wait_committed("invalidate", events)
    assert read() == ["ok loader 150", "ok cache 100"]
    assert app.call("invalidate", entries=[{"tags": ["shop"]}]) == "ok"
    assert read() == ["ok loader 150"] * 2


@pytest.mark.parametrize("stale_ms", [0, 60_000])
def test_a_bloom_filter_keeps_absent_ids_from_the_database(application, shop, redis, stale_ms):
    app = application()
    entry = {"filter": "products", "stale_ms": stale_ms}
    assert app.fetch(9, **entry, item="9") == "absent loader"  # no filter yet: "maybe"
    empty_filter(redis.client)
    flood = app.many("fetch", **entry, key="product:1$n", item="1$n", sql=shop.load("1$n"), repeat=100)
    assert flood == {"absent cache": 100}
    assert shop.queries == 1
    assert sorted(redis.client.keys()) == ["cachewarden:bloom:products", "product:9"]

    redis.client.eval(SCRIPTS["bloom"], 1, "cachewarden:bloom:products", "add", 1)
    assert app.fetch(**entry, item="1") == "ok loader 100"


# Many keys


def test_many_keys_take_one_query_for_the_misses_alone(application, shop, redis):
    app = application()
    shop.set_price(300, product=3)
    assert app.fetch(2) == "ok loader 200"
    assert [app.fetch_many(3, 9, 2, 1, 3), app.fetch_many(1, 9, 3)] == ["ok 300,-,200,100,300", "ok 100,-,300"]
    assert [app.fetch(3), app.fetch(9), app.fetch_many()] == ["ok cache 300", "absent cache", "ok "]
    assert shop.asked == [[2], [1, 3, 9]]
    assert 0 < redis.client.pttl("product:9") <= 33_000 < redis.client.pttl("product:1")


def unread_bytes(server):
    """What clients have sent to a frozen server, by the kernel's count."""
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(int(fields[4].split(":")[1], 16) for fields in sockets if fields[1].endswith(f":{server.port:04X}"))


@pytest.mark.parametrize("topology", ["one server", "cluster"])
@slow_in_packages
def test_a_hundred_hits_take_one_round_trip_to_each_node(application, start, redis, topology):
    cluster = start(RedisCluster, node_timeout_ms=60_000) if topology == "cluster" else None
    app = application(cluster, redis={"url": (cluster or redis).url, "timeout": "60s"})
    prefix = "p" * 300  # so that the keys are most of a request's bytes
    for product in range(100):
        (cluster or redis).client.set(f"{prefix}:{product}", product)
    request = {"key": f"{prefix}:$id", "ids": list(range(100)), "sql": BROKEN}
    hits = {"ok " + ",".join(map(str, range(100))): 1}
    assert app.many("fetch_many", **request) == hits

    for node in cluster.primaries if cluster else [redis]:
        all_keys = node.client.dbsize() * len(prefix)
        node.client.config_resetstat()
        node.freeze()
        try:
            app.begin("fetch_many", **request)
            wait_until(lambda: unread_bytes(node) >= all_keys, "every key to be asked for before any answer")  # noqa: B023
        finally:
            node.thaw()
        assert app.outcomes() == hits
        assert node.calls("evalsha") + node.calls("eval") == 0


def test_many_keys_are_filled_before_the_wait_for_others(application, shop, redis):
    slow, app = application(), application()
    with shop.stalling():
        slow.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        app.begin("fetch_many", key="product:$id", ids=[1, 2], sql=shop.load_many())
        wait_until(lambda: redis.client.mget("product:2") == ["200"], "its own key to be filled")
    assert [slow.outcomes(), app.outcomes()] == [{"ok loader 100": 1}, {"ok 100,200": 1}]
    assert shop.asked == [[1], [2]]


def test_readers_of_overlapping_keys_load_each_once(application, shop):
    apps = {application(): range(1, 41), application(): range(60, 0, -1)}
    for app, products in apps.items():
        app.begin("fetch_many", key="product:$id", ids=list(products), sql=shop.load_many(), threads=10)
    for app, products in apps.items():
        assert app.outcomes() == {"ok " + ",".join({1: "100", 2: "200"}.get(n, "-") for n in products): 10}
    assert sorted(product for query in shop.asked for product in query) == list(range(1, 61))


def test_a_delete_during_a_load_of_many_refuses_that_fill_alone(application, shop, redis):
    slow = application()
    with shop.stalling():
        slow.begin("fetch_many", key="product:$id", ids=[1, 2], sql=shop.load_many(stalls=True))
        shop.wait_stalled()
        assert application().call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    assert slow.outcomes() == {"ok 100,200": 1}
    assert redis.client.mget("product:1", "product:2") == [None, "200"]


def test_a_failing_load_of_many_gives_up_every_lease(application, redis):
    assert has_failed(application().fetch_many(1, 2, 9, sql=BROKEN))
    assert redis.client.keys() == []


def test_many_keys_with_tags_and_a_bloom_filter(application, shop, redis):
    app = application()
    empty_filter(redis.client)
    redis.client.eval(SCRIPTS["bloom"], 1, "cachewarden:bloom:products", "add", 1, 2)
    entry = {"tags": ["all"], "filter": "products"}
    assert [app.fetch_many(1, 9, 2, **entry) for _ in range(2)] == ["ok 100,-,200"] * 2
    assert app.fetch(**entry, item="1") == "ok cache 100"
    assert app.call("invalidate", entries=[{"tags": ["all"]}]) == "ok"
    assert app.fetch_many(1, 9, **entry) == "ok 100,-"
    assert shop.asked == [[1, 2], [1]]


# The local cache


def answer_and_place(app, redis, product=1, **entry):
    before = reads(redis)
    outcome = app.fetch(product, **entry)
    return outcome, "local" if reads(redis) == before and " cache" in outcome else "remote"


def wait_local(app, redis, outcome, product=1, **entry):
    __tracebackhide__ = True
    wait_until(lambda: answer_and_place(app, redis, product, **entry) == (outcome, "local"), f'a local "{outcome}"')


@slow_in_packages
def test_the_workers_deletes_reach_local_caches(application, invalidator, shop, redis, kafka):
    _, messages = invalidator(broadcast=True, allowed_prefixes=["product:"])
    app = application(local_cache=LOCAL)
    tagged = {"key": "list", "tags": ["all"]}
    wait_local(app, redis, "ok cache 100")
    wait_local(app, redis, "ok cache 200", 2)
    wait_local(app, redis, "ok cache 100", **tagged)
    wait_local(app, redis, "absent cache", 9)

    shop.set_price(150)
    shop.set_price(900, product=9)
    redis.client.unlink("product:1")  # as though it had expired there
    kafka.produce(messages, json.dumps({"keys": ["product:1", "product:9"], "tags": ["all"]}))
    wait_local(app, redis, "ok cache 150")
    wait_local(app, redis, "ok cache 150", **tagged)
    wait_local(app, redis, "ok cache 900", 9)
    assert answer_and_place(app, redis, 2) == ("ok cache 200", "local")

    shop.set_price(250, product=2)
    kafka.produce(messages, json.dumps({"prefixes": ["product:"]}))
    wait_local(app, redis, "ok cache 250", 2)


def test_a_clients_own_deletes_reach_every_local_cache(application, shop, redis):
    anchor(redis.client)
    writer, reader = application(local_cache=LOCAL), application(local_cache=LOCAL)
    wait_local(writer, redis, "ok cache 100")
    wait_local(reader, redis, "ok cache 100")
    shop.set_price(150)
    assert writer.call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    assert writer.fetch() == "ok loader 150"
    wait_local(reader, redis, "ok cache 150")


def test_many_keys_use_the_local_cache(application, redis):
    anchor(redis.client)
    app = application(local_cache=LOCAL)
    wait_local(app, redis, "ok cache 100")
    assert app.fetch_many(1, 2, 9) == "ok 100,200,-"
    before = reads(redis)
    assert app.fetch_many(9, 2, 1) == "ok -,200,100"
    assert reads(redis) == before


def test_the_local_cache_is_off_without_a_broadcast(application, redis):
    redis.client.set("product:1", "100")
    app = application(local_cache=LOCAL)
    assert [answer_and_place(app, redis) for _ in range(3)] == [("ok cache 100", "remote")] * 3
    anchor(redis.client)
    wait_local(app, redis, "ok cache 100")


@pytest.mark.parametrize("gap", ["trimmed", "deleted", "same id"])
@slow_in_python
def test_a_gap_on_an_unbroken_connection_clears_the_cache(application, shop, redis, gap):
    anchor(redis.client)
    app = application(local_cache=LOCAL)
    wait_local(app, redis, "ok cache 100")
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
    wait_local(app, redis, "ok cache 150")


def test_a_backlog_is_applied_whole_and_spares_other_keys(application, shop, redis):
    anchor(redis.client)
    app = application(local_cache=LOCAL)
    wait_local(app, redis, "ok cache 100")
    wait_local(app, redis, "ok cache 200", 2)
    shop.set_price(150)
    with redis.client.pipeline() as at_once:
        at_once.unlink("product:1")
        for number in range(1000):
            at_once.xadd(STREAM, {"n": number, "0": "other", "1": "product:1" if number == 900 else "more"})
        at_once.execute()
    wait_local(app, redis, "ok cache 150")
    assert answer_and_place(app, redis, 2) == ("ok cache 200", "local")


def test_an_invalidation_during_a_load_keeps_the_value_out(application, shop, redis):
    anchor(redis.client)
    app = application(local_cache=LOCAL)
    wait_local(app, redis, "ok cache 200", 2)
    with shop.stalling():
        app.begin("fetch", key="product:1", sql=shop.load(stalls=True))
        shop.wait_stalled()
        # Without its delete, so that the fill works and only the local cache can refuse the value.
        redis.client.xadd(STREAM, {"n": "x", "0": "product:1"})
        wait_rise(lambda: redis.calls("xrange"), 2, "polls for news")
    assert app.outcomes() == {"ok loader 100": 1}
    assert [answer_and_place(app, redis)[1] for _ in range(2)] == ["remote", "local"]


@pytest.fixture
def cut_off(application, shop, redis, proxy):
    """Changes a row while a local cache is cut off from Redis, and checks each answer from then on."""

    def run(fault, seconds):
        anchor(redis.client)
        link = proxy(redis.port)
        settings = {"url": redis.url_for(port=link.port), "timeout": "500ms"}
        app = application(redis=settings, local_cache=LOCAL | {"max_lag": "1s"})
        wait_local(app, redis, "ok cache 100")

        getattr(link, fault)()
        shop.set_price(150)
        redis.client.unlink("product:1")
        redis.client.xadd(STREAM, {"n": "later"}, maxlen=1, approximate=False)  # a busy shop's cap drops the news
        time.sleep(seconds)  # the length of the outage, which is above max_lag
        assert app.fetch() == "ok loader 150"
        link.restore()

        def is_local_again():
            outcome, place = answer_and_place(app, redis)
            assert outcome.endswith(" 150")
            return place == "local"

        wait_until(is_local_again, "local hits again")

    return run


@pytest.mark.parametrize("fault", ["blackhole", "cut"])
@slow_in_packages
def test_a_cache_that_was_cut_off_serves_nothing_stale(cut_off, fault):
    cut_off(fault, seconds=1.2)


@pytest.mark.soak
def test_torture_a_cache_cut_off_for_thirty_seconds(cut_off):
    cut_off("blackhole", seconds=30)


# Failing servers, and a Cluster


@slow_in_packages
def test_with_redis_stopped_the_database_sees_no_more_than_the_cap(application, shop, redis):
    app = application(max_loads=4)
    assert app.fetch() == "ok loader 100"
    redis.kill()
    shop.forget_queries()
    with shop.stalling():
        app.begin("fetch", key="product:$n", sql=shop.load(seconds=0.01, stalls=True), threads=100)
        shop.wait_stalled(4)
    assert app.outcomes() == {"ok loader 100": 100}
    assert (shop.queries, shop.most_concurrent_queries) == (100, 4)
    assert app.fetch_many(1, 9, 2) == "ok 100,-,200"
    assert shop.asked[100:] == [[1, 2, 9]]

    redis.start()
    app.wait_fetch("ok cache 100")


@slow_in_python
def test_a_silent_redis_costs_a_few_timeouts_and_then_none(application, shop, redis, proxy):
    link = proxy(redis.port)
    settings = {"url": redis.url_for(port=link.port), "timeout": "200ms"}
    app = application(redis=settings, breaker={"failures": 2, "pause": "1h"})
    link.blackhole()
    assert [app.fetch() for _ in range(3)] == ["ok loader 100"] * 3
    link.restore()  # the breaker is open, so the client doesn't find out
    assert app.many("fetch", key="product:2", sql=shop.load(2), repeat=20) == {"ok loader 200": 20}


def test_a_failing_database_is_left_alone_until_the_pause_ends(application, shop, redis):
    app = application(breaker={"failures": 3, "pause": "1h"})
    assert app.fetch(2) == "ok loader 200"
    assert all(map(has_failed, app.many("fetch", key="product:1", sql=f"{shop.load()}; {BROKEN}", repeat=20)))
    assert has_failed(app.fetch_many(1, 9))
    assert shop.queries == 1 + 3
    assert app.fetch(2) == "ok cache 200"
    assert redis.client.keys() == ["product:2"]

    recovering = application(breaker={"failures": 1, "pause": "50ms"})
    assert has_failed(recovering.fetch(sql=BROKEN))
    recovering.wait_fetch("ok loader 100")


def test_a_full_redis_still_serves_its_hits(application, shop, redis):
    app = application()
    assert app.fetch() == "ok loader 100"
    redis.client.config_set("maxmemory", 1)
    assert app.many("fetch", key="product:2", sql="SELECT 200", repeat=20) == {"ok loader 200": 20}
    assert [app.fetch(), app.fetch_many(1, 2)] == ["ok cache 100", "ok 100,200"]
    assert shop.asked == [[1], [2]]
    assert app.call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    assert redis.client.dbsize() == 0


@slow_in_packages
def test_a_cluster(application, start, shop):
    cluster = start(RedisCluster)
    app, other = application(cluster), application(cluster)
    many = {"key": "product:$n", "sql": shop.load(), "tags": ["a", "b"], "threads": 8, "repeat": 5}
    assert [app.many("fetch", **many) for _ in range(2)] == [{"ok loader 100": 40}, {"ok cache 100": 40}]
    assert all(node.client.dbsize() > 0 for node in cluster.primaries)
    assert app.call("invalidate", entries=[{"tags": ["b"]}]) == "ok"
    assert app.many("fetch", **many) == {"ok loader 100": 40}

    shop.forget_queries()
    with shop.stalling():
        app.begin("fetch_many", key="product:$id", ids=list(range(1, 31)), sql=shop.load_many(stalls=True))
        shop.wait_stalled()
        shop.set_price(150)
        assert other.call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    assert app.outcomes() == {"ok 100,200" + ",-" * 28: 1}
    assert other.fetch_many(*range(1, 31)) == "ok 150,200" + ",-" * 28
    assert shop.asked == [list(range(1, 31)), [1]]

    target = next(node for node in cluster.primaries if node is not cluster.owner("product:1"))
    cluster.move_slot(cluster.slot("product:1"), target)
    assert [app.fetch_many(1, 2), other.fetch()] == ["ok 150,200", "ok cache 150"]
    assert shop.queries == 2


# Messages to the worker


@slow_in_packages
def test_writes_carry_their_rows_key_and_deletes_name_their_keys(application, kafka):
    writes, deletes, control = kafka.topic(partitions=7), kafka.topic(), kafka.topic(partitions=7)
    app = application(kafka={"brokers": kafka.brokers}, write_topic=writes, delete_topic=deletes, database="shop")
    rows = {
        "shop.stock:42": ("stock", {"sku": 42}),
        "shop.stock:9007199254740993": ("shop.stock", {"sku": 2**53 + 1}),
        "shop.page_views:2027-01-31:/tea É": ("shop.Page_Views", {"Page": "/Tea É  ", "day": "2027-01-31"}),
        "shop.flags:1:0": ("shop.flags", {"b": False, "a": True}),
    }
    messages = {
        key: {"op": "update", "table": table, "key": row, "set": {"sold": 1}} for key, (table, row) in rows.items()
    }
    assert app.call("send_writes", messages=[json.dumps(message) for message in messages.values()]) == "ok"
    sent = kafka.consume(writes, len(rows))
    assert {record.key().decode(): json.loads(record.value())["key"] for record in sent} == {
        key: row for key, (_, row) in rows.items()
    }
    with_javas_partitioner = Producer(kafka.client_settings() | {"partitioner": "murmur2"})
    for key in rows:
        with_javas_partitioner.produce(control, key=key, value="")
    assert with_javas_partitioner.flush(60) == 0
    partitions = {record.key(): record.partition() for record in kafka.consume(control, len(rows))}
    assert {record.key(): record.partition() for record in sent} == partitions

    for entry, member, name in [({"key": 'pro"duct:é'}, "keys", 'pro"duct:é'), ({"tags": ["all"]}, "tags", "all")]:
        assert app.call("invalidate", entries=[entry]) == "ok"
        assert [name] in [json.loads(record.value()).get(member) for record in kafka.consume(deletes)]
