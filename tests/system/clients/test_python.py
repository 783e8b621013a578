"""What the Python package has beyond the protocol's cases, and its packaging."""

import asyncio
import json
import re
import shlex
import shutil
import sys
import tarfile
import zipfile
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest
import redis.asyncio as redis_asyncio
from redis import RedisError, Sentinel

from cachewarden import FOREVER, AsyncCache, Breaker, Cache, Entry, LocalCache, Overloaded, SendFailed, Settings
from stack import RedisCluster, RedisSentinel, wait_until
from stack.paths import ROOT
from stack.process import run
from support.invalidation import anchor
from support.library import empty_filter

PACKAGE = ROOT / "client/python"
SCRIPTS = {path.name: path.read_bytes() for path in (ROOT / "client/scripts").glob("*.lua")}


def fail(*_):
    raise LookupError("the database is down")


def test_the_decorator_fills_its_templates_from_the_arguments(redis):
    cache, calls = Cache(redis.raw), []

    @cache.cached("list:{category}:{page}", tags=["category:{category}"], filter="products", item="{category}")
    def listing(category, page=1):
        calls.append(page)
        return [category, page]

    assert [listing(7), listing(category=7, page=1), listing(7, 2)] == [[7, 1], [7, 1], [7, 2]]
    assert redis.client.get(f"list:7:1@{redis.client.get('cachewarden:tag:category:7')}") == "[7, 1]"
    cache.invalidate(tags=["category:7"])
    assert (listing(7), calls) == ([7, 1], [1, 2, 1])
    empty_filter(redis.client)
    assert listing(8) is None
    cache.filter_add("products", 8)
    assert listing(8) == [8, 1]


def test_each_answer_names_its_source(redis):
    sources = []
    cache = Cache(
        redis.raw, Settings(on_read=lambda *read: sources.append(read), breaker=Breaker(failures=2, pause=3600))
    )
    assert [cache.fetch("a", lambda: 1, ttl=FOREVER), cache.fetch("a", fail), redis.client.ttl("a")] == [1, 1, -1]
    with pytest.raises(LookupError):
        cache.fetch("b", fail)
    assert cache.fetch_many({1: "a", 2: "b"}, fail, fallback=0) == {1: 1, 2: 0}
    with pytest.raises(Overloaded):
        cache.fetch("b", lambda: 2)
    assert sources == [("a", "loader"), ("a", "redis"), ("a", "redis"), ("b", "fallback")]
    assert redis.client.keys() == ["a"]


def test_copies_are_filled_apart_and_invalidated_together(redis):
    cache, entry = Cache(redis.raw), Entry("hot", copies=3)
    wait_until(lambda: cache.fetch(entry, lambda: 1) and redis.client.dbsize() == 3, "every copy", interval=0)
    assert sorted(redis.client.keys()) == ["hot#0", "hot#1", "hot#2"]
    cache.invalidate(entry)
    assert redis.client.keys() == []


def test_a_loader_may_fetch_within_its_own_turn_and_a_bad_value_frees_the_lease(redis):
    cache = Cache(redis.raw, Settings(max_loads=1, load_wait=0))
    assert cache.fetch("outer", lambda: cache.fetch("inner", lambda: 1) + 1) == 2
    with pytest.raises(TypeError, match="JSON"):
        cache.fetch("bad", object)
    assert sorted(redis.client.keys()) == ["inner", "outer"]


def test_a_loader_of_many_does_not_wait_for_its_own_lease(redis):
    cache, before = Cache(redis.raw), redis.calls("time")
    loaded = cache.fetch_many({1: "a", 2: "b"}, lambda _: {1: cache.fetch("b", lambda: 2) - 1, 2: 2})
    assert (loaded, redis.client.mget("a", "b")) == ({1: 1, 2: 2}, ["1", "2"])
    assert redis.calls("time") - before == 5  # three of get.lua, and two fills


