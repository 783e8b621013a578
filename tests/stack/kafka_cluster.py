"""Several Kafka brokers, and a controller of their own, so that any number of them can fail."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions
from confluent_kafka.cimpl import NewTopic

from stack.kafka_client import Kafka
from stack.kafka_server import KafkaServer
from stack.ports import free_port
from stack.proxy import Proxy
from stack.waiting import wait_until

_CONTROLLER = 100
_SETTINGS: dict[str, object] = {
    "unclean.leader.election.enable": True,
    "unclean.leader.election.interval.ms": 500,
    "auto.leader.rebalance.enable": False,
    "replica.lag.time.max.ms": 3000,
    "replica.fetch.wait.max.ms": 100,
    "offsets.topic.replication.factor": 3,
}


class Node(KafkaServer):
    """Clients reach a broker through `link`. The brokers reach one another directly."""

    def __init__(self, directory: Path, number: int, controller: str) -> None:
        super().__init__(directory, properties=_SETTINGS | {"node.id": number})
        self.number = number
        self.link = Proxy(self.port)
        inner = f"INNER://127.0.0.1:{free_port()}"
        self.properties |= {
            "controller.quorum.voters": f"{_CONTROLLER}@{controller}",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT",
            "inter.broker.listener.name": "INNER",
        }
        if number == _CONTROLLER:
            self.properties |= {"process.roles": "controller", "listeners": f"CONTROLLER://{controller}"}
        else:
            self.properties |= {
                "process.roles": "broker",
                "listeners": f"PLAINTEXT://{self.brokers},{inner}",
                "advertised.listeners": f"PLAINTEXT://127.0.0.1:{self.link.port},{inner}",
            }

    def wipe(self) -> None:
        """Leaves the directory for `join` to fill."""

    def join(self, other: Self | None) -> None:
        data = self.directory / "data"
        if other is None:
            self._format(data)
            return
        shutil.copytree(other.directory / "data", data, ignore=shutil.ignore_patterns("__cluster_metadata*"))
        meta = data / "meta.properties"
        text = re.sub(r"node\.id=.*", f"node.id={self.number}", meta.read_text())
        meta.write_text(re.sub(r"directory\.id=.*\n", "", text))

    def is_ready(self) -> bool:
        return "Kafka Server started" in self.log_since_start

    def close(self) -> None:
        self.link.close()
        super().close()


class KafkaCluster(Kafka):
    """Brokers 1 to `size`, in `nodes`. Unclean elections are on."""

    def __init__(self, directory: Path, size: int = 3) -> None:
        address = f"127.0.0.1:{free_port()}"
        self.controller = Node(directory / "controller", _CONTROLLER, address)
        self.nodes = {number: Node(directory / f"broker-{number}", number, address) for number in range(1, size + 1)}
        super().__init__(",".join(f"127.0.0.1:{node.link.port}" for node in self.nodes.values()))
        self._servers = ExitStack()

    def __enter__(self) -> Self:
        everyone = [self.controller, *self.nodes.values()]
        with ExitStack() as servers:
            for node in everyone:
                servers.callback(node.close)
                node.join(None if node is self.controller else self.controller)
            for node in everyone:
                node.start(wait=False)
            for node in everyone:
                node.wait_ready()
            self._servers = servers.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        self._servers.close()

    def placed_topic(self, suffix: str, replicas: list[list[int]]) -> str:
        """Creates a topic with a partition for each list of brokers, led by the first."""
        name = f"{self.group}.{suffix}"
        self.admin.create_topics([NewTopic(name, len(replicas), replica_assignment=replicas)])[name].result(60)
        self.wait_in_sync(name)
        return name

    def add_partitions(self, topic: str, replicas: list[list[int]]) -> None:
        total = self.topics()[topic] + len(replicas)
        self.admin.create_partitions([NewPartitions(topic, total, replica_assignment=replicas)])[topic].result(60)
        wait_until(lambda: len(self.partitions(topic)) == total, "the new partitions", ignoring=(KafkaException,))
        self.disconnect()  # a producer learns of them only at its next refresh

    def partitions(self, topic: str) -> list[Any]:
        """Each has `leader`, `replicas` and `isrs`."""
        found = self.admin.list_topics(topic, timeout=5).topics[topic].partitions
        return [found[number] for number in sorted(found)]

    def wait_partitions(self, topic: str, condition: Any, what: str) -> None:
        def holds() -> bool:
            found = self.partitions(topic)
            return bool(found) and all(map(condition, found))

        wait_until(holds, f"{topic} {what}", 120, interval=0.2, ignoring=(KafkaException,))

    def wait_in_sync(self, topic: str) -> None:
        self.wait_partitions(topic, lambda at: set(at.isrs) == set(at.replicas), "to be in sync")
