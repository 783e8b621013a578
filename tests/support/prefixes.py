"""Paged lists under a rule's prefix, and the index that finds their keys."""

from typing import Any

from stack import wait_until
from support.events import debezium_event

LISTS = {"table": "shop.products", "prefixes": ["list::[{category}, "], "columns": {"category": "int"}}


def java(name: str) -> bytes:
    return b"\xac\xed\x00\x05t" + len(name).to_bytes(2, "big") + name.encode()


def page(category: object, number: object) -> str:
    return f"list::[{category}, {number}]"


def move(old: int, new: int) -> dict[str, Any]:
    return debezium_event("shop.products", {"id": 1, "category": old}, {"id": 1, "category": new})


def index_of(worker: Any) -> dict[str, Any]:
    return dict(worker.status()["invalidate"]["prefix_index"])


def wait_index(worker: Any, state: str = "ready", reason: str = "") -> None:
    def is_reached() -> bool:
        index = index_of(worker)
        return index["state"] == state and reason in index.get("reason", "")

    wait_until(is_reached, f"the index to be {state} {reason}")


def served(worker: Any) -> tuple[float, float]:
    """How many deletes of prefixes the index has served, and how many were swept."""
    return worker.metric("invalidate_prefixes_total", by="index"), worker.metric(
        "invalidate_prefixes_total", by="sweep"
    )
