"""The commands that read a file of messages."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from bench import events
from bench.cache import key_of
from bench.meter import Span, require
from bench.results import Figures, Runs
from bench.rig import Rig, Workload
from bench.write_data import Table, Writes


def _input_file(rig: Rig, lines: Iterable[bytes]) -> Path:
    path = rig.directory / "command.in"
    with path.open("wb") as file:
        file.writelines(line + b"\n" for line in lines)
    return path


def _explain(rig: Rig, count: int) -> Figures:
    source = _input_file(rig, (events.DEBEZIUM.render([id_]) for id_ in range(count)))
    span = Span()
    output = rig.command({"invalidate": {"rules": [events.RULE]}}, "explain", stdin=source)
    figures = span.finish(count)
    source.unlink()
    effects = json.loads(b"[%s]" % b",".join(output.read_bytes().splitlines()))
    keys = {effect["key"] for effect in effects}
    require(sum(key_of(id_) not in keys for id_ in range(count)), 0, "missing keys")
    certain = {effect["key"] for effect in effects if not effect.get("ambiguous")}
    require(len(certain - {key_of(id_) for id_ in range(count)}), 0, "wrong keys")
    return figures


def _send(rig: Rig, command: str, count: int, lines: Iterable[bytes]) -> Figures:
    source, topic = _input_file(rig, lines), rig.new_topic()
    span = Span()
    rig.command(rig.kafka_settings("sender"), command, "--topic", topic, stdin=source)
    figures = span.finish(count)
    require(rig.length(topic), count, "messages in the topic")
    return figures


def _delete(rig: Rig, count: int) -> Figures:
    return _send(rig, "delete", count, (events.DELETE_CACHE.render([id_]) for id_ in range(count)))


def _write(rig: Rig, count: int) -> Figures:
    return _send(rig, "write", count, Writes(Table("items", count), range(count), 1).messages())


def _million_lines(run: Callable[[Rig, int], Figures], rig: Rig) -> Runs:
    return rig.small_and_large(1_000_000, lambda size: partial(run, rig, size))


WORKLOADS = [
    Workload("explain", "`explain`, Debezium lines", "growth", partial(_million_lines, _explain)),
    Workload("delete", "`delete`, lines", "growth", partial(_million_lines, _delete)),
    Workload("write", "`write`, lines", "growth", partial(_million_lines, _write)),
]
