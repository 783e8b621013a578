"""The drivers that put every client under tests/system/clients/test_protocol.py.

A driver is a small application on a client's public interface. It reads one JSON request from each line of its input,
answers with one line of JSON, logs to stderr, and exits with 0 at the end of its input. It makes the call `repeat`
times on each of `threads` threads or tasks (both 1 by default), which start together, and answers with the count of
each outcome: {"ok loader 100": 1, "ok cache 100": 19}. In any string, `$n` is the call's number, from 1.

open        `settings`, `mysql` {port, user, password, database}. Makes a new client, with nothing left of an earlier
            one. The settings are those of docs/library.md, with times in ms and sizes in bytes. `cluster` is true if
            `redis.url` is a node of a Cluster. A Redis that is down is no error. Outcome: "ok".
close       Closes the client and its connections to MySQL. Outcome: "ok".
fetch       `key`, `sql`, and optionally `ttl_ms`, `stale_ms`, `tags`, `filter` with `item`. The key is the whole
            Redis key. The loader runs `sql`, which may be several statements, on one of up to 40 connections. The value
            is the first column of the last result's row, stored as plain UTF-8; no row is absence, and an SQL error
            makes the loader throw. Outcomes: "ok SOURCE VALUE", "absent SOURCE" or "failed (why)". SOURCE is `loader`
            if this call's loader gave the answer, and otherwise `cache`.
fetch_many  `ids`, and the fields of fetch. An id's key is `key` with `$id` replaced, and its item is the id. The loader
            runs `sql` with `$ids` replaced by the ids that it was asked for, joined by commas; a row is (id, value).
            Outcomes: "ok 100,-,200" in the order of `ids`, with "-" for absence, or "failed (why)".
invalidate  `entries`, each {"key": ...} or {"tags": [...]}. Deletes them, with their leases, from Redis and all local
            caches, and sends them to `delete_topic` if that is set. Outcomes: "ok" or "failed (why)".
send_writes `messages`, each the JSON text of a write. Sends them to `write_topic`. Outcomes: "ok" or "failed (why)".
            Optionally `kafka_key`. With `wait_ms` it waits for MySQL, within a transaction if `in_transaction` is
            given, and there are also the outcomes "refused (why)" and "unknown (why)".

libcachewarden's driver, tests/library_driver, takes its settings as arguments and names finer sources.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stack import Database
from stack.paths import ROOT
from stack.process import Command
from stack.sql_client import PASSWORD, USER
from support.library import PATIENT, Application, Driver
from support.spring import spring

LIBRARY = "c"


def python_program(name: str, *arguments: str) -> Command:
    """A program in this directory that imports the Python package from its source."""
    path = f"PYTHONPATH={ROOT / 'client/python/src'}"
    return ["env", path, sys.executable, "-P", Path(__file__).with_name(name), *arguments]


# For each package, a function that builds its driver if need be and returns the command.
PACKAGES: dict[str, Callable[[], Command]] = {
    "python": lambda: python_program("python_driver.py", "blocking"),
    "asyncio": lambda: python_program("python_driver.py", "asyncio"),
    "spring": lambda: spring(4, "driver.Driver", "lettuce"),
    "spring_jedis": lambda: spring(4, "driver.Driver", "jedis"),
    "spring3": lambda: spring(3, "driver.Driver", "lettuce"),
    "spring3_jedis": lambda: spring(3, "driver.Driver", "jedis"),
}

UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "KB": 1 << 10, "MB": 1 << 20}


def without_units(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {name: without_units(value) for name, value in setting.items()}
    amount = re.fullmatch(rf"(\d+)({'|'.join(UNITS)})", str(setting))
    return int(amount[1]) * UNITS[amount[2]] if amount else setting


class LibraryDriver(Application):
    """Gives libcachewarden's outcomes the two sources that every client can tell apart."""

    def outcomes(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for outcome, count in super().outcomes().items():
            cached = re.sub(r"^(\w+) (local|redis|stale|filter)\b", r"\1 cache", outcome)
            counts[re.sub(r"^(\w+) bypass\b", r"\1 loader", cached)] += count
        return dict(counts)


class Drivers(ExitStack):
    """Keeps the packages' processes from one test to the next, because a JVM is slow to start."""

    def __init__(self, new_directory: Callable[[str], Path]) -> None:
        super().__init__()
        self._new_directory = new_directory
        self._idle: dict[str, list[Driver]] = {name: [] for name in PACKAGES}

    @contextmanager
    def open(self, client: str, database: Database, settings: dict[str, Any], cluster: bool) -> Iterator[Driver]:
        if client == LIBRARY:
            with LibraryDriver(self._new_directory(client) / "driver", database, settings) as application:
                yield application
            return
        idle = self._idle[client]
        driver = idle.pop() if idle else self.enter_context(Driver(self._new_directory(client), PACKAGES[client]()))
        mysql = {"port": database.port, "user": USER, "password": PASSWORD, "database": database.name}
        assert driver.call("open", settings=without_units(PATIENT | settings), mysql=mysql, cluster=cluster) == "ok"
        yield driver
        if driver.is_busy:
            driver.kill()
        else:
            assert driver.call("close") == "ok"
            idle.append(driver)
