"""The producers in examples/producers send what the worker accepts, keyed and partitioned like `cachewarden write`."""

import json
import os
import sys

import pytest

from stack.java import java
from stack.paths import ROOT, installed
from stack.process import run
from support.shop import DemoShop

EXAMPLES = ROOT / "examples/producers"
PAGES = [*(f"/page/{number}" for number in range(30)), "/Tea", "/ÉCLAIR", "/a:b", '/"quoted"', "/茶/😀", "/padded  "]


@pytest.mark.parametrize("language", ["python", "java", "go"])
def test_an_example_agrees_with_the_write_command(kafka, redis, mysql, start_worker, cachewarden, language):
    command = {
        "python": [sys.executable, "producer.py"],
        "java": java("kafka", "Producer.java"),
        "go": [installed("go-producer/producer", "test")],
    }[language]
    shop = DemoShop(kafka, redis, mysql, partitions=7)
    redis.client.set("product:42", "old")

    arguments = [kafka.brokers, shop.deletes, shop.writes, "2027-01-01", *PAGES]
    run([*command, *arguments], cwd=EXAMPLES / language, env=os.environ | {"LC_ALL": "C.UTF-8"})

    # The examples name the database "shop", which a shared server can't give to one test.
    sent = kafka.consume(shop.writes)
    reference = kafka.topic(partitions=7)
    config = shop.config()
    config["write_behind"] = {"topics": [reference], "tables": [{"table": "shop.page_views"}], "wal_dir": "wal"}
    cachewarden("write", config=config, stdin=b"\n".join(message.value() for message in sent))
    assert placement(sent) == placement(kafka.consume(reference))
    assert len({message.partition() for message in sent}) > 3

    config = shop.config()
    config["write_behind"]["topics"] = [renamed := kafka.topic()]
    kafka.produce(renamed, *(json.loads(message.value()) | {"table": "page_views"} for message in sent))
    start_worker(config)
    shop.wait_evicted("product:42")
    shop.wait_views(dict.fromkeys(PAGES, 1))


def placement(messages):
    return {json.loads(message.value())["id"]: (message.key(), message.partition()) for message in messages}
