from contextlib import ExitStack

import pytest

from support.library import Application, PriceTable


@pytest.fixture
def shop(mysql):
    return PriceTable(mysql)


@pytest.fixture
def application(shop, redis, new_directory):
    """application(**settings) starts a process that uses the library, by default on the test's Redis."""
    with ExitStack() as running:
        yield lambda **settings: running.enter_context(
            Application(new_directory("application"), shop.database, {"redis": {"url": redis.url}} | settings)
        )
