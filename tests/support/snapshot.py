"""Everything that a worker has stored, as a JSON file and its WAL, to be put back on empty servers."""

import json
import re
import shutil
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from stack import Database, Kafka, RedisServer
from stack.kafka_commits import read_commit, write_commit

KEPT_FOREVER = {"retention.ms": "-1"}
_HOUR_MS = 3_600_000


def _text(value: Any) -> Any:
    """Bytes go into JSON one character each."""
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _bytes(value: str | None) -> bytes | None:
    return None if value is None else value.encode("latin-1")


def _cell(value: object) -> object:
    return {"hex": value.hex()} if isinstance(value, bytes) else str(value) if isinstance(value, datetime) else value


def _cluster_id(kafka: Kafka) -> str:
    return str(kafka.admin.list_topics(timeout=60).cluster_id)


def save_kafka(kafka: Kafka, groups: Iterable[str]) -> dict[str, Any]:
    topics = {name: count for name, count in sorted(kafka.topics().items()) if not name.startswith("__")}
    places = [(group, name, number) for group in groups for name, count in topics.items() for number in range(count)]
    commits = [commit for place in places if (commit := (*place, *read_commit(kafka, *place)))[3] >= 0]
    messages = [
        {"topic": name, "partition": one.partition(), "timestamp": one.timestamp()[1]}
        | {"key": _text(one.key()), "value": _text(one.value())}
        | {"headers": {header: _text(value) for header, value in dict(one.headers() or []).items()}}
        for name in topics
        for one in kafka.consume(name)
    ]
    return {"cluster_id": _cluster_id(kafka), "topics": topics, "messages": messages, "commits": commits}


def save_redis(redis: RedisServer) -> dict[str, Any]:
    def content(key: bytes) -> dict[str, Any]:
        kind = redis.client.type(key)
        if kind == "hash":
            return {"hash": {_text(field): _text(value) for field, value in sorted(redis.raw.hgetall(key).items())}}
        return {"string": _text(redis.raw.get(key))} if kind == "string" else {"dump": redis.raw.dump(key).hex()}

    return {_text(key): content(key) | {"ttl_ms": redis.raw.pttl(key)} for key in sorted(redis.raw.keys())}


def save_tables(database: Database) -> dict[str, Any]:
    return {
        table: {
            "definition": database.query(f"SHOW CREATE TABLE {table}")[0][1],
            "rows": [[_cell(value) for value in row] for row in database.query(f"SELECT * FROM {table}")],
        }
        for (table,) in database.query("SHOW TABLES")
    }


def save(directory: Path, wal: Path, **parts: Any) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(wal, directory / "segments", ignore=lambda _, names: [n for n in names if not n.endswith(".wal")])
    state = {"saved_ms": int(time.time() * 1000), **parts}
    (directory / "state.json").write_text(json.dumps(state, indent=1) + "\n")


class Snapshot:
    """Times from the hours around the saving are moved to now, so that leases and ids are as old as they were then."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.state = json.loads((directory / "state.json").read_text())
        self._age_ms = int(time.time() * 1000) - self.state["saved_ms"]

    def _moved(self, value: Any) -> Any:
        if isinstance(value, str):
            return re.sub(r"\b\d{13}\b", lambda number: str(self._moved(int(number[0]))), value)
        is_recent = isinstance(value, int) and abs(value - self.state["saved_ms"]) < 48 * _HOUR_MS
        return value + self._age_ms if is_recent else value

    def restore_wal(self, wal: Path) -> None:
        shutil.copytree(self._directory / "segments", wal)

    def restore_tables(self, database: Database) -> None:
        for name, table in self.state["tables"].items():
            database.execute(f"DROP TABLE IF EXISTS {name}", table["definition"])
            for row in table["rows"]:
                values = [bytes.fromhex(cell["hex"]) if isinstance(cell, dict) else cell for cell in row]
                values = list(map(self._moved, values)) if name == "cachewarden_ids" else values
                database.query(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(values))})", *values)

    def restore_redis(self, redis: RedisServer, kafka: Kafka) -> None:
        for name, saved in self.state["redis"].items():
            key = name.replace(self.state["kafka"]["cluster_id"], _cluster_id(kafka))
            if "hash" in saved:
                redis.raw.hset(key, mapping={f: _bytes(self._moved(value)) for f, value in saved["hash"].items()})
            elif "string" in saved:
                redis.raw.set(key, _bytes(saved["string"]))
            else:
                redis.raw.restore(key, 0, bytes.fromhex(saved["dump"]))
            if saved["ttl_ms"] > 0:
                redis.raw.pexpire(key, saved["ttl_ms"])

    def restore_kafka(self, kafka: Kafka, emptied: Iterable[str] = ()) -> None:
        """The `emptied` topics come back without their messages, as if they had been created again."""
        saved = self.state["kafka"]
        for name, partitions in saved["topics"].items():
            kafka.create_topic(name, partitions, KEPT_FOREVER)
        for one in saved["messages"]:
            if one["topic"] not in emptied:
                headers = [(name, _bytes(value)) for name, value in one["headers"].items()]
                place = {"partition": one["partition"], "timestamp": self._moved(one["timestamp"])}
                kafka.produce(one["topic"], _bytes(one["value"]), key=_bytes(one["key"]), headers=headers, **place)
        for commit in saved["commits"]:
            write_commit(kafka, *commit)
