"""Cascades that the binlog omits. MariaDB's does, whatever the version."""

import json
import random
import re
import time
import uuid
from types import SimpleNamespace

import pytest

from stack import RedisCluster, SqlServer, wait_until
from support import maxwell_event
from support.binlog import binlog_config, reader_account, wait_done
from support.cascades import SCHEMA, Entries
from support.feed_watch import let_seconds_turn, wait_subjects, wait_watching
from support.invalidation import fill, marks, present, wait_gone
from support.kafka_logs import meanwhile

pytestmark = pytest.mark.mariadb
PASSES = "invalidate_sweep_passes_total"
GAPS = "invalidate_binlog_gaps_total"


@pytest.fixture
def database(new_database):
    database = new_database("mariadb")
    database.execute(*SCHEMA)
    return database


@pytest.fixture
def follow(database, redis, start_worker):
    def start(*entries, user=None, port=None, **settings):
        url = database.url_for(user=user or reader_account(database), port=port)
        config = binlog_config(database, redis, [each.rule for each in entries], url, **settings)
        worker = start_worker(config | {"alert_after": "3s"})
        wait_done(worker, database)
        return worker

    return start


def problems_of(worker):
    return {problem["kind"]: problem["message"] for problem in worker.status()["problems"]}


def assert_evicts_just_the_stale(worker, client, entries, *statements):
    database = entries[0].database
    for each in entries:
        each.fill(client)
    database.execute(*statements)
    wait_done(worker, database)
    for each in entries:
        assert each.cached(client) == each.fresh(), statements


def test_each_action_evicts_just_the_rows_that_it_reached(database, redis, follow):
    reviews = Entries(database, "reviews", "review:{id}", "reviews {id}", "by:{author}:{id}")
    worker = follow(reviews)
    fill(redis.client, ["review:count", "other:1"])
    for statement in [
        "DELETE FROM brands WHERE id = 1",
        "DELETE FROM users WHERE id = 2",
        "UPDATE users SET id = id + 100 WHERE id IN (3, 4)",
    ]:
        if "UPDATE" in statement:  # rows whose author is NULL already go with each SET NULL
            database.execute("DELETE FROM reviews WHERE author IS NULL")
        assert_evicts_just_the_stale(worker, redis.client, [reviews], statement)
    assert len(present(redis.client, ["review:count", "other:1"])) == 2
    assert not worker.status()["problems"]


def test_keys_that_the_parent_names_need_no_sweep(database, redis, follow):
    lists = Entries(database, "products", "brand:{brand}:products", "counts {brand}", tags=["brand:{brand}"])
    allowed = Entries(database, "reviews", "review:{id}", allow_cascades=True)
    worker = follow(lists, allowed)
    allowed.fill(redis.client)
    tags = ["cachewarden:tag:brand:1", "cachewarden:tag:brand:3"]
    fill(redis.client, [*tags, "brand:9:products"])
    assert_evicts_just_the_stale(
        worker,
        redis.client,
        [lists],
        "DELETE FROM brands WHERE id = 1",
        "UPDATE brands SET id = 9 WHERE id = 2",
        "UPDATE brands SET name = 'renamed'",
    )
    assert present(redis.client, [*tags, "brand:9:products"]) == tags[1:]
    assert allowed.cached(redis.client) == set(allowed.filled)
    assert worker.metric(PASSES) == 0


