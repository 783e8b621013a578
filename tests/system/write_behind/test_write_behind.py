"""Kafka -> WAL -> MySQL in ordinary service: starting, stopping, pacing, and what an operator sees."""

import json
import stat
import time

import pytest
from confluent_kafka import Producer

from support import wait_until
from support.writes import Tally, sources, wait_in_wal


def test_writes_land_once_and_in_order_and_offsets_follow(kafka, sql, start_worker):
    tally, topic = Tally(sql), kafka.topic(partitions=5)
    tally.produce(kafka, topic, 2000, range(5))
    worker = start_worker(tally.config(kafka, topics=[topic]))
    tally.produce(kafka, topic, 100, range(5))

    tally.wait_exact()
    kafka.wait_committed("write-behind", topic)
    listed = worker.run("checkpoint", "list", "--json").json_lines()
    assert {row["source"]: row["position"] for row in listed} == {f"kafka:{topic}:{n}": "2100" for n in range(5)}
    assert worker.metric("writes_flushed_total") == worker.metric("write_latency_seconds_count") == 10500
    assert worker.metric("flush_seconds_count") < 200
    assert worker.metric("write_source_restarts_total") == 0
    assert stat.S_IMODE(worker.wal_dir.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in worker.wal_dir.iterdir()} == {0o600}


def test_status_shows_a_backlog_and_offsets_wait_for_mysql(kafka, mysql, proxy, start_worker):
    tally, topic, link = Tally(mysql), kafka.topic(partitions=2), proxy(mysql.port)
    worker = start_worker(tally.config(kafka, link.port, topics=[topic]))
    link.cut()
    kafka.produce(topic, *tally.make(30), "not a write", partition=0, timestamp=int(time.time() - 3600) * 1000)

    wait_until(lambda: worker.metric("write_lag_messages") == 31, "the lag")
    wait_until(lambda: 3600 <= worker.status()["write_behind"]["oldest_pending_seconds"] < 4000, "the age")
    status = worker.status()["write_behind"]
    assert {name: source["lag"] for name, source in sources(worker).items()} == {
        f"kafka:{topic}:0": 31,
        f"kafka:{topic}:1": 0,
    }
    assert status["wal"]["size_bytes"] == sum(file.stat().st_size for file in worker.wal_dir.iterdir())
    assert kafka.lag("write-behind", topic) == 31

    link.restore()
    wait_until(lambda: worker.status()["write_behind"]["dead_letters"] == 1, "the dead letter")
    status = worker.status()["write_behind"]
    assert (status["lag"], status["oldest_pending_seconds"]) == (0, 0)
    kafka.wait_committed("write-behind", topic)


