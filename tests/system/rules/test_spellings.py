"""Templates give the keys that Java, Python and Django give, and sweep no others."""

import base64
import hashlib
import os
import subprocess
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from django.core.cache.backends.base import default_key_func
from django.core.cache.utils import make_template_fragment_key

from stack import redis_settings
from support import canal_event, debezium_event, maxwell_event, wait_until
from support.binlog import binlog_config, wait_done
from support.effects import deleted, deleted_bytes, member_bytes
from support.kafka_logs import meanwhile

TABLE = "shop.items"
TRUNCATE = {"op": "t", "source": {"db": "shop", "table": "items"}}
LONGS = [0, 1, 10, 42, -1, 2**53 + 1, 2**63 - 1, -(2**63)]
INTEGERS = [0, 1, 10, 42, -1, 2**31 - 1, -(2**31)]
MOMENTS = [
    datetime(2023, 3, 23, 4, 30, second, microsecond)
    for second, microsecond in [(0, 0), (5, 0), (0, 100000), (5, 120000), (5, 123400), (59, 999999), (0, 1)]
]
MILLISECONDS = "uuuuMMddHHmmssSSS"
SHANGHAI = timezone(timedelta(hours=8))
FRAGMENT = ":1:template.cache.card.{'{id}:{name}:{active|map:1=True,0=False}:{at|date:python}:'|md5}"


def fragment_key(*values):
    return default_key_func(make_template_fragment_key("card", values), "", 1).encode()


@pytest.fixture(scope="module")
def java():
    """java(kind, value) is what a JVM serializes or prints."""
    cases = [("Long", number) for number in LONGS] + [("Integer", number) for number in INTEGERS]
    cases += [("String", text) for text in ["null", "total", "h", "item:1", "m:😀", "m:b", "m:c"]]
    cases += [(kind, moment) for kind in ["LocalDateTime", "Timestamp", MILLISECONDS] for moment in MOMENTS]
    cases += [("Instant", moment.replace(tzinfo=zone)) for moment in MOMENTS for zone in (UTC, SHANGHAI)]
    arguments = [f"{kind}={value.isoformat() if isinstance(value, datetime) else value}" for kind, value in cases]
    command = ["java", Path(__file__).with_name("JavaValues.java"), *arguments]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    answers = dict(zip(cases, map(bytes.fromhex, printed.split()), strict=True))
    return lambda kind, value: answers[kind, value]


@pytest.fixture
def explain(run_explain):
    def run(rule, *messages, expect=0, **settings):
        return run_explain({"rules": [{"table": TABLE} | rule], **settings}, messages, expect=expect)

    return run


@pytest.mark.parametrize("column", [None, "tinyint(1)", "bit(1)"])
def test_every_spelling_of_a_flag(explain, column):
    def spellings(flag):
        yield debezium_event(TABLE, None, {"on": flag})
        yield debezium_event(TABLE, None, {"on": int(flag)})
        yield maxwell_event(TABLE, None, {"on": int(flag)})
        yield canal_event(TABLE, None, {"on": int(flag)}, types={"on": column or "bit(1)"})
        if column != "tinyint(1)":
            yield debezium_event(TABLE, None, {"on": base64.b64encode(bytes([flag])).decode()})

    rule = {"keys": ["j:{on|bool}", "p:{on|map:1=True,0=False}"], "columns": {"on": column} if column else None}
    for flag, keys in [(True, ["j:true", "p:True"]), (False, ["j:false", "p:False"])]:
        events = list(spellings(flag))
        assert deleted(explain(rule, *events)) == keys * len(events)


@pytest.mark.parametrize("event", [debezium_event, canal_event, maxwell_event])
def test_a_value_that_a_map_lacks_is_loud_and_spares_the_other_keys(explain, event):
    rule = {"keys": ["s:{state|map:1=NEW,2=PAID}", "any:{state|map:1=NEW,*=LATER}"]}

    result = explain(rule, event(TABLE, {"state": 2}, {"state": 3}), expect=1)

    assert deleted(result) == ["s:PAID", "any:LATER"]
    assert "{state}: the map has no entry for the value" in result.stderr


