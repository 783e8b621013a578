"""Messages from other projects' test suites. The expected keys come from Python's reading of the same files."""

import base64
import json
import os
import re
from pathlib import Path

import pytest

from support.effects import certainly_deleted, deleted, deleted_bytes

pytestmark = pytest.mark.samples

# For each file of plain rows, the columns that make up the key.
PLAIN = {
    "debezium/risingwave-with-schema.txt": ["id", "first_name"],
    "debezium/risingwave-no-schema.txt": ["id", "first_name"],
    "debezium/risingwave-payload-only.txt": ["l_orderkey", "l_shipdate", "l_extendedprice"],
    "debezium/paimon-null-schema-delete.txt": ["id", "weight"],
    "debezium/flinkcdc-sink.txt": ["id", "name"],
    "canal/flinkcdc-sink.txt": ["id", "name"],
    "canal/paimon-ddl-update-delete.txt": ["_id", "v2"],
    "canal/paimon-null-to-value.txt": ["_id", "v4"],
    "canal/risingwave-multi-row.txt": ["v1", "v2"],
    "maxwell/paimon-insert-update-delete.txt": ["id", "weight"],
    "maxwell/risingwave-datetime.txt": ["name", "is_adult", "birthday"],
    "maxwell/docs-bootstrap.txt": ["txt"],
}
NO_ROWS = [
    "debezium/paimon-history-record.json",
    "debezium/iceberg-schema-change.json",
    "debezium/docs-transaction-markers.txt",
    "maxwell/docs-table-alter.json",
]
REFUSED = {
    "canal/paimon-incomplete.txt": "does not name its database and table",
    "maxwell/maxwell-encrypted-data.json": "encrypt=none",
    "other/paimon-aws-dms.txt": "AWS DMS",
    "other/risingwave-avro-container.bin": "Avro container",
    "debezium-flat/iceberg-unwrapped.json": "format: flattened",
}
TESTED_BY_NAME = [
    "canal/paimon-all-types.txt",
    "debezium/paimon-all-types.txt",
    "debezium/flinkcdc-all-types-base64.json",
    "debezium/iceberg-snapshot-date.json",
    "debezium/risingwave-sink-key-value.txt",
]


def sample(name):
    return Path(os.environ["CACHEWARDEN_SAMPLES"], name)


def messages_in(name):
    """Numbers stay text."""
    text = re.sub(r"^/\*.*?\*/", "", sample(name).read_text(), flags=re.DOTALL)
    return [json.loads(line, parse_float=str, parse_int=str) for line in text.splitlines() if line]


def rows_of(message):
    message = message.get("payload", message)
    if "op" in message:
        return [row for row in (message["before"], message["after"]) if row]
    new, old = message["data"], message.get("old")
    if isinstance(new, dict):
        new, old = [new] if new else [], old and [old]
    return (new or []) + [row | changed for row, changed in zip(new or [], old or [], strict=False)]


@pytest.fixture
def explain(cachewarden):
    def run(*arguments, keys, columns=None, expect=0, stdin="", **settings):
        config = {"invalidate": {"rules": [{"table": "*.*", "keys": keys, "columns": columns}], **settings}}
        return cachewarden("explain", *arguments, config=config, expect=expect, stdin=stdin)

    return run


def test_every_file_is_covered():
    found = {str(path.relative_to(sample(""))) for path in sample("").glob("*/*")}
    assert found == {*PLAIN, *NO_ROWS, *REFUSED, *TESTED_BY_NAME}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_rows(explain, name):
    rows = [{k.lower(): v for k, v in row.items()} for message in messages_in(name) for row in rows_of(message)]
    expected = {"|".join(values) for row in rows if None not in (values := [row[column] for column in PLAIN[name]])}

    result = explain(sample(name), keys="|".join(f"{{{column}}}" for column in PLAIN[name]))

    assert expected
    assert set(certainly_deleted(result)) <= {key.encode() for key in expected} <= set(deleted_bytes(result))


