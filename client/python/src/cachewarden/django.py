"""A Django cache backend on leases. It shares its keys, values and OPTIONS with Django's own RedisCache."""

import pickle
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from django.core.cache.backends.base import DEFAULT_TIMEOUT
from django.core.cache.backends.redis import RedisCache, RedisSerializer
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import request_finished, request_started

from cachewarden._claims import Site
from cachewarden._misses import begin_request
from cachewarden._redis import Redis
from cachewarden._runtime import AsyncioOverThreads, Blocking, Runtime, finish
from cachewarden._settings import FOREVER, HOUR, Breaker, LocalCache, Settings, check_range
from cachewarden._store import Prefix, Store

_NAMES = {"get_wait", "set_within", "lease", "max_loads", "load_wait", "breaker", "local_cache", "on_read"}
_NAMES |= {"kafka", "delete_topic", "send_timeout", "prefixes"}
# Sessions that live only in the cache, and Django REST framework's throttles, are no copy of anything.
_PREFIXES = {
    "django.contrib.sessions.cache": {"plain": True},
    "django.contrib.sessions.cached_db": {},
    "throttle_": {"plain": True},
}
_PAGE_HEADERS, _PAGE = "views.decorators.cache.cache_header.", "views.decorators.cache.cache_page."


def _loads(data: bytes, stock: RedisSerializer = RedisSerializer()) -> Any:  # noqa: B008
    """Django tries each value as an integer first, and that exception takes longer than the rest of a local hit."""
    return pickle.loads(data) if data[:1] == pickle.PROTO else stock.loads(data)


def _read_settings(given: Mapping[str, Any]) -> tuple[Site, dict[str, Prefix]]:
    try:
        settings = dict(given)
        if unknown := settings.keys() - _NAMES:
            raise ValueError(f"unknown setting {min(unknown)!r}; there are {', '.join(sorted(_NAMES))}")
        get_wait, set_within = settings.pop("get_wait", 0.8), settings.pop("set_within", 300)
        check_range("get_wait", get_wait, 0, HOUR)
        check_range("set_within", set_within, 0.001, HOUR)
        for name, group in (("breaker", Breaker), ("local_cache", LocalCache)):
            if isinstance(settings.get(name), Mapping):
                settings[name] = group(**settings[name])
        options: dict[str, Any] = _PREFIXES | settings.pop("prefixes", {})
        prefixes = {start: Prefix(**options[start]) for start in sorted(options, key=len, reverse=True)}
        return Site(Settings(**settings), get_wait, set_within), prefixes
    except (TypeError, ValueError, ImportError) as error:
        raise ImproperlyConfigured(f"CACHEWARDEN in CACHES: {error}") from error


