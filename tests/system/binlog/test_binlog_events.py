"""What each kind of event in the binlog deletes. A decoy fits a template but has no row, so only a sweep takes it."""

import pytest

from stack import sql_flavors
from stack.sql_server import quickest_flavor
from support.binlog import binlog_config, reader_account, wait_done
from support.invalidation import fill, present, wait_gone
from support.kafka_logs import meanwhile
from support.problems import wait_problem

IDS = {"id:1", "id:2", "id:3", "id:4", "id:999999"}
SLUGS = {"slug:s1", "slug:s2", "slug:s3", "slug:s4", "slug:new", "slug:decoy"}
OTHERS = {"other:1", "other:999999"}
FIRST = {"id:1", "slug:s1"}
RENAMED = FIRST | {"slug:new"}
SWEPT = IDS | SLUGS

CHANGE = "UPDATE t SET price = price + 1 WHERE id = 1"
RENAME = "UPDATE t SET slug = IF(slug = 's1', 'new', 's1') WHERE id = 1"
COLUMNS = "id INT PRIMARY KEY, price INT NOT NULL DEFAULT 0, slug VARCHAR(40), body LONGTEXT, doc JSON"


def only(prefix):
    return pytest.mark.parametrize("flavor", [flavor for flavor in sql_flavors() if flavor.startswith(prefix)])


on_any_server = pytest.mark.parametrize("flavor", [quickest_flavor()])


def prepared(xid, *statements):
    return f"XA START {xid}", *statements, f"XA END {xid}", f"XA PREPARE {xid}"


class Shop:
    """The tables `t`, with three rows, and `other`. Each has a rule."""

    def __init__(self, sql, redis, start_worker):
        self.sql, self.redis, self._start_worker = sql, redis, start_worker

    def start(self, *preparations, table=f"({COLUMNS})", user=None, plain_tables=None, **rule):
        sql = self.sql
        sql.execute(f"CREATE TABLE t {table}", "CREATE TABLE other (id INT PRIMARY KEY, n INT)", *preparations)
        sql.execute(
            "INSERT INTO t (id, slug) VALUES (1, 's1'), (2, 's2'), (3, 's3')", "INSERT INTO other VALUES (1, 0)"
        )
        rules = [
            {"table": f"{sql.name}.t", "keys": ["id:{id}", "slug:{slug}"]} | rule,
            {"table": f"{sql.name}.other", "keys": ["other:{id}"]},
        ]
        url = sql.url_for(user=user or reader_account(sql))
        binlog = True if plain_tables is None else {"plain_tables": plain_tables}
        config = binlog_config(sql, self.redis, rules, url, binlog=binlog, second_delete_after="10ms")
        self.worker = self._start_worker(config)
        wait_done(self.worker, sql)

    def deleted_by(self, *statements, worker="running"):
        keys = SWEPT | OTHERS
        fill(self.redis.client, keys)
        with meanwhile(self.worker, worker):
            self.sql.execute(*statements)
        wait_done(self.worker, self.sql)
        return keys - set(present(self.redis.client, keys))


@pytest.fixture
def sql(private_sql):
    return private_sql


@pytest.fixture
def shop(sql, redis, start_worker):
    return Shop(sql, redis, start_worker)


def compress(sql):
    if sql.flavor == "mariadb":
        sql.execute("SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10")
    else:
        sql.execute("SET binlog_transaction_compression = ON")


def last_file(sql):
    return sql.query("SHOW BINARY LOGS")[-1][0]


def logged_types(sql):
    return {event[2] for event in sql.query(f"SHOW BINLOG EVENTS IN '{last_file(sql)}'")}


