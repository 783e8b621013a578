"""Writers and cache-aside readers under a seeded mix of faults; at the end, the cache is compared with the database."""

import random
import time
from contextlib import suppress

import pymysql
import pytest
from redis import ConnectionError as RedisConnectionError

from stack import (
    KafkaServer,
    RedisCluster,
    RedisSentinel,
    RedisServer,
    Sql,
    SqlServer,
    quickest_flavor,
    replication_cut,
)
from support import wait_until
from support.binlog import binlog_config, binlog_end
from support.binlog_faults import binlog_status, purge
from support.cache_aside import CacheAside
from support.invalidation import RULES, Shop, fill, product_keys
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
OPTIONS = {
    RedisServer: {},
    RedisSentinel: {"down_after_ms": 1000},
    RedisCluster: {"replicas": 1, "node_timeout_ms": 15_000},
}


class Faults:
    """Each method breaks something, lets the load run on for a moment, and mends it."""

    def __init__(self, feed, cache, workers, chance):
        self.feed, self.cache, self.workers, self.chance = feed, cache, workers, chance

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
        self.feed.restart()

    def restart(self):
        if self.chance.random() < 0.5:
            self.feed.primary.stop()
        self.feed.primary.restart()

    def promotion(self):
        self.feed.promote(self.pause)

    def purge(self):
        for worker in self.workers:
            worker.kill()
        self.pause()
        purge(self.feed.primary)
        for worker in self.workers:
            worker.start(wait=False)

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
        if is_cluster:
            old.wait_replicated(new)
            self.cache.wait_settled()
            return
        wait_until(  # on a busy machine, the Sentinel may fail back first
            lambda: any(node.client.info("replication").get("master_link_status") == "up" for node in (old, new)),
            "either node to follow the other",
            ignoring=(RedisConnectionError,),
        )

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


class KafkaFeed:
    def __init__(self, kafka, primary):
        self.shop, self.port = Shop(kafka, partitions=4), primary.port
        self.publish, self.config = self.shop.change, self.shop.config

    def restart(self):
        self.shop.kafka.restart()

    def wait_done(self, workers):
        self.shop.wait_done()


class BinlogFeed:
    """The workers and the application reach the primary through `link`."""

    def __init__(self, primary, link, start):
        self.primary, self.link, self.start, self.port = primary, link, start, link.port

    def publish(self, ids):
        pass

    def config(self, cache, **options):
        database = self.primary.database("shop")
        return binlog_config(database, cache, RULES, database.url_for(port=self.port), **options)

    def restart(self):
        """Only the link goes: a real restart is a gap for a worker that is killed soon after."""
        self.link.cut()
        time.sleep(1)
        self.link.restore()

    def promote(self, pause):
        """The replica lacks the last commits, which readers have cached."""
        old, new = self.primary, self.start(SqlServer, flavor=self.primary.flavor)
        new.stop()
        old.stop()
        new.copy_from(old)
        (new.directory / "data/auto.cnf").unlink(missing_ok=True)  # MySQL's UUID
        old.start()
        new.start()
        if new.flavor == "mariadb":
            new.execute("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos")
        new.execute("RESET REPLICA ALL")
        new.replicate_from(old)
        pause(1, 2)
        new.execute("STOP REPLICA", "RESET REPLICA ALL")
        pause(3, 4)
        old.kill()
        self.primary, self.link.target_port = new, new.port

    def wait_done(self, workers):
        end = binlog_end(self.primary)

        def is_done():
            states = (binlog_status(worker.wait_healthy()) for worker in workers)
            return any((state.get("file", 0), state.get("position", 0)) >= end for state in states)

        wait_until(is_done, "the binlog to be done")


def connector(cache):
    if isinstance(cache, RedisSentinel):
        return lambda: cache.primary.connect(socket_timeout=2)
    return lambda: cache.connect(socket_timeout=2)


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
            end = time.monotonic() + seconds
            plan = chance.sample(names, len(names))
            while plan or time.monotonic() < end:
                faults.pause(1, 2)
                getattr(faults, plan.pop() if plan else chance.choice(names))()
            faults.pause()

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
