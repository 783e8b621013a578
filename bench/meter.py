"""Time, CPU and memory of other processes, as the kernel counts them."""

import resource
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bench.results import Figures
from stack import wait_until

POLL_SECONDS = 0.01
PATIENCE_SECONDS = 180


class WrongResult(Exception):
    """A contender left something other than what its input called for."""


def require(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise WrongResult(f"{what}: expected {expected}, found {found}")


def cpu_seconds(pid: int) -> float:
    """Of all the threads. The clock is the one that clock_getcpuclockid(3) names; /proc counts only ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def _cpu_seconds_of_ended_commands() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def memory_mb(pid: int, field: str) -> float:
    """`field` is VmRSS, or VmHWM for the peak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def forget_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def poll(condition: Callable[[], object], what: str, pid: int | None = None) -> None:
    """Waits for the condition, and fails at once if the process that should bring it about has ended."""

    def holds() -> object:
        if pid and Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
            raise WrongResult(f"the contender ended before {what}")
        return condition()

    wait_until(holds, what, PATIENCE_SECONDS, POLL_SECONDS)


class Span:
    """Starts when it is made. `pid` is the contender's, if it has one; `servers` holds the servers' by name.

    The CPU time and memory of the processes in `feed` count as the contender's.
    """

    def __init__(
        self, pid: int | None = None, servers: Mapping[str, Sequence[int]] | None = None, feed: Sequence[int] = ()
    ) -> None:
        self._pids = [pid, *feed] if pid else []
        self._groups = {f"{name}_cpu_us": pids for name, pids in (servers or {}).items()}
        self._cpu = self._read_cpu()
        self.start = time.monotonic()

    def _read_cpu(self) -> Figures:
        own = sum(map(cpu_seconds, self._pids)) if self._pids else _cpu_seconds_of_ended_commands()
        return {"cpu_us": own} | {name: sum(map(cpu_seconds, pids)) for name, pids in self._groups.items()}

    def finish(self, count: int, less_seconds: float = 0) -> Figures:
        """The rate, and the CPU time for each of `count` items."""
        seconds = max(time.monotonic() - self.start - less_seconds, POLL_SECONDS / 10)
        figures = {name: (now - self._cpu[name]) * 1e6 / count for name, now in self._read_cpu().items()}
        memory = {"peak_mb": sum(memory_mb(pid, "VmHWM") for pid in self._pids)} if self._pids else {}
        return {"count": count, "seconds": seconds, "per_second": count / seconds, **figures, **memory}