def test_compressed_events(shop, sql):
    shop.start("FLUSH BINARY LOGS")
    compress(sql)
    assert shop.deleted_by("BEGIN", RENAME, "UPDATE other SET n = 1", "COMMIT") == RENAMED | {"other:1"}
    assert shop.deleted_by("INSERT INTO t SET id = 4, slug = 's4', body = REPEAT('x', 200000)") == {"id:4", "slug:s4"}
    assert shop.deleted_by("DELETE FROM t WHERE id > 2") == {"id:3", "slug:s3", "id:4", "slug:s4"}
    assert shop.deleted_by(*prepared("'z'", RENAME)) == set()
    assert shop.deleted_by("XA COMMIT 'z'", worker="stopped") == RENAMED
    assert shop.deleted_by("TRUNCATE TABLE t /* long enough to be compressed */") == SWEPT
    assert logged_types(sql) & {"Transaction_payload", "Query_compressed"}


@pytest.mark.parametrize("flavor", [flavor for flavor in sql_flavors() if flavor == "mysql"])
def test_tagged_gtids(shop):
    shop.start()
    assert shop.deleted_by("SET gtid_next = 'AUTOMATIC:shop'", RENAME) == RENAMED
    assert shop.deleted_by("FLUSH BINARY LOGS", RENAME, worker="stopped") == RENAMED


@only("mysql")
def test_gtids_switched_off_and_on(shop, sql):
    shop.start()
    off = [f"SET GLOBAL gtid_mode = {mode}" for mode in ("ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF")]
    on = [off[1], off[0], "SET GLOBAL gtid_mode = ON"]
    assert shop.deleted_by(*off, RENAME) == RENAMED
    assert "Anonymous_Gtid" in logged_types(sql)
    assert shop.deleted_by(RENAME, worker="stopped") == RENAMED
    # With GTIDs on, the server refuses to send a transaction that has none.
    assert shop.deleted_by(RENAME, *on, worker="stopped") >= RENAMED
    assert shop.deleted_by(RENAME) == RENAMED
    sql.execute(f"PURGE BINARY LOGS TO '{last_file(sql)}'")


def test_checksums_switched_between_files(shop):
    shop.start()
    off, on = (f"SET GLOBAL binlog_checksum = {kind}" for kind in ("NONE", "CRC32"))
    assert shop.deleted_by(off, RENAME) == RENAMED
    assert shop.deleted_by(CHANGE, on, RENAME, off, worker="stopped") == RENAMED
    assert shop.deleted_by(on, CHANGE, worker="stopped") == FIRST


@only("mysql")
@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_partial_json(shop, sql, image):
    shop.start("FLUSH BINARY LOGS", table="(early JSON, id INT PRIMARY KEY, doc JSON, slug TEXT)", keys=["id:{id}"])
    sql.execute("UPDATE t SET doc = JSON_OBJECT('a', 1, 'b', REPEAT('x', 500)), early = doc")
    wait_done(shop.worker, sql)
    sql.execute(f"SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = {image}")
    assert shop.deleted_by("UPDATE t SET doc = JSON_SET(doc, '$.a', 2) WHERE id < 3") == {"id:1", "id:2"}
    both = "UPDATE t SET early = JSON_REMOVE(early, '$.a'), doc = '[]', id = 4 WHERE id = 3"
    assert shop.deleted_by(both) == {"id:3", "id:4"}
    assert "Update_rows_partial" in logged_types(sql)


def test_a_minimal_image_sweeps_only_the_keys_whose_values_it_lacks(shop, sql):
    shop.start(ignore_columns=["body"])
    sql.execute("SET binlog_row_image = MINIMAL")
    assert shop.deleted_by("INSERT INTO t SET id = 4, slug = 's4'") == {"id:4", "slug:s4"}
    assert shop.deleted_by(RENAME) == SLUGS | {"id:1"}
    assert shop.deleted_by(CHANGE) == SLUGS | {"id:1"}
    assert shop.deleted_by("DELETE FROM t WHERE id = 2") == SLUGS | {"id:2"}
    assert shop.worker.metric("invalidate_dead_letters_total") == 0


