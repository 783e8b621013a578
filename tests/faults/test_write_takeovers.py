"""Writes that only a former owner's WAL has, after the checkpoint has gone on without them."""

import json
import shutil
import time

import pytest

from stack import Kafka, KafkaServer, SqlServer, quickest_flavor
from support import wait_rise, wait_until
from support.kafka_logs import cut_log, recreate
from support.writes import Tally, sources, wait_in_wal, wait_stopped

STREAM = "writes"
SOURCE = f"stream:{STREAM}"


def letters(database):
    return database.query("SELECT position, reason, message FROM cachewarden_dead_letters ORDER BY id")


class Takeover:
    """A stream whose first owner can be cut off from MySQL and killed."""

    def __init__(self, redis, database, link, start_worker):
        self.redis, self.link, self.tally = redis, link, Tally(database)
        self._start_worker = start_worker
        self.first = self.start(link.port)

    def start(self, port=None):
        settings = {"streams": [STREAM], "redis": {"url": self.redis.url}, "takeover_after": "2s"}
        return self._start_worker(self.tally.config(None, port, **settings))

    def add(self, messages, ids=None):
        ids = [f"{number}-0" for number in ids] if ids else ["*"] * len(messages)
        return [self.redis.client.xadd(STREAM, {"write": text}, id_) for text, id_ in zip(messages, ids, strict=True)]

    def strand(self, kept, lost, ids=None):
        """Only the first owner reads these, and Redis then restarts without `lost`."""
        self.link.cut()
        self.add(kept, ids and ids[: len(kept)])
        in_wal, older = self.redis.client.xlen(STREAM) + len(lost), self.redis.raw.dump(STREAM)
        self.add(lost, ids and ids[len(kept) :])
        wait_in_wal(self.first, in_wal)
        self.first.kill()
        self.redis.restart()
        self.redis.raw.restore(STREAM, 0, older, replace=True)
        self.link.restore()


@pytest.fixture
def takeover(redis, mysql, proxy, start_worker):
    return Takeover(redis, mysql, proxy(mysql.port), start_worker)


@pytest.mark.parametrize("by", ["replay", "run"])
def test_a_new_entry_below_the_checkpoint_is_a_dead_letter(takeover, mysql, by):
    tally, first = takeover.tally, takeover.first
    wait_rise(lambda: takeover.redis.calls("xlen"), 7, "rounds")  # until it lists no more, as the only reader
    for number in (10, 20, 30):
        takeover.add(tally.make(1), [number])
        tally.wait_exact()
        older = takeover.redis.raw.dump(STREAM)
    takeover.add(tally.make(1), [100])
    tally.wait_exact()
    first.stop()
    takeover.redis.raw.restore(STREAM, 0, older, replace=True)
    [new] = tally.make(1, lost=True)
    takeover.add([new], [50])  # as on a promoted replica whose clock is behind
    takeover.link.cut()
    second = takeover.start(takeover.link.port)
    wait_in_wal(second, 4)

    if by == "replay":
        second.kill()
        takeover.link.restore()
        second.run("wal", "replay")
    else:
        takeover.link.restore()

    [(_, reason, message)] = wait_until(lambda: [row for row in letters(mysql) if row[0] == "50-0"], "its dead letter")
    assert message.decode() == new and "may or may not" in reason
    tally.assert_exact(dead_letters=len(letters(mysql)))  # nothing shows where the two streams part


@pytest.mark.parametrize(
    ("kept", "new_ids", "by"),
    [
        (0, None, "run"),
        (4, None, "replay"),
        (0, range(101, 131, 3), "replay"),  # the same ids again, and more
        (4, [113], "replay"),  # the checkpoint stays below the lost entries
    ],
)
def test_entries_that_redis_lost_land_once_from_the_old_wal(takeover, kept, new_ids, by, tmp_path):
    tally, first = takeover.tally, takeover.first
    takeover.add(tally.make(10), new_ids and range(1, 11))
    tally.wait_exact()
    takeover.strand(tally.make(kept), tally.make(10 - kept, lost=True), new_ids and range(101, 131, 3))
    copy = shutil.copytree(first.wal_dir, tmp_path / "copy")
    takeover.start()
    takeover.add(tally.make(len(new_ids) if new_ids else 10), new_ids)
    tally.wait_exact()

    tally.expect_late(0, range(10 + kept, 20))
    if by == "run":
        first.start()
        tally.wait_exact(timeout=30)
        first.stop()
    else:
        first.run("wal", "replay")
        tally.assert_exact()
    for directory in (first.wal_dir, copy):
        assert "Flushed 0 writes" in first.run("wal", "replay", directory).stdout
    tally.assert_exact()


