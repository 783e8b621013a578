"""`make demo`: both halves on real servers. Every claim that it prints is checked first."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import yaml

from stack import Debezium, KafkaServer, Proxy, RedisServer, SqlServer, wait_until
from support import Worker
from support.binlog import wait_done

HERE = Path(__file__).parent
PAGES = [f"/product/{number}" for number in range(100)]
VIEWS = 100_000
VIEWS_IN_OUTAGE = 20_000


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def say(text: str) -> None:
    print(f"   {text}", flush=True)


def check(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"   FAILED: {claim}")
    say(f"ok: {claim}")


class Shop:
    """The servers, a worker, and an application that uses them. It begins without Kafka."""

    def __init__(self, running: ExitStack) -> None:
        self.running = running
        self.redis, server = RedisServer(), SqlServer()
        with ThreadPoolExecutor() as pool:
            list(pool.map(running.enter_context, [self.redis, server]))
        self.database = server.database("shop")
        self.database.execute(*filter(str.strip, (HERE / "schema.sql").read_text().split(";")))
        self.link_to_mysql = running.enter_context(Proxy(server.port))
        name = "MariaDB" if server.flavor == "mariadb" else "MySQL"
        say(f"{name} {server.value('SELECT VERSION()').split('-')[0]}")
        say(f"Redis {self.redis.client.info()['redis_version']}")
        self.worker = self.start_worker("binlog.yaml")

    def start_worker(self, name: str, **sections: object) -> Worker:
        config = yaml.safe_load((HERE / name).read_text()) | sections
        del config["http"]  # Worker picks a free port
        urls = {"REDIS_URL": self.redis.url, "MYSQL_URL": self.database.url_for(port=self.link_to_mysql.port)}
        say(f"cachewarden, configured by {os.path.relpath(HERE / name)}")
        return self.running.enter_context(closing(Worker(config, env={**urls, "WAL_DIR": "wal"}))).start()

    def switch_to_kafka(self) -> None:
        self.worker.stop()
        say("Kafka, and Debezium to publish the binlog there")
        self.kafka = self.running.enter_context(KafkaServer())
        for topic in ("cdc.shop.products", "cache.delete", "cache.write"):
            self.kafka.create_topic(topic, partitions=2)
        connectors = {"shop": {"topic.prefix": "cdc"}}
        self.running.enter_context(Debezium(kafka=self.kafka, database=self.database, connectors=connectors))
        self.worker = self.start_worker("cachewarden.yaml", kafka=self.kafka.settings())

    def stored_price(self) -> str:
        return str(self.database.value("SELECT price FROM products WHERE id = 42"))

    def cached_price(self) -> str | None:
        price: str | None = self.redis.client.get("product:42")
        return price

    def read_price(self) -> str:
        """Cache-aside: Redis first, and on a miss MySQL."""
        if (price := self.cached_price()) is None:
            price = self.stored_price()
            self.redis.client.set("product:42", price)
        return price

    def change_price(self, price: str) -> None:
        say(f"UPDATE products SET price = {price} WHERE id = 42")
        self.database.query("UPDATE products SET price = %s WHERE id = 42", price)

    def wait_for_eviction(self) -> float:
        started = time.monotonic()
        wait_until(lambda: self.cached_price() is None, "product:42 to leave Redis", interval=0.002)
        return time.monotonic() - started

    def view_pages(self, count: int) -> None:
        def view(page: str) -> tuple[str, object]:
            key = {"page": page, "day": "2027-01-01"}
            write = {"op": "upsert", "table": "shop.page_views", "key": key, "add": {"views": 1}}
            return f"shop.page_views:2027-01-01:{page}", write

        self.kafka.produce_keyed("cache.write", [view(page) for page in PAGES] * (count // len(PAGES)))

    def total_views(self) -> int:
        return int(self.database.value("SELECT COALESCE(SUM(views), 0) FROM page_views"))

    def write_statements(self) -> int:
        """By the server's own count, so the worker's checkpoints are included."""
        counters = self.database.query("SHOW GLOBAL STATUS WHERE Variable_name REGEXP '^Com_(insert|update|replace)'")
        return sum(int(value) for _, value in counters)

    def writes_in_wal(self) -> int:
        return len(self.worker.run("wal", "inspect", "--messages").stdout.splitlines())


def price_change(shop: Shop) -> None:
    heading("1. A price change evicts its key, straight from the binlog")
    check(shop.read_price() == shop.cached_price() == "4.50", "a reader has cached product:42 = 4.50")
    shop.change_price("5.00")
    say(f"ok: the key left Redis {shop.wait_for_eviction() * 1000:.0f} ms after the commit")
    check(shop.read_price() == "5.00", "the next reader gets 5.00")
    wait_done(shop.worker, shop.database)


def slow_reader(shop: Shop) -> None:
    heading("2. The second delete removes a slow reader's stale refill")
    stale = shop.stored_price()
    say(f"A slow reader gets {stale} from MySQL and stalls. Meanwhile another caches it.")
    shop.read_price()
    shop.change_price("6.00")
    shop.wait_for_eviction()
    say("ok: the first delete removed the key")
    shop.redis.client.set("product:42", stale)
    check(shop.read_price() == "5.00", "the slow reader wakes and caches 5.00, which is now wrong")
    say(f"ok: the second delete removed it {shop.wait_for_eviction():.1f} s later")
    check(shop.read_price() == "6.00", "the next reader gets 6.00")


def change_while_down(shop: Shop) -> None:
    heading("3. A change while the worker is dead is not missed")
    wait_done(shop.worker, shop.database)
    shop.read_price()
    say(f"kill -9 {shop.worker.pid} (the worker)")
    shop.worker.kill()
    shop.change_price("7.00")
    check(shop.cached_price() == "6.00", "Redis still has 6.00")
    shop.worker.start()
    shop.wait_for_eviction()
    check(shop.read_price() == "7.00", "the worker went on from its stored position, and the next reader gets 7.00")


def through_kafka(shop: Shop) -> None:
    heading("4. The same rule, fed by Debezium and Kafka")
    shop.switch_to_kafka()
    check(shop.read_price() == shop.cached_price() == "7.00", "a reader has cached product:42 = 7.00")
    shop.change_price("8.00")
    say(f"ok: the key left Redis {shop.wait_for_eviction() * 1000:.0f} ms after the commit")
    check(shop.read_price() == "8.00", "the next reader gets 8.00")


def page_views(shop: Shop) -> None:
    heading(f"5. {VIEWS:,} page views become a few statements")
    before, started = shop.write_statements(), time.monotonic()
    say(f'Producing {VIEWS:,} messages of {{"op": "upsert", ..., "add": {{"views": 1}}}} for {len(PAGES)} pages')
    shop.view_pages(VIEWS)
    wait_until(lambda: shop.total_views() >= VIEWS, "the views to reach MySQL")
    check(shop.total_views() == VIEWS, f"MySQL counts {VIEWS:,} views after {time.monotonic() - started:.1f} s")
    statements = shop.write_statements() - before
    check(statements < VIEWS / 50, f"it ran {statements} INSERT and UPDATE statements, checkpoints included")


def crash(shop: Shop) -> None:
    heading("6. kill -9, WAL replay, and an exact total")
    total = VIEWS + VIEWS_IN_OUTAGE
    say(f"The worker loses its link to MySQL, and {VIEWS_IN_OUTAGE:,} more views arrive.")
    shop.link_to_mysql.cut()
    shop.view_pages(VIEWS_IN_OUTAGE)
    wait_until(lambda: shop.writes_in_wal() >= total, "the views to reach the WAL", interval=0.5)
    say(f"kill -9 {shop.worker.pid} (the worker), and Kafka too")
    shop.worker.kill()
    shop.kafka.kill()
    check(shop.total_views() == VIEWS, f"MySQL still counts {VIEWS:,}")
    shop.link_to_mysql.restore()
    say("cachewarden wal replay")
    shop.worker.run("wal", "replay")
    check(shop.total_views() == total, f"MySQL counts {total:,}, from the WAL alone")
    say("Kafka and the worker come back. Kafka still has those views, and doesn't know that they are done.")
    shop.kafka.start()
    shop.worker.start()
    shop.view_pages(len(PAGES))
    shop.kafka.wait_committed("write-behind", "cache.write")
    total += len(PAGES)
    check(shop.total_views() == total, f"after {len(PAGES)} new views MySQL counts {total:,}: none lost, none twice")


def main() -> None:
    started = time.monotonic()
    heading("Starting real servers on loopback")
    with ExitStack() as running:
        shop = Shop(running)
        for scene in (price_change, slow_reader, change_while_down, through_kafka, page_views, crash):
            scene(shop)
    heading(f"Every check passed, in {time.monotonic() - started:.0f} s. The servers are stopped.")


if __name__ == "__main__":
    main()
