"""The worker's fills beside an application that uses plain GET, SET and DEL."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import RedisCluster
from stack.process import spawn
from support import wait_until
from support.binary import BINARY, write_config
from support.refresh import Gate, change, config, slot_of, with_invalidation
from support.upkeep import SCRIPTS, create_products

SCRIPT_RIGHTS = "+eval +evalsha +get +mget +set +del +type +time +pttl +pexpire +persist +hset +hmget +hdel"


@pytest.fixture
def gate(mysql):
    create_products(mysql, 1)
    return Gate(mysql)


def gated(mysql, redis, gate, lease="60s"):
    settings = config(mysql, redis, query=gate.query)
    settings["refresh"]["lease"] = lease
    return settings


@pytest.mark.parametrize(("old", "stop"), [(None, signal.SIGINT), ("0", signal.SIGKILL)])
def test_get_works_during_a_fill_and_after_its_end(mysql, redis, gate, tmp_path, old, stop):
    if old:
        redis.client.set("product:1", old)
    path = write_config(tmp_path / "warm.yaml", gated(mysql, redis, gate))
    with gate.closed(), spawn([BINARY, "warm", "--overwrite", "-c", path], stdout=subprocess.DEVNULL) as warming:
        try:
            gate.wait_reached()
            assert redis.client.get("product:1") == old
        finally:
            warming.send_signal(stop)
    assert redis.client.get("product:1") == old


@pytest.mark.parametrize(
    ("old", "commands", "expected"),
    [
        (None, [("UNLINK",)], "99"),  # also all that an instance of an earlier release does
        (None, [("SET", "mine")], "mine"),
        (None, [("SET", "mine"), ("DEL",)], "99"),
        ("0", [("DEL",)], None),
        ("0", [("SET", "mine")], "mine"),
        ("0", [("DEL",), ("SET", "0", "EX", 99)], None),
    ],
)
def test_a_row_read_before_a_plain_command_does_not_outlast_it(
    mysql, redis, gate, cachewarden, old, commands, expected
):
    if old:
        redis.client.set("product:1", old)
    with ThreadPoolExecutor() as pool, gate.closed():
        warming = pool.submit(cachewarden, "warm", "--overwrite", config=gated(mysql, redis, gate))
        gate.wait_reached()
        mysql.execute("UPDATE products SET price = 99")
        for name, *arguments in commands:
            redis.client.execute_command(name, "product:1", *arguments)
    warming.result()

    assert redis.client.get("product:1") == expected
    assert redis.client.keys("cachewarden:*") == []


def test_a_row_deleted_during_the_fill_leaves_no_value(mysql, redis, gate, cachewarden):
    with ThreadPoolExecutor() as pool, gate.closed():
        warming = pool.submit(cachewarden, "warm", "--json", config=gated(mysql, redis, gate))
        gate.wait_reached()
        mysql.execute("DELETE FROM products")
        redis.client.delete("product:1")
    assert (warming.result().json()["no_row"], redis.client.dbsize()) == (1, 0)


def test_a_value_that_was_never_confirmed_lasts_only_for_a_lease(mysql, redis, proxy, cachewarden):
    create_products(mysql, 1)
    redis.client.script_load(SCRIPTS["fill"])
    link = proxy(redis.port)
    link.cut_before(b"$7\r\n3600000")
    settings = config(mysql, redis) | {"redis": {"url": redis.url_for(port=link.port)}}
    settings["refresh"]["lease"] = "60s"

    cachewarden("warm", config=settings, expect=1)

    assert redis.calls("set") == 1
    assert redis.client.pttl("product:1") in (-2, *range(60_001))


def test_logical_expiry_and_old_records_end_as_strings(mysql, redis, cachewarden):
    create_products(mysql, 3)
    redis.client.hset("product:2", mapping={"cachewarden": 1, "value": "old", "fresh_until": 1})
    redis.client.hset("product:3", mapping={"cachewarden": 1, "lease": "dead", "lease_until": 1})

    cachewarden("warm", config=config(mysql, redis, stale_for="10h"))

    assert [redis.client.get(f"product:{n}") for n in (1, 2, 3)] == ["1", "2", "3"]
    assert 10 * 3600 < redis.client.ttl("product:1") < 12 * 3600


def test_a_value_that_differs_at_each_query_is_filled(mysql, redis, cachewarden):
    create_products(mysql, 3)
    settings = config(mysql, redis, query="SELECT id, UUID() AS value FROM products")
    assert cachewarden("warm", "--json", config=settings).json()["filled"] == 3
    assert redis.client.ttl("product:1") > 3000


def test_the_scripts_rights_are_enough_to_warm(mysql, redis, cachewarden):
    create_products(mysql, 3)
    url = redis.add_user("warmer", "secret", *SCRIPT_RIGHTS.split(), "~product:*", "~cachewarden:*")
    settings = config(mysql, redis) | {"redis": {"url": url}}
    assert cachewarden("warm", "--json", config=settings).json()["filled"] == 3
    assert cachewarden("warm", "--json", "--overwrite", config=settings).json()["filled"] == 3


def test_keys_with_any_braces_are_warmed_in_a_cluster(mysql, start, cachewarden):
    cluster = start(RedisCluster, shards=2, replicas=0)
    names = [b"a", b"{t}x", b"{}x", b"}{", b"x}", b"{x", b"{{y}}", b"\xff\x00{\xfe}"]
    mysql.execute("CREATE TABLE names (name VARBINARY(9) PRIMARY KEY)")
    mysql.execute_many("INSERT INTO names VALUES (%s)", [(name,) for name in names])
    settings = config(mysql, cluster, key="n:{name}", query="SELECT name, 'v' AS value FROM names")
    slot = slot_of(b"n:a")

    with cluster.migrating(slot, next(node for node in cluster.primaries if node is not cluster.owner(slot))):
        result = cachewarden("warm", "--json", config=settings, expect=1)
    assert (result.json()["filled"], "migrating" in result.stderr) == (len(names) - 1, True)
    cachewarden("warm", config=settings)

    assert {key for node in cluster.primaries for key in node.raw.scan_iter()} == {b"n:" + name for name in names}


def test_a_server_that_hides_its_slots_is_warmed(mysql, start, cachewarden):
    create_products(mysql, 20)
    [node] = start(RedisCluster, shards=1, replicas=0).primaries
    url = node.add_user("warmer", "secret", "+@all", "-cluster", "~*")  # as behind a proxy
    assert cachewarden("warm", "--json", config=config(mysql, node) | {"redis": {"url": url}}).json()["filled"] == 20


def test_a_write_stream_is_never_filled(mysql, redis, cachewarden):
    create_products(mysql, 2)
    settings = config(mysql, redis) | {"write_behind": {"streams": ["product:2"], "tables": [{"table": "a.b"}]}}
    cachewarden("warm", config=settings)
    assert redis.client.keys() == ["product:1"]


def test_a_rule_for_audits_writes_nothing(kafka, mysql, redis, start_worker):
    create_products(mysql, 2)
    topic = kafka.topic()
    settings = with_invalidation(config(mysql, redis, ttl=None), kafka, topic) | {"audit": {}}
    witness = {"key": "witness:{id}", "query": "SELECT id, price AS value FROM products", "ttl": "1h"}
    settings["refresh"]["rules"].append(witness)
    settings["invalidate"]["rules"][0]["keys"].append("witness:{id}")
    start_worker(settings)

    for number in (1, 2):
        kafka.produce(topic, change(number))
        kafka.wait_committed("invalidate", topic)
        wait_until(lambda: redis.client.mget(f"witness:{number}")[0], "the other rule's reload")  # noqa: B023

    assert redis.client.keys("product:*") == []


def test_warm_leaves_out_a_rule_without_a_ttl(mysql, redis, cachewarden):
    create_products(mysql, 2)
    settings = config(mysql, redis, ttl=None)
    assert "only for audit" in cachewarden("warm", "products", config=settings, expect=1).stderr
    assert "need a ttl" in cachewarden("warm", config=config(mysql, redis, ttl=None, every="1m"), expect=2).stderr
    assert redis.client.dbsize() == 0
