"""Topic patterns have one dialect, wherever a setting takes one."""

from support.invalidation import fill, present, wait_gone
from support.shop import DemoShop


def test_a_pattern_in_javas_dialect_follows_the_topics_that_it_names(kafka, redis, mysql, start_worker):
    shop = DemoShop(kafka, redis, mysql)
    # Read as POSIX, \d is the letter d.
    first, stranger = (kafka.create_topic(f"{kafka.group}.deletes_{end}") for end in ("1", "d"))
    config = shop.config(kafka.settings() | {"properties": {"topic.metadata.refresh.interval.ms": 300}})
    config["invalidate"]["message_topics"] = [rf"^{kafka.group}\.deletes_\d+"]
    config["write_behind"]["topics"] = [rf"^{kafka.group}\.(?:writes)_\d+"]
    worker = start_worker(config)
    fill(redis.client, ["first", "later", "stranger"])

    kafka.produce(stranger, "stranger")
    kafka.produce(first, "first")
    kafka.produce(kafka.create_topic(f"{kafka.group}.deletes_22"), "later")
    kafka.produce(kafka.create_topic(f"{kafka.group}.writes_1"), shop.view())

    wait_gone(redis.client, ["first", "later"])
    shop.wait_views({"/tea": 1})
    assert present(redis.client, ["stranger"])
    assert "0 faults, 0 warnings" in worker.run("check").stdout


def test_members_that_learn_of_a_topic_at_different_times_share_it(kafka, redis, start_worker):
    first = kafka.create_topic(f"{kafka.group}.deletes_1")
    invalidate = {"message_topics": [rf"^{kafka.group}\.deletes_\d+"]}
    for interval_ms in (600_000, 300):  # the first to join leads the group
        settings = kafka.settings(topic_metadata_refresh_interval_ms=interval_ms)
        start_worker({"kafka": settings, "redis": {"url": redis.url}, "invalidate": invalidate})
    keys = [f"key:{number}" for number in range(20)]
    fill(redis.client, ["first", *keys])

    kafka.produce_keyed(kafka.create_topic(f"{kafka.group}.deletes_2", 4), ((key, key) for key in keys))
    kafka.produce(first, "first")

    wait_gone(redis.client, ["first", *keys])
