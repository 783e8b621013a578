"""Logs that are cut short, re-created, compacted or damaged under both halves."""

import json
import shutil
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AclBinding, AclBindingFilter

from stack import Kafka, KafkaServer
from stack.ports import free_port
from support import debezium_event, wait_until
from support.invalidation import Shop, fill, marks, present, product_keys, wait_gone
from support.kafka_logs import COMPACTING, change_byte, compact_until_gone, cut_log, meanwhile, recreate
from support.writes import Tally, sources, wait_in_wal, wait_stopped

KEPT = {"retention.ms": "-1"}
LONG_AGO = 1_000_000_000_000
PATIENT = {"session.timeout.ms": 120_000}
AUTHORIZING = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": True,
}


@pytest.fixture(scope="module")
def broker():
    with KafkaServer(properties={"log.cleaner.backoff.ms": 100} | AUTHORIZING) as server:
        yield server


@pytest.fixture
def kafka(broker):
    client = Kafka(broker.brokers)
    yield client
    client.disconnect()


def both_halves(shop, tally, topic, redis, **write_behind):
    return shop.config(redis) | tally.config(shop.kafka, topics=[topic], properties=PATIENT, **write_behind)


def crash(broker, kafka, *cuts):
    broker.kill()
    for topic, offset in cuts:
        cut_log(broker, topic, offset)
    broker.start()
    kafka.disconnect()


@pytest.mark.parametrize("state", ["frozen", "stopped", "running"])
def test_a_log_that_is_cut_and_refilled_skips_and_repeats_nothing(broker, kafka, mysql, redis, start_worker, state):
    shop, tally, topic = Shop(kafka), Tally(mysql), kafka.topic(partitions=2, config=KEPT)
    worker = start_worker(both_halves(shop, tally, topic, redis))
    tally.produce(kafka, topic, 100, [0, 1])
    shop.change(range(100))
    # Producers choose timestamps: these look older than the log's first message.
    kafka.produce(topic, *tally.make(20), partition=0, timestamp=LONG_AGO)
    shop.change(range(100, 120))
    tally.wait_exact()
    shop.wait_done()

    fill(redis.client, product_keys(range(200, 240)))
    with meanwhile(worker, state):
        crash(broker, kafka, (topic, 100), (shop.changes, 100))
        tally.produce(kafka, topic, 40, [1, 0])
        shop.change(range(200, 240))

    wait_gone(redis.client, product_keys(range(200, 240)))
    tally.wait_exact()
    assert worker.log.count("was cut short at offset 100") == 1
    assert worker.metric("invalidate_partition_restarts_total") == 1
    worker.stop()
    worker.start()
    tally.produce(kafka, topic, 10, [0, 1])
    tally.wait_exact()


