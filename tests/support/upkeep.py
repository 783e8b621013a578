"""What the tests of Bloom filters, refresh, warm and audit share."""

from collections.abc import Iterable, Sequence
from typing import Any

from pymysql.constants import CLIENT

from stack import Database
from stack.paths import ROOT

SCRIPTS = {path.stem: path.read_text() for path in (ROOT / "client/scripts").glob("*.lua")}
PRODUCT_RULE = {
    "name": "products",
    "key": "product:{id}",
    "query": "SELECT id, featured, price AS value FROM products",
    "ttl": "1h",
}


def create_products(database: Database, count: int, step: int = 1) -> None:
    """Rows with the ids step, 2 * step and so on, each priced at its id."""
    digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))
    places = range(len(str(count - 1)))
    number = " + ".join(f"d{place}.n * {10**place}" for place in places)
    tables = ", ".join(f"({digits}) AS d{place}" for place in places)
    database.execute(
        "CREATE TABLE products (id BIGINT UNSIGNED PRIMARY KEY, price INT, featured BOOL NOT NULL DEFAULT 1)",
        f"INSERT INTO products (id, price) SELECT n * {step}, n * {step} "
        f"FROM (SELECT 1 + {number} AS n FROM {tables}) AS numbers WHERE n <= {count} ORDER BY n",
    )


def count_queries(database: Database, ids: Sequence[int]) -> int:
    """Reads each product with a query of its own, and returns how many SELECTs the server has counted."""
    with database.connect(client_flag=CLIENT.MULTI_STATEMENTS) as connection, connection.cursor() as cursor:

        def selects() -> int:
            cursor.execute("SHOW SESSION STATUS LIKE 'Com_select'")
            return int(cursor.fetchall()[0][1])

        before = selects()
        for first in range(0, len(ids), 200):
            batch = ids[first : first + 200]
            cursor.execute(";".join(f"SELECT price INTO @price FROM products WHERE id = {n}" for n in batch))
            while cursor.nextset():
                pass
        return selects() - before


def bloom(client: Any, action: str, values: Iterable[Any], name: str = "products") -> list[Any]:
    """For "check", returns the values that the filter calls absent."""
    values = list(values)
    absent = []
    for first in range(0, len(values), 1000):
        batch = values[first : first + 1000]
        answers = client.eval(SCRIPTS["bloom"], 1, f"cachewarden:bloom:{name}", action, *batch)
        if action == "check":
            absent += [value for value, maybe in zip(batch, answers, strict=True) if not maybe]
    return absent
