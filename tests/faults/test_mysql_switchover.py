"""The primary changes while the worker, whose account has SUPER, is connected through an address that moves."""

import json

import pytest

from stack import Database, SqlServer, quickest_flavor
from stack.sql_proxy import SqlProxy
from support import debezium_event, wait_until
from support.invalidation import Shop, wait_gone
from support.joined_shop import JoinedShop
from support.upkeep import PRODUCT_RULE, create_products
from support.writes import Tally

STREAM = "writes"


class Pair:
    """A primary and its replica. `link` is the address in the worker's URL, and leads to the primary at first."""

    def __init__(self, start, proxy, flavor, **options):
        self.old, self.new = (start(SqlServer, flavor=flavor, **options) for _ in range(2))
        self.new.replicate_from(self.old)
        self.new.execute("SET GLOBAL read_only = 1")
        self.on_old = self.old.database("shop")
        self.on_new = Database(self.new, "shop")
        self.link = proxy(self.old.port)
        self.mysql = {"url": self.on_old.url_for(port=self.link.port)}

    def demote(self):
        self.old.execute("SET GLOBAL read_only = 1")

    def wait_replicated(self):
        position = "SELECT @@gtid_binlog_pos" if self.old.flavor == "mariadb" else "SELECT @@global.gtid_executed"
        wait_until(lambda: self.new.value(position) == self.old.value(position), "the replica to catch up")

    def promote(self):
        """Connections that are open stay with the old primary, as when a DNS name changes."""
        self.wait_replicated()
        self.new.execute("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0")
        self.link.target_port = self.new.port


@pytest.fixture
def pair(start, proxy):
    return Pair(start, proxy, quickest_flavor())


def write_config(pair, tally, redis):
    return tally.config(port=pair.link.port, redis={"url": redis.url}, streams=[STREAM])


def refresh_config(pair, redis, **rule):
    return {"redis": {"url": redis.url}, "mysql": pair.mysql, "refresh": {"rules": [PRODUCT_RULE | rule]}}


def test_writes_wait_for_the_new_primary(start, proxy, flavor, redis, start_worker):
    pair = Pair(start, proxy, flavor)
    tally = Tally(pair.on_old)
    worker = start_worker(write_config(pair, tally, redis))
    tally.append(redis.client, STREAM, 20)
    tally.wait_exact()
    at_demotion = tally.progress()

    pair.demote()
    tally.append(redis.client, STREAM, 30)

    wait_until(lambda: "read-only" in worker.log or tally.progress() != at_demotion, "the worker to notice, or write")
    assert tally.progress() == at_demotion
    assert worker.metric("server_up", kind="mysql") == 0
    pair.promote()
    tally.database = pair.on_new
    tally.wait_exact()
    assert pair.on_old.value("SELECT COUNT(*) FROM journal") == at_demotion[0]


def test_a_flush_under_way_does_not_commit_on_a_demoted_primary(pair, redis, request, start_worker):
    pair.link = SqlProxy(pair.old.port)
    request.addfinalizer(pair.link.close)
    tally = Tally(pair.on_old)
    worker = start_worker(write_config(pair, tally, redis))
    tally.append(redis.client, STREAM, 2)
    tally.wait_exact()
    at_demotion = tally.progress()
    demoted = pair.link.before(b"VALUES(position)", lambda _: pair.demote())

    tally.append(redis.client, STREAM, 30)

    assert demoted.wait(60)
    wait_until(lambda: "read-only" in worker.log or tally.progress() != at_demotion, "the worker to notice, or write")
    assert tally.progress() == at_demotion


def test_writes_follow_the_address_though_the_old_primary_stays_writable(pair, redis, start_worker):
    tally = Tally(pair.on_old)
    worker = start_worker(write_config(pair, tally, redis))
    tally.append(redis.client, STREAM, 20)
    tally.wait_exact()

    pair.promote()
    tally.append(redis.client, STREAM, 30)

    tally.database = pair.on_new
    tally.wait_exact()
    assert "leads to another primary" in worker.log


