"""`init`, `check`, `setup-sql`, `explain` and `status` know about lookups and prefixes."""

import json
import re

import pytest
import yaml

from stack import free_port, wait_until
from stack.sql_client import PASSWORD
from support.binlog import reader_account, wait_done
from support.invalidation import fill, present
from support.joined_shop import JoinedShop, page_keys

SOUND = "\n0 faults, 0 warnings\n"


def lines_about(report, rule):
    return "\n".join(re.findall(rf"(?m)^.*rule {rule}:.*(?:\n {{5,}}.*)*", report))


def event(database, table, **row):
    return json.dumps({"database": database.name, "table": table, "type": "insert", "data": row})


def test_init_s_suggestions_pass_check_and_evict_a_joined_page(sql, redis, cachewarden, start_worker, tmp_path):
    sql.execute(
        "CREATE TABLE brands (id INT PRIMARY KEY, name TEXT)",
        "CREATE TABLE products (id INT PRIMARY KEY, brand_id INT, maker_id INT, `like` INT, slug VARCHAR(9) UNIQUE,"
        " FOREIGN KEY (brand_id) REFERENCES brands (id), FOREIGN KEY (maker_id) REFERENCES brands (id),"
        " FOREIGN KEY (`like`) REFERENCES products (id))",
        "CREATE TABLE skus (shop INT, code BINARY(2), product_id INT, PRIMARY KEY (shop, code),"
        " FOREIGN KEY (product_id) REFERENCES products (id))",
        "CREATE TABLE prices (id INT PRIMARY KEY, shop INT, sku BINARY(2), price INT,"
        " FOREIGN KEY (shop, sku) REFERENCES skus (shop, code))",
        "CREATE TABLE `order` (id INT PRIMARY KEY, slug VARCHAR(9), FOREIGN KEY (slug) REFERENCES products (slug))",
        "CREATE TABLE labels (id INT PRIMARY KEY, name TEXT)",
        "CREATE TABLE pairs (product INT, label INT, PRIMARY KEY (product, label),"
        " FOREIGN KEY (product) REFERENCES products (id), FOREIGN KEY (label) REFERENCES labels (id))",
        "CREATE TABLE clicks (product INT, FOREIGN KEY (product) REFERENCES products (id))",
    )
    cachewarden("init", "--mysql", sql.url_for(user=reader_account(sql)), "--redis", redis.url)
    file, env = tmp_path / "cachewarden.yaml", {"MYSQL_PASSWORD": PASSWORD}
    assert cachewarden("check", env=env).stdout.endswith(SOUND)

    file.write_text(re.sub(r"(?m)^    # (- |  )", r"    \1", file.read_text()))
    report = cachewarden("check", env=env).stdout
    assert report.endswith(SOUND) and not re.search("batched|only other keys", report), report

    sql.execute(
        "INSERT INTO brands (id) VALUES (1), (2), (3)",
        "INSERT INTO products VALUES (1, 1, 2, NULL, 'a'), (2, 2, 3, NULL, 'b'), (3, 3, 3, NULL, 'c')",
        "INSERT INTO skus VALUES (1, 0xff01, 1), (1, 0xff02, 2), (2, 0xff02, 3)",
        "INSERT INTO labels (id) VALUES (7)",
        "INSERT INTO pairs VALUES (3, 7)",
    )
    config = yaml.safe_load(file.read_text())
    config["invalidate"] |= {"start_from": "latest", "second_delete_after": "50ms"}
    worker = start_worker(config, env=env)
    pages = {f"products:{n}" for n in (1, 2, 3)}
    for statement, products in [
        ("INSERT INTO prices VALUES (1, 1, 0xff02, 5)", [2]),
        ("UPDATE brands SET name = 'new' WHERE id = 2", [1, 2]),
        ("UPDATE skus SET product_id = 3 WHERE code = 0xff01", [1, 3]),
        ("UPDATE labels SET name = 'new'", [3]),
        ("INSERT INTO `order` VALUES (1, 'a')", [1]),
    ]:
        fill(redis.client, pages)
        sql.execute(statement)
        wait_done(worker, sql)
        assert pages - set(present(redis.client, list(pages))) == {f"products:{n}" for n in products}, statement


