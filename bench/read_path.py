"""What readers get: a cache hit through the library, and the jobs that fill Redis for them."""

import json
import random
from collections.abc import Callable
from functools import partial

from bench.cache import encode_command, feed, in_writes, key_of
from bench.meter import Span, poll, require
from bench.results import OURS, PROGRAMS, REDIS_ALONE, Figures, Runs
from bench.rig import Rig, Workload
from bench.write_data import Table
from bench.writes import items
from stack.paths import ROOT
from stack.process import run

_ONE_KEY = {"get": "Plain `GET`", "fetch": "`fetch`, hit in Redis", "fetch_local": "`fetch`, local hit"}
_MANY_KEYS = {
    "mget": "Plain `MGET`",
    "fetch_many": "`fetch_many`, hits in Redis",
    "fetch_many_local": "`fetch_many`, local hits",
}
FETCH_METHODS = _ONE_KEY | _MANY_KEYS
_TTL_SECONDS = 3600
_FILTER_KEY = "cachewarden:bloom:items"
_HASHES, _BITS_PER_VALUE = 7, 10  # for 1% of false positives


def _fetch(rig: Rig, keys: int = 1) -> Runs:
    rig.redis.client.flushall()
    names, reads = (_ONE_KEY, 20_000) if keys == 1 else (_MANY_KEYS, 5_000)
    command = [str(word) for word in (PROGRAMS / "fetch", rig.redis.port, 1, rig.scaled(reads), 200, keys)]
    rounds = [json.loads(run(command).splitlines()[-1]) for _ in range(rig.rounds)]
    return {name: [figures[method] for figures in rounds] for name, method in zip(names, _ONE_KEY, strict=True)}


def _servers(rig: Rig) -> dict[str, object]:
    return {"redis": {"url": rig.redis.url}, "mysql": {"url": rig.shop.url}}


def _warm(rig: Rig) -> Runs:
    table, client = items(rig), rig.redis.client
    table.create(rig.shop)
    count = table.rows * 3 // 4
    rule = {"key": "product:{id}", "query": f"SELECT id, name AS value FROM items WHERE id < {count}", "ttl": "1h"}
    values = {key_of(id_).encode(): b"Product %d" % id_ for id_ in range(count)}
    writes = in_writes([encode_command(b"SET", *pair, b"EX", b"%d" % _TTL_SECONDS) for pair in values.items()], 1000)
    sample = list(values)[:: max(count // 1000, 1)]

    def measure(fill: Callable[[], object]) -> Figures:
        client.flushall()
        span = Span(servers={"redis": [rig.redis.pid], "mysql": [rig.mysql.pid]})
        fill()
        figures = span.finish(count)
        require(client.eval("return #redis.call('KEYS', 'product:*')", 0), count, "warmed keys")
        found = zip(sample, rig.redis.raw.mget(sample), strict=True)
        require(sum(not value.endswith(values[key]) for key, value in found), 0, "wrong values")
        return figures

    ours = partial(rig.command, _servers(rig) | {"refresh": {"rules": [rule]}}, "warm", "--rate", "0")
    return rig.interleave(
        {OURS: partial(measure, ours), REDIS_ALONE: partial(measure, partial(feed, rig.redis, writes))}
    )


def _check_filter(rig: Rig, rows: int) -> None:
    script = rig.redis.client.register_script((ROOT / "client/scripts/bloom.lua").read_text())

    def maybes(ids: range) -> int:
        return sum(script([_FILTER_KEY], ["check", *ids]))

    poll(lambda: maybes(range(-1000, 0)) < 50, "the filter's answering absent")
    present = range(0, rows, rows // 1000)[:1000]
    require(maybes(present), len(present), "rows that the filter knows")


def _build_filter(rig: Rig, table: Table) -> Figures:
    rig.redis.client.flushall()
    filter_ = {"name": "items", "table": "shop.items", "column": "id", "topics": [rig.new_topic(1)]}
    filter_ |= {"longest_write": "0", "rows_per_second": "0"}
    config = rig.kafka_settings(rig.new_name("ours")) | _servers(rig) | {"bloom": {"filters": [filter_]}}
    with rig.worker(config) as worker:
        span = Span(worker.pid)
        poll(lambda: rig.redis.client.hexists(_FILTER_KEY, "live"), "the end of the build", worker.pid)
        figures = span.finish(table.rows)
        _check_filter(rig, table.rows)
    return figures


def _bloom(rig: Rig) -> Runs:
    table, client = items(rig), rig.redis.client
    table.create(rig.shop)
    count = table.rows // 5
    bits = random.Random(4).choices(range(table.rows * _BITS_PER_VALUE), k=count * _HASHES)
    words = [word for bit in bits for word in (b"SET", b"u1", b"%d" % bit, b"1")]
    commands = [encode_command(b"BITFIELD", b"bits", *words[at : at + 2048]) for at in range(0, len(words), 2048)]
    writes = in_writes(commands, 4)

    def redis_alone() -> Figures:
        client.flushall()
        span = Span(servers={"redis": [rig.redis.pid]})
        feed(rig.redis, writes)
        figures = span.finish(count)
        require(client.bitcount("bits"), len(set(bits)), "bits set")
        return figures

    return rig.interleave({OURS: partial(_build_filter, rig, table), REDIS_ALONE: redis_alone})


WORKLOADS = [
    Workload("fetch", "Cache hit, one thread", "fetch", _fetch),
    Workload("fetch_many", "100 cache hits at once, one thread", "fetch_many", partial(_fetch, keys=100)),
    Workload("warm", "`warm --rate 0` (keys)", "warm", _warm),
    Workload("bloom", "Bloom filter build (rows)", "fill", _bloom),
]