def test_cycles_spellings_and_keys_added_later(database, redis, follow):
    database.execute(
        "CREATE TABLE folders (id INT PRIMARY KEY, parent INT)",
        "INSERT INTO folders SELECT seq, NULLIF(seq DIV 2, 0) FROM seq_1_to_31",
        "CREATE TABLE countries (code VARCHAR(4) PRIMARY KEY)",
        "INSERT INTO countries VALUES ('de'), ('o''k')",
    )
    folders = Entries(database, "folders", "folder:{id}", "children:{parent}")
    cities = Entries(database, "cities", "cities:{country}", "city:{name}")
    cities.rule["table"] = f"{database.name}.cit*"
    worker = follow(folders, cities)
    database.execute(
        "ALTER TABLE folders ADD FOREIGN KEY (parent) REFERENCES folders (id) ON DELETE CASCADE",
        "CREATE TABLE cities (name VARCHAR(20) CHARACTER SET latin1 PRIMARY KEY, country VARCHAR(4),"
        " FOREIGN KEY (country) REFERENCES countries (code) ON DELETE CASCADE)",
        r"INSERT INTO cities VALUES ('Köln', 'DE'), ('Ulm', 'de'), ('Bonn', 'dé'), ('Né\\''e', 'O''K')",
    )
    wait_done(worker, database)
    statements = "DELETE FROM folders WHERE id = 2", "DELETE FROM countries WHERE code = 'de'"
    assert_evicts_just_the_stale(worker, redis.client, [folders, cities], *statements)
    assert worker.metric(GAPS) == 0


def test_keys_that_lead_back_to_no_row(database, redis, follow):
    database.execute(
        "CREATE TABLE photos (id BINARY(16) PRIMARY KEY, product INT, size CHAR(1),"
        " FOREIGN KEY (product) REFERENCES products (id) ON DELETE CASCADE)",
        "INSERT INTO photos SELECT UNHEX(MD5(seq)), seq, 's' FROM seq_1_to_2",
    )
    photos = Entries(database, "photos", "size:{size}", "of:{product}:{size|md5}", "photo:{id|uuid}")
    gone, kept = (
        [f"of:{product}:{digest}", f"photo:{uuid.UUID(bytes=photo)}"]
        for photo, product, digest in database.query("SELECT id, product, MD5(size) FROM photos ORDER BY product")
    )
    worker = follow(photos)
    fill(redis.client, ["size:s", *gone, *kept])
    database.execute("DELETE FROM products WHERE id = 1")
    wait_done(worker, database)
    assert present(redis.client, ["size:s", *gone, *kept]) == kept


def test_lookups_and_prefixes(database, redis, follow):
    database.execute("CREATE TABLE promotions (product INT, place INT)", "INSERT INTO promotions VALUES (1, 1), (2, 2)")
    name = database.name
    rules = [
        {"table": f"{name}.products", "keys": ["maker:{brand}"]},
        {"lookup": f"SELECT p.brand FROM {name}.products p WHERE p.id = {{product}}", "keys": ["maker:{brand}"]},
        {"lookup": "SELECT place FROM promotions WHERE product = {product}", "keys": ["place:{place}"]},
        {"prefixes": ["list:{product}:"]},
    ]
    worker = follow(*(SimpleNamespace(rule={"table": f"{name}.reviews"} | rule) for rule in rules))
    keys = ["maker:2", "maker:3", "maker:4", "place:1", "place:2", "list:1:a", "list:2:a", "list:3:a", "list:3:b"]
    fill(redis.client, keys)
    database.execute("DELETE FROM products WHERE id = 1")
    wait_done(worker, database)
    assert present(redis.client, keys) == ["maker:3", "maker:4", "place:2", "list:2:a", "list:3:a", "list:3:b"]
    database.execute("DELETE FROM brands WHERE id = 3")  # with product 2, which the event doesn't name
    wait_done(worker, database)
    assert present(redis.client, keys) == ["maker:4", "list:3:a", "list:3:b"]


@pytest.mark.soak
@pytest.mark.parametrize("table", ["products", "reviews"])
def test_torture_a_backlog_whose_foreign_key_is_gone_by_now(database, redis, follow, proxy, table):
    reviews = Entries(database, "reviews", "review:{id}")
    link, user = proxy(database.port), reader_account(database)
    worker = follow(reviews, user=user, port=link.port, binlog={"url": database.url_for(user=user)})
    worker.stop()
    link.delay(0.02)  # so that the DDL has to wait for the table's types
    reviews.fill(redis.client)
    database.execute("DELETE FROM brands WHERE id = 1", f"ALTER TABLE {table} DROP FOREIGN KEY {table}_ibfk_1")
    wait_done(worker.start(), database)
    assert reviews.cached(redis.client) <= reviews.fresh()


