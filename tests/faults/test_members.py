"""The members of a group agree on their cache, their database and their rules."""

import pytest

from stack import RedisSentinel, RedisServer
from support import wait_until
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
    assert not any("different Redis" in member.log or "taking no partitions" in member.log for member in members)

    for member in members:
        member.stop()
    looks = redis.calls("hget")
    wait_until(lambda: redis.calls("hget") > looks + 4, "the stranger to find the group empty")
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
    worker.stop()
    gone = notes()
    redis.client.hset(key, gone[0], "1 5 0 0 0")
    mysql.query("UPDATE " + rows.replace(" WHERE", " SET message_time_ms = 5 WHERE"))

    worker.start()

    wait_until(lambda: len(notes()) == 2 and not set(notes()) & set(gone), "new notes in place of the old")
