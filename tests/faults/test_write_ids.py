"""A resend is skipped for the whole id_window, whatever any clock says and whoever has the backlog."""

import os
import time
from pathlib import Path

import pytest

from stack import SqlServer, wait_until
from support.write_oracle import encode, write, write_config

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


def order(name, table="t", **members):
    return encode(write("upsert", table, {"id": 1}, add={"n": 1}, id=name, **members))


def milliseconds(ahead=0):
    return int((time.time() + ahead) * 1000)


def wait_for_pruning(database):
    """Plants ids that are long expired by any clock, and waits for each to go: whole passes have then run."""
    for _ in range(3):
        database.execute("INSERT INTO cachewarden_ids VALUES ('sixteen bytes...', 1)")
        wait_until(lambda: not database.value("SELECT 1 FROM cachewarden_ids WHERE seen_at_ms = 1"), "a pruning pass")


@pytest.mark.parametrize("stepped", ["worker", "database", "both"])
def test_a_resend_is_skipped_after_a_step_of_the_clock(stepped, tmp_path, start, mysql, kafka, start_worker):
    """The producer shares the clock that is stepped, so its timestamp vouches for nothing."""
    clock = Clock(tmp_path)
    database = mysql if stepped == "worker" else start(ServerWithClock, clock=clock).database()
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    config = write_config(database, ["t"], kafka)
    topic = kafka.topic(config={"message.timestamp.after.max.ms": str(9 * DAY * 1000)})
    config["write_behind"]["topics"] = [topic]
    worker = start_worker(config, env={} if stepped == "database" else clock.environment)
    kafka.produce(topic, order("first"))
    worker.wait_metric("writes_total", 1)

    clock.set(2 * DAY)
    kafka.produce(topic, order("first"), timestamp=milliseconds(2 * DAY))

    worker.wait_metric("writes_total", 2)
    worker.kill()  # under libfaketime, the timed waits of a clean stop last as long as the step
    assert database.value("SELECT n FROM t") == 1


def test_an_instance_whose_clock_is_wrong_neither_removes_nor_misdates_ids(tmp_path, mysql, kafka, start_worker):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    clock = Clock(tmp_path)
    clock.set(-2 * DAY)
    config = write_config(mysql, ["t"], kafka)
    topic = config["write_behind"]["topics"][0]
    kafka.produce(topic, order("first"), timestamp=milliseconds(-2 * DAY))
    worker = start_worker(config, env=clock.environment)
    worker.wait_metric("writes_total", 1)
    assert mysql.value("SELECT seen_at_ms FROM cachewarden_ids") > milliseconds(-3600)
    worker.kill()

    mysql.execute(f"UPDATE cachewarden_ids SET seen_at_ms = {milliseconds(3600)}")  # an hour left of a short window
    clock.set(2 * DAY)
    config["write_behind"]["id_window"] = "1s"
    worker.configure(config)
    worker.start()
    wait_for_pruning(mysql)
    kafka.produce(topic, order("first"))

    worker.wait_metric("writes_total", 1)
    worker.kill()
    assert mysql.value("SELECT n FROM t") == 1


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
    for _ in range(2):
        wait_for_pruning(mysql)

    mysql.execute("ALTER TABLE u ADD colour TEXT")

    behind.wait_metric("writes_total", 3)
    assert mysql.value("SELECT n FROM t") == 1
    wait_until(lambda: mysql.value("SELECT COUNT(*) FROM cachewarden_ids") == 0, "the id and the notices to expire")
