"""The Django backend in a real site, under WSGI and ASGI. MySQL counts the queries that reach it."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import wait_rise, wait_until
from support import debezium_event
from support.django_server import OURS, STOCK, DjangoServer, answer
from support.library import PriceTable

VIEWS = ["get_or_set", "get_then_set", "aget_then_aset", "pooled", "gathered", "many", "fragment", "page"]
BROKEN = "SELECT price FROM no_such_table"
# Long enough that a loaded machine changes no outcome.
PATIENT = {"get_wait": 300, "lease": 300, "load_wait": 300}
RULE = {
    "keys": [":1:product:{id}", ":1:template.cache.price.{'{id}:'|md5}"],
    "prefixes": [":1:views.decorators.cache."],
}


@pytest.fixture
def shop(mysql):
    return PriceTable(mysql)


@pytest.fixture
def site(start, shop, redis):
    def run(backend=OURS, asgi=False, **settings):
        cache = {"BACKEND": backend, "LOCATION": redis.url, "CACHEWARDEN": PATIENT | settings}
        return start(DjangoServer, database=shop.database, cache=cache, asgi=asgi)

    return run


@pytest.fixture
def change(invalidator, shop, kafka):
    """change(price) commits it, and waits for the worker's two deletes."""
    events, _ = invalidator(rule=RULE)

    def run(price, products=(1,)):
        for product in products:
            shop.set_price(price, product)
            kafka.produce(events, debezium_event("shop.products", before={"id": product}, after={"id": product}))
        kafka.wait_committed("invalidate", events)

    return run


def check_one_query(sites, shop, redis, view, readers):
    redis.client.flushall()
    shop.forget_queries()
    plain_reads = lambda: redis.calls("get") + redis.calls("mget") - redis.calls("time")  # noqa: E731
    before = plain_reads()
    with shop.stalling():
        requests = [sites[number % len(sites)].begin(view, sql=shop.load(stalls=True)) for number in range(readers)]
        wait_until(lambda: plain_reads() >= before + readers, "every reader to miss")
    assert (view, Counter(map(answer, requests)), shop.queries) == (view, {"100": readers}, 1)


def test_readers_of_an_expired_entry_cause_one_query(site, shop, redis):
    sites = [site(), site(asgi=True)]
    for view in VIEWS:
        check_one_query(sites, shop, redis, view, 20)


@pytest.mark.soak
def test_torture_five_hundred_readers_in_every_way(site, shop, redis):
    sites = [site(), site(asgi=True)]
    for view in VIEWS:
        check_one_query(sites, shop, redis, view, 500)


def test_a_reader_that_stalls_past_the_second_delete_caches_nothing(site, change, shop, redis):
    ours = site()
    readers = dict(enumerate([(site(STOCK), "get_then_set"), *((ours, view) for view in VIEWS)], 10))
    for product in readers:
        shop.set_price(100, product)
    with shop.stalling():
        slow = [server.begin(view, id_, shop.load(id_, stalls=True)) for id_, (server, view) in readers.items()]
        shop.wait_stalled(len(readers))
        change(150, readers)
    assert {answer(request) for request in slow} == {"100"}
    assert redis.client.keys(":1:[ptv]*") == [":1:product:10"]
    # Django's own backend shows that the stall is a real one.
    assert [server.get(view, id_) for id_, (server, view) in readers.items()] == ["100"] + ["150"] * len(VIEWS)


@pytest.mark.parametrize("asgi", [False, True], ids=["wsgi", "asgi"])
def test_a_request_that_stores_nothing_keeps_no_one_waiting(site, shop, redis, asgi):
    server = site(asgi=asgi)
    for product, view in enumerate(["get_only", "aget_only", *VIEWS[:3], "gathered", "page"]):
        assert server.get(view, product, BROKEN) in ("missing", "status 500")
        wait_until(lambda: not redis.client.keys(), f"{view} to give up its leases")


@pytest.mark.soak
def test_torture_with_redis_stopped_the_database_sees_no_more_than_the_cap(site, shop, redis):
    server = site(max_loads=4)
    redis.kill()
    with shop.stalling():
        views = itertools.islice(itertools.cycle(VIEWS), 60)
        requests = [server.begin(view, sql=shop.load(seconds=0.01, stalls=True)) for view in views]
        shop.wait_stalled(4)
    assert Counter(map(answer, requests)) == {"100": 60}
    assert (shop.queries, shop.most_concurrent_queries) == (60, 4)

    redis.start()
    wait_until(lambda: server.get("get_then_set") == server.get("get_only") == "100", "caching to resume")


@pytest.mark.soak
def test_torture_half_the_instances_migrated(site, change, shop):
    changes = 60
    servers = [site(), site(STOCK), site(asgi=True), site(STOCK)]
    for view, (filler, reader) in zip(VIEWS[-3:], itertools.cycle([servers[:2], servers[1::-1]]), strict=False):
        assert [filler.get(view, 2), reader.get(view, 2, BROKEN)] == ["200", "200"]
    answers, is_over = [], threading.Event()

    def read():
        while not is_over.is_set():
            answers.append(random.choice(servers).get(random.choice(VIEWS), sql=shop.load(seconds=0.01)))

    with ThreadPoolExecutor(8) as threads:
        readers = [threads.submit(read) for _ in range(8)]
        try:
            for price in range(101, 101 + changes):
                change(price)
                wait_rise(lambda: len(answers), 50, "answers")
        finally:
            is_over.set()
    assert [reader.result() for reader in readers] == [None] * 8
    assert set(answers) <= set(map(str, range(100, 101 + changes)))
    change(999)
    assert {server.get(view) for server in servers for view in VIEWS} == {"999"}
    assert not any("Traceback" in server.log or "failed" in server.log for server in servers)
