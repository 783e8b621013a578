"""`cachewarden counter`. The oracle is MySQL's cell once every write has landed."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest

from stack import RedisCluster, wait_rise, wait_until
from stack.paths import ROOT
from support.load import repeating
from support.write_recipes import STREAM, Sale

COUNTER = "stock:{sale}:42"


@pytest.fixture
def counter(cachewarden):
    def counter(sale, action, *options, counters=Sale.COUNTERS, **expect):
        return cachewarden("counter", action, *counters, "--json", *options, config=sale.config, **expect)

    return counter


@pytest.fixture
def behind(counter, redis, proxy, new_worker):
    """Starts a command, lets its own entry land, and stops the worker. The block's writes are then on their way
    when the command reads Redis. Gives the command's future, the worker, and the command's cut link to MySQL."""

    @contextmanager
    def behind(sale, *arguments, **options):
        link = proxy(sale.database.port)
        sale.config["mysql"] = {"url": sale.database.url_for(port=link.port)}
        worker = new_worker(sale.worker_config)
        worker.run("checkpoint", "set", f"stream:{STREAM}", "0-0")
        length = redis.client.xlen(STREAM)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(counter, sale, *arguments, **options)
            wait_until(lambda: redis.client.xlen(STREAM) > length, "the command's entry")
            link.cut()
            worker.start()
            sale.wait_flushed(redis.client)
            worker.stop()
            yield running, worker, link

    return behind


def test_many_counters_are_loaded_checked_and_mended(sql, redis, start_worker, counter):
    sale, client = Sale(sql, redis, {sku: sku % 7 for sku in range(1200)}), redis.client
    start_worker(sale.config)
    client.set(COUNTER, 99)
    assert counter(sale, "load", "--where", "sku < 1100").json() == {"loaded": 1099, "live": 1, "unreadable": 0}
    client.decrby("stock:{sale}:1000", 2)
    drift = [{"key": COUNTER, "found": 99, "expected": 0}, {"key": "stock:{sale}:1000", "found": 4, "expected": 6}]
    tallies = {"right": 1098, "off": 0, "mended": 0, "missing": 100, "unreadable": 0}
    assert counter(sale, "check", expect=1).json_lines() == [*drift, tallies | {"off": 2}]
    assert counter(sale, "mend").json_lines() == [*drift, tallies | {"mended": 2}]
    held = client.mget(f"stock:{{sale}}:{sku}" for sku in range(1200))
    assert held == [str(sku % 7) for sku in range(1100)] + [None] * 100

    client.set("stock:{sale}:1", "many")
    client.rpush("stock:{sale}:1100", 1)
    client.incr(COUNTER)
    assert counter(sale, "mend", expect=1).json_lines()[-1].items() >= {"mended": 1, "unreadable": 2}.items()
    assert sale.dead_letters() == 0 and sql.query("SELECT 1 FROM stock WHERE available <> MOD(sku, 7)") == []


def test_writes_on_their_way_count_under_any_spelling(mysql, redis, behind):
    sale, client = Sale(mysql, redis, {42: 5000, 43: 10} | dict.fromkeys(range(100, 200), 1)), redis.client
    with behind(sale, "load") as (running, worker, link):
        for _ in range(1100):
            sale.append(client, add={"available": -1})
        sale.append(client, "42.0", table=f"{mysql.name}.stock", add={"AVAILABLE": "-20"})
        for sku in range(100, 200):  # they fill more than one batch
            sale.append(client, sku, add={"available": -1})
        sale.append(client, 44, add={"available": -1})
        sale.append(client, add={"available": -300}, colour="red")
        steps = [{"op": "update", "table": "stock", "key": {"sku": sku}, "add": {"available": -3}} for sku in (42, 43)]
        client.xadd(STREAM, {"write": json.dumps({"writes": steps})})
        link.restore()
        running.result()
    assert (client.mget(COUNTER, "stock:{sale}:43"), sale.available()) == (["3877", "7"], 5000)
    assert client.mget(f"stock:{{sale}}:{sku}" for sku in range(100, 200)) == ["0"] * 100
    worker.start()
    sale.wait_flushed(client)
    assert (sale.available(), sale.available(43)) == (3877, 7)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("writes", "most_meanwhile", "in_the_end"),
    [
        pytest.param([{"id": "restock", "add": {"available": 5}}] * 2, 10, 15, id="a resent restock"),
        pytest.param([{"set": {"available": 3}}], 12, 3, id="a new total"),
        pytest.param([{"add": {"available": -4}}] * 3, 0, 2, id="more than there is"),
    ],
)
def test_torture_a_mend_waits_for_writes_in_doubt(mysql, redis, behind, writes, most_meanwhile, in_the_end):
    sale, client = Sale(mysql, redis, {42: 10}), redis.client
    client.set(COUNTER, most_meanwhile or 12)
    with behind(sale, "mend") as (running, worker, link):
        for write in writes:
            sale.append(client, **write)
        link.restore()
        wait_rise(link.counter(b"ROLLBACK"), 3, "attempts")
        assert int(client.get(COUNTER)) <= most_meanwhile and not running.done()
        worker.start()
        running.result()
    assert int(client.get(COUNTER)) == sale.available() == in_the_end


def test_duplicates_and_dead_letters_give_their_units_back(mysql, redis, start_worker, counter):
    sale, client = Sale(mysql, redis, {42: 10}), redis.client
    client.set(COUNTER, 10)
    mysql.execute("INSERT INTO orders VALUES (2, 7)")
    assert sale.reserve(client, 1) and client.delete("reserved:{sale}:1") and sale.reserve(client, 1)
    assert sale.reserve(client, 2)
    start_worker(sale.config)
    assert counter(sale, "mend").json_lines()[0] == {"key": COUNTER, "found": 7, "expected": 9}


@pytest.mark.soak
def test_torture_mends_at_once_among_buyers_correct_once(mysql, start, start_worker, counter):
    redis = start(RedisCluster, shards=2)
    sale, client, orders = Sale(mysql, redis, {42: 10**6}), redis.client, count(1)
    start_worker(sale.config)
    refusal = counter(sale, "load", counters=("stock", "available", "stock:{sku}"), expect=1)
    assert "stock:42 needs the {hash tag}" in refusal.stderr
    client.set(COUNTER, 10**6 + 50)
    with repeating(lambda: sale.reserve(client, next(orders)), lambda: 0.001), ThreadPoolExecutor(4) as pool:
        tallies = list(pool.map(lambda _: counter(sale, "mend").json_lines()[-1], range(4)))
    sale.wait_flushed(client)
    assert sum(tally["mended"] for tally in tallies) == 1
    assert int(client.get(COUNTER)) == sale.available() < 10**6


@pytest.mark.soak
def test_torture_a_load_after_redis_lost_everything(mysql, redis, start_worker, counter):
    sale = Sale(mysql, redis, {42: 100})
    mysql.execute("ALTER TABLE stock ADD changed TIMESTAMP DEFAULT '2020-06-01' ON UPDATE CURRENT_TIMESTAMP")
    start_worker(sale.config)
    counter(sale, "load")
    assert mysql.value("SELECT YEAR(changed) FROM stock") == 2020
    assert all(sale.reserve(redis.client, order) for order in range(10))
    sale.wait_flushed(redis.client)
    redis.restart()
    counter(sale, "load")
    assert redis.client.get(COUNTER) == "90"


def test_a_correction_from_an_old_reading_is_refused(redis):
    client, script = redis.client, (ROOT / "worker/write_behind/counter/correct.lua").read_text()

    def correct(last, name, creates, amount):
        return client.eval(script, 2, "last", COUNTER, last, name, creates, amount), client.get(COUNTER)

    assert correct("", "a", 0, -5) == (0, None)
    assert correct("", "a", 1, 20) == (1, "20")
    assert correct("a", "b", 1, 20) == (0, "20")
    assert correct("a", "b", 0, -5) == (1, "15")
    assert correct("a", "c", 0, -5) == (0, "15")


def test_a_mend_with_an_old_snapshot_does_not_undo_a_newer_one(mysql, redis, start_worker, counter):
    sale = Sale(mysql, redis, {42: 100})
    start_worker(sale.config)
    redis.client.set(COUNTER, 100)
    # Holds the first mend in the snapshot where its own entry has landed.
    landed = "EXISTS (SELECT 1 FROM cachewarden_checkpoints WHERE position IS NOT NULL AND fingerprint <> 0)"
    paused = f"sku = 42 AND IF({landed}, GET_LOCK(DATABASE(), 100), 1)"
    waiting = "SELECT 1 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE = 'User lock'"
    with ThreadPoolExecutor(1) as pool:
        with mysql.connect() as holder:
            holder.cursor().execute("DO GET_LOCK(DATABASE(), 0)")
            first = pool.submit(counter, sale, "mend", "--where", paused)
            wait_until(lambda: mysql.query(waiting), "the first mend's snapshot")
            mysql.execute("UPDATE stock SET available = 10")
            counter(sale, "mend")
        first.result()
    assert redis.client.get(COUNTER) == "10"


def test_a_row_is_found_as_mysql_finds_it(mysql, redis, behind):
    sale = Sale(mysql, redis, {})
    mysql.execute(
        "CREATE TABLE seats (hall VARCHAR(9), code BINARY(2), free INT, PRIMARY KEY (hall, code))",
        """INSERT INTO seats VALUES ('Zoë''s "', X'00ff', 8), ('closed', X'0001', NULL)""",
    )
    sale.config["write_behind"]["tables"].append({"table": "seats"})
    with behind(sale, "load", counters=("seats", "free", "seats:{hall}:{code|hex}")) as (running, _, link):
        sale.append(redis.client, table="seats", key={"hall": "ZOË'S \"", "code": {"hex": "00FF"}}, add={"free": -3})
        link.restore()
        assert running.result().json()["loaded"] == 1
    assert (redis.client.get("seats:Zoë's \":00ff"), sale.dead_letters()) == ("5", 0)


def test_it_says_why_it_cannot_tell(mysql, redis, start_worker, counter):
    sale = Sale(mysql, redis, {42: 10})
    start_worker(sale.config).stop()
    for counters, options, status, reason in [
        (Sale.COUNTERS, ["--timeout", "0"], 1, "no worker has flushed stream:writes:{sale}"),
        (Sale.COUNTERS, ["--where", "sku = 1"], 1, "no row of stock"),
        (Sale.COUNTERS, ["--where", "colour = 1"], 1, "colour"),
        (Sale.COUNTERS, ["--stream", "other"], 2, "write_behind.streams"),
        (("stock", "available"), [], 2, "give a table, a column and a key template"),
        (("stock", "available", "cachewarden:{sku}"), [], 2, "the worker's own"),
        (("stock", "available", "stock"), [], 1, "must hold {sku}"),
        (("stock", "colour", "stock:{sku}"), [], 1, "no column colour"),
        (("stock", "available", "stock:{sale}:{sku}"), [], 1, "for a hash tag, write {{sale}}"),
        (("stock", "sku", "stock:{sku}"), [], 1, "outside its key"),
        (("shelves", "available", "stock:{sku}"), [], 1, "not in write_behind.tables"),
    ]:
        assert reason in counter(sale, "load", *options, counters=counters, expect=status).stderr
    assert redis.client.keys("stock*") == [] and redis.client.xlen(STREAM) == 1
