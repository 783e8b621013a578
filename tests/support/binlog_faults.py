"""A shop on a private server, whose cache shows whether keys were deleted one by one or swept."""

import itertools
import shutil
from typing import Any

from stack import Database, Sql, wait_until
from support.binlog import BinlogShop, wait_done
from support.invalidation import fill, present, product_keys, wait_gone
from support.worker import Worker

DECOY = "product:999999"  # fits the template, and has no row


def binlog_status(worker: Worker) -> Any:
    return worker.status()["invalidate"]["binlog"]


def wait_state(worker: Worker, state: str, timeout: float = 60) -> None:
    wait_until(lambda: binlog_status(worker)["state"] == state, f"the state {state}", timeout)


def lose_state_dir(worker: Worker) -> None:
    """As when its container is replaced."""
    shutil.rmtree(worker.directory / "state")


def wait_replicated(replica: Sql, primary: Sql) -> None:
    position = "SELECT @@gtid_binlog_pos" if primary.flavor == "mariadb" else "SELECT @@global.gtid_executed"
    wait_until(lambda: replica.value(position) == primary.value(position), "the replica to catch up")


def purge(server: Sql) -> None:
    """Removes every file but a new one. A server keeps a file for a while after its last use."""
    server.execute("FLUSH BINARY LOGS")
    newest = server.query("SHOW BINARY LOGS")[-1][0]
    if server.query("SHOW VARIABLES LIKE 'slave_connections_needed_for_purge'"):
        server.execute("SET GLOBAL slave_connections_needed_for_purge = 0")

    def is_purged() -> bool:
        server.execute(f"PURGE BINARY LOGS TO '{newest}'")
        return bool(server.query("SHOW BINARY LOGS")[0][0] == newest)

    wait_until(is_purged, "the purge", interval=0.2)


class DecoyShop(BinlogShop):
    """Each row changes once, so that no later change hides a lost delete."""

    def __init__(self, database: Database, redis: Any, client: Any = None) -> None:
        super().__init__(database, rows=300)
        self.redis = redis
        self.client = client or redis.client
        self._ids = itertools.count()
        fill(self.client, [DECOY])

    def settings(self, **options: Any) -> dict[str, Any]:
        return self.config(self.redis, **options) | {"alert_after": "1s"}

    def cache(self, count: int = 5) -> list[int]:
        """Caches rows that have not changed yet."""
        ids = list(itertools.islice(self._ids, count))
        fill(self.client, product_keys(ids))
        return ids

    def make_stale(self, count: int = 5) -> list[str]:
        ids = self.cache(count)
        self.change(ids)
        return product_keys(ids)

    def expect_exact(self, worker: Worker, keys: list[str] | None = None) -> None:
        """Those keys go, and so do the keys of new changes, with no sweep."""
        wait_gone(self.client, (keys or []) + self.make_stale())
        wait_done(worker, self.database)
        assert present(self.client, [DECOY])
        assert binlog_status(worker)["gaps"] == 0

    def expect_gap(self, worker: Worker, cause: str, keys: list[str] | None = None) -> None:
        """It is reported and swept, and then deletes are exact again."""
        worker.wait_log(f"gap in the binlog: .*({cause})")
        wait_gone(self.client, [DECOY, *(keys or [])])
        wait_gone(self.client, self.make_stale())
        wait_done(worker, self.database)
        assert worker.metric("invalidate_binlog_gaps_total") >= 1

        def is_exact() -> bool:
            fill(self.client, [DECOY])
            wait_gone(self.client, self.make_stale(1))
            wait_done(worker, self.database)
            return bool(present(self.client, [DECOY]))

        wait_until(is_exact, "the sweeps to end")
