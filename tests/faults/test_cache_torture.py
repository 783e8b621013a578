"""Writers and cache-aside readers under a seeded mix of faults; at the end, the cache is compared with the database."""

import random
from contextlib import suppress

import pymysql
import pytest

from stack import KafkaServer, RedisCluster, RedisSentinel, RedisServer, Sql, SqlServer, quickest_flavor
from support import wait_until
from support.binlog_faults import purge
from support.cache_aside import CacheAside
from support.cache_faults import OPTIONS, BinlogFeed, Faults, KafkaFeed, connector
from support.invalidation import fill, product_keys
from support.torture import torture_faults, torture_seconds, torture_seed

ANYWHERE = ["kill", "stop", "broker", "full", "replica"]
FAULTS = {
    RedisServer: [*ANYWHERE, "snapshot"],
    RedisSentinel: [*ANYWHERE, "failover"],
    RedisCluster: [*ANYWHERE, "failover", "reshard", "node_down"],
}
BINLOG_FAULTS = {
    "standalone": (RedisServer, FAULTS[RedisServer]),
    "sentinel": (RedisSentinel, ["failover", "kill"]),
    "cluster": (RedisCluster, ["failover", "reshard", "node_down", "kill"]),
    "gaps": (RedisServer, ["promotion", "purge", "restart", "kill"]),  # apart, since a sweep would hide a lost delete
}


@pytest.fixture
def torture(request, start, proxy, start_worker):
    def run(kind, names, seed, seconds, reads_binlog=False):
        """Applies each fault once, in a seeded order, and then more until the time is up."""
        primary = start(SqlServer, flavor=quickest_flavor())
        if reads_binlog:
            feed = BinlogFeed(primary, proxy(primary.port), start)
        else:
            feed = KafkaFeed(start(KafkaServer) if "broker" in names else request.getfixturevalue("kafka"), primary)
        cache, chance = start(kind, **OPTIONS[kind]), random.Random(seed)
        config = feed.config(cache, second_delete_after="1s")
        config["redis"]["timeout"] = "1s"

        target = source = Sql(feed.port, primary.flavor)
        request.addfinalizer(target.disconnect)
        rows = 100 * (seconds + 20 * len(names))
        database = primary.database("shop")
        database.execute("CREATE TABLE products (id INT PRIMARY KEY, price INT)")
        database.execute_many("INSERT INTO products VALUES (%s, %s)", ((row, 1) for row in range(rows)))
        if "replica" in names:
            source = start(SqlServer, flavor=quickest_flavor())
            source.replicate_from(primary)
            count = "SELECT COUNT(*) FROM shop.products"
            wait_until(lambda: source.value(count) == rows, "the rows", ignoring=(pymysql.MySQLError,))
            source.replicate_from(primary, delay=5)
            config["mysql"] = {"url": database.url_for(port=feed.port)}
            config["invalidate"]["replicas"] = [f"127.0.0.1:{source.port}"]
        if reads_binlog:
            purge(primary)  # or reading the INSERT again would delete every key
        with connector(cache)() as client:
            fill(client, product_keys(range(rows)), "1")

        faults = Faults(feed, cache, [start_worker(config) for _ in range(2)], chance)
        with CacheAside(feed.publish, target, source, connector(cache), seed, rows) as application:
            faults.apply(names, seconds)

        feed.wait_done(faults.workers)
        with suppress(AssertionError):  # a redo holds back no commit, so it may still be running
            wait_until(lambda: not application.stale_keys(), "the cache to agree", timeout=30, interval=0.5)
        assert application.stale_keys() == []
        assert application.changed > 50
        assert application.fills > 20
        if not {"promotion", "purge", "restart"} & set(names):
            assert not any("gap in the binlog" in worker.log for worker in faults.workers)

    return run


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (RedisServer, ["kill", "stop", "broker", "snapshot", "full"]),
        (RedisSentinel, ["failover", "kill"]),
        (RedisServer, ["replica"]),
        (RedisCluster, ["failover", "reshard", "node_down", "kill"]),
    ],
    ids=["standalone", "sentinel", "replica", "cluster"],
)
def test_no_key_is_stale_after_one_of_each_fault(torture, kind, names):
    torture(kind, names, seed=1, seconds=0)


@pytest.mark.soak
@pytest.mark.timeout(0)
@pytest.mark.parametrize("kind", FAULTS, ids=["standalone", "sentinel", "cluster"])
def test_torture_the_cache(torture, kind):
    names = torture_faults(FAULTS[kind])
    torture(kind, names, torture_seed(), torture_seconds(120))


@pytest.mark.soak
@pytest.mark.timeout(0)
@pytest.mark.parametrize(("kind", "names"), BINLOG_FAULTS.values(), ids=list(BINLOG_FAULTS))
def test_torture_the_cache_from_the_binlog(torture, kind, names):
    torture(kind, torture_faults(names), torture_seed(), torture_seconds(10), reads_binlog=True)
