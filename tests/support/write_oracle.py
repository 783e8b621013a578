"""Write messages: an oracle that runs each as its own transaction, and ways to put them through the worker."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import pymysql

from stack.sql_client import Database

Message = dict[str, Any]
_REFUSALS = {1048, 1062, 1118, 1264, 1265, 1292, 1364, 1366, 1406, 1451, 1452, 1644, 1690, 3140, 3819, 4025}


def encode(value: Any) -> str:
    """JSON in which a Decimal is a number with every digit, and bytes are {"hex": ...}."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{json.dumps(name)}:{encode(member)}" for name, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(encode, value)) + "]"
    if isinstance(value, bytes):
        return encode({"hex": value.hex()})
    return format(value, "f") if isinstance(value, Decimal) else json.dumps(value)


class Oracle:
    """Applies messages as docs/writes.md words it, with plain statements, and shares nothing with the worker."""

    def __init__(self, database: Database, version_columns: Mapping[str, str]) -> None:
        self._database = database
        self._version_columns = version_columns
        self._ids: set[str] = set()
        # Each versioned delete is a row of a table with the same column types, so the server does the comparing.
        for table, column in version_columns.items():
            database.execute(
                f"CREATE TABLE {_deletes_of(table)} AS SELECT {self._key_of(table)} FROM `{table}` LIMIT 0"
            )
            if database.query(f"SHOW COLUMNS FROM `{table}` WHERE Field = %s AND Type LIKE 'int%%'", column):
                # A delete's version needn't fit in its column.
                database.execute(f"ALTER TABLE {_deletes_of(table)} MODIFY `{column}` BIGINT")

    def _key_of(self, table: str) -> str:
        rows = self._database.query_dicts(f"SHOW KEYS FROM `{table}` WHERE Key_name = 'PRIMARY'")
        return ", ".join(f"`{name}`" for name in [*(row["Column_name"] for row in rows), self._version_columns[table]])

    def apply(self, messages: Iterable[Message]) -> list[int]:
        """Returns the indexes of the messages that are refused."""
        with self._database.connect(autocommit=False) as connection, connection.cursor() as cursor:
            refused = [index for index, message in enumerate(messages) if not self._apply_once(cursor, message)]
            connection.commit()
        return refused

    def _apply_once(self, cursor: Any, message: Message) -> bool:
        writes = message.get("writes", [message])
        rows = sorted((write["table"], [str(value) for value in write.get("key", {}).values()]) for write in writes)
        identity = repr((rows, message.get("id")))
        if "id" in message and identity in self._ids:
            return True
        cursor.execute("SAVEPOINT message")
        try:
            landed = all(self._run(cursor, write) for write in writes)
        except pymysql.MySQLError as error:
            if error.args[0] not in _REFUSALS:
                raise
            landed = False
        if landed:
            self._ids.add(identity)
        else:
            cursor.execute("ROLLBACK TO SAVEPOINT message")
        return landed

    def _was_deleted(self, cursor: Any, write: Message, where: str) -> bool:
        """Whether a delete of this version or a later one came first. Remembers the write if it is such a delete."""
        table, key = write["table"], write.get("key", {})
        column = self._version_columns.get(table, "")
        if column not in write.get("set", {}):
            return False
        values = [*key.values(), write["set"][column]]
        found = cursor.execute(f"SELECT 1 FROM {_deletes_of(table)} WHERE {where} AND `{column}` >= %s", values)
        if write["op"] == "delete":
            _insert(cursor, _deletes_of(table), dict(zip([*key, column], values, strict=True)))
        return bool(found)

    def _run(self, cursor: Any, write: Message) -> bool:
        op, table = write["op"], write["table"]
        key, values, steps, highs, lows = (write.get(member, {}) for member in ("key", "set", "add", "max", "min"))
        where = " AND ".join(f"`{column}` = %s" for column in key)
        was_deleted = self._was_deleted(cursor, write, where)
        if op != "insert":
            version = self._version_columns.get(table)
            stale = f"`{version}` >= %s" if version in values else "%s"
            cursor.execute(f"SELECT {stale} FROM `{table}` WHERE {where}", [values.get(version), *key.values()])
            row = cursor.fetchone()
            if row and row[0]:
                return True
            if op == "delete":
                cursor.execute(f"DELETE FROM `{table}` WHERE {where}", list(key.values()))
                return True
            if row:
                changes = [(column, "%s", [value]) for column, value in values.items()]
                changes += [(column, f"COALESCE(`{column}`, 0) + %s", [step]) for column, step in steps.items()]
                for extremes, comparison in ((highs, ">="), (lows, "<=")):
                    for column, value in extremes.items():
                        question = f"SELECT 1 FROM `{table}` WHERE {where} AND `{column}` {comparison} %s"
                        stays = cursor.execute(question, [*key.values(), value])
                        changes.append((column, f"`{column}`", []) if stays else (column, "%s", [value]))
                changes = changes or [(column, f"`{column}`", []) for column in key]
                assignments = ", ".join(f"`{column}` = {sql}" for column, sql, _ in changes)
                arguments = [argument for _, _, arguments in changes for argument in arguments]
                cursor.execute(f"UPDATE `{table}` SET {assignments} WHERE {where}", [*arguments, *key.values()])
                return True
        if was_deleted or op == "update":
            return was_deleted
        _insert(cursor, f"`{table}`", key | values | steps | highs | lows)
        return True


