"""Write-behind under random faults, with writes flowing into partitions and a stream all the while."""

import contextlib
import random
import shutil
import threading
import time

import pymysql
import pytest

from stack import SqlServer, quickest_flavor
from support import wait_until
from support.torture import torture_faults, torture_seconds, torture_seed
from support.write_orders import Orders
from support.writes import COUNTERS, Tally

PARTITIONS = 4
STREAM = "writes"
FAULTS = [
    "kill",
    "lose_wal",
    "old_wal",
    "damage_wal",
    "cut_commit",
    "join_or_leave",
    "freeze",
    "deadlock",
    "failover",
    "read_only",
]


class Torture:
    """Each fault is a method. `server` is a private SQL server, which only failover and read_only need."""

    def __init__(self, seed, kafka, redis, database, proxy, new_worker, server=None):
        print(f"seed {seed}")
        self.random = random.Random(seed)
        self.kafka, self.redis, self.server, self.new_worker = kafka, redis, server, new_worker
        self.tally, self.link = Tally(database), proxy(database.port)
        self.orders = Orders(database, seed)
        self.topic = kafka.topic(partitions=PARTITIONS)
        self.workers, self.saved_wals, self.snapshot = [], {}, None
        self.hired = 0
        self.hire().wait_ready()
        self.ending = threading.Event()
        self.load_failure = None
        self.load = threading.Thread(target=self.write, args=(random.Random(seed),), daemon=True)
        self.load.start()

    def hire(self):
        self.hired += 1
        config = self.tally.config(
            self.kafka,
            self.link.port,
            topics=[self.topic],
            streams=[STREAM],
            redis={"url": self.redis.url},
            properties={"group.instance.id": f"instance-{self.hired}"},  # rejoins at once after a kill
            flush_interval=self.random.choice(["0", "10ms", "50ms"]),
            flush_max_messages=self.random.choice([50, 100000]),
            flushers=self.random.choice([1, 3]),
            wal_max_size=self.random.choice(["1MB", "64MB"]),
            takeover_after="2s",
            stream_keep_entries=10_000_000,
        )
        config["write_behind"]["tables"] += Orders.TABLES
        if self.server:  # an administrator could write through read_only
            config["mysql"]["url"] = self.tally.database.url_for(port=self.link.port, user="flusher", password="pw")
        self.workers.append(self.new_worker(config).start(wait=False))
        return self.workers[-1]

    def write(self, chance):
        try:
            while not self.ending.wait(0.01):
                self.tally.produce(self.kafka, self.topic, chance.randint(1, 20), [chance.randrange(PARTITIONS)])
                self.tally.append(self.redis.client, STREAM, chance.randint(1, 5), lane=PARTITIONS)
                lane = chance.randrange(PARTITIONS)
                self.kafka.produce(self.topic, *self.orders.make(lane), *self.orders.make(lane), partition=lane)
                for message in self.orders.make(PARTITIONS):
                    self.redis.client.xadd(STREAM, {"write": message})
        except Exception as failure:
            self.load_failure = failure

    def wait_progress(self):
        before = self.tally.progress()
        wait_until(lambda: self.tally.progress() != before, "any progress", interval=0.02)

    def inflict(self, fault):
        assert self.load_failure is None
        if self.random.random() < 0.8:  # the rest land in start-up and recovery
            self.wait_progress()
        time.sleep(self.random.uniform(0, 0.1))
        getattr(self, fault)()
        self.orders.count_whole()

    def finish(self):
        self.ending.set()
        self.load.join()
        assert self.load_failure is None
        self.orders.wait_exact(timeout=300)
        self.tally.wait_exact(timeout=300, dead_letters=self.orders.refused.total())
        for worker in self.workers:
            assert worker.wait_healthy().stop() == 0
        self.orders.wait_exact(timeout=10)
        self.tally.assert_exact(self.orders.refused.total())
        print(f"{2 * self.tally.progress()[0]} writes and {self.orders.count_whole()} orders, each exactly once")

    @contextlib.contextmanager
    def killed(self):
        worker = self.random.choice(self.workers)
        worker.kill()
        yield worker
        worker.start(wait=False)

    def kill(self):
        with self.killed():
            pass

    def lose_wal(self):
        with self.killed() as worker:
            shutil.rmtree(worker.wal_dir, ignore_errors=True)

    def old_wal(self):
        with self.killed() as worker:
            worker.wal_dir.mkdir(exist_ok=True)
            if saved := self.saved_wals.pop(worker, None):
                shutil.rmtree(worker.wal_dir)
                saved.rename(worker.wal_dir)
            else:
                self.saved_wals[worker] = shutil.copytree(worker.wal_dir, worker.directory / "saved")

    def damage_wal(self):
        self.link.cut()
        time.sleep(0.2)  # so that the damage hits writes that MySQL lacks
        with self.killed() as worker:
            segments = sorted(worker.wal_dir.glob("*.wal"))
            if segments and (content := bytearray(segments[-1].read_bytes())):
                content[-self.random.randint(1, min(len(content), 20000))] ^= 1 << self.random.randrange(8)
                segments[-1].write_bytes(content)
            self.link.restore()

    def cut_commit(self):
        cut = self.random.choice([self.link.cut_before, self.link.cut_after])
        assert cut(
            self.random.choice([b"; COMMIT", b"; COMMIT", b"FOR UPDATE", b"journal", b"order_items", b"_deletions"])
        ).wait(90)

    def join_or_leave(self):
        if len(self.workers) < self.random.randint(2, 3):
            self.hire()
            return
        worker = self.workers.pop(self.random.randrange(len(self.workers)))
        self.random.choice([worker.wait_healthy().stop, worker.kill])()

    def freeze(self):
        worker = self.random.choice(self.workers)
        worker.freeze()
        if len(self.workers) == 1:
            self.hire()
        time.sleep(self.random.uniform(1, 5))  # sometimes past its leases and its session, sometimes not
        worker.thaw()

    def deadlock(self):
        with self.tally.database.connect(autocommit=False) as rival, contextlib.suppress(pymysql.OperationalError):
            lane = self.random.randrange(PARTITIONS + 1)
            for row in reversed(range(COUNTERS)):
                rival.cursor().execute("SELECT * FROM counters WHERE lane = %s AND id = %s FOR UPDATE", (lane, row))
                time.sleep(0.03)
            rival.cursor().execute("SELECT * FROM cachewarden_checkpoints FOR UPDATE")

    def failover(self):
        snapshot = self.server.snapshot()
        self.wait_progress()
        time.sleep(self.random.uniform(0, 0.5))
        self.server.restore(snapshot)
        shutil.rmtree(snapshot)

    def read_only(self):
        self.server.execute("SET GLOBAL read_only = 1")
        time.sleep(self.random.uniform(0.2, 1))
        self.server.execute("SET GLOBAL read_only = 0")


