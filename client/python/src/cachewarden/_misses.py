"""A process's misses, and which of them a write may come from. No I/O.

A reader's write comes from its own miss of the key, if it has one. Any other write may come from any other reader's
miss, since code can hand a value to another thread or task. Only two different requests are taken to be unrelated.
"""

import asyncio
import inspect
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from asgiref.sync import SyncToAsync

from cachewarden._limits import Slot
from cachewarden._settings import FOREVER

MOST_MISSES = 100_000  # beyond those of the latest call
AFTER_REQUEST = 10  # seconds for a thread to store what a request has handed it


def current_task() -> Any:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _current_job() -> Future[Any] | None:
    """What a ThreadPoolExecutor is running here, other than for asgiref. Its jobs share the thread's context, so only
    the stack tells them apart."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_qualname != "SyncToAsync.thread_handler":
        if frame.f_code.co_qualname == "_WorkItem.run":
            return getattr(frame.f_locals.get("self"), "future", None)
        frame = frame.f_back
    return None


class _Request:
    pass


_wsgi_request: ContextVar[_Request | None] = ContextVar("cachewarden.request", default=None)


def begin_request(**_: Any) -> None:
    _wsgi_request.set(_Request())


def _current_request() -> object:
    return SyncToAsync.thread_sensitive_context.get(None) or _wsgi_request.get()


@dataclass(slots=True)
class Bypass:
    """A reader's place under the cap, and the keys that it is still loading there."""

    slot: Slot
    keys: set[bytes] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Miss:
    key: bytes
    guard: bytes | None = None  # None if Redis gave none
    made_guard: bool = False
    turn: bytes | None = None  # the token, while it has the turn
    bypass: Bypass | None = None
    began: float = field(default_factory=monotonic)
    reader: "Reader | None" = None
    request: object = None
    writes_due: int = 1  # the reader's misses under this guard, less the writes of others
    renewal: bytes | None = None  # the guard for others' writes, once one of them has used up the first
    value_expires: float = FOREVER  # the value of that write, which the renewal can't outlast
    kept_until: float = 0  # past the end of its request
    stands_for: Sequence["Miss"] = ()  # other readers' misses, the likeliest source last


class Reader:
    """A thread, task or pool's job. It follows its context through sync_to_async and async_to_sync."""

    def __init__(self) -> None:
        self.misses: OrderedDict[bytes, Miss] = OrderedDict()  # those still open, oldest first
        self.bypass: Bypass | None = None
        self.page_headers: tuple[bytes, bytes, float] | None = None  # a key, value and TTL to store later
        self.ended = 0.0  # when its last request did
        # Weak, or a miss would keep them alive.
        self.task: ref[asyncio.Task[Any]] | None = None
        self.loop: ref[asyncio.AbstractEventLoop] | None = None
        self.job: ref[Future[Any]] | None = None

    def is_current(self) -> bool:
        """False in a child task or a later job, which see it in their context too."""
        if self.task and self.loop and (task := current_task()) and self.loop() is task.get_loop():
            return self.task() is task
        return not self.job or bool(current_task()) or _current_job() in (None, self.job())

    def is_running(self) -> bool:
        work = self.task() if self.task else self.job() if self.job else None
        return work is not None and not work.done()