def test_a_minimal_image_of_a_row_of_defaults(shop, sql):
    shop.start(table="(id INT DEFAULT 4, slug VARCHAR(9) DEFAULT 's4')")
    assert shop.deleted_by("SET binlog_row_image = MINIMAL", "INSERT INTO t VALUES ()") >= {"id:4", "slug:s4"}


@pytest.mark.parametrize(("slug", "deleted"), [("VARCHAR(40)", RENAMED), ("TEXT", SLUGS | {"id:1"})])
@on_any_server
def test_an_image_without_blobs(shop, slug, deleted):
    shop.start(table=f"(id INT PRIMARY KEY, body BLOB, slug {slug})")
    assert shop.deleted_by("SET binlog_row_image = NOBLOB", RENAME) == deleted


@on_any_server
def test_a_stream_of_minimal_images_shares_its_sweeps(shop, sql, redis):
    shop.start()
    sql.execute("SET binlog_row_image = MINIMAL")
    assert shop.deleted_by(*[RENAME] * 1000) == SLUGS | {"id:1"}
    assert redis.client.info("commandstats")["cmdstat_scan"]["calls"] < 100


def test_xa_deletes_at_the_commit(shop):
    shop.start()
    assert shop.deleted_by(*prepared("'a', 'b''c', 7", RENAME)) == set()
    assert shop.deleted_by("XA COMMIT 'a', 'b''c', 7") == RENAMED
    assert shop.deleted_by(*prepared("'a'", RENAME), "XA ROLLBACK 'a'") == set()
    assert shop.deleted_by("XA START 'a'", RENAME, "XA END 'a'", "XA COMMIT 'a' ONE PHASE") == RENAMED
    assert shop.deleted_by("SET binlog_format = STATEMENT", *prepared("'a'", CHANGE)) == set()
    assert shop.deleted_by("XA COMMIT 'a'") == SWEPT | OTHERS


def test_xa_with_a_restart_before_the_commit(shop, sql):
    shop.start()
    with sql.connect() as connection, connection.cursor() as second:
        for statement in prepared("'second'", "DELETE FROM t WHERE id = 2"):
            second.execute(statement)
        assert shop.deleted_by("FLUSH BINARY LOGS", *prepared("'a'", RENAME)) == set()
        with meanwhile(shop.worker, "stopped"):
            sql.execute("XA COMMIT 'a'")
        wait_gone(shop.redis.client, RENAMED)
        assert present(shop.redis.client, ["id:2"])
        second.execute("XA COMMIT 'second'")
    wait_done(shop.worker, sql)
    assert set(present(shop.redis.client, SWEPT)) == SWEPT - RENAMED - {"id:2", "slug:s2"}


@on_any_server
def test_statements_on_plain_tables_sweep_only_those(shop, sql):
    shop.start("CREATE TABLE unruled (id INT)", plain_tables=[f"{sql.name}.*"])
    sql.execute("SET binlog_format = STATEMENT")
    assert shop.deleted_by("INSERT INTO unruled SELECT id FROM t", "DELETE FROM unruled") == set()
    assert shop.deleted_by(f"/* a note */ UPDATE `{sql.name}`.`t` SET price = 5") == SWEPT
    assert shop.deleted_by("REPLACE other VALUES (1, 5)") == OTHERS
    assert shop.deleted_by('UPDATE other JOIN unruled ON "😀" = "a" SET n = 6', "DELETE FROM other") >= OTHERS
    assert shop.deleted_by("DELETE a FROM unruled RIGHT JOIN t AS a USING (id) WHERE a.id = 3") == SWEPT


