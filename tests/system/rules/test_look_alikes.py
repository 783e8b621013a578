"""Producers that borrow the three formats, written from their documentation and source, and each topic setting."""

import pytest

from support import canal_event, debezium_event, maxwell_event
from support.effects import certainly_deleted, deleted, swept

NAMES = {"database": "shop", "table": "items"}
CANAL = NAMES | {"isDdl": False, "es": 1700000000000, "mysqlType": {"id": "int"}, "sql": ""}
SOURCE = {"source": {"db": "shop", "table": "items"}}
ONE, TWO = {"id": 1}, {"id": 2}

# Each puts a row in an insert that names shop.items.
ENVELOPES = {
    "debezium": lambda row: debezium_event("shop.items", None, row),
    "flattened": lambda row: row | {"__db": "shop", "__table": "items", "__op": "c"},
    "canal": lambda row: canal_event("shop.items", None, row) | {"mysqlType": None},
    "maxwell": lambda row: maxwell_event("shop.items", None, row),
    "flink-canal": lambda row: NAMES | {"old": None, "data": [row], "type": "INSERT", "pkNames": ["id"]},
    "flink-debezium": lambda row: SOURCE | {"before": None, "after": row, "op": "c"},
    "seatunnel-maxwell": lambda row: NAMES | {"old": None, "data": row, "type": "insert", "ts": 1700000000000},
}


@pytest.fixture
def explain(run_explain):
    def run(
        *messages, key="{id}", column="int", rule_table="shop.items", topic="rows", expect=0, skip=False, **settings
    ):
        rules = [{"table": rule_table, "keys": [f"k:{key}"], "columns": {"id": column} if column else None}]
        section = {"change_topics": [topic], "rules": rules, "topics": [{"topic": topic, **settings}]}
        return run_explain(
            section | {"snapshots": "skip" if skip else "delete"}, messages, "--topic", topic, expect=expect
        )

    return run


@pytest.mark.parametrize("envelope", ENVELOPES)
@pytest.mark.parametrize(
    ("settings", "column", "sent", "key"),
    [
        ({"table": "shop.renamed"}, "int", 7, "7"),
        ({"binary_handling": "hex"}, "varbinary(8)", "61626364", "abcd"),
        ({"binary_handling": "base64"}, "varbinary(8)", "YWJj", "abc"),
        ({"binary_handling": "base64-url-safe"}, "varbinary(8)", "Pz8_", "???"),
        ({"decimal_handling": "precise"}, "decimal(6,2)", "BOI=", "12.50"),
        ({"decimal_handling": "string"}, "decimal(9,0)", "1234", "1234"),
        ({"time_precision": "connect"}, "time", 36803000, "10:13:23"),
        ({"time_precision": "microseconds"}, "datetime", 1679581805000000, "2023-03-23 14:30:05"),
        ({"time_precision": "nanoseconds"}, "datetime(3)", 1679581805120000000, "2023-03-23 14:30:05.120"),
        ({"time_zone": "+08:00"}, "timestamp", "2023-03-23 14:30:05", "2023-03-23 06:30:05"),
        ({"producer": "canal"}, "enum('0','1')", "1", "0"),
        ({"producer": "flink"}, "enum('0','1')", "1", "1"),
        ({"producer": "debezium"}, "decimal(6,2)", "BOI=", "12.50"),
        ({"producer": "maxwell", "time_zone": "+08:00"}, "timestamp", "2023-03-23 14:30:05", "2023-03-23 14:30:05"),
    ],
    ids=lambda value: "-".join(value.values()) if isinstance(value, dict) else "",
)
def test_every_setting_applies_to_every_format(explain, envelope, settings, column, sent, key):
    more = {"format": "flattened"} if envelope == "flattened" else {}
    rule_table = settings.get("table", "shop.items")

    result = explain(ENVELOPES[envelope]({"id": sent}), column=column, **more, rule_table=rule_table, **settings)

    # Maxwell itself writes UTC, and its envelope doesn't say whether it was Maxwell.
    also = ["k:2023-03-23 14:30:05"] if envelope == "maxwell" and list(settings) == ["time_zone"] else []
    assert deleted(result) == [*also, f"k:{key}"]


@pytest.mark.parametrize("envelope", ["canal", "maxwell", "flink-canal"])
def test_settings_for_flattened_rows_are_refused_for_other_formats(explain, envelope):
    message = ENVELOPES[envelope](ONE)

    assert "only for `format: flattened`" in explain(message, field_prefix="_", expect=2).stderr
    result = explain(message, format="flattened", table="shop.items", expect=1)
    assert (result.stdout, "`format: flattened`" in result.stderr) == ("", True)


