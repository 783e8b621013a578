"""The WAL as the second copy: outages, retention, damage, a full disk and a failing sync."""

import resource
import shutil
import sys

import pytest

from support import failing_sync, wait_until
from support.writes import Tally, sources, wait_in_wal, wait_stopped

# A member that keeps its name needn't wait out its old session after kill -9.
SAME_MEMBER = {"group.instance.id": "only"}


def with_invalidation(config, kafka, redis):
    """Adds the other half, and returns a function that proves it to be at work."""
    topic = kafka.topic()
    config |= {"redis": {"url": redis.url}, "invalidate": {"message_topics": [topic], "second_delete_after": 0}}

    def prove():
        redis.client.set("cached", "old")
        kafka.produce(topic, "cached")
        wait_until(lambda: not redis.client.exists("cached"), "the other half to delete a key")

    return prove


def wal_size(worker):
    return worker.status()["write_behind"]["wal"]["size_bytes"]


@pytest.fixture
def backlog(kafka, mysql, proxy, start_worker):
    """A killed worker. Each of two partitions has 100 writes in MySQL and 300 more only in Kafka and the WAL."""
    tally, topic, link = Tally(mysql), kafka.topic(partitions=2), proxy(mysql.port)
    worker = start_worker(tally.config(kafka, link.port, topics=[topic], properties=SAME_MEMBER))
    tally.produce(kafka, topic, 100, [0, 1])
    tally.wait_exact()
    kafka.wait_committed("write-behind", topic)
    link.cut()
    for done in (400, 600, 800):
        tally.produce(kafka, topic, 100, [0, 1])
        wait_in_wal(worker, done)
    worker.kill()
    link.restore()
    return tally, topic, worker


def flip_a_bit(worker, text):
    (segment,) = worker.wal_dir.iterdir()
    content = bytearray(segment.read_bytes())
    content[content.index(text)] ^= 1
    segment.write_bytes(content)


def test_a_long_outage_keeps_the_partitions_memory_and_disk(kafka, redis, mysql, proxy, start_worker):
    tally, topic, link = Tally(mysql), kafka.topic(partitions=2), proxy(mysql.port)
    limits = {"wal_max_size": "8MB", "properties": {"max.poll.interval.ms": 3000}}
    config = tally.config(kafka, link.port, topics=[topic], **limits)
    prove_other_half = with_invalidation(config, kafka, redis)
    worker = start_worker(config, env={"ASAN_OPTIONS": "quarantine_size_mb=4"})
    members = kafka.members("write-behind")
    link.cut()
    ticks = worker.metric("write_ticks_total")
    tally.produce(kafka, topic, 1500, [0, 1], padding=8000)
    worker.wait_metric("wal_full", 1)
    memory = worker.rss()

    tally.produce(kafka, topic, 4000, [0, 1], padding=8000)
    worker.wait_metric("write_ticks_total", ticks + 70)  # twice max.poll.interval.ms
    wait_until(lambda: worker.metric("write_lag_messages") == 11000, "the lag to count what is unread")
    prove_other_half()
    assert worker.rss() < memory + (24 << 20), "64 MB more of backlog must not be in memory"
    assert sum(file.stat().st_size for file in worker.wal_dir.iterdir()) <= 8 << 20
    assert kafka.members("write-behind") == members

    link.restore()
    tally.wait_exact()
    assert wal_size(worker) <= 8 << 20
    assert worker.log.count("is down") <= 3


def test_replay_needs_no_kafka_and_is_harmless_twice(backlog, proxy, kafka):
    tally, _, worker = backlog
    nowhere = proxy(int(kafka.brokers.rpartition(":")[2]))
    worker.configure(worker.config | {"kafka": {"brokers": f"127.0.0.1:{nowhere.port}"}})
    assert "Flushed 600 writes" in worker.run("wal", "replay").stdout
    assert "Flushed 0 writes" in worker.run("wal", "replay").stdout
    tally.assert_exact()
    assert nowhere.connections == 0


def test_the_wal_outlives_retention(backlog, kafka):
    tally, topic, worker = backlog
    for partition in (0, 1):
        kafka.delete_records(topic, partition=partition)
    worker.start()
    tally.produce(kafka, topic, 10, [0, 1])
    tally.wait_exact()
    assert "has stopped" not in worker.log


def test_a_new_wal_takes_the_backlog_from_the_committed_offset_without_mysql(backlog, kafka, mysql, proxy):
    tally, topic, worker = backlog
    shutil.rmtree(worker.wal_dir)
    link = proxy(mysql.port)
    link.cut()
    worker.configure(worker.config | {"mysql": {"url": mysql.url_for(port=link.port)}})
    worker.start()
    wait_in_wal(worker, 600)
    assert (
        "MySQL"
        in worker.run("wal", "replay", shutil.copytree(worker.wal_dir, worker.directory / "copy"), expect=1).stderr
    )
    for partition in (0, 1):
        kafka.delete_records(topic, partition=partition)
    link.restore()
    tally.wait_exact()
    assert worker.metric("writes_read_total") == 600


def test_with_both_copies_gone_one_source_stops_and_says_what_is_missing(backlog, kafka, mysql):
    tally, topic, worker = backlog
    shutil.rmtree(worker.wal_dir)
    kafka.delete_records(topic, before=250, partition=0)
    worker.start()

    assert "offsets 100 to 249 are missing" in wait_stopped(worker, f"kafka:{topic}:0")
    wait_until(lambda: sources(worker)[f"kafka:{topic}:1"]["checkpoint"] == "400", "the other partition")
    worker.wait_metric("write_sources_stopped", 1)
    assert mysql.value("SELECT MAX(number) FROM journal WHERE lane = 0") == 99

    worker.run("checkpoint", "set", f"kafka:{topic}:0", 250)
    tally.forget(0, range(100, 250))
    tally.wait_exact()
    wait_until(lambda: worker.metric("write_sources_stopped") == 0, "the gauge to clear")


