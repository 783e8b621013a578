"""Statements and databases on a running MySQL or MariaDB."""

import re
import secrets
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import pymysql

USER = "admin"
PASSWORD = "stack-secret"


class Sql:
    """A client with every privilege. Each thread keeps one autocommitting connection, renewed when it has broken."""

    def __init__(self, port: int, flavor: str, database: str | None = None) -> None:
        self.port = port
        self.flavor = flavor
        self._database = database
        self._connections: dict[int, pymysql.Connection[Any]] = {}

    def connect(self, **options: Any) -> "pymysql.Connection[Any]":
        """A new PyMySQL connection, which the caller closes."""
        defaults: dict[str, Any] = {"host": "127.0.0.1", "port": self.port, "user": USER, "password": PASSWORD}
        defaults |= {"database": self._database, "autocommit": True, "charset": "utf8mb4", "read_timeout": 120}
        return pymysql.connect(**(defaults | options))

    def _connection(self) -> "pymysql.Connection[Any]":
        thread = threading.get_ident()
        try:
            self._connections[thread].ping(reconnect=False)
        except (KeyError, pymysql.Error):
            self._connections[thread] = self.connect()
        return self._connections[thread]

    def query(self, statement: str, *arguments: object) -> list[tuple[Any, ...]]:
        """Runs one statement, with %s for each argument, and returns its rows."""
        with self._connection().cursor() as cursor:
            cursor.execute(statement, arguments or None)
            return list(cursor.fetchall())

    def query_dicts(self, statement: str, *arguments: object) -> list[dict[str, Any]]:
        with self._connection().cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(statement, arguments or None)
            return list(cursor.fetchall())

    def value(self, statement: str, *arguments: object) -> Any:
        """The first column of the first row, or None without a row."""
        rows = self.query(statement, *arguments)
        return rows[0][0] if rows else None

    def execute(self, *statements: str) -> None:
        for statement in statements:
            self.query(statement)

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._connection().cursor() as cursor:
            cursor.executemany(statement, list(rows))

    def sessions(self, **patterns: str) -> list[int]:
        """The ids of the other connections whose columns in the process list, such as `info`, match these expressions.

        MySQL can fail any query of information_schema.PROCESSLIST while some statement holds an emoji. SHOW doesn't.
        """
        connection: Any = self._connection()
        connection.encoding = "latin1"  # a statement can hold any bytes
        try:
            with connection.cursor(pymysql.cursors.DictCursor) as cursor:
                cursor.execute("SHOW FULL PROCESSLIST")
                rows = [{name.lower(): str(value) for name, value in row.items()} for row in cursor.fetchall()]
        finally:
            connection.encoding = "utf8"
        return [
            int(row["id"])
            for row in rows
            if int(row["id"]) != connection.thread_id()
            and all(re.fullmatch(pattern, row[name], re.DOTALL) for name, pattern in patterns.items())
        ]

    def database(self, name: str | None = None) -> "Database":
        """Creates a database, by default with a unique name."""
        name = name or f"shop_{secrets.token_hex(5)}"
        self.execute(f"CREATE DATABASE IF NOT EXISTS `{name}`")
        return Database(self, name)

    def disconnect(self) -> None:
        while self._connections:
            connection = self._connections.popitem()[1]
            if connection.open:
                connection.close()


class Database(Sql):
    """A client whose statements run in the database `name`."""

    def __init__(self, server: Sql, name: str) -> None:
        super().__init__(server.port, server.flavor, name)
        self.server = server
        self.name = name
        self.url = self.url_for()
        self._has_account = False

    def url_for(self, *, port: int | None = None, user: str = USER, password: str = PASSWORD) -> str:
        """Its URL through a proxy's port, or for another account."""
        return f"mysql://{user}:{password}@127.0.0.1:{port or self.port}/{self.name}"

    def account(self, password: str = PASSWORD) -> str:
        """Makes an account with no grants, which lasts as long as the database, and returns its name."""
        self.execute(f"CREATE USER u{self.name} IDENTIFIED BY '{password}'")
        self._has_account = True
        return f"u{self.name}"

    def drop(self) -> None:
        self.disconnect()
        if self._has_account:
            self.server.execute(f"DROP USER u{self.name}")
        self.server.execute(
            "SET lock_wait_timeout = 30, foreign_key_checks = 0",
            f"DROP DATABASE IF EXISTS `{self.name}`",
            "SET foreign_key_checks = 1",
        )
