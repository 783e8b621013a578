"""Messages for the worker, and the producer that sends them to Kafka."""

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any
from uuid import UUID

from cachewarden._entry import OWN_PREFIX
from cachewarden._errors import SendFailed
from cachewarden._settings import Settings

Message = Mapping[str, Any] | str
Record = tuple[bytes | None, bytes]  # Kafka key, value

# Even with every byte escaped, a message stays below the broker's default limit of 1 MB.
_KEY_BYTES_PER_MESSAGE = 64 * 1024
_TAG_PREFIX = f"{OWN_PREFIX}tag:"


def _spell(value: object) -> object:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, datetime | date | time_of_day | UUID):
        return str(value)
    raise TypeError(f"a message can't hold a {type(value).__name__}")


def encode(message: Message) -> bytes:
    if not isinstance(message, str):
        message = json.dumps(dict(message), default=_spell, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    if not message.strip():
        raise ValueError("the message is empty")
    return message.strip().encode()


def _key_part(column: str, value: object) -> str:
    if isinstance(value, dict) and list(value) in (["hex"], ["base64"]):
        (value,) = value.values()
    if isinstance(value, bool):
        return str(int(value))
    if not isinstance(value, str):
        raise ValueError(f"key column {column} cannot be {json.dumps(value)}")
    return value.rstrip(" ")


def partition_key(message: Message, database: str | None = None) -> bytes:
    """The Kafka key that keeps a row's writes in order. `database` is for a table that is named without one.

    A group has the key of its first write.
    """
    parsed = json.loads(encode(message), parse_int=str, parse_float=str)  # numbers count as they are written
    if not isinstance(parsed, dict) or parsed.get("writes") is None:
        return _row_key(parsed, database)
    writes = parsed["writes"]
    if not isinstance(writes, list) or not writes:
        raise ValueError('"writes" must be an array of one or more writes')
    keys = []
    for number, write in enumerate(writes, 1):
        try:
            keys.append(_row_key(write, database if number == 1 else "any"))
        except ValueError as error:
            raise ValueError(f"write {number} of {len(writes)}: {error}") from None
    return keys[0]


def _row_key(write: object, database: str | None) -> bytes:
    if not isinstance(write, dict):
        raise ValueError("a write message is an object")
    op, table, key = str(write.get("op")).lower(), write.get("table"), write.get("key") or {}
    if op not in ("upsert", "update", "insert", "delete"):
        raise ValueError('"op" must be upsert, update, insert or delete')
    if not isinstance(table, str) or not table:
        raise ValueError('"table" must be a name such as shop.stock, or stock')
    if not isinstance(key, dict) or not (key or op == "insert"):
        raise ValueError('"key" must be an object of columns and values; only an insert may leave it out')
    if "." not in table:
        if not database:
            raise ValueError("write the table as database.table, or set database")
        table = f"{database}.{table}"
    columns = sorted(key, key=lambda column: column.encode().lower())
    # On bytes, only A to Z change.
    return ":".join([table, *(_key_part(column, key[column]) for column in columns)]).encode().lower()


def delete_records(keys: Sequence[bytes]) -> Iterator[Record]:
    message: dict[str, list[str]] = {}
    size = 0
    for count, key in enumerate(keys, 1):
        try:
            text = key.decode()
        except UnicodeDecodeError:
            raise ValueError("a message to delete_topic can only name keys that are UTF-8") from None
        message.setdefault("tags" if text.startswith(_TAG_PREFIX) else "keys", []).append(
            text.removeprefix(_TAG_PREFIX)
        )
        size += len(key)
        if size >= _KEY_BYTES_PER_MESSAGE or count == len(keys):
            yield None, encode(message)
            message, size = {}, 0


class Sender:
    def __init__(self, settings: Settings) -> None:
        try:
            import confluent_kafka
        except ImportError as error:
            raise ImportError("the setting kafka needs confluent-kafka: install cachewarden[kafka]") from error
        self._kafka = confluent_kafka
        self._timeout = settings.send_timeout
        self._properties = {
            "enable.idempotence": True,
            "linger.ms": 0,
            **(settings.kafka or {}),
            "partitioner": "murmur2_random",  # Java's; the default would put the same key elsewhere
            "message.timeout.ms": int(1000 * settings.send_timeout),
        }
        self._lock = threading.Lock()
        self._producer: Any = None  # made at the first send, so that a server can fork before it

    def send(self, topic: str, records: Sequence[Record]) -> None:
        """Blocks until Kafka has acknowledged them all."""
        with self._lock:
            if self._producer is None:
                self._producer = self._kafka.Producer(self._properties)
            producer = self._producer
        reports: list[Any] = []
        deadline = time.monotonic() + self._timeout + 1
        try:
            for key, value in records:
                producer.produce(topic, value, key, on_delivery=lambda error, _: reports.append(error))
            # Another thread's poll may serve these reports, so each poll is short.
            while len(reports) < len(records) and time.monotonic() < deadline:
                producer.poll(0.005)
        except (self._kafka.KafkaException, BufferError) as error:
            reports.append(error.args[0])
        failure = next((report for report in reports if report is not None), None)
        if isinstance(failure, self._kafka.KafkaError) and (failure.fatal() or failure.code() == failure._FATAL):
            self._producer = None
        if failure is not None or len(reports) < len(records):
            raise SendFailed(f"sending to {topic}: {failure or 'no acknowledgement came within send_timeout'}")
