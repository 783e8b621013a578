"""Groups, extremes and versioned deletes whose result is known, in whatever order their lanes are flushed."""

import random
from collections import Counter

from stack import wait_until
from stack.sql_client import Database
from support.write_oracle import Message, encode, group, write

_ORDERS_PER_ROW = 6  # of `ranges` and `posts`; so few that each write to them may be the one that counts


class Orders:
    """What MySQL should hold is worked out here, from the messages alone."""

    TABLES = ({"table": "order*"}, {"table": "ranges"}, {"table": "posts", "version_column": "version"})

    def __init__(self, database: Database, seed: int) -> None:
        self._database, self._random = database, random.Random(seed)
        self._made = 0
        self._landed: list[int] = []
        self._ranges: dict[int, list[int]] = {}
        self._posts: dict[int, dict[int, str]] = {}
        self.refused: Counter[bytes] = Counter()
        database.execute(
            "CREATE TABLE orders (id INT PRIMARY KEY)",
            "CREATE TABLE order_items (parent INT, line INT, PRIMARY KEY (parent, line),"
            " FOREIGN KEY (parent) REFERENCES orders (id))",
            "CREATE TABLE order_counts (lane INT PRIMARY KEY, n INT)",
            "CREATE TABLE ranges (id INT PRIMARY KEY, low INT, high INT)",
            "CREATE TABLE posts (id INT PRIMARY KEY, version INT)",
        )

    def make(self, lane: int) -> list[str]:
        """An order, which may be refused for its last write or sent twice. Other lanes change its range and post."""
        number, row = self._made, self._made // _ORDERS_PER_ROW
        self._made += 1
        value = self._random.randrange(1000) * _ORDERS_PER_ROW + number % _ORDERS_PER_ROW  # unique in its row
        op = self._random.choice(["upsert", "delete"])
        writes = [
            write("insert", "orders", {"id": number}),
            *(write("insert", "order_items", {"parent": number, "line": line}) for line in (1, 2)),
            write("upsert", "order_counts", {"lane": lane}, add={"n": 1}),
            write("upsert", "ranges", {"id": row}, min={"low": value}, max={"high": value}),
            write(op, "posts", {"id": row}, set={"version": value}),
        ]
        if self._random.random() < 0.1:
            message = encode(group(*writes, self._random.choice(_BAD_WRITES), id=number))
            self.refused[message.encode()] += 1
            return [message]
        self._landed.append(number)
        self._ranges.setdefault(row, []).append(value)
        self._posts.setdefault(row, {})[value] = op
        return [encode(group(*writes, id=number))] * self._random.choice([1, 1, 1, 2])

    def count_whole(self) -> int:
        """The orders so far. No reader may ever see a part of one."""
        orders, items, counted = self._database.query(
            "SELECT (SELECT COUNT(*) FROM orders), (SELECT COUNT(*) FROM order_items),"
            " (SELECT COALESCE(SUM(n), 0) FROM order_counts)"
        )[0]
        assert (items, counted) == (2 * orders, orders)
        return int(orders)

    def wait_exact(self, timeout: float) -> None:
        query = self._database.query

        def arrived() -> bool:
            letters = self._database.value("SELECT COUNT(*) FROM cachewarden_dead_letters")
            return bool(self.count_whole() >= len(self._landed) and letters >= self.refused.total())

        wait_until(arrived, f"{len(self._landed)} orders", timeout, interval=0.1)
        assert Counter(message for (message,) in query("SELECT message FROM cachewarden_dead_letters")) == self.refused
        assert query("SELECT id FROM orders ORDER BY id") == [(number,) for number in self._landed]
        ranges = [(row, min(values), max(values)) for row, values in self._ranges.items()]
        assert query("SELECT * FROM ranges ORDER BY id") == ranges
        posts = [(row, max(ops)) for row, ops in self._posts.items() if ops[max(ops)] == "upsert"]
        assert query("SELECT * FROM posts ORDER BY id") == posts


# The worker foresees the first, and only the server refuses the second.
_BAD_WRITES: list[Message] = [
    write("update", "order_counts", {"lane": -1}, add={"n": 1}),
    write("insert", "order_items", {"parent": -1, "line": 1}),
]