def test_the_new_owner_goes_on_when_the_old_wal_is_flushed_before_any_new_entry(takeover, redis):
    tally = takeover.tally
    takeover.add(tally.make(10))
    tally.wait_exact()
    takeover.strand([], tally.make(10))
    second = takeover.start()
    wait_until(lambda: redis.calls("xread") > 1, "the new owner to wait for entries")
    takeover.first.run("wal", "replay")
    tally.assert_exact()

    second.wait_log("is read from its checkpoint")
    takeover.add(tally.make(10))
    tally.wait_exact(timeout=30)


def test_a_refused_late_write_stays_refused_when_its_neighbours_are_tried_again(takeover, mysql):
    def write(op, number, value):
        return json.dumps({"op": op, "table": "counters", "key": {"lane": 0, "id": number}, "set": {"n": value}})

    def wait_for(value):
        wait_until(lambda: mysql.value("SELECT MAX(n) FROM counters WHERE id = 0") == value, f"the value {value}")

    takeover.add([write("upsert", 0, 1)])
    wait_for(1)
    inserts = [write("insert", number, 7) for number in range(1, 9)]
    takeover.strand([], [*inserts[:4], write("upsert", 0, 2), write("insert", 0, 9), *inserts[4:]])
    takeover.start()
    takeover.add([write("upsert", 0, 3)])
    wait_for(3)

    takeover.first.run("wal", "replay")
    assert mysql.value("SELECT n FROM counters WHERE id = 0") == 3
    assert sorted(message.decode() for _, _, message in letters(mysql)) == [
        write("insert", 0, 9),
        write("upsert", 0, 2),
    ]


def test_a_late_write_that_could_undo_a_newer_one_is_a_dead_letter_once(takeover, mysql):
    def set_to(value):
        return json.dumps({"op": "upsert", "table": "counters", "key": {"lane": 0, "id": 0}, "set": {"n": value}})

    def wait_for(value):
        wait_until(lambda: mysql.value("SELECT MAX(n) FROM counters") == value, f"the value {value}")

    takeover.add([set_to(1)])
    wait_for(1)
    takeover.strand([], [set_to(2)])
    takeover.start()
    takeover.add([set_to(3)])
    wait_for(3)

    takeover.first.run("wal", "replay")
    ((_, reason, message),) = letters(mysql)
    assert "never landed" in reason and message.decode() == set_to(2)
    assert mysql.value("SELECT n FROM counters") == 3

    takeover.first.run("dead-letters", "drop", "--half", "write-behind")
    takeover.first.run("wal", "replay")
    assert letters(mysql) == []


def test_a_late_group_lands_whole_unless_one_of_its_writes_could_undo_a_newer_one(takeover, mysql):
    def change(row, **members):
        return {"op": "upsert", "table": "counters", "key": {"lane": 0, "id": row}, **members}

    def wait_for(value):
        wait_until(lambda: mysql.value("SELECT n FROM counters WHERE id = 0") == value, f"the value {value}")

    takeover.add([json.dumps(change(0, set={"n": 1}))])
    wait_for(1)
    harmless = json.dumps({"writes": [change(1, add={"n": 1}), change(0, max={"n": 2}), change(2, min={"n": 5})]})
    harmful = json.dumps({"writes": [change(1, add={"n": 10}), change(0, set={"n": 2}), change(3, add={"n": 1})]})
    takeover.strand([], [harmless, harmful])
    takeover.start()
    takeover.add([json.dumps(change(0, set={"n": 3}))])
    wait_for(3)

    takeover.first.run("wal", "replay")
    ((_, reason, message),) = letters(mysql)
    assert "never landed" in reason and message.decode() == harmful
    assert mysql.query("SELECT id, n FROM counters ORDER BY id") == [(0, 3), (1, 1), (2, 5)]


