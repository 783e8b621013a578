"""Write-behind stays within bounds, and one source's trouble stays its own."""

import json
import os
import shutil

import pytest

from stack import RedisCluster
from support import wait_rise, wait_until
from support.writes import Tally, sources, wait_in_wal

LEAN_SANITIZER = {"ASAN_OPTIONS": "quarantine_size_mb=4"}


def test_large_entries_after_small_ones_take_little_memory_here_and_in_redis(redis, mysql, start_worker):
    tally = Tally(mysql)
    tally.append(redis.client, "writes", 3000)
    for _ in range(50):
        tally.append(redis.client, "writes", 1, padding=4 << 20)
    before = redis.client.info("memory")["used_memory_peak"]

    worker = start_worker(tally.config(streams=["writes"], redis={"url": redis.url}), env=LEAN_SANITIZER)
    tally.wait_exact()

    assert redis.client.info("memory")["used_memory_peak"] - before < 100 << 20
    assert worker.rss(peak=True) < 300 << 20


def test_an_entry_over_the_size_limit_is_a_dead_letter_between_its_neighbours(redis, mysql, start_worker):
    tally = Tally(mysql)
    worker = start_worker(tally.config(streams=["writes"], redis={"url": redis.url}))
    tally.append(redis.client, "writes", 2)
    tally.append(redis.client, "writes", 1, padding=9 << 20, lost=True)
    wait_until(lambda: worker.metric("writes_total") == 3, "the large entry")
    tally.append(redis.client, "writes", 2)
    tally.wait_exact(dead_letters=1)


@pytest.mark.parametrize(
    ("lock", "flushers"), [("LOCK TABLES locked WRITE", 1), ("SELECT * FROM locked FOR UPDATE", 2)]
)
def test_a_lock_delays_only_the_source_that_meets_it(redis, mysql, start_worker, lock, flushers):
    tally = Tally(mysql)
    mysql.execute("CREATE TABLE locked (id INT PRIMARY KEY, n INT)", "INSERT INTO locked VALUES (1, 0)")
    config = tally.config(streams=["a", "b", "c"], redis={"url": redis.url}, flushers=flushers, wal_max_size="2MB")
    config["write_behind"]["tables"].append({"table": "locked"})
    worker = start_worker(config)
    step = json.dumps({"op": "update", "table": "locked", "key": {"id": 1}, "add": {"n": 1}})

    with mysql.connect(autocommit=False) as holder:
        holder.cursor().execute(lock)
        redis.client.xadd("a", {"write": step})
        for lane, stream in enumerate("bc"):
            tally.append(redis.client, stream, 1500, lane, padding=2000)  # together, three times the WAL
        tally.wait_exact(timeout=40)
        worker.wait_log("stream:a waits at .* for a lock")
        assert sources(worker)["stream:a"]["state"] == "held"
        redis.client.xadd("a", {"write": step})

    wait_until(lambda: mysql.value("SELECT n FROM locked") == 2, "the writes that waited")
    tally.append(redis.client, "a", 10, lane=2)
    tally.wait_exact()
    assert {source["state"] for source in sources(worker).values()} == {"reading"}


