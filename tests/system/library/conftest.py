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


@pytest.fixture
def invalidator(kafka, redis, start_worker):
    """invalidator(**settings) starts a worker, and returns its topics for change events and for messages."""

    def start(rule=None, **settings):
        events, messages = kafka.topic(), kafka.topic()
        rules = [{"table": "shop.products", "keys": ["product:{id}"]} | (rule or {})]
        topics = {"change_topics": [events], "message_topics": [messages], "second_delete_after": "100ms"}
        start_worker(
            {"kafka": kafka.settings(), "redis": {"url": redis.url}, "invalidate": topics | {"rules": rules} | settings}
        )
        return events, messages

    return start
