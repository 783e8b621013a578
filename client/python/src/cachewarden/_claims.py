"""Leases for a `get` that a `set` may or may not follow.

One lease can't do both jobs here: it must last as long as any load, and must keep no one waiting for long. So a miss
takes two, from the same scripts:

- The guard is the key's own lease, which a delete revokes. It is long, and no one waits for it: all who miss share its
  token. That is safe, because each of them saw it in place before it began to load.
- The turn is a short lease on a name made from the guard. Other readers wait for it.

A reader that goes on under another's guard leaves a mark beside it, so that the others don't end that guard.

What a reader holds is its claim. It lives in the reader's context, until its `set` or the end of its request.
"""

import asyncio
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

from asgiref.sync import SyncToAsync
from cachetools import LRUCache

from cachewarden._errors import log
from cachewarden._limits import Slot
from cachewarden._redis import LEASES, Call, Redis, broadcasts, command, new_token
from cachewarden._runtime import LONGEST_POLL, Blocking, pauses
from cachewarden._settings import FOREVER, HOUR, Settings, milliseconds
from cachewarden._state import State

_MOST_CLAIMS = 100_000  # of one reader, beyond those of its latest call
_MOST_KEYS = 10_000
_CHANGED = b"changed"  # in place of a lease to wait for: the key changed while it was being claimed
_MOST_CHANGES = 3


def current_task() -> Any:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


Owner = ref[asyncio.Task[Any]] | None  # weak, or a claim would keep its event loop, and so itself, alive


def _owner() -> Owner:
    return ref(task) if (task := current_task()) else None


def _has_ended(owner: Owner) -> bool:
    task = owner() if owner else None
    return task is None or task.done()


@dataclass(slots=True)
class Bypass:
    """A reader's place under the cap, and the keys that it is still loading there."""

    slot: Slot
    keys: set[bytes] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Claim:
    key: bytes
    guard: bytes | None = None  # None if Redis gave none
    turn: bytes | None = None  # the token, while it has the turn
    made_guard: bool = False
    is_plain: bool = False  # it refuses nothing, and only spares the write an exception
    bypass: Bypass | None = None
    deferred: tuple[bytes, float] | None = None  # a value and TTL to store later
    is_open: bool = True
    is_used: bool = False  # by a child task, so it now guards its owner alone
    began: float = field(default_factory=time.monotonic)
    process: int = field(default_factory=os.getpid)
    task: Owner = field(default_factory=_owner)
    kept_in: tuple["Misses", ...] = ()

    @property
    def turn_key(self) -> bytes:
        return b"cachewarden:turn:%b:%b" % (self.guard or b"", self.key)

    @property
    def mark_key(self) -> bytes:
        return b"cachewarden:shared:%b:%b" % (self.guard or b"", self.key)


class Misses(OrderedDict[tuple["Site", bytes], Claim]):
    """The open claims of a thread or task, oldest first. A task also sees those of the one that started it."""

    def __init__(self, parent: "Misses | None" = None) -> None:
        super().__init__()
        self.task: Owner = None
        self.parent = parent
        self.bypasses: dict[Site, Bypass] = {}  # the latest


held: ContextVar[Misses | None] = ContextVar("cachewarden.claims", default=None)
# The claims of each ASGI request, or else event loop. A task's context is out of reach of its parent, and of Django
# when it ends the request.
_by_scope: WeakKeyDictionary[object, Misses] = WeakKeyDictionary()


def _scope() -> object:
    task = current_task()
    return SyncToAsync.thread_sensitive_context.get(None) or (task and task.get_loop())


def _is_own(owner: Owner) -> bool:
    """A thread that runs a task's blocking code has no task, and each call of async_to_sync has a new one."""
    return _has_ended(owner) or _owner() in (None, owner)


def may_hold_claims() -> bool:
    """Spares most hits the search."""
    mine = held.get()
    return bool(mine or _by_scope or (mine is not None and mine.parent is not None))


def _lineage() -> Iterator[Misses]:
    misses = held.get()
    while misses is not None:
        yield misses
        misses = misses.parent


