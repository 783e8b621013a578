"""The members of a group agree on their cache, their database and their rules."""

import time

import pytest

from stack import RedisSentinel, RedisServer
from support import wait_rise, wait_until
from support.invalidation import RULES, Shop, fill, product_keys, wait_gone
from support.problems import wait_no_problem, wait_problem
from support.writes import Tally

QUICK = {"alert_after": "1s"}
MORE_RULES = [{"table": "shop.products", "keys": ["product:{id}", "page:{id}"]}]


def wait_sharing(kafka, half, count):
    def is_shared():
        members = kafka.members(half)
        return len(members) == count and all(members.values())

    wait_until(is_shared, f"{count} members with partitions", interval=0.2)


def assert_serves(shop, redis, ids=range(40)):
    fill(redis.client, product_keys(ids))
    shop.change(ids)
    wait_gone(redis.client, product_keys(ids))


def test_a_member_with_another_cache_waits_until_the_group_has_moved(kafka, redis, start, proxy, start_worker):
    shop, other = Shop(kafka, 4), start(RedisServer)
    first = start_worker(shop.config(redis))
    newcomer = start_worker(shop.config(other) | QUICK)

    wait_problem(newcomer, "members_differ", cause="uses a different Redis.* takes no partitions")
    assert "uses a different Redis" in newcomer.run("check", expect=1).stdout
    assert "use this Redis" in first.run("check", expect=None).stdout
    wait_sharing(kafka, "invalidate", 1)
    assert newcomer.status()["invalidate"]["lag"] is None
    fill(other.client, product_keys(range(40)))
    assert_serves(shop, redis)
    shop.wait_done()

    redis.client.flushall()
    same = start_worker(shop.config({"url": f"redis://localhost:{proxy(redis.port).port}"}))
    wait_sharing(kafka, "invalidate", 2)
    assert not first.status()["problems"]

    first.stop()
    same.stop()
    wait_no_problem(newcomer)
    wait_gone(other.client, product_keys(range(40)))  # which the others deleted only in the old cache
    assert_serves(shop, other)


@pytest.mark.soak
def test_torture_the_later_member_gives_way_to_a_copy_of_the_cache(kafka, redis, start, start_worker):
    shop, copy = Shop(kafka, 4), start(RedisServer)
    first = start_worker(shop.config(redis))
    copy.replicate_from(redis)
    copy.wait_replicated(redis)
    copy.client.replicaof("no", "one")
    fill(redis.client, product_keys(range(40)))
    later = start_worker(shop.config(copy))
    wait_sharing(kafka, "invalidate", 2)
    shop.change(range(40))

    wait_problem(later, "members_differ", cause="takes no partitions")
    wait_sharing(kafka, "invalidate", 1)
    wait_gone(redis.client, product_keys(range(40)))
    wait_no_problem(first)


@pytest.mark.soak
def test_torture_neither_a_failover_nor_a_restart_changes_who_belongs(kafka, redis, start, start_worker):
    shop, sentinel = Shop(kafka, 4), start(RedisSentinel)
    members = [start_worker(shop.config(sentinel)) for _ in range(2)]
    sentinel.fail_over()
    stranger = start_worker(shop.config(redis))
    wait_problem(stranger, "members_differ")  # which takes as long as the members would to doubt each other
    wait_sharing(kafka, "invalidate", 2)
    assert not any("different Redis" in member.log or "waiting for a sign" in member.log for member in members)

    for member in members:
        member.stop()
    wait_rise(lambda: redis.calls("hget"), 5, "looks by the stranger at the empty group")
    members[0].start()

    assert members[0].status()["invalidate"]["partitions"]
    assert "joining the group" not in stranger.log


def test_changes_that_met_old_rules_during_a_roll_are_done_again(kafka, redis, start_worker):
    shop = Shop(kafka, 4)
    old, new = (start_worker(shop.config(redis, rules=RULES) | QUICK) for _ in range(2))
    wait_sharing(kafka, "invalidate", 2)
    new.reload(shop.config(redis, rules=MORE_RULES) | QUICK)
    wait_problem(new, "rules_differ")
    assert "have different rules" in new.run("check", expect=None).stdout
    pages = [f"page:{number}" for number in range(40)]
    fill(redis.client, pages)
    assert_serves(shop, redis)
    shop.wait_done()
    assert 0 < redis.client.exists(*pages) < len(pages)

    old.reload(new.config | {"http": old.config["http"]})

    wait_gone(redis.client, pages)
    wait_no_problem(new)


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_the_redo_after_a_roll_is_repeated_if_redis_forgets_it(kafka, redis, start_worker, state):
    shop, pages = Shop(kafka, 4), [f"page:{number}" for number in range(40)]
    old, new = (start_worker(shop.config(redis, rules=RULES) | QUICK) for _ in range(2))
    wait_sharing(kafka, "invalidate", 2)
    new.reload(shop.config(redis, rules=MORE_RULES) | QUICK)
    wait_problem(old, "rules_differ")
    fill(redis.client, pages)
    assert_serves(shop, redis)
    shop.wait_marked(redis)
    redis.client.save()
    assert redis.client.exists(*pages)
    old.reload(new.config | {"http": old.config["http"]})
    wait_gone(redis.client, pages)
    for worker in (old, new):
        wait_no_problem(worker)
        wait_until(lambda: worker.status()["invalidate"]["redos_pending"] == 0, "the redo to end")  # noqa: B023

    if state == "stopped":
        old.stop()
        new.stop()
    redis.restart()
    if state == "stopped":
        assert redis.client.exists(*pages)
        start_worker(shop.config(redis, rules=MORE_RULES))

    wait_gone(redis.client, pages, timeout=30)


