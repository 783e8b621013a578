"""A group lands whole or is one dead letter, and still shares its statements with others."""

import ctypes

import pytest

from stack import wait_until
from support.write_oracle import BatchWriter, WriteService, dead_letter_reasons, encode, group, write
from support.writes import wait_held


@pytest.fixture
def shop(sql, kafka, new_worker):
    sql.execute(
        "CREATE TABLE stock (sku INT PRIMARY KEY, n INT UNSIGNED NOT NULL, name VARCHAR(5))",
        "CREATE TABLE orders (id INT PRIMARY KEY)",
        "CREATE TABLE items (order_id INT, sku INT, n TINYINT, PRIMARY KEY (order_id, sku),"
        " FOREIGN KEY (order_id) REFERENCES orders (id), FOREIGN KEY (sku) REFERENCES stock (sku))",
        "INSERT INTO stock (sku, n) VALUES (1, 100)",
    )
    return WriteService(kafka, new_worker, sql, ["stock", "orders", "items"], schema_wait="5m")


def take(count=1, sku=1):
    return write("update", "stock", {"sku": sku}, add={"n": -count})


def item(number, sku=1, **values):
    return write("insert", "items", {"order_id": number, "sku": sku}, set=values)


def order(number, *more, **members):
    return group(write("insert", "orders", {"id": number}), take(), *more, **members)


def state(database):
    """The orders, the number of items, and the stock."""
    orders = [number for (number,) in database.query("SELECT id FROM orders ORDER BY id")]
    return orders, database.value("SELECT COUNT(*) FROM items"), database.value("SELECT n FROM stock WHERE sku = 1")


# Each is found out at another stage: (the third write of order 0, its table, what the reason says)
REFUSALS = [
    (item(0) | {"op": "merge"}, "items", '"op" must be'),
    (write("insert", "secrets", {"id": 1}), "secrets", "write_behind.tables"),
    (write("insert", "items", {"sku": 1}), "items", "key columns"),
    (item(0, n=300), "items", "out of range"),
    (take(sku=7), "stock", "no row with that key"),
    (write("upsert", "stock", {"sku": 7}, set={"name": "tea"}), "stock", "needs column n"),
    (take(100), "stock", "out of range"),
    (write("insert", "orders", {"id": 0}), "orders", "Duplicate"),
    (item(0, sku=7), "items", "foreign key"),
]


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_refused_group_leaves_nothing_and_its_reason_names_the_write(sql, shop, cachewarden, batch_size):
    writer = BatchWriter(cachewarden, sql, ["stock", "orders", "items"])
    messages = []
    for number, (bad, _, _) in enumerate(REFUSALS, 1):
        messages += [order(0, bad, item(0)), order(number, item(number))]

    reasons = writer.apply(messages, batch_size)

    assert list(reasons) == list(range(0, len(messages), 2))
    for reason, (_, table, cause) in zip(reasons.values(), REFUSALS, strict=True):
        place, _, rest = reason.partition(": ")
        assert place.replace(f"{sql.name}.", "") == f"write 3 of 4, to {table}" and cause.lower() in rest.lower()
    assert state(sql) == (list(range(1, len(REFUSALS) + 1)), len(REFUSALS), 100 - len(REFUSALS))


def test_a_group_is_one_dead_letter_and_is_retried_whole(sql, shop):
    def retry(*arguments, expect=0):
        shop.worker.run("dead-letters", "retry", "--half", "write-behind", *arguments, expect=expect)
        return sql.query("SELECT position, table_name FROM cachewarden_dead_letters ORDER BY id")

    renaming = order(2, item(2, sku=7), write("update", "stock", {"sku": 1}, set={"name": "tea"}))
    messages = [order(1, item(1, sku=7), take(sku=8), id="first"), renaming]
    items, stock = f"{sql.name}.items", f"{sql.name}.stock"
    shop.worker.start()
    shop.apply(*messages)
    assert sql.query("SELECT table_name, message FROM cachewarden_dead_letters ORDER BY id") == [
        (items, encode(message).encode()) for message in messages
    ]
    assert shop.worker.metric("writes_total", outcome="dead_letter") == 2

    sql.execute("INSERT INTO stock (sku, n) VALUES (7, 9)")
    assert retry(expect=1) == [("0", stock), ("1", items)], "the first now fails later, and the second needs --force"
    assert dead_letter_reasons(sql)[0].startswith(f"write 4 of 4, to {stock}: ")
    assert state(sql) == ([], 0, 100)

    sql.execute("INSERT INTO stock (sku, n) VALUES (8, 9)")
    assert retry("--table", items, "--force") == [("0", stock)]
    assert retry("--table", stock) == []
    shop.apply(messages[0])
    assert shop.worker.metric("writes_total", outcome="duplicate") == 1
    assert state(sql) == ([1, 2], 2, 98)


