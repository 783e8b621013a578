"""The commands work on a configuration that reads the binlog, without Kafka or beside it."""

import json
import re

import pytest

from stack import RedisCluster, SqlServer, free_port, wait_until
from support import debezium_event
from support.binlog import BinlogShop, binlog_config, wait_done
from support.invalidation import fill, present, wait_gone
from support.upkeep import PRODUCT_RULE

LETTERS = "cachewarden:dead-letters"


@pytest.fixture
def products(mysql):
    return BinlogShop(mysql, rows=5)


@pytest.fixture
def check(cachewarden):
    """check(config) gives the faults and warnings, a line each."""

    def run(config, levels=("fault", "warning")):
        result = cachewarden("check", "--json", config=config, expect=None)
        found = [each for each in result.json()["findings"] if each["level"] in levels]
        return "\n".join(f"{each['level']}: {each['message']} -> {each.get('advice')}" for each in found)

    return run


def test_check_names_each_missing_grant(sql, redis, check):
    shop, user = BinlogShop(sql, rows=1), sql.account()
    config = shop.config(redis, url=sql.url_for(user=user))
    sql.execute(f"GRANT SELECT (id) ON products TO {user}")
    found = check(config)
    assert re.search("fault: cannot list the binlog's files.* -> .*(REPLICATION CLIENT|BINLOG MONITOR)", found)
    assert re.search("fault: .*cannot see every column .* -> .*SELECT", found)

    sql.execute(f"GRANT SELECT ON products TO {user}", f"GRANT REPLICATION CLIENT ON *.* TO {user}")
    assert re.fullmatch("fault: .*does not send its binlog.* -> .*REPLICATION SLAVE.*", check(config))

    sql.execute(f"GRANT REPLICATION SLAVE ON *.* TO {user}")
    assert check(config) == ""


def test_a_second_account_for_the_binlog_is_checked_and_granted(products, mysql, redis, check, cachewarden):
    user = mysql.account()
    url = mysql.url_for(user=user).removesuffix(mysql.name)
    config = products.config(redis, binlog={"url": url})
    assert "cannot list the binlog's files" in check(config)
    setup = cachewarden("setup-sql", config=config).stdout.split(";\n")
    mysql.execute(*(statement for statement in setup if f"TO `{user}`" in statement))
    assert check(config) == ""


def test_check_tries_each_redis_command_and_the_state_directory(products, redis, check, tmp_path):
    for command in ("time", "hgetall", "hset", "xadd", "xdel", "xrange"):
        url = redis.add_user(f"no-{command}", "secret", "+@all", f"-{command}", "~*")
        assert re.search(rf"fault: Redis cannot keep .* -> .*\+{command} ", check(products.config({"url": url})))

    (tmp_path / "file").touch(0o700)
    for directory in ("file", "file/state"):
        found = check(products.config(redis, binlog={"state_dir": directory}))
        assert re.fullmatch("fault: cannot keep a copy of the position .*Not a directory.*state_dir", found)
    assert check(products.config(redis, binlog={"state_dir": "new/state"})) == ""
    assert not (tmp_path / "new").exists() and redis.client.keys() == []


def test_check_passes_on_a_cluster_and_on_a_full_redis(products, redis, start, check):
    assert check(products.config(start(RedisCluster, shards=2, replicas=0))) == ""
    redis.client.config_set("maxmemory", 1)
    assert check(products.config(redis)) == ""


def test_check_faults_a_json_key_only_where_the_binlog_has_no_text(sql, redis, check):
    sql.execute("CREATE TABLE notes (id INT PRIMARY KEY, body JSON)")
    found = check(binlog_config(sql, redis, [{"table": f"{sql.name}.notes", "keys": ["note:{body}"]}]))
    assert found == "" if sql.flavor == "mariadb" else re.match("fault: .*notes.body is json", found)


@pytest.mark.mariadb
def test_check_judges_the_server_s_settings(redis, start, check):
    server = start(SqlServer, flavor="mariadb", arguments=["--binlog-ignore-db=hidden", "--log-slave-updates=0"])
    shop = BinlogShop(server.database(), rows=1)
    by_slug = [shop.rules[0] | {"keys": ["slug:{slug}"]}]
    server.execute("SET GLOBAL log_bin_compress = ON, binlog_row_image = MINIMAL, binlog_row_metadata = NO_LOG")
    assert check(shop.config(redis)) == ""
    assert "with FULL" in check(shop.config(redis), levels=["note"])
    assert re.search("fault: .*products.slug.*binlog_row_image=MINIMAL", check(shop.config(redis, rules=by_slug)))
    assert "fault: rule" in (found := check(BinlogShop(server.database("hidden"), rows=1).config(redis)))
    assert "binlog-ignore-db" in found

    server.execute("SET GLOBAL binlog_format = MIXED, binlog_expire_logs_seconds = 3600, read_only = ON")
    found = check(shop.config(redis))
    assert "fault: MySQL has binlog_format=MIXED" in found and "fault: MySQL has log_slave_updates=OFF" in found
    assert "warning: MySQL keeps its binlog for only 3600 s" in found

    server.stop()
    server.arguments.append("--skip-log-bin")
    server.start()
    assert "fault: MySQL has log_bin=OFF" in check(shop.config(redis))


