"""The second delete waits for the MySQL replicas that the cache is filled from."""

import pytest

from stack import SqlServer, sql_flavors
from support import wait_rise, wait_until
from support.invalidation import Shop, wait_gone

SERVERS = [(flavor, []) for flavor in sql_flavors()]
SERVERS += [(flavor, ["--gtid-mode=OFF"]) for flavor in sql_flavors() if flavor == "mysql"]


def replicate_by_file(replica, primary):
    file, position, *_ = primary.query("SHOW BINARY LOG STATUS")[0]
    source = "SOURCE_HOST='127.0.0.1', SOURCE_PORT=%s, SOURCE_USER='admin', SOURCE_PASSWORD='stack-secret'"
    options = "SOURCE_LOG_FILE=%s, SOURCE_LOG_POS=%s, GET_SOURCE_PUBLIC_KEY=1, SOURCE_SSL=0"
    replica.query(f"CHANGE REPLICATION SOURCE TO {source}, {options}", primary.port, file, position)
    replica.execute("START REPLICA")


@pytest.mark.parametrize(("server", "arguments"), SERVERS, ids=[" ".join([name, *more]) for name, more in SERVERS])
def test_a_value_filled_from_a_late_replica_is_deleted(kafka, redis, start, start_worker, proxy, server, arguments):
    primary, replica = (start(SqlServer, flavor=server, arguments=arguments) for _ in range(2))
    if arguments:
        replicate_by_file(replica, primary)
    else:
        replica.replicate_from(primary)
    database = primary.database("shop")
    database.execute("CREATE TABLE products (id INT PRIMARY KEY, price INT)", "INSERT INTO products VALUES (1, 10)")
    shop, link = Shop(kafka), proxy(primary.port)

    def change_while_the_replica_is_stopped():
        replica.execute("STOP REPLICA SQL_THREAD")
        redis.client.set("product:1", "stale")
        database.execute("UPDATE products SET price = price + 1")
        shop.change([1])
        wait_gone(redis.client, ["product:1"])

    def replica_selects():
        return int(replica.query("SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1])

    def assert_deleted_only_once_it_catches_up():
        redis.client.set("product:1", "from the replica")
        wait_rise(replica_selects, 5, "looks at the replica")
        worker.wait_rise("invalidate_ticks_total", 10)
        assert redis.client.exists("product:1")
        assert shop.lag() == 1
        replica.execute("START REPLICA SQL_THREAD")
        shop.wait_done()
        assert not redis.client.exists("product:1")
        assert replica.value("SELECT price FROM shop.products") == database.value("SELECT price FROM products")

    def config(**more):
        mysql = {"url": database.url_for(port=link.port)}
        return shop.config(redis, replicas=[f"127.0.0.1:{replica.port}"], **more) | {"mysql": mysql}

    worker = start_worker(config(max_replica_wait="5m"))
    change_while_the_replica_is_stopped()
    assert_deleted_only_once_it_catches_up()
    assert worker.metric("invalidate_replica_overdue_total") == 0
    worker.stop()

    worker = start_worker(config(max_replica_wait="300ms"))
    change_while_the_replica_is_stopped()
    worker.wait_metric("invalidate_keys_sent_total", 1, **{"pass": "second"})
    assert worker.metric("invalidate_replica_overdue_total") >= 1  # twice if it came before the foreign keys
    wait_until(lambda: worker.status()["invalidate"]["buffer_bytes"] == 0, "the debt to take no memory")
    assert_deleted_only_once_it_catches_up()

    if not arguments:  # The replica is promoted without the last change, so it will never have that GTID.
        change_while_the_replica_is_stopped()
        worker.wait_metric("invalidate_replica_wait_seconds", 1)
        link.target_port = replica.port
        link.drop()
        shop.wait_done()
