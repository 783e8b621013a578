"""Redis under Sentinel, and Redis Cluster."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import redis
from redis.crc import key_slot

from stack.ports import free_port
from stack.process import Command
from stack.redis_server import RedisServer
from stack.waiting import wait_until

SLOTS = 16384
Node = TypeVar("Node", bound=RedisServer)


class _Topology:
    """Several nodes that `with` starts and ends together. `options` are those of RedisServer."""

    def __init__(self, directory: Path | None, config: Sequence[str], options: dict[str, Any]) -> None:
        self._cleanup = ExitStack()
        self._directory = directory or Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._config = config
        self._options = options
        self.nodes: list[RedisServer] = []

    def _launch(self, kind: type[Node], config: Sequence[str]) -> Node:
        self._directory.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix="node-", dir=self._directory))
        node = kind(directory, config=config, **self._options)
        self._cleanup.enter_context(node)
        return node

    def _form(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        try:
            self._form()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


@contextmanager
def replication_cut(primary: RedisServer) -> Iterator[None]:
    """Within the block, replicas can't reach the primary and so miss its writes; its clients are unaffected."""
    primary.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
    primary.client.execute_command("CLIENT", "KILL", "TYPE", "replica")
    try:
        yield
    finally:
        if primary.running:
            primary.client.execute_command("ACL", "SETUSER", "default", "+psync", "+sync")


class _Sentinel(RedisServer):
    def command(self) -> Command:
        return [*super().command(), "--sentinel"]


class RedisSentinel(_Topology):
    """A primary and its replicas (`nodes`), watched by `sentinels` under the name MASTER."""

    MASTER = "main"

    def __init__(
        self,
        directory: Path | None = None,
        *,
        replicas: int = 1,
        sentinels: int = 1,
        down_after_ms: int = 2000,
        config: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(directory, config, options)
        self._replica_count = replicas
        self._sentinel_count = sentinels
        self._down_after_ms = down_after_ms
        self.sentinels: list[RedisServer] = []

    def _form(self) -> None:
        self.nodes = [self._launch(RedisServer, self._config) for _ in range(1 + self._replica_count)]
        primary, *replicas = self.nodes
        for replica in replicas:
            replica.replicate_from(primary)
        config = [
            f"sentinel monitor {self.MASTER} 127.0.0.1 {primary.port} {self._sentinel_count // 2 + 1}",
            f"sentinel down-after-milliseconds {self.MASTER} {self._down_after_ms}",
            f"sentinel failover-timeout {self.MASTER} 4000",
            *(f"sentinel known-replica {self.MASTER} 127.0.0.1 {replica.port}" for replica in replicas),
        ]
        if password := self._options.get("password"):
            config.append(f'sentinel auth-pass {self.MASTER} "{password}"')
        self.sentinels = [self._launch(_Sentinel, config) for _ in range(self._sentinel_count)]
        for sentinel in self.sentinels:
            wait_until(partial(self._sees_everyone, sentinel), "a Sentinel to see the other nodes")

    def _sees_everyone(self, sentinel: RedisServer) -> bool:
        peers = sentinel.client.sentinel_master(self.MASTER)["num-other-sentinels"]
        replicas = sentinel.client.sentinel_slaves(self.MASTER)
        return peers == self._sentinel_count - 1 and all(one["master-link-status"] == "ok" for one in replicas)

    def settings(self) -> dict[str, Any]:
        """The worker's `redis` section."""
        return {"sentinel": {"master": self.MASTER, "nodes": [sentinel.address for sentinel in self.sentinels]}}

    @property
    def primary(self) -> RedisServer:
        """The node that the Sentinels name now."""
        sentinel = next(sentinel for sentinel in self.sentinels if sentinel.running)
        port = int(sentinel.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.MASTER)[1])
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self) -> RedisServer:
        """Kills the primary and returns the replica that the Sentinels promote."""
        old = self.primary
        old.kill()
        wait_until(lambda: self.primary is not old and self.primary.is_primary, "a Sentinel failover")
        return self.primary


