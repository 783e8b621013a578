"""`warm`, refresh rules and `audit`: keys whose values come from a query."""

import collections
import functools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from stack import RedisCluster, RedisSentinel
from support import wait_until
from support.kafka_logs import recreate
from support.refresh import Gate, change, config, with_invalidation
from support.upkeep import PRODUCT_RULE, SCRIPTS, count_queries, create_products

EXPIRIES = (
    "local t = {} for i = ARGV[1], ARGV[2] do t[#t + 1] = redis.call('PEXPIRETIME', 'product:' .. i) end return t"
)


def value_of(redis, number):
    return redis.client.mget(f"product:{number}")[0]


def queries_in_worst_second(database, redis, count):
    """Readers want every key all the time, so each second's expiries become that second's queries."""
    expiries = redis.client.eval(EXPIRIES, 0, 1, count)
    assert min(expiries) > 0
    second = collections.Counter(time // 1000 for time in expiries).most_common(1)[0][0]
    return count_queries(database, [n for n, time in enumerate(expiries, 1) if time // 1000 == second])


def test_warmed_keys_expire_spread_out(mysql, redis, cachewarden):
    count = 100_000
    create_products(mysql, count)
    redis.client.eval("for i = 1, ARGV[1] do redis.call('SET', 'product:' .. i, i, 'EX', 3600) end", 0, count)
    together = queries_in_worst_second(mysql, redis, count)
    redis.client.flushall()

    report = cachewarden("warm", "--json", config=config(mysql, redis)).json()

    assert report["filled"] == redis.client.dbsize() == count
    assert redis.client.mget([f"product:{n}" for n in range(1, count, 97)]) == [str(n) for n in range(1, count, 97)]
    spread = queries_in_worst_second(mysql, redis, count)
    print(f"queries in the worst second: {together} after plain SETs, {spread} after warm")
    assert together >= 10 * spread
    assert spread < 400, "an even spread over 360 seconds gives 278"


def test_warm_never_overwrites_a_newer_invalidation(mysql, redis, cachewarden):
    create_products(mysql, 1)
    gate = Gate(mysql)
    settings = config(mysql, redis, query=gate.query)
    settings["refresh"]["lease"] = "60s"
    with ThreadPoolExecutor() as pool, gate.closed():
        warming = pool.submit(cachewarden, "warm", "--json", config=settings)
        gate.wait_reached()
        mysql.execute("UPDATE products SET price = 99")
        redis.client.hdel("cachewarden:leases", "product:1")
        redis.client.unlink("product:1")

    assert warming.result().json()["revoked"] == 1
    assert redis.calls("set") == 0


def test_warm_leaves_what_is_there_unless_told(mysql, redis, cachewarden):
    create_products(mysql, 6)
    mysql.execute("UPDATE products SET price = NULL WHERE id = 4", "UPDATE products SET featured = 0 WHERE id = 5")
    redis.client.set("product:1", "old")
    redis.client.hset("product:2", "an application's", "own hash")
    settings = config(mysql, redis, hot="featured -- comment")

    assert "5 keys would be tried" in cachewarden("warm", "--dry-run", config=settings).stdout
    assert redis.client.dbsize() == 2
    report = cachewarden("warm", "products", "--json", config=settings).json()
    assert [report[name] for name in ("filled", "present", "foreign", "no_row")] == [2, 1, 1, 1]
    assert [value_of(redis, n) for n in range(1, 7)] == ["old", None, "3", None, None, "6"]
    assert not redis.client.exists("product:4")

    cachewarden("warm", "--overwrite", "--where", "id IN (1, 5)", config=settings)
    assert [value_of(redis, n) for n in (1, 5)] == ["1", "5"]


def test_warm_keeps_to_its_rate(mysql, redis, cachewarden):
    create_products(mysql, 300)
    before = redis.client.time()
    cachewarden("warm", "--rate", "500", config=config(mysql, redis))
    after = redis.client.time()
    assert (after[0] - before[0]) + (after[1] - before[1]) / 1e6 >= 0.45


def test_keys_of_several_columns_and_filters_lead_back_to_their_rows(sql, redis, cachewarden):
    sql.execute(
        "CREATE TABLE texts (kind ENUM('z', 'a'), id BIGINT UNSIGNED, token BINARY(16), title VARCHAR(20), day DATE,"
        " body BLOB, PRIMARY KEY (kind, id))"
    )
    rows = [
        (kind, 2**63 + n, uuid.UUID(int=n).bytes, f"it's\\ é{n}", "2027-01-02", b"\x00\xff%d" % n)
        for kind in "za"
        for n in range(5100)
    ]
    sql.execute_many("INSERT INTO texts VALUES (%s, %s, %s, %s, %s, %s)", rows)
    query = "SELECT kind, id, token, title, day, body AS value FROM texts;\n"
    settings = config(sql, redis, key="t*[{{{kind}}}:{id}:{token|uuid}:{day}:{title}.v1", query=query)

    assert cachewarden("warm", "--json", config=settings).json()["filled"] == len(rows)

    key = f"t*[{{a}}:{2**63 + 1}:{uuid.UUID(int=1)}:2027-01-02:it's\\ é1.v1"
    assert redis.raw.getset(key, "stale") == b"\x00\xff1"
    report = cachewarden("audit", "--all", "--grace", "0", "--json", config=settings, expect=1).json()
    assert (report["checked"], report["stale_keys"]) == (len(rows), [key.replace("\\", "\\x5c")])


@pytest.mark.parametrize("charset", ["latin1", "utf8mb3"])
def test_a_key_that_no_row_could_have_fails_no_audit(sql, redis, cachewarden, charset):
    sql.execute(f"CREATE TABLE pages (slug VARCHAR(9) CHARACTER SET {charset}, day DATE, PRIMARY KEY (slug, day))")
    sql.execute("INSERT INTO pages VALUES ('tea', '2027-01-02')")
    redis.client.mset({"p:tea:2027-01-02": "tea", "p:🍵:2027-01-02": "", "p:tea:2027-02-31": ""})
    redis.client.mset({"p:' OR 1 -- :2027-01-02": "", "p:tea:2027-99-99": ""})  # the last is no date, so not the rule's
    settings = config(sql, redis, key="p:{slug}:{day}", query="SELECT slug, day, slug AS value FROM pages")

    assert "0 of 4 keys are stale" in cachewarden("audit", config=settings).stdout


def test_check_tries_the_queries(mysql, redis, cachewarden):
    create_products(mysql, 1)
    settings = config(mysql, redis) | {"audit": {}, "doctor": {}}
    assert "products: the query runs" in cachewarden("check", config=settings).stdout
    settings = config(mysql, redis, query="SELECT id, price FROM products")
    assert "Unknown column 'value'" in cachewarden("check", config=settings, expect=1).stdout


def test_a_failing_query_leaves_no_lease(mysql, redis, cachewarden):
    create_products(mysql, 3)
    settings = config(mysql, redis, key="all:{featured}")
    assert "more than one value for all:1" in cachewarden("warm", config=settings, expect=1).stderr
    assert redis.client.dbsize() == 0


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"key": "{id}"}, "literal text must come before each column"),
        ({"key": "p:{id|md5}"}, "can't be reversed"),
        ({"key": "cachewarden:{id}"}, "the worker's own"),
        ({"every": "2h"}, "every must be shorter than ttl"),
        ({"name": "product"}, 'did you mean "product"'),
    ],
)
def test_bad_rules_are_refused(cachewarden, rule, reason):
    settings = {"redis": {"url": "redis://127.0.0.1:1"}, "mysql": {"url": "mysql://a@127.0.0.1:1/b"}}
    settings["refresh"] = {"rules": [PRODUCT_RULE | rule]}
    assert reason in cachewarden("warm", "products", config=settings, expect=2).stderr


