"""Values that share a statement find the rows that each would find alone."""

import random

from support.binlog import binlog_config, wait_done
from support.invalidation import fill, present

ROWS = 30
COLUMNS = [
    "t.id AS v",
    "t.id v",
    "DISTINCT t.c AS v",
    "t.id + {y} AS v",
    "MAX(t.id) AS v",
    "RANK() OVER (ORDER BY t.id) AS v",
]
TABLES = ["t", "t", "t LEFT JOIN t AS u ON u.id = t.c AND u.a = {x}", "(SELECT * FROM t ORDER BY id LIMIT 20) AS t"]
EQUALITIES = ["t.a = {x}", "t.b={y}", "`t`.`name` = {name}"]
OTHERS = [
    "NOT t.a = {x}",
    "t.b + t.a = {x}",
    "t.a = {x} + 1",
    "t.a = {x} IS NOT TRUE",
    "t.b <=> {y}",
    "t.c > {x}",
    "t.name <> {name}",
    "t.name <> 'a = OR'",
    "(t.c < 9 OR t.a = {x})",
    "t.c BETWEEN 1 AND t.a = {x}",
    "CASE WHEN t.c AND t.a = {x} AND TRUE THEN 0 ELSE 1 END",
    "t.c NOT IN (SELECT id FROM t AS w WHERE w.a = {x})",
]
OPERATORS = [" AND "] * 9 + [" /* = */ and\n", " OR ", " XOR "]
ENDINGS = [""] * 5 + [" ORDER BY v", " ORDER BY v LIMIT 1", " UNION SELECT 0", " -- OR"]
NAMES = ["a", "A ", "o'b", "x=y", "a\0=", "1", None]


def random_lookup(chance):
    conditions = [chance.choice(EQUALITIES), *chance.sample(EQUALITIES + OTHERS, chance.randrange(3))]
    chance.shuffle(conditions)
    where = "".join(condition + chance.choice(OPERATORS) for condition in conditions[1:]) + conditions[0]
    [columns] = chance.choices(COLUMNS, [4, 4, 2, 1, 1, 1])
    return f"SELECT {columns} FROM {chance.choice(TABLES)} WHERE {where}{chance.choice(ENDINGS)}"


def test_random_lookups_agree_with_a_statement_for_each_value(sql, redis, start_worker):
    chance = random.Random(1)
    numbers = [*range(8), None]
    sql.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, c INT, name VARCHAR(9), KEY (a))",
        "CREATE TABLE changed (x INT, y INT, name VARCHAR(9))",
    )
    sql.execute_many(
        "INSERT INTO t VALUES (%s, %s, %s, %s, %s)",
        [(n, *chance.choices(numbers, k=2), chance.randrange(ROWS), chance.choice(NAMES)) for n in range(ROWS)],
    )
    changes = [(1, 2, "a"), (3, 2, "a"), (3, 5, "a"), (3, 5, "a\0="), (4, 5, "a\0="), (None, 2, "o'b"), (1, None, None)]
    lookups = [random_lookup(chance) for _ in range(150)]
    rules = [
        {"name": f"q{n}", "table": f"{sql.name}.changed", "lookup": lookup, "keys": [f"q{n}:{{v}}"]}
        for n, lookup in enumerate(lookups)
    ]
    worker = start_worker(binlog_config(sql, redis, rules))
    values = range(ROWS + len(numbers))
    fill(redis.client, keys := [f"q{n}:{v}" for n in range(len(lookups)) for v in values])

    sql.execute_many("INSERT INTO changed VALUES (%s, %s, %s)", changes)
    wait_done(worker, sql)

    left = set(present(redis.client, keys))
    with sql.connect() as connection, connection.cursor() as cursor:
        for n, lookup in enumerate(lookups):
            found = set()
            for x, y, name in changes:
                cursor.execute(lookup.format(x="%(x)s", y="%(y)s", name="%(name)s"), {"x": x, "y": y, "name": name})
                found |= {v for (v,) in cursor}
            assert {v for v in values if f"q{n}:{v}" not in left} == found - {None}, lookup


def test_distinct_keeps_the_spelling_that_each_value_finds(sql, redis, start_worker):
    sql.execute(
        "CREATE TABLE labels (product INT, label VARCHAR(9) COLLATE utf8mb4_general_ci)",
        "CREATE TABLE products (id INT, kind INT DEFAULT 1)",
        "INSERT INTO labels VALUES (1, 'sale'), (2, 'SALE'), (3, 'Sale')",
    )
    lookup = "WITH l AS (SELECT * FROM labels WHERE {kind}) SELECT DISTINCT`label` FROM l WHERE l.product = {id}"
    rule = {"table": f"{sql.name}.products", "lookup": lookup, "keys": ["label:{label}"]}
    worker = start_worker(binlog_config(sql, redis, [rule]))
    fill(redis.client, keys := ["label:sale", "label:SALE", "label:Sale"])
    sql.execute("INSERT INTO products (id) VALUES (1), (2)")
    wait_done(worker, sql)
    assert present(redis.client, keys) == ["label:Sale"]
