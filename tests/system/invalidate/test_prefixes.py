"""A rule's `prefixes`: what they name, whichever way their keys are found."""

import pytest

from support import canal_event, debezium_event
from support.invalidation import fill, present
from support.prefixes import LISTS, java, move, page, served, wait_index


@pytest.mark.parametrize(("stored", "index"), [(str.encode, 0), (java, 0), (java, "1MB")])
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


def test_explain_shows_each_prefix_once(run_explain):
    rules = [
        {"table": "shop.products", "prefixes": ["list:{category}:", "hot:{@copy}:{category}:", "home:"], "copies": 2}
        | {"columns": {"category": "varchar(9)"}}
    ]
    event = debezium_event("shop.products", {"id": 1, "category": None}, {"id": 1, "category": "a*"})
    effects = run_explain({"rules": rules}, [event]).json_lines()
    assert [effect["prefix"] for effect in effects] == ["list:a*:", "hot:0:a*:", "hot:1:a*:", "home:"]
    assert effects[0] == {"action": "sweep", "prefix": "list:a*:", "pattern": "list:a\\*:*"}


@pytest.mark.parametrize(
    ("prefix", "complaint"),
    [
        ("{id}:", "needs literal text before"),
        ("{@table}:", "needs literal text before"),
        ("list:{id}:*", "leave out the *"),
        ("cachewarden:{id}", "worker's own"),
    ],
)
def test_a_bad_prefix_is_refused(run_explain, prefix, complaint):
    assert complaint in run_explain({"rules": [LISTS | {"prefixes": [prefix]}]}, [], expect=2).stderr


def test_thousands_of_rows_share_a_pass_and_a_mistyped_prefix_is_named(shop, kafka, redis, start_worker):
    rules = [LISTS | {"prefixes": [*LISTS["prefixes"], "lsit:{category}:"]}]
    worker = start_worker(shop.config(redis, rules=rules, prefix_index=0, second_delete_after=0))
    keys = [page(category, 0) for category in range(3001)]
    fill(redis.client, keys)
    event = canal_event("shop.products", after={"id": 1, "category": 1})
    event["data"] = [{"id": str(number), "category": str(number)} for number in range(3000)]

    kafka.produce(shop.changes, event)
    shop.wait_done()

    assert present(redis.client, keys) == keys[3000:]
    assert worker.metric("invalidate_dead_letters_total") == 0
    assert worker.metric("invalidate_sweep_passes_total") < 10
    worker.wait_log(r'"lsit:\{category\}:\*" has never found a key')
    assert worker.metric("invalidate_template_suspect") == 1
