"""Each kind of effect that `explain` prints is what the service does to a real Redis, no more and no less."""

import fnmatch
import re

from support import debezium_event
from support.effects import member_bytes

INT = {"id": "int"}
RULES = [
    {"table": "shop.products", "keys": ["product:{id}"], "tags": ["kind:{id}"], "columns": INT},
    {"table": "shop.cards", "hash_fields": [{"key": "card:{id}", "field": "price"}], "columns": INT},
    {"table": "shop.prices", "hash_fields": [{"key": "prices", "field": "price:{id}"}], "columns": INT},
    {"table": "shop.users", "hash_fields": [{"key": "users", "field": "{id}"}], "columns": INT},
    {"table": "shop.banners", "keys": ["home"], "copies": 2},
    {"table": "shop.beans", "keys": ["bean:{id}"], "key_encoding": "java", "columns": INT},
    {"table": "shop.sales", "keys": ["sales:{day}"]},
    {"table": "shop.pages", "keys": ["page:{path}"], "columns": {"path": "varchar"}},
]
BEAN = b"\xac\xed\x00\x05t\x00\x06bean:1"
TAGS = [b"cachewarden:tag:kind:1", b"cachewarden:tag:kind:2"]
# An entry is a string's key, or a hash's key and one of its fields.
CACHE = {
    *(b"product:1", b"product:2", b"product:1:views", b"product:count", *TAGS, b"cachewarden:tag:other:1"),
    *(b"home", b"home#0", b"home#1", b"home#2", BEAN, b"bean:1", b"sales:19439", b"sales:2023-03-23", b"sales:1"),
    *(b"page:tea", b"page:a:b", b"search:*1", b"search:tea"),
    *((key, field) for key in (b"card:1", b"card:2", b"card:x") for field in (b"price", b"name")),
    *((b"prices", field) for field in (b"price:1", b"price:2", b"currency")),
    *((b"users", field) for field in (b"1", b"2")),
}


def change(table, **row):
    return debezium_event(f"shop.{table}", None, row or {"id": 1})


def truncate(table):
    return {"op": "t", "source": {"db": "shop", "table": table}}


def drop_column(table):
    return {"source": {"db": "shop"}, "databaseName": "shop", "ddl": f"ALTER TABLE {table} DROP COLUMN price"}


# (a message, the entries that it removes)
CHANGES = [
    (change("products"), {b"product:1", TAGS[0]}),
    (change("cards"), {(b"card:1", b"price")}),
    (change("banners"), {b"home", b"home#0", b"home#1"}),
    (change("beans"), {BEAN}),
    (change("sales", day=19439), {b"sales:19439", b"sales:2023-03-23"}),
    (truncate("products"), {b"product:1", b"product:2", *TAGS}),
    (truncate("cards"), {(b"card:1", b"price"), (b"card:2", b"price")}),
    (truncate("prices"), {(b"prices", b"price:1"), (b"prices", b"price:2")}),
    (truncate("users"), {(b"users", b"1"), (b"users", b"2")}),
    (truncate("banners"), {b"home", b"home#0", b"home#1"}),
    (truncate("beans"), {BEAN}),
    (truncate("pages"), {b"page:tea"}),
    (drop_column("products"), {b"product:1", b"product:2", *TAGS}),
    (drop_column("cards"), {(b"card:1", b"price"), (b"card:2", b"price")}),
]
REQUESTS = [
    ("product:2", {b"product:2"}),
    ({"tags": ["kind:2"]}, {TAGS[1]}),
    ({"prefixes": ["search:*"]}, {b"search:*1"}),
]
ACTIONS = {"delete", "delete_field", "sweep"}
MEMBERS = {"key", "key_hex", "field", "pattern", "pattern_hex", "ambiguous", "paced"}
MEMBERS |= {"matching", "reporting", "matching_fields"}


def removes(effect, entry):
    """As docs/internals/rules.md words it."""
    key, field = entry if isinstance(entry, tuple) else (entry, None)

    def matches(expression, text):
        pattern = re.sub(rb"\\z", rb"\\Z", member_bytes(effect, expression))
        return not pattern or re.search(pattern, text)

    if "field" in effect and field != member_bytes(effect, "field"):
        return False
    if effect["action"] != "sweep":
        return key == member_bytes(effect, "key")
    if "matching_fields" in effect and not (field and matches("matching_fields", field)):
        return False
    glob = re.sub(rb"\\(.)", rb"[\1]", member_bytes(effect, "pattern"), flags=re.DOTALL)
    return fnmatch.fnmatchcase(key, glob) and matches("matching", key)


def store(client, entries):
    for entry in entries:
        if isinstance(entry, tuple):
            client.hset(*entry, "stale")
        else:
            client.set(entry, "stale")


def has(client, entry):
    return client.hexists(*entry) if isinstance(entry, tuple) else client.exists(entry)


def test_the_service_does_what_explain_says(shop, kafka, redis, start_worker, run_explain):
    config = shop.config(redis, rules=RULES, allowed_prefixes=["search:"], second_delete_after="10ms")
    start_worker(config)
    seen = []
    for topic, cases in ((shop.changes, CHANGES), (shop.messages, REQUESTS)):
        for message, doomed in cases:
            effects = run_explain(config["invalidate"], [message], "--verbose", "--topic", topic).json_lines()
            explained = {entry for entry in CACHE if any(removes(effect, entry) for effect in effects)}
            assert explained == doomed, effects
            store(redis.raw, CACHE)

            kafka.produce(topic, message)
            kafka.wait_committed("invalidate", topic)

            assert {entry for entry in CACHE if not has(redis.raw, entry)} == explained, effects
            seen += effects
    assert {effect["action"] for effect in seen} == ACTIONS
    assert {member for effect in seen for member in effect} >= MEMBERS
