"""The two public faces, blocking and asyncio, of the same logic."""

import asyncio
import contextvars
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping, Sequence
from typing import Any, ParamSpec, Self, TypeVar, Unpack, cast

import redis
import redis.asyncio

from cachewarden import _writes
from cachewarden._entry import Entry, Options
from cachewarden._fetch import NO_FALLBACK, Fetch, Loader
from cachewarden._messages import Message
from cachewarden._receipts import Connection, Rows, query_on
from cachewarden._redis import Redis
from cachewarden._runtime import Asyncio, Blocking, Runtime, finish
from cachewarden._settings import Serializer, Settings
from cachewarden._state import State

P = ParamSpec("P")
T = TypeVar("T")
Id = TypeVar("Id", bound=Hashable)
Key = str | bytes | Entry

_DEFAULTS = Settings()


def _entry(key: Key, options: Options) -> Entry:
    if not isinstance(key, Entry):
        return Entry(key, **options)
    if options:
        raise TypeError(f"give {', '.join(options)} in the Entry, not beside it")
    return key


def _entry_maker(function: Callable[..., Any], key: str | Callable[..., Key], options: Options) -> Callable[..., Entry]:
    if not isinstance(key, str):
        return lambda *args, **kwargs: _entry(key(*args, **kwargs), options)
    signature = inspect.signature(function)
    item = options.get("item")

    def make(*args: Any, **kwargs: Any) -> Entry:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = bound.arguments
        filled = options.copy()
        filled["tags"] = [tag.format_map(values) for tag in options.get("tags", ())]
        filled["item"] = item.format_map(values) if isinstance(item, str) else item
        return Entry(key.format_map(values), **filled)

    Entry(key, **options)  # refuses bad options where they are written
    return make


class _Client:
    def __init__(self, client: Any, runtime: Runtime, settings: Settings, serializer: Serializer) -> None:
        if settings.local_cache and (
            getattr(client, "read_from_replicas", False) or getattr(client, "load_balancing_strategy", None)
        ):
            raise ValueError("a local cache needs a client that reads from primaries, or it could keep old values")
        self._state = State(settings)
        self._redis = Redis(client, runtime, self._state.circuits, settings.lease)
        self._serializer = serializer

    async def _fetch(self, entries: Mapping[Any, Entry], load: Loader, fallback: Any) -> dict[Any, Any]:
        return await Fetch(self._state, self._redis, self._serializer, load, fallback).run(entries)

    async def _fetch_many(self, keys: Mapping[Id, Key], load: Loader, fallback: Any, options: Options) -> dict[Id, Any]:
        is_id_the_item = options.get("filter") is not None and "item" not in options
        entries = {
            id_: _entry(key, {**options, "item": cast(Any, id_)} if is_id_the_item else options)
            for id_, key in keys.items()
        }
        values = await self._fetch(entries, load, fallback)
        return {id_: value for id_, value in values.items() if value is not None}


