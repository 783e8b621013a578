"""Random changes to four joined tables under a seeded mix of faults, with readers that know nothing of the worker.

At the end, every cached page and list is compared with its SELECT.
"""

import itertools
import random
from collections import defaultdict
from contextlib import suppress

import pytest

from stack import Debezium, RedisCluster, RedisSentinel, RedisServer, SqlServer, quickest_flavor
from support import wait_until
from support.binlog_faults import purge
from support.cache_aside import CacheAside
from support.cache_faults import OPTIONS, BinlogFeed, Faults, connector
from support.invalidation import Shop, fill, present
from support.joined_shop import JoinedShop, locked
from support.prefixes import page
from support.slow_commits import set_semi_sync
from support.torture import torture_faults, torture_seconds, torture_seed

TABLES = ["brands", "products", "skus", "sku_prices"]
JOIN = """SELECT p.id, p.category_id, p.title, b.name, s.id, r.price FROM products p
          LEFT JOIN brands b ON b.id = p.brand_id LEFT JOIN skus s ON s.product_id = p.id
          LEFT JOIN sku_prices r ON r.sku_id = s.id WHERE {} ORDER BY p.id, s.id"""
CASCADES = [
    "ALTER TABLE products ADD FOREIGN KEY (brand_id) REFERENCES brands (id) ON DELETE CASCADE ON UPDATE CASCADE",
    "ALTER TABLE skus ADD FOREIGN KEY (product_id) REFERENCES products (id) ON DELETE CASCADE ON UPDATE CASCADE",
    "ALTER TABLE sku_prices ADD FOREIGN KEY (sku_id) REFERENCES skus (id) ON DELETE CASCADE ON UPDATE CASCADE",
]
KEYS_OF_NO_RULE = [f"{name}{n}" for name in ("cart::", "detail::views:", "list::all:") for n in range(50)]

# The rows fall into groups that share no entry. Each group changes for a moment and never again, so that no later
# change hides a lost delete. These are the last digits of a group's ids; the last of each has no row at first.
BRANDS, CATEGORIES, PRODUCTS, SKUS = range(3), range(3), range(5), range(7)
LIST_PAGES, ROWS_PER_PAGE = range(3), 2
UNTOUCHED_EVERY = 10
CHANGES = [
    "INSERT IGNORE INTO brands VALUES ({brand}, '{new}')",
    "UPDATE brands SET name = '{new}' WHERE id = {brand}",
    "UPDATE IGNORE brands SET id = {other_brand} WHERE id = {brand}",
    "DELETE FROM brands WHERE id = {brand}",
    "INSERT IGNORE INTO products VALUES ({product}, {brand}, {category}, '{new}')",
    "UPDATE products SET title = '{new}' WHERE id = {product}",
    "UPDATE IGNORE products SET brand_id = {brand} WHERE id = {product}",
    "UPDATE products SET category_id = {category} WHERE id = {product}",
    "UPDATE IGNORE products SET id = {other_product} WHERE id = {product}",
    "DELETE FROM products WHERE id = {product}",
    "INSERT IGNORE INTO skus VALUES ({sku}, {product})",
    "UPDATE IGNORE skus SET product_id = {product} WHERE id = {sku}",
    "UPDATE IGNORE skus SET product_id = {other_product} WHERE product_id = {product}",
    "DELETE FROM skus WHERE id = {sku}",
    "INSERT IGNORE INTO sku_prices VALUES ({sku}, {new})",
    "UPDATE sku_prices SET price = {new} WHERE sku_id = {sku}",
    "UPDATE sku_prices SET price = {new} WHERE sku_id IN ({sku}, {other_sku})",
    "UPDATE IGNORE sku_prices SET sku_id = {other_sku} WHERE sku_id = {sku}",
    "DELETE FROM sku_prices WHERE sku_id = {sku}",
]


def rules_of(shop):
    page_and_lists = {"keys": ["detail::{product_id}"], "prefixes": ["list::[{category_id}, "]}
    of_sku = "SELECT product_id, category_id FROM skus s JOIN products p ON p.id = product_id WHERE s.id = {sku_id}"
    of_brand = "SELECT id AS product_id, category_id FROM products WHERE brand_id = {id}"
    return [
        shop.rule("products", **page_and_lists | {"keys": ["detail::{id}"]}),
        shop.rule("skus", "SELECT category_id FROM products WHERE id = {product_id}", **page_and_lists),
        shop.rule("sku_prices", of_sku, **page_and_lists),
        shop.rule("brands", of_brand, **page_and_lists),
    ]


def ids(groups, digits):
    return [10 * group + digit for group in groups for digit in digits]