def test_a_member_with_another_database_takes_no_writes(kafka, mysql, new_database, start_worker):
    topic, tally, other = kafka.topic(partitions=2), Tally(mysql), Tally(new_database())
    start_worker(tally.config(kafka, topics=[topic]))
    newcomer = start_worker(other.config(kafka, topics=[topic]) | QUICK)

    wait_problem(newcomer, "members_differ", cause="uses a different MySQL database")
    assert "uses a different MySQL database" in newcomer.run("check", expect=1).stdout
    tally.produce(kafka, topic, 20, [0, 1])
    tally.wait_exact()
    assert other.progress() == (0, 0)


def test_the_notes_of_members_long_gone_make_room(kafka, redis, mysql, start_worker):
    config = Tally(mysql).config(kafka, topics=[kafka.topic()]) | Shop(kafka).config(redis)
    worker = start_worker(config)
    key, rows = f"cachewarden:members:{kafka.group}", "cachewarden_checkpoints WHERE source LIKE 'member:%%'"

    def notes():
        return [*redis.client.hkeys(key), *(row[0] for row in mysql.query(f"SELECT source FROM {rows}"))]

    wait_until(lambda: len(notes()) == 2, "the notes")
    # A member id is the client id and a UUID. With two start times, an instance could give way in one half alone.
    assert len({member[:-37] for half in ("invalidate", "write-behind") for member in kafka.members(half)}) == 1
    worker.stop()
    gone = notes()
    redis.client.hset(key, gone[0], "1 5 0 0 0")
    mysql.query("UPDATE " + rows.replace(" WHERE", " SET message_time_ms = 5 WHERE"))

    worker.start()

    wait_until(lambda: len(notes()) == 2 and not set(notes()) & set(gone), "new notes in place of the old")


@pytest.mark.parametrize("moment", ["roll", "redo"])
def test_the_redo_after_a_roll_survives_the_death_of_every_member(kafka, redis, start_worker, moment):
    shop, pages = Shop(kafka, 4), [f"page:{number}" for number in range(40)]
    old, new = (start_worker(shop.config(redis, rules=RULES) | QUICK) for _ in range(2))
    wait_sharing(kafka, "invalidate", 2)
    slow_rules = [MORE_RULES[0] | {"second_delete_after": "10m"}]
    new.reload(shop.config(redis, rules=slow_rules) | QUICK)
    wait_problem(old, "rules_differ")
    assert_serves(shop, redis)
    wait_until(lambda: 40 > shop.lag() == new.status()["invalidate"]["lag"], "the old rules' work to be committed")
    if moment == "redo":
        old.reload(new.config | {"http": old.config["http"]})
        old.wait_metric("invalidate_redone_messages_total", 1)
    for worker in (old, new):
        worker.kill()
    fill(redis.client, pages)
    wait_sharing(kafka, "invalidate", 0)  # or the heir would learn of the roll from their notes

    heir = start_worker(shop.config(redis, rules=MORE_RULES))

    wait_gone(redis.client, pages, timeout=30)
    shop.wait_done()
    wait_until(lambda: heir.status()["invalidate"]["redos_pending"] == 0, "the redo to end")
    heir.stop()
    heir.start()
    assert_serves(shop, redis)
    shop.wait_done()
    assert heir.metric("invalidate_redone_messages_total") == 0


def test_a_roll_finds_no_gap_in_a_quiet_topic_whose_messages_have_expired(kafka, redis, start_worker):
    shop = Shop(kafka)
    first = start_worker(shop.config(redis))
    assert_serves(shop, redis)
    shop.wait_done()
    shop.wait_marked(redis)
    done_at = time.time()
    wait_until(lambda: time.time() > done_at + 7, "the changes to be older than the start of any roll")
    kafka.delete_records(shop.changes)
    first.stop()
    redis.client.set("product:1", "fresh")

    old = start_worker(shop.config(redis))
    new = start_worker(shop.config(redis, rules=MORE_RULES))
    new.wait_log("has other rules")
    shop.send("during the roll")
    shop.wait_done()
    old.stop()

    new.wait_metric("invalidate_redone_messages_total", 1)
    assert_serves(shop, redis, [2])
    assert new.metric("invalidate_gap_messages_total") == 0 and redis.client.exists("product:1")
