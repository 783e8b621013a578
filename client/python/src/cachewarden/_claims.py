"""Leases for a `get` that a `set` may or may not follow.

One lease can't do both jobs here: it must last as long as any load, and must keep no one waiting for long. So a miss
takes two, from the same scripts:

- The guard is the key's own lease, which a delete revokes. It is long, and no one waits for it: all who miss share its
  token. That is safe, because each of them saw it in place before it began to load.
- The turn is a short lease on a name made from the guard. Other readers wait for it.

What a reader holds is its claim. It lives in the reader's context, until its `set` or the end of its request.
"""

import asyncio
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import SyncToAsync
from cachetools import LRUCache

from cachewarden._entry import to_text
from cachewarden._errors import log
from cachewarden._limits import Slot
from cachewarden._redis import LEASES, Call, Redis, broadcasts, command, new_token
from cachewarden._runtime import LONGEST_POLL, Blocking, pauses
from cachewarden._settings import FOREVER, Settings, milliseconds
from cachewarden._state import State

_MOST_CLAIMS = 1000  # in one context, beyond those of its latest call
_MOST_KEYS = 10_000
_CHANGED = b"changed"  # in place of a lease to wait for: the key changed while it was being claimed
_MOST_CHANGES = 3


def current_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


@dataclass(eq=False)
class Claim:
    key: bytes
    guard: bytes | None = None  # None if Redis gave none
    turn: bytes | None = None  # the token, while it has the turn
    owns_guard_until: float = 0  # a guard that it made is seldom shared while its turn lasts
    slot: Slot | None = None
    deferred: tuple[bytes, float] | None = None  # a value and TTL to store later
    is_open: bool = True
    began: float = field(default_factory=time.monotonic)
    process: int = field(default_factory=os.getpid)
    task: Any = field(default_factory=current_task)

    @property
    def turn_key(self) -> bytes:
        return b"cachewarden:turn:%b:%b" % (self.guard or b"", self.key)


# Never changed in place: a task starts with its parent's.
held: ContextVar[dict[tuple["Site", bytes], Claim] | None] = ContextVar("cachewarden.claims", default=None)
# Under ASGI, Django ends a request outside the context in which its view ran. Both are within one context of asgiref's.
_by_request: WeakKeyDictionary[object, list[tuple["Site", Claim]]] = WeakKeyDictionary()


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

    def patience(self, key: bytes, will_load: bool) -> float:
        """How long the key's turn should last. 0 is no turn."""
        with self._lock:
            load_time = self._load_times.get(key, 0)
        if will_load:
            return max(self.settings.lease, min(2 * (load_time or 0), self.set_within))
        return 0 if load_time is None or not self.get_wait else min(self.get_wait + 2 * load_time, self.set_within)


def _holder(lease: object) -> bytes | None:
    """The token in a field of the lease table."""
    return lease.split(b" ", 5)[-1] if isinstance(lease, bytes) else None


