"""Debezium under Kafka Connect standalone."""

from collections.abc import Mapping
from pathlib import Path

from stack.java import documented_properties, java, write_properties
from stack.kafka_client import Kafka
from stack.paths import installed
from stack.ports import free_port
from stack.process import Command, Server
from stack.sql_client import PASSWORD, USER, Database

_JSON = "org.apache.kafka.connect.json.JsonConverter"
_CLASSES = {
    "mysql": "io.debezium.connector.mysql.MySqlConnector",
    "mariadb": "io.debezium.connector.mariadb.MariaDbConnector",
}


class Debezium(Server):
    """Publishes a database's changes. It is ready once every connector reads the binlog.

    `connectors` maps each connector's name to the properties in which it differs from docs/feeds.md. All run in
    one JVM.
    """

    SCHEMALESS: Mapping[str, object] = {
        "key.converter": _JSON,
        "key.converter.schemas.enable": False,
        "value.converter": _JSON,
        "value.converter.schemas.enable": False,
    }
    FLATTENED: Mapping[str, object] = {
        "transforms": "unwrap",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    }

    def __init__(
        self,
        directory: Path | None = None,
        *,
        kafka: Kafka,
        database: Database,
        connectors: Mapping[str, Mapping[str, object]] | None = None,
        full_speed: bool = False,
    ) -> None:
        super().__init__("debezium", directory)
        self._kafka = kafka
        self._database = database
        self._connectors = connectors or {"cdc": {}}
        self._full_speed = full_speed
        self._files = [write_properties(self.directory / "connect.properties", self._worker_properties())]
        for name, overrides in self._connectors.items():
            properties = {**self._connector_properties(name), **overrides}
            if "table.include.list" in properties:
                del properties["table.exclude.list"]  # Debezium refuses to have both
            self._files.append(write_properties(self.directory / f"connector-{name}.properties", properties))

    def prefix(self, connector: str | None = None) -> str:
        """The connector's topic.prefix, which is also the topic of its schema changes."""
        return f"{self._kafka.group}.{connector or next(iter(self._connectors))}"

    def topic(self, table: str, connector: str | None = None) -> str:
        """The topic of a table's changes. Debezium creates it with the first change, unless it exists."""
        return f"{self.prefix(connector)}.{self._database.name}.{table}"

    def _worker_properties(self) -> dict[str, object]:
        plugins = self.directory / "plugins"
        plugins.mkdir(exist_ok=True)
        (plugins / "debezium").symlink_to(installed("java/debezium"))
        return {
            "bootstrap.servers": self._kafka.brokers,
            "listeners": f"http://127.0.0.1:{free_port()}",
            "plugin.path": plugins,
            "plugin.discovery": "service_load",
            "key.converter": _JSON,
            "value.converter": _JSON,
            "offset.storage.file.filename": self.directory / "offsets",
            "offset.flush.interval.ms": 1000,
        }

    def _connector_properties(self, name: str) -> dict[str, object]:
        return {
            **documented_properties("Debezium"),
            "name": name,
            "connector.class": _CLASSES["mariadb" if self._database.flavor == "mariadb" else "mysql"],
            "database.hostname": "127.0.0.1",
            "database.port": self._database.port,
            "database.user": USER,
            "database.password": PASSWORD,
            "database.server.id": 100_000 + free_port(),
            "database.include.list": self._database.name,
            "driver.allowPublicKeyRetrieval": True,
            "topic.prefix": self.prefix(name),
            # The server may be shared: take no global lock, and leave the other databases' DDL alone.
            "snapshot.locking.mode": "none",
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": self.directory / f"history-{name}",
            "schema.history.internal.store.only.captured.databases.ddl": True,
            "schema.history.internal.skip.unparseable.ddl": True,
        }

    def command(self) -> Command:
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        return java("kafka", main, *self._files, full_speed=self._full_speed)

    def is_ready(self) -> bool:
        log = self.log_since_start
        if "Task threw an uncaught and unrecoverable exception" in log:
            raise RuntimeError(f"a Debezium connector failed:\n{log[-6000:]}")
        return log.count("Connected to binlog at") >= len(self._connectors)