JOIN = "SELECT p.id FROM products p JOIN skus s ON s.product_id = p.id"
INDEXED = {
    "plain": "SELECT id FROM products WHERE brand_id = {id}",
    "reversed": "SELECT id FROM products WHERE {id} = brand_id",
    "joined": JOIN + " WHERE p.brand_id = {id}",
    "filtered": JOIN + " WHERE s.id = {id} AND p.title = {name}",
    "derived": "SELECT d.id FROM (SELECT id, brand_id AS b FROM products) d WHERE d.b = {id}",
    "nested": "SELECT id FROM skus WHERE product_id IN (SELECT id FROM products WHERE brand_id = {id})",
    "second": "SELECT id FROM codes WHERE shop = 1 AND day = {day}",
    "cross": "SELECT p.id, b.name FROM products p, brands b WHERE p.id = {id}",
    "counted": "SELECT MAX(id) AS id FROM products WHERE category_id = {id}",
    "text": "SELECT id FROM codes WHERE code = CONCAT({id})",
    "view": "SELECT id FROM offers WHERE brand_id = {id}",
}
UNINDEXED = {
    "bare": ("SELECT id FROM products WHERE title = {name}", r"products\n.*starts with title"),
    "far": (JOIN + " WHERE p.title = {name}", r"products\n.*starts with title"),
    "step": ("SELECT c.id FROM skus s JOIN codes c ON c.sku = s.id WHERE s.product_id = {id}", "codes"),
    "half": ("SELECT id FROM codes WHERE day = {day}", r"codes\n.*starts with day"),
    "number": ("SELECT id FROM codes WHERE code = {id}", r"codes\n.*CONCAT"),
    "call": ("SELECT id FROM codes WHERE LOWER(code) = {name}", "codes"),
    "behind": ("SELECT id FROM offers WHERE title = {name}", "products"),
}


@pytest.mark.parametrize("products", [0, 2, 3000])
def test_check_names_a_missing_index_whatever_the_size(sql, redis, cachewarden, products):
    joined = JoinedShop(sql, products)
    sql.execute(
        "ALTER TABLE brands ADD day DATE",
        "CREATE TABLE codes (id INT PRIMARY KEY, code VARCHAR(9), sku INT, shop INT, day DATE, KEY (code),"
        " KEY (shop, day))",
        "INSERT INTO codes SELECT id, id, id, id, '2027-01-01' FROM skus",
        "CREATE VIEW offers AS SELECT p.id, brand_id, title FROM products p JOIN skus s ON s.product_id = p.id",
        "ANALYZE TABLE products, skus, codes",
    )
    lookups = INDEXED | {name: lookup for name, (lookup, _) in UNINDEXED.items()}
    rules = [joined.rule("brands", lookup, name=name, keys=["k:{id}"]) for name, lookup in lookups.items()]
    rules.append({"table": f"{sql.name}.*", "keys": ["any"]})

    report = cachewarden("check", config=joined.config(redis, rules=rules)).stdout

    assert re.findall(r"rule (\w+): no index", report) == list(UNINDEXED), report
    for name, (_, finding) in UNINDEXED.items():
        assert re.search(rf"all of {sql.name}\.{finding}", lines_about(report, name)), report
    assert re.findall(r"rule (\w+): its lookup can't be batched", report)[:2] == ["reversed", "nested"]


