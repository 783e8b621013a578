"""The wait for write messages. Each gets a receipt, which the worker stores in the transaction that applies it."""

import json
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import closing
from functools import cache, partial
from importlib import resources
from typing import Any, Protocol

from cachewarden._errors import OutcomeUnknown, WriteRefused
from cachewarden._runtime import Runtime, pauses

Rows = Iterable[Any]
Query = Callable[[str], Rows | Awaitable[Rows]]

# Many receipts take longer to count, and MySQL has the writes to do.
_PAUSE_PER_QUERY_TIME = 4
_STATUS_IN_TRANSACTION = 1
_IN_TRANSACTION = "nothing was sent: wait with autocommit on and no BEGIN, since a transaction may never see the write"


class Connection(Protocol):
    """From any DB-API driver, or Django's."""

    def cursor(self) -> Any: ...


def query_on(connection: Connection, sql: str) -> Rows:
    # MySQL shows a BEGIN only in its protocol, which PyMySQL and Connector/Python pass on.
    status = getattr(connection, "server_status", None) or 0
    if status & _STATUS_IN_TRANSACTION or getattr(connection, "in_transaction", None) is True:
        raise ValueError(_IN_TRANSACTION)
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


@cache
def _statement() -> str:
    return (resources.files("cachewarden") / "scripts" / "receipts.sql").read_text()


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes | bytearray) else str(value)


class Receipts:
    def __init__(self, runtime: Runtime, query: Query) -> None:
        self._runtime = runtime
        self._query = query
        self._prefix = secrets.token_hex(12)
        self._last_letter = 2**63 - 1

    def attach(self, number: int, message: bytes) -> bytes:
        """It goes first, where the statement looks for it in a dead letter."""
        if "receipt" in json.loads(message):
            raise ValueError('leave out "receipt", since waiting gives the message one')
        return f'{{"receipt":"{self._prefix}{number:08x}",'.encode() + message[1:]

    async def _read(self) -> dict[str, str]:
        sql = _statement().replace("{prefix}", self._prefix).replace("{last_letter}", str(self._last_letter))
        rows: Rows = await self._runtime.call(partial(self._query, sql))
        pairs = (row.values() if isinstance(row, Mapping) else row for row in rows)
        return {_text(name): _text(value) for name, value in pairs}

    async def open(self) -> None:
        """Call it before sending: it fails if there would be no way to learn the outcome."""
        answer = await self._read()
        if answer["autocommit"] != "1":
            raise ValueError(_IN_TRANSACTION)
        self._last_letter = int(answer["last_letter"])

    async def wait(self, count: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        unknown, reasons = count, {}
        for pause in pauses():
            asked, failure = time.monotonic(), None
            try:
                answer = await self._read()
                reasons = {int(name): reason for name, reason in answer.items() if name.isdigit()}
                unknown = count - int(answer["landed"]) - len(reasons)
            except Exception as error:
                failure = error
            if unknown <= 0:
                break
            now = time.monotonic()
            if now >= deadline:
                summary = f"the outcome of {unknown} of {count} message(s) is unknown after {seconds:g} s"
                raise OutcomeUnknown(f"{summary}: {failure or 'they may still land'}", reasons) from failure
            await self._runtime.sleep(min(deadline - now, max(pause, _PAUSE_PER_QUERY_TIME * (now - asked))))
        if reasons:
            raise WriteRefused("; ".join(f"message {i + 1}: {reasons[i]}" for i in sorted(reasons)), reasons)
