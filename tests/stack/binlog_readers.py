"""Maxwell and Canal, in the last releases that Maven Central has.

Both date from 2019 and can't read MySQL 8.4 or later. Give them a private MariaDB: they parse all of a server's DDL.
"""

from collections.abc import Sequence
from pathlib import Path

from stack.java import documented_properties, java, write_properties
from stack.kafka_client import Kafka
from stack.paths import template
from stack.ports import free_port
from stack.process import Command, Server, run
from stack.sql_client import PASSWORD, USER, Database


class _BinlogReader(Server):
    """Publishes the changes of every table in a database to the one topic `topic`."""

    def __init__(self, name: str, directory: Path | None, kafka: Kafka, database: Database) -> None:
        super().__init__(name, directory)
        self.topic = kafka.topic(name)
        self._brokers = kafka.brokers
        self._database = database
        self._server_id = 100_000 + free_port()
        self._earlier_readers = self._readers()

    def _readers(self) -> set[int]:
        return set(self._database.sessions(command="Binlog Dump.*"))

    def is_ready(self) -> bool:
        return bool(self._readers() - self._earlier_readers)


class Maxwell(_BinlogReader):
    def __init__(
        self, directory: Path | None = None, *, kafka: Kafka, database: Database, arguments: Sequence[str] = ()
    ) -> None:
        super().__init__("maxwell", directory, kafka, database)
        self._arguments = arguments

    def command(self) -> Command:
        documented = documented_properties("Maxwell")
        options = {
            **documented,
            "host": "127.0.0.1",
            "port": self._database.port,
            "user": USER,
            "password": PASSWORD,
            "replica_server_id": self._server_id,
            "filter": f"exclude: *.*, include: {self._database.name}.*, {documented['filter']}",
            "kafka.bootstrap.servers": self._brokers,
            "kafka_topic": self.topic,
            "dead_letter_topic": self.topic,
        }
        config = write_properties(self.directory / "config.properties", options)
        nashorn = f"-Xbootclasspath/a:{template('nashorn-placeholder', _compile_nashorn_placeholder)}"
        return java("maxwell", nashorn, "com.zendesk.maxwell.Maxwell", f"--config={config}", *self._arguments)


def _compile_nashorn_placeholder(directory: Path) -> None:
    """Maxwell asks whether each value came from a JavaScript filter, naming a class that Java 15 removed."""
    source = directory / "ScriptObjectMirror.java"
    source.write_text("package jdk.nashorn.api.scripting; public class ScriptObjectMirror {}")
    run(["javac", "--release", "17", "-d", directory, source])


class Canal(_BinlogReader):
    def __init__(self, directory: Path | None = None, *, kafka: Kafka, database: Database) -> None:
        super().__init__("canal", directory, kafka, database)

    def command(self) -> Command:
        properties = {
            "port": self._database.port,
            "user": USER,
            "password": PASSWORD,
            "serverId": self._server_id,
            "tables": rf"{self._database.name}\..*",
            "brokers": self._brokers,
            "topic": self.topic,
        }
        arguments = [f"-D{name}={value}" for name, value in properties.items()]
        return java("canal", *arguments, Path(__file__).with_name("CanalToKafka.java"))
