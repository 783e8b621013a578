"""What a workload measured, and the files that keep it."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from support.binary import BINARY

PROGRAMS = BINARY.parent / "bench"
RESULTS = PROGRAMS / "results"

OURS = "cachewarden"
REFUSING = "cachewarden with 1% refused"
JAVA = "Java"
JAVA_TWO = "Java with 2 consumers"
CONNECT = "Debezium JDBC sink"
DEBEZIUM_DEFAULTS = "Debezium with defaults"
DEBEZIUM_RATE = "Debezium for rate"
DEBEZIUM_LATENCY = "Debezium for latency"
REDIS_ALONE = "Redis alone"
MYSQL_ALONE = "MySQL alone"
MYSQL_WITH_IDS = "MySQL alone with ids"
REPLAY = "WAL replay"
HALVES = "invalidation", "write-behind"
SMALL, LARGE = "small", "large"

Figures = dict[str, float]
Runs = dict[str, list[Figures]]


@dataclass
class Outcome:
    """`runs` has the figures of each round, by contender. `judge` names the function of targets.py that reads them."""

    title: str
    judge: str
    runs: Runs
    seconds: float

    def median(self, contender: str, figure: str = "per_second") -> float:
        return statistics.median(run[figure] for run in self.runs[contender])


@dataclass
class Report:
    binary_sha256: str
    scale: float
    machine: dict[str, str]
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")


def load(path: Path) -> Report:
    stored = json.loads(path.read_text())
    outcomes = {name: Outcome(**outcome) for name, outcome in stored.pop("outcomes").items()}
    return Report(**stored, outcomes=outcomes)


def merge(paths: Iterable[Path]) -> Report:
    """The last report, filled in from earlier ones of the same binary, scale and machine."""
    reports = [load(path) for path in paths]
    last = reports[-1]
    merged = Report(last.binary_sha256, last.scale, last.machine)
    for report in reports:
        if (report.binary_sha256, report.scale, report.machine) == (last.binary_sha256, last.scale, last.machine):
            merged.outcomes |= report.outcomes
    return merged
