"""Messages that hold no plain row: bookkeeping, DDL, flattened rows, hidden changes and foreign formats."""

import json

import pytest

from support import canal_event, debezium_event, maxwell_event
from support.effects import deleted, swept

RULE = {"table": "shop.products", "keys": ["p:{id}", "s:{slug}"], "columns": {"id": "int"}}
ROW = {"id": 1, "slug": "tea"}
SOURCE = {"db": "shop", "table": "products"}
CANAL = {"database": "shop", "table": "products", "data": None, "isDdl": False, "sql": ""}
CANAL_DDL = CANAL | {"isDdl": True}
MAXWELL = {"database": "shop", "table": "products"}


@pytest.fixture
def explain(run_explain):
    def run(*messages, expect=0, options=(), **settings):
        return run_explain({"rules": [RULE], **settings}, messages, *options, expect=expect)

    return run


def test_messages_that_change_no_row(explain):
    result = explain(
        "null",
        {"schema": None, "payload": None},
        {"ts_ms": 1},
        {"schema": {"type": "struct", "fields": []}, "payload": {"ts_ms": 1}},
        {"status": "END", "id": "x:1", "event_count": 2},
        {"op": "m", "source": {}},
        {"source": SOURCE | {"snapshot": "true"}, "databaseName": "shop", "ddl": "DROP TABLE IF EXISTS products"},
        {"source": SOURCE, "databaseName": "shop", "ddl": "ALTER TABLE products ADD x INT"},
        CANAL | {"type": "QUERY", "database": "", "table": "", "sql": "delete from products"},
        CANAL | {"type": "XACOMMIT"},
        CANAL | {"type": "TIDB_WATERMARK"},
        CANAL_DDL | {"type": "ERASE", "sql": "DROP TEMPORARY TABLE products"},
        CANAL_DDL | {"type": "TRUNCATE", "table": "other", "sql": "TRUNCATE other"},
        MAXWELL | {"type": "bootstrap-start", "data": {}},
        MAXWELL | {"type": "table-alter", "old": {"table": "products"}, "sql": "alter table products add x int"},
    )

    assert (result.stdout, result.stderr) == ("", "")


def test_ddl_that_removes_rows(explain):
    history = json.dumps({"databaseName": "shop", "ddl": "DROP TABLE `products`"})
    messages = [
        {"op": "t", "source": SOURCE},
        {"source": SOURCE, "databaseName": "shop", "ddl": "", "tableChanges": [{"type": "DROP"}]},
        {"source": {}, "historyRecord": history},
        CANAL_DDL | {"type": "TRUNCATE"},
        CANAL_DDL | {"type": "ERASE", "table": "first", "sql": "DROP TABLE first, products"},
        CANAL_DDL | {"type": "RENAME", "table": "b", "sql": "RENAME TABLE a TO b, staging TO products"},
        CANAL_DDL | {"type": "QUERY", "table": "", "sql": "drop database shop"},
        CANAL_DDL | {"type": "ALTER", "sql": "ALTER TABLE products DROP PARTITION p0"},
        MAXWELL | {"type": "table-drop"},
        {"database": "shop", "type": "database-drop", "sql": "DROP DATABASE shop"},
    ]

    assert swept(explain(*messages)) == ["p:*", "s:*"] * len(messages)


def test_snapshots(explain):
    messages = [
        debezium_event("shop.products", None, ROW) | {"op": "r"},
        debezium_event("shop.products", None, ROW, snapshot=True),
        debezium_event("shop.products", None, ROW, snapshot="last"),
        maxwell_event("shop.products", None, ROW) | {"type": "bootstrap-insert"},
    ]
    change = debezium_event("shop.products", None, {"id": 2, "slug": None})

    assert deleted(explain(*messages, change)) == ["p:1", "s:tea"] * 4 + ["p:2"]
    assert deleted(explain(*messages, change, snapshots="skip")) == ["p:2"]


def test_flattened_rows(explain):
    def flattened(*lines, topic="cdc.shop.products", expect=0, **settings):
        topics = [{"topic": topic, "format": "flattened", **settings}]
        return explain(*lines, options=["--keyed", "--topic", topic], topics=topics, expect=expect)

    def line(**columns):
        return '{"id":1}\t' + json.dumps(ROW | columns)

    result = flattened(line(__op="c", op="x", type="INSERT", data="y"), line(__deleted="true"), line(__table="other"))
    assert (deleted(result), result.stderr) == (["p:1", "s:tea"] * 2, "")
    assert deleted(flattened(line(), topic="rows", table="shop.products")) == ["p:1", "s:tea"]
    assert deleted(flattened(line(_db="shop", _source_table="products"), topic="rows", field_prefix="_")) == [
        "p:1",
        "s:tea",
    ]
    assert "without the old row" in flattened(line(__op="u")).stderr
    assert "set `table`" in flattened(line(), topic="rows", expect=1).stderr

    result = flattened('{"schema":null,"payload":{"id":7}}', expect=1)
    assert deleted(result) == ["p:7"]
    assert "delete.tombstone.handling.mode=rewrite" in result.stderr


@pytest.mark.parametrize(
    ("message", "warning"),
    [
        (debezium_event("shop.products", ROW, ROW) | {"before": None}, "without the old row"),
        (canal_event("shop.products", ROW, ROW) | {"old": []}, "without the old row"),
        (maxwell_event("shop.products", None, ROW) | {"type": "update"}, "without the old row"),
        (CANAL | {"type": "UPDATE", "table": "other", "sql": "update other, products set x = 1"}, "binlog_format=ROW"),
    ],
)
def test_a_hidden_change_is_logged_once(explain, message, warning):
    assert explain(message, message).stderr.count(warning) == 1


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"\0\0\0\0\x07\x02\x06tea", "Confluent"),
        (b"\x03\x00" + b"x" * 20, "Glue"),
        (b"\xc3\x01" + b"x" * 10, "Avro"),
        (b"\x18\x07\x2a\x05hello", "canal.mq.flatMessage=true"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"\x12\x03abc", "12 03 61 62 63"),
        ({"encrypted": {"iv": "", "bytes": ""}}, "encrypt=none"),
        ({"data": ROW, "metadata": {"operation": "insert"}}, "AWS DMS"),
        (ROW | {"__op": "c"}, "format: flattened"),
        (canal_event("shop.products", None, ROW) | {"_tidb": {"onlyHandleKey": True}}, "TiCDC"),
        (debezium_event("shop.products", ROW) | {"before": None}, "row is missing"),
        (debezium_event("shop.products", ROW) | {"op": "x"}, "unknown Debezium op"),
        ([maxwell_event("shop.products", ROW)], "a message of its own"),
        ("[" * 200 + "]" * 200, "128 levels"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(explain, message, cause):
    result = explain(message, expect=1)

    assert result.stdout == ""
    assert cause in result.stderr
