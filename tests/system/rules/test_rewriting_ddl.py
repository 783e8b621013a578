"""DDL that may change values is swept at a limited pace, and DDL that can't is not."""

import json

import pytest

from stack import Debezium, wait_until
from support import canal_event, debezium_event, maxwell_event
from support.effects import swept
from support.invalidation import Shop, fill, present, product_keys

RULE = {"table": "shop.products", "keys": ["product:{id}"]}
COLUMNS = """id INT NOT NULL AUTO_INCREMENT, name VARCHAR(20), code CHAR(4), price DECIMAL(10,2), stock INT,
    big BIGINT UNSIGNED, size ENUM('s','m'), seen DATETIME(3), body TEXT, raw BINARY(2), weight FLOAT,
    latin VARCHAR(9) CHARACTER SET latin1, twice BIGINT AS (stock * 2), `modify` INT, PRIMARY KEY (id), KEY k (name)"""
HARMLESS = [
    "ADD colour TEXT, ADD COLUMN (a INT, b ENUM('x,y')) ",
    "ADD INDEX (`modify`), DROP KEY k, ALGORITHM=INPLACE",
    "COMMENT 'DROP price', ENGINE=InnoDB",
    "ALTER stock SET DEFAULT 3, ALTER COLUMN name DROP DEFAULT",
    "DEFAULT CHARACTER SET latin1",
    "MODIFY name VARCHAR(200)",
    "MODIFY name TEXT, DROP KEY k",
    "MODIFY stock INT DEFAULT 5 COMMENT 'NOT NULL' AFTER id",
    "CHANGE stock stock BIGINT",
    "MODIFY id BIGINT NOT NULL AUTO_INCREMENT",
    "MODIFY price DECIMAL(12,2)",
    "MODIFY size ENUM('s','m','l')",
    "MODIFY seen DATETIME(6)",
    "MODIFY body LONGTEXT",
    "MODIFY latin VARCHAR(30) CHARACTER SET latin1",
    "RENAME INDEX k TO j",
    "CHARSET latin1, MODIFY stock BIGINT",
]
REWRITING = [
    "MODIFY price DECIMAL(10,0)",
    "MODIFY price DECIMAL(5,2)",
    "MODIFY name VARCHAR(3)",
    "MODIFY name CHAR(30)",
    "MODIFY name VARCHAR(30) CHARACTER SET ascii",
    "MODIFY stock SMALLINT",
    "MODIFY stock BIGINT UNSIGNED",
    "MODIFY stock INT(11) ZEROFILL",
    "MODIFY stock BIGINT NOT NULL",
    "MODIFY big BIGINT",
    "MODIFY size ENUM('m','l')",
    "MODIFY seen DATETIME",
    "MODIFY seen DATE",
    "MODIFY body TINYTEXT",
    "MODIFY raw BINARY(4)",
    "MODIFY weight DOUBLE",
    "MODIFY twice BIGINT AS (stock * 3)",
    "ADD colour TEXT, DROP price",
    "DROP COLUMN price, ADD price DECIMAL(10,2)",
    "RENAME COLUMN price TO cost",
    "CHANGE price cost DECIMAL(10,2)",
    "CONVERT TO CHARACTER SET latin1",
    "MODIFY name VARCHAR(200), DEFAULT CHARSET latin1",
]


def ddl(sql, producer="debezium", second=1_800_000_000):
    if producer == "canal":
        event = {"database": "shop", "table": "products", "data": None, "isDdl": True, "type": "ALTER"}
        return event | {"sql": sql, "es": second * 1000}
    if producer == "maxwell":
        return {"database": "shop", "table": "products", "type": "table-alter", "sql": sql, "ts": second}
    return {"source": {"db": "shop", "ts_ms": second * 1000}, "databaseName": "shop", "ddl": sql}


CREATE = f"CREATE TABLE products ({COLUMNS})"


@pytest.fixture
def explain(run_explain):
    def run(*messages, rule=RULE, expect=0):
        return run_explain({"rules": [rule]}, messages, "--verbose", expect=expect)

    return run


def swept_lines(result):
    effects = [json.loads(line) for line in result.stdout.splitlines()]
    assert all(effect["paced"] for effect in effects if effect["action"] == "sweep")
    return [effect["line"] for effect in effects if effect["action"] == "sweep"]


