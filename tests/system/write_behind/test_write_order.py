"""Runs of writes whose order or steps show only in other tables, or in what the server adds to a row.

Each goes through the running service as one flush, and is compared with one statement a message.
"""

import random

import pytest

from stack import SqlServer
from support.write_oracle import BatchWriter, Oracle, dead_letter_reasons, encode, read_cells, write, write_config
from support.write_workloads import ALLOW_LOOSE_REFERENCES

SPARE = range(100, 140)  # rows that matter to nothing, and make a run long enough to be merged boldly


def parent(name):
    rows = ", ".join(f"({row}, {row}, 0)" for row in [*range(1, 10), *SPARE])
    return [
        f"CREATE TABLE {name} (id INT PRIMARY KEY, code INT, n INT NOT NULL, KEY (code))",
        f"INSERT INTO {name} VALUES {rows}",
    ]


def child(*links, row):
    columns = ", ".join(f"c{number} INT, FOREIGN KEY (c{number}) REFERENCES {to}" for number, to in enumerate(links))
    return [ALLOW_LOOSE_REFERENCES, f"CREATE TABLE child (id INT PRIMARY KEY, {columns})", f"INSERT child VALUES {row}"]


def delete(row, table="a"):
    return write("delete", table, {"id": row})


def update(row, table="a", **values):
    return write("update", table, {"id": row}, set=values)


def insert(table="a", **values):
    return write("insert", table, set=values)


STAMPED = [
    "CREATE TABLE a (id INT PRIMARY KEY, n INT, at DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)",
    "INSERT INTO a VALUES (1, 0, '2020-01-01'), (2, 0, '2020-01-01'), (3, 0, '2020-01-01')",
]
LONG_COLUMNS = [f"t{number}" for number in range(11)]

