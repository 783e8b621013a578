"""The Spring Boot starter in a real service, whose code is the same with and without it.

A service is slow to start, so each test takes one through many cases.
"""

import itertools
import json
import os
import random
import re
import shutil
import subprocess
import threading
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from stack import RedisCluster, RedisSentinel, wait_rise, wait_until
from stack.paths import ROOT, installed
from stack.process import run
from support.binlog import binlog_config, wait_done
from support.clients import Drivers
from support.library import PriceTable, empty_filter
from support.spring import Shop, spring

LEASES = "cachewarden:leases"
RULES = {"keys": ["price::{id}"]}
ASYNCHRONOUS = ["future", "sync-future", "mono", "sync-mono", "resolved-future"]
BY_HAND = ["get-put", "get-add"]
# A reader that waited for a lease in vain would outlast its request.
PATIENT = {"cachewarden.lease": "1h", "cachewarden.load-wait": "1h", "cachewarden.redis.timeout": "60s"}


@pytest.fixture
def table(mysql):
    return PriceTable(mysql)


@pytest.fixture
def worker(start_worker, table, mysql, redis):
    rules = [{"table": f"{mysql.name}.products"} | RULES]
    return start_worker(binlog_config(mysql, redis, rules, broadcast=True))


@pytest.fixture
def new_shop(start, table, mysql, redis):
    return lambda boot, properties, **options: start(
        Shop, database=mysql, redis_url=redis.url, boot=boot, properties=properties, **options
    )


@contextmanager
def stalled(shop, table, path):
    """A request whose query has read the row, and ends with the block."""
    with ThreadPoolExecutor(1) as thread, table.stalling():
        request = thread.submit(shop.get, path)
        table.wait_stalled()
        yield request


