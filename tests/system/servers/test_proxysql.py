"""Behind ProxySQL with rules that send reads to replicas. It is a mock, written from ProxySQL's source."""

import pytest

from stack.sql_proxy import MockProxySql
from support.upkeep import PRODUCT_RULE, create_products
from support.writes import Tally

STREAM = "writes"


@pytest.fixture
def proxysql(mysql):
    with MockProxySql(mysql.port) as proxysql:
        yield proxysql


@pytest.fixture
def tally(mysql):
    return Tally(mysql)


@pytest.fixture
def config(tally, redis, proxysql):
    return tally.config(port=proxysql.port, redis={"url": redis.url}, streams=[STREAM])


def test_reads_and_writes_stay_on_the_writer(mysql, redis, tally, config, cachewarden, start_worker):
    create_products(mysql, 3)
    config["refresh"] = {"rules": [PRODUCT_RULE]}

    assert cachewarden("warm", "--json", config=config).json()["filled"] == 3
    assert "behind ProxySQL" in cachewarden("check", config=config).stdout
    start_worker(config)
    tally.append(redis.client, STREAM, 100)
    tally.wait_exact()


def test_rules_that_take_statements_from_the_writer_are_named(proxysql, config, cachewarden):
    proxysql.reader_rule = rb"SELECT"

    told = cachewarden("check", config=config, expect=1).stdout

    assert "ProxySQL must send all of this account's statements to the writer" in told
    assert "mysql_query_rules" in told


def test_no_transaction_runs_while_the_proxy_restores_autocommit(redis, proxysql, tally, config, start_worker):
    proxysql.restores_autocommit = True
    worker = start_worker(config, wait=False)
    tally.append(redis.client, STREAM, 100)

    worker.wait_log("ProxySQL changed the session's autocommit")
    assert tally.progress() == (0, 0)
    proxysql.restores_autocommit = False
    tally.wait_exact()