def test_a_cancelled_task_gives_up_its_lease_and_its_turn(redis):
    async def scenario():
        async with redis_asyncio.Redis.from_url(redis.url) as client:
            cache, started = AsyncCache(client, Settings(max_loads=1, lease=3600, load_wait=60)), asyncio.Event()

            @cache.cached("product:{id}")
            async def price(id, stalls=False):
                started.set()
                await asyncio.sleep(3600 * stalls)
                return 100

            stalled = asyncio.create_task(price(1, stalls=True))
            await started.wait()
            stalled.cancel()
            return await price(1)

    assert asyncio.run(scenario()) == 100
    assert redis.client.keys() == ["product:1"]


def test_five_hundred_tasks_share_one_load_and_a_small_pool(redis):
    anchor(redis.client)
    sources = []
    local_cache, on_read = LocalCache(size=1 << 20, max_lag=3600), lambda _, source: sources.append(source)

    async def scenario():
        async with (
            redis_asyncio.Redis.from_url(redis.url, max_connections=10) as client,
            AsyncCache(client, Settings(lease=3600, local_cache=local_cache, on_read=on_read)) as cache,
        ):
            values = await asyncio.gather(*(cache.fetch("a", lambda: asyncio.sleep(0.01, 1)) for _ in range(500)))
            assert (values, sources.count("loader"), sources.count("bypass")) == ([1] * 500, 1, 0)
            while sources[-1] != "local":
                await cache.fetch("a", fail)
            Cache(redis.raw).invalidate("a")
            while await cache.fetch("a", lambda: asyncio.sleep(0, 2)) != 2:
                await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(scenario(), 50))


def test_the_local_cache_keeps_to_its_size_and_shares_no_object(redis):
    anchor(redis.client)
    sources = []
    settings = Settings(local_cache=LocalCache(size=20_000, max_lag=3600), on_read=lambda _, one: sources.append(one))
    with Cache(redis.raw, settings) as cache:
        wait_until(lambda: cache.fetch("first", lambda: [1]) and sources[-1] == "local", "a local hit")
        cache.fetch("first", fail).append(2)
        assert cache.fetch("first", fail) == [1]
        for number in range(20):
            cache.fetch(f"other{number}", lambda: "x" * 1000)
        assert [cache.fetch("other19", fail) and sources[-1], cache.fetch("first", fail) and sources[-1]] == [
            "local",
            "redis",
        ]


@pytest.mark.soak
def test_torture_a_sentinel_failover_and_a_dead_shard(start):
    sentinel, sources = start(RedisSentinel), []
    settings = Settings(on_read=lambda _, source: sources.append(source))
    watchers = Sentinel([("127.0.0.1", node.port) for node in sentinel.sentinels])
    with closing(watchers.master_for(sentinel.MASTER)) as client:
        cache = Cache(client, settings)
        assert cache.fetch("a", lambda: 1) == 1
        promoted = sentinel.fail_over()
        wait_until(lambda: cache.fetch("b", lambda: 2) == 2 and promoted.client.get("b") == "2", "a fill")

    cluster = start(RedisCluster)
    with closing(cluster.connect()) as client:
        cache, keys = Cache(client, settings), {id_: f"product:{id_}" for id_ in range(30)}
        cache.fetch_many(keys, lambda ids: dict.fromkeys(ids, "old"))
        dead = cluster.owner("product:0")
        expected = {id_: "new" if cluster.owner(key) is dead else "old" for id_, key in keys.items()}
        dead.kill()
        for _ in range(8):
            assert cache.fetch_many(keys, lambda ids: dict.fromkeys(ids, "new")) == expected