def test_a_changed_key_is_reloaded_after_each_delete(kafka, mysql, redis, start_worker):
    create_products(mysql, 3)
    mysql.execute("UPDATE products SET featured = 0 WHERE id = 2")
    topic = kafka.topic()
    worker = start_worker(with_invalidation(config(mysql, redis, hot="featured"), kafka, topic, delay="2s"))

    kafka.produce(topic, change(1), change(2), change(9))
    wait_until(lambda: value_of(redis, 1) == "1", "the first reload")
    mysql.execute("UPDATE products SET price = 50")  # as when the event has outrun its commit

    kafka.wait_committed("invalidate", topic)
    wait_until(lambda: worker.metric("refresh_keys_total") == 6, "the second reload")
    assert value_of(redis, 1) == "50"
    assert redis.client.keys("product:*") == ["product:1"]


def test_a_stuck_database_delays_no_delete(kafka, mysql, redis, proxy, start_worker):
    create_products(mysql, 3)
    link, topic = proxy(mysql.port), kafka.topic()
    settings = with_invalidation(config(mysql, redis), kafka, topic)
    settings["mysql"] = {"url": mysql.url_for(port=link.port), "timeout": "4s"}
    settings["refresh"]["max_pending"] = 10
    worker = start_worker(settings)
    kafka.produce(topic, change(1))
    kafka.wait_committed("invalidate", topic)
    wait_until(lambda: value_of(redis, 1), "a reload")

    link.blackhole()
    redis.client.mset({f"product:{n}": "stale" for n in range(100)})
    kafka.produce(topic, *map(change, range(100)))

    worker.wait_metric("invalidate_keys_sent_total", 101, **{"pass": "second"})
    assert not any(value_of(redis, n) for n in range(100))
    worker.wait_log("invalidate.visibility: mysql at .* is down")
    mysql.execute("RENAME TABLE products TO away")
    link.cut()
    link.restore()
    kafka.wait_committed("invalidate", topic)
    worker.wait_metric("refresh_dropped_total", 1)
    worker.wait_log("refresh on change is failing")
    mysql.execute("RENAME TABLE away TO products")
    wait_until(lambda: kafka.produce(topic, change(3)) or value_of(redis, 3), "reloads to resume", interval=0.5)