def test_without_the_wal_a_cut_log_stops_writes_and_repeats_none(broker, kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(config=KEPT)
    worker = start_worker(tally.config(kafka, topics=[topic]))
    tally.produce(kafka, topic, 100)
    kafka.produce(topic, *tally.make(20), timestamp=LONG_AGO)
    tally.wait_exact()
    before = tally.progress()
    with meanwhile(worker, "stopped"):
        shutil.rmtree(worker.wal_dir)
        crash(broker, kafka, (topic, 100))
        tally.produce(kafka, topic, 40)

    assert "checkpoint set" in wait_stopped(worker, f"kafka:{topic}:0")
    assert tally.progress() == before
    worker.run("checkpoint", "set", f"kafka:{topic}:0", 100, "--force")
    tally.wait_exact()


def test_a_recreated_topic_is_known_without_the_wal(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    tally.produce(kafka, topic, 10, lost=True)
    worker = start_worker(tally.config(kafka, topics=[topic], start_from="latest"))
    tally.produce(kafka, topic, 10)
    tally.wait_exact()
    with meanwhile(worker, "stopped"):
        shutil.rmtree(worker.wal_dir)
        recreate(kafka, topic)
        tally.produce(kafka, topic, 50)
    tally.wait_exact()


@pytest.mark.parametrize("count", [50, 200])
@pytest.mark.parametrize("state", ["frozen", "stopped"])
def test_a_topic_recreated_with_old_dates_is_read_whole(kafka, mysql, redis, start_worker, state, count):
    """With 50, the new log ends exactly where the old one did."""
    shop, tally, topic = Shop(kafka), Tally(mysql), kafka.topic()
    worker = start_worker(both_halves(shop, tally, topic, redis))
    tally.produce(kafka, topic, 50)
    shop.change(range(1000, 1050))
    tally.wait_exact()
    shop.wait_done()
    fill(redis.client, product_keys(range(count)))
    with meanwhile(worker, state):
        for name in (topic, shop.changes):
            recreate(kafka, name, config=KEPT)
        kafka.produce(topic, *tally.make(count), timestamp=LONG_AGO)
        shop.change(range(count), timestamp=LONG_AGO)
    wait_gone(redis.client, product_keys(range(count)))
    tally.wait_exact()


def test_a_topic_recreated_while_reading_it_is_forbidden_is_read_whole(kafka, mysql, start_worker):
    tally, topic, other = Tally(mysql), kafka.topic(), kafka.topic()
    unaware = PATIENT | {"topic.metadata.refresh.interval.ms": 300_000}
    worker = start_worker(tally.config(kafka, topics=[topic, other], properties=unaware))
    tally.produce(kafka, topic, 10)
    tally.wait_exact()

    everyone = ("TOPIC", topic, "LITERAL", "User:*", "*")
    for rule in (("ALL", "ALLOW"), ("READ", "DENY")):
        for creation in kafka.admin.create_acls([AclBinding(*everyone, *rule)]).values():
            creation.result(60)
    worker.wait_log(f"cannot read {topic} partition 0")
    recreate(kafka, topic)
    tally.produce(kafka, topic, 30)
    for deletion in kafka.admin.delete_acls([AclBindingFilter(*everyone, "READ", "DENY")]).values():
        deletion.result(60)
    tally.wait_exact(timeout=40)


def test_a_lost_logs_write_beyond_an_operators_checkpoint_undoes_no_newer_one(
    broker, kafka, mysql, proxy, start_worker
):
    def set_to(value):
        return json.dumps({"op": "upsert", "table": "counters", "key": {"lane": 9, "id": 0}, "set": {"n": value}})

    def wait_for(value):
        wait_until(lambda: mysql.value("SELECT n FROM counters") == value, f"the value {value}")

    topic, link = kafka.topic(config=KEPT), proxy(mysql.port)
    config = Tally(mysql).config(kafka, link.port, topics=[topic], properties={"group.instance.id": "only"})
    first = start_worker(config)
    kafka.produce(topic, set_to(1))
    wait_for(1)
    link.cut()
    kafka.produce(topic, set_to(2), set_to(3))
    wait_in_wal(first, 3)
    first.restart(wait=False)
    first.wait_log("started")
    kafka.produce(topic, set_to(4))
    wait_in_wal(first, 4)
    first.kill()
    min(first.wal_dir.glob("*.wal")).unlink()  # so the WAL can't show which log it read
    crash(broker, kafka, (topic, 1))
    link.restore()
    kafka.produce(topic, set_to(5))
    second = start_worker(config)
    wait_for(5)
    second.stop()

    assert "has a gap" in first.run("wal", "replay", expect=1).stderr
    first.run("checkpoint", "set", f"kafka:{topic}:0", 3, "--unchecked")
    first.run("wal", "replay")

    assert mysql.value("SELECT n FROM counters") == 5
    ((reason, message),) = mysql.query("SELECT reason, message FROM cachewarden_dead_letters")
    assert "never landed" in reason and message.decode() == set_to(4)


def test_an_operators_checkpoint_is_not_carried_into_another_log(kafka, mysql, new_worker):
    tally, topic = Tally(mysql), kafka.topic()
    source = f"kafka:{topic}:0"
    tally.produce(kafka, topic, 10, lost=True)
    properties = PATIENT | {"debug": "fetch", "topic.metadata.refresh.interval.ms": 300_000}
    worker = new_worker(tally.config(kafka, topics=[topic], properties=properties) | {"log": {"level": "debug"}})
    worker.run("checkpoint", "set", source, 10)
    worker.start()
    wait_until(lambda: worker.log.count(f"Fetch topic {topic} [0] at offset 10 ") >= 5, "a silence")
    with meanwhile(worker, "frozen"):
        recreate(kafka, topic)
        tally.produce(kafka, topic, 30)

    assert "checkpoint set" in wait_stopped(worker, source)
    # A stopped partition is tried again after a while. Any look at the log begins with its oldest message.
    looks = worker.log.count(look := f"Fetch topic {topic} [0] at offset 0 ")
    wait_until(lambda: worker.log.count(look) > looks or tally.progress() != (0, 0), "another try")
    assert tally.progress() == (0, 0)
    worker.run("checkpoint", "set", source, 0, "--force")
    tally.wait_exact()


@pytest.mark.parametrize("before_it", ["kept", "removed"])
def test_an_operators_checkpoint_is_checked_although_no_worker_saw_its_log(kafka, mysql, new_worker, before_it):
    tally, topic = Tally(mysql), kafka.topic()
    source = f"kafka:{topic}:0"
    tally.produce(kafka, topic, 10, lost=True)
    if before_it == "removed":
        kafka.delete_records(topic, partition=0)
    worker = new_worker(tally.config(kafka, topics=[topic]))
    worker.run("checkpoint", "set", source, 10)
    recreate(kafka, topic)
    tally.produce(kafka, topic, 30)
    worker.start()

    assert "checkpoint set" in wait_stopped(worker, source)
    assert tally.progress() == (0, 0)
    worker.run("checkpoint", "set", source, 10)
    tally.forget(0, range(10, 20))
    tally.wait_exact()


def test_an_operators_checkpoint_needs_kafkas_answer(kafka, mysql, new_worker):
    config = Tally(mysql).config(kafka, topics=["writes"])
    worker = new_worker(config | {"kafka": config["kafka"] | {"brokers": f"127.0.0.1:{free_port()}"}})

    assert "--unchecked" in worker.run("checkpoint", "set", "kafka:writes:0", 10, expect=1).stderr
    assert worker.run("checkpoint", "list", "--json").json_lines() == []

    worker.run("checkpoint", "set", "kafka:writes:0", 10, "--unchecked")
    assert [row["position"] for row in worker.run("checkpoint", "list", "--json").json_lines()] == ["10"]


@pytest.mark.soak
def test_torture_a_partition_that_ends_just_before_its_last_message_is_read_again(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis) | {"kafka": kafka.settings(session_timeout_ms=120_000)})
    shop.change([1000, 1001, 1002], partition=0)
    shop.wait_marked(redis)
    redis.client.delete(*redis.client.keys("cachewarden:marker:*"))
    fill(redis.client, product_keys([1, 2]))
    with meanwhile(worker, "frozen"):
        recreate(kafka, shop.changes)
        shop.change([1, 2], partition=0)
    wait_gone(redis.client, product_keys([1, 2]))


def test_a_mark_from_an_earlier_topic_bounds_no_redo(kafka, redis, start_worker):
    shop = Shop(kafka)
    start_worker(shop.config(redis) | {"kafka": kafka.settings(session_timeout_ms=120_000)})
    shop.change(range(1000, 1050))
    shop.wait_marked(redis)
    fill(redis.client, product_keys(range(80)))
    redis.client.save()
    recreate(kafka, shop.changes, config=KEPT)
    shop.change(range(80), timestamp=LONG_AGO)
    wait_gone(redis.client, product_keys(range(80)))
    shop.wait_marked(redis)
    redis.restart()
    wait_gone(redis.client, product_keys(range(80)))


def test_ordinary_writes_are_not_fetched_twice(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    worker = start_worker(
        tally.config(kafka, topics=[topic], properties={"debug": "fetch"}) | {"log": {"level": "debug"}}
    )

    def fetches_from(offset):
        return worker.log.count(f"Fetch topic {topic} [0] at offset {offset} ")

    def repeats(offset):
        wait_until(lambda: fetches_from(offset) >= 3, "a silence")
        earlier, interruptions = fetches_from(offset - 1), worker.metric("kafka_interruptions_total")
        tally.produce(kafka, topic, 1)
        tally.wait_exact()
        # A busy machine can pause the worker for real, and a check is then due.
        return fetches_from(offset - 1) > earlier or worker.metric("kafka_interruptions_total") > interruptions

    tally.produce(kafka, topic, 1)
    assert sum(repeats(offset) for offset in range(1, 13)) < 9


@pytest.mark.parametrize("last_read", ["kept", "compacted"])
def test_writes_that_compaction_removed_are_a_gap(kafka, mysql, start_worker, last_read):
    tally, topic = Tally(mysql), kafka.topic(config=COMPACTING)
    worker = start_worker(tally.config(kafka, topics=[topic]))
    kafka.produce_keyed(topic, enumerate(tally.make(10)))
    tally.wait_exact()
    before = tally.progress()
    with meanwhile(worker, "stopped"):
        kafka.produce(topic, *tally.make(10, lost=True), *tally.make(1), key=9 if last_read == "compacted" else 10)
        keys = iter(range(100, 10000))
        compact_until_gone(kafka, topic, range(10, 20), lambda: kafka.produce(topic, *tally.make(1), key=next(keys)))

    reason = wait_stopped(worker, f"kafka:{topic}:0")
    assert "offsets 10 to 19 lost their writes to compaction" in reason
    assert tally.progress() == before
    worker.run(*reason.partition("run: cachewarden ")[2].split())
    tally.wait_exact()


def test_transactions_on_a_compacted_topic_are_no_gap(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(config={"cleanup.policy": "compact"})
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(90)
    for abort in (True, False, True, True, False):
        producer.begin_transaction()
        for message in tally.make(5, lost=abort):
            producer.produce(topic, message, key=message)
        producer.flush(60)
        (producer.abort_transaction if abort else producer.commit_transaction)(60)
    worker = start_worker(tally.config(kafka, topics=[topic]))
    tally.wait_exact()
    assert "has stopped" not in worker.log


def test_compaction_is_told_from_transactions_by_an_account_that_may_not_describe_the_topic(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(config=COMPACTING)
    everyone = ("TOPIC", topic, "LITERAL", "User:*", "*")
    for rule in (("ALL", "ALLOW"), ("DESCRIBE_CONFIGS", "DENY")):
        for creation in kafka.admin.create_acls([AclBinding(*everyone, *rule)]).values():
            creation.result(60)
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(90)

    def commit_two():
        producer.begin_transaction()
        for message in tally.make(2):
            producer.produce(topic, message, key=message)
        producer.commit_transaction(60)

    worker = start_worker(tally.config(kafka, topics=[topic]))
    for _ in range(3):
        commit_two()
        tally.wait_exact()
    with meanwhile(worker, "stopped"):
        commit_two()
        before = sum(map(len, tally.journal.values())), tally.totals.total()
        wait_until(lambda: kafka.end_offsets(topic) == {0: 12}, "the last marker")
        kafka.produce(topic, *tally.make(1), key="kept")
        kafka.produce(topic, *tally.make(4, lost=True), *tally.make(1), key="repeated")
        keys = iter(range(100, 10000))
        compact_until_gone(kafka, topic, range(13, 17), lambda: kafka.produce(topic, *tally.make(1), key=next(keys)))

    assert "offsets 13 to 16 lost their writes to compaction" in wait_stopped(worker, f"kafka:{topic}:0")
    wait_until(lambda: tally.progress() > before, "the writes before the hole")
    assert f"cannot tell whether topic {topic} is compacted" in worker.run("check", expect=None).stdout


def produce_batch(kafka, topic, values):
    producer = Producer(kafka.client_settings() | {"linger.ms": 10_000})
    producer.list_topics(topic)
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(60) == 0


def test_a_damaged_batch_takes_no_effect_and_is_named(broker, kafka, mysql, redis, start_worker):
    shop, tally, topic = Shop(kafka), Tally(mysql), kafka.topic()
    keys = product_keys(range(100, 157))
    fill(redis.client, [*keys, "product:918"])
    for first, last in ((0, 10), (10, 47), (47, 57)):
        produce_batch(kafka, topic, tally.make(last - first, lost=first == 10))
        produce_batch(kafka, shop.messages, keys[first:last])
    change_byte(broker, topic, 10, b'"n": 11', b'"n": 91')
    change_byte(broker, shop.messages, 10, b"product:118", b"product:918")

    worker = start_worker(both_halves(shop, tally, topic, redis))

    shop.wait_done()
    assert present(redis.client, [*keys, "product:918"]) == [*keys[10:47], "product:918"]
    assert worker.metric("invalidate_gap_messages_total") == 37
    worker.wait_log(f"gap in {shop.messages} partition 0: a damaged or oversized batch holds offsets 10 to 46")
    reason = wait_stopped(worker, f"kafka:{topic}:0")
    assert "offsets 10 to 46 are in a damaged" in reason and "CRC" in reason
    wait_until(lambda: sources(worker)[f"kafka:{topic}:0"]["checkpoint"] == "10", "the writes before the damage")
    worker.run(*reason.partition("run: cachewarden ")[2].split())
    tally.wait_exact()


def test_a_damaged_batch_of_changes_is_swept(broker, kafka, redis, start_worker):
    shop, keys = Shop(kafka), product_keys(range(100, 110))
    fill(redis.client, keys)
    produce_batch(
        kafka, shop.changes, [json.dumps(debezium_event("shop.products", {"id": n})) for n in range(100, 110)]
    )
    shop.change([1])
    change_byte(broker, shop.changes, 0, b"products", b"produces")
    worker = start_worker(shop.config(redis))
    shop.wait_done()
    assert worker.metric("invalidate_gap_messages_total") == 10
    assert present(redis.client, keys) == []


def test_a_damaged_dead_letter_is_named_and_not_retried(broker, kafka, redis, cachewarden):
    shop, topic, keys = Shop(kafka), kafka.topic("dead-letters"), product_keys([117, 118, 119, 918])
    fill(redis.client, keys)
    headers = {"cachewarden-format": "1", "cachewarden-topic": shop.changes, "cachewarden-effect": "delete"}
    for key in keys[:3]:
        kafka.produce(topic, key, headers=headers)
    change_byte(broker, topic, 1, b"product:118", b"product:918")

    told = cachewarden("dead-letters", "retry", "--all", config=shop.config(redis), expect=None)

    assert present(redis.client, keys) == ["product:118", "product:918"]
    assert told.returncode == 1 and "0:1 to 0:1 are in a damaged batch" in told.stderr


def test_the_marks_of_a_deleted_topic_go(kafka, redis, start_worker):
    shop = Shop(kafka)
    passing = kafka.topic("changes.passing", partitions=3)
    worker = start_worker(shop.config(redis, change_topics=[f"^{shop.changes}.*"]))
    wait_until(lambda: f"{passing}:2" in marks(redis), "its marks")
    kafka.delete_topic(passing)
    wait_until(lambda: set(marks(redis)) == {f"{shop.changes}:0", f"{shop.messages}:0"}, "only the others' marks")
    wait_until(lambda: passing not in worker.get("/metrics")[1], "its series to go")


def test_a_deleted_topic_leaves_no_client_that_holds_up_a_stop(kafka, mysql, start_worker):
    tally, topic, passing = Tally(mysql), kafka.topic(), kafka.topic(partitions=3)
    worker = start_worker(tally.config(kafka, topics=[topic, passing]))
    tally.produce(kafka, passing, 10, [0, 1, 2])
    tally.wait_exact()
    kafka.delete_topic(passing)
    worker.wait_log("3 given up")
    tally.produce(kafka, topic, 10)
    tally.wait_exact()
    assert worker.stop() == 0
    assert "is still waiting for a server" not in worker.log


def test_a_stop_needs_no_broker(broker, kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic()
    worker = start_worker(tally.config(kafka, topics=[topic]) | {"shutdown_timeout": "3s"})
    tally.produce(kafka, topic, 10)
    tally.wait_exact()
    broker.freeze()
    try:
        assert worker.stop(timeout=30) == 0
    finally:
        broker.restart()


def test_a_backlog_that_was_read_lately_is_within_the_redo_window(kafka, redis, start_worker):
    shop = Shop(kafka)
    recreate(kafka, shop.changes, config=KEPT)
    fill(redis.client, product_keys(range(200)))
    redis.client.save()
    start_worker(shop.config(redis, redo_window="4s", on_gap="report"))
    shop.change(range(100))
    shop.wait_done()
    time.sleep(6)  # which takes those out of the window
    shop.change(range(100, 200), timestamp=LONG_AGO)
    shop.wait_done()
    redis.restart()
    wait_gone(redis.client, product_keys(range(100, 200)))
    shop.wait_marked(redis)
    assert present(redis.client, product_keys(range(100))) == product_keys(range(100))