def test_check_names_each_table_on_the_path_that_no_rule_watches(sql, redis, cachewarden):
    joined = JoinedShop(sql)
    sql.execute(
        "CREATE VIEW inside AS SELECT s.id, product_id FROM (skus s JOIN sku_prices ON sku_id = s.id)",
        "CREATE VIEW outside AS SELECT * FROM inside",
    )
    paths = {
        "alias": ("SELECT skus.id FROM products AS skus WHERE brand_id = {id}", "products"),
        "comma": (
            f"SELECT s.id FROM products p USE INDEX FOR JOIN (brand_id), `{sql.name}`.`skus` s, products again"
            " WHERE p.brand_id = {id} AND s.product_id = p.id AND again.id = p.id ORDER BY p.id, s.id",
            "products skus",
        ),
        "sub": (
            "SELECT id FROM brands WHERE id = {id} AND TRIM('a' FROM name) <> 'FROM products'"
            " AND EXISTS (SELECT 1 FROM skus WHERE product_id = brands.id)",
            "skus",
        ),
        "cte": (
            "WITH skus AS (SELECT id FROM brands), products (n) AS (SELECT id FROM products WHERE brand_id = {id})"
            " SELECT id FROM skus JOIN products ON n = id",
            "products",
        ),
        "tree": (
            "WITH RECURSIVE up AS (SELECT {id} AS id UNION SELECT s.id FROM up JOIN skus s ON product_id = up.id)"
            " SELECT id FROM up",
            "skus",
        ),
        "view": ("SELECT id FROM outside WHERE product_id = {id}", "skus sku_prices"),
    }
    rules = [joined.rule("brands", lookup, name=name, keys=["k:{id}"]) for name, (lookup, _) in paths.items()]

    report = cachewarden("check", config=joined.config(redis, rules=rules)).stdout

    for name, (_, tables) in paths.items():
        assert re.findall(r"\.(\w+), which has no rule", lines_about(report, name)) == tables.split(), report
    assert "can't examine" not in report

    account = reader_account(sql)
    report = cachewarden("check", config=joined.config(redis, rules=rules[-1:], url=sql.url_for(user=account))).stdout
    assert "SHOW VIEW" in report and report.endswith(SOUND), report


def test_check_names_other_mistakes_once(sql, redis, cachewarden):
    joined = JoinedShop(sql)
    assert cachewarden("check", config=joined.config(redis)).stdout.endswith(SOUND)
    lookup = "SELECT id AS found FROM products WHERE brand_id = {id}"
    rules = [
        joined.rule("products", keys=["p:{id}"], ignore_columns=["brand_id", "title"]),
        joined.rule("brands", lookup, name="hidden", keys=["k:{found}"], columns={"found": "int"}),
        joined.rule("brands", lookup.replace("brand_id", "brand"), name="wrong", keys=["k:{found}"]),
        joined.rule("brands", lookup.replace("{id}", "{idd}"), name="twice", keys=["k:{found}:{idd}"]),
        joined.rule("brands", lookup, name="headless", keys=["{found}"]),
        joined.rule("skus", name="stars", keys=["list:{id}:*", "a*b"], tags=["t*"], prefixes=["x*y:{id}"]),
    ]

    report = cachewarden("check", config=joined.config(redis, rules=rules), expect=1).stdout

    assert re.findall(r"\.(\w+), which that table's rule ignores", lines_about(report, "hidden")) == ["brand_id"]
    assert "products, whose rules delete only other keys" in lines_about(report, "hidden")
    assert re.search("lookup fails .*Unknown column 'brand'", lines_about(report, "wrong"))
    assert report.count("has no column") == report.count("has no column idd") == 1
    assert "a TRUNCATE cannot sweep" in lines_about(report, "headless")
    stars = lines_about(report, "stars")
    assert stars.count("is no wildcard") == 4 and stars.count("`prefixes`") == stars.count("one tag") == 1


