"""Both halves on three brokers, through elections, an unreachable broker and added partitions."""

import itertools
import math
import random
import re
import time

import pytest

from stack.kafka_cluster import KafkaCluster
from support import wait_until
from support.invalidation import fill, wait_gone
from support.kafka_logs import meanwhile
from support.problems import wait_no_problem, wait_problem
from support.torture import torture_seconds, torture_seed
from support.writes import Tally, sources

pytestmark = pytest.mark.soak

# Partition 2 has another leader than the first two, so it stays busy through their elections.
REPLICAS = [[1, 2], [1, 2], [3, 1]]


class ClusterLoad:
    """A lane is one partition of the writes and of the deletes."""

    def __init__(self, cluster, mysql, redis):
        self.cluster, self.redis, self.tally = cluster, redis, Tally(mysql)
        self.writes, self.deletes = (cluster.placed_topic(name, REPLICAS) for name in ("writes", "deletes"))
        self.lanes = range(len(REPLICAS))
        self.numbers = itertools.count()
        self.keys = []

    def config(self, start_from="earliest"):
        invalidate = {"message_topics": [self.deletes], "second_delete_after": "100ms", "start_from": start_from}
        properties = {"session.timeout.ms": 300_000, "group.instance.id": "the-worker"}
        return self.tally.config(
            self.cluster,
            topics=[self.writes],
            start_from=start_from,
            redis={"url": self.redis.url},
            properties=properties,
        ) | {"invalidate": invalidate}

    def send(self, count, lanes=None):
        for lane in lanes or self.lanes:
            keys = [f"key:{next(self.numbers)}" for _ in range(count)]
            self.keys += keys
            fill(self.redis.client, keys)
            self.cluster.produce(self.deletes, *keys, partition=lane)
            self.tally.produce(self.cluster, self.writes, count, [lane])

    def wait_exact(self):
        wait_gone(self.redis.client, self.keys, timeout=120)
        self.tally.wait_exact(timeout=120)

    def wait_replicated(self, condition, what):
        for topic in (self.writes, self.deletes):
            self.cluster.wait_partitions(topic, lambda at: at.id >= 2 or condition(at), what)

    def roles(self):
        leader = self.cluster.partitions(self.writes)[0].leader
        return self.cluster.nodes[leader], self.cluster.nodes[3 - leader]

    def bring_back(self, node):
        node.start()
        self.wait_replicated(lambda at: len(at.isrs) == 2, "to be in sync")

    def clean_election(self, worker, state):
        leader, follower = self.roles()
        with meanwhile(worker, state):
            leader.stop()
            self.wait_replicated(lambda at: at.leader == follower.number, "to have a new leader")
            self.send(20)
        self.bring_back(leader)

    def unclean_election(self, worker, state):
        """The leader alone gets 20 messages. They are read, and then the follower's log takes its place."""
        leader, follower = self.roles()
        follower.stop()
        self.wait_replicated(lambda at: at.isrs == [leader.number], "to lose its follower")
        self.send(20)
        self.wait_exact()
        with meanwhile(worker, state):
            leader.kill()
            follower.start()
            self.wait_replicated(lambda at: at.leader == follower.number, "to have a new leader")
            self.cluster.disconnect()
            self.send(50)
        self.bring_back(leader)

    def unreachable_broker(self, worker, state):
        """The other brokers' partitions go on, also after a restart."""
        leader, _ = self.roles()
        leader.link.cut()
        if state == "stopped":
            worker.restart(wait=False)
        self.send(20, [2])
        self.wait_exact()
        leader.link.restore()

    def added_partition(self, worker, state):
        with meanwhile(worker, state):
            for topic in (self.writes, self.deletes):
                self.cluster.add_partitions(topic, [REPLICAS[2]])
            self.lanes = range(len(self.lanes) + 1)
            self.send(20)


@pytest.fixture
def shop(start, mysql, redis):
    return ClusterLoad(start(KafkaCluster), mysql, redis)


@pytest.mark.parametrize("state", ["frozen", "stopped", "running"])
def test_torture_an_unclean_election_skips_and_repeats_nothing(shop, start_worker, state):
    worker = start_worker(shop.config())
    shop.send(100)
    shop.unclean_election(worker, state)
    shop.wait_exact()
    assert worker.log.count("was cut short at offset 100") == 2
    assert worker.metric("invalidate_gap_messages_total") == 0


