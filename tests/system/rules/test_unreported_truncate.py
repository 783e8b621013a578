"""A TRUNCATE that the producer leaves out is named and swept, as Debezium does by default and Maxwell always."""

import pytest

from stack import Debezium, wait_until
from support import debezium_event
from support.feed_watch import let_seconds_turn, subjects, wait_subjects, wait_watching
from support.invalidation import Shop, fill, present, product_keys, wait_gone
from support.kafka_logs import meanwhile


def create(sql, *tables):
    for table in tables:
        counter = "AUTO_INCREMENT" if table == "refilled" else ""
        sql.execute(f"CREATE TABLE {table} (id INT PRIMARY KEY {counter})", f"INSERT INTO {table} VALUES (5), (6)")
    let_seconds_turn(sql)


def test_a_truncate_without_an_event_is_named_and_swept(kafka, sql, redis, start_worker):
    create(sql, "emptied", "refilled", "reported", "deleted", "quiet")
    shop, name = Shop(kafka, 2), f"{sql.name}.{{}}".format
    rules = [{"table": name("*"), "keys": ["row:{@table}:{id}"]}]
    fill(redis.client, ["row:emptied:5", "row:refilled:5", "row:quiet:5"])
    config = shop.config(redis, rules=rules, feed_watch={"timeout": "3s"}) | {"mysql": {"url": sql.url}}
    workers = [start_worker(config), start_worker(config)]
    wait_until(lambda: sum(map(bool, kafka.members("invalidate").values())) == 2, "both to share the partitions")
    for worker in workers:
        wait_watching(worker, 5)

    sql.execute("TRUNCATE reported", "DELETE FROM deleted")
    kafka.produce(shop.changes, {"op": "t", "source": {"db": sql.name, "table": "reported"}})
    kafka.produce(shop.changes, debezium_event(name("deleted"), before={"id": 5}))
    sql.execute("TRUNCATE emptied", "TRUNCATE refilled", "INSERT INTO refilled VALUES (1)")
    kafka.produce(shop.changes, debezium_event(name("refilled"), after={"id": 1}))

    wait_gone(redis.client, ["row:emptied:5", "row:refilled:5"])
    assert any(f"{name('refilled')} was truncated" in worker.log for worker in workers)
    assert redis.client.exists("row:quiet:5")
    for worker in workers:
        wait_subjects(worker)
        assert f"{name('reported')} was truncated" not in worker.log
        assert f"{name('deleted')} was truncated" not in worker.log


def test_a_truncate_while_no_instance_runs_is_swept(kafka, sql, redis, start_worker):
    create(sql, "emptied", "refilled", "quiet")
    shop, name = Shop(kafka), f"{sql.name}.{{}}".format
    rules = [{"table": name("*"), "keys": ["row:{@table}:{id}"]}]
    worker = start_worker(shop.config(redis, rules=rules, feed_watch={"timeout": "3s"}) | {"mysql": {"url": sql.url}})
    wait_watching(worker, 3)
    fill(redis.client, ["row:emptied:5", "row:refilled:5", "row:quiet:5"])

    with meanwhile(worker, "stopped"):
        sql.execute("TRUNCATE emptied", "TRUNCATE refilled", "INSERT INTO refilled VALUES (1)")
        kafka.produce(shop.changes, debezium_event(name("refilled"), after={"id": 1}))

    wait_gone(redis.client, ["row:emptied:5", "row:refilled:5"], timeout=30)
    assert redis.client.exists("row:quiet:5")


def watch_one_table(kafka, sql, redis, **settings):
    create(sql, "emptied")
    rules = [{"table": f"{sql.name}.emptied", "keys": ["product:{id}"]}]
    shop = Shop(kafka)
    return shop, shop.config(redis, rules=rules, feed_watch={"timeout": "3s"}, **settings) | {"mysql": {"url": sql.url}}


def test_the_sweep_survives_the_death_of_every_instance(kafka, mysql, redis, start_worker):
    _, config = watch_one_table(kafka, mysql, redis, paced_sweep_deletes_per_second=1)
    keys = product_keys(range(300))
    fill(redis.client, keys)
    worker = start_worker(config)
    wait_watching(worker, 1)
    mysql.execute("TRUNCATE emptied")
    worker.wait_log("counts as a gap")
    worker.kill()
    assert present(redis.client, keys)

    del config["invalidate"]["paced_sweep_deletes_per_second"]
    heir = start_worker(config)

    wait_gone(redis.client, keys, timeout=40)
    wait_subjects(heir)