def test_late_writes_get_past_one_that_waits_for_its_column(takeover, mysql):
    tally, first = takeover.tally, takeover.first
    takeover.add(tally.make(10))
    tally.wait_exact()
    odd = json.dumps({"op": "insert", "table": "journal", "set": {"colour": "red"}})
    takeover.strand([], [*tally.make(10, lost=True), odd])
    takeover.start()
    takeover.add(tally.make(10))
    tally.wait_exact()

    first.config["write_behind"] |= {"schema_wait": "1s", "flush_max_messages": 4}
    first.configure(first.config)
    first.run("wal", "replay")
    tally.expect_late(0, range(10, 20))
    tally.assert_exact(dead_letters=1)


def test_writes_passed_by_a_flusher_that_keeps_no_history_are_dead_letters_that_say_so(takeover, mysql):
    tally = takeover.tally
    takeover.add(tally.make(10))
    tally.wait_exact()
    stranded = tally.make(10, lost=True)
    takeover.strand([], stranded)
    (later,) = takeover.add(["applied by that flusher"])
    mysql.query("UPDATE cachewarden_checkpoints SET position = %s, fingerprint = 7 WHERE source = %s", later, SOURCE)

    for _ in range(2):
        takeover.first.run("wal", "replay")
        assert [message.decode() for _, _, message in letters(mysql)] == stranded
    assert all("may or may not have landed" in reason for _, reason, _ in letters(mysql))
    tally.assert_exact(dead_letters=10)


def test_writes_that_an_operator_skipped_are_dead_letters(takeover, mysql):
    tally = takeover.tally
    takeover.add(tally.make(10), range(1, 11))
    tally.wait_exact()
    takeover.strand(tally.make(3, lost=True) + tally.make(7), [], range(11, 21))
    takeover.first.run("checkpoint", "set", SOURCE, "13-0", "--unchecked")

    for _ in range(2):
        takeover.first.run("wal", "replay")
        assert [position for position, _, _ in letters(mysql)] == ["11-0", "12-0", "13-0"]
    assert "checkpoint set" in letters(mysql)[0][1]
    tally.assert_exact(dead_letters=3)


def test_writes_after_one_that_an_operator_skipped_land_though_their_producers_clock_is_ahead(
    kafka, mysql, start_worker
):
    def set_row(number, column="n"):
        return {"op": "upsert", "table": "counters", "key": {"lane": 0, "id": number}, "set": {column: number}}

    topic = kafka.topic()
    worker = start_worker(Tally(mysql).config(kafka, topics=[topic], schema_wait="10m"))
    kafka.produce(topic, set_row(1), set_row(2, "colour"), set_row(3), timestamp=int(time.time() + 600) * 1000)
    worker.wait_log("has no column colour; waiting")
    wait_until(lambda: mysql.value("SELECT COUNT(*) FROM counters") == 1, "the first write")

    worker.run("checkpoint", "set", f"kafka:{topic}:0", 2)

    wait_until(lambda: mysql.value("SELECT SUM(n) FROM counters") == 4, "the third write")
    assert [position for position, _, _ in letters(mysql)] == ["1"]


def test_a_write_applied_late_is_not_applied_again_when_the_stream_is_read_anew(takeover, redis):
    tally = takeover.tally
    takeover.add(tally.make(10), range(1, 11))
    tally.wait_exact()
    takeover.strand(tally.make(10), [], range(11, 21))
    redis.client.xtrim(STREAM, minid="11-0", approximate=False)
    takeover.first.run("checkpoint", "set", SOURCE, "0-0", "--force")
    takeover.first.run("wal", "replay")
    tally.assert_exact()

    takeover.start()
    takeover.add(tally.make(4), range(21, 25))
    tally.wait_exact()


