"""A transaction that the server has ended with no error must not commit its second half."""

import json

import pytest

from stack.sql_proxy import SqlProxy
from support import wait_until
from support.writes import Tally

STREAM = "writes"


@pytest.fixture
def link(sql):
    with SqlProxy(sql.port) as link:
        yield link


def test_a_flush_is_made_again_whole(sql, redis, link, start_worker):
    tally = Tally(sql)
    worker = start_worker(tally.config(port=link.port, redis={"url": redis.url}, streams=[STREAM]))
    tally.append(redis.client, STREAM, 20)
    tally.wait_exact()

    rolled_back = link.roll_back_before(b"VALUES(position)")  # after the rows, before their checkpoint
    last = tally.append(redis.client, STREAM, 50)[-1]

    wait_until(lambda: sql.value("SELECT position FROM cachewarden_checkpoints") == last, "the checkpoint to move")
    assert rolled_back.is_set()
    tally.assert_exact()
    assert worker.metric("flush_retries_total", cause="conflict") >= 1


def test_a_retried_dead_letter_lands_before_it_is_removed(sql, redis, link, start_worker):
    tally = Tally(sql)
    sql.execute("ALTER TABLE counters ADD CONSTRAINT closed CHECK (n = 0)")
    worker = start_worker(tally.config(port=link.port, redis={"url": redis.url}, streams=[STREAM]))
    write = {"op": "upsert", "table": "counters", "key": {"lane": 0, "id": 0}, "add": {"n": 5}}
    redis.client.xadd(STREAM, {"write": json.dumps(write)})
    worker.wait_metric("writes_flushed_total", 1)
    worker.stop()
    sql.execute("ALTER TABLE counters DROP CONSTRAINT closed")
    rolled_back = link.roll_back_before(b"DELETE FROM cachewarden_dead_letters")

    worker.run("dead-letters", "retry", "--table", "counters", "--force")

    assert rolled_back.is_set()
    assert sql.query("SELECT n FROM counters") == [(5,)]
    assert sql.value("SELECT COUNT(*) FROM cachewarden_dead_letters") == 0