class Cases:
    """Each case starts with product 1 at 100, and nothing cached."""

    def __init__(self, shop, table, redis, worker):
        self.shop, self.table, self.redis, self.worker = shop, table, redis, worker

    def run(self, case, *arguments):
        self.set_price(100)
        self.table.forget_queries()
        self.redis.client.unlink("price::1")
        case(self, *arguments)
        wait_until(lambda: not self.leases(), "every lease to be given back", timeout=10)

    def leases(self):
        return [lease for lease in self.redis.client.hvals(LEASES) if not lease.startswith("watch ")]

    def set_price(self, price, product=1):
        """Returns after the worker's second delete."""
        self.table.set_price(price, product)
        wait_done(self.worker, self.table.database)

    def is_cached(self):
        return bool(self.redis.client.exists("price::1"))

    def five_hundred_readers_cause_one_query(self, method):
        assert self.shop.get(f"{method}?id=1") == 100
        self.redis.client.pexpire("price::1", 1)
        wait_until(lambda: not self.is_cached(), "the entry to expire")
        with ThreadPoolExecutor(500) as threads, self.table.stalling():
            answers = [threads.submit(self.shop.get, f"{method}?id=1&stalls=true") for _ in range(500)]
            wait_until(lambda: self.shop.metric("shop.requests") > 500, "every reader to arrive")
        assert Counter(answer.result() for answer in answers) == {100: 500}
        assert self.table.queries == 2

    def a_reader_that_stalls_past_the_second_delete_caches_nothing(self, method):
        with stalled(self.shop, self.table, f"{method}?id=1&stalls=true") as slow:
            self.set_price(150)
        assert (slow.result(), self.is_cached()) == (100, False)
        assert self.shop.get(f"{method}?id=1") == 150
        wait_until(self.is_cached, "the put")
        assert [self.shop.get(f"{method}?id=1"), self.table.queries] == [150, 2]

    def a_stale_put_cannot_pass_for_a_later_readers(self, method):
        with stalled(self.shop, self.table, f"{method}?id=1&stalls=true") as slow:
            self.set_price(150)
            assert [self.shop.get(f"{method}?id=1") for _ in range(5)] == [150] * 5
            assert self.table.queries == 1
        assert [slow.result(), self.shop.get("plain?id=1")] == [100, 150]

    def a_put_by_hand_cannot_use_up_a_stalled_readers_miss(self, method):
        with stalled(self.shop, self.table, f"{method}?id=1&stalls=true") as slow:
            self.shop.get("store?cache=price&id=1&cents=150")
            self.set_price(150)
        assert (slow.result(), self.is_cached()) == (100, False)

    def puts_by_hand_work_as_stock(self):
        for cents in (5, 6):  # with no miss, and each past a delete
            self.set_price(cents, 7)
            assert [self.shop.get(f"store?cache=price&id=7&cents={cents}"), self.shop.get("get-put?id=7")] == [
                None,
                cents,
            ]
        assert self.shop.get("probe?cache=price&from=8&count=1") == 1
        for cents in (5, 6):  # after a miss that no delete has followed
            assert [self.shop.get(f"store?cache=price&id=8&cents={cents}"), self.shop.get("get-put?id=8")] == [
                None,
                cents,
            ]
        for product, steps in enumerate(["get,put,evict,put", "their-get,put,evict,put", "get,evict,put"], 20):
            assert self.shop.get(f"steps?id={product}&steps={steps}") is None
            assert self.shop.get(f"get-put?id={product}") == steps.count(",")
        assert self.shop.get("probe?cache=codes&from=1&count=1") == 1
        self.redis.client.unlink(LEASES)
        assert self.shop.get("store?cache=codes&id=1&cents=5") is None
        wait_until(lambda: self.redis.client.exists("codes::1"), "the put, which Boot 4 makes in the background")

    def an_old_transaction_caches_nothing(self):
        with stalled(self.shop, self.table, "late?id=1") as slow:
            self.set_price(150)
        assert (slow.result(), self.is_cached()) == (100, False)

    def an_eviction_revokes_a_lease(self, eviction):
        with stalled(self.shop, self.table, "plain?id=1&stalls=true") as slow:
            assert self.shop.get(eviction) is None
        assert (slow.result(), self.is_cached()) == (100, False)
        assert [self.shop.get("plain?id=1"), self.shop.get(eviction), self.is_cached()] == [100, None, False]

    def a_put_revokes_a_lease(self):
        with stalled(self.shop, self.table, "plain?id=1&stalls=true") as slow:
            assert self.shop.get("by-hand?id=1&cents=175") is None
            assert not self.leases()
        assert [slow.result(), self.shop.get("plain?id=1")] == [100, 175]
        assert [self.shop.get("put?id=1&cents=180"), self.shop.get("plain?id=1")] == [180, 180]

    def a_miss_with_no_put_keeps_no_one_waiting(self):
        # More often than would open the breaker, if such exceptions counted.
        assert all("no such product" in self.shop.get("throwing?id=1") for _ in range(10))
        assert [self.shop.get("by-hand?id=1&cents=0"), self.shop.get("vetoed?id=1")] == [None, 100]
        assert not self.leases() and not self.is_cached()
        with ThreadPoolExecutor(5) as threads, self.table.stalling():
            answers = threads.map(self.shop.get, ["vetoed?id=1&stalls=true"] * 5)
            self.table.wait_stalled(5)  # readers of what is never cached don't queue for its lease
        assert list(answers) == [100] * 5
        assert [self.shop.get("nested?id=1"), self.is_cached()] == [100, True]
        self.set_price(150)
        assert [self.shop.get("get-put?id=1"), self.is_cached()] == [150, True]

    def absence_is_springs_own_null(self):
        assert [self.shop.get("plain?id=9"), self.shop.get("sync?id=9"), self.table.queries] == [None, None, 1]
        assert b"NullValue" in self.redis.raw.get("price::9")
        assert 0 < self.redis.client.pttl("price::9") <= 33_000

    def an_old_value_stands_in_for_a_failing_database(self):
        assert self.shop.get("aging?id=1") == 100
        self.table.database.execute("RENAME TABLE queries TO lost")
        wait_until(lambda: self.redis.client.pttl("agingPrice::1") < 3_600_000, "the value to age")
        assert [self.shop.get("aging?id=1"), self.shop.get("aging?id=2")[:6]] == [100, "failed"]
        assert self.shop.metric("cachewarden.reads", cache="agingPrice", source="stale") == 1
        self.table.database.execute("RENAME TABLE lost TO queries")

    def a_slow_put_is_stored(self):
        self.redis.client.set("price::1", "older")
        with stalled(self.shop, self.table, "refresh?id=1&stalls=true") as slow:
            time.sleep(0.1)  # past max-transaction-age
        assert [slow.result(), self.shop.get("plain?id=1"), self.table.queries] == [100, 100, 1]

    def a_stalled_put_stores_nothing_stale(self, *more):
        for method in ["refresh", "refresh-by-result", *more]:
            with stalled(self.shop, self.table, f"{method}?id=1&stalls=true") as slow:
                self.set_price(150)
            assert (slow.result(), self.is_cached()) == (100, False)
            self.set_price(100)
        wait_until(lambda: self.shop.get("refresh-by-result?id=1") == 100 and self.is_cached(), "a quick put")

    def asynchronous_misses_give_back_their_leases(self):
        assert "no such product" in self.shop.get("failing-future?id=1")
        assert [self.shop.get("mono?id=2"), self.shop.get("mono?id=2"), self.table.queries] == [200, 200, 2]
        assert [self.shop.get("flux?id=1"), self.shop.get("flux?id=1"), self.table.queries] == [200, 200, 4]
        assert not self.redis.client.exists("price::1", "price::2")

    def a_rollback_caches_nothing(self):
        assert self.shop.get("reprice?id=1&cents=5").startswith("failed")
        assert not self.is_cached()
        assert self.shop.get("reprice?id=1&cents=100&commits=true") == 100  # no change, and so no delete
        assert self.is_cached()