@pytest.mark.parametrize("name", NO_ROWS)
def test_no_rows(explain, name):
    result = explain(sample(name), keys="k:{id}")
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(explain, name):
    result = explain(sample(name), keys="k", expect=1)
    assert result.stdout == ""
    assert REFUSED[name] in result.stderr


def test_one_table_gives_the_same_keys_from_canal_and_debezium(explain):
    [canal] = messages_in("canal/paimon-all-types.txt")
    spatial = re.compile("point|geometry|line|polygon")
    # The two captures hold different instants in _timestamp.
    names = [name for name in canal["mysqlType"] if not spatial.search(name) and name != "_timestamp"]
    text = canal["data"][0] | {
        "_enum": "value1",
        "_set": "a,b",
        "_bin": "bytes\0\0\0\0\0",
        "_timestamp0": "2023-03-23 07:10:00",
    }
    for name in names:
        if "zerofill" not in name:
            continue
        del text[name]  # padded by MySQL; the live test checks the widths
    for half in (names[:35], names[35:]):
        keys = [f"{name}={{{name}}}" for name in half]
        zone = [{"topic": "canal", "time_zone": "America/Los_Angeles"}]
        from_canal = deleted(explain("--topic=canal", sample("canal/paimon-all-types.txt"), keys=keys, topics=zone))
        from_debezium = deleted(explain(sample("debezium/paimon-all-types.txt"), keys=keys, columns=canal["mysqlType"]))

        assert from_debezium == from_canal[: len(half)]
        assert {f"{name}={text[name]}" for name in half if name in text} <= set(from_debezium)


def test_types_from_debezium_schemas(explain):
    keys = ["{_bit1} {_bit} {_fixed} {_date} {_datetime} {_datetime6} {_timestamp0} {_time} {_bin|hex} {_set}"]
    assert deleted(explain(sample("debezium/paimon-all-types.txt"), keys=keys))[:1] == [
        "1 1991 123456789876543212345678987654321.110 2023-03-23 2023-03-23 14:30:05 2023-03-23 14:30:05.123456 "
        "2023-03-23 07:10:00 10:13:23 62797465730000000000 a,b"
    ]
    assert deleted(explain(sample("debezium/iceberg-snapshot-date.json"), keys="{order_date}")) == ["2016-02-21"]
    flattened = ["--topic=testc.inventory.orders", sample("debezium-flat/iceberg-unwrapped.json")]
    topics = [{"topic": "^testc", "format": "flattened"}]
    assert deleted(explain(*flattened, keys="{@table}:{id}:{order_date}", topics=topics)) == ["orders:10003:2016-02-19"]


def test_base64_values_under_schemas_that_are_out_of_step(explain):
    messages = json.loads(sample("debezium/flinkcdc-all-types-base64.json").read_text()).values()
    types = {"id": "serial", "big_un_c": "serial", "decimal_c": "decimal(8,4)", "big_decimal_c": "decimal(65,1)"}
    types |= {"file_uuid": "binary(16)", "bit_c": "bit(64)", "date_c": "date", "datetime6_c": "datetime(6)"}
    key = " ".join(f"{{{name}}}" for name in types).replace("uuid", "uuid|uuid")
    bits = int.from_bytes(base64.b64decode("BAQEBAQEBAQ="), "little")
    expected = f"1 {2**64 - 1} 123.4567 34567892.1 651aed08-390f-4893-b2f1-36923e7b7400 {bits} 2020-07-17"

    for message in messages:
        result = explain(keys=key, columns=types, stdin=json.dumps(message))
        assert deleted(result) == [f"{expected} 2020-07-17 18:00:22.123456"]
        assert explain(keys="{id}", stdin=json.dumps(message), expect=1).stdout == ""


def test_keys_and_values(explain):
    name = "debezium/risingwave-sink-key-value.txt"
    values = [line.split("\t")[1] for line in sample(name).read_text().splitlines() if "\t" in line]
    rows = [row for value in values for row in rows_of(json.loads(value))]

    result = explain("--keyed", sample(name), keys="{id}:{v_varchar}:{v_bytea|hex}")

    assert set(deleted(result)) == {f"{r['id']}:{r['v_varchar']}:{base64.b64decode(r['v_bytea']).hex()}" for r in rows}
