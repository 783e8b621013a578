"""The keys that rules give, seen through `explain`."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support import canal_event, debezium_event, maxwell_event
from support.effects import deleted, deleted_bytes, member_bytes, swept


def debezium_with_schema(*arguments):
    return debezium_event(*arguments, schema=True)


every_format = pytest.mark.parametrize("event", [debezium_event, debezium_with_schema, canal_event, maxwell_event])
TRUNCATE = {"op": "t", "source": {"db": "shop", "table": "products"}}


@pytest.fixture
def explain(run_explain):
    def run(rule, *messages, expect=0, options=(), **settings):
        return run_explain(
            {"rules": [{"table": "shop.products"} | rule], **settings}, messages, *options, expect=expect
        )

    return run


@every_format
def test_an_update_gives_the_old_and_the_new_keys(explain, event):
    rule = {"keys": ["product:{id}", "slug:{slug|lower}"], "tags": ["category:{category}"]}
    rule |= {"columns": {"id": "bigint", "category": "int"}}
    row = {"id": 2**53 + 1, "slug": "Tea", "category": None}
    changes = [
        (None, row),
        (row, row | {"slug": "TEA", "category": 7}),
        (row, row | {"id": 5, "slug": "Mate!"}),
        (row, None),
    ]

    result = explain(rule, *(event("shop.products", before, after) for before, after in changes))

    old = "product:9007199254740993"
    assert result.stdout.startswith('{"action":"delete","key":"product:9007199254740993"}\n')
    assert deleted(result) == [
        *[old, "slug:tea"],
        *[old, "slug:tea", "cachewarden:tag:category:7"],
        *[old, "product:5", "slug:tea", "slug:mate!"],
        *[old, "slug:tea"],
    ]
    assert result.stderr == ""


@every_format
def test_a_missing_column_is_a_fault_that_spares_the_other_keys(explain, event):
    rule = {"keys": ["s:{slug}", "p:{id}"], "columns": {"id": "int"}}
    result = explain(rule, event("shop.products", None, {"ID": 1}), expect=1)

    assert deleted(result) == ["p:1"]
    assert re.search(r"stdin:1: rule shop.products: .* has no column slug", result.stderr)


@every_format
def test_ignored_columns(explain, event):
    def update(number, **changes):
        row = {"id": number, "views": 1, "price": 5, "note": None}
        return event("shop.products", row, row | changes)

    updates = [update(1, views=2), update(2, views=2, price=6), update(3, views=2, note="x"), update(4)]
    rule = {"keys": ["p:{id}"], "ignore_columns": ["Views"], "columns": {"id": "int"}}
    assert deleted(explain(rule, *updates)) == ["p:2", "p:3", "p:4"]


def test_canal_lists_old_values_that_did_not_change(explain):
    message = canal_event("shop.products", {"id": 1}, {"id": 1})
    message["data"] = [{"id": "1", "views": "1", "price": "6"}, {"id": "2", "views": "2", "price": "5"}]
    message["old"] = [{"price": "5"}, {"price": "5", "views": "1"}]

    assert deleted(explain({"keys": ["p:{id}"], "ignore_columns": ["views"]}, message)) == ["p:1"]


def test_wildcards_leave_out_excluded_and_ghost_tables(explain):
    rule = {"table": "shop_*.*orders*", "exclude_tables": ["*_log", "shop_9.*"], "keys": ["{@database}.{@table}"]}
    shards = [f"shop_{database:02}.orders_{table}" for database in range(16) for table in range(64)]
    others = ["shop.orders_1", "shop_1.orders_log", "shop_9.orders_1", "shop_1._orders_1_gho", "shop_1.__orders_1_new"]

    result = explain(rule, *(maxwell_event(table, None, {}) | {"data": {}} for table in others + shards))

    assert deleted(result) == shards


def test_null_as_copies_hash_fields_and_delays(explain):
    rule = {"keys": ["a:{note|md5}", "b:{{{@copy}}}"], "tags": ["t"], "hash_fields": [{"key": "h", "field": "f:{id}"}]}
    rule |= {"null_as": "null", "copies": 2, "second_delete_after": "5s", "name": "hot"}

    result = explain(rule, maxwell_event("shop.products", None, {"id": 1, "note": None}), options=["-v"])

    effects = result.json_lines()
    assert deleted(result) == ["a:null", "a:null#0", "a:null#1", "b:{0}", "b:{1}", "cachewarden:tag:t"]
    fields = [(effect["key"], effect["field"]) for effect in effects if effect["action"] == "delete_field"]
    assert fields == [("h", "f:1"), ("h#0", "f:1"), ("h#1", "f:1")]
    assert {(effect["rule"], effect["second_delete_after_ms"]) for effect in effects} == {("hot", 5000)}


def test_a_value_cannot_name_a_key_of_the_worker(explain):
    result = explain({"keys": ["{slug}"]}, maxwell_event("shop.products", None, {"slug": "cachewarden:x"}), expect=1)

    assert result.stdout == ""
    assert "worker's own" in result.stderr


def test_java_keys_equal_what_java_writes(explain, redis):
    slugs = ["tea", "é茶", "😀", "a\0b", "x" * 300]
    keys = [f"商品*:{slug}" for slug in slugs]
    command = ["java", Path(__file__).with_name("JavaKeys.java"), *(key.encode().hex() for key in [*keys, "商品x:tea"])]
    *written, bystander = map(bytes.fromhex, subprocess.check_output(command, text=True).split())
    rule = {"keys": ["商品*:{slug}"], "key_encoding": "java"}
    events = [canal_event("shop.products", None, {"slug": slug}) for slug in slugs]

    assert deleted_bytes(explain(rule, *events)) == written
    assert deleted_bytes(explain(rule, keys, {"tags": ["t"]}, key_encoding="java")) == [*written, b"cachewarden:tag:t"]
    [field] = explain(
        {"hash_fields": {"key": "h", "field": "商品*:{slug}"}}, events[2], key_encoding="java"
    ).json_lines()
    assert member_bytes(field, "field") == written[2]

    redis.raw.mset(dict.fromkeys([*written, bystander, keys[0]], 1))
    [sweep] = explain(rule, TRUNCATE, options=["-v"]).json_lines()
    assert set(redis.raw.scan_iter(member_bytes(sweep, "pattern"))) == set(written)
    assert all(re.match(sweep["matching"].replace(r"\z", r"\Z").encode(), key) for key in written)


def test_truncate(explain):
    rule = {"keys": ["p:{id}:x", "all", "{id}"], "tags": ["c:{id}"], "hash_fields": [{"key": "h", "field": "{id}"}]}

    result = explain(rule, TRUNCATE, expect=1)
    assert (swept(result), deleted(result)) == (["p:*:x", "cachewarden:tag:c:*"], ["all", "h"])
    assert '"{id}" cannot be swept' in result.stderr

    result = explain(rule | {"on_truncate": "report"}, TRUNCATE)
    assert result.stdout == ""
    assert "its keys stay" in result.stderr


def test_files_as_people_save_them(cachewarden, tmp_path):
    events = [maxwell_event("shop.products", None, {"id": number}) for number in range(3)]
    text = (
        "\ufeff"
        + json.dumps(events[0], indent=2)
        + '\n\n{"cut": "sho\n'
        + json.dumps(events[1])
        + json.dumps(events[2])
    )
    (tmp_path / "events").write_bytes(text.replace("\n", "\r\n").encode())
    config = "invalidate:\n  rules:\n    - {table: Shop.Products, keys: 'p:{id}', columns: {id: int}}\n"

    result = cachewarden("explain", "events", config=config, expect=1)

    assert deleted(result) == ["p:0", "p:1", "p:2"]
    assert re.fullmatch(r"cachewarden: events:13: bad JSON.*\n", result.stderr)
    assert "cannot open missing" in cachewarden("explain", "missing", config=config, expect=1).stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("keys: ['a:{id']", "4: .*not closed"),
        ("keys: ['cachewarden:{id}']", "4: .*worker's own"),
        ("tags: ['a:{@copy}']", "3: .*sets `copies`"),
        ("null_as: x", "3: .*deletes nothing"),
        ("keys: 'a:{id}'\n      ignore_columns: [ID]", "3: .*part of a key"),
        ("keys: a\n      columns: {id: long}", "3: .*unknown column type"),
        ("keys: a\n      columns: {price: decimal(6,2)}", "3: .*needs quotes"),
        ("keys: a\n      second_delete_after: 11m", "5: .*10m"),
        ("keys: a\n    - {table: products, keys: a}", "5: .*database.table"),
        ("keys: a\n  time_zone: UTC+8", "5: .*unknown time zone"),
        ("keys: a\n  change_topics: ['cdc.*']", r"5: .*starts with \^"),
        ("keys: a\n  allowed_prefixes: ['']", "5: .*every key"),
    ],
)
def test_bad_settings_name_their_line(cachewarden, line, complaint):
    config = f"invalidate:\n  rules:\n    - table: shop.products\n      {line}\n"

    assert re.search(f"cachewarden.yaml:{complaint}", cachewarden("explain", config=config, expect=2).stderr)
