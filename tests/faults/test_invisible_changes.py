"""An event can arrive before its change can be read. The key's last delete comes after that."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import Debezium, SqlServer, default_flavor, quickest_flavor, sql_flavors
from stack.sql_proxy import SqlProxy
from support import debezium_event, refresh, wait_until
from support.binlog import binlog_config, wait_done
from support.cache_aside import CacheAside
from support.invalidation import RULES, Shop, fill, product_keys, wait_gone
from support.slow_commits import prepared_xa, set_semi_sync, stalled_commit
from support.torture import torture_seconds, torture_seed
from support.upkeep import bloom, create_products

SERVERS = [(flavor, []) for flavor in sql_flavors()]
SERVERS += [(flavor, ["--gtid-mode=OFF"]) for flavor in sql_flavors() if flavor != "mariadb"]
every_server = pytest.mark.parametrize(
    ("server", "arguments"), SERVERS, ids=[" ".join([name, *more]) for name, more in SERVERS]
)


def raise_price(number):
    return f"UPDATE products SET price = price + 1 WHERE id = {number}"


def deletes(worker, which):
    return worker.metric("invalidate_keys_sent_total", **{"pass": which})


def problems(worker):
    return [problem["message"] for problem in worker.status()["problems"] if problem["kind"] == "change_not_visible"]


class Site:
    """A private primary, an account that may only read the products, and a reader that fills the cache."""

    def __init__(self, kafka, redis, primary, rows=3):
        self.shop, self.redis, self.primary = Shop(kafka), redis, primary
        self.database = primary.database("shop")
        create_products(self.database, rows)
        self.account = self.database.account()
        self.database.execute(f"GRANT SELECT ON products TO {self.account}")

    def config(self, **settings):
        mysql = {"url": self.database.url_for(user=self.account)}
        return self.shop.config(self.redis, **settings) | {"mysql": mysql}

    def refill_after_both_deletes(self, worker, number):
        before = deletes(worker, "second")
        self.shop.change([number])
        wait_until(lambda: deletes(worker, "second") > before, "the second delete")
        self.read(number)

    def price(self, number):
        return str(self.database.value("SELECT price FROM products WHERE id = %s", number))

    def read(self, number):
        self.redis.client.set(f"product:{number}", self.price(number), nx=True)
        return self.redis.client.get(f"product:{number}")

    def assert_fresh(self, number):
        self.shop.wait_done()
        assert self.read(number) == self.price(number) != str(number)


@pytest.fixture
def site(kafka, redis, start):
    return Site(kafka, redis, start(SqlServer, flavor=quickest_flavor()))


@every_server
def test_a_value_read_during_a_slow_commit_is_deleted(kafka, redis, start, start_worker, server, arguments):
    site = Site(kafka, redis, start(SqlServer, flavor=server, arguments=arguments))
    worker = start_worker(site.config(second_delete_after="50ms"))
    assert "MySQL shows when a change can be read" in worker.run("check", expect=None).stdout

    for number, slow_commit in enumerate((stalled_commit, prepared_xa), 1):
        with slow_commit(site.database, raise_price(number)):
            site.refill_after_both_deletes(worker, number)
            assert site.shop.lag() == 1
        site.assert_fresh(number)

    if server != "mariadb" and not arguments:
        assert "Grant XA_RECOVER_ADMIN" in worker.run("check", expect=None).stdout
        site.database.execute(*worker.run("setup-sql").stdout.split(";\n")[:-1])
        assert "XA_RECOVER_ADMIN" not in worker.run("check", expect=None).stdout
        with prepared_xa(site.database, raise_price(3)):
            site.refill_after_both_deletes(worker, 3)
        site.assert_fresh(3)


def test_an_abandoned_xa_transaction_is_named_and_holds_up_no_other_key(site, start_worker):
    worker = start_worker(site.config(max_replica_wait="3s"))
    with prepared_xa(site.database, raise_price(3)) as xid:
        with prepared_xa(site.database, raise_price(1)):
            site.refill_after_both_deletes(worker, 1)
            assert "XA transaction 'order-" in wait_until(lambda: problems(worker), "the problem")[0]

            with stalled_commit(site.database, raise_price(2)):
                site.refill_after_both_deletes(worker, 2)
            wait_until(lambda: site.read(2) == "3", "the other key's last delete")
            wait_until(lambda: worker.status()["invalidate"]["redos_pending"] == 0, "the redo to end")
            site.refill_after_both_deletes(worker, 3)
            wait_until(lambda: worker.status()["invalidate"]["buffer_bytes"] == 0, "the debts to take no memory")
            assert site.read(1) == "1"
        wait_until(lambda: xid in problems(worker)[0], "the remaining transaction to be named")
        assert site.shop.lag() == 3

    site.assert_fresh(1)
    site.assert_fresh(3)
    assert problems(worker) == []


def test_an_open_xa_transaction_holds_up_no_refresh_and_its_own_key_is_mended_at_its_end(site, redis, start_worker):
    worker = start_worker(refresh.config(site.database, redis) | site.config())
    with prepared_xa(site.database, raise_price(1)):
        site.database.execute(raise_price(2))
        site.shop.change([1, 2])
        wait_until(lambda: redis.client.mget("product:1", "product:2") == ["1", "3"], "the refreshes")
        assert (problems(worker), site.shop.lag()) == ([], 2)
    site.assert_fresh(1)


@pytest.mark.parametrize(("server", "has_topics"), [(quickest_flavor(), True), *((f, False) for f in sql_flavors())])
def test_the_binlog_waits_for_no_prepared_xa_transaction_but_for_its_commit(
    kafka, redis, start, start_worker, server, has_topics
):
    site = Site(kafka, redis, start(SqlServer, flavor=server))
    config = binlog_config(site.database, redis, RULES)
    worker = start_worker(config | site.shop.config(redis, **config["invalidate"]) if has_topics else config)
    wait_done(worker, site.database)

    with site.database.connect() as connection, connection.cursor() as cursor:
        for step in ("XA START 'a'", raise_price(1), "XA END 'a'", "XA PREPARE 'a'"):
            cursor.execute(step)
        site.database.execute(raise_price(2))
        wait_done(worker, site.database, timeout=20)

        before = deletes(worker, "second")
        with stalled_commit(site.database, "XA COMMIT 'a'", cursor.execute):
            wait_until(lambda: deletes(worker, "second") > before, "the second delete")
            assert site.read(1) == "1"
    wait_done(worker, site.database)
    assert site.read(1) == "2"


def test_a_key_with_no_delay_is_deleted_after_the_commit_even_across_a_restart(site, start_worker):
    worker = start_worker(site.config(second_delete_after=0))
    with prepared_xa(site.database, raise_price(1)):
        site.shop.change([1])
        wait_until(lambda: deletes(worker, "first"), "the first delete")
        worker.restart()
        wait_until(lambda: deletes(worker, "first"), "the first delete again")
        assert site.read(1) == "1"
    site.assert_fresh(1)


def test_a_refresh_a_replay_and_a_bloom_build_wait_for_the_change(site, kafka, redis, start_worker):
    settings = refresh.config(site.database, redis) | site.config(max_replica_wait="1s")
    worker = start_worker(settings)
    site.database.execute("DELETE FROM products WHERE id = 2")
    with prepared_xa(site.database, "INSERT INTO products (id) VALUES (2)"):
        kafka.produce(site.shop.changes, debezium_event("shop.products", after={"id": 2}))
        filters = [{"name": "products", "table": "shop.products", "column": "id", "topics": [site.shop.changes]}]
        keeper = {section: settings[section] for section in ("kafka", "redis", "mysql")}
        start_worker(keeper | {"bloom": {"filters": [filters[0] | {"longest_write": "0", "max_lag": "1s"}]}})
        assert "replay again" in worker.run("replay", "--since", "1h").stderr
    absent = wait_until(lambda: bloom(redis.client, "check", [2, *range(-20, 0)]), "the filter to be trusted")
    assert 2 not in absent
    site.shop.wait_done()

    with stalled_commit(site.database, raise_price(1)):
        before = deletes(worker, "second")
        site.shop.change([1])
        wait_until(lambda: deletes(worker, "second") > before, "the second delete")
        assert not redis.client.exists("product:1")
    wait_until(lambda: redis.client.get("product:1") == "2", "the refresh")


def test_a_stopped_replica_is_waited_for_after_a_late_acknowledgement(kafka, redis, start, start_worker):
    primary, replica = (start(SqlServer, flavor=default_flavor()) for _ in range(2))
    replica.replicate_from(primary)
    site = Site(kafka, redis, primary)
    config = site.config(replicas=[f"127.0.0.1:{replica.port}"], second_delete_after="50ms")
    worker = start_worker(config | {"mysql": {"url": site.database.url}})
    set_semi_sync(primary, None)
    site.shop.change([3])
    site.shop.wait_done()

    replica.execute("STOP REPLICA SQL_THREAD")
    with stalled_commit(site.database, raise_price(1)):
        site.refill_after_both_deletes(worker, 1)
    worker.wait_metric("invalidate_replica_wait_seconds", 3)
    assert (site.read(1), site.shop.lag()) == ("1", 1)
    replica.execute("START REPLICA SQL_THREAD")
    site.assert_fresh(1)


def test_a_late_replica_is_waited_for_until_it_has_a_long_xa_transaction_s_commit(kafka, redis, start, start_worker):
    primary, replica = (start(SqlServer, flavor="mariadb") for _ in range(2))
    replica.replicate_from(primary)
    site = Site(kafka, redis, primary)
    config = site.config(replicas=[f"127.0.0.1:{replica.port}"], max_replica_wait="1s")
    worker = start_worker(config | {"mysql": {"url": site.database.url}})
    site.shop.change([3])
    site.shop.wait_done()

    replica.execute("STOP REPLICA")
    with prepared_xa(site.database, raise_price(1)):
        site.refill_after_both_deletes(worker, 1)
        worker.wait_metric("invalidate_replica_wait_seconds", 3)
        before_commit = site.database.value("SELECT @@gtid_binlog_pos")
    wait_until(lambda: not problems(worker), "the commit to be seen")
    replica.execute(f"START REPLICA UNTIL master_gtid_pos = '{before_commit}'")
    wait_until(lambda: replica.query("XA RECOVER"), "the replica to prepare it")
    worker.wait_rise("invalidate_replica_wait_seconds", 2)
    assert site.shop.lag() == 1

    redis.client.set("product:1", "1")
    replica.execute("STOP REPLICA", "START REPLICA")
    site.assert_fresh(1)


def test_an_xa_transaction_that_may_not_be_listed_is_waited_for_across_a_restart(kafka, redis, start, start_worker):
    site = Site(kafka, redis, start(SqlServer, flavor=default_flavor()))
    worker = start_worker(site.config())
    site.database.execute("XA START 'a'", raise_price(1), "XA END 'a'", "XA PREPARE 'a'")
    site.refill_after_both_deletes(worker, 1)
    if site.primary.flavor != "mariadb":
        worker.wait_log("Grant XA_RECOVER_ADMIN")

    site.primary.kill()
    worker.wait_log("invalidate.visibility: mysql at .* is down")
    site.primary.start()
    worker.wait_log("invalidate.visibility: mysql at .* is down[^$]*invalidate.visibility: mysql at .* is up")
    worker.wait_rise("invalidate_replica_wait_seconds", 2)
    assert site.read(1) == "1"
    site.database.execute("XA COMMIT 'a'")
    site.assert_fresh(1)


def test_status_and_check_say_what_the_worker_cannot_see(kafka, redis, start, start_worker):
    site = Site(kafka, redis, start(SqlServer, flavor=default_flavor()))
    worker = start_worker(site.config())

    def assert_reported(limit):
        def is_shown():
            site.shop.change([1])
            return limit in worker.run("status", expect=None).stdout

        wait_until(is_shown, f"status to say: {limit}", interval=0.3)
        assert limit in worker.run("check", expect=None).stdout
        assert not problems(worker)

    if site.primary.flavor != "mariadb":
        assert_reported("prepared before MySQL last started")
    site.database.execute("SET GLOBAL read_only = ON")
    worker.restart()
    assert_reported("MySQL is read-only")


def test_a_sweep_is_made_again_once_its_change_can_be_read(site, start_worker):
    worker = start_worker(site.config(allowed_prefixes=["product:"], prefix_index=0))
    with stalled_commit(site.database, raise_price(1)):
        site.shop.send({"prefixes": ["product:"]})
        worker.wait_metric("invalidate_sweep_passes_total", 2, result="complete")
        assert (site.read(1), site.shop.lag()) == ("1", 1)
    site.assert_fresh(1)


def test_a_change_from_another_server_is_reported(kafka, mysql, redis, start_worker):
    create_products(mysql, 1)
    shop, own_id = Shop(kafka), mysql.value("SELECT @@server_id")
    worker = start_worker(shop.config(redis) | {"mysql": {"url": mysql.url}})
    for server_id in (own_id, own_id + 1, own_id + 2):
        kafka.produce(shop.changes, debezium_event("shop.products", after={"id": 1}, server_id=server_id))
        shop.wait_done()
    assert worker.log_since_start.count("a change came from server_id") == 1
    assert f"came from server_id {own_id + 1}," in worker.log_since_start
    assert f"come from server_id {own_id + 2}," in worker.run("status", expect=None).stdout
    assert f"came from server_id {own_id + 2}," in worker.run("check", expect=None).stdout


def test_with_mysql_away_both_deletes_go_on_and_a_last_one_follows(kafka, mysql, redis, proxy, start_worker):
    shop, link, keys = Shop(kafka), proxy(mysql.port), product_keys(range(4000))
    rules = [{"table": "shop.products", "keys": ["product:{id}"], "columns": {"id": "bigint"}}]
    config = shop.config(redis, rules=rules, buffer="64KB", second_delete_after="10ms")
    worker = start_worker(config | {"mysql": {"url": mysql.url_for(port=link.port)}})
    link.cut()
    fill(redis.client, keys)

    shop.change(range(4000))

    wait_gone(redis.client, keys)
    wait_until(lambda: deletes(worker, "second") == 4000, "the second deletes")
    worker.wait_log("invalidate.visibility: mysql at .* is down")
    assert shop.lag() == 4000
    fill(redis.client, keys)
    link.restore()
    shop.wait_done()
    assert not redis.client.keys("product:*")


def test_the_queries_follow_the_time_and_not_the_messages(site, start_worker):
    def looks():
        return int(site.primary.query("SHOW GLOBAL STATUS LIKE 'Com_show_status'")[0][1])

    start_worker(site.config())
    began, before = time.monotonic(), looks()
    site.shop.change(range(5000))
    site.shop.wait_done()
    after = looks()
    assert after - before <= 10 + 10 * (time.monotonic() - began)


class NoStatus(SqlProxy):
    def handle(self, session, sql):
        if b"SHOW GLOBAL STATUS" in sql:
            session.refuse(1227, b"Access denied")
        else:
            session.forward(sql)


@pytest.mark.soak
def test_torture_a_server_that_hides_commits_gets_a_last_delete_after_the_semi_sync_timeout(site, start, start_worker):
    replica = start(SqlServer, flavor=site.primary.flavor, arguments=["--read-only"])
    replica.database("shop")
    with NoStatus(site.primary.port) as link:
        for number, port in enumerate((replica.port, link.port), 1):
            worker = start_worker(site.config() | {"mysql": {"url": site.database.url_for(port=port)}})
            assert "can't tell when a commit finishes" in worker.run("check", expect=None).stdout
            with stalled_commit(site.database, raise_price(number)):
                site.refill_after_both_deletes(worker, number)
            site.assert_fresh(number)
            worker.wait_log("can't tell when a commit finishes")
            worker.stop()


class SlowlyCommitting(CacheAside):
    """Debezium sends the events. Three writers at a time change a row each."""

    def _write(self):
        chance = random.Random(self._seed)
        with ThreadPoolExecutor(3) as writers:
            while not self._stopping.wait(0.1) and self.changed + 3 < self.rows:
                kind = chance.choice(["plain"] * 6 + ["semi-sync", "COMMIT", "ROLLBACK", "both"])
                seconds = chance.uniform(1.5, 4)
                set_semi_sync(self._primary, int(seconds * 1000) if kind in ("semi-sync", "both") else None)
                rows = range(self.changed + 1, self.changed + 4)
                for done in [writers.submit(self._change, row, kind, seconds) for row in rows]:
                    done.result()
                self.changed = rows[-1]

    def _change(self, row, kind, seconds):
        if kind in ("plain", "semi-sync"):
            self._primary.execute(raise_price(row))
            return
        with prepared_xa(self._primary, raise_price(row), "ROLLBACK" if kind == "ROLLBACK" else "COMMIT"):
            time.sleep(seconds)
            if kind == "both" and row % 3 == 0:  # the XA COMMIT stalls too
                set_semi_sync(self._primary, 2000)


@pytest.mark.soak
@pytest.mark.timeout(0)
@every_server
def test_torture_slow_commits_with_debezium(kafka, redis, start, start_worker, server, arguments):
    seed, seconds = torture_seed(), torture_seconds(60)
    rows = 30 * seconds
    site = Site(kafka, redis, start(SqlServer, flavor=server, arguments=arguments), rows)
    site.database.execute("INSERT INTO products (id, price) VALUES (0, 0)")
    set_semi_sync(site.primary, None)
    topic = start(Debezium, kafka=kafka, database=site.database).topic("products")
    kafka.create_topic(topic, 2)
    workers = [start_worker(site.config(change_topics=[topic], second_delete_after="1s")) for _ in range(2)]

    with SlowlyCommitting(site.shop, site.database, site.database, redis.connect, seed, rows) as application:
        time.sleep(seconds / 2)
        workers[0].kill()
        workers[0].start(wait=False)
        time.sleep(seconds / 2)

    wait_until(lambda: sum(kafka.end_offsets(topic).values()) >= application.changed, "Debezium to catch up")
    kafka.wait_committed("invalidate", topic)
    assert application.stale_keys() == []
    assert application.fills > 100
    assert sum(worker.metric("invalidate_primary_overdue_total") for worker in workers) > 0