@pytest.mark.soak
def test_torture_writes_to_a_stream_and_sends_that_fail(redis, kafka, proxy):
    cache = Cache(redis.raw, Settings(write_stream="writes"))
    row = {"op": "insert", "table": "t", "set": {"a": Decimal("1E+3"), "b": b"\xff", "c": date(2027, 1, 31)}}
    with pytest.raises(ValueError, match='message 2: "key"'):
        cache.send_writes(row, {"op": "update", "table": "t"})
    cache.send_writes(row)
    ((_, fields),) = redis.client.xrange("writes")
    assert json.loads(fields["write"])["set"] == {"a": "1000", "b": {"hex": "ff"}, "c": "2027-01-31"}

    topic = kafka.topic()
    told = Cache(redis.raw, Settings(kafka={"bootstrap.servers": kafka.brokers}, delete_topic=topic, send_timeout=60))
    silent = proxy(redis.port)
    silent.blackhole()
    cut_off = Settings(kafka={"bootstrap.servers": f"127.0.0.1:{silent.port}"}, delete_topic=topic, send_timeout=0.1)
    with pytest.raises(SendFailed, match=topic):
        Cache(redis.raw, cut_off).send_delete({"prefixes": ["search:"]})
    redis.kill()
    with pytest.raises(RedisError):
        cache.invalidate("a")
    told.invalidate("a", tags=["b"])
    assert [json.loads(record.value()) for record in kafka.consume(topic, 1)] == [{"tags": ["b"], "keys": ["a"]}]


def test_mistakes_are_named(redis):
    cache = Cache(redis.raw)
    for mistake, message in [
        (lambda: Cache(redis.client), "decode_responses"),
        (lambda: AsyncCache(redis.raw), "redis.asyncio"),
        (lambda: Settings(lease=0), "lease must be"),
        (lambda: Settings(delete_topic="t"), "need the setting kafka"),
        (lambda: cache.fetch("cachewarden:leases", fail), "reserved"),
        (lambda: cache.fetch("a", fail, tags="tag"), "a list of names"),
        (lambda: cache.fetch("a", fail, tags=["t"], ttl=FOREVER), "must expire"),
        (lambda: cache.fetch("a", fail, filter="f"), "both filter and item"),
        (lambda: cache.fetch("a", fail, ttl=float("nan")), "ttl must be"),
        (lambda: cache.send_writes({"op": "insert", "table": "t"}), "set write_topic or write_stream"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()


def test_the_sdist_and_its_wheel_carry_the_scripts(tmp_path):
    run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, PACKAGE])
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        assert {one.name.split("/")[-1] for one in sdist if one.isfile() and one.name.endswith(".lua")} == set(SCRIPTS)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name: wheel.read(f"cachewarden/scripts/{name}") for name in SCRIPTS} == SCRIPTS
        assert "cachewarden/py.typed" in wheel.namelist()


@pytest.mark.soak
@pytest.mark.parametrize("way", range(3), ids=["checkout", "git", "wheel"])
def test_torture_the_readme_installs_it_and_its_example_runs(tmp_path, redis, way):
    """It needs the package index."""
    readme = (PACKAGE / "README.md").read_text()
    checkout, venv = tmp_path / "checkout", tmp_path / "venv"
    shutil.copytree(ROOT / "client", checkout / "client", symlinks=True, ignore=shutil.ignore_patterns("target"))
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add the clients"]):
        run([*git, *words])
    run([sys.executable, "-m", "venv", venv])
    line = re.findall(r"^pip .*", readme, re.MULTILINE)[way].replace("$REPOSITORY", checkout.as_uri())
    run([venv / "bin/pip", *shlex.split(line, comments=True)[1:]], cwd=checkout)
    for wheel in checkout.glob("*.whl"):
        run([venv / "bin/pip", "install", wheel])
    shutil.rmtree(checkout)

    before = f"REDIS_URL = {redis.url!r}\nquery_price = query_products = str\nquery_prices = lambda ids: {{1: 5}}\n"
    example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[-1]
    output = run([venv / "bin/python", "-c", f"{before}{example}print(price, prices, products_in(7))"], cwd=tmp_path)
    assert (output, redis.client.get("product:1")) == ("42 {1: 5} 7\n", "5")
