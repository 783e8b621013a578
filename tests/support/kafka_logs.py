"""Changes to a partition's log, as crashes, bad disks and operators make them."""

import contextlib
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException

from stack import Kafka, KafkaServer, wait_until

COMPACTING = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}


def recreate(kafka: Kafka, topic: str, partitions: int = 1, config: dict[str, str] | None = None) -> None:
    kafka.delete_topic(topic)
    wait_until(lambda: kafka.create_topic(topic, partitions, config), "the new topic", ignoring=(KafkaException,))
    kafka.disconnect()  # the producer's sequence numbers belong to the old topic


def compact_until_gone(kafka: Kafka, topic: str, offsets: Iterable[int], send: Callable[[], object]) -> None:
    """Kafka compacts only closed segments, and a message that `send` adds closes one."""

    def compacted() -> bool:
        send()
        return not {message.offset() for message in kafka.consume(topic)} & set(offsets)

    wait_until(compacted, "compaction", interval=0.2)


@contextlib.contextmanager
def meanwhile(worker: Any, state: str) -> Iterator[None]:
    """Keeps the worker "stopped", "frozen" or "running" for the block."""
    {"stopped": worker.stop, "frozen": worker.freeze, "running": lambda: None}[state]()
    yield
    {"stopped": worker.start, "frozen": worker.thaw, "running": lambda: None}[state]()


def _find_batch(broker: KafkaServer, topic: str, partition: int, offset: int) -> tuple[Path, int, int]:
    """The segment file, and the first and last byte, of the batch that starts at the offset."""
    for segment in (broker.directory / "data" / f"{topic}-{partition}").glob("*.log"):
        data, at = segment.read_bytes(), 0
        while at < len(data):
            base, length = struct.unpack_from(">qi", data, at)
            if base == offset:
                return segment, at, at + 12 + length - 1
            at += 12 + length
    raise AssertionError(f"no batch of {topic} starts at offset {offset}")


def cut_log(broker: KafkaServer, topic: str, offset: int, partition: int = 0) -> None:
    """Takes the batches from that offset on out of a killed broker's log, as a power cut does."""
    segment, first, _ = _find_batch(broker, topic, partition, offset)
    with segment.open("r+b") as file:
        file.truncate(first)


def change_byte(broker: KafkaServer, topic: str, offset: int, old: bytes, new: bytes) -> None:
    """Damages the batch that starts at the offset, under the running broker."""
    segment, first, last = _find_batch(broker, topic, 0, offset)
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(old, first, last))
        file.write(new)