# name: (set-up, messages)
RUNS = {
    "a restricted delete comes before the one that would free it": (
        [*parent("a"), *child("a (id) ON DELETE CASCADE", "a (id)", row="(1, 1, 2)")],
        [delete(2), delete(1), *map(delete, SPARE), write("upsert", "a", {"id": 9}, add={"n": 1})],
    ),
    "the same, with the parents in two tables": (
        [*parent("a"), *parent("b"), *child("a (id) ON DELETE CASCADE", "b (id)", row="(1, 1, 2)")],
        [delete(3), delete(2, "b"), delete(1), *map(delete, SPARE)],
    ),
    "one column is cleared by one parent and cascades from another": (
        [
            *parent("a"),
            *parent("b"),
            *child("a (id) ON DELETE SET NULL", row="(1, 1)"),
            "ALTER TABLE child ADD FOREIGN KEY (c0) REFERENCES b (id) ON DELETE CASCADE",
        ],
        [delete(3), delete(1, "b"), delete(1), *map(delete, SPARE)],
    ),
    "a delete cascades back into its own table": (
        [
            *parent("a"),
            *child("a (id) ON DELETE CASCADE", row="(7, 1)"),
            "UPDATE a SET code = IF(id = 2, 7, NULL)",
            "ALTER TABLE a ADD FOREIGN KEY (code) REFERENCES child (id) ON DELETE CASCADE",
        ],
        [delete(1), *(update(row, n=5) for row in [2, *SPARE])],
    ),
    "a delete cascades to the next row to be deleted": (
        [
            *parent("a"),
            *child("a (id) ON DELETE CASCADE", row="(7, 1)"),
            "UPDATE a SET code = IF(id = 2, 7, NULL)",
            "ALTER TABLE a ADD FOREIGN KEY (code) REFERENCES child (id) ON DELETE CASCADE",
        ],
        [delete(1), delete(2), *map(delete, SPARE)],
    ),
    "a value that is referred to is held for a moment": (
        [*parent("a"), *child("a (code) ON UPDATE CASCADE", row="(1, 2)")],
        [update(1, code=2), update(1, code=50), *(update(row, code=row + 100) for row in SPARE)],
    ),
    "a child follows two rows in turn": (
        [*parent("a"), *child("a (code) ON UPDATE CASCADE", row="(1, 2)")],
        [update(2, code=1), update(1, code=50), *(update(row, code=row + 100) for row in SPARE)],
    ),
    "a unique value is taken before a row with a lower key frees it": (
        [*parent("a"), "ALTER TABLE a ADD UNIQUE (code)"],
        [update(2, code=1), update(1, code=50), *(update(row, code=row + 100) for row in SPARE)],
    ),
    "a row is changed and changed back": (
        STAMPED,
        [update(1, n=1), update(1, n=0), update(2, n=0), update(2, n=0)]
        + [write("update", "a", {"id": 3}, add={"n": by}) for by in (1, -1)],
    ),
    "upserts change a row and change it back": (
        STAMPED,
        [
            write("upsert", "a", {"id": row}, set={"n": n})
            for row, n in [(1, 1), (1, 0), (2, 0), (2, 0), (4, 1), (4, 2)]
        ],
    ),
    "a refused row is among others that take ids": (
        ["CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, n INT UNIQUE)"],
        [insert(n=n) for n in [1, 2, 1, *SPARE]],
    ),
    "a parent is deleted before and after rows that refer to it take ids": (
        [
            *parent("b"),
            "CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, n INT, FOREIGN KEY (n) REFERENCES b (id))",
        ],
        [delete(1, "b"), insert(n=1), *(insert(n=n) for n in SPARE), delete(139, "b"), delete(2, "b"), insert(n=2)],
    ),
    "rows that take ids clash by their collation or by a default": (
        ["CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, n INT, v CHAR(5) DEFAULT 'tea', UNIQUE (v, n))"],
        [*(insert(n=n, v="TEA") for n in SPARE), insert(n=139, v="tea"), insert(v="tea"), insert(v="tea")]
        + [*(insert(n=n, v="milk") for n in SPARE), insert(n=100), *(insert(n=n, v="x") for n in SPARE)],
    ),
    "rows take ids beside a write that is refused": (
        ["CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, n INT)", *parent("b")],
        [*(insert(n=n) for n in SPARE), insert("b", id=1, n=0), insert(n=0)],
    ),
    "a row is too large for a moment": (
        [
            "SET innodb_strict_mode = OFF",
            f"CREATE TABLE a (id INT PRIMARY KEY, {' TEXT, '.join(LONG_COLUMNS)} TEXT) ROW_FORMAT = COMPACT",
            "INSERT INTO a (id) VALUES (1)",
        ],
        [*(update(1, **{column: "x" * 900}) for column in LONG_COLUMNS), update(1, t0="")],
    ),
}
MARIADB_RUNS = {
    "a trigger writes where no rollback reaches": (
        [
            "CREATE TABLE a (id INT PRIMARY KEY, n INT UNIQUE)",
            "CREATE TABLE trail (id INT, n INT) ENGINE = MyISAM",
            "CREATE TRIGGER noted BEFORE INSERT ON a FOR EACH ROW INSERT INTO trail VALUES (NEW.id, NEW.n)",
        ],
        [
            *(insert(id=row, n=row) for row in SPARE),
            insert(id=1, n=100),
            write("upsert", "a", {"id": 2}, set={"n": 100}),
        ],
    ),
    "each change leaves a row of history": (
        [
            *parent("a"),
            "ALTER TABLE a ADD SYSTEM VERSIONING",
            "CREATE VIEW past AS SELECT id, n FROM a FOR SYSTEM_TIME ALL",
        ],
        [update(1, n=n) for n in range(1, 9)],
    ),
    "new rows draw on a sequence": (
        ["CREATE SEQUENCE tickets", "CREATE TABLE a (id INT PRIMARY KEY, ticket INT DEFAULT NEXTVAL(tickets))"],
        [insert(id=row) for row in reversed(SPARE)],
    ),
}


