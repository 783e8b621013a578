"""Which errors make a dead letter, which hold a source, and that neither delays any other."""

from functools import partial

import pytest

from stack import wait_rise, wait_until
from support.write_oracle import dead_letter_reasons, encode, write, write_config
from support.writes import wait_held


@pytest.fixture
def serve_on(kafka, start_worker):
    """Starts a worker whose one flusher has two partitions. Returns it, and a function that sends to either."""

    def start(database, tables, **settings):
        topic = kafka.topic(partitions=2)
        config = write_config(database, tables, kafka, topics=[topic], flushers=1, **settings)
        return start_worker(config), lambda *messages, to=0: kafka.produce(topic, *map(encode, messages), partition=to)

    return start


@pytest.fixture
def serve(sql, serve_on):
    return partial(serve_on, sql)


def put(row, table="t", op="upsert", **values):
    return write(op, table, {"id": row}, set=values)


# (columns, a good value, a bad one). No list of ours has the errors that these raise.
POISONS = {
    "mysql": [
        ("v JSON, KEY ((CAST(v->'$.tags' AS UNSIGNED ARRAY)))", '{"tags": [1]}', '{"tags": [[1], {"a": 2}]}'),
        ("v TEXT NOT NULL, CHECK ('tea' REGEXP v)", "te", "(te"),
    ],
    "mariadb": [
        ("v TEXT, size INT AS (JSON_LENGTH(v)) STORED", "[1]", "[1,,]"),
        ("v JSON", "[1]", "[" * 40 + "]" * 40),
        ("v TEXT, found INT", "te", "(te"),
    ],
}


def test_a_value_that_the_server_refuses_in_its_own_way_is_a_dead_letter(sql, flavor, serve):
    worker, send = serve(["t*"])
    refused = []
    for number, (columns, good, bad) in enumerate(POISONS[flavor]):
        table = f"t{number}"
        sql.execute(f"CREATE TABLE {table} (id INT AUTO_INCREMENT PRIMARY KEY, n INT, {columns})")
        for event in ("INSERT", "UPDATE") if "found" in columns else ():
            sql.execute(
                f"CREATE TRIGGER on_{event} BEFORE {event} ON {table} FOR EACH ROW SET NEW.found = 'tea' REGEXP NEW.v"
            )
        send(
            write("insert", table, set={"v": bad}),
            write("insert", table, set={"v": good}),
            put(1, table, "update", v=bad, n=1),
            put(1, table, v=bad),
            put(2, table, v=bad),
            put(3, table, v=good),
        )
        worker.wait_metric("writes_total", 6 * (number + 1), timeout=20)

        refused += [6 * number + index for index in (0, 2, 3, 4)]
        assert list(dead_letter_reasons(sql)) == refused
        assert sql.query(f"SELECT id, n, v FROM {table}") == [(1, None, good), (3, None, good)]
    assert all("MySQL error" in reason for reason in dead_letter_reasons(sql).values())


def test_a_stored_row_shows_that_a_value_is_at_fault_where_no_invented_one_fits(sql, serve):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, v TEXT CHECK (v LIKE 'sku%'))",
        "INSERT INTO t VALUES (1, 0, 'sku-1')",
        trigger("SET NEW.n = ('sku' REGEXP NEW.v)"),
    )
    worker, send = serve(["t"])

    send(put(2, v="sku-("))

    worker.wait_metric("writes_total", 1, timeout=20)
    assert list(dead_letter_reasons(sql)) == [0]
    assert sql.query("SELECT id FROM t") == [(1,)]


def test_a_bad_value_is_a_dead_letter_though_its_row_would_be_refused_with_any_other(sql, flavor, serve):
    columns, good, bad = POISONS[flavor][0]
    sql.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    worker, send = serve(["t"])

    send(put(1, op="insert", v=good), put(1, op="insert", v=bad), put(2, v=good))

    worker.wait_metric("writes_total", 3, timeout=20)
    assert list(dead_letter_reasons(sql)) == [1]


def test_a_delete_that_its_row_makes_fail_is_a_dead_letter(sql, serve):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)",
        "INSERT INTO t VALUES (1, '(te'), (2, 'te')",
        trigger("SET @found = ('tea' REGEXP OLD.v)", "DELETE"),
    )
    worker, send = serve(["t"])

    send(write("delete", "t", {"id": 1}), write("delete", "t", {"id": 2}))

    worker.wait_metric("writes_total", 2, timeout=20)
    assert list(dead_letter_reasons(sql)) == [0]
    assert sql.query("SELECT id FROM t") == [(1,)]


@pytest.mark.mariadb
def test_no_made_up_value_reaches_a_trigger_that_writes(new_database, serve_on):
    """MySQL with GTIDs allows no MyISAM table in a transaction."""
    database = new_database("mariadb")
    database.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, v TEXT)",
        "CREATE TABLE trail (v TEXT) ENGINE = MyISAM",
        trigger("SET NEW.n = ('tea' REGEXP NEW.v); INSERT INTO trail VALUES (NEW.v)"),
    )
    worker, send = serve_on(database, ["t"])

    send(put(1, v="(te"), put(2, v="te"))

    worker.wait_metric("writes_total", 2, timeout=20)
    assert list(dead_letter_reasons(database)) == [0]
    assert database.query("SELECT v FROM trail") == [("te",)]


