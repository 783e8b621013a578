"""`check` finds the rules that no topic feeds, and the server's settings that keep rows from the feed."""

import re

import pytest

from stack import SqlServer
from support import canal_event, debezium_event, maxwell_event


@pytest.fixture
def check(cachewarden, kafka, redis):
    """check(topics, rules, database) gives each finding that isn't ok, as "level: message -> advice"."""

    def run(change_topics, rules, database=None, **invalidate):
        config = {"kafka": kafka.settings(), "redis": {"url": redis.url}}
        config |= {"mysql": {"url": database.url}} if database else {}
        config["invalidate"] = {"change_topics": change_topics, "rules": rules, **invalidate}
        findings = cachewarden("check", "--json", config=config, expect=None).json()["findings"]
        return [f"{one['level']}: {one['message']} -> {one.get('advice')}" for one in findings if one["level"] != "ok"]

    return run


def assert_told(findings, *patterns):
    """Every warning and fault must be expected."""
    __tracebackhide__ = True
    for pattern in patterns:
        assert any(re.search(pattern, finding) for finding in findings), (pattern, findings)
    for finding in findings:
        assert finding.startswith("note") or any(re.search(pattern, finding) for pattern in patterns), finding


def rules_for(database, *tables, **settings):
    return [{"table": f"{database.name}.{table}", "keys": ["k:{id}"], **settings} for table in tables]


@pytest.mark.parametrize("has_mysql", [True, False])
def test_a_topic_for_each_table(check, kafka, mysql, has_mysql):
    mysql.execute(*(f"CREATE TABLE {table} (id INT PRIMARY KEY)" for table in ("products", "prices", "brands")))
    products, prices = (kafka.topic(f"{mysql.name}.{table}") for table in ("products", "prices"))
    rules, database = (
        rules_for(mysql, "products", "prices", "brands", columns={"id": "int"}),
        mysql if has_mysql else None,
    )
    unfed = [
        rf"^fault: rule \w+\.{table}: no topic .* -> add {kafka.group}\.\w+\.{table} to"
        for table in ("prices", "brands")
    ]

    assert_told(check([products], rules, database), *unfed)
    kafka.produce(products, debezium_event(f"{mysql.name}.products", after={"id": 1}, schema=True))
    assert_told(check([f"^{products}"], rules, database), *unfed)
    assert_told(check([products], rules, database, message_topics=[prices]), *unfed)
    kafka.topic(f"old_{mysql.name}.brands")
    assert_told(check([f"^{kafka.group}\\.{mysql.name}"], rules, database), "^note: .*brands.*first change creates")


def test_debeziums_topic_of_schema_changes_must_be_read(check, kafka):
    prefix = kafka.topic("cdc")
    products, rules = kafka.topic("cdc.shop.products"), [{"table": "shop.products", "keys": ["k:{id}"]}]

    assert_told(check([products], rules), f"^warning: .*RENAME and ALTER in the topic {prefix},")
    assert_told(check([products, prefix], rules))


def test_a_wildcard_leaves_out_the_workers_own_tables(check, kafka, mysql):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE cachewarden_checkpoints (source INT)")

    assert_told(check([kafka.topic(f"{mysql.name}.t")], rules_for(mysql, "*"), mysql))


def test_a_shard_that_the_pattern_leaves_out(check, kafka, mysql):
    for shard in (1, 2, 10, 11):
        mysql.execute(f"CREATE TABLE orders_{shard} (id INT PRIMARY KEY)")
        kafka.topic(f"{mysql.name}.orders_{shard}")
    rules = rules_for(mysql, "orders_*")

    assert_told(check([rf"^{kafka.group}.*_\d$"], rules, mysql), "^fault: .*orders_10 and 1 more of its tables")
    assert check([rf"^{kafka.group}.*_\d+$"], rules, mysql) == []


def test_one_topic_for_all_tables(check, kafka, mysql):
    mysql.execute("CREATE TABLE products (id INT PRIMARY KEY)", "CREATE TABLE prices (id INT PRIMARY KEY)")
    topic, rules = kafka.topic(partitions=3), rules_for(mysql, "products", "prices")
    kafka.produce(topic, canal_event(f"{mysql.name}.products", after={"id": 1}), key="a")

    [doubt] = check([topic], rules, mysql)
    assert re.search(r"^note: rule \w+\.prices: can't tell", doubt)
    kafka.topic(f"{mysql.name}_prices")
    assert_told(check([topic], rules, mysql), "^warning: .*_prices is not read")
    kafka.produce(topic, canal_event(f"{mysql.name}.prices", after={"id": 1}), key="d")
    assert check([topic], rules, mysql) == []


def test_topics_whose_settings_name_the_table_or_that_cannot_be_read(check, kafka, mysql):
    mysql.execute("CREATE TABLE products (id INT PRIMARY KEY)", "CREATE TABLE prices (id INT PRIMARY KEY)")
    topic = kafka.topic()
    kafka.produce(topic, {"id": 1})
    flattened = [{"topic": topic, "format": "flattened", "table": f"{mysql.name}.products"}]

    assert_told(check([topic], rules_for(mysql, "products"), mysql), "^warning: .*not change events.*flattened")
    assert_told(check([topic], rules_for(mysql, "products", "prices"), mysql, topics=flattened), "^fault: .*prices")


