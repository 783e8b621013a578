"""Writes, in the spelling of each contender, and what MySQL must hold after them."""

import hashlib
import itertools
import json
import random
import time
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bench.events import connect_struct
from bench.meter import require
from stack import Database

HOT_ROWS = 1000
_STAMP_STEP = 10**9
_REFUSED_STATUS = b"longer than the column allows"
_COLUMNS = {"id": "int64", "name": "string", "price": "int32", "stock": "int32", "status": "string", "version": "int64"}
_DEFINITION = """id BIGINT PRIMARY KEY, name VARCHAR(64) NOT NULL, price INT NOT NULL, stock INT NOT NULL,
    status VARCHAR(16) NOT NULL, version BIGINT NOT NULL"""
_FIELDS = b'"name":"%s","price":%d,"stock":%d,"status":"%s","version":%d}'

Row = tuple[int, bytes, int, int, bytes, int]
Chooser = Callable[[int, int], Sequence[int]]  # the ids of that many writes, in a table of that many rows


def zipf(count: int, rows: int) -> list[int]:
    """Exponent 1, with the popular rows scattered over the table."""
    generator = random.Random(2)
    ids = list(range(rows))
    generator.shuffle(ids)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, rows + 1)))
    return generator.choices(ids, cum_weights=weights, k=count)


def uniform(count: int, rows: int) -> list[int]:
    return random.Random(3).choices(range(rows), k=count)


def rising(count: int, _rows: int) -> range:
    return range(count)


def require_rows(shop: Database, table: str, columns: str, rows: Iterable[tuple[int, ...]]) -> None:
    sums = [zlib.crc32(",".join(map(str, row)).encode()) for row in rows]
    found = shop.query(f"SELECT COUNT(*), SUM(CRC32(CONCAT_WS(',', {columns}))) FROM {table}")
    require(found[0], (len(sums), sum(sums)), f"rows of {table} and their checksum")


@dataclass(frozen=True)
class Table:
    """`rows` are loaded beforehand. A table with none takes inserts, and is emptied before each run."""

    name: str
    rows: int
    more_definition: str = ""

    def create(self, shop: Database) -> None:
        """Unless it exists: tables stay loaded from one workload to the next."""
        if shop.query("SHOW TABLES LIKE %s", self.name):
            return
        shop.execute(f"CREATE TABLE {self.name} ({_DEFINITION}{self.more_definition})")
        thousand = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(1000))
        for first in range(0, self.rows, 100_000):
            shop.execute(
                f"INSERT INTO {self.name} WITH digits AS ({thousand}) "
                "SELECT id, CONCAT('Product ', id), 0, 0, 'new', 0 FROM "
                f"(SELECT {first} + 1000 * high.n + low.n AS id FROM digits high, digits low WHERE high.n < 100) ids "
                f"WHERE id < {self.rows} ORDER BY id"
            )


class WriteSet(ABC):
    """`ids` has, for each message, the row of `table` that is its Kafka key. Its partition is that id's remainder.

    A set spells itself only for the baselines that it is run against.
    """

    def __init__(self, table: Table, ids: Sequence[int], refused_count: int = 0) -> None:
        self.table = table
        self.ids = ids
        self.refused_count = refused_count

    def entries(self) -> list[dict[str, str]]:
        """For `write_behind.tables`."""
        return [{"table": f"shop.{self.table.name}"}]

    def connect_records(self) -> Iterator[bytes]:
        raise NotImplementedError

    def jdbc_settings(self) -> dict[str, str]:
        raise NotImplementedError

    def statements(self, connections: int, rows_each: int) -> list[list[bytes]]:
        """For each connection, multi-row statements over its own rows, each sorted by key."""
        raise NotImplementedError

    @abstractmethod
    def messages(self) -> Iterator[bytes]: ...

    @abstractmethod
    def unfinished_query(self, partitions: int) -> str:
        """Counts the partitions whose last write is not committed yet."""

    @abstractmethod
    def reset(self, shop: Database) -> None: ...

    @abstractmethod
    def verify(self, shop: Database) -> None: ...


