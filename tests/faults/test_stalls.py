"""Whatever holds work back is named, and a figure that can't be measured is unknown."""

import math
import re
import time

import pytest
from confluent_kafka import Producer

from support import wait_until
from support.invalidation import fill, wait_gone
from support.problems import wait_no_problem, wait_problem
from support.writes import sources


@pytest.fixture
def deployment(deployment):
    deployment.config["alert_after"] = "1s"
    return deployment


def test_an_open_transaction_shows_its_lag_and_is_named(deployment, kafka, redis, start_worker):
    worker = start_worker(deployment.config)
    deletes, writes = deployment.shop.messages, deployment.writes
    fill(redis.client, ["inside", "behind"])
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group, "transaction.timeout.ms": 600_000})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(deletes, b"inside")
    producer.produce(writes, deployment.tally.make(1)[0].encode())
    assert producer.flush(60) == 0
    deployment.shop.send("behind")
    deployment.tally.produce(kafka, writes, 4)

    for topic in (deletes, writes):
        assert f"{topic} partition 0, from offset 0" in wait_problem(worker, "open_transaction", topic)
    wait_until(lambda: [worker.status()[half]["lag"] for half in ("invalidate", "write_behind")] == [2, 5], "the lag")
    assert sources(worker)[f"kafka:{writes}:0"]["state"] == "blocked"
    worker.stop()
    status = worker.run("status", "--json", expect=1).json()
    assert (status["invalidate"]["lag"], status["write_behind"]["lag"]) == (2, 5)

    wait_problem(worker.start(), "open_transaction", deletes)
    producer.commit_transaction(60)
    wait_gone(redis.client, ["inside", "behind"])
    deployment.tally.wait_exact()
    wait_no_problem(worker)


def test_delays_old_messages_and_short_transactions_are_no_problem(deployment, kafka, redis, start_worker):
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(60)
    config = deployment.changed("invalidate", second_delete_after="10m") | {"alert_after": "6s"}
    config["write_behind"] |= {"flush_interval": "10m"}
    worker = start_worker(config)
    an_hour_ago = int(time.time() - 3600) * 1000
    ticks = {name: worker.metric(name) for name in ("invalidate_ticks_total", "write_ticks_total")}

    def work_has_waited():
        producer.begin_transaction()
        producer.produce(deployment.shop.messages, b"key", timestamp=an_hour_ago)
        producer.produce(deployment.writes, deployment.tally.make(1)[0].encode(), timestamp=an_hour_ago)
        producer.commit_transaction(60)
        has_run_long = all(worker.metric(name) > before + 100 for name, before in ticks.items())
        return worker.status()["invalidate"]["lag"] and has_run_long

    wait_until(work_has_waited, "longer than alert_after", interval=0.2)
    assert not re.search("overdue|open Kafka transaction", worker.log)


def test_overdue_work_is_reported_with_its_cause(deployment, kafka, redis, mysql, proxy, start_worker):
    to_redis, to_mysql = proxy(redis.port), proxy(mysql.port)
    config = deployment.changed("invalidate", second_delete_after="0s")
    config["redis"] = {"url": f"redis://127.0.0.1:{to_redis.port}"}
    config["mysql"] = {"url": mysql.url_for(port=to_mysql.port)}
    config["write_behind"] |= {"streams": ["writes"]}
    worker = start_worker(config)
    deployment.exercise()

    to_redis.cut()
    to_mysql.cut()
    deployment.shop.send("key")
    deployment.tally.produce(kafka, deployment.writes, 2)

    wait_problem(worker, "deletes_overdue", cause=f"redis at 127.0.0.1:{to_redis.port} is down")
    wait_problem(worker, "writes_overdue", cause=f"kafka:{deployment.writes}:0: .*connect")
    wait_until(lambda: sources(worker)["stream:writes"]["lag"] is None, "the stream's lag to be unknown")
    assert worker.status()["write_behind"]["lag"] is None
    to_redis.restore()
    to_mysql.restore()
    wait_no_problem(worker)
    wait_until(lambda: worker.status()["write_behind"]["lag"] == 0, "the lag to be known")


def test_a_rate_limit_is_named_however_long_the_delay(deployment, start_worker):
    worker = start_worker(deployment.changed("invalidate", max_deletes_per_second=1, second_delete_after="10m"))
    deployment.shop.change(range(300))
    wait_problem(worker, "deletes_overdue", cause="max_deletes_per_second")
    worker.kill()


def test_without_kafka_no_lag_passes_for_zero(deployment, proxy, kafka, start_worker):
    link = proxy(int(kafka.brokers.rpartition(":")[2]))
    link.cut()
    worker = start_worker(deployment.changed("kafka", brokers=f"127.0.0.1:{link.port}"), wait=False).wait_healthy()

    for half in ("invalidate", "write-behind"):
        wait_problem(worker, "outside_group", f"{kafka.group}.{half}")
    status = worker.status()
    assert (status["invalidate"]["lag"], status["write_behind"]["lag"]) == (None, None)
    assert all(math.isnan(worker.metric(f"{half}_oldest_pending_seconds")) for half in ("invalidate", "write"))
    assert len(re.findall(r"\n  lag +unknown\n", worker.run("status").stdout)) == 2

    link.restore()
    wait_no_problem(worker.wait_ready())
    worker.stop()
    link.cut()
    status = worker.run("status", "--json", expect=1).json()
    assert [status["invalidate"]["lag"], status["invalidate"]["dead_letters"]] == [None, None]
    assert re.search(r"\n  lag +unknown\n", worker.run("status", expect=1).stdout)
