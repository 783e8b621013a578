"""Merging, ids, versions, dead letters and changing tables, in the running service."""

import threading

import pytest

from stack import Certificates, SqlServer, wait_until
from support.write_oracle import BatchWriter, WriteService, dead_letter_reasons, encode, write, write_config


@pytest.fixture
def new_shop(kafka, new_worker):
    return lambda *arguments, **settings: WriteService(kafka, new_worker, *arguments, **settings)


def step(table, row, by=1, op="upsert", **members):
    return write(op, table, {"id": row}, add={"n": by}, **members)


def test_each_kind_of_traffic_goes_many_rows_to_a_statement(sql, new_shop):
    """A statement for many rows that always failed would be hidden by the fallback to one by one, except here."""
    sql.execute(
        "CREATE TABLE hot (id INT PRIMARY KEY, n BIGINT UNSIGNED NOT NULL DEFAULT 0)",
        "CREATE TABLE stock (id INT PRIMARY KEY, n INT UNSIGNED NOT NULL, name TEXT NOT NULL)",
        "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(9) UNIQUE, n INT, CHECK (n > 0))",
        "CREATE TABLE views (id INT AUTO_INCREMENT PRIMARY KEY, page VARCHAR(9), day DATE, n INT, UNIQUE (page, day))",
        "CREATE TABLE profiles (id INT PRIMARY KEY, v INT)",
        "CREATE TABLE clicks (id INT AUTO_INCREMENT PRIMARY KEY, user INT, FOREIGN KEY (user) REFERENCES users (id))",
        "CREATE TABLE events (id INT AUTO_INCREMENT PRIMARY KEY, n INT)",
        "CREATE TABLE ranks (id INT PRIMARY KEY, n INT, at TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP, KEY (n))",
        "CREATE TABLE codes (id INT PRIMARY KEY, code INT UNIQUE, name TEXT NOT NULL)",
    )
    tables = ["*", {"table": "views", "key_columns": ["day", "page"]}, {"table": "profiles", "version_column": "v"}]
    shop = new_shop(sql, [*tables, {"table": "clicks", "allow_id_gaps": True}])
    spells = [
        lambda n: step("hot", n % 10),
        lambda n: step("hot", n % 10, id=f"order-{n}"),
        lambda n: write("insert", "stock", set={"id": n, "n": 3, "name": "tea"}),
        lambda n: step("stock", n % 100, -1, "update"),
        lambda n: write("delete", "stock", {"id": n}),
        lambda n: step("users", n, set={"email": f"{n}@x"}),
        lambda n: write("upsert", "views", {"page": f"/{n % 10}", "day": "2027-01-01"}, add={"n": 1}),
        lambda n: write("upsert", "views", {"page": f"/{n % 10}", "day": "2027-01-01"}, add={"n": 1}),
        lambda n: write("upsert", "profiles", {"id": n % 10}, set={"v": n % 500}),
        lambda n: write("insert", "clicks", set={"user": n % 10}),
        lambda n: write("insert", "events", set={"n": n}),
        lambda n: step("ranks", n % 10, n % 3 - 1),
        lambda n: write("insert", "codes", set={"id": n, "code": n, "name": "tea"}),
        lambda n: write("update", "codes", {"id": 999 - n}, set={"code": 1000 - n}),
        lambda n: write("delete", "users", {"id": 1009 - n}),
    ]
    shop.worker.start()
    for number, make in enumerate(spells):
        statements = shop.worker.metric("write_statements_total")
        shop.apply(*map(make, range(1000)))
        assert shop.worker.metric("write_statements_total") - statements < 100, f"spell {number}"

    assert sql.query("SELECT DISTINCT n FROM hot") == sql.query("SELECT DISTINCT n FROM views") == [(200,)]
    assert sql.value("SELECT MAX(id) FROM views") == 10, "updates must not use up AUTO_INCREMENT values"
    assert shop.worker.metric("writes_total", outcome="dead_letter") == 700
    assert shop.worker.metric("writes_total", outcome="stale") == 500
    assert shop.worker.metric("write_rows_total") < 10000


def test_a_dead_letter_keeps_its_origin_bytes_and_reason(sql, new_shop):
    sql.execute("CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, n INT, CHECK (n < 5))")
    shop = new_shop(sql, ["t"])
    garbage, too_much = b"\xff\0'{\\", encode(step("t", 2**64 - 1, 9)).encode()
    shop.worker.start()

    shop.apply(
        step("t", 2**53 + 1), garbage, b"\xef\xbb\xbf" + encode(step("t", 2**64 - 1)).encode() + b"\r\n", too_much
    )

    assert sql.query("SELECT * FROM t ORDER BY id") == [(2**53 + 1, 1), (2**64 - 1, 1)]
    letters = sql.query("SELECT source, position, table_name, message FROM cachewarden_dead_letters ORDER BY id")
    source = f"kafka:{shop.topic}:0"
    assert letters == [(source, "1", "", garbage), (source, "3", f"{sql.name}.t", too_much)]
    assert "constraint" in dead_letter_reasons(sql)[3].lower()
    shop.worker.wait_log("write.s. refused")


