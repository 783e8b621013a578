"""Writers and cache-aside readers under a seeded mix of faults; at the end, the cache is compared with the database."""

import random
import time
from contextlib import suppress

import pymysql
import pytest

from stack import KafkaServer, RedisCluster, RedisSentinel, RedisServer, SqlServer, quickest_flavor, replication_cut
from support import wait_until
from support.cache_aside import CacheAside
from support.invalidation import Shop, fill, product_keys
from support.torture import torture_faults, torture_seconds, torture_seed

ANYWHERE = ["kill", "stop", "broker", "full", "replica"]
FAULTS = {
    RedisServer: [*ANYWHERE, "snapshot"],
    RedisSentinel: [*ANYWHERE, "failover"],
    RedisCluster: [*ANYWHERE, "failover", "reshard", "node_down"],
}
OPTIONS = {
    RedisServer: {},
    RedisSentinel: {"down_after_ms": 1000},
    RedisCluster: {"replicas": 1, "node_timeout_ms": 15_000},
}


class Faults:
    """Each method breaks something, lets the load run on for a moment, and mends it."""

    def __init__(self, kafka, cache, workers, chance):
        self.kafka, self.cache, self.workers, self.chance = kafka, cache, workers, chance

    def pause(self, least=0.5, most=1.5):
        time.sleep(self.chance.uniform(least, most))

    def any_primary(self):
        if isinstance(self.cache, RedisCluster):
            return self.chance.choice(self.cache.primaries)
        return self.cache.primary if isinstance(self.cache, RedisSentinel) else self.cache

    def kill(self):
        worker = self.chance.choice(self.workers)
        worker.kill()
        worker.start(wait=False)

    def stop(self):
        worker = self.chance.choice(self.workers)
        worker.freeze()
        self.pause(3.5, 4.5)  # past its session
        worker.thaw()

    def broker(self):
        self.kafka.restart()

    def replica(self):
        """The readers' replica is behind throughout; this only gives them time to notice."""
        self.pause(3, 4)

    def full(self):
        node = self.any_primary()
        node.client.config_set("maxmemory", 1)
        self.pause()
        node.client.config_set("maxmemory", 0)

    def snapshot(self):
        self.cache.client.save()
        self.pause(2, 3)
        self.cache.restart()

    def failover(self):
        old = self.any_primary()
        is_cluster = isinstance(self.cache, RedisCluster)
        [replica] = (
            self.cache.replicas_of(old) if is_cluster else (node for node in self.cache.nodes if node is not old)
        )
        replica.wait_replicated(old)
        with replication_cut(old):
            self.pause(2, 3)
            new = self.cache.fail_over(old) if is_cluster else self.cache.fail_over()
        old.start()
        old.wait_replicated(new)
        if is_cluster:
            self.cache.wait_settled()

    def reshard(self):
        target = self.any_primary()
        for slot in [16383, *self.chance.sample(range(16384), 60)]:
            self.cache.move_slot(slot, target)
        self.cache.wait_settled()

    def node_down(self):
        node = self.any_primary()
        node.freeze()
        self.pause(2, 3)
        node.thaw()


def connector(cache):
    if isinstance(cache, RedisSentinel):
        return lambda: cache.primary.connect(socket_timeout=2)
    return lambda: cache.connect(socket_timeout=2)


@pytest.fixture
def torture(request, start, start_worker):
    def run(kind, names, seed, seconds):
        """Applies each fault once, in a seeded order, and then more until the time is up."""
        kafka = start(KafkaServer) if "broker" in names else request.getfixturevalue("kafka")
        shop, cache, chance = Shop(kafka, partitions=4), start(kind, **OPTIONS[kind]), random.Random(seed)
        config = shop.config(cache, second_delete_after="1s")
        config["redis"]["timeout"] = "1s"

        primary = source = start(SqlServer, flavor=quickest_flavor())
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
            config["mysql"] = {"url": database.url}
            config["invalidate"]["replicas"] = [f"127.0.0.1:{source.port}"]
        with connector(cache)() as client:
            fill(client, product_keys(range(rows)), "1")

        faults = Faults(kafka, cache, [start_worker(config) for _ in range(2)], chance)
        with CacheAside(shop, primary, source, connector(cache), seed, rows) as application:
            end = time.monotonic() + seconds
            plan = chance.sample(names, len(names))
            while plan or time.monotonic() < end:
                faults.pause(1, 2)
                getattr(faults, plan.pop() if plan else chance.choice(names))()
            faults.pause()

        shop.wait_done()
        with suppress(AssertionError):  # a redo holds back no commit, so it may still be running
            wait_until(lambda: not application.stale_keys(), "the cache to agree", timeout=30, interval=0.5)
        assert application.stale_keys() == []
        assert application.changed > 50
        assert application.fills > 20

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
