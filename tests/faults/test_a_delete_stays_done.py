"""Redis goes back in time, moves its slots, fills up or loses a node."""

import itertools
from contextlib import nullcontext

import pytest

from stack import RedisCluster, RedisSentinel, redis_flavors, replication_cut
from stack.kafka_filter import SlowOffsets
from stack.ports import free_port
from support import debezium_event, wait_until
from support.invalidation import Shop, fill, marks, present, product_keys, wait_gone
from support.refresh import slot_of

EARLY, LATE = range(200), range(200, 400)


@pytest.fixture
def shop(kafka):
    return Shop(kafka, partitions=3)


def invalidate_early_keys_and_refill(shop, client, nodes):
    shop.change(EARLY)
    shop.wait_marked(*nodes)
    fill(client, product_keys(EARLY), "fresh")
    fill(client, product_keys(LATE))


def invalidate_late_keys(shop, client):
    shop.change(LATE)
    shop.wait_done()
    assert present(client, product_keys(LATE)) == []


def assert_only_the_forgotten_deletes_are_redone(shop, client, nodes):
    wait_gone(client, product_keys(LATE))
    shop.wait_marked(*nodes)
    assert present(client, product_keys(EARLY)) == product_keys(EARLY)


@pytest.mark.parametrize("meanwhile", ["running", "stopped", "connected"])
def test_a_restart_from_an_old_snapshot(shop, redis, start_worker, meanwhile):
    worker = start_worker(shop.config(redis))
    invalidate_early_keys_and_refill(shop, redis.client, [redis])
    redis.client.save()
    invalidate_late_keys(shop, redis.client)
    shop.wait_marked(redis)

    if meanwhile == "stopped":
        worker.stop()
        redis.restart()
        assert present(redis.client, product_keys(LATE)) == product_keys(LATE)
        worker.start()
    elif meanwhile == "connected":  # as behind a proxy that hides the failover
        redis.client.execute_command("DEBUG", "RELOAD", "NOSAVE")
    else:
        redis.restart()

    assert_only_the_forgotten_deletes_are_redone(shop, redis.client, [redis])
    assert worker.metric("invalidate_redone_messages_total") == len(LATE)


def test_a_snapshot_without_a_marker_gets_the_window_redone(shop, redis, start_worker):
    fill(redis.client, product_keys(range(400)))
    redis.client.save()
    start_worker(shop.config(redis))
    invalidate_late_keys(shop, redis.client)
    redis.restart()
    assert_only_the_forgotten_deletes_are_redone(shop, redis.client, [redis])


def test_a_crash_during_the_redo_does_not_end_it(shop, redis, start_worker):
    worker = start_worker(shop.config(redis))
    invalidate_early_keys_and_refill(shop, redis.client, [redis])
    redis.client.save()
    invalidate_late_keys(shop, redis.client)
    worker.stop()
    redis.restart()
    worker.configure(shop.config(redis, max_deletes_per_second=5))
    worker.start()
    worker.wait_metric("invalidate_keys_found_total", 3)
    worker.kill()
    worker.configure(shop.config(redis))
    worker.start()
    assert_only_the_forgotten_deletes_are_redone(shop, redis.client, [redis])


@pytest.fixture
def slow_broker(kafka):
    """A look-up of the oldest offset is still under way when the reader next moves."""
    with SlowOffsets(int(kafka.brokers.rpartition(":")[2])) as broker:
        yield {"kafka": kafka.settings() | {"brokers": broker.brokers}}


def test_a_redo_that_kafka_can_no_longer_supply_is_reported(kafka, redis, slow_broker, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis) | slow_broker)
    invalidate_early_keys_and_refill(shop, redis.client, [redis])
    redis.client.save()
    invalidate_late_keys(shop, redis.client)
    kafka.delete_records(shop.changes, before=250)
    redis.restart()
    wait_gone(redis.client, product_keys(range(250, 400)))
    assert worker.metric("invalidate_gap_messages_total") == 50


def test_an_evicted_marker_is_rewritten_even_on_a_full_redis_and_nothing_is_redone(shop, redis, start_worker):
    worker = start_worker(shop.config(redis))
    invalidate_early_keys_and_refill(shop, redis.client, [redis])
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(Exception, match="maxmemory"):
        redis.client.set("one more", "value")
    redis.client.delete(*redis.client.keys("cachewarden:marker:*"))
    shop.wait_marked(redis)
    invalidate_late_keys(shop, redis.client)
    assert_only_the_forgotten_deletes_are_redone(shop, redis.client, [redis])
    assert worker.metric("invalidate_redone_messages_total") == 0


def test_a_released_marker_is_understood(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis))
    shop.change(range(10))
    shop.wait_done()
    worker.stop()
    cluster_id = kafka.admin.list_topics(timeout=60).cluster_id
    mark = "1 7 c54f45cb28801302 0 0"
    assert redis.client.hset(f"cachewarden:marker:{kafka.group}:{cluster_id}", f"{shop.changes}:0", mark) == 0
    fill(redis.client, product_keys(range(10)))
    worker.start()
    shop.wait_marked(redis)
    assert present(redis.client, product_keys(range(10))) == product_keys(range(7))


