"""Writes that are small as messages and large once they are read leave the worker's memory bounded."""

import json
import os

import pytest
from confluent_kafka import Producer

from stack.sql_server import quickest_flavor
from support.write_oracle import encode, write, write_config

LIMIT = 320 * 2**20  # the rest of 512 MB is for the readers and for invalidation
# What ASan keeps of freed memory isn't the worker's.
SMALL_QUARANTINE = {"ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=4"}


@pytest.fixture
def database(new_database):
    return new_database(quickest_flavor())


@pytest.fixture
def drain(database, kafka, start_worker):
    """Gives each of the four flushers its messages as a backlog, and checks the worker's peak."""

    def run(tables, make_messages):
        topic = kafka.topic(partitions=4, config={"max.message.bytes": str(16 * 2**20)})
        large = {"message.max.bytes": 16 * 2**20, "compression.type": "lz4"}
        kafka.producer = Producer(kafka.client_settings() | large)
        count = 0
        for partition in range(4):
            messages = make_messages(partition)
            kafka.produce(topic, *messages, partition=partition)
            count += len(messages)
        worker = start_worker(write_config(database, tables, kafka, topics=[topic]), env=SMALL_QUARANTINE)
        worker.wait_metric("writes_total", count, timeout=800)
        assert worker.rss(peak=True) < LIMIT

    return run


@pytest.mark.soak
def test_torture_steps_on_many_rows_of_a_wide_table(database, drain):
    columns, rows = [f"c{number}" for number in range(1000)], 4000
    database.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {' TINYINT, '.join(columns)} TINYINT)")
    database.execute_many("INSERT INTO t (id) VALUES (%s)", [(row,) for row in range(4 * rows)])

    drain(
        ["t"],
        lambda part: [
            encode(write("update", "t", {"id": part * rows + row}, add={columns[row % 1000]: 1})) for row in range(rows)
        ],
    )

    assert database.query("SELECT SUM(c0), SUM(c999) FROM t") == [(16, 16)]


def test_values_that_grow_when_they_are_padded(database, drain):
    columns = [f"c{number}" for number in range(30)]
    database.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {' BINARY(255), '.join(columns)} BINARY(255))")
    database.execute("INSERT INTO t (id) VALUES (0), (1), (2), (3)")
    empty = dict.fromkeys(columns, "")

    drain(["t"], lambda part: [encode(write("update", "t", {"id": part}, set=empty))] * 20000)

    assert database.query("SELECT c29 FROM t") == [(bytes(255),)] * 4


def test_large_messages_of_many_small_values(database, drain):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT)")
    body = json.dumps([0] * 1_900_000, separators=(",", ":"))

    drain(
        ["t"],
        lambda part: [f'{{"op": "upsert", "table": "t", "key": {{"id": {part}}}, "set": {{"body": {body}}}}}'] * 3,
    )

    assert database.query("SELECT LENGTH(body) FROM t") == [(len(body),)] * 4


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_torture_many_wide_tables(database, drain):
    columns = ", ".join(f"{'long_name_' * 5}{number} TINYINT" for number in range(700))
    database.execute(*(f"CREATE TABLE t{number} (id INT PRIMARY KEY, {columns})" for number in range(200)))

    drain(["t*"], lambda part: [encode(write("upsert", f"t{number}", {"id": part})) for number in range(200)])

    assert database.value("SELECT COUNT(*) FROM t199") == 4