def test_aliases_and_keywords_are_not_taken_for_tables(shop, sql, tmp_path):
    tables = [f"CREATE TABLE daily_{name} (id INT PRIMARY KEY, n INT)" for name in "xy"]
    shop.start(*tables, "SET GLOBAL local_infile = ON", plain_tables=[f"{sql.name}.daily_*"])
    (tmp_path / "rows").write_text("4\t4\n")
    with sql.connect(local_infile=True, init_command="SET binlog_format = STATEMENT") as loader:
        loader.query(f"LOAD DATA LOCAL INFILE '{tmp_path}/rows' INTO TABLE daily_x (id, n)")
    statements = [
        "SET binlog_format = STATEMENT",
        "INSERT HIGH_PRIORITY INTO daily_y VALUE (4, 4)",
        f"UPDATE {sql.name}.daily_x t SET t.n = 1",
        "UPDATE daily_x AS x LEFT OUTER JOIN daily_y y ON x.id = y.id SET x.n = 2, y.n = 2",
        "DELETE FROM y USING daily_y y JOIN daily_x USING (id)",
        "DELETE QUICK FROM daily_x ORDER BY id, n LIMIT 100",
    ]
    assert shop.deleted_by(*statements) == set()
    assert shop.worker.metric("invalidate_binlog_gaps_total") == 0
    assert shop.deleted_by("UPDATE daily_x x RIGHT JOIN t ON x.n = 1 SET price = 9") == SWEPT | OTHERS


@pytest.mark.parametrize("binlog_format", ["ROW", "STATEMENT"])
def test_administration_sweeps_nothing(shop, sql, binlog_format):
    shop.start()
    user = f"admin_{binlog_format}"
    statements = [
        f"SET binlog_format = {binlog_format}",
        *(f"{verb} TABLE t, other" for verb in ("ANALYZE", "OPTIMIZE", "FLUSH")),
        "ANALYZE TABLE t " + ("PERSISTENT FOR ALL" if sql.flavor == "mariadb" else "UPDATE HISTOGRAM ON price"),
        "FLUSH PRIVILEGES",
        f"CREATE USER {user}",
        f"GRANT SELECT, INSERT, UPDATE (price) ON t TO {user}",
        f"REVOKE INSERT ON t FROM {user}",
        f"ALTER USER {user} ACCOUNT LOCK",
        f"DROP USER {user}",
        "CREATE TEMPORARY TABLE t (id TEXT)",
        "DROP TABLE t",
        "CREATE TEMPORARY TABLE scratch LIKE t",
        "DROP TEMPORARY TABLE scratch",
        "CREATE VIEW v AS SELECT id FROM t",
        "CREATE PROCEDURE p() DELETE FROM t",
        "SET binlog_format = ROW",
        *("BEGIN", CHANGE, "SAVEPOINT s", CHANGE, "RELEASE SAVEPOINT s", "COMMIT"),
    ]
    assert shop.deleted_by(*statements) == FIRST


def test_load_data_as_a_statement(shop, sql, tmp_path):
    shop.start("SET GLOBAL local_infile = ON")
    (tmp_path / "rows").write_text("4\ts4\n")
    fill(shop.redis.client, SWEPT | OTHERS)
    with sql.connect(local_infile=True, init_command="SET binlog_format = STATEMENT") as loader:
        loader.query(f"LOAD DATA LOCAL INFILE '{tmp_path}/rows' INTO TABLE t (id, slug)")
    wait_done(shop.worker, sql)
    assert present(shop.redis.client, SWEPT | OTHERS) == []


def test_statements_that_change_a_table_without_naming_it(shop, sql):
    shop.start(
        "CREATE TABLE heartbeat (id INT)",
        "CREATE TABLE unruled (id INT)",
        "CREATE TABLE parent (id INT PRIMARY KEY) SELECT 1 AS id",
        "ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE",
        f"CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN {CHANGE}; RETURN 1; END",
        f"CREATE TRIGGER hidden AFTER INSERT ON unruled FOR EACH ROW {CHANGE}",
        "CREATE VIEW v AS SELECT id, price FROM t",
    )
    sql.execute("SET binlog_format = STATEMENT")
    for statement in [
        "SELECT f()",
        "INSERT INTO heartbeat VALUES (f())",
        *(["CREATE TEMPORARY TABLE scratch SELECT f() AS n"] if sql.flavor == "mariadb" else []),
        "INSERT INTO unruled VALUES (1)",
        "DELETE FROM parent",
    ]:
        assert shop.deleted_by(statement) == SWEPT | OTHERS, statement
    assert shop.deleted_by("UPDATE v SET price = 7", "DROP VIEW v", worker="stopped") == SWEPT | OTHERS


