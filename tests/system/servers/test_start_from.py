"""start_from applies once, to the partitions that existed then."""

import time

import pytest
from confluent_kafka.admin import NewPartitions

from support import wait_until
from support.invalidation import fill, present, wait_gone
from support.kafka_logs import meanwhile, recreate
from support.writes import Tally


class Both:
    """Both halves on topic patterns. A lane is one partition of each."""

    def __init__(self, kafka, mysql, redis):
        self.kafka, self.redis, self.tally = kafka, redis, Tally(mysql)
        self.kept, self.doomed = [], []

    def config(self, start_from):
        group = self.kafka.group
        invalidate = {"message_topics": [f"^{group}.deletes.*"], "second_delete_after": "100ms"}
        return self.tally.config(
            self.kafka, topics=[f"^{group}.writes.*"], start_from=start_from, redis={"url": self.redis.url}
        ) | {"invalidate": invalidate | {"start_from": start_from}}

    def topics(self, name):
        return [f"{self.kafka.group}.{half}.{name}" for half in ("deletes", "writes")]

    def create(self, name, partitions=1):
        for topic in self.topics(name):
            self.kafka.create_topic(topic, partitions)

    def send(self, name, count, partition=0, lane=0, skipped=False, **options):
        keys = [f"key:{len(self.kept) + len(self.doomed) + n}" for n in range(count)]
        (self.kept if skipped else self.doomed).extend(keys)
        fill(self.redis.client, keys)
        for topic, values in zip(self.topics(name), (keys, self.tally.make(count, lane, lost=skipped)), strict=True):
            self.kafka.produce(topic, *values, partition=partition, **options)

    def wait_exact(self):
        wait_gone(self.redis.client, self.doomed, timeout=40)
        self.tally.wait_exact(timeout=40)
        assert present(self.redis.client, self.kept) == self.kept


@pytest.fixture
def both(kafka, mysql, redis):
    return Both(kafka, mysql, redis)


def add_partitions(kafka, topic, total):
    kafka.admin.create_partitions([NewPartitions(topic, total)])[topic].result(60)
    wait_until(lambda: kafka.topics()[topic] == total, "the new partitions")
    kafka.disconnect()


@pytest.mark.parametrize("start_from", ["latest", "1s"])
def test_what_appears_while_no_worker_runs_is_read_whole(both, kafka, start_worker, start_from):
    a_minute_ago = {"timestamp": int(time.time() - 60) * 1000}
    both.create("grown")
    both.send("grown", 10, skipped=True, **a_minute_ago)
    worker = start_worker(both.config(start_from))
    with meanwhile(worker, "stopped"):
        for topic in both.topics("grown"):
            add_partitions(kafka, topic, 2)
        both.create("new")
        both.send("grown", 10, **a_minute_ago)
        both.send("grown", 10, partition=1, lane=1, **a_minute_ago)
        both.send("new", 10, lane=2, **a_minute_ago)
    both.wait_exact()


def test_a_static_member_is_given_what_appeared_while_it_was_away(both, kafka, start_worker):
    both.create("grown")
    config = both.config("earliest") | {"kafka": kafka.settings(group_instance_id="only", session_timeout_ms=120_000)}
    worker = start_worker(config)
    with meanwhile(worker, "stopped"):
        for topic in both.topics("grown"):
            add_partitions(kafka, topic, 2)
        both.create("new")
        both.send("grown", 10, partition=1)
        both.send("new", 10, lane=1)
    both.wait_exact()


def test_the_first_topic_of_a_pattern_is_read_whole(both, start_worker):
    worker = start_worker(both.config("latest"))
    with meanwhile(worker, "stopped"):
        both.create("first")
        both.send("first", 10)
    both.wait_exact()


def test_a_topic_recreated_while_no_worker_runs_is_read_whole(both, kafka, start_worker):
    both.create("only")
    both.send("only", 10, skipped=True)
    worker = start_worker(both.config("latest"))
    both.send("only", 2)
    both.wait_exact()
    with meanwhile(worker, "stopped"):
        for topic in both.topics("only"):
            recreate(kafka, topic)
        both.send("only", 30)
    both.wait_exact()


def test_a_second_instance_skips_what_the_first_skipped_and_no_more(both, kafka, start_worker):
    both.create("shared", partitions=2)
    for partition in (0, 1):
        both.send("shared", 10, partition, partition, skipped=True)
    first = start_worker(both.config("latest"))
    first.freeze()
    for topic in both.topics("shared"):
        add_partitions(kafka, topic, 4)
    for partition in range(4):
        both.send("shared", 10, partition, partition)
    start_worker(both.config("latest"))
    both.wait_exact()
    first.kill()


def test_a_topic_added_to_the_configuration_starts_at_latest_too(both, kafka, start_worker):
    both.create("first")
    both.create("added")
    both.send("added", 10, skipped=True)

    def reading(*names):
        config = both.config("latest")
        config["invalidate"]["message_topics"] = [both.topics(name)[0] for name in names]
        config["write_behind"]["topics"] = [both.topics(name)[1] for name in names]
        return config

    worker = start_worker(reading("first"))
    with meanwhile(worker, "stopped"):
        worker.configure(reading("first", "added"))
    both.send("added", 10)
    both.wait_exact()