class Site(State):
    """What a process knows of one cache's readers."""

    def __init__(self, settings: Settings, get_wait: float, set_within: float) -> None:
        self.get_wait = get_wait
        self.set_within = set_within
        super().__init__(settings)

    def reset(self) -> None:
        super().reset()
        self._lock = threading.Lock()
        self._load_times: LRUCache[bytes, float | None] = LRUCache(_MOST_KEYS)
        self.polls: dict[bytes, Future[None]] = {}
        self.owed: set[bytes] = set()  # keys that may hold a value older than a `set` that Redis missed

    def learn(self, key: bytes, load_time: float | None) -> None:
        """None says that no `set` followed the key's last miss."""
        with self._lock:
            self._load_times[key] = load_time

    def guard_time(self, key: bytes) -> float:
        with self._lock:
            return max(self.set_within, min(2 * (self._load_times.get(key) or 0), HOUR))

    def patience(self, key: bytes, will_load: bool) -> float:
        """How long the key's turn should last. 0 is no turn. One longer than the guard could replace its table."""
        with self._lock:
            load_time = self._load_times.get(key, 0)
        if will_load:
            return min(max(self.settings.lease, 2 * (load_time or 0)), self.set_within)
        return 0 if load_time is None or not self.get_wait else min(self.get_wait + 2 * load_time, self.set_within)


def _holder(lease: object) -> bytes | None:
    """The token in a field of the lease table."""
    return lease.split(b" ", 5)[-1] if isinstance(lease, bytes) else None