@pytest.mark.soak
def test_torture_the_sweep_waits_for_mysql_and_through_a_crash(database, redis, follow, proxy):
    reviews = Entries(database, "reviews", "review:{id}")
    link = proxy(database.port)
    worker = follow(reviews, port=link.port)
    reviews.fill(redis.client)
    link.cut_before(b"AS spared", then_refuse=True)
    database.execute("DELETE FROM products WHERE id = 1")
    worker.wait_log("a sweep waits to ask MySQL")
    assert reviews.cached(redis.client) == set(reviews.filled)
    worker.kill()
    link.restore()
    wait_done(worker.start(), database)
    assert reviews.cached(redis.client) == reviews.fresh()


@pytest.mark.soak
def test_torture_a_parent_that_the_account_may_not_see_until_setup_sql(database, redis, follow):
    user = database.account()
    database.execute(
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'", f"GRANT SELECT ON reviews TO '{user}'"
    )
    reviews = Entries(database, "reviews", "review:{id}")
    worker = follow(reviews, user=user)
    assert_evicts_just_the_stale(worker, redis.client, [reviews], "DELETE FROM products WHERE id = 1")
    assert worker.metric(GAPS) == 0
    assert f"{database.name}.products" in problems_of(worker)["parent_hidden"]

    worker.stop()
    for level in ["products", "users"], ["brands"], []:
        report = worker.run("check", expect=None)
        assert sorted(re.findall(r"SELECT ON `\w+`.`(\w+)`", report.stdout + report.stderr)) == level
        setup = worker.run("setup-sql").stdout
        assert "REFERENCES" not in setup
        database.execute(*setup.split(";\n")[:-1])
    wait_done(worker.start(), database)
    statements = "DELETE FROM brands WHERE id = 3", "UPDATE users SET id = 99 WHERE id = 1"
    assert_evicts_just_the_stale(worker, redis.client, [reviews], *statements)
    assert "parent_hidden" not in problems_of(worker)


def test_check_names_a_parent_that_either_account_may_not_see(database, new_database, redis, cachewarden):
    wide, narrow = reader_account(database), new_database("mariadb").account()
    database.execute(
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{narrow}'", f"GRANT SELECT ON products TO '{narrow}'"
    )
    rules = [Entries(database, "products", "product:{id}").rule]
    for users in (wide, narrow), (narrow, wide):
        url, reader = (database.url_for(user=user) for user in users)
        config = binlog_config(database, redis, rules, url, binlog={"url": reader})
        report = cachewarden("check", config=config, expect=None).stdout
        assert re.findall(r"brands, which the account (\S+) may not see", report) == [narrow]


def test_setup_sql_says_that_it_could_not_connect(database, redis, cachewarden):
    url = f"mysql://no%0Abody:hush@127.0.0.1:{database.port}/{database.name}"
    config = binlog_config(database, redis, [Entries(database, "reviews", "review:{id}").rule], url)
    setup = cachewarden("setup-sql", config=config).stdout
    assert re.search(r"^-- Those grants are missing.*denied.*no.+body.*\)\.$", setup, re.MULTILINE)
    assert "hush" not in setup


