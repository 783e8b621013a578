"""An older write doesn't bring back a row that a versioned delete has removed."""

import pytest

from stack import wait_until
from support.write_oracle import BatchWriter, WriteService, dead_letter_reasons, encode, group, write
from support.writes import wait_held

VERSIONED = {"table": "t*", "version_column": "v"}


def put(version, row=1, op="upsert", table="t"):
    return write(op, table, {"id": row}, set={"v": version})


def delete(version, row=1, table="t"):
    return put(version, row, "delete", table)


@pytest.fixture
def new_shop(sql, kafka, new_worker):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "CREATE TABLE plain LIKE t")
    return lambda **settings: WriteService(kafka, new_worker, sql, [VERSIONED, "plain"], **settings)


def test_a_version_outlives_a_crash_counts_in_every_partition_and_ends_with_the_window(sql, kafka, new_shop):
    shop = new_shop(topics=[kafka.topic(partitions=2)])
    shop.config["kafka"] = kafka.settings(**{"group.instance.id": "only"})  # rejoins at once after a kill
    shop.worker.configure(shop.config)
    shop.worker.start()
    kafka.produce(shop.topic, *map(encode, [put(1), delete(10), delete(9, row=2), delete(3)]), partition=0)
    shop.worker.wait_metric("writes_total", 4)
    shop.worker.kill()
    shop.worker.start()

    older = [put(9), put(10), put(9, op="update"), put(9, 2, "insert"), put(9, table=f"{sql.name}.t")]
    kafka.produce(shop.topic, *map(encode, [*older, group(put(9), put(9, row=3)), put(11, row=2)]), partition=1)
    shop.worker.wait_metric("writes_total", 7)
    assert sql.query("SELECT * FROM t") == [(2, 11), (3, 9)]
    assert shop.worker.metric("writes_total", outcome="stale") == len(older)

    # Older than any backlog that could put pruning off, and safely young.
    sql.execute("UPDATE cachewarden_deletions SET seen_at_ms = seen_at_ms + IF(version = '10', -8, 1) * 86400000")
    shop.config["write_behind"]["id_window"] = "1s"
    shop.worker.configure(shop.config)
    shop.worker.restart()
    wait_until(lambda: sql.query("SELECT version FROM cachewarden_deletions") == [(b"9",)], "the expired version to go")


# type: (a key, another spelling of it, a different key)
KEYS = {
    "BIGINT UNSIGNED": (2**64 - 1, "018446744073709551615", 2**64 - 2),
    "DECIMAL(50,2)": (1.5, "1.50", 15),
    "VARCHAR(9) COLLATE utf8mb4_unicode_ci": ("Straße", "STRASSE ", "Strase"),
    "VARCHAR(9) COLLATE utf8mb4_bin": ("a", "a ", "A"),
    "CHAR(9) CHARACTER SET latin1": ("é", "É", "f"),
    "ENUM('a','b') COLLATE utf8mb4_general_ci": ("a", "A", "b"),
    "BINARY(2)": (b"a", b"a\0", b"A"),
    "DATE": ("2027-01-31", "2027-01-31 00:00:00", "2027-02-01"),
    "TIMESTAMP": ("2027-01-31T12:00:00Z", "2027-01-31T13:00:00+01:00", "2027-01-31T12:00:00+01:00"),
}
# type: (an older version, the delete's, a newer one)
VERSIONS = {
    "BIGINT": (-10, -9, 0),
    "BIGINT UNSIGNED": (9, 2**64 - 2, 2**64 - 1),
    "DECIMAL(50,2)": (9, "10.00", 10.01),
    "DOUBLE": (9, "1e1", 10.5),
    "DATE": ("1969-12-30", "1969-12-31", "2027-01-01"),
    "DATETIME(6)": ("2027-01-31T13:00:00+02:00", "2027-01-31T12:00:00Z", "2027-01-31T12:00:00.000001Z"),
    "TIMESTAMP(3) NULL": ("2027-01-31T13:00:00+02:00", "2027-01-31T12:00:00Z", "2027-01-31T12:00:00.001Z"),
}


def test_keys_and_versions_compare_as_in_their_columns(sql, cachewarden):
    kinds = [(key, "INT") for key in KEYS] + [("INT", version) for version in VERSIONS]
    deletes, older, newer = [], [], []
    for number, (key_type, version_type) in enumerate(kinds):
        sql.execute(f"CREATE TABLE t{number} (id {key_type} NOT NULL PRIMARY KEY, v {version_type})")
        (key, same, other), (low, version, high) = KEYS.get(key_type, (1, 1, 2)), VERSIONS.get(version_type, (1, 2, 3))
        deletes.append(delete(version, key, f"t{number}"))
        older += [put(v, row, table=f"t{number}") for v, row in ((low, same), (version, same), (low, other))]
        newer.append(put(high, same, table=f"t{number}"))
    writer = BatchWriter(cachewarden, sql, [VERSIONED])

    def count_rows():
        return {kind: sql.value(f"SELECT COUNT(*) FROM t{number}") for number, kind in enumerate(kinds)}

    assert writer.apply(deletes) == {}
    assert writer.apply(older) == {}
    assert count_rows() == dict.fromkeys(kinds, 1)
    assert writer.apply(newer) == {}
    assert count_rows() == dict.fromkeys(kinds, 2)


