"""What `check` says about rules, and about changes that the feed would hide."""

import re

from stack import SqlServer, quickest_flavor
from support import debezium_event
from support.invalidation import Shop


def check(cachewarden, kafka, redis, database, rules, expect):
    config = {"kafka": kafka.settings(), "redis": {"url": redis.url}, "mysql": {"url": database.url}}
    config["invalidate"] = {"change_topics": [kafka.topic()], "rules": rules}
    result = cachewarden("check", config=config, expect=expect)
    return result.stdout + result.stderr


def test_tables_and_columns(cachewarden, kafka, redis, sql):
    sql.execute(
        "CREATE TABLE products (id INT PRIMARY KEY, slug TEXT, place POINT)",
        "CREATE TABLE reviews (id BIGINT UNSIGNED, product INT, FOREIGN KEY (product) REFERENCES products (id))",
    )
    sound = {"table": f"{sql.name}.Rev*", "keys": ["r:{ID}"], "name": "sound"}
    report = check(cachewarden, kafka, redis, sql, [sound], 0)
    assert "rule sound fits its 1 table" in report

    faulty = [
        {"table": f"{sql.name}.product", "keys": ["p:{id}"]},
        {"table": f"{sql.name}.products", "keys": ["{slugg}", "p:{place}", "d:{id|date}"], "ignore_columns": ["views"]},
        {"table": f"{sql.name}.reviews", "keys": ["r:{id}"], "columns": {"id": "bigint"}},
    ]
    report = check(cachewarden, kafka, redis, sql, faulty, 1)
    for finding in [
        r"no table \w+\.product\b",
        r"no column slugg[\s\S]*did you mean slug\?",
        "no column views",
        "point, which cannot be part of a key",
        "the filter date cannot read",
        "unlike its type under `columns`",
        "a TRUNCATE cannot sweep",
    ]:
        assert re.search(finding, report), finding


def test_a_cascade_is_reported_if_the_binlog_omits_it(cachewarden, kafka, redis, sql):
    sql.execute(
        "CREATE TABLE products (id INT PRIMARY KEY)",
        "CREATE TABLE reviews (product INT, FOREIGN KEY (product) REFERENCES products (id) ON DELETE CASCADE)",
        "INSERT INTO products VALUES (1)",
        "INSERT INTO reviews VALUES (1)",
    )
    file, position, *_ = sql.query("SHOW MASTER STATUS" if sql.flavor != "mysql" else "SHOW BINARY LOG STATUS")[0]
    sql.execute("DELETE FROM products")
    events = sql.query("SHOW BINLOG EVENTS IN %s FROM %s", file, position)
    mapped = [re.fullmatch(rf"table_id: (\d+) \({sql.name}\.(\w+)\)", event[5]) for event in events]
    tables = {match[1]: match[2] for match in mapped if match}
    logged = {tables.get(event[5].split()[1]) for event in events if event[2].startswith("Delete_rows")}

    report = check(cachewarden, kafka, redis, sql, [{"table": f"{sql.name}.reviews", "keys": ["r"]}], 0)

    assert "products" in logged
    assert ("cascades from" in report) == ("reviews" not in logged)


def test_binlog_settings(cachewarden, kafka, redis, start):
    database = start(SqlServer, flavor=quickest_flavor()).database()
    database.execute("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL", "CREATE TABLE t (id INT)")

    report = check(cachewarden, kafka, redis, database, [{"table": f"{database.name}.t", "keys": ["t"]}], 1)

    assert "set binlog_format=ROW" in report
    assert "set binlog_row_image=FULL" in report


def test_a_number_in_debezium_s_schema_needs_its_type(cachewarden, kafka, redis):
    shop = Shop(kafka)
    kafka.produce(shop.changes, debezium_event("shop.products", after={"id": 1, "slug": "tea"}, schema=True))

    def report(**rule):
        config = shop.config(redis, rules=[{"table": "shop.products"} | rule])
        return cachewarden("check", config=config, expect=None).stdout

    assert "whether id has ZEROFILL" in report(keys=["p:{slug}:{id}"])
    assert "ZEROFILL" not in report(keys=["p:{slug}:{id}"], columns={"id": "int"})