class Writes(WriteSet):
    """Whole rows, upserted or inserted. Each has a version of its own, which `stamp` keeps apart from other sets'.

    With `refuse_every`, that share of them has a value that MySQL refuses.
    """

    columns: Sequence[str] = tuple(_COLUMNS)

    def __init__(
        self, table: Table, ids: Sequence[int], stamp: int, with_ids: bool = False, refuse_every: int = 0
    ) -> None:
        self._first_version = stamp * _STAMP_STEP
        self._with_ids = with_ids
        self._refused = range(0, len(ids), refuse_every) if refuse_every else range(0)
        super().__init__(table, ids, len(self._refused))

    def _row(self, index: int) -> Row:
        id_, version = self.ids[index], self._first_version + index
        status = _REFUSED_STATUS if index in self._refused else b"active"
        return id_, b"Product %d" % id_, version % 9973, version % 101, status, version

    def _rows(self) -> Iterator[Row]:
        return map(self._row, range(len(self.ids)))

    def messages(self) -> Iterator[bytes]:
        if self.table.rows:
            template = b'{"op":"upsert","table":"shop.%s","key":{"id":%%d},"set":{' % self.table.name.encode()
        else:
            template = b'{"op":"insert","table":"shop.%s","set":{"id":%%d,' % self.table.name.encode()
        template += _FIELDS
        if self._with_ids:
            return (template % row + b',"id":"order-%d"}' % row[-1] for row in self._rows())
        return (template % row + b"}" for row in self._rows())

    def connect_records(self) -> Iterator[bytes]:
        schema = json.dumps(connect_struct("row", _COLUMNS), separators=(",", ":")).encode()
        template = b'{"schema":' + schema + b',"payload":{"id":%d,' + _FIELDS + b"}"
        return (template % row for row in self._rows())

    def statement(self, values: str) -> str:
        insert = f"INSERT INTO {self.table.name} ({','.join(self.columns)}) VALUES {values}"
        updates = ",".join(f"{column}=VALUES({column})" for column in self.columns[1:])
        return f"{insert} ON DUPLICATE KEY UPDATE {updates}" if self.table.rows else insert

    def jdbc_settings(self) -> dict[str, str]:
        values = f"({','.join('?' * len(self.columns))})"
        return {"statement": self.statement(values), "columns": ",".join(self.columns)}

    def statements(self, connections: int, rows_each: int) -> list[list[bytes]]:
        return [[self._spelled(rows) for rows in share] for share in self._batches(connections, rows_each)]

    def statements_with_ids(self, connections: int, rows_each: int) -> list[list[bytes]]:
        """Each statement's transaction also stores a digest for each of its rows, in the table `ids`."""

        def transaction(rows: list[Row]) -> list[bytes]:
            digests = sorted(hashlib.sha256(b"%d" % row[-1]).hexdigest()[:32] for row in rows)
            now_ms = time.time_ns() // 1_000_000
            insert = "INSERT INTO ids VALUES " + ",".join(f"(x'{digest}',{now_ms})" for digest in digests)
            return [b"BEGIN", self._spelled(rows), insert.encode(), b"COMMIT"]

        return [[sql for rows in share for sql in transaction(rows)] for share in self._batches(connections, rows_each)]

    def _batches(self, connections: int, rows_each: int) -> list[list[list[Row]]]:
        shares: list[list[Row]] = [[] for _ in range(connections)]
        for row in self._rows():
            shares[row[0] % connections].append(row)
        return [[share[at : at + rows_each] for at in range(0, len(share), rows_each)] for share in shares]

    def _spelled(self, rows: list[Row]) -> bytes:
        rows.sort(key=lambda row: row[0])
        return self.statement("%s").encode() % b",".join(b"(%d,'%s',%d,%d,'%s',%d)" % row for row in rows)

    @cached_property
    def _last_writes(self) -> dict[int, int]:
        """The index of each row's last write that MySQL accepts."""
        return {id_: index for index, id_ in enumerate(self.ids) if index not in self._refused}

    def _final_version(self, id_: int) -> int:
        return self._first_version + self._last_writes[id_]

    def unfinished_query(self, partitions: int) -> str:
        last = {id_ % partitions: id_ for id_ in sorted(self._last_writes, key=self._last_writes.__getitem__)}
        rows = " OR ".join(f"(id = {id_} AND version = {self._final_version(id_)})" for id_ in last.values())
        return f"SELECT {len(last)} - COUNT(*) FROM {self.table.name} WHERE {rows}"

    def reset(self, shop: Database) -> None:
        self.table.create(shop)
        if not self.table.rows:
            shop.execute(f"TRUNCATE {self.table.name}")

    @cached_property
    def _checksum(self) -> int:
        return sum(zlib.crc32(b"%d,%s,%d,%d,%s,%d" % self._row(index)) for index in self._last_writes.values())

    def verify(self, shop: Database) -> None:
        found = shop.query(
            f"SELECT COUNT(*), SUM(CRC32(CONCAT_WS(',', {','.join(self.columns)}))) FROM {self.table.name} "
            f"WHERE version DIV {_STAMP_STEP} = {self._first_version // _STAMP_STEP}"
        )
        require(found[0], (len(self._last_writes), self._checksum), f"rows of {self.table.name} and their checksum")


class Increments(Writes):
    """Each adds 1 to a row's `version`."""

    columns = ("id", "version")

    def messages(self) -> Iterator[bytes]:
        template = b'{"op":"upsert","table":"shop.%s","key":{"id":%%d},"add":{"version":1}}' % self.table.name.encode()
        return (template % id_ for id_ in self.ids)

    def statement(self, values: str) -> str:
        insert = f"INSERT INTO {self.table.name} (id,version) VALUES {values}"
        return f"{insert} ON DUPLICATE KEY UPDATE version=version+VALUES(version)"

    @cached_property
    def _totals(self) -> Counter[int]:
        return Counter(self.ids)

    def _final_version(self, id_: int) -> int:
        return self._totals[id_]

    def reset(self, shop: Database) -> None:
        shop.execute(
            f"CREATE TABLE IF NOT EXISTS {self.table.name} (id BIGINT PRIMARY KEY, version BIGINT NOT NULL)",
            f"REPLACE INTO {self.table.name} VALUES {','.join(f'({id_},0)' for id_ in range(self.table.rows))}",
        )

    def verify(self, shop: Database) -> None:
        found = shop.query(f"SELECT id, version FROM {self.table.name}")
        require(len(found), self.table.rows, "counters")
        require(sum(total != self._totals[id_] for id_, total in found), 0, "wrong counters")
