"""A shop whose product pages join four tables."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stack import Database
from support.binlog import binlog_config


def page_keys(ids: Iterable[int]) -> list[str]:
    return [f"detail::{number}" for number in ids]


@contextmanager
def locked(database: Database, table: str) -> Iterator[None]:
    with database.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLES {table} WRITE")
        yield


class JoinedShop:
    """Product n has the brand n % brands, and the SKU 1000 + n, which has a price."""

    def __init__(self, database: Database, products: int = 20, brands: int = 4) -> None:
        self.database = database
        database.execute(
            "CREATE TABLE brands (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL DEFAULT '')",
            "CREATE TABLE products (id INT PRIMARY KEY, brand_id INT NOT NULL, category_id INT NOT NULL DEFAULT 0, "
            "title VARCHAR(40) NOT NULL DEFAULT '', KEY (brand_id), KEY (category_id))",
            "CREATE TABLE skus (id INT PRIMARY KEY, product_id INT NOT NULL, KEY (product_id))",
            "CREATE TABLE sku_prices (sku_id INT PRIMARY KEY, price INT NOT NULL DEFAULT 0)",
        )
        database.execute_many("INSERT INTO brands (id) VALUES (%s)", [(n,) for n in range(brands)])
        database.execute_many(
            "INSERT INTO products (id, brand_id) VALUES (%s, %s)", [(n, n % brands) for n in range(products)]
        )
        database.execute(
            "INSERT INTO skus SELECT 1000 + id, id FROM products", "INSERT INTO sku_prices (sku_id) SELECT id FROM skus"
        )
        self.rules: list[dict[str, Any]] = [
            self.rule("products", keys=["detail::{id}"]),
            self.rule("skus", keys=["detail::{product_id}"]),
            self.rule("sku_prices", "SELECT product_id FROM skus WHERE id = {sku_id}", keys=["detail::{product_id}"]),
            self.rule(
                "brands", "SELECT id AS product_id FROM products WHERE brand_id = {id}", keys=["detail::{product_id}"]
            ),
        ]

    def rule(self, table: str, lookup: str | None = None, **settings: Any) -> dict[str, Any]:
        rule = {"name": table, "table": f"{self.database.name}.{table}"} | settings
        return rule | ({"lookup": lookup} if lookup else {})

    def config(self, redis: Any, **options: Any) -> dict[str, Any]:
        return binlog_config(self.database, redis, options.pop("rules", self.rules), **options)

    def change_prices(self, products: Iterable[int]) -> None:
        """One transaction for each."""
        self.database.execute(*(f"UPDATE sku_prices SET price = price + 1 WHERE sku_id = {1000 + n}" for n in products))
