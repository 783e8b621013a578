"""A shop whose foreign keys cascade, with SELECT as the oracle for its cache."""

import re
from typing import Any

from stack import Database

SCHEMA = [
    "CREATE TABLE brands (id INT PRIMARY KEY, name VARCHAR(20))",
    "CREATE TABLE products (id INT PRIMARY KEY, brand INT,"
    " FOREIGN KEY (brand) REFERENCES brands (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE users (id INT PRIMARY KEY)",
    "CREATE TABLE reviews (id BIGINT PRIMARY KEY, product INT, author INT,"
    " FOREIGN KEY (product) REFERENCES products (id) ON DELETE CASCADE ON UPDATE CASCADE,"
    " FOREIGN KEY (author) REFERENCES users (id) ON DELETE SET NULL ON UPDATE CASCADE)",
    "INSERT INTO brands SELECT seq, 'b' FROM seq_1_to_5",
    "INSERT INTO products SELECT seq, 1 + seq % 5 FROM seq_1_to_20",
    "INSERT INTO users SELECT seq FROM seq_1_to_7",
    "INSERT INTO reviews SELECT 9007199254740992 + seq, 1 + seq % 20, 1 + seq % 7 FROM seq_1_to_300",
]


class Entries:
    """The entries of one rule. Each holds the rows that give its name; "key field" names a hash's field."""

    def __init__(self, database: Database, table: str, *templates: str, **settings: Any) -> None:
        self.database, self.table, self.templates = database, table, templates
        fields = [template.split(" ") for template in templates if " " in template]
        self.rule = {
            "table": f"{database.name}.{table}",
            "keys": [template for template in templates if " " not in template],
            "hash_fields": [{"key": key, "field": field} for key, field in fields],
        } | settings

    def select(self) -> dict[str, str]:
        columns = [column[0] for column in self.database.query(f"SHOW COLUMNS FROM {self.table}")]
        entries: dict[str, str] = {}
        for values in self.database.query(f"SELECT * FROM {self.table} ORDER BY 1, 2"):
            row = {column: value for column, value in zip(columns, values, strict=True) if value is not None}
            for template in self.templates:
                if set(re.findall(r"{(\w+)", template)) <= set(row):
                    name = template.format(**row)
                    entries[name] = entries.get(name, "") + repr(values)
        return entries

    def fill(self, client: Any) -> None:
        self.filled = self.select()
        pipeline = client.pipeline(transaction=False)
        for name, value in self.filled.items():
            (pipeline.hset if " " in name else pipeline.set)(*name.split(" "), value)
        pipeline.execute()

    def cached(self, client: Any) -> set[str]:
        pipeline = client.pipeline(transaction=False)
        for name in self.filled:
            (pipeline.hexists if " " in name else pipeline.exists)(*name.split(" "))
        return {name for name, is_there in zip(self.filled, pipeline.execute(), strict=True) if is_there}

    def fresh(self) -> set[str]:
        """Those that were filled and are still right. Some must not be, or the test shows nothing."""
        fresh = {name for name, _ in self.filled.items() & self.select().items()}
        assert set() < fresh < set(self.filled)
        return fresh
