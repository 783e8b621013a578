"""The feed watch with real Debezium and default settings."""

import random
import secrets
import threading
import time

import pymysql
import pytest

from stack import Debezium, SqlServer, wait_until
from support.feed_watch import let_seconds_turn, subjects, wait_subjects, wait_watching
from support.invalidation import wait_gone
from support.torture import torture_seconds, torture_seed
from support.upkeep import bloom

pytestmark = pytest.mark.soak


@pytest.fixture
def database(start, flavor):
    """On a server of its own, whose zone is not the worker's."""
    return start(SqlServer, flavor=flavor, arguments=["--default-time-zone=+05:30"]).database()


def create(database, *tables):
    for table in tables:
        database.execute(
            f"CREATE TABLE {table} (id INT PRIMARY KEY, price INT, seen INT, code INT UNIQUE)",
            f"INSERT INTO {table} VALUES (1, 1, 1, 1), (100, 1, 1, 100)",
        )


def configuration(kafka, redis, database, topics):
    rule = {"table": f"{database.name}.*", "keys": ["product:{id}"], "ignore_columns": ["seen"]}
    return {
        "kafka": kafka.settings(),
        "redis": {"url": redis.url},
        "mysql": {"url": database.url},
        "invalidate": {"change_topics": topics, "rules": [rule]},
    }


@pytest.mark.timeout(900)
def test_torture_each_break_in_the_feed_is_named_within_a_minute(kafka, redis, database, start, start_worker):
    tables = ["sound", "left_out", "unsubscribed", "unlogged", "quiet"]
    create(database, *tables)
    names = {table: f"{database.name}.{table}" for table in tables}
    connector = {"table.exclude.list": names["left_out"], "heartbeat.interval.ms": 5000}
    debezium = start(Debezium, kafka=kafka, database=database, connectors={"cdc": connector})
    topics = [debezium.topic(table) for table in tables if table != "unsubscribed"]
    for topic in topics:
        kafka.create_topic(topic)
    config = configuration(kafka, redis, database, topics)
    filters = [{"name": table, "table": names[table], "column": "id"} for table in ("sound", "unlogged")]
    worker = start_worker(config | {"bloom": {"filters": filters}})
    heartbeats = f"__debezium-heartbeat.{debezium.prefix()}"
    without_mysql = configuration(kafka, redis, database, [heartbeats])
    del without_mysql["mysql"]
    without_mysql["kafka"]["group"] += "-other"
    listener = start_worker(without_mysql)
    wait_watching(worker, len(tables))
    wait_until(lambda: all(bloom(redis.client, "check", range(2, 99), one["name"]) for one in filters), "the filters")

    def within_a_minute(started, subject, *expected):
        wait_subjects(subject, *expected, timeout=started + 60 - time.monotonic())
        print(f"{expected} after {time.monotonic() - started:.0f} s")

    started = time.monotonic()
    database.execute(*(f"UPDATE {table} SET price = 2" for table in ("sound", "left_out", "unsubscribed")))
    database.execute("SET sql_log_bin = 0", "INSERT INTO unlogged (id) VALUES (50)", "SET sql_log_bin = 1")
    silent = [names["left_out"], names["unsubscribed"]]
    within_a_minute(started, worker, *silent, names["unlogged"], "Bloom filter unlogged")
    assert bloom(redis.client, "check", range(2, 99), "unlogged") == []

    redis.client.set("product:50", "absent")
    database.execute("UPDATE unlogged SET price = 3 WHERE id = 1")
    wait_subjects(worker, *silent)
    wait_gone(redis.client, ["product:50"])
    assert 50 not in wait_until(lambda: bloom(redis.client, "check", range(2, 99), "unlogged"), "a rebuilt filter")
    assert "silent_feed" not in listener.get("/metrics")[1] and " error " not in listener.log

    started = time.monotonic()
    debezium.stop()
    database.execute("INSERT INTO sound (id) VALUES (50)")
    within_a_minute(started, worker, *silent, names["sound"], "Bloom filter sound")
    assert bloom(redis.client, "check", range(2, 99), "sound") == []
    within_a_minute(started, listener, heartbeats)

    debezium.start()
    wait_subjects(worker, *silent)
    wait_subjects(listener, timeout=120)
    worker.wait_rise("invalidate_last_event_age_seconds", 20)  # each round of the watch sets it, after any sweep
    assert f"the feed of {names['sound']} went on" not in worker.log
    assert 50 not in wait_until(lambda: bloom(redis.client, "check", range(2, 99), "sound"), "a rebuilt filter")


