"""The index that finds a prefix's keys. Deletes are made once here, so that no second one hides a miss."""

import re
import threading
import time

import pytest

from stack import RedisCluster, wait_until
from stack.proxy import Proxy
from support.invalidation import RULES, fill, present
from support.load import repeating
from support.prefixes import LISTS, index_of, move, page, served, wait_index
from support.refresh import cluster_lease_table, slot_of
from support.upkeep import SCRIPTS

LEASE_TABLE = "cachewarden:leases"
OLD_RIGHTS = "~list::* ~cachewarden:* +unlink +hdel +scan +eval +hget +hset +hkeys +hscan +select +info"
INDEX_RIGHTS = "+client|id +client|tracking +subscribe +ping +exists &__redis__:invalidate"


@pytest.fixture
def indexed(shop, start_worker):
    def start(redis, state="ready", **settings):
        worker = start_worker(shop.config(redis, **{"rules": [LISTS], "second_delete_after": 0} | settings))
        wait_index(worker, state)
        return worker

    return start


def change(shop, worker, category):
    """Returns whether the index served it."""
    before = served(worker)
    shop.kafka.produce(shop.changes, move(category, category))
    wait_until(lambda: served(worker) != before, "the prefix to be deleted")
    return served(worker) == (before[0] + 1, before[1])


def test_a_list_of_any_length_goes_without_a_scan_and_a_command_builds_no_index(shop, redis, indexed):
    doomed, spared = [page(1, number) for number in range(10_000)], [page(2, 0), "search:other"]
    fill(redis.client, doomed[:5000])
    worker = indexed(redis, allowed_prefixes=["search:", "search:t", "list"])
    scans, trackings = redis.calls("scan"), redis.calls("client|tracking")
    fill(redis.client, [*doomed[5000:], *spared, "search:tea"])

    assert change(shop, worker, 1)
    shop.send({"prefixes": ["search:t"]})
    shop.wait_done()

    assert present(redis.client, [*doomed, *spared, "search:tea"]) == spared
    assert (redis.calls("scan"), served(worker)) == (scans, (2, 0))
    assert worker.metric("invalidate_keys_found_total") == len(doomed) + 1
    assert "prefix index state" in worker.run("status", expect=None).stdout

    fill(redis.client, doomed[:1])
    worker.run("replay", "--since", "1h")
    assert (present(redis.client, doomed[:1]), redis.calls("client|tracking")) == ([], trackings)


class Notices(Proxy):
    """Holds notices, and all that follows them on their connection, or loses them."""

    def __init__(self, port):
        self.flow, self.loses = threading.Event(), False
        self.flow.set()
        super().__init__(port)

    def _receive(self, end):
        while b"\r\nmessage\r\n" in (chunk := super()._receive(end)):
            self.flow.wait()
            if not self.loses:
                break
            if rest := re.sub(rb"\*3\r\n\$7\r\nmessage\r\n.*?:probe\r\n", b"", chunk, flags=re.DOTALL):
                return rest
        return chunk


def test_a_delete_waits_for_late_notices_and_lost_ones_are_noticed(shop, redis, indexed):
    with Notices(redis.port) as link:
        worker = indexed({"url": redis.url_for(port=link.port), "timeout": "60s"})
        link.flow.clear()
        try:
            fill(redis.client, [page(1, 0)])
            shop.kafka.produce(shop.changes, move(1, 1))
            worker.wait_metric("invalidate_effects_total", 1)
            worker.wait_rise("invalidate_ticks_total", 3)
        finally:
            link.flow.set()
        shop.wait_done()
        assert (present(redis.client, [page(1, 0)]), served(worker)) == ([], (1, 0))

        link.loses = True
        link.drop()
        wait_index(worker, "sweeping", "sends no notices")
        fill(redis.client, [page(1, 0)])
        assert not change(shop, worker, 1) and not present(redis.client, [page(1, 0)])


def test_no_key_is_missed_whatever_happens_to_the_databases_or_the_connection(shop, redis, indexed):
    worker = indexed(redis)
    key, client, other = page(1, 0), redis.client, redis.connect(db=1)

    def swap_in():
        other.set(key, "stale")
        change(shop, worker, 1)
        client.swapdb(0, 1)

    def restore():
        client.set(key, "stale")
        client.save()
        change(shop, worker, 1)
        redis.restart()

    def overflow():
        client.config_set("client-output-buffer-limit", "pubsub 1kb 0 0")
        client.mset(dict.fromkeys([key, *(page(2, number) for number in range(10_000))], "stale"))
        client.config_set("client-output-buffer-limit", "pubsub 32mb 0 0")

    def kill():
        client.pipeline().client_kill_filter(_type="pubsub").set(key, "stale").execute()

    def flush_another():
        client.set(key, "stale")
        other.flushdb()

    for fault in (flush_another, kill, overflow, swap_in, restore):
        builds = worker.log.count("index of prefixes is built")
        fault()
        wait_until(lambda builds=builds: worker.log.count("index of prefixes is built") > builds, fault.__name__)
        shop.kafka.produce(shop.changes, move(1, 1))
        shop.wait_done()
        assert not client.exists(key), fault.__name__
    other.close()