def test_lost_connections_repeat_the_sweep_only_within_the_redo_window(kafka, mysql, redis, start_worker):
    _, config = watch_one_table(kafka, mysql, redis, second_delete_after="2s", redo_window="3s")
    worker = start_worker(config)
    wait_watching(worker, 1)
    mysql.execute("TRUNCATE emptied")
    worker.wait_log("counts as a gap")

    def disconnect(times):
        for _ in range(times):
            redis.client.client_kill_filter(_type="normal", skipme=True)
            worker.wait_rise("invalidate_ticks_total", 10)
        return True

    def is_key_left():
        fill(redis.client, ["product:5"])
        return disconnect(4) and present(redis.client, ["product:5"])

    wait_until(lambda: disconnect(1) and not subjects(worker), "the problem to end")
    wait_until(is_key_left, "the sweeps to end")
    assert "emptied again after a lost connection" in worker.log


def test_a_truncate_whose_event_another_member_may_have_read_is_swept_and_not_named(kafka, mysql, redis, start_worker):
    """Without `mysql` an instance behaves as one of release 0.1."""
    _, config = watch_one_table(kafka, mysql, redis)
    worker = start_worker(config)
    wait_watching(worker, 1)
    mute = start_worker({name: section for name, section in config.items() if name != "mysql"})
    wait_until(lambda: len(kafka.members("invalidate")) == 2, "both to be members")
    fill(redis.client, ["product:5"])

    mysql.execute("TRUNCATE emptied")
    worker.wait_log("doesn't share what it reads")
    mute.stop()

    wait_gone(redis.client, ["product:5"])
    wait_watching(worker, 1)
    assert "was truncated" not in worker.log


def test_a_key_that_the_sweep_may_not_delete_is_a_dead_letter(kafka, mysql, redis, start_worker):
    url = redis.add_user("narrow", "narrow-secret", "+@all", "~cachewarden:*")
    shop, config = watch_one_table(kafka, mysql, {"url": url})
    fill(redis.client, ["product:5"])
    worker = start_worker(config)
    wait_watching(worker, 1)

    mysql.execute("TRUNCATE emptied")

    worker.wait_metric("invalidate_dead_letters_total", 1, timeout=40)
    letter = shop.dead_letters(1)[0]
    assert (letter["effect"], letter["value"]) == ("delete", b"product:5")


def test_an_open_delete_of_every_row_is_no_truncate(kafka, sql, redis, start_worker):
    create(sql, "queue", "emptied", "later")
    rules = [{"table": f"{sql.name}.*", "keys": ["product:{id}"]}]
    config = Shop(kafka).config(redis, rules=rules, feed_watch={"timeout": "3s"}) | {"mysql": {"url": sql.url}}
    worker = start_worker(config)
    wait_watching(worker, 3)

    with sql.connect(autocommit=False) as undecided:
        undecided.cursor().execute("DELETE FROM queue")
        sql.execute("TRUNCATE emptied")
        worker.wait_log("emptied was truncated")
        sql.execute("TRUNCATE later")
        worker.wait_log("later was truncated")
        assert "queue was truncated" not in worker.log


@pytest.mark.soak
def test_torture_debezium_skips_a_truncate_by_default(kafka, sql, redis, start, start_worker):
    create(sql, "skipped", "reported")
    connectors = {table: {"table.include.list": f"{sql.name}.{table}"} for table in ("skipped", "reported")}
    connectors["skipped"]["skipped.operations"] = "t"  # the default
    debezium = start(Debezium, kafka=kafka, database=sql, connectors=connectors)
    invalidate = {
        "change_topics": [kafka.create_topic(debezium.topic(table, table)) for table in connectors]
        + [debezium.prefix(table) for table in connectors],
        "rules": [{"table": f"{sql.name}.{table}", "keys": [table + ":{id}"]} for table in connectors],
        "feed_watch": {"timeout": "10s"},
    }
    servers = {"kafka": kafka.settings(), "redis": {"url": redis.url}, "mysql": {"url": sql.url}}
    worker = start_worker(servers | {"invalidate": invalidate})
    wait_watching(worker, 2)
    fill(redis.client, ["reported:5", "skipped:5"])

    sql.execute("TRUNCATE reported", "TRUNCATE skipped")

    wait_gone(redis.client, ["reported:5"])
    wait_gone(redis.client, ["skipped:5"])
    assert "skipped was truncated" in worker.log
    assert "reported was truncated" not in worker.log
