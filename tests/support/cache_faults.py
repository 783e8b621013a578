"""The faults of the cache's tortures, and the feeds that they break."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from redis import ConnectionError as RedisConnectionError

from stack import RedisCluster, RedisSentinel, RedisServer, SqlServer, replication_cut, wait_until
from support.binlog import binlog_config, binlog_end
from support.binlog_faults import binlog_status, purge
from support.invalidation import RULES, Shop
from support.worker import Worker

OPTIONS: dict[type, dict[str, int]] = {
    RedisServer: {},
    RedisSentinel: {"down_after_ms": 1000},
    RedisCluster: {"replicas": 1, "node_timeout_ms": 15_000},
}


class Faults:
    """Each method breaks something, lets the load run on for a moment, and mends it."""

    def __init__(self, feed: Any, cache: Any, workers: list[Worker], chance: random.Random) -> None:
        self.feed, self.cache, self.workers, self.chance = feed, cache, workers, chance

    def apply(self, names: Sequence[str], seconds: float) -> None:
        """Applies each fault once, in a seeded order, and then more until the time is up."""
        end = time.monotonic() + seconds
        plan = self.chance.sample(names, len(names))
        while plan or time.monotonic() < end:
            self.pause(1, 2)
            getattr(self, plan.pop() if plan else self.chance.choice(names))()
        self.pause()

    def pause(self, least: float = 0.5, most: float = 1.5) -> None:
        time.sleep(self.chance.uniform(least, most))

    def any_primary(self) -> Any:
        if isinstance(self.cache, RedisCluster):
            return self.chance.choice(self.cache.primaries)
        return self.cache.primary if isinstance(self.cache, RedisSentinel) else self.cache

    def kill(self) -> None:
        worker = self.chance.choice(self.workers)
        worker.kill()
        worker.start(wait=False)

    def stop(self) -> None:
        worker = self.chance.choice(self.workers)
        worker.freeze()
        self.pause(3.5, 4.5)  # past its session
        worker.thaw()

    def broker(self) -> None:
        self.feed.restart()

    def restart(self) -> None:
        if self.chance.random() < 0.5:
            self.feed.primary.stop()
        self.feed.primary.restart()

    def promotion(self) -> None:
        self.feed.promote(self.pause)

    def purge(self) -> None:
        for worker in self.workers:
            worker.kill()
        self.pause()
        purge(self.feed.primary)
        for worker in self.workers:
            worker.start(wait=False)

    def replica(self) -> None:
        """The readers' replica is behind throughout; this only gives them time to notice."""
        self.pause(3, 4)

    def full(self) -> None:
        node = self.any_primary()
        node.client.config_set("maxmemory", 1)
        self.pause()
        node.client.config_set("maxmemory", 0)

    def snapshot(self) -> None:
        self.cache.client.save()
        self.pause(2, 3)
        self.cache.restart()

    def failover(self) -> None:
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

    def reshard(self) -> None:
        target = self.any_primary()
        for slot in [16383, *self.chance.sample(range(16384), 60)]:
            self.cache.move_slot(slot, target)
        self.cache.wait_settled()

    def node_down(self) -> None:
        node = self.any_primary()
        node.freeze()
        self.pause(2, 3)
        node.thaw()


class KafkaFeed:
    def __init__(self, kafka: Any, primary: SqlServer) -> None:
        self.kafka: Any = kafka
        self.shop, self.port = Shop(kafka, partitions=4), primary.port
        self.publish, self.config = self.shop.change, self.shop.config

    def restart(self) -> None:
        self.kafka.restart()

    def wait_done(self, workers: list[Worker]) -> None:
        self.shop.wait_done()


class BinlogFeed:
    """The workers and the application reach the primary through `link`."""

    def __init__(self, primary: SqlServer, link: Any, start: Callable[..., SqlServer]) -> None:
        self.primary, self.link, self.start, self.port = primary, link, start, link.port

    def publish(self, ids: range) -> None:
        pass

    def config(self, cache: Any, rules: list[Any] = RULES, **options: Any) -> dict[str, Any]:
        database = self.primary.database("shop")
        return binlog_config(database, cache, rules, database.url_for(port=self.port), **options)

    def restart(self) -> None:
        """Only the link goes: a real restart is a gap for a worker that is killed soon after."""
        self.link.cut()
        time.sleep(1)
        self.link.restore()

    def promote(self, pause: Callable[[float, float], None]) -> None:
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

    def wait_done(self, workers: list[Worker]) -> None:
        end = binlog_end(self.primary)

        def is_done() -> bool:
            states = (binlog_status(worker.wait_healthy()) for worker in workers)
            return any((state.get("file", 0), state.get("position", 0)) >= end for state in states)

        wait_until(is_done, "the binlog to be done")


def connector(cache: Any) -> Callable[[], Any]:
    if isinstance(cache, RedisSentinel):
        return lambda: cache.primary.connect(socket_timeout=2)
    return lambda: cache.connect(socket_timeout=2)