class _Shared:
    """Django makes a backend for each thread or task. All those of one cache share this."""

    def __init__(self, kind: Any, servers: list[str], options: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        site, self.prefixes = _read_settings(given)
        self.site = site

        def new_client(server: str) -> Any:
            return kind([server], **{**options, "decode_responses": False}).get_client(write=True)

        clients = [new_client(server) for server in servers]

        def connect(client: Any, runtime: Runtime, number: int = 0) -> Redis:
            name = f"Redis replica {number}" if number else "Redis"
            return Redis(client, runtime, site.circuits, site.settings.lease, name)

        def store(runtime: Runtime) -> Store:
            primary, *replicas = (connect(client, runtime, number) for number, client in enumerate(clients))
            return Store(site, primary, replicas)

        self.blocking, self.asyncio = store(Blocking()), store(AsyncioOverThreads())
        self.follower = connect(new_client(servers[0]), Blocking())
        self.encode: Callable[[Any], bytes] = clients[0].get_encoder().encode
        serializer = kind(servers, **options)._serializer
        self.dumps = serializer.dumps
        self.loads: Callable[[bytes], Any] = _loads if type(serializer) is RedisSerializer else serializer.loads
        if options.get("decode_responses"):
            self.loads = lambda data: serializer.loads(clients[0].get_encoder().decode(data, force=True))


_shared: dict[str, _Shared] = {}


def _end_request(**_: Any) -> None:
    """Under ASGI, Django closes none of the backends that a request has made."""
    for shared in list(_shared.values()):
        finish(shared.blocking.claims.end_request())


request_started.connect(begin_request)
request_finished.connect(_end_request)


class Cache(RedisCache):
    """Its own settings go under CACHEWARDEN, beside OPTIONS. RedisCache ignores them, so BACKEND alone rolls back."""

    def __init__(self, server: Any, params: dict[str, Any]) -> None:
        super().__init__(server, params)
        stock: Any = self
        given = params.get("CACHEWARDEN", {})
        identity = repr((stock._servers, stock._options, given))
        shared = _shared.get(identity) or _shared.setdefault(
            identity, _Shared(stock._class, list(stock._servers), stock._options, given)
        )
        self._site, self._follower = shared.site, shared.follower
        self._prefixes, self._starts = shared.prefixes, tuple(shared.prefixes)
        self._blocking, self._asyncio = shared.blocking, shared.asyncio
        self._encode, self._dumps, self._loads = shared.encode, shared.dumps, shared.loads

    def _key(self, key: Any, version: int | None) -> bytes:
        if (local := self._site.local) and not local.is_followed:
            local.follow_in_thread(self._follower)
        return self._encode(self.make_and_validate_key(key, version=version))

    def _data(self, value: Any) -> bytes:
        return self._encode(self._dumps(value))

    def _ttl(self, timeout: Any) -> float:
        seconds = self.get_backend_timeout(timeout)
        return FOREVER if seconds is None else seconds

    def _prefix(self, name: Any) -> tuple[Prefix | None, str]:
        """The longest prefix that the name has, and the rest of the name."""
        if not (name := str(name)).startswith(self._starts):
            return None, name
        start = next(filter(name.startswith, self._starts))
        return self._prefixes[start], name.removeprefix(start)

    def _is_plain(self, name: Any) -> bool:
        return bool((prefix := self._prefix(name)[0]) and prefix.plain)

    async def _get(self, store: Store, name: Any, default: Any, version: int | None) -> Any:
        key, (prefix, _) = self._key(name, version), self._prefix(name)
        found = await (store.get_plainly([key]) if prefix and prefix.plain else store.get({key: prefix}))
        return self._loads(found[key]) if found else default

    def _get_locally(self, name: Any, version: int | None) -> bytes | None:
        """The short way to a local hit. The key was validated when it was first read."""
        site = self._site
        if site.local is None or site.settings.on_read:
            return None
        key, reader = self._encode(self.make_key(name, version)), site.misses.context.get()
        if reader and key in reader.misses:
            return None
        found = site.local.find(key)
        return found if type(found) is bytes else None

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        if (data := self._get_locally(key, version)) is not None:
            return self._loads(data)
        return finish(self._get(self._blocking, key, default, version))

    async def aget(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        if (data := self._get_locally(key, version)) is not None:
            return self._loads(data)
        return await self._get(self._asyncio, key, default, version)

    async def _get_many(self, store: Store, keys: Iterable[Any], version: int | None) -> dict[Any, Any]:
        names = {self._key(key, version): key for key in keys}
        prefixes = {key: self._prefix(name)[0] for key, name in names.items()}
        plain = {key for key, prefix in prefixes.items() if prefix and prefix.plain}
        found = await store.get({key: prefix for key, prefix in prefixes.items() if key not in plain})
        if plain:
            found |= await store.get_plainly(list(plain))
        return {name: self._loads(found[key]) for key, name in names.items() if key in found}

    def get_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        return finish(self._get_many(self._blocking, keys, version))

    async def aget_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        return await self._get_many(self._asyncio, keys, version)

    async def _get_or_set(self, store: Store, name: Any, default: Any, timeout: Any, version: int | None) -> Any:
        async def load() -> bytes:
            nonlocal default
            if callable(default):
                default = default()
                if store is self._asyncio and isinstance(default, Coroutine):
                    default = await default
            return self._data(default)

        key, ttl, (prefix, item) = self._key(name, version), self._ttl(timeout), self._prefix(name)
        if not callable(default) or (prefix and prefix.plain):
            data = await store.get_or_add(key, load, ttl, self._is_plain(name))
        elif prefix and prefix.filter and await store.is_absent(key, prefix.filter, item):
            return None
        else:
            data = await store.get_or_set(key, load, ttl, prefix)
        return default if data is None else self._loads(data)

    def get_or_set(self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> Any:
        if (data := self._get_locally(key, version)) is not None:
            return self._loads(data)
        return finish(self._get_or_set(self._blocking, key, default, timeout, version))

    async def aget_or_set(
        self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        return await self._get_or_set(self._asyncio, key, default, timeout, version)

    async def _set(self, store: Store, name: Any, value: Any, timeout: Any, version: int | None) -> None:
        key, data, ttl = self._key(name, version), self._data(value), self._ttl(timeout)
        if ttl and str(name).startswith(_PAGE_HEADERS):
            await store.set_page_headers(key, data, ttl)
        elif ttl and str(name).startswith(_PAGE):
            await store.set_page(key, data, ttl)
        else:
            await store.set({key: data}, ttl, [key] if self._is_plain(name) else ())

    def set(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        finish(self._set(self._blocking, key, value, timeout, version))

    async def aset(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        await self._set(self._asyncio, key, value, timeout, version)

    async def _set_many(self, store: Store, data: Mapping[Any, Any], timeout: Any, version: int | None) -> list[Any]:
        values = {self._key(name, version): self._data(value) for name, value in data.items()}
        await store.set(values, self._ttl(timeout), {self._key(name, version) for name in data if self._is_plain(name)})
        return []

    def set_many(self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> list[Any]:
        return finish(self._set_many(self._blocking, data, timeout, version))

    async def aset_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return await self._set_many(self._asyncio, data, timeout, version)

    async def _add(self, store: Store, name: Any, value: Any, timeout: Any, version: int | None) -> bool:
        return await store.add(self._key(name, version), self._data(value), self._ttl(timeout), self._is_plain(name))

    def add(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return finish(self._add(self._blocking, key, value, timeout, version))

    async def aadd(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return await self._add(self._asyncio, key, value, timeout, version)

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return finish(self._blocking.touch(self._key(key, version), self._ttl(timeout)))

    async def atouch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return await self._asyncio.touch(self._key(key, version), self._ttl(timeout))

    def delete(self, key: Any, version: int | None = None) -> bool:
        return finish(self._blocking.delete([self._key(key, version)]))

    async def adelete(self, key: Any, version: int | None = None) -> bool:
        return await self._asyncio.delete([self._key(key, version)])

    def delete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        finish(self._blocking.delete([self._key(key, version) for key in keys or ()]))

    async def adelete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        await self._asyncio.delete([self._key(key, version) for key in keys or ()])

    def has_key(self, key: Any, version: int | None = None) -> bool:
        return finish(self._blocking.exists(self._key(key, version)))

    async def ahas_key(self, key: Any, version: int | None = None) -> bool:
        return await self._asyncio.exists(self._key(key, version))

    def incr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return finish(self._blocking.incr(self._key(key, version), delta))

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return await self._asyncio.incr(self._key(key, version), delta)

    def clear(self) -> bool:  # type: ignore[override]
        _end_request()  # other caches may have their leases in this database
        return finish(self._blocking.clear())

    def close(self, **kwargs: Any) -> None:
        """Ends this context's misses. Celery, for one, calls it after each task."""
        finish(self._blocking.claims.end_request())

    async def aclose(self, **kwargs: Any) -> None:
        await self._asyncio.claims.end_request()
