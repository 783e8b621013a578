"""With hundreds of partitions, look-ups and commits go in slices, and an interruption brings a new Kafka client."""

from pathlib import Path

import pytest

from support import wait_until
from support.invalidation import Shop, fill, product_keys, wait_gone
from support.kafka_logs import recreate
from support.writes import Tally

PARTITIONS = 420


def client_threads(worker):
    def is_main(task):
        try:
            return (task / "comm").read_text() == "rdk:main\n"
        except OSError:
            return False

    return set(filter(is_main, Path(f"/proc/{worker.pid}/task").iterdir()))


def test_writes_land_once_while_the_client_is_replaced(kafka, mysql, start_worker):
    tally, topic = Tally(mysql), kafka.topic(partitions=PARTITIONS)
    worker = start_worker(tally.config(kafka, topics=[topic]))
    some = range(0, PARTITIONS, 7)
    tally.produce(kafka, topic, 4, some)
    tally.wait_exact()

    def pause_until_replaced():
        worker.freeze()
        tally.produce(kafka, topic, 2, some)
        worker.thaw()
        tally.wait_exact()
        return before - client_threads(worker)

    before = client_threads(worker)
    wait_until(pause_until_replaced, "a new client")
    tally.produce(kafka, topic, 2, some)
    tally.wait_exact()
    kafka.wait_committed("write-behind", topic)


@pytest.mark.soak
def test_torture_the_new_client_finds_that_the_topic_was_replaced(kafka, redis, start_worker):
    def change(ids):
        fill(redis.client, product_keys(ids))
        shop.change(ids)

    shop = Shop(kafka, PARTITIONS)
    worker = start_worker(shop.config(redis, on_gap="report"))
    change(range(1500))
    shop.wait_done()
    wait_gone(redis.client, product_keys(range(1500)))

    worker.freeze()
    recreate(kafka, shop.changes, PARTITIONS)
    change(range(10_000, 22_000))
    worker.thaw()
    wait_gone(redis.client, product_keys(range(10_000, 22_000)))
    shop.wait_done()
