"""`init` writes a configuration that works."""

import json
import re

import pytest
import yaml

from stack import Debezium, free_port
from stack.sql_client import PASSWORD
from support import debezium_event
from support.binlog import wait_done
from support.invalidation import fill, wait_gone

TABLES = [
    "CREATE TABLE categories (id INT PRIMARY KEY)",
    "CREATE TABLE products (id INT PRIMARY KEY, slug VARCHAR(20) UNIQUE, category_id INT,"
    " FOREIGN KEY (category_id) REFERENCES categories (id))",
    "CREATE TABLE sessions (shop INT, token BINARY(4), PRIMARY KEY (shop, token))",
    "CREATE TABLE clicks (url TEXT)",
    'CREATE TABLE `a "b": #c\\ é` (`no` INT PRIMARY KEY)',
    "CREATE TABLE `line\nbreak${HOME}` (id INT PRIMARY KEY)",
    "CREATE TABLE cachewarden_archive (id INT PRIMARY KEY)",
]


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("MYSQL_URL", "MYSQL_PASSWORD", "REDIS_URL", "KAFKA_BROKERS", "CACHEWARDEN_CONFIG"):
        monkeypatch.delenv(name, raising=False)


def assert_sound(report):
    assert report.endswith("\n0 faults, 0 warnings\n"), report


def test_the_starter_passes_check_and_gives_keys(sql, kafka, redis, cachewarden, tmp_path):
    sql.execute(*TABLES)
    redis_url = redis.add_user("shop", "redis-secret", "+@all", "~*")
    topic = kafka.topic()

    told = cachewarden("init", "--mysql", sql.url, "--redis", redis_url, "--kafka", kafka.brokers, "--topic", topic)

    file = tmp_path / "cachewarden.yaml"
    text = file.read_text()
    assert "4 of 6 tables" in told.stdout
    assert not re.search(f"{PASSWORD}|redis-secret", text + told.stdout + told.stderr)
    keys = sorted(key for rule in yaml.safe_load(text)["invalidate"]["rules"] for key in rule["keys"])
    assert keys == ['a "b": #c\\ é:{no}', "categories:{id}", "products:{id}", "sessions:{shop}:{token|hex}"]
    passwords = {"MYSQL_PASSWORD": PASSWORD, "REDIS_PASSWORD": "redis-secret"}
    assert_sound(cachewarden("check", env=passwords).stdout)

    file.write_text(re.sub(r"(?m)^( {6,})# ", r"\1", text))
    event = debezium_event(f"{sql.name}.products", after={"id": 7, "slug": "tea", "category_id": 3}, schema=True)
    effects = cachewarden("explain", stdin=json.dumps(event), env=passwords).json_lines()
    expected = {"products:7", "products:by-slug:tea", "cachewarden:tag:products-of-categories:3"}
    assert {effect["key"] for effect in effects} == expected


def test_a_sound_set_up_with_debezium_gets_no_warning(sql, kafka, redis, start, cachewarden, start_worker, tmp_path):
    account = sql.account()
    sql.execute(*TABLES[:4], f"GRANT SELECT ON {sql.name}.* TO {account}")
    debezium = start(Debezium, kafka=kafka, database=sql)
    cachewarden("init", "--mysql", sql.url_for(user=account), "--redis", redis.url, "--kafka", kafka.brokers)
    file, passwords = tmp_path / "cachewarden.yaml", {"MYSQL_PASSWORD": PASSWORD}
    # The broker is shared, so this connector has a prefix of its own.
    file.write_text(re.sub(r"\bcdc\b", debezium.prefix(), file.read_text()))
    setup = cachewarden("setup-sql", env=passwords).stdout
    sql.execute(f"REVOKE SELECT ON {sql.name}.* FROM {account}", *setup.split(";\n")[:-1])
    kafka.consume(debezium.prefix(), 1)

    assert_sound(cachewarden("check", env=passwords).stdout)

    config = yaml.safe_load(file.read_text()) | {"kafka": kafka.settings()}
    worker = start_worker(config, env=passwords)
    fill(redis.client, ["products:7"])
    sql.execute("INSERT INTO products (id) VALUES (7)")
    wait_gone(redis.client, ["products:7"])
    kafka.wait_committed("invalidate", f"__debezium-heartbeat.{debezium.prefix()}")
    report = worker.run("check").stdout
    assert_sound(report)
    assert f"is fed by {debezium.topic('products')}" in report
    assert "Needs attention" not in worker.run("status").stdout