def test_a_table_name_that_no_dead_letter_has_room_for_holds_nothing_up(sql, shop):
    unnamed = write("insert", "t" * 200, {"id": 1})
    shop.worker.start()

    shop.send(unnamed, order(1, unnamed))

    shop.worker.wait_metric("writes_total", 2)
    shop.worker.run("dead-letters", "retry", "--half", "write-behind", expect=1)
    assert [reason.count("must be a name") for reason in dead_letter_reasons(sql).values()] == [1, 1]


def test_no_part_of_a_group_lands_while_one_of_its_writes_waits(sql, shop):
    sql.execute("CREATE TRIGGER fault BEFORE INSERT ON items FOR EACH ROW IF NEW.n = 2 THEN CALL notify(); END IF")
    shop.worker.start()

    shop.send(order(1, item(1)), order(2, item(2, n=2)), order(3, item(3, colour="red")), order(4, item(4)))

    for done, (said, mending) in enumerate(
        [("notify", "CREATE PROCEDURE notify() DO 0"), ("no column colour", "ALTER TABLE items ADD colour TEXT")], 1
    ):
        wait_held(shop.worker, said)
        shop.worker.wait_metric("writes_total", done)
        assert state(sql) == (list(range(1, done + 1)), done, 100 - done)
        sql.execute(mending)
    wait_until(lambda: state(sql) == ([1, 2, 3, 4], 4, 96), "all the orders")
    assert dead_letter_reasons(sql) == {}


def test_long_and_large_groups_land_whole_or_not_at_all(sql, cachewarden):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT CHECK (n > 0), note MEDIUMTEXT)")

    def rows(first, count, last=1, note=""):
        values = [*[1] * (count - 1), last]
        return group(*(write("insert", "t", set={"id": first + i, "n": n, "note": note}) for i, n in enumerate(values)))

    large = "x" * 100_000
    messages = [rows(0, 3), rows(100, 300, 0), rows(100, 300), rows(500, 4, 0, large), rows(500, 4, 1, large)]
    too_many = group(*[write("delete", "t", {"id": 0})] * 10_001)

    reasons = BatchWriter(cachewarden, sql, ["t"]).apply([*messages, too_many])

    assert list(reasons) == [1, 3, 5]
    assert reasons[1].startswith("write 300 of 300,") and reasons[3].startswith("write 4 of 4,")
    assert "1 to 10000 writes" in reasons[5]
    assert sql.query("SELECT COUNT(*), SUM(LENGTH(note)) FROM t") == [(307, 4 * len(large))]


def test_a_refused_group_undoes_what_its_triggers_did(sql, cachewarden):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        "CREATE TABLE trail (id INT)",
        "CREATE TRIGGER note AFTER INSERT ON t FOR EACH ROW BEGIN INSERT INTO trail VALUES (NEW.id);"
        " IF NEW.id = 4 THEN SIGNAL SQLSTATE '45000'; END IF; END",
    )
    messages = [group(*(write("insert", "t", {"id": row}) for row in rows)) for rows in ([1, 2], [3, 4], [3, 5])]

    assert list(BatchWriter(cachewarden, sql, ["t"]).apply(messages)) == [1]

    assert sql.query("SELECT * FROM t") == sql.query("SELECT * FROM trail") == [(1,), (2,), (3,), (5,)]


