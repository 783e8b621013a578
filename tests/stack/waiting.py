"""Waiting for a condition instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T],
    what: str = "",
    timeout: float = 60,
    interval: float = 0.05,
    ignoring: tuple[type[Exception], ...] = (),
) -> T:
    """Returns the condition's first true result. Exceptions listed in `ignoring` count as "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = condition()
            if result:
                return result
            last = repr(result)
        except ignoring as error:
            last = repr(error)
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or 'the condition'}; last result: {last}")
        time.sleep(interval)


def wait_rise(counter: Callable[[], float], by: float, what: str, timeout: float = 60) -> None:
    """Waits until a counter is that much higher than now.

    To show that something does not happen, count its chances to happen. A sleep gives a starved process none.
    """
    __tracebackhide__ = True
    goal = counter() + by
    wait_until(lambda: counter() >= goal, f"{by:g} more {what}", timeout)
