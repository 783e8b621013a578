"""A single broker's commits, byte for byte: confluent_kafka adds to their metadata, and reads past its end."""

import io
import socket
import struct

from confluent_kafka import Consumer, KafkaException, TopicPartition

from stack.kafka_client import Kafka
from stack.waiting import wait_until

_OFFSET_COMMIT, _OFFSET_FETCH = 8, 9


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode("latin-1")


def _ask(kafka: Kafka, group: str, request: int, before: bytes, topic: str, partition: int, after: bytes) -> io.BytesIO:
    """Sends version 2 of a request about one partition, and returns the answer from after that partition's number."""
    with Consumer(kafka.client_settings() | {"group.id": group}) as consumer:
        unused = [TopicPartition("unused", 0)]
        wait_until(lambda: consumer.committed(unused, 60), "the group's coordinator", ignoring=(KafkaException,))
    place = struct.pack(">i", 1) + _string(topic) + struct.pack(">ii", 1, partition)
    frame = struct.pack(">hhi", request, 2, 0) + _string("tests") + _string(group) + before + place + after
    host, _, port = kafka.brokers.rpartition(":")
    with socket.create_connection((host, int(port)), timeout=60) as broker, broker.makefile("rb") as stream:
        broker.sendall(len(frame).to_bytes(4) + frame)
        return io.BytesIO(stream.read(int.from_bytes(stream.read(4)))[4 + len(place) :])


def read_commit(kafka: Kafka, group: str, topic: str, partition: int) -> tuple[int, str]:
    """The offset, which is -1 if there is none, and the metadata."""

    def fetch() -> tuple[int, str] | None:
        answer = _ask(kafka, group, _OFFSET_FETCH, b"", topic, partition, b"").read()
        if not answer.endswith(bytes(4)):  # the partition's error code, and the group's
            return None
        return int.from_bytes(answer[:8], signed=True), answer[10:-4].decode("latin-1")

    commit = wait_until(fetch, "the broker to tell the commit")
    assert commit is not None
    return commit


def write_commit(kafka: Kafka, group: str, topic: str, partition: int, offset: int, metadata: str) -> None:
    as_no_member = struct.pack(">i", -1) + _string("") + struct.pack(">q", -1)
    commit = struct.pack(">q", offset) + _string(metadata)

    def failure() -> int:
        return int.from_bytes(_ask(kafka, group, _OFFSET_COMMIT, as_no_member, topic, partition, commit).read(2))

    wait_until(lambda: failure() == 0, "the broker to accept the commit")
