"""The only difference between blocking and asyncio: how to wait.

All logic is written once, as coroutines over a `Runtime`. Those of `Blocking` never suspend, so `finish` runs them to
their end with no event loop.
"""

import asyncio
import inspect
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent import futures
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")

LONGEST_POLL = 0.1


class Runtime(Protocol):
    async def sleep(self, seconds: float) -> None: ...

    async def wait(self, future: futures.Future[None], seconds: float) -> None:
        """Returns when the future is done or the time is up."""

    async def call(self, function: Callable[[], T | Awaitable[T]]) -> T:
        """Calls a loader or the Redis client."""

    async def block(self, function: Callable[[], T]) -> T:
        """Calls a function that blocks."""


class Blocking:
    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: futures.Future[None], seconds: float) -> None:
        futures.wait([future], seconds)

    async def call(self, function: Callable[[], T | Awaitable[T]]) -> T:
        return function()  # type: ignore[return-value]

    async def block(self, function: Callable[[], T]) -> T:
        return function()


class Asyncio:
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: futures.Future[None], seconds: float) -> None:
        await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)

    async def call(self, function: Callable[[], T | Awaitable[T]]) -> T:
        result = function()
        return cast(T, await result if inspect.isawaitable(result) else result)

    async def block(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)


class AsyncioOverThreads(Asyncio):
    """For a blocking Redis client. Only its calls take a thread: a waiting reader holds none."""

    async def call(self, function: Callable[[], T | Awaitable[T]]) -> T:
        return cast(T, await asyncio.to_thread(function))


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("a blocking call was suspended")


def pauses() -> Iterator[float]:
    """The times between polls."""
    longest = 0.002
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(2 * longest, LONGEST_POLL)