@pytest.mark.parametrize("sees_children", [True, False], ids=["administrator", "least_grants"])
def test_each_run_ends_as_it_does_with_one_statement_a_message(
    sql, flavor, new_database, kafka, start_worker, sees_children
):
    account = sql.account()
    runs = RUNS | (MARIADB_RUNS if flavor == "mariadb" else {})
    if not sees_children:
        runs = {name: run for name, run in runs.items() if "CREATE TABLE child" in str(run[0])}
    databases = {name: (new_database(flavor), new_database(flavor)) for name in runs}
    for name, (expected, actual) in databases.items():
        expected.execute(*runs[name][0])
        actual.execute(*runs[name][0])
        for table in {message["table"] for message in runs[name][1]}:
            actual.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON {table} TO {account}")
    config = write_config(sql, [f"{actual.name}.*" for _, actual in databases.values()], kafka)
    if not sees_children:
        sql.execute(f"GRANT ALL ON {sql.name}.* TO {account}")
        config["mysql"]["url"] = sql.url_for(user=account)
    worker = start_worker(config)

    differing, sent = [], 0
    for name, (expected, actual) in databases.items():
        messages = runs[name][1]
        addressed = [message | {"table": f"{actual.name}.{message['table']}"} for message in messages]
        kafka.produce(config["write_behind"]["topics"][0], *map(encode, addressed))
        refused = Oracle(expected, {}).apply(messages)
        worker.wait_metric("writes_total", sent + len(messages))
        letters = [position - sent for position in dead_letter_reasons(sql) if position >= sent]
        sent += len(messages)
        if letters != refused or read_cells(actual) != read_cells(expected):
            differing.append(name)

    assert not differing, "\n".join(differing)


@pytest.mark.parametrize("reads_parent", [True, False])
def test_constrained_rows_take_their_ids_many_to_a_statement(sql, kafka, start_worker, reads_parent):
    account = sql.account()
    sql.execute(
        *parent("b"),
        "CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, n INT, spare INT, code VARCHAR(9) UNIQUE,"
        " FOREIGN KEY (n) REFERENCES b (id), FOREIGN KEY (spare) REFERENCES b (id))",
        f"GRANT ALL ON a TO {account}",
        f"GRANT {'SELECT' if reads_parent else 'INSERT'} ON b TO {account}",
    )
    config = write_config(sql, ["a"], kafka)
    start_worker(config).stop()
    for (table,) in sql.query("SHOW TABLES LIKE 'cachewarden%%'"):
        sql.execute(f"GRANT ALL ON {table} TO {account}")
    config["mysql"]["url"] = sql.url_for(user=account)
    messages = [insert(n=50 if number == 1500 else 1 + number % 9, code=f"c{number}") for number in range(3000)]
    kafka.produce(config["write_behind"]["topics"][0], *map(encode, messages))

    worker = start_worker(config)

    worker.wait_metric("writes_total", 3000)
    assert list(dead_letter_reasons(sql)) == [1500]
    assert sql.query("SELECT code FROM a ORDER BY id") == [(f"c{n}",) for n in range(3000) if n != 1500]
    assert sql.value("SELECT MAX(id) FROM a") <= 3000
    assert (worker.metric("write_statements_total") < 300) == reads_parent


def test_updates_keep_their_order_on_a_server_whose_temporary_tables_spill(start, flavor, cachewarden):
    """Such a server shuffles the rows of a joined UPDATE. Each round takes one value before it is freed."""
    database = start(SqlServer, flavor=flavor, arguments=["--tmp-table-size=1024"]).database()
    database.execute("CREATE TABLE a (id INT PRIMARY KEY, code INT UNIQUE, body TEXT, n INT NOT NULL)")
    database.execute_many("INSERT INTO a VALUES (%s, NULL, '', 0)", [(row,) for row in range(200)])
    writer, rng = BatchWriter(cachewarden, database, ["a"]), random.Random(1)
    for number in range(8):
        database.execute("UPDATE a SET code = NULL", "UPDATE a SET code = id")
        rows = rng.sample(range(200), 200)
        messages = [update(row, code=row + 1000, body="x" * rng.choice([1, 50, 3000])) for row in rows]
        taker = 150 + number
        messages[taker]["set"] = {"code": rows[taker + 1], "body": "x" * 3000}
        messages[taker + 1]["set"]["body"] = "x"

        assert list(writer.apply(messages)) == [taker]


def test_deletes_in_order_wait_for_no_other_row_of_a_small_table(sql, cachewarden):
    sql.execute(*parent("a"), *child("a (id)", row="(1, 1)"))
    writer = BatchWriter(cachewarden, sql, ["a"])
    with sql.connect(autocommit=False) as other, other.cursor() as cursor:
        cursor.execute("UPDATE a SET n = 1 WHERE id = 5")

        assert writer.apply(map(delete, SPARE)) == {}

    assert sql.value("SELECT COUNT(*) FROM a") == 9
