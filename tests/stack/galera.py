"""A MariaDB Galera cluster, on which every node takes writes."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from stack.ports import free_port
from stack.sql_server import SqlServer
from stack.waiting import wait_until

_PROVIDER = "/usr/lib/galera/libgalera_smm.so"
# The server runs this on the node that joins and on its donor. The one has a copy of the other's data, so only
# its position passes, and Galera itself sends what has happened since.
_STATE_TRANSFER = """#!/bin/sh
position=$(dirname "$0")/position
while [ $# -gt 0 ]; do
    case $1 in --role) role=$2 ;; --gtid) gtid=$2 ;; --address) address=$2 ;; esac
    shift
done
if [ "$role" = donor ]; then
    echo "$gtid 0" >"$position"
    echo "done $gtid"
else
    rm -f "$position"
    echo "ready $address"
    while [ ! -s "$position" ] && kill -0 $PPID; do sleep 0.1; done
    cat "$position"
fi
"""


class Galera:
    """`nodes` are SqlServers. The first founds the cluster whenever it starts."""

    def __init__(self, directory: Path, nodes: int = 2) -> None:
        ports = [free_port() for _ in range(nodes)]
        self.nodes = [
            SqlServer(directory / f"node-{number}", flavor="mariadb", arguments=_arguments(port, ports))
            for number, port in enumerate(ports)
        ]
        script = directory.resolve() / "wsrep_sst_position"
        script.write_text(_STATE_TRANSFER)
        script.chmod(0o755)
        for node in self.nodes:
            node.environment = {"PATH": f"{script.parent}:{os.environ['PATH']}"}
        self._running = ExitStack()

    def wait_synced(self) -> None:
        def is_synced(node: SqlServer) -> bool:
            status = dict(node.query("SHOW STATUS LIKE 'wsrep%'"))
            return bool(status["wsrep_ready"] == "ON" and int(status["wsrep_cluster_size"]) == len(self.nodes))

        wait_until(lambda: all(map(is_synced, self.nodes)), "the Galera nodes to join")

    def conflicts(self, node: SqlServer) -> int:
        """How many of the node's transactions have been rolled back in favour of another node's."""
        status = dict(node.query("SHOW STATUS LIKE 'wsrep_local%'"))
        return int(status["wsrep_local_bf_aborts"]) + int(status["wsrep_local_cert_failures"])

    def __enter__(self) -> Self:
        with ExitStack() as running:
            first, *others = self.nodes
            running.enter_context(first).stop()
            for node in others:
                node.copy_from(first)
            first.start()
            for node in others:
                running.enter_context(node)
            self.wait_synced()
            self._running = running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()


def _arguments(port: int, ports: list[int]) -> list[str]:
    options = [f"gmcast.listen_addr=tcp://127.0.0.1:{port}", f"ist.recv_addr=127.0.0.1:{free_port()}"]
    # A busy machine must not look like a network partition.
    options += ["gcache.size=32M", "evs.suspect_timeout=PT60S", "evs.inactive_timeout=PT120S"]
    options += ["evs.install_timeout=PT90S"]
    return [
        "--wsrep-on=ON",
        f"--wsrep-provider={_PROVIDER}",
        f"--wsrep-provider-options={';'.join(options)}",
        f"--wsrep-cluster-name=cachewarden-{ports[0]}",
        f"--wsrep-cluster-address=gcomm://{'' if port == ports[0] else f'127.0.0.1:{ports[0]}'}",
        f"--wsrep-node-address=127.0.0.1:{port}",
        f"--wsrep-node-name=node-{port}",
        "--wsrep-sst-method=position",
        "--innodb-autoinc-lock-mode=2",
    ]
