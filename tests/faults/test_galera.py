"""A Galera cluster: writes beside a rival client on another node, and a node that is listed as a replica."""

import contextlib
import json
import random
from collections import Counter

import pymysql
import pytest

from stack import Database
from stack.galera import Galera
from support import invalidation, wait_until
from support.load import repeating
from support.torture import torture_seed
from support.upkeep import create_products

pytestmark = pytest.mark.soak

ROWS = 20
CONFLICTS = 1000  # the server hides about one in a hundred
STREAM = "writes"


class RivalWriters:
    """The worker adds to `ours`, through the first node. The rival adds to `theirs`, through the second."""

    def __init__(self, galera, redis):
        self.galera, self.redis = galera, redis
        self.seed = torture_seed()
        self.database = galera.nodes[0].database()
        self.database.execute(
            "CREATE TABLE counters (id INT PRIMARY KEY, ours INT NOT NULL DEFAULT 0, theirs INT NOT NULL DEFAULT 0)",
            "CREATE TABLE journal (number INT PRIMARY KEY)",
            f"INSERT INTO counters (id) SELECT seq FROM seq_0_to_{ROWS - 1}",
        )
        self.ours, self.theirs, self.sent, self.repeats = Counter(), Counter(), 0, 0
        self.random = random.Random(self.seed)

    def config(self):
        tables = [{"table": "counters"}, {"table": "journal"}]
        write_behind = {"streams": [STREAM], "tables": tables, "flush_interval": "5ms"}
        return {"redis": {"url": self.redis.url}, "mysql": {"url": self.database.url}, "write_behind": write_behind}

    def send_a_repeat(self):
        """MySQL refuses it, so its flush rolls back to a savepoint."""
        self.redis.client.xadd(
            STREAM, {"write": json.dumps({"op": "insert", "table": "journal", "key": {"number": 0}})}
        )
        self.repeats += 1

    def send(self, count):
        pipeline = self.redis.client.pipeline(transaction=False)
        for number in range(self.sent, self.sent + count):
            row = self.random.randrange(ROWS)
            self.ours[row] += 1
            for message in (
                {"op": "update", "table": "counters", "key": {"id": row}, "add": {"ours": 1}},
                {"op": "insert", "table": "journal", "key": {"number": number}},
            ):
                pipeline.xadd(STREAM, {"write": json.dumps(message)})
        self.sent += count
        pipeline.execute()

    @contextlib.contextmanager
    def rival(self):
        choice = random.Random(self.seed)
        database = Database(self.galera.nodes[1], self.database.name)
        database.execute("SET wsrep_sync_wait = 1", "SELECT 1 FROM counters")

        def count():
            row = choice.randrange(ROWS)
            with contextlib.suppress(pymysql.OperationalError):  # it lost a conflict
                cursor.execute("UPDATE counters SET theirs = theirs + 1 WHERE id = %s", [row])
                self.theirs[row] += 1

        try:
            with database.connect() as link, link.cursor() as cursor, repeating(count, lambda: choice.uniform(0, 0.02)):
                yield
        finally:
            database.disconnect()

    def wait_flushed(self):
        last = self.redis.client.xinfo_stream(STREAM)["last-generated-id"]
        query = "SELECT position FROM cachewarden_checkpoints"
        wait_until(lambda: self.database.value(query) == last, "the checkpoint to reach the stream's end", 300)

    def conflicts(self):
        return self.galera.conflicts(self.galera.nodes[0])

    def assert_exact(self):
        for node in self.galera.nodes:
            database = Database(node, self.database.name)
            database.execute("SET wsrep_sync_wait = 1")
            rows = database.query("SELECT id, ours, theirs FROM counters ORDER BY id")
            assert rows == [(row, self.ours[row], self.theirs[row]) for row in range(ROWS)]
            assert database.value("SELECT COUNT(*) FROM journal") == self.sent
            assert database.value("SELECT COUNT(*) FROM cachewarden_dead_letters") == self.repeats
            database.disconnect()


@pytest.fixture
def shop(start, redis):
    return RivalWriters(start(Galera), redis)


def test_torture_writes_land_once_beside_a_rival_on_another_galera_node(shop, start_worker):
    worker = start_worker(shop.config())

    with shop.rival():
        while shop.conflicts() < CONFLICTS:
            assert shop.sent < 500_000, "the rival causes too few conflicts"
            for _ in range(10):
                shop.send(shop.random.choice([1, 5, 20]))
                if shop.random.random() < 0.05:
                    shop.send_a_repeat()
            shop.wait_flushed()

    shop.assert_exact()
    assert worker.metric("checkpoint_falls_total") == 0, "a flush that was rolled back passed for committed"


def test_torture_second_deletes_wait_for_a_listed_galera_node(start, kafka, redis, start_worker):
    """The nodes' GTIDs are their own, so they say nothing of each other."""
    writer, reader = start(Galera).nodes
    database, shop = writer.database(), invalidation.Shop(kafka)
    create_products(database, 3)
    config = shop.config(redis, replicas=[f"127.0.0.1:{reader.port}"], max_replica_wait="5m")
    worker = start_worker(config | {"mysql": {"url": database.url}})
    shop.change([1])
    shop.wait_done()

    reader.execute("FLUSH TABLES WITH READ LOCK")
    database.execute("UPDATE products SET price = 99")
    shop.change([1])

    wait_until(lambda: worker.metric("invalidate_replica_wait_seconds") >= 2, "the second delete to wait")
    redis.client.set("product:1", "from the node that is behind")
    reader.execute("UNLOCK TABLES")
    shop.wait_done()
    assert not redis.client.exists("product:1")


def test_torture_retried_dead_letters_land_once_beside_a_rival_on_another_galera_node(shop, start_worker):
    shop.database.execute("ALTER TABLE counters ADD CONSTRAINT closed CHECK (ours = 0)")
    worker = start_worker(shop.config())
    shop.send(3000)
    shop.wait_flushed()
    worker.stop()
    shop.database.execute("ALTER TABLE counters DROP CONSTRAINT closed")
    before = shop.conflicts()

    def letters():
        return shop.database.value("SELECT COUNT(*) FROM cachewarden_dead_letters")

    assert letters() == 3000
    with shop.rival():
        for _ in range(300):
            retry = ["dead-letters", "retry", "--table", "counters", "--force", "--batch-size", 10]
            if worker.run(*retry, expect=None).returncode == 0:
                break

    shop.assert_exact()
    assert shop.conflicts() > before