CHECKSUM = """REPLACE INTO `{}`.`heartbeat` (id, ts) SELECT COUNT(*) AS cnt, COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(
CONCAT_WS('#', `id`, CONVERT(`slug` USING utf8mb4), CONCAT(ISNULL(`slug`)))) AS UNSIGNED)), 10, 16)), 0) AS crc
FROM `t` FORCE INDEX(`PRIMARY`) WHERE ((`id` >= '1')) AND ((`id` <= '9')) /*checksum chunk*/"""


@pytest.mark.parametrize(("plain_tables", "deleted"), [(None, set()), ([], SWEPT | OTHERS)], ids=["default", "none"])
@on_any_server
def test_heartbeats_and_checksums_are_no_gap(shop, sql, plain_tables, deleted):
    shop.start("CREATE TABLE heartbeat (id INT PRIMARY KEY, ts TEXT)", plain_tables=plain_tables)
    statements = [
        "SET binlog_format = STATEMENT",
        "CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)",
        "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,17) ON DUPLICATE KEY UPDATE value = 17",
        "DROP TABLE mysql.rds_heartbeat2",
        "REPLACE INTO heartbeat (id, ts) VALUES (1, NOW())",
        "UPDATE heartbeat SET ts = '2027-01-01T00:00:00' WHERE id = '1'",
        CHECKSUM.format(sql.name),
    ]
    assert shop.deleted_by(*statements) == deleted


@on_any_server
def test_a_statement_sweeps_keys_that_start_with_its_tables_name(sql, redis, start_worker):
    sql.execute("CREATE TABLE t_1 SELECT 1 AS id", "CREATE TABLE t_2 SELECT 1 AS id")
    worker = start_worker(binlog_config(sql, redis, [{"table": f"{sql.name}.t_*", "keys": ["{@table}:{id}"]}]))
    wait_done(worker, sql)
    fill(redis.client, ["t_1:1", "t_2:1"])
    with meanwhile(worker, "stopped"):
        sql.execute("SET binlog_format = STATEMENT", "DELETE FROM t_1", "DELETE FROM t_2")
    wait_done(worker, sql)
    assert present(redis.client, ["t_1:1", "t_2:1"]) == []


@on_any_server
def test_a_gap_in_all_tables_sweeps_keys_that_start_with_a_known_tables_name(sql, redis, start_worker):
    worker = start_worker(binlog_config(sql, redis, [{"table": f"{sql.name}.t_*", "keys": ["{@table}:{id}"]}]))
    sql.execute("CREATE TABLE t_1 SELECT 1 AS id", "CREATE TABLE t_2 SELECT 1 AS id")
    sql.execute("CREATE VIEW v AS SELECT id FROM t_2")
    wait_done(worker, sql)
    others = ["t_2:count", "t_draft:1", "v:1"]
    fill(redis.client, ["t_2:1", *others])
    sql.execute("SET binlog_format = STATEMENT", "DELETE FROM v")
    wait_done(worker, sql)
    assert present(redis.client, ["t_2:1", *others]) == others
    wait_problem(worker, "keys_unswept")  # there may be other tables


@on_any_server
def test_a_stream_of_statements_shares_its_sweeps(shop, redis):
    shop.start()
    assert shop.deleted_by("SET binlog_format = STATEMENT", *[CHANGE] * 1000) == SWEPT | OTHERS
    assert redis.client.info("commandstats")["cmdstat_scan"]["calls"] < 100