def test_check_names_a_read_only_server(private_sql, redis, kafka, cachewarden):
    joined = JoinedShop(private_sql)
    private_sql.execute("SET GLOBAL read_only = ON")
    try:
        own = joined.config(redis)
        assert "lookups miss rows" not in cachewarden("check", config=own, expect=None).stdout
        fed = joined.config(redis, binlog=False, change_topics=[kafka.topic()]) | {"kafka": kafka.settings()}
        assert "lookups miss rows" in cachewarden("check", config=fed, expect=None).stdout
    finally:
        private_sql.execute("SET GLOBAL read_only = OFF")


def test_setup_sql_grants_what_a_lookup_reads(sql, redis, cachewarden):
    joined, account = JoinedShop(sql), sql.account()
    sql.execute(f"GRANT SELECT ON {sql.name}.sku_prices TO {account}", f"GRANT REPLICATION CLIENT ON *.* TO {account}")
    lookup = "WITH own AS (SELECT * FROM skus) SELECT p.id FROM own JOIN products p ON p.id = product_id, sku_prices"
    rule = joined.rule("sku_prices", lookup + " WHERE sku_id = own.id AND own.id = {sku_id}", keys=["k:{id}"])
    config = joined.config(redis, rules=[rule], url=sql.url_for(user=account))
    assert re.search("lookup fails .*denied.*\n.*setup-sql", cachewarden("check", config=config, expect=1).stdout)

    setup = cachewarden("setup-sql", config=config).stdout

    assert re.findall(r"GRANT SELECT ON `\w+`\.`(\w+)`", setup) == ["sku_prices", "skus", "products"]
    sql.execute(*setup.split(";\n")[:-1])
    assert "\n0 faults" in cachewarden("check", config=config).stdout
    rule["table"] = "shard_*.sku_prices"
    assert "-- Also grant SELECT on the tables shard_*.skus" in cachewarden("setup-sql", config=config).stdout


def test_explain_shows_a_lookup_without_any_server(cachewarden):
    lookup = "SELECT id -- which\n  FROM products\n  WHERE title <> 'a  b' AND  shop IN ({shop}) AND brand_id = {id}\n"
    rule = {"table": "shop.brands", "lookup": lookup, "keys": ["k:{id}"], "columns": {"id": "int", "shop": "int"}}
    config = {"mysql": {"url": f"mysql://a@127.0.0.1:{free_port()}/shop"}, "invalidate": {"rules": [rule]}}
    change = json.dumps({"database": "shop", "table": "brands", "type": "insert", "data": {"id": 7, "shop": 2}})
    tidy = "SELECT id FROM products WHERE title <> 'a  b' AND shop IN (2) AND brand_id IN (7)"

    assert cachewarden("explain", config=config, stdin=change).json_lines() == [{"action": "lookup", "sql": tidy}]
    (line,) = cachewarden("explain", "-v", config=config, stdin=change).json_lines()
    assert [line[name] for name in ("database", "rule", "line")] == ["shop", "shop.brands", 1]
    assert line["second_delete_after_ms"] > 0
    assert "MySQL at 127.0.0.1" in cachewarden("explain", "--run", config=config, stdin=change, expect=1).stderr


