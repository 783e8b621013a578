"""A small shop's cache, for the tests of the invalidation engine."""

from collections.abc import Iterable
from typing import Any

from stack import Kafka, redis_settings, wait_until
from support.events import debezium_event

RULES = [{"table": "shop.products", "keys": ["product:{id}"], "columns": {"id": "bigint"}}]


def product_keys(ids: Iterable[int]) -> list[str]:
    return [f"product:{number}" for number in ids]


def fill(client: Any, keys: Iterable[str], value: str = "stale") -> None:
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.set(key, value)
    pipeline.execute()


def present(client: Any, keys: Iterable[str]) -> list[str]:
    keys = list(keys)
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.exists(key)
    return [key for key, found in zip(keys, pipeline.execute(), strict=True) if found]


def wait_gone(client: Any, keys: Iterable[str], timeout: float = 60) -> None:
    keys = list(keys)
    wait_until(lambda: not present(client, keys), f"{len(keys)} keys such as {keys[0]} to be deleted", timeout)


def anchor(client: Any) -> None:
    """Creates the broadcast stream as a worker would, for a test of local caches that runs none."""
    client.xadd("cachewarden:broadcast", {"n": "anchor"})


def marks(node: Any) -> dict[str, int]:
    """The offsets in a node's markers, by "topic:partition"."""
    fields = [node.client.hgetall(key) for key in node.client.keys("cachewarden:marker:*")]
    return {field: int(mark.split()[1]) for marker in fields for field, mark in marker.items() if ":" in field}


class Shop:
    """One change topic and one message topic, and the configuration that reads them."""

    def __init__(self, kafka: Kafka, partitions: int = 1) -> None:
        self.kafka = kafka
        self.changes = kafka.topic("changes", partitions)
        self.messages = kafka.topic("messages")

    def config(self, redis: Any, **invalidate: Any) -> dict[str, Any]:
        """`redis` is a server, a topology, or the section itself."""
        redis = redis if isinstance(redis, dict) else redis_settings(redis)
        topics = {"change_topics": [self.changes], "message_topics": [self.messages]}
        defaults = {"rules": RULES, "second_delete_after": "200ms"}
        return {"kafka": self.kafka.settings(), "redis": redis, "invalidate": topics | defaults | invalidate}

    def change(self, ids: Iterable[int], **options: Any) -> None:
        events = ((str(n), debezium_event("shop.products", {"id": n}, {"id": n})) for n in ids)
        self.kafka.produce_keyed(self.changes, events, **options)

    def send(self, *messages: object) -> None:
        self.kafka.produce(self.messages, *messages)

    def lag(self) -> int:
        return sum(self.kafka.lag("invalidate", topic) for topic in (self.changes, self.messages))

    def wait_done(self) -> None:
        for topic in (self.changes, self.messages):
            self.kafka.wait_committed("invalidate", topic)

    def wait_next_commit(self) -> None:
        """Has a later message finished and committed. That commit carries all that was taken for done before it."""
        self.send({"key": "unused", "second_delete_after_ms": 0})
        self.kafka.wait_committed("invalidate", self.messages)

    def wait_marked(self, *nodes: Any) -> None:
        """Waits until each node's marker covers every change."""
        ends = {f"{self.changes}:{number}": end for number, end in self.kafka.end_offsets(self.changes).items()}
        wait_until(lambda: all(ends.items() <= marks(node).items() for node in nodes), "the markers to catch up")

    def dead_letters(self, at_least: int) -> list[dict[str, Any]]:
        letters = self.kafka.consume(f"{self.kafka.group}.dead-letters", at_least)
        headers = [dict(letter.headers() or []) for letter in letters]
        return [
            {
                name.removeprefix("cachewarden-"): value.decode()
                for name, value in found.items()
                if isinstance(value, bytes)
            }
            | {"key": letter.key(), "value": letter.value()}
            for letter, found in zip(letters, headers, strict=True)
        ]
