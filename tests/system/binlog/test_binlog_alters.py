"""Random changes and ALTERs leave no key that differs from what SELECT gives, however late the binlog is read."""

import contextlib
import random

import pytest

from stack import Proxy, wait_until
from support.binlog import binlog_config, binlog_end, reader_account, wait_done
from support.kafka_logs import meanwhile

LABELS = ["red", "green", "blue", "grey", "pink", "teal"]
VALUES = {"a": range(30), "b": range(100, 130), "e": LABELS}


class StoppingProxy(Proxy):
    """If there is a `mark`, a connection gets nothing from those bytes on."""

    mark = ""

    def _carry_replies(self, link):
        with contextlib.suppress(OSError):
            has_stopped = False
            while chunk := self._receive(link.server):
                before, mark, _ = chunk.partition(self.mark.encode()) if self.mark else (chunk, b"", b"")
                if not has_stopped:
                    link.client.sendall(before)
                has_stopped |= bool(mark)
        link.cut()


class Table:
    """Has a cached list of ids and versions for each value of a, b and e."""

    def __init__(self, sql, client, randomness):
        self.sql, self.client, self.random = sql, client, randomness
        self.extras, self.serial = [], 0
        sql.execute(f"CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, e {self.enum()}, version INT)")
        for _ in range(8):
            self.change()

    def enum(self):
        return f"ENUM({', '.join(map(repr, self.random.sample(LABELS, len(LABELS))))})"

    def change(self):
        self.serial += 1
        row = self.random.randrange(8)
        values = [f"{name} = {self.random.choice(values)!r}" for name, values in VALUES.items()]
        choices = [
            f"REPLACE t SET id = {row}, version = {self.serial}, {', '.join(values)}",
            f"UPDATE t SET version = {self.serial}, {self.random.choice(values)} WHERE id >= {row} LIMIT 1",
            f"DELETE FROM t WHERE id = {row}",
        ]
        self.sql.execute(*self.random.choices(choices, weights=[4, 2, 1]))

    def alteration(self, kind):
        self.serial += 1
        name = f"x{self.serial}"
        if kind == "swap":
            order = [row[0] for row in self.sql.query("SHOW COLUMNS FROM t") if row[0] in ("a", "b")]
            return f"MODIFY {order[0]} INT AFTER {order[1]}"
        if kind == "reorder":
            return f"MODIFY e {self.enum()}"
        old = self.extras.pop(0) if self.extras and kind != "add" else None
        if old and kind == "drop":
            return f"DROP {old}"
        self.extras.append(name)
        if old and kind == "rename":
            return f"RENAME COLUMN {old} TO {name}"
        added = f"ADD {name} INT {self.random.choice(['FIRST', 'AFTER id', 'AFTER a', ''])}"
        return f"DROP {old}, {added}" if old else added

    def alter(self, kind, mark):
        self.sql.execute(f"ALTER TABLE t {mark} {self.alteration(kind)}")

    def truth(self):
        lists = {f"{name}:{value}": "" for name, values in VALUES.items() for value in values}
        for row in self.sql.query_dicts("SELECT * FROM t ORDER BY id"):
            for name in VALUES:
                lists[f"{name}:{row[name]}"] += f"{row['id']}.{row['version']} "
        return lists

    def stale_keys(self):
        truth = self.truth()
        return [
            key for key, value in zip(truth, self.client.mget(truth), strict=True) if value not in (None, truth[key])
        ]


KINDS = ["swap", "reorder", "add", "replace", "rename", "drop"]
STATES = ["running", "frozen", "stopped", "restarted"]


@pytest.fixture(params=["DEFAULT", "FULL"])
def play(request, private_sql, redis, start_worker):
    """play(randomness, rounds) takes a state of the worker and some kinds of ALTER for each round."""
    sql = private_sql
    sql.execute(f"SET GLOBAL binlog_row_metadata = {request.param}")

    def play_rounds(randomness, rounds):
        rules = [{"table": f"{sql.name}.t", "keys": [f"{name}:{{{name}}}" for name in VALUES]}]
        url = sql.url_for(port=link.port, user=reader_account(sql))
        worker = start_worker(binlog_config(sql, redis, rules, url, second_delete_after="10ms"))
        # A worker that has seen the CREATE knows that a swap changes no value, and has no other cause to sweep.
        table = Table(sql, redis.client, randomness)
        wait_done(worker, sql)
        for number, (state, kinds) in enumerate(rounds):
            redis.client.mset(table.truth())
            link.mark = f"/* round {number} */" if state == "restarted" else ""
            with meanwhile(worker, "stopped" if link.mark else state):
                sql.execute("FLUSH TABLES t")  # which gives it a new id, so its columns are looked up again
                for kind in kinds:
                    for _ in range(randomness.randint(2, 6)):
                        table.change()
                    last_alter = binlog_end(sql)
                    table.alter(kind, link.mark if kind == kinds[-1] else "")
                table.change()
            if link.mark:
                wait_until(lambda end=last_alter: position_of(worker) >= end, "the rows before the ALTER to be done")
                with meanwhile(worker, "stopped"):
                    link.mark = ""
            wait_done(worker, sql)
            assert table.stale_keys() == [], (number, state, kinds)

    with StoppingProxy(sql.port) as link:
        yield play_rounds


def position_of(worker):
    binlog = worker.status()["invalidate"]["binlog"]
    return binlog.get("file", 0), binlog.get("position", 0)


def test_alters_leave_no_stale_key(play):
    rounds = [("frozen", ["swap"]), ("restarted", ["swap"]), ("stopped", ["reorder"]), ("running", KINDS)]
    play(random.Random(1), [*rounds, ("frozen", ["replace"]), ("stopped", ["add", "swap"])])


@pytest.mark.soak
def test_torture_alters(play):
    seed = random.randrange(2**32)
    print(f"seed {seed}")
    r = random.Random(seed)
    play(r, [(r.choice(STATES), r.sample(KINDS, r.choice([1, 1, 2, 4]))) for _ in range(40)])
