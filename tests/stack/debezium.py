"""Debezium under Kafka Connect standalone."""

import http.client
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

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


class KafkaConnect(Server):
    """A standalone worker, with its REST interface on `port`."""

    def __init__(self, name: str, directory: Path | None, full_speed: bool) -> None:
        super().__init__(name, directory)
        self.port = free_port()
        self._full_speed = full_speed
        self._files: list[Path] = []  # the worker's properties, then each connector's

    def command(self) -> Command:
        collector = ["-XX:+UseParallelGC"] if self._full_speed else []
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        return java("kafka", *collector, main, *self._files, full_speed=self._full_speed)

    def is_ready(self) -> bool:
        try:
            self.request("GET", "/connectors")
        except (OSError, RuntimeError):
            return False
        return True

    def request(self, method: str, path: str, body: Any = None) -> str:
        """Returns the answer, and fails if it is a refusal."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status >= http.client.MULTIPLE_CHOICES:
            raise RuntimeError(f"Kafka Connect refused {method} {path}: {answer}")
        return answer


class Debezium(KafkaConnect):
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
        super().__init__("debezium", directory, full_speed)
        self._kafka = kafka
        self._database = database
        self._connectors = {"cdc": {}} if connectors is None else connectors
        self._files = [write_properties(self.directory / "connect.properties", self._worker_properties())]
        for name, overrides in self._connectors.items():
            properties = self._connector_properties(name, overrides)
            self._files.append(write_properties(self.directory / f"connector-{name}.properties", properties))

    def prefix(self, connector: str | None = None) -> str:
        """The connector's topic.prefix, which is also the topic of its schema changes."""
        return f"{self._kafka.group}.{connector or next(iter(self._connectors))}"

    def topic(self, table: str, connector: str | None = None) -> str:
        """The topic of a table's changes. Debezium creates it with the first change, unless it exists."""
        return f"{self.prefix(connector)}.{self._database.name}.{table}"

    @contextmanager
    def reading(self, name: str, overrides: Mapping[str, object], file: str, position: int) -> Iterator[None]:
        """Runs one more connector, from a place in the binlog since which the tables have kept their columns."""
        config = self._connector_properties(name, {**overrides, "snapshot.mode": "recovery"})
        offset = {"partition": {"server": self.prefix(name)}, "offset": {"file": file, "pos": position}}
        spelled = {setting: str(value) for setting, value in config.items()}
        self.request("POST", "/connectors", {"name": name, "config": spelled, "initial_state": "STOPPED"})
        try:
            self.request("PATCH", f"/connectors/{name}/offsets", {"offsets": [offset]})
            self.request("PUT", f"/connectors/{name}/resume")
            yield
        except Exception as failure:
            failure.add_note(f"Debezium's log:\n{self.log[-4000:]}")
            raise
        finally:
            self.request("DELETE", f"/connectors/{name}")

    def _worker_properties(self) -> dict[str, object]:
        plugins = self.directory / "plugins"
        plugins.mkdir(exist_ok=True)
        (plugins / "debezium").symlink_to(installed("java/debezium"))
        return {
            "bootstrap.servers": self._kafka.brokers,
            "listeners": f"http://127.0.0.1:{self.port}",
            "plugin.path": plugins,
            "plugin.discovery": "service_load",
            "key.converter": _JSON,
            "value.converter": _JSON,
            "offset.storage.file.filename": self.directory / "offsets",
            "offset.flush.interval.ms": 1000,
        }

    def _connector_properties(self, name: str, overrides: Mapping[str, object]) -> dict[str, object]:
        properties = {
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
            **overrides,
        }
        if "table.include.list" in properties:
            del properties["table.exclude.list"]  # Debezium refuses to have both
        return properties

    def is_ready(self) -> bool:
        log = self.log_since_start
        if "Task threw an uncaught and unrecoverable exception" in log:
            raise RuntimeError(f"a Debezium connector failed:\n{log[-6000:]}")
        if not self._connectors:
            return super().is_ready()
        return log.count("Connected to binlog at") >= len(self._connectors)
