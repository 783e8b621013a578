"""Changes that are in the binlog and can't be read yet. Each needs a private server."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stack import Database, Sql, wait_until


def set_semi_sync(server: Sql, timeout_ms: int | None) -> None:
    """No replica acknowledges, so the next commit stalls until the timeout. None turns it off, which ends a stall."""
    prefix = "rpl_semi_sync_master" if server.flavor == "mariadb" else "rpl_semi_sync_source"
    if not server.query(f"SHOW VARIABLES LIKE '{prefix}_enabled'"):
        server.execute(f"INSTALL PLUGIN {prefix} SONAME 'semisync_source.so'")
    server.execute(f"SET GLOBAL {prefix}_enabled = 0")
    if timeout_ms:
        server.execute(
            f"SET GLOBAL {prefix}_timeout = {timeout_ms}, GLOBAL {prefix}_wait_point = AFTER_SYNC",
            f"SET GLOBAL {prefix}_enabled = 1",
        )


@contextmanager
def stalled_commit(database: Database, statement: str, run: Callable[[str], object] | None = None) -> Iterator[None]:
    set_semi_sync(database, 600_000)
    writer = threading.Thread(target=run or database.execute, args=(statement,))
    writer.start()
    try:
        waiters = "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_%_wait_sessions'"
        wait_until(lambda: database.query(waiters)[0][1] != "0", "the commit to stall")
        yield
    finally:
        set_semi_sync(database, None)
        writer.join()


@contextmanager
def prepared_xa(database: Database, statement: str, end: str = "COMMIT") -> Iterator[str]:
    xid = f"'order-{secrets.token_hex(4)}'"
    with database.connect() as connection, connection.cursor() as cursor:
        for step in (f"XA START {xid}", statement, f"XA END {xid}", f"XA PREPARE {xid}"):
            cursor.execute(step)
        try:
            yield xid
        finally:
            cursor.execute(f"XA {end} {xid}")
