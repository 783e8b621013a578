"""The circuit breaker and the cap on loads. Threads and tasks can share both."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import pybreaker

from cachewarden._errors import Overloaded
from cachewarden._runtime import LONGEST_POLL, Runtime
from cachewarden._settings import FOREVER, Breaker

Slot = Future[None]


class _Failure(Exception):
    pass


def _fail() -> None:
    raise _Failure


class Circuit:
    """pybreaker holds a lock during a call and can't await one, so it is only told the outcomes."""

    def __init__(self, settings: Breaker) -> None:
        self._is_on = settings.failures > 0
        self.is_healthy = True  # no call has failed since the last that worked
        self._breaker = pybreaker.CircuitBreaker(settings.failures, settings.pause, throw_new_error_on_trip=False)

    def admit(self) -> bool:
        if self._breaker.current_state == pybreaker.STATE_CLOSED:
            return True
        # A trial counts as failed until it has worked, which keeps the other callers out meanwhile.
        return self._count_failure()

    def record(self, worked: bool) -> None:
        if not worked and self._is_on:
            self._count_failure()
        elif worked and not self.is_healthy:
            self.is_healthy = True
            self._breaker.close()

    @contextmanager
    def loading(self, failures: type[Exception] | tuple[type[Exception], ...] = Exception) -> Iterator[None]:
        if not self.admit():
            raise Overloaded("loads are paused, because the loader keeps failing")
        try:
            yield
        except Exception as error:
            self.record(worked=not isinstance(error, failures))
            raise
        self.record(worked=True)

    def _count_failure(self) -> bool:
        """False during a pause."""
        try:
            with suppress(_Failure):
                self._breaker.call(_fail)
        except pybreaker.CircuitBreakerError:
            return False
        finally:
            self.is_healthy = False
        return True


class Gate:
    """Admits `most` loads at once, in the order of their coming."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._waiting: dict[Slot, float] = {}  # how long each may stay
        self._running: dict[Slot, float] = {}  # until when

    async def enter(self, runtime: Runtime, wait: float, stay: float = FOREVER) -> Slot:
        """A slot that is not given back is free again after `stay`."""
        slot = Slot()
        deadline = time.monotonic() + wait
        try:
            with self._lock:
                self._waiting[slot] = stay
            while True:
                self._admit()
                if slot.done():
                    return slot
                if (left := deadline - time.monotonic()) <= 0:
                    raise Overloaded(f"all {self._most} loads that max_loads allows are in progress")
                await runtime.wait(slot, left if stay == FOREVER else min(left, LONGEST_POLL))
        except BaseException:
            self.leave(slot)
            raise

    def has(self, slot: Slot) -> bool:
        return self._running.get(slot, 0) > time.monotonic()

    def leave(self, slot: Slot) -> None:
        with self._lock:
            self._waiting.pop(slot, None)
            self._running.pop(slot, None)
        self._admit()

    def _admit(self) -> None:
        with self._lock:
            now = time.monotonic()
            if self._waiting and len(self._running) >= self._most:
                self._running = {slot: until for slot, until in self._running.items() if until > now}
            while self._waiting and len(self._running) < self._most:
                slot = next(iter(self._waiting))
                self._running[slot] = now + self._waiting.pop(slot)
                slot.set_result(None)