def test_a_timestamp_is_remembered_as_an_instant(sql, cachewarden):
    sql.execute("CREATE TABLE t (id TIMESTAMP NOT NULL PRIMARY KEY, v TIMESTAMP NULL)")
    writer = BatchWriter(cachewarden, sql, [VERSIONED], time_zone="Asia/Tokyo")
    rows = ["2027-01-01T00:00:00Z", "2027-01-02T00:00:00Z"]
    writer.apply(delete("2027-01-31T12:00:00Z", row) for row in rows)

    writer.config["write_behind"]["time_zone"] = "America/New_York"
    assert writer.apply([put("2027-01-31 07:00:00", rows[0]), put("2027-01-31 07:00:01", rows[1])]) == {}

    assert sql.query("SELECT UNIX_TIMESTAMP(id) FROM t") == [(1798848000,)]


def test_a_delete_that_did_not_land_or_whose_version_is_no_time_blocks_nothing(sql, cachewarden):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY, v DATETIME)")
    writer = BatchWriter(cachewarden, sql, [VERSIONED])
    late = "2030-01-01 00:00:00"
    deletes = [group(delete(late, 0), put(late, 9, "update")), delete("soon", 1), delete("20200101000000", 2)]

    assert list(writer.apply([*deletes, delete("2020-1-1 0:0:0", 3)])) == [0, 1, 2, 3]
    assert writer.apply(put("2027-01-01 00:00:00", row) for row in range(4)) == {}

    assert sql.value("SELECT COUNT(*) FROM t") == 4


def test_an_account_without_the_table_is_held_only_for_versioned_writes(sql, kafka, new_shop):
    """Its grants are those that release 0.1.0 asked for."""
    account = sql.account()
    shop = new_shop(url=sql.url_for(user=account), topics=[kafka.topic(partitions=2)], flushers=1, id_window="1s")
    setup = shop.worker.run("setup-sql").stdout.split(";\n")[:-1]
    sql.execute(*(statement for statement in setup if "cachewarden_deletions" not in statement))
    assert "cachewarden_deletions" in shop.worker.run("check", expect=1).stdout
    shop.worker.start()

    kafka.produce(shop.topic, encode(delete(2)), encode(put(1)), encode(put(1, row=2)), partition=0)
    wait_held(shop.worker, "needs cachewarden_deletions")
    kafka.produce(shop.topic, encode(put(1, table="plain") | {"id": "a"}), partition=1)
    shop.worker.wait_metric("writes_total", 1)
    sql.execute("INSERT INTO cachewarden_ids VALUES ('sixteen bytes...', 1)")
    wait_until(lambda: not sql.value("SELECT 1 FROM cachewarden_ids WHERE seen_at_ms = 1"), "pruning all the same")

    sql.execute(*setup)
    shop.worker.wait_metric("writes_total", 4)
    assert sql.query("SELECT * FROM t") == [(2, 1)]


def wait_for_statement(database, pattern):
    wait_until(lambda: database.sessions(db=database.name, info=pattern), f"a flush to wait at {pattern}")


@pytest.mark.parametrize(("op", "steps"), [("upsert", 1), ("upsert", 9), ("update", 1)])
def test_a_delete_counts_that_another_flusher_commits_in_the_middle_of_a_flush(sql, cachewarden, new_shop, op, steps):
    """The flush has read the deleted versions, and waits at a locked row before it gets to the older write.

    With many steps, the group is merged.
    """
    sql.execute("INSERT INTO plain VALUES (1, 0)")
    shop = new_shop()
    shop.worker.start()
    with sql.connect(autocommit=False) as rival:
        rival.cursor().execute("SELECT * FROM plain FOR UPDATE")
        shop.send(group(*[put(1, table="plain", op="update")] * steps, put(1, op=op)))
        wait_for_statement(sql, ".*`plain` t.*")
        assert BatchWriter(cachewarden, sql, [VERSIONED]).apply([delete(2)]) == {}

    shop.worker.wait_metric("writes_total", 1)
    assert dead_letter_reasons(sql) == {}
    assert sql.query("SELECT * FROM t") == []
    assert sql.query("SELECT * FROM plain") == [(1, 1)]


def test_an_insert_waits_for_a_delete_that_has_found_no_row_and_is_not_yet_committed(sql, new_shop):
    sql.execute("INSERT INTO plain VALUES (1, 0)")
    deleter, inserter = new_shop(), new_shop()
    deleter.worker.start()
    inserter.worker.start()
    with sql.connect(autocommit=False) as rival:
        rival.cursor().execute("SELECT * FROM plain FOR UPDATE")
        deleter.send(group(delete(2), put(1, table="plain", op="update")))
        wait_for_statement(sql, "UPDATE.*plain.*")
        inserter.send(put(1))
        wait_for_statement(sql, "SELECT digest.*SHARE MODE.*")

    deleter.worker.wait_metric("writes_total", 1)
    inserter.worker.wait_metric("writes_total", 1)
    assert sql.query("SELECT * FROM t") == []
