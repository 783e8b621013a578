"""The write paths: invalidating, adding to a Bloom filter and sending messages."""

from collections.abc import Iterable, Sequence
from functools import partial

from cachewarden._entry import Entry, copy_key, filter_key, tag_keys, to_bytes
from cachewarden._messages import Message, Record, delete_records, encode, partition_key
from cachewarden._redis import Redis, broadcasts, command, raise_any, script
from cachewarden._state import State


def keys_of(entries: Iterable[str | bytes | Entry], tags: Sequence[str]) -> list[bytes]:
    """The Redis keys behind some entries: each key and its copies, or each tag's key."""
    keys = tag_keys(tags)
    for given in entries:
        entry = given if isinstance(given, Entry) else Entry(given)
        key = to_bytes(entry.key)
        copies = range(entry.copies if entry.copies > 1 else 0)
        keys += tag_keys(entry.tags) or [key, *(copy_key(key, index) for index in copies)]
    return keys


async def _send(state: State, redis: Redis, topic: str, records: Sequence[Record]) -> None:
    assert state.sender
    if records:
        await redis.runtime.block(partial(state.sender.send, topic, records))


async def invalidate(state: State, redis: Redis, keys: Sequence[bytes]) -> int:
    """Returns how many keys Redis had, once the deletes are certain: Kafka has the message or, without a topic, Redis
    has done them."""
    topic = state.settings.delete_topic
    records = list(delete_records(keys)) if topic else []
    calls = [call for key in keys for call in (redis.revoke(key), command("UNLINK", key))]
    try:
        replies = await redis.run(calls, insist=not topic)
    finally:
        # Redis first: a local cache that forgot a key sooner could fetch the old value again.
        if state.local:
            state.local.drop(keys)
    deleted = replies[1::2].count(1)
    if deleted or 0 in replies[1::2]:
        replies += await redis.run(broadcasts(keys), insist=not topic)
    if topic:
        await _send(state, redis, topic, records)
    else:
        raise_any(replies)
    return deleted


async def filter_add(redis: Redis, name: str, items: Sequence[str | int | bytes]) -> None:
    calls = [script("bloom", [filter_key(name)], "add", to_bytes(item)) for item in items]
    raise_any(await redis.run(calls, insist=True))


async def send_delete(state: State, redis: Redis, message: Message) -> None:
    if not state.settings.delete_topic:
        raise ValueError("set delete_topic to send a delete-cache message")
    await _send(state, redis, state.settings.delete_topic, [(None, encode(message))])


async def send_writes(state: State, redis: Redis, messages: Sequence[Message]) -> None:
    topic, stream = state.settings.write_topic, state.settings.write_stream
    # A stream has no partitions, so there the worker alone needs a bare table's database.
    database = state.settings.database if topic else "any"
    records = []
    for number, message in enumerate(messages, 1):
        try:
            records.append((partition_key(message, database), encode(message)))
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
    if topic:
        await _send(state, redis, topic, records)
    elif stream:
        calls = [command("XADD", stream.encode(), "*", "write", value) for _, value in records]
        raise_any(await redis.run(calls, insist=True))
    else:
        raise ValueError("set write_topic or write_stream to send writes")
