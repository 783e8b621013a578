"""The read path: the local cache, Redis, the Bloom filter, the lease, and last the database."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from cachewarden._entry import Entry, copy_key, filter_key, tag_keys, to_bytes, to_text
from cachewarden._errors import log
from cachewarden._limits import Gate, Slot
from cachewarden._local import Item
from cachewarden._redis import Call, Redis, new_token, script
from cachewarden._runtime import LONGEST_POLL, pauses
from cachewarden._settings import FOREVER, Serializer, Source, milliseconds
from cachewarden._state import State

NO_FALLBACK: Any = object()
_ITEMS_PER_CHECK = 1000

Loader = Callable[[list[Any]], Mapping[Any, Any] | Awaitable[Mapping[Any, Any]]]

# A loader that fetches other entries goes on in its own turn, or full gates would wait for each other.
_entered: ContextVar[Mapping[Gate, list[Slot]]] = ContextVar("cachewarden.entered")
# It must not wait for a lease that its own caller holds, either.
_loading: ContextVar[frozenset[tuple[State, bytes]]] = ContextVar("cachewarden.loading", default=frozenset())


class Read:
    """One entry on its way. It is answered once it has a source."""

    __slots__ = ("entry", "id", "key", "old", "placeholder", "source", "stale", "ttl", "value")

    def __init__(self, id_: Any, entry: Entry, default_ttl: float) -> None:
        self.id = id_
        self.entry = entry
        self.key = to_bytes(entry.key)  # in Redis: it gains the tags' tokens and the copy's number
        self.ttl = entry.ttl or default_ttl
        self.stale = entry.stale if self.ttl != FOREVER else 0
        self.placeholder: Item | None = None
        self.old: bytes | None = None
        self.source: Source | None = None
        self.value: Any = None


class Fetch:
    """One call of `fetch` or `fetch_many`."""

    def __init__(self, state: State, redis: Redis, serializer: Serializer, load: Loader, fallback: Any) -> None:
        self._state = state
        self._settings = state.settings
        self._local = state.local
        self._redis = redis
        self._serializer = serializer
        self._loader = load
        self._fallback = fallback
        self._unleased: list[Read] = []  # Redis failed them, so they are loaded and not cached

    async def run(self, entries: Mapping[Any, Entry]) -> dict[Any, Any]:
        reads = [Read(id_, entry, self._settings.ttl) for id_, entry in entries.items()]
        missed = await self._read_plainly(self._read_locally(await self._name(reads)))
        if missed or self._unleased:
            await self._read_under_leases(await self._ask_filters(missed))
        if on_read := self._settings.on_read:
            for read in reads:
                on_read(to_text(read.entry.key), read.source or "bypass")
        return {read.id: read.value for read in reads}

    def _answer(self, read: Read, data: bytes, source: Source) -> None:
        read.value, read.source = self._serializer.loads(data), source
        if source == "redis":
            self._keep(read, data)

    def _ttl_of(self, read: Read) -> float:
        return read.ttl if read.value is not None else min(read.ttl, self._settings.absent_ttl)

    def _keep(self, read: Read, data: bytes) -> None:
        if self._local and read.placeholder:
            self._local.keep(read.placeholder, data, self._ttl_of(read))

    async def _name(self, reads: list[Read]) -> list[Read]:
        tags = {key for read in reads if read.entry.tags for key in tag_keys(read.entry.tags)}
        tokens = await self._tag_tokens(list(tags)) if tags else {}
        named = []
        for read in reads:
            if read.entry.tags:
                if read.ttl == FOREVER:
                    raise ValueError("an entry with tags must expire, because nothing deletes it")
                own = [tokens[key] for key in tag_keys(read.entry.tags)]
                if not all(isinstance(token, bytes) for token in own):
                    self._unleased.append(read)
                    continue
                read.key = b"@".join([read.key, *own])
            if read.entry.copies > 1:
                read.key = copy_key(read.key, random.randrange(read.entry.copies))
            named.append(read)
        return named

    async def _tag_tokens(self, keys: list[bytes]) -> dict[bytes, Any]:
        found = {key: self._local.find(key) if self._local else None for key in keys}
        remote = [key for key in keys if not isinstance(found[key], bytes)]
        tokens = dict(zip(remote, await self._redis.read(remote), strict=True))
        new = [key for key in remote if tokens[key] is None]
        calls = [script("tag", [key], new_token(), milliseconds(self._settings.tag_ttl)) for key in new]
        tokens.update(zip(new, await self._redis.run(calls), strict=True))
        for key, token in tokens.items():
            if self._local and isinstance(placeholder := found[key], Item) and isinstance(token, bytes):
                self._local.keep(placeholder, token, self._settings.tag_ttl)
        return found | tokens

    def _read_locally(self, reads: list[Read]) -> list[Read]:
        if not self._local:
            return reads
        for read in reads:
            found = self._local.find(read.key)
            if isinstance(found, bytes):
                self._answer(read, found, "local")
            else:
                read.placeholder = found
        return [read for read in reads if not read.source]

    async def _read_plainly(self, reads: list[Read]) -> list[Read]:
        """The quickest way to a hit. With logical expiry, only the script can judge a value."""
        missed = [read for read in reads if read.stale]
        plain = [read for read in reads if not read.stale]
        for read, reply in zip(plain, await self._redis.read([read.key for read in plain]), strict=True):
            if isinstance(reply, bytes):
                self._answer(read, reply, "redis")
            else:
                (missed if reply is None else self._unleased).append(read)
        return missed

    async def _ask_filters(self, reads: list[Read]) -> list[Read]:
        """Comes before the lease, so that a flood of made-up ids writes nothing to Redis."""
        await self._deny([read for read in reads if not read.stale])
        return [read for read in reads if not read.source]

    async def _deny(self, reads: list[Read]) -> None:
        by_filter: dict[str, list[Read]] = {}
        for read in reads:
            if read.entry.filter is not None:
                by_filter.setdefault(read.entry.filter, []).append(read)
        groups = [
            (name, same[at : at + _ITEMS_PER_CHECK])
            for name, same in by_filter.items()
            for at in range(0, len(same), _ITEMS_PER_CHECK)
        ]
        calls = [script("bloom", [filter_key(name)], "check", *map(_item, group)) for name, group in groups]
        for (_, group), answers in zip(groups, await self._redis.run(calls), strict=True):
            if isinstance(answers, list):  # a filter that can't be asked answers "maybe"
                for read, maybe in zip(group, answers, strict=True):
                    read.source = None if maybe else "filter"

    async def _read_under_leases(self, waiting: list[Read]) -> None:
        """Waiters ask Redis and share no result in memory: a load that began before an invalidation must not answer a
        reader that came after it. They outlast one lease, so that one of them replaces a dead holder."""
        lease, waits = self._settings.lease, pauses()
        deadline = time.monotonic() + lease + 2 * LONGEST_POLL
        while True:
            is_last = time.monotonic() > deadline
            token = new_token()
            leased: list[Read] = []
            asked, waiting = waiting, []
            try:
                replies = await self._redis.run([self._redis.get(read.key, token, lease, read.stale) for read in asked])
                for read, reply in zip(asked, replies, strict=True):
                    if isinstance(reply, Exception) or (
                        reply[0] == b"wait" and (self._state, read.key) in _loading.get()
                    ):
                        self._unleased.append(read)
                    elif reply[0] == b"load":
                        read.old = reply[1] if len(reply) > 1 else None
                        leased.append(read)
                    elif reply[0] == b"wait":
                        waiting.append(read)
                    elif reply[0] == b"null":  # from a client that keeps absence in the key
                        read.source = "redis"
                    else:
                        self._answer(read, reply[1], "redis" if reply[0] == b"hit" else "stale")
                # Its own keys first, or two callers could wait for each other's.
                await self._load_and_fill(leased, waiting if is_last else [], token)
            except GeneratorExit:
                raise
            except BaseException:  # a cancelled task too, which may not have read the replies
                await self._redis.run([self._redis.release(read.key, token) for read in asked])
                raise
            if is_last or not waiting:
                return
            await self._redis.runtime.sleep(next(waits))

    async def _load_and_fill(self, leased: list[Read], tired: list[Read], token: str) -> None:
        await self._deny([read for read in leased if read.stale and read.old is None])
        bypassed, self._unleased = self._unleased, []
        wanted = [read for read in leased if not read.source] + tired + bypassed
        if wanted:
            outer = _loading.get()
            _loading.set(outer | {(self._state, read.key) for read in leased})
            try:
                await self._load_or_fall_back(wanted)
            finally:
                _loading.set(outer)
        loaded = {read: to_bytes(self._serializer.dumps(read.value)) for read in leased if read.source == "loader"}
        replies = await self._redis.run([self._settle(read, loaded.get(read), token) for read in leased])
        for read, reply in zip(leased, replies, strict=True):
            if read in loaded and isinstance(reply, Exception):
                bypassed.append(read)
            elif read in loaded and reply == 1:
                self._keep(read, loaded[read])
        for read in bypassed:
            if read.source == "loader":
                read.source = "bypass"
        # A full Redis refuses a fill, and still takes a release.
        await self._redis.run([self._redis.release(read.key, token) for read in bypassed if read in loaded])

    def _settle(self, read: Read, data: bytes | None, token: str) -> Call:
        if data is None:
            return self._redis.release(read.key, token)
        return self._redis.fill(read.key, token, data, self._ttl_of(read), read.stale)

    async def _load_or_fall_back(self, reads: Sequence[Read]) -> None:
        are_all_old = all(read.old is not None for read in reads)
        try:
            values = await self._load([read.id for read in reads], 0 if are_all_old else self._settings.load_wait)
        except Exception as error:
            if not are_all_old and self._fallback is NO_FALLBACK:
                raise
            log.warning("the load of %s failed, and an old or fallback value stands in: %r", reads[0].entry.key, error)
            for read in reads:
                if read.old is not None:
                    self._answer(read, read.old, "stale")
                else:
                    read.value, read.source = self._fallback, "fallback"
        else:
            for read in reads:
                read.value, read.source = values.get(read.id), "loader"

    async def _load(self, ids: list[Any], wait: float) -> Mapping[Any, Any]:
        gate, circuit, runtime = self._state.gate, self._state.loader_circuit, self._redis.runtime
        entered = _entered.get({})
        if entered.get(gate):
            return await runtime.call(partial(self._loader, ids))
        held = [await gate.enter(runtime, wait)]
        outer = _entered.set({**entered, gate: held})
        try:
            with circuit.loading():
                return await runtime.call(partial(self._loader, ids))
        finally:
            gate.leave(held.pop())  # emptied, for tasks that the loader started and that outlive it
            _entered.reset(outer)


def _item(read: Read) -> bytes:
    assert read.entry.item is not None
    return to_bytes(read.entry.item)
