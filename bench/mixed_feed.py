"""A backlog as real feeds have it: compressed, from several tables, and with most changed rows not in the cache."""

import random
from collections.abc import Iterator
from functools import partial

from bench import events
from bench.cache import BYSTANDERS, Cache
from bench.invalidation import Contender, drain, our_invalidator, sampled_witnesses
from bench.results import JAVA, JAVA_TWO, OURS, Figures, Runs
from bench.rig import PARTITIONS, Message, Rig, Workload

_PREFIXES = {"products": "product", "skus": "sku", "offers": "offer"}  # of the tables that have a rule
_TABLES = [*_PREFIXES, "drafts", "imports"]
_PRESENT_SHARE = 20
_VARIANTS = 1000
_RULES = [events.RULE | {"table": f"shop.{table}", "keys": [f"{key}:{{id}}"]} for table, key in _PREFIXES.items()]


class MixedFeed:
    """Each table has an equal share of the events. Those of tables without a rule name the bystanders."""

    def __init__(self, rig: Rig, count: int, compression: str) -> None:
        self._rig = rig
        self._cache = Cache(rig.redis, {"url": rig.redis.url}, tuple(_PREFIXES.values()))
        self._rows = count // len(_TABLES)
        self._present = self._rows // _PRESENT_SHARE
        self._topic = rig.backlog(self._messages(), compression=compression)

    def _messages(self) -> Iterator[Message]:
        generator = random.Random(6)
        absent = range(self._present + BYSTANDERS, self._rows + BYSTANDERS)
        named = [*range(self._present), *absent]
        bystanders = [self._present + at % BYSTANDERS for at in range(self._rows)]
        changes = [(table, id_) for table in _TABLES for id_ in (named if table in _PREFIXES else bystanders)]
        # Each partition ends with a product that is present, which shows when the partition is done.
        last, changes = changes[:PARTITIONS], changes[PARTITIONS:]
        generator.shuffle(changes)
        variants = {table: [events.varied(table, generator) for _ in range(_VARIANTS)] for table in _TABLES}
        for at, (table, id_) in enumerate(changes + last):
            yield at % PARTITIONS, b'{"id":%d}' % id_, variants[table][at // PARTITIONS % _VARIANTS]([id_])

    def ours(self) -> Figures:
        return self._drain(our_invalidator(self._rig, self._cache, events.DEBEZIUM, self._topic, rules=_RULES))

    def java(self, consumers: int) -> Figures:
        rig, rules = self._rig, ",".join(f"{table}:{prefix}" for table, prefix in _PREFIXES.items())
        settings = {"group": rig.new_name("java"), "topic": self._topic, "port": rig.redis.port}
        return self._drain(rig.java(**settings, rules=rules, consumers=consumers))

    def _drain(self, contender: Contender) -> Figures:
        witnesses = [*range(PARTITIONS), *sampled_witnesses(list(range(self._present)))]
        servers = {"kafka": [self._rig.kafka.pid]}
        return drain(self._cache, self._present, witnesses, contender, servers, event_count=self._rows * len(_TABLES))


def _compare(compression: str, rig: Rig) -> Runs:
    feed = MixedFeed(rig, rig.scaled(2_000_000, least=10_000), compression)
    if rig.wants(JAVA) or rig.wants(JAVA_TWO):
        feed.java(2)  # warms up the JVM and the broker
    return rig.interleave({OURS: feed.ours, JAVA: partial(feed.java, 1), JAVA_TWO: partial(feed.java, 2)})


WORKLOADS = [
    Workload(f"mixed-{codec}", f"Debezium, 5% present, {codec}", "mixed_backlog", partial(_compare, codec))
    for codec in ("lz4", "zstd")
]
