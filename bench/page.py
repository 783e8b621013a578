"""Writes results into docs/performance.md, between its markers, and draws its chart."""

import argparse
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bench import chart
from bench.read_path import FETCH_METHODS
from bench.results import LARGE, OURS, RESULTS, SMALL, Outcome, Report, merge
from bench.targets import verdict_rows
from bench.workloads import WORKLOADS
from stack.paths import ROOT

_BEGIN, _END = "<!-- `make bench-page` writes from here -->", "<!-- to here -->"
_BEGIN_COMMITS = "<!-- `make bench-page` writes the commit workloads from here -->"
_COMMITS = ("commit_backlog", "commit_delay")
_BEGIN_FEATURES = "<!-- `make bench-page` writes the features from here -->"
_FEATURES = ("lookups", "lists", "fetch_many", "spring", "python")
_ALL_PRESENT = ("backlog", "schema_backlog")
_BACKLOGS = ("mixed_backlog", *_ALL_PRESENT)
_WRITES = ("zipf", "hot", "unmerged", "near_mysql", "likes", "orders")
_GOAL_PER_SECOND = 10_000_000
_UTILISATION = 0.6


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], lead: str = "") -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    if not lines:
        return ""
    table = "\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines])
    return "\n\n".join(filter(None, [title, lead, table]))


def _judged_as(report: Report, *judges: str) -> list[Outcome]:
    outcomes = (report.outcomes[name] for name in WORKLOADS if name in report.outcomes)
    return [outcome for outcome in outcomes if outcome.judge in judges]


def _cell(outcome: Outcome, contender: str, figure: str, decimals: int = 0) -> str:
    value = outcome.median(contender, figure) if figure in outcome.runs[contender][0] else 0
    return f"{value:,.{decimals}f}" if value else ""


def _rate_cell(outcome: Outcome, contender: str) -> str:
    rates = [run["per_second"] for run in outcome.runs[contender]]
    spread = f" ({min(rates):,.0f} to {max(rates):,.0f})" if len(rates) > 1 else ""
    return _cell(outcome, contender, "per_second") + spread


def _contender_rows(outcomes: Iterable[Outcome], *figures: tuple[str, int], rate: bool = True) -> Iterator[list[str]]:
    for outcome in outcomes:
        for index, contender in enumerate(outcome.runs):
            names = ["" if index else outcome.title, FETCH_METHODS.get(contender, contender)]
            rates = [_rate_cell(outcome, contender)] if rate else []
            yield [*names, *rates, *(_cell(outcome, contender, *figure) for figure in figures)]


def _targets(outcomes: Iterable[Outcome]) -> str:
    rows = (row for outcome in outcomes for row in verdict_rows(outcome.title, outcome))
    return _section("### Targets", ["Workload", "cachewarden", "Target", "Result"], rows)


def _comparisons(report: Report) -> Iterator[str]:
    costs = ("count", 0), ("cpu_us", 2), ("peak_mb", 0)
    yield _section(
        "### Invalidation backlogs",
        ["Format", "Contender", "Events/s (range)", "Events", "CPU, µs each", "Peak MB", "Redis CPU, µs each"],
        _contender_rows(_judged_as(report, *_BACKLOGS), *costs, ("redis_cpu_us", 2)),
    )
    percentiles = ("p50_ms", 2), ("p99_ms", 2), ("p9999_ms", 2)
    yield _section(
        "### Produce to delete",
        ["Load", "Contender", "p50, ms", "p99, ms", "p99.99, ms", "Events a run", "CPU, µs each"],
        _contender_rows(_judged_as(report, "latency"), *percentiles, ("count", 0), ("cpu_us", 1), rate=False),
    )
    yield _section(
        "### Write backlogs",
        ["Writes", "Contender", "Writes/s (range)", "Writes", "CPU, µs each", "Peak MB", "MySQL CPU, µs each", "Batch"],
        _contender_rows(_judged_as(report, *_WRITES), *costs, ("mysql_cpu_us", 2), ("batch", 0)),
    )
    yield _section(
        "### The read path",
        ["Job", "Contender", "Per second (range)", "p50, µs", "p99, µs"],
        _contender_rows(_judged_as(report, "fetch", "warm", "fill"), ("p50_us", 1), ("p99_us", 1)),
    )


def _other_shapes(report: Report) -> str:
    rows = (
        [
            outcome.title,
            *(_cell(outcome, size, figure) for size in (SMALL, LARGE) for figure in ("count", "per_second")),
            _cell(outcome, LARGE, "cpu_us", 2),
            _cell(outcome, LARGE, "peak_mb"),
        ]
        for outcome in _judged_as(report, "growth")
    )
    header = ["Workload", "Small", "Per second", "Large", "Per second", "CPU, µs each", "Peak MB"]
    lead = "cachewarden alone, at two sizes. CPU and memory are the larger run's. Small runs show the fixed costs."
    return _section("### Other shapes of work", header, rows, lead)


def _needed(cpu_us: float) -> str:
    return f"{math.ceil(_GOAL_PER_SECOND * cpu_us / 1e6 / _UTILISATION):,}"


