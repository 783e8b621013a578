"""Work that goes on beside a test."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[], object], pause: Callable[[], float] = lambda: 0.01) -> Iterator[None]:
    """Runs the action again and again in a thread, and raises its exception, if any, at the end."""
    ending = threading.Event()

    def run() -> None:
        while not ending.wait(pause()):
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            ending.set()
        running.result()
