"""Messages in Kafka become two deletes in Redis."""

import time

import pytest

from support import canal_event, debezium_event, maxwell_event, wait_until
from support.invalidation import RULES, fill, present, product_keys, wait_gone


def test_every_feed_deletes_its_keys_and_no_others(shop, kafka, redis, start_worker):
    rules = [{"table": "shop.products", "keys": ["product:{id}", "slug:{slug}"], "tags": ["shelf:{shelf}"]}]
    rules += [{"table": "shop.users", "hash_fields": [{"key": "users", "field": "{id}"}]}]
    worker = start_worker(shop.config(redis, rules=rules))
    ids = [2**53 + 1, 2**64 - 1, 3, 4]
    doomed = [*product_keys(ids), "slug:old", "slug:new", "cachewarden:tag:shelf:7", "plain", "a", "b"]
    spared = product_keys([2**53, 2**64, 5])
    fill(redis.client, doomed + spared)
    redis.client.hset("users", mapping={"1": "stale", "2": "fresh"})

    makers = [debezium_event, maxwell_event, canal_event, lambda *row: debezium_event(*row, schema=True)]
    for make, number in zip(makers, ids, strict=True):
        before, after = ({"id": number, "slug": slug, "shelf": 7} for slug in ("old", "new"))
        kafka.produce(shop.changes, make("shop.products", before, after))
    kafka.produce(shop.changes, debezium_event("shop.users", {"id": 1}), None)
    shop.send("plain", {"keys": ["a"], "key": "b"})
    shop.wait_done()

    assert present(redis.client, doomed + spared) == spared
    assert redis.client.hgetall("users") == {"2": "fresh"}
    assert worker.metric("invalidate_dead_letters_total") == 0
    assert worker.metric("invalidate_keys_found_total", **{"pass": "first"}) == len(doomed) + 1


def test_the_second_delete_is_never_early_and_the_commit_trails_it(shop, redis, start_worker):
    start_worker(shop.config(redis, second_delete_after="1500ms"))
    with redis.client.monitor() as monitor:
        shop.change([1])
        deletes = (entry["time"] for entry in monitor.listen() if entry["command"] == "UNLINK product:1")
        first = next(deletes)
        is_committed, checked_at = shop.lag() == 0, time.time()
        second = next(deletes)
    assert second - first >= 1.5
    assert not is_committed or checked_at > second
    shop.wait_done()


def test_each_key_is_deleted_twice_or_with_no_delay_once(shop, redis, start_worker):
    worker = start_worker(shop.config(redis))
    shop.change(range(1000))
    shop.send({"keys": ["once"], "second_delete_after_ms": 0})
    shop.wait_done()
    assert worker.metric("invalidate_keys_sent_total", **{"pass": "first"}) == 1001
    assert worker.metric("invalidate_keys_sent_total", **{"pass": "second"}) == 1000
    assert redis.calls("unlink") < 500
    assert "has never found a key" in worker.log


def test_a_long_delay_does_not_hold_up_a_short_one(shop, redis, start_worker):
    worker = start_worker(shop.config(redis))
    shop.send({"key": "slow", "second_delete_after_ms": 600_000}, "quick")
    worker.wait_metric("invalidate_keys_sent_total", 1, **{"pass": "second"})
    assert shop.lag() == 2
    assert worker.status()["invalidate"]["lag"] == 2


def test_a_key_invalidated_without_pause_does_not_hold_back_commits(shop, kafka, redis, start_worker):
    start_worker(shop.config(redis, second_delete_after="500ms"))
    commits = set()

    def keeps_committing():
        shop.change([1] * 5)
        commits.add(kafka.committed("invalidate", shop.changes).get(0))
        return len(commits) > 6

    wait_until(keeps_committing, "commits while the key stays hot", interval=0.01)


def test_a_bad_message_becomes_a_dead_letter_and_its_neighbours_go_through(shop, kafka, redis, start_worker):
    small = kafka.create_topic(f"{kafka.group}.dead-letters", config={"max.message.bytes": "20000"})
    start_worker(shop.config(redis, change_topics=[f"^{kafka.group}\\.(changes|dead).*"]))
    fill(redis.client, product_keys([1, 2]))
    huge = b'{"op": "u", ' + b"x" * 100_000
    shop.change([1])
    kafka.produce(shop.changes, b'{"op": "u", \xff', huge, key=b"the key")
    shop.change([2])
    shop.wait_done()

    assert present(redis.client, product_keys([1, 2])) == []
    cut_short, too_large = sorted(shop.dead_letters(2), key=lambda letter: letter["offset"])
    assert cut_short.pop("reason")
    origin = {"format": "1", "topic": shop.changes, "partition": "0", "offset": "1"}
    assert cut_short == origin | {"key": b"the key", "value": b'{"op": "u", \xff'}
    assert too_large["truncated"] == str(len(huge))
    assert len(too_large["value"]) > 5000
    assert huge.startswith(too_large["value"])
    assert kafka.end_offsets(small) == {0: 2}


