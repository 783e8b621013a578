"""Command lines and property files for the Java servers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from stack.paths import ROOT, installed

# Tests are short and share few cores, so start-up time matters more than peak speed.
_LIGHT = ["-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_LIGHT += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
_FULL_SPEED = ["-Xms1g", "-Xmx1g"]


def java(
    jars: str, *arguments: str | Path, full_speed: bool = False, more_classes: Sequence[Path] = ()
) -> list[str | Path]:
    """Runs Java with the libraries of scripts/java/<jars>.xml."""
    return [
        "java",
        *(_FULL_SPEED if full_speed else _LIGHT),
        "-XX:-UsePerfData",
        "-Duser.timezone=UTC",
        "-Dfile.encoding=UTF-8",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-cp",
        ":".join(map(str, [*more_classes, installed(f"java/{jars}") / "*"])),
        *arguments,
    ]


def documented_properties(producer: str) -> dict[str, str]:
    """The settings that docs/feeds.md tells users to give a producer."""
    [block] = re.findall(rf"(?ms)^## {producer}$.*?^```properties$(.*?)^```", (ROOT / "docs/feeds.md").read_text())
    return dict(re.findall(r"(?m)^([\w.]+)=(.*)$", block))


def write_properties(path: Path, properties: Mapping[str, object]) -> Path:
    def spelled(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value).replace("\\", "\\\\")

    path.write_text("".join(f"{name}={spelled(value)}\n" for name, value in properties.items()))
    return path