def test_dead_letters_are_listed_retried_and_dropped_by_their_own_rules(
    products, mysql, redis, start_worker, cachewarden
):
    def letters(*arguments, config, expect=0):
        return cachewarden("dead-letters", *arguments, "--json", config=config, expect=expect).json_lines()

    mysql.execute("CREATE TABLE users (id INT PRIMARY KEY, bio MEDIUMTEXT)")
    wrong = [products.rules[0] | {"keys": ["product:{number}"]}]
    others = [{"table": f"{mysql.name}.users", "keys": ["user:{number}"]}]
    worker = start_worker(products.config(redis, rules=wrong + others))
    products.change([1, 2, 3])
    mysql.execute("INSERT INTO users VALUES (1, REPEAT('x', 40000))")
    wait_until(lambda: redis.client.xlen(LETTERS) == 4, "four dead letters")
    wait_done(worker, mysql)
    worker.stop()
    keys = ["product:1", "product:2", "product:3"]
    fill(redis.client, keys)
    broken, mended, theirs = (products.config(redis, rules=rules) for rules in (wrong, products.rules, others))

    listed = letters("list", config=mended)
    assert [(each["source"], each["table"]) for each in listed] == [("binlog", f"{mysql.name}.products")] * 3
    assert "number" in listed[0]["reason"]
    assert f"rows of {mysql.name}.products" in cachewarden("dead-letters", "list", config=mended).stdout
    assert letters("list", "--table", "users", config=mended) == []
    worker.configure(mended)
    assert worker.run("status", "--json", expect=1).json()["invalidate"]["dead_letters"] == 3
    assert [each["result"] for each in letters("retry", "--all", config=broken, expect=1)] == ["failed"] * 3
    assert [each["result"] for each in letters("retry", "--dry-run", config=mended)] == ["would retry"] * 3
    assert letters("drop", listed[0]["id"], config=theirs, expect=1) == []
    assert redis.client.xlen(LETTERS) == 4 and present(redis.client, keys) == keys

    letters("drop", listed[0]["id"], config=mended)
    assert [each["result"] for each in letters("retry", "--all", config=mended)] == ["retried"] * 2
    assert present(redis.client, keys) == ["product:1"]
    (long,) = letters("retry", "--all", config=theirs, expect=1)
    assert long["truncated"] and "replay" in long["reason"]
    letters("drop", "--all", config=theirs)
    assert redis.client.xlen(LETTERS) == 0


def test_workers_on_one_table_leave_each_others_dead_letters_alone(products, redis, start_worker, cachewarden):
    def config(key):
        return products.config(redis, rules=[products.rules[0] | {"keys": [key]}])

    def results(*arguments, key):
        return cachewarden("dead-letters", *arguments, "--json", config=config(key)).json_lines()

    start_worker(config("slug:{slug}"))
    worker = start_worker(config("product:{id}"))
    worker.reload(config("product:{number}"))
    worker.wait_log("reloaded")
    products.change([1])
    wait_until(lambda: results("list", key="product:{number}"), "a dead letter")
    wait_done(worker, products.database)
    worker.stop()
    fill(redis.client, ["product:1"])

    for command in ("retry", "drop"):
        assert results(command, "--all", key="slug:{slug}") == []
    assert "--any-rules" in cachewarden("dead-letters", "list", config=config("product:{id}")).stderr
    assert {each["result"] for each in results("retry", "--all", "--any-rules", key="product:{id}")} == {"retried"}
    assert not redis.client.exists("product:1") and redis.client.xlen(LETTERS) == 0


def test_letters_of_ddl_and_odd_entries(products, mysql, redis, cachewarden):
    def add_ddl(statement, **fields):
        letter = {"format": "1", "key": mysql.name, "value": b"q" + bytes(12) + statement.encode()}
        return redis.client.xadd(LETTERS, letter | fields)

    ours, theirs = add_ddl("TRUNCATE products"), add_ddl("TRUNCATE users")
    kept = [theirs, add_ddl("TRUNCATE products", format="2"), redis.client.xadd(LETTERS, {"format": "1"})]
    fill(redis.client, ["product:1"])
    result = cachewarden("dead-letters", "retry", "--all", config=products.config(redis), expect=1)
    assert f"retried: {ours}" in result.stdout and "upgrade" in result.stdout and theirs not in result.stdout
    assert [entry for entry, _ in redis.client.execute_command("XRANGE", LETTERS, "-", "+")] == kept
    assert not redis.client.exists("product:1")