@pytest.mark.parametrize("producer", ["debezium", "canal", "maxwell"])
def test_only_an_alter_that_can_change_values_is_swept(explain, producer):
    clauses = HARMLESS + REWRITING
    statements = [sql for clause in clauses for sql in (CREATE, f"ALTER TABLE products {clause}")]
    lines = swept_lines(explain(*(ddl(sql, producer) for sql in statements)))
    assert [clauses[line // 2 - 1] for line in lines] == REWRITING


def test_the_server_agrees_on_which_alters_change_values(mysql):
    mysql.execute("SET SESSION sql_mode = ''")
    for clause in HARMLESS + REWRITING:
        mysql.execute(
            "DROP TABLE IF EXISTS products",
            CREATE,
            "INSERT INTO products (id) VALUES (1)",
            "INSERT INTO products (name, code, price, stock, big, size, seen, body, raw, weight, latin) VALUES"
            " ('茶 long ', 'a', 12345.67, -70000, ~0, 's', '2027-01-02 03:04:05.678', REPEAT('x', 300), 'a', 0.1, 'é')",
        )
        before = mysql.query("SELECT id, name, price, stock, big, size, seen, body, raw, weight, twice FROM products")
        mysql.execute(f"ALTER TABLE products {clause}")
        if "cost" in clause or clause.endswith("DROP price"):
            continue
        after = mysql.query("SELECT id, name, price, stock, big, size, seen, body, raw, weight, twice FROM products")
        assert (before == after) == (clause in HARMLESS), clause


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER TABLE products MODIFY name VARCHAR(200)",  # from an unknown type
        "ALTER IGNORE TABLE products ADD UNIQUE (name)",
        "ALTER TABLE products IMPORT TABLESPACE",
        "ALTER TABLE products DISCARD TABLESPACE",
        "SET STATEMENT sql_mode='' FOR ALTER TABLE products WAIT 3 DROP IF EXISTS price",
        "REPAIR TABLE others, products",
    ],
)
def test_what_cannot_be_shown_harmless_is_swept(explain, sql):
    assert swept_lines(explain(ddl(sql))) == [1]


def test_a_modify_gives_a_column_the_character_set_that_its_table_has_since_been_given(explain):
    clauses = ["CHARACTER SET latin1", "MODIFY stock BIGINT", "MODIFY name VARCHAR(200)"]
    assert swept_lines(explain(ddl(CREATE), *(ddl(f"ALTER TABLE products {clause}") for clause in clauses))) == [4]


def test_an_alter_that_is_read_again_is_swept_again(explain):
    narrow = ddl("ALTER TABLE products MODIFY price DECIMAL(10,0)", second=1_800_000_001)
    comment = ddl("ALTER TABLE products MODIFY price DECIMAL(10,0) COMMENT 'whole'", second=1_800_000_002)
    assert swept_lines(explain(ddl(CREATE), narrow, comment, narrow, comment)) == [2, 4]


def test_the_types_in_canals_rows_and_debeziums_snapshot_are_the_old_ones(explain):
    row = canal_event("shop.products", None, {"id": 1, "name": "tea"}, types={"name": "varchar(20)"})
    snapshot = ddl(CREATE)
    snapshot["source"]["snapshot"] = "true"
    for first in (row, snapshot):
        for length, lines in ((30, []), (10, [2])):
            assert swept_lines(explain(first, ddl(f"ALTER TABLE products MODIFY name VARCHAR({length})"))) == lines


@pytest.mark.parametrize(
    ("clause", "is_swept"),
    [
        ("ADD colour TEXT", False),
        ("MODIFY name TEXT", False),
        ("DROP price", True),
        ("ADD UNIQUE (name)", True),
        (None, True),
    ],
)
@pytest.mark.parametrize("copy", ["_products_gho", "_products_new"])
def test_an_online_schema_change_is_swept_at_the_swap_unless_its_alter_was_harmless(explain, copy, clause, is_swept):
    statements = [CREATE, f"CREATE TABLE {copy} LIKE products", f"ALTER TABLE {copy} {clause}" if clause else "BEGIN"]
    statements += [f"RENAME TABLE products TO _products_old, {copy} TO products", "DROP TABLE _products_old"]
    assert swept_lines(explain(*map(ddl, statements))) == ([4] if is_swept else [])


@pytest.mark.parametrize("table", ["products", ""])
def test_a_change_that_is_logged_as_a_statement_is_swept(explain, table):
    event = {"database": "shop", "table": table, "data": None, "isDdl": False, "type": "UPDATE", "sql": "update ..."}
    result = explain(event, expect=1)
    assert swept(result) == ["product:*"]
    assert "binlog_format=ROW" in result.stderr