def test_an_id_outlives_a_crash_and_expires_with_its_window(mysql, new_shop):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    shop = new_shop(mysql, ["t"])
    order = [step("t", 1, id="order-1"), step("t", 2, id="order-1")]
    shop.worker.start()
    shop.apply(*order, order[0])
    shop.worker.kill()
    shop.worker.start()

    shop.apply(*order)

    assert mysql.query("SELECT n FROM t") == [(1,), (1,)]
    assert shop.worker.metric("writes_total", outcome="duplicate") == 2

    mysql.execute("UPDATE cachewarden_ids SET seen_at_ms = seen_at_ms - 25 * 3600 * 1000")
    shop.apply(order[0], order[0])
    assert mysql.query("SELECT n FROM t") == [(2,), (1,)]

    shop.config["write_behind"]["id_window"] = "1s"
    shop.worker.configure(shop.config)
    shop.worker.restart()
    wait_until(lambda: mysql.value("SELECT COUNT(*) FROM cachewarden_ids") == 0, "expired ids to be removed")


def test_an_alter_while_running_is_noticed_before_the_next_merge(sql, new_shop):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT, code INT)")
    shop = new_shop(sql, ["t"])
    shop.worker.start()
    shop.apply(*(step("t", row, set={"code": row}) for row in range(10)))

    sql.execute("ALTER TABLE t ADD UNIQUE (code)")
    shop.apply(*(step("t", row, set={"code": row - 9}) for row in range(18, 28)))
    assert list(dead_letter_reasons(sql)) == [10], "an unguarded upsert would have changed row 9"

    sql.execute("CREATE TRIGGER counts BEFORE UPDATE ON t FOR EACH ROW SET NEW.code = OLD.code - 1")
    shop.apply(*[step("t", 0)] * 10)
    assert sql.query("SELECT n, code FROM t WHERE id IN (0, 9) ORDER BY id") == [(11, -10), (1, 9)]


def test_a_write_waits_for_its_column_or_table_but_not_for_ever(mysql, new_shop):
    mysql.execute("CREATE TABLE t_1 (id INT PRIMARY KEY, n INT)")
    shop = new_shop(mysql, ["t_*"], schema_wait="5m")
    shop.worker.start()

    shop.send(step("t_1", 1), step("t_1", 1, set={"colour": "red"}), step("t_2", 1), step("t_1", 1))
    shop.worker.wait_log("has no column colour; waiting")
    shop.worker.wait_metric("writes_total", 1)
    assert mysql.query("SELECT * FROM t_1") == [(1, 1)]
    mysql.execute("ALTER TABLE t_1 ADD colour TEXT", "CREATE TABLE t_2 LIKE t_1")
    shop.worker.wait_metric("writes_total", 4)
    assert mysql.query("SELECT * FROM t_1 UNION ALL SELECT * FROM t_2") == [(1, 3, "red"), (1, 1, None)]

    shop.config["write_behind"]["schema_wait"] = "300ms"
    shop.worker.configure(shop.config)
    shop.worker.restart()
    shop.apply(step("t_1", 1, set={"color": "red"}), step("t_3", 1), step("t_1", 1))
    assert list(dead_letter_reasons(mysql)) == [4, 5]
    assert mysql.value("SELECT n FROM t_1") == 4


def test_no_step_is_lost_beside_an_outside_writer(mysql, new_shop):
    """Totals are worked out from locked rows, and rows that were missing may appear at any moment."""
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL)")
    shop = new_shop(mysql, ["t"], flush_interval="5ms")
    shop.worker.start()

    def write_from_outside():
        for number in range(1500):
            mysql.execute(f"INSERT INTO t VALUES ({number // 10}, 1) ON DUPLICATE KEY UPDATE n = n + 1")

    outsider = threading.Thread(target=write_from_outside)
    outsider.start()
    sent = 0
    while outsider.is_alive():
        newest = mysql.value("SELECT COALESCE(MAX(id), 0) FROM t")
        shop.send(*(step("t", newest + ahead, by) for ahead in range(4) for by in (3, -1)))
        sent += 8
    shop.worker.wait_metric("writes_total", sent)

    assert dead_letter_reasons(mysql) == {}
    assert mysql.value("SELECT SUM(n) FROM t") == 1500 + sent


