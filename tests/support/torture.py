"""The settings that `make torture` passes to the long runs."""

import os
import random
from collections.abc import Sequence

KNOWN_FAULTS = {
    "broker",
    "cut_commit",
    "cut_mysql",
    "damage_wal",
    "deadlock",
    "failover",
    "freeze",
    "full",
    "join_or_leave",
    "kill",
    "lock",
    "lose_wal",
    "node_down",
    "old_wal",
    "promotion",
    "purge",
    "read_only",
    "reload",
    "replica",
    "reshard",
    "restart",
    "snapshot",
    "stall",
    "stop",
    "tracking",
}


def torture_seed() -> int:
    seed = int(os.environ.get("TORTURE_SEED") or random.randrange(1 << 30))
    print(f"seed {seed}")
    return seed


def torture_seconds(default: int) -> int:
    return int(os.environ.get("TORTURE_DURATION") or default)


def torture_faults(own: Sequence[str]) -> Sequence[str]:
    """Those of a run's own faults that were chosen. A run that has none of them only kills the worker."""
    chosen = set(os.environ.get("TORTURE_FAULTS", "").replace(",", " ").split())
    unknown = (chosen | set(own)) - KNOWN_FAULTS
    assert not unknown, f"unknown faults {sorted(unknown)}; choose from {sorted(KNOWN_FAULTS)}"
    return [fault for fault in own if fault in chosen] or (["kill"] if chosen else own)
