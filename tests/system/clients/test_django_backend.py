"""The Django backend, call by call. Django's own RedisCache is the oracle for all that leases don't change."""

import asyncio
import contextvars
import functools
import gc
import itertools
import json
import os
import random
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.core.cache.backends.redis import RedisCache
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError
from redis import RedisError

import cachewarden
from cachewarden import Overloaded, _misses
from cachewarden.django import Cache
from stack import RedisServer, wait_rise, wait_until
from support.invalidation import anchor
from support.library import empty_filter

KEY = ":1:k"
LEASES = "cachewarden:leases"
NEVER = 3600


@pytest.fixture
def new_cache(redis, request):
    """new_cache(**settings) is a backend that shares nothing with the others but Redis, like another process's."""
    names = iter(range(100))

    def create(location=None, params=None, **settings):
        params = params or {}
        options = params.get("OPTIONS", {}) | {"client_name": f"{id(request)}-{next(names)}"}
        cache = Cache(location or redis.url, params | {"OPTIONS": options, "CACHEWARDEN": settings})
        request.addfinalizer(lambda: cache._site.local and cache._site.local.close())
        return cache

    return create


def elsewhere(function, *arguments):
    """Calls it as an unrelated request would."""
    return contextvars.Context().run(function, *arguments)


def in_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def invalidate(redis, key=KEY):
    redis.client.hdel(LEASES, key)
    redis.client.unlink(key)


class Json:
    dumps = staticmethod(json.dumps)

    def loads(self, text):
        return json.loads(text.removeprefix(" "))  # which fails on bytes


def random_call(choose, values):
    key, value, keys = choose.choice("abcd"), choose.choice(values), choose.sample("abcd", choose.randrange(4))
    timeout = choose.choice([{}, {"timeout": None}, {"timeout": 0}, {"timeout": -1}, {"timeout": 5000.7}])
    version = choose.choice([{}, {}, {}, {"version": 2}])
    calls = [("set", key, value), ("add", key, value), ("get_or_set", key, value), ("touch", key)]
    calls.append(("get_or_set", key, lambda: value))
    calls = [(*call, timeout | version) for call in [*calls, ("set_many", dict.fromkeys(keys, value))]]
    calls += [(name, key, version) for name in ("get", "get", "delete", "has_key", "incr", "decr", "incr_version")]
    calls += [("get_many", keys or ["a"], version), ("delete_many", keys, version), ("get", key, "default", {})]
    return choose.choice(calls * 8 + [("clear", {})])


