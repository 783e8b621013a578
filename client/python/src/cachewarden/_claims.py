"""Leases for a `get` that a `set` may or may not follow.

One lease can't do both jobs here: it must last as long as any load, and must keep no one waiting for long. So a miss
takes two, from the same scripts:

- The guard is the key's own lease, which a delete revokes. It is long, and no one waits for it: all who miss share its
  token. That is safe, because each of them saw it in place before it began to load.
- The turn is a short lease on a name made from the guard. Other readers wait for it.

A reader that goes on under another's guard leaves a mark beside it, so that the others don't end that guard.
To claim a key is to take these. `_misses.py` decides which miss a write is stored under.
"""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from cachetools import LRUCache

from cachewarden._errors import log
from cachewarden._misses import Bypass, Miss, Misses, current_task
from cachewarden._redis import LEASES, Call, Redis, broadcasts, command, new_token
from cachewarden._runtime import LONGEST_POLL, Blocking, pauses
from cachewarden._settings import FOREVER, HOUR, Settings, milliseconds
from cachewarden._state import State

_MOST_KEYS = 10_000
_CHANGED = b"changed"  # in place of a lease to wait for: the key changed while it was being claimed
_MOST_CHANGES = 3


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
        self.misses = Misses(self.set_within)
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


def _turn_key(miss: Miss) -> bytes:
    return b"cachewarden:turn:%b:%b" % (miss.guard or b"", miss.key)


def _mark_key(miss: Miss) -> bytes:
    return b"cachewarden:shared:%b:%b" % (miss.guard or b"", miss.key)