class RedisCluster(_Topology):
    """`shards` primaries with `replicas` replicas each. A shard that is down leaves the others serving."""

    def __init__(
        self,
        directory: Path | None = None,
        *,
        shards: int = 3,
        replicas: int = 0,
        node_timeout_ms: int = 3000,
        config: Sequence[str] = (),
        **options: Any,
    ) -> None:
        own = ["cluster-enabled yes", f"cluster-node-timeout {node_timeout_ms}", "cluster-require-full-coverage no"]
        own += ["cluster-replica-validity-factor 0", "cluster-allow-replica-migration no"]
        super().__init__(directory, [*own, *config], options)
        self._shard_count = shards
        self._replica_count = replicas
        self._ids: dict[RedisServer, str] = {}

    def _form(self) -> None:
        primaries = [self._join() for _ in range(self._shard_count)]
        for index, node in enumerate(primaries):
            first, end = (SLOTS * bound // self._shard_count for bound in (index, index + 1))
            _cluster(node, "ADDSLOTSRANGE", first, end - 1)
        primary_of = {self._join(): node for node in primaries for _ in range(self._replica_count)}
        self._wait_acquainted()
        for replica, primary in primary_of.items():
            _cluster(replica, "REPLICATE", self._ids[primary])
        for replica, primary in primary_of.items():
            replica.wait_replicated(primary)
        self.wait_settled()

    def _join(self) -> RedisServer:
        bus_port = free_port()
        node = self._launch(RedisServer, [*self._config, f"cluster-port {bus_port}"])
        _cluster(node, "SET-CONFIG-EPOCH", len(self.nodes))  # a cluster that is joined by hand has a 0
        for other in self.nodes:
            _cluster(other, "MEET", "127.0.0.1", node.port, bus_port)
        self._ids[node] = _cluster(node, "MYID")
        self.nodes.append(node)
        return node

    def _wait_acquainted(self) -> None:
        def acquainted() -> bool:
            views = [_cluster(node, "NODES") for node in self.nodes]
            return all(identity in view for view in views for identity in self._ids.values())

        wait_until(acquainted, "the Cluster's nodes to meet")

    def wait_settled(self) -> None:
        """Waits until the running nodes serve, and agree on every slot's owner and every node's role."""

        def view(node: RedisServer) -> frozenset[tuple[str, ...]]:
            lines = map(str.split, _cluster(node, "NODES").splitlines())
            return frozenset((fields[0], fields[3], *fields[8:]) for fields in lines)

        def settled() -> bool:
            running = [node for node in self.nodes if node.running]
            serving = all("cluster_state:ok" in _cluster(node, "INFO") for node in running)
            return serving and len(set(map(view, running))) == 1

        wait_until(settled, "the Cluster to settle")

    def add_shard(self) -> RedisServer:
        """Adds a primary with no slots."""
        node = self._join()
        self._wait_acquainted()
        self.wait_settled()
        return node

    @property
    def url(self) -> str:
        return self.nodes[0].url

    def settings(self) -> dict[str, Any]:
        """The worker's `redis` section."""
        return {"url": self.url}

    def connect(self, **options: Any) -> Any:
        """A new redis-py Cluster client."""
        seeds = [redis.cluster.ClusterNode("127.0.0.1", node.port) for node in self.nodes]
        options = self.nodes[0].client_options() | {"dynamic_startup_nodes": False} | options
        return redis.RedisCluster(startup_nodes=seeds, require_full_coverage=False, **options)

    @cached_property
    def client(self) -> Any:
        return self._cleanup.enter_context(self.connect(decode_responses=True))

    @property
    def primaries(self) -> list[RedisServer]:
        return [node for node in self.nodes if node.running and node.is_primary]

    def replicas_of(self, primary: RedisServer) -> list[RedisServer]:
        running = (node for node in self.nodes if node.running)
        return [node for node in running if node.client.info("replication").get("master_port") == primary.port]

    @staticmethod
    def slot(key: str) -> int:
        return key_slot(key.encode())

    def owner(self, key_or_slot: str | int) -> RedisServer:
        slot = self.slot(key_or_slot) if isinstance(key_or_slot, str) else key_or_slot
        ranges = _cluster(next(node for node in self.nodes if node.running), "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self, primary: RedisServer) -> RedisServer:
        """Kills a primary and promotes its replica, without waiting for the node timeout."""
        replica = self.replicas_of(primary)[0]
        primary.kill()
        _cluster(replica, "FAILOVER", "TAKEOVER")
        self.wait_settled()
        return replica

    @contextmanager
    def migrating(self, slot: int, target: RedisServer) -> Iterator[RedisServer]:
        """Within the block the slot is open, so its source, which is yielded, answers ASK. Then it moves."""
        source = self.owner(slot)
        _cluster(target, "SETSLOT", slot, "IMPORTING", self._ids[source])
        _cluster(source, "SETSLOT", slot, "MIGRATING", self._ids[target])
        yield source
        while keys := source.raw.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 500):
            self.migrate_keys(source, target, keys)
        for node in dict.fromkeys([target, source, *self.primaries]):
            _cluster(node, "SETSLOT", slot, "NODE", self._ids[target])

    def migrate_keys(self, source: RedisServer, target: RedisServer, keys: Sequence[str | bytes]) -> None:
        """Moves some keys of an open slot."""
        source.raw.migrate("127.0.0.1", target.port, keys, 0, 30000, replace=True, auth=self._options.get("password"))

    def move_slot(self, slot: int, target: RedisServer) -> None:
        if self.owner(slot) is not target:
            with self.migrating(slot, target):
                pass


def _cluster(node: RedisServer, *arguments: object) -> Any:
    """The reply to a CLUSTER command, as the server sent it."""
    return node.client.execute_command("CLUSTER", *arguments)
