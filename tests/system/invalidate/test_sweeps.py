"""Prefixes and TRUNCATE, carried out with SCAN."""

import re

import pytest

from stack import RedisCluster
from support import debezium_event, wait_until
from support.effects import as_input, member_bytes
from support.invalidation import fill, present, wait_gone


def truncate(table):
    return debezium_event(table, {"id": 1}) | {"op": "t", "before": None}


def test_sweeps_take_what_fits_and_treat_wildcards_as_characters(shop, kafka, redis, start_worker):
    rules = [{"table": "shop.products", "keys": ["product:{id}"], "columns": {"id": "int"}}]
    start_worker(shop.config(redis, rules=rules, allowed_prefixes=["search:"], prefix_index=0))
    doomed = ["search:a*1", "search:[x]?", "search:\\1", "product:1", "product:22"]
    spared = ["search:ab", "search:x1", "searching", "product:1:views", "other"]
    fill(redis.client, doomed + spared)
    shop.send({"prefixes": ["search:a*", "search:[x]", "search:\\"]})
    kafka.produce(shop.changes, truncate("shop.products"))
    shop.wait_done()
    assert present(redis.client, doomed + spared) == spared
    assert redis.calls("keys") == 0


@pytest.mark.parametrize("encoding", ["plain", "java"])
def test_every_effect_that_explain_prints_is_carried_out(shop, kafka, redis, start_worker, encoding):
    rule = {"table": "shop.products", "keys": ["product:{id}", "home"], "tags": ["category:{id}"], "copies": 2}
    rule |= {"hash_fields": [{"key": "prices:{id}", "field": "net"}], "columns": {"id": "int"}}
    prefixes = ["search:", "cachewarden:tag:brand:"]
    worker = start_worker(shop.config(redis, rules=[rule], allowed_prefixes=prefixes, key_encoding=encoding))

    def stored(name):
        is_plain = encoding == "plain" or name.startswith("cachewarden:")
        return (b"" if is_plain else b"\xac\xed\x00\x05t" + len(name).to_bytes(2, "big")) + name.encode()

    def contents():
        keys = [key for key in redis.raw.keys("*") if not key.startswith(b"cachewarden:marker:")]
        fields = {key: redis.raw.hkeys(key) if redis.raw.type(key) == b"hash" else [None] for key in keys}
        return {(key, field) for key in keys for field in fields[key]}

    def takes(effect, key, field):
        if effect["action"] == "sweep":
            is_key = re.match(effect["matching"].replace(r"\z", r"\Z").encode(), key)
        else:
            is_key = key == member_bytes(effect, "key")
        return is_key and (not effect.keys() & {"field", "field_hex"} or field == member_bytes(effect, "field"))

    names = [
        "product:1",
        "product:1#0",
        "product:2",
        "product:2:views",
        "home",
        "home#1",
        "cart",
        "search:a",
        "search:b",
    ]
    names += [f"cachewarden:tag:{tag}" for tag in ("category:1", "category:2", "brand:1", "brand:2", "sale", "news")]
    for topic, message, count in [
        (shop.changes, debezium_event("shop.products", {"id": 1}, {"id": 1}), 6),
        (shop.messages, {"keys": ["cart"], "tags": ["sale"]}, 2),
        (shop.messages, {"prefixes": prefixes}, 4),
        (shop.changes, truncate("shop.products"), 9),
    ]:
        redis.raw.mset({stored(name): "old" for name in names})
        for name in ("prices:1", "prices:2"):
            redis.raw.hset(stored(name), mapping={stored("net"): 1, stored("gross"): 2})
        before = contents()
        effects = worker.run("explain", "--verbose", "--topic", topic, stdin=as_input([message])).json_lines()
        doomed = {entry for entry in before if any(takes(effect, *entry) for effect in effects)}
        assert len(doomed) == count

        kafka.produce(topic, message)
        shop.wait_done()

        assert contents() == before - doomed


@pytest.mark.parametrize("by", ["truncate", "prefix"])
def test_a_sweep_of_tags_takes_them_and_no_other(shop, kafka, redis, start_worker, by):
    rule = {"table": "shop.products", "tags": ["category:{id}"]}
    start_worker(shop.config(redis, rules=[rule], allowed_prefixes=["cachewarden:tag:category:"]))
    tags = [f"cachewarden:tag:{name}" for name in ("category:1", "category:2", "brand:1")]
    fill(redis.client, tags)

    if by == "truncate":
        kafka.produce(shop.changes, truncate("shop.products"))
    else:
        shop.send({"prefixes": ["cachewarden:tag:category:"]})
    shop.wait_done()

    assert present(redis.client, tags) == tags[2:]


