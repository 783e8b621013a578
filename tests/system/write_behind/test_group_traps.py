"""Short runs of groups that would succeed with the wrong result if a write were moved, or sent too early.

Random writes seldom show these, since any other failure in their run sends it one by one.
"""

import pytest

from support.write_oracle import Oracle, WriteService, dead_letter_reasons, group, read_cells, write

TABLES = {
    "orders": "id INT PRIMARY KEY, n TINYINT",
    "items": "id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES orders (id)",
    "notes": "id INT AUTO_INCREMENT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES orders (id)",
    "posts": "id INT PRIMARY KEY, v INT",
}
ROWS = ("INSERT INTO orders VALUES (1, 0), (2, 0), (3, 0)", "INSERT INTO items VALUES (1, 1)")


def order(row, op="insert", **members):
    return write(op, "orders", {"id": row}, **members)


def item(row, parent, op="insert"):
    return write(op, "items", {"id": row}, set={"parent": parent})


def note(parent):
    return write("insert", "notes", set={"parent": parent})


def post(op, version):
    return write(op, "posts", {"id": 1}, set={"v": version})


STEP, NO_ROW, DUPLICATE = order(1, "update", add={"n": 1}), order(99, "update", add={"n": 1}), order(2)
TRAPS = {
    "an item comes before its order": [order(10), item(2, 11), order(11), item(3, 10)],
    "an item's order is not the one in its group": [group(order(10), item(2, 11)), order(12), order(11), item(3, 1)],
    "an item's order follows it in its group": [order(10), group(item(2, 11), order(11)), order(12)],
    "an item is moved to an order that comes later": [order(10), item(1, 11, "update"), order(11), order(12)],
    "a numbered item's order is not the one in its group": [group(order(10), note(10)), group(order(11), note(12))],
    "an order is deleted after it got a numbered item": [note(3), note(2), order(3, "delete"), note(1)],
    "a group deletes the order of its item": [order(10), group(order(3, "delete"), item(2, 3)), order(3)],
    "a refused group has used up an id": [note(1), group(note(1), NO_ROW), note(2)],
    "a group with a bad value has used up an id": [STEP, group(note(1), order(10, set={"n": 300})), STEP, note(2)],
    "a refused group has added to a merged step": [STEP, group(STEP, STEP, NO_ROW), STEP],
    "a refused group has set a merged value": [
        order(1, "update", set={"n": 5}),
        group(order(1, "update", set={"n": 6}), NO_ROW),
        order(1, "update", max={"n": 2}),
    ],
    "a refused group has made and deleted rows": [
        group(order(10), order(3, "delete"), NO_ROW),
        order(10, "update", set={"n": 1}),
        order(3, "update", set={"n": 1}),
    ],
    "a group is refused for its first write": [group(NO_ROW, STEP), STEP, STEP],
    "a refused group's id is used again": [
        group(STEP, order(2), id="a"),
        group(STEP, order(2, "upsert"), id="a"),
    ],
    "an older write follows a delete": [post("upsert", 1), post("delete", 5), post("upsert", 3), post("insert", 4)],
    "an older write follows a refused delete": [group(post("delete", 5), STEP, DUPLICATE), post("upsert", 3)],
    "a refused delete follows one that landed": [
        post("delete", 2),
        group(post("delete", 5), NO_ROW),
        post("upsert", 2),
        post("insert", 3),
    ],
}


@pytest.mark.parametrize("way", ["merged", "one_by_one"])
def test_a_run_of_groups_avoids_the_trap(new_database, flavor, kafka, new_worker, way):
    """A trigger gives each write its own statement."""
    expected, actual = new_database(flavor), new_database(flavor)
    for database in (expected, actual):
        for table, columns in TABLES.items():
            database.execute(f"CREATE TABLE {table} ({columns})")
            if way == "one_by_one":
                database.execute(f"CREATE TRIGGER {table}_idle BEFORE INSERT ON {table} FOR EACH ROW DO 0")
    oracle = Oracle(expected, {"posts": "v"})
    shop = WriteService(
        kafka, new_worker, actual, ["*", {"table": "posts", "version_column": "v"}], flush_interval="20ms"
    )
    shop.worker.start()

    differing, sent = [], 0
    for name, messages in TRAPS.items():
        for database, versions in ((expected, "cachewarden_oracle_posts"), (actual, "cachewarden_deletions")):
            database.execute(*(f"DELETE FROM {table}" for table in [*reversed(TABLES), versions]), *ROWS)
        refused = oracle.apply(messages)
        shop.apply(*messages)
        letters = [position - sent for position in dead_letter_reasons(actual) if position >= sent]
        sent += len(messages)
        for database in (expected, actual):
            database.execute("INSERT INTO notes () VALUES ()")  # shows how many ids were used up
        if letters != refused or read_cells(actual) != read_cells(expected):
            differing.append(name)

    assert not differing, "\n".join(differing)
    assert shop.worker.metric("writes_total", outcome="dead_letter") == len(dead_letter_reasons(actual))
