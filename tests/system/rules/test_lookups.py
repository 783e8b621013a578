"""A rule's `lookup` finds the keys that the changed row doesn't name."""

import pytest

from stack import redis_settings, wait_until
from support.binlog import binlog_config, reader_account, wait_done
from support.events import debezium_event
from support.invalidation import fill, present, wait_gone
from support.joined_shop import JoinedShop, locked, page_keys
from support.problems import wait_no_problem, wait_problem
from support.slow_commits import stalled_commit

PAGES = page_keys(range(20))


@pytest.fixture
def joined(mysql):
    return JoinedShop(mysql)


def gone(redis, keys):
    return sorted(set(keys) - set(present(redis.client, keys)))


def test_old_and_new_values_lead_to_exactly_their_pages(sql, redis, start_worker):
    joined = JoinedShop(sql)
    worker = start_worker(joined.config(redis, url=sql.url_for(user=reader_account(sql))))
    for statement, products in [
        ("UPDATE sku_prices SET price = 5 WHERE sku_id = 1003", [3]),
        ("DELETE FROM sku_prices WHERE sku_id = 1004", [4]),
        ("UPDATE sku_prices SET sku_id = 1004 WHERE sku_id = 1005", [4, 5]),
        ("INSERT INTO sku_prices VALUES (1005, 1), (99, 1)", [5]),
        ("UPDATE brands SET name = 'new' WHERE id = 1", range(1, 20, 4)),
    ]:
        fill(redis.client, PAGES)
        sql.execute(statement)
        wait_done(worker, sql)
        assert gone(redis, PAGES) == sorted(page_keys(products)), statement


def test_the_keys_go_at_once_and_again_after_the_delay(joined, redis, start_worker):
    worker = start_worker(joined.config(redis, second_delete_after="2s"))
    fill(redis.client, PAGES)
    joined.change_prices([1])
    wait_gone(redis.client, ["detail::1"])
    worker.wait_metric("invalidate_keys_sent_total", 2, rule="sku_prices")
    fill(redis.client, ["detail::1"])
    wait_gone(redis.client, ["detail::1"])


def test_a_lookup_is_made_again_once_its_change_is_visible(private_sql, redis, start_worker):
    """Only the price's own rule is there, and its early lookup can't see the row that it needs."""
    joined = JoinedShop(private_sql)
    lookup = "SELECT s.product_id FROM skus s JOIN sku_prices p ON p.sku_id = s.id WHERE p.price = {price}"
    worker = start_worker(
        joined.config(redis, rules=[joined.rule("sku_prices", lookup, keys=["detail::{product_id}"])])
    )
    private_sql.execute("DELETE FROM sku_prices WHERE sku_id = 1007")
    wait_done(worker, private_sql)
    fill(redis.client, PAGES)
    with stalled_commit(private_sql, "INSERT INTO sku_prices VALUES (1007, 77)"):
        worker.wait_metric("invalidate_primary_overdue_total", 1)
        assert gone(redis, PAGES) == []
    wait_gone(redis.client, ["detail::7"])


@pytest.mark.parametrize(
    "lookup", ["SELECT id FROM names WHERE name = {name}", "SELECT id FROM names WHERE {name} = name"]
)
def test_values_stay_data(sql, redis, start_worker, lookup):
    names = ["o'brien", "back\\", "' OR 1 = 1 -- ", "a\0b", "?", "{name}", "*/", "é", "NULL", ""]
    sql.execute(
        "CREATE TABLE names (id INT PRIMARY KEY, name VARCHAR(40) CHARACTER SET latin1 COLLATE latin1_bin)",
        "CREATE TABLE orders (id INT PRIMARY KEY, name VARCHAR(40) CHARACTER SET utf8mb4)",
    )
    sql.execute_many("INSERT INTO names VALUES (%s, %s)", enumerate([*names, "bystander"]))
    rule = {"table": f"{sql.name}.orders", "lookup": lookup, "keys": ["detail::{id}"]}
    worker = start_worker(binlog_config(sql, redis, [rule]))
    fill(redis.client, PAGES)
    impossible = ["😀"] if lookup.endswith("{name}") else []
    sql.execute_many("INSERT INTO orders VALUES (%s, %s)", enumerate([None, *impossible, *names]))
    wait_done(worker, sql)
    assert gone(redis, PAGES) == sorted(page_keys(range(len(names))))
    assert worker.status()["problems"] == []


