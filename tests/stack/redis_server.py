"""One Redis or Valkey process."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stack.certificates import Certificates
from stack.paths import HAS_CONDA, installed
from stack.ports import free_port
from stack.process import Command, Server
from stack.waiting import wait_until

_PROGRAMS = {"redis": "bin/redis-server", "valkey": "conda/valkey/bin/valkey-server"}


def redis_settings(redis: Any) -> dict[str, Any]:
    """The worker's `redis` section, for a server, a topology or a proxy."""
    return dict(redis.settings()) if hasattr(redis, "settings") else {"url": redis.url}


def redis_flavors() -> list[str]:
    """The servers that tests cover: Redis and, where conda can supply it, Valkey."""
    return ["redis", "valkey"] if HAS_CONDA else ["redis"]


class RedisServer(Server):
    """`client` is a redis-py client that returns text, and `raw` one that returns bytes.

    It saves only when told to: after SAVE, `restart` comes back from that snapshot. `config` holds lines of redis.conf.
    With `tls`, its one port speaks TLS; `password` is the default user's.
    """

    def __init__(
        self,
        directory: Path | None = None,
        *,
        flavor: str = "redis",
        config: Sequence[str] = (),
        password: str | None = None,
        tls: Certificates | None = None,
    ) -> None:
        super().__init__(flavor, directory)
        self.flavor = flavor
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._password = password
        self._tls = tls
        self.url = self.url_for()
        self.client = self.connect(decode_responses=True)
        self.raw = self.connect()
        self._config_file = self.directory / "redis.conf"
        self._config_file.write_text("\n".join([*self._base_config(), *config, ""]))

    def _base_config(self) -> list[str]:
        lines = ["bind 127.0.0.1", 'save ""', "repl-diskless-sync-delay 0", "enable-debug-command local"]
        if self._password:
            lines += [f'requirepass "{self._password}"', f'masterauth "{self._password}"']
        if not self._tls:
            return [*lines, f"port {self.port}"]
        lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients optional", "tls-replication yes"]
        lines += [f'tls-cert-file "{self._tls.cert}"', f'tls-key-file "{self._tls.key}"']
        return [*lines, f'tls-ca-cert-file "{self._tls.ca}"', "tls-cluster yes"]

    def url_for(self, *, port: int | None = None, user: str = "", password: str | None = None) -> str:
        """Its URL through a proxy's port, or for another account."""
        password = password or self._password
        account = f"{user}:{password}@" if password else ""
        return f"{'rediss' if self._tls else 'redis'}://{account}127.0.0.1:{port or self.port}/0"

    def client_options(self) -> dict[str, Any]:
        tls = {"ssl": True, "ssl_ca_certs": str(self._tls.ca)} if self._tls else {}
        return {"password": self._password, "socket_timeout": 30, "protocol": 2, **tls}

    def connect(self, **options: Any) -> Any:
        """A new client. It never resends a command, which could repeat an increment."""
        return redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), **(self.client_options() | options))

    def command(self) -> Command:
        return [installed(_PROGRAMS[self.flavor]), self._config_file]

    def is_ready(self) -> bool:
        try:
            return bool(self.client.ping())
        except redis.ConnectionError:
            return False

    def add_user(self, name: str, password: str, *rules: str) -> str:
        """Adds an ACL user, with rules such as "+@all" and "~product:*", and returns its URL. A restart forgets it."""
        self.client.execute_command("ACL", "SETUSER", name, "on", f">{password}", *rules)
        return self.url_for(user=name, password=password)

    def calls(self, command: str) -> int:
        """How often it has run a command."""
        return int(self.client.info("commandstats").get(f"cmdstat_{command.lower()}", {}).get("calls", 0))

    @property
    def is_primary(self) -> bool:
        return bool(self.client.info("replication")["role"] == "master")

    def replicate_from(self, primary: "RedisServer", port: int | None = None) -> None:
        """Becomes a replica, through a proxy's port if one is given, and waits for the first copy."""
        self.client.replicaof("127.0.0.1", port or primary.port)
        self.wait_replicated(primary)

    def wait_replicated(self, primary: "RedisServer") -> None:
        """Waits until this replica has all that the primary has now."""
        target = primary.client.info("replication")["master_repl_offset"]

        def caught_up() -> bool:
            state = self.client.info("replication")
            return bool(state.get("master_link_status") == "up" and state["slave_repl_offset"] >= target)

        wait_until(caught_up, f"the replica at {self.address} to catch up", ignoring=(redis.ConnectionError,))

    def close(self) -> None:
        self.client.close()
        self.raw.close()
        super().close()