def test_a_missing_section_is_named(products, redis, cachewarden):
    listener = {"http": {"listen": f"127.0.0.1:{free_port()}"}}
    for section, command in [
        ("mysql", ["replay", "--since", "1m"]),
        ("mysql", ["setup-sql"]),
        ("redis", ["delete", "a"]),
        ("redis", ["dead-letters", "list"]),
    ]:
        config = {name: value for name, value in products.config(redis).items() if name != section}
        assert section in cachewarden(*command, config=config, expect=2).stderr
        assert "NOT RUNNING" in cachewarden("status", config=config | listener, expect=1).stdout


def test_a_refused_delete_is_retried(products, redis, start_worker, cachewarden):
    url = redis.add_user("narrow", "secret", "+@all", "~cachewarden:*")
    worker = start_worker(products.config({"url": url}))
    fill(redis.client, ["product:1"])
    products.change([1])
    wait_until(lambda: redis.client.xlen(LETTERS), "a dead letter")
    worker.stop()
    cachewarden("dead-letters", "retry", "--all", config=products.config(redis))
    assert not redis.client.exists("product:1") and redis.client.xlen(LETTERS) == 0


def test_status_with_and_without_the_service(products, mysql, redis, new_worker):
    worker = new_worker(products.config(redis))
    assert "no position is stored yet" in worker.run("status", expect=1).stdout
    worker.start()
    products.expect_deletes(redis.client, [1])
    wait_done(worker, mysql)
    page = worker.run("status").stdout
    assert re.search("binlog state +reading", page) and "kafka" not in page.lower()
    live = worker.status()["invalidate"]["binlog"]
    worker.stop()
    products.change([2])

    stored = worker.run("status", "--json", expect=1).json()["invalidate"]["binlog"]
    assert (stored["file"], stored["position"]) >= (live["file"], live["position"]) and stored["lag_bytes"] > 0
    redis.stop()
    assert re.search("binlog lag +unknown", worker.run("status", expect=1).stdout)


def test_delete_works_without_a_topic(products, redis, cachewarden):
    config = products.config(redis, allowed_prefixes=["search:"])
    keys = ["a", "b", "c", "search:1", "other:1"]
    fill(redis.client, keys)
    cachewarden("delete", "a", "--prefix", "search:", config=config)
    assert "stdin:2" in cachewarden("delete", stdin='{"keys": ["b"]}\n{"keys": 5}', config=config, expect=1).stderr
    assert "other:" in cachewarden("delete", "--prefix", "other:", config=config, expect=1).stderr
    assert "kafka" in cachewarden("delete", "--topic", "t", "c", config=config, expect=2).stderr
    narrow = products.config({"url": redis.add_user("narrow", "secret", "+@all", "~cachewarden:*")})
    assert "NOPERM" in cachewarden("delete", "c", config=narrow, expect=1).stderr
    assert present(redis.client, keys) == ["c", "other:1"]


def test_the_commands_beside_kafka(products, kafka, redis, start_worker):
    topic = kafka.topic()
    wrong = [products.rules[0] | {"keys": ["product:{number}"]}]
    worker = start_worker(products.config(redis, rules=wrong, message_topics=[topic]) | {"kafka": kafka.settings()})
    fill(redis.client, ["a"])
    worker.run("delete", "a")
    wait_gone(redis.client, ["a"])
    kafka.produce(topic, "{broken")
    products.change([1])
    wait_until(lambda: len(worker.run("dead-letters", "list", "--json").json_lines()) == 2, "a letter of each source")
    report = worker.run("check", expect=1).stdout
    assert topic in report and "sends its binlog" in report and "\n1 fault, 0 warnings" in report
    worker.stop()
    status = worker.run("status", "--json", expect=1).json()["invalidate"]
    assert status["dead_letters"] == 2 and "position" in status["binlog"] and status["partitions"]
    dropped = worker.run("dead-letters", "drop", "--all", "--json").json_lines()
    assert [each["source"].partition(":")[0] for each in dropped] == ["kafka", "binlog"]


def test_doctor_explain_warm_and_audit(products, mysql, redis, cachewarden):
    rule = PRODUCT_RULE | {"query": "SELECT id, price AS value FROM products"}
    config = products.config(redis) | {"refresh": {"rules": [rule]}}
    assert cachewarden("warm", "--json", config=config).json()["filled"] == 5
    assert cachewarden("doctor", "--json", config=config).json()["nodes"][0]["sampled_keys"] >= 5
    event = json.dumps(debezium_event(f"{mysql.name}.products", after={"id": 3}, schema=True))
    assert [each["key"] for each in cachewarden("explain", stdin=event, config=config).json_lines()] == ["product:3"]
    products.change([3])
    cachewarden("audit", "--repair", "--grace", "0", config=config)
    assert not redis.client.exists("product:3")
    cachewarden("audit", "--grace", "0", config=config)
