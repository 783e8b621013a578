"""The operations of a Django cache, on serialized keys and values. A TTL is in seconds, and 0 deletes."""

import random
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from django.db import InterfaceError, OperationalError
from redis import RedisError

from cachewarden import _writes
from cachewarden._claims import Claims, Site
from cachewarden._entry import filter_key, to_text
from cachewarden._errors import log
from cachewarden._local import Local
from cachewarden._misses import Miss
from cachewarden._redis import Call, Redis, broadcasts, command, new_token, raise_any, script
from cachewarden._settings import FOREVER, TEN_YEARS, Source, check_range, milliseconds


@dataclass(frozen=True)
class Prefix:
    """How to treat the keys that start alike."""

    plain: bool = False
    stale: float = 0
    filter: str | None = None

    def __post_init__(self) -> None:
        check_range("stale", self.stale, 0, TEN_YEARS)
        if self.plain and (self.stale or self.filter):
            raise ValueError("a plain prefix takes neither stale nor filter")


def _set(key: bytes, data: bytes, ttl: float, *options: str) -> Call:
    return command("SET", key, data, *options, *(() if ttl == FOREVER else ("PX", milliseconds(ttl))))


class Store:
    def __init__(self, site: Site, primary: Redis, replicas: Sequence[Redis]) -> None:
        self._site = site
        self._primary = primary
        self._replicas = replicas
        self.claims = Claims(site, primary)

    def _report(self, key: bytes, source: Source) -> None:
        if on_read := self._site.settings.on_read:
            on_read(to_text(key), source)

    async def get(self, prefixes: Mapping[bytes, Prefix | None], *, will_load: bool = False) -> dict[bytes, bytes]:
        """Returns the hits among these keys, and claims the rest."""
        keys = list(prefixes)
        misses = self._site.misses
        if (reader := misses.context.get()) and reader.misses:
            if reader.page_headers and reader.page_headers[0] in prefixes:
                await self._store_page_headers()
            await self.claims.move_on(keys, learn=True)
        if self._site.owed:
            await self.claims.pay_owed()
        local = self._site.local
        replies = await (self._read_through(local, prefixes) if local else self._read(keys))
        found: dict[bytes, bytes] = {}
        missed: list[bytes] = []
        failed: list[bytes] = []
        for key, reply in zip(keys, replies, strict=True):
            if isinstance(reply, bytes):
                found[key] = reply
                if not local:
                    self._report(key, "redis")
            else:
                (missed if reply is None else failed).append(key)
        if missed:
            found |= await self.claims.take(missed, will_load)
            failed += [claim.key for claim in misses.own(missed) if not claim.guard]
        if failed:
            await self.claims.bypass(failed, will_load)
        if self._site.settings.on_read:
            bypassed = set(failed)
            for key in {*missed, *failed}:
                self._report(key, "redis" if key in found else "bypass" if key in bypassed else "loader")
        return found

    async def _read(self, keys: Sequence[bytes]) -> list[Any]:
        if not self._replicas:
            return await self._primary.read(keys)
        # What a replica lacks, or fails to give, is asked of the primary with the claim.
        return [
            None if isinstance(data, Exception) else data for data in await random.choice(self._replicas).read(keys)
        ]

    async def _read_through(self, local: Local, prefixes: Mapping[bytes, Prefix | None]) -> list[Any]:
        """Reads the primary, because a replica may still have a value whose delete was broadcast."""
        known: dict[bytes, Any] = {key: local.find(key) for key in prefixes}
        remote = [key for key in prefixes if not isinstance(known[key], bytes)]
        asked = time.monotonic()
        replies = await self._primary.run([command(name, key) for key in remote for name in ("MGET", "PTTL")])
        for key in known.keys() - remote:
            self._report(key, "local")
        for key, reply, left_ms in zip(remote, replies[::2], replies[1::2], strict=True):
            placeholder, known[key] = known[key], reply[0] if isinstance(reply, list) else reply
            if isinstance(known[key], bytes):
                self._report(key, "redis")
                if placeholder and isinstance(left_ms, int):
                    ttl = FOREVER if left_ms == -1 else asked + left_ms / 1000 - time.monotonic()
                    # Only while it is fresh: a local hit starts no reload.
                    local.keep(placeholder, known[key], ttl - (prefix.stale if (prefix := prefixes[key]) else 0))
        return list(known.values())

    async def get_plainly(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Takes no lease, so that a `set` after it is never refused. With Redis down, that `set` raises nothing."""
        await self.claims.move_on(keys)
        replies = dict(zip(keys, await self._read_primary(keys), strict=True))
        if failed := [Miss(key) for key, data in replies.items() if isinstance(data, Exception)]:
            self._site.misses.add(failed, is_private=True)
        return {key: data for key, data in replies.items() if isinstance(data, bytes)}

    async def _read_primary(self, keys: Sequence[bytes]) -> list[Any]:
        await self.claims.pay_owed()
        return await self._primary.read(keys)

    async def get_or_add(
        self, key: bytes, load: Callable[[], Awaitable[bytes]], ttl: float, is_plain: bool
    ) -> bytes | None:
        """As RedisCache's `get_or_set`. A new lease couldn't guard a value that is older than it."""
        (present,) = await self._read_primary([key])
        if isinstance(present, bytes):
            await self.claims.move_on([key])
            return present
        data = await load()
        with suppress(RedisError):
            if await self.add(key, data, ttl, is_plain):
                return None
        (present,) = await self._primary.read([key])
        return present if isinstance(present, bytes) else None

    async def is_absent(self, key: bytes, name: str, item: str) -> bool:
        """Asks a Bloom filter. A cached value has the last word."""
        replies = await self._primary.run([script("bloom", [filter_key(name)], "check", item), command("EXISTS", key)])
        if is_absent := replies == [[0], 0]:
            self._report(key, "filter")
        return is_absent

    async def get_or_set(
        self, key: bytes, load: Callable[[], Awaitable[bytes]], ttl: float, prefix: Prefix | None
    ) -> bytes | None:
        """The cached value, or None if the loaded one is the answer."""
        stale = prefix.stale if prefix and 0 < ttl < FOREVER else 0
        old = (await self.get({key: prefix}, will_load=True)).get(key)
        if old is None:
            claims = self._site.misses.own([key])
        elif not stale or not (claims := await self._claim_outdated(key, stale)):
            return old
        try:
            # Views raise all kinds of exceptions, such as Http404, so only the database's count.
            with self._site.loader_circuit.loading((OperationalError, InterfaceError)) if prefix else nullcontext():
                data = await load()
        except GeneratorExit:
            raise
        except BaseException as error:
            await self.claims.give_up(claims)
            if old is None or not isinstance(error, Exception):
                raise
            log.warning("a load failed with %s, and the old value stands in", type(error).__name__)
            return old
        if await self.claims.fill_missing(claims, data, ttl, jitter=True, stale=stale):
            return None
        (present,) = await self._primary.read([key])  # Django gives the value that won
        return present if isinstance(present, bytes) and present != old else None

    async def _claim_outdated(self, key: bytes, stale: float) -> list[Miss]:
        token = new_token()
        (reply,) = await self._primary.run([self._primary.get(key, token, self._site.patience(key, True), stale)])
        return [Miss(key, token.encode(), made_guard=True)] if isinstance(reply, list) and reply[0] == b"load" else []

    async def _write(self, keys: Sequence[bytes], calls: Sequence[Call]) -> list[Any]:
        """Runs calls that change these keys, and tells the local caches."""
        # A delete that is owed comes first, or it would later remove what is written now.
        owed = [key for key in keys if key in self._site.owed]
        try:
            deletes = [command("UNLINK", key) for key in owed]
            replies = (await self._primary.run([*deletes, *calls, *broadcasts(keys)]))[len(owed) :]
        finally:
            if self._site.local:
                self._site.local.drop(keys)
        raise_any(replies[: len(calls)])
        self._site.owed.difference_update(owed)
        return replies

    async def set(self, values: Mapping[bytes, bytes], ttl: float, plain: Collection[bytes] = ()) -> None:
        if not ttl:
            await self.delete(list(values))
            return
        if self._site.owed:
            await self.claims.pay_owed()  # or it would delete what is stored now
        claims = await self.claims.sources(key for key in values if key not in plain)
        if claims:
            stored = await self.claims.fill({claim: values[claim.key] for claim in claims}, ttl, is_set=True)
            if refused := set(claims).difference(stored):
                await self.claims.remove_others({claim.key: values[claim.key] for claim in refused})
        done = {claim.key for claim in claims}
        if rest := {key: data for key, data in values.items() if key not in done}:
            excused = await self._failed_gets(plain)
            try:
                await self._overwrite(rest, ttl)
            except RedisError:
                # Redis may be up, behind an open breaker. A plain key has no other copy, so it stays if this raises.
                self.claims.owe([key for key in rest if key in excused or key not in plain])
                if rest.keys() - excused:
                    raise

    async def _failed_gets(self, plain: Collection[bytes]) -> Collection[bytes]:
        failed = self._site.misses.own(plain)
        await self.claims.give_up(failed)
        return {miss.key for miss in failed}

    async def _overwrite(self, values: Mapping[bytes, bytes], ttl: float) -> None:
        calls = [call for key, data in values.items() for call in (self._primary.revoke(key), _set(key, data, ttl))]
        await self._write(list(values), calls)

    async def add(self, key: bytes, data: bytes, ttl: float, is_plain: bool) -> bool:
        if not ttl:
            await self.claims.move_on([key])
            return not await self.exists(key)
        if not is_plain and (claims := await self.claims.sources([key])):
            return await self.claims.fill_missing(claims, data, ttl)
        with suppress(RedisError) if await self._failed_gets([key]) else nullcontext():
            return bool((await self._write([key], [_set(key, data, ttl, "NX")]))[0])
        return False

    async def set_page_headers(self, key: bytes, data: bytes, ttl: float) -> None:
        """`cache_page` looks up a URL's headers, and only then its page. It stores both, in that order.

        So after a miss of the headers, nothing guards the page, and readers that found the headers would miss it. The
        headers therefore wait for their page.
        """
        if (reader := self._site.misses.reader()) and key in reader.misses:
            reader.page_headers = (key, data, ttl)
        else:
            await self._set_or_skip(key, data, ttl)

    async def set_page(self, key: bytes, data: bytes, ttl: float) -> None:
        misses = self._site.misses
        if not (reader := misses.reader()) or not reader.page_headers:
            await self._set_or_skip(key, data, ttl)
            return
        page, _ = await self.claims.attempt([key], {})
        if any((await self.claims.check(misses.own(reader.page_headers[:1]))).values()):
            await self.claims.fill(dict.fromkeys(page, data), ttl)
        else:
            await self.claims.give_up(page)
        await self._store_page_headers()

    async def _store_page_headers(self) -> None:
        if (reader := self._site.misses.reader()) and reader.page_headers:
            (key, data, ttl), reader.page_headers = reader.page_headers, None
            await self.claims.fill(dict.fromkeys(self._site.misses.own([key]), data), ttl)

    async def _set_or_skip(self, key: bytes, data: bytes, ttl: float) -> None:
        """A page is never a deliberate write."""
        if claims := self._site.misses.sources([key]):
            await self.claims.fill({claims[0]: data}, ttl)
        else:
            with suppress(RedisError):
                await self._overwrite({key: data}, ttl)

    async def delete(self, keys: Sequence[bytes]) -> bool:
        await self.claims.move_on(keys)
        return await _writes.invalidate(self._site, self._primary, keys) > 0

    async def exists(self, key: bytes) -> bool:
        replies = await random.choice(self._replicas or [self._primary]).run([command("EXISTS", key)])
        raise_any(replies)
        return bool(replies[0])

    async def touch(self, key: bytes, ttl: float) -> bool:
        call = command("PERSIST", key) if ttl == FOREVER else command("EXPIRE", key, int(ttl))
        return bool((await self._write([key], [call]))[0])

    async def incr(self, key: bytes, delta: int) -> int:
        await self.claims.pay_owed()
        replies = await self._primary.run([command("EXISTS", key)])
        raise_any(replies)
        if not replies[0]:
            raise ValueError(f"Key '{to_text(key)}' not found.")
        await self.claims.move_on([key])
        return int((await self._write([key], [command("INCRBY", key, delta)]))[0])

    async def clear(self) -> bool:
        """It removes the leases and the broadcast too, which makes all local caches start again."""
        await self.claims.give_up(self._site.misses.end_request())
        try:
            return bool(await self._primary.runtime.call(self._primary.client.flushdb))
        finally:
            if self._site.local:
                self._site.local.clear()
