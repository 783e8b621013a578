"""Reading what `explain` prints."""

from collections.abc import Iterable
from typing import Any

from stack.kafka_client import encode
from support.binary import Result


def as_input(messages: Iterable[object]) -> bytes:
    return b"".join((encode(message) or b"") + b"\n" for message in messages)


def member_bytes(effect: dict[str, Any], name: str) -> bytes:
    return str(effect[name]).encode() if name in effect else bytes.fromhex(effect[f"{name}_hex"])


def deleted_bytes(result: Result) -> list[bytes]:
    return [member_bytes(effect, "key") for effect in result.json_lines() if effect["action"] == "delete"]


def deleted(result: Result) -> list[str]:
    return [key.decode() for key in deleted_bytes(result)]


def certainly_deleted(result: Result) -> list[bytes]:
    """The keys that are not one of several readings."""
    effects = result.json_lines()
    return [member_bytes(each, "key") for each in effects if each["action"] == "delete" and "ambiguous" not in each]


def swept(result: Result) -> list[str]:
    return [effect["pattern"] for effect in result.json_lines() if effect["action"] == "sweep"]