def test_the_grants_of_setup_sql_are_enough_and_check_names_what_lacks(sql, new_shop):
    account = sql.account()
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)", f"GRANT SELECT ON t TO {account}")
    shop = new_shop(sql, ["t"], url=sql.url_for(user=account))
    report = shop.worker.run("check", expect=1).stdout
    assert f"lacks INSERT, UPDATE, DELETE on {sql.name}.t" in report
    assert "cachewarden_checkpoints is missing" in report and "setup-sql" in report

    setup = shop.worker.run("setup-sql").stdout
    sql.execute(*setup.split(";\n")[:-1], *setup.split(";\n")[:-1])
    shop.worker.run("check")
    shop.worker.start()
    shop.apply(*(step("t", 1, id=n) for n in range(200)), *(write("delete", "t", {"id": 2}) for _ in range(9)), b"bad")
    assert shop.worker.metric("write_statements_total") < 100
    shop.worker.run("dead-letters", "retry", "--half", "write-behind", expect=1)
    shop.worker.run("dead-letters", "drop", "--half", "write-behind")

    sql.execute(f"REVOKE UPDATE ON t FROM {account}")
    shop.send(step("t", 1))
    shop.worker.wait_log("UPDATE command denied")
    sql.execute(f"GRANT UPDATE ON t TO {account}")
    wait_until(lambda: sql.value("SELECT n FROM t") == 201, "the held write")
    assert dead_letter_reasons(sql) == {}


def test_triggers_fire_for_each_message_although_the_account_cannot_see_them(sql, cachewarden):
    account = sql.account()
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, changes INT DEFAULT 0)",
        "CREATE TRIGGER counts BEFORE UPDATE ON t FOR EACH ROW SET NEW.changes = OLD.changes + 1",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {sql.name}.* TO {account}",
    )
    writer = BatchWriter(cachewarden, sql, ["t"])
    writer.config["mysql"]["url"] = sql.url_for(user=account)

    assert writer.apply([step("t", 1)] * 20) == {}

    assert sql.query("SELECT n, changes FROM t") == [(20, 19)]


def test_check_says_what_is_wrong_with_each_table(mysql, new_shop):
    mysql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, KEY (a))",
        "CREATE TABLE u LIKE t",
        "CREATE TABLE flat (id INT PRIMARY KEY) ENGINE = MyISAM",
    )
    tables = [{"table": "t", "key_columns": ["a"]}, {"table": "u", "version_column": "v"}, "flat", "gone", "none_*"]

    report = new_shop(mysql, tables).worker.run("check", expect=1).stdout

    for fault in ["no unique index", "no column v", "MyISAM", "gone does not exist", "none_* matches no table"]:
        assert fault in report
    assert len(mysql.query("SHOW TABLES")) == 3


def test_tables_of_a_later_release_are_left_alone(mysql, cachewarden, new_shop):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    BatchWriter(cachewarden, mysql, ["t"])
    mysql.execute("UPDATE cachewarden_schema_version SET version = 2")
    shop = new_shop(mysql, ["t"])
    shop.send(step("t", 1))

    shop.worker.start(wait=False).wait_log("have version 2")

    assert mysql.query("SELECT * FROM t") == []


def test_a_server_with_tls_small_packets_and_odd_defaults(start, flavor, certificates, tmp_path, cachewarden, new_shop):
    odd = ["--max-allowed-packet=64K", "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES", "--autocommit=0"]
    database = start(SqlServer, flavor=flavor, tls=certificates, arguments=odd).database()
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, n TINYINT, body MEDIUMTEXT)", "ALTER USER admin REQUIRE SSL")
    shop = new_shop(database, ["t"], url=database.url.replace("mysql:", "mysqls:"))

    def connect(url=shop.config["mysql"]["url"], **tls):
        config = shop.config | {"mysql": {"url": url, "tls": tls}}
        return cachewarden("dead-letters", "list", config=config, expect=None).returncode == 0

    assert connect(ca_file=certificates.ca)
    assert not connect(), "the authority is not among the system's"
    assert not connect(ca_file=Certificates(tmp_path / "stranger").ca)
    assert not connect(database.url.replace("127.0.0.1", "127.1"), ca_file=certificates.ca), (
        "not the certificate's name"
    )
    assert connect(database.url)
    assert not connect(database.url, mode="disabled")

    shop.worker.configure(shop.config | {"mysql": {"url": database.url, "tls": {"ca_file": certificates.ca}}})
    shop.worker.start()
    body = "\\'" * 500
    huge = encode(step("t", 0, set={"body": "x" * 200_000}))
    shop.apply(
        *(step("t", row, set={"body": body}) for row in range(500)), huge, step("t", 1, 127), *[b"?" * 9000] * 20
    )

    assert database.query("SELECT body, n, COUNT(*) FROM t GROUP BY 1, 2") == [(body, 1, 500)]
    reasons = dead_letter_reasons(database)
    assert list(reasons) == list(range(500, 522)) and "max_allowed_packet" in reasons[500]
    assert shop.worker.run("dead-letters", "list", "--json", "--limit", 1).json()["truncated"]


def test_tls_is_never_given_up_for_plain_text(sql, certificates, cachewarden):
    config = write_config(sql, ["t"]) | {"mysql": {"url": sql.url, "tls": {"ca_file": certificates.ca}}}

    told = cachewarden("dead-letters", "list", config=config, expect=1).stderr

    assert "SSL" in told or "TLS" in told
    assert "stack-secret" not in told