@pytest.mark.parametrize("neighbour", [3, None, "text"])
def test_the_rest_of_a_row_never_decides_who_wrote_it(explain, neighbour):
    row = {"id": "Af8Q", "stock": neighbour}
    rule = {"key": "{id|hex}", "column": "varbinary(8)"}

    assert certainly_deleted(explain(ENVELOPES["flink-canal"](row), **rule)) == [b"k:01ff10"]
    in_canals = explain(CANAL | {"type": "INSERT", "data": [row], "mysqlType": None}, **rule)
    assert deleted(in_canals) == [f"k:{b'Af8Q'.hex()}", "k:01ff10"]


@pytest.mark.parametrize(
    ("message", "ids"),
    [
        (CANAL | {"type": "INIT", "data": [ONE, TWO]}, [1, 2]),
        (CANAL | {"type": "DELETE", "old": [ONE, TWO]}, [1, 2]),
        (CANAL | {"type": "DELETE", "data": [], "old": [ONE]}, [1]),
        (CANAL | {"type": "DELETE", "data": [{}], "old": [ONE]}, [1]),
        (CANAL | {"type": "update", "data": [TWO], "old": [ONE]}, [1, 2]),
        (CANAL | {"type": "Update", "data": TWO, "old": ONE}, [1, 2]),
        (CANAL | {"type": "UPDATE_BEFORE", "data": [ONE]}, [1]),
        (CANAL | {"type": "UPDATE_AFTER", "data": [TWO]}, [2]),
        (CANAL | {"type": "UPDATE_AFTER", "data": [TWO], "old": [ONE]}, [1, 2]),
        (SOURCE | {"op": "+U", "before": ONE, "after": TWO}, [1, 2]),
        (CANAL | {"type": "INSERT", "data": [ONE], "old": [None]}, [1]),
        (CANAL | {"type": "INSERT", "data": [ONE], "dbType": "OB_MYSQL"}, [1]),
        (NAMES | {"type": "DELETE", "data": None, "old": [ONE]}, [1]),
        (NAMES | {"type": "insert", "data": [ONE]}, [1]),
        (NAMES | {"type": "UPDATE", "data": TWO, "old": ONE, "xid": 1}, [1, 2]),
        (NAMES | {"type": "delete", "old": ONE}, [1]),
        (SOURCE | {"op": "U", "before": ONE, "after": TWO}, [1, 2]),
        (SOURCE | {"op": "DELETE", "before": ONE}, [1]),
        (SOURCE | {"op": "-U", "after": ONE}, [1]),
        ({"op": "c", "after": ONE, "source": NAMES | {"schema": None}}, [1]),
        *((debezium_event("shop.items", ONE, connector=name), [1]) for name in ("mariadb", "TiCDC", "OB_MYSQL")),
        ({"type": "HEARTBEAT", "es": 1700000000000, "isDdl": False, "data": None}, []),
        ({"type": "MHEARTBEAT"}, []),
        ({"op": "HEARTBEAT", "source": {}}, []),
        (CANAL | {"type": "UPDATE", "data": [{"beat": 1}], "isHeartbeat": True}, []),
        (SOURCE | {"op": "u", "after": {"beat": 1}, "isHeartbeat": True}, []),
        (CANAL | {"type": "INIT_DDL", "isDdl": True, "sql": "DROP TABLE IF EXISTS items"}, []),
    ],
)
def test_operations(explain, message, ids):
    result = explain(message)

    assert (result.json_lines(), result.stderr) == ([{"action": "delete", "key": f"k:{id_}"} for id_ in ids], "")


def test_a_full_load_is_a_snapshot(explain):
    assert deleted(explain(CANAL | {"type": "INIT", "data": [ONE]}, skip=True)) == []


