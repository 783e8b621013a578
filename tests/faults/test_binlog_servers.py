"""The server whose binlog is read restarts, crashes, loses its files, is replaced or refuses."""

from contextlib import contextmanager

import pytest

from stack import Database, SqlServer, quickest_flavor, sql_flavors
from support import wait_until
from support.binlog import binlog_end, wait_done
from support.binlog_faults import DECOY, DecoyShop, binlog_status, purge, wait_replicated, wait_state
from support.feed_watch import let_seconds_turn
from support.invalidation import fill, present, product_keys, wait_gone
from support.problems import wait_no_problem, wait_problem
from support.slow_commits import stalled_commit

DURABLE = "SET GLOBAL sync_binlog = 1, GLOBAL innodb_flush_log_at_trx_commit = 1"
# `make test` has the flavor that starts quickly, and `make torture` the others.
FLAVORS = [
    flavor if flavor == quickest_flavor() else pytest.param(flavor, marks=pytest.mark.soak, id=f"test_torture_{flavor}")
    for flavor in sql_flavors()
]


@pytest.fixture(scope="module", params=FLAVORS)
def server(request, tmp_path_factory, certificates):
    with SqlServer(tmp_path_factory.mktemp("sql"), flavor=request.param, tls=certificates) as server:
        yield server


@pytest.fixture
def shop(server, redis):
    return DecoyShop(server.database(), redis)


def test_a_restart_and_a_cut_link_lose_nothing(shop, server, proxy, start_worker):
    link = proxy(server.port)
    worker = start_worker(shop.settings(url=shop.database.url_for(port=link.port)))
    shop.expect_exact(worker)
    link.cut()
    keys = shop.make_stale()
    server.stop()
    server.start()
    keys += shop.make_stale()
    wait_problem(worker, "binlog_unreadable")
    link.restore()
    shop.expect_exact(worker, keys)
    wait_no_problem(worker)


@pytest.mark.soak
def test_torture_a_standby_has_watched_the_restart_too(shop, server, start_worker):
    reader, standby = start_worker(shop.settings()), start_worker(shop.settings())
    shop.expect_exact(reader)
    server.stop()
    reader.kill()
    server.start()
    shop.expect_exact(standby)


