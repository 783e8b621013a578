"""`archive` commits before it deletes, and `archive restore` brings everything back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import RedisCluster, RedisServer, redis_settings
from support import wait_until
from support.upkeep import SCRIPTS

ARCHIVE = ("archive", "--json", "--idle", "1h", "--prefix")
RESTORE = ("archive", "restore", "--json")


def config(database, redis):
    return {"redis": redis_settings(redis), "mysql": {"url": database.url}}


def age(client, *keys):
    for key in keys:
        client.restore(key, max(client.pttl(key), 0), client.dump(key), replace=True, idletime=7200)


def archived(database):
    return {row[0] for row in database.query("SELECT redis_key FROM cachewarden_archive")}


def test_cold_keys_of_every_type_go_and_come_back(sql, redis, cachewarden):
    client, settings = redis.raw, config(sql, redis)
    client.set(b"c*:\xff\x00'", b"\x00\xff'\\", ex=5000)
    client.set("c*:empty", "")
    client.hset("c*:hash", mapping={"a": 1})
    client.rpush("c*:list", 1, 2)
    client.zadd("c*:sorted", {"a": 1.5})
    client.mset({f"c*:big{n}": bytes([n]) * 700_000 for n in range(8)} | {f"c*:{n}": f"v{n}" for n in range(600)})
    cold = {key: client.dump(key) for key in client.keys("*")}
    client.mset(dict.fromkeys(["c*:warm", "cx:other", b"c*:" + b"k" * 3000], "v"))
    age(client, *cold, "cx:other", b"c*:" + b"k" * 3000)

    assert cachewarden(*ARCHIVE, "c*:", "--dry-run", config=settings).json()["archived"] == len(cold)
    assert sql.query("SHOW TABLES") == []
    report = cachewarden(*ARCHIVE, "c*:", config=settings).json()
    assert (report["archived"], report["too_big"], client.dbsize()) == (len(cold), 1, 3)
    assert archived(sql) == set(cold)

    assert cachewarden(*RESTORE, "--prefix", "c*:", "--dry-run", config=settings).json()["restored"] == len(cold)
    assert cachewarden(*RESTORE, "c*:1", config=settings).json()["restored"] == 1
    assert cachewarden(*RESTORE, "--prefix", "c*:", config=settings).json()["restored"] == len(cold) - 1
    assert {key: client.dump(key) for key in cold} == cold
    assert (4000 < client.ttl(b"c*:\xff\x00'") <= 5000, client.ttl("c*:hash")) == (True, -1)
    assert archived(sql) == set()
    assert "has no key c*:1" in cachewarden(*RESTORE, "c*:1", config=settings, expect=1).stderr


def test_own_keys_streams_and_leases_stay(mysql, redis, cachewarden):
    redis.client.set("cachewarden:tag:a", "token")
    redis.client.xadd("cart:writes", {"write": "{}"})
    redis.client.eval(SCRIPTS["get"], 1, "cart:leased", "token", 600_000)
    redis.client.set("cart:cold", "v")
    age(redis.raw, *redis.raw.keys())

    cachewarden(*ARCHIVE, "c", config=config(mysql, redis))

    assert archived(mysql) == {b"cart:cold"}
    assert set(redis.client.keys()) == {"cachewarden:tag:a", "cart:writes", "cart:leased"}


def test_a_new_key_that_shares_an_idle_integer_stays(mysql, redis, cachewarden):
    redis.client.set("old", 7)
    age(redis.raw, "old")
    redis.client.set("k:new", 7)
    assert redis.client.object("idletime", "k:new") > 3600

    assert cachewarden(*ARCHIVE, "k:", config=config(mysql, redis)).json()["unjudged"] == 1
    assert redis.client.exists("k:new")


def test_a_key_that_changes_before_the_commit_stays(mysql, redis, cachewarden):
    settings = config(mysql, redis)
    cachewarden(*ARCHIVE, "k:", config=settings)
    redis.client.mset(dict.fromkeys(["k:written", "k:invalidated", "k:prolonged", "k:still"], "v"))
    age(redis.raw, *redis.raw.keys())
    with ThreadPoolExecutor() as pool, mysql.connect(autocommit=False) as blocker:
        blocker.cursor().execute("SELECT * FROM cachewarden_archive FOR UPDATE")
        archiving = pool.submit(cachewarden, *ARCHIVE, "k:", config=settings)
        wait_until(lambda: mysql.sessions(db=mysql.name, info="REPLACE.*"), "the commit to wait")
        assert redis.client.dbsize() == 4
        assert "another archive" in cachewarden(*ARCHIVE, "k:", config=settings, expect=1).stderr
        redis.client.append("k:written", "more")
        redis.client.unlink("k:invalidated")
        redis.client.expire("k:prolonged", 9999)
        blocker.rollback()

    assert archiving.result().json()["changed"] == 3
    assert archived(mysql) == {b"k:still"}
    assert set(redis.client.keys()) == {"k:written", "k:prolonged"}


@pytest.mark.parametrize("lost", ["the commit", "the delete's reply"])
def test_a_broken_connection_loses_no_key(mysql, redis, proxy, cachewarden, lost):
    redis.client.set("k:1", "only copy")
    age(redis.raw, "k:1")
    to_mysql, to_redis = proxy(mysql.port), proxy(redis.port)
    if lost == "the commit":
        to_mysql.cut_before(b"REPLACE INTO")
    else:
        to_redis.cut_after(b"$6\r\nremove")
    broken = {"redis": {"url": redis.url_for(port=to_redis.port)}, "mysql": {"url": mysql.url_for(port=to_mysql.port)}}

    cachewarden(*ARCHIVE, "k:", config=broken, expect=1)

    assert redis.client.exists("k:1") == (lost == "the commit")
    cachewarden(*RESTORE, "--prefix", "k:", config=config(mysql, redis))
    assert redis.client.get("k:1") == "only copy"


def test_restore_overwrites_nothing_and_revives_nothing_stale(mysql, redis, cachewarden):
    rule = {"table": "a.b", "keys": ["k:product:{id}"], "prefixes": ["k:list:{id}:"]}
    settings = config(mysql, redis) | {"invalidate": {"rules": [rule]}}
    redis.client.mset({"k:newer": "old", "k:expired": "old", "k:product:1": "old", "k:list:1:first": "old"})
    redis.client.hset("k:hash", "a", "old")
    age(redis.raw, *redis.raw.keys())
    cachewarden(*ARCHIVE, "k:", config=settings)
    mysql.execute("UPDATE cachewarden_archive SET expires_at_ms = 1 WHERE redis_key = 'k:expired'")
    redis.client.mset({"k:newer": "new", "k:hash": "new"})

    report = cachewarden(*RESTORE, "--prefix", "k:", config=settings).json()
    assert report == {"restored": 0, "existing": 2, "expired": 1, "invalidated": 2}
    assert redis.client.mget("k:newer", "k:hash", "k:expired", "k:product:1") == ["new", "new", None, None]

    cachewarden(*RESTORE, "--force", "--keep", "k:product:1", config=settings)
    assert redis.client.get("k:product:1") == "old"
    assert archived(mysql) == {b"k:newer", b"k:hash", b"k:product:1", b"k:list:1:first"}
    mysql.execute("UPDATE cachewarden_archive SET format_version = 2")
    assert "a later release" in cachewarden(*RESTORE, "k:newer", config=settings, expect=1).stderr


def test_a_low_frequency_is_not_taken_for_idleness(mysql, start, cachewarden):
    redis = start(RedisServer, config=["maxmemory-policy allkeys-lfu"])
    redis.client.mset({"k:cold": "v", "k:just read": "v"})
    redis.client.hset("k:cold hash", "a", "v")
    for key in redis.raw.scan_iter():  # as some minutes leave them
        redis.raw.restore(key, 0, redis.raw.dump(key), replace=True, frequency=0)
    redis.client.config_set("lfu-decay-time", 60)
    redis.client.get("k:just read")
    settings = config(mysql, redis)

    result = cachewarden("archive", "--prefix", "k:", "--max-frequency", "1", config=settings, expect=None)
    assert (redis.client.dbsize(), "use --idle" in result.stderr) == (3, True)
    assert "lfu-decay-time of 61 or more" in cachewarden(*ARCHIVE, "k:", config=settings, expect=1).stderr

    redis.client.config_set("lfu-decay-time", 61)
    cachewarden(*ARCHIVE, "k:", config=settings)
    assert redis.client.keys() == ["k:just read"]


def test_a_promoted_replica_must_first_see_the_keys_unused_itself(mysql, redis, start, cachewarden):
    replica = start(RedisServer)
    replica.replicate_from(redis)
    redis.client.mset({"k:in use": "v", "k:cold": "v"})
    age(redis.raw, "k:in use", "k:cold")
    replica.wait_replicated(redis)
    redis.client.get("k:in use")
    replica.client.replicaof("NO", "ONE")
    settings = config(mysql, replica)

    result = cachewarden(*ARCHIVE, "k:", config=settings, expect=None)
    assert (len(replica.client.keys("k:*")), "promoted" in result.stderr) == (2, True)

    [note] = replica.client.keys("cachewarden:primary:*")
    replica.client.pexpire(note, replica.client.pttl(note) - 3_600_000)  # an hour later
    replica.client.get("k:in use")
    cachewarden(*ARCHIVE, "k:", config=settings)
    assert replica.client.keys("k:*") == ["k:in use"]


def test_idle_times_from_a_snapshot_are_not_believed(mysql, start, cachewarden):
    redis = start(RedisServer, config=["maxmemory-policy allkeys-lru"])
    redis.client.set("k:in use", "v")
    age(redis.raw, "k:in use")
    redis.client.save()
    redis.client.get("k:in use")
    redis.restart()
    settings = config(mysql, redis)

    result = cachewarden(*ARCHIVE, "k:", config=settings, expect=None)
    assert (redis.client.keys(), "restarted" in result.stderr) == (["k:in use"], True)

    wait_until(lambda: redis.client.info("server")["uptime_in_seconds"] >= 1, "a second of uptime")
    assert cachewarden("archive", "--json", "--idle", "1s", "--prefix", "k:", config=settings).json()["archived"] == 1


@pytest.mark.parametrize("topology", ["single", "cluster"])
def test_a_key_that_is_read_from_a_replica_stays(mysql, redis, start, cachewarden, topology):
    if topology == "cluster":
        redis = start(RedisCluster, shards=1, replicas=1)
        [primary] = redis.primaries
        [replica] = redis.replicas_of(primary)
    else:
        primary, replica = redis, start(RedisServer)
        replica.replicate_from(primary)
    for key in ("k:in use", "k:cold"):
        primary.client.set(key, "v")
        age(primary.raw, key)
    replica.wait_replicated(primary)
    with replica.connect(single_connection_client=True) as reader:
        if topology == "cluster":
            reader.execute_command("READONLY")
        reader.get("k:in use")
    settings = config(mysql, redis)

    assert cachewarden(*ARCHIVE, "k:", "--dry-run", config=settings).json()["archived"] == 1
    cachewarden(*ARCHIVE, "k:", config=settings)
    assert primary.client.keys("k:*") == ["k:in use"]
    assert cachewarden(*ARCHIVE, "k:", "--ignore-replicas", config=settings).json()["archived"] == 1


def test_restore_puts_nothing_where_a_write_stream_belongs(mysql, redis, cachewarden):
    redis.client.set("k:writes", "v")
    age(redis.raw, "k:writes")
    cachewarden(*ARCHIVE, "k:", config=config(mysql, redis))
    settings = config(mysql, redis) | {"write_behind": {"streams": ["k:writes"], "tables": [{"table": "a.b"}]}}

    assert "write streams" in cachewarden(*RESTORE, "--prefix", "k:", config=settings, expect=1).stderr
    assert (redis.client.dbsize(), archived(mysql)) == (0, {b"k:writes"})


def test_a_cluster_is_archived_and_restored(mysql, start, cachewarden):
    cluster = start(RedisCluster, shards=2, replicas=0)
    keys = [f"k:{n}" for n in range(40)]
    for key in keys:
        cluster.client.set(key, key)
    for node in cluster.primaries:
        age(node.raw, *node.raw.keys())

    assert cachewarden(*ARCHIVE, "k:", config=config(mysql, cluster)).json()["archived"] == 40
    assert [node.client.dbsize() for node in cluster.primaries] == [0, 0]
    cachewarden(*RESTORE, "--prefix", "k:", config=config(mysql, cluster))
    assert [cluster.client.get(key) for key in keys] == keys


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--idle", "1h", "--prefix", ""], "name the keys"),
        (["--idle", "1h", "--prefix", "cachewarden:tag:"], "the worker's own"),
        (["--prefix", "k:"], "say what is cold"),
        (["--prefix", "k:", "--idle", "7"], "--idle"),
        (["restore"], "name either"),
        (["restore", "--prefix", ""], "name either"),
    ],
)
def test_bad_usage_is_refused(cachewarden, arguments, reason):
    settings = {"redis": {"url": "redis://127.0.0.1:1"}, "mysql": {"url": "mysql://a@127.0.0.1:1/b"}}
    assert reason in cachewarden("archive", *arguments, config=settings, expect=2).stderr