@pytest.mark.parametrize(
    ("envelope", "column", "sent", "key"),
    [
        ("canal", "binary(4)", "61626364", "abcd"),
        ("canal", "binary(4)", "YWJjZA==", "abcd"),
        ("canal", "binary(4)", "[97, 98, 99, 100]", "abcd"),
        ("canal", "enum('small','large')", "large", "large"),
        ("canal", "timestamp", "2021-05-17 07:22:42 +00:00", "2021-05-17 07:22:42"),
        ("canal", "timestamp(3)", "1624614713.201", "2021-06-25 09:51:53.201"),
        ("flink-canal", "datetime(3)", "2023-03-23 14:30:05", "2023-03-23 14:30:05.000"),
        ("flink-canal", "timestamp(3)", "2023-03-23 14:30:05.12Z", "2023-03-23 14:30:05.120"),
        ("flink-canal", "json", '{"a":1}', '{"a": 1}'),
        ("flink-debezium", "decimal(6,2)", 12.5, "12.50"),
        ("seatunnel-maxwell", "datetime", "2023-03-23T14:30", "2023-03-23 14:30:00"),
    ],
)
def test_spellings_need_no_setting(explain, envelope, column, sent, key):
    assert certainly_deleted(explain(ENVELOPES[envelope]({"id": sent}), column=column)) == [f"k:{key}".encode()]


@pytest.mark.parametrize(
    ("envelope", "column", "sent", "key"),
    [
        ("flink-canal", "bit(16)", "1991", "1991"),
        ("flink-debezium", "bit(16)", "5", "5"),
        ("flink-debezium", "decimal(6,2)", "1200", "1200.00"),
    ],
)
def test_digits_in_a_shared_envelope_may_be_the_number(explain, envelope, column, sent, key):
    assert f"k:{key}" in deleted(explain(ENVELOPES[envelope]({"id": sent}), column=column))


def test_maxwell_writes_times_that_the_zone_of_its_bootstrap_skips(explain):
    message = ENVELOPES["maxwell"]({"id": "2023-03-26 02:30:00"})

    assert deleted(explain(message, column="timestamp", time_zone="Europe/Berlin")) == ["k:2023-03-26 02:30:00"]


@pytest.mark.parametrize("envelope", ["flink-canal", "flink-debezium"])
def test_flink_drops_trailing_zeros(explain, envelope):
    events = [ENVELOPES[envelope]({"id": sent}) for sent in (12.5, "2023-03-23T14:30:05.12")]

    assert {"k:12.50", "k:2023-03-23 14:30:05.120"} <= set(deleted(explain(*events, column=None)))


@pytest.mark.parametrize(
    "message",
    [
        {"before": ONE, "after": None, "op": "d"},
        {"before": None, "after": ONE, "op": "c", "source": {}},
        {"data": [ONE], "type": "INSERT"},
        {"data": ONE, "type": "delete"},
        {"data": [ONE], "type": "DELETE", "database": None, "table": None},
        {"data": [ONE], "type": "DELETE", "database": None, "table": "items"},
    ],
)
def test_a_message_that_names_no_table(explain, message):
    assert deleted(explain(message, table="shop.items")) == ["k:1"]
    assert deleted(explain(message, topic="cdc.shop.items")) == ["k:1"]
    for topic in ("rows", "item.changes"):
        assert "set `table` under `topics`" in explain(message, topic=topic, expect=1).stderr


def test_the_topics_table_is_also_that_of_its_ddl(explain):
    messages = [CANAL | {"type": "TRUNCATE", "isDdl": True, "sql": "TRUNCATE items"}, SOURCE | {"op": "t"}]

    assert swept(explain(*messages, table="shop.renamed", rule_table="shop.renamed")) == ["k:*"] * 2


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        *((debezium_event("shop.items", ONE, connector=name), name) for name in ("postgresql", "sqlserver", "oracle")),
        ({"op": "c", "after": '{"id": 1}', "source": {"connector": "mongodb", "db": "shop"}}, "mongodb"),
        ({"op": "c", "after": ONE, "source": {"db": "shop", "table": "items", "lsn": 1}}, "postgresql"),
        (CANAL | {"type": "INSERT", "data": [ONE], "dbType": "GaussDB"}, "GaussDB"),
        (CANAL | {"type": "MERGE", "old": [ONE]}, 'unknown Canal type "MERGE"'),
        ({"action": "INSERT", "data": [ONE], "db": "shop", "table": "items", "isDdl": False}, "write Canal JSON"),
        ({"postStruct": ONE, "allMetaData": {}, "recordType": "INSERT"}, "have the producer write"),
    ],
)
def test_refusals(explain, message, cause):
    result = explain(message, expect=1)

    assert (result.stdout, cause in result.stderr) == ("", True)


def test_flattened_rows_of_another_database_are_refused(explain):
    message = ENVELOPES["flattened"](ONE) | {"__connector": "postgresql"}

    assert "postgresql" in explain(message, format="flattened", expect=1).stderr
