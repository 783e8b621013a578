"""Redis streams as a source, and the scripts that feed them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import ResponseError

from stack import RedisCluster, RedisSentinel, RedisServer, replication_cut
from stack.paths import ROOT
from support import wait_rise, wait_until
from support.writes import Tally, sources, wait_in_wal, wait_stopped

STREAM = "writes:{a}"
SOURCE = f"stream:{STREAM}"
RESERVE = (ROOT / "client/scripts/reserve.lua").read_text()
WRITE = (ROOT / "client/scripts/write.lua").read_text()
SELL_ONE = json.dumps({"op": "update", "table": "stock", "key": {"sku": 1}, "add": {"available": -1, "sold": 1}})


def stream_config(tally, redis, port=None, **settings):
    return tally.config(None, port, streams=[STREAM], redis={"url": redis.url}, **settings)


def test_entries_land_and_are_trimmed_only_once_flushed(redis, mysql, proxy, start_worker):
    tally, link = Tally(mysql), proxy(mysql.port)
    worker = start_worker(stream_config(tally, redis, link.port, keep_after_flush=0, stream_keep_entries=0))
    link.cut()
    last_id = tally.append(redis.client, STREAM, 5000)[-1]
    wait_in_wal(worker, 5000)
    wait_rise(lambda: redis.calls("xlen"), 2, "rounds of upkeep")
    assert redis.client.xlen(STREAM) == sources(worker)[SOURCE]["lag"] == 5000

    link.restore()
    tally.wait_exact()
    wait_until(lambda: redis.client.xlen(STREAM) == 1, "all but the last entry to go")
    assert sources(worker)[SOURCE]["checkpoint"] == last_id


def test_flushed_entries_are_kept_up_to_the_cap(redis, mysql, start_worker):
    tally = Tally(mysql)
    start_worker(stream_config(tally, redis, stream_keep_entries=1000))
    tally.append(redis.client, STREAM, 5000)
    tally.wait_exact()
    wait_until(lambda: redis.client.xlen(STREAM) < 1200, "the trim")
    assert redis.client.xlen(STREAM) >= 1000


def test_an_entry_without_the_field_is_a_dead_letter_and_latest_skips_old_ones(redis, mysql, start_worker):
    tally = Tally(mysql)
    tally.append(redis.client, STREAM, 4, lost=True)
    start_worker(stream_config(tally, redis, start_from="latest"))
    odd_id = redis.client.xadd(STREAM, {"wrote": "this"})
    tally.append(redis.client, STREAM, 2)
    wait_until(lambda: tally.progress() == (1, 5), "the neighbours")
    (letter,) = mysql.query("SELECT * FROM cachewarden_dead_letters")
    assert odd_id in str(letter) and "wrote=this" in str(letter)


def test_a_redis_that_may_evict_the_stream_is_refused(start, mysql, start_worker):
    redis = start(RedisServer, config=["maxmemory-policy allkeys-lru", "rename-command CONFIG HIDDEN"])
    tally = Tally(mysql)
    tally.append(redis.client, STREAM, 10)
    worker = start_worker(stream_config(tally, redis), wait=False).wait_healthy()
    assert "allkeys-lru" in wait_stopped(worker, SOURCE)
    assert not worker.is_ready()
    assert tally.progress() == (0, 0)

    redis.client.execute_command("HIDDEN", "SET", "maxmemory-policy", "volatile-lru")
    worker.wait_ready()
    tally.wait_exact()


def test_a_full_redis_is_still_read_and_trimmed(redis, mysql, start_worker):
    tally = Tally(mysql)
    tally.append(redis.client, STREAM, 100)
    redis.client.config_set("maxmemory", 1)
    start_worker(stream_config(tally, redis, keep_after_flush=0))
    tally.wait_exact()
    wait_until(lambda: redis.client.xlen(STREAM) == 1, "the trim")


@pytest.mark.parametrize("topology", [RedisServer, RedisSentinel, RedisCluster])
def test_one_owner_at_a_time_through_takeover_and_failover(start, mysql, start_worker, topology):
    options = {RedisServer: {}, RedisSentinel: {"down_after_ms": 1000}, RedisCluster: {"shards": 2, "replicas": 1}}
    redis, tally = start(topology, **options[topology]), Tally(mysql)
    streams = [STREAM, "writes:{b}"]

    def primary(stream):
        return redis if topology is RedisServer else redis.primary if topology is RedisSentinel else redis.owner(stream)

    def write():
        for lane, stream in enumerate(streams):
            tally.append(primary(stream).client, stream, 100, lane)
        tally.wait_exact()

    settings = {"url": redis.url} if topology is RedisServer else redis.settings()
    config = tally.config(streams=streams, redis=settings, takeover_after="3s")
    first, second = start_worker(config), start_worker(config)
    write()
    assert (first.metric("writes_read_total"), second.metric("writes_read_total")) == (200, 0)
    first.kill()
    write()
    if topology is RedisServer:
        return

    old = primary(STREAM)
    for replica in redis.replicas_of(old) if topology is RedisCluster else set(redis.nodes) - {old}:
        replica.wait_replicated(old)
    with replication_cut(old):
        write()
        redis.fail_over(*[old] if topology is RedisCluster else [])
    write()
    assert second.metric("stream_rollbacks_total") >= 1
    if topology is RedisCluster:
        redis.move_slot(redis.slot(STREAM), primary("writes:{b}"))
        write()


@pytest.fixture
def crashed(redis, mysql, proxy, start_worker):
    """A killed worker whose WAL alone has 100 writes, after the id given: Redis has restarted empty."""
    tally, link = Tally(mysql), proxy(mysql.port)
    worker = start_worker(stream_config(tally, redis, link.port))
    flushed_id = tally.append(redis.client, STREAM, 100)[-1]
    tally.wait_exact()
    link.cut()
    tally.append(redis.client, STREAM, 100)
    wait_in_wal(worker, 200)
    worker.kill()
    redis.kill()
    redis.start()
    link.restore()
    return tally, worker, flushed_id


def test_the_wal_outlives_a_redis_crash(crashed, redis):
    tally, worker, _ = crashed
    tally.append(redis.client, STREAM, 10)
    worker.start()
    tally.wait_exact()


def test_with_the_wal_gone_too_the_stream_stops_and_says_what_is_missing(crashed, redis):
    tally, worker, flushed_id = crashed
    shutil.rmtree(worker.wal_dir)
    next_id = tally.append(redis.client, STREAM, 10)[0]
    worker.start()
    assert f"after {flushed_id} and before {next_id} are missing" in wait_stopped(worker, SOURCE)
    assert tally.progress()[0] == 50

    worker.run("checkpoint", "set", SOURCE, flushed_id)
    tally.forget(0, range(100, 200))
    tally.wait_exact()


def test_ids_that_repeat_or_fall_after_a_rollback_are_new_writes(redis, mysql, start_worker):
    tally = Tally(mysql)
    worker = start_worker(stream_config(tally, redis))

    def write(ids):
        for number, message in zip(ids, tally.make(len(ids)), strict=True):
            redis.client.xadd(STREAM, {"write": message}, f"{number}-0")

    write([10, 20])
    redis.client.save()
    write([30, 40, 50])
    tally.wait_exact()
    worker.freeze()
    redis.kill()
    redis.start()
    write([25, 40, 50, 60])
    worker.thaw()
    tally.wait_exact()

    worker.restart()
    write([70])
    tally.wait_exact()


def test_entries_trimmed_before_they_were_read_are_a_gap(redis, mysql, start_worker):
    tally = Tally(mysql)
    worker = start_worker(stream_config(tally, redis))
    tally.append(redis.client, STREAM, 10)
    tally.wait_exact()
    worker.stop()
    tally.append(redis.client, STREAM, 10)
    redis.client.xtrim(STREAM, maxlen=5, approximate=False)
    worker.start()
    assert "trimmed past" in wait_stopped(worker, SOURCE)
    assert tally.progress()[0] == 5


def test_sigterm_flushes_and_ends_while_redis_is_frozen(redis, mysql, start_worker):
    tally = Tally(mysql)
    worker = start_worker(
        stream_config(tally, redis, flush_interval="1h") | {"redis": {"url": redis.url, "timeout": "2s"}}
    )
    tally.append(redis.client, STREAM, 10)
    wait_in_wal(worker, 10)
    redis.freeze()
    assert worker.stop(timeout=30) == 0
    redis.thaw()
    tally.wait_exact(timeout=0)


def test_a_flash_sale_sells_exactly_the_stock_though_the_worker_is_killed(redis, mysql, start_worker):
    mysql.execute(
        "CREATE TABLE stock (sku INT PRIMARY KEY, available INT UNSIGNED NOT NULL, sold INT NOT NULL)",
        "INSERT INTO stock VALUES (1, 1000, 0)",
    )
    redis.client.set("stock:{a}", 1000)
    write_behind = {"streams": [STREAM], "tables": [{"table": "stock"}], "flush_interval": "5ms"}
    worker = start_worker({"redis": {"url": redis.url}, "mysql": {"url": mysql.url}, "write_behind": write_behind})

    def buy(_):
        sold = 0
        with redis.connect() as client:
            while (left := client.eval(RESERVE, 2, "stock:{a}", STREAM, 1, SELL_ONE)) >= 0:
                sold += 1
                if left == 500:
                    worker.kill()
        return sold

    with ThreadPoolExecutor(200) as buyers:
        assert sum(buyers.map(buy, range(200))) == 1000
    worker.start()
    wait_until(lambda: mysql.query("SELECT available, sold FROM stock") == [(0, 1000)], "MySQL to agree")
    worker.stop()
    assert redis.client.get("stock:{a}") == "0"
    assert mysql.value("SELECT COUNT(*) FROM cachewarden_dead_letters") == 0


def test_reserve_changes_both_or_neither(redis):
    client = redis.client

    def reserve(units, *more_keys, stream=STREAM, write=SELL_ONE):
        return client.eval(RESERVE, 2 + len(more_keys), "stock", stream, *more_keys, units, write)

    assert reserve(1) == -2
    client.mset({"stock": 5, "text": "x"})
    assert reserve(6) == -1
    for units, options in [(0, {}), (-1, {}), ("1.5", {}), ("01", {}), (1, {"stream": "text"}), (1, {"write": "{"})]:
        with pytest.raises(ResponseError):
            reserve(units, **options)
    assert (client.get("stock"), client.xlen(STREAM)) == ("5", 0)
    assert [reserve(2, "order:1"), reserve(2, "order:1"), reserve(3, "order:2")] == [3, 3, 0]
    assert (client.get("stock"), client.xlen(STREAM)) == ("0", 2)


def test_write_changes_both_or_neither(redis):
    client = redis.client
    entry_id = client.eval(WRITE, 2, "cached", STREAM, "new", SELL_ONE, 60000)
    for keys, arguments in [
        (("cached", STREAM), (SELL_ONE, 0)),
        (("cached", STREAM), ("?",)),
        ((STREAM, "k"), (SELL_ONE,)),
    ]:
        with pytest.raises(ResponseError):
            client.eval(WRITE, 2, *keys, "newer", *arguments)
    assert client.xrange(STREAM) == [(entry_id, {"write": SELL_ONE})]
    assert client.get("cached") == "new" and client.pttl("cached") > 0


@pytest.fixture
def owner_cut_off(redis, mysql, proxy, start_worker):
    """Redis restarts without the ten entries that only the owner's WAL has, while only the standby can reach it."""

    def arrange(takeover_after):
        tally, to_mysql, to_redis = Tally(mysql), proxy(mysql.port), proxy(redis.port)
        through_proxy = {"redis": {"url": redis.url_for(port=to_redis.port)}}
        owner = start_worker(stream_config(tally, redis, to_mysql.port, takeover_after="1m") | through_proxy)
        standby = start_worker(stream_config(tally, redis, takeover_after=takeover_after))
        tally.append(redis.client, STREAM, 10)
        tally.wait_exact()
        to_mysql.cut()
        older_stream = redis.raw.dump(STREAM)
        ids = tally.append(redis.client, STREAM, 10)
        wait_in_wal(owner, 20)
        to_redis.cut()
        standby.freeze()  # so that it sees no outage, only a new connection
        redis.restart()
        redis.raw.restore(STREAM, 0, older_stream)
        tally.append(redis.client, STREAM, 10)
        standby.thaw()
        return tally, owner, standby, to_redis, to_mysql, ids

    return arrange


