"""A rule's `prefixes`: what they name, whichever way their keys are found."""

import pytest

from support.invalidation import fill, present
from support.prefixes import LISTS, java, move, page, served, wait_index


@pytest.mark.parametrize("stored", [str.encode, java])
@pytest.mark.parametrize("index", ["1MB", 0])
def test_the_old_and_the_new_rows_lists_go(shop, kafka, redis, start_worker, stored, index):
    encoding, other = ("java", str.encode) if stored is java else ("plain", java)
    doomed = [stored(page(category, number)) for category in (1, 2) for number in (0, 1, "x" * 300)]
    spared = [stored(page(12, 0)), stored(page("all", 0)), stored("list::1, 0"), other(page(1, 0))]
    fill(redis.raw, doomed[::2] + spared)
    worker = start_worker(shop.config(redis, rules=[LISTS], key_encoding=encoding, prefix_index=index))
    if index:
        wait_index(worker)
    fill(redis.raw, doomed[1::2])

    kafka.produce(shop.changes, move(1, 2))
    shop.wait_done()
    assert present(redis.raw, doomed + spared) == spared
    assert served(worker) == ((4, 0) if index else (0, 4))

    kafka.produce(shop.changes, move(1, 1) | {"op": "t", "before": None, "after": None})
    shop.wait_done()
    assert present(redis.raw, spared) == spared[1:]
