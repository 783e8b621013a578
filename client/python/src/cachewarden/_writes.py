"""The write paths: invalidating, adding to a Bloom filter and sending messages."""

from collections.abc import Iterable, Sequence
from functools import partial

from cachewarden._entry import Entry, copy_key, filter_key, tag_keys, to_bytes
from cachewarden._errors import OutcomeUnknown
from cachewarden._messages import Message, Record, delete_records, encode, partition_key
from cachewarden._receipts import Query, Receipts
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


def _write_records(
    state: State, messages: Sequence[Message], key: str | bytes | None, receipts: Receipts | None = None
) -> list[Record]:
    if not state.settings.write_topic and not state.settings.write_stream:
        raise ValueError("set write_topic or write_stream to send writes")
    if key in ("", b""):
        raise ValueError("the Kafka key cannot be empty")
    # Unless the key is made from it, the worker alone needs a bare table's database.
    database = state.settings.database if state.settings.write_topic and key is None else "any"
    records: list[Record] = []
    for index, message in enumerate(messages):
        try:
            row_key, value = partition_key(message, database), encode(message)
            records.append(
                (row_key if key is None else to_bytes(key), receipts.attach(index, value) if receipts else value)
            )
        except ValueError as error:
            raise ValueError(f"message {index + 1}: {error}") from None
    return records


async def _send_write_records(state: State, redis: Redis, records: Sequence[Record]) -> None:
    if topic := state.settings.write_topic:
        await _send(state, redis, topic, records)
    elif stream := state.settings.write_stream:
        calls = [command("XADD", stream.encode(), "*", "write", value) for _, value in records]
        raise_any(await redis.run(calls, insist=True))


async def send_writes(state: State, redis: Redis, messages: Sequence[Message], key: str | bytes | None) -> None:
    await _send_write_records(state, redis, _write_records(state, messages, key))


async def send_writes_and_wait(
    state: State, redis: Redis, query: Query, messages: Sequence[Message], key: str | bytes | None, seconds: float
) -> None:
    receipts = Receipts(redis.runtime, query)
    records = _write_records(state, messages, key, receipts)
    await receipts.open()
    try:
        await _send_write_records(state, redis, records)
    except Exception as error:
        raise OutcomeUnknown(f"the messages may not have arrived: {error}") from error
    await receipts.wait(len(records), seconds)