def assert_named(shop, worker, since, cause):
    """With the default alert_after. Partitions 0 and 1 are the unreadable ones, and 2 carries on."""
    for topic in (shop.deletes, shop.writes):
        wait_problem(worker, "unreadable_partitions", topic, rf"partitions 0, 1 can't be read: .*{cause}")
        assert f"{topic} partitions 0, 1 can't be read" in worker.log_since_start
    print(f"named after {time.monotonic() - since:.0f} s")
    assert time.monotonic() - since < 60
    shop.send(20, [2])
    shop.wait_exact()

    def lags():
        status = worker.status()
        rows = sorted(status["invalidate"]["partitions"], key=lambda row: row["partition"])
        rows += [row for _, row in sorted(sources(worker).items())]
        return [row["lag"] for row in (*rows, status["invalidate"], status["write_behind"])]

    wait_until(lambda: lags() == [None, None, 0] * 2 + [None, None], "only the healthy partition to have a lag")
    assert math.isnan(worker.metric("invalidate_lag_messages", partition=0))
    assert math.isnan(worker.metric("write_lag_messages", source=f"kafka:{shop.writes}:0"))
    assert re.search(rf"{shop.deletes} +0 +unreadable +unknown", worker.run("status").stdout)


def test_torture_a_broker_out_of_reach_is_named_within_a_minute(shop, start_worker):
    cluster = shop.cluster
    config = shop.config() | {"kafka": cluster.settings(session_timeout_ms=6000)}
    worker = start_worker(config)
    groups = cluster.admin.describe_consumer_groups([f"{cluster.group}.{h}" for h in ("invalidate", "write-behind")])
    coordinators = [group.result(60).coordinator.id for group in groups.values()]
    worker.stop()

    # A coordinator that is out of reach keeps an instance out of its group, which comes last.
    lost = min(set(cluster.nodes) - set(coordinators))
    replicas = [[lost], [lost], [coordinators[0]]]
    shop.writes, shop.deletes = (cluster.placed_topic(name, replicas) for name in ("writes2", "deletes2"))
    worker = start_worker(shop.config() | {"kafka": config["kafka"]})
    shop.send(20)
    shop.wait_exact()
    node = cluster.nodes[lost]

    for fault in (node.link.cut, node.link.blackhole):
        fault()
        for state in ("running", "restarted"):
            if state == "restarted":
                worker.restart(wait=False).wait_healthy()
            assert_named(shop, worker, time.monotonic(), f"broker {lost} at 127.0.0.1:{node.link.port}")
            for half in ("invalidate", "write_behind"):
                labels = f'part="{half}",kind="kafka",address="127.0.0.1:{node.link.port}"'
                wait_until(lambda: f"server_up{{{labels}}} 0" in worker.get("/metrics")[1], "server_up")  # noqa: B023
        node.link.restore()
        shop.send(20)
        shop.wait_exact()
        wait_no_problem(worker)
        assert {server["state"] for server in worker.status()["servers"]} == {"up"}

    node.stop()
    assert_named(shop, worker, time.monotonic(), "(no leader|Leader not available)")
    node.start()
    wait_no_problem(worker)

    worker.stop()
    cluster.nodes[coordinators[0]].link.cut()
    wait_problem(worker.start(wait=False).wait_healthy(), "outside_group", f"{cluster.group}.invalidate")
    assert worker.status()["invalidate"]["lag"] is None
    cluster.nodes[coordinators[0]].link.restore()
    wait_no_problem(worker)


def test_torture_three_brokers_through_mixed_faults(shop, start_worker):
    seed = torture_seed()
    chance = random.Random(seed)
    faults = [shop.clean_election, shop.unclean_election, shop.unreachable_broker, shop.added_partition]
    worker = start_worker(shop.config("latest"))
    deadline = time.monotonic() + torture_seconds(120)
    for turn in itertools.count():
        if turn >= len(faults) and time.monotonic() > deadline:
            break
        fault = faults[turn] if turn < len(faults) else chance.choice(faults)
        state = chance.choice(["frozen", "stopped", "running"])
        print(fault.__name__, state)
        shop.send(30)
        shop.wait_exact()
        fault(worker, state)
    shop.send(30)
    shop.wait_exact()
    wait_until(lambda: all(one["state"] == "reading" for one in sources(worker).values()), "every source to be read")
