"""Positions that lie: re-created and compacted topics, and a MySQL that forgets or refuses commits."""

import shutil
import time

import pytest

from stack import SqlServer, quickest_flavor
from support import wait_until
from support.kafka_logs import meanwhile, recreate
from support.writes import Tally, sources, wait_flush_blocked, wait_stopped


@pytest.mark.parametrize(
    ("state", "new_count"), [("stopped", 10), ("stopped", 200), ("frozen", 10), ("frozen", 200), ("running", 200)]
)
def test_a_recreated_topic_is_read_from_its_beginning(kafka, mysql, start_worker, state, new_count):
    tally, topic = Tally(mysql), kafka.topic()
    worker = start_worker(tally.config(kafka, topics=[topic], properties={"session.timeout.ms": 30000}))
    tally.produce(kafka, topic, 50)
    tally.wait_exact()
    with meanwhile(worker, state):
        recreate(kafka, topic)
        tally.produce(kafka, topic, new_count)
    tally.wait_exact()
    assert worker.log.count("was re-created") == 1

    worker.stop()
    worker.start()  # with the old topic's records still in the WAL
    tally.produce(kafka, topic, 10)
    tally.wait_exact()


def test_latest_skips_nothing_of_a_topic_created_while_running(kafka, mysql, start_worker):
    tally, first = Tally(mysql), kafka.topic()
    properties = {"session.timeout.ms": 30000, "topic.metadata.refresh.interval.ms": 500}
    worker = start_worker(tally.config(kafka, topics=[f"^{first}.*"], start_from="latest", properties=properties))
    with meanwhile(worker, "frozen"):
        tally.produce(kafka, kafka.create_topic(f"{first}.later"), 10)
    tally.wait_exact(timeout=40)


def test_a_topic_refilled_with_old_messages_stops_until_an_operator_places_it(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    an_hour_ago = int(time.time() - 3600) * 1000
    applied = tally.make(50)
    kafka.produce(topic, *applied, timestamp=an_hour_ago)
    worker = start_worker(tally.config(kafka, topics=[topic]))
    tally.wait_exact()
    progress = tally.progress()
    with meanwhile(worker, "stopped"):
        recreate(kafka, topic)
        kafka.produce(topic, *applied[20:], *tally.make(40), timestamp=an_hour_ago)

    assert "checkpoint set" in wait_stopped(worker, f"kafka:{topic}:0")
    assert tally.progress() == progress
    worker.run("checkpoint", "set", f"kafka:{topic}:0", 30, "--force")
    tally.wait_exact()


def test_check_refuses_a_compacted_topic(kafka, mysql, new_worker):
    plain, compacted = kafka.topic(), kafka.topic(partitions=2, config={"cleanup.policy": "compact,delete"})
    result = new_worker(Tally(mysql).config(kafka, topics=[plain, compacted])).run("check", expect=1)
    assert f"{compacted} is compacted" in result.stdout and result.stdout.count("is compacted") == 1


def test_commits_that_mysql_forgot_are_made_again(start, kafka, redis, start_worker):
    server = start(SqlServer, flavor=quickest_flavor())
    tally, topic = Tally(server.database()), kafka.topic()
    worker = start_worker(tally.config(kafka, topics=[topic], streams=["writes"], redis={"url": redis.url}))

    def write_to_both():
        tally.produce(kafka, topic, 100)
        tally.append(redis.client, "writes", 100, lane=1)
        tally.wait_exact()

    write_to_both()
    snapshot = server.snapshot()
    write_to_both()
    with meanwhile(worker, "stopped"):  # from the sources alone
        shutil.rmtree(worker.wal_dir)
        server.restore(snapshot)
    tally.wait_exact()

    kafka.delete_records(topic)  # from the WAL alone, with nothing new to prompt it
    redis.client.xtrim("writes", maxlen=1, approximate=False)
    server.restore(snapshot)
    tally.wait_exact()
    assert worker.metric("checkpoint_falls_total") == 2
    write_to_both()


@pytest.mark.parametrize(
    ("cut", "statement"),
    [("cut_before", b"FOR UPDATE"), ("cut_before", b"; COMMIT"), ("cut_after", b"; COMMIT")],
    ids=["before", "at", "after"],
)
def test_a_link_cut_around_the_commit(kafka, sql, proxy, start_worker, cut, statement):
    tally, topic, link = Tally(sql), kafka.topic(), proxy(sql.port)
    worker = start_worker(tally.config(kafka, link.port, topics=[topic]))
    wait_until(lambda: sources(worker)[f"kafka:{topic}:0"]["checkpoint"] == "0", "the first checkpoint")
    sprung = getattr(link, cut)(statement)
    tally.produce(kafka, topic, 100)
    assert sprung.wait(60)
    tally.produce(kafka, topic, 10)
    tally.wait_exact()


def test_an_instance_frozen_inside_its_transaction_is_fenced(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    config = tally.config(kafka, topics=[topic], takeover_after="2s")
    frozen = start_worker(config)
    tally.produce(kafka, topic, 14)
    tally.wait_exact()
    with mysql.connect(autocommit=False) as blocker:
        blocker.cursor().execute("SELECT * FROM counters FOR UPDATE")
        tally.produce(kafka, topic, 100)
        wait_flush_blocked(mysql)
        frozen.freeze()

    start_worker(config)
    tally.produce(kafka, topic, 100)
    tally.wait_exact()
    frozen.thaw()
    wait_until(lambda: frozen.metric("flush_retries_total") > 0, "the woken instance to find its session gone")
    tally.produce(kafka, topic, 10)
    tally.wait_exact()
    frozen.stop()
    tally.assert_exact()


def test_a_deadlock_is_retried_and_is_no_dead_letter(kafka, sql, start_worker):
    tally, topic = Tally(sql), kafka.topic()
    worker = start_worker(tally.config(kafka, topics=[topic]))
    tally.produce(kafka, topic, 14)
    tally.wait_exact()
    sql.execute("CREATE TABLE ballast (n INT)")
    with sql.connect(autocommit=False) as rival, rival.cursor() as cursor:
        # InnoDB rolls back the smaller transaction, which this makes the worker's.
        cursor.executemany("INSERT INTO ballast VALUES (%s)", [(n,) for n in range(2000)])
        cursor.execute("SELECT * FROM counters FOR UPDATE")
        tally.produce(kafka, topic, 100)
        wait_flush_blocked(sql)
        cursor.execute("SELECT * FROM cachewarden_checkpoints FOR UPDATE")
    tally.wait_exact()
    assert worker.metric("flush_retries_total", cause="conflict") >= 1
    assert "is down" not in worker.log