@pytest.mark.soak
def test_torture_many_renamed_parents_cost_a_bounded_number_of_questions(database, redis, follow, proxy):
    database.execute(
        "INSERT INTO products SELECT seq, 1 FROM seq_100_to_299",
        "INSERT INTO reviews SELECT seq, seq, 1 FROM seq_100_to_299",
    )
    link, reviews = proxy(database.port), Entries(database, "reviews", "review:{id}", "reviews {id}")
    worker = follow(reviews, port=link.port)
    reviews.fill(redis.client)
    questions = link.counter(b"AS spared")
    database.execute("UPDATE products SET id = id + 1000 WHERE id BETWEEN 100 AND 199")
    wait_done(worker, database)
    assert reviews.cached(redis.client) == reviews.fresh()
    assert questions() <= 2 * 2 * len(reviews.filled)


@pytest.mark.soak
def test_torture_a_locked_child_is_named_and_holds_up_no_other_sweep(database, redis, follow):
    database.execute("CREATE TABLE tags (id INT PRIMARY KEY)")
    reviews = Entries(database, "reviews", "review:{id}")
    worker = follow(reviews, Entries(database, "tags", "tag:{id}"))
    reviews.fill(redis.client)
    worker.stop()
    database.execute("DELETE FROM products WHERE id = 1")
    with database.connect() as locker:
        locker.cursor().execute("LOCK TABLES reviews WRITE")
        worker.start()
        wait_until(lambda: "is locked" in problems_of(worker).get("sweep_waiting", ""), "the lock to be named", 60)
        fill(redis.client, ["tag:1"])
        database.execute("ALTER TABLE tags MODIFY id SMALLINT")
        wait_gone(redis.client, ["tag:1"])
        assert reviews.cached(redis.client) == set(reviews.filled)
    wait_done(worker, database)
    assert reviews.cached(redis.client) == reviews.fresh()
    assert "sweep_waiting" not in problems_of(worker)


@pytest.mark.parametrize(
    "period",
    [
        "",
        "ADD born TIMESTAMP(6) AS ROW START, ADD died TIMESTAMP(6) AS ROW END,"
        " ADD PERIOD FOR SYSTEM_TIME (born, died),",
    ],
    ids=["hidden", "named"],
)
def test_a_parent_with_system_versioning(database, redis, follow, period):
    database.execute(
        "CREATE TABLE shops (id INT PRIMARY KEY, name INT)",
        f"ALTER TABLE shops {period} ADD SYSTEM VERSIONING",
        "CREATE TABLE tills (id INT PRIMARY KEY, shop INT, FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE)",
        "INSERT INTO shops (id, name) SELECT seq, 0 FROM seq_1_to_4",
        "INSERT INTO tills SELECT seq, 1 + seq % 4 FROM seq_1_to_12",
    )
    tills = Entries(database, "tills", "till:{id}", "tills:{shop}")
    worker = follow(tills)
    statements = "UPDATE shops SET name = 1 WHERE id = 2", "DELETE FROM shops WHERE id = 1"
    assert_evicts_just_the_stale(worker, redis.client, [tills], *statements)
    statements = "SET binlog_row_image = MINIMAL", "DELETE FROM shops WHERE id = 3"
    assert_evicts_just_the_stale(worker, redis.client, [tills], *statements)


@pytest.mark.soak
def test_torture_replay_and_redo_follow_cascades(database, redis, follow):
    reviews = Entries(database, "reviews", "review:{id}", "of:{product}")
    worker = follow(reviews)
    reviews.fill(redis.client)
    wait_until(lambda: marks(redis), "a mark")
    saved = {key: redis.client.dump(key) for key in redis.client.scan_iter("review:*")}
    redis.client.save()
    database.execute("DELETE FROM products WHERE id = 1")
    wait_done(worker, database)
    redis.kill()
    redis.start()
    wait_until(lambda: reviews.cached(redis.client) <= reviews.fresh(), "the redo", 60)

    worker.stop()
    for key, value in saved.items():
        redis.client.restore(key, 0, value, replace=True)
    worker.run("replay", "--since", "1m")
    assert reviews.cached(redis.client) <= reviews.fresh()