def test_the_rate_limit_spreads_a_bulk_update(shop, redis, start_worker):
    start_worker(shop.config(redis, max_deletes_per_second=1000, second_delete_after=0))
    keys = product_keys(range(2000))
    fill(redis.client, keys)
    began = time.monotonic()
    shop.change(range(2000))
    wait_gone(redis.client, keys)
    assert time.monotonic() - began > 1.8


@pytest.mark.parametrize(("start_from", "left"), [("earliest", []), ("30m", [1]), ("latest", [1, 2])])
def test_start_from(shop, redis, start_worker, start_from, left):
    fill(redis.client, product_keys([1, 2, 3]))
    shop.change([1], timestamp=int((time.time() - 3600) * 1000))
    shop.change([2], timestamp=int((time.time() - 60) * 1000))
    start_worker(shop.config(redis, start_from=start_from))
    shop.change([3])
    shop.wait_done()
    assert present(redis.client, product_keys([1, 2, 3])) == product_keys(left)


def test_a_dry_run_counts_and_changes_nothing(shop, kafka, redis, start_worker):
    fill(redis.client, ["product:1"])
    shop.change([1, 2])
    kafka.produce(shop.changes, "{broken")
    worker = start_worker(shop.config(redis), arguments=["--dry-run"])
    worker.wait_metric("invalidate_dead_letters_total", 1)
    assert worker.metric("invalidate_effects_total") == 2
    assert kafka.members("invalidate") == {}
    worker.stop()
    assert redis.client.keys() == ["product:1"]
    assert kafka.committed("invalidate", shop.changes) == {}
    assert f"{kafka.group}.dead-letters" not in kafka.topics()


def test_replay_invalidates_again_from_a_time_beside_the_service(shop, kafka, redis, start_worker):
    worker = start_worker(shop.config(redis))
    shop.change([1], timestamp=int((time.time() - 3600) * 1000))
    shop.change([2, 3])
    shop.wait_done()
    members = kafka.members("invalidate")
    fill(redis.client, product_keys([1, 2, 3]))

    assert worker.run("replay", "--since", "10m").stdout == "Replayed 2 messages and deleted 2 keys.\n"

    assert present(redis.client, product_keys([1, 2, 3])) == ["product:1"]
    assert kafka.members("invalidate") == members
    assert "neither a time" in worker.run("replay", "--since", "10", expect=2).stderr
    assert "--since" in worker.run("replay", expect=2).stderr


def test_the_delete_command(shop, redis, start_worker):
    worker = start_worker(shop.config(redis, allowed_prefixes=["search:"]))
    keys = ["{cart}:1", 'quo"té', "json", "cachewarden:tag:t", "search:a", "line 1", "line2", "line3"]
    fill(redis.client, [*keys, "other:a"])

    worker.run("delete", "{cart}:1", 'quo"té', '{"key": "json"}', "--tag", "t", "--prefix", "search:")
    refused = worker.run("delete", stdin='\ufeffline 1\r\n\r\n{"prefixes": ["other:"]}\r\n["line2"]\r\nline3', expect=1)
    shop.wait_done()

    assert "stdin:3" in refused.stderr
    assert "allowed_prefixes" in refused.stderr
    assert present(redis.client, [*keys, "other:a"]) == ["other:a"]
    assert worker.metric("invalidate_dead_letters_total") == 0


def test_a_reload_takes_new_rules_and_topics_and_keeps_the_old_if_they_are_bad(shop, kafka, redis, start_worker):
    worker = start_worker(shop.config(redis))
    fill(redis.client, ["product:1", "user:1"])
    worker.reload(shop.config(redis, rules=[{"table": "shop.products", "keys": ["product:{id"]}]))
    worker.wait_metric("reloads_total", 1, result="refused")
    shop.change([1])
    wait_gone(redis.client, ["product:1"])

    users = kafka.topic("users")
    rules = [{"table": "shop.users", "keys": ["user:{id}"]}, *RULES]
    worker.reload(shop.config(redis, rules=rules, change_topics=[shop.changes, users]))
    kafka.produce(users, debezium_event("shop.users", {"id": 1}))
    wait_gone(redis.client, ["user:1"])


def test_broadcast_lists_keys_and_a_full_redis_loses_the_stream_instead(shop, redis, start_worker):
    start_worker(shop.config(redis, broadcast=True, allowed_prefixes=["search:"]))
    shop.send({"keys": ["a", "b"]})
    shop.wait_done()
    shop.send({"prefixes": ["search:"], "second_delete_after_ms": 0})
    shop.wait_done()
    entries = [fields for _, fields in redis.client.xrange("cachewarden:broadcast")]
    assert len({fields.pop("n") for fields in entries}) == len(entries)
    assert [fields for fields in entries if fields] == [{"0": "a", "1": "b"}, {"0": "a", "1": "b"}, {"clear": "1"}]

    redis.client.config_set("maxmemory", 1)
    shop.send("c")
    shop.wait_done()
    assert not redis.client.exists("cachewarden:broadcast")
