"""What a message's values become in each type of column, and which messages are refused."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import jsonschema
import pytest

from stack.paths import ROOT
from support.write_oracle import BatchWriter, group, write

WIDE = Decimal("12345678901234567890123456789012345.123456789012345678901234567890")
TRICKY = "it's \\' \"; DROP TABLE t; -- \0\n\r\x1a %_ `é🍵"
# type: (as the message has it, as MySQL gives it back)
VALUES = {
    "BIGINT": [(2**53 + 1,) * 2, (-(2**63),) * 2, ("9223372036854775807", 2**63 - 1), (1e3, 1000), (True, 1)],
    "BIGINT UNSIGNED": [(2**64 - 1,) * 2, (2**53 + 1,) * 2, ("007", 7)],
    "DECIMAL(38,18)": [(Decimal("-99999999999999999999.999999999999999999"),) * 2, (1e-18, Decimal("1e-18"))],
    "DECIMAL(65,30)": [(WIDE, WIDE), (Decimal("-0.5"),) * 2],
    "DOUBLE": [(0.1, 0.1), (1.7976931348623157e308,) * 2, (2.5e-300,) * 2, (3, 3.0)],
    "FLOAT": [(0.5, 0.5), (-2, -2.0)],
    "BIT(64)": [(2**64 - 1, b"\xff" * 8), (5, b"\0" * 7 + b"\5")],
    "VARCHAR(60)": [(TRICKY, TRICKY), (Decimal("1.50"), "1.50"), ("", ""), ({"a": 1}, '{"a":1}')],
    "TEXT": [("é" * 30000,) * 2, ("x",) * 2],
    "VARCHAR(4) CHARACTER SET latin1": [("é€", "é€"), ("a", "a")],
    "BLOB": [(bytes(range(256)),) * 2, ({"base64": "AP8n"}, b"\0\xff'"), ("é", "é".encode()), (b"", b"")],
    "BINARY(3)": [(b"\1", b"\1\0\0"), (b"abc", b"abc")],
    "ENUM('2','1','it''s')": [(1, "1"), ("it's", "it's")],
    "SET('a','b')": [("b,a", "a,b"), ("", "")],
    "DATE": [("2028-02-29", date(2028, 2, 29)), ("1000-01-01", date(1000, 1, 1))],
    "DATETIME(6)": [
        ("2027-03-04T05:06:07.000089", datetime(2027, 3, 4, 5, 6, 7, 89)),
        ("2027-01-01T00:30:00.5+01:00", datetime(2026, 12, 31, 23, 30, 0, 500000)),
        ("9999-12-31 23:59:59", datetime(9999, 12, 31, 23, 59, 59)),
    ],
    "TIMESTAMP NULL": [("2027-03-04T05:06:07Z", datetime(2027, 3, 4, 5, 6, 7))],
    "TIME(3)": [("-838:59:59", -timedelta(hours=838, minutes=59, seconds=59)), ("0:0:1.5", timedelta(seconds=1.5))],
    "YEAR": [(2027, 2027), ("1901", 1901)],
    "JSON": [({"é": [2**63 - 1, None, "🍵"]},) * 2, ("[1]", [1]), (False, False)],
}


@pytest.mark.parametrize("way", ["insert", "upsert", "update", "one by one"])
def test_every_type_is_written_without_loss(sql, cachewarden, way):
    """`update` gives no `needed`, so it can't be sent as an upsert, and goes through a join."""
    names = {kind: f"c{number}" for number, kind in enumerate(VALUES)}
    sql.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, needed INT NOT NULL, {','.join(f'{names[k]} {k}' for k in names)})"
    )
    rows = [{kind: [*pairs, (None, None)][n % (len(pairs) + 1)] for kind, pairs in VALUES.items()} for n in range(8)]
    op, extra = ("update", {}) if way == "update" else (way.replace("one by one", "upsert"), {"needed": 1})
    if way == "update":
        sql.execute_many("INSERT INTO t (id, needed) VALUES (%s, 1)", [(n,) for n in range(len(rows))])
    sets = [{names[kind]: given for kind, (given, _) in row.items()} | extra for row in rows]
    messages = [write(op, "t", {"id": n}, set=values) for n, values in enumerate(sets)]

    assert BatchWriter(cachewarden, sql, ["t"]).apply(messages, 1 if way == "one by one" else 100) == {}

    for row, stored in zip(rows, sql.query_dicts("SELECT * FROM t ORDER BY id"), strict=True):
        stored[names["JSON"]] = json.loads(stored[names["JSON"]] or "null")
        assert {kind: stored[names[kind]] for kind in row} == {kind: wanted for kind, (_, wanted) in row.items()}


