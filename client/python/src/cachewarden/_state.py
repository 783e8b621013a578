"""What all of a process's users of one cache share."""

import os
import weakref
from collections import defaultdict

from cachewarden._limits import Circuit, Gate
from cachewarden._local import Local
from cachewarden._messages import Sender
from cachewarden._settings import Settings


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.circuits: defaultdict[str, Circuit] = defaultdict(lambda: Circuit(settings.breaker))
        self.reset()
        _states.add(self)

    def reset(self) -> None:
        settings = self.settings
        self.circuits.clear()
        self.loader_circuit = Circuit(settings.breaker)
        self.gate = Gate(settings.max_loads)
        self.local = Local(settings.local_cache) if settings.local_cache else None
        self.sender = Sender(settings) if settings.kafka else None


_states: weakref.WeakSet[State] = weakref.WeakSet()
_inherited: list[object] = []


def _reset_after_fork() -> None:
    """A child has its parent's locks and loads, but not the threads that would end them."""
    for state in _states:
        _inherited.append(state.sender)  # destroying a producer waits for its threads
        state.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