def test_myisam_and_savepoints(shop):
    shop.start(table=f"({COLUMNS}) ENGINE = MyISAM")
    assert shop.deleted_by(RENAME) == RENAMED
    assert shop.deleted_by("BEGIN", RENAME, "ROLLBACK") == RENAMED
    undone = ["BEGIN", "UPDATE other SET n = 1", "SAVEPOINT s", "UPDATE other SET n = 2", "ROLLBACK TO s", "COMMIT"]
    assert shop.deleted_by(*undone) == {"other:1"}


@on_any_server
def test_truncate_rename_and_drop(shop, sql):
    shop.start("CREATE TABLE spare (slug VARCHAR(9), id INT)", "INSERT INTO spare VALUES ('s1', 1)")
    assert shop.deleted_by("TRUNCATE t") == SWEPT
    assert shop.deleted_by("RENAME TABLE t TO old, spare TO t") == SWEPT
    assert shop.deleted_by(RENAME) == RENAMED
    assert shop.deleted_by("DROP TABLE old") == set()
    assert shop.deleted_by(RENAME, "DROP TABLE t", worker="stopped") == SWEPT
    assert shop.deleted_by("CREATE TABLE t SELECT 's4' AS slug, 4 AS id") == {"id:4", "slug:s4"}
    with sql.connect(database=None) as without_database:
        without_database.query(f"TRUNCATE {sql.name}.t")
    wait_done(shop.worker, sql)
    assert set(present(shop.redis.client, SWEPT | OTHERS)) == OTHERS


TO_NUMBER = "ALTER TABLE t MODIFY slug INT"


@pytest.mark.parametrize(
    ("old_type", "value", "retyping"),
    [
        ("VARCHAR(40)", "abc", [TO_NUMBER]),
        ("ENUM('abc')", "abc", ["ALTER TABLE t DROP slug", "ALTER TABLE t ADD slug INT"]),
        ("DATETIME", "2020-01-02 03:04:05", ["DROP TABLE t", "CREATE TABLE t (id INT, slug DATE)"]),
        ("DECIMAL(5,2)", "1.50", [TO_NUMBER]),
    ],
    ids=["text", "enum", "time", "decimal"],
)
@on_any_server
def test_a_column_retyped_in_a_backlog_loses_the_keys_of_its_former_type(
    sql, redis, start_worker, old_type, value, retyping
):
    sql.execute(f"CREATE TABLE t (id INT, slug {old_type})", f"INSERT INTO t (id, slug) VALUES (1, '{value}')")
    rules = [{"table": f"{sql.name}.t", "keys": ["id:{id}", "slug:{slug}"]}]
    worker = start_worker(binlog_config(sql, redis, rules, second_delete_after="10ms"))
    wait_done(worker, sql)
    others = ["id:count", "slug:7:views"]
    fill(redis.client, [f"slug:{value}", *others])
    with meanwhile(worker, "stopped"):
        sql.execute("SET binlog_format = STATEMENT", "UPDATE t SET id = 2")  # an earlier gap must not hide the types
        sql.execute("SET binlog_format = ROW", "DELETE FROM t", *retyping)
    wait_done(worker, sql)
    assert sorted(present(redis.client, [f"slug:{value}", *others])) == others


@pytest.mark.parametrize(
    ("columns", "alteration"),
    [
        ("id INT, name VARCHAR(40)", "MODIFY id BIGINT, ADD created DATETIME"),
        ("name VARCHAR(40), id INT, new INT", "DROP id, DROP name, RENAME COLUMN new TO id"),
        ("name VARCHAR(40), id INT", "DROP name, MODIFY id INT UNSIGNED, ADD stock INT"),
    ],
    ids=["widened", "replaced", "shifted"],
)
@on_any_server
def test_a_sweep_takes_no_keys_of_another_columns_former_type(sql, redis, start_worker, columns, alteration):
    sql.execute(f"CREATE TABLE t ({columns})", "INSERT INTO t (id) VALUES (1)")
    rules = [{"table": f"{sql.name}.t", "keys": ["product:{id}"]}]
    worker = start_worker(binlog_config(sql, redis, rules, second_delete_after="10ms"))
    wait_done(worker, sql)
    fill(redis.client, ["product:1", "product:featured"])
    with meanwhile(worker, "stopped"):
        sql.execute("DELETE FROM t", f"ALTER TABLE t {alteration}")
    wait_done(worker, sql)
    assert present(redis.client, ["product:1", "product:featured"]) == ["product:featured"]
    assert worker.metric("invalidate_sweep_left_keys_total") > 0