def check_annotations(new_shop, table, redis, worker, boot, client, own_manager, herds):
    properties = PATIENT | {
        "spring.data.redis.client-type": client,
        "shop.own-manager": str(own_manager).lower(),
        "cachewarden.max-transaction-age": "100ms",  # the second delete's delay
        "cachewarden.caches.agingPrice.ttl": "1ms",
        "cachewarden.caches.agingPrice.stale": "1h",
        "cachewarden.caches.codes.plain": "true",
    }
    cases = Cases(new_shop(boot, properties), table, redis, worker)
    for method in herds:
        cases.run(Cases.five_hundred_readers_cause_one_query, method)
    for method in ["plain", "sync", *(ASYNCHRONOUS if client == "lettuce" else []), *BY_HAND]:
        cases.run(Cases.a_reader_that_stalls_past_the_second_delete_caches_nothing, method)
    cases.run(Cases.a_stale_put_cannot_pass_for_a_later_readers, "get-put")
    cases.run(Cases.a_put_by_hand_cannot_use_up_a_stalled_readers_miss, "get-put")
    cases.run(Cases.puts_by_hand_work_as_stock)
    for eviction in ["evict?id=1", "clear"]:
        cases.run(Cases.an_eviction_revokes_a_lease, eviction)
    cases.run(Cases.an_old_transaction_caches_nothing)
    cases.run(Cases.a_put_revokes_a_lease)
    cases.run(Cases.a_slow_put_is_stored)
    cases.run(Cases.a_stalled_put_stores_nothing_stale)
    cases.run(Cases.a_miss_with_no_put_keeps_no_one_waiting)
    cases.run(Cases.absence_is_springs_own_null)
    cases.run(Cases.an_old_value_stands_in_for_a_failing_database)
    if client == "lettuce":  # Spring has no asynchronous reads on Jedis
        cases.run(Cases.asynchronous_misses_give_back_their_leases)


def test_annotations_run_on_leases(new_shop, table, redis, worker):
    check_annotations(new_shop, table, redis, worker, 4, "lettuce", own_manager=False, herds=[])


@pytest.mark.soak
@pytest.mark.parametrize(
    ("boot", "client", "own_manager"),
    [(3, "lettuce", False), (3, "jedis", True), (4, "lettuce", True), (4, "jedis", False)],
)
def test_torture_annotations(new_shop, table, redis, worker, boot, client, own_manager):
    check_annotations(new_shop, table, redis, worker, boot, client, own_manager, herds=["plain", "sync"])


# One thread's steps, and what another thread does while it stalls.
SEQUENCES = [
    ("get,put,evict,put", None),
    ("their-get,put,evict,put", None),
    ("get,evict,put", None),
    ("get,add,evict,add", None),
    ("get,clear,put", None),
    ("get,clear-other,put", None),
    ("get,clear-other,add", None),
    ("get,stall,put", "store?cache=price&id={}&cents=50"),
    ("get,stall,add", "store?cache=price&id={}&cents=50"),
    ("get,stall,put", "put?id={}&cents=50"),
    ("get,stall,put", "plain?id={}"),
    ("get,stall,put", "throwing?id={}"),
    ("get,stall,get,put", "steps?id={}&steps=evict,add"),
    ("stall,get,put", "probe?cache=other&from={}&count=1"),
    ("get,flood,put", None),
    ("put", None),
    ("get,put", None),
]