class Writer(threading.Thread):
    """Changes one table in bursts, with pauses that outlast the watch's patience."""

    def __init__(self, database, table, seed, ending, pauses):
        super().__init__()
        self.database, self.table, self.ending, self.pauses = database, table, ending, pauses
        self.chance, self.failure, self.count = random.Random(f"{seed}{table}"), None, 0

    def statements(self):
        """A number is a wait, in seconds."""
        table, value, xid = self.table, self.chance.randrange(1 << 30), f"'{secrets.token_hex(8)}'"
        update = f"UPDATE {table} SET price = {value}"
        kinds = {
            "plain": [update],
            "ignored": [f"UPDATE {table} SET seen = {value}"],
            "replaced": [f"REPLACE INTO {table} VALUES (1, {value}, 1, 1)"],
            "same": [f"UPDATE {table} SET price = price"],
            "duplicate": [f"INSERT IGNORE INTO {table} VALUES (7, 1, 1, 1)"],
            "rollback": ["BEGIN", update, "ROLLBACK"],
            "slow": ["BEGIN", update, self.chance.choice([2, 10, 40]), "COMMIT"],
            "xa": [f"XA START {xid}", update, f"XA END {xid}", f"XA PREPARE {xid}", 3, f"XA COMMIT {xid}"],
            "column": [f"ALTER TABLE {table} ADD extra INT", f"ALTER TABLE {table} DROP extra"],
            "index": [f"CREATE INDEX extra ON {table} (price)", f"DROP INDEX extra ON {table}"],
            "rebuild": [f"OPTIMIZE TABLE {table}"],
        }
        return kinds[self.table if self.table in kinds else self.chance.choice(list(kinds))]

    def run(self):
        try:
            while not self.ending.wait(self.chance.choice(self.pauses)):
                for statement in self.statements():
                    self.ending.wait(statement) if isinstance(statement, int) else self.database.execute(statement)
                self.count += 1
        except pymysql.Error as failure:
            self.failure = failure


@pytest.mark.timeout(0)
def test_torture_healthy_load_on_three_instances_raises_no_problem(kafka, redis, database, start, start_worker):
    seed = torture_seed()
    chance, ending = random.Random(seed), threading.Event()
    pauses = {"plain": [0.02], "slow": [1, 40], "xa": [1, 40], "duplicate": [5]}
    pauses |= {f"mixed_{number}": [0, 0, 0.3, 1, 3, 40] for number in range(12)}
    create(database, "quiet", "canary", *pauses)
    debezium = start(Debezium, kafka=kafka, database=database)
    topics = [debezium.prefix(), *(debezium.topic(table) for table in ["quiet", *pauses])]
    for topic in topics[1:]:
        kafka.create_topic(topic, 2)
    config = configuration(kafka, redis, database, topics)
    config["bloom"] = {"filters": [{"name": "plain", "table": f"{database.name}.plain", "column": "id"}]}
    redis.client.set("product:7000", "cached")  # or the template would be suspect
    workers = [start_worker(config) for _ in range(3)]
    writers = [Writer(database, table, seed, ending, waits) for table, waits in pauses.items()]
    for writer in writers:
        writer.start()
    deadline, restarts = time.monotonic() + torture_seconds(600), 0
    try:
        while not ending.wait(chance.uniform(10, 30)) and time.monotonic() < deadline:
            assert [worker.status()["problems"] for worker in workers] == [[], [], []]
            victim = chance.choice(workers)
            chance.choice([victim.stop, victim.kill])()
            victim.start()
            restarts += 1
    finally:
        ending.set()
        for writer in writers:
            writer.join()
    assert [writer.failure for writer in writers if writer.failure] == []

    redis.client.set("product:1", "stale")
    database.execute("UPDATE quiet SET price = 2")
    wait_gone(redis.client, ["product:1"])
    let_seconds_turn(database, 5)
    database.execute("UPDATE canary SET price = 2")  # its topic isn't read
    for worker in workers:
        wait_until(lambda worker=worker: subjects(worker), "the canary to be named")
        assert [line for line in worker.log.splitlines() if " error " in line and ".canary " not in line] == []
    print(f"{sum(writer.count for writer in writers)} operations and {restarts} restarts")


@pytest.mark.timeout(1800)
def test_torture_one_silent_table_among_ten_thousand(kafka, redis, database, start_worker):
    shards = [database.server.database(f"shard_{number}") for number in range(10)]
    for shard in shards:
        shard.execute(*(f"CREATE TABLE orders_{number} (id INT PRIMARY KEY)" for number in range(1000)))
    config = configuration(kafka, redis, database, [kafka.topic()])
    config["invalidate"]["rules"][0]["table"] = "shard_*.orders_*"
    worker = start_worker(config)
    wait_watching(worker, 10_000)
    let_seconds_turn(database)
    started, cpu_seconds = time.monotonic(), worker.cpu_seconds()
    shards[7].execute("INSERT INTO orders_777 VALUES (1)")
    worker.wait_log("shard_7.orders_777 changed")
    elapsed = time.monotonic() - started
    print(f"named after {elapsed:.0f} s, with {(worker.cpu_seconds() - cpu_seconds) / elapsed:.1%} of a core")
    assert subjects(worker) == {"shard_7.orders_777"}