def test_ddl_that_leaves_the_foreign_keys_alone_costs_the_reader_one_table(database, redis, follow, proxy):
    link, reviews = proxy(database.port), Entries(database, "reviews", "review:{id}")
    user = reader_account(database)
    worker = follow(reviews, user=user, binlog={"url": database.url_for(user=user, port=link.port)})
    definitions = link.counter(b"SHOW CREATE TABLE")
    database.execute("ALTER TABLE reviews ADD INDEX (author, id)")
    wait_done(worker, database)
    assert definitions() % 4 == 1  # a periodic reading takes all four


@pytest.mark.soak
def test_torture_a_logged_foreign_key_ahead_of_the_reader_is_no_gap(database, redis, follow):
    database.execute("CREATE TABLE notes (id INT PRIMARY KEY, author INT)", "INSERT INTO notes VALUES (1, 1), (2, 2)")
    notes = Entries(database, "notes", "note:{id}")
    worker = follow(notes, feed_watch={"ignore": ["*.*"]})
    with meanwhile(worker, "frozen"):
        database.execute(
            "INSERT INTO users SELECT seq FROM seq_10_to_20",
            "ALTER TABLE notes ADD FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE",
        )
        time.sleep(31)  # until the foreign keys are due to be read again
    wait_done(worker, database)
    assert_evicts_just_the_stale(worker, redis.client, [notes], "DELETE FROM users WHERE id = 1")
    assert worker.metric(GAPS) == 0


@pytest.mark.soak
def test_torture_a_cascade_is_no_silent_feed(database, redis, follow):
    database.execute("CREATE TABLE canary (id INT, n INT)")
    let_seconds_turn(database)
    worker = follow(
        Entries(database, "reviews", "review:{id}"),
        Entries(database, "canary", "canary:{id}"),
        feed_watch={"timeout": "3s"},
    )
    wait_watching(worker, 2)
    let_seconds_turn(database, 5)  # earlier changes may have been another reader's
    database.execute("DELETE FROM brands WHERE id = 1")
    let_seconds_turn(database)
    database.execute("SET sql_log_bin = 0", "INSERT INTO canary VALUES (1, 1)", "SET sql_log_bin = 1")
    wait_subjects(worker, f"{database.name}.canary", timeout=30)


@pytest.mark.soak
def test_torture_a_foreign_key_that_was_not_logged(database, redis, follow):
    database.execute("CREATE TABLE notes (id INT PRIMARY KEY, author INT)", "INSERT INTO notes VALUES (1, 1), (2, 2)")
    notes = Entries(database, "notes", "note:{id}")
    worker = follow(notes, feed_watch={"ignore": ["*.*"]})
    database.execute(
        "SET sql_log_bin = 0",
        "ALTER TABLE notes ADD FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE",
        "SET sql_log_bin = 1",
    )
    notes.fill(redis.client)
    database.execute("DELETE FROM users WHERE id = 1")
    wait_until(lambda: notes.cached(redis.client) <= notes.fresh(), "the foreign keys to be read again", 120)
    database.execute("INSERT INTO notes VALUES (3, 3)")
    wait_done(worker, database)
    assert_evicts_just_the_stale(worker, redis.client, [notes], "DELETE FROM users WHERE id = 2")


@pytest.mark.soak
@pytest.mark.parametrize(
    "logged",
    ["ALTER TABLE reviews DROP FOREIGN KEY reviews_ibfk_1", "ALTER TABLE notes ADD INDEX (author, id)"],
    ids=["another table", "the same table"],
)
def test_torture_logged_ddl_hides_no_unlogged_foreign_key(database, redis, follow, logged):
    database.execute("CREATE TABLE owners (id INT PRIMARY KEY)", "INSERT INTO owners VALUES (1), (2)")
    database.execute("CREATE TABLE notes (id INT PRIMARY KEY, author INT)", "INSERT INTO notes VALUES (1, 1), (2, 2)")
    notes = Entries(database, "notes", "note:{id}")
    worker = follow(notes, Entries(database, "reviews", "review:{id}"), feed_watch={"ignore": ["*.*"]})
    notes.fill(redis.client)
    database.execute(
        "SET sql_log_bin = 0",
        "ALTER TABLE notes ADD FOREIGN KEY (author) REFERENCES owners (id) ON DELETE CASCADE",
        "SET sql_log_bin = 1",
        "DELETE FROM owners WHERE id = 1",
        logged,
    )
    worker.wait_log("foreign keys or grants have changed")
    wait_until(lambda: notes.cached(redis.client) <= notes.fresh(), "the sweep", 60)


