"""Row changes as each binlog reader publishes them.

`table` is "database.table". Give `after` for an insert, `before` for a delete, and both for an update.
"""

import time
from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]


def _operation(before: Row | None, after: Row | None) -> str:
    return "insert" if before is None else "delete" if after is None else "update"


def _changed(before: Row, after: Row) -> dict[str, Any]:
    return {column: value for column, value in before.items() if after.get(column) != value}


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def debezium_event(
    table: str, before: Row | None = None, after: Row | None = None, *, schema: bool = False, **source: Any
) -> dict[str, Any]:
    """With `schema`, integers are described as int64 and the rest as strings. `source` overrides the source block."""
    database, name = table.split(".")
    now = _now_ms()
    origin = {"version": "3.7.1.Final", "connector": "mysql", "name": "cdc", "ts_ms": now, "snapshot": "false"}
    origin |= {"db": database, "table": name, "server_id": 0, "gtid": None, "file": "binlog.000001", "pos": 4, "row": 0}
    operation = {"insert": "c", "update": "u", "delete": "d"}[_operation(before, after)]
    payload = {"before": before, "after": after, "source": origin | source, "op": operation, "ts_ms": now}
    if not schema:
        return payload
    columns = [
        {"type": "int64" if isinstance(value, int) else "string", "optional": True, "field": column}
        for column, value in (after or before or {}).items()
    ]
    row = {"type": "struct", "fields": columns, "optional": True, "name": f"cdc.{table}.Value"}
    fields = [row | {"field": "before"}, row | {"field": "after"}, {"type": "string", "optional": False, "field": "op"}]
    envelope = {"type": "struct", "fields": fields, "optional": False, "name": f"cdc.{table}.Envelope"}
    return {"schema": envelope, "payload": payload}


def canal_event(
    table: str, before: Row | None = None, after: Row | None = None, *, types: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Integers are typed bigint and the rest varchar, unless `types` says otherwise."""

    def as_text(row: Row) -> list[dict[str, str | None]]:
        return [{column: None if value is None else str(value) for column, value in row.items()}]

    database, name = table.split(".")
    row = after or before or {}
    guessed = {column: "bigint" if isinstance(value, int) else "varchar(255)" for column, value in row.items()}
    return {
        "data": as_text(row),
        "database": database,
        "es": _now_ms(),
        "id": 1,
        "isDdl": False,
        "mysqlType": guessed | dict(types or {}),
        "old": as_text(_changed(before, after)) if before and after else None,
        "pkNames": list(row)[:1],
        "sql": "",
        "table": name,
        "ts": _now_ms(),
        "type": _operation(before, after).upper(),
    }


def maxwell_event(table: str, before: Row | None = None, after: Row | None = None) -> dict[str, Any]:
    database, name = table.split(".")
    event = {"database": database, "table": name, "type": _operation(before, after), "ts": _now_ms() // 1000}
    event |= {"xid": 1, "commit": True, "data": after or before}
    return event | ({"old": _changed(before, after)} if before and after else {})