def test_without_the_rights_it_sweeps_until_they_are_granted(shop, redis, indexed):
    url = redis.add_user("warden", "secret", *OLD_RIGHTS.replace("list::*", "list::\\[1,*").split())
    fill(redis.client, [page(1, 0), page(2, 0)])
    worker = indexed({"url": url}, "sweeping")
    assert "NOPERM" in index_of(worker)["reason"]
    assert "+client|tracking" in worker.run("check", expect=None).stdout
    assert not change(shop, worker, 1) and not redis.client.exists(page(1, 0))

    redis.client.execute_command("ACL", "SETUSER", "warden", *INDEX_RIGHTS.split())
    wait_index(worker)
    assert "allows the index of prefixes" in worker.run("check", expect=None).stdout
    fill(redis.client, [page(1, 0)])
    assert change(shop, worker, 1) and not redis.client.exists(page(1, 0))

    assert change(shop, worker, 2) and change(shop, worker, 2)
    assert [letter["value"] for letter in shop.dead_letters(2)] == [page(2, 0).encode()] * 2
    assert worker.log.count("warning invalidate: prefixes are swept") == 1


def test_dead_keys_are_shed_and_only_the_root_that_does_not_fit_is_swept(shop, redis, indexed):
    worker = indexed(redis, prefix_index="200KB", allowed_prefixes=["session:"])
    live = [page(1, number) for number in range(50)]
    fill(redis.client, live)
    for first in range(0, 3000, 500):
        dead = [page(2, number) for number in range(first, first + 500)]
        checks = redis.calls("exists")
        redis.client.pipeline().mset(dict.fromkeys(dead, "v")).unlink(*dead).execute()
        wait_until(lambda n=checks: redis.calls("exists") > n and index_of(worker)["keys"] == 50, "the shedding")
    assert "don't fit" not in worker.log

    sessions = [f"session:{number}" for number in range(3000)]
    fill(redis.client, sessions)
    wait_index(worker, "sweeping", '"session:" don\'t fit')
    assert change(shop, worker, 1) and not present(redis.client, live)
    shop.send({"prefixes": ["session:"]})
    shop.wait_done()
    assert (present(redis.client, sessions), served(worker)) == ([], (1, 1))
    wait_index(worker)


def test_check_tries_the_index_for_allowed_prefixes_alone(shop, redis, indexed):
    url = redis.add_user("warden", "secret", *OLD_RIGHTS.split())
    worker = indexed({"url": url}, "sweeping", rules=RULES, allowed_prefixes=["list::"])
    assert "+client|tracking" in worker.run("check", expect=None).stdout


def test_a_root_that_is_tried_again_does_not_evict_one_that_fits(shop, redis, indexed):
    fill(redis.client, [f"session:{number}" for number in range(3000)])
    worker = indexed(redis, "sweeping", prefix_index="200KB", allowed_prefixes=["session:"])
    worker.wait_log("index of prefixes is built")
    live = [page(1, number) for number in range(900)]
    fill(redis.client, live)
    wait_until(lambda: index_of(worker)["keys"] == len(live), "the lists to take most of the index")
    scans = redis.calls("scan")
    wait_until(lambda: redis.calls("scan") > scans, "the retry")
    wait_index(worker, "sweeping", '"session:" don\'t fit')
    assert change(shop, worker, 1) and not present(redis.client, live)
    assert worker.log.count("index of prefixes is built") == 1


def lease(redis, keys, milliseconds=600_000):
    pipeline = redis.client.pipeline()
    for key in keys:
        pipeline.eval(SCRIPTS["get"], 2, key, LEASE_TABLE, "slow reader", milliseconds)
    assert pipeline.execute() == [["load"]] * len(keys)


def fill_leased(redis, key):
    return redis.client.eval(SCRIPTS["fill"], 2, key, LEASE_TABLE, "slow reader", "old", 600_000)


def test_leases_of_missing_keys_cost_nothing_while_they_last_and_are_shed_afterwards(shop, redis, indexed):
    worker = indexed(redis, prefix_index="20KB")
    lease(redis, [page(1, 0)])
    lease(redis, [page(2, number) for number in range(80)], milliseconds=1)
    wait_until(lambda: index_of(worker)["keys"] == 81, "the leases to be read")
    worker.wait_rise("invalidate_ticks_total", 3)
    assert redis.calls("exists") == 0

    redis.client.hdel(LEASE_TABLE, *(page(2, number) for number in range(80)))
    wait_until(lambda: index_of(worker)["keys"] == 1, "the keys without a lease to be shed")
    assert change(shop, worker, 1) and fill_leased(redis, page(1, 0)) == 0