ODD_VALUES = [
    *[None, True, 0, -1, 256, 2**64, -(10**70), 10**399, Decimal("0.5"), Decimal("-0.0001"), 1e-320, 1e308],
    *["", " ", "abc", "1 ", "+1", "1x", "1e999", "-", "é", "🍵", "\0", "a" * 70, "a" + " " * 70, "a,b"],
    *[
        "0000-00-00",
        "2027-02-30",
        "2027-01-01 10:00:00.1234567",
        "1969-01-01",
        "2040-01-01T00:00:00Z",
        "25:00",
        "2027-01-31 18:30.5",
    ],
    *[b"\xff" * 5, [], {"a": "x" * 9}, "[1e999]", json.loads("[" * 110 + "]" * 110)],
]


def test_no_value_holds_a_source_up_or_is_judged_otherwise_than_by_the_server(sql, cachewarden):
    """A table with a trigger gets each write as its own statement, and the worker refuses nothing beforehand."""
    kinds = [*VALUES, "TINYINT UNSIGNED NOT NULL DEFAULT 0", "CHAR(2) CHARACTER SET utf8mb3", "FLOAT(4,1)", "POINT"]
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(kinds))
    sql.execute(
        f"CREATE TABLE merged (id INT PRIMARY KEY, needed INT NOT NULL, {columns})",
        "CREATE TABLE alone LIKE merged",
        "CREATE TRIGGER idle BEFORE DELETE ON alone FOR EACH ROW DO 0",
    )
    cases = [{f"c{number}": value} for number in range(len(kinds)) for value in ODD_VALUES]
    writer = BatchWriter(cachewarden, sql, ["merged", "alone"])
    refused = {}
    for table in ["merged", "alone"]:
        sql.execute_many(f"INSERT INTO {table} (id, needed) VALUES (%s, %s)", [(n, 1) for n in range(len(cases))])
        refused[table] = writer.apply(write("update", table, {"id": n}, set=case) for n, case in enumerate(cases))

    assert [cases[index] for index in refused["merged"].keys() ^ refused["alone"].keys()] == []
    as_bytes = ", ".join(f"CAST(c{number} AS BINARY)" for number in range(len(kinds)))
    merged, alone = (sql.query(f"SELECT {as_bytes} FROM {table} ORDER BY id") for table in refused)
    assert [case for case, *rows in zip(cases, merged, alone, strict=True) if rows[0] != rows[1]] == []


KEYS = {
    "BIGINT UNSIGNED": [2**53, 2**53 + 1, 2**64 - 2, 2**64 - 1],
    "DECIMAL(30,2)": [Decimal(f"1234567890123456789012345.0{n}") for n in range(4)],
    "VARCHAR(40) COLLATE utf8mb4_bin": ["1", "01", "🍵", TRICKY],
    "BINARY(2)": [b"\0\0", b"a", b"A", b"\xff'"],
    "DATETIME(3)": [f"2027-01-01 00:00:00.00{n}" for n in range(4)],
    "TIMESTAMP": [f"2027-01-01T00:00:0{n}Z" for n in range(4)],
}


def test_keys_of_every_type_find_exactly_their_row(sql, cachewarden):
    messages = []
    for number, (kind, keys) in enumerate(KEYS.items()):
        sql.execute(f"CREATE TABLE t{number} (k {kind} NOT NULL PRIMARY KEY, n INT NOT NULL, other INT NOT NULL)")
        messages += [write("insert", f"t{number}", set={"k": key, "n": 0, "other": n}) for n, key in enumerate(keys)]
    writer = BatchWriter(cachewarden, sql, ["t*"])
    assert writer.apply(messages) == {}
    messages = []
    for number, keys in enumerate(KEYS.values()):
        messages += [write("update", f"t{number}", {"k": key}, add={"n": n + 1}) for n, key in enumerate(keys)]
        messages += [write("delete", f"t{number}", {"k": key}) for key in keys[1:3]]

    assert writer.apply(messages) == {}

    for number in range(len(KEYS)):
        assert sql.query(f"SELECT other, n FROM t{number} ORDER BY other") == [(0, 1), (3, 4)]


def test_no_key_holds_a_source_up_or_deletes_another_row(sql, cachewarden):
    kinds = [*KEYS, "VARCHAR(3) CHARACTER SET latin1", "CHAR(3) CHARACTER SET utf8mb3", "DATE", "DOUBLE", "TIME"]
    bystander = {"VARCHAR(3) CHARACTER SET latin1": "?", "CHAR(3) CHARACTER SET utf8mb3": "?", "DOUBLE": 7}
    for number, kind in enumerate(kinds):
        sql.execute(f"CREATE TABLE t{number} (k {kind} NOT NULL PRIMARY KEY, n INT)")
        if kind in bystander:
            sql.query(f"INSERT INTO t{number} VALUES (%s, 77)", bystander[kind])

    BatchWriter(cachewarden, sql, ["t*"]).apply(
        write(op, f"t{number}", {"k": value}, **({} if op == "delete" else {"set": {"n": 1}}))
        for number in range(len(kinds))
        for op in ["upsert", "delete"]
        for value in ODD_VALUES
    )

    assert [sql.value(f"SELECT COUNT(*) FROM t{kinds.index(kind)} WHERE n = 77") for kind in bystander] == [1, 1, 1]


