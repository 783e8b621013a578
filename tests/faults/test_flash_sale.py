"""The flash sale of docs/write-recipes.md, through worker kills and a Redis failover that loses reservations."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import RedisSentinel, wait_until
from stack.redis_topologies import replication_cut
from support.load import repeating
from support.write_recipes import STREAM, Sale

COUNTER = "stock:{sale}:42"
BOOKS = """SELECT available, (SELECT COUNT(*) FROM orders), (SELECT COALESCE(SUM(quantity), 0) FROM order_items),
    (SELECT COUNT(*) FROM orders WHERE id NOT IN (SELECT order_id FROM order_items)) FROM stock"""


@pytest.fixture
def run_sale(mysql, start, proxy, start_worker, cachewarden):
    def run(units, buyers):
        redis, link = start(RedisSentinel), proxy(mysql.port)
        sale, tenth = Sale(mysql, redis, {42: units}, link.port), units // 10
        arrivals, winners = itertools.count(1), set()

        def counter(action):
            return cachewarden("counter", action, *Sale.COUNTERS, "--json", config=sale.config).json_lines()

        def buy(client):
            order = next(arrivals)
            if sale.reserve(client, order):
                winners.add(order)
            return order

        def wave(count):
            client = redis.primary.client
            with ThreadPoolExecutor(16) as pool:
                return set(pool.map(lambda _: buy(client), range(count)))

        def check_books():
            ((available, orders, sold, empty_orders),) = mysql.query(BOOKS)
            assert (available + sold, orders, empty_orders) == (units, sold, 0) and sold <= units

        worker = start_worker(sale.worker_config)
        counter("load")
        with repeating(check_books), ThreadPoolExecutor(1) as beside:
            first_wave = beside.submit(wave, 2 * tenth)
            wait_until(lambda: winners, "the first buyer", interval=0.001)
            worker.kill()
            first_wave.result()
            worker.start()
            old = redis.primary
            sale.wait_flushed(old.client)
            next(node for node in redis.nodes if node is not old).wait_replicated(old)

            # The replica misses two waves. Only the WAL has the first, and nothing has the second.
            link.cut()
            with replication_cut(old):
                wave(2 * tenth)
                last = old.client.xrevrange(STREAM, count=1)[0][0]
                wait_until(lambda: last in worker.run("wal", "inspect", expect=None).stdout, "the WAL to have it")
                worker.kill()
                lost = wave(tenth)
                client = redis.fail_over().client
            assert int(client.get(COUNTER)) == sale.available() == units - 2 * tenth

            # Redis and MySQL agree, and both are wrong. Buyers keep coming while the mend waits and works.
            def trickle():
                if len(winners) < 8 * tenth:
                    buy(client)

            mending = beside.submit(counter, "mend")
            with repeating(trickle, lambda: 10 / units):
                link.restore()
                worker.start()
                drift, _ = mending.result()
            assert drift["found"] - drift["expected"] == 2 * tenth
            sale.wait_flushed(client)
            assert int(client.get(COUNTER)) == sale.available() > 0

            with repeating(lambda: counter("check")):
                wave(buyers - next(arrivals) + 1)
            sale.wait_flushed(client)

        assert (int(client.get(COUNTER)), sale.available(), sale.dead_letters()) == (0, 0, 0)
        assert mysql.query(BOOKS) == [(0, units, units, 0)]
        assert {order for (order,) in mysql.query("SELECT id FROM orders")} == winners - lost

    return run


def test_a_small_flash_sale(run_sale):
    run_sale(units=100, buyers=500)


@pytest.mark.soak
def test_torture_a_flash_sale(run_sale):
    run_sale(units=1000, buyers=50_000)