def test_a_key_that_may_not_be_the_rules_is_left_and_reported(shop, kafka, redis, start_worker):
    rules = [{"table": "shop.products", "keys": ["product:{id}", "product:by-slug:{slug}"]}]
    worker = start_worker(shop.config(redis, rules=rules))
    keys = ["product:42", "product:by-slug:green-tea", "product:42:views"]
    fill(redis.client, keys)

    kafka.produce(shop.changes, truncate("shop.products"))
    shop.wait_done()

    assert present(redis.client, keys) == ["product:42:views"]
    assert worker.metric("invalidate_sweep_left_keys_total", rule="shop.products") == 1
    status = worker.status()["invalidate"]
    assert (status["keys_left_by_sweeps"], status["last_key_left"]) == (1, "product:42:views")
    assert re.search("warning.*product:42:views", worker.log)

    worker.configure(shop.config(redis, rules=[rules[0] | {"on_truncate": "sweep_all"}]))
    worker.run("replay", "--since", "1h")
    assert present(redis.client, keys) == []


def test_a_sweep_takes_only_the_rules_fields_of_a_hash_if_they_have_names(shop, kafka, redis, start_worker):
    fields = [{"key": "user:{id}", "field": name} for name in ("profile", "avatar")]
    fields += [{"key": "scores:{id}", "field": "{game}"}]
    start_worker(shop.config(redis, rules=[{"table": "shop.users", "hash_fields": fields}]))
    redis.client.hset("user:7", mapping={"profile": "old", "avatar": "old", "cart": "tea"})
    redis.client.hset("scores:7", "chess", 1)

    kafka.produce(shop.changes, truncate("shop.users"))
    shop.wait_done()

    assert redis.client.hgetall("user:7") == {"cart": "tea"} and not redis.client.exists("scores:7")


@pytest.mark.parametrize("topology", ["single", "cluster"])
def test_a_sweep_takes_only_the_fields_that_fit(shop, kafka, redis, start, start_worker, topology):
    if topology == "cluster":
        redis = start(RedisCluster, shards=2, replicas=0)
    fields = [{"key": "user:{id}", "field": name} for name in ("price:{sku}", "{sku}:stock", "name")]
    fields += [{"key": "all", "field": "price:{sku}"}]
    rule = {"table": "shop.prices", "hash_fields": fields, "columns": {"sku": "int"}}
    worker = start_worker(shop.config(redis, rules=[rule], second_delete_after=0))
    others = {"cart": "tea", "price:limit": "9"}
    prices = {f"price:{sku}": "old" for sku in range(1000)}
    redis.client.hset("all", mapping=others | prices)
    for number in range(20):
        redis.client.hset(f"user:{number}", mapping=others | {"price:1": "old", "1:stock": "old", "name": "old"})
    redis.client.set("user:count", 20)

    kafka.produce(shop.changes, truncate("shop.prices"))
    shop.wait_done()

    assert [redis.client.hgetall(key) for key in ("all", *(f"user:{n}" for n in range(20)))] == [others] * 21
    assert (redis.client.get("user:count"), worker.metric("invalidate_dead_letters_total")) == ("20", 0)


def test_an_account_that_cannot_search_a_hash_leaves_no_field_stale(shop, kafka, redis, start_worker):
    url = redis.add_user("warden", "secret", "+@all", "-hscan", "~*")
    rule = {"table": "shop.prices", "hash_fields": [{"key": "user:{id}", "field": "price:{sku}"}]}
    start_worker(shop.config({"url": url}, rules=[rule]))
    redis.client.hset("user:7", "price:1", "old")

    kafka.produce(shop.changes, truncate("shop.prices"))
    shop.wait_done()

    assert not redis.client.exists("user:7")


def test_with_mysql_away_a_sweep_takes_what_is_sure_and_waits_for_types(shop, kafka, redis, mysql, proxy, start_worker):
    mysql.execute("CREATE TABLE products (id INT PRIMARY KEY, slug VARCHAR(20))")
    link = proxy(mysql.port)
    link.cut()
    rules = [{"table": f"{mysql.name}.products", "keys": ["product:{id}", "slug:{slug}"]}]
    worker = start_worker(shop.config(redis, rules=rules) | {"mysql": {"url": mysql.url_for(port=link.port)}})
    spared = ["product:42:views", "product:count"]
    fill(redis.client, ["product:42", "slug:tea", *spared])

    kafka.produce(shop.changes, truncate(f"{mysql.name}.products"))
    worker.wait_metric("invalidate_sweep_passes_total", 2)

    assert present(redis.client, ["product:42", *spared]) == spared
    assert worker.status()["invalidate"]["waiting_for_column_types"] == 1 and shop.lag() == 1
    link.restore()
    shop.wait_done()
    assert present(redis.client, ["slug:tea", *spared]) == spared
    assert worker.metric("invalidate_sweep_left_keys_total") == 0