def test_the_owner_keeps_its_stream_through_a_redis_restart(redis, owner_cut_off):
    tally, owner, standby, to_redis, to_mysql, _ = owner_cut_off("1m")
    wait_until(lambda: redis.calls("xlen") > 3, "the standby to have been back for a while")
    to_redis.restore()
    wait_in_wal(owner, 30)
    to_mysql.restore()
    tally.wait_exact()
    assert standby.metric("writes_read_total") == 0


def test_an_owner_that_comes_back_too_late_applies_the_entries_that_were_passed_by(owner_cut_off):
    tally, owner, _, to_redis, to_mysql, ids = owner_cut_off("3s")
    tally.forget(0, range(10, 20))
    tally.wait_exact()
    to_redis.restore()
    to_mysql.restore()
    tally.expect_late(0, range(10, 20))
    tally.wait_exact()
    owner.wait_log(f"passed by 10 writes in this WAL, from {ids[0]} to {ids[-1]}")


def test_a_write_that_is_held_right_after_a_rollback_is_no_gap(redis, mysql, proxy, start_worker):
    tally, link = Tally(mysql), proxy(mysql.port)
    worker = start_worker(stream_config(tally, redis, link.port))
    tally.append(redis.client, STREAM, 10)
    tally.wait_exact()
    link.cut()  # so that the new epoch and the held write share a flush
    redis.kill()
    redis.start()
    mysql.execute("RENAME TABLE counters TO away")
    tally.append(redis.client, STREAM, 10)
    wait_in_wal(worker, 20)
    link.restore()
    worker.wait_log("waits at")
    mysql.execute("RENAME TABLE away TO counters")
    tally.wait_exact(timeout=30)
    assert "has stopped" not in worker.log