class Claims:
    def __init__(self, site: Site, redis: Redis) -> None:
        self._site = site
        self._redis = redis

    def _is_mine(self, claim: Claim) -> bool:
        if not claim.is_open or claim.process != os.getpid() or time.monotonic() > claim.began + self._site.set_within:
            return False
        # A thread that runs a task's blocking code has no task, and each call of async_to_sync has a new one.
        return claim.task is None or claim.task.done() or current_task() in (None, claim.task)

    def _may_wait(self) -> bool:
        """A blocking call on an event loop must not wait: the reader that it waits for may need that loop."""
        return not isinstance(self._redis.runtime, Blocking) or current_task() is None

    def of(self, keys: Iterable[bytes]) -> list[Claim]:
        if not (claims := held.get()):
            return []
        return [claim for key in keys if (claim := claims.get((self._site, key))) and self._is_mine(claim)]

    def all(self) -> list[Claim]:
        return self.of(key for site, key in held.get() or {} if site is self._site)

    def _hold(self, claims: Sequence[Claim]) -> None:
        kept = [pair for pair in (held.get() or {}).items() if pair[1].is_open][-_MOST_CLAIMS:]
        held.set(dict([*kept, *(((self._site, claim.key), claim) for claim in claims)]))
        if request := SyncToAsync.thread_sensitive_context.get(None):
            earlier = [pair for pair in _by_request.get(request, ()) if pair[1].is_open][-_MOST_CLAIMS:]
            _by_request[request] = [*earlier, *((self._site, claim) for claim in claims)]

    async def end_request(self) -> None:
        """No `set` will now follow the request's misses, but for those of a task that outlives it."""
        request = SyncToAsync.thread_sensitive_context.get(None)
        left = [claim for site, claim in (request and _by_request.get(request)) or () if site is self._site]
        left = [claim for claim in left if claim.is_open and (claim.task is None or claim.task.done())]
        await self.give_up(list({*self.all(), *left}), learn=True)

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
            self._hold(claims)
        return found

    async def attempt(
        self, keys: Sequence[bytes], found: dict[bytes, bytes], will_load: bool = False
    ) -> tuple[list[Claim], bytes | None]:
        """Adds hits to `found`. Returns claims on the rest, and the lease to wait for, if there is one."""
        redis, site, token = self._redis, self._site, new_token()
        calls = [call for key in keys for call in (redis.get(key, token, site.set_within), _lease_of(key))]
        replies = await redis.run(calls)
        claims, seen = [], None
        for key, reply, lease in zip(keys, replies[::2], replies[1::2], strict=True):
            if isinstance(reply, Exception) or isinstance(lease, Exception):
                claims.append(Claim(key))
            elif len(reply) > 1:
                found[key] = reply[1]
            elif reply[0] == b"load":
                claims.append(Claim(key, token.encode()))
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
        outdated = []
        for (claim, length), reply, leases in zip(turns, replies[::2], replies[1::2], strict=True):
            if isinstance(reply, Exception) or isinstance(leases, Exception):
                continue
            if _holder(leases[0]) != claim.guard:  # filled or revoked between the two steps
                outdated.append(redis.release(claim.turn_key, token))
                seen = _CHANGED
            elif reply[0] == b"load":
                claim.turn = token.encode()
                claim.owns_guard_until = claim.began + length if claim.guard == claim.turn else 0
            else:
                seen = seen or leases[1] or _CHANGED
        await redis.run(outdated)
        return claims, seen

    async def bypass(self, keys: Sequence[bytes], will_load: bool) -> None:
        """Claims keys that Redis can't be asked for. Their loads count against the cap, once for each reader."""
        settings = self._site.settings
        claims = [Claim(key) for key in keys]
        slot = next((claim.slot for claim in self.all() if claim.slot and self._site.gate.has(claim.slot)), None)
        if slot is None:
            wait, stay = (
                settings.load_wait if self._may_wait() else 0,
                max(settings.lease, self._site.set_within if will_load else 0),
            )
            slot = await self._site.gate.enter(self._redis.runtime, wait, stay)
        for claim in claims:
            claim.slot = slot
        self._hold(claims)

    async def is_guarded(self, claim: Claim) -> bool:
        (lease,) = await self._redis.run([_lease_of(claim.key)])
        return isinstance(lease, list) and claim.guard is not None and _holder(lease[0]) == claim.guard

    def _close(self, claims: Sequence[Claim]) -> list[Call]:
        """Returns the calls that give up their turns."""
        for claim in claims:
            claim.is_open = False
        if not any(claim.is_open for claim in reversed((held.get() or {}).values())):
            held.set(None)
        if slots := {claim.slot for claim in claims if claim.slot}:
            for slot in slots - {claim.slot for claim in self.all()}:
                self._site.gate.leave(slot)
        return [self._redis.release(claim.turn_key, claim.turn) for claim in claims if claim.turn]

    async def give_up(self, claims: Sequence[Claim], *, learn: bool = False) -> None:
        if not claims:
            return
        now = time.monotonic()
        for claim in claims if learn else ():
            if claim.guard:
                self._site.learn(claim.key, None)
        guards = [self._redis.release(one.key, one.guard) for one in claims if one.guard and now < one.owns_guard_until]
        await self._redis.run(guards + self._close(claims))

    async def fill(self, values: Mapping[Claim, bytes], ttl: float, *, jitter: bool = False) -> list[Claim]:
        """Stores what the guards allow, and returns those claims.

        Without `jitter` the TTL is exact, since the value may be a token or a lock.
        """
        redis, now = self._redis, time.monotonic()
        guarded = {claim: claim.guard for claim in values if claim.guard}
        for claim in guarded:
            self._site.learn(claim.key, now - claim.began)
        fills = [redis.fill(claim.key, guard, values[claim], ttl) for claim, guard in guarded.items()]
        replies = await redis.run(fills)
        stored = [claim for claim, reply in zip(guarded, replies, strict=True) if reply == 1]
        exact = [] if jitter or ttl == FOREVER else [command("PEXPIRE", one.key, milliseconds(ttl)) for one in stored]
        # Not in the fills' pipeline: a script that Redis doesn't know yet runs after the rest.
        await redis.run(exact + self._close(list(values)))
        if self._site.local:
            self._site.local.drop(claim.key for claim in stored)
        return stored

    async def remove_others(self, values: Mapping[bytes, bytes]) -> None:
        """A refused `set` may have been a deliberate write, so its key must not keep an older value."""
        keys = list(values)
        log.info("%s was not stored: Redis failed, or it was filled or invalidated since its get", to_text(keys[0]))
        present = await self._redis.read(keys)
        others = [key for key, data in zip(keys, present, strict=True) if data not in (None, values[key])]
        is_down = any(isinstance(data, Exception) for data in present)
        if is_down and len(self._site.owed) >= _MOST_KEYS and not self._site.owed.issuperset(others):
            log.error("%s may keep an older value: too many sets have missed Redis", to_text(others[0]))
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