def test_a_moved_address_is_noticed_soon_after_a_password_was_rotated(pair, redis, tmp_path, start_worker):
    """Between the change on the server and that of the file, the login that follows the address is refused."""
    create_products(pair.on_old, 1)
    account, file = pair.on_old.account("first-secret"), tmp_path / "password"
    pair.on_old.execute(f"GRANT ALL ON shop.* TO {account}")
    file.write_text("first-secret")
    mysql = {"url": f"mysql://{account}@127.0.0.1:{pair.link.port}/shop", "password_file": file}
    worker = start_worker(refresh_config(pair, redis, every="200ms") | {"mysql": mysql})
    wait_until(lambda: redis.client.exists("product:1"), "a first refresh")
    pair.on_old.execute(f"ALTER USER {account} IDENTIFIED BY 'second-secret'")
    worker.wait_log("refuses new logins")
    worker.wait_rise("refresh_keys_total", 10)
    assert worker.log.count("refuses new logins") == 1, "many refused logins can lock an account"
    file.write_text("second-secret")

    pair.promote()
    pair.on_new.execute("UPDATE products SET price = 99")

    wait_until(lambda: redis.client.get("product:1") == "99", "the new primary's row", timeout=30)


def test_a_running_audit_compares_with_the_new_primary(pair, redis, start_worker):
    create_products(pair.on_old, 1)
    redis.client.set("product:1", 1)
    worker = start_worker(refresh_config(pair, redis) | {"audit": {"every": "1s", "grace": "0"}})
    wait_until(lambda: "cachewarden_audit_stale_ratio{" in worker.get("/metrics")[1], "a first audit")
    assert worker.metric("audit_stale_ratio") == 0

    pair.demote()
    pair.promote()
    pair.on_new.execute("UPDATE products SET price = 99")

    wait_until(lambda: worker.metric("audit_stale_ratio") == 1, "the old value to count as stale", timeout=30)


def test_a_lookup_asks_the_new_primary_though_the_old_one_still_answers(pair, shop, redis, start_worker):
    joined = JoinedShop(pair.on_old)
    start_worker(shop.config(redis, rules=[joined.rules[2]]) | {"mysql": pair.mysql})
    change = debezium_event("shop.sku_prices", None, {"sku_id": 1001})
    shop.kafka.produce(shop.changes, change)
    shop.wait_done()

    pair.promote()
    pair.on_new.execute("UPDATE skus SET product_id = 2 WHERE id = 1001")
    redis.client.set("detail::2", "stale")
    shop.kafka.produce(shop.changes, change)

    shop.wait_done()
    assert not redis.client.exists("detail::2")


def test_a_primary_that_falls_silent_under_tls_is_left(start, proxy, certificates, redis, start_worker):
    pair = Pair(start, proxy, quickest_flavor(), tls=certificates)
    tally = Tally(pair.on_old)
    worker = start_worker(write_config(pair, tally, redis) | {"mysql": pair.mysql | {"timeout": "4s"}})
    with pair.on_old.connect(autocommit=False) as rival:
        rival.cursor().execute("INSERT INTO counters VALUES (0, 0, 0)")
        tally.append(redis.client, STREAM, 20)
        worker.wait_metric("flush_retries_total", 1, cause="conflict")  # a slow answer is still an answer
    tally.wait_exact()

    pair.promote()
    pair.old.freeze()
    tally.append(redis.client, STREAM, 30)

    tally.database = pair.on_new
    tally.wait_exact()


@pytest.mark.parametrize("is_demoted", [True, False], ids=["read-only", "still writable"])
def test_a_refresh_leaves_no_row_of_the_old_primary_in_the_cache(pair, kafka, redis, start_worker, is_demoted):
    create_products(pair.on_old, 3)
    shop = Shop(kafka)
    start_worker(shop.config(redis, second_delete_after="1s") | refresh_config(pair, redis))
    shop.change([2])
    wait_until(lambda: redis.client.get("product:2") == "2", "a reload")

    if is_demoted:
        pair.demote()
    pair.promote()
    pair.on_new.execute("UPDATE products SET price = 99")
    shop.change([1])
    if not is_demoted:  # it is the second delete that puts this right
        shop.wait_done()

    assert wait_until(lambda: redis.client.mget("product:1")[0], "a reload") == "99"