@pytest.mark.soak
def test_torture_a_silent_mysql_holds_up_no_other_sweep(database, redis, start_worker, proxy):
    database.execute("CREATE TABLE tags (id INT PRIMARY KEY)")
    link, user, reviews = proxy(database.port), reader_account(database), Entries(database, "reviews", "review:{id}")
    rules = [reviews.rule, Entries(database, "tags", "tag:{id}").rule]
    url = database.url_for(user=user, port=link.port)
    config = binlog_config(database, redis, rules, url, binlog={"url": database.url_for(user=user)})
    config["mysql"] |= {"timeout": "10m", "connect_timeout": "10m"}
    worker = start_worker(config | {"alert_after": "3s"})
    wait_done(worker, database)
    assert_evicts_just_the_stale(worker, redis.client, [reviews], "DELETE FROM products WHERE id = 1")
    reviews.fill(redis.client)
    link.blackhole()
    database.execute("DELETE FROM products WHERE id = 2")
    wait_until(lambda: "sweep_waiting" in problems_of(worker), "the wait to be named", 60)
    fill(redis.client, ["tag:1"])
    database.execute("ALTER TABLE tags MODIFY id SMALLINT")
    wait_until(lambda: not redis.client.exists("tag:1"), "the other sweep", 60)
    passes = worker.metric(PASSES)

    def has_passed_again():
        assert "sweep_waiting" in problems_of(worker)
        return worker.metric(PASSES) > passes

    fill(redis.client, ["tag:1"])
    database.execute("ALTER TABLE tags MODIFY id TINYINT")
    wait_until(has_passed_again, "another pass", 60)
    link.restore()
    wait_done(worker, database)
    assert reviews.cached(redis.client) <= reviews.fresh()
    assert "sweep_waiting" not in problems_of(worker)


@pytest.mark.soak
def test_torture_random_changes_of_parents(database, redis, follow):
    database.execute(
        "CREATE TABLE shelves (shop INT, code VARCHAR(9) COLLATE utf8mb4_bin, keeper INT, PRIMARY KEY (shop, code),"
        " FOREIGN KEY (shop) REFERENCES brands (id) ON DELETE CASCADE ON UPDATE CASCADE,"
        " FOREIGN KEY (keeper) REFERENCES users (id) ON DELETE SET NULL ON UPDATE SET NULL)",
        "CREATE TABLE boxes (id INT PRIMARY KEY, shop INT, shelf VARCHAR(9) COLLATE utf8mb4_bin,"
        " FOREIGN KEY (shop, shelf) REFERENCES shelves (shop, code) ON DELETE SET NULL ON UPDATE CASCADE)",
        "INSERT INTO shelves SELECT 1 + seq % 5, CONCAT('s', seq DIV 5), 1 + seq % 7 FROM seq_0_to_49",
        "INSERT INTO boxes SELECT seq, 1 + seq % 5, CONCAT('s', seq % 9) FROM seq_1_to_200",
    )
    entries = [
        Entries(database, "reviews", "review:{id}", "pair:{product}:{author}", "of:{author} {id}"),
        Entries(database, "shelves", "shelf:{shop}:{code}", "keeps:{keeper}"),
        Entries(database, "boxes", "box:{id}", "on:{shop}:{shelf}", "boxes:{shop} {shelf}"),
    ]
    worker = follow(*entries)
    choices = random.Random()
    for step in range(25):
        table, column = choices.choice([("brands", "id"), ("products", "id"), ("users", "id"), ("shelves", "code")])
        value = "CONCAT(code, 'x')" if column == "code" else f"id + {1000 * 2 ** (step % 16)}"
        action = f"DELETE FROM {table}" if step % 3 == 0 else f"UPDATE IGNORE {table} SET {column} = {value}"
        statement = f"{action} ORDER BY RAND() LIMIT 1"
        for each in entries:
            each.fill(redis.client)
        database.execute(f"SET binlog_row_image = {choices.choice(['FULL', 'MINIMAL'])}", statement)
        wait_done(worker, database)
        for each in entries:
            now = each.select()
            assert all(now.get(name) == each.filled[name] for name in each.cached(redis.client)), statement


