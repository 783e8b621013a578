"""A small shop that uses both halves, for tests whose subject is something around them."""

from collections.abc import Mapping
from typing import Any

from stack import Database, Kafka, RedisServer, wait_until
from stack.paths import ROOT


class DemoShop:
    """The demo's tables, with a topic of delete-cache messages and a topic of writes."""

    def __init__(self, kafka: Kafka, redis: RedisServer, database: Database, partitions: int = 1) -> None:
        self.kafka, self.redis, self.database = kafka, redis, database
        self.deletes = kafka.topic()
        self.writes = kafka.topic(partitions=partitions)
        database.execute(*filter(str.strip, (ROOT / "examples/demo/schema.sql").read_text().split(";")))

    def config(self, kafka: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {
            "kafka": kafka or self.kafka.settings(),
            "redis": {"url": self.redis.url},
            "mysql": {"url": self.database.url},
            "invalidate": {"message_topics": [self.deletes], "second_delete_after": "100ms"},
            "write_behind": {"topics": [self.writes], "tables": [{"table": f"{self.database.name}.page_views"}]},
        }

    @staticmethod
    def view(page: str = "/tea") -> dict[str, Any]:
        return {"op": "upsert", "table": "page_views", "key": {"page": page, "day": "2027-01-01"}, "add": {"views": 1}}

    def views(self) -> dict[str, int]:
        return dict(self.database.query("SELECT page, views FROM page_views"))

    def wait_views(self, expected: Mapping[str, int]) -> None:
        wait_until(lambda: sum(self.views().values()) >= sum(expected.values()), "the views to reach MySQL")
        assert self.views() == expected

    def wait_evicted(self, *keys: str) -> None:
        wait_until(lambda: not self.redis.client.exists(*keys), "the keys to leave Redis")

    def assert_both_halves_work(self) -> None:
        self.redis.client.set("product:42", "old")
        self.kafka.produce(self.deletes, "product:42")
        self.kafka.produce(self.writes, self.view())
        self.wait_evicted("product:42")
        self.wait_views({"/tea": 1})
