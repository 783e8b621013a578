"""Groups, keys and waiting, in `cachewarden write` and in every client, against a worker."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from stack.paths import ROOT
from stack.sql_client import PASSWORD, USER
from support.clients import LIBRARY, PACKAGES, Drivers
from support.upkeep import SCRIPTS

COMMAND = "command"
USUAL = [COMMAND, LIBRARY, "python", "spring"]
PATIENT_MS = 90_000


class Command:
    """`cachewarden write`, with the requests and outcomes of a driver."""

    def __init__(self, worker):
        self.worker = worker

    def call(self, _, messages, kafka_key=None, wait_ms=None):
        options = [] if kafka_key is None else [f"--key={kafka_key}"]
        options += ["--wait", f"--timeout={wait_ms}ms"] if wait_ms else []
        result = self.worker.run("write", *options, *messages, expect=None)
        kind = {1: "refused" if wait_ms else "failed", 2: "failed", 3: "unknown"}.get(result.returncode)
        return f"{kind} ({result.stderr})" if kind else "ok"


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    with Drivers(tmp_path_factory.mktemp) as running:
        yield running


@pytest.fixture(
    params=[
        *USUAL,
        *(
            pytest.param(name, marks=pytest.mark.soak, id=f"test_torture_{name}")
            for name in PACKAGES
            if name not in USUAL
        ),
    ]
)
def client(request):
    return request.param


@pytest.fixture
def deploy(client, drivers, mysql, kafka, redis, start_worker):
    """deploy(topics=...) or deploy(streams=...) starts a worker, and returns it and a sender."""
    mysql.execute(
        "CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(20), version INT)",
        "CREATE TABLE items (order_id INT, sku INT, PRIMARY KEY (order_id, sku))",
        "CREATE TABLE users (id INT PRIMARY KEY, orders INT, last_seen DATETIME, best INT)",
    )
    tables = [{"table": "orders", "version_column": "version"}, {"table": "items"}, {"table": "users"}]
    servers = {"redis": {"url": redis.url}, "kafka": kafka.settings()}

    def start(**source):
        worker = start_worker(
            servers | {"mysql": {"url": mysql.url_for()}, "write_behind": {"tables": tables, **source}}
        )
        if client == COMMAND:
            return worker, Command(worker)
        settings = {"redis": servers["redis"], "database": mysql.name}
        if "topics" in source:
            settings |= {"kafka": {"brokers": kafka.brokers}, "write_topic": source["topics"][0]}
        else:
            settings["write_stream"] = source["streams"][0]
        return worker, opened.enter_context(drivers.open(client, mysql, settings, cluster=False))

    with ExitStack() as opened:
        yield start


def order(number, *skus, seen="2027-01-31 18:30:00", best=5, **members):
    changes = {"add": {"orders": 1}, "max": {"last_seen": seen}, "min": {"best": best}}
    writes = [
        {"op": "insert", "table": "orders", "key": {"id": number}, "set": {"note": 'é"', "version": 2}},
        *({"op": "insert", "table": "items", "set": {"order_id": number, "sku": sku}} for sku in skus),
        {"op": "upsert", "table": "users", "key": {"id": 7}, **changes},
    ]
    return json.dumps({"writes": writes, **members})


def send(app, *messages, **request):
    return app.call("send_writes", messages=messages, **request)


def test_groups_land_or_are_refused_and_the_sender_learns_which(deploy, client, mysql, kafka):
    topic = kafka.topic(partitions=3)
    worker, app = deploy(topics=[topic])
    assert send(app, order(1, 42, 43, id="first"), wait_ms=PATIENT_MS) == "ok"
    assert mysql.query("SELECT note, sku FROM orders JOIN items ON order_id = id") == [('é"', 42), ('é"', 43)]

    stale = json.dumps({"op": "update", "table": "orders", "key": {"id": 1}, "set": {"note": "old", "version": 1}})
    assert send(app, order(1, 42, 43, id="first"), stale, wait_ms=PATIENT_MS) == "ok"

    good = [order(number, 42, seen="2027-01-01 00:00:00", best=number) for number in range(2, 12)]
    outcome = send(app, *good, order(12, 42, 42), kafka_key="User:7 é", wait_ms=PATIENT_MS)
    assert outcome.startswith("refused (")
    assert f"message 11: write 3 of 4, to {mysql.name}.items: " in outcome
    assert outcome.count("message ") == 1
    assert mysql.query("SELECT orders, CAST(last_seen AS CHAR), best FROM users") == [(11, "2027-01-31 18:30:00", 2)]
    assert mysql.value("SELECT COUNT(*) FROM orders WHERE note <> 'old'") == 11

    worker.stop()
    assert send(app, order(13), wait_ms=100).startswith("unknown (")
    assert send(app, order(14), kafka_key="chosen") == "ok"

    assert send(app, order(15), kafka_key="").startswith("failed (")
    assert send(app, json.dumps({"writes": []})).startswith("failed (")
    keyless = {"op": "delete", "table": "users"}
    assert send(app, json.dumps({"writes": [*json.loads(order(15))["writes"], keyless]})).startswith("failed (")
    if client != COMMAND:
        mysql.execute("RENAME TABLE cachewarden_dead_letters TO hidden")
        assert send(app, order(15), wait_ms=PATIENT_MS).startswith("failed (")
        mysql.execute("RENAME TABLE hidden TO cachewarden_dead_letters")
        assert "a transaction may never see" in send(app, order(15), wait_ms=PATIENT_MS, in_transaction=True)
    keys = [f"{mysql.name}.orders:1"] * 3 + ["User:7 é"] * 11 + [f"{mysql.name}.orders:13", "chosen"]
    assert sorted(record.key().decode() for record in kafka.consume(topic, len(keys))) == sorted(keys)


@pytest.mark.soak
def test_torture_waiting_on_a_stream(deploy, client, mysql, redis):
    _, app = deploy(streams=["writes"])
    assert send(app, order(1, 42), wait_ms=PATIENT_MS) == "ok"
    assert "message 1: write 1 of 2" in send(app, order(1), wait_ms=PATIENT_MS)
    if client != COMMAND:
        numbered = order(2, 42).replace('id": 2', 'id": "10$n"')
        assert app.many("send_writes", messages=[numbered], wait_ms=PATIENT_MS, threads=8) == {"ok": 8}
        assert mysql.value("SELECT orders FROM users") == 9
    redis.client.set("writes", "no stream")
    assert send(app, order(2), wait_ms=100).startswith("unknown (")


DJANGO = """
import json, sys, django, pymysql, redis, cachewarden
from django.conf import settings
from django.db import connection, transaction
pymysql.install_as_MySQLdb()
url, database, first, second = sys.argv[1:]
settings.configure(DATABASES={"default": json.loads(database)})
django.setup()
cache = cachewarden.Cache(redis.Redis.from_url(url), cachewarden.Settings(write_stream="writes"))
cache.send_writes_and_wait(connection, first, timeout=90)
try:
    with transaction.atomic():
        cache.send_writes_and_wait(connection, second)
