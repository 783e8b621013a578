"""A rule's `prefixes`: what they name, whichever way their keys are found."""

import pytest

from support import debezium_event
from support.invalidation import fill, present

LISTS = {"table": "shop.products", "prefixes": ["list::[{category}, "], "columns": {"category": "int"}}


def java(name):
    return b"\xac\xed\x00\x05t" + len(name).to_bytes(2, "big") + name.encode()


def move(old, new):
    return debezium_event("shop.products", {"id": 1, "category": old}, {"id": 1, "category": new})


def page(category, number):
    return f"list::[{category}, {number}]"


@pytest.mark.parametrize("stored", [str.encode, java])
def test_the_old_and_the_new_rows_lists_go(shop, kafka, redis, start_worker, stored):
    encoding, other = ("java", str.encode) if stored is java else ("plain", java)
    start_worker(shop.config(redis, rules=[LISTS], key_encoding=encoding))
    doomed = [stored(page(category, number)) for category in (1, 2) for number in (0, 1, "x" * 300)]
    spared = [stored(page(12, 0)), stored(page("all", 0)), stored("list::1, 0"), other(page(1, 0))]
    fill(redis.raw, doomed + spared)

    kafka.produce(shop.changes, move(1, 2))
    shop.wait_done()
    assert present(redis.raw, doomed + spared) == spared

    kafka.produce(shop.changes, move(1, 1) | {"op": "t", "before": None, "after": None})
    shop.wait_done()
    assert present(redis.raw, spared) == spared[1:]
