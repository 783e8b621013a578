"""Changes are lost or values rewritten, so a paced sweep removes the keys that may be stale."""

import time

import pytest

from stack import RedisCluster, RedisServer, wait_until
from stack.proxy import Proxy
from stack.redis_proxies import ShardingProxy
from support import debezium_event
from support.invalidation import RULES, Shop, fill, marks, present, product_keys, wait_gone
from support.kafka_logs import meanwhile, recreate
from support.problems import wait_no_problem, wait_problem

KEYS = product_keys(range(1000, 1300))
SLOW = {"paced_sweep_deletes_per_second": 5}


def ddl(sql, database="shop"):
    source = {"connector": "mysql", "db": database, "ts_ms": time.time_ns() // 1_000_000}
    return {"source": source, "databaseName": database, "ddl": sql}


def lose_changes(shop, worker, topic=None):
    """Retention removes a message of each partition while the worker is stopped."""
    topic = topic or shop.changes
    shop.kafka.wait_committed("invalidate", topic)
    wait_until(
        lambda: shop.kafka.committed("invalidate", topic).keys() == shop.kafka.end_offsets(topic).keys(), "commits"
    )
    with meanwhile(worker, "stopped"):
        for partition in shop.kafka.end_offsets(topic):
            shop.kafka.produce(topic, "lost", partition=partition)
            shop.kafka.delete_records(topic, partition=partition)


def started(shop, redis, start_worker, **settings):
    worker = start_worker(shop.config(redis, **settings))
    for partition in shop.kafka.end_offsets(shop.changes):
        shop.change([1], partition=partition)
    shop.wait_done()
    return worker


def started_with_a_past(shop, cache, node, start_worker):
    """The topic has a message that no redo reaches."""
    shop.change([1])
    worker = start_worker(shop.config(cache, start_from="latest", redo_window="100ms"))
    shop.change([2])
    shop.wait_marked(node)
    time.sleep(0.2)  # which takes the start out of the window
    return worker


def deleted_so_far(worker):
    return worker.status()["invalidate"].get("paced_sweep", {}).get("keys_deleted", 0)


def test_the_gaps_of_many_partitions_share_a_sweep_of_keys_fields_and_tags(kafka, redis, start_worker):
    shop, client = Shop(kafka, partitions=8), redis.client
    rules = [
        {
            "table": "shop.products",
            "keys": ["product:{id}"],
            "tags": ["kind:{id}"],
            "hash_fields": [{"key": "card:{id}", "field": "price"}],
        },
        {"table": "shop_*.orders_*", "keys": ["order:{@database}:{@table}", "orders"]},
    ]
    worker = started(shop, redis, start_worker, rules=rules, broadcast=True)
    stale = [*KEYS, "cachewarden:tag:kind:7", "order:shop_1:orders_2", "orders"]
    others = ["product:count", "product:7:views", "session:7"]
    fill(client, stale + others)
    client.hset("card:7", mapping={"price": 1, "name": "tea"})
    announced = client.xrevrange("cachewarden:broadcast", count=1)[0][0]

    lose_changes(shop, worker)

    shop.wait_done()
    assert present(client, stale + others) == others
    assert client.hgetall("card:7") == {"name": "tea"}
    assert worker.metric("invalidate_gap_messages_total") == 8
    assert worker.metric("invalidate_sweep_passes_total") < 8
    assert any("clear" in str(entry) for _, entry in client.xrange("cachewarden:broadcast", f"({announced}"))


@pytest.mark.parametrize("types_from", ["mysql", "values"])
def test_a_key_column_that_becomes_text_within_a_gap_is_swept_or_reported(
    kafka, redis, mysql, start_worker, types_from
):
    shop, table = Shop(kafka), f"{mysql.name}.products"
    mysql.execute("CREATE TABLE products (id INT PRIMARY KEY)")
    config = shop.config(redis, rules=[{"table": table, "keys": ["product:{id}"]}])
    worker = start_worker(config | ({"mysql": {"url": mysql.url_for()}} if types_from == "mysql" else {}))
    kafka.produce(shop.changes, debezium_event(table, after={"id": 1}))
    shop.wait_done()
    stale = ["product:7", "product:tea7"]
    with meanwhile(worker, "frozen"):
        mysql.execute("ALTER TABLE products MODIFY id VARCHAR(20)")
        fill(redis.client, [*stale, "product:7:views"])
        for _ in range(2):  # a fetch that was under way brings the first
            kafka.produce(shop.changes, debezium_event("shop.logs", after={"id": 1}))
            kafka.delete_records(shop.changes)
    if types_from == "mysql":
        wait_gone(redis.client, stale, timeout=20)
    else:  # it could as well be the application's
        worker.wait_metric("invalidate_sweep_left_keys_total", 1)
        shop.wait_done()
        assert present(redis.client, stale) == ["product:tea7"]
    assert present(redis.client, ["product:7:views"])


def test_a_field_that_fits_only_another_type_after_a_gap_is_reported(kafka, redis, start_worker):
    shop = Shop(kafka)
    rule = {"table": "shop.products", "hash_fields": [{"key": "prices", "field": "of:{id}"}]}
    worker = start_worker(shop.config(redis, rules=[rule]))
    kafka.produce(shop.changes, debezium_event("shop.products", after={"id": 1}, schema=True))
    shop.wait_done()
    with meanwhile(worker, "frozen"):
        redis.client.hset("prices", mapping={"of:7": "stale", "of:tea7": "stale", "total": "fresh"})
        for _ in range(2):  # a fetch that was under way brings the first
            kafka.produce(shop.changes, debezium_event("shop.logs", after={"id": 1}))
            kafka.delete_records(shop.changes)
    worker.wait_metric("invalidate_sweep_left_keys_total", 1, timeout=20)
    shop.wait_done()
    assert sorted(redis.client.hkeys("prices")) == ["of:tea7", "total"]
    assert worker.status()["invalidate"]["last_key_left"] == "prices, field of:tea7"


def test_a_key_column_that_was_text_before_a_backlogs_alter_is_reported(kafka, redis, mysql, start_worker):
    shop, table = Shop(kafka), f"{mysql.name}.products"
    mysql.execute("CREATE TABLE products (id INT PRIMARY KEY)")
    alter = {"type": "table-alter", "database": mysql.name, "table": "products", "ts": time.time_ns() // 10**6}
    kafka.produce(shop.changes, alter | {"sql": "ALTER TABLE products MODIFY id INT"})
    fill(redis.client, ["product:7", "product:tea7"])
    config = shop.config(redis, rules=[{"table": table, "keys": ["product:{id}"]}])
    worker = start_worker(config | {"mysql": {"url": mysql.url}})
    shop.wait_done()
    assert not redis.client.exists("product:7")
    assert worker.status()["invalidate"]["last_key_left"] == "product:tea7"


def test_a_topic_named_after_a_table_spares_the_other_rules(kafka, redis, start_worker):
    shop = Shop(kafka)
    shop.changes = kafka.topic("shop.products")
    others = [{"table": "shop.users", "keys": ["user:{id}"]}, {"table": "shop.*", "keys": ["{@table}:{id}"]}]
    worker = started(shop, redis, start_worker, rules=[*RULES, *others])
    fill(redis.client, [*KEYS, "user:1", "products:1"])
    lose_changes(shop, worker)
    shop.wait_done()
    assert present(redis.client, [*KEYS, "user:1", "products:1"]) == ["user:1"]


@pytest.mark.parametrize("loss", ["retention", "re-creation"])
def test_a_long_sweep_is_paced_holds_up_nothing_and_outlives_a_crash(kafka, redis, start_worker, loss):
    shop = Shop(kafka)
    settings = {"allowed_prefixes": ["page:"]}
    worker = started(shop, redis, start_worker, **settings, **SLOW)
    worker.configure(shop.config(redis, **settings, **SLOW) | {"alert_after": "1s"})
    keys = product_keys(range(1000, 3000))
    fill(redis.client, keys)
    began = time.monotonic()
    if loss == "retention":
        lose_changes(shop, worker)
    else:
        with meanwhile(worker, "stopped"):
            recreate(kafka, shop.changes)
    wait_until(lambda: deleted_so_far(worker) >= 5, "the sweep to be under way")

    fill(redis.client, ["page:1", *product_keys(range(100))])
    shop.send({"prefixes": ["page:"]})
    shop.change(range(100))
    wait_gone(redis.client, ["page:1", *product_keys(range(100))])
    wait_until(lambda: worker.metric("invalidate_oldest_pending_seconds") == 0, "nothing to look late")
    assert worker.status()["problems"] == []
    assert "paced sweep" in worker.run("status", expect=None).stdout
    worker.kill()
    assert len(keys) - len(present(redis.client, keys)) < 20 + 5 * (time.monotonic() - began)

    worker.configure(shop.config(redis, paced_sweep_deletes_per_second=0))
    worker.start()
    wait_gone(redis.client, keys)


def test_a_partition_that_is_replaced_while_it_is_read_is_swept_by_its_next_owner(kafka, redis, start_worker):
    """The account can't keep a marker, so only the commit says that a sweep is owed."""
    shop = Shop(kafka)
    account = {"url": redis.add_user("plain", "secret", "~*", "+@all", "-eval")}
    worker = started(shop, account, start_worker, **SLOW)
    fill(redis.client, KEYS)
    with meanwhile(worker, "frozen"):
        recreate(kafka, shop.changes)
        shop.change([2, 3, 4])
    wait_until(lambda: deleted_so_far(worker) > 0, "the sweep to be under way")
    wait_until(lambda: kafka.committed("invalidate", shop.changes) == {0: 0}, "a commit in the new topic")
    worker.kill()
    worker.configure(shop.config(account))
    worker.start()
    wait_gone(redis.client, KEYS)


@pytest.mark.parametrize("lost", [True, False])
def test_a_commit_that_has_expired_is_a_gap_only_if_messages_went_too(kafka, redis, start_worker, lost):
    shop = Shop(kafka)
    worker = started(shop, redis, start_worker)
    fill(redis.client, KEYS)
    with meanwhile(worker, "stopped"):
        group = f"{kafka.group}.invalidate"
        kafka.admin.delete_consumer_groups([group])[group].result(60)
        shop.change([2])
        kafka.delete_records(shop.changes, before=2 if lost else 1)
    shop.wait_marked(redis)
    assert present(redis.client, KEYS) == ([] if lost else KEYS)
    assert worker.metric("invalidate_gap_messages_total") == lost


def feed_topic(shop, name, tables):
    """Makes it the topic of changes, with a row of each table in its first partition."""
    shop.changes = shop.kafka.topic(name, partitions=2)
    for table in tables:
        shop.kafka.produce(shop.changes, debezium_event(table, after={"id": 1}), partition=0)


@pytest.mark.parametrize(
    ("name", "tables", "state", "is_swept"),
    [
        ("shop.products", [], "frozen", True),
        ("shop.all_shards", [], "running", True),
        ("shop.logs", ["shop.logs", "shop.visits"], "running", True),
        ("shop.logs", ["shop.logs", "shop.products"], "stopped", True),
        ("shop._products_gho", ["shop._products_gho"], "running", False),
        ("shop._products_gho", ["shop._products_gho"], "stopped", True),
    ],
)
def test_a_deleted_topic_is_swept_unless_no_rule_needs_it(kafka, redis, start_worker, name, tables, state, is_swept):
    shop = Shop(kafka)
    feed_topic(shop, name, tables)
    worker = start_worker(shop.config(redis))
    shop.wait_marked(redis)
    fill(redis.client, KEYS)
    with meanwhile(worker, state):
        kafka.delete_topic(shop.changes)
    wait_until(lambda: not any(shop.changes in field for field in marks(redis)), "its marks to go")
    assert present(redis.client, KEYS) == ([] if is_swept else KEYS)


def test_a_topic_that_is_deleted_with_a_backlog_is_swept_whatever_it_had_held(kafka, redis, start_worker):
    shop = Shop(kafka)
    feed_topic(shop, "shop.logs", ["shop.logs"])
    worker = start_worker(shop.config(redis))
    shop.wait_marked(redis)
    fill(redis.client, KEYS)
    redis.client.save()
    redis.stop()
    wait_until(lambda: worker.metric("server_up", kind="redis") == 0, "reading to stop")
    shop.change([1000], partition=0)
    wait_until(lambda: worker.metric("invalidate_lag_messages", topic=shop.changes, partition="0") == 1, "a backlog")
    kafka.delete_topic(shop.changes)
    wait_until(lambda: shop.changes not in worker.get("/metrics")[1], "its partitions to be given up")
    redis.start()
    worker.wait_log("the topic was deleted")
    wait_gone(redis.client, KEYS)


def test_a_gap_is_swept_though_its_topic_had_held_only_a_table_without_a_rule(kafka, redis, start_worker):
    """Other tables may have been routed to it since."""
    shop = Shop(kafka)
    feed_topic(shop, "shop.logs", ["shop.logs"])
    worker = start_worker(shop.config(redis))
    shop.wait_done()
    fill(redis.client, KEYS)
    with meanwhile(worker, "stopped"):
        kafka.produce(shop.changes, "lost", partition=0)
        kafka.delete_records(shop.changes, partition=0)
    wait_gone(redis.client, KEYS)


def test_lost_heartbeats_and_messages_that_aged_after_being_read_sweep_nothing(kafka, redis, start_worker):
    shop = Shop(kafka)
    heartbeats = kafka.create_topic(f"__debezium-heartbeat.{kafka.group}")
    worker = started(shop, redis, start_worker, change_topics=[shop.changes, heartbeats])
    kafka.produce(heartbeats, {"ts_ms": 1})
    fill(redis.client, KEYS)
    kafka.delete_records(shop.changes)

    lose_changes(shop, worker, heartbeats)

    kafka.wait_committed("invalidate", heartbeats)
    shop.change([2])
    shop.wait_done()
    assert present(redis.client, KEYS) == KEYS
    assert worker.stop() == 0
    kafka.delete_topic(heartbeats)


def test_the_mark_that_the_first_release_left_of_a_deleted_topic_sweeps_nothing(kafka, redis, start_worker):
    shop, field = Shop(kafka), f"{kafka.group}.changes.retired:0"
    worker = started(shop, redis, start_worker, change_topics=[shop.changes, f"^{kafka.group}.changes.*"])
    shop.wait_marked(redis)
    fill(redis.client, KEYS)
    with meanwhile(worker, "stopped"):
        (marker,) = redis.client.keys("cachewarden:marker:*")
        shard = redis.client.hget(marker, f"{shop.changes}:0").split()[2]
        redis.client.hset(marker, field, f"1 5 {shard} 4 1700000000000")
    wait_until(lambda: field not in marks(redis), "that mark to go")
    assert present(redis.client, KEYS) == KEYS


@pytest.mark.parametrize("loss", ["retention", "re-creation"])
def test_a_gap_is_swept_once_more_when_mysql_is_back_and_counted_once(kafka, redis, mysql, start_worker, loss):
    """Until the primary answers, the changes may not be visible, so a reader may cache the old rows again."""
    shop = Shop(kafka)
    with Proxy(mysql.port) as link:
        worker = start_worker(shop.config(redis) | {"mysql": {"url": mysql.url_for(port=link.port)}})
        shop.change([1])
        shop.wait_done()
        link.cut()
        if loss == "retention":
            lose_changes(shop, worker)
        else:
            with meanwhile(worker, "stopped"):
                recreate(kafka, shop.changes)
        worker.wait_log("the second pass of a paced sweep")
        wait_until(lambda: worker.status()["invalidate"]["sweeps_pending"] == 0, "the passes to end")
        fill(redis.client, KEYS)
        link.restore()
        wait_gone(redis.client, KEYS)
        shop.change([2])
        shop.wait_done()
        assert worker.metric("invalidate_gap_messages_total") == (loss == "retention")


def test_a_sweep_that_keeps_losing_redis_is_loud_until_it_ends(kafka, redis, start_worker):
    shop = Shop(kafka)
    with Proxy(redis.port) as link:
        worker = start_worker(shop.config({"url": f"redis://127.0.0.1:{link.port}"}) | {"alert_after": "1s"})
        fill(redis.client, KEYS)
        was_cut = link.cut_before(b"product:*")
        kafka.produce(shop.changes, ddl("ALTER TABLE products DROP price"))
        while not any(problem["kind"] == "sweep_repeating" for problem in worker.status()["problems"]):
            assert was_cut.wait(60)
            was_cut = link.cut_before(b"product:*")
        shop.wait_done()
        assert present(redis.client, KEYS) == []
        wait_no_problem(worker)


def test_a_sweep_is_made_again_if_redis_forgets_it(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = started(shop, redis, start_worker)
    shop.wait_marked(redis)
    fill(redis.client, KEYS)
    redis.client.save()
    lose_changes(shop, worker)
    shop.wait_marked(redis)
    assert present(redis.client, KEYS) == []
    with meanwhile(worker, "frozen"):
        redis.restart()
        assert present(redis.client, KEYS) == KEYS
    wait_gone(redis.client, KEYS)


def test_what_cannot_be_swept_is_loud_and_holds_no_commit(kafka, redis, start_worker):
    shop = Shop(kafka)
    rules = [
        {"name": "bare", "table": "shop.a", "keys": ["{id}:name"]},
        {"name": "spared", "table": "shop.b", "keys": ["b:{id}"], "on_truncate": "report"},
    ]
    worker = started(shop, redis, start_worker, rules=rules)
    fill(redis.client, ["1:name", "b:1"])
    lose_changes(shop, worker)
    wait_problem(worker, "keys_unswept", "bare", "starts with no literal text")
    wait_problem(worker, "keys_unswept", "spared", "on_truncate: report")
    shop.wait_done()

    worker.configure(shop.config(redis, rules=[{"table": "shop.b", "keys": ["b:{id}"]}], on_gap="report"))
    lose_changes(shop, worker)
    wait_problem(worker, "keys_unswept", shop.changes, "`on_gap` is `report`")
    lose_changes(shop, worker, shop.messages)
    wait_problem(worker, "keys_unswept", shop.messages, "delete-cache messages")
    shop.wait_done()
    assert present(redis.client, ["1:name", "b:1"]) == ["1:name", "b:1"]


@pytest.mark.parametrize("obstacle", ["proxy", "account"])
def test_a_redis_without_scan_is_loud_and_holds_no_commit(kafka, redis, start, start_worker, obstacle):
    shop = Shop(kafka)
    if obstacle == "proxy":
        cache = start(ShardingProxy, shards=[redis, start(RedisServer)], style="envoy")
    else:
        cache = {"url": redis.add_user("plain", "secret", "~*", "+@all", "-scan")}
    worker = started(shop, cache, start_worker)
    lose_changes(shop, worker)
    wait_problem(worker, "keys_unswept", "Redis", "SCAN")
    shop.wait_done()


def restore_a_copy_without_a_marker(kafka, start_worker, cache, node, keys, state):
    shop = Shop(kafka)
    fill(node.client, keys)
    node.client.save()
    worker = started_with_a_past(shop, cache, node, start_worker)
    assert present(node.client, keys) == keys, "a first start sweeps nothing"
    with meanwhile(worker, state):
        node.restart()


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_a_restored_copy_without_a_marker_is_swept(kafka, redis, start_worker, state):
    restore_a_copy_without_a_marker(kafka, start_worker, redis, redis, KEYS, state)
    wait_gone(redis.client, KEYS)


@pytest.mark.soak
@pytest.mark.parametrize("state", ["running", "stopped"])
def test_torture_a_restored_cluster_node_without_a_marker_is_swept(kafka, start, start_worker, state):
    cluster = start(RedisCluster)
    keys = [key for key in KEYS if cluster.slot(key) < 5000]
    restore_a_copy_without_a_marker(kafka, start_worker, cluster, cluster.owner(0), keys, state)
    cluster.wait_settled()
    wait_gone(cluster.owner(0).client, keys)


def test_a_redis_that_comes_back_empty_is_not_swept(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = started_with_a_past(shop, redis, redis, start_worker)
    redis.restart()
    shop.wait_marked(redis)
    assert worker.metric("invalidate_sweep_passes_total") == 0


def test_a_marker_that_was_evicted_unseen_sweeps_nothing(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = started_with_a_past(shop, redis, redis, start_worker)
    fill(redis.client, KEYS)
    with meanwhile(worker, "stopped"):
        redis.client.delete(*redis.client.keys("cachewarden:marker:*"))
    shop.wait_marked(redis)
    assert present(redis.client, KEYS) == KEYS


def test_a_stream_of_statements_does_not_fill_the_buffer(kafka, redis, start_worker):
    shop = Shop(kafka, partitions=4)
    worker = started(shop, redis, start_worker, buffer="64KB", **SLOW)
    fill(redis.client, product_keys(range(3000)))
    for partition in range(4):
        kafka.produce(shop.changes, *[ddl("ALTER TABLE products DROP COLUMN price")] * 500, partition=partition)
    shop.change(range(100))
    wait_gone(redis.client, product_keys(range(100)))
    assert worker.status()["invalidate"]["sweeps_pending"] <= 2
    assert kafka.committed("invalidate", shop.changes) == dict.fromkeys(range(4), 1)
