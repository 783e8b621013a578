"""libcachewarden inside a real application, tests/library_driver, and a database that counts its queries."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from stack import Database, wait_until
from stack.process import Command, spawn
from stack.sql_client import PASSWORD, USER
from support.binary import BINARY, SANITIZER_ENVIRONMENT, assert_no_sanitizer_report, write_config

DRIVER = BINARY.parent / "tests/library_driver"

# Long enough that a loaded machine changes no outcome.
PATIENT = {"lease": "60s", "load_wait": "60s"}


def empty_filter(client: Any) -> None:
    """Makes the Bloom filter `products` as a worker would for an empty table."""
    history = client.info("replication")["master_replid"]
    fields = {"format": 1, "kind": "integer", "live": "a 64 7", "trusted_until": 10**13, "server": history}
    client.hset("cachewarden:bloom:products", mapping=fields)


class PriceTable:
    """A table of prices. Each query through `load` is recorded by MySQL itself, with its start and end."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._gate = f"{database.name}.gate"
        database.execute(
            "CREATE TABLE products (id INT PRIMARY KEY, price INT NOT NULL)",
            "INSERT INTO products VALUES (1, 100), (2, 200)",
            "CREATE TABLE queries (started DATETIME(6), ended DATETIME(6), ids VARCHAR(2000)) ENGINE=MEMORY",
            f"""CREATE PROCEDURE price_of(product INT, seconds DOUBLE, stalls BOOL) BEGIN
                DECLARE began DATETIME(6) DEFAULT SYSDATE(6);
                DECLARE answer INT DEFAULT (SELECT price FROM products WHERE id = product);
                IF stalls THEN DO GET_LOCK('{self._gate}', 100), RELEASE_LOCK('{self._gate}'); END IF;
                DO SLEEP(seconds);
                INSERT INTO queries VALUES (began, SYSDATE(6), product);
                SELECT answer FROM DUAL WHERE answer IS NOT NULL;
            END""",
            f"""CREATE PROCEDURE prices_of(wanted VARCHAR(2000), stalls BOOL) BEGIN
                INSERT INTO queries VALUES (SYSDATE(6), SYSDATE(6), wanted);
                SELECT id, price FROM products WHERE FIND_IN_SET(id, wanted);
                IF stalls THEN DO GET_LOCK('{self._gate}', 100), RELEASE_LOCK('{self._gate}'); END IF;
            END""",
        )

    @staticmethod
    def load(product: int | str = 1, seconds: float = 0, stalls: bool = False) -> str:
        """The SQL of a loader. One that stalls reads the row, and then waits for the end of `stalling`."""
        return f"CALL price_of({product}, {seconds}, {stalls})"

    @staticmethod
    def load_many(stalls: bool = False) -> str:
        return f"CALL prices_of('$ids', {stalls})"

    def set_price(self, price: int, product: int = 1) -> None:
        self.database.query("REPLACE INTO products VALUES (%s, %s)", product, price)

    @property
    def queries(self) -> int:
        return int(self.database.value("SELECT COUNT(*) FROM queries"))

    @property
    def asked(self) -> list[list[int]]:
        """The ids in each query, from the oldest query on."""
        rows = self.database.query("SELECT ids FROM queries ORDER BY started")
        return [sorted(map(int, ids.split(","))) for (ids,) in rows]

    @property
    def most_concurrent_queries(self) -> int:
        spans = self.database.query("SELECT started, ended FROM queries")
        return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)

    def forget_queries(self) -> None:
        self.database.execute("DELETE FROM queries")

    @contextmanager
    def stalling(self) -> Iterator[None]:
        self.database.query("DO GET_LOCK(%s, 100)", self._gate)
        try:
            yield
        finally:
            self.database.query("DO RELEASE_LOCK(%s)", self._gate)

    def wait_stalled(self, count: int = 1) -> None:
        sql = self.database
        wait_until(lambda: len(sql.sessions(db=sql.name, state="User lock")) >= count, "loads to stall", interval=0.01)


class Driver:
    """An application that takes requests and counts their outcomes, as support/clients.py describes."""

    def __init__(self, directory: Path, command: Command) -> None:
        self._log = directory / "driver.log"
        with self._log.open("w") as log:
            self._process = spawn(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={**os.environ, **SANITIZER_ENVIRONMENT, "G_SLICE": "always-malloc"},
            )
        self._was_killed = False
        self.is_busy = False  # a request has not been answered

    def begin(self, call: str, **request: Any) -> None:
        assert self._process.stdin
        print(json.dumps({"call": call, **request}), file=self._process.stdin, flush=True)
        self.is_busy = True

    def outcomes(self) -> dict[str, int]:
        """Waits for the request that `begin` made."""
        assert self._process.stdout
        line = self._process.stdout.readline()
        assert line, f"the application ended:\n{self._log.read_text()}"
        self.is_busy = False
        counts: dict[str, int] = json.loads(line)
        return counts

    def many(self, call: str, **request: Any) -> dict[str, int]:
        self.begin(call, **request)
        return self.outcomes()

    def call(self, call: str, **request: Any) -> str:
        (outcome,) = self.many(call, **request)
        return outcome

    def fetch(self, product: int = 1, **request: Any) -> str:
        return self.call("fetch", **{"key": f"product:{product}", "sql": PriceTable.load(product)} | request)

    def fetch_many(self, *products: int, **request: Any) -> str:
        return self.call(
            "fetch_many", **{"key": "product:$id", "ids": products, "sql": PriceTable.load_many()} | request
        )

    def wait_fetch(self, outcome: str, product: int = 1, **request: Any) -> None:
        __tracebackhide__ = True
        wait_until(lambda: self.fetch(product, **request) == outcome, f'"{outcome}"', interval=0.01)

    def kill(self) -> None:
        self._was_killed = True
        self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._process.communicate(timeout=120)
        finally:
            self._process.kill()
        log = self._log.read_text(errors="replace")
        assert_no_sanitizer_report(log)
        assert self._was_killed or (self._process.returncode == 0 and "CRITICAL" not in log), log


class Application(Driver):
    """One process with one handle. An outcome reads like "ok redis 100", "absent loader" or "failed (why)".

    Requests take the fields of an entry, `entries`, `messages`, the callback's `sql`, `threads` and `repeat`.
    """

    def __init__(self, directory: Path, database: Database, settings: dict[str, Any]) -> None:
        directory.mkdir(parents=True)
        path = write_config(directory / "client.yaml", PATIENT | settings)
        super().__init__(directory, [DRIVER, path, str(database.port), USER, PASSWORD, database.name])
