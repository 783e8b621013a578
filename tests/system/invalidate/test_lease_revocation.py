"""The worker's deletes and sweeps revoke the leases that are kept in a lease table."""

import pytest

from stack import RedisCluster
from support.invalidation import fill, product_keys, wait_gone
from support.refresh import cluster_lease_table, slot_of
from support.upkeep import SCRIPTS

TABLE = "cachewarden:leases"
LEAST_RIGHTS = "+unlink +hdel +scan +eval +hget +hset +select ~cachewarden:* ~product:*"


def lease(client, key, table=TABLE):
    assert client.eval(SCRIPTS["get"], 2, key, table, "slow reader", 600_000) == ["load"]


def is_filled(client, key, table=TABLE):
    return client.eval(SCRIPTS["fill"], 2, key, table, "slow reader", "old", 600_000) == 1


@pytest.mark.parametrize("rights", [LEAST_RIGHTS, LEAST_RIGHTS.replace("+hdel", "")], ids=["documented", "no hdel"])
def test_every_kind_of_delete_revokes(shop, redis, start_worker, rights):
    url = redis.add_user("warden", "secret", *rights.split())
    start_worker(shop.config({"url": url}, second_delete_after="0", allowed_prefixes=["product:"]))
    many = {"keys": product_keys(range(100))}

    for message in (["product:1"], many, many, {"prefixes": ["product:"]}):
        lease(redis.client, "product:1")
        shop.send(message)
        shop.wait_done()
        assert not is_filled(redis.client, "product:1"), message


def test_a_backlog_names_no_lease_until_there_are_some_and_then_spares_the_others(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, second_delete_after="0"))
    many = {"keys": product_keys(range(200))}
    fill(redis.client, product_keys(range(50)))
    redis.client.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
    shop.send(many)
    shop.wait_done()
    commands = [entry["command"] for entry in redis.raw.slowlog_get(100_000)]
    assert [command for command in commands if TABLE.encode() in command] == [f"UNLINK {TABLE}".encode()]
    assert worker.metric("invalidate_keys_found_total") == 50

    lease(redis.client, "product:1")
    shop.send(many)
    shop.wait_done()
    for key in ("product:1", "bystander"):
        lease(redis.client, key)
    shop.send(many)
    shop.wait_done()

    assert [is_filled(redis.client, key) for key in ("product:1", "bystander")] == [False, True]


def test_leases_are_revoked_in_a_cluster_even_while_their_slot_migrates(shop, start, start_worker):
    cluster = start(RedisCluster, shards=2, replicas=0)
    start_worker(shop.config(cluster, second_delete_after="0", allowed_prefixes=["product:"]))
    keys = ["product:1", "product:{7}", "product:{}7", "product:}{", "product:é{"]

    def place(key):
        return cluster.owner(slot_of(key.encode())).client, key, cluster_lease_table(key.encode())

    for message in ({"keys": keys}, {"prefixes": ["product:"]}):
        for key in keys:
            lease(*place(key))
        shop.send(message)
        shop.wait_done()
        assert not any(is_filled(*place(key)) for key in keys), message

    slot, table = slot_of(b"product:{7}"), cluster_lease_table(b"product:{7}")
    for moved in ([], [table], ["product:{7}:cached"]):
        lease(*place("product:{7}"))
        cluster.client.set("product:{7}:cached", "old")
        target = next(node for node in cluster.primaries if node is not cluster.owner(slot))
        with cluster.migrating(slot, target) as source:
            if moved:
                cluster.migrate_keys(source, target, moved)
            shop.send({"keys": ["product:{7}", "product:{7}:cached"]})
            shop.wait_done()
        assert not is_filled(*place("product:{7}")), moved
        wait_gone(target.client, ["product:{7}:cached"])
