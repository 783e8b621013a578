"""Updates of shop.products as each producer publishes them. Each names one key, product:<id>."""

import json
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

ID = "@ID@"
_NUMERIC_ID = "@NUMERIC_ID@"
RULE = {"table": "shop.products", "keys": ["product:{id}"], "columns": {"id": "bigint"}}

# name: MySQL type, JDBC type, Kafka Connect type, value
_Columns = dict[str, tuple[str, int, str, object]]
_PRODUCT: _Columns = {
    "id": ("bigint", -5, "int64", _NUMERIC_ID),
    "sku": ("varchar(32)", 12, "string", f"SKU-{ID}"),
    "name": ("varchar(255)", 12, "string", f"Green tea {ID}"),
    "slug": ("varchar(255)", 12, "string", f"green-tea-{ID}"),
    "category_id": ("int", 4, "int32", 17),
    "brand_id": ("int", 4, "int32", 204),
    "price": ("int", 4, "int32", 1299),
    "currency": ("char(3)", 1, "string", "EUR"),
    "stock": ("int", 4, "int32", 48),
    "status": ("varchar(16)", 12, "string", "active"),
    "weight": ("int", 4, "int32", 250),
    "updated_at": ("bigint", -5, "int64", 1767225600000),
}
_WIDE: _Columns = _PRODUCT | {
    f"attribute_{number}": ("varchar(32)", 12, "string", f"value {number}") for number in range(200 - len(_PRODUCT))
}
_NOW_MS = time.time_ns() // 1_000_000
_OLD = {"price": 1399}

_DEFINITIONS = ", ".join(f"{name} {column[0]} NOT NULL" for name, column in _PRODUCT.items())
CREATE_TABLE = f"CREATE TABLE products ({_DEFINITIONS}, PRIMARY KEY (id))"
INSERT_ROW = f"INSERT INTO products VALUES ({', '.join(['%s'] * len(_PRODUCT))})"


def row_values(id_: int) -> list[object]:
    _, *others = _row(_PRODUCT).values()
    return [id_, *(value.replace(ID, str(id_)) if isinstance(value, str) else value for value in others)]


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":")).replace(f'"{_NUMERIC_ID}"', ID)


def _row(columns: _Columns) -> dict[str, object]:
    return {name: column[3] for name, column in columns.items()}


def _debezium(columns: _Columns) -> dict[str, Any]:
    source = {"version": "3.7.1.Final", "connector": "mysql", "name": "cdc", "ts_ms": _NOW_MS, "snapshot": "false"}
    source |= {"db": "shop", "sequence": None, "table": "products", "server_id": 1, "gtid": None}
    source |= {"file": "binlog.000042", "pos": 73104, "row": 0, "thread": 12, "query": None}
    row = _row(columns)
    return {"before": row | _OLD, "after": row, "source": source, "transaction": None, "op": "u", "ts_ms": _NOW_MS}


def connect_struct(name: str, types: dict[str, str], **more: object) -> dict[str, Any]:
    fields = [{"type": type_, "optional": field != "id", "field": field} for field, type_ in types.items()]
    return {"type": "struct", "fields": fields, "optional": True, "name": name, **more}


def _with_schema(payload: dict[str, Any]) -> dict[str, Any]:
    row = {name: column[2] for name, column in _PRODUCT.items()}
    source = {name: "int64" if isinstance(value, int) else "string" for name, value in payload["source"].items()}
    block = {"id": "string", "total_order": "int64", "data_collection_order": "int64"}
    envelope = connect_struct("cdc.shop.products.Envelope", {"op": "string", "ts_ms": "int64"}, version=2)
    envelope["fields"][:0] = [
        connect_struct("cdc.shop.products.Value", row, field="before"),
        connect_struct("cdc.shop.products.Value", row, field="after"),
        connect_struct("io.debezium.connector.mysql.Source", source, field="source"),
        connect_struct("event.block", block, field="transaction"),
    ]
    return {"schema": envelope, "payload": payload}


def _canal(rows: object, old: object) -> dict[str, Any]:
    event = {"data": rows, "database": "shop", "es": _NOW_MS, "id": 1, "isDdl": False}
    event |= {"mysqlType": {name: column[0] for name, column in _PRODUCT.items()}, "old": old, "pkNames": ["id"]}
    event |= {"sql": "", "sqlType": {name: column[1] for name, column in _PRODUCT.items()}}
    return event | {"table": "products", "ts": _NOW_MS, "type": "UPDATE"}


_CANAL_ROW = {name: str(value) for name, value in _row(_PRODUCT).items()} | {"id": ID}
_CANAL_OLD = {name: str(value) for name, value in _OLD.items()}
_MAXWELL = {"database": "shop", "table": "products", "type": "update", "ts": _NOW_MS // 1000, "xid": 8841}
_MAXWELL |= {"commit": True, "data": _row(_PRODUCT), "old": _OLD}
DEBEZIUM_TEMPLATE = _text(_debezium(_PRODUCT))


@dataclass(frozen=True)
class Format:
    """`render` makes the message for `rows` ids."""

    render: Callable[[Sequence[int]], bytes]
    rows: int = 1
    topics_setting: str = "change_topics"
    rules: Sequence[object] = (RULE,)


def _filler(template: str) -> Callable[[Sequence[int]], bytes]:
    parts = template.encode().split(ID.encode())
    return lambda ids: (b"%d" % ids[0]).join(parts)


def canal_batches(rows: int) -> Format:
    head, tail = _text(_canal([ID], [_CANAL_OLD] * rows)).encode().split(f'"{ID}"'.encode())
    row = _filler(_text(_CANAL_ROW))
    return Format(lambda ids: head + b",".join(row([id_]) for id_ in ids) + tail, rows)


def varied(table: str, generator: random.Random) -> Callable[[Sequence[int]], bytes]:
    """A Debezium event with values of its own, so that a batch of such events compresses no better than real ones."""
    event, name = _debezium(_PRODUCT), generator.randbytes(8).hex()
    values: dict[str, object] = {"name": f"Tea {name}", "slug": f"tea-{name}"}
    values |= {column: generator.randrange(5000) for column in ("category_id", "brand_id", "price", "stock", "weight")}
    now_ms = _NOW_MS - generator.randrange(1000)
    event["before"] |= values | {"price": generator.randrange(5000), "updated_at": now_ms - generator.randrange(10**9)}
    event["after"] |= values | {"updated_at": now_ms}
    event["source"] |= {"table": table, "pos": generator.randrange(10**9), "ts_ms": now_ms}
    return _filler(_text(event))


def many_tables(count: int) -> Format:
    """A rule for each of `count` tables, and events spread evenly over them."""
    names = [f"products_{number}" for number in range(count)]
    fillers = [_filler(DEBEZIUM_TEMPLATE.replace('"products"', f'"{name}"')) for name in names]
    return Format(lambda ids: fillers[ids[0] % count](ids), rules=[RULE | {"table": f"shop.{name}"} for name in names])


DEBEZIUM = Format(_filler(DEBEZIUM_TEMPLATE))
DEBEZIUM_SCHEMA = Format(_filler(_text(_with_schema(_debezium(_PRODUCT)))))
DEBEZIUM_WIDE = Format(_filler(_text(_debezium(_WIDE))))
CANAL = Format(_filler(_text(_canal([_CANAL_ROW], [_CANAL_OLD]))))
MAXWELL = Format(_filler(_text(_MAXWELL)))
DELETE_CACHE = Format(_filler(_text({"keys": [f"product:{ID}"]})), topics_setting="message_topics", rules=())
