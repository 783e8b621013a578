"""Crashes, outages, rebalances and topics that come and go."""

import time

import pytest

from support import debezium_event, wait_until
from support.invalidation import Shop, fill, present, product_keys, wait_gone


def test_killed_between_the_two_deletes_the_restarted_worker_makes_the_second(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, second_delete_after="10m"))
    fill(redis.client, ["product:1"])
    shop.change([1])
    wait_gone(redis.client, ["product:1"])
    shop.wait_next_commit()
    worker.kill()
    fill(redis.client, ["product:1"])
    assert shop.lag() == 1

    worker.configure(shop.config(redis))
    worker.start()
    shop.wait_done()

    assert not redis.client.exists("product:1")
    assert worker.metric("invalidate_keys_sent_total", **{"pass": "second"}) == 1


def test_sigterm_finishes_the_second_deletes_and_commits(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, second_delete_after="2s"))
    fill(redis.client, ["product:1"])
    shop.change([1])
    wait_gone(redis.client, ["product:1"])
    fill(redis.client, ["product:1"])
    assert worker.stop() == 0
    assert not redis.client.exists("product:1")
    assert shop.lag() == 0


def test_sigterm_gives_up_on_a_redis_that_is_away_and_commits_nothing(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, second_delete_after="2s") | {"shutdown_timeout": "4s"})
    shop.change([1])
    worker.wait_metric("invalidate_keys_sent_total", 1)
    redis.freeze()
    assert worker.stop(timeout=30) == 0
    redis.thaw()
    assert shop.lag() == 1 or redis.calls("unlink") >= 3


def test_a_long_redis_outage_costs_neither_partitions_nor_memory_nor_writes(
    shop, kafka, redis, mysql, proxy, start_worker
):
    mysql.execute("CREATE TABLE stock (sku INT PRIMARY KEY, sold INT NOT NULL DEFAULT 0)")
    writes, link = kafka.topic("writes"), proxy(redis.port)
    config = shop.config({"url": redis.url_for(port=link.port), "timeout": "1s"})
    config["kafka"] = kafka.settings(max_poll_interval_ms=4000)
    config["mysql"] = {"url": mysql.url}
    config["write_behind"] = {"topics": [writes], "tables": [{"table": f"{mysql.name}.stock"}]}
    worker = start_worker(config)
    members = kafka.members("invalidate")
    keys = product_keys(range(1000))
    fill(redis.client, keys)
    link.cut()
    worker.wait_log("redis at .* is down")
    ticks = worker.metric("invalidate_ticks_total")

    def add_backlog():
        shop.send(*[{"keys": [f"{number}:{'x' * 50_000}"]} for number in range(800)])
        return worker.rss()

    shop.change(range(1000))
    first, _, third = add_backlog(), add_backlog(), add_backlog()
    kafka.produce(writes, {"op": "upsert", "table": "stock", "key": {"sku": 1}, "add": {"sold": 1}})
    wait_until(lambda: mysql.value("SELECT sold FROM stock") == 1, "the other half to carry on")
    worker.wait_metric("invalidate_ticks_total", ticks + 60)  # past max.poll.interval.ms

    assert third - first < 20_000_000
    assert kafka.members("invalidate") == members
    assert worker.log.count("is down") == 1
    wait_until(lambda: worker.status()["invalidate"]["lag"] == 3400, "the lag to show in /status")
    assert worker.status()["invalidate"]["oldest_pending_seconds"] > 0
    link.restore()
    shop.wait_done()
    assert present(redis.client, keys) == []
    assert worker.metric("invalidate_dead_letters_total") == 0


def test_a_full_buffer_stops_the_reading_and_drops_nothing(shop, redis, start_worker):
    keys = product_keys(range(20_000))
    fill(redis.client, keys)
    shop.change(range(20_000))
    worker = start_worker(shop.config(redis, second_delete_after="10m", buffer="64KB"))
    wait_until(lambda: worker.status()["invalidate"]["buffer_full"], "the buffer to fill")
    worker.wait_rise("invalidate_ticks_total", 5)
    assert worker.metric("invalidate_messages_total") < 10_000
    worker.stop()
    worker.configure(shop.config(redis, second_delete_after="20ms", buffer="64KB"))
    worker.start()
    shop.wait_done()
    assert present(redis.client, keys) == []