class Cache(_Client):
    """Reads through a `redis.Redis`, a `RedisCluster` or a Sentinel's `master_for`. One serves all threads."""

    def __init__(
        self, client: redis.Redis | redis.RedisCluster, settings: Settings = _DEFAULTS, *, serializer: Serializer = json
    ) -> None:
        if not isinstance(client, redis.Redis | redis.RedisCluster):
            raise TypeError("Cache takes a blocking redis-py client, and AsyncCache one from redis.asyncio")
        super().__init__(client, Blocking(), settings, serializer)

    def _follow(self) -> None:
        if (local := self._state.local) and not local.is_followed:
            local.follow_in_thread(self._redis)

    def fetch(self, key: Key, load: Callable[[], T], *, fallback: T = NO_FALLBACK, **options: Unpack[Options]) -> T:
        """The cached value, or else what `load` returns, which is None for a missing row.

        `load` must read from the primary database, outside any older transaction. If it raises or may not run, the
        answer is an old value within `stale`, or else `fallback`, or else the exception.
        """
        self._follow()
        return cast(T, finish(self._fetch({0: _entry(key, options)}, lambda _: {0: load()}, fallback))[0])

    def fetch_many(
        self,
        keys: Mapping[Id, Key],
        load: Callable[[list[Id]], Mapping[Id, T]],
        *,
        fallback: T = NO_FALLBACK,
        **options: Unpack[Options],
    ) -> dict[Id, T]:
        """Takes each id's key, and gives each id's value. `load` gets the ids that missed. Both leave out missing rows.

        With `filter`, each id is its row's item.
        """
        self._follow()
        return finish(self._fetch_many(keys, load, fallback, options))

    def cached(
        self, key: str | Callable[..., Key], *, fallback: Any = NO_FALLBACK, **options: Unpack[Options]
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Makes a function the loader of `key`, a template over its arguments such as "product:{id}".

        `tags` and `item` are then templates too. `key` may instead be a function of the same arguments.
        """

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            if inspect.iscoroutinefunction(function):
                raise TypeError(f"{function.__name__} is async, so it needs an AsyncCache")
            entry_of = _entry_maker(function, key, options)

            @functools.wraps(function)
            def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
                load = functools.partial(function, *args, **kwargs)
                return self.fetch(entry_of(*args, **kwargs), load, fallback=cast(T, fallback))

            return wrapper

        return decorate

    def invalidate(self, *keys: Key, tags: Sequence[str] = ()) -> None:
        """Deletes from Redis and local caches, revokes leases and, with `delete_topic`, tells the worker.

        Call it after the commit. With `delete_topic` it succeeds once Kafka has the message, even if Redis is down.
        """
        finish(_writes.invalidate(self._state, self._redis, _writes.keys_of(keys, tags)))

    def filter_add(self, name: str, *items: str | int | bytes) -> None:
        """Adds new rows' ids to a Bloom filter. Call it before the commit."""
        finish(_writes.filter_add(self._redis, name, items))

    def send_delete(self, message: Message) -> None:
        """Sends a delete-cache message, such as {"prefixes": ["search:"]}, to `delete_topic`."""
        finish(_writes.send_delete(self._state, self._redis, message))

    def send_writes(self, *messages: Message, key: str | bytes | None = None) -> None:
        """Sends writes to `write_topic` or `write_stream`, and waits until they have arrived there.

        Each one's Kafka key is `key`, or else that of its first row.
        """
        finish(_writes.send_writes(self._state, self._redis, messages, key))

    def send_writes_and_wait(
        self, connection: Connection, *messages: Message, key: str | bytes | None = None, timeout: float = 30
    ) -> None:
        """Sends writes, and returns when `connection` can read them. Raises `WriteRefused` or `OutcomeUnknown`.

        `connection` is to the database of the worker's tables, with autocommit on and outside any transaction.
        """
        query = functools.partial(query_on, connection)
        finish(_writes.send_writes_and_wait(self._state, self._redis, query, messages, key, timeout))

    def close(self) -> None:
        """Ends the local cache's thread. The Redis client stays open."""
        if self._state.local:
            self._state.local.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCache(_Client):
    """`Cache` for a client from `redis.asyncio`. Like that client, it belongs to one event loop."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        settings: Settings = _DEFAULTS,
        *,
        serializer: Serializer = json,
    ) -> None:
        if not isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster):
            raise TypeError("AsyncCache takes a client from redis.asyncio, and Cache a blocking one")
        super().__init__(client, Asyncio(), settings, serializer)
        self._follower: asyncio.Task[None] | None = None

    def _follow(self) -> None:
        if (local := self._state.local) and not local.is_followed:
            local.is_followed = True
            self._follower = asyncio.create_task(local.follow(self._redis), context=contextvars.Context())

    async def fetch(
        self, key: Key, load: Callable[[], Awaitable[T]], *, fallback: T = NO_FALLBACK, **options: Unpack[Options]
    ) -> T:
        async def load_one(_: object) -> dict[int, T]:
            return {0: await self._redis.runtime.call(load)}

        self._follow()
        return cast(T, (await self._fetch({0: _entry(key, options)}, load_one, fallback))[0])

    async def fetch_many(
        self,
        keys: Mapping[Id, Key],
        load: Callable[[list[Id]], Awaitable[Mapping[Id, T]]],
        *,
        fallback: T = NO_FALLBACK,
        **options: Unpack[Options],
    ) -> dict[Id, T]:
        self._follow()
        return await self._fetch_many(keys, load, fallback, options)

    def cached(
        self, key: str | Callable[..., Key], *, fallback: Any = NO_FALLBACK, **options: Unpack[Options]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
        def decorate(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
            entry_of = _entry_maker(function, key, options)

            @functools.wraps(function)
            async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
                return await self.fetch(entry_of(*args, **kwargs), lambda: function(*args, **kwargs), fallback=fallback)

            return wrapper

        return decorate

    async def invalidate(self, *keys: Key, tags: Sequence[str] = ()) -> None:
        await _writes.invalidate(self._state, self._redis, _writes.keys_of(keys, tags))

    async def filter_add(self, name: str, *items: str | int | bytes) -> None:
        await _writes.filter_add(self._redis, name, items)

    async def send_delete(self, message: Message) -> None:
        await _writes.send_delete(self._state, self._redis, message)

    async def send_writes(self, *messages: Message, key: str | bytes | None = None) -> None:
        await _writes.send_writes(self._state, self._redis, messages, key)

    async def send_writes_and_wait(
        self,
        query: Callable[[str], Awaitable[Rows]],
        *messages: Message,
        key: str | bytes | None = None,
        timeout: float = 30,
    ) -> None:
        """asyncio's drivers have no common interface, so `query` runs a statement and returns its rows."""
        await _writes.send_writes_and_wait(self._state, self._redis, query, messages, key, timeout)

    async def aclose(self) -> None:
        if self._state.local:
            self._state.local.close()
        if self._follower:
            self._follower.cancel()
            await asyncio.wait([self._follower])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
