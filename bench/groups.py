"""Groups of writes that land whole: likes with their count, and orders with their items."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from bench.results import JAVA, MYSQL_ALONE, OURS, REFUSING, Runs
from bench.rig import Rig, Workload
from bench.write_data import HOT_ROWS, Table, WriteSet, require_rows, rising, zipf
from bench.writes import WriteBacklog
from stack import Database

_REFUSE_EVERY = 100
_USERS = 10_000_019  # a prime, so that no two messages get one user


class Groups(WriteSet):
    """Group `n` belongs to row `ids[n]`. With `refuse_every`, that share of the messages repeats an earlier group.

    Half of those repeat the group just before, as a double click does, and half repeat any.
    """

    def __init__(self, table: Table, ids: Sequence[int], _stamp: int, refuse_every: int = 0) -> None:
        generator = random.Random(5)
        self._sent = list(range(len(ids)))
        # None is near the end, so that each partition's last message leaves a row to wait for.
        repeats = range(refuse_every, len(ids) - 2 * refuse_every, refuse_every) if refuse_every else range(0)
        for at in repeats:
            self._sent[at] = self._sent[generator.choice([at - 1, generator.randrange(at)])]
        self._accepted = [(number, ids[number]) for at, number in enumerate(self._sent) if number == at]
        super().__init__(table, [ids[number] for number in self._sent], len(repeats))

    def _last_accepted(self, partitions: int) -> list[tuple[int, int]]:
        return list({id_ % partitions: (number, id_) for number, id_ in self._accepted}.values())


def _user(number: int) -> int:
    return number * 6_180_339 % _USERS


class Likes(Groups):
    _MESSAGE = (
        b'{"writes":[{"op":"update","table":"shop.posts","key":{"id":%d},"add":{"likes":1}},'
        b'{"op":"insert","table":"shop.likes","key":{"post_id":%d,"user_id":%d}}]}'
    )

    def entries(self) -> list[dict[str, str]]:
        return [{"table": "shop.posts"}, {"table": "shop.likes"}]

    def messages(self) -> Iterator[bytes]:
        return (self._MESSAGE % (post, post, _user(number)) for number, post in zip(self._sent, self.ids, strict=True))

    def jdbc_settings(self) -> dict[str, str]:
        return {
            "statement": "UPDATE posts SET likes=likes+? WHERE id=?;INSERT INTO likes VALUES (?,?);COMMIT",
            "columns": "likes,id,post_id,user_id",
            "commits": "each",
        }

    def unfinished_query(self, partitions: int) -> str:
        last = [f"(post_id = {post} AND user_id = {_user(number)})" for number, post in self._last_accepted(partitions)]
        return f"SELECT {len(last)} - COUNT(*) FROM likes WHERE {' OR '.join(last)}"

    def reset(self, shop: Database) -> None:
        shop.execute(
            "DROP TABLE IF EXISTS likes, posts",
            "CREATE TABLE posts (id BIGINT PRIMARY KEY, title VARCHAR(64) NOT NULL, likes BIGINT NOT NULL)",
            "CREATE TABLE likes (post_id BIGINT, user_id BIGINT, PRIMARY KEY (post_id, user_id))",
        )
        shop.execute_many("INSERT INTO posts VALUES (%s, %s, %s)", [(n, f"Post {n}", 0) for n in range(HOT_ROWS)])

    def verify(self, shop: Database) -> None:
        totals = Counter(post for _, post in self._accepted)
        require_rows(shop, "posts", "id, likes", ((post, totals[post]) for post in range(HOT_ROWS)))
        require_rows(shop, "likes", "post_id, user_id", ((post, _user(number)) for number, post in self._accepted))


def _order(id_: int) -> tuple[int, int, int]:
    return id_, _user(id_), 500 + id_ % 9973


def _items(id_: int) -> list[tuple[int, int, int, int]]:
    return [(id_, line, (id_ * 7919 + line) % 50_021, 1 + id_ % 3) for line in (1, 2)]


class Orders(Groups):
    _ORDER = b'{"op":"insert","table":"shop.orders","key":{"id":%d},"set":{"user_id":%d,"total":%d}}'
    _ITEM = b'{"op":"insert","table":"shop.order_items","key":{"order_id":%d,"line":%d},"set":{"sku":%d,"quantity":%d}}'

    def entries(self) -> list[dict[str, str]]:
        return [{"table": "shop.orders"}, {"table": "shop.order_items"}]

    def messages(self) -> Iterator[bytes]:
        for id_ in self.ids:
            first, second = _items(id_)
            yield b'{"writes":[%s,%s,%s]}' % (self._ORDER % _order(id_), self._ITEM % first, self._ITEM % second)

    def statements(self, connections: int, rows_each: int) -> list[list[bytes]]:
        def transactions(share: Sequence[int]) -> Iterator[bytes]:
            for at in range(0, len(share), rows_each // 2):
                ids = share[at : at + rows_each // 2]
                yield b"BEGIN"
                yield b"INSERT INTO orders VALUES " + b",".join(b"(%d,%d,%d)" % _order(id_) for id_ in ids)
                items = (b"(%d,%d,%d,%d)" % item for id_ in ids for item in _items(id_))
                yield b"INSERT INTO order_items VALUES " + b",".join(items)
                yield b"COMMIT"

        return [list(transactions(self.ids[first::connections])) for first in range(connections)]

    def unfinished_query(self, partitions: int) -> str:
        last = [str(id_) for _, id_ in self._last_accepted(partitions)]
        return f"SELECT {len(last)} - COUNT(*) FROM orders WHERE id IN ({','.join(last)})"

    def reset(self, shop: Database) -> None:
        shop.execute(
            "DROP TABLE IF EXISTS order_items, orders",
            "CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT NOT NULL, total INT NOT NULL)",
            "CREATE TABLE order_items (order_id BIGINT, line INT, sku BIGINT NOT NULL, quantity INT NOT NULL, "
            "PRIMARY KEY (order_id, line), FOREIGN KEY (order_id) REFERENCES orders (id))",
        )

    def verify(self, shop: Database) -> None:
        require_rows(shop, "orders", "id, user_id, total", (_order(id_) for _, id_ in self._accepted))
        items = (item for _, id_ in self._accepted for item in _items(id_))
        require_rows(shop, "order_items", "order_id, line, sku, quantity", items)


def _likes(rig: Rig) -> Runs:
    backlog = partial(WriteBacklog, rig, Table("posts", HOT_ROWS), zipf, kind=Likes)
    count = rig.scaled(300_000)
    java = partial(backlog(rig.scaled(10_000)).java, 1000)  # each of its messages waits for the disk
    if rig.wants(JAVA):
        java()  # warms up the JVM
    refusing = backlog(count, refuse_every=_REFUSE_EVERY)
    return rig.interleave({OURS: backlog(count).ours, REFUSING: refusing.ours, JAVA: java})


def _orders(rig: Rig) -> Runs:
    backlog = partial(WriteBacklog, rig, Table("orders", 0), rising, rig.scaled(200_000), Orders)
    clean, refusing = backlog(), backlog(refuse_every=_REFUSE_EVERY)
    return rig.interleave({OURS: clean.ours, REFUSING: refusing.ours, MYSQL_ALONE: clean.mysql_alone})


WORKLOADS = [
    Workload("likes", "Likes (groups of 2 writes)", "likes", _likes),
    Workload("orders", "Orders (groups of 3 rows)", "orders", _orders),
]