def test_a_thousand_prefixes_share_a_pass(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, allowed_prefixes=["user:"], prefix_index=0, second_delete_after=0))
    keys = [f"user:{number}:page" for number in range(2000)]
    fill(redis.client, keys)
    shop.send({"prefixes": [f"user:{number}:" for number in range(1000)]})
    shop.wait_done()
    assert present(redis.client, keys) == keys[1000:]
    assert worker.metric("invalidate_sweep_passes_total") == 1


def test_other_deletes_go_on_during_a_sweep(shop, redis, start_worker):
    worker = start_worker(
        shop.config(
            redis, allowed_prefixes=["search:"], prefix_index=0, sweep_keys_per_second=100, second_delete_after=0
        )
    )
    redis.client.execute_command("DEBUG", "POPULATE", 100_000, "search")
    shop.send({"prefixes": ["search:"]})
    wait_until(lambda: redis.calls("scan") > 0, "the sweep to begin")
    fill(redis.client, ["product:1", "after"])
    shop.change([1])
    shop.send("after")
    wait_gone(redis.client, ["product:1", "after"])
    assert worker.status()["invalidate"]["sweeps_pending"] == 1

    worker.kill()
    worker.configure(shop.config(redis, allowed_prefixes=["search:"]))
    worker.start()
    shop.wait_done()
    assert redis.client.keys("search:*") == []


def test_nothing_deletes_a_marker_or_a_write_stream(shop, redis, mysql, start_worker):
    mysql.execute("CREATE TABLE stock (sku INT PRIMARY KEY)")
    config = shop.config(redis, allowed_prefixes=["c"])
    config["mysql"] = {"url": mysql.url}
    config["write_behind"] = {"streams": ["clicks"], "tables": [{"table": f"{mysql.name}.stock"}]}
    redis.client.xadd("clicks", {"write": '{"op": "upsert", "table": "stock", "key": {"sku": 1}}'})
    start_worker(config)
    fill(redis.client, ["cart", "cachewarden:marker:another-group"])
    shop.send({"prefixes": ["c"]}, "clicks", "cachewarden:marker:another-group")
    shop.wait_done()
    assert present(redis.client, ["cart", "clicks", "cachewarden:marker:another-group"]) == [
        "clicks",
        "cachewarden:marker:another-group",
    ]
    assert len(shop.dead_letters(2)) == 2


def test_a_key_that_migrates_past_the_scan_is_still_swept(shop, start, start_worker):
    cluster = start(RedisCluster, shards=2)
    config = shop.config(
        cluster, allowed_prefixes=["search:"], prefix_index=0, sweep_keys_per_second=100, second_delete_after=0
    )
    start_worker(config)
    keys = [f"search:{{a}}:{number}" for number in range(300)]
    source = cluster.owner(keys[0])
    target = next(node for node in cluster.primaries if node is not source)
    fill(source.client, keys)

    shop.send({"prefixes": ["search:"]})
    wait_until(lambda: target.calls("scan") > 0, "the empty node's scan")
    cluster.move_slot(cluster.slot(keys[0]), target)
    shop.wait_done()

    assert target.client.keys("search:*") == []


def test_a_sweep_does_not_wait_for_the_target_of_an_abandoned_migration(shop, start, start_worker):
    cluster = start(RedisCluster, shards=2)
    worker = start_worker(shop.config(cluster, allowed_prefixes=["search:"]))
    slot, source, target = cluster.slot("a"), cluster.owner("a"), cluster.add_shard()

    def node_id(node):
        return node.client.execute_command("CLUSTER", "MYID")

    target.raw.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
    source.raw.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
    shop.send("a")
    shop.wait_done()
    source.raw.execute_command("CLUSTER", "SETSLOT", slot, "STABLE")
    target.kill()

    shop.send({"prefixes": ["search:"]})
    shop.wait_done()
    assert f":{target.port}" not in worker.get("/status")[1]