def test_an_id_counts_for_all_of_a_group_and_a_refusal_does_not_use_it_up(sql, shop, cachewarden):
    writer = BatchWriter(cachewarden, sql, ["stock", "orders", "items"])
    first, other_rows = order(1, item(1), id="a"), order(2, item(2), id="a")

    reasons = writer.apply([order(1, item(1, n=300), id="a"), first, first, other_rows, take() | {"id": "a"}])
    assert list(reasons) == [0]
    assert writer.apply([first, other_rows, group(take(), id="a")]) == {}

    assert state(sql) == ([1, 2], 2, 97)


def test_the_stored_digests_stay_as_they_are(sql, shop, cachewarden):
    """A change would forget every id and deleted version at an upgrade."""
    sql.execute("CREATE TABLE t (id INT, day DATE, v DECIMAL(4,1), PRIMARY KEY (id, day))")
    writer = BatchWriter(cachewarden, sql, ["stock", "orders", {"table": "t", "version_column": "v"}])

    writer.apply([order(981, id="a"), write("delete", "t", {"day": "1970-01-02", "id": "07"}, set={"v": 5})])

    def digest(table, *parts):
        sized = b"".join(len(part).to_bytes(4) + part.encode() for part in (f"{sql.name}.{table}", *parts))
        return xxh3_128(sized)

    of_group = (digest("orders", "a", "981") + digest("stock", "a", "1")) % 2**128
    assert sql.query("SELECT digest FROM cachewarden_ids") == [(of_group.to_bytes(16),)]
    of_deletion = digest("t", "7", "86400.000000000")
    assert sql.query("SELECT digest, version FROM cachewarden_deletions") == [(of_deletion.to_bytes(16), b"5.0")]


def xxh3_128(data):
    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Hash
    result = function(data, ctypes.c_size_t(len(data)))
    return result.high << 64 | result.low


def test_orders_and_likes_share_statements(sql, kafka, new_worker):
    """A statement for many rows that always failed would be hidden by the fallback to one by one, except here."""
    link = "FOREIGN KEY (parent) REFERENCES"
    sql.execute(
        "CREATE TABLE orders (id INT PRIMARY KEY)",
        "CREATE TABLE named (id VARCHAR(9) PRIMARY KEY)",
        f"CREATE TABLE items (parent INT, line INT, PRIMARY KEY (parent, line), {link} orders (id))",
        f"CREATE TABLE numbered (id INT AUTO_INCREMENT PRIMARY KEY, parent INT, line INT, {link} orders (id))",
        f"CREATE TABLE named_items (parent VARCHAR(9), line INT, PRIMARY KEY (parent, line), {link} named (id))",
        "CREATE TABLE posts (id INT PRIMARY KEY, likes INT NOT NULL)",
        f"CREATE TABLE likes (parent INT, user INT, PRIMARY KEY (parent, user), {link} posts (id))",
        "INSERT INTO posts VALUES (0, 0), (1, 0), (2, 0)",
    )

    def order_of(table, items, number):
        lines = [write("insert", items, set={"parent": number, "line": line}) for line in (1, 2)]
        return group(write("insert", table, {"id": number}), *lines)

    def like(user):
        count = write("update", "posts", {"id": user % 3}, add={"likes": 1})
        return group(write("insert", "likes", {"parent": user % 3, "user": user}), count)

    spells = {
        "items": lambda n: order_of("orders", "items", n),
        "numbered": lambda n: order_of("orders", "numbered", 10_000 + n),
        "named_items": lambda n: order_of("named", "named_items", f"A-{n}"),
        "likes": like,
    }
    shop = WriteService(kafka, new_worker, sql, ["*"])
    shop.worker.start()
    for table, make in spells.items():
        with_repeats = [n - 1 if n % 100 == 50 else n for n in range(500, 1000)]
        for numbers in (range(500), with_repeats):
            statements = shop.worker.metric("write_statements_total")
            shop.apply(*map(make, numbers))
            assert shop.worker.metric("write_statements_total") - statements < 100, (table, numbers[0])
        assert sql.value(f"SELECT COUNT(*) FROM {table}") == 995 * (1 if table == "likes" else 2)

    assert sql.value("SELECT SUM(likes) FROM posts") == 995
    assert sql.value("SELECT MAX(id) FROM numbered") == 2 * 995, "a refused order must not use up its items' ids"
    assert shop.worker.metric("writes_total", outcome="dead_letter") == 5 * len(spells)