except ValueError as error:
    print(error)
"""


@pytest.mark.soak
@pytest.mark.parametrize("client", [COMMAND])
def test_torture_waiting_on_djangos_connection(deploy, mysql, redis):
    deploy(streams=["writes"])
    login = {"HOST": "127.0.0.1", "PORT": mysql.port, "NAME": mysql.name, "USER": USER, "PASSWORD": PASSWORD}
    database = json.dumps({"ENGINE": "django.db.backends.mysql", **login})
    command = [sys.executable, "-c", DJANGO, redis.url, database, order(1), order(2)]
    environment = {"PYTHONPATH": str(ROOT / "client/python/src")}
    assert "nothing was sent" in subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert (mysql.query("SELECT id FROM orders"), redis.client.xlen("writes")) == ([(1,)], 1)


BEGUN = """
import json, sys, pymysql, redis, cachewarden
url, login, message = sys.argv[1:]
cache = cachewarden.Cache(redis.Redis.from_url(url), cachewarden.Settings(write_stream="writes"))
connection = pymysql.connect(autocommit=True, **json.loads(login))
for step in (connection.begin, connection.commit):
    step()
    try:
        cache.send_writes_and_wait(connection, message, timeout=0)
    except (ValueError, cachewarden.OutcomeUnknown) as error:
        print(type(error).__name__)
"""


def test_a_wait_after_a_plain_begin_is_refused(sql, redis):
    sql.execute(*((ROOT / f"schemas/{table}.sql").read_text() for table in ("ids", "dead_letters")))
    login = {"host": "127.0.0.1", "port": sql.port, "database": sql.name, "user": USER, "password": PASSWORD}
    command = [sys.executable, "-c", BEGUN, redis.url, json.dumps(login), order(1)]
    environment = {"PYTHONPATH": str(ROOT / "client/python/src")}
    errors = subprocess.check_output(command, env=environment, text=True, timeout=120).split()
    assert (errors, redis.client.xlen("writes")) == (["ValueError", "OutcomeUnknown"], 1)

    statement = (ROOT / "client/scripts/receipts.sql").read_text()
    statement = statement.replace("{prefix}", "ab" * 12).replace("{last_letter}", "0")
    sql.execute("BEGIN")
    is_outside = int(dict(sql.query(statement))["autocommit"])
    sql.execute("ROLLBACK")
    assert is_outside == (not sql.flavor.startswith("mariadb"))


def test_the_write_script_takes_a_group(redis):
    entry = redis.client.eval(SCRIPTS["write"], 2, "order:1", "writes", "placed", order(1, 42))
    assert redis.client.xrange("writes") == [(entry, {"write": order(1, 42)})]
    assert redis.client.get("order:1") == "placed"