@pytest.mark.soak
def test_torture_no_key_or_version_holds_a_versioned_table_up_or_hides_another_row(sql, cachewarden):
    """A text beside the key has the server work out what to remember of it."""
    kinds = [*KEYS, "VARCHAR(3) CHARACTER SET latin1", "CHAR(3) CHARACTER SET utf8mb3", "DATE", "DOUBLE", "TIME"]
    writer = BatchWriter(cachewarden, sql, [{"table": "t*", "version_column": "v"}])
    for number, kind in enumerate(kinds):
        table, other = f"t{number}", f"tv{number}"
        sql.execute(
            f"CREATE TABLE {table} (k {kind} NOT NULL, s CHAR(1), v INT, PRIMARY KEY (k, s))",
            f"CREATE TABLE {other} (k INT PRIMARY KEY, v {kind} NULL)",
        )
        for op in ["delete", "upsert", "insert"]:
            writer.apply(write(op, table, {"k": value, "s": "s"}, set={"v": 5}) for value in ODD_VALUES)
            writer.apply(write(op, other, {"k": 1}, set={"v": value}) for value in ODD_VALUES)
        if "CHARACTER SET" in kind:
            assert writer.apply([write("upsert", table, {"k": "?", "s": "s"}, set={"v": 1})]) == {}
            assert sql.value(f"SELECT COUNT(*) FROM {table} WHERE k = '?'") == 1


def test_names_are_quoted_and_match_in_any_case(sql, cachewarden):
    sql.execute(
        "CREATE TABLE `order` (`key` INT, `group` CHAR(2), `a``b; --` INT, `Größe` INT, PRIMARY KEY (`key`, `group`))"
    )
    key = {"GROUP": "g", "key": 1}
    messages = [write("upsert", "order", key, add={"a`b; --": 1}, set={"GRÖßE": 2, "key": "1"}) for _ in range(6)]

    assert BatchWriter(cachewarden, sql, ["order"]).apply(messages) == {}

    assert sql.query("SELECT * FROM `order`") == [(1, "g", 6, 2)]


def test_times_follow_the_time_zone_on_both_sides_of_summer_time(sql, cachewarden):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, wall DATETIME, instant TIMESTAMP NULL, made DATETIME DEFAULT NOW())"
    )
    given = ["2027-01-15 12:00:00", "2027-07-15 12:00:00", "2027-01-15T12:00:00Z", "2027-07-15T12:00:00-02:00"]
    messages = [write("upsert", "t", {"id": n}, set={"wall": text, "instant": text}) for n, text in enumerate(given)]
    messages.append(write("upsert", "t", {"id": 9}, set={"instant": "27/7/15 12:00"}))

    reasons = BatchWriter(cachewarden, sql, ["t"], time_zone="Europe/Paris").apply(messages)

    assert list(reasons) == [4] and "is not a time such as" in reasons[4]
    assert sql.query("SELECT HOUR(wall), HOUR(instant) FROM t ORDER BY id") == [(12, 11), (12, 10), (13, 12), (16, 14)]
    assert sql.value("SELECT ROUND(TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), made) / 60) FROM t") in (1, 2)


