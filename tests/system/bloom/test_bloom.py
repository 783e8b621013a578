"""An existing row never reads as absent, and absent ones mostly do."""

import pytest
from redis import ConnectionError as RedisConnectionError

from stack import Debezium, RedisCluster, RedisSentinel, RedisServer, redis_flavors, redis_settings, replication_cut
from support import canal_event, debezium_event, maxwell_event, wait_rise, wait_until
from support.feed_watch import let_seconds_turn, wait_subjects
from support.load import repeating
from support.upkeep import bloom, count_queries, create_products

KEY = "cachewarden:bloom:products"
ODD = range(1, 200, 2)


class FilteredProducts:
    """Products with even ids, and a filter on them."""

    def __init__(self, kafka, database, redis, rows=100):
        self.kafka, self.database, self.redis = kafka, database, redis
        self.table = f"{database.name}.products"
        self.topic = kafka.topic(partitions=2)
        if rows:
            create_products(database, rows, step=2)

    @property
    def client(self):
        return self.redis.primary.client if isinstance(self.redis, RedisSentinel) else self.redis.client

    def config(self, **settings):
        ours = {"name": "products", "table": self.table, "column": "id", "topics": [self.topic]}
        return {
            "kafka": self.kafka.settings(),
            "redis": redis_settings(self.redis),
            "mysql": {"url": self.database.url},
            "bloom": {"filters": [ours | {"longest_write": "0", "max_lag": "1s", "feed_timeout": "1h"} | settings]},
        }

    def insert(self, *ids, event=debezium_event):
        self.database.execute_many("INSERT INTO products (id) VALUES (%s)", [(n,) for n in ids])
        if event:
            self.kafka.produce(self.topic, *(event(self.table, after={"id": n}) for n in ids))

    def absent(self, values):
        return bloom(self.client, "check", values)

    def wait_trusted(self, absent=ODD):
        wait_until(lambda: self.absent(absent), "the filter to answer absent")

    def wait_distrusted(self):
        wait_until(lambda: not self.absent(ODD), "the filter to answer maybe")

    def trusted_answer(self, values):
        """Those of the values that are called absent, at a moment when the filter is trusted."""
        values = list(values)
        answer = wait_until(lambda: self.absent([*values, *range(-20, 0)]), "the filter to be trusted")
        return [value for value in answer if value in values]


@pytest.fixture
def shop(kafka, mysql, redis):
    return FilteredProducts(kafka, mysql, redis)


def test_reads_of_absent_ids_reach_the_database_at_the_error_rate(kafka, mysql, redis, start_worker):
    shop = FilteredProducts(kafka, mysql, redis, rows=100_000)
    absent_ids, existing = range(1, 200_000, 2), range(2, 200_001, 2)
    assert shop.absent(absent_ids[:1000]) == [], "a missing filter answers maybe"
    unprotected = count_queries(mysql, absent_ids)

    worker = start_worker(shop.config(max_lag="5s"))
    shop.wait_trusted()
    protected = count_queries(mysql, sorted(set(absent_ids) - set(shop.absent(absent_ids))))
    print(f"queries for 100,000 absent ids: {unprotected} without the filter, {protected} with it")
    assert unprotected == 100_000
    assert 0 < protected <= 1200
    assert shop.absent(existing) == []

    refused = []
    with repeating(lambda: refused.extend(shop.absent(existing[::400]))):
        redis.client.config_set("maxmemory-policy", "allkeys-lru")
        redis.client.config_set("maxmemory", 1)
        wait_until(lambda: redis.client.info("stats")["evicted_keys"], "an eviction")
        redis.client.config_set("maxmemory", 0)
        worker.wait_metric("bloom_builds_total", 2)
        shop.wait_trusted()
    assert refused == []
    assert shop.absent(existing) == []


