"""Links to an SQL server without TLS that read the requests passing through."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable

from stack.proxy import Link, Proxy

_QUERY = b"\x03"
_NO_ATTRIBUTES = b"\x00\x01"  # MySQL's own library puts this before the text


def _packet(sequence: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "little") + bytes([sequence]) + payload


class Session:
    """One client's connection, at a moment when the client waits for the answer to a request."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.head = _QUERY
        self.state: set[str] = set()
        self.hides_answer = False
        self.answer_hidden = threading.Semaphore(0)

    def forward(self, sql: bytes) -> None:
        self.link.server.sendall(_packet(0, self.head + sql))

    def run_unseen(self, sql: bytes) -> None:
        """Runs a statement that returns no rows, without the client's knowledge."""
        self.hides_answer = True
        self.forward(sql)
        self.answer_hidden.acquire(timeout=60)

    def refuse(self, code: int, message: bytes) -> None:
        self.link.client.sendall(_packet(1, b"\xff" + code.to_bytes(2, "little") + b"#HY000" + message))


class SqlProxy(Proxy):
    """Can act between two requests of a transaction."""

    def __init__(self, target_port: int) -> None:
        self._sessions: dict[Link, Session] = {}
        self._planned: tuple[bytes, Callable[[Session], object], threading.Event] | None = None
        super().__init__(target_port)

    def before(self, pattern: bytes, action: Callable[[Session], object]) -> threading.Event:
        """Once, holds a request that has `pattern` until `action` has run. The event is set when it has."""
        self._planned = (pattern, action, done := threading.Event())
        return done

    def roll_back_before(self, pattern: bytes) -> threading.Event:
        """Ends the transaction with no word to its client, as Galera can."""
        return self.before(pattern, lambda session: session.run_unseen(b"ROLLBACK"))

    def handle(self, session: Session, sql: bytes) -> None:
        if (planned := self._planned) and planned[0] in sql:
            self._planned = None
            planned[1](session)
            planned[2].set()
        session.forward(sql)

    def _session(self, link: Link) -> Session:
        return self._sessions.setdefault(link, Session(link))

    def _carry_replies(self, link: Link) -> None:
        session = self._session(link)
        with contextlib.suppress(OSError):
            while chunk := self._receive(link.server):
                if session.hides_answer:
                    session.hides_answer = False
                    session.answer_hidden.release()
                else:
                    link.client.sendall(chunk)
        link.cut()

    def _carry_requests(self, link: Link, replies: threading.Thread) -> None:
        session = self._session(link)
        while len(header := link.client.recv(4, socket.MSG_WAITALL)) == 4:
            payload = link.client.recv(int.from_bytes(header[:3], "little"), socket.MSG_WAITALL)
            if header[3] == 0 and payload.startswith(_QUERY):
                session.head = _QUERY + (_NO_ATTRIBUTES if payload[1:3] == _NO_ATTRIBUTES else b"")
                self.handle(session, payload.removeprefix(session.head))
            else:
                link.server.sendall(header + payload)


class MockProxySql(SqlProxy):
    """What ProxySQL 2's source does with a session, when requests that match `reader_rule` are for the readers.

    A SET with several statements locks the session to the writer, and from then on those requests are refused.
    With `restores_autocommit`, it acts as on a pooled connection whose autocommit it had set itself.
    """

    def __init__(self, target_port: int, reader_rule: bytes = rb"^SELECT(?!.*FOR UPDATE$)") -> None:
        self.reader_rule = reader_rule
        self.restores_autocommit = False
        super().__init__(target_port)

    def handle(self, session: Session, sql: bytes) -> None:
        if sql == b"select @@version_comment limit 1":
            session.forward(b"SELECT '(ProxySQL)'")
            return
        if "locked" in session.state and re.search(self.reader_rule, sql, re.IGNORECASE | re.DOTALL):
            session.refuse(9006, b"ProxySQL Error: connection is locked to hostgroup 1 but trying to reach hostgroup 2")
            return
        if "no autocommit" in session.state and self.restores_autocommit:
            session.state.remove("no autocommit")
            session.run_unseen(b"SET autocommit=1")
        if sql.startswith(b"SET ") and b";" in sql:
            session.state.add("locked")
        if re.search(rb"autocommit ?= ?0", sql):
            session.state.add("no autocommit")
        super().handle(session, sql)