def test_each_refusal_names_its_cause_and_spares_its_neighbours(sql, cachewarden):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n TINYINT, s VARCHAR(3), b BLOB, d DATE, twice INT AS (n * 2))",
        "CREATE TABLE versioned (id INT PRIMARY KEY, v INT, n INT)",
        "CREATE TABLE no_key (n INT)",
        "CREATE TABLE flat (id INT PRIMARY KEY) ENGINE = MyISAM",
        "CREATE VIEW seen AS SELECT id FROM t",
    )
    row = {"id": 1}
    refused = [
        ("{not json", "JSON"),
        (b'{"op": "\xff"}', "UTF-8"),
        ("", "empty"),
        ('{"op":"delete","op":"delete"}', "given twice"),
        ('{"op":"insert","table":"t","set":{"id":2,"s":' + "[" * 9000 + "]" * 9000 + "}}", "deep"),
        (write("upsert", "t", row, set={"twice": 2}), "twice is a generated column"),
        (write("upsert", "t", row, set={"colour": 2}), "has no column colour"),
        (write("upsert", "t", {"n": 1}), "exactly the key columns"),
        (write("upsert", "t", {"id": Decimal("1.5")}), "not exactly a value of int"),
        (write("delete", "t", {"id": "1 OR 1=1"}), "not exactly a value of int"),
        (write("upsert", "t", row, set={"id": 2}), "cannot be changed"),
        (write("upsert", "t", row, set={"n": 1}, add={"N": 1}), "n is given twice"),
        (write("upsert", "t", row, set={"n": 128}), "out of range"),
        (write("upsert", "t", row, set={"s": "four"}), "too long"),
        (write("upsert", "t", row, set={"b": {"hex": "abc"}}), "pairs of hexadecimal digits"),
        (write("upsert", "t", row, set={"b": {"base64": "a b="}}), "standard base64"),
        (write("upsert", "t", row, set={"d": 1800000000}), "write a time as a string"),
        (write("upsert", "t", row, set={"d": "2027-02-30"}), "Incorrect date value"),
        (write("upsert", "t", row, add={"s": 1}), "numeric column"),
        (write("update", "t", {"id": 77}, set={"n": 1}), "no row with that key"),
        (write("upsert", "versioned", row, set={"n": 1}), "must give v"),
        (write("upsert", "versioned", row, set={"v": "new"}), "must be a number"),
        (write("upsert", "versioned", row, set={"v": 1}, add={"n": 1}), '"add" is refused'),
        (write("delete", "t", row, set={"n": 1}), "only the table's version_column"),
        (write("delete", "no_key", {"n": 1}), "has no primary key"),
        (write("insert", "flat", set=row), "MyISAM"),
        (write("insert", "seen", set=row), "is a view"),
        (write("insert", "absent", set=row), "doesn't exist"),
        (write("delete", "cachewarden_checkpoints", {"source": "x"}), "not in write_behind.tables"),
        (write("insert", "elsewhere.t", set=row), "not in write_behind.tables"),
    ]
    good = write("upsert", f"{sql.name}.t", row, add={"n": 1})
    writer = BatchWriter(cachewarden, sql, ["*", {"table": "versioned", "version_column": "v"}])

    reasons = writer.apply([message for bad, _ in refused for message in (good, bad)])

    assert list(reasons) == list(range(1, 2 * len(refused), 2))
    assert [(part, told) for (_, part), told in zip(refused, reasons.values(), strict=True) if part not in told] == []
    assert sql.query("SELECT id, n FROM t") == [(1, len(refused))]


def test_the_json_schema_accepts_the_shapes_that_the_worker_does(mysql, cachewarden):
    """The table takes anything, so only a message's shape can get it refused."""
    mysql.execute("CREATE TABLE t (k VARBINARY(20) PRIMARY KEY DEFAULT '', n DOUBLE, v INT)")
    schema = json.loads((ROOT / "schemas/write.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    absent = object()
    choices = {
        "op": [absent, None, 1, "", "merge", "Upsert"],
        "table": [absent, None, 1, "", "t.", ".t", "a.b.c", "t ", "t\t", "🍵", "t" * 65],
        "key": [absent, None, {}, [], "k", {"k": None}, {"k": []}, {"k": {"hex": 1}}, {"k": {"hex": "ff"}}, {"k": 1.5}],
        "set": [absent, None, {}, [], 1, {"n": None, "v": 1}],
        "add": [absent, None, {}, [], {"n": 1}, {"n": "-1.5e2"}, {"n": "1."}, {"n": None}, {"n": True}, {"n": ""}],
        "max": [None, {}, [], 1, {"n": 1}, {"n": "-1.5e2"}, {"n": None}, {"n": True}, {"n": [1]}],
        "min": [{"n": 1.5}, {"n": {}}],
        "writes": [None, [], [write("delete", "t", {"k": "k"})]],
        "id": [None, "", "é" * 255, "é" * 256, 7, True, {}],
        "sets": [{}],
    }
    shapes = [[], "text", 1, None]
    for op in ["upsert", "update", "insert", "delete"]:
        for member, values in choices.items():
            for value in values:
                base = write(op, "t", {"k": str(len(shapes))}, **({} if op == "delete" else {"set": {"v": 1}}))
                shapes.append({name: item for name, item in (base | {member: value}).items() if item is not absent})
    good = write("upsert", "t", {"k": "k"})
    shapes += [group(good, shape) for shape in shapes]
    shapes += [group(good) | {name: value} for name in choices for value in choices[name] if value is not absent]
    shapes += [{"writes": writes} for writes in ({}, good, "text", [[good]], [group(good)])]

    reasons = BatchWriter(cachewarden, mysql, ["t"]).apply(map(json.dumps, shapes))

    of_the_row = ("no row with that key", "Duplicate entry")
    refused = {index for index, reason in reasons.items() if not any(part in reason for part in of_the_row)}
    assert [shape for index, shape in enumerate(shapes) if validator.is_valid(shape) == (index in refused)] == []
    assert 40 < len(refused) < len(shapes) - 40
    assert all(map(validator.is_valid, schema["examples"]))
