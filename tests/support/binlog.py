"""A small shop whose cache is kept from the binlog."""

from collections.abc import Iterable
from typing import Any

from stack import Database, redis_settings, wait_until
from support.invalidation import fill, product_keys, wait_gone
from support.worker import Worker


def reader_account(database: Database) -> str:
    """A user with only the grants that reading the binlog needs."""
    user = database.account()
    database.execute(
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'",
        f"GRANT SELECT ON {database.name}.* TO '{user}'",
    )
    return user


def binlog_end(database: Any) -> tuple[int, int]:
    name, size = database.query("SHOW BINARY LOGS")[-1][:2]
    return int(name.rpartition(".")[2]), int(size)


def wait_done(worker: Worker, database: Any, timeout: float = 60) -> None:
    """Waits until all that is logged by now has had both of its deletes."""
    end = binlog_end(database)

    def is_done() -> bool:
        binlog = worker.status()["invalidate"]["binlog"]
        return bool((binlog.get("file", 0), binlog.get("position", 0)) >= end)

    wait_until(is_done, f"the binlog to be done up to {end}", timeout, interval=0.05)


def binlog_config(
    database: Database, redis: Any, rules: list[Any], url: str | None = None, **invalidate: Any
) -> dict[str, Any]:
    """`redis` is a server, a topology, or the section itself."""
    defaults = {"binlog": True, "start_from": "latest", "second_delete_after": "100ms", "rules": rules}
    return {
        "redis": redis if isinstance(redis, dict) else redis_settings(redis),
        "mysql": {"url": url or database.url_for()},
        "invalidate": defaults | invalidate,
    }


class BinlogShop:
    """The table `products`, with the key product:{id} for each row."""

    def __init__(self, database: Database, rows: int = 100) -> None:
        self.database = database
        self.rules = [{"table": f"{database.name}.products", "keys": ["product:{id}"]}]
        database.execute("CREATE TABLE products (id INT PRIMARY KEY, price INT NOT NULL, slug VARCHAR(40))")
        database.execute_many("INSERT INTO products VALUES (%s, 0, %s)", [(n, f"s{n}") for n in range(rows)])

    def config(self, redis: Any, **options: Any) -> dict[str, Any]:
        return binlog_config(self.database, redis, options.pop("rules", self.rules), **options)

    def change(self, ids: Iterable[int]) -> None:
        """One transaction for each."""
        self.database.execute(*(f"UPDATE products SET price = price + 1 WHERE id = {number}" for number in ids))

    def expect_deletes(self, client: Any, ids: Iterable[int]) -> None:
        """Caches the rows, changes them, and waits for their keys to go."""
        ids = list(ids)
        fill(client, product_keys(ids))
        self.change(ids)
        wait_gone(client, product_keys(ids))
