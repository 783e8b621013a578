"""`max` and `min` on each type of column."""

from datetime import datetime
from decimal import Decimal

import pytest

from support.write_oracle import BatchWriter, write

# In rising order. Most would be in another as text, or as a DOUBLE.
RISING = {
    "TINYINT": [-128, "-9", 0, 9, 10, 127],
    "BIGINT": [-(2**63), -(2**63) + 1, 2**53, 2**53 + 1, 2**63 - 2, "9223372036854775807"],
    "BIGINT UNSIGNED": [0, 9, 10, 2**63, 2**64 - 2, 2**64 - 1],
    "DECIMAL(30,20)": [-10, -9, Decimal("1e-20"), 1, Decimal("1.00000000000000000001"), 10],
    "DECIMAL(65,2)": [-(10**60) - 1, -(10**60), Decimal("0.01"), 9, 10**60, 10**60 + 1],
    "FLOAT": [-1e30, 0.1, 9, 1234567, 1234567.5, 1e30],
    "DOUBLE": [-1e300, 1e-300, 0.1, "0.10000000000000002", 9, 1e300],
    "YEAR": [1901, 70, "1999", 27, 2070, 2155],
    "DATE": ["1000-01-01", "1969-12-31", "2027-01-09", "2027-01-10 00:00:00", "2027-10-01", "9999-12-31"],
    "DATETIME(6)": [
        "1000-01-01",
        "2027-01-31T18:00:00+08:00",
        "2027-01-31 11:00:00",
        "2027-01-31T11:00:00.000001Z",
        "2027-01-31T09:00:00-05:00",
        "9999-12-31 23:59:59.999999",
    ],
    "TIMESTAMP(1)": [
        "1970-01-02 00:00:00",
        "2027-01-31T18:00:00+08:00",
        "2027-01-31 11:00:00",
        "2027-01-31 11:00:00.5",
        "2027-01-31T09:00:00-05:00",
        "2038-01-19 03:14:07",
    ],
    "TIME(3)": ["-100:00:00", "-09:00:00", "00:00:00.001", "09:00:00", "99:00:00", "100:00:00"],
}
COLUMNS = {f"c{number}": kind for number, kind in enumerate(RISING)}


@pytest.mark.parametrize(("op", "batch_size"), [("upsert", 1), ("upsert", 1000), ("update", 1000)])
def test_each_type_keeps_its_extreme(sql, cachewarden, op, batch_size):
    """Each row starts as NULL and is offered two neighbouring values, in one order or the other."""
    columns = ", ".join(f"{name} {kind} NULL" for name, kind in COLUMNS.items())
    sql.execute(f"CREATE TABLE expected (id INT PRIMARY KEY, {columns})", "CREATE TABLE t LIKE expected")
    offers = [(change, pair) for change in ("max", "min") for n in range(5) for pair in ((n, n + 1), (n + 1, n))]
    # A YEAR gives its write a statement of its own, so it is kept apart from the others.
    parts = [[name for name, kind in COLUMNS.items() if (kind == "YEAR") == is_year] for is_year in (False, True)]

    def values(names, place):
        return {name: RISING[COLUMNS[name]][place] for name in names}

    messages = [
        write("insert", "expected", {"id": row}, set=values(COLUMNS, max(pair) if change == "max" else min(pair)))
        for row, (change, pair) in enumerate(offers)
    ]
    sql.execute_many("INSERT INTO t (id) VALUES (%s)", [(row,) for row in range(len(offers)) if op == "update"])
    messages += [
        write(op, "t", {"id": row}, **{change: values(names, pair[turn])})
        for names in parts
        for turn in (0, 1)
        for row, (change, pair) in enumerate(offers)
    ]

    assert BatchWriter(cachewarden, sql, ["t", "expected"]).apply(messages, batch_size) == {}

    query = f"SELECT {', '.join(COLUMNS)}, c5 + 0e0 FROM {{}} ORDER BY id"  # a FLOAT is shown with six digits
    assert sql.query_dicts(query.format("t")) == sql.query_dicts(query.format("expected"))