def test_scheduled_keys_are_reloaded_by_one_instance_and_never_empty(mysql, redis, start_worker):
    create_products(mysql, 1)
    settings = config(mysql, redis, every="200ms")
    started = redis.client.time()[0]
    workers = [start_worker(settings) for _ in range(3)]
    wait_until(lambda: value_of(redis, 1), "the first pass")

    def reads(expected):
        reply = redis.client.eval(SCRIPTS["get"], 1, "product:1", "reader", 1000)
        assert reply[0] == "hit"
        return reply[1] == expected

    for price in range(2, 7):
        mysql.execute(f"UPDATE products SET price = {price}")
        wait_until(lambda: reads(str(price)), "the next pass", interval=0.002)  # noqa: B023
    passes = sum(worker.metric("refresh_keys_total") for worker in workers)
    assert passes <= 5 * (redis.client.time()[0] + 1 - started) + 1

    workers[0].reload(config(mysql, redis, name="top", key="top", query="SELECT 7 AS value", every="200ms"))
    wait_until(lambda: redis.client.mget("top") == ["7"], "the new rule")


def test_a_dry_run_changes_nothing(mysql, redis, start_worker):
    create_products(mysql, 3)
    redis.client.set("product:1", "stale")
    settings = config(mysql, redis, every="200ms") | {"audit": {"grace": "0", "repair": True}}
    worker = start_worker(settings, arguments=["--dry-run"])

    worker.wait_metric("refresh_keys_total", 3)
    worker.wait_metric("audit_stale_ratio", 1)
    assert (redis.client.keys(), value_of(redis, 1)) == (["product:1"], "stale")


