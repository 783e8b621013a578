"""Topics that are deleted, created and refilled between two fetches, so that no fetch fails or is late."""

import json
import shutil

import pytest
from confluent_kafka import Producer

from stack.kafka_commits import read_commit
from stack.kafka_filter import HeldFetches
from support import debezium_event, wait_until
from support.invalidation import Shop, fill, present, product_keys, wait_gone
from support.kafka_logs import recreate
from support.upkeep import bloom, create_products
from support.writes import Tally, sources, wait_stopped

LONG_AGO = 1_000_000_000_000


@pytest.fixture
def link(kafka):
    with HeldFetches(int(kafka.brokers.rpartition(":")[2])) as broker:
        yield broker
        broker.checks.set()


def through(link, kafka):
    properties = link.properties | {"group.instance.id": "only"}
    return {"kafka": kafka.settings(**properties) | {"brokers": link.brokers}, "alert_after": "3s"}


@pytest.mark.parametrize(
    "reader", ["running", pytest.param("killed", marks=pytest.mark.soak, id="test_torture_killed")]
)
def test_the_skipped_start_of_the_new_topic_is_found(kafka, mysql, redis, link, start_worker, reader):
    shop, tally, topic = Shop(kafka), Tally(mysql), kafka.topic()
    source = f"kafka:{topic}:0"
    worker = start_worker(shop.config(redis, on_gap="report") | tally.config(topics=[topic]) | through(link, kafka))
    tally.produce(kafka, topic, 20)
    shop.change(range(1000, 1020))
    tally.wait_exact()
    shop.wait_done()
    fill(redis.client, product_keys(range(30)))
    with link.holding(topic, shop.changes):
        for name in (topic, shop.changes):
            recreate(kafka, name, config={"retention.ms": "-1"})
        skipped = tally.make(20, lost=True)
        kafka.produce(topic, *skipped, *tally.make(10), timestamp=LONG_AGO)
        shop.change(range(30), timestamp=LONG_AGO)
    tally.wait_exact()
    shop.wait_done()
    assert present(redis.client, product_keys(range(30))) == product_keys(range(20)), "the reading went on unaware"

    if reader == "killed":
        worker.kill()
        shutil.rmtree(worker.wal_dir)
        worker.start()
    link.checks.set()

    wait_gone(redis.client, product_keys(range(20)), timeout=30)
    reason = wait_stopped(worker, source)
    assert ("Offsets 0 to 19 were never read" if reader == "running" else "of the offsets 0 to 28") in reason
    kafka.produce(topic, *skipped)
    tally.expect_late(0, range(20, 40))
    worker.run(*reason.partition("run: cachewarden ")[2].split())
    tally.wait_exact()

    def write_until_checked():
        tally.produce(kafka, topic, 1)
        return link.check_count > before + 6

    worker.restart()
    before = link.check_count
    wait_until(write_until_checked, "further checks", interval=0.2)
    tally.wait_exact()
    assert sources(worker)[source]["state"] == "reading"


def test_a_bloom_filter_learns_of_the_skipped_rows(kafka, mysql, redis, link, start_worker):
    def insert(ids):
        mysql.execute_many("INSERT INTO products (id) VALUES (%s)", [(n,) for n in ids])
        kafka.produce(topic, *(debezium_event(table, after={"id": n}) for n in ids))

    def wait_only_absent(ids):
        wait_until(lambda: bloom(redis.client, "check", range(101, 120)) == list(ids), f"only {ids} to be absent", 30)

    table, topic = f"{mysql.name}.products", kafka.topic()
    create_products(mysql, 10, step=1000)
    ours = {"name": "products", "table": table, "column": "id", "topics": [topic]}
    filters = [ours | {"longest_write": "0", "feed_timeout": "1h", "max_lag": "1s", "error_rate": 0.0001}]
    stores = {"redis": {"url": redis.url}, "mysql": {"url": mysql.url}, "bloom": {"filters": filters}}
    worker = start_worker(stores | through(link, kafka))
    wait_only_absent(range(101, 120))
    insert(range(101, 105))
    wait_only_absent(range(105, 120))
    with link.holding(topic):
        worker.freeze()  # or it would see from the partition's end that the topic is gone
        recreate(kafka, topic)
        insert(range(105, 115))
        worker.thaw()
    wait_only_absent([*range(105, 109), *range(115, 120)])
    link.checks.set()
    wait_only_absent(range(115, 120))


def test_retention_and_transactions_are_no_replacement(kafka, redis, link, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis) | through(link, kafka))
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(90)

    def witness():
        metadata = read_commit(kafka, f"{kafka.group}.invalidate", shop.changes, 0)[1]
        return next((word for word in metadata.split() if word.startswith("witness")), None)

    for is_removed in (False, True):
        link.checks.clear()
        producer.begin_transaction()
        for number in range(3):
            producer.produce(shop.changes, json.dumps(debezium_event("shop.products", {"id": number})))
        producer.commit_transaction(60)
        wait_until(witness, "a commit that is yet to be confirmed")
        if is_removed:
            shop.wait_done()
            kafka.delete_records(shop.changes)
        link.checks.set()
        wait_until(lambda: not witness(), "the commit to be confirmed")
    assert "re-created" not in worker.log


def witnesses(kafka, topic, partitions):
    commits = (read_commit(kafka, f"{kafka.group}.invalidate", topic, n)[1] for n in range(partitions))
    return sum("witness" in metadata for metadata in commits)


def test_checks_share_their_logins(kafka, redis, link, start_worker):
    """Each new client logs in, and with OIDC fetches a token."""
    shop = Shop(kafka)
    start_worker(shop.config(redis) | through(link, kafka))
    link.checks.set()
    rounds = set()

    def change_until_checked_often():
        shop.change([1, 2])
        metadata = read_commit(kafka, f"{kafka.group}.invalidate", shop.changes, 0)[1]
        rounds.update(word for word in metadata.split() if word.startswith("witness"))
        return len(rounds) > 4

    wait_until(change_until_checked_often, "four new witnesses", timeout=60, interval=0.1)
    assert len(link.checkers) == 1


@pytest.mark.soak
def test_torture_checks_resume_soon_after_they_went_unanswered(kafka, redis, link, start_worker):
    shop = Shop(kafka, partitions=12)
    start_worker(shop.config(redis) | through(link, kafka))
    shop.change(range(300))
    shop.wait_done()
    assert witnesses(kafka, shop.changes, 12) == 12
    wait_until(lambda: len(link.checkers) > 1, "another round", timeout=60)
    link.checks.set()
    wait_until(lambda: witnesses(kafka, shop.changes, 12) == 0, "every commit to be confirmed", timeout=60)
    wait_until(lambda: not any(one.is_alive() for one in link.checkers), "the idle client to close", timeout=90)