def test_rebuilds_drop_deleted_rows_and_lose_no_racing_insert(kafka, mysql, redis, start_worker):
    shop = FilteredProducts(kafka, mysql, redis, rows=3000)
    slow = {"rebuild_every": "100ms", "rows_per_second": 10_000, "error_rate": 0.0001, "max_lag": "5s"}
    worker = start_worker(shop.config(**slow))
    shop.wait_trusted()
    inserted, refused, protected = [], [], []

    def write_and_read():
        number = 2 * len(inserted) + 1  # behind the scan, which goes up by id
        bloom(redis.client, "add", [number])
        shop.insert(number)
        inserted.append(number)
        refused.extend(shop.absent(inserted))
        protected.append(len(shop.absent(range(5001, 5100, 2))))

    mysql.execute("DELETE FROM products WHERE id BETWEEN 4000 AND 4100")
    with repeating(write_and_read):
        worker.wait_rise("bloom_builds_total", 4)

    assert inserted
    assert refused == []
    assert min(protected) >= 45, "the old filter answers during a rebuild"
    assert len(shop.trusted_answer(range(4000, 4101, 2))) >= 49


def test_a_writers_add_survives_a_rebuild_before_its_event_comes(shop, start_worker):
    worker = start_worker(shop.config(rebuild_every="100ms", longest_write="1500ms"))
    shop.wait_trusted()
    wait_until(lambda: shop.client.hexists(KEY, "building"), "a build to begin")
    builds = worker.metric("bloom_builds_total")

    bloom(shop.client, "add", [7])
    worker.wait_metric("bloom_builds_total", builds + 1)
    shop.insert(7, event=None)

    assert shop.trusted_answer([7]) == []
    worker.wait_metric("bloom_builds_total", builds + 2)
    assert shop.trusted_answer([7]) == []


def test_each_format_adds_its_rows(shop, start_worker):
    worker = start_worker(shop.config())
    assert "0 faults" in worker.run("check").stdout
    assert shop.trusted_answer([1, 3, 5, 7, 9, 11, 13]) == [1, 3, 5, 7, 9, 11, 13]

    for number, event in [(1, debezium_event), (3, canal_event), (5, maxwell_event)]:
        shop.kafka.produce(
            shop.topic,
            event("other.products", after={"id": 13}),
            event(shop.table, {"id": 2, "price": 1}, {"id": 2, "price": 2}),
            event(shop.table, after={"id": number}),
            event(shop.table, {"id": 4}, {"id": number + 6}),
            None,
        )

    worker.wait_metric("bloom_values_added_total", 6)
    assert shop.trusted_answer([1, 3, 5, 7, 9, 11, 13]) == [13]
    assert (worker.metric("bloom_values_added_total"), worker.metric("bloom_resets_total")) == (6, 0)


def test_ids_above_the_newest_answer_maybe(shop, start_worker):
    big = 2**63
    worker = start_worker(shop.config(id_headroom=1000))
    shop.wait_trusted()
    assert shop.trusted_answer([199, 201, 1200, 1201, big]) == [199, 1201, big]

    shop.insert(big)
    worker.wait_metric("bloom_values_added_total", 1)
    wait_until(lambda: shop.absent([201]), "the limit to follow the newest id")
    assert shop.trusted_answer([201, big, big + 1, big + 1000, big + 1001]) == [201, big + 1001]
    assert shop.trusted_answer(["02", "2.0", " 2", "+2", "2e0", "2abc", "", "-0"]) == []
    with pytest.raises(Exception, match="plain decimal"):
        bloom(shop.client, "add", ["07"])