def _on_paper(report: Report) -> str:
    rows = (
        [
            outcome.title,
            *(_needed(outcome.median(OURS, figure)) for figure in ("cpu_us", "redis_cpu_us", "kafka_cpu_us")),
            f"{outcome.median(OURS, 'message_bytes') * 8 * _GOAL_PER_SECOND / 1e9:,.0f}",
        ]
        for outcome in _judged_as(report, *_ALL_PRESENT)
    )
    header = ["Format", "Instances, one core each", "Redis primaries", "Broker cores for fetching", "Gbit/s from Kafka"]
    lead = (
        f"Calculated, not measured: {_GOAL_PER_SECOND:,} events a second times the CPU time that one event cost each "
        f"process above, with every core {_UTILISATION:.0%} busy. See [Scaling out](#scaling-out)."
    )
    return _section("### Ten million events a second, on paper", header, rows, lead)


def _scale(report: Report) -> str:
    return "" if report.scale == 1 else f"Every size was multiplied by {report.scale:g}."


def _machine(report: Report) -> str:
    return _section("### Hardware and versions", ["Part", "Used"], report.machine.items())


def _commit_figures(report: Report) -> str:
    costs = ("cpu_us", 2), ("peak_mb", 0), ("mysql_cpu_us", 2)
    delays = ("p50_ms", 2), ("p99_ms", 2), ("p50_sent_ms", 2), ("p99_sent_ms", 2)
    sections = [
        "![Rate and delay from the commit](performance-commits.svg)",
        _scale(report),
        _targets(_judged_as(report, *_COMMITS)),
        _section(
            "### A backlog of single-row commits",
            [
                "Load",
                "Contender",
                "Rows/s (range)",
                "With second deletes",
                "Rows",
                "CPU, µs each",
                "Peak MB",
                "MySQL CPU, µs each",
            ],
            _contender_rows(_judged_as(report, "commit_backlog"), ("twice_per_second", 0), ("count", 0), *costs),
        ),
        _section(
            "### Delay at a steady rate",
            [
                "Load",
                "Contender",
                "p50, ms",
                "p99, ms",
                "p50 from sending",
                "p99 from sending",
                "Commits/s reached",
                "CPU, µs each",
            ],
            _contender_rows(_judged_as(report, "commit_delay"), *delays, ("per_second", 0), ("cpu_us", 0), rate=False),
        ),
        _machine(report),
    ]
    return "\n\n".join(filter(None, sections))


def _feature_figures(report: Report) -> str:
    return "\n\n".join(filter(None, [_scale(report), _targets(_judged_as(report, *_FEATURES)), _machine(report)]))


def _figures(report: Report) -> str:
    sections = [
        "![Rates of cachewarden and its alternatives](performance.svg)",
        _scale(report),
        _targets(
            _judged_as(
                report,
                *_BACKLOGS,
                "latency",
                *_WRITES,
                "write_latency",
                "warm",
                "idle",
                "many_partitions",
                "flat_memory",
            )
        ),
        *_comparisons(report),
        _other_shapes(report),
        _on_paper(report),
        _machine(report),
    ]
    return "\n\n".join(filter(None, sections))


def _write_part(page: Path, begin: str, text: str) -> None:
    before, rest = page.read_text().split(begin)
    page.write_text(f"{before}{begin}\n\n{text}\n\n{_END}{rest.split(_END, 1)[1]}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.page", description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help=f"oldest first; by default, all in {RESULTS}")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md")
    arguments = parser.parse_args()
    if not (paths := arguments.results or sorted(RESULTS.glob("*.json"))):
        parser.error("there are no results yet: run make bench")
    report = merge(paths)
    # The page has three parts. One for which there are no results stays as it is.
    if commits := _judged_as(report, *_COMMITS):
        _write_part(arguments.page, _BEGIN_COMMITS, _commit_figures(report))
        panels = {
            "From COMMIT to delete: rows a second": ("per_second", _judged_as(report, "commit_backlog")),
            "From COMMIT to delete: median delay in ms": ("p50_ms", _judged_as(report, "commit_delay")),
        }
        arguments.page.with_name("performance-commits.svg").write_text(chart.draw(panels))
    if features := _judged_as(report, *_FEATURES):
        _write_part(arguments.page, _BEGIN_FEATURES, _feature_figures(report))
    if len(report.outcomes) > len(commits) + len(features):
        _write_part(arguments.page, _BEGIN, _figures(report))
        panels = {
            "Invalidation: events a second": ("per_second", _judged_as(report, *_BACKLOGS)),
            "Write-behind: writes a second": ("per_second", _judged_as(report, *_WRITES)),
        }
        arguments.page.with_suffix(".svg").write_text(chart.draw(panels))
    print(f"Wrote {len(report.outcomes)} workloads to {arguments.page}.")
    if missing := [name for name in WORKLOADS if name not in report.outcomes]:
        print(f"This binary has no figures for the rest: make bench ONLY={','.join(missing)}")


if __name__ == "__main__":
    main()