def test_sigterm_flushes_what_was_waiting_for_the_interval(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    worker = start_worker(tally.config(kafka, topics=[topic], flush_interval="1h"))
    tally.produce(kafka, topic, 500)
    wait_in_wal(worker, 500)
    assert tally.progress() == (0, 0)

    assert worker.stop() == 0
    tally.assert_exact()
    assert kafka.lag("write-behind", topic) == 0


@pytest.mark.parametrize("fault", ["cut", "blackhole"])
def test_sigterm_ends_in_time_while_mysql_is_away(kafka, mysql, proxy, start_worker, fault):
    tally, topic, link = Tally(mysql), kafka.topic(), proxy(mysql.port)
    config = tally.config(kafka, link.port, topics=[topic]) | {"shutdown_timeout": "2s"}
    config["mysql"]["timeout"] = "10m"
    worker = start_worker(config)
    getattr(link, fault)()
    tally.produce(kafka, topic, 100)
    wait_in_wal(worker, 100)

    wait_until(lambda: worker.status()["write_behind"]["oldest_pending_seconds"] > 0, "the age to show")
    assert worker.stop(timeout=30) == 0
    assert "100 writes in the WAL are not in MySQL yet" in worker.log
    link.drop()
    link.restore()
    worker.run("wal", "replay")
    tally.assert_exact()


def test_latest_skips_only_what_came_before_the_first_start(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    tally.produce(kafka, topic, 10, lost=True)
    worker = start_worker(tally.config(kafka, topics=[topic], start_from="latest"))
    worker.stop()
    tally.produce(kafka, topic, 10)
    start_worker(tally.config(kafka, topics=[topic], start_from="latest"))
    tally.wait_exact()


def test_start_from_a_time(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(partitions=2)
    for partition in (0, 1):
        old = tally.make(10, partition, lost=True)
        kafka.produce(topic, *old, partition=partition, timestamp=int(time.time() - 7200) * 1000)
    tally.produce(kafka, topic, 10, [0])
    start_worker(tally.config(kafka, topics=[topic], start_from="1h"))
    tally.produce(kafka, topic, 10, [0, 1])
    tally.wait_exact()


def test_checkpoint_set_takes_over_from_another_flusher(kafka, mysql, new_worker):
    tally, topic = Tally(mysql), kafka.topic()
    source = f"kafka:{topic}:0"
    tally.produce(kafka, topic, 40, lost=True)
    tally.produce(kafka, topic, 60)
    worker = new_worker(tally.config(kafka, topics=[topic]))
    assert worker.run("checkpoint", "list", "--json").stdout == ""
    assert "not a source" in worker.run("checkpoint", "set", topic, 40, expect=2).stderr
    assert "not an offset" in worker.run("checkpoint", "set", source, "4o", expect=2).stderr
    worker.run("checkpoint", "set", source, 40)
    worker.start()
    tally.wait_exact()

    assert "--force" in worker.run("checkpoint", "set", source, 98, expect=1).stderr
    worker.run("checkpoint", "set", source, 98, "--force")
    tally.totals[0, 98 % 7] += 99
    tally.journal[0].append(99)
    tally.wait_exact()


def test_max_rows_per_second_spreads_the_rows_out(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    tally.produce(kafka, topic, 1000)
    started = time.monotonic()
    start_worker(tally.config(kafka, topics=[topic], max_rows_per_second=300))

    def within_the_rate():
        rows = tally.progress()[0]
        assert rows <= 300 * (time.monotonic() - started) + 100
        return rows == 500

    wait_until(within_the_rate, "the rows")
    tally.wait_exact()


def test_a_held_source_delays_no_other_and_a_reload_takes_effect(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(partitions=2)
    config = tally.config(kafka, topics=[topic], flushers=1)
    worker = start_worker(config)
    mysql.execute("CREATE TABLE notes (id INT PRIMARY KEY)")
    config["write_behind"]["tables"].append({"table": "notes"})
    worker.reload(config)
    worker.wait_log("reloaded")

    early = {"op": "upsert", "table": "notes", "key": {"id": 1}, "set": {"text": "kept"}}
    kafka.produce(topic, *tally.make(10), early, *tally.make(10), partition=0)
    wait_until(lambda: sources(worker)[f"kafka:{topic}:0"]["state"] == "held", "the source to be held")
    tally.produce(kafka, topic, 100, [1])
    wait_until(lambda: tally.progress()[0] == 5 + 50, "the other partition's rows")
    assert sources(worker)[f"kafka:{topic}:0"]["checkpoint"] == "10"

    mysql.execute("ALTER TABLE notes ADD text TEXT")
    tally.produce(kafka, topic, 10, [0])
    tally.wait_exact()
    assert mysql.query("SELECT * FROM notes") == [(1, "kept")]
    assert worker.log.count("waits at 10") == 1


def test_a_dry_run_counts_and_changes_nothing(kafka, redis, mysql, start_worker, tmp_path):
    tally, topic = Tally(mysql), kafka.topic()
    tally.produce(kafka, topic, 100)
    tally.append(redis.client, "writes", 50, lane=1)
    config = tally.config(kafka, topics=[topic], streams=["writes"], redis={"url": redis.url}, keep_after_flush=0)
    (tmp_path / "scratch").mkdir()
    worker = start_worker(config, arguments=["--dry-run"], env={"TMPDIR": str(tmp_path / "scratch")})
    worker.wait_metric("writes_total", 150)
    assert worker.metric("writes_total") == 150
    worker.stop()

    assert tally.progress() == (0, 0)
    assert mysql.query("SHOW TABLES") == [("counters",), ("journal",)]
    assert kafka.committed("write-behind", topic) == {}
    assert (redis.client.keys(), redis.client.xlen("writes")) == (["writes"], 50)
    assert not worker.wal_dir.exists()
    assert not list((tmp_path / "scratch").iterdir())


def test_a_dry_run_counts_each_write_once_when_flushes_split_a_record(kafka, redis, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    tally.produce(kafka, topic, 40)
    tally.append(redis.client, "writes", 20, lane=1)
    config = tally.config(kafka, topics=[topic], streams=["writes"], redis={"url": redis.url}, flush_max_messages=3)
    worker = start_worker(config, arguments=["--dry-run"])
    worker.wait_metric("writes_total", 60)
    assert worker.metric("writes_total", outcome="dead_letter") == 0
    assert worker.metric("writes_total") == 60


def test_transaction_markers_and_aborted_messages_are_no_gap(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(90)

    def transact(count, abort=False):
        producer.begin_transaction()
        for message in tally.make(count, lost=abort):
            producer.produce(topic, message)
        producer.flush(60)
        (producer.abort_transaction if abort else producer.commit_transaction)(60)

    worker = start_worker(tally.config(kafka, topics=[topic]))
    for abort in (False, True, False, True):
        transact(10, abort)
    wait_until(lambda: kafka.committed("write-behind", topic) == {0: 44}, "a commit past the last marker")
    worker.stop()
    kafka.delete_records(topic)
    transact(10)
    worker.start()
    tally.wait_exact()
    assert "has stopped" not in worker.log


def test_a_message_past_the_size_limit_is_a_dead_letter(redis, mysql, start_worker):
    tally = Tally(mysql)
    tally.append(redis.client, "writes", 2)
    huge = json.dumps({"op": "insert", "table": "journal", "set": {"padding": "x" * (9 << 20)}})
    huge_id = redis.client.xadd("writes", {"write": huge})
    worker = start_worker(tally.config(streams=["writes"], redis={"url": redis.url}))
    wait_until(lambda: sources(worker)["stream:writes"]["checkpoint"] == huge_id, "the checkpoint")
    tally.append(redis.client, "writes", 2)

    wait_until(lambda: tally.progress() == (2, 4), "its neighbours")
    assert mysql.value("SELECT COUNT(*) FROM cachewarden_dead_letters") == 1
    assert worker.metric("stream_rollbacks_total") == 0


def test_many_partitions(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(partitions=64)
    worker = start_worker(tally.config(kafka, topics=[topic]))
    tally.produce(kafka, topic, 20, range(64))
    tally.wait_exact()
    kafka.wait_committed("write-behind", topic)
    assert len(sources(worker)) == 64


@pytest.mark.parametrize(("written", "invalidated"), [("stock", "{db}.stock"), ("{db}.st*", "*.*ock")])
def test_a_rule_on_a_written_table_is_refused_unless_it_is_cache_aside(
    kafka, redis, mysql, new_worker, written, invalidated
):
    rule = {"table": invalidated.format(db=mysql.name), "keys": ["stock:{id}"]}
    config = {
        "kafka": kafka.settings(),
        "redis": {"url": redis.url},
        "mysql": {"url": mysql.url},
        "invalidate": {"change_topics": [kafka.topic()], "rules": [rule]},
        "write_behind": {"streams": ["writes"], "tables": [{"table": written.format(db=mysql.name)}]},
    }
    assert "cache_aside: true" in new_worker(config).run("run", expect=2).stderr
    rule["cache_aside"] = True
    new_worker(config).start()


def test_check_names_each_fault_and_changes_nothing(kafka, redis, mysql, cachewarden, tmp_path):
    tally = Tally(mysql)
    sound = {"topics": [kafka.topic()], "streams": ["writes"], "redis": {"url": redis.url}}
    cachewarden("check", config=tally.config(kafka, **sound))
    assert redis.client.keys() == [] and not (tmp_path / "wal").exists()

    redis.client.set("text", "no stream")
    redis.client.config_set("maxmemory-policy", "allkeys-lfu")
    (tmp_path / "file").touch()
    faulty = {"topics": [f"{kafka.group}.absent"], "streams": ["writes", "text"], "wal_dir": "file/wal"}
    findings = cachewarden("check", "--json", config=tally.config(kafka, **sound | faulty), expect=1).json()["findings"]
    faults = " ".join(finding["message"] for finding in findings if finding["level"] != "ok")
    for cause in ("not a writable directory", ".absent", "allkeys-lfu", "WRONGTYPE"):
        assert cause in faults


def test_a_stream_needs_only_the_documented_rights(redis, mysql, start_worker):
    rights = "+xrange +xrevrange +xread +xlen +xinfo +xtrim +eval +evalsha +get +set +pexpire +del +info +time"
    url = redis.add_user("least", "secret", "~writes", "~cachewarden:*", *rights.split())
    tally = Tally(mysql)
    worker = start_worker(tally.config(streams=["writes"], redis={"url": url}, keep_after_flush=0))
    for _ in range(2):
        redis.client.delete("writes")
        tally.append(redis.client, "writes", 10)
        tally.wait_exact()
        wait_until(lambda: redis.client.xlen("writes") == 1, "the trim")
    assert " error " not in worker.log