@pytest.mark.parametrize("collation", ["utf8mb4_general_ci", "utf8mb4_unicode_520_ci", "default", "latin1_swedish_ci"])
def test_spellings_that_mysql_takes_as_equal_are_not_absent(kafka, sql, redis, start_worker, collation):
    shop = FilteredProducts(kafka, sql, redis, rows=0)
    if collation == "default":
        collation = "utf8mb4_0900_ai_ci" if sql.flavor != "mariadb" else "utf8mb4_uca1400_ai_ci"
    sql.execute(f"CREATE TABLE products (id VARCHAR(40) COLLATE {collation}, KEY (id))")
    shop.insert("Green-Tea", "Café", "Straße", "padded  ", "Œuvre", "soft\u00adhyphen", "it's \\", "", event=None)
    worker = start_worker(shop.config(error_rate=0.0001))
    shop.wait_trusted(["nothing"])
    shop.insert("Crème", "LATER ")
    worker.wait_metric("bloom_values_added_total", 2)

    asked = ["green-tea", "GREEN-TEA ", "grëen-tea", "cafe", "CAFÉ", "strasse", "strase", "padded", "oeuvre"]
    asked += ["softhyphen", "IT'S \\", "", " ", "creme", "later", "green-te", "cafes"]
    existing = [value for value in asked if sql.value("SELECT 1 FROM products WHERE id = %s", value)]
    assert {"cafe", "creme"} <= set(existing)
    assert shop.trusted_answer(existing) == []
    assert shop.trusted_answer(["green-te", "cafes"]) == ["green-te", "cafes"]


def test_another_instance_takes_over_where_a_frozen_one_stopped(shop, start_worker):
    first = start_worker(shop.config())
    shop.wait_trusted()
    second = start_worker(shop.config())
    assert second.status()["bloom"]["filters"] == [{"name": "products", "state": "standby", "trusted": False}]

    first.freeze()
    shop.insert(7)
    shop.wait_distrusted()
    second.wait_metric("bloom_trusted", 1)
    assert shop.trusted_answer([7, 9]) == [9]
    assert second.metric("bloom_builds_total") == 0

    first.thaw()
    wait_until(lambda: first.status()["bloom"]["filters"][0]["state"] == "standby", "the first to stand down")
    first.stop()
    second.stop()
    assert shop.absent(ODD) == [], "a stop ends the trust at once"


@pytest.mark.parametrize("flavor", redis_flavors())
def test_a_restart_from_a_snapshot_answers_maybe(kafka, mysql, start, start_worker, flavor):
    shop = FilteredProducts(kafka, mysql, start(RedisServer, flavor=flavor))
    worker = start_worker(shop.config(max_lag="4s"))
    shop.wait_trusted()
    worker.freeze()
    shop.client.hset(KEY, "trusted_until", 2**50)  # so that only the restart can end the trust
    shop.client.save()
    worker.thaw()
    shop.insert(7)
    worker.wait_metric("bloom_values_added_total", 1)

    worker.freeze()
    shop.redis.restart()
    assert shop.client.exists(KEY)
    assert shop.absent(ODD) == []
    worker.thaw()

    assert shop.trusted_answer([7, 9]) == [9]
    assert worker.metric("bloom_builds_total") == 1


def test_a_failover_to_a_lagging_replica_loses_no_row(kafka, mysql, start, start_worker):
    sentinel = start(RedisSentinel, replicas=1, sentinels=1)
    shop = FilteredProducts(kafka, mysql, sentinel)
    worker = start_worker(shop.config(max_lag="3s"))
    shop.wait_trusted()
    primary = sentinel.primary
    (replica,) = (node for node in sentinel.nodes if node is not primary)
    replica.wait_replicated(primary)
    with replication_cut(primary):
        shop.insert(7)
        worker.wait_metric("bloom_values_added_total", 1)
        assert bloom(replica.client, "check", ODD) == [], "a replica never answers absent"
        primary.kill()

    wait_until(lambda: replica.is_primary, "the failover", ignoring=(RedisConnectionError,))
    answer = wait_until(lambda: bloom(replica.client, "check", [7, 9]), "the filter to be trusted")
    assert answer == [9]


def test_a_cluster_keeps_the_filter_through_a_slot_move(kafka, mysql, start, start_worker):
    cluster = start(RedisCluster, shards=2, replicas=0)
    shop = FilteredProducts(kafka, mysql, cluster)
    worker = start_worker(shop.config())
    shop.wait_trusted()

    cluster.move_slot(cluster.slot(KEY), next(node for node in cluster.primaries if node is not cluster.owner(KEY)))
    shop.insert(7)

    worker.wait_metric("bloom_values_added_total", 1)
    assert shop.trusted_answer([7, 9]) == [9]


