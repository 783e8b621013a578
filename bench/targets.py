"""The targets, and whether the figures meet them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench import python_client, spring
from bench.results import (
    CONNECT,
    DEBEZIUM_DEFAULTS,
    DEBEZIUM_LATENCY,
    DEBEZIUM_RATE,
    HALVES,
    JAVA,
    JAVA_TWO,
    LARGE,
    MYSQL_ALONE,
    MYSQL_WITH_IDS,
    OURS,
    REDIS_ALONE,
    REFUSING,
    REPLAY,
    SMALL,
    Outcome,
)

_FLAT = 1.25
_FLUSH_INTERVAL_MS = 100  # the default
_DEBEZIUM_PATHS = (DEBEZIUM_DEFAULTS, DEBEZIUM_RATE, DEBEZIUM_LATENCY)


@dataclass(frozen=True)
class Verdict:
    measured: str
    target: str
    met: bool | None  # None where there is no target


def _ratio(outcome: Outcome, other: str, figure: str = "per_second") -> float:
    return outcome.median(OURS, figure) / outcome.median(other, figure)


def _beside(outcome: Outcome, other: str, figure: str, unit: str, decimals: int = 1) -> str:
    ours, theirs = outcome.median(OURS, figure), outcome.median(other, figure)
    return f"{ours:,.{decimals}f} {unit}, {ours / theirs:.2f}× {other}"


def _rate(outcome: Outcome, *others: str) -> str:
    return ", ".join(
        [f"{outcome.median(OURS):,.0f}/s", *(f"{_ratio(outcome, other):.2f}× {other}" for other in others)]
    )


def _memory(outcome: Outcome) -> Verdict:
    return Verdict(
        _beside(outcome, JAVA, "peak_mb", "MB"), "memory under half of Java's", _ratio(outcome, JAVA, "peak_mb") < 0.5
    )


def _costs(outcome: Outcome) -> Iterator[Verdict]:
    yield Verdict(
        _beside(outcome, JAVA, "cpu_us", "µs"), "CPU under half of Java's", _ratio(outcome, JAVA, "cpu_us") < 0.5
    )
    yield _memory(outcome)


def _at_least(outcome: Outcome, factor: float, other: str, *also_shown: str) -> Verdict:
    return Verdict(_rate(outcome, other, *also_shown), f"{factor}× {other}", _ratio(outcome, other) >= factor)


def _mixed_backlog(outcome: Outcome) -> Iterator[Verdict]:
    yield _at_least(outcome, 2, max(JAVA, JAVA_TWO, key=outcome.median))


def _backlog(outcome: Outcome) -> Iterator[Verdict]:
    yield _at_least(outcome, 0.85, REDIS_ALONE, JAVA)
    yield from _costs(outcome)


def _schema_backlog(outcome: Outcome) -> Iterator[Verdict]:
    yield Verdict(_rate(outcome, JAVA, REDIS_ALONE), "ahead of Java", _ratio(outcome, JAVA) > 1)
    yield from _costs(outcome)


def _latency(outcome: Outcome) -> Iterator[Verdict]:
    for name, figure in (("p99", "p99_ms"), ("p99.99", "p9999_ms")):
        measured = f"{name} {_beside(outcome, JAVA, figure, 'ms')}"
        yield Verdict(measured, "no worse than Java", _ratio(outcome, JAVA, figure) <= 1)


def _commit_backlog(outcome: Outcome) -> Iterator[Verdict]:
    best = max(_DEBEZIUM_PATHS, key=outcome.median)
    yield Verdict(_rate(outcome, best), "5× the best Debezium", _ratio(outcome, best) >= 5)
    yield _at_least(outcome, 2, JAVA, MYSQL_ALONE)
    yield Verdict(_beside(outcome, JAVA, "peak_mb", "MB"), "under 50 MB", outcome.median(OURS, "peak_mb") < 50)


def _commit_delay(outcome: Outcome) -> Iterator[Verdict]:
    for percentile, share, target in (("p50", 0.5, "at most half of"), ("p99", 1, "no worse than")):
        figure = f"{percentile}_ms"
        theirs, best = min((outcome.median(name, figure), name) for name in _DEBEZIUM_PATHS)
        measured = f"{percentile} {_beside(outcome, best, figure, 'ms', decimals=2)}"
        yield Verdict(measured, f"{target} the best Debezium", outcome.median(OURS, figure) <= share * theirs)


def _lookups(outcome: Outcome) -> Iterator[Verdict]:
    yield _at_least(outcome, 0.5, MYSQL_ALONE)


def _lists(outcome: Outcome) -> Iterator[Verdict]:
    def by_size(figure: str, unit: str) -> str:
        return ", ".join(
            f"{outcome.median(size, figure):.1f} {unit} among {outcome.median(size, 'other_keys'):,.0f} keys"
            for size in (SMALL, LARGE)
        )

    yield Verdict(f"p99 {by_size('p99_ms', 'ms')}", "within 50 ms", outcome.median(LARGE, "p99_ms") <= 50)
    met = outcome.median(LARGE, "redis_cpu_us") <= 2 * outcome.median(SMALL, "redis_cpu_us")
    yield Verdict(f"Redis CPU {by_size('redis_cpu_us', 'µs')}", "within 2× at 100× the keys", met)


def _faster_sink(outcome: Outcome) -> str:
    return max((name for name in (JAVA, CONNECT) if name in outcome.runs), key=outcome.median)


def _times_the_sink(outcome: Outcome, factor: int) -> Iterator[Verdict]:
    sink = _faster_sink(outcome)
    yield Verdict(_rate(outcome, sink), f"{factor}× the faster sink", _ratio(outcome, sink) >= factor)
    yield _memory(outcome)


def _zipf(outcome: Outcome) -> Iterator[Verdict]:
    yield from _times_the_sink(outcome, 2)
    share = 1 / _ratio(outcome, REPLAY)
    yield Verdict(
        f"WAL replay {outcome.median(REPLAY):,.0f}/s, {share:.2f}× live", "at least the live rate", share >= 1
    )


def _unmerged(outcome: Outcome) -> Iterator[Verdict]:
    sink = _faster_sink(outcome)
    met = _ratio(outcome, sink) > 1 and _ratio(outcome, MYSQL_ALONE) >= 0.9
    yield Verdict(_rate(outcome, sink, MYSQL_ALONE), "ahead of the sinks, 0.9× MySQL alone", met)
    yield _memory(outcome)


def _near_mysql(outcome: Outcome) -> Iterator[Verdict]:
    yield _at_least(outcome, 0.8, MYSQL_ALONE, *outcome.runs.keys() & {MYSQL_WITH_IDS})


def _write_latency(outcome: Outcome) -> Iterator[Verdict]:
    p50, p99 = outcome.median(OURS, "p50_ms"), outcome.median(OURS, "p99_ms")
    met = p99 <= _FLUSH_INTERVAL_MS + 20
    yield Verdict(f"p50 {p50:.0f} ms, p99 {p99:.0f} ms", "p99 within `flush_interval` plus 20 ms", met)


def _groups(outcome: Outcome, factor: float, other: str) -> Iterator[Verdict]:
    yield _at_least(outcome, factor, other)
    share = 1 / _ratio(outcome, REFUSING)
    measured = f"with 1% refused {outcome.median(REFUSING):,.0f}/s, {share:.2f}× clean"
    yield Verdict(measured, "two thirds of the clean rate", share >= 2 / 3)


def _idle(outcome: Outcome) -> Iterator[Verdict]:
    memory, cpu = outcome.median(OURS, "resident_mb"), outcome.median(OURS, "cpu_percent")
    yield Verdict(f"{memory:.1f} MB", "under 30 MB", memory < 30)
    yield Verdict(f"{cpu:.2f}% of a core", "at most 0.5%", cpu <= 0.5)


def _many_partitions(outcome: Outcome) -> Iterator[Verdict]:
    for half in HALVES:
        small, large = f"{half}, {SMALL}", f"{half}, {LARGE}"
        starts = {size: outcome.median(size, "start_cpu_seconds") for size in (small, large)}
        shown = ", ".join(f"{cpu:.2f} s at {outcome.median(size, 'count'):,.0f}" for size, cpu in starts.items())
        met = starts[large] <= 10 * _FLAT * starts[small]
        yield Verdict(f"{half} start-up CPU {shown}", f"linear, within {_FLAT}×", met)
        idle = outcome.median(large, "cpu_percent")
        yield Verdict(f"{half} idle {idle:.2f}% of a core", "at most 3%", idle <= 3)


def _flat_memory(outcome: Outcome) -> Iterator[Verdict]:
    peaks = (
        f"{outcome.median(size, 'peak_mb'):.0f} MB at {outcome.median(size, 'count'):,.0f}" for size in (SMALL, LARGE)
    )
    met = outcome.median(LARGE, "peak_mb") <= _FLAT * outcome.median(SMALL, "peak_mb")
    yield Verdict(", ".join(peaks), f"memory within {_FLAT}× at 10× the backlog", met)


def _growth(outcome: Outcome) -> Iterator[Verdict]:
    """At five times the size, quadratic work would run at a fifth of the rate."""
    rates = (f"{outcome.median(size):,.0f}/s at {outcome.median(size, 'count'):,.0f}" for size in (SMALL, LARGE))
    yield Verdict(", ".join(rates), "half the rate at 5× the size", outcome.median(LARGE) >= outcome.median(SMALL) / 2)


def _fetch(outcome: Outcome) -> Iterator[Verdict]:
    plain, *ours = outcome.runs
    for method in ours:
        rate = outcome.median(method)
        yield Verdict(f"{method} {rate:,.0f}/s, {rate / outcome.median(plain):.2f}× {plain.upper()}", "", None)


def _hit_rate(outcome: Outcome, ours: str, other: str, least: float | None = None) -> Verdict:
    ratio = outcome.median(ours) / outcome.median(other)
    measured = f"{ours} {outcome.median(ours):,.0f}/s, {ratio:.2f}× {other}"
    return Verdict(measured, f"{least}× stock", ratio >= least) if least else Verdict(measured, "", None)


def _spring(outcome: Outcome) -> Iterator[Verdict]:
    yield _hit_rate(outcome, spring.IN_REDIS, spring.STOCK, 0.9)
    yield _hit_rate(outcome, spring.LOCAL, spring.STOCK, 20)
    yield _hit_rate(outcome, spring.FETCH_LOCAL, spring.REDISSON)
    yield _hit_rate(outcome, spring.FETCH_ALL, spring.STOCK)


def _python(outcome: Outcome) -> Iterator[Verdict]:
    names = python_client.CONTENDERS
    yield _hit_rate(outcome, names["redis"], names["stock"], 0.9)
    yield _hit_rate(outcome, names["local"], names["stock"], 20)
    yield _hit_rate(outcome, names["fetch"], names["client"])
    yield _hit_rate(outcome, names["many"], names["client"])


_JUDGES: dict[str, Callable[[Outcome], Iterator[Verdict]]] = {
    "mixed_backlog": _mixed_backlog,
    "backlog": _backlog,
    "schema_backlog": _schema_backlog,
    "latency": _latency,
    "commit_backlog": _commit_backlog,
    "commit_delay": _commit_delay,
    "lookups": _lookups,
    "lists": _lists,
    "zipf": _zipf,
    "hot": lambda outcome: _times_the_sink(outcome, 10),
    "unmerged": _unmerged,
    "likes": lambda outcome: _groups(outcome, 5, JAVA),
    "orders": lambda outcome: _groups(outcome, 0.7, MYSQL_ALONE),
    "near_mysql": _near_mysql,
    "write_latency": _write_latency,
    "idle": _idle,
    "many_partitions": _many_partitions,
    "flat_memory": _flat_memory,
    "growth": _growth,
    "fetch": _fetch,
    "fetch_many": _fetch,
    "spring": _spring,
    "python": _python,
    "warm": lambda outcome: iter([_at_least(outcome, 0.4, REDIS_ALONE)]),
    "fill": lambda outcome: iter([Verdict(_rate(outcome, REDIS_ALONE), "", None)]),
}


def verdict_rows(label: str, outcome: Outcome) -> list[list[str]]:
    """Workload, measurement, target and result."""
    words = {True: "met", False: "MISSED", None: ""}
    verdicts = enumerate(_JUDGES[outcome.judge](outcome))
    return [["" if index else label, one.measured, one.target, words[one.met]] for index, one in verdicts]