def stock(database, groups):
    """Fills the tables, and returns the rules."""
    rules = rules_of(JoinedShop(database, products=0, brands=0))
    database.execute_many("INSERT INTO brands VALUES (%s, 'first')", [(n,) for n in ids(groups, BRANDS[:-1])])
    database.execute_many(
        "INSERT INTO products VALUES (%s, %s, %s, %s)",
        [(n, n - n % 10 + n % 2, n - n % 10 + n % 10 // 2, "first") for n in ids(groups, PRODUCTS[:-1])],
    )
    database.execute_many(
        "INSERT INTO skus VALUES (%s, %s)", [(n, n - n % 10 + n % 10 % 4) for n in ids(groups, SKUS[:-1])]
    )
    database.execute("INSERT INTO sku_prices SELECT id, 0 FROM skus")
    return rules


class JoinedSite(CacheAside):
    """`rows` and `changed` count groups. A missing product and an empty list are cached too."""

    def __init__(self, database, connect, seed, groups):
        super().__init__(lambda _: None, database, database, connect, seed, groups)
        self._chance, self._values = random.Random(seed), itertools.count(1)

    def _statement(self, group):
        kinds = {"brand": BRANDS, "category": CATEGORIES, "product": PRODUCTS, "sku": SKUS}
        values = {
            side + kind: 10 * group + self._chance.choice(digits)
            for kind, digits in kinds.items()
            for side in ("", "other_")
        }
        return self._chance.choice(CHANGES).format(new=next(self._values), **values)

    def _change_next(self):
        self.changed += 1
        for group in (self.changed - 1, self.changed - 1 - self._chance.randrange(30)):
            if group > 0 and group % UNTOUCHED_EVERY:
                statements = [self._statement(group) for _ in range(self._chance.choice([1, 1, 2, 4]))]
                self._primary.execute("BEGIN", *statements, "COMMIT")

    def _choose_entry(self, chance):
        group = min(max(self.changed + chance.randint(-60, 2), 0), self.rows - 1)
        group += group % UNTOUCHED_EVERY == 0  # a refill would hide a needless delete
        if chance.random() < 0.5:
            product = 10 * group + chance.choice(PRODUCTS)
            return f"detail::{product}", lambda: repr(self._source.query(JOIN.format(f"p.id = {product}")))
        category, number = 10 * group + chance.choice(CATEGORIES), chance.choice(LIST_PAGES)
        limit = f" LIMIT {number * ROWS_PER_PAGE}, {ROWS_PER_PAGE}"
        return page(category, number), lambda: repr(
            self._source.query(JOIN.format(f"category_id = {category}") + limit)
        )

    def select_all(self, groups=None):
        groups = groups or range(self.rows)
        products, categories = defaultdict(list), defaultdict(list)
        for row in self._primary.query(JOIN.format("TRUE")):
            products[row[0]].append(row)
            categories[row[1]].append(row)
        return {f"detail::{product}": repr(products[product]) for product in ids(groups, PRODUCTS)} | {
            page(category, number): repr(categories[category][number * ROWS_PER_PAGE :][:ROWS_PER_PAGE])
            for category in ids(groups, CATEGORIES)
            for number in LIST_PAGES
        }


class JoinFaults(Faults):
    def kill(self):
        """The one that has made more lookups."""
        worker = max(self.workers, key=lambda worker: worker.wait_healthy().metric("invalidate_lookups_total"))
        worker.kill()
        worker.start(wait=False)

    def failover(self):
        """Sentinel may go back to the old primary, and an empty one would hide every stale key."""
        for node in self.cache.nodes:
            node.client.save()
        super().failover()

    def cut_mysql(self):
        """Only for the workers."""
        self.feed.link.cut()
        self.pause(2, 3)
        self.feed.link.restore()

    def lock(self):
        """The workers are kept behind, so that they have lookups to make."""
        for worker in self.workers:
            worker.freeze()
        self.pause(0.3, 0.6)
        database = self.feed.primary.database("shop")
        with locked(database, self.chance.choice(["products", "skus"])):
            for worker in self.workers:
                worker.thaw()
            self.pause(2.5, 3)

    def stall(self):
        for _ in range(2):
            set_semi_sync(self.feed.primary, 600_000)
            self.pause(1.2, 2)
            set_semi_sync(self.feed.primary, None)
            self.pause(0.1, 0.2)

    def tracking(self):
        self.any_primary().client.client_kill_filter(_type="pubsub")

    def reload(self):
        """Every rule gets another index."""
        for worker in self.workers:
            section = worker.wait_healthy().config["invalidate"]
            worker.reload(worker.config | {"invalidate": section | {"rules": section["rules"][::-1]}})


class DebeziumFeed:
    """Each table has a topic, so a change can be read before an earlier one of another table."""

    def __init__(self, primary, link, start, kafka):
        self.primary, self.link, self.kafka = primary, link, kafka
        self.database = primary.database("shop")
        debezium = start(Debezium, kafka=kafka, database=self.database, connectors={"cdc": Debezium.SCHEMALESS})
        self.topics = [kafka.create_topic(debezium.topic(table), 2) for table in TABLES]

    def config(self, cache, **options):
        url = self.database.url_for(port=self.link.port)
        return Shop(self.kafka).config(cache, change_topics=self.topics, **options) | {"mysql": {"url": url}}

    def wait_done(self, workers):
        self.database.execute("INSERT INTO brands VALUES (-1, 'the end')")
        wait_until(
            lambda: any(b"the end" in (m.value() or b"") for m in self.kafka.consume(self.topics[0])), "Debezium"
        )
        for topic in self.topics:
            self.kafka.wait_committed("invalidate", topic)


@pytest.fixture
def torture(request, start, proxy, start_worker):
    def run(kind, names, seed, seconds=0, source="binlog"):
        groups = range(25 * (seconds + 8 * len(names)))
        has_cascades = source == "cascades"
        primary = start(SqlServer, flavor="mariadb" if has_cascades else quickest_flavor())
        database = primary.database("shop")
        request.addfinalizer(database.disconnect)
        rules = stock(database, groups)
        database.execute(*CASCADES * has_cascades)
        purge(primary)  # or reading the INSERTs again would delete every key
        if source == "debezium":
            feed = DebeziumFeed(primary, proxy(primary.port), start, request.getfixturevalue("kafka"))
        else:
            feed = BinlogFeed(primary, proxy(primary.port), start)
        cache = start(kind, **OPTIONS[kind])
        config = feed.config(cache, rules=rules, second_delete_after="1s")
        config["redis"]["timeout"] = "1s"

        site = JoinedSite(database, connector(cache), seed, len(groups))
        with connector(cache)() as client:
            pipeline = client.pipeline(transaction=False)
            for key, value in (first := site.select_all()).items():
                pipeline.set(key, value)
            pipeline.execute()
            fill(client, KEYS_OF_NO_RULE)
        faults = JoinFaults(feed, cache, [start_worker(config) for _ in range(2)], random.Random(seed))
        with site:
            faults.apply(names, seconds)

        feed.wait_done(faults.workers)
        with suppress(AssertionError):  # a redo holds back no commit, so it may still be running
            wait_until(lambda: not site.stale_keys(), "the cache to agree", timeout=30, interval=0.5)
        assert site.stale_keys() == []
        assert len(first.items() - site.select_all().items()) > 20
        assert site.fills > 5
        untouched = site.select_all(groups[::UNTOUCHED_EVERY])
        if has_cascades:  # their passes can spare only the keys that name a row
            untouched = [key for key, value in untouched.items() if key.startswith("detail") and value != "[]"]
        if "reshard" in names and any("slots have moved while no worker" in worker.log for worker in faults.workers):
            untouched = []  # that calls for a sweep
        unrelated = [*KEYS_OF_NO_RULE, *untouched]
        with connector(cache)() as client:
            assert set(unrelated) - set(present(client, unrelated)) == set()

    return run


def test_no_page_or_list_is_stale_after_a_few_faults(torture):
    torture(RedisServer, ["kill", "tracking", "reload"], seed=1)


RUNS = {
    "binlog-standalone": (
        "binlog",
        RedisServer,
        ["kill", "snapshot", "cut_mysql", "lock", "stall", "tracking", "reload"],
    ),
    "binlog-sentinel": ("binlog", RedisSentinel, ["failover", "kill", "stop", "lock"]),
    "binlog-cluster": ("binlog", RedisCluster, ["failover", "reshard", "kill", "tracking"]),
    "debezium-standalone": ("debezium", RedisServer, ["kill", "snapshot", "cut_mysql", "lock", "stall", "reload"]),
    "debezium-sentinel": ("debezium", RedisSentinel, ["failover", "stop", "tracking"]),
    "debezium-cluster": ("debezium", RedisCluster, ["failover", "reshard", "kill"]),
    "cascades": ("cascades", RedisServer, ["kill", "snapshot", "cut_mysql", "stall", "reload"]),
}


@pytest.mark.soak
@pytest.mark.timeout(0)
@pytest.mark.parametrize(("source", "kind", "names"), RUNS.values(), ids=list(RUNS))
def test_torture_joined_pages_and_lists(torture, source, kind, names):
    torture(kind, torture_faults(names), torture_seed(), torture_seconds(10), source)
