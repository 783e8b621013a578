"""A resend is skipped for the whole id_window, whatever any clock says and whoever has the backlog."""

import os
import time
from pathlib import Path

import pytest

from stack import SqlServer, wait_until
from support.kafka_logs import meanwhile
from support.write_oracle import BatchWriter, encode, write, write_config
from support.writes import wait_stopped

DAY = 86400


class Clock:
    """The wall clock of the processes that are given `environment`."""

    def __init__(self, directory):
        self._file = directory / "clock"
        self.set(0)
        self.environment = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        }

    def set(self, ahead):
        staged = self._file.with_suffix(".new")
        staged.write_text(f"{ahead:+d}\n")
        staged.replace(self._file)


class ServerWithClock(SqlServer):
    def __init__(self, directory, clock):
        super().__init__(directory, flavor="mariadb")
        self.environment = clock.environment


def order(name):
    return encode(write("upsert", "t", {"id": 1}, add={"n": 1}, id=name))


def milliseconds(ahead=0):
    return int((time.time() + ahead) * 1000)


def wait_for_pruning(database):
    """Plants ids that are long expired by any clock, and waits for each to go: whole passes have then run."""
    for _ in range(3):
        database.execute("INSERT INTO cachewarden_ids VALUES ('sixteen bytes...', 1)")
        wait_until(lambda: not database.value("SELECT 1 FROM cachewarden_ids WHERE seen_at_ms = 1"), "a pruning pass")


def stream_config(database, redis, **settings):
    """Not Kafka, since libfaketime upsets librdkafka's timed waits. An entry's id is its producer's timestamp."""
    write_behind = {"streams": ["writes"], "tables": [{"table": "t"}], **settings}
    return {"mysql": {"url": database.url}, "redis": {"url": redis.url}, "write_behind": write_behind}


def send(redis, message, ahead=0):
    redis.client.xadd("writes", {"write": message}, id=f"{milliseconds(ahead)}-*")


@pytest.mark.parametrize(
    "stepped", ["worker", *(pytest.param(name, marks=pytest.mark.mariadb) for name in ("database", "both"))]
)
def test_a_resend_is_skipped_after_a_step_of_the_clock(stepped, tmp_path, start, mysql, redis, start_worker):
    """The producer shares the clock that is stepped, so its timestamp vouches for nothing."""
    clock = Clock(tmp_path)
    database = mysql if stepped == "worker" else start(ServerWithClock, clock=clock).database()
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    worker = start_worker(stream_config(database, redis), env={} if stepped == "database" else clock.environment)
    send(redis, order("first"))
    worker.wait_metric("writes_total", 1)

    clock.set(2 * DAY)
    send(redis, order("first"), ahead=2 * DAY)

    worker.wait_metric("writes_total", 2)
    assert database.value("SELECT n FROM t") == 1
    assert (database.value("SELECT UNIX_TIMESTAMP()") > time.time() + DAY) == (stepped != "worker")


def test_an_instance_whose_clock_is_behind_does_not_misdate_ids(tmp_path, mysql, redis, start_worker):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    clock = Clock(tmp_path)
    clock.set(-2 * DAY)
    behind = start_worker(stream_config(mysql, redis), env=clock.environment)
    send(redis, order("first"), ahead=-2 * DAY)
    behind.wait_metric("writes_total", 1)
    behind.stop()

    send(redis, order("first"))

    start_worker(stream_config(mysql, redis)).wait_metric("writes_total", 1)
    assert mysql.value("SELECT n FROM t") == 1


def test_an_instance_whose_clock_is_ahead_removes_no_id_early(tmp_path, mysql, redis, start_worker):
    clock = Clock(tmp_path)
    clock.set(2 * DAY)
    start_worker(stream_config(mysql, redis, id_window="1s"), env=clock.environment)
    wait_until(lambda: mysql.query("SHOW TABLES LIKE 'cachewarden_ids'"), "the worker's tables")
    mysql.execute(f"INSERT INTO cachewarden_ids VALUES ('has an hour left', {milliseconds(3600)})")

    wait_for_pruning(mysql)

    assert (b"has an hour left",) in mysql.query("SELECT digest FROM cachewarden_ids")


def test_ids_are_kept_for_a_resend_in_the_backlog_of_another_instance(mysql, kafka, start_worker):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "CREATE TABLE u (id INT PRIMARY KEY)")
    config = write_config(mysql, ["t", "u"], kafka, id_window="2s", schema_wait="10m")
    blocker = encode(write("upsert", "u", {"id": 1}, set={"colour": "red"}))
    kafka.produce(config["write_behind"]["topics"][0], order("first"), blocker, order("first"))
    behind = start_worker(config)
    behind.wait_log("has no column colour; waiting")
    other = write_config(mysql, ["t"], kafka, id_window="2s")
    other["kafka"]["group"] += "-other"
    start_worker(other)
    wait_for_pruning(mysql)

    mysql.execute("ALTER TABLE u ADD colour TEXT")

    behind.wait_metric("writes_total", 3)
    assert mysql.value("SELECT n FROM t") == 1


def test_ids_are_kept_for_a_resend_in_a_source_that_has_stopped(mysql, kafka, start_worker):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    config = write_config(mysql, ["t"], kafka, id_window="2s")
    topic = config["write_behind"]["topics"][0]
    worker = start_worker(config)
    sent_ms = milliseconds()
    kafka.produce(topic, order("first"), timestamp=sent_ms)
    worker.wait_metric("writes_total", 1)
    with meanwhile(worker, "stopped"):
        kafka.produce(topic, order("removed"), order("first"), timestamp=sent_ms)
        kafka.delete_records(topic, before=2)
    advice = wait_stopped(worker, f"kafka:{topic}:0").partition("run: cachewarden ")[2]
    wait_for_pruning(mysql)

    worker.run(*advice.split())

    worker.wait_metric("writes_total", 1)
    assert mysql.value("SELECT n FROM t") == 1


def test_ids_are_kept_for_a_resend_in_a_source_that_is_out_of_reach(mysql, redis, proxy, start_worker):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    link = proxy(redis.port)
    config = stream_config(mysql, redis, id_window="2s") | {"redis": {"url": f"redis://127.0.0.1:{link.port}"}}
    worker = start_worker(config)
    sent_ms = milliseconds()
    redis.client.xadd("writes", {"write": order("first")}, id=f"{sent_ms}-0")
    worker.wait_metric("writes_total", 1)
    link.cut()
    redis.client.xadd("writes", {"write": order("first")}, id=f"{sent_ms}-1")
    wait_for_pruning(mysql)

    link.restore()

    worker.wait_metric("writes_total", 2)
    assert mysql.value("SELECT n FROM t") == 1


def test_a_batch_of_new_ids_keeps_those_that_landed_and_no_others(new_database, flavor, cachewarden):
    database = new_database(flavor)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (0, 0)")
    writer = BatchWriter(cachewarden, database, ["t"])
    steps = [write("update", "t", {"id": number % 2}, add={"n": 1}, id=f"step-{number}") for number in range(300)]

    assert list(writer.apply(steps[:200])) == list(range(1, 200, 2))
    database.execute("INSERT INTO t VALUES (1, 0)")
    assert not writer.apply(steps)

    assert list(database.query("SELECT id, n FROM t ORDER BY id")) == [(0, 150), (1, 150)]
