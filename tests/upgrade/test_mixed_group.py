"""Instances of the last release and of this one share a group, through a rolling upgrade and a roll back."""

import itertools
import random
import threading

import pytest

from stack import RedisCluster, RedisServer, wait_until
from stack.paths import ROOT, installed
from stack.process import run
from support import BINARY
from support.invalidation import Shop, fill, present, product_keys, wait_gone
from support.problems import wait_problem
from support.torture import torture_seed
from support.writes import Tally

PARTITIONS, INSTANCES, STREAM = 6, 3, "writes"


class Load(threading.Thread):
    """Writes to every partition and the stream, and changes of rows whose keys are each cached once."""

    def __init__(self, shop, topic, tally, redis, seed):
        super().__init__(daemon=True)
        self.shop, self.topic, self.tally, self.redis = shop, topic, tally, redis
        self.chance, self.ending = random.Random(seed), threading.Event()
        self.changed, self.failure = 0, None

    def run(self):
        try:
            for partition in itertools.cycle(range(PARTITIONS)):
                if self.ending.wait(0.01):
                    return
                self.tally.produce(self.shop.kafka, self.topic, self.chance.randint(1, 20), [partition])
                self.tally.append(self.redis.client, STREAM, self.chance.randint(1, 5), lane=PARTITIONS)
                ids = range(self.changed, self.changed + 5)
                fill(self.redis.client, product_keys(ids))
                self.shop.change(ids)
                self.changed = ids.stop
        except Exception as failure:
            self.failure = failure

    def wait_caught_up(self):
        """Until all that has been sent so far has taken effect, on every partition and the stream."""
        last = {lane: numbers[-1] for lane, numbers in list(self.tally.journal.items()) if numbers}
        keys = product_keys(range(self.changed))

        def has_landed():
            assert self.failure is None
            found = dict(self.tally.database.query("SELECT lane, MAX(number) FROM journal GROUP BY lane"))
            return all(found.get(lane, -1) >= number for lane, number in last.items())

        wait_until(has_landed, "the writes so far to land", timeout=120, interval=0.2)
        wait_until(lambda: not present(self.redis.client, keys), "the keys so far to go", timeout=120, interval=0.2)


@pytest.fixture(scope="module")
def last_release():
    run([ROOT / "scripts/setup.sh", "release"])
    return installed("release/build/cachewarden", "release")


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_torture_a_rolling_upgrade_and_a_roll_back_lose_nothing(
    last_release, kafka, redis, sql, proxy, new_worker, tmp_path, ending
):
    seed = torture_seed()
    shop, topic, tally = Shop(kafka, PARTITIONS), kafka.topic(partitions=PARTITIONS), Tally(sql)
    links = [proxy(sql.port) for _ in range(INSTANCES)]

    def launch(number, binary):
        streams = {"streams": [STREAM], "takeover_after": "2s", "stream_keep_entries": 10_000_000}
        writing = tally.config(kafka, links[number].port, topics=[topic], wal_dir=tmp_path / f"wal-{number}", **streams)
        return new_worker(writing | shop.config(redis), binary=binary).start()

    def replace(number, binary):
        """A killed instance leaves its successor a WAL with writes that MySQL lacks."""
        if ending == "kill":
            links[number].cut()
            made = load.changed
            wait_until(lambda: load.changed > made + 10 * PARTITIONS, "writes to gather")
            workers[number].kill()
            links[number].restore()
        else:
            assert workers[number].stop() == 0
        workers[number] = launch(number, binary)
        for half in ("invalidate", "write-behind"):
            wait_until(lambda half=half: sum(map(bool, kafka.members(half).values())) == INSTANCES, "all to share")
        load.wait_caught_up()

    def go_back_in_time():
        """Whichever release wrote the markers, whichever holds the partitions must redo the forgotten deletes."""
        [marker] = redis.client.keys("cachewarden:marker:*")
        marks, first = redis.client.hgetall(marker), load.changed
        wait_until(lambda: load.changed > first + 100, "more changes")
        forgotten = product_keys(range(first + 10, load.changed))
        load.wait_caught_up()
        with redis.client.pipeline() as together:
            together.hset(marker, mapping=marks).mset(dict.fromkeys(forgotten, "stale")).execute()
        wait_gone(redis.client, forgotten)

    workers = [launch(number, last_release) for number in range(INSTANCES)]
    load = Load(shop, topic, tally, redis, seed)
    load.start()
    try:
        for binary in (BINARY, last_release, BINARY):
            for number in random.Random(seed).sample(range(INSTANCES), INSTANCES):
                replace(number, binary)
                go_back_in_time()
    finally:
        load.ending.set()
        load.join()

    assert load.failure is None
    tally.wait_exact(timeout=300)
    shop.wait_done()
    assert present(redis.client, product_keys(range(load.changed))) == []
    for worker in workers:
        assert worker.metric("invalidate_gap_messages_total") == 0
        assert worker.stop() == 0
        worker.run("wal", "replay")
    tally.assert_exact()
    print(f"{2 * tally.progress()[0]} writes, each exactly once, and {load.changed} keys")


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("topology", [RedisServer, RedisCluster])
def test_torture_a_newcomer_joins_the_last_release_only_with_its_stores(
    last_release, kafka, mysql, new_database, start, new_worker, start_worker, topology
):
    shop, topic = Shop(kafka, 2), kafka.topic(partitions=2)
    config = Tally(mysql).config(kafka, topics=[topic]) | shop.config(start(topology))
    new_worker(config, binary=last_release).start()

    stranger = start_worker(Tally(new_database()).config(kafka, topics=[topic]) | shop.config(start(topology)))
    wait_problem(stranger, "members_differ", cause="different Redis.* takes no partitions")
    wait_problem(stranger, "members_differ", cause="different MySQL database.* takes no partitions")

    status = start_worker(config).status()
    assert status["invalidate"]["partitions"] and status["write_behind"]["sources"] and not status["problems"]
