"""Workers that read the binlog crash, cover for each other and get new rules, and their Redis forgets."""

import time

import pytest

from stack import KafkaServer, RedisCluster, RedisSentinel, SqlServer, quickest_flavor, replication_cut
from support import wait_until
from support.binlog import binlog_end, wait_done
from support.binlog_faults import DECOY, DecoyShop, binlog_status, lose_state_dir, purge, wait_state
from support.feed_watch import let_seconds_turn, wait_watching
from support.invalidation import Shop, fill, marks, present, product_keys, wait_gone
from support.problems import wait_no_problem, wait_problem

CHECKPOINTS = "cachewarden:binlog"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Private, since other tests cause gaps on the shared ones."""
    with SqlServer(tmp_path_factory.mktemp("sql"), flavor=quickest_flavor()) as server:
        yield server


@pytest.fixture
def shop(server, redis):
    return DecoyShop(server.database(), redis)


def with_slugs(shop):
    return [shop.rules[0] | {"keys": ["product:{id}", "slug:{slug}"]}]


def wait_marked(shop, *nodes):
    file, position = binlog_end(shop.database)
    end = ((file - 1) << 32) + position - 4  # as a marker counts
    wait_until(
        lambda: all(max(marks(node).values(), default=0) >= end for node in nodes),
        "the markers to catch up",
    )


def test_a_crash_before_the_second_delete(shop, start_worker):
    worker = start_worker(shop.settings(second_delete_after="10m"))
    wait_until(lambda: list(worker.directory.glob("state/binlog-*")), "the first checkpoint")
    keys = shop.make_stale()
    wait_gone(shop.client, keys)
    worker.kill()
    fill(shop.client, keys)
    worker.configure(shop.settings())
    shop.expect_exact(worker.start(), keys)


@pytest.mark.parametrize("lost", ["redis", "directory"])
def test_either_copy_of_the_position_is_enough(shop, start_worker, lost):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    if lost == "redis":
        assert shop.client.delete(*shop.client.keys("cachewarden:*")) >= 2
    else:
        lose_state_dir(worker)
    keys = shop.make_stale()
    shop.expect_exact(worker.start(), keys)


@pytest.mark.parametrize("neighbour", [False, True], ids=["alone", "beside_another_worker"])
def test_a_position_that_is_lost_altogether_is_made_up_for_by_a_sweep(shop, server, start_worker, neighbour):
    config = shop.settings()
    del config["invalidate"]["start_from"]
    worker = start_worker(config)
    wait_gone(shop.client, [DECOY])
    shop.change([299])  # the position passes it only after the sweep's second pass
    wait_done(worker, server)
    worker.stop()
    fill(shop.client, [DECOY])
    shop.expect_exact(worker.start())
    worker.stop()
    lose_state_dir(worker)
    shop.client.delete(*shop.client.keys("cachewarden:*"))
    keys = shop.make_stale()
    purge(server)
    if neighbour:
        start_worker(shop.settings(rules=[shop.rules[0] | {"keys": ["slug:{slug}"]}]))
        wait_until(lambda: shop.client.hlen(CHECKPOINTS) == 2, "its lease and checkpoint")
    worker.start()
    wait_gone(shop.client, keys)
    assert binlog_status(worker)["gaps"] == 0  # or each first start would raise the alert


def test_without_sweeps_a_start_with_no_position_reads_the_whole_binlog(shop, start_worker):
    keys = shop.make_stale()
    config = shop.settings(on_gap="report")
    del config["invalidate"]["start_from"]
    worker = start_worker(config)
    shop.expect_exact(worker, keys)
    wait_no_problem(worker)


def test_a_position_that_cannot_be_read_is_made_up_for_by_a_sweep(shop, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    shop.client.delete(*shop.client.keys("cachewarden:*"))
    [file] = worker.directory.glob("state/binlog-*")
    file.write_text("")
    keys = shop.make_stale()
    worker.start().wait_log("can't be read")
    wait_gone(shop.client, keys)


@pytest.mark.parametrize("meanwhile", ["running", "stopped"])
def test_a_redis_that_went_back_is_redone_from_the_binlog(shop, redis, start_worker, meanwhile):
    worker = start_worker(shop.settings())
    early = shop.make_stale()
    wait_marked(shop, redis)
    fill(shop.client, early, "fresh")
    late = shop.cache()
    shop.client.save()
    shop.change(late[:2])
    shop.database.execute("FLUSH BINARY LOGS")
    shop.change(late[2:])
    wait_done(worker, shop.database)
    if meanwhile == "stopped":
        worker.stop()
    redis.restart()
    if meanwhile == "stopped":
        worker.start()
    shop.expect_exact(worker, product_keys(late))
    assert present(shop.client, early) == early


@pytest.mark.soak
@pytest.mark.parametrize("kind", [RedisSentinel, RedisCluster])
def test_torture_a_redis_failover_is_redone_from_the_binlog(server, start, start_worker, kind):
    is_cluster = kind is RedisCluster
    cache = start(kind, replicas=1) if is_cluster else start(kind)
    old = cache.nodes[0]
    [replica] = cache.replicas_of(old) if is_cluster else cache.nodes[1:]
    shop = DecoyShop(server.database(), cache, cache.client if is_cluster else old.client)
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    wait_marked(shop, old)
    late = shop.cache(50)
    replica.wait_replicated(old)
    with replication_cut(old):
        shop.change(late)
        wait_done(worker, shop.database)
        assert replica.client.keys("product:*")
        cache.fail_over(old) if is_cluster else cache.fail_over()
    shop.client = cache.connect() if is_cluster else replica.client
    shop.expect_exact(worker, product_keys(late))


def take_over(shop, proxy, start_worker, fault):
    """Returns the seconds from the fault to the standby's deletes."""
    link = proxy(shop.database.port)
    options = {"feed_watch": {"timeout": "2s"}}
    reader = start_worker(shop.settings(url=shop.database.url_for(port=link.port), **options))
    standby = start_worker(shop.settings(**options))
    shop.expect_exact(reader)
    assert binlog_status(standby)["state"] == "standby"
    began = time.monotonic()
    {"cut": link.cut, "blackhole": link.blackhole}.get(fault, lambda: getattr(reader, fault)())()
    wait_gone(shop.client, shop.make_stale())
    seconds = time.monotonic() - began
    shop.expect_exact(standby)
    link.restore()
    reader.thaw() if reader.running else reader.start()
    wait_state(reader, "standby")
    shop.expect_exact(standby)
    return seconds, reader, standby