def moment_events(moment, column):
    """As each feed sends a DATETIME(6), or a TIMESTAMP(6) from a producer in UTC."""
    text = {"at": moment.isoformat(" ", "microseconds")}
    micros = (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    return [
        debezium_event(TABLE, None, {"at": micros if column == "datetime(6)" else f"{moment.isoformat()}Z"}),
        canal_event(TABLE, None, text, types={"at": column}),
        maxwell_event(TABLE, None, text),
    ]


@pytest.mark.parametrize("is_typed", [True, False])
def test_fractions_of_a_second(explain, java, is_typed):
    formats = ["LocalDateTime", "Timestamp", "Instant", "%Y%m%d%H%M%S%3f", "python", "isoformat", "%T.%f"]
    rule = {"keys": [f"{{at|date:{each}}}" for each in formats], "columns": {"at": "datetime(6)"} if is_typed else None}
    events, expected = [], []
    for moment in MOMENTS:
        keys = [java("LocalDateTime", moment), java("Timestamp", moment), java("Instant", moment.replace(tzinfo=UTC))]
        keys += [java(MILLISECONDS, moment), *map(str.encode, [str(moment), moment.isoformat(), f"{moment:%T.%f}"])]
        events += moment_events(moment, "datetime(6)")
        expected += keys * 3

    assert deleted_bytes(explain(rule, *events)) == expected


def test_an_instant_is_in_utc_whatever_the_application_s_zone(run_explain, java):
    rule = {"table": TABLE, "keys": ["{at|date:Instant}", "{at|date:python}"], "columns": {"at": "timestamp(6)"}}
    section = {"rules": [rule], "time_zone": "Asia/Shanghai", "change_topics": ["t"]}
    moment = MOMENTS[3].replace(tzinfo=UTC)
    keys = [java("Instant", moment), str(moment.astimezone(SHANGHAI).replace(tzinfo=None)).encode()]
    events = moment_events(MOMENTS[3], "timestamp(6)")

    stated = run_explain(section | {"topics": [{"topic": "t", "time_zone": "UTC"}]}, events, "--topic", "t")
    assert deleted_bytes(stated) == keys * 3

    local = java("Instant", MOMENTS[3].replace(tzinfo=SHANGHAI))
    assert {keys[0], local} <= set(deleted_bytes(run_explain(section, [events[1]])))


@pytest.mark.parametrize("event", [canal_event, maxwell_event])
def test_django_s_fragment_keys(explain, event):
    old = {"id": 7, "name": "Thé: {'vert'}", "active": 1, "at": str(MOMENTS[3])}
    new = old | {"name": None, "active": 0}
    rule = {"keys": [FRAGMENT], "columns": {"name": "text"}}
    keys = [fragment_key(7, old["name"], True, MOMENTS[3]), fragment_key(7, None, False, MOMENTS[3])]

    assert deleted_bytes(explain(rule | {"null_as": "None"}, event(TABLE, old, new))) == keys
    assert deleted_bytes(explain(rule, event(TABLE, old, new))) == keys[:1]


@pytest.mark.parametrize("name", ["md5", "sha1", "sha256", "sha512"])
def test_a_hash_covers_every_reading_and_copy(explain, name):
    def digest(text):
        return hashlib.new(name, text.encode()).hexdigest()

    rule = {"keys": [f"{{'{{@table}}/{{day}}/{{@copy}}'|{name}}}"], "tags": [f"{{day|{name}|upper}}"], "copies": 2}
    days = ["19439", "2023-03-23"]

    assert deleted(explain(rule, debezium_event(TABLE, None, {"day": 19439}))) == [
        *(digest(f"items/{day}/{copy}") for day in days for copy in range(2)),
        *(f"cachewarden:tag:{digest(day).upper()}" for day in days),
    ]
    fixed = {"keys": [f"{{'{{@table}}/{{@copy}}'|{name}}}"], "copies": 2}
    assert deleted(explain(fixed, TRUNCATE)) == [digest("items/0"), digest("items/1")]


@pytest.mark.parametrize("event", [debezium_event, canal_event, maxwell_event])
@pytest.mark.parametrize(("name", "kind", "numbers"), [("java_long", "Long", LONGS), ("java_int", "Integer", INTEGERS)])
def test_serialized_numbers(explain, java, event, name, kind, numbers):
    events = [event(TABLE, None, {"id": number}) for number in numbers]
    written = [java(kind, number) for number in numbers]
    template = f"{{id|{name}}}"

    assert deleted_bytes(explain({"keys": [template]}, *events, key_encoding="java")) == written
    assert deleted_bytes(explain({"keys": [f"c:{template}"]}, *events)) == [b"c:" + key for key in written]
    rule = {"hash_fields": [{"key": "h", "field": template}], "null_as": "null", "key_encoding": "java"}
    effects = explain(rule, *events, event(TABLE, None, {"id": None})).json_lines()
    assert [member_bytes(effect, "field") for effect in effects] == [*written, java("String", "null")]
    assert {member_bytes(effect, "key") for effect in effects} == {java("String", "h")}


@pytest.mark.parametrize("rule", [{"keys": ["p:{id|java_long}"]}, {"keys": ["{id|java_int}"], "copies": 2}])
def test_a_serialized_number_is_no_part_of_a_java_string(explain, rule):
    assert "can't be part of a Java string" in explain(rule, expect=2, key_encoding="java").stderr


def test_a_bare_number_is_not_swept_unasked(explain):
    result = explain({"keys": ["{id|java_long}"]}, TRUNCATE, expect=1)

    assert result.stdout == ""
    assert "set `on_truncate: sweep_all` if all of those are the rule's" in result.stderr


def test_rows_and_a_truncate_from_the_binlog(sql, redis, start_worker, java):
    sql.execute(
        "SET time_zone = '+08:00'",
        "CREATE TABLE items (id BIGINT PRIMARY KEY, stock INT(6), name TEXT, active TINYINT(1), sold BIT(1),"
        " size ENUM('s','l'), at DATETIME(6), seen TIMESTAMP(6) NULL)",
    )
    table = {"table": f"{sql.name}.items", "null_as": "None"}
    plain = [FRAGMENT, "f:{active|bool}:{sold|bool|upper}", "t:{at|date:LocalDateTime}", "i:{seen|date:Instant}"]
    plain += ["ms:{at|date:%Y%m%d%H%M%S%3f}", "n:{stock|java_int}", "s:{id|sha256}"]
    serialized = {"keys": ["{id|java_long}", "m:{size|map:s=😀,l=b}"], "key_encoding": "java", "null_as": "null"}
    serialized |= {"hash_fields": [{"key": "h", "field": "{stock|java_int}"}], "on_truncate": "sweep_all"}
    rules = [table | {"keys": plain}, table | serialized]
    worker = start_worker(binlog_config(sql, redis, rules, time_zone="Asia/Shanghai"))

    rows = [
        (LONGS[n], INTEGERS[n], [None, "é:"][n % 2], n % 2 == 0, n % 3 == 0, "sl"[n % 2], moment, moment)
        for n, moment in enumerate(MOMENTS)
    ]

    def keys_of(number, stock, name, active, sold, size, at, seen):
        return {
            fragment_key(number, name, active, at),
            f"f:{str(active).lower()}:{str(sold).upper()}".encode(),
            b"t:" + java("LocalDateTime", at),
            b"i:" + java("Instant", seen.replace(tzinfo=SHANGHAI)),
            b"ms:" + java(MILLISECONDS, at),
            b"n:" + java("Integer", stock),
            b"s:" + hashlib.sha256(b"%d" % number).hexdigest().encode(),
            java("Long", number),
            java("String", {"s": "m:😀", "l": "m:b"}[size]),
        }

    digest = hashlib.md5().hexdigest()
    others = {f":1:template.cache.card.{rest}" for rest in ["None", f"{digest}0", f"wide.{digest}"]}
    others |= {"f:true:true", "f:yes:TRUE", "t:2023-03-23", "i:2023-03-23T04:30:05", "ms:2023", f"s:{digest}", "null"}
    others = set(map(str.encode, others)) | {java("Integer", 1), java("Long", 1) + b"x", b"n:" + java("Long", 1)}
    others |= {java("String", "m:c"), java("String", "item:1")}
    hash_key, other_fields = java("String", "h"), {java("String", "total"), java("Long", 1)}

    def expect_exact_deletes(statement, values, changed, also=()):
        with meanwhile(worker, "frozen"):
            sql.execute_many(statement, values)
            kept = set().union(*(keys_of(*row) for row in rows))
            gone = set().union(also, *(keys_of(*row) for row in changed))
            redis.raw.mset(dict.fromkeys(kept | gone | others, "stale"))
            redis.raw.hset(hash_key, mapping=dict.fromkeys([*other_fields, *(java("Integer", n) for n in INTEGERS)], 1))
        wait_done(worker, sql)
        left = {key for key in redis.raw.scan_iter() if not key.startswith(b"cachewarden:")}
        assert left == (kept - gone) | others | {hash_key}
        fields = {java("Integer", n) for n in set(INTEGERS) - {row[1] for row in changed}}
        assert set(redis.raw.hkeys(hash_key)) == other_fields | fields

    expect_exact_deletes(f"INSERT INTO items VALUES ({', '.join(['%s'] * 8)})", rows[:5], rows[:5])
    assignments = "id = %s, stock = %s, name = %s, active = %s, sold = %s, size = %s, at = %s, seen = %s"
    expect_exact_deletes(f"UPDATE items SET {assignments} WHERE id = 0", rows[5:6], [rows[0], rows[5]])
    expect_exact_deletes("TRUNCATE items", [()], rows, [java("String", "null"), b"t:None"])
    assert worker.metric("invalidate_dead_letters_total") == 0

    sql.execute("INSERT INTO items SET id = 1, active = 2")
    wait_until(lambda: worker.metric("invalidate_dead_letters_total") == 1, "the value that the map lacks")


def test_the_columns_of_a_lookup(mysql, redis, start_worker, java):
    at = MOMENTS[3]
    mysql.execute(
        "SET time_zone = '+08:00'",
        "CREATE TABLE brands (name VARCHAR(9))",
        "CREATE TABLE items (id BIGINT, brand VARCHAR(9), active BIT(1), at TIMESTAMP(6) NULL)",
        f"INSERT INTO items VALUES (42, 'tea', 1, '{at}'), (10, 'tea', 0, NULL), (1, 'mate', 0, NULL)",
    )
    rule = {"table": f"{mysql.name}.brands", "lookup": "SELECT id, active, at FROM items WHERE brand = {name}"}
    rule |= {"keys": [FRAGMENT, "n:{id|java_long}", "i:{active|bool}:{at|date:Instant}"], "null_as": "None"}
    worker = start_worker(binlog_config(mysql, redis, [rule], time_zone="+08:00"))
    keys = [fragment_key(42, "tea", True, at), fragment_key(10, "tea", False, None), b"n:" + java("Long", 42)]
    keys += [b"i:true:" + java("Instant", at.replace(tzinfo=SHANGHAI)), b"i:false:None"]
    others = [fragment_key(1, "mate", False, None), b"i:true:" + java("Instant", at.replace(tzinfo=UTC))]

    for statement, left in [("INSERT INTO brands VALUES ('tea')", others), ("TRUNCATE brands", [])]:
        redis.raw.mset(dict.fromkeys([*keys, *others, b"i:true:count"], "stale"))
        mysql.execute(statement)
        wait_done(worker, mysql)
        assert [key for key in keys + others if redis.raw.exists(key)] == left
        assert redis.raw.exists("i:true:count")


def test_check_names_what_a_filter_would_refuse(cachewarden, sql, redis):
    sql.execute("CREATE TABLE items (id BIGINT, size ENUM('s','m'), sold BIT(1), price DECIMAL(6,2), at DATETIME(3))")

    def check(keys, expect):
        config = binlog_config(sql, redis, [{"table": f"{sql.name}.items", "keys": keys}])
        result = cachewarden("check", config=config, expect=expect)
        return result.stdout + result.stderr

    report = check(["a:{'{size|map:s=1,m=2}{sold|bool}{at|date:Instant}'|md5}", "b:{id|java_long}"], 0)
    assert "fits its 1 table" in report
    assert "would be a dead letter" not in report

    keys = ["a:{'{size|map:s=1}{sise}'|md5}", "b:{sold|map:1=y}{price|java_int}{id|date:%3f}", "{id|java_long}"]
    report = check(keys, 1)
    for finding in [
        'with "m" would be a dead letter: {size}: the map has no entry',
        'with "0" would be a dead letter: {sold}',
        "no column sise",
        "decimal(6,2), but its filter needs a whole number",
        "which the filter date cannot read",
        "`on_truncate: sweep_all` if every key",
    ]:
        assert finding in report


@pytest.mark.parametrize("key", ["{a|bool}", "{a|map:1=x}", "{a|sha1}", "{a|java_long}", "{'{a}:{b}'|md5}"])
def test_refresh_refuses_what_it_cannot_read_back(cachewarden, mysql, redis, key):
    config = {"redis": redis_settings(redis), "mysql": {"url": mysql.url}}
    config["refresh"] = {"rules": [{"key": f"p:{key}", "query": "SELECT 1", "ttl": "1h"}]}
    assert "can't be reversed to find a key's row; compute" in cachewarden("warm", config=config, expect=2).stderr


def test_restore_revives_no_key_of_these_templates(cachewarden, mysql, redis, java):
    keys = [b"k:" + java("Long", 1), b"k:h:" + hashlib.md5(b"1:").hexdigest().encode(), b"k:session"]
    for key in keys:
        redis.raw.set(key, "old")
        redis.raw.restore(key, 0, redis.raw.dump(key), replace=True, idletime=7200)
    rule = {"table": TABLE, "keys": ["k:{id|java_long}", "k:h:{'{id}:'|md5}"]}
    config = {"redis": redis_settings(redis), "mysql": {"url": mysql.url}, "invalidate": {"rules": [rule]}}

    cachewarden("archive", "--idle", "1h", "--prefix", "k:", config=config)
    report = cachewarden("archive", "restore", "--json", "--prefix", "k:", config=config).json()

    assert (report["invalidated"], redis.raw.keys("k:*")) == (2, [b"k:session"])