def test_commands_that_need_the_primary_refuse_a_replica(pair, kafka, redis, start_worker, cachewarden):
    tally = Tally(pair.on_old)
    create_products(pair.on_old, 3)
    config = write_config(pair, tally, redis) | refresh_config(pair, redis)
    worker = start_worker(config)
    redis.client.xadd(STREAM, {"write": json.dumps({"op": "update", "table": "counters", "key": {"lane": 1}})})
    worker.wait_metric("writes_flushed_total", 1)
    worker.stop()
    pair.wait_replicated()
    pair.link.target_port = pair.new.port
    redis.client.flushall()
    redis.client.set("cold:1", "only here")
    bloom = {"filters": [{"name": "products", "table": "shop.products", "column": "id", "topics": [kafka.topic()]}]}

    for command in (
        ["warm"],
        ["audit"],
        ["archive", "--prefix", "cold:", "--idle", "1s"],
        ["checkpoint", "set", f"stream:{STREAM}", "9999999999999-0"],
        ["dead-letters", "retry", "--table", "counters"],
        ["dead-letters", "drop", "--table", "counters"],
    ):
        assert "read-only" in cachewarden(*command, config=config, expect=1).stderr, command
    told = cachewarden("check", config=config | {"kafka": kafka.settings(), "bloom": bloom}, expect=1).stdout

    assert "refresh cannot use a read-only" in told and "bloom cannot use a read-only" in told
    assert redis.client.keys() == ["cold:1"]
    pair.wait_replicated()  # it has made no transaction of its own
    assert len(cachewarden("dead-letters", "list", "--json", config=config).json_lines()) == 1
    assert STREAM in cachewarden("checkpoint", "list", config=config).stdout


def test_a_server_whose_innodb_is_read_only_is_left(pair, redis, start_worker, cachewarden):
    tally = Tally(pair.on_old)
    config = write_config(pair, tally, redis)
    worker = start_worker(config)
    tally.append(redis.client, STREAM, 20)
    tally.wait_exact()
    pair.wait_replicated()
    pair.old.stop()
    pair.old.arguments.append("--innodb-read-only")
    pair.old.start()
    tally.append(redis.client, STREAM, 30)

    assert "read-only" in cachewarden("check", config=config, expect=1).stdout
    wait_until(lambda: "read-only" in json.dumps(worker.status()), "the worker to notice")
    pair.new.execute("STOP REPLICA", "SET GLOBAL read_only = 0")
    pair.link.target_port = pair.new.port
    tally.database = pair.on_new
    tally.wait_exact()


def test_column_types_come_from_a_replica_or_from_the_new_primary(pair, kafka, redis, start_worker):
    pair.on_old.execute(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, v INT(4) ZEROFILL)" for name in "ab"))
    pair.wait_replicated()
    shop = Shop(kafka)
    config = shop.config(redis, rules=[{"table": "shop.*", "keys": ["v:{v}"]}])

    def assert_read_by_type(table):
        """Only its type shows that a number is padded."""
        redis.client.set("v:0042", "stale")
        kafka.produce(shop.changes, debezium_event(f"shop.{table}", None, {"id": 1, "v": 42}))
        shop.wait_done()
        assert not redis.client.exists("v:0042")

    worker = start_worker(config | {"mysql": {"url": pair.on_new.url}})
    assert_read_by_type("a")
    worker.stop()

    start_worker(config | {"mysql": pair.mysql})
    assert_read_by_type("b")
    pair.demote()
    pair.promote()
    pair.on_new.execute("CREATE TABLE d (id INT PRIMARY KEY, v INT(4) ZEROFILL)")
    assert_read_by_type("d")


def test_the_replica_gate_follows_a_switchover(pair, kafka, redis, start_worker):
    """Both servers are listed, as each may be a replica."""
    create_products(pair.on_old, 3)
    shop = Shop(kafka)
    replicas = [f"127.0.0.1:{server.port}" for server in (pair.old, pair.new)]
    worker = start_worker(shop.config(redis, replicas=replicas, max_replica_wait="5m") | {"mysql": pair.mysql})
    shop.change([1])
    shop.wait_done()

    pair.demote()
    pair.promote()
    pair.on_new.execute("UPDATE products SET price = 99")
    redis.client.set("product:1", "stale")
    shop.change([1])
    wait_gone(redis.client, ["product:1"])
    redis.client.set("product:1", "from the old primary")

    def waits_or_has_committed():
        return worker.metric("invalidate_replica_wait_seconds") >= 2 or shop.lag() == 0

    wait_until(waits_or_has_committed, "the second delete to wait")
    assert redis.client.exists("product:1")
    if pair.old.flavor == "mariadb":
        pair.old.execute("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos")
    pair.old.replicate_from(pair.new)
    shop.wait_done()
    assert not redis.client.exists("product:1")


def test_a_listed_replica_that_was_promoted_holds_nothing_up(pair, kafka, redis, start_worker):
    create_products(pair.on_old, 3)
    shop = Shop(kafka)
    start_worker(shop.config(redis, replicas=[f"127.0.0.1:{pair.new.port}"]) | {"mysql": pair.mysql})

    pair.promote()
    pair.old.kill()
    pair.on_new.execute("UPDATE products SET price = 99")
    shop.change([1])

    shop.wait_done()
