"""The cache in the process, which follows the worker's broadcast. See "Local caches" in docs/scripts.md."""

import logging
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from cachetools import LRUCache

from cachewarden._errors import log
from cachewarden._redis import BROADCAST, Redis
from cachewarden._runtime import finish
from cachewarden._settings import LocalCache

_ITEM_OVERHEAD = 400
_ENTRIES_PER_READ = 256
_LONGEST_BLOCK = 0.2


class Item:
    """Made at the miss, before it has data. Like a lease, it is then there for an invalidation to remove."""

    __slots__ = ("data", "expires", "key")

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.data: bytes | None = None
        self.expires = 0.0

    def size(self) -> int:
        return _ITEM_OVERHEAD + len(self.key) + len(self.data or b"")


class Local:
    """Holds serialized values, so that no caller can change another's."""

    def __init__(self, settings: LocalCache) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._items: LRUCache[bytes, Item] = LRUCache(settings.size, Item.size)
        self._trusted_until = 0.0
        self._is_closed = False
        self.is_followed = False

    def find(self, key: bytes) -> bytes | Item | None:
        """The data; or, at a miss, a placeholder for `keep`; or None while the cache is off."""
        now = time.monotonic()
        with self._lock:
            if now >= self._trusted_until:
                return None
            try:
                item = self._items[key]
                if item.data is None:
                    return item
                if now < item.expires:
                    return item.data
            except KeyError:
                pass
            item = Item(key)
            if item.size() > self._settings.size:
                return None
            self._items[key] = item
            return item

    def keep(self, placeholder: Item, data: bytes, ttl: float) -> None:
        # One large value must not push out all the others.
        if placeholder.size() + len(data) > max(self._settings.size // 4, 1024):
            return
        with self._lock:
            if self._items.get(placeholder.key) is placeholder and placeholder.data is None:
                placeholder.data = data
                placeholder.expires = time.monotonic() + min(ttl, self._settings.ttl)
                self._items[placeholder.key] = placeholder  # which counts its new size

    def drop(self, keys: Iterable[bytes]) -> None:
        with self._lock:
            for key in keys:
                self._items.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._items = LRUCache(self._settings.size, Item.size)

    def close(self) -> None:
        self._is_closed = True

    def follow_in_thread(self, redis: Redis) -> None:
        with self._lock:
            if self.is_followed:
                return
            self.is_followed = True
        threading.Thread(target=lambda: finish(self.follow(redis)), name="cachewarden-broadcast", daemon=True).start()

    async def follow(self, redis: Redis) -> None:
        while not self._is_closed:
            try:
                await self._follow_while_unbroken(redis)
            except Exception as error:  # whatever the cause, the cache is off until it is over
                log.log(logging.WARNING if self._trusted_until else logging.DEBUG, "the local cache is off: %s", error)
            finally:
                self._trusted_until = 0
                self.clear()
            await redis.runtime.sleep(_LONGEST_BLOCK)

    async def _follow_while_unbroken(self, redis: Redis) -> None:
        client, call = redis.client, redis.runtime.call
        timeout = client.get_connection_kwargs().get("socket_timeout") or 1
        block_ms = max(int(1000 * min(self._settings.max_lag / 4, timeout / 4, _LONGEST_BLOCK)), 1)
        entries: Any = await call(partial(client.xrevrange, BROADCAST, count=1))
        while entries and not self._is_closed:
            last, asked = entries[-1], time.monotonic()
            entries = await call(partial(client.xrange, BROADCAST, last[0], count=_ENTRIES_PER_READ))
            # An id alone can come again, in a new stream or after a failover, so the nonce is compared too.
            if not entries or entries[0] != last:
                return
            for _, fields in entries[1:]:
                # Keys are numbered. Any other field is "clear", or from a later release: clearing suits both.
                if all(name == b"n" or name.isdigit() for name in fields):
                    self.drop(key for name, key in fields.items() if name != b"n")
                else:
                    self.clear()
            if len(entries) < _ENTRIES_PER_READ:
                if time.monotonic() >= self._trusted_until:
                    self.clear()
                self._trusted_until = asked + self._settings.max_lag
                # Only a wake-up call: the entries are then read together with the last one, which proves no gap.
                await call(partial(client.xread, {BROADCAST: entries[-1][0]}, count=1, block=block_ms))
