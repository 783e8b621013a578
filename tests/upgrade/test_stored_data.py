"""What each earlier release stored is honoured whole. support/released_shop.py tells how it came to be."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from stack import KafkaServer, SqlServer, quickest_flavor, wait_until
from support import released_shop
from support.invalidation import fill, present, product_keys, wait_gone
from support.released_shop import COMMITTED, FLUSHED, LEASE_HOLDER, MARKED, SALE, STREAM, STREAM_LANE, UNFLUSHED
from support.snapshot import Snapshot
from support.upkeep import SCRIPTS, bloom
from support.writes import Tally

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/state.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
assert RELEASES


@pytest.fixture
def shop(release, start, redis, new_worker):
    """On private servers, because the stored data holds the names of topics and of the database."""
    snapshot, kafka = Snapshot(release), start(KafkaServer)
    database = start(SqlServer, flavor=quickest_flavor()).database("shop")
    tally = Tally(database)
    for lane in range(STREAM_LANE + 1):
        tally.make(FLUSHED + UNFLUSHED, lane)
    config = released_shop.config(kafka, redis, tally)
    config["invalidate"]["allowed_prefixes"] = ["page:"]
    worker = new_worker(config)
    snapshot.restore_tables(database)
    snapshot.restore_wal(worker.wal_dir)
    snapshot.restore_kafka(kafka, emptied=["renewed"])
    snapshot.restore_redis(redis, kafka)
    return SimpleNamespace(snapshot=snapshot, kafka=kafka, database=database, tally=tally, worker=worker)


def assert_dead_letters_are_listed_and_retried(shop, redis):
    listed = shop.worker.run("dead-letters", "list", "--json").json_lines()
    expected = shop.snapshot.state["letters"]
    assert len(listed) == len(expected) == 2
    for letter, old in zip(listed, expected, strict=True):
        assert all(letter[name] == old[name] for name in old if name != "failed_at"), (letter, old)

    shop.database.execute("INSERT INTO stock (sku) VALUES (2)")
    redis.client.set("page:1", "old")
    shop.worker.run("dead-letters", "retry", *(letter["id"] for letter in listed))
    wait_gone(redis.client, ["page:1"])
    assert shop.database.value("SELECT sold FROM stock WHERE sku = 2") == 5
    assert shop.worker.run("dead-letters", "list", "--json").json_lines() == []


def assert_the_filter_is_kept(shop, redis):
    """The table has been emptied, so only the stored bits know the ids."""
    wait_until(lambda: len(bloom(redis.client, "check", range(1, 200, 2))) > 90, "the filter to be trusted")
    assert bloom(redis.client, "check", range(2, 201, 2)) == []
    assert shop.worker.metric("bloom_builds_total") == 0


def assert_lease_records_hold(shop, redis):
    def script(name, key, token, *arguments):
        return redis.client.eval(SCRIPTS[name], 1, key, token, *arguments)

    other = "f" * 32
    assert script("get", "absent", other, 5000) == ["null"]
    assert script("get", "aged", other, 5000) == ["load", "old price"]
    assert script("get", "leased", other, 5000) == ["wait"]
    assert script("fill", "leased", LEASE_HOLDER, "new", 60_000) == 1
    assert script("get", "revoked", other, 5000) == ["wait"]
    shop.worker.run("delete", "revoked")
    wait_gone(redis.client, ["revoked"])
    assert script("fill", "revoked", LEASE_HOLDER, "outdated", 60_000) == 0


@each_release
def test_the_worker_goes_on_from_all_that_a_release_left(shop, redis):
    kafka, tally, worker = shop.kafka, shop.tally, shop.worker
    keys = product_keys(range(2, 2 * COMMITTED + 12, 2))
    renewed = [f"renewed:{number}" for number in range(4)]
    fill(redis.client, keys + renewed)
    shop.database.execute("DELETE FROM products")
    kafka.delete_records("writes", partition=1)  # the WAL has the only copy of its unflushed writes
    kafka.produce("writes", SALE, partition=0)  # sent again
    tally.produce(kafka, "writes", 4, range(STREAM_LANE))
    tally.append(redis.client, STREAM, 4, STREAM_LANE)
    released_shop.change(kafka, range(COMMITTED, COMMITTED + 5))
    # Only the commit's metadata can tell that this topic, though longer than the commit, is a new one.
    [marker] = redis.client.keys("cachewarden:marker:*")
    assert redis.client.hdel(marker, "renewed:0")
    kafka.produce("renewed", *renewed, timestamp=int(time.time() * 1000) - 86_400_000)

    worker.start()

    wait_gone(redis.client, keys[MARKED:] + renewed)
    for half, topic in (("invalidate", "changes"), ("invalidate", "deletes"), ("write-behind", "writes")):
        kafka.wait_committed(half, topic)
    assert present(redis.client, keys) == keys[:MARKED], "what the marker covers is not done again"
    assert_dead_letters_are_listed_and_retried(shop, redis)
    tally.wait_exact()
    assert shop.database.value("SELECT sold FROM stock WHERE sku = 1") == 1
    assert_the_filter_is_kept(shop, redis)
    assert_lease_records_hold(shop, redis)
    worker.run("archive", "restore", "session:1")
    assert redis.client.get("session:1") == "a cold basket"


@each_release
def test_a_releases_commits_say_where_to_read_while_mysql_is_away(shop, redis, proxy):
    link = proxy(shop.database.port)
    link.cut()
    shutil.rmtree(shop.worker.wal_dir)
    shop.database.execute("DELETE FROM cachewarden_dead_letters")
    shop.worker.configure(released_shop.config(shop.kafka, redis, shop.tally, link.port))

    shop.worker.start(wait=False).wait_healthy()

    def read_from_kafka():
        sources = shop.worker.run("wal", "inspect", "--json", expect=None).json()["sources"]
        return [source["messages"] for source in sources if source["source"].startswith("kafka:")]

    wait_until(lambda: read_from_kafka() == [UNFLUSHED] * STREAM_LANE, "just the unflushed writes", interval=0.2)
    link.restore()
    shop.tally.wait_exact()


@each_release
def test_a_releases_wal_replays_with_no_source(release, sql, new_worker):
    tally, snapshot = Tally(sql), Snapshot(release)
    for lane in range(STREAM_LANE + 1):
        tally.make(FLUSHED + UNFLUSHED, lane)
    worker = new_worker(tally.config(streams=[STREAM], redis={"url": "redis://127.0.0.1:1"}))
    snapshot.restore_tables(sql)
    snapshot.restore_wal(worker.wal_dir)
    sql.execute("DELETE FROM cachewarden_dead_letters")
    assert worker.run("wal", "inspect", "--json").json()["messages"] == 3 * (FLUSHED + UNFLUSHED) + 2
    assert tally.progress()[0] == 3 * FLUSHED // 2

    for _ in range(2):
        worker.run("wal", "replay")
        tally.assert_exact()
