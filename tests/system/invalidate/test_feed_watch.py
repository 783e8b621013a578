"""A table that changes and has no event is named, and no other is.

To show that a table is not named, a test then changes `canary` without an event, and waits for that alone.
"""

import itertools
import time

import pytest

from stack import RedisCluster
from stack.redis_proxies import ShardingProxy
from support import debezium_event, maxwell_event, wait_until
from support.feed_watch import let_seconds_turn, subjects, wait_subjects, wait_watching
from support.invalidation import Shop, fill, present, product_keys, wait_gone
from support.kafka_logs import meanwhile

DOCUMENTED_RIGHTS = "~product:* ~cachewarden:* +unlink +hdel +scan +eval +hget +hset +hkeys +hscan +select"


class WatchedShop(Shop):
    def __init__(self, kafka, database, *tables, partitions=1):
        super().__init__(kafka, partitions)
        self.database, self.tables, self.prices = database, ["canary", *tables], itertools.count(100)
        for table in self.tables:
            self.create(table)

    def create(self, table):
        self.database.execute(
            f"CREATE TABLE `{table}` (id INT PRIMARY KEY, price INT, code INT UNIQUE)",
            f"INSERT INTO `{table}` VALUES (1, 1, 1)",
        )

    def name(self, table):
        return f"{self.database.name}.{table}"

    def config(self, redis, url=None, ignore=(), **invalidate):
        rules = [{"table": self.name("*").upper(), "keys": ["product:{id}"], "ignore_columns": ["price"]}]
        settings = {"rules": rules, "feed_watch": {"timeout": "2s", "ignore": list(ignore)}} | invalidate
        return super().config(redis, **settings) | {"mysql": {"url": url or self.database.url}}

    def watch(self, start_worker, *arguments, **options):
        worker = start_worker(self.config(*arguments, **options))
        wait_watching(worker, len(self.tables))
        let_seconds_turn(self.database)
        return worker

    def update(self, table):
        """Returns the event, which the rule filters out."""
        price = next(self.prices)
        self.database.execute(f"UPDATE `{table}` SET price = {price}")
        return debezium_event(self.name(table), {"id": 1, "price": 0}, {"id": 1, "price": price})

    def publish(self, *events, **options):
        self.kafka.produce(self.changes, *events, **options)

    def assert_only_the_canary_is_named(self, *workers):
        let_seconds_turn(self.database, 1)
        self.update("canary")
        for worker in workers:
            wait_subjects(worker, self.name("canary"))


def test_a_change_without_an_event_is_named_until_the_event_comes(kafka, mysql, redis, start_worker):
    shop = WatchedShop(kafka, mysql, "Shard's_1", "ignored")
    account = mysql.account()
    mysql.execute(f"GRANT SELECT ON `{mysql.name}`.* TO {account}")
    rights = {"url": redis.add_user("warden", "password", *DOCUMENTED_RIGHTS.split())}
    shop.tables.remove("ignored")
    worker = shop.watch(start_worker, rights, mysql.url_for(user=account), ignore=["*.ignored"])
    assert worker.status()["invalidate"]["last_event_age_seconds"] is None
    assert "\ncachewarden_invalidate_last_event_age_seconds" not in worker.get("/metrics")[1]

    shop.update("ignored")
    event, name = shop.update("Shard's_1"), shop.name("Shard's_1")
    wait_subjects(worker, name)
    assert worker.metric("problem", kind="silent_feed", subject=name) == 1
    assert f"{name} changed at" in worker.log and f"! invalidate: {name}" in worker.run("status", expect=None).stdout

    worker.restart()
    shop.publish(debezium_event(name, after={"id": 2}, ts_ms=event["ts_ms"] - 60_000))
    worker.wait_metric("invalidate_last_event_age_seconds", 60)
    shop.assert_only_the_canary_is_named()
    wait_subjects(worker, name, shop.name("canary"))

    shop.publish(event)
    mysql.execute("DROP TABLE canary")
    wait_subjects(worker)


def test_what_needs_no_event_and_a_slow_commit_are_not_named(kafka, sql, redis, start_worker):
    quiet = {
        "rolled_back": ["BEGIN", "UPDATE {} SET price = 5", "ROLLBACK"],
        "same": ["UPDATE {} SET price = price"],
        "duplicate": ["INSERT IGNORE INTO {} VALUES (2, 2, 1)"],
        "widened": ["ALTER TABLE {} ADD more INT"],
        "rebuilt": ["ALTER TABLE {} FORCE"],
        "renamed": ["RENAME TABLE {0} TO {0}_old"],
    }
    shop = WatchedShop(kafka, sql, "slow", *quiet)
    worker = shop.watch(start_worker, redis)
    with sql.connect(autocommit=False) as slow:
        slow.cursor().execute("UPDATE slow SET price = 5")
        event = maxwell_event(shop.name("slow"), {"id": 1, "price": 1}, {"id": 1, "price": 5})
        let_seconds_turn(sql, 3)
        for table, statements in quiet.items():
            sql.execute(*(statement.format(table) for statement in statements))
        slow.commit()
    shop.publish(event)
    shop.assert_only_the_canary_is_named(worker)