class LockedTopic:
    """Every partition of one topic writes to a table that can be locked. Another topic has the tally's writes."""

    WAL = 8 << 20
    STEP = json.dumps({"op": "update", "table": "locked", "key": {"id": 1}, "add": {"n": 1}}) + " " * 4000

    def __init__(self, kafka, mysql, start_worker, partitions):
        self.kafka, self.mysql, self.tally, self.steps = kafka, mysql, Tally(mysql), 0
        mysql.execute("CREATE TABLE locked (id INT PRIMARY KEY, n INT)", "INSERT INTO locked VALUES (1, 0)")
        self.locked, self.free = kafka.topic(partitions=partitions), kafka.topic()
        config = self.tally.config(kafka, topics=[self.locked, self.free], wal_max_size=f"{self.WAL >> 20}MB")
        config["write_behind"]["tables"].append({"table": "locked"})
        self.worker = start_worker(config)

    def step(self, partition, count=1):
        self.kafka.produce(self.locked, *[self.STEP] * count, partition=partition)
        self.steps += count

    def wait_held(self, partition):
        self.worker.wait_log(f"kafka:{self.locked}:{partition} waits at .* for a lock")

    def write_past(self, size):
        self.tally.produce(self.kafka, self.free, size // 4096, padding=4000)
        self.tally.wait_exact(timeout=60)

    def wait_steps(self):
        wait_until(lambda: self.mysql.value("SELECT n FROM locked") == self.steps, "the writes that waited")


def test_a_backlog_for_a_locked_table_in_many_partitions_leaves_the_others_room(kafka, mysql, start_worker):
    shop = LockedTopic(kafka, mysql, start_worker, partitions=8)
    with mysql.connect() as holder:
        holder.cursor().execute("LOCK TABLES locked WRITE")
        shop.step(0)
        shop.wait_held(0)
        for partition in range(8):
            shop.step(partition, shop.WAL // 4096 // 4)
        shop.write_past(shop.WAL // 8)
        assert shop.worker.status()["write_behind"]["wal"]["state"] == "ok"
    shop.wait_steps()


@pytest.mark.soak
def test_torture_partitions_that_meet_a_lock_one_after_another_leave_the_others_room(kafka, mysql, start_worker):
    """Each segment that gets a waiting write has to stay, however few they are."""
    shop = LockedTopic(kafka, mysql, start_worker, partitions=6)
    with mysql.connect() as holder:
        holder.cursor().execute("LOCK TABLES locked WRITE")
        for partition in range(6):
            for _ in range(5):
                shop.step(partition)
                shop.wait_held(partition)
                shop.write_past(shop.WAL // 16)
    shop.wait_steps()


@pytest.mark.parametrize("is_cluster", [False, True], ids=["single", "cluster"])
def test_hundreds_of_streams_need_few_descriptors_and_threads(start, redis, mysql, start_worker, is_cluster):
    tally, streams = Tally(mysql), [f"writes:{number}" for number in range(250)]
    server = start(RedisCluster, shards=2, replicas=0) if is_cluster else redis
    settings = server.settings() if is_cluster else {"url": redis.url}
    worker = start_worker(tally.config(streams=streams, redis=settings), wrapper=["prlimit", "--nofile=1024:1024"])
    for _ in range(2):
        for lane, stream in enumerate(streams):
            tally.append((server.owner(stream) if is_cluster else redis).client, stream, 2, lane)
        tally.wait_exact()
    assert len(os.listdir(f"/proc/{worker.pid}/task")) < 40


def test_a_source_whose_topic_is_gone_is_forgotten(kafka, mysql, proxy, start_worker):
    tally, prefix, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
    gone = kafka.create_topic(f"{prefix}.gone")
    properties = {"topic.metadata.refresh.interval.ms": 300}
    worker = start_worker(
        tally.config(kafka, link.port, topics=[f"^{prefix}.*"], keep_after_flush=0, properties=properties)
    )
    tally.produce(kafka, gone, 10)
    tally.wait_exact()
    kafka.delete_topic(gone)
    wait_until(lambda: f"kafka:{gone}:0" not in sources(worker), "the partition to be given up")

    def checkpoint_reads(topic):
        return link.counter(f"kafka:{topic}:0".encode().hex().encode())

    def is_asked_about():
        """Each source that the worker knows has its checkpoint read every second."""
        reads = checkpoint_reads(gone)
        wait_rise(checkpoint_reads(prefix), 3, "reads of the other topic's checkpoint")
        return reads() > 0

    wait_until(lambda: not is_asked_about(), "the worker to stop reading its checkpoint", timeout=20)
    assert gone not in worker.get("/metrics")[1]
    worker.kill()


def test_latest_skips_nothing_of_a_stream_that_began_after_it_was_first_used(redis, mysql, start_worker):
    tally = Tally(mysql)
    tally.append(redis.client, "old", 4, lost=True)
    worker = start_worker(tally.config(streams=["first"], redis={"url": redis.url}, start_from="latest"))
    tally.append(redis.client, "first", 2, lane=2)
    tally.wait_exact()
    worker.stop()
    tally.append(redis.client, "new", 10, lane=1)

    worker.config["write_behind"]["streams"] += ["old", "new"]
    worker.configure(worker.config)
    worker.start()
    tally.append(redis.client, "old", 2)
    tally.wait_exact(timeout=20)


def test_latest_applies_once_although_mysql_was_away_and_the_wal_is_lost(redis, mysql, proxy, start_worker):
    tally, link = Tally(mysql), proxy(mysql.port)
    tally.append(redis.client, "writes", 4, lost=True)
    link.cut()
    worker = start_worker(
        tally.config(None, link.port, streams=["writes"], redis={"url": redis.url}, start_from="latest")
    )
    tally.append(redis.client, "writes", 10)
    wait_in_wal(worker, 10)
    worker.kill()
    shutil.rmtree(worker.wal_dir)
    link.restore()
    worker.start()
    tally.wait_exact(timeout=20)
