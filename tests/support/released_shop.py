"""The shop whose stored data tests/upgrade keeps for each release.

To add a release's, run this from the root of the checkout, with that release's source and build in SOURCE:

    PYTHONPATH=tests python -m support.released_shop SOURCE tests/upgrade/VERSION
"""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from stack import Database, KafkaServer, Proxy, RedisServer, SqlServer, wait_until
from support import Worker, debezium_event, snapshot
from support.invalidation import RULES, marks
from support.upkeep import bloom, create_products
from support.writes import Tally, wait_in_wal

GROUP, STREAM, STREAM_LANE = "shop", "orders", 2
# Before any redo_window, and before the clock of any machine that restores them.
LONG_AGO_MS = 1_700_000_000_000
FLUSHED, UNFLUSHED = 10, 6
MARKED, COMMITTED = 5, 10
SALE = {"id": "sale-1", "op": "upsert", "table": "stock", "key": {"sku": 1}, "add": {"sold": 1}}
SALE_OF_NO_ROW = {"op": "update", "table": "stock", "key": {"sku": 2}, "add": {"sold": 5}}
LEASE_HOLDER = "0123456789abcdef" * 2


def config(kafka: KafkaServer, redis: RedisServer, tally: Tally, port: int | None = None) -> dict[str, Any]:
    kafka.group = GROUP
    writing = tally.config(kafka, port, topics=["writes"], streams=[STREAM], redis={"url": redis.url})
    writing["write_behind"] |= {"takeover_after": "2s"}
    writing["write_behind"]["tables"].append({"table": "stock"})
    topics = {"change_topics": ["changes"], "message_topics": ["deletes", "renewed"]}
    ids = {"name": "products", "table": "shop.products", "column": "id", "topics": ["changes"]}
    return writing | {
        "invalidate": topics | {"rules": RULES, "second_delete_after": "100ms"},
        "bloom": {"filters": [ids | {"longest_write": "0", "max_lag": "1s"}]},
        "shutdown_timeout": "3s",
    }


def change(kafka: KafkaServer, numbers: range, **options: Any) -> None:
    for number in numbers:
        row = {"id": 2 * number + 2}
        kafka.produce("changes", debezium_event("shop.products", row, row), **options)


def write(kafka: KafkaServer, redis: RedisServer, tally: Tally, count: int, first: int) -> None:
    for lane in range(STREAM_LANE):
        kafka.produce("writes", *tally.make(count, lane), partition=lane, timestamp=LONG_AGO_MS + first)
    for number, message in enumerate(tally.make(count, STREAM_LANE), first):
        redis.client.xadd(STREAM, {"write": message}, id=f"{LONG_AGO_MS + number}-0")


def _leave_records(source: Path, redis: RedisServer) -> None:
    def script(name: str, key: str, *arguments: object) -> None:
        redis.client.eval((source / f"client/scripts/{name}.lua").read_text(), 1, key, LEASE_HOLDER, *arguments)

    for key in ("leased", "revoked", "absent", "aged"):
        script("get", key, 3_600_000)
    script("fill", "absent", "", 3_600_000, "absent")
    script("fill", "aged", "old price", 1, "stale", "forever")


def _leave_dead_letters(worker: Worker, kafka: KafkaServer, database: Database) -> None:
    kafka.produce("writes", SALE, SALE_OF_NO_ROW, partition=0, timestamp=LONG_AGO_MS)
    kafka.produce("deletes", "{dropped", {"prefixes": ["page:"]}, timestamp=LONG_AGO_MS)
    kafka.consume(f"{GROUP}.dead-letters", at_least=2)
    wait_until(lambda: database.value("SELECT COUNT(*) FROM cachewarden_dead_letters"), "the refused write")
    worker.run("dead-letters", "drop", "0:0")


def _capture(source: Path, target: Path, kafka: KafkaServer, redis: RedisServer, database: Database) -> None:
    tally = Tally(database)
    create_products(database, 100, step=2)
    database.execute("CREATE TABLE stock (sku INT PRIMARY KEY, sold INT NOT NULL DEFAULT 0)")
    for topic in ("writes", "changes", "deletes", "renewed"):
        kafka.create_topic(topic, STREAM_LANE if topic == "writes" else 1, snapshot.KEPT_FOREVER)
    with Proxy(database.port) as link:
        settings = config(kafka, redis, tally, link.port)
        with closing(Worker(settings, binary=source / "build/cachewarden")) as worker:
            worker.start()
            write(kafka, redis, tally, FLUSHED, 0)
            tally.wait_exact()
            _leave_dead_letters(worker, kafka, database)
            letters = worker.run("dead-letters", "list", "--json").json_lines()
            redis.client.set("session:1", "a cold basket")
            wait_until(lambda: redis.client.object("idletime", "session:1") > 1, "the key to grow cold")
            worker.run("archive", "--prefix", "session:", "--idle", "1s")
            _leave_records(source, redis)
            kafka.produce("renewed", "first", "second", timestamp=LONG_AGO_MS)

            # The marker is saved from before the last deletes, as by a Redis that has gone back in time.
            change(kafka, range(MARKED), timestamp=LONG_AGO_MS)
            wait_until(lambda: marks(redis).get("changes:0") == MARKED, "the marker")
            markers = {key: value for key, value in snapshot.save_redis(redis).items() if ":marker:" in key}
            change(kafka, range(MARKED, COMMITTED), timestamp=LONG_AGO_MS)
            for topic in ("changes", "deletes", "renewed"):
                kafka.wait_committed("invalidate", topic)
            kafka.wait_committed("write-behind", "writes")
            wait_until(lambda: bloom(redis.client, "check", range(1, 200, 2)), "the filter to be trusted")

            link.cut()
            write(kafka, redis, tally, UNFLUSHED, FLUSHED)
            wait_in_wal(worker, 3 * (FLUSHED + UNFLUSHED) + 2)
            worker.kill()
            groups = [f"{GROUP}.{name}" for name in ("invalidate", "write-behind", "dead-letters")]
            snapshot.save(
                target,
                worker.wal_dir,
                kafka=snapshot.save_kafka(kafka, groups),
                redis=snapshot.save_redis(redis) | markers,
                tables=snapshot.save_tables(database),
                letters=letters,
            )


if __name__ == "__main__":
    with KafkaServer() as broker, RedisServer() as cache, SqlServer(flavor="mariadb") as server:
        _capture(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), broker, cache, server.database("shop"))
