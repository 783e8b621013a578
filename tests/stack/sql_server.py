"""MySQL and MariaDB with a row binlog and GTIDs."""

import getpass
import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pymysql

from stack.certificates import Certificates
from stack.paths import HAS_CONDA, installed, template
from stack.ports import free_port
from stack.process import Command, Server, run
from stack.sql_client import PASSWORD, USER, Sql
from stack.waiting import wait_until

_SETTINGS = [
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    "--socket=server.sock",
    "--pid-file=server.pid",
    "--log-bin=binlog",
    "--relay-log=relay",
    "--binlog-format=ROW",
    "--default-time-zone=+00:00",
    "--character-set-server=utf8mb4",
    "--max-connections=500",
]
_MYSQL_SETTINGS = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--mysqlx=OFF"]
_MARIADB_SETTINGS = ["--innodb-log-file-size=32M", "--log-slave-updates"]
# MariaDB 11 keeps the binlog positions and default collations of version 10, which Maxwell and Canal need.
_MARIADB_SETTINGS += ["--loose-binlog-legacy-event-pos=ON", "--loose-character-set-collations="]
# Commits still survive kill -9 of the server, since the kernel has them.
_LIGHT = [
    "--innodb-flush-log-at-trx-commit=2",
    "--sync-binlog=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--innodb-use-native-aio=0",
    "--loose-innodb-log-writer-threads=OFF",
    "--loose-innodb-redo-log-capacity=32M",
]
_FULL_SPEED = ["--innodb-flush-log-at-trx-commit=1", "--sync-binlog=1", "--innodb-buffer-pool-size=1G"]
_ACCOUNT = f"""CREATE USER '{USER}'@'%' IDENTIFIED BY '{PASSWORD}';
GRANT ALL ON *.* TO '{USER}'@'%' WITH GRANT OPTION;
"""


def sql_flavors() -> list[str]:
    """The servers that tests cover: CACHEWARDEN_SQL, or else MariaDB and, where conda can supply it, MySQL 9."""
    if chosen := os.environ.get("CACHEWARDEN_SQL"):
        return chosen.split(",")
    return ["mysql", "mariadb"] if HAS_CONDA else ["mariadb"]


def default_flavor() -> str:
    return sql_flavors()[0]


def quickest_flavor() -> str:
    """For a test that starts private servers of any kind: MariaDB starts several times faster than MySQL."""
    return "mariadb" if "mariadb" in sql_flavors() else default_flavor()


class SqlServer(Server, Sql):
    """`flavor` is mysql (9), mysql8 or mariadb. TLS is off unless `tls` is given, so that a proxy can read the link.

    `full_speed` is for benchmarks: a large buffer pool, and every commit synced to disk as in production.
    """

    def __init__(
        self,
        directory: Path | None = None,
        *,
        flavor: str | None = None,
        arguments: Sequence[str] = (),
        tls: Certificates | None = None,
        full_speed: bool = False,
    ) -> None:
        Sql.__init__(self, free_port(), flavor or default_flavor())
        Server.__init__(self, self.flavor, directory)
        self._is_mariadb = self.flavor == "mariadb"
        self._data = self.directory / "data"
        self.arguments = [*(_FULL_SPEED if full_speed else _LIGHT), *self._tls_arguments(tls), *arguments]
        program = self._program()
        build = hashlib.sha256(f"{program}{program.stat().st_size}{_ACCOUNT}".encode()).hexdigest()[:12]
        _copy(template(f"{self.flavor}-{build}", self._initialise), self._data)

    def _program(self) -> Path:
        if self._is_mariadb:
            return Path("/usr/sbin/mariadbd")
        if self.flavor == "mysql8":
            return installed("conda/mysql8/bin/mysqld", "mysql8")
        return installed("conda/mysql9/bin/mysqld")

    def _tls_arguments(self, tls: Certificates | None) -> list[str]:
        if tls:
            return [f"--ssl-ca={tls.ca}", f"--ssl-cert={tls.cert}", f"--ssl-key={tls.key}"]
        return ["--skip-ssl"] if self._is_mariadb else ["--tls-version="]

    def _initialise(self, data: Path) -> None:
        script = self.directory / "account.sql"
        common = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"]
        if self._is_mariadb:
            script.write_text("FLUSH PRIVILEGES;\n" + _ACCOUNT)
            options = ["--force", "--skip-test-db", "--skip-name-resolve", "--innodb-log-file-size=32M"]
            run(["mariadb-install-db", *common, *options, f"--extra-file={script}"])
        else:
            script.write_text(_ACCOUNT)
            run([self._program(), *common, *_LIGHT, "--initialize-insecure", f"--init-file={script}"])
            (data / "auto.cnf").unlink()  # each copy makes its own server UUID

    def command(self) -> Command:
        own = [f"--datadir={self._data}", f"--tmpdir={self.directory}", f"--port={self.port}"]
        own += [f"--server-id={self.port}", f"--user={getpass.getuser()}"]
        own += _MARIADB_SETTINGS if self._is_mariadb else _MYSQL_SETTINGS
        return [self._program(), "--no-defaults", *_SETTINGS, *own, *self.arguments]

    def is_ready(self) -> bool:
        if "ready for connections" not in self.log_since_start:
            return False
        try:
            return bool(self.value("SELECT 1"))
        except pymysql.OperationalError:
            return False

    def replicate_from(self, primary: Sql, delay: int = 0) -> None:
        """Becomes a replica of a private server of the same flavor, `delay` seconds behind it."""
        if self._is_mariadb:
            source, change, options = "MASTER", "CHANGE MASTER", "MASTER_USE_GTID=slave_pos, MASTER_SSL=0"
        else:
            source, change = "SOURCE", "CHANGE REPLICATION SOURCE"
            options = "SOURCE_AUTO_POSITION=1, SOURCE_SSL=0, GET_SOURCE_PUBLIC_KEY=1"
        self.execute(
            "STOP REPLICA",
            f"{change} TO {source}_HOST='127.0.0.1', {source}_PORT={primary.port}, {source}_USER='{USER}', "
            f"{source}_PASSWORD='{PASSWORD}', {source}_DELAY={delay}, {source}_CONNECT_RETRY=1, {options}",
            "START REPLICA",
        )
        column = "Slave_IO_Running" if self._is_mariadb else "Replica_IO_Running"
        wait_until(lambda: self.query_dicts("SHOW REPLICA STATUS")[0][column] == "Yes", "replication to start")

    def snapshot(self) -> Path:
        """Copies the data as a disk snapshot would. Clients only notice a pause."""
        copy = Path(tempfile.mkdtemp(prefix="snapshot-", dir=self.directory))
        self.freeze()
        try:
            _copy(self._data, copy)
        finally:
            self.thaw()
        return copy

    def copy_from(self, other: "SqlServer") -> None:
        """Takes another server's data in place of its own. Neither may be running."""
        _copy(other._data, self._data)

    def restore(self, snapshot: Path) -> None:
        """Crashes and comes back without the commits made since the snapshot, like a failover to a lagging replica."""
        self.kill()
        _copy(snapshot, self._data)
        self.start()

    def close(self) -> None:
        self.disconnect()
        super().close()
        shutil.rmtree(self._data, ignore_errors=True)
        for snapshot in self.directory.glob("snapshot-*"):
            shutil.rmtree(snapshot)


def _copy(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    run(["cp", "-a", "--sparse=always", source, target])
