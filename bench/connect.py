"""Debezium's JDBC sink under Kafka Connect standalone."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.meter import forget_peak_memory
from bench.rig import Rig
from bench.write_data import Table
from stack import Database
from stack.debezium import KafkaConnect
from stack.java import write_properties
from stack.paths import installed
from stack.sql_client import PASSWORD, USER


def jdbc_url(shop: Database) -> str:
    options = "rewriteBatchedStatements=true&useLocalSessionState=true&sslMode=DISABLED&allowPublicKeyRetrieval=true"
    return f"jdbc:mysql://127.0.0.1:{shop.port}/{shop.name}?{options}&user={USER}&password={PASSWORD}"


class Connect(KafkaConnect):
    """One JVM runs connector after connector, so that later ones find the code compiled."""

    def __init__(self, rig: Rig) -> None:
        super().__init__("connect", rig.directory / rig.new_name("connect"), full_speed=True)
        self._shop = rig.shop
        properties = {
            "bootstrap.servers": rig.kafka.brokers,
            "listeners": f"http://127.0.0.1:{self.port}",
            "plugin.path": self.directory / "plugins",
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": self.directory / "offsets",
            "consumer.heartbeat.interval.ms": 100,
            "consumer.max.partition.fetch.bytes": 8 << 20,
            "consumer.receive.buffer.bytes": -1,
        }
        (self.directory / "plugins").mkdir()
        (self.directory / "plugins/jdbc").symlink_to(installed("java/jdbc_sink", "bench"))
        self._files = [write_properties(self.directory / "connect.properties", properties)]

    @contextmanager
    def sink(self, name: str, topic: str, table: Table, connections: int, batch: int) -> Iterator[int]:
        """Its consumer group is connect-<name>."""
        config = {
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "topics": topic,
            "tasks.max": connections,
            "connection.url": jdbc_url(self._shop),
            "connection.username": USER,
            "connection.password": PASSWORD,
            "connection.pool.min_size": 1,
            "collection.name.format": table.name,
            "insert.mode": "upsert" if table.rows else "insert",
            "primary.key.mode": "record_value",
            "primary.key.fields": "id",
            "use.reduction.buffer": bool(table.rows),
            "batch.size": batch,
            "consumer.override.max.poll.records": batch,
        }
        forget_peak_memory(self.pid)
        self.request("PUT", f"/connectors/{name}/config", config)
        try:
            yield self.pid
        except BaseException as failure:
            failure.add_note(f"the sink's status: {self.request('GET', f'/connectors/{name}/status')[:3000]}")
            raise
        finally:
            self.request("DELETE", f"/connectors/{name}")