@on_any_server
def test_keys_of_a_former_type_that_no_row_shows_are_reported(shop, redis):
    shop.start()
    fill(redis.client, ["id:count"])
    assert shop.deleted_by(CHANGE, "ALTER TABLE t DROP body", "TRUNCATE t", worker="stopped") == SWEPT
    assert shop.worker.metric("invalidate_sweep_left_keys_total") == 0
    assert shop.deleted_by(TO_NUMBER, worker="stopped") == IDS
    assert shop.worker.metric("invalidate_sweep_left_keys_total") >= len(SLUGS)
    assert present(redis.client, ["id:count"])


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_large_transaction_with_large_events(shop, sql, redis, is_compressed):
    shop.start()
    if is_compressed:
        compress(sql)
    rows = [(number, f"s{number}", "x" * (100_000 if number % 1000 == 0 else 9)) for number in range(10, 4000)]
    keys = [key for number, slug, _ in rows for key in (f"id:{number}", f"slug:{slug}")]
    sql.execute_many("INSERT INTO t (id, slug, body) VALUES (%s, %s, %s)", rows)
    wait_done(shop.worker, sql)
    fill(redis.client, keys)
    assert shop.deleted_by("UPDATE t SET price = 1 WHERE id >= 10") == set()
    assert present(redis.client, keys) == []


@pytest.mark.soak
@pytest.mark.parametrize("is_compressed", [False, True])
def test_torture_an_event_too_large_to_read(shop, sql, is_compressed):
    sql.execute("SET GLOBAL max_allowed_packet = 1073741824")
    sql.disconnect()
    shop.start()
    if is_compressed:
        compress(sql)
    before = shop.worker.rss(peak=True)
    large = "UPDATE t SET body = REPEAT('x', 400000000) WHERE id = 2"
    assert shop.deleted_by("BEGIN", large, "UPDATE other SET n = 1", "COMMIT") == SWEPT | {"other:1"}
    assert shop.worker.rss(peak=True) - before < 300_000_000
    assert shop.deleted_by(RENAME) == RENAMED
    assert shop.deleted_by(RENAME, worker="stopped") == RENAMED