@pytest.mark.soak
def test_torture_puts_by_hand_store_what_stock_spring_stores(new_shop, table, redis):
    """On Boot 3, whose stock put returns only once Redis has answered."""

    def outcomes(shop):
        found = {}
        for product, (steps, meanwhile) in enumerate(SEQUENCES, 100):
            path = f"{'transaction' if steps.startswith('stall') else 'steps'}?id={product}&steps={steps}"
            if meanwhile:
                with stalled(shop, table, path) as request:
                    shop.get(meanwhile.format(product))
            answer = request.result() if meanwhile else shop.get(path)
            found[steps, meanwhile] = (answer, redis.raw.get(f"price::{product}"))
        assert redis.client.hlen(LEASES) <= 100_000
        redis.client.flushall()
        with stalled(shop, table, "steps?id=1&steps=get,stall,put") as request:
            redis.client.config_set("maxmemory", 1)
        redis_is_full = str(request.result())[:6]
        redis.client.config_set("maxmemory", 0)
        return found | {"Redis is full": redis_is_full}

    properties = PATIENT | {"cachewarden.max-transaction-age": "1ms"}
    with ThreadPoolExecutor(2) as threads:
        shops = list(threads.map(lambda has_it: new_shop(3, properties, with_starter=has_it), [False, True]))
    stock, ours = map(outcomes, shops)
    assert all(stock[sequence][1] for sequence in SEQUENCES) and stock["Redis is full"] == "failed"
    different = [str(sequence) for sequence in stock if ours[sequence] != stock[sequence]]
    assert not different, "\n".join(different)


@pytest.mark.soak
def test_torture_aspectj_mode(new_shop, table, redis, worker):
    properties = PATIENT | {
        "cachewarden.max-transaction-age": "100ms",
        "cachewarden.caches.agingPrice.ttl": "1ms",
        "cachewarden.caches.agingPrice.stale": "1h",
    }
    shop = new_shop(4, properties, is_woven=True)
    cases = Cases(shop, table, redis, worker)
    for method in ["plain", "sync", "future", "named", "resolved", "resolved-future"]:
        cases.run(Cases.a_reader_that_stalls_past_the_second_delete_caches_nothing, method)
    cases.run(Cases.an_eviction_revokes_a_lease, "evict?id=1")
    cases.run(Cases.a_stalled_put_stores_nothing_stale, "refresh-named", "refresh-resolved")
    assert "no such product" in shop.get("throwing?id=2")
    assert shop.get("sync?id=2") == 200  # with no wait for the miss that is left

    assert shop.get("aging?id=2") == 200
    table.set_price(250, 2)  # no rule deletes this cache's keys
    wait_until(lambda: shop.get("aging?id=2") == 250, "logical expiry")


@pytest.mark.soak
@pytest.mark.parametrize(("boot", "is_woven"), [(3, False), (4, False), (4, True)])
def test_torture_every_kind_of_load_is_capped_while_redis_is_down(new_shop, table, redis, boot, is_woven):
    properties = PATIENT | {"cachewarden.max-loads": 4, "cachewarden.redis.timeout": "1s"}
    shop = new_shop(boot, properties, is_woven=is_woven)
    assert shop.get("plain?id=1") == 100
    redis.kill()
    monos = [] if is_woven else ["mono", "sync-mono"]  # when woven, each calls a cached method and needs two turns
    for method in ["plain", "future", *monos, "named", "get-put"]:
        table.forget_queries()
        with ThreadPoolExecutor(30) as threads, table.stalling():
            answers = threads.map(shop.get, [f"{method}?id=1&stalls=true"] * 30)
            table.wait_stalled(4)
        # A put by hand throws, as it does without the starter.
        assert Counter(str(answer)[:6] for answer in answers) == {"failed" if method == "get-put" else "100": 30}
        assert (table.queries, table.most_concurrent_queries) == (30, 4), method


@pytest.mark.soak
def test_torture_turns_end_and_are_refused(new_shop, table, redis):
    properties = {"cachewarden.max-loads": 1, "cachewarden.load-wait": "0s", "cachewarden.redis.timeout": "200ms"}
    shop = new_shop(4, properties | {"cachewarden.lease": "200ms"})
    redis.kill()
    with stalled(shop, table, "future?id=1&stalls=true") as slow:
        for method in ["future", "mono", "get-put", "plain"]:
            assert "LoadRejectedException" in shop.get(f"{method}?id=2")
    assert slow.result() == 100
    wait_until(lambda: "no such product" in shop.get("failing-future?id=1"), "the future's turn to end")
    wait_until(lambda: shop.get("probe?cache=price&from=1&count=3") == 3, "one turn for a thread's three misses")
    wait_until(lambda: shop.get("future?id=2") == 200, "the turn of a miss with no put to end")