class Claims:
    def __init__(self, site: Site, redis: Redis) -> None:
        self._site = site
        self._redis = redis

    def _may_wait(self) -> bool:
        """A blocking call on an event loop must not wait: the reader that it waits for may need that loop."""
        return not isinstance(self._redis.runtime, Blocking) or current_task() is None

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
            self._site.misses.add(claims, is_private=will_load)
            # A mark counts for as long as it is in the table. A long lease could replace the table.
            shared = [claim for claim in claims if claim.guard and not claim.made_guard]
            await self._redis.run([self._redis.get(_mark_key(one), "shared", 0) for one in shared])
        return found

    async def attempt(
        self, keys: Sequence[bytes], found: dict[bytes, bytes], will_load: bool = False
    ) -> tuple[list[Miss], bytes | None]:
        """Adds hits to `found`. Returns claims on the rest, and the lease to wait for, if there is one."""
        redis, site, token = self._redis, self._site, new_token()
        calls = [call for key in keys for call in (redis.get(key, token, site.guard_time(key)), _lease_of(key))]
        replies = await redis.run(calls)
        claims, outdated, seen = [], [], None
        for key, reply, lease in zip(keys, replies[::2], replies[1::2], strict=True):
            if isinstance(reply, Exception) or isinstance(lease, Exception):
                claims.append(Miss(key))
            elif len(reply) > 1:
                found[key] = reply[1]
            elif reply[0] == b"load":
                claims.append(Miss(key, token.encode(), made_guard=True))
            elif lease[0] and lease[0].split()[2] != b"-":  # a lease on a value that has just come, or has gone
                claims.append(Miss(key))
                outdated.append(redis.revoke(key))
                seen = _CHANGED
            else:
                claims.append(Miss(key, _holder(lease[0])))
                if reply[0] == b"wait" and not lease[0]:  # it has just been filled, or the lease is in the key
                    seen = _CHANGED

        turns = [(claim, length) for claim in claims if claim.guard and (length := site.patience(claim.key, will_load))]
        calls = [
            call
            for claim, length in turns
            for call in (redis.get(_turn_key(claim), token, length), _lease_of(claim.key, _turn_key(claim)))
        ]
        replies = await redis.run(calls)
        for (claim, _), reply, leases in zip(turns, replies[::2], replies[1::2], strict=True):
            if isinstance(reply, Exception) or isinstance(leases, Exception):
                continue
            if _holder(leases[0]) != claim.guard:  # filled or revoked between the two steps
                outdated.append(redis.release(_turn_key(claim), token))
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
        bypass = reader.bypass if (reader := self._site.misses.reader()) else None
        if bypass is None or not self._site.gate.has(bypass.slot):
            wait, stay = (
                settings.load_wait if self._may_wait() else 0,
                max(settings.lease, self._site.set_within if will_load else 0),
            )
            bypass = Bypass(await self._site.gate.enter(self._redis.runtime, wait, stay))
        bypass.keys.update(keys)
        self._site.misses.add([Miss(key, bypass=bypass) for key in keys], is_private=will_load).bypass = bypass

    async def check(self, claims: Iterable[Miss]) -> dict[Miss, bool]:
        """Whether each is still guarded. Leaves out those that Redis can't be asked for."""
        guarded = [claim for claim in claims if claim.guard]
        leases = await self._redis.run([_lease_of(claim.key) for claim in guarded])
        return {
            claim: _holder(lease[0]) == (claim.renewal or claim.guard)
            for claim, lease in zip(guarded, leases, strict=True)
            if isinstance(lease, list)
        }

    def _close(self, claims: Iterable[Miss], *, is_over: bool = True) -> list[Call]:
        """Returns the calls that give up their turns."""
        calls = []
        for claim in claims:
            self._site.misses.close(claim, is_over=is_over)
            *_, source = sources = claim.stands_for or [claim]
            if bypass := source.bypass:
                source.bypass = None
                bypass.keys.discard(claim.key)
                if not bypass.keys:
                    self._site.gate.leave(bypass.slot)
            calls += [self._redis.release(_turn_key(one), turn) for one in sources if (turn := one.turn)]
            for one in sources:
                one.turn = None
        return calls

    async def move_on(self, keys: Iterable[bytes], *, learn: bool = False) -> None:
        """This reader has done something else with keys that it missed. It may have handed their loads to another."""
        if claims := self._site.misses.own(keys):
            self._learn_unset(claims if learn else ())
            await self._redis.run(self._close(claims, is_over=False))

    async def end_request(self) -> None:
        """A thread that the request has started may still `set`, so a miss that is revoked by now stays for that."""
        claims = self._site.misses.end_request()
        self._learn_unset(claims)
        revoked = {claim for claim, is_guarded in (await self.check(claims)).items() if not is_guarded}
        for claim in revoked:
            self._site.misses.keep_after_request(claim)
        await self._redis.run(self._close(revoked, is_over=False))
        await self.give_up([claim for claim in claims if claim not in revoked])

    def _learn_unset(self, claims: Iterable[Miss]) -> None:
        for claim in claims:
            if claim.guard and claim.writes_due:
                self._site.learn(claim.key, None)

    async def shared(self, claims: Iterable[Miss]) -> set[Miss]:
        """Those whose guard another reader may hold too."""
        made = [claim for claim in claims if claim.made_guard]
        marks = await self._redis.run([_lease_of(_mark_key(claim)) for claim in made])
        alone = {claim for claim, mark in zip(made, marks, strict=True) if mark == [None]}
        return {claim for claim in claims if claim.guard and claim not in alone}

    async def give_up(self, claims: Sequence[Miss]) -> None:
        turns, shared = self._close(claims), await self.shared(claims)
        guards = [self._redis.release(one.key, one.guard) for one in claims if one.guard and one not in shared]
        await self._redis.run(guards + turns)

    async def sources(self, keys: Iterable[bytes]) -> list[Miss]:
        """The misses to store these keys under. One whose guard has lapsed shows no invalidation, so it is left out."""
        site, now = self._site, time.monotonic()
        claims = site.misses.sources(keys)
        late = {one for one in claims if one.guard and now >= one.began + site.guard_time(one.key)}
        for claim in late:
            log.warning("a set came %.0f s after its miss, too late to check: see set_within", now - claim.began)
            site.learn(claim.key, now - claim.began)
        await self._redis.run(self._close(late))
        return [one for one in claims if one not in late]

    async def fill(
        self, values: Mapping[Miss, bytes], ttl: float, *, jitter: bool = False, stale: float = 0, is_set: bool = False
    ) -> list[Miss]:
        """Stores what the guards allow, and returns those claims.

        Without `jitter` the TTL is exact, since the value may be a token or a lock. A `set` under a shared guard is
        provisional, which keeps the guard for as long as the value, so that the last of several writers wins. That is
        only for a short TTL: the lease table would last as long.
        """
        redis, site, now = self._redis, self._site, time.monotonic()
        guarded = {claim: claim.guard for claim in values if claim.guard}
        for claim in guarded:
            site.learn(claim.key, now - claim.began)
        own = [claim for claim in guarded if not claim.stands_for]
        shared = await self.shared(own) if is_set and ttl <= site.set_within else set()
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
        await self._renew({claim: values[claim] for claim in stored if claim.stands_for}, now + ttl)
        # Nested code can miss a key twice, and then stores it twice.
        if again := [
            one for one in set(own).difference(stored) if one.writes_due > 1 and now < one.began + site.set_within
        ]:
            site.misses.add([Miss(one.key, one.guard, began=one.began, writes_due=one.writes_due - 1) for one in again])
        return stored

    async def _renew(self, stored: Mapping[Miss, bytes], expires: float) -> None:
        """More writes may come from other readers' misses, and a lease on the new value shows if it is invalidated.

        Its token is new: this write may have been a deliberate one, which the loads in progress must not replace.
        """
        redis, token = self._redis, new_token()
        replies = await redis.run([redis.get(one.key, token, self._site.set_within, refresh=True) for one in stored])
        changed = []
        for (claim, data), reply in zip(stored.items(), replies, strict=True):
            if reply == [b"load", data]:
                for source in claim.stands_for:
                    source.renewal, source.value_expires = token.encode(), expires
            else:
                changed.append(redis.release(claim.key, token))
        await redis.run(changed)

    async def fill_missing(self, claims: Sequence[Miss], data: bytes, ttl: float, **options: Any) -> bool:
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
        if others and not await self._unlink(others):
            self.owe(others)

    def owe(self, keys: Sequence[bytes]) -> None:
        if len(self._site.owed) >= _MOST_KEYS and not self._site.owed.issuperset(keys):
            log.error("%d keys may keep an older value: too many sets have missed Redis", len(keys))
        else:
            self._site.owed.update(keys)

    async def pay_owed(self) -> None:
        owed = self._site.owed
        # The probe spares an outage the work of listing them for each read.
        if not owed or isinstance((await self._redis.read([LEASES]))[0], Exception):
            return
        if (keys := list(owed.copy())) and await self._unlink(keys):  # another thread may have come first
            owed.difference_update(keys)

    async def _unlink(self, keys: Sequence[bytes]) -> bool:
        """Leases are left alone, or each refused `set` would cause the next refusal."""
        replies = await self._redis.run([command("UNLINK", *keys), *broadcasts(keys)])
        if self._site.local:
            self._site.local.drop(keys)
        return not isinstance(replies[0], Exception)


def _lease_of(*keys: bytes) -> Call:
    return command("HMGET", LEASES, *keys)