def test_a_row_whose_event_is_unusable_is_found_by_a_rebuild(shop, start_worker):
    worker = start_worker(shop.config())
    rename = {"databaseName": shop.database.name, "ddl": "RENAME TABLE fresh TO products", "tableChanges": []}
    faults = [
        lambda: shop.kafka.produce(shop.topic, b'{"op": "c", "after": {"id"'),
        lambda: shop.kafka.produce(shop.topic, debezium_event(shop.table, after={"price": 1})),
        lambda: shop.kafka.produce(shop.topic, rename | {"source": {"connector": "mysql", "db": shop.database.name}}),
    ]
    for count, fault in enumerate(faults, 1):
        shop.wait_trusted()
        shop.insert(2 * count + 1, event=None)
        fault()
        worker.wait_metric("bloom_resets_total", count)
        worker.wait_metric("bloom_builds_total", count + 1)
        assert shop.trusted_answer([2 * count + 1]) == []
    worker.wait_log("answers maybe until it is rebuilt: .* DDL has changed the table")


def test_events_that_kafka_dropped_unread_cause_a_rebuild(shop, start_worker):
    worker = start_worker(shop.config())
    shop.wait_trusted()
    worker.stop()
    shop.insert(7)
    for partition in (0, 1):
        shop.kafka.delete_records(shop.topic, partition=partition)

    worker.start()

    assert shop.trusted_answer([7, 9]) == [9]
    assert worker.metric("bloom_resets_total") == 1


def test_silent_or_missing_topics_earn_no_trust(shop, start_worker):
    worker = start_worker(shop.config(topics=[f"{shop.topic}-misspelt"]))
    worker.wait_log("none of its topics exists")
    worker.stop()

    worker = start_worker(shop.config(max_silence="1s"))
    worker.wait_metric("bloom_builds_total", 1)
    with repeating(lambda: shop.kafka.produce(shop.topic, {"ts_ms": 1})):
        shop.wait_trusted()
    shop.wait_distrusted()


def test_a_change_without_an_event_drops_the_filter_until_the_feed_is_back(shop, start_worker):
    worker = start_worker(shop.config(feed_timeout="2s"))
    shop.wait_trusted()
    let_seconds_turn(shop.database)
    worker.stop()
    shop.insert(51, event=None)
    worker.start()
    wait_subjects(worker, "Bloom filter products")
    shop.wait_distrusted()
    wait_rise(lambda: int(shop.client.hget(KEY, "caught_up_at")), 2000, "milliseconds of the keeper's rounds")
    assert shop.absent(ODD) == [] and worker.metric("bloom_builds_total") == 0

    shop.insert(53)
    assert shop.trusted_answer([51, 53]) == []
    wait_subjects(worker)


def test_binary_ids_from_real_debezium(kafka, mysql, redis, start, start_worker):
    shop = FilteredProducts(kafka, mysql, redis, rows=0)
    old, new, never = b"\xff" * 16, b"\x00\x80" * 7 + b" \x00", b"\x01" * 16
    mysql.execute("CREATE TABLE products (id BINARY(16) PRIMARY KEY)")
    shop.insert(old, event=None)
    debezium = start(Debezium, kafka=kafka, database=mysql, connectors={"a": Debezium.SCHEMALESS})
    shop.insert(b"\x02" * 16, event=None)
    start_worker(shop.config(topics=[debezium.topic("products", "a")]))
    shop.wait_trusted([never])

    shop.insert(new, event=None)

    wait_until(lambda: shop.absent([old, new, never]) == [never], "the new row to be added")


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ("id DATE PRIMARY KEY", "needs an integer, text or binary column"),
        ("id INT", "no index starts with"),
        ("id VARCHAR(9) COLLATE utf8mb4_danish_ci PRIMARY KEY", "can't tell which spellings are equal"),
        ("other INT", "has no column id"),
    ],
)
def test_an_unsuitable_column_is_refused(kafka, mysql, redis, cachewarden, definition, reason):
    shop = FilteredProducts(kafka, mysql, redis, rows=0)
    mysql.execute(f"CREATE TABLE products ({definition})")
    assert reason in cachewarden("check", config=shop.config(), expect=1).stdout
