"""Runs workloads, prints each one's figures beside its targets, and saves them as JSON."""

import argparse
import gc
import hashlib
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from bench import machine
from bench.results import PROGRAMS, RESULTS, Outcome, Report
from bench.rig import Rig, Workload
from bench.targets import verdict_rows
from bench.workloads import QUICK, WORKLOADS
from support.binary import BINARY

_SHOWN = {"per_second": "{:,.0f}/s", "seconds": "in {:.1f} s"}
_SHOWN |= {"cpu_us": "CPU {:.2f} µs", "peak_mb": "{:.0f} MB", "batch": "batch {:.0f}"}
_SHOWN |= {f"{server}_cpu_us": f"{server} {{:.2f}} µs" for server in ("redis", "mysql", "kafka")}
_SHOWN |= {"p50_ms": "p50 {:.2f} ms", "p99_ms": "p99 {:.2f} ms", "p9999_ms": "p99.99 {:.2f} ms"}
_SHOWN |= {"p50_sent_ms": "from sending: p50 {:.2f} ms", "p99_sent_ms": "p99 {:.2f} ms"}
_SHOWN |= {"start_cpu_seconds": "start-up CPU {:.2f} s", "cpu_percent": "idle {:.2f}% of a core"}
_SHOWN |= {"twice_per_second": "with second deletes {:,.0f}/s"}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--only", type=lambda names: names.lower().split(","), help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK)}, and no Kafka Connect")
    parser.add_argument("--contender", help="run only this one, as for a profile; nothing is judged or saved")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    arguments = parser.parse_args()
    if unknown := set(arguments.only or []) - set(WORKLOADS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("the rounds and the scale must be above 0")
    return arguments


def _run(workload: Workload, rig: Rig) -> Outcome:
    started = time.monotonic()
    try:
        runs = workload.run(rig)
    finally:
        rig.end_java()
        rig.drop_topics()
        gc.collect()
    return Outcome(workload.title, workload.judge, runs, time.monotonic() - started)


def _print_figures(outcome: Outcome) -> None:
    for contender, runs in outcome.runs.items():
        medians = {figure: outcome.median(contender, figure) for figure in _SHOWN if figure in runs[0]}
        if shown := [_SHOWN[figure].format(value) for figure, value in medians.items() if value]:
            print(f"  {contender:<30}{'  '.join(shown)}")
    print(f"  took {outcome.seconds:.0f} s", flush=True)


def _print_verdicts(report: Report) -> None:
    rows = [["Workload", "Measured", "Target", "Result"]]
    rows += [row for name, outcome in report.outcomes.items() for row in verdict_rows(name, outcome)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main() -> int:
    arguments = _parse_arguments()
    report = Report(hashlib.sha256(BINARY.read_bytes()).hexdigest(), arguments.scale, machine.describe())
    path = RESULTS / time.strftime("%Y%m%dT%H%M%SZ.json", time.gmtime())
    failed = []
    gc.disable()  # a collection of millions of ids would stall the observer in the middle of a run
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers' files are removed
    with ExitStack() as cleanup:
        # Not in /tmp, which may be memory, where a sync costs nothing.
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="servers-", dir=PROGRAMS)))
        rig = Rig(directory, cleanup, arguments.scale, arguments.rounds, not arguments.quick, arguments.contender)
        for name in arguments.only or (QUICK if arguments.quick else WORKLOADS):
            print(f"{name}: {WORKLOADS[name].title}", flush=True)
            try:
                report.outcomes[name] = _run(WORKLOADS[name], rig)
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            _print_figures(report.outcomes[name])
            if not arguments.contender:
                report.save(path)
    if report.outcomes and not arguments.contender:
        _print_verdicts(report)
        print(f"\nThe figures of every run are in {path}.")
    if failed:
        print(f"Failed, with no figures: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
