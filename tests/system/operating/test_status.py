"""`status` shows what is stuck and why, with or without the service."""

import re

from stack import free_port
from support import wait_until
from support.writes import wait_in_wal


def test_it_leads_with_what_is_stuck(deployment, proxy, start_worker):
    link = proxy(deployment.database.port)
    worker = start_worker(deployment.changed("mysql", url=deployment.database.url_for(port=link.port)))
    deployment.exercise()
    page = worker.run("status").stdout
    assert re.match(r"cachewarden \S+ is ready, up for [\dm.]+s\n\nservers\n", page), page
    assert re.search(rf"{deployment.shop.changes} +0 +reading", page)

    link.cut()
    deployment.tally.produce(deployment.kafka, deployment.writes, 30)
    deployment.shop.send('{"keys": [')
    wait_in_wal(worker, 40)
    worker.wait_metric("invalidate_dead_letters_total", 1)
    worker.wait_log("write_behind: mysql .* is down")

    page = worker.run("status").stdout
    concerns = page.partition("\nservers\n")[0]
    assert re.search(rf"! mysql at 127.0.0.1:{link.port} is down for write_behind: \w", concerns), page
    assert "! invalidate has dead letters: 1\n" in concerns
    assert re.search(rf"kafka:{deployment.writes}:0 +reading +30 ", page), page
    assert re.search(r"wal max size +16.0.MiB", page)
    status = worker.run("status", "--json").json()
    assert (status["running"], status["write_behind"]["lag"]) == (True, 30)
    link.restore()


def test_without_the_service_it_asks_the_servers(deployment, start_worker):
    worker = start_worker(deployment.changed("write_behind", streams=["writes"]))
    deployment.shop.send('{"keys": [')
    deployment.kafka.produce(deployment.writes, "nonsense", "more nonsense")
    deployment.shop.wait_done()
    deployment.kafka.wait_committed("write-behind", deployment.writes)
    worker.stop()
    deployment.shop.change(range(7))
    deployment.tally.produce(deployment.kafka, deployment.writes, 5)
    deployment.tally.append(deployment.redis.client, "writes", 3, lane=1)

    status = worker.run("status", "--json", expect=1).json()

    assert status["running"] is False
    assert [server["state"] for server in status["servers"]] == ["up"] * 3
    invalidate, write_behind = status["invalidate"], status["write_behind"]
    lags = {partition["topic"]: partition["lag"] for partition in invalidate["partitions"]}
    assert lags == {deployment.shop.changes: 7, deployment.shop.messages: 0}
    assert (invalidate["dead_letters"], write_behind["dead_letters"], write_behind["lag"]) == (1, 2, 5)
    assert write_behind["streams"] == [{"stream": "writes", "length": 3}]
    assert {row["source"]: row["checkpoint"] for row in write_behind["checkpoints"]}[
        f"kafka:{deployment.writes}:0"
    ] == "2"
    sizes = [path.stat().st_size for path in worker.wal_dir.iterdir() if path.name[0].isdigit()]
    assert write_behind["wal"]["size_bytes"] == sum(sizes) > 0

    worker.run("dead-letters", "drop", "--all", "--half", "invalidate")
    assert worker.run("status", "--json", expect=1).json()["invalidate"]["dead_letters"] == 0

    deployment.redis.kill()
    page = worker.run("status", expect=1).stdout
    assert page.startswith(f"NOT RUNNING: http.listen is 127.0.0.1:{worker.port}: no service answers")
    assert re.search(r"! redis at \S+ is down: .*refused", page), page
    assert re.search(r"\n  writes +unknown\n", page), page


def test_a_frozen_service_is_not_waited_for(redis, start_worker):
    config = {"kafka": {"brokers": f"127.0.0.1:{free_port()}"}, "redis": {"url": redis.url}}
    worker = start_worker(config | {"invalidate": {"message_topics": ["t"]}}, wait=False).wait_healthy()
    wait_until(lambda: re.search(r"(?s)NOT READY.*! kafka at", worker.run("status").stdout), "Kafka to be missed")

    worker.freeze()

    assert "it may be frozen" in worker.run("status", expect=1).stdout