@pytest.fixture
def new_torture(kafka, redis, start, new_database, proxy, new_worker):
    made = []

    def create(seed, private_flavor=None):
        server = private_flavor and start(SqlServer, flavor=private_flavor)
        database = server.database() if server else new_database()
        if server:
            server.execute("CREATE USER flusher IDENTIFIED BY 'pw'", f"GRANT ALL ON {database.name}.* TO flusher")
        made.append(Torture(seed, kafka, redis, database, proxy, new_worker, server))
        return made[-1]

    yield create
    for torture in made:
        torture.ending.set()
        torture.load.join()


def run_kills(torture, count):
    for _ in range(count):
        torture.inflict(torture.random.choice(["kill", "kill", "lose_wal"]))
    torture.finish()


def test_a_few_dozen_kills(new_torture):
    run_kills(new_torture(1), 30)


def test_every_fault_twice(new_torture):
    torture = new_torture(2, quickest_flavor())
    for fault in FAULTS + torture.random.sample(FAULTS, len(FAULTS)):
        torture.inflict(fault)
    torture.finish()


@pytest.mark.soak
def test_torture_writes_through_a_thousand_kills(new_torture):
    run_kills(new_torture(torture_seed()), 1000)


@pytest.mark.soak
def test_torture_writes_through_mixed_faults(new_torture, flavor):
    """TORTURE_FAULTS picks faults by name, as in kill,freeze. TORTURE_DURATION is in seconds."""
    faults = torture_faults(FAULTS)
    torture = new_torture(torture_seed(), flavor)
    deadline = time.monotonic() + torture_seconds(120)
    while time.monotonic() < deadline:
        torture.inflict(torture.random.choice(faults))
    torture.finish()