def test_a_flipped_bit_is_reported_and_fetched_again(backlog):
    tally, topic, worker = backlog
    flip_a_bit(worker, b'"lane": 0, "number": 251')
    assert f"fail their checksum (kafka:{topic}:0" in worker.run("wal", "inspect", expect=1).stdout
    assert f"kafka:{topic}:0 has a gap" in worker.run("wal", "replay", expect=1).stderr
    worker.start()
    tally.wait_exact()
    assert worker.metric("wal_damage_total") == worker.log.count("is damaged") == 1


def test_damage_that_the_source_cannot_repair_stops_it_and_keeps_the_rest(backlog, kafka):
    tally, topic, worker = backlog
    flip_a_bit(worker, b'"lane": 0, "number": 251')
    kafka.delete_records(topic, partition=0)
    worker.start()

    wait_stopped(worker, f"kafka:{topic}:0")
    first, last = map(int, worker.wait_log(r"offsets (\d+) to (\d+) are missing").groups())
    assert 200 <= first <= 251 <= last < 300
    worker.run("checkpoint", "set", f"kafka:{topic}:0", last + 1)
    tally.forget(0, range(first, last + 1))
    tally.wait_exact()


def test_a_torn_tail_is_cut_and_fetched_again(backlog):
    tally, _, worker = backlog
    (segment,) = worker.wal_dir.iterdir()
    segment.write_bytes(segment.read_bytes()[:-40])
    assert worker.run("wal", "inspect", "--json").json()["torn_tail"]
    worker.start()
    tally.wait_exact()
    assert worker.metric("wal_damage_total") == 0
    assert "Every record is intact" in worker.run("wal", "inspect").stdout


def test_a_wal_in_use_is_refused_and_one_deleted_under_the_worker_is_rebuilt(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    worker = start_worker(tally.config(kafka, topics=[topic]))
    assert "in use by another" in worker.run("wal", "replay", expect=1).stderr
    tally.produce(kafka, topic, 100)
    tally.wait_exact()
    assert worker.run("wal", "inspect", "--messages").json_lines()[99]["position"] == "99"

    shutil.rmtree(worker.wal_dir)
    tally.produce(kafka, topic, 100)
    tally.wait_exact()
    assert "in use by another" in worker.run("wal", "replay", expect=1).stderr


def test_flushed_segments_go_after_keep_after_flush(kafka, mysql, proxy, start_worker):
    tally, topic, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
    worker = start_worker(tally.config(kafka, link.port, topics=[topic], keep_after_flush=0, wal_max_size="2MB"))
    link.cut()
    tally.produce(kafka, topic, 4000)
    wait_in_wal(worker, 4000)
    assert len(list(worker.wal_dir.iterdir())) > 2
    link.restore()
    tally.wait_exact()
    wait_until(lambda: not list(worker.wal_dir.iterdir()), "the segments to go")
    tally.produce(kafka, topic, 10)
    tally.wait_exact()


def test_a_disk_that_takes_no_more_stops_only_this_half(kafka, redis, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    config = tally.config(kafka, topics=[topic])
    prove_other_half = with_invalidation(config, kafka, redis)
    worker = start_worker(config)
    before = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (20000, resource.RLIM_INFINITY))
    tally.produce(kafka, topic, 100, padding=30000)

    worker.wait_log("cannot write the WAL.*File too large")
    worker.wait_metric("wal_failures_total", 3)
    assert worker.status()["write_behind"]["wal"]["state"] == "failing"
    prove_other_half()
    assert tally.progress()[0] == 0

    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, before)
    tally.wait_exact()
    assert worker.log.count("cannot write the WAL") == 1
    worker.run("wal", "inspect")


def test_a_failing_sync_stops_only_this_half(kafka, redis, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    config = tally.config(kafka, topics=[topic])
    prove_other_half = with_invalidation(config, kafka, redis)
    worker = start_worker(config, wrapper=[sys.executable, failing_sync.__file__])
    tally.produce(kafka, topic, 100)

    worker.wait_log("cannot write the WAL.*sync failed: Input/output error")
    worker.wait_metric("wal_failures_total", 5)
    prove_other_half()
    assert worker.stop() == 0
    assert tally.progress() == (0, 0)
    assert not list(worker.wal_dir.iterdir())

    start_worker(worker.config)
    tally.wait_exact()


@pytest.mark.parametrize("kind", ["topic", "stream"])
def test_a_lost_first_record_is_a_gap_even_before_the_first_checkpoint(kafka, redis, mysql, proxy, start_worker, kind):
    tally, topic, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
    source = f"kafka:{topic}:0" if kind == "topic" else f"stream:{topic}"
    link.cut()
    settings = {f"{kind}s": [topic], "redis": {"url": redis.url}}
    worker = start_worker(tally.config(kafka, link.port, **settings))
    for done in (1, 2):
        tally.produce(kafka, topic, 1) if kind == "topic" else tally.append(redis.client, topic, 1)
        wait_in_wal(worker, done)
    worker.stop()
    flip_a_bit(worker, source.encode())  # where the source starts
    flip_a_bit(worker, b'"upsert"')
    kafka.delete_records(topic)
    redis.client.flushall()
    link.restore()

    position = wait_stopped(worker.start(wait=False).wait_healthy(), source).split()[-1]
    worker.run("checkpoint", "set", source, position)
    tally.forget(0, range(1))
    tally.wait_exact()
