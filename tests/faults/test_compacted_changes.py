"""Topics of change events that Kafka compacts, for real, before the worker has read them."""

import itertools

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from stack import Kafka, KafkaServer
from stack.kafka_client import encode
from support import debezium_event, wait_until
from support.invalidation import fill, marks, present, wait_gone
from support.kafka_logs import COMPACTING, compact_until_gone, meanwhile
from support.upkeep import bloom, create_products

RULES = [{"table": "shop.products", "keys": ["slug:{slug}"], "columns": {"id": "bigint", "slug": "varchar(20)"}}]


@pytest.fixture(scope="module")
def broker():
    with KafkaServer(properties={"log.cleaner.backoff.ms": 100}) as server:
        yield server


@pytest.fixture
def kafka(broker):
    client = Kafka(broker.brokers)
    yield client
    client.disconnect()


class Feed:
    """A connector that keys each event by its row, with or without transactions."""

    def __init__(self, kafka, config=COMPACTING, transactional=False):
        self.kafka, self.topic = kafka, kafka.topic("changes", config=config)
        self.ids = itertools.count(100)
        self.producer = None
        if transactional:
            self.producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
            self.producer.init_transactions(90)

    def config(self, redis, **invalidate):
        section = {"change_topics": [self.topic], "rules": RULES, "second_delete_after": "200ms"} | invalidate
        return {"kafka": self.kafka.settings(), "redis": {"url": redis.url}, "invalidate": section}

    def rename(self, row, old, new, abort=False):
        event = debezium_event("shop.products", {"id": row, "slug": old}, {"id": row, "slug": new})
        if not self.producer:
            return self.kafka.produce(self.topic, event, key=row)
        self.producer.begin_transaction()
        self.producer.produce(self.topic, encode(event), encode(row))
        self.producer.flush(60)
        return (self.producer.abort_transaction if abort else self.producer.commit_transaction)(60)

    def touch(self):
        self.rename(next(self.ids), "other", "other")

    def lose_a_rename(self):
        before = {message.offset() for message in self.kafka.consume(self.topic)}
        self.rename(1, "a", "b")
        lost = {message.offset() for message in self.kafka.consume(self.topic, len(before) + 1)} - before
        self.rename(1, "b", "c")
        compact_until_gone(self.kafka, self.topic, lost, self.touch)

    def wait_done(self):
        self.kafka.wait_committed("invalidate", self.topic)


def start_compacting(kafka, topic):
    policy = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource("topic", topic, incremental_configs=[policy])
    kafka.admin.incremental_alter_configs([change])[change].result(60)


def gaps(worker):
    return worker.metric("invalidate_gap_messages_total")


@pytest.mark.parametrize(
    ("state", "last_read", "transactional"),
    [
        ("stopped", 2, False),
        pytest.param("stopped", 1, False, marks=pytest.mark.soak, id="test_torture_the_last_event_read_is_gone_too"),
        pytest.param("frozen", 2, True, marks=pytest.mark.soak, id="test_torture_frozen_with_transactions"),
    ],
)
def test_changes_that_compaction_removed_are_a_gap(kafka, redis, start_worker, state, last_read, transactional):
    feed = Feed(kafka, transactional=transactional)
    worker = start_worker(feed.config(redis))
    feed.rename(last_read, "first", "a")
    feed.wait_done()
    with meanwhile(worker, state):
        redis.client.set("slug:a", "stale")
        if state == "frozen":
            feed.touch()  # the fetch that was under way brings this one
        feed.lose_a_rename()

    wait_gone(redis.client, ["slug:a"], timeout=20)
    worker.wait_log("compaction removed messages among offsets")
    assert gaps(worker) >= 1
    feed.wait_done()


@pytest.mark.soak
def test_torture_the_sweep_for_compacted_changes_outlasts_a_crash(kafka, redis, start_worker):
    feed = Feed(kafka)
    worker = start_worker(feed.config(redis))
    feed.touch()
    feed.wait_done()
    with meanwhile(worker, "stopped"):
        redis.client.set("slug:a", "stale")
        feed.lose_a_rename()
        redis.client.execute_command("ACL", "SETUSER", "default", "-scan")
    wait_until(lambda: kafka.committed("invalidate", feed.topic)[0] > 2, "a commit beyond the hole")
    worker.kill()
    assert redis.client.exists("slug:a")

    redis.client.execute_command("ACL", "SETUSER", "default", "+scan")
    worker.start()
    wait_gone(redis.client, ["slug:a"])


@pytest.mark.soak
def test_torture_changes_that_are_compacted_before_a_redo_are_a_gap(kafka, redis, start_worker):
    feed = Feed(kafka, COMPACTING | {"cleanup.policy": "delete"})
    worker = start_worker(feed.config(redis))
    feed.touch()
    wait_until(lambda: marks(redis) == {f"{feed.topic}:0": 1}, "the mark")
    redis.client.set("slug:a", "stale")
    redis.client.save()
    feed.rename(1, "a", "b")
    feed.rename(1, "b", "c")
    feed.wait_done()
    start_compacting(kafka, feed.topic)
    compact_until_gone(kafka, feed.topic, [1], feed.touch)
    feed.wait_done()
    assert gaps(worker) == 0

    with meanwhile(worker, "frozen"):
        redis.kill()
        redis.start()
        assert redis.client.exists("slug:a")

    wait_gone(redis.client, ["slug:a"], timeout=20)
    worker.wait_log("offsets 1 to 1, which had to be redone")


