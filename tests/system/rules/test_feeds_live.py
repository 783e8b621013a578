"""Real MySQL, real binlog readers: every column type gives the key that a SELECT prints."""

import pytest

from stack import Canal, Debezium, Maxwell, SqlServer, wait_until
from support import all_types
from support.effects import as_input, deleted, deleted_bytes, swept

ZONE = "+05:30"
ZEROFILL = {"padded", "padded_price"}
WITH_OPTIONS = {
    "decimal.handling.mode": "string",
    "bigint.unsigned.handling.mode": "precise",
    "binary.handling.mode": "hex",
    "time.precision.mode": "microseconds",
}
CONNECTORS = {
    "default": {"skipped.operations": "none"},
    "schemaless": Debezium.SCHEMALESS,
    "options": Debezium.SCHEMALESS | WITH_OPTIONS,
    "flattened": Debezium.FLATTENED | {"transforms.unwrap.delete.tombstone.handling.mode": "rewrite"},
}
TOPIC_SETTINGS = [
    {"topic": r"^.*\.options\.", "decimal_handling": "string", "binary_handling": "hex"}
    | {"time_precision": "microseconds"},
    {"topic": r"^.*\.schemaless\.", "decimal_handling": "precise"},
    {"topic": r"^.*\.flattened\.", "format": "flattened"},
    {"topic": "^.*canal", "time_zone": "UTC", "producer": "canal"},
]


def change_rows(database, columns):
    """Returns every key that the rows ever had. The last change is a row of the table `finish`."""
    all_types.insert_rows(database, "things", columns)
    keys = all_types.selected_keys(database, "things", columns, ZONE)
    database.execute("UPDATE things SET id = 2, price = 1, slug = 'new', size = '2', tiny = NULL WHERE id = 1")
    database.execute("UPDATE things SET flag = TRUE, day = '2000-01-01', colours = 'red' WHERE id > 2")
    keys |= all_types.selected_keys(database, "things", columns, ZONE)
    database.execute("DELETE FROM things", "INSERT INTO finish VALUES (424242)")
    return keys


def prepare(database, columns):
    all_types.create_table(database, "things", columns)
    database.execute("CREATE TABLE finish (id INT PRIMARY KEY)", "CREATE TABLE lists (id INT PRIMARY KEY)")


def explain(cachewarden, database, columns, topic, messages, types=None):
    types = all_types.declared_types(database, "things") if types is None else types
    rule = all_types.rule(database, "things", columns) | {"columns": types}
    config = {"invalidate": {"time_zone": ZONE, "rules": [rule], "topics": TOPIC_SETTINGS}}
    values = as_input(message.value() for message in messages)
    return set(deleted_bytes(cachewarden("explain", "--topic", topic, config=config, stdin=values)))


def columns_missed_without_types(cachewarden, database, columns, topic, messages, expected):
    missed = expected - explain(cachewarden, database, columns, topic, messages, types={})
    return {key.split(b":")[0].decode() for key in missed}


def messages_until(kafka, topic, last):
    return wait_until(lambda: (found := kafka.consume(topic, 1)) and last in found[-1].value() and found, topic)


def sweeps(cachewarden, database, messages):
    rules = [{"table": f"{database.name}.lists", "keys": ["list:{id}"]}]
    result = cachewarden(
        "explain", config={"invalidate": {"rules": rules}}, stdin=as_input(m.value() for m in messages)
    )
    assert deleted(result) == []
    return swept(result)


def evict_with_the_catalog(start_worker, kafka, redis, database, columns, topic, keys):
    """The service is given no types, so it has to ask MySQL."""
    redis.raw.mset(dict.fromkeys([*keys, b"bystander"], 1))
    rules = [all_types.rule(database, "things", columns)]
    invalidate = {"change_topics": [topic], "rules": rules, "time_zone": ZONE, "topics": TOPIC_SETTINGS}
    servers = {"kafka": kafka.settings(), "redis": {"url": redis.url}, "mysql": {"url": database.url}}
    worker = start_worker(servers | {"invalidate": invalidate | {"second_delete_after": 0}})
    kafka.wait_committed("invalidate", topic)
    assert [key for key in redis.raw.scan_iter(count=1000) if not key.startswith(b"cachewarden:")] == [b"bystander"]
    assert worker.metric("invalidate_guessed_types_total") == 0
    worker.stop()


def test_debezium(start, start_worker, kafka, redis, sql, cachewarden):
    columns = list(all_types.COLUMNS)
    prepare(sql, columns)
    debezium = start(Debezium, kafka=kafka, database=sql, connectors=CONNECTORS)
    expected = change_rows(sql, columns)

    for connector in CONNECTORS:
        kafka.consume(debezium.topic("finish", connector), 1)
        topic = debezium.topic("things", connector)
        keys = explain(cachewarden, sql, columns, topic, kafka.consume(topic, 12))
        # A NULL may have been a zero date.
        assert {key for key in keys if b":0000-00-00" not in key} == expected, connector
    # No message shows ZEROFILL. A bare number isn't read as a fraction of a second near zero.
    unlikely = {"clock4", "moment2", "moment6"}
    for connector, missed in {"default": ZEROFILL, "schemaless": ZEROFILL | unlikely}.items():
        topic = debezium.topic("things", connector)
        messages = kafka.consume(topic, 12)
        assert columns_missed_without_types(cachewarden, sql, columns, topic, messages, expected) == missed
    for connector in ["default", "schemaless"]:
        evict_with_the_catalog(start_worker, kafka, redis, sql, columns, debezium.topic("things", connector), expected)

    assert sweeps(cachewarden, sql, kafka.consume(debezium.prefix("default"), 1)) == [], (
        "a snapshot's DROPs are made up"
    )
    sql.execute("TRUNCATE lists")
    assert sweeps(cachewarden, sql, kafka.consume(debezium.topic("lists", "default"), 1)) == ["list:*"]
    sql.execute("RENAME TABLE lists TO old_lists", "DROP TABLE finish")
    assert set(sweeps(cachewarden, sql, messages_until(kafka, debezium.prefix("schemaless"), b"DROP TABLE `"))) == {
        "list:*"
    }


# Maxwell wraps a TIME at 24 hours, and Canal reads all text in one character set: the messages lack these values.
@pytest.mark.parametrize(("reader_kind", "garbled"), [(Maxwell, "duration"), (Canal, "latin")])
def test_maxwell_and_canal(start, kafka, cachewarden, reader_kind, garbled):
    database = start(SqlServer, flavor="mariadb").database()
    columns = [column for column in all_types.COLUMNS if column != garbled]
    # On this MariaDB, Canal can't follow DDL, and Maxwell learns the digits of seconds from nothing else.
    if reader_kind is Canal:
        prepare(database, columns)
    reader = start(reader_kind, kafka=kafka, database=database)
    if reader_kind is Maxwell:
        prepare(database, columns)
    expected = change_rows(database, columns)

    messages = messages_until(kafka, reader.topic, b"424242")
    assert explain(cachewarden, database, columns, reader.topic, messages) == expected
    missed = columns_missed_without_types(cachewarden, database, columns, reader.topic, messages, expected)
    # Maxwell sends no types, and its 16 zero bytes are an empty string.
    assert missed == (ZEROFILL | {"uuid"} if reader_kind is Maxwell else set())