def _deletes_of(table: str) -> str:
    return f"`cachewarden_oracle_{table}`"


def _insert(cursor: Any, table: str, row: Mapping[str, Any]) -> None:
    names = ", ".join(f"`{column}`" for column in row)
    cursor.execute(f"INSERT INTO {table} ({names}) VALUES ({', '.join(['%s'] * len(row))})", list(row.values()))


def _comparable(value: Any) -> Any:
    """Times that the server chose differ from run to run."""
    is_now = isinstance(value, datetime) and abs((datetime.now() - value).total_seconds()) < 86400
    return "now" if is_now else value


def read_cells(database: Database) -> dict[tuple[str, int, str], Any]:
    """Of every table but the worker's own."""
    names = [name for (name,) in database.query("SHOW TABLES") if not name.startswith("cachewarden_")]
    return {
        (name, number, column): _comparable(value)
        for name in names
        for number, row in enumerate(database.query_dicts(f"SELECT * FROM {name} ORDER BY 1, 2"))
        for column, value in row.items()
    }


def write_config(database: Database, tables: Sequence[Any], kafka: Any = None, **settings: Any) -> dict[str, Any]:
    """With `kafka`, it reads a new topic of one partition. Without, it is only good for commands."""
    return {
        "kafka": kafka.settings() if kafka else {"brokers": "127.0.0.1:9092", "group": "unused"},
        "mysql": {"url": database.url},
        "write_behind": {
            "topics": [kafka.topic(partitions=1) if kafka else "unused"],
            "tables": [{"table": table} if isinstance(table, str) else table for table in tables],
            **settings,
        },
    }


def create_worker_tables(database: Database, setup_sql: str) -> None:
    """Runs the output of setup-sql, but for the grants, which would outlive the database."""
    script = "\n".join(line for line in setup_sql.splitlines() if not line.startswith(("--", "GRANT")))
    database.execute(*(statement for statement in (script + "\n").split(";\n") if statement.strip()))


def plant_dead_letters(database: Database, messages: Iterable[Message | str | bytes]) -> None:
    """Each one's position is its index. `dead-letters retry` then applies them in batches of a chosen size."""
    bodies = [encode(message) if isinstance(message, dict) else message for message in messages]
    raw = [body.encode() if isinstance(body, str) else body for body in bodies]
    database.execute_many(
        "INSERT INTO cachewarden_dead_letters "
        "(source, position, table_name, reason, failed_at, message_time_ms, message_size, message) "
        "VALUES (%s, %s, %s, %s, %s, %s, %s, %s)",
        [("kafka:planted:0", index, "", "planted", "2027-01-01", 0, len(body), body) for index, body in enumerate(raw)],
    )


def dead_letter_reasons(database: Database) -> dict[int, str]:
    """By position, in the order that they were stored."""
    rows = database.query("SELECT position, reason FROM cachewarden_dead_letters ORDER BY id")
    return {int(position): reason for position, reason in rows}


class BatchWriter:
    """Puts messages through the worker's own code in batches of a known size, with no Kafka in between."""

    def __init__(self, cachewarden: Any, database: Database, tables: Sequence[Any], **settings: Any) -> None:
        self.config = write_config(database, tables, **settings)
        self._cachewarden = cachewarden
        self._database = database
        create_worker_tables(database, cachewarden("setup-sql", config=self.config).stdout)

    def apply(self, messages: Iterable[Message | str | bytes], batch_size: int = 10000) -> dict[int, str]:
        """Returns the reason for each message that was refused, by its index."""
        self._database.execute("DELETE FROM cachewarden_dead_letters")
        plant_dead_letters(self._database, messages)
        arguments = ["dead-letters", "retry", "--half", "write-behind", "--force", "--batch-size", batch_size]
        result = self._cachewarden(*arguments, config=self.config, expect=None)
        reasons = dead_letter_reasons(self._database)
        assert result.returncode == bool(reasons) and "planted" not in reasons.values(), result.stderr
        return reasons


class WriteService:
    """A worker on a topic of its own."""

    def __init__(
        self, kafka: Any, new_worker: Any, database: Database, tables: Sequence[Any], url: str = "", **settings: Any
    ) -> None:
        self.config = write_config(database, tables, kafka, **settings)
        self.config["mysql"]["url"] = url or database.url
        self.worker = new_worker(self.config)
        self.topic = self.config["write_behind"]["topics"][0]
        self._kafka = kafka

    def send(self, *messages: Message | str | bytes) -> None:
        self._kafka.produce(self.topic, *(encode(item) if isinstance(item, dict) else item for item in messages))

    def apply(self, *messages: Message | str | bytes) -> None:
        done = self.worker.metric("writes_total")
        self.send(*messages)
        self.worker.wait_metric("writes_total", done + len(messages))


def write(op: str, table: str, key: Mapping[str, Any] | None = None, **members: Any) -> Message:
    return {"op": op, "table": table, **({"key": key} if key else {}), **members}


def group(*writes: Message, **members: Any) -> Message:
    return {"writes": list(writes), **members}