def test_late_writes_that_mysql_forgot_are_made_again(start, redis, proxy, start_worker):
    server = start(SqlServer, flavor=quickest_flavor())
    takeover = Takeover(redis, server.database(), proxy(server.port), start_worker)
    tally = takeover.tally
    takeover.add(tally.make(10))
    tally.wait_exact()
    takeover.strand([], tally.make(10, lost=True))
    takeover.start()
    takeover.add(tally.make(10))
    tally.wait_exact()
    snapshot = server.snapshot()
    tally.expect_late(0, range(10, 20))
    takeover.first.start()
    tally.wait_exact(timeout=30)

    server.restore(snapshot)  # the checkpoint stays where it is
    tally.wait_exact(timeout=30)


@pytest.fixture
def dead_reader(kafka, mysql, proxy, start_worker):
    """A killed worker whose WAL has more of a partition than MySQL's 10 writes, and the settings for another."""

    def arrange(count, **options):
        tally, topic, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
        settings = {"topics": [topic], "properties": {"group.instance.id": "only"}}
        first = start_worker(tally.config(kafka, link.port, **settings))
        tally.produce(kafka, topic, 10)
        tally.wait_exact()
        link.cut()
        tally.produce(kafka, topic, count, **options)
        wait_in_wal(first, 10 + count)
        first.kill()
        link.restore()
        return tally, topic, first, tally.config(kafka, **settings)

    return arrange


@pytest.mark.parametrize("new_count", [4, 40])
def test_writes_of_a_topic_that_was_recreated_land_once_from_the_old_wal(dead_reader, kafka, start_worker, new_count):
    tally, topic, first, config = dead_reader(10, lost=True)
    recreate(kafka, topic)
    tally.produce(kafka, topic, new_count)
    start_worker(config)
    tally.wait_exact()

    tally.expect_late(0, range(10, 20))
    for _ in range(2):
        first.run("wal", "replay")
        tally.assert_exact()


