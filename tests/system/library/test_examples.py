"""The read-through examples, beside the library and on the same keys."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stack import RedisCluster
from stack.paths import ROOT
from stack.process import run

EXAMPLES = ROOT / "examples/read_through"
SCRIPTS = ROOT / "client/scripts"


def test_the_python_program(application, mysql, redis):
    def price(product):
        return run([sys.executable, EXAMPLES / "read_through.py", SCRIPTS, redis.url, mysql.url, str(product)]).strip()

    assert [price(1), price(9)] == ["100", "absent"]
    app = application()
    assert [app.fetch(1), app.fetch(9)] == ["ok redis 100", "absent redis"]


def test_the_python_class_on_a_cluster(shop, mysql, start):
    specification = importlib.util.spec_from_file_location("read_through", EXAMPLES / "read_through.py")
    example = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(example)
    example.LEASE_MS = 60_000
    with closing(start(RedisCluster).connect()) as client, ThreadPoolExecutor(20) as threads:
        cache = example.ReadThrough(client, SCRIPTS)

        def read(sql):
            return cache.fetch("product:1", lambda: str(mysql.value(sql)).encode())

        assert list(threads.map(read, [shop.load(seconds=0.1)] * 20)) == [b"100"] * 20
        assert shop.queries == 1

        client.unlink("product:1")
        with pytest.raises(Exception, match="no_such_table"):
            read("SELECT * FROM no_such_table")
        assert not client.exists("product:1")

        with shop.stalling():
            slow = threads.submit(read, shop.load(stalls=True))
            shop.wait_stalled()
            shop.set_price(150)
            client.unlink("product:1")
        assert [slow.result(), read(shop.load())] == [b"100", b"150"]