@pytest.mark.parametrize("topology", ["cluster", "proxy"])
def test_instances_tell_each_other_what_they_have_read(kafka, mysql, redis, start, start_worker, topology):
    if topology == "cluster":
        cache = start(RedisCluster, shards=2, replicas=0)
    else:
        cache = start(ShardingProxy, shards=[redis], style="alibaba")
    shop = WatchedShop(kafka, mysql, "first", "second", partitions=2)
    workers = [start_worker(shop.config(cache)), shop.watch(start_worker, cache)]
    wait_until(lambda: sum(map(bool, kafka.members("invalidate").values())) == 2, "both to share the partitions")
    for worker in workers:
        wait_watching(worker, 3)

    for partition, table in enumerate(["first", "second"]):
        shop.publish(shop.update(table), partition=partition)
    shop.wait_done()
    shop.assert_only_the_canary_is_named(*workers)


def test_a_member_that_shares_nothing_makes_the_answer_unknown(kafka, mysql, redis, start_worker):
    """Without `mysql` an instance behaves as one of release 0.1."""
    shop = WatchedShop(kafka, mysql, "first", "second", partitions=2)
    mute = start_worker({name: section for name, section in shop.config(redis).items() if name != "mysql"})
    worker = start_worker(shop.config(redis))
    worker.wait_log("doesn't share what it reads")
    wait_watching(worker, None)
    wait_until(lambda: sum(map(bool, kafka.members("invalidate").values())) == 2, "both to share the partitions")
    for partition, table in enumerate(["first", "second"]):
        shop.publish(shop.update(table), partition=partition)
    shop.wait_done()
    let_seconds_turn(mysql)

    mute.stop()
    wait_watching(worker, 3)
    shop.assert_only_the_canary_is_named(worker)


def rule_for_each(shop, **settings):
    return [{"table": shop.name(table), "keys": [table + ":{id}"]} | settings for table in shop.tables]


def test_a_table_is_swept_once_if_its_feed_goes_on_without_the_event(kafka, sql, redis, start_worker):
    shop = WatchedShop(kafka, sql, "lost", "late", partitions=2)
    workers = [shop.watch(start_worker, redis, rules=rule_for_each(shop)) for _ in range(2)]
    wait_until(lambda: sum(map(bool, kafka.members("invalidate").values())) == 2, "both to share the partitions")
    fill(redis.client, ["lost:7", "late:7", "canary:7"])
    late = shop.update("late")
    shop.update("lost")
    for worker in workers:
        wait_subjects(worker, shop.name("lost"), shop.name("late"))

    shop.publish(late, partition=0)
    shop.wait_done()
    shop.publish(shop.update("late"), shop.update("lost"), partition=1)

    wait_gone(redis.client, ["lost:7"])
    shop.assert_only_the_canary_is_named(*workers)
    assert present(redis.client, ["late:7", "canary:7"]) == ["late:7", "canary:7"]
    assert sum(worker.log.count("counts as a gap") for worker in workers) == 1


@pytest.mark.parametrize("stalls", [False, True])
def test_that_sweep_is_paced_and_outlives_a_crash(kafka, mysql, redis, start_worker, stalls):
    shop, keys = WatchedShop(kafka, mysql), product_keys(range(1000, 2000))
    worker = shop.watch(start_worker, redis, paced_sweep_deletes_per_second=5)
    fill(redis.client, keys)
    shop.assert_only_the_canary_is_named(worker)
    shop.publish(shop.update("canary"))
    wait_until(lambda: len(present(redis.client, keys)) < len(keys), "the sweep to be under way")
    if stalls:
        let_seconds_turn(mysql)
        late = shop.update("canary")
        wait_subjects(worker, shop.name("canary"))
        shop.publish(late)
        wait_subjects(worker)
        for _ in range(2):  # each round of the watch shares its records, and then sets this gauge
            worker.wait_rise("invalidate_last_event_age_seconds", 0.5)
    worker.kill()
    assert present(redis.client, keys)

    start_worker(shop.config(redis))
    wait_gone(redis.client, keys)


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_that_sweep_is_made_again_when_redis_goes_back_in_time(kafka, mysql, redis, start_worker, state):
    shop = WatchedShop(kafka, mysql)
    worker = shop.watch(start_worker, redis)
    shop.wait_marked(redis)
    fill(redis.client, ["product:7"])
    shop.assert_only_the_canary_is_named(worker)
    redis.client.save()
    shop.publish(shop.update("canary"))
    wait_gone(redis.client, ["product:7"])
    wait_until(lambda: worker.status()["invalidate"]["buffer_bytes"] == 0, "both passes to end")

    with meanwhile(worker, state):
        redis.restart()

    wait_gone(redis.client, ["product:7"])


