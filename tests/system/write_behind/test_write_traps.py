"""Short runs on which merged statements would succeed with the wrong result.

Random writes seldom show these, since any other failure in their run sends it one by one.
"""

from decimal import Decimal

import pytest

from support.write_oracle import BatchWriter, write

PARENT = "CREATE TABLE parent (id INT PRIMARY KEY, n INT)"


def change(op, row, table="t", **values):
    return write(op, table, {"id": row}, **({"set": values} if values else {}))


def step(by, op="update", row=1, table="t"):
    return write(op, table, {"id": row}, add={"n": by})


# name: (set-up, messages, those refused, the rows of t)
TRAPS = {
    "an upsert meets another row's unique value": (
        ["CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE, n INT)", "INSERT INTO t VALUES (1, 1, 0)"],
        [change("upsert", row, u=u, n=9) for row, u in [(2, 2), (3, 1), (4, 4), (5, 2)]],
        [1, 3],
        [(1, 1, 0), (2, 2, 9), (4, 4, 9)],
    ),
    "a unique value is taken before it is freed": (
        [
            "CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE, n INT NOT NULL)",
            "INSERT INTO t VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0)",
        ],
        [change("update", 3, u=7), change("update", 2, u=1, n=0), change("update", 1, u=9), change("update", 3, u=8)],
        [1],
        [(1, 9, 0), (2, 2, 0), (3, 8, 0)],
    ),
    "stock is oversold and then refilled": (
        ["CREATE TABLE t (id INT PRIMARY KEY, n INT UNSIGNED)", "INSERT INTO t VALUES (1, 1)"],
        [step(-1), step(-1), step(5), step(0)],
        [1],
        [(1, 5)],
    ),
    "a CHECK is broken and then mended": (
        ["CREATE TABLE t (id INT PRIMARY KEY, n INT CHECK (n >= 0))", "INSERT INTO t VALUES (1, 1)"],
        [step(-1), step(-1), step(5), step(0)],
        [1],
        [(1, 5)],
    ),
    "a row is updated before it exists": (
        ["CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 10)"],
        [step(1), change("upsert", 1), step(2, "upsert"), step(4, "upsert", row=2)],
        [0],
        [(1, 12), (2, 4)],
    ),
    "steps are rounded one at a time": (
        ["CREATE TABLE t (id INT PRIMARY KEY, n DECIMAL(10,2))"],
        [step(Decimal("0.004"), "upsert")] * 4,
        [],
        [(1, 0)],
    ),
    "a row is updated under the id that an insert was given": (
        ["CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT)"],
        [step(1), write("insert", "t", set={"n": 0}), step(2), step(4)],
        [0],
        [(1, 6)],
    ),
    "a child comes before its parent": (
        [PARENT, "CREATE TABLE t (id INT PRIMARY KEY, n INT, FOREIGN KEY (n) REFERENCES parent (id))"],
        [
            change("insert", 1, "parent"),
            change("insert", 1, n=2),
            change("insert", 2, "parent"),
            change("insert", 2, n=2),
        ],
        [1],
        [(2, 2)],
    ),
    "a delete cascades by way of a table that isn't written": (
        [
            PARENT,
            "CREATE TABLE middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
            "CREATE TABLE t (id INT PRIMARY KEY, n INT, m INT,"
            "FOREIGN KEY (m) REFERENCES middle (id) ON DELETE CASCADE)",
            "INSERT INTO parent VALUES (1, 0)",
            "INSERT INTO middle VALUES (1)",
            "INSERT INTO t VALUES (1, 10, 1)",
        ],
        [step(1), change("delete", 1, "parent"), step(1), step(1, "upsert")],
        [2],
        [(1, 1, None)],
    ),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_run_of_writes_avoids_the_trap(sql, cachewarden, trap):
    set_up, messages, refused, rows = TRAPS[trap]
    sql.execute(*set_up)

    assert list(BatchWriter(cachewarden, sql, ["t", "parent"]).apply(messages)) == refused

    assert sql.query("SELECT * FROM t ORDER BY id") == rows