def test_other_keys_leases_are_passed_over_in_few_steps(shop, redis, indexed):
    worker = indexed(redis)
    lease(redis, [page(1, 0)])
    assert change(shop, worker, 2)
    steps, sent = redis.calls("hscan"), redis.client.info("stats")["total_net_output_bytes"]
    redis.client.hset(LEASE_TABLE, mapping={f"product:{number}": "x" * 100 for number in range(10_000)})
    assert change(shop, worker, 2)
    assert 0 < redis.calls("hscan") - steps <= 4
    assert redis.client.info("stats")["total_net_output_bytes"] - sent < 500_000
    assert change(shop, worker, 1) and fill_leased(redis, page(1, 0)) == 0


@pytest.mark.parametrize("lacking", [None, "hscan", "hdel", "eval"])
def test_a_swept_prefix_spares_other_leases_if_the_account_allows(shop, redis, indexed, lacking):
    url = redis.add_user("warden", "secret", *(right for right in OLD_RIGHTS.split() if right != f"+{lacking}"))
    worker = indexed({"url": url}, "sweeping")
    keys = [page(1, 0), page(1, 1), page(2, 0), "product:1"]
    lease(redis, keys)
    assert not change(shop, worker, 1)
    assert [fill_leased(redis, key) for key in keys] == [0, 0, not lacking, not lacking]


def test_a_swept_prefix_revokes_its_leases_in_a_table_of_any_size(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, rules=[LISTS], second_delete_after=0, prefix_index=0))
    keys = [page(1, number) for number in range(50)]
    lease(redis, keys)
    redis.client.hset(LEASE_TABLE, mapping={f"product:{number}": "" for number in range(20_000)})
    assert not change(shop, worker, 1)
    assert not any(fill_leased(redis, key) for key in keys)


def test_leases_under_the_prefix_are_revoked_and_others_are_spared(shop, redis, indexed):
    check_leases(shop, redis, indexed)


@pytest.mark.soak
def test_torture_leases_are_revoked_in_a_cluster(shop, start, indexed):
    check_leases(shop, start(RedisCluster, shards=2), indexed)


@pytest.mark.soak
def test_torture_a_large_cluster_is_asked_for_its_nodes_less_often(shop, start, indexed):
    cluster = start(RedisCluster, shards=20)
    worker, node = indexed(cluster), cluster.primaries[0]
    with repeating(lambda: shop.kafka.produce(shop.changes, move(1, 1)), lambda: 0.002):
        began, before = time.monotonic(), node.calls("cluster|nodes")
        wait_until(lambda: node.calls("cluster|nodes") > before + 100, "many syncs")
        assert node.calls("cluster|nodes") - before <= 5 + 26 * (time.monotonic() - began)
    assert served(worker)[1] == 0


def check_leases(shop, redis, indexed):
    cluster = redis if isinstance(redis, RedisCluster) else None

    def call(script, key, *arguments):
        node = cluster.owner(slot_of(key.encode())) if cluster else redis
        table = cluster_lease_table(key.encode()) if cluster else LEASE_TABLE
        return node.client.eval(SCRIPTS[script], 2, key, table, "slow reader", *arguments, 600_000)

    keys = [page(1, "early"), page(1, "checked"), page(1, "late"), page(2, 0), "product:1"]
    assert call("get", keys[0]) == ["load"]
    worker = indexed(redis, prefix_index="10KB")
    nodes = cluster.primaries if cluster else [redis]
    assert call("get", keys[1]) == ["load"]
    wait_until(lambda: index_of(worker)["keys"] == 2, "the leases to be read")
    fill(redis.client, [page(3, number) for number in range(30)])
    wait_until(lambda: sum(node.calls("exists") for node in nodes) > 0, "their keys to be found missing")
    assert change(shop, worker, 1)
    assert [call("fill", key, "old") for key in keys[:2]] == [0, 0]

    assert [call("get", key) for key in keys[2:]] == [["load"]] * 3
    assert change(shop, worker, 1)
    assert [call("fill", key, "old") for key in keys[2:]] == [0, 1, 1]


def test_a_reload_changes_the_roots(shop, redis, start_worker):
    worker = start_worker(shop.config(redis))
    assert "prefix_index" not in worker.status()["invalidate"] and redis.calls("client|tracking") == 0
    for root in ("list", "other"):
        fill(redis.client, [f"{root}:1:0"])
        rules = [LISTS | {"prefixes": [root + ":{category}:"]}]
        for _ in range(2):
            reloads = worker.metric("reloads_total")
            worker.reload(shop.config(redis, rules=rules, second_delete_after=0))
            worker.wait_metric("reloads_total", reloads + 1)
            wait_index(worker)
        assert change(shop, worker, 1) and not redis.client.exists(f"{root}:1:0")
    assert redis.calls("client|tracking") == 2
