"""Reads through Redis on leases: one query for each miss, and no stale fill."""

from cachewarden._clients import AsyncCache, Cache
from cachewarden._entry import Entry, Options
from cachewarden._errors import Error, OutcomeUnknown, Overloaded, SendFailed, WriteRefused
from cachewarden._messages import partition_key
from cachewarden._settings import FOREVER, Breaker, LocalCache, Serializer, Settings, Source

__all__ = [
    "FOREVER",
    "AsyncCache",
    "Breaker",
    "Cache",
    "Entry",
    "Error",
    "LocalCache",
    "Options",
    "OutcomeUnknown",
    "Overloaded",
    "SendFailed",
    "Serializer",
    "Settings",
    "Source",
    "WriteRefused",
    "partition_key",
]