def test_a_change_that_is_missed_during_that_sweep_gets_another(kafka, mysql, redis, start_worker):
    shop = WatchedShop(kafka, mysql)
    worker = shop.watch(start_worker, redis, second_delete_after="8s")
    fill(redis.client, ["product:7"])
    shop.assert_only_the_canary_is_named(worker)
    shop.publish(shop.update("canary"))
    wait_gone(redis.client, ["product:7"])

    shop.assert_only_the_canary_is_named(worker)
    shop.publish(shop.update("canary"))

    wait_until(lambda: worker.log.count("counts as a gap") == 2, "a second sweep")


def test_on_gap_report_leaves_the_keys(kafka, mysql, redis, start_worker):
    shop = WatchedShop(kafka, mysql)
    worker = shop.watch(start_worker, redis, on_gap="report")
    fill(redis.client, ["product:7"])
    shop.assert_only_the_canary_is_named(worker)
    shop.publish(shop.update("canary"))
    wait_subjects(worker, shop.name("canary"), kind="keys_unswept")
    assert present(redis.client, ["product:7"])


def test_a_table_that_allows_cascades_needs_an_event_of_any_table(kafka, mysql, redis, start_worker):
    shop = WatchedShop(kafka, mysql, "parent", "child")
    mysql.execute("ALTER TABLE child ADD FOREIGN KEY (code) REFERENCES parent (code) ON DELETE SET NULL")
    rules = rule_for_each(shop)
    rules[-1]["allow_cascades"] = True
    worker = shop.watch(start_worker, redis, rules=rules)
    mysql.execute("DELETE FROM parent")
    shop.publish(debezium_event(shop.name("parent"), before={"id": 1}))
    shop.assert_only_the_canary_is_named(worker)

    shop.update("child")
    wait_subjects(worker, shop.name("canary"), shop.name("child"))


def test_a_producer_whose_clock_is_behind_raises_no_problem(kafka, sql, redis, start_worker):
    """An event without MySQL's time has only Kafka's timestamp, which is by the producer's clock."""
    shop = WatchedShop(kafka, sql, "dated", "undated")
    worker = shop.watch(start_worker, redis)
    dated, undated = shop.update("dated"), shop.update("undated")
    del undated["source"]["ts_ms"]
    shop.publish(dated, undated, timestamp=int(time.time() - 7200) * 1000)
    shop.assert_only_the_canary_is_named(worker)


def test_a_dry_run_names_a_new_table_and_leaves_redis_alone(kafka, mysql, redis, start_worker):
    shop = WatchedShop(kafka, mysql)
    worker = start_worker(shop.config(redis), arguments=["--dry-run"])
    wait_watching(worker, 1)
    shop.create("later")
    wait_watching(worker, 2)
    let_seconds_turn(mysql, 1)
    shop.update("later")
    wait_subjects(worker, shop.name("later"))
    assert redis.client.keys() == []


def test_what_cannot_be_watched_is_not_taken_for_health(kafka, mysql, redis, proxy, start_worker):
    shop, link, account = WatchedShop(kafka, mysql, "hidden"), proxy(mysql.port), mysql.account()
    mysql.execute(f"GRANT SELECT ON canary TO {account}")
    rules = [{"table": shop.name(table), "keys": [table + ":{id}"]} for table in shop.tables]
    config = shop.config(redis, mysql.url_for(port=link.port, user=account), rules=rules)
    worker = start_worker(config)
    wait_subjects(worker, shop.name("hidden"), kind="unwatched_feed")

    config["invalidate"]["feed_watch"]["ignore"] = [shop.name("hidden")]
    worker.reload(config)
    wait_subjects(worker, kind="unwatched_feed")
    link.cut()
    wait_subjects(worker, "mysql", kind="unwatched_feed")
    wait_watching(worker, None)
    link.restore()
    redis.stop()
    wait_subjects(worker, "redis", kind="unwatched_feed")
    redis.start()
    wait_subjects(worker, kind="unwatched_feed")
    wait_watching(worker, 1)


def test_heartbeats_that_stop_are_named_though_their_clock_was_ahead(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis, feed_watch={"timeout": "1s"}))
    ahead = int(time.time() + 1800) * 1000
    kafka.produce(shop.changes, {"ts_ms": ahead}, timestamp=ahead)
    wait_subjects(worker, shop.changes)


def test_without_mysql_heartbeats_that_stop_are_named(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis, feed_watch={"timeout": "1s"}))
    assert worker.status()["invalidate"]["silent_feeds"] is None

    def beat():
        kafka.produce(shop.changes, {"ts_ms": int(time.time() * 1000)})
        return not subjects(worker)

    beat()
    wait_subjects(worker, shop.changes)
    assert worker.metric("invalidate_last_heartbeat_age_seconds") > 1
    worker.restart()
    wait_subjects(worker, shop.changes)
    wait_until(beat, "the problem to end", interval=0.1)