class Claims:
    def __init__(self, site: Site, redis: Redis) -> None:
        self._site = site
        self._redis = redis

    def _may_wait(self) -> bool:
        """A blocking call on an event loop must not wait: the reader that it waits for may need that loop."""
        return not isinstance(self._redis.runtime, Blocking) or current_task() is None

    def of(self, keys: Iterable[bytes]) -> list[Claim]:
        """For each key, this reader's claim, or its parent's, or that of a task that has ended, as in `gather`."""
        places = [misses for misses in _lineage() if misses]
        ended = _by_scope.get(scope) if _by_scope and (scope := _scope()) else None
        claims = []
        for key in keys if places or ended else ():
            name = (self._site, key)
            found = filter(None, (misses.get(name) for misses in places))
            claim = next((one for one in found if not one.is_used or _is_own(one.task)), None)
            if not claim and ended and (claim := ended.get(name)):
                # It may be an unrelated task's, so it counts only while its guard could last.
                is_recent = time.monotonic() < claim.began + self._site.set_within
                claim = claim if is_recent and _has_ended(claim.task) else None
            if claim and claim.process == os.getpid():
                claims.append(claim)
        return claims

    def own(self, keys: Iterable[bytes]) -> list[Claim]:
        """Leaves out those of a running parent, which may still `set`."""
        return [claim for claim in self.of(keys) if _is_own(claim.task)]

    def all(self) -> Iterator[Claim]:
        """This reader's own, newest first."""
        for misses in _lineage():
            for (site, _), claim in reversed(list(misses.items())):
                if site is self._site and claim.process == os.getpid() and _is_own(claim.task):
                    yield claim

    def hold(self, claims: Sequence[Claim]) -> Misses:
        mine = held.get()
        if mine is None or not _is_own(mine.task):
            mine = Misses(parent=mine)
            held.set(mine)
        mine.task = _owner() or mine.task
        places = (mine, _by_scope.setdefault(scope, Misses())) if (scope := _scope()) else (mine,)
        for misses in places:
            while len(misses) > _MOST_CLAIMS:
                misses.popitem(last=False)
            for claim in claims:
                claim.kept_in = places
                misses[self._site, claim.key] = claim
                misses.move_to_end((self._site, claim.key))
        return mine

    async def end_request(self) -> None:
        """No `set` will now follow the request's misses, but for those of a task that outlives it."""
        request = SyncToAsync.thread_sensitive_context.get(None)
        left = list(_by_scope.get(request, Misses()).items()) if request else []
        ended = [claim for (site, _), claim in left if site is self._site and _has_ended(claim.task)]
        await self.give_up(list({*self.all(), *ended}), learn=True)

    async def take(self, keys: Sequence[bytes], will_load: bool) -> dict[bytes, bytes]:
        """Claims keys that missed. Returns the values of those that another reader filled meanwhile."""
        found: dict[bytes, bytes] = {}
        began, waits = time.monotonic(), pauses()
        first_seen = polled = None
        changes = 0
        try:
            while True:
                missing = [key for key in keys if key not in found]
                claims, seen = await self.attempt(missing, found, will_load)
                if polled is not None and polled != seen:
                    self._site.polls.pop(polled).set_result(None)
                    polled = None
                # One that has a turn must fill its own keys, or two readers could wait for each other's.
                if seen is None or any(claim.turn for claim in claims):
                    break
                changes = changes + 1 if seen == _CHANGED else 0
                if 0 < changes <= _MOST_CHANGES:
                    continue
                if changes or not self._may_wait():
                    break
                # It sees out the turn that it found, whose holder knows best how long the load takes.
                first_seen = first_seen or seen
                patience = max(self._site.patience(claim.key, will_load) for claim in claims)
                if patience and seen == first_seen:
                    patience = max(patience, self._site.settings.lease)
                left = began + patience + (2 * LONGEST_POLL if will_load else 0) - time.monotonic()
                if left <= 0:
                    for claim in claims:
                        self._site.learn(claim.key, None)
                    break
                # One reader in the process polls, so that hundreds don't starve the holder of the interpreter.
                mine: Future[None] = Future()
                if polled or (poll := self._site.polls.setdefault(seen, mine)) is mine:
                    polled = seen
                    await self._redis.runtime.sleep(min(next(waits), left))
                else:
                    await self._redis.runtime.wait(poll, left)
        finally:
            if polled is not None:
                self._site.polls.pop(polled).set_result(None)
        if claims:
            self.hold(claims)
            # A mark counts for as long as it is in the table. A long lease could replace the table.
            shared = [claim for claim in claims if claim.guard and not claim.made_guard]
            await self._redis.run([self._redis.get(one.mark_key, "shared", 0) for one in shared])
        return found

    async def attempt(
        self, keys: Sequence[bytes], found: dict[bytes, bytes], will_load: bool = False
    ) -> tuple[list[Claim], bytes | None]:
        """Adds hits to `found`. Returns claims on the rest, and the lease to wait for, if there is one."""
        redis, site, token = self._redis, self._site, new_token()
        calls = [call for key in keys for call in (redis.get(key, token, site.guard_time(key)), _lease_of(key))]
        replies = await redis.run(calls)
        claims, outdated, seen = [], [], None
        for key, reply, lease in zip(keys, replies[::2], replies[1::2], strict=True):
            if isinstance(reply, Exception) or isinstance(lease, Exception):
                claims.append(Claim(key))
            elif len(reply) > 1:
                found[key] = reply[1]
            elif reply[0] == b"load":
                claims.append(Claim(key, token.encode(), made_guard=True))
            elif b" provisional " in (lease[0] or b""):  # its value has just come, or has gone unannounced
                claims.append(Claim(key))
                outdated.append(redis.revoke(key))
                seen = _CHANGED
            else:
                claims.append(Claim(key, _holder(lease[0])))
                if reply[0] == b"wait" and not lease[0]:  # it has just been filled, or the lease is in the key
                    seen = _CHANGED

        turns = [(claim, length) for claim in claims if claim.guard and (length := site.patience(claim.key, will_load))]
        calls = [
            call
            for claim, length in turns
            for call in (redis.get(claim.turn_key, token, length), _lease_of(claim.key, claim.turn_key))
        ]
        replies = await redis.run(calls)
        for (claim, _), reply, leases in zip(turns, replies[::2], replies[1::2], strict=True):
            if isinstance(reply, Exception) or isinstance(leases, Exception):
                continue
            if _holder(leases[0]) != claim.guard:  # filled or revoked between the two steps
                outdated.append(redis.release(claim.turn_key, token))
                seen = _CHANGED
            elif reply[0] == b"load":
                claim.turn = token.encode()
            else:
                seen = seen or leases[1] or _CHANGED
        await redis.run(outdated)
        return claims, seen

    async def bypass(self, keys: Sequence[bytes], will_load: bool) -> None:
        """Claims keys that Redis can't be asked for. Their loads count against the cap, once for each reader."""
        settings = self._site.settings
        latest = (misses.bypasses.get(self._site) for misses in _lineage() if _is_own(misses.task))
        bypass = next((one for one in latest if one and self._site.gate.has(one.slot)), None)
        if bypass is None:
            wait, stay = (
                settings.load_wait if self._may_wait() else 0,
                max(settings.lease, self._site.set_within if will_load else 0),
            )
            bypass = Bypass(await self._site.gate.enter(self._redis.runtime, wait, stay))
        bypass.keys.update(keys)
        self.hold([Claim(key, bypass=bypass) for key in keys]).bypasses[self._site] = bypass

    async def is_guarded(self, claim: Claim) -> bool:
        (lease,) = await self._redis.run([_lease_of(claim.key)])
        return isinstance(lease, list) and claim.guard is not None and _holder(lease[0]) == claim.guard

    def _close(self, claims: Sequence[Claim]) -> list[Call]:
        """Returns the calls that give up their turns."""
        for claim in claims:
            if bypass := claim.bypass:
                claim.bypass = None
                bypass.keys.discard(claim.key)
                if not bypass.keys:
                    self._site.gate.leave(bypass.slot)
            if not _is_own(claim.task):  # a running parent may still `set` what it has loaded
                claim.is_used = True
                continue
            claim.is_open = False
            for misses in claim.kept_in:
                if misses.get((self._site, claim.key)) is claim:
                    misses.pop((self._site, claim.key), None)
        return [self._redis.release(claim.turn_key, claim.turn) for claim in claims if claim.turn]

    async def shared(self, claims: Iterable[Claim]) -> set[Claim]:
        """Those whose guard another reader may hold too."""
        made = [claim for claim in claims if claim.made_guard]
        marks = await self._redis.run([_lease_of(claim.mark_key) for claim in made])
        alone = {claim for claim, mark in zip(made, marks, strict=True) if mark == [None]}
        return {claim for claim in claims if claim.guard and claim not in alone}

    async def give_up(self, claims: Sequence[Claim], *, learn: bool = False) -> None:
        if not claims:
            return
        for claim in claims if learn else ():
            if claim.guard and not claim.is_used:
                self._site.learn(claim.key, None)
        turns, shared = self._close(claims), await self.shared(claims)
        guards = [self._redis.release(one.key, one.guard) for one in claims if one.guard and one not in shared]
        await self._redis.run(guards + turns)

    async def fill(
        self, values: Mapping[Claim, bytes], ttl: float, *, jitter: bool = False, stale: float = 0, is_set: bool = False
    ) -> list[Claim]:
        """Stores what the guards allow, and returns those claims.

        Without `jitter` the TTL is exact, since the value may be a token or a lock. A `set` under a shared guard is
        provisional, which keeps the guard for as long as the value, so that the last of several writers wins. That is
        only for a short TTL: the lease table would last as long.
        """
        redis, site, now = self._redis, self._site, time.monotonic()
        guarded = {claim: claim.guard for claim in values if claim.guard}
        for claim in guarded:
            if now > claim.began + site.guard_time(claim.key):
                log.warning("a set came %.0f s after its miss, too late to store: see set_within", now - claim.began)
            site.learn(claim.key, now - claim.began)
        shared = await self.shared(guarded) if is_set and ttl <= site.set_within else set()
        fills = [
            redis.fill(claim.key, guard, values[claim], ttl, stale, is_provisional=claim in shared)
            for claim, guard in guarded.items()
        ]
        replies = await redis.run(fills)
        stored = [claim for claim, reply in zip(guarded, replies, strict=True) if reply == 1]
        jittered = [] if jitter or ttl == FOREVER else [claim for claim in stored if claim not in shared]
        exact = [command("PEXPIRE", claim.key, milliseconds(ttl)) for claim in jittered]
        # A value under a shared guard, or with logical expiry, may have replaced another.
        told = broadcasts([claim.key for claim in stored if stale or claim in shared or not claim.made_guard])
        # Not in the fills' pipeline: a script that Redis doesn't know yet runs after the rest.
        await redis.run(exact + told + self._close(list(values)))
        if site.local:
            site.local.drop(claim.key for claim in stored)
        return stored

    async def fill_missing(self, claims: Sequence[Claim], data: bytes, ttl: float, **options: Any) -> bool:
        """For `add`: a guard that is shared can outlast another reader's `set`."""
        keys = [claim.key for claim in await self.shared(claims)]
        if any(isinstance(present, bytes) for present in await self._redis.read(keys)):
            await self.give_up(claims)
            return False
        return bool(await self.fill(dict.fromkeys(claims, data), ttl, **options))

    async def remove_others(self, values: Mapping[bytes, bytes]) -> None:
        """A refused `set` may have been a deliberate write, so its key must not keep an older value."""
        keys = list(values)
        # No key is logged: a session's is a secret.
        log.info("a set was not stored: Redis failed, or its key was filled or invalidated since its get")
        present = await self._redis.read(keys)
        others = [key for key, data in zip(keys, present, strict=True) if data not in (None, values[key])]
        is_down = any(isinstance(data, Exception) for data in present)
        if is_down and len(self._site.owed) >= _MOST_KEYS and not self._site.owed.issuperset(others):
            log.error("%d keys may keep an older value: too many sets have missed Redis", len(others))
        else:
            self._site.owed.update(others)
        await self.pay_owed()

    async def pay_owed(self) -> None:
        """Leases are left alone, or each refused `set` would cause the next refusal."""
        site = self._site
        # The probe spares an outage the work of listing them for each read.
        if not site.owed or isinstance((await self._redis.read([LEASES]))[0], Exception):
            return
        keys = list(site.owed.copy())
        replies = await self._redis.run([command("UNLINK", *keys), *broadcasts(keys)])
        if site.local:
            site.local.drop(keys)
        if not isinstance(replies[0], Exception):
            site.owed.difference_update(keys)


def _lease_of(*keys: bytes) -> Call:
    return command("HMGET", LEASES, *keys)
