"""Fixtures for the system and fault tests; docs/testing.md describes them."""

import functools
import itertools
from contextlib import ExitStack, closing

import pytest

from stack import Certificates, Kafka, Proxy, RedisServer, Sql, SqlServer, default_flavor, redis_flavors, sql_flavors
from support import BINARY, Worker, run_command
from support.binary import write_config
from support.effects import as_input
from support.invalidation import Shop
from support.service import Deployment
from support.shared_servers import SharedServers, shared_port

WORKERS = pytest.StashKey[list[Worker]]()


def pytest_report_header():
    return f"binary: {BINARY}; servers: {', '.join(sql_flavors() + redis_flavors())}"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.add_cleanup(SharedServers().close)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Stops the workers while their servers are still up, and as part of the test, so that a leak fails it."""
    with ExitStack() as workers:
        try:
            return (yield)
        finally:
            for worker in item.stash.get(WORKERS, []):
                workers.callback(worker.close)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [(str(worker.log_path), worker.log[-8000:]) for worker in item.stash.get(WORKERS, [])]
    return report


@pytest.fixture
def new_directory(tmp_path):
    numbers = itertools.count(1)
    return lambda name: tmp_path / f"{name}-{next(numbers)}"


@pytest.fixture
def start(new_directory):
    """start(KafkaServer, ...) starts a private server or topology, which ends with the test."""
    with ExitStack() as servers:
        yield lambda kind, **options: servers.enter_context(kind(new_directory(kind.__name__), **options))


@pytest.fixture
def kafka():
    client = Kafka(f"127.0.0.1:{shared_port('kafka')}")
    yield client
    client.delete_own_topics()
    client.disconnect()


@pytest.fixture
def redis(start):
    return start(RedisServer)


@pytest.fixture
def new_database():
    """new_database(flavor) makes an empty database on a shared server."""
    with ExitStack() as cleanup:

        def create(flavor=None):
            flavor = flavor or default_flavor()
            server = Sql(shared_port(flavor), flavor)
            cleanup.callback(server.disconnect)
            database = server.database()
            cleanup.callback(database.drop)
            return database

        yield create


@pytest.fixture
def mysql(new_database):
    return new_database()


@pytest.fixture(params=sql_flavors())
def flavor(request):
    return request.param


@pytest.fixture
def sql(new_database, flavor):
    return new_database(flavor)


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    """module_server(flavor) is an SQL server that only this module's tests use."""
    with ExitStack() as servers:
        yield functools.cache(
            lambda flavor: servers.enter_context(SqlServer(tmp_path_factory.mktemp(flavor), flavor=flavor))
        )


@pytest.fixture
def private_sql(module_server, flavor):
    """Like `sql`, for a test that changes global settings. They are put back afterwards."""
    server = module_server(flavor)
    settings = "SHOW GLOBAL VARIABLES WHERE Variable_name RLIKE '^(binlog_(row|checksum)|log_bin_|local_|max_allowed)'"
    before = set(server.query(settings))
    database = server.database()
    yield database
    database.drop()
    server.execute(*(f"SET GLOBAL {name} = {value}" for name, value in before - set(server.query(settings))))


@pytest.fixture
def proxy():
    """proxy(port) makes a breakable link to that port."""
    with ExitStack() as proxies:
        yield lambda port: proxies.enter_context(Proxy(port))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def new_worker(request, new_directory):
    """new_worker(config) makes a Worker and doesn't start it."""
    with ExitStack() as cleanup:

        def create(config, **options):
            worker = cleanup.enter_context(closing(Worker(config, new_directory("worker"), **options)))
            request.node.stash.setdefault(WORKERS, []).append(worker)
            return worker

        yield create


@pytest.fixture
def start_worker(new_worker):
    return lambda config, wait=True, **options: new_worker(config, **options).start(wait)


@pytest.fixture
def cachewarden(tmp_path):
    """cachewarden("explain", config=..., stdin=..., expect=0) runs one command in the test's directory."""

    def run(*arguments, config=None, **options):
        __tracebackhide__ = True
        if config is not None:
            arguments += ("-c", write_config(tmp_path / "cachewarden.yaml", config))
        return run_command(*arguments, **{"cwd": tmp_path} | options)

    return run


@pytest.fixture
def run_explain(cachewarden):
    """run_explain(invalidate, messages, "--verbose", expect=0) runs `explain` with that section alone."""
    return lambda invalidate, messages, *options, expect=0: cachewarden(
        "explain", *options, config={"invalidate": invalidate}, stdin=as_input(messages), expect=expect
    )


@pytest.fixture
def shop(kafka):
    return Shop(kafka)


@pytest.fixture
def deployment(kafka, redis, mysql):
    return Deployment(kafka, redis, mysql)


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
