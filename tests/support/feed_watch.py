"""What the tests of the feed watch share."""

from stack import Database, wait_until
from support.worker import Worker


def subjects(worker: Worker, kind: str = "silent_feed") -> set[str]:
    return {problem["subject"] for problem in worker.status()["problems"] if problem["kind"] == kind}


def wait_subjects(worker: Worker, *expected: str, kind: str = "silent_feed", timeout: float = 60) -> None:
    """Waits until the problems of this kind are exactly these."""
    wait_until(lambda: subjects(worker, kind) == set(expected), f"{kind} for exactly {expected}", timeout, 0.1)


def wait_watching(worker: Worker, tables: int | None) -> None:
    wait_until(lambda: worker.status()["invalidate"]["watched_tables"] == tables, f"{tables} watched tables", 120)


def let_seconds_turn(database: Database, count: int = 2) -> None:
    """MySQL dates changes in whole seconds, so two in the same one look like one."""
    end = database.value("SELECT UNIX_TIMESTAMP()") + count
    wait_until(lambda: database.value("SELECT UNIX_TIMESTAMP()") >= end, "MySQL's clock to move on")
