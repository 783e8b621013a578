"""Invalidation through proxies that shard the keys."""

import pytest

from stack import RedisServer, wait_until
from stack.redis_proxies import ShardingProxy, Twemproxy
from support.invalidation import marks, product_keys


@pytest.fixture
def shards(start):
    return [start(RedisServer) for _ in range(3)]


def fill(proxy, keys):
    for key in keys:
        proxy.client_of(key).set(key, "stale")


def keys_in(proxy, pattern):
    return sorted(key for shard in proxy.shards for key in shard.client.keys(pattern))


def test_a_cursor_for_each_shard_is_refused_and_never_counts_as_a_sweep(shop, shards, start, start_worker):
    proxy = start(ShardingProxy, shards=shards, style="envoy")
    worker = start_worker(shop.config(proxy, allowed_prefixes=["search:"]))
    fill(proxy, [f"search:{number}" for number in range(300)])

    shop.send({"prefixes": ["search:"]})
    worker.wait_metric("invalidate_sweep_passes_total", 2)

    assert worker.metric("invalidate_sweep_passes_total", result="complete") == 0
    assert shop.lag() == 1
    assert "Envoy" in worker.log and "Envoy" in worker.status()["invalidate"]["error"]
    assert "Envoy" in worker.run("check", expect=1).stdout
    fill(proxy, ["product:1"])
    shop.change([1])
    wait_until(lambda: not keys_in(proxy, "product:*"), "other deletes to go on")

    worker.kill()
    rules = [{"table": "shop.products", "keys": ["product:{id}"], "on_truncate": "report"}]
    worker.configure(shop.config(proxy, rules=rules))
    worker.run("check")


def test_a_shards_outage_makes_no_dead_letters(shop, shards, start, start_worker):
    proxy = start(ShardingProxy, shards=shards, style="envoy")
    rules = [{"table": "shop.products", "hash_fields": [{"key": "prices:{id}", "field": "net"}]}]
    worker = start_worker(shop.config(proxy, rules=rules))
    wait_until(lambda: any(shard.calls("unlink") for shard in shards), "the worker's probe")
    away = next(index for index, shard in enumerate(shards) if not shard.calls("unlink"))
    ids = [number for number in range(30) if proxy.shard_of(f"prices:{number}") == away]
    for number in ids:
        shards[away].client.hset(f"prices:{number}", mapping={"net": 1, "gross": 2})

    proxy.away.add(away)
    shop.change(ids)
    worker.wait_metric("invalidate_retries_total", len(ids))
    proxy.away.clear()
    shop.wait_done()

    assert worker.metric("invalidate_dead_letters_total") == 0
    assert [shards[away].client.hkeys(f"prices:{number}") for number in ids] == [["gross"]] * len(ids)


def test_a_proxy_that_scans_shard_after_shard_is_swept_whole(shop, shards, start, start_worker):
    proxy = start(ShardingProxy, shards=shards, style="alibaba")
    worker = start_worker(shop.config(proxy, allowed_prefixes=["search:"], broadcast=True))
    fill(proxy, [f"{kind}:{number}" for kind in ("search", "cart") for number in range(300)])

    shop.send({"prefixes": ["search:"]})
    shop.wait_done()

    assert (len(keys_in(proxy, "search:*")), len(keys_in(proxy, "cart:*"))) == (0, 300)
    assert worker.metric("invalidate_marker_failures_total") == 0
    worker.run("check")


def copy_of(server, start):
    """A replica that was cut off just now."""
    replica = start(RedisServer)
    replica.replicate_from(server)
    replica.client.replicaof("NO", "ONE")
    return replica


def test_deletes_that_any_shard_forgot_behind_a_proxy_are_redone(shop, shards, start, start_worker):
    proxy = start(ShardingProxy, shards=shards, style="alibaba")
    start_worker(shop.config(proxy))
    shop.change([1000])
    shop.wait_done()

    for index, shard in enumerate(shards):
        ids = range(30 * index, 30 * index + 30)
        fill(proxy, product_keys(ids))
        replica = copy_of(shard, start)
        assert replica.client.keys("product:*")
        shop.change(ids)
        shop.wait_done()

        proxy.shards[index] = replica

        wait_until(lambda: not keys_in(proxy, "product:*"), f"the deletes to be redone on shard {index}", 20)


def test_a_hidden_failover_is_noticed_though_the_marker_did_not_go_back(shop, redis, start, start_worker):
    proxy = start(ShardingProxy, shards=[redis], style="envoy")
    start_worker(shop.config(proxy, second_delete_after="10m"))
    shop.send({"key": "first", "second_delete_after_ms": 0})
    shop.wait_done()
    wait_until(lambda: marks(redis).get(f"{shop.messages}:0") == 1, "the marker")
    fill(proxy, ["product:1"])
    replica = copy_of(redis, start)
    shop.change([1])
    wait_until(lambda: not keys_in(proxy, "product:*"), "the first delete")
    assert marks(replica) == marks(redis)

    proxy.shards[0] = replica

    wait_until(lambda: not keys_in(proxy, "product:*"), "the delete to be redone", 20)


def test_twemproxy_is_refused_by_name(shop, shards, start, start_worker):
    worker = start_worker(shop.config(start(Twemproxy, shards=shards)), wait=False)

    told = worker.run("check", expect=1).stdout

    assert "twemproxy" in told and "start Redis" not in told
    worker.wait_log("twemproxy")
