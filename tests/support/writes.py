"""Writes whose result shows any loss, repetition or change of order, and the worker settings to carry them."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from stack import Kafka, wait_until
from stack.sql_client import Database

COUNTERS = 7


def _message(lane: int, number: int) -> dict[str, Any]:
    if number % 2:
        return {"op": "insert", "table": "journal", "set": {"lane": lane, "number": number}}
    key = {"lane": lane, "id": number % COUNTERS}
    return {"op": "upsert", "table": "counters", "key": key, "add": {"n": number + 1}}


class Tally:
    """Each lane stands for a partition or a stream. Its writes alternate between an increment and a numbered insert.

    What MySQL should hold is worked out here, from the messages alone.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.journal: dict[int, list[int]] = {}
        self.totals: Counter[tuple[int, int]] = Counter()
        self._made: Counter[int] = Counter()
        database.execute(
            "CREATE TABLE counters (lane INT, id INT, n BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (lane, id))",
            "CREATE TABLE journal (arrival BIGINT AUTO_INCREMENT PRIMARY KEY, lane INT, number INT, padding TEXT)",
        )

    def make(self, count: int, lane: int = 0, padding: int = 0, lost: bool = False) -> list[str]:
        """The lane's next messages. `padding` is white space. `lost` ones are not expected in MySQL."""
        numbers = range(self._made[lane], self._made[lane] + count)
        self._made[lane] += count
        self.journal.setdefault(lane, []).extend(number for number in numbers if number % 2)
        for number in numbers:
            self.totals[lane, number % COUNTERS] += 0 if number % 2 else number + 1
        if lost:
            self.forget(lane, numbers)
        return [json.dumps(_message(lane, number)) + " " * padding for number in numbers]

    def forget(self, lane: int, numbers: range) -> None:
        """Stops expecting these messages."""
        self.journal[lane] = [number for number in self.journal[lane] if number not in numbers]
        for number in numbers:
            self.totals[lane, number % COUNTERS] -= 0 if number % 2 else number + 1

    def expect_late(self, lane: int, numbers: range) -> None:
        """Expects forgotten messages again, after all that are expected so far."""
        self.journal[lane].extend(number for number in numbers if number % 2)
        for number in numbers:
            self.totals[lane, number % COUNTERS] += 0 if number % 2 else number + 1

    def produce(self, kafka: Kafka, topic: str, count: int, partitions: Iterable[int] = (0,), **options: Any) -> None:
        for partition in partitions:
            kafka.produce(topic, *self.make(count, partition, **options), partition=partition)

    def append(self, client: Any, stream: str, count: int, lane: int = 0, **options: Any) -> list[str]:
        """Adds them to a Redis stream, and returns their ids."""
        pipeline = client.pipeline(transaction=False)
        for message in self.make(count, lane, **options):
            pipeline.xadd(stream, {"write": message})
        return list(pipeline.execute())

    def config(self, kafka: Kafka | None = None, port: int | None = None, **write_behind: Any) -> dict[str, Any]:
        """`port` is a proxy's, in front of MySQL; `redis` and `properties` go to their own sections."""
        config: dict[str, Any] = {"mysql": {"url": self.database.url_for(port=port)}}
        if kafka:
            config["kafka"] = kafka.settings(**write_behind.pop("properties", {}))
        if "redis" in write_behind:
            config["redis"] = write_behind.pop("redis")
        tables = [{"table": "counters"}, {"table": "journal"}]
        return config | {"write_behind": {"tables": tables, **write_behind}}

    def progress(self) -> tuple[int, int]:
        query = "SELECT (SELECT COUNT(*) FROM journal), (SELECT COALESCE(SUM(n), 0) FROM counters)"
        rows, total = self.database.query(query)[0]
        return int(rows), int(total)

    def wait_exact(self, timeout: float = 90, dead_letters: int = 0) -> None:
        """Waits until MySQL has as much as it should, then requires it to be exactly that."""
        __tracebackhide__ = True
        rows, total = sum(map(len, self.journal.values())), self.totals.total()

        def arrived() -> bool:
            found = self.progress()
            return found[0] >= rows and found[1] >= total

        wait_until(arrived, f"{rows} rows and a total of {total}", timeout, interval=0.1)
        self.assert_exact(dead_letters)

    def assert_exact(self, dead_letters: int = 0) -> None:
        totals = {(lane, id_): n for lane, id_, n in self.database.query("SELECT lane, id, n FROM counters")}
        assert totals == {key: n for key, n in self.totals.items() if n}
        journal: dict[int, list[int]] = {lane: [] for lane in self.journal}
        for lane, number in self.database.query("SELECT lane, number FROM journal ORDER BY arrival"):
            journal[lane].append(number)
        assert journal == self.journal
        assert self.database.value("SELECT COUNT(*) FROM cachewarden_dead_letters") == dead_letters


def wait_flush_blocked(database: Database) -> None:
    """Waits until a flush has been held up by a lock on `counters`."""
    wait_until(lambda: database.sessions(db=database.name, info=".*counters.*", time="[1-9].*"), "a flush to wait")


def sources(worker: Any) -> dict[str, dict[str, Any]]:
    return {source["source"]: source for source in worker.status()["write_behind"]["sources"]}


def wait_in_wal(worker: Any, count: int) -> None:
    """Waits until the worker's WAL has that many messages on disk."""

    def on_disk() -> bool:
        return bool(worker.run("wal", "inspect", "--json", expect=None).json()["messages"] >= count)

    wait_until(on_disk, f"{count} messages in the WAL", interval=0.1)


def wait_held(worker: Any, text: str) -> None:
    def is_held() -> bool:
        return any(source["state"] == "held" and text in source["error"] for source in sources(worker).values())

    wait_until(is_held, f"a source to be held for {text}")


def wait_stopped(worker: Any, source: str) -> str:
    """Waits until the source has stopped, and returns the reason."""
    wait_until(lambda: sources(worker).get(source, {}).get("state") == "stopped", f"{source} to stop")
    return str(sources(worker)[source]["error"])