@pytest.mark.parametrize("topology", ["single", "sentinel", "cluster"])
def test_audit_finds_planted_stale_keys(mysql, redis, start, cachewarden, topology):
    if topology == "single":
        client = redis.client
    elif topology == "sentinel":
        redis = start(RedisSentinel, replicas=1, sentinels=1)
        client = redis.primary.client
    else:
        redis = start(RedisCluster, shards=2, replicas=0)
        client = redis.client
    create_products(mysql, 1000)
    settings = config(mysql, redis, query="SELECT id, JSON_OBJECT('id', id, 'price', price / 2) AS value FROM products")
    cachewarden("warm", config=settings)
    mysql.execute("UPDATE products SET price = 0 WHERE id <= 20", "DELETE FROM products WHERE id = 21")
    client.delete("product:22", "product:23")
    client.hset("product:22", mapping={"cachewarden": 1, "absent": 1})
    client.hset("product:23", mapping={"cachewarden": 1, "value": "old", "fresh_until": 2**50})
    client.set("product:25", '{"price":12.5,"id":25}')
    bystanders = ["product:count", "product:7:views", "product:by-slug:tea"]
    for key in bystanders:
        client.set(key, "1")
    planted = {f"product:{n}" for n in range(1, 24)}
    audit = ["audit", "--grace", "100ms", "--json"]

    report = cachewarden(*audit, "--all", config=settings, expect=1).json()
    assert (set(report["stale_keys"]), report["checked"], report["stale_ratio"]) == (planted, 1000, 0.023)
    assert cachewarden(*audit, "--sample", "100", config=settings, expect=None).json()["checked"] == 100

    assert cachewarden(*audit, "--sample", "5000", "--repair", config=settings).json()["repaired"] == 23
    assert not any(client.exists(key) for key in planted)
    assert all(client.exists(key) for key in bystanders)
    assert "0 of 977 keys are stale" in cachewarden("audit", "--all", config=settings).stdout


def test_a_repair_is_made_twice_and_reaches_local_caches(mysql, redis, cachewarden):
    create_products(mysql, 2)
    redis.client.mset({"product:1": "stale", "product:2": 2})
    rules = [{"table": "shop.products", "keys": ["product:{id}"]}]
    settings = config(mysql, redis) | {"invalidate": {"rules": rules, "broadcast": True}}

    cachewarden("audit", "--repair", "--grace", "0", config=settings)

    announced = [fields["0"] for _, fields in redis.client.xrange("cachewarden:broadcast") if "0" in fields]
    assert announced == ["product:1", "product:1"]
    assert redis.client.keys("product:*") == ["product:2"]


