"""What a table's `writable_columns` and `deletes` rule out."""

from support.write_oracle import BatchWriter, WriteService, dead_letter_reasons, group, write

COLUMNS = "(id INT PRIMARY KEY, views INT, Größe INT, price INT DEFAULT 5)"


def change(table="posts", op="upsert", row=1, **members):
    return write(op, table, {"id": row}, **members)


def test_only_the_listed_columns_can_be_changed(sql, cachewarden):
    entries = {
        "posts": {"writable_columns": ["VIEWS", "größe"]},
        "tags": {"writable_columns": [], "deletes": "allow"},
        "ledger": {"deletes": "refuse"},
    }
    sql.execute(*(f"CREATE TABLE {table} {COLUMNS}" for table in entries))
    cases = [
        (change(add={"views": 1}, set={"ID": 1, "GRÖßE": 2}), None),
        *((change(**{member: {"PRICE": 0}}), "PRICE is not in") for member in ("set", "add", "max", "min")),
        (change(set={"unknown": 0}), "unknown is not in"),
        (change(op="insert", row=2, set={"price": 0}), "price is not in"),
        (write("insert", "posts", set={"id": 2}), "id is not in"),
        (write("upsert", "posts", {"id": 1, "price": 0}, set={"price": 0}), "exactly the key columns"),
        (change(set={"id": 2}), "cannot be changed"),
        (change(op="delete"), "deletes: allow"),
        (group(change(add={"views": 1}), change(set={"price": 0})), "write 2 of 2"),
        (change("tags"), None),
        (change("tags", row=2), None),
        (change("tags", add={"views": 1}), "views is not in"),
        (change("tags", "delete", 2), None),
        (change("ledger", set={"price": 0}), None),
        (change("ledger", "delete"), "deletes: allow"),
    ]
    writer = BatchWriter(cachewarden, sql, [{"table": table, **entry} for table, entry in entries.items()])

    reasons = writer.apply(message for message, _ in cases)

    for index, (message, cause) in enumerate(cases):
        assert cause in reasons[index] if cause else index not in reasons, message
    rows = [sql.query(f"SELECT * FROM {table}") for table in entries]
    assert rows == [[(1, 1, 2, 5)], [(1, None, None, 5)], [(1, None, None, 0)]]


def test_a_reload_changes_the_list_and_check_finds_its_mistakes(mysql, kafka, new_worker):
    mysql.execute(f"CREATE TABLE posts {COLUMNS}")
    shop = WriteService(kafka, new_worker, mysql, ["posts"])
    [entry] = shop.config["write_behind"]["tables"]
    shop.worker.start()
    shop.apply(change(set={"price": 1}))

    entry["writable_columns"] = ["views", "veiws"]
    shop.worker.reload(shop.config)
    shop.worker.wait_log("reloaded")
    shop.apply(change(set={"price": 0}), change(set={"views": 1}))

    assert list(dead_letter_reasons(mysql)) == [1]
    assert mysql.query("SELECT views, price FROM posts") == [(1, 1)]
    assert "has no column veiws" in shop.worker.run("check", expect=1).stdout
    entry["version_column"] = "price"
    shop.worker.configure(shop.config)
    assert "add price to writable_columns" in shop.worker.run("check", expect=None).stderr