def test_instances_join_and_leave_under_load(kafka, redis, start_worker):
    shop = Shop(kafka, partitions=6)
    batches = iter(range(0, 10**6, 200))
    sent = []

    def load():
        ids = range(first := next(batches), first + 200)
        fill(redis.client, product_keys(ids))
        shop.change(ids)
        sent.extend(product_keys(ids))

    def load_until(condition, what):
        wait_until(lambda: load() or condition(), what)

    def all_have_work(count):
        members = kafka.members("invalidate")
        return len(members) == count and all(members.values())

    workers = [start_worker(shop.config(redis)), *(start_worker(shop.config(redis), wait=False) for _ in range(2))]
    load_until(lambda: all_have_work(3), "three members")
    workers[0].kill()
    load_until(lambda: all_have_work(2), "two members")
    workers[1].stop()
    load_until(lambda: all_have_work(1), "one member")
    shop.wait_done()
    assert present(redis.client, sent) == []


def test_a_topic_that_appears_later_is_read_from_its_first_message(shop, kafka, redis, start_worker):
    start_worker(
        shop.config(redis, change_topics=[f"^{kafka.group}\\.cdc\\..*"], message_topics=[], start_from="latest")
    )
    fill(redis.client, ["product:1"])
    kafka.produce(kafka.topic("cdc.products"), debezium_event("shop.products", {"id": 1}))
    wait_gone(redis.client, ["product:1"])


@pytest.mark.parametrize("count", [3, 30], ids=["shorter", "longer"])
def test_a_topic_re_created_unseen_is_read_from_the_start(shop, kafka, redis, start_worker, count):
    config = shop.config(redis)
    config["kafka"] = kafka.settings(session_timeout_ms=30_000)  # so that no rebalance gives it away
    worker = start_worker(config)
    shop.change(range(100, 110))
    shop.wait_done()
    worker.freeze()
    time.sleep(0.2)  # the fault's length: the fetch under way ends first, so the broker refuses none
    kafka.delete_topic(shop.changes)
    kafka.create_topic(shop.changes)
    fill(redis.client, product_keys(range(count)))
    shop.change(range(count))
    worker.thaw()
    wait_gone(redis.client, product_keys(range(count)))
    wait_until(lambda: kafka.committed("invalidate", shop.changes) == {0: count}, "the new topic's commit")


def test_messages_removed_unread_are_reported(shop, kafka, redis, start_worker):
    worker = start_worker(shop.config(redis))
    shop.change([1])
    shop.wait_done()
    shop.wait_marked(redis)
    worker.stop()
    fill(redis.client, ["product:5"])
    shop.change([2, 3, 4, 5])
    kafka.delete_records(shop.changes, before=4)

    worker.start()
    shop.wait_done()

    assert not redis.client.exists("product:5")
    assert worker.metric("invalidate_gap_messages_total") == 3
    worker.wait_log(f"gap in {shop.changes} partition 0: Kafka no longer has offsets 1 to 3")


def test_commits_during_a_rebalance_do_not_spoil_it(kafka, redis, start_worker):
    shop = Shop(kafka, partitions=6)
    config = shop.config(redis, second_delete_after=0) | {"log": {"level": "debug"}}
    config["kafka"] = kafka.settings(session_timeout_ms=60_000, debug="cgrp")
    busy, slow = start_worker(config), start_worker(config)

    def since_joining():
        return busy.log.rpartition("JoinGroup response")[2]

    def load():
        for _ in range(4):
            shop.change(range(60))
            busy.wait_rise("invalidate_ticks_total", 3)  # one takes the offset, and it is sent two later

    wait_until(lambda: "Heartbeat" in since_joining(), "two members")
    load()
    slow.freeze()  # which keeps the next rebalance open
    joiner = start_worker(config, wait=False)
    wait_until(lambda: "Joining group" in since_joining(), "the rebalance")
    load()
    slow.thaw()
    wait_until(joiner.is_ready, "the third member")
    shop.wait_done()
    assert "generation id is not valid" not in busy.log


def test_retention_after_a_restart_is_not_taken_for_a_re_created_topic(shop, kafka, redis, start_worker):
    worker = start_worker(shop.config(redis))
    for ids in ([1], range(5)):
        shop.change(ids)
        shop.wait_done()
    worker.stop()
    kafka.delete_records(shop.changes, before=3)
    worker.start()
    worker.wait_rise("invalidate_ticks_total", 50)  # two more surveys of the topic
    shop.change([7])
    shop.wait_done()
    assert "re-created" not in worker.log


def test_an_instance_that_is_fenced_out_of_its_group_says_so(shop, kafka, redis, start_worker):
    config = shop.config(redis) | {"kafka": kafka.settings(group_instance_id="the-same")}
    first, _ = start_worker(config), start_worker(config)
    first.wait_log("out of its group")
    assert first.get("/readyz")[0] == 503
    fill(redis.client, ["product:1"])
    shop.change([1])
    wait_gone(redis.client, ["product:1"])