@pytest.mark.parametrize(
    "style, params",
    [
        ("", {}),
        ("a", {"KEY_PREFIX": "shop", "TIMEOUT": 900, "OPTIONS": {"serializer": Json, "decode_responses": True}}),
    ],
    ids=["blocking", "async with options"],
)
def test_it_answers_and_stores_as_the_stock_backend_does(new_cache, start, redis, style, params):
    other = start(RedisServer)
    ours, stock = new_cache(params=params), RedisCache(other.url, params)
    values = [0, 7, -(2**70), True, None, "", "12", "é", 1.5, {"a": [1]}] + ([] if params else [b"\0", Decimal(1)])
    choose = random.Random(1)

    def outcome(method, arguments, options):
        try:
            return repr(method(*arguments, **options))
        except Exception as error:
            return type(error)

    def stored(server):
        keys = [key for key in server.raw.keys("*") if key != LEASES.encode()]
        return {key: (server.raw.get(key), min(server.raw.ttl(key), 1000) // 1000) for key in keys}

    for step in range(150 if style else 400):
        name, *arguments, options = call = random_call(choose, values)
        method = async_to_sync(getattr(ours, f"a{name}")) if style else getattr(ours, name)
        assert outcome(method, arguments, options) == outcome(getattr(stock, name), arguments, options), (step, call)
        assert stored(redis) == stored(other), (step, call)


@pytest.mark.parametrize("write", ["set", "add"])
@pytest.mark.parametrize(
    "steps",
    [
        "get write delete write",
        "get get write delete write",
        "get delete write",
        "get write write",
        "get clear write",
        "get clear_other write",
        "get flood write",
        "get outlast write",
        "their_set delete get write",
        "get write their_set delete write",
    ],
)
def test_a_write_with_no_rival_is_stored_as_by_the_stock_backend(new_cache, redis, monkeypatch, steps, write):
    monkeypatch.setattr(_misses, "MOST_MISSES", 10)

    def has_no_live_lease():
        seconds, microseconds = redis.client.time()
        return all(int(one.split()[1]) < seconds * 1000 + microseconds // 1000 for one in redis.client.hvals(LEASES))

    def outcome(cache, other):
        redis.client.flushall()
        calls = {
            "get": lambda _: cache.get("k"),
            "write": lambda number: getattr(cache, write)("k", number),
            "delete": lambda _: cache.delete("k"),
            "clear": lambda _: cache.clear(),
            "clear_other": lambda _: other.clear(),
            "flood": lambda _: [cache.get(number) for number in range(30)],
            "outlast": lambda _: wait_until(has_no_live_lease, "the lease to end"),
            "their_set": lambda _: elsewhere(other.set, "k", "theirs"),
        }
        return [calls[step](number) for number, step in enumerate(steps.split())], redis.raw.get(KEY)

    stock = outcome(RedisCache(redis.url, {}), RedisCache(redis.url, {}))
    assert stock[1] and outcome(new_cache(set_within=0.05 if "outlast" in steps else 300), new_cache()) == stock


def test_only_get_or_set_lengthens_a_timeout(new_cache, redis):
    cache = new_cache()
    for number in range(20):
        cache.get_many([f"set{number}", f"add{number}"])
        cache.set(f"set{number}", 1, 1000)
        assert cache.add(f"add{number}", 1, 1000)
        cache.get_or_set(f"load{number}", int, 1000)
    ttls = {key: redis.client.ttl(key) for key in redis.client.keys("*")}
    assert len(ttls) == 60
    assert all(700 < ttl <= (1100 if "load" in key else 1000) for key, ttl in ttls.items())
    assert max(ttls.values()) > 1000


@pytest.mark.parametrize("store", ["set", "add"])
def test_a_revoked_lease_stores_nothing_and_is_used_once(new_cache, redis, store):
    cache = new_cache()
    assert cache.get("k") is None
    invalidate(redis)
    assert not getattr(cache, store)("k", "stale")
    assert not redis.client.exists(KEY)
    getattr(cache, store)("k", "deliberate")
    assert cache.get("k") == "deliberate"


def test_two_layers_that_missed_one_key_are_both_refused(new_cache, redis):
    """As with cache_page under the site-wide middleware."""
    cache = new_cache()
    assert [cache.get("k"), cache.get("k")] == [None, None]
    invalidate(redis)
    for stored in (None, None, "1"):
        cache.set("k", 1)
        assert redis.client.get(KEY) == stored


def test_each_miss_of_a_large_get_many_is_guarded(new_cache, redis):
    cache, keys = new_cache(), [f"k{number}" for number in range(1200)]
    assert cache.get_many(keys) == {}
    invalidate(redis, ":1:k1")
    for key in keys[:3]:
        cache.set(key, 1)
    cache.close()
    assert sorted(redis.client.keys()) == [":1:k0", ":1:k2"]


def test_a_refused_set_leaves_no_other_value_and_spares_the_next_reader(new_cache, redis):
    cache, other = new_cache(), new_cache()
    for theirs, left in [("older", None), ("mine", "mine")]:
        redis.client.flushall()
        cache.get("k")
        RedisCache(redis.url, {}).set("k", theirs)
        cache.set("k", "mine")
        assert RedisCache(redis.url, {}).get("k") == left

    redis.client.flushall()
    cache.get("k")
    invalidate(redis)
    other.get("k")
    cache.set("k", "stale")
    other.set("k", "current")
    assert cache.get("k") == "current"


def test_a_set_after_its_reader_has_moved_on_is_a_plain_one(new_cache, redis):
    cache = new_cache()

    def in_the_next_request():
        cache.close()
        cache.set("k", 1)

    def after_its_own_delete():
        cache.delete("k")
        cache.set("k", 1)

    def after_another_get():
        cache.get("k")
        cache.set("k", 1)

    def after_a_hit():
        redis.client.set(KEY, 0)
        cache.set("k", cache.get("k") + 1)

    for write in (in_the_next_request, after_its_own_delete, after_another_get, after_a_hit):
        redis.client.flushall()
        assert cache.get("k") is None
        invalidate(redis)
        write()
        assert redis.client.get(KEY) == "1", write.__name__


@pytest.mark.soak
def test_torture_a_late_set_is_logged_and_the_next_guard_is_longer(new_cache, redis, caplog):
    cache, clock = new_cache(set_within=0.001), lambda: redis.client.time()[0]
    cache.get("secret")
    wait_rise(clock, 2, "seconds")
    cache.set("secret", "late")
    assert redis.client.unlink(":1:secret")
    assert "set_within" in caplog.text
    assert "secret" not in caplog.text
    cache.get("secret")
    lease_end = int(redis.client.hget(LEASES, ":1:secret").split()[1])
    assert lease_end > 1000 * clock() + 1


def test_a_miss_is_guarded_after_many_more(new_cache, redis):
    cache = new_cache()
    cache.get("k")
    cache.get_many([f"k{number}" for number in range(1100)])
    cache.get("last")
    invalidate(redis)
    cache.set("k", "stale")
    assert not redis.client.exists(KEY)


@pytest.mark.parametrize("store", ["set", "add"])
def test_a_miss_guards_the_writes_of_any_other_thread_or_task(new_cache, redis, store):
    async def here(cache, method, *arguments):
        await getattr(cache, f"a{method}")(*arguments)

    async def in_a_task(*call):
        await asyncio.gather(here(*call))

    async def through_asgiref(cache, method, *arguments):
        await sync_to_async(getattr(cache, method))(*arguments)

    async def in_a_pool(cache, method, *arguments):
        await asyncio.get_running_loop().run_in_executor(None, getattr(cache, method), *arguments)

    async def in_a_new_thread(cache, method, *arguments):
        in_a_thread(getattr(cache, method), *arguments)

    async def run(cache, get, write):
        for is_invalidated in (False, True, False):
            await get(cache, "get", "k")
            if is_invalidated:
                invalidate(redis)
            await write(cache, store, "k", 1)
            assert redis.client.get(KEY) == (None if is_invalidated else "1"), (get, write)
            invalidate(redis)

    ways = (here, in_a_task, through_asgiref, in_a_pool, in_a_new_thread)
    cache = new_cache()
    for get, write in itertools.product(ways, ways):
        cache._site.reset()
        elsewhere(asyncio.run, run(cache, get, write))


@pytest.mark.parametrize("timeout", [60, None])
def test_a_miss_guards_each_of_several_writes_by_others(new_cache, redis, timeout):
    cache = new_cache()
    cache.get("k")
    for value in (1, 2, 3):
        elsewhere(cache.set, "k", value, timeout)
        assert redis.client.get(KEY) == str(value)
    invalidate(redis)
    for _ in range(2):
        elsewhere(cache.set, "k", "stale", timeout)
        assert not redis.client.exists(KEY)
    cache.close()
    elsewhere(cache.set, "k", 4, timeout)
    assert redis.client.get(KEY) == "4"


def test_no_load_in_progress_replaces_a_deliberate_set(new_cache, redis):
    cache, other = new_cache(), new_cache(get_wait=0)
    assert [cache.get("k"), other.get("k")] == [None, None]
    elsewhere(cache.set, "k", 2)
    assert redis.client.get(KEY) == "2"
    for reader in (other, cache):
        reader.set("k", 1)
        assert redis.client.get(KEY) != "1"


def test_a_counter_that_another_reader_missed_can_be_added_again_once_it_expires(new_cache, redis):
    cache = new_cache()
    elsewhere(cache.get, "k")
    assert cache.add("k", 0, 1)
    wait_until(lambda: not redis.client.exists(KEY), "the expiry")
    assert cache.add("k", 0)


@pytest.mark.parametrize("threads", [1, 3])
def test_gets_and_sets_in_any_order_through_a_pool_store_nothing_stale(new_cache, redis, threads):
    cache, choose = new_cache(get_wait=0), random.Random(threads)
    row, loaded, cached = 0, [], set()
    with ThreadPoolExecutor(threads) as pool:
        for step in range(600):
            action = choose.choice(["get", "get", "set", "set", "set", "change"])
            if action == "change":
                row += 1
                invalidate(redis)
            elif action == "get" and pool.submit(cache.get, "k").result() is None:
                loaded.append(row)
            elif action == "set" and loaded:
                pool.submit(cache.set, "k", loaded.pop(choose.randrange(len(loaded)))).result()
            assert (value := redis.client.get(KEY)) in (None, str(row)), step
            cached.add(value)
    assert len(cached) > row / 5


@pytest.mark.parametrize("asgi", [False, True], ids=["wsgi", "asgi"])
def test_a_request_ends_its_tasks_misses_but_for_revoked_ones(new_cache, redis, monkeypatch, asgi):
    monkeypatch.setattr(_misses, "AFTER_REQUEST", NEVER)
    cache = new_cache()

    async def view():
        await asyncio.gather(cache.aget("k"), cache.aget("revoked"))
        invalidate(redis, ":1:revoked")

    async def asgi_request():
        async with ThreadSensitiveContext():
            await asyncio.create_task(view())
            await sync_to_async(cache.close)()

    def wsgi_request():
        _misses.begin_request()
        async_to_sync(view)()
        cache.close()

    elsewhere(lambda: asyncio.run(asgi_request()) if asgi else wsgi_request())
    assert redis.client.keys() == []
    invalidate(redis)
    in_a_thread(cache.set_many, {"k": 1, "revoked": 1})
    assert redis.client.keys() == [KEY]
    in_a_thread(cache.set, "revoked", 2)
    assert redis.client.get(":1:revoked") == "2"


def test_a_set_in_a_request_ignores_the_misses_of_other_requests_alone(new_cache, redis):
    cache = new_cache()

    def in_a_request(method, *arguments):
        _misses.begin_request()
        method(*arguments)

    elsewhere(in_a_request, cache.get, "k")
    in_a_thread(cache.get, "pooled")
    invalidate(redis)
    invalidate(redis, ":1:pooled")
    elsewhere(in_a_request, cache.set_many, {"k": 1, "pooled": 1})
    assert redis.client.keys(":1:*") == [KEY]


def test_the_misses_that_a_process_remembers_are_bounded(new_cache, monkeypatch):
    monkeypatch.setattr(_misses, "MOST_MISSES", 10)
    cache = new_cache()
    for number in range(50):
        cache.get(number)
    assert len(cache._site.misses._by_age) == len(cache._site.misses.reader().misses) == 11


def test_a_plain_key_is_stored_after_an_invalidation(new_cache, redis):
    cache = new_cache(prefixes={"code:": {"plain": True}})
    for name in ("code:", "throttle_", "django.contrib.sessions.cache"):
        assert cache.get_many([f"{name}{number}" for number in range(1, 5)]) == {}
        redis.client.unlink(LEASES)
        cache.set(f"{name}1", 1)
        cache.set_many({f"{name}2": 1, "k": 1})
        cache.add(f"{name}3", 1)
        cache.get_or_set(f"{name}4", 1)
        assert len(redis.client.keys(f":1:{name}*")) == 4


@pytest.mark.parametrize("store", ["aset", "aadd"])
def test_a_child_task_leaves_its_parent_guarded(new_cache, redis, store):
    cache = new_cache()

    async def run():
        await cache.aget("k")
        await asyncio.create_task(getattr(cache, store)("k", 1))
        assert redis.client.get(KEY) == "1"
        await asyncio.create_task(cache.aset("k", 2))
        assert redis.client.get(KEY) == "2"
        invalidate(redis)
        await cache.aset("k", "stale")
        assert not redis.client.exists(KEY)
        await cache.aset("k", 3)
        assert redis.client.get(KEY) == "3"

    elsewhere(asyncio.run, run())


def test_open_misses_keep_no_event_loop_alive(new_cache):
    cache = new_cache()

    async def run():
        await asyncio.gather(cache.aget("k"))
        return weakref.ref(asyncio.get_running_loop())

    loop = elsewhere(asyncio.run, run())
    gc.collect()
    assert loop() is None


def test_the_last_of_several_writers_wins_until_an_invalidation(new_cache, redis):
    first, second, adder, stalled = writers = [new_cache(get_wait=0) for _ in range(4)]
    assert [writer.get("k") for writer in writers] == [None] * 4
    first.set("k", 1)
    second.set("k", 2, 60)
    assert not adder.add("k", 3)
    assert (redis.client.get(KEY), 0 < redis.client.ttl(KEY) <= 60) == ("2", True)
    invalidate(redis)
    stalled.set("k", 4)
    assert not redis.client.exists(KEY)

    assert [first.get("k"), second.get("k")] == [None, None]
    first.set("k", 5)
    redis.client.delete(KEY)  # as RedisCache does
    assert first.get("k") is None
    first.set("k", 6)
    assert redis.client.get(KEY) == "6"


def test_a_reader_that_gives_up_costs_no_other_its_set(new_cache, redis):
    reader, writer = new_cache(get_wait=NEVER), new_cache(get_wait=0)
    assert [reader.get("k"), writer.get("k")] == [None, None]
    reader.close()
    writer.set("k", 1, None)
    assert redis.client.get(KEY) == "1"


def test_plain_keys_and_constant_defaults_take_no_lease(new_cache, redis):
    cache = new_cache(prefixes={"code:": {"plain": True}})
    for name in ("code:1", "throttle_user_1", "django.contrib.sessions.cacheabc"):
        assert (cache.get(name), cache.get_many([name])) == (None, {})
        assert not redis.client.exists(LEASES)
        cache.set(name, 1)
        assert cache.get_many([name]) == {name: 1}
    scripts = redis.calls("time")
    assert (cache.get_or_set("count", 0, 60), cache.incr("count"), redis.calls("time")) == (0, 1, scripts)

    for name in ("k", "django.contrib.sessions.cached_dbabc"):
        loaded = cache.get(name, "stale")
        invalidate(redis, f":1:{name}")
        assert cache.get_or_set(name, loaded) == "stale"
        assert not redis.client.exists(f":1:{name}")

    redis.kill()
    cache.set("throttle_user_1", cache.get("throttle_user_1", 0) + 1)
    assert cache.get_or_set("count", 0) == 0


def test_logical_expiry_serves_the_old_value_during_a_load_and_when_it_fails(new_cache, redis):
    cache = new_cache(prefixes={"k": {"stale": 5000}}, lease=NEVER)
    assert [cache.get_or_set("k", lambda: 1, 1000), cache.get_or_set("k", lambda: 2, 1000)] == [1, 1]
    assert redis.client.ttl(KEY) > 5000
    redis.client.expire(KEY, 4000)
    assert cache.get_or_set("k", lambda: 1 / 0, 1000) == 1
    assert cache.get_or_set("k", lambda: elsewhere(cache.get_or_set, "k", lambda: 9) + 1, 1000) == 2
    assert (redis.client.get(KEY), redis.client.ttl(KEY) > 5000) == ("2", True)
    redis.client.expire(KEY, 4000)
    assert cache.get_or_set("k", lambda: invalidate(redis) or 3, 1000) == 3
    assert redis.client.keys() == []


@pytest.mark.parametrize("read", ["get", "get_many", "get_or_set"])
def test_a_local_cache_hides_no_logical_expiry(new_cache, redis, read):
    cache = new_cache(prefixes={"k": {"stale": 5000}}, local_cache={"size": 1 << 20, "ttl": NEVER, "max_lag": NEVER})
    anchor(redis.client)
    redis.client.set(":1:k-fresh", 1, ex=9000)
    wait_until(lambda: is_local_hit(cache, redis, "k-fresh"), "a local hit")
    redis.client.set(KEY, 1, ex=4000)
    getattr(cache, read)(*{"get": ["k"], "get_many": [["k"]], "get_or_set": ["k", lambda: 1 / 0]}[read])
    assert cache.get_or_set("k", lambda: 2, 1000) == 2


def is_local_hit(cache, redis, name):
    before = redis.calls("mget")
    return cache.get(name) is not None and redis.calls("mget") == before


def test_a_reload_reaches_the_local_caches(new_cache, redis):
    reader = new_cache(local_cache={"size": 1 << 20, "ttl": NEVER, "max_lag": NEVER})
    anchor(redis.client)
    redis.client.set(KEY, 1, ex=4000)
    wait_until(lambda: is_local_hit(reader, redis, "k"), "a local hit")
    assert new_cache(prefixes={"k": {"stale": 5000}}).get_or_set("k", lambda: 2, 1000) == 2
    wait_until(lambda: reader.get("k") == 2, "the broadcast", timeout=20)


@pytest.mark.parametrize("store", ["set", "add"])
def test_a_plain_key_is_written_after_a_failed_get(new_cache, redis, proxy, store):
    link = proxy(redis.port)
    cache = new_cache(redis.url_for(port=link.port), prefixes={"k": {"plain": True}})
    link.cut()
    assert cache.get("k") is None
    link.restore()
    assert getattr(cache, store)("k", 1) is not False
    assert redis.client.get(KEY) == "1"

    link.cut()
    assert cache.get("k") is None
    assert not getattr(cache, store)("k", 2)
    link.restore()
    assert cache.get("k") == (None if store == "set" else 1)


def test_an_open_breaker_keeps_writes_from_redis_and_a_failed_set_leaves_no_older_value(new_cache, redis, proxy):
    link = proxy(redis.port)
    cache = new_cache(redis.url_for(port=link.port), breaker={"failures": 1, "pause": NEVER})
    cache.set_many({"k": 1, "throttle_unread": 1})
    link.cut()
    assert cache.get("throttle_1") is None
    link.restore()
    cache.set("throttle_1", 2)
    for name, *arguments in [("set", 2), ("add", 2), ("incr",), ("touch",), ("has_key",)]:
        for key in ("k", "throttle_unread"):
            with pytest.raises(RedisError, match="paused"):
                getattr(cache, name)(key, *arguments)
    assert redis.client.mget(KEY, ":1:throttle_unread", ":1:throttle_1") == ["1", "1", None]
    cache.delete("other")  # which is always tried, and closes the breaker
    assert cache.get_many(["k", "throttle_unread"]) == {"throttle_unread": 1}


def test_a_filter_and_the_breaker_keep_loads_from_the_database(new_cache, redis):
    prefixes = {"product:": {"filter": "products"}, "k": {}}
    cache = new_cache(prefixes=prefixes, breaker={"failures": 2, "pause": NEVER})
    empty_filter(redis.client)
    cachewarden.Cache(redis.raw).filter_add("products", 7)
    assert [cache.get_or_set(f"product:{id_}", lambda: 1) for id_ in (7, 8)] == [1, None]

    def fail(error):
        raise error

    for error in [LookupError] * 3 + [OperationalError] * 2:
        with pytest.raises(error):
            cache.get_or_set("k", functools.partial(fail, error))
    with pytest.raises(Overloaded):
        cache.get_or_set("k", int)
    assert [cache.get_or_set("product:7", int), cache.get_or_set("other", int)] == [1, 0]


def test_a_lock_taken_after_an_outage_stays(new_cache, redis, proxy):
    link = proxy(redis.port)
    cache = new_cache(redis.url_for(port=link.port), breaker={"failures": 0})
    link.cut()
    cache.set("k", cache.get("k", 1))
    link.restore()
    assert cache.add("k", 2)
    assert cache.get("k") == 2


def test_a_blocking_get_on_an_event_loop_never_waits(new_cache):
    holder, cache = new_cache(get_wait=NEVER), new_cache(get_wait=NEVER)
    elsewhere(holder.get, "k")

    async def view():
        assert cache.get("k") is None
        cache.set("k", 1)

    asyncio.run(view())
    assert holder.get("k") == 1


def test_a_forked_child_has_its_own_leases_and_local_cache(new_cache, redis):
    anchor(redis.client)
    sources = []
    cache = new_cache(local_cache={"size": 1 << 20, "max_lag": NEVER}, on_read=lambda _, source: sources.append(source))
    cache.set("local", 1)
    wait_until(lambda: cache.get("local") and sources[-1] == "local", "a local hit")
    cache.get("k")
    invalidate(redis)
    if (child := os.fork()) == 0:
        status = 1
        try:
            cache.set("k", 1)
            wait_until(lambda: cache.get("local") and sources[-1] == "local", "a local hit")
            redis.client.set("ready", 1)
            wait_until(lambda: cache.get("local") == 2, "the broadcast", timeout=30)
            status = 0
        finally:
            os._exit(status)
    wait_until(lambda: redis.client.get("ready"), "the child")
    cache.set("local", 2)
    assert (os.waitpid(child, 0)[1], redis.client.get(KEY)) == (0, "1")


def test_a_get_that_no_set_follows_holds_others_for_get_wait_at_most(new_cache, redis):
    elsewhere(new_cache(get_wait=0.05, set_within=NEVER).get, "k")
    assert new_cache(lease=NEVER).get_or_set("k", lambda: 1) == 1
    assert redis.client.get(KEY) == "1"


def test_readers_learn_not_to_wait_for_a_key_that_is_never_set(new_cache, redis):
    cache = new_cache(get_wait=NEVER, set_within=NEVER)
    cache.get("k")
    cache.close()
    assert [elsewhere(cache.get, "k") for _ in range(3)] == [None] * 3

    cache.get("k")  # they are still guarded
    invalidate(redis)
    cache.set("k", "stale")
    assert not redis.client.exists(KEY)


def test_a_load_that_outlasts_every_wait_is_cached_by_whoever_ends_first(new_cache, redis):
    slow, later = new_cache(get_wait=0.01, lease=0.01), new_cache(get_wait=0.01, lease=0.01)
    for first, second in [(slow, later), (later, slow)]:
        redis.client.flushall()
        assert [slow.get("k"), later.get("k")] == [None, None]
        first.set("k", 1)
        assert redis.client.get(KEY) == "1"
        second.set("k", 1)
        assert redis.client.get(KEY) == "1"


def test_a_waiter_takes_over_from_a_failing_get_or_set(new_cache, redis):
    cache, may_fail, loads = new_cache(lease=NEVER, set_within=NEVER), threading.Event(), []

    def fail():
        may_fail.wait()
        raise LookupError

    with ThreadPoolExecutor(11) as threads:
        failing = threads.submit(cache.get_or_set, "k", fail)
        wait_until(lambda: redis.client.hlen(LEASES) == 2, "the first reader's leases")
        waiters = [threads.submit(cache.get_or_set, "k", lambda: loads.append(1) or 5) for _ in range(10)]
        wait_rise(lambda: redis.calls("time"), 10, "polls")
        may_fail.set()
    assert isinstance(failing.exception(), LookupError)
    assert ([waiter.result() for waiter in waiters], loads) == ([5] * 10, [1])


def test_a_set_that_redis_missed_leaves_no_older_value(new_cache, redis, proxy):
    link = proxy(redis.port)
    cache = new_cache(redis.url_for(port=link.port), breaker={"failures": 0})
    cache.set("k", "older")
    link.cut()
    assert cache.get("k") is None
    cache.set("k", "newer")
    with pytest.raises(Exception, match="Connection|Error"):
        cache.set("unread", 1)
    link.restore()
    assert cache.get("k") is None


def test_threads_may_delete_what_a_failed_set_left_at_the_same_time(new_cache, redis, proxy):
    link = proxy(redis.port)
    cache = new_cache(redis.url_for(port=link.port), breaker={"failures": 0})
    with ThreadPoolExecutor(8) as threads:
        for _ in range(20):
            cache.set_many({"k": "older", "other": 1})
            link.cut()
            with pytest.raises(RedisError):
                cache.set("k", "newer")
            link.restore()
            assert list(threads.map(cache.get, ["other"] * 8)) == [1] * 8
            assert not redis.client.exists(KEY)


def test_with_redis_down_a_get_counts_against_the_cap_until_its_set_or_the_lease(new_cache, redis):
    cache, forgetful = (
        new_cache(max_loads=1, load_wait=0, lease=NEVER),
        new_cache(max_loads=1, lease=0.05, load_wait=60),
    )
    redis.kill()
    assert [cache.get("a"), cache.get("b")] == [None, None]
    cache.set("a", 1)
    with pytest.raises(Overloaded):
        elsewhere(cache.get, "c")
    cache.set("b", 1)
    assert elsewhere(cache.get, "c") is None
    assert [elsewhere(forgetful.get, "c") for _ in range(3)] == [None] * 3


def test_with_redis_down_a_call_copies_no_earlier_misses(new_cache, redis):
    cache, keys = new_cache(breaker={"failures": 1, "pause": NEVER}), [f"k{number}" for number in range(10_000)]
    redis.kill()
    cache.get_many(keys)
    tracemalloc.start()
    try:
        cache.set("k", cache.get("k", 1))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        cache.close()
    assert peak < 16 * len(keys)


def test_hits_come_from_replicas_and_leases_from_the_primary(new_cache, start, redis):
    replica = start(RedisServer)  # that never catches up
    replica.client.set(":1:there", 1)
    cache = new_cache(f"{redis.url},{replica.url}")
    assert [cache.get("there"), cache.get_or_set("k", lambda: 2), cache.get("k")] == [1, 2, 2]
    assert (redis.client.keys(), replica.client.keys()) == ([KEY], [":1:there"])
    replica.kill()
    assert cache.get("k") == 2


@pytest.mark.soak
def test_torture_every_kind_of_write_reaches_the_local_caches(new_cache, redis):
    sources, local = [], {"size": 1 << 20, "ttl": NEVER, "max_lag": NEVER}
    reader, writer = new_cache(local_cache=local, on_read=lambda _, source: sources.append(source)), new_cache()
    anchor(redis.client)

    def read():
        value = reader.get("k")
        reader.close()
        return value

    writes = {
        "set": (lambda: writer.set("k", 2), 2),
        "set_many": (lambda: writer.set_many({"k": 2}), 2),
        "incr": (lambda: writer.incr("k"), 2),
        "delete": (lambda: writer.delete("k"), None),
        "touch": (lambda: writer.touch("k", 0), None),
        "expiry": (lambda: writer.touch("k", 1), None),
        "clear": (writer.clear, None),
    }
    quick = new_cache(local_cache=local)  # without on_read, it takes a shorter way
    writer.set("k", [1])

    def is_local():
        before = redis.calls("mget")
        return quick.get("k") == [1] and redis.calls("mget") == before

    wait_until(is_local, "a local hit")
    quick.set("k", 3)
    assert quick.get_or_set("k", 4) == 3

    for name, (write, expected) in writes.items():
        writer.set("k", 1, None)
        wait_until(lambda: read() == 1 and sources[-1] == "local", "a local hit")
        write()
        wait_until(lambda: read() == expected, f"the news of {name}")  # noqa: B023


@pytest.mark.parametrize(
    "settings, message",
    [({"ttl": 1}, "unknown setting 'ttl'"), ({"lease": "5s"}, "lease must be a number"), ({"local_cache": {}}, "size")],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        Cache("redis://127.0.0.1:1", {"CACHEWARDEN": settings})
