"""The settings. They have libcachewarden's names and defaults, and durations are in seconds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal, Protocol

FOREVER: Final = math.inf
HOUR: Final = 3600
TEN_YEARS: Final = 3650 * 24 * HOUR

Source = Literal["local", "redis", "loader", "filter", "stale", "bypass", "fallback"]


class Serializer(Protocol):
    """Such as the modules `json` and `pickle`. It must be able to store None, which stands for a missing row."""

    def dumps(self, value: Any, /) -> bytes | str | int: ...

    def loads(self, data: bytes, /) -> Any: ...


def check_range(name: str, value: object, least: float, most: float, *, or_forever: bool = False) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not (least <= value <= most or (or_forever and value == FOREVER)):  # type: ignore[operator]
        raise ValueError(f"{name} must be a number from {least} to {most}, not {value!r}")


def milliseconds(seconds: float) -> int | str:
    """A duration as the scripts take it."""
    return "forever" if seconds == FOREVER else max(round(seconds * 1000), 1)


@dataclass(frozen=True)
class Breaker:
    """After `failures` in a row, one trial call is made each `pause`. 0 failures turns breakers off."""

    failures: int = 5
    pause: float = 1

    def __post_init__(self) -> None:
        check_range("breaker.failures", self.failures, 0, 1_000_000)
        check_range("breaker.pause", self.pause, 0.001, HOUR)


@dataclass(frozen=True)
class LocalCache:
    """Keeps `size` bytes of values in the process. It needs the worker's `invalidate.broadcast`."""

    size: int
    ttl: float = 60
    max_lag: float = 1

    def __post_init__(self) -> None:
        check_range("local_cache.size", self.size, 1024, 2**50)
        check_range("local_cache.ttl", self.ttl, 0.001, TEN_YEARS)
        check_range("local_cache.max_lag", self.max_lag, 0.2, HOUR)


@dataclass(frozen=True, kw_only=True)
class Settings:
    ttl: float = 600
    absent_ttl: float = 30
    tag_ttl: float = 7 * 24 * HOUR
    lease: float = 5
    max_loads: int = 16
    load_wait: float = 2
    breaker: Breaker = Breaker()
    local_cache: LocalCache | None = None
    kafka: Mapping[str, Any] | None = None
    """confluent-kafka's properties, such as {"bootstrap.servers": "kafka:9092"}."""
    delete_topic: str | None = None
    write_topic: str | None = None
    write_stream: str | None = None
    database: str | None = None
    send_timeout: float = 10
    on_read: Callable[[str, Source], object] | None = None
    """Is told each key that was fetched, and where its answer came from. Count these in your metrics."""

    def __post_init__(self) -> None:
        check_range("ttl", self.ttl, 0.001, TEN_YEARS, or_forever=True)
        check_range("absent_ttl", self.absent_ttl, 0, TEN_YEARS)
        check_range("tag_ttl", self.tag_ttl, 0.001, TEN_YEARS)
        check_range("lease", self.lease, 0.001, HOUR)
        check_range("max_loads", self.max_loads, 1, 1_000_000)
        check_range("load_wait", self.load_wait, 0, HOUR)
        check_range("send_timeout", self.send_timeout, 0.1, HOUR)
        if (self.delete_topic or self.write_topic) and not self.kafka:
            raise ValueError("delete_topic and write_topic need the setting kafka")
        if self.write_topic and self.write_stream:
            raise ValueError("set write_topic or write_stream, not both")