def test_a_crash_is_a_gap(shop, server, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    server.restart()
    shop.expect_gap(worker, "MySQL crashed")


def test_a_restore_that_loses_only_unread_commits(shop, server, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    server.execute(DURABLE)
    snapshot = server.snapshot()
    keys = shop.make_stale()
    server.restore(snapshot)
    server.execute(DURABLE)  # with these, a mere crash would have lost nothing
    shop.expect_gap(worker.start(), "restored", keys)


def test_a_purge_is_a_gap_only_if_it_takes_unread_changes(shop, server, start_worker):
    worker = start_worker(shop.settings())
    purge(server)
    shop.expect_exact(worker)
    worker.stop()
    keys = shop.make_stale()
    purge(server)
    shop.expect_gap(worker.start(), "purge", keys)


@pytest.mark.soak
def test_torture_a_sweep_that_is_owed_outlasts_a_crash(shop, server, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    keys = shop.make_stale()
    purge(server)
    shop.client.execute_command("ACL", "SETUSER", "default", "-scan")
    worker.start()
    wait_until(lambda: " sweep" in "".join(shop.client.hvals("cachewarden:binlog")), "the debt to be stored")
    worker.kill()
    shop.client.execute_command("ACL", "SETUSER", "default", "+scan")
    assert present(shop.client, keys) == keys
    worker.start()
    wait_gone(shop.client, keys)


@pytest.mark.soak
def test_torture_a_restored_server_that_commits_past_the_old_position(shop, server, start_worker):
    worker = start_worker(shop.settings())
    snapshot = server.snapshot()
    shop.expect_exact(worker)
    worker.stop()
    reached = binlog_end(server)
    server.restore(snapshot)
    keys = shop.make_stale(20)
    assert binlog_end(server) > reached
    shop.expect_gap(worker.start(), "restore", keys)


@pytest.mark.soak
def test_torture_a_binlog_that_was_reset_and_is_as_long_again(shop, server, start_worker):
    reset = "RESET BINARY LOGS AND GTIDS" if server.flavor == "mysql" else "RESET MASTER"
    server.execute(reset)
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    reached = binlog_end(server)
    server.execute(reset)
    keys = shop.make_stale(10)
    assert binlog_end(server) > reached
    shop.expect_gap(worker.start(), "not the one that was read", keys)


@pytest.mark.parametrize("is_last_file", [True, False], ids=["last", "earlier"])
@pytest.mark.soak
def test_torture_a_damaged_file(shop, server, start_worker, is_last_file):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    name, size = server.query("SHOW BINARY LOGS")[-1][:2]
    keys = shop.make_stale(10)
    if not is_last_file:
        server.execute("FLUSH BINARY LOGS")
    with (server.directory / "data" / name).open("r+b") as file:
        file.seek(size + 300)
        file.write(b"\xa5" * 400)
    try:
        shop.expect_gap(worker.start(), "can't be read", keys)
    finally:
        purge(server)


@pytest.mark.soak
def test_torture_promotions_behind_a_proxy(redis, start, flavor, proxy, start_worker):
    old, new = (start(SqlServer, flavor=flavor) for _ in range(2))
    new.replicate_from(old)
    new.execute("SET GLOBAL read_only = 1")
    shop, link = DecoyShop(old.database(), redis), proxy(old.port)
    worker = start_worker(shop.settings(url=shop.database.url_for(port=link.port)))
    shop.expect_exact(worker)
    wait_replicated(new, old)
    assert "same server_" not in old.log + new.log  # as when a replica is thrown off

    # The old primary is never told, and its connections stay open.
    new.execute("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0")
    link.target_port = new.port
    shop.database = Database(new, shop.database.name)
    shop.expect_gap(worker, "failover", shop.make_stale())

    # The way back loses commits too, though the old position is still in that server's binlog.
    worker.stop()
    link.target_port = old.port
    shop.database = Database(old, shop.database.name)
    shop.expect_gap(worker.start(), "failover")

    link.target_port = new.port
    shop.database = Database(new, shop.database.name)
    wait_gone(shop.client, [DECOY])
    wait_gone(shop.client, shop.make_stale())


def test_tls(shop, server, certificates, start_worker):
    user = shop.database.account()
    server.execute(
        f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}", f"ALTER USER {user} REQUIRE SSL"
    )
    config = shop.settings(url=shop.database.url_for(user=user))
    config["mysql"]["tls"] = {"mode": "verify_identity", "ca_file": str(certificates.ca)}
    shop.expect_exact(start_worker(config))


@pytest.mark.parametrize("missing", ["REPLICATION SLAVE", "REPLICATION CLIENT"])
def test_a_missing_grant_is_a_problem_until_it_is_given(shop, server, start_worker, missing):
    user = shop.database.account()
    server.execute(
        f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}", f"REVOKE {missing} ON *.* FROM {user}"
    )
    worker = start_worker(shop.settings(url=shop.database.url_for(user=user)), wait=False).wait_healthy()
    wait_problem(worker, "binlog_unreadable", cause="denied")
    assert binlog_status(worker)["state"] == "unreadable"
    server.execute(f"GRANT {missing} ON *.* TO {user}")
    wait_state(worker, "reading")
    shop.expect_exact(worker)
    wait_no_problem(worker)


def test_a_restart_before_the_first_start_is_no_gap(shop, server, start_worker):
    shop.database.execute("CREATE TABLE memo (id INT) ENGINE = MEMORY", "INSERT INTO memo VALUES (1)")
    purge(server)
    keys = shop.make_stale()
    server.stop()
    server.start()
    let_seconds_turn(shop.database, 2)
    worker = start_worker(shop.settings(start_from="earliest"))
    shop.database.query("SELECT * FROM memo")  # the server logs that it is empty now
    newest = server.query("SHOW BINARY LOGS")[-1][0]
    assert any("`memo`" in event[5] for event in server.query(f"SHOW BINLOG EVENTS IN '{newest}'"))
    shop.expect_exact(worker, keys)


@contextmanager
def without_binlog(server):
    server.stop()
    server.arguments.append("--skip-log-bin")
    try:
        server.start()
        yield
    finally:
        server.stop()
        server.arguments.pop()
        server.start()


def test_a_server_that_ran_without_its_binlog_while_no_worker_ran(shop, server, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    worker.stop()
    with without_binlog(server):
        keys = shop.make_stale()
        let_seconds_turn(shop.database, 1)
    shop.expect_gap(worker.start(), "without its binlog", keys)


@pytest.mark.soak
def test_torture_a_server_that_ran_without_its_binlog_out_of_reach(shop, server, proxy, start_worker):
    link = proxy(server.port)
    worker = start_worker(shop.settings(url=shop.database.url_for(port=link.port)))
    shop.expect_exact(worker)
    link.cut()
    with without_binlog(server):
        keys = shop.make_stale()
        server.execute("DO SLEEP(21)", "DO SLEEP(21)", "DO SLEEP(21)")  # longer than a plain restart
    link.restore()
    shop.expect_gap(worker, "over a minute", keys)


@pytest.mark.soak
@pytest.mark.parametrize("restarts", [False, True])
def test_torture_a_server_that_ran_without_its_binlog(restarts, shop, server, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    with without_binlog(server):
        if restarts:
            worker.stop()
            worker.start(wait=False).wait_healthy()
        wait_problem(worker, "binlog_unreadable", cause="log_bin")
        keys = shop.make_stale()
    shop.expect_gap(worker, "without its binlog", keys)


def test_a_stalled_commit_leaves_no_stale_key(shop, server, start_worker):
    worker = start_worker(shop.settings())
    shop.expect_exact(worker)
    keys = product_keys([299])
    fill(shop.client, keys)
    with stalled_commit(shop.database, "UPDATE products SET price = 7 WHERE id = 299"):
        wait_problem(worker, "deletes_overdue")
        assert shop.database.value("SELECT price FROM products WHERE id = 299") == 0
        fill(shop.client, keys)
    wait_done(worker, server)
    assert present(shop.client, [*keys, DECOY]) == [DECOY]
