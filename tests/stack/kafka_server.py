"""One Apache Kafka node in KRaft mode."""

import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from stack.certificates import Certificates
from stack.java import java, write_properties
from stack.kafka_client import Kafka
from stack.oauth import SCOPE
from stack.paths import installed, template
from stack.ports import free_port
from stack.process import Command, Server, run

_SINGLE_NODE: dict[str, object] = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "message.max.bytes": 32 << 20,
    # After kill -9 the node can't register again until its old session has expired.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "num.network.threads": 2,
    "num.io.threads": 4,
}


class KafkaServer(Server, Kafka):
    """`brokers` is always plain text.

    With `tls` it also listens at `listeners["SSL"]`, `["SASL_SSL"]` and `["SASL_PLAINTEXT"]`,
    where USER and PASSWORD log in by PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. OAUTHBEARER takes the tokens of
    stack.oauth, and a connection ends when its token expires.
    """

    USER = "shop"
    PASSWORD = "kafka-secret"

    def __init__(
        self,
        directory: Path | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        tls: Certificates | None = None,
        full_speed: bool = False,
    ) -> None:
        Server.__init__(self, "kafka", directory)
        protocols = ["CONTROLLER", "PLAINTEXT", *(["SSL", "SASL_SSL", "SASL_PLAINTEXT"] if tls else [])]
        self.listeners = {protocol: f"127.0.0.1:{free_port()}" for protocol in protocols}
        Kafka.__init__(self, self.listeners["PLAINTEXT"])
        self.port = int(self.brokers.split(":")[1])
        self._full_speed = full_speed
        self._needs_scram_users = tls is not None
        self.properties = {
            **_SINGLE_NODE,
            "listeners": ",".join(f"{protocol}://{address}" for protocol, address in self.listeners.items()),
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in protocols[1:])]),
            "controller.quorum.voters": f"1@{self.listeners['CONTROLLER']}",
            "log.dirs": self.directory / "data",
            **(self._security(tls) if tls else {}),
            **(properties or {}),
        }
        self.wipe()

    def wipe(self) -> None:
        """Makes the stopped node a new, empty cluster at the same address."""
        data = self.directory / "data"
        shutil.rmtree(data, ignore_errors=True)
        version = next(installed("java/kafka").glob("kafka_*.jar")).stem
        shutil.copytree(template(version, self._format), data)
        meta = data / "meta.properties"
        meta.write_text(re.sub(r"cluster\.id=.*", f"cluster.id={_cluster_id()}", meta.read_text()))

    def _format(self, data: Path) -> None:
        file = write_properties(self.directory / "format.properties", self.properties | {"log.dirs": data})
        run(java("kafka", "kafka.tools.StorageTool", "format", "-t", _cluster_id(), "-c", file))

    def _security(self, tls: Certificates) -> dict[str, object]:
        keystore = self.directory / "keystore.pem"
        keystore.write_text(tls.key.read_text() + tls.cert.read_text())
        plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{self.USER}="{self.PASSWORD}";'
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        oauth = (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            f'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{SCOPE}";'
        )
        logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram, "oauthbearer": oauth}
        return {
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": tls.ca,
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("sasl_ssl", "sasl_plaintext")
                for mechanism, login in logins.items()
            },
        }

    def command(self) -> Command:
        file = write_properties(self.directory / "server.properties", self.properties)
        return java("kafka", "kafka.Kafka", file, full_speed=self._full_speed)

    def is_ready(self) -> bool:
        if "Kafka Server started" not in self.log_since_start:
            return False
        if self._needs_scram_users:
            self._needs_scram_users = False
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                credential = ScramCredentialInfo(mechanism, 4096)
                user = UserScramCredentialUpsertion(self.USER, credential, self.PASSWORD.encode())
                self.admin.alter_user_scram_credentials([user])[self.USER].result(60)
        return self._leads_every_partition()

    def _leads_every_partition(self) -> bool:
        try:
            topics = self.admin.list_topics(timeout=5).topics.values()
        except KafkaException:
            return False
        return all(partition.leader >= 0 for topic in topics for partition in topic.partitions.values())

    def close(self) -> None:
        self.disconnect()
        super().close()


def _cluster_id() -> str:
    """16 bytes in base64: the last character holds only two bits."""
    return secrets.token_hex(11)[:21] + "A"