def test_a_sentinel_failover_to_a_replica_that_missed_deletes(shop, start, start_worker):
    sentinel = start(RedisSentinel, sentinels=3)
    old, replica = sentinel.nodes
    start_worker(shop.config(sentinel))
    invalidate_early_keys_and_refill(shop, old.client, [old])
    replica.wait_replicated(old)
    with replication_cut(old):
        invalidate_late_keys(shop, old.client)
        assert present(replica.client, product_keys(LATE)) == product_keys(LATE)
        assert sentinel.fail_over() is replica
    assert_only_the_forgotten_deletes_are_redone(shop, replica.client, [replica])


def test_a_cluster_failover_redoes_the_deletes_of_that_shard_alone(shop, start, start_worker):
    cluster = start(RedisCluster, replicas=1)
    start_worker(shop.config(cluster))
    invalidate_early_keys_and_refill(shop, cluster.client, cluster.primaries)
    old = cluster.nodes[0]  # also the one node that the worker was told of
    [replica] = cluster.replicas_of(old)
    replica.wait_replicated(old)
    forgotten = [key for key in product_keys(LATE) if cluster.owner(key) is old]
    elsewhere = [key for key in product_keys(LATE) if key not in forgotten]
    with replication_cut(old):
        invalidate_late_keys(shop, cluster.client)
        fill(cluster.client, elsewhere, "fresh")
        assert replica.client.dbsize() > len(forgotten)
        cluster.fail_over(old)

    wait_gone(replica.client, forgotten)
    shop.wait_marked(*cluster.primaries)
    with cluster.connect() as client:
        assert present(client, product_keys(EARLY) + elsewhere) == product_keys(EARLY) + elsewhere


def test_a_plain_restart_of_a_cluster_node_deletes_nothing(shop, start, start_worker):
    cluster = start(RedisCluster, shards=2, replicas=0)
    worker = start_worker(shop.config(cluster))
    invalidate_early_keys_and_refill(shop, cluster.client, cluster.primaries)
    node = cluster.nodes[0]
    assert node.client.execute_command("CLUSTER INFO")["cluster_my_epoch"] in (0, "0")
    node.client.save()
    node.restart()
    cluster.wait_settled()
    shop.change(LATE)
    shop.wait_done()
    shop.wait_marked(*cluster.primaries)
    wait_until(lambda: not any(worker.status()["invalidate"][f"{work}_pending"] for work in ("redos", "sweeps")))
    with cluster.connect() as client:
        assert present(client, product_keys(EARLY)) == product_keys(EARLY)


def test_a_reshard_with_keys_on_both_sides_of_an_open_slot(shop, start, start_worker):
    cluster = start(RedisCluster, shards=2)
    start_worker(shop.config(cluster))
    target = cluster.add_shard()
    keys = [f"{{a}}:{number}" for number in range(100)]
    fill(cluster.client, keys)
    with cluster.migrating(cluster.slot(keys[0]), target) as source:
        cluster.migrate_keys(source, target, keys[::2])
        shop.send(keys[:60])
        shop.wait_done()
    assert sorted(target.client.keys("{a}:*")) == sorted(keys[60:])

    cluster.move_slot(16383, target)  # where the last shard keeps its marker
    cluster.wait_settled()
    shop.send(keys[60:])
    shop.change(EARLY)
    shop.wait_marked(*cluster.primaries)
    shop.wait_done()
    assert target.client.keys("{a}:*") == []
    wait_until(
        lambda: all(len(node.client.keys("cachewarden:marker:*")) == 1 for node in cluster.primaries), "one marker each"
    )


@pytest.mark.parametrize("reshard", ["gains", "loses"])
def test_a_rollback_to_before_the_marker_moved_is_redone_whole(shop, start, start_worker, reshard):
    cluster = start(RedisCluster, shards=2, replicas=0)
    start_worker(shop.config(cluster, redo_window="1s"))
    low, high = cluster.owner(0), cluster.owner(16383)
    node = low if reshard == "gains" else high
    invalidate_early_keys_and_refill(shop, cluster.client, cluster.primaries)
    early, late = ([key for key in product_keys(ids) if cluster.owner(key) is node] for ids in (EARLY, LATE))
    node.client.save()
    invalidate_late_keys(shop, cluster.client)
    [old_home] = node.client.keys("cachewarden:marker:*")
    last_slot_tag = next(tag for tag in itertools.count() if slot_of(b"%d" % tag) == 16383)
    cluster.move_slot(16383, low)
    cluster.wait_settled()
    for _ in range(5):  # until those deletes are older than the window
        shop.send({"keys": ["other", f"{{{last_slot_tag}}}"], "second_delete_after_ms": 700})
        shop.wait_done()
    wait_until(lambda: set(node.client.keys("cachewarden:marker:*")) - {old_home}, "the marker to move")

    node.restart()

    wait_until(lambda: not set(late) & set(node.client.keys("product:*")), "the deletes to be redone", 20)
    if reshard == "loses":
        assert set(node.client.keys("product:*")) == set(early)
    else:  # the marker may have come with the slot, so the node is swept
        wait_until(lambda: not node.client.keys("product:*"), "the sweep")