def test_types_are_asked_for_only_if_the_messages_lack_them(check, kafka):
    typed, untyped = kafka.topic(), kafka.topic()
    kafka.produce(typed, debezium_event("shop.products", after={"id": 1}, schema=True))
    kafka.produce(untyped, maxwell_event("shop.products", after={"id": 1}))
    rule = {"table": "shop.products", "keys": ["k:{id}"]}

    assert "type of id" not in str(check([typed], [rule]))
    assert_told(check([untyped], [rule]), "^warning: .*type of id", "^note: Maxwell never reports a TRUNCATE")
    assert "type of id" not in str(check([untyped], [rule | {"columns": {"id": "int"}}]))


def test_a_column_set_on_update_defeats_ignore_columns(check, kafka, sql):
    sql.execute("CREATE TABLE t (id INT, views INT, updated_at TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP)")
    topics = [kafka.topic(f"{sql.name}.t")]

    assert_told(check(topics, rules_for(sql, "t", ignore_columns=["views"]), sql), "^warning: .*-> add updated_at to")
    assert_told(check(topics, rules_for(sql, "t", ignore_columns=["views", "updated_at"]), sql))
    assert_told(check(topics, rules_for(sql, "t"), sql))


def test_a_table_whose_feed_cannot_be_watched(check, kafka, mysql):
    mysql.execute("CREATE TABLE t (id INT) ENGINE = MyISAM")
    topics, rules = [kafka.topic(f"{mysql.name}.t")], rules_for(mysql, "t")

    assert_told(check(topics, rules, mysql), "^warning: a stopped feed .*InnoDB")
    assert_told(check(topics, rules, mysql, feed_watch={"ignore": [f"{mysql.name}.t"]}))


@pytest.mark.mariadb
def test_a_cascade_is_told_with_its_cost_and_needs_the_parent_s_topic(check, kafka, new_database):
    database = new_database("mariadb")  # MySQL logs cascades from 9.6
    database.execute(
        "CREATE TABLE parents (id INT PRIMARY KEY)",
        "CREATE TABLE generated (id INT PRIMARY KEY AUTO_INCREMENT)",
        "CREATE TABLE t (id INT PRIMARY KEY, p INT, n INT, FOREIGN KEY (p) REFERENCES parents (id) ON DELETE CASCADE,"
        " FOREIGN KEY (n) REFERENCES generated (id) ON UPDATE CASCADE)",
    )
    topics = [kafka.topic(f"{database.name}.{table}") for table in ("t", "parents")]
    costs = {"k:{p}": "just the keys", "k:{p}:{n}": "for its values", "k:{id}": "asks MySQL", "k:{n}": "every key"}
    rules = [{"table": f"{database.name}.t", "keys": [key], "name": f"r{n}"} for n, key in enumerate(costs)]

    assert_told(
        check(topics, rules, database), *(f"^note: rule r{n}: .*{cost}" for n, cost in enumerate(costs.values()))
    )
    assert_told(check(topics[:1], rules, database), rf"^warning: .*cascades from \w+\.parents.* add {topics[1]}")
    assert_told(check(topics, rules_for(database, "t", on_truncate="report"), database), "^warning: .*can't be swept")
    assert_told(check(topics[:1], rules_for(database, "t", allow_cascades=True), database))


def test_binlog_settings_are_judged_by_the_producer_and_the_rules(check, kafka, start, flavor):
    is_mariadb = flavor == "mariadb"
    updates = "log_slave_updates" if is_mariadb else "log_replica_updates"
    server = start(SqlServer, flavor=flavor, arguments=["--binlog-ignore-db=hidden", f"--{updates}=OFF"])
    shop, hidden = server.database("shop"), server.database("hidden")
    topics = {}
    for event in (debezium_event, maxwell_event, canal_event):
        topics[event] = [kafka.topic()]
        kafka.produce(topics[event][0], event("shop.t", after={"id": 1}))
    for database in (shop, hidden):
        database.execute("CREATE TABLE t (id INT PRIMARY KEY, slug CHAR(9), story TEXT)")

    def told(event, key="k:{id}", table="shop.t"):
        return check(topics[event], [{"table": table, "keys": [key]}], shop)

    assert_told(told(debezium_event, table="*.t"), "^fault: .*binlog-ignore-db keeps the changes of hidden.t")

    server.execute("SET GLOBAL binlog_row_image = NOBLOB")
    assert_told(told(debezium_event, "k:{slug}"))
    assert_told(told(debezium_event, "k:{story|md5}"), "^fault: .*needs shop.t.story")
    server.execute("SET GLOBAL binlog_row_image = MINIMAL")
    assert_told(told(maxwell_event))
    assert_told(told(maxwell_event, "k:{slug}"), "^fault: .*needs shop.t.slug")
    assert_told(told(canal_event), "^fault: .*binlog_row_image=MINIMAL")
    server.execute("SET GLOBAL binlog_row_image = FULL")

    if is_mariadb:
        server.execute("SET GLOBAL log_bin_compress = ON")
        assert_told(told(debezium_event), "^fault: .*-> set log_bin_compress=OFF")
        server.execute("SET GLOBAL log_bin_compress = OFF")
    else:
        server.execute("SET GLOBAL binlog_transaction_compression = ON")
        assert_told(told(debezium_event))
        assert_told(told(maxwell_event), "^warning: .*Maxwell before 1.45")
        server.execute(
            "SET GLOBAL binlog_transaction_compression = OFF, GLOBAL binlog_row_value_options = PARTIAL_JSON"
        )
        assert_told(told(debezium_event), "^fault: .*binlog_row_value_options")
        assert_told(told(canal_event))

    server.execute("SET GLOBAL read_only = ON")
    assert any(f"{updates}=OFF" in finding for finding in told(canal_event))
