"""Pages are written all the time, each under a new name, while Redis's topology changes beneath the index.

A change is deleted once, and then no page that was written before it may be left.
"""

import contextlib
import itertools
import random

import pytest
import redis as redis_py

from stack import RedisCluster, RedisSentinel, wait_until
from stack.redis_server import redis_flavors
from support.invalidation import fill, wait_gone
from support.load import repeating
from support.prefixes import move, served, wait_index

pytestmark = pytest.mark.soak

CATEGORIES = range(8)
RULE = {"table": "shop.products", "prefixes": ["list:{category}:"], "columns": {"category": "int"}}


class Site:
    """A category's pages share one of three hash tags, so that moving a slot moves many."""

    def __init__(self, shop, start_worker, topology):
        self.shop, self.topology = shop, topology
        self.written = {category: [] for category in CATEGORIES}
        self.numbers = itertools.count()
        self.random = random.Random(1)
        self.worker = start_worker(shop.config(topology, rules=[RULE], second_delete_after=0, prefix_index="4MB"))
        wait_index(self.worker)

    def write(self):
        category = self.random.choice(CATEGORIES)
        key = f"list:{category}:{{{self.random.choice('abc')}}}:{next(self.numbers)}"
        for is_asking, node in itertools.product((False, True), self.topology.nodes):
            with contextlib.suppress(redis_py.RedisError):
                pipeline = node.client.pipeline(transaction=False)
                (pipeline.execute_command("ASKING") if is_asking else pipeline).set(key, "page").execute()
                self.written[category].append(key)
                return

    def cached(self):
        primaries = (node for node in self.topology.nodes if node.running and node.is_primary)
        return {key for node in primaries for key in node.client.keys("list:*")}

    def change_all(self):
        """Returns the pages that must go."""
        doomed = [key for keys in self.written.values() for key in keys[:]]
        self.shop.kafka.produce(self.shop.changes, *(move(category, category) for category in CATEGORIES))
        return doomed

    def check(self, by_index=True):
        for _ in range(20):
            self.write()
        swept = served(self.worker)[1]
        doomed = self.change_all()
        self.shop.wait_done()
        assert doomed and not self.cached() & set(doomed)
        assert not by_index or served(self.worker)[1] == swept
        for keys in self.written.values():
            del keys[: len(set(keys) & set(doomed))]


def test_torture_a_cluster_is_resharded_grown_and_failed_over(shop, start, start_worker):
    cluster = start(RedisCluster, shards=3, replicas=1)
    site = Site(shop, start_worker, cluster)
    bystanders = [f"list:all:{number}" for number in range(100)]
    fill(cluster.client, bystanders)

    def move_tag(tag, target):
        slot = cluster.slot(tag)
        with cluster.migrating(slot, target) as source:
            if keys := source.raw.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 3):
                cluster.migrate_keys(source, target, keys)
            site.check()
            for _ in range(50):
                site.write()

    with repeating(site.write, lambda: 0.002):
        for tag in "abcabc":
            move_tag(tag, next(node for node in cluster.primaries if node is not cluster.owner(tag)))
            site.check()

        # The worker can't know a node that has no slot, though new pages go to it.
        new = cluster.add_shard()
        with cluster.migrating(cluster.slot("a"), new) as source:
            if keys := source.raw.execute_command("CLUSTER", "GETKEYSINSLOT", cluster.slot("a"), 10_000):
                cluster.migrate_keys(source, new, keys)
            shop.wait_done()
            new.client.pipeline(transaction=False).execute_command("ASKING").set("list:0:{a}:new", "page").execute()
            doomed = [*site.change_all(), "list:0:{a}:new"]
            site.worker.wait_rise("invalidate_ticks_total", 5)
        shop.wait_done()
        assert not set(new.client.keys("list:*")) & set(doomed)
        wait_index(site.worker)
        site.check(by_index=False)

        primary = next(node for node in cluster.primaries if cluster.replicas_of(node) and node.client.dbsize() > 9)
        cluster.replicas_of(primary)[0].wait_replicated(primary)
        cluster.fail_over(primary)
        site.check(by_index=False)
        wait_index(site.worker)
        before = served(site.worker)[0]
        site.check(by_index=False)
        assert served(site.worker)[0] > before
    assert site.cached() >= set(bystanders)


@pytest.mark.parametrize("server", redis_flavors())
def test_torture_a_slot_moves_past_the_scan_that_builds_the_index(shop, start, start_worker, server):
    cluster = start(RedisCluster, shards=2, replicas=0, flavor=server)
    keys = [f"list:1:{{a}}:{number}" for number in range(1000)]
    source, slot = cluster.owner("a"), cluster.slot("a")
    target = next(node for node in cluster.primaries if node is not source)
    fill(source.client, keys)
    worker = start_worker(shop.config(cluster, rules=[RULE], second_delete_after=0, sweep_keys_per_second=100))
    wait_until(lambda: target.calls("scan") > 0, "the empty node's scan")

    if server == "valkey":  # which can move a slot without a command for each key
        name = target.client.execute_command("CLUSTER", "MYID")
        source.client.execute_command("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", name)
    else:
        cluster.move_slot(slot, target)
    wait_until(lambda: cluster.owner(slot) is target, "the slot to move")
    wait_index(worker)
    shop.kafka.produce(shop.changes, move(1, 1))
    shop.wait_done()

    assert (target.client.keys("list:*"), served(worker)) == ([], (1, 0))
    assert worker.log.count("index of prefixes is built") == 1


def test_torture_sentinel_fails_over_to_a_replica_with_pages_of_its_own(shop, start, start_worker):
    sentinel = start(RedisSentinel)
    site = Site(shop, start_worker, sentinel)
    with repeating(site.write, lambda: 0.002):
        site.check()
        primary = sentinel.fail_over()
        primary.client.set("list:1:early", "page")
        wait_gone(primary.client, site.change_all())
        shop.wait_done()
        wait_index(site.worker)
        assert not primary.client.exists("list:1:early")
        before = served(site.worker)[0]
        site.check(by_index=False)
        assert served(site.worker)[0] > before