def test_every_type_finds_its_row_and_gives_the_key_of_a_select(sql, redis, start_worker):
    values = {
        "BIGINT UNSIGNED": ["18446744073709551615", "18446744073709551614"],
        "INT(6) ZEROFILL": ["42", "43"],
        "DECIMAL(30,2)": ["-1234567890123456789.10", "-1234567890123456789.11"],
        "BIT(12)": ["300", "301"],
        "BINARY(3)": ["0xff0027", "0xff0028"],
        "ENUM('2','1')": ["'1'", "'2'"],
        "DATE": ["'2027-01-31'", "'2027-02-01'"],
        "TIMESTAMP(3) NULL": ["'2027-01-31 18:30:00.120'", "'2027-01-31 10:30:00.120'"],
    }
    rules, keys = [], []
    for number, (kind, (value, other)) in enumerate(values.items()):
        sql.execute(f"CREATE TABLE changed{number} (v {kind})", f"CREATE TABLE found{number} (v {kind})")
        sql.execute("SET time_zone = '+08:00'", f"INSERT INTO found{number} VALUES ({value}), ({other})")
        shown = "v + 0" if kind.startswith("BIT") else "v"
        printed = f"SELECT CONCAT(BINARY 'k{number}:', {shown}) FROM found{number} ORDER BY v = {value}"
        keys.append([row[0] for row in sql.query(printed)])
        lookup = f"SELECT v AS found FROM found{number} WHERE v = {{v}}"
        rules.append({"table": f"{sql.name}.changed{number}", "lookup": lookup, "keys": [f"k{number}:{{found}}"]})
    worker = start_worker(binlog_config(sql, redis, rules, time_zone="+08:00"))
    fill(redis.client, [key for pair in keys for key in pair])
    sql.execute(*(f"INSERT INTO changed{n} VALUES ({pair[0]})" for n, pair in enumerate(values.values())))
    wait_done(worker, sql)
    assert present(redis.client, [key for pair in keys for key in pair]) == [other for other, _ in keys]


def test_templates_mix_the_changed_row_with_the_found_ones(joined, redis, start_worker):
    lookup = """WITH own AS (SELECT id FROM products WHERE brand_id = {id})
                SELECT MAX(id) AS id, COUNT(*) size FROM own -- the lookup's id hides the row's"""
    rule = joined.rule(
        "brands",
        lookup,
        keys=["last:{name}:{id}", "brand:{name}"],
        tags=["size:{size}"],
        hash_fields=[{"key": "by:{name}", "field": "{id}"}],
    )
    joined.database.execute("UPDATE brands SET name = CONCAT('b', id)")
    worker = start_worker(joined.config(redis, rules=[rule]))
    stale = ["last:b1:17", "last:B1:17", "last:b2:18", "last:B2:18", "brand:b1", "cachewarden:tag:size:5"]
    fresh = ["last:b1:18", "last:b1:1", "last:b3:19"]
    fill(redis.client, stale + fresh)
    redis.client.hset("by:b1", mapping={"17": "stale", "13": "fresh"})
    joined.database.execute("UPDATE brands SET name = UPPER(name) WHERE id IN (1, 2)")
    wait_done(worker, joined.database)
    assert present(redis.client, stale + fresh) == fresh
    assert redis.client.hkeys("by:b1") == ["13"]