def test_a_timestamp_compares_as_an_instant_when_the_clocks_go_back(sql, cachewarden):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, wall DATETIME, instant TIMESTAMP NULL)")
    writer = BatchWriter(cachewarden, sql, ["t"], time_zone="Europe/Berlin")
    times = ["2027-10-31T02:10:00+01:00", "2027-10-31T02:50:00+02:00", "2027-10-31 01:59:00"]

    writer.apply(
        write("upsert", "t", {"id": row}, max={"wall": time, "instant": time}) for time in times for row in (1, 2)
    )

    latest = (datetime(2027, 10, 31, 2, 50), datetime.fromisoformat(times[0]).timestamp())
    assert sql.query("SELECT wall, UNIX_TIMESTAMP(instant) FROM t") == [latest, latest]


def test_a_value_that_cannot_be_compared_or_stored_is_a_dead_letter(sql, cachewarden):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n TINYINT, seen DATETIME, lap TIME, name TEXT, bits BIT(8))",
        "INSERT INTO t VALUES (1, 5, '2027-01-01', '01:00:00', 'a', 1)",
    )
    before = sql.query("SELECT * FROM t")
    cases = [
        ({"max": {"n": "many"}}, '"max" needs a number'),
        ({"min": {"n": None}}, '"min" needs a number or a time'),
        ({"max": {"n": 300}}, "Out of range"),
        ({"min": {"n": 300}}, None),
        ({"min": {"seen": "soon"}}, "needs a time"),
        ({"max": {"seen": "2027-02-30"}}, "needs a time"),
        ({"max": {"seen": 1801420200}}, "needs a time"),
        ({"min": {"lap": "fast"}}, "needs a time"),
        ({"max": {"name": "b"}}, "numbers or times"),
        ({"max": {"bits": 2}}, "numbers or times"),
        ({"max": {"id": 2}}, "cannot be changed"),
        ({"max": {"n": 9}, "min": {"n": 1}}, "given twice"),
    ]

    reasons = BatchWriter(cachewarden, sql, ["t"]).apply(write("upsert", "t", {"id": 1}, **case) for case, _ in cases)

    for index, (case, cause) in enumerate(cases):
        assert cause in reasons[index] if cause else index not in reasons, case
    assert sql.query("SELECT * FROM t") == before


ODD_VALUES = [
    *[0, -1, 256, 2**64, -(10**70), 10**399, Decimal("0.5"), Decimal("-0.0001"), 1e-320, 1e308, 3.5e38, "+1", 69, 1900],
    *["1969-01-01", "2040-01-01T00:00:00Z", "2027-01-31 10:59:59.9999996", "9999-12-31 23:59:59.9999999"],
    *["25:00", "838:59:59.9", "-838:59:59", "08:59:59.9996"],
]


@pytest.mark.soak
@pytest.mark.parametrize("op", ["upsert", "update"])
def test_torture_an_odd_extreme_does_the_same_merged_and_alone(sql, cachewarden, op):
    """A table with a trigger gets each write as its own statement. Two ordinary values surround each odd one."""
    columns = ", ".join(f"{name} {kind} NULL" for name, kind in COLUMNS.items())
    sql.execute(
        f"CREATE TABLE merged (id INT PRIMARY KEY, {columns})",
        "CREATE TABLE alone LIKE merged",
        "CREATE TRIGGER idle BEFORE DELETE ON alone FOR EACH ROW DO 0",
    )
    cases = [(change, name, value) for name in COLUMNS for value in ODD_VALUES for change in ("max", "min")]
    writer = BatchWriter(cachewarden, sql, ["merged", "alone"])
    refused = {}
    for table in ["merged", "alone"]:
        sql.execute_many(f"INSERT INTO {table} (id) VALUES (%s)", [(row,) for row in range(len(cases))])
        messages = [
            write(op, table, {"id": row}, **{change: {name: value}})
            for row, (change, name, odd) in enumerate(cases)
            for value in (RISING[COLUMNS[name]][2], odd, RISING[COLUMNS[name]][3], RISING[COLUMNS[name]][2])
        ]
        refused[table] = writer.apply(messages, batch_size=4)

    assert [cases[index // 4] for index in refused["merged"].keys() ^ refused["alone"].keys()] == []
    merged, alone = (sql.query(f"SELECT {', '.join(COLUMNS)}, c5 + 0e0 FROM {table} ORDER BY id") for table in refused)
    assert [case for case, *rows in zip(cases, merged, alone, strict=True) if rows[0] != rows[1]] == []