@pytest.mark.soak
@pytest.mark.parametrize("boot", [3, 4])
def test_torture_a_silent_cluster_node_costs_a_few_timeouts(start, new_shop, boot):
    cluster = start(RedisCluster)
    properties = {
        "spring.data.redis.url": None,
        "spring.data.redis.cluster.nodes": cluster.primaries[0].address,
        "cachewarden.redis.timeout": "3s",
        "cachewarden.breaker.failures": 2,
        "cachewarden.breaker.pause": "1h",
    }
    shop = new_shop(boot, properties)
    silent = cluster.owner("price::1")
    other = next(product for product in itertools.count(3) if cluster.owner(f"price::{product}") is not silent)
    assert [shop.get("plain?id=1"), shop.get(f"store?cache=price&id={other}&cents=5")] == [100, None]
    before = silent.calls("mget") + silent.calls("get")
    silent.freeze()
    for method in ["plain", "plain", "future", "sync"] * 3:
        assert [shop.get(f"{method}?id=1"), shop.get(f"{method}?id={other}")] == [100, 5]
    silent.thaw()
    assert silent.calls("mget") + silent.calls("get") - before <= 2


@pytest.mark.soak
@pytest.mark.parametrize("field", ["connectionFactory", "statistics"])
def test_torture_a_spring_without_a_private_field_stops_the_start(tmp_path, field):
    [jar] = installed("java/spring4").glob("spring-data-redis-*.jar")
    constant = len(field).to_bytes(2, "big") + field.encode()
    with zipfile.ZipFile(jar) as archive:
        for name in archive.namelist():
            if "/DefaultRedisCacheWriter" in name:
                path = Path(archive.extract(name, tmp_path))
                path.write_bytes(path.read_bytes().replace(constant, constant[:-1] + b"_"))
    command = [*spring(4, "shop.Shop", patches=[tmp_path]), "--spring.main.web-application-type=none"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode != 0
    assert f"DefaultRedisCacheWriter lacks {field}: upgrade the starter, or set cachewarden.enabled" in result.stdout


@pytest.mark.soak
@pytest.mark.parametrize("boot", [3, 4])
def test_torture_transactions_local_cache_and_outage(new_shop, table, redis, worker, boot):
    properties = PATIENT | {
        "shop.own-manager": "true",
        "cachewarden.max-transaction-age": "1h",
        "cachewarden.max-loads": 4,
        "cachewarden.redis.timeout": "5s",
        "cachewarden.caches.price.local-cache.size": "1MB",
        "cachewarden.caches.price.local-cache.ttl": "1h",
    }
    shop, other = new_shop(boot, properties), new_shop(boot, properties)
    Cases(shop, table, redis, worker).run(Cases.a_rollback_caches_nothing)

    def wait_local(price):
        def is_local():
            before = redis.calls("mget")
            return shop.get("plain?id=1") == price and redis.calls("mget") == before

        wait_until(is_local, f"a local hit of {price}")

    wait_local(100)
    before = redis.calls("get")
    assert [shop.get("future?id=1"), shop.get("mono?id=1"), redis.calls("get")] == [100, 100, before]
    table.set_price(150)
    wait_local(150)
    wait_done(worker, table.database)
    worker.freeze()  # from here on, only the other instance can have told it
    redis.client.persist("cachewarden:broadcast")
    assert other.get("put?id=1&cents=175") == 175
    wait_local(175)
    table.set_price(200)
    assert other.get("clear") is None
    wait_local(200)

    redis.kill()
    table.forget_queries()
    with ThreadPoolExecutor(100) as threads, table.stalling():
        answers = threads.map(shop.get, ["plain?id=2&stalls=true", "sync?id=2&stalls=true"] * 50)
        table.wait_stalled(4)
    assert Counter(answers) == {200: 100}
    assert (table.queries, table.most_concurrent_queries) == (100, 4)


@pytest.mark.soak
def test_torture_writes_to_a_stream(tmp_path_factory, mysql, redis):
    write = {"op": "upsert", "table": "stock", "key": {"sku": 42}, "set": {"name": 'é"/'}, "add": {"sold": 1}}
    keyless = {"op": "update", "table": "stock", "set": {"name": "Tea"}}
    settings = {"redis": {"url": redis.url}, "write_stream": "writes"}
    with Drivers(tmp_path_factory.mktemp) as drivers, drivers.open("spring", mysql, settings, cluster=False) as app:
        assert "needs a key" in app.call("send_writes", messages=[json.dumps(write), json.dumps(keyless)])
        assert app.call("send_writes", messages=[json.dumps(write)]) == "ok"
    assert [json.loads(fields["write"]) for _, fields in redis.client.xrange("writes")] == [write]


@pytest.mark.soak
def test_torture_javas_values_deletes_and_filters(tmp_path_factory, start_worker, mysql, redis, kafka):
    mysql.execute(
        "CREATE TABLE samples (id VARBINARY(2) PRIMARY KEY, plain DATETIME, fine DATETIME(2), zoned DATETIME, day DATE,"
        " clock TIME, weekday TEXT, exact DECIMAL(22, 2), total DECIMAL(6, 2) NOT NULL DEFAULT 0)"
    )
    writes = {"streams": ["writes"], "tables": [{"table": "samples"}], "flush_interval": "5ms"}
    start_worker({"mysql": {"url": mysql.url}, "redis": {"url": redis.url}, "write_behind": writes})
    empty_filter(redis.client)
    deletes = kafka.topic()
    settings = {"redis": {"url": redis.url}, "kafka": {"brokers": kafka.brokers}}
    settings |= {"write_stream": "writes", "delete_topic": deletes}
    with Drivers(tmp_path_factory.mktemp) as drivers, drivers.open("spring", mysql, settings, cluster=False) as app:
        assert app.call("send_samples") == "ok"
        answers = [app.call("fetch", key="p:$id", item=item, filter="products", sql="SELECT 1") for item in (43, 44)]
        assert answers == ["ok loader 1", "absent cache"]
    assert [json.loads(record.value()) for record in kafka.consume(deletes, 1)] == [{"keys": ["one", "two"]}]
    row = "SELECT CONCAT_WS('|', HEX(id), plain, fine, zoned, day, clock, weekday, exact, total) FROM samples"
    wait_until(lambda: mysql.query(row), "the write")
    assert mysql.value(row) == (
        "00FF|2027-01-31 18:30:00|2027-01-31 18:30:00.25|2027-01-31 17:30:00|2027-01-31|18:30:00|SUNDAY|"
        "12345678901234567890.01|1000.00"
    )


@pytest.mark.soak
@pytest.mark.parametrize("client", ["lettuce", "jedis"])
def test_torture_a_sentinel_failover(start, new_shop, table, client):
    sentinel = start(RedisSentinel)
    properties = {
        "spring.data.redis.client-type": client,
        "spring.data.redis.url": None,
        "spring.data.redis.sentinel.master": sentinel.MASTER,
        "spring.data.redis.sentinel.nodes": sentinel.sentinels[0].address,
    }
    shop = new_shop(4, properties)

    def is_cached_on(node, product):
        assert shop.get(f"plain?id={product}") == 100 * product
        return node.client.exists(f"price::{product}")

    wait_until(lambda: is_cached_on(sentinel.primary, 1), "caching to begin")
    promoted = sentinel.fail_over()
    wait_until(lambda: is_cached_on(promoted, 2), "caching on the new primary")


@pytest.mark.soak
def test_torture_a_nested_future_and_put_if_absent(new_shop, redis):
    shop = new_shop(4, PATIENT | {"cachewarden.max-loads": 1, "cachewarden.caches.price.ttl": "10m"})
    assert [shop.get("if-absent?id=2&cents=5"), shop.get("if-absent?id=2&cents=6")] == [None, 5]
    assert 0 < redis.client.ttl("price::2") <= 600
    assert [shop.get("nested-future?id=1"), redis.client.exists("price::1")] == [100, 1]


@pytest.mark.soak
def test_torture_a_method_slower_than_the_lease_and_time_to_idle(new_shop, table, redis):
    shop = new_shop(4, {"cachewarden.lease": "100ms", "shop.time-to-idle": "1h"})
    for seconds, is_cached in [(3, 0), (0.2, 1)]:
        with stalled(shop, table, "plain?id=1&stalls=true") as slow:
            time.sleep(seconds)
        assert (slow.result(), redis.client.exists("price::1")) == (100, is_cached)
    redis.client.expire("price::1", 600)
    assert [shop.get("plain?id=1"), table.queries] == [100, 2]
    assert redis.client.ttl("price::1") > 3000


@pytest.mark.soak
def test_torture_a_redis_that_is_silent_from_the_start(new_shop, redis):
    redis.freeze()
    shop = new_shop(4, {"spring.data.redis.timeout": "1h", "cachewarden.redis.timeout": "200ms"})
    assert [shop.get("plain?id=1") for _ in range(10)] == [100] * 10
    redis.thaw()
    wait_until(lambda: shop.get("plain?id=1") == 100 and redis.client.exists("price::1"), "caching to begin")


@pytest.mark.soak
@pytest.mark.parametrize("boot", [3, 4])
def test_torture_half_the_instances_migrated(new_shop, table, redis, worker, boot):
    old, new = new_shop(boot, {}, with_starter=False), new_shop(boot, {})
    wait_done(worker, table.database)
    for product, price, writer, reader in [
        (1, 100, old, new),
        (2, 200, new, old),
        (8, None, old, new),
        (9, None, new, old),
    ]:
        assert writer.get(f"plain?id={product}") == price
        wait_until(lambda: redis.client.exists(f"price::{product}"), "the put")  # noqa: B023
        assert reader.get(f"sync?id={product}") == price
    assert table.queries == 4

    is_over = threading.Event()

    def ask(shop, seed):
        choose, answers = random.Random(seed).choice, Counter()
        while not is_over.is_set():
            answer = shop.get(f"{choose(['plain', 'sync'] * 5 + ['vetoed', 'evict'])}?id={choose([1, 2, 3, 9])}")
            answers[answer if isinstance(answer, str) else "ok"] += 1
        return answers

    with ThreadPoolExecutor(8) as threads:
        readers = [threads.submit(ask, shop, seed) for seed, shop in enumerate([old, new] * 4)]
        try:
            for price, product in zip(range(1000, 1100), itertools.cycle([1, 2, 3])):
                table.set_price(price, product)
                wait_rise(lambda: redis.calls("get"), 10, "the stock instance's reads")
        finally:
            is_over.set()
    assert [list(reader.result()) for reader in readers] == [["ok"]] * 8
    assert new.metric("cachewarden.reads", source="loader") > 10


@pytest.mark.soak
@pytest.mark.parametrize("boot", [3, 4])
def test_torture_installing_by_the_readme(tmp_path, start, table, mysql, redis, boot):
    """Installs the committed starter into ~/.m2, from a git URL and from its jar, and builds a service on each."""
    readme = (ROOT / "client/java/README.md").read_text()
    from_git, from_jar = re.findall(r"(?ms)^```sh\n(.*?)^```", readme)
    [dependency] = re.findall(r"(?ms)^```xml\n(.*?)^```", readme)
    service = tmp_path / "service"
    shutil.copytree(ROOT / "tests/spring/shop", service / "src/main/java/shop")
    pom = (ROOT / f"scripts/java/spring{boot}.xml").read_text().replace("<packaging>pom</packaging>", "")
    pom = re.sub(
        r"(?s)<dependency>\s*<groupId>(com.github|io.github|redis|org.springframework.kafka).*?</dependency>", "", pom
    )
    (service / "pom.xml").write_text(pom.replace("</dependencies>", dependency + "</dependencies>"))

    def check_service():
        run(["mvn", "-B", "-q", "package", "spring-boot:repackage"], cwd=service)
        jar = service / f"target/spring{boot}-1.jar"
        shop = start(Shop, database=mysql, redis_url=redis.url, boot=boot, properties=PATIENT, jar=jar)
        with stalled(shop, table, "plain?id=1&stalls=true") as request:
            assert redis.client.hkeys(LEASES) == ["price::1"]
        assert [request.result(), redis.client.unlink("price::1")] == [100, 1]
        shop.kill()
        shutil.rmtree(service / "target")
        shutil.rmtree(Path.home() / ".m2/repository/cachewarden/cachewarden-spring-boot-starter")

    run(["sh", "-ec", from_git], cwd=tmp_path, env=os.environ | {"URL": f"file://{ROOT}"})
    check_service()
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(next(tmp_path.glob("cachewarden/client/java/target/*.jar")), tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "cachewarden")
    run(["sh", "-ec", from_jar], cwd=tmp_path / "elsewhere")
    check_service()