def test_a_backlog_shares_statements(private_sql, redis, start_worker):
    joined = JoinedShop(private_sql, products=5000)
    worker = start_worker(joined.config(redis))

    def selects():
        return int(private_sql.query("SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1])

    fill(redis.client, page_keys(range(5000)))
    before = selects()
    private_sql.execute("UPDATE sku_prices SET price = 1")
    wait_done(worker, private_sql)
    assert selects() - before < 1000
    assert present(redis.client, page_keys(range(5000))) == []


@pytest.mark.parametrize("columns", ["id", "title", "title, id"])
def test_many_rows_are_read_in_pages_and_none_is_missed(sql, redis, start_worker, columns):
    """The titles differ only in letter case, and some are NULL, so a page can't be cut by the collation."""
    joined = JoinedShop(sql, products=0)
    sql.execute("ALTER TABLE products MODIFY title VARCHAR(40) NULL")
    titles = [f"{n:012b}".replace("0", "a").replace("1", "A") if n % 7 else None for n in range(1500)]
    sql.execute_many("INSERT INTO products VALUES (%s, %s, 0, %s)", [(n, n // 1400, t) for n, t in enumerate(titles)])
    template = "p:" + ":".join(f"{{{name}}}" for name in columns.split(", "))
    lookup = f"SELECT {columns} FROM products WHERE brand_id = {{id}}"
    rule = joined.rule("brands", lookup, keys=[template], null_as="null")
    keys = [template.format(id=n, title=title or "null") for n, title in enumerate(titles)]
    config = joined.config(redis, rules=[rule], lookup_rows_per_second=1000)
    sql.execute("UPDATE brands SET name = 'first' WHERE id = 0")
    worker = start_worker(config)
    fill(redis.client, keys)
    sql.execute("UPDATE brands SET name = 'new' WHERE id = 0")
    wait_done(worker, sql)
    assert set(present(redis.client, keys)) == set(keys[1400:]) - set(keys[:1400])


def test_a_locked_table_delays_no_other_rule(joined, redis, start_worker):
    worker = start_worker(joined.config(redis) | {"alert_after": "1s"})
    fill(redis.client, PAGES)
    with locked(joined.database, "skus"):
        joined.change_prices([2])
        joined.database.execute("UPDATE brands SET name = 'new' WHERE id = 1")
        wait_problem(worker, "lookup_failing", "sku_prices")
        assert gone(redis, PAGES) == sorted(page_keys(range(1, 20, 4)))
    wait_done(worker, joined.database)
    wait_no_problem(worker)
    assert gone(redis, PAGES) == sorted(page_keys([2, *range(1, 20, 4)]))


def test_lookups_that_are_stuck_and_would_fill_the_buffer_become_a_sweep(mysql, redis, start_worker):
    joined, pages = JoinedShop(mysql, products=20_000), page_keys(range(20_000))
    rules = [joined.rules[2], joined.rule("brands", keys=["brand:{id}"])]
    worker = start_worker(joined.config(redis, rules=rules, buffer="64KB", paced_sweep_deletes_per_second=0))
    fill(redis.client, [*pages, "brand:1", "brand:2"])
    with locked(mysql, "skus"):
        mysql.execute("UPDATE sku_prices SET price = 1", "UPDATE brands SET name = 'new' WHERE id = 1")
        wait_gone(redis.client, [*pages, "brand:1"])
    wait_done(worker, mysql)
    assert redis.client.exists("brand:2")


def kafka_config(shop, joined, redis, url):
    rules = [rule | {"columns": {"id": "int", "sku_id": "int"}} for rule in (joined.rules[0], joined.rules[2])]
    return shop.config(redis, rules=rules) | {"mysql": {"url": url}}


def test_while_mysql_is_away_lookups_wait_uncommitted(shop, joined, redis, proxy, start_worker):
    link = proxy(joined.database.port)
    worker = start_worker(kafka_config(shop, joined, redis, joined.database.url_for(port=link.port)))
    name = joined.database.name
    shop.kafka.produce(shop.changes, debezium_event(f"{name}.sku_prices", None, {"sku_id": 1009}))
    shop.wait_done()
    fill(redis.client, PAGES)
    link.cut()
    shop.kafka.produce(
        shop.changes,
        debezium_event(f"{name}.sku_prices", None, {"sku_id": 1002}),
        debezium_event(f"{name}.products", None, {"id": 1}),
    )
    worker.wait_metric("invalidate_primary_overdue_total", 2)
    assert gone(redis, PAGES) == ["detail::1"]
    worker.kill()
    assert shop.lag() == 2
    link.restore()
    worker.start()
    shop.wait_done()
    assert gone(redis, PAGES) == ["detail::1", "detail::2"]


def test_a_failing_lookup_is_named_and_a_reload_mends_it(joined, redis, start_worker):
    wrong = joined.rule("sku_prices", "SELECT product_id FROM skuz WHERE id = {sku_id}", keys=["detail::{product_id}"])
    worker = start_worker(joined.config(redis, rules=[wrong]))
    fill(redis.client, [*PAGES, "cart::1"])
    joined.change_prices([1])
    wait_problem(worker, "lookup_failing", "sku_prices", "skuz")
    worker.wait_metric("invalidate_ticks_total", worker.metric("invalidate_ticks_total") + 10)
    assert gone(redis, PAGES) == []
    worker.reload(joined.config(redis, rules=[joined.rules[2]]))
    wait_gone(redis.client, ["detail::1"])
    wait_done(worker, joined.database)
    wait_no_problem(worker)
    assert redis.client.exists("cart::1")


def test_a_value_that_mysql_refuses_is_swept_and_stops_nothing(joined, redis, start_worker):
    joined.database.execute("INSERT INTO skus VALUES (5000, 2)")
    lookup = "SELECT (SELECT id FROM skus WHERE product_id = {id}) AS sku"
    worker = start_worker(joined.config(redis, rules=[joined.rule("products", lookup, keys=["sku:{sku}"])]))
    fill(redis.client, ["sku:1001", "sku:1002", "sku:5000", "cart:1"])
    joined.database.execute("UPDATE products SET title = 'new' WHERE id IN (1, 2)")
    wait_done(worker, joined.database)
    assert redis.client.keys("[sc][ka][ur]*") == ["cart:1"]


def test_a_lookup_cannot_write(private_sql, redis, start_worker):
    joined = JoinedShop(private_sql)
    private_sql.execute(
        "CREATE FUNCTION wipe() RETURNS INT DETERMINISTIC BEGIN DELETE FROM skus; RETURN 1; END",
    )
    worker = start_worker(
        joined.config(redis, rules=[joined.rule("brands", "SELECT wipe() AS n", keys=["k:{n}"])])
        | {"alert_after": "1s"}
    )
    private_sql.execute("UPDATE brands SET name = 'new'")
    wait_problem(worker, "lookup_failing", "brands", "READ ONLY")
    assert private_sql.value("SELECT COUNT(*) FROM skus") == 20
    worker.kill()


def test_each_shard_is_looked_up_in_its_own_database(new_database, redis, start_worker):
    first, second = (JoinedShop(new_database()) for _ in range(2))
    second.database.execute("UPDATE skus SET product_id = product_id + 10")
    rules = [shop.rules[2] | {"name": shop.database.name} for shop in (first, second)]
    worker = start_worker(first.config(redis, rules=rules))
    fill(redis.client, PAGES)
    for shop in (second, first):
        shop.change_prices([1])
        wait_done(worker, first.database)
    assert gone(redis, PAGES) == ["detail::1", "detail::11"]


def test_a_truncate_sweeps_the_pages(joined, redis, start_worker):
    start_worker(joined.config(redis))
    fill(redis.client, [*PAGES, "detail::1:views"])
    joined.database.execute("TRUNCATE sku_prices")
    wait_gone(redis.client, PAGES)
    assert redis.client.exists("detail::1:views")


def test_a_rollback_of_redis_repeats_the_lookups(joined, redis, start_worker):
    worker = start_worker(joined.config(redis))
    joined.change_prices([9])
    wait_done(worker, joined.database)
    wait_until(lambda: redis.client.keys("cachewarden:marker:*"), "the marker")
    fill(redis.client, PAGES)
    redis.client.save()
    joined.change_prices([1])
    wait_done(worker, joined.database)
    redis.kill()
    redis.start()
    assert redis.client.exists("detail::2")
    wait_gone(redis.client, ["detail::1"])


def test_replay_and_a_retried_dead_letter_run_lookups(shop, joined, redis, start_worker, cachewarden):
    config = kafka_config(shop, joined, redis, joined.database.url)
    broken = [joined.rules[2] | {"lookup": "SELECT product_id FROM skus WHERE id = {sku}"}]
    worker = start_worker(config | {"invalidate": config["invalidate"] | {"rules": broken}})
    shop.kafka.produce(shop.changes, debezium_event(f"{joined.database.name}.sku_prices", None, {"sku_id": 1002}))
    shop.dead_letters(1)
    worker.stop()
    for command in (["dead-letters", "retry", "--all"], ["replay", "--since", "1h"]):
        fill(redis.client, PAGES)
        cachewarden(*command, config=config)
        assert gone(redis, PAGES) == ["detail::2"], command


@pytest.mark.parametrize(
    ("lookup", "cause"),
    [
        ("SELECT id FROM t WHERE name = '{name}'", "inside quotes or a comment"),
        ("SELECT id FROM t -- {name}", "inside quotes or a comment"),
        ("SELECT id FROM t /*!99999 WHERE a = {name} */", "comment that MySQL may run"),
        ("SELECT id FROM t WHERE a = ?", "in braces"),
        ("SELECT id FROM t; DROP TABLE t", "one statement"),
        ("SELECT id FROM t FOR UPDATE", "only read"),
        ("DELETE FROM t", "must start with SELECT"),
        ("SELECT t.* FROM t", "name the columns"),
        ("SELECT a + id FROM t", "with AS"),
        ("SELECT a.id, b.ID FROM a, b", "two columns"),
        ("SELECT id FROM t) AS x, (SELECT 1", "brackets"),
        ("SELECT product_id FROM t", "no template uses"),
    ],
)
def test_a_lookup_that_cannot_work_is_refused(run_explain, lookup, cause):
    rule = {"table": "shop.brands", "lookup": lookup, "keys": ["detail::{id}"]}
    assert cause in run_explain({"rules": [rule]}, [], expect=2).stderr


def test_a_lookup_needs_mysql(shop, redis, cachewarden):
    rule = {"table": "shop.brands", "lookup": "SELECT id FROM t", "keys": ["detail::{id}"]}
    config = shop.config(redis_settings(redis), rules=[rule])
    assert 'needs the section "mysql"' in cachewarden("run", config=config, expect=2).stderr


def test_a_reload_cannot_bring_the_first_lookup_together_with_mysql(shop, joined, redis, start_worker):
    worker = start_worker(shop.config(redis))
    worker.reload(kafka_config(shop, joined, redis, joined.database.url))
    worker.wait_log("reload refused.*takes a restart")