@pytest.mark.parametrize(
    ("grant", "deleted"),
    [("SELECT (id, slug) ON t", RENAMED), ("SELECT (id) ON t", SLUGS | {"id:1"}), ("SELECT ON other", SWEPT)],
    ids=["key columns", "too few columns", "none"],
)
def test_narrow_grants(shop, sql, grant, deleted):
    user = sql.account()
    grants = [f"GRANT {what} TO '{user}'" for what in (grant, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")]
    shop.start(*grants, table="(n INT, id INT PRIMARY KEY, title VARCHAR(40), slug VARCHAR(40))", user=user)
    assert shop.deleted_by(RENAME) == deleted
    assert shop.deleted_by(f"GRANT SELECT ON t TO '{user}'", RENAME) == RENAMED


FORMS = {
    "INT(6) ZEROFILL": "42",
    "DECIMAL(6,2) ZEROFILL": "4.2",
    "DOUBLE(8,3)": "1.5",
    "UUID": "'123e4567-e89b-12d3-a456-426614174000'",
    "INET4": "'10.1.2.3'",
    "INET6": "'2001:db8::1'",
}


def test_full_metadata_without_a_grant_guesses_no_form(sql, flavor, redis, start_worker):
    forms = list(FORMS)[: None if flavor == "mariadb" else 3]
    user, names = sql.account(), [f"c{number}" for number in range(len(forms))]
    sql.execute(
        "SET GLOBAL binlog_row_metadata = FULL",
        f"CREATE TABLE t (id INT, {', '.join(map(' '.join, zip(names, forms, strict=True)))})",
        f"INSERT INTO t VALUES (1, {', '.join(FORMS[form] for form in forms)})",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'",
        f"GRANT SELECT (id) ON t TO '{user}'",
    )
    templates = ["id:{id}", *(f"{name}:{{{name}}}" for name in names)]
    rules = [{"table": f"{sql.name}.t", "keys": templates}]
    worker = start_worker(binlog_config(sql, redis, rules, sql.url_for(user=user), second_delete_after="10ms"))
    keys = [sql.value(f"SELECT CONCAT('{name}:', {name}) FROM t") for name in ["id", *names]]
    fill(redis.client, [*keys, "id:2"])
    sql.execute("DELETE FROM t")
    wait_done(worker, sql)
    # An address with colons may be another's key, so the sweep reports it.
    reported = [key for key in keys if "::" in key]
    assert present(redis.client, [*keys, "id:2"]) == [*reported, "id:2"]
    assert bool(worker.metric("invalidate_sweep_left_keys_total")) == bool(reported)
    assert worker.metric("invalidate_hidden_changes_total", kind="lost_value") > 0


ADD_SLUG = "ALTER TABLE t ADD title VARCHAR(40), ADD slug VARCHAR(40)"
UNSEEN_COLUMNS = {
    "invisible": ("", "(n INT INVISIBLE, id INT PRIMARY KEY, v INT AS (id + 1) VIRTUAL, w INT AS (id + 2) STORED)"),
    "functional index": ("mysql", "(id INT PRIMARY KEY, INDEX ((CAST(id AS CHAR(40)))))"),
    "generated key": ("mysql", "(id INT)"),
    "versioning": ("mariadb", "(id INT PRIMARY KEY) WITH SYSTEM VERSIONING"),
    "long unique key": ("mariadb", "(id INT PRIMARY KEY, body TEXT, UNIQUE (body))"),
}


@pytest.mark.parametrize(
    ("flavor", "table"),
    [
        pytest.param(flavor, table, id=f"{flavor}-{name}")
        for name, (prefix, table) in UNSEEN_COLUMNS.items()
        for flavor in sql_flavors()
        if flavor.startswith(prefix)
    ],
)
def test_columns_that_select_does_not_show(shop, sql, flavor, table):
    own = "system_versioning_alter_history = KEEP" if flavor == "mariadb" else "sql_generate_invisible_primary_key = 1"
    sql.execute(f"SET {own}")
    shop.start(ADD_SLUG, table=table)
    for row, metadata in [(2, "DEFAULT"), (3, "FULL")]:
        assert shop.deleted_by(f"SET GLOBAL binlog_row_metadata = {metadata}", RENAME) == RENAMED
        assert shop.deleted_by(f"DELETE FROM t WHERE id = {row}") == {f"id:{row}", f"slug:s{row}"}


@pytest.mark.parametrize("kind", ["VIRTUAL", "STORED"])
def test_a_key_from_a_generated_column(shop, kind):
    generated = f"ALTER TABLE t ADD code VARCHAR(40) AS (CONCAT(slug, '')) {kind}"
    shop.start(generated, table="(id INT, slug VARCHAR(40))", keys=["id:{id}", "slug:{code}"])
    assert shop.deleted_by(RENAME) == RENAMED
    assert shop.deleted_by("SET binlog_row_image = NOBLOB", RENAME) >= RENAMED
    assert shop.deleted_by("SET binlog_row_image = MINIMAL", RENAME) >= RENAMED
    assert shop.deleted_by("DELETE FROM t WHERE id = 2") >= {"id:2", "slug:s2"}
