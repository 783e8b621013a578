"""The harness itself: a fault that it fails to inject, or a crash that it misses, would let other tests pass."""

import json
import os
import sys
from pathlib import Path
from subprocess import PIPE

import pymysql
import pytest

from stack import (
    Canal,
    Debezium,
    KafkaServer,
    Maxwell,
    RedisCluster,
    RedisSentinel,
    RedisServer,
    SqlServer,
    redis_flavors,
    replication_cut,
)
from stack.paths import ROOT
from stack.ports import is_listening
from stack.process import spawn
from support import Worker, wait_until


def test_servers_end_when_their_owner_is_killed(tmp_path):
    script = "import stack, sys, pathlib; print(stack.RedisServer(pathlib.Path.cwd()).start().port); sys.stdin.read()"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    with spawn([sys.executable, "-uc", script], stdin=PIPE, stdout=PIPE, cwd=tmp_path, env=environment) as owner:
        port = int(owner.stdout.readline())
        assert is_listening(port)
        owner.kill()
    wait_until(lambda: not is_listening(port))


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("exit 0", "ended with status 0"),
        ("kill -SEGV $$", "ended with status -11"),
        ("echo 'a.c:1:2: runtime error: overflow'", "sanitizer report"),
        ("echo '==1==ERROR: LeakSanitizer: detected memory leaks'", "sanitizer report"),
    ],
)
def test_a_worker_that_ends_unasked_fails_the_test(script, complaint):
    worker = Worker({}, wrapper=["sh", "-c", script], binary=Path("unused")).start(wait=False)
    wait_until(lambda: not worker.running)
    with pytest.raises(AssertionError, match=complaint):
        worker.close()


@pytest.mark.parametrize(("fault", "rows"), [("cut_before", 0), ("cut_after", 1)])
def test_the_proxy_cuts_on_either_side_of_a_commit(mysql, proxy, fault, rows):
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    link = proxy(mysql.port)
    connection = mysql.connect(port=link.port, autocommit=False)
    connection.query("INSERT INTO t VALUES (1)")
    sprung = getattr(link, fault)(b"COMMIT")
    with pytest.raises(pymysql.OperationalError):
        connection.commit()
    assert sprung.wait(30)
    assert mysql.value("SELECT COUNT(*) FROM t FOR UPDATE") == rows


def test_a_sentinel_failover_forgets_what_the_replica_missed(start):
    topology = start(RedisSentinel, down_after_ms=1000)
    primary, replica = topology.nodes
    primary.client.set("price", 1)
    replica.wait_replicated(primary)
    with replication_cut(primary):
        primary.client.delete("price")
        assert topology.fail_over().client.get("price") == "1"


def test_a_cluster_moves_slots_and_forgets_what_a_replica_missed(start):
    cluster = start(RedisCluster, replicas=1)
    cluster.client.set("price", 1)
    target = next(node for node in cluster.primaries if node is not cluster.owner("price"))
    cluster.move_slot(cluster.slot("price"), target)
    cluster.replicas_of(target)[0].wait_replicated(target)
    with replication_cut(target):
        assert target.client.delete("price") == 1
        assert cluster.fail_over(target).client.get("price") == "1"


@pytest.mark.soak
def test_a_restored_server_forgets_later_commits(start, flavor):
    server = start(SqlServer, flavor=flavor)
    database = server.database()
    database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    snapshot = server.snapshot()
    database.execute("INSERT INTO t VALUES (2)")
    server.restart()
    assert database.query("SELECT id FROM t") == [(1,), (2,)]
    server.restore(snapshot)
    assert database.query("SELECT id FROM t") == [(1,)]


@pytest.mark.soak
def test_a_replica_follows_over_tls_with_its_delay(start, flavor, certificates):
    primary, replica = (start(SqlServer, flavor=flavor, tls=certificates) for _ in range(2))
    replica.replicate_from(primary, delay=2)
    name = primary.database().name
    wait_until(lambda: replica.query("SHOW DATABASES LIKE %s", name))
    assert replica.query_dicts("SHOW REPLICA STATUS")[0]["SQL_Delay"] == 2
    primary.connect(ssl_ca=str(certificates.ca), ssl_verify_cert=True, ssl_verify_identity=True).close()


@pytest.mark.soak
def test_a_killed_broker_keeps_its_messages(start, certificates):
    kafka = start(KafkaServer, tls=certificates)
    topic = kafka.topic(partitions=2)
    kafka.produce(topic, "a", "b", partition=0)
    kafka.restart()
    kafka.delete_records(topic, before=1)
    assert [message.value() for message in kafka.consume(topic)] == [b"b"]
    assert kafka.lag("invalidate", topic) == 2


@pytest.mark.soak
@pytest.mark.parametrize("redis_flavor", redis_flavors())
def test_every_topology_speaks_tls_with_a_password(start, certificates, redis_flavor):
    options = {"flavor": redis_flavor, "tls": certificates, "password": "secret"}
    assert start(RedisServer, **options).client.set("a", 1)
    assert start(RedisSentinel, sentinels=3, **options).fail_over().client.set("a", 1)
    assert start(RedisCluster, **options).client.set("a", 1)


@pytest.mark.soak
def test_debezium_runs_connectors_side_by_side(start, kafka, sql):
    sql.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    connectors = {"full": {}, "bare": Debezium.SCHEMALESS, "flat": {**Debezium.SCHEMALESS, **Debezium.FLATTENED}}
    debezium = start(Debezium, kafka=kafka, database=sql, connectors=connectors)
    sql.execute("INSERT INTO t VALUES (7)")
    full, bare, flat = (json.loads(kafka.consume(debezium.topic("t", name), 1)[0].value()) for name in connectors)
    assert full["payload"]["after"] == bare["after"] == flat == {"id": 7}


@pytest.mark.soak
@pytest.mark.parametrize("kind", [Maxwell, Canal])
def test_the_other_binlog_readers_publish_changes(start, kafka, kind):
    database = start(SqlServer, flavor="mariadb", arguments=["--binlog-annotate-row-events=0"]).database()
    database.execute("CREATE TABLE t (name CHAR(3) PRIMARY KEY)")
    reader = start(kind, kafka=kafka, database=database)
    database.execute("INSERT INTO t VALUES ('tea')")
    assert json.loads(kafka.consume(reader.topic, 1)[0].value())["data"] in ({"name": "tea"}, [{"name": "tea"}])