def test_a_trigger_may_refuse_a_write_under_a_number_of_its_choosing(sql, serve):
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        trigger("IF NEW.id = 1 THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 1004; END IF"),
    )
    worker, send = serve(["t"])

    send(put(1), put(2))

    worker.wait_metric("writes_total", 2, timeout=20)
    assert list(dead_letter_reasons(sql)) == [0]


def trigger(body, event="INSERT"):
    return f"CREATE TRIGGER fault BEFORE {event} ON t FOR EACH ROW BEGIN {body}; END"


BAD_PATTERN = "SET NEW.n = (NEW.v REGEXP '(')"
# name: (what breaks the table, what the error says, what mends it)
TABLE_FAULTS = {
    "every insert fails": ([trigger(BAD_PATTERN)], "error", "DROP TRIGGER fault"),
    "every change fails": (
        ["INSERT INTO t VALUES (1, 0, 'aaa')", trigger(f"IF NEW.v <> OLD.v THEN {BAD_PATTERN}; END IF", "UPDATE")],
        "error",
        "DROP TRIGGER fault",
    ),
    "some values meet a missing routine": (
        [trigger("IF NEW.v = 'tea' THEN CALL notify(); END IF")],
        "notify",
        "CREATE PROCEDURE notify() DO 0",
    ),
    "one table is read-only": (
        [trigger("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1036, MESSAGE_TEXT = 'Table is read only'")],
        "read only",
        "DROP TRIGGER fault",
    ),
    "the ids have run out": (
        ["INSERT INTO t VALUES (127, 0, '')"],
        "error",
        "ALTER TABLE t MODIFY id INT AUTO_INCREMENT",
    ),
}


@pytest.mark.parametrize("fault", TABLE_FAULTS)
def test_a_fault_of_the_table_holds_its_source_alone_and_loses_nothing(sql, serve, fault):
    breaking, said, mending = TABLE_FAULTS[fault]
    sql.execute("CREATE TABLE t (id TINYINT AUTO_INCREMENT PRIMARY KEY, n INT, v TEXT)", "CREATE TABLE u LIKE t")
    sql.execute(*breaking)
    worker, send = serve(["t", "u"])

    send(put(1, v="tea") if "change" in fault else write("insert", "t", set={"v": "tea"}))
    wait_held(worker, said)
    send(put(1, "u", v="tea"), to=1)
    wait_until(lambda: sql.value("SELECT v FROM u") == "tea", "the other source's write")
    sql.execute(mending)

    worker.wait_metric("writes_total", 2)
    assert dead_letter_reasons(sql) == {}
    assert sql.value("SELECT COUNT(*) FROM t WHERE v = 'tea'") == 1


def test_an_error_that_comes_and_goes_makes_no_dead_letter(sql, serve):
    """A user variable outlives a rollback, so this fails every other try, whatever the values."""
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, v TEXT)",
        trigger(f"SET @tries = COALESCE(@tries, 0) + 1; IF @tries % 2 AND @tries < 12 THEN {BAD_PATTERN}; END IF"),
    )
    worker, send = serve(["t"])

    send(put(1, op="insert", v="tea"))

    worker.wait_metric("writes_total", 1)
    assert dead_letter_reasons(sql) == {}
    assert sql.query("SELECT id, v FROM t") == [(1, "tea")]


@pytest.mark.parametrize(("table", "needy"), [("dead_letters", put(1, n="many")), ("ids", put(1, n=1) | {"id": "a"})])
def test_trouble_with_a_table_of_the_worker_holds_only_the_sources_that_need_it(sql, serve, table, needy):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    worker, send = serve(["t"], flush_interval="1s")
    send(put(9, n=0), to=1)
    worker.wait_metric("writes_total", 1)
    sql.execute(f"ALTER TABLE cachewarden_{table} ADD broken INT NOT NULL")

    send(put(2, n=2), to=1)
    send(needy)

    wait_held(worker, "broken")
    wait_until(lambda: sql.value("SELECT n FROM t WHERE id = 2"), "the other source's write", timeout=20)
    sql.execute(f"ALTER TABLE cachewarden_{table} DROP broken")
    worker.wait_metric("writes_total", 3)


def test_a_write_that_waits_for_its_column_is_tried_about_once_a_second(sql, kafka, proxy, start_worker):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    config, link = write_config(sql, ["t"], kafka, flushers=1, schema_wait="5m"), proxy(sql.port)
    worker = start_worker(config | {"mysql": {"url": sql.url_for(port=link.port)}})
    kafka.produce(config["write_behind"]["topics"][0], put(1, colour="red"))
    wait_held(worker, "no column colour")
    wait_rise(link.counter(b"SHOW CREATE TABLE"), 3, "looks at the table")

    sql.execute("ALTER TABLE t ADD colour TEXT")

    wait_until(lambda: sql.value("SELECT colour FROM t") == "red", "the write", timeout=10)
