"""What is cached under a key, and the names of its Redis keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from cachewarden._settings import FOREVER, TEN_YEARS, check_range

OWN_PREFIX = "cachewarden:"


class Options(TypedDict, total=False):
    """The fields of an `Entry`, for a key that is given as text."""

    ttl: float | None
    stale: float
    tags: Sequence[str]
    copies: int
    filter: str | None
    item: str | int | bytes | None


@dataclass(slots=True)
class Entry:
    key: str | bytes
    ttl: float | None = None
    """In seconds, lengthened by a random 0 to 10%. None takes the setting `ttl`, and FOREVER is no expiry."""
    stale: float = 0
    """For this long past the TTL, readers get the old value while one reloads it, or while loads fail."""
    tags: Sequence[str] = ()
    """Invalidating any of these invalidates the entry. A delete of `key` does not."""
    copies: int = 1
    """Each read takes one of `<key>#0` to `<key>#N-1`. Give the worker's rule the same number."""
    filter: str | None = None
    item: str | int | bytes | None = None
    """The name of a Bloom filter, and the row's id in it."""

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | bytes) or not self.key:
            raise ValueError(f"a key must be text or bytes, and not empty: {self.key!r}")
        if to_bytes(self.key).startswith(OWN_PREFIX.encode()):
            raise ValueError(f'keys that start with "{OWN_PREFIX}" are reserved')
        if self.ttl is not None:
            check_range("ttl", self.ttl, 0.001, TEN_YEARS, or_forever=True)
        if self.stale != 0:
            check_range("stale", self.stale, 0.001, TEN_YEARS)
        if self.copies != 1:
            check_range("copies", self.copies, 1, 1024)
        if self.tags:
            tag_keys(self.tags)
            if self.ttl == FOREVER:
                raise ValueError("an entry with tags must expire, because nothing deletes it")
        if (self.filter is None) != (self.item is None):
            raise ValueError("set both filter and item, or neither")


def to_bytes(value: bytes | str | int) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def to_text(key: bytes | str) -> str:
    return key if isinstance(key, str) else key.decode(errors="backslashreplace")


def tag_keys(tags: Sequence[str]) -> list[bytes]:
    if isinstance(tags, str) or not all(tags):
        raise ValueError(f"tags must be a list of names, none of them empty: {tags!r}")
    return [f"{OWN_PREFIX}tag:{tag}".encode() for tag in tags]


def filter_key(name: str) -> bytes:
    return f"{OWN_PREFIX}bloom:{name}".encode()


def copy_key(key: bytes, index: int) -> bytes:
    return b"%b#%d" % (key, index)
