"""`doctor` finds what was planted, and nothing in a healthy Redis."""

import pytest
from redis import ConnectionError as RedisConnectionError

from stack import RedisCluster, RedisServer, redis_flavors, redis_settings
from support import wait_until

FILL = "for i = 1, ARGV[2] do redis.call('SET', ARGV[1] .. i, 'v', 'EX', 3600 + i % ARGV[3]) end"
READ = "for i = 1, ARGV[1] do redis.call('GET', KEYS[1]) end"
HEALTHY = ["maxmemory 200mb", "maxmemory-policy allkeys-lfu", "slowlog-log-slower-than 10000000"]


def checks_at(node, level):
    return {finding["check"] for finding in node["findings"] if finding["level"] == level}


@pytest.mark.parametrize("flavor", redis_flavors())
def test_each_planted_fault_is_found(start, cachewarden, flavor):
    redis = start(RedisServer, flavor=flavor, config=HEALTHY)
    client, settings = redis.client, {"redis": {"url": redis.url}}
    client.eval(FILL, 0, "spread:", 2000, 360)
    client.mget([f"spread:{n}" for n in range(1, 200)])
    (node,) = cachewarden("doctor", "--json", "--strict", config=settings).json()["nodes"]
    assert (checks_at(node, "warning"), checks_at(node, "unknown"), node["sampled_keys"]) == (set(), set(), 2000)

    client.eval(FILL, 0, "together:", 2000, 1)
    client.mset({f"lasting:{n}": "v" for n in range(1000)})
    redis.raw.set(b"big:\xff\n", b"x" * 2_000_000, ex=9999)
    client.eval(READ, 1, "spread:7", 30_000)
    client.eval(READ, 1, "missing", 30_000)
    client.config_set("slowlog-log-slower-than", 1000)
    client.execute_command("DEBUG", "SLEEP", "0.3")
    client.config_set("slowlog-log-slower-than", 10_000_000)
    client.config_set("maxmemory", int(client.info("memory")["used_memory"] * 1.15))
    client.config_set("maxclients", 1)
    with pytest.raises(RedisConnectionError):
        redis.connect().ping()
    client.config_set("maxclients", 100)

    (node,) = cachewarden("doctor", "--json", config=settings).json()["nodes"]
    planted = {"hit_rate", "memory", "connections", "slow_log", "big_keys", "hot_keys", "no_ttl", "ttl_burst"}
    assert checks_at(node, "warning") == planted
    assert [key["key"] for key in node["big_keys"] + node["hot_keys"]] == ["big:\\xff\\x0a", "spread:7"]
    assert "the slowest was DEBUG" in cachewarden("doctor", "--strict", config=settings, expect=1).stdout
    assert redis.calls("keys") == 0


def test_refused_commands_leave_the_other_checks_standing(redis, cachewarden):
    redis.client.set("idle", "v")
    wait_until(lambda: redis.client.object("idletime", "idle") >= 1, "the key to idle")
    url = redis.add_user("managed", "secret", "+@all", "~*", "-config", "-slowlog", "-memory", "-object")

    (node,) = cachewarden("doctor", "--json", config={"redis": {"url": url}}).json()["nodes"]
    assert checks_at(node, "unknown") == {"hit_rate", "slow_log", "big_keys", "hot_keys"}
    assert checks_at(node, "warning") == {"memory", "eviction_policy", "no_ttl"}

    cachewarden("doctor", config={"redis": {"url": redis.url}})
    assert redis.client.object("idletime", "idle") >= 1


def test_every_node_of_a_cluster_is_examined(start, cachewarden):
    cluster = start(RedisCluster, shards=2, replicas=0)
    for number in range(100):
        cluster.client.set(f"key:{number}", "v")
    settings = {"redis": redis_settings(cluster)}

    nodes = cachewarden("doctor", "--json", config=settings).json()["nodes"]
    assert {node["node"]: node["sampled_keys"] for node in nodes} == {
        primary.address: primary.client.dbsize() for primary in cluster.primaries
    }

    next(node for node in cluster.primaries if node.url != cluster.url).kill()
    nodes = cachewarden("doctor", "--json", "--sample", "0", config=settings, expect=1).json()["nodes"]
    assert sorted("error" in node for node in nodes) == [False, True]


def test_the_service_publishes_the_vitals(start, start_worker):
    redis = start(RedisServer, config=HEALTHY)
    redis.client.set("present", "v")
    worker = start_worker({"redis": {"url": redis.url}, "doctor": {"every": "100ms"}})

    def hit_ratio():
        redis.client.mget(["present"] * 300 + ["missing"] * 100)
        return worker.metric("redis_hit_ratio", node=redis.address)

    assert wait_until(hit_ratio, "the hit ratio") == 0.75
    assert 0 < worker.metric("redis_memory_ratio") < 0.1
    assert worker.metric("redis_fragmentation_ratio") > 0

    redis.kill()
    wait_until(lambda: "cachewarden_redis_memory_ratio{" not in worker.get("/metrics")[1], "old figures to go")
    assert "error" in worker.status()["doctor"]