def test_explain_runs_lookups_in_pages_and_lists_prefixes(sql, redis, cachewarden):
    joined = JoinedShop(sql, products=11000, brands=1)
    lookup = "SELECT product_id FROM skus WHERE id = {sku_id}"
    rules = [
        joined.rules[3],
        joined.rule("sku_prices", lookup, prefixes=["list[{product_id}]:"]),
        joined.rule("skus", prefixes=["java:{id}:"], key_encoding="java"),
        joined.rule("products", "SELECT nothing FROM skus WHERE id = {id}", keys=["k:{nothing}", "own:{id}"]),
    ]
    java = [b"\xac\xed\x00\x05t\x00\x08java:%d:a" % n for n in (1, 2)]
    fill(redis.client, ["list[3]:1", "list[3]:2", "list3:1", "detail::1", *java])

    def run(table, expect=0, **row):
        config = joined.config(redis, rules=rules)
        return cachewarden("explain", "--run", config=config, stdin=event(sql, table, **row), expect=expect)

    first, *found = run("brands", id=0).json_lines()
    assert first["sql"].endswith("brand_id IN (0)")
    assert found == [{"action": "delete", "key": key, "found_by": "lookup"} for key in page_keys(range(11000))]
    _, prefix, *found = run("sku_prices", sku_id=1003).json_lines()
    assert (prefix["prefix"], prefix["found_by"]) == ("list[3]:", "lookup")
    assert sorted((line["key"], line["found_by"]) for line in found) == [(f"list[3]:{n}", "prefix") for n in (1, 2)]
    assert [line["key_hex"] for line in run("skus", id=1).json_lines()[1:]] == [java[0].hex()]
    failed = run("products", expect=1, id=1)
    assert "own:1" in failed.stdout and re.search("lookup of rule products: .*nothing", failed.stderr)
    assert redis.client.dbsize() == 6


def test_status_shows_the_lookups_that_wait(mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    worker = start_worker(joined.config(redis))
    with mysql.connect() as connection, connection.cursor() as cursor:
        cursor.execute("LOCK TABLES skus WRITE")
        joined.change_prices([1, 2])
        wait_until(lambda: re.search(r"\n  lookups pending +[1-9]", worker.run("status", expect=None).stdout))


def test_a_dry_run_counts_lookups_without_making_them(mysql, redis, start_worker):
    joined = JoinedShop(mysql)
    joined.rules[2]["lookup"] = "SELECT product_id FROM no_such_table WHERE id = {sku_id}"
    fill(redis.client, ["detail::1"])
    worker = start_worker(joined.config(redis), arguments=["--dry-run"])
    joined.change_prices([1, 2])
    worker.wait_metric("invalidate_effects_total", 2, rule="sku_prices")
    assert re.search(r"\n  lookups pending +0", worker.run("status").stdout)
    worker.stop()
    assert redis.client.keys() == ["detail::1"]


def test_explain_run_takes_ddl_and_unknown_tables(sql, redis, cachewarden):
    joined = JoinedShop(sql)
    ddl = {"database": sql.name, "table": "brands", "type": "TRUNCATE", "isDdl": True, "sql": "TRUNCATE brands"}
    alter = ddl | {"type": "ALTER", "sql": "ALTER TABLE brands ADD note TEXT"}
    changes = [json.dumps(ddl), json.dumps(alter), event(sql, "other", id=1), event(sql, "sku_prices", sku_id=1003)]

    lines = cachewarden("explain", "--run", config=joined.config(redis), stdin="\n".join(changes)).json_lines()

    assert (lines[0]["action"], lines[-1]["key"]) == ("sweep", "detail::3")


def test_check_takes_filters_keywords_and_a_grant_on_columns(sql, redis, cachewarden):
    joined, account = JoinedShop(sql, products=2), sql.account()
    sql.execute(
        "ALTER TABLE brands ADD kind ENUM('a', 'b'), ADD flag BIT(1), ADD at TIMESTAMP NULL, ADD code BINARY(2)",
        f"GRANT SELECT ON {sql.name}.brands TO {account}",
        f"GRANT SELECT (id, brand_id, title) ON {sql.name}.products TO {account}",
    )
    conditions = ["title <> {kind|upper}", "id <> {flag}", "NOW() > {at}", "title <> {code|hex}", "title <> {@table}"]
    lookup = f"SELECT id FROM products WHERE {' AND '.join(conditions)} AND brand_id = {{id}}"
    rule = joined.rule("brands", lookup, keys=["k:{id}"])
    config = joined.config(redis, rules=[rule], url=sql.url_for(user=account))

    report = cachewarden("check", config=config, expect=None).stdout

    assert re.findall("rule brands: (.{30})", report) == [f"its lookup reads {sql.name}.products"[:30]], report