def test_with_the_catalog_a_widening_is_spared_and_a_narrowing_is_swept(kafka, redis, sql, start_worker):
    sql.execute(CREATE)
    shop, keys = Shop(kafka), product_keys(range(50))
    config = shop.config(redis, rules=[RULE | {"table": f"{sql.name}.products"}]) | {"mysql": {"url": sql.url}}
    start_worker(config)
    fill(redis.client, [*keys, "product:top10"])

    for clause, left in (("MODIFY name VARCHAR(99)", keys), ("MODIFY price DECIMAL(10,0)", [])):
        redis.client.set("product:99", 1)  # a row's delete shows that the catalog has been read
        kafka.produce(shop.changes, debezium_event(f"{sql.name}.products", {"id": 99}))
        shop.wait_done()
        statement = f"ALTER TABLE {sql.name}.products {clause}"
        sql.execute(statement)
        kafka.produce(shop.changes, ddl(statement, second=1))
        shop.wait_done()
        assert present(redis.client, [*keys, "product:top10"]) == [*left, "product:top10"]


@pytest.mark.parametrize("producer", ["debezium", "canal"])
def test_a_widening_that_takes_a_column_to_its_tables_character_set_is_swept(kafka, redis, sql, start_worker, producer):
    sql.execute(
        "SET SESSION sql_mode = ''",
        "CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(20) CHARSET utf8mb4) CHARSET latin1",
        "INSERT INTO products VALUES (1, '茶')",
    )
    shop, table = Shop(kafka), f"{sql.name}.products"
    start_worker(shop.config(redis, rules=[RULE | {"table": table}]) | {"mysql": {"url": sql.url}})
    row = canal_event(table, None, {"id": 99, "name": "tea"}, types={"name": "varchar(20)"})
    kafka.produce(shop.changes, row if producer == "canal" else debezium_event(table, {"id": 99}))
    shop.wait_done()
    redis.client.set("product:1", "茶")

    statement = f"ALTER TABLE {table} MODIFY name VARCHAR(99)"
    sql.execute(statement)
    kafka.produce(shop.changes, ddl(statement, producer))

    shop.wait_done()
    assert sql.value("SELECT name FROM products") == "?"
    assert redis.client.get("product:1") is None


@pytest.mark.parametrize(
    ("column", "seen", "left"),
    [
        ("id", None, ["count"]),
        ("id", 5, ["count", "a1"]),
        ("id", "tea", []),
        ("slug", None, []),
        ("number", 5, ["count", "a1"]),
    ],
)
def test_without_types_a_sweep_goes_by_the_values_seen_and_the_name(kafka, redis, start_worker, column, seen, left):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis, rules=[RULE | {"keys": [f"product:{{{column}}}"]}]))
    keys = ["product:count", "product:a1", "product:7"]
    fill(redis.client, keys)
    rows = [] if seen is None else [maxwell_event("shop.products", {column: seen})]
    kafka.produce(shop.changes, *rows, ddl("TRUNCATE products"))
    shop.wait_done()
    assert present(redis.client, keys) == [f"product:{name}" for name in left]
    wait_until(lambda: worker.status()["invalidate"]["keys_left_by_sweeps"] == len(left), "those to be reported")


@pytest.mark.soak
def test_torture_real_debezium_sweeps_what_an_alter_rewrites(start, kafka, redis, sql, start_worker):
    """There is no `mysql`, so the old types come from the snapshot."""
    sql.execute(CREATE)
    debezium = start(Debezium, kafka=kafka, database=sql)
    sql.execute("INSERT INTO products (price) VALUES (1.25), (2.75), (3.5)")
    topics = [debezium.prefix(), debezium.topic("products")]
    kafka.consume(topics[1], 3)
    start_worker(Shop(kafka).config(redis, change_topics=topics, rules=[RULE | {"table": f"{sql.name}.products"}]))

    def alter(clause):
        seen = len(kafka.consume(topics[0]))
        for topic in topics:
            kafka.wait_committed("invalidate", topic)
        fill(redis.client, product_keys([1, 2, 3]))
        sql.execute(f"ALTER TABLE products {clause}")
        kafka.consume(topics[0], seen + 1)
        kafka.wait_committed("invalidate", topics[0])
        return present(redis.client, product_keys([1, 2, 3]))

    assert len(alter("ADD colour TEXT, MODIFY name VARCHAR(99)")) == 3
    assert alter("MODIFY price DECIMAL(10,0)") == []
