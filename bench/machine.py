"""The hardware and the versions that figures depend on."""

import os
import platform
import re
from pathlib import Path

from stack import default_flavor
from stack.paths import installed
from stack.process import run


def _jar_version(jars: str, artifact: str) -> str:
    return next(installed(f"java/{jars}", "bench").glob(f"{artifact}-*.jar")).stem.removeprefix(f"{artifact}-")


def _version(*command: str | Path) -> str:
    return str(re.findall(r"\d+\.\d+\.\d+", run(command).replace(str(command[0]), ""))[0])


def describe() -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    flavor = default_flavor()
    sql = (
        "/usr/sbin/mariadbd"
        if flavor == "mariadb"
        else installed(f"conda/{'mysql9' if flavor == 'mysql' else flavor}/bin/mysqld")
    )
    baselines = ("kafka-clients", "jackson-core", "jedis", "mysql-connector-j", "mysql-binlog-connector-java")
    return {
        "Processor": f"{len(os.sched_getaffinity(0))} × {models[0]}",
        "Memory": f"{memory / 2**30:.0f} GB",
        "System": platform.freedesktop_os_release()["PRETTY_NAME"],
        "Kafka": _jar_version("kafka", "kafka-clients"),
        "Redis": _version(installed("bin/redis-server"), "--version"),
        "MariaDB" if flavor == "mariadb" else "MySQL": _version(sql, "--version"),
        "librdkafka": _version("pkg-config", "--modversion", "rdkafka"),
        "Java": ", ".join(
            [_version("java", "-version"), *(f"{jar} {_jar_version('bench', jar)}" for jar in baselines)]
        ),
        "Debezium": _jar_version("debezium", "debezium-connector-mysql"),
        "Debezium JDBC sink": _jar_version("jdbc_sink", "debezium-connector-jdbc"),
    }