def test_a_standby_takes_over_from_a_reader_that_stops(shop, proxy, start_worker):
    take_over(shop, proxy, start_worker, "stop")


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["kill", "freeze", "cut", "blackhole"])
def test_torture_a_standby_takes_over_within_ten_seconds(shop, proxy, start_worker, fault):
    seconds, *workers = take_over(shop, proxy, start_worker, fault)
    print(f"{fault}: {seconds:.1f} s")
    assert seconds < 10
    wait_watching(workers[1], 1)
    let_seconds_turn(shop.database, 5)
    for worker in workers:
        wait_no_problem(worker)
        assert not [line for line in worker.get("/metrics")[1].splitlines() if "silent_feed" in line]


@pytest.mark.soak
def test_torture_a_standby_takes_over_from_a_reader_that_may_no_longer_dump(shop, server, start_worker):
    user = shop.database.account()
    server.execute(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    reader = start_worker(shop.settings(url=shop.database.url_for(user=user)))
    standby = start_worker(shop.settings())
    shop.expect_exact(reader)
    server.execute(f"REVOKE REPLICATION SLAVE ON *.* FROM {user}")
    server.execute(f"KILL {server.sessions(user=user, command='Binlog Dump.*')[0]}")
    shop.expect_exact(standby)


def test_a_worker_with_other_rules_leaves_the_position_of_the_first_alone(shop, start_worker):
    first = start_worker(shop.settings(redo_window="0s"))
    shop.expect_exact(first)
    first.stop()
    lose_state_dir(first)
    shop.client.delete(*shop.client.keys("cachewarden:marker:*"))
    second = start_worker(shop.settings(rules=[shop.rules[0] | {"keys": ["slug:{slug}"]}]))
    keys = shop.make_stale()
    let_seconds_turn(shop.database)  # so that no redo reaches back to them
    fill(shop.client, ["slug:s299"])
    shop.change([299])
    wait_gone(shop.client, ["slug:s299"])
    wait_done(second, shop.database)
    second.stop()
    assert present(shop.client, keys) == keys
    shop.expect_exact(first.start(), keys)
    wait_state(second.start(), "reading")
    shop.expect_exact(first)


@pytest.mark.soak
def test_torture_workers_with_the_same_rules_on_two_servers_share_a_redis(shop, redis, start, start_worker):
    other = DecoyShop(start(SqlServer, flavor=quickest_flavor()).database(shop.database.name), redis)
    other.cache(150)
    workers = {shop: start_worker(shop.settings()), other: start_worker(other.settings())}
    for each, worker in workers.items():
        wait_done(worker, each.database)
    for worker in workers.values():
        worker.stop()
    fill(shop.client, [DECOY])
    stale = {each: each.make_stale() for each in workers}
    for each, worker in workers.items():
        each.expect_exact(worker.start(), stale[each])


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_edited_rules_go_on_from_the_old_position(shop, start_worker, how):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    if how == "reload":
        worker.reload(shop.settings(rules=with_slugs(shop)))
        worker.wait_log("reloaded")
    else:
        worker.stop()
    fill(shop.client, ["slug:s299", "slug:decoy"])
    shop.change([299])
    keys = shop.make_stale()
    if how == "restart":
        worker.configure(shop.settings(rules=with_slugs(shop)))
        worker.start()
    shop.expect_exact(worker, [*keys, "slug:s299"])
    assert present(shop.client, ["slug:decoy"])
    wait_until(lambda: shop.client.hlen(CHECKPOINTS) == 2, "the old checkpoint and lease to be removed")


@pytest.mark.soak
def test_torture_a_table_that_a_reload_adds_is_read_from_then_on(shop, start_worker):
    shop.database.execute("CREATE TABLE brands (id INT PRIMARY KEY)")
    brands = {"table": f"{shop.database.name}.brands", "keys": ["brand:{id}"]}
    worker = start_worker(shop.settings(redo_window="0s"))
    shop.expect_exact(worker)
    shop.client.execute_command("ACL", "SETUSER", "default", "-hgetall")  # so the new rules can't take over yet
    worker.reload(shop.settings(rules=[*shop.rules, brands], redo_window="0s"))
    worker.wait_log("reloaded")
    fill(shop.client, ["brand:1"])
    shop.database.execute("INSERT INTO brands VALUES (1)")
    wait_problem(worker, "binlog_unreadable")
    let_seconds_turn(shop.database, 1)
    shop.expect_exact(worker)
    shop.client.execute_command("ACL", "SETUSER", "default", "+hgetall")
    shop.expect_exact(worker, ["brand:1"])


@pytest.mark.parametrize("start_from", ["earliest", "latest", "time"])
def test_start_from(shop, start_worker, start_from):
    def change_in_two_files():
        keys = shop.make_stale()
        shop.database.execute("FLUSH BINARY LOGS")
        return keys + shop.make_stale()

    shop.database.execute("FLUSH BINARY LOGS")
    old = change_in_two_files()
    shop.change([299])  # the search may start one transaction early
    if is_time := start_from == "time":
        let_seconds_turn(shop.database, 2)
        start_from = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    new = change_in_two_files()
    worker = start_worker(shop.settings(start_from=start_from))
    wait_done(worker, shop.database)
    assert present(shop.client, old + new) == (old if is_time else old + new if start_from == "latest" else [])


@pytest.mark.soak
def test_torture_each_source_goes_on_while_the_server_of_the_other_is_down(shop, redis, start, proxy, start_worker):
    kafka, link = start(KafkaServer), proxy(shop.database.port)
    topics = Shop(kafka)
    config = shop.settings(url=shop.database.url_for(port=link.port), message_topics=[topics.messages])
    worker = start_worker(config | {"kafka": kafka.settings()})
    shop.expect_exact(worker)

    link.cut()
    keys = shop.make_stale()
    fill(shop.client, ["page:1"])
    topics.send({"key": "page:1"})
    wait_gone(shop.client, ["page:1"])
    link.restore()
    shop.expect_exact(worker, keys)

    kafka.kill()
    shop.expect_exact(worker)
    worker.kill()
    keys = shop.make_stale()
    shop.expect_exact(worker.start(wait=False).wait_healthy(), keys)
    kafka.start()
    fill(shop.client, ["page:2"])
    topics.send({"key": "page:2"})
    wait_gone(shop.client, ["page:2"])


def test_a_reported_change_without_an_event_is_swept_after_a_restart(shop, start_worker):
    def change_unlogged():
        shop.database.execute("SET sql_log_bin = 0", "UPDATE products SET price = price + 1", "SET sql_log_bin = 1")
        return "no event has followed" in worker.log

    worker = start_worker(shop.settings(feed_watch={"timeout": "2s"}))
    keys = product_keys(shop.cache())
    wait_until(change_unlogged, "the report", interval=0.2)
    worker.stop()
    assert present(shop.client, keys) == keys
    worker.start()
    wait_gone(shop.client, keys)


def test_a_gap_is_swept_with_the_types_that_it_may_have_brought(shop, server, proxy, start_worker):
    link = proxy(server.port)
    worker = start_worker(shop.settings(url=shop.database.url_for(port=link.port)))
    shop.expect_exact(worker)
    link.cut()
    shop.database.execute("ALTER TABLE products MODIFY id CHAR(36)", "INSERT INTO products VALUES ('abc', 1, '')")
    fill(shop.client, ["product:abc"])
    purge(server)
    link.restore()
    wait_gone(shop.client, ["product:abc", DECOY])