def test_mysql_and_redis_alone_lead_to_an_evicted_key(sql, redis, cachewarden, start_worker, tmp_path):
    account = sql.account()
    sql.execute(*TABLES[:2], f"GRANT SELECT ON {sql.name}.* TO {account}")
    cachewarden("init", "--mysql", sql.url_for(user=account), "--redis", redis.url)
    text, passwords = (tmp_path / "cachewarden.yaml").read_text(), {"MYSQL_PASSWORD": PASSWORD}
    assert not re.search("(?i)kafka|topic|debezium", text)
    assert "setup-sql" in cachewarden("check", env=passwords, expect=1).stdout
    sql.execute(*cachewarden("setup-sql", env=passwords).stdout.split(";\n")[:-1])

    report = cachewarden("check", env=passwords).stdout

    assert_sound(report)
    assert not re.search("(?i)kafka|topic|debezium", report)
    assert redis.client.keys() == [] and not (tmp_path / "state").exists()
    config = yaml.safe_load(text)
    fill(redis.client, ["products:6", "other:6"])
    worker = start_worker(config, env=passwords)
    wait_gone(redis.client, ["products:6"])
    wait_done(worker, sql)
    assert redis.client.exists("other:6")
    fill(redis.client, ["products:7"])
    sql.execute("INSERT INTO products (id) VALUES (7)")
    wait_gone(redis.client, ["products:7"])


def test_the_source_is_kafka_only_if_that_is_given(mysql, cachewarden):
    mysql.execute(TABLES[0])
    plain = {"mysql": {"url": mysql.url}}
    with_kafka = plain | {"kafka": {"brokers": "127.0.0.1:9092", "group": "mine"}}
    for config, options, has_kafka, reads_binlog in [
        (plain, [], False, True),
        (plain, ["--topic", "changes"], True, False),
        (with_kafka, [], True, False),
        (with_kafka | {"invalidate": {"binlog": True}}, [], True, True),
    ]:
        written = yaml.safe_load(cachewarden("init", *options, config=config).stdout)
        assert ("kafka" in written, "binlog" in written["invalidate"]) == (has_kafka, reads_binlog)
        assert ("change_topics" in written["invalidate"]) != reads_binlog


def test_the_environment_and_a_choice_of_tables(mysql, cachewarden, tmp_path):
    mysql.execute(*TABLES)
    environment = {"MYSQL_URL": mysql.url.replace(f":{PASSWORD}", ""), "MYSQL_PASSWORD": PASSWORD}
    environment["KAFKA_BROKERS"] = "127.0.0.1:9092"

    cachewarden("init", "-c", "other.yaml", "prod*", env=environment)

    config = yaml.safe_load((tmp_path / "other.yaml").read_text())
    assert config["mysql"]["url"] == mysql.url_for(password="${MYSQL_PASSWORD}")
    assert [rule["table"] for rule in config["invalidate"]["rules"]] == [f"{mysql.name}.products"]
    cachewarden("init", env=environment)
    assert yaml.safe_load((tmp_path / "cachewarden.yaml").read_text())["kafka"]["group"] != config["kafka"]["group"]
    assert "binlog" not in config["invalidate"]


def test_an_existing_file_is_never_overwritten(mysql, cachewarden, tmp_path):
    mysql.execute(TABLES[0])
    mine = f"mysql:\n  url: {mysql.url}\n"
    for options in ([], ["--mysql", mysql.url]):
        result = cachewarden("init", *options, config=mine)
        assert (tmp_path / "cachewarden.yaml").read_text() == mine
        assert "categories:{id}" in result.stdout and PASSWORD not in result.stdout
        assert "left as it is" in result.stderr


def test_a_failure_says_why_and_leaves_no_file(mysql, cachewarden, tmp_path):
    for options, status, cause in [
        ([], 2, "name the database"),
        (["--mysql", "postgres://a:pw@127.0.0.1/c"], 2, "--mysql: the URL must start with mysql://"),
        (["--mysql", mysql.url.removesuffix(mysql.name)], 2, "end the MySQL URL with the database"),
        (["--mysql", mysql.url], 1, "sees no table"),
        (["--mysql", mysql.url_for(password="wrong")], 1, "Access denied"),
        (["--mysql", f"mysql://admin@127.0.0.1:{mysql.port}/{mysql.name}"], 1, "password in $MYSQL_PASSWORD"),
        (["--mysql", mysql.url_for(port=free_port())], 1, "MySQL at 127.0.0.1"),
    ]:
        assert cause in cachewarden("init", *options, expect=status).stderr
    mysql.execute(TABLES[0])
    misspelled = cachewarden("init", "--mysql", mysql.url, "categories", "order*", "prodcts", expect=1).stderr
    assert "matches order*" in misspelled and "has no table prodcts" in misspelled
    assert not (tmp_path / "cachewarden.yaml").exists()