@pytest.mark.soak
@pytest.mark.parametrize("server", redis_flavors())
@pytest.mark.parametrize("rollback", ["restart", "failover"])
@pytest.mark.parametrize("slot", ["stays", "leaves", "leaves and returns"])
def test_torture_a_marker_that_was_away_does_not_hide_a_rollback(shop, start, start_worker, server, rollback, slot):
    cluster = start(RedisCluster, shards=2, replicas=int(rollback == "failover"), flavor=server)
    worker = start_worker(shop.config(cluster, redo_window="1s"))
    other, node = cluster.owner(0), cluster.owner(16383)
    invalidate_early_keys_and_refill(shop, cluster.client, cluster.primaries)
    early, late = ([key for key in product_keys(ids) if cluster.owner(key) is node] for ids in (EARLY, LATE))
    node.client.save()
    for replica in cluster.replicas_of(node):
        replica.wait_replicated(node)

    with replication_cut(node) if rollback == "failover" else nullcontext():
        invalidate_late_keys(shop, cluster.client)
        for _ in range(5):  # until those deletes are older than the window
            shop.send({"key": "other", "second_delete_after_ms": 700})
            shop.wait_done()
        shop.wait_marked(*cluster.primaries)
        worker.stop()
        if slot != "stays":
            cluster.move_slot(16383, other)
            cluster.wait_settled()
        if rollback == "failover":
            node = cluster.fail_over(node)
        else:
            node.restart()
    wait_until(lambda: node.client.cluster("info")["cluster_state"] == "ok", "the node to serve")
    if slot == "leaves and returns":
        cluster.move_slot(16383, node)
        cluster.wait_settled()
        assert marks(node)[f"{shop.changes}:0"] == shop.kafka.end_offsets(shop.changes)[0]
    assert set(node.client.keys("product:*")) == set(early + late)

    worker.start()

    wait_until(lambda: not set(late) & set(node.client.keys("product:*")), "the stale keys to go", 20)
    if slot == "stays":  # so nothing was swept
        shop.wait_marked(node)
        assert set(node.client.keys("product:*")) == set(early)


def test_one_dead_node_holds_back_commits_but_not_the_deletes_for_the_others(shop, start, start_worker):
    cluster = start(RedisCluster, node_timeout_ms=60_000)
    worker = start_worker(shop.config(cluster, allowed_prefixes=["search:"]))
    dead, *alive = cluster.primaries
    keys = product_keys(LATE) + [f"search:{number}" for number in range(50)]
    held = {node: [key for key in keys if cluster.owner(key) is node] for node in cluster.nodes}
    fill(cluster.client, keys)
    wait_until(lambda: marks(dead), "the first marker")
    dead.client.save()
    dead.kill()

    shop.change(LATE)
    shop.send({"prefixes": ["search:"]})
    for node in alive:
        wait_gone(node.client, held[node])
    second_deletes = sum(key.startswith("product") for node in alive for key in held[node])
    worker.wait_metric("invalidate_keys_sent_total", second_deletes, **{"pass": "second"})
    assert shop.lag() > 0

    dead.start()
    shop.wait_done()
    assert present(dead.client, held[dead]) == []


def test_a_redo_gets_its_turn_during_a_backlog(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, buffer="64KB", second_delete_after="500ms"))
    fill(redis.client, ["product:1"])
    wait_until(lambda: marks(redis), "the first marker")
    redis.client.save()
    shop.change([1])
    shop.wait_done()
    backlog = [f"other:{number}" for number in range(100_000)]
    shop.send(*backlog)
    worker.wait_metric("invalidate_messages_total", 2000)

    redis.restart()

    wait_gone(redis.client, ["product:1"])
    assert worker.metric("invalidate_messages_total") < len(backlog)


def test_a_redo_that_waits_for_column_types_keeps_to_the_buffer(shop, kafka, redis, start_worker):
    worker = start_worker(shop.config(redis))
    kafka.produce(shop.changes, *[debezium_event("shop.sales", None, {"price": "BOI="})] * 10_000, partition=0)
    shop.wait_done()
    worker.stop()
    redis.client.flushall()

    config = shop.config(redis, rules=[{"table": "shop.sales", "keys": ["price:{price}"]}], buffer="64KB")
    worker.configure(config | {"mysql": {"url": f"mysql://shop@127.0.0.1:{free_port()}/shop"}})
    worker.start()

    wait_until(lambda: worker.status()["invalidate"]["buffer_full"], "the buffer to fill")
    worker.wait_rise("invalidate_ticks_total", 10)
    assert 0 < worker.status()["invalidate"]["waiting_for_column_types"] < 5000