class Misses:
    def __init__(self, life: float) -> None:
        """A miss bears on other readers' writes for `life` seconds."""
        self._life = life
        self._lock = threading.Lock()
        self._by_key: dict[bytes, dict[object, Miss]] = {}  # then by reader and guard, oldest first
        self._by_age: OrderedDict[Miss, object] = OrderedDict()  # and its place under its key
        # A task's context is out of Django's reach when it ends the request.
        self._by_request: WeakKeyDictionary[object, WeakSet[Reader]] = WeakKeyDictionary()
        self.context: ContextVar[Reader | None] = ContextVar("cachewarden.reader", default=None)

    def reader(self) -> Reader | None:
        reader = self.context.get()
        return reader if reader and reader.is_current() else None

    def own(self, keys: Iterable[bytes]) -> list[Miss]:
        reader = self.context.get()
        found = [miss for key in keys if (miss := reader.misses.get(key))] if reader else []
        return found if found and self.reader() else []

    def add(self, misses: Sequence[Miss], *, is_private: bool = False) -> Reader:
        """A private miss bears on no other reader's write."""
        if (reader := self.reader()) is None:
            self.context.set(reader := Reader())
        if task := current_task():
            reader.task, reader.loop = ref(task), ref(task.get_loop())
        elif job := _current_job():
            reader.job = ref(job)
        with self._lock:
            if request := _current_request():
                self._by_request.setdefault(request, WeakSet()).add(reader)
            self._make_room(reader)
            for miss in misses:
                place = (reader, miss.guard)
                if earlier := self._by_key.get(miss.key, {}).get(place):
                    miss.made_guard |= earlier.made_guard
                    miss.writes_due += earlier.writes_due if self._may_be_written(earlier) else 0
                    self._remove(earlier)
                miss.reader, miss.request, reader.misses[miss.key] = reader, request, miss
                if not is_private:
                    self._by_key.setdefault(miss.key, {})[place] = miss
                    self._by_age[miss] = place
        return reader

    def _make_room(self, reader: Reader) -> None:
        while len(reader.misses) > MOST_MISSES:
            reader.misses.popitem(last=False)[1].reader = None
        while self._by_age:
            oldest = next(iter(self._by_age))
            if self._may_be_written(oldest) and len(self._by_age) <= MOST_MISSES:
                return
            self._remove(oldest)

    def _remove(self, miss: Miss) -> None:
        if place := self._by_age.pop(miss, None):
            del self._by_key[miss.key][place]
            if not self._by_key[miss.key]:
                del self._by_key[miss.key]

    def _may_be_written(self, miss: Miss) -> bool:
        reader, now = miss.reader, monotonic()
        if now > miss.began + self._life or (not miss.writes_due and now > miss.value_expires):
            return False
        if reader is None or reader.misses.get(miss.key) is miss:
            return True
        return miss.writes_due > 0 and (miss.began >= reader.ended or now < miss.kept_until)

    def close(self, miss: Miss, *, is_over: bool) -> None:
        """Its reader's next write doesn't come from it. Unless it is over, another reader's still may."""
        with self._lock:
            if miss.reader and miss.reader.misses.get(miss.key) is miss:
                del miss.reader.misses[miss.key]
            if is_over:
                self._remove(miss)

    def keep_after_request(self, miss: Miss) -> None:
        miss.kept_until = monotonic() + AFTER_REQUEST

    def sources(self, keys: Iterable[bytes]) -> list[Miss]:
        """Counts a write of each key, and gives the miss to store it under. A key that no one missed has none."""
        reader, request = self.reader(), _current_request()
        with self._lock:
            return [miss for key in keys if (miss := self._source(reader, request, key))]

    def _source(self, reader: Reader | None, request: object, key: bytes) -> Miss | None:
        own = reader.misses.get(key) if reader else None
        if own and own.writes_due:
            return own
        others = [
            one
            for one in self._by_key.get(key, {}).values()
            if (not reader or one.reader is not reader)
            and (not request or one.request in (None, request))
            and self._may_be_written(one)
        ]
        # One under the newest guard is counted off, so that the older ones, which are revoked, stay.
        if due := [one for one in others if one.writes_due]:
            newest = due[-1].guard
            due.sort(key=lambda one: (one.guard == newest, one.request is request))
            due[-1].writes_due -= 1
        if own:
            return own
        if not (others := due or others):
            return None
        for one in others:
            one.made_guard = False  # so that its reader doesn't end the guard under this write
        # A key has one guard at a time, so of two at least one is revoked.
        guard, *more = {one.renewal or one.guard for one in others}
        return Miss(key, None if more else guard, began=others[-1].began, stands_for=others)

    def end_request(self) -> list[Miss]:
        """Gives its open misses, but for those of a task or job that outlives it."""
        request, mine = _current_request(), self.reader()
        with self._lock:
            readers = {one for one in self._by_request.get(request, ()) if not one.is_running()} if request else set()
            readers.update([mine] if mine else [])
            for reader in readers:
                reader.ended, reader.page_headers = monotonic(), None
            return [miss for reader in readers for miss in reader.misses.values()]