@pytest.mark.soak
def test_torture_mysql_with_native_foreign_keys(start, redis, start_worker):
    """As before 9.6. With Java's keys and fields too."""
    database = start(SqlServer, arguments=["--loose-innodb-native-foreign-keys=ON"]).database()
    database.execute(*(statement for statement in SCHEMA if statement.startswith("CREATE")))
    database.execute(
        "INSERT INTO brands VALUES (1, ''), (2, '')",
        "INSERT INTO products VALUES (1, 1), (2, 2)",
        "INSERT INTO users VALUES (1), (2)",
        "INSERT INTO reviews VALUES (1, 1, 1), (2, 2, 2), (-3, 2, 1)",
    )
    rule = {"table": f"{database.name}.reviews", "keys": ["r:{id}"], "copies": 2, "key_encoding": "java"}
    rule["hash_fields"] = [{"key": "reviews", "field": "{id|java_long}"}]
    worker = start_worker(binlog_config(database, redis, [rule]))
    wait_done(worker, database)

    def entries_of(number):
        event = json.dumps(maxwell_event(rule["table"], {"id": number}))
        lines = worker.run("explain", stdin=event).stdout.splitlines()
        return [
            [bytes.fromhex(effect[name]) for name in ("key_hex", "field_hex") if name in effect]
            for effect in map(json.loads, lines)
        ]

    entries = {number: entries_of(number) for number in (1, 2, -3)}
    for entry in (entry for each in entries.values() for entry in each):
        (redis.client.hset if entry[1:] else redis.client.set)(*entry, "cached")
    database.execute("DELETE FROM brands WHERE id = 1", "UPDATE users SET id = 9 WHERE id = 2")
    wait_done(worker, database)
    for number, each in entries.items():
        left = {bool((redis.client.hexists if entry[1:] else redis.client.exists)(*entry)) for entry in each}
        assert left == {number == -3}, number


@pytest.mark.soak
def test_torture_many_parents_on_a_cluster(database, start, start_worker):
    database.execute(
        "INSERT INTO products SELECT seq, 2 + seq % 4 FROM seq_100_to_5099",
        "INSERT INTO reviews SELECT seq, 100 + seq % 5000, 1 + seq % 7 FROM seq_1_to_20000",
    )
    cluster = start(RedisCluster)
    reviews = Entries(database, "reviews", "review:{id}", "of:{product}:{id}", "list:{product}")
    worker = start_worker(binlog_config(database, cluster, [reviews.rule], paced_sweep_deletes_per_second=20000))
    wait_done(worker, database)
    reviews.fill(cluster.client)
    database.execute(
        "DELETE FROM products WHERE id % 2 = 0", *(f"DELETE FROM products WHERE id = {n}" for n in range(999))
    )
    wait_done(worker, database, timeout=300)
    assert reviews.cached(cluster.client) == reviews.fresh()
    wait_until(lambda: not worker.status()["problems"], "no problem")
