"""Writes that arrive in any order, of which each row keeps the latest: by `max`, or by a version column."""

import random
from collections.abc import Iterator, Sequence
from functools import partial

from bench.results import Runs
from bench.rig import Rig, Workload
from bench.write_data import Table, WriteSet, require_rows, uniform
from bench.writes import WriteBacklog
from stack import Database

_WRITES_PER_ROW = 5
_IN_ORDER_AT_END = 200  # so that each partition's last message leaves a row to wait for


class Versions(WriteSet):
    """With `delete_every`, that share of the messages are deletes with a version."""

    _UPSERT = b'{"op":"upsert","table":"shop.profiles","key":{"id":%d},"set":{"version":%d,"score":%d}}'
    _DELETE = b'{"op":"delete","table":"shop.profiles","key":{"id":%d},"set":{"version":%d}}'

    def __init__(self, table: Table, ids: Sequence[int], _stamp: int, delete_every: int = 0) -> None:
        super().__init__(table, ids)
        shuffled = len(ids) - _IN_ORDER_AT_END
        versions = [*random.Random(7).sample(range(shuffled), shuffled), *range(shuffled, len(ids))]
        self._writes = list(zip(ids, versions, strict=True))
        self._deleting = range(0, shuffled, delete_every) if delete_every else range(0)

    def entries(self) -> list[dict[str, str]]:
        return [{"table": "shop.profiles", "version_column": "version"}]

    def messages(self) -> Iterator[bytes]:
        for id_, version in self._writes:
            is_delete = version in self._deleting
            yield self._DELETE % (id_, version) if is_delete else self._UPSERT % (id_, version, 3 * version)

    def unfinished_query(self, partitions: int) -> str:
        last = {id_ % partitions: f"(id = {id_} AND version = {version})" for id_, version in self._writes}
        return f"SELECT {len(last)} - COUNT(*) FROM profiles WHERE {' OR '.join(last.values())}"

    def reset(self, shop: Database) -> None:
        shop.execute(
            "DROP TABLE IF EXISTS profiles",
            "CREATE TABLE profiles (id BIGINT PRIMARY KEY, version BIGINT NOT NULL, score BIGINT NOT NULL)",
        )

    def verify(self, shop: Database) -> None:
        latest = dict(sorted(self._writes))
        rows = ((id_, version, 3 * version) for id_, version in latest.items() if version not in self._deleting)
        require_rows(shop, "profiles", "id, version, score", rows)


class Maxima(Versions):
    _UPSERT = b'{"op":"upsert","table":"shop.profiles","key":{"id":%d},"max":{"version":%d,"score":%d}}'

    def entries(self) -> list[dict[str, str]]:
        return [{"table": "shop.profiles"}]


def _alone(kind: type[Versions], count: int, rig: Rig, delete_every: int = 0) -> Runs:
    def backlog(size: int) -> WriteBacklog:
        table = Table("profiles", size // _WRITES_PER_ROW)
        return WriteBacklog(rig, table, uniform, size, kind, delete_every=delete_every)

    return rig.small_and_large(count, lambda size: backlog(size).ours)


WORKLOADS = [
    Workload("max", "Upserts with `max`", "growth", partial(_alone, Maxima, 1_000_000)),
    Workload("versions", "Versioned upserts", "growth", partial(_alone, Versions, 600_000)),
    Workload(
        "versioned-deletes",
        "Versioned upserts, 20% deletes",
        "growth",
        partial(_alone, Versions, 400_000, delete_every=5),
    ),
]