def test_a_key_that_is_ahead_of_mysql_is_not_repaired(mysql, redis, cachewarden, start_worker):
    create_products(mysql, 2)
    write = '{"op": "update", "table": "products", "key": {"id": 1}, "set": {"price": 5}}'
    redis.client.eval(SCRIPTS["write"], 2, "product:1", "writes", 5, write)
    redis.client.set("product:2", "stale")
    write_behind = {"streams": ["writes"], "tables": [{"table": f"{mysql.name}.products"}], "flush_interval": "100ms"}
    settings = config(mysql, redis) | {"write_behind": write_behind}

    result = cachewarden("audit", "--repair", "--grace", "0", config=settings, expect=None)
    assert (value_of(redis, 1), "MySQL lacks writes" in result.stderr) == ("5", True)

    start_worker(settings)
    wait_until(lambda: mysql.value("SELECT price FROM products WHERE id = 1") == 5, "the flush")
    with redis.client.monitor() as monitor:
        cachewarden("audit", "--repair", "--grace", "0", config=settings)
        redis.client.echo("end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    assert [value_of(redis, n) for n in (1, 2)] == ["5", None]
    assert commands.count("UNLINK product:2") == 1  # a second could take a value that MySQL lacks


@pytest.mark.parametrize(
    "backlog",
    ["unread"]
    + [pytest.param(case, marks=pytest.mark.soak, id=f"test_torture_{case}") for case in ("transaction", "re-created")],
)
def test_a_key_whose_write_waits_in_kafka_is_not_repaired(kafka, mysql, redis, cachewarden, start_worker, backlog):
    def write(price):
        return json.dumps({"op": "update", "table": "products", "key": {"id": 1}, "set": {"price": price}})

    create_products(mysql, 2)
    topic = kafka.topic(partitions=2)
    write_behind = {"topics": [topic], "tables": [{"table": f"{mysql.name}.products"}], "flush_interval": "100ms"}
    settings = config(mysql, redis) | {"kafka": kafka.settings(), "write_behind": write_behind}
    worker = start_worker(settings)
    kafka.produce(topic, write(3), write(4), partition=1)
    wait_until(lambda: mysql.value("SELECT price FROM products WHERE id = 1") == 4, "the first flush")
    redis.client.mset({"product:1": 5, "product:2": "stale"})
    if backlog == "transaction":
        producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
        producer.init_transactions(90)
        producer.begin_transaction()
        producer.produce(topic, write(5), partition=1)
        producer.flush(60)
        release = functools.partial(producer.commit_transaction, 60)
    else:
        worker.stop()
        if backlog == "re-created":
            recreate(kafka, topic, partitions=2)
            kafka.produce(topic, write(6), partition=1)  # so that it ends at the old checkpoint
        kafka.produce(topic, write(5), partition=1)
        release = worker.start

    result = cachewarden("audit", "--repair", "--grace", "0", config=settings, expect=None)
    assert (value_of(redis, 1), f"MySQL lacks writes of kafka:{topic}:1" in result.stderr) == ("5", True)

    release()
    wait_until(lambda: mysql.value("SELECT price FROM products WHERE id = 1") == 5, "the flush")
    cachewarden("audit", "--repair", "--grace", "0", config=settings)
    assert [value_of(redis, n) for n in (1, 2)] == ["5", None]


def test_audit_costs_one_query_for_hundreds_of_keys(mysql, redis, cachewarden):
    create_products(mysql, 1000)
    mysql.execute(
        "CREATE TABLE seen (statement DATETIME(6) PRIMARY KEY)",
        "CREATE FUNCTION noted(price INT) RETURNS INT DETERMINISTIC"
        " BEGIN INSERT IGNORE INTO seen VALUES (NOW(6)); RETURN price; END",
    )
    cachewarden("warm", config=config(mysql, redis))
    settings = config(mysql, redis, query="SELECT id, noted(price) AS value FROM products")

    assert cachewarden("audit", "--all", "--json", config=settings).json()["checked"] == 1000

    queries = mysql.value("SELECT COUNT(*) FROM seen")
    print(f"queries to compare 1,000 keys: {count_queries(mysql, range(1000))} one by one, {queries} by audit")
    assert 1 <= queries <= 6


def test_audit_forgives_a_key_that_is_invalidated_in_time(mysql, redis, cachewarden):
    create_products(mysql, 3)
    redis.client.mset({f"product:{n}": "stale" for n in (1, 2, 3)})
    with ThreadPoolExecutor() as pool:
        auditing = pool.submit(cachewarden, "audit", "--json", config=config(mysql, redis), expect=1)
        wait_until(lambda: redis.calls("hmget") >= 3, "the first look", interval=0.01)
        redis.client.unlink("product:1")
        redis.client.set("product:2", "newer, and about to be deleted in its turn")
    assert auditing.result().json()["stale_keys"] == ["product:3"]


def test_the_service_audits_on_a_schedule(mysql, redis, start_worker):
    create_products(mysql, 4)
    redis.client.mset({"product:1": "stale", "product:2": 2, "product:3": 3, "product:4": 4})
    settings = config(mysql, redis) | {"audit": {"every": "100ms", "grace": "50ms"}}
    worker = start_worker(settings)
    wait_until(lambda: worker.metric("audit_stale_ratio", rule="products") == 0.25, "the ratio")

    settings["audit"]["repair"] = True
    worker.reload(settings)

    worker.wait_metric("audit_repairs_total", 1)
    wait_until(lambda: worker.metric("audit_stale_ratio") == 0, "the ratio to fall")
    assert redis.client.dbsize() == 3