@pytest.mark.soak
def test_torture_a_redo_ignores_compaction_of_a_table_without_a_rule(kafka, redis, start_worker):
    feed = Feed(kafka)
    topic = kafka.topic("shop.carts", config=COMPACTING | {"cleanup.policy": "delete"})

    def change(row):
        kafka.produce(topic, debezium_event("shop.carts", {"id": row}, {"id": row}), key=row)

    worker = start_worker(feed.config(redis, change_topics=[topic]))
    change(0)
    wait_until(lambda: marks(redis) == {f"{topic}:0": 1}, "the mark")
    redis.client.save()
    change(1)
    change(1)
    kafka.wait_committed("invalidate", topic)
    start_compacting(kafka, topic)
    compact_until_gone(kafka, topic, [1], lambda: change(next(feed.ids)))
    kafka.wait_committed("invalidate", topic)

    with meanwhile(worker, "frozen"):
        redis.kill()
        redis.start()

    wait_until(lambda: marks(redis) == {f"{topic}:0": kafka.end_offsets(topic)[0]}, "the redo to end")
    assert worker.metric("invalidate_redone_messages_total") > 0
    assert gaps(worker) == 0


def test_what_was_compacted_before_a_first_start_is_no_gap(kafka, redis, start_worker):
    feed = Feed(kafka)
    feed.touch()
    feed.lose_a_rename()
    fill(redis.client, ["slug:c", "slug:kept"])
    worker = start_worker(feed.config(redis, start_from="earliest"))
    feed.wait_done()
    assert (gaps(worker), present(redis.client, ["slug:c", "slug:kept"])) == (0, ["slug:kept"])


@pytest.mark.soak
def test_torture_a_topic_that_appears_and_is_compacted_while_no_worker_runs(kafka, redis, start_worker):
    known = kafka.topic("changes.known")
    worker = start_worker(
        {"kafka": kafka.settings(), "redis": {"url": redis.url}}
        | {"invalidate": {"change_topics": [f"^{kafka.group}.changes.*"], "rules": RULES}}
    )
    wait_until(lambda: kafka.committed("invalidate", known), "the first commit")
    with meanwhile(worker, "stopped"):
        redis.client.set("slug:a", "stale")
        Feed(kafka).lose_a_rename()

    wait_gone(redis.client, ["slug:a"], timeout=20)


@pytest.mark.parametrize("policy", ["compact", "delete"])
def test_transactions_are_no_gap(kafka, redis, start_worker, policy):
    feed = Feed(kafka, {"cleanup.policy": policy}, transactional=True)
    worker = start_worker(feed.config(redis))
    for state in ("running", "stopped"):
        with meanwhile(worker, state):
            fill(redis.client, ["slug:changed", "slug:aborted"])
            for row in range(30):
                abort = row % 3 == 1
                feed.rename(row, "aborted" if abort else "changed", "new", abort)
        feed.wait_done()
        assert (gaps(worker), present(redis.client, ["slug:changed", "slug:aborted"])) == (0, ["slug:aborted"])


@pytest.mark.soak
def test_torture_delete_messages_that_compaction_removed_are_reported(kafka, redis, start_worker):
    feed, messages = Feed(kafka), kafka.topic("messages", config=COMPACTING)
    worker = start_worker(feed.config(redis, message_topics=[messages]))
    kafka.produce(messages, {"key": "read"}, key="first")
    kafka.wait_committed("invalidate", messages)
    with meanwhile(worker, "stopped"):
        kafka.produce(messages, {"key": "lost"}, {"key": "kept"}, key="shared")
        compact_until_gone(kafka, messages, [1], lambda: kafka.produce(messages, {"key": "x"}, key=next(feed.ids)))

    worker.wait_log("delete-cache messages were lost, and their keys are unknown")
    assert gaps(worker) == 1


@pytest.mark.soak
def test_torture_a_bloom_filter_is_rebuilt_when_compaction_hides_an_insert(kafka, mysql, redis, start_worker):
    feed, table = Feed(kafka), f"{mysql.name}.products"
    create_products(mysql, 100, step=2)
    ours = {"name": "products", "table": table, "column": "id", "topics": [feed.topic], "longest_write": "0"}
    ours |= {"max_lag": "1s", "feed_timeout": "1h"}
    servers = {"kafka": kafka.settings(), "redis": {"url": redis.url}, "mysql": {"url": mysql.url}}
    feed.touch()
    worker = start_worker(servers | {"bloom": {"filters": [ours]}})
    absent = wait_until(lambda: bloom(redis.client, "check", range(1, 200, 2)), "the filter to be trusted")
    row = {"id": absent[0]}
    with meanwhile(worker, "stopped"):
        mysql.execute(f"INSERT INTO products (id) VALUES ({absent[0]})")
        kafka.produce(feed.topic, debezium_event(table, after=row), debezium_event(table, row, row), key=row)
        compact_until_gone(kafka, feed.topic, [1], feed.touch)
        wait_until(lambda: not bloom(redis.client, "check", absent), "the filter to answer maybe")

    assert absent[0] not in wait_until(lambda: bloom(redis.client, "check", absent), "the filter to be trusted again")
    assert "compaction has removed messages" in worker.log