@pytest.fixture
def passed_reader(dead_reader, kafka, mysql, start_worker):
    """A dead reader, ten of whose writes were applied by a flusher that keeps no history."""
    tally, topic, first, config = dead_reader(10)
    history = "FROM cachewarden_checkpoints WHERE source LIKE 'write-history:%%'"
    rows = mysql.query(f"SELECT * {history}")
    tally.produce(kafka, topic, 10)
    second = start_worker(config)
    tally.wait_exact()
    second.stop()
    mysql.query(f"DELETE {history}")
    mysql.execute_many(f"INSERT INTO cachewarden_checkpoints VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)
    return tally, topic, first


def test_a_worker_waits_for_kafka_to_show_what_a_flusher_without_history_passed(passed_reader, kafka, proxy):
    tally, topic, first = passed_reader
    link = proxy(int(kafka.brokers.rpartition(":")[2]))
    link.cut()
    first.config["kafka"]["brokers"] = f"127.0.0.1:{link.port}"
    first.configure(first.config)
    first.start(wait=False)
    first.wait_log("only Kafka can show")

    link.restore()

    tally.produce(kafka, topic, 2)
    tally.wait_exact()


def test_a_worker_doubts_what_a_flusher_without_history_passed_in_a_deleted_topic(passed_reader, kafka, mysql):
    tally, topic, first = passed_reader
    kafka.delete_topic(topic)

    first.start()

    wait_until(lambda: len(letters(mysql)) == 10, "the dead letters")
    tally.assert_exact(dead_letters=10)


@pytest.mark.parametrize("is_lost", [False, True])
def test_the_partition_shows_whether_a_flusher_without_history_passed_a_wals_writes(
    passed_reader, kafka, mysql, is_lost
):
    tally, topic, first = passed_reader
    if is_lost:
        recreate(kafka, topic)

    first.run("wal", "replay")

    tally.assert_exact(dead_letters=10 * is_lost)
    assert all("may or may not have landed" in reason for _, reason, _ in letters(mysql))


@pytest.mark.soak
@pytest.mark.parametrize("course", ["killed first", "began an epoch", "replayed first", "cut below the checkpoint"])
def test_torture_writes_that_a_cut_log_lost_land_once_from_the_old_wal(start, mysql, proxy, start_worker, course):
    broker = start(KafkaServer)
    kafka = Kafka(broker.brokers)
    tally, topic, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
    settings = {"topics": [topic], "properties": {"group.instance.id": "only", "session.timeout.ms": 120_000}}
    first = start_worker(tally.config(kafka, link.port, **settings))
    for _ in range(2):
        tally.produce(kafka, topic, 10)
        tally.wait_exact()
    link.cut()
    cut = 10 if course == "cut below the checkpoint" else 24
    tally.produce(kafka, topic, 4, lost=cut < 24)
    tally.produce(kafka, topic, 6, lost=course != "replayed first")
    wait_in_wal(first, 30)
    if course != "began an epoch":
        first.kill()
    broker.kill()
    cut_log(broker, topic, cut)
    broker.start()
    kafka.disconnect()
    tally.produce(kafka, topic, 20)
    if course == "began an epoch":
        wait_in_wal(first, 50)
        first.kill()
    link.restore()
    if course == "replayed first":
        first.run("wal", "replay")

    second = start_worker(tally.config(kafka, **settings))
    if course in ("replayed first", "cut below the checkpoint"):
        wait_stopped(second, f"kafka:{topic}:0")
        second.run("checkpoint", "set", f"kafka:{topic}:0", cut, "--force")
    tally.wait_exact()

    if course != "replayed first":
        tally.expect_late(0, range(max(cut, 20), 30))
    for _ in range(2):
        first.run("wal", "replay")
        tally.produce(kafka, topic, 4)
        tally.wait_exact()
    kafka.disconnect()


def test_a_backlog_that_another_instance_flushed_is_neither_repeated_nor_doubted(
    dead_reader, kafka, mysql, start_worker
):
    tally, topic, first, config = dead_reader(5000)
    tally.produce(kafka, topic, 100)
    second = start_worker(config)
    tally.wait_exact()
    assert "Flushed 0 writes" in first.run("wal", "replay").stdout
    tally.assert_exact()

    def history_rows_after_a_write():
        tally.produce(kafka, topic, 2)
        tally.wait_exact()
        return mysql.value("SELECT COUNT(*) FROM cachewarden_checkpoints")

    wait_until(lambda: history_rows_after_a_write() == history_rows_after_a_write(), "the history to stop growing")
    assert [row["source"] for row in second.run("checkpoint", "list", "--json").json_lines()] == list(sources(second))


def test_expired_lists_are_overwritten_and_leave_only_doubt(dead_reader, kafka, mysql, start_worker):
    tally, topic, first, config = dead_reader(10)
    tally.produce(kafka, topic, 2)
    second = start_worker(config)
    tally.wait_exact()
    second.stop()
    lists = "FROM cachewarden_checkpoints WHERE source LIKE 'write-history:________________:a%%'"
    count = mysql.value(f"SELECT COUNT(*) {lists}")
    mysql.execute("UPDATE cachewarden_checkpoints SET updated_at = NOW() - INTERVAL 31 DAY")
    tally.produce(kafka, topic, 100 * count + 100)
    second.start()
    tally.wait_exact()
    assert mysql.value(f"SELECT COUNT(*) {lists} AND updated_at < NOW() - INTERVAL 1 DAY") == 0

    first.run("wal", "replay")
    assert [position for position, _, _ in letters(mysql)] == [str(offset) for offset in range(10, 20)]
    tally.assert_exact(dead_letters=10)


def test_replay_waits_for_a_missing_column_and_then_keeps_the_write(redis, mysql, start_worker):
    tally = Tally(mysql)
    worker = start_worker(tally.config(streams=[STREAM], redis={"url": redis.url}, schema_wait="1h"))
    odd = json.dumps({"op": "insert", "table": "journal", "set": {"colour": "red"}})
    worker.freeze()
    redis.client.xadd(STREAM, {"write": odd})
    tally.append(redis.client, STREAM, 10)
    worker.thaw()
    wait_in_wal(worker, 11)
    worker.stop()

    worker.config["write_behind"]["schema_wait"] = "1s"
    worker.configure(worker.config)
    worker.run("wal", "replay")
    tally.assert_exact(dead_letters=1)
