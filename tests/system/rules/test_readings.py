"""Values of unknown type. Python spells each as its producer does, and the true key must be among those deleted."""

import base64
import random
import re
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from support import canal_event, debezium_event, maxwell_event, refresh, wait_until
from support.effects import certainly_deleted, deleted, deleted_bytes
from support.invalidation import Shop, fill, present
from support.upkeep import bloom

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)


def packed(data):
    return base64.b64encode(data).decode()


def any_date(rng):
    ordinary = date(1900, 1, 1) + timedelta(rng.randrange(109_000))
    day = rng.choice([ordinary] * 8 + [date(9999, 12, 31), date(1000, 1, 1), date(3000, 1, 1), EPOCH.date()])
    return (day - EPOCH.date()).days, day.isoformat()


def fraction(rng, digits):
    number = rng.choice([0, rng.randrange(10**digits)])
    return number * 10 ** (6 - digits), f".{number:0{digits}}" if digits else ""


def any_datetime(rng):
    digits = rng.randrange(7)
    microseconds, printed = fraction(rng, digits)
    moment = datetime(1971, 1, 1) + timedelta(seconds=rng.randrange(7 * 10**9))
    ticks = (moment - EPOCH) // MICROSECOND + microseconds
    return ticks if digits > 3 else ticks // 1000, f"{moment}{printed}"


def any_time(rng):
    microseconds, printed = fraction(rng, rng.randrange(7))
    seconds = rng.randrange(2 * 3600, 24 * 3600) if microseconds else rng.randrange(1, 839 * 3600)
    return seconds * 10**6 + microseconds, f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{printed}"


def any_decimal(rng):
    scale = rng.choice([0, 1, 2, 3, 4, 6, 8, 18])
    number = rng.choice([1, -1]) * rng.randrange(10 ** (scale + rng.randrange(1, 10)))
    size = (number + (number < 0)).bit_length() // 8 + 1
    return packed(number.to_bytes(size, "big", signed=True)), f"{Decimal(number).scaleb(-scale):f}"


def any_unsigned(rng):
    number = rng.choice([2**64 - 1, 2**63, rng.randrange(2**64)])
    return number - 2**64 * (number >= 2**63), str(number)


def any_bytes(rng):
    data = rng.randbytes(rng.randrange(1, 21))
    return packed(data), data


def any_bits(rng):
    number = rng.randrange(2**64)
    return packed(number.to_bytes(8, "little")), str(number)


def any_text(rng):
    text = rng.choice(["mate", "BOI=", "2023-03-23T07:10:00Z", "1234", "10:13:23Z", "SKU12345"])
    return text, text


@pytest.fixture
def explain(run_explain):
    def run(rule, *messages, expect=0, options=()):
        return run_explain({"rules": [{"table": "shop.t"} | rule]}, messages, *options, expect=expect)

    return run


def insert(**row):
    return debezium_event("shop.t", None, row)


@pytest.mark.parametrize(
    "make", [any_date, any_datetime, any_time, any_decimal, any_unsigned, any_bytes, any_bits, any_text]
)
def test_the_true_key_is_among_those_of_a_schemaless_event(explain, make):
    rng = random.Random(1)
    values = [make(rng) for _ in range(400)]

    result = explain({"keys": ["{n}:{v}"]}, *(insert(n=f"n-{n}", v=sent) for n, (sent, _) in enumerate(values)))

    true = {b"n-%d:" % n + (text if isinstance(text, bytes) else text.encode()) for n, (_, text) in enumerate(values)}
    assert true - set(deleted_bytes(result)) == set()
    assert set(certainly_deleted(result)) <= true


def test_days_of_every_year_are_dates(explain):
    days = [date(1000, 1, 1) + timedelta(number) for number in range(0, 3_287_000, 997)]

    result = explain({"keys": ["{v}"]}, *(insert(v=(day - EPOCH.date()).days) for day in days))

    assert {day.isoformat() for day in days} <= set(deleted(result))


def canal_without_types(table, before, after):
    return canal_event(table, before, after) | {"mysqlType": None}


SHA = bytes(range(1, 31))


@pytest.mark.parametrize(
    ("event", "key", "column", "sent", "true"),
    [
        (debezium_event, "{v}", None, (datetime(2500, 3, 24) - EPOCH).days * 86_400_000, "2500-03-24 00:00:00"),
        (debezium_event, "{v}", None, packed((70000).to_bytes(3, "little")), "70000"),
        (debezium_event, "{v|lower}", None, packed(b"Main_Page"), "main_page"),
        (debezium_event, "{v}", None, 0, "0000-00-00"),
        (debezium_event, "{v}", None, 0, "0000-00-00 00:00:00"),
        (debezium_event, "{v}", "date", 0, "0000-00-00"),
        (debezium_event, "{v}", "date", None, "0000-00-00"),
        (debezium_event, "{v}", "datetime(3)", None, "0000-00-00 00:00:00.000"),
        (debezium_event, "{v|date}", "timestamp", None, "0000-00-00"),
        (debezium_event, "{v}", "datetime(3)", 0, "0000-00-00 00:00:00.000"),
        (debezium_event, "{v}", "timestamp", "1970-01-01T00:00:00Z", "0000-00-00 00:00:00"),
        (debezium_event, "{v}", None, 0, "0000"),
        (maxwell_event, "{v}", None, 0, "0000"),
        (maxwell_event, "{v}", None, 1.5, "1.500"),
        (maxwell_event, "{v|hex}", None, packed(SHA), SHA.hex() + "0000"),
        (maxwell_event, "{v|hex}", None, "", "00" * 16),
        (canal_without_types, "{v}", None, "39.0", "39"),
    ],
)
def test_rare_values_are_among_the_readings(explain, event, key, column, sent, true):
    rule = {"keys": [f"k:{key}"], "columns": {"v": column} if column else None}

    assert f"k:{true}".encode() in deleted_bytes(explain(rule, event("shop.t", None, {"v": sent})))


@pytest.mark.parametrize("event", [debezium_event, maxwell_event, canal_without_types])
def test_the_log_names_a_column_of_unknown_type(explain, event):
    result = explain({"keys": ["k:{id}"]}, event("shop.t", None, {"id": 7_654_321}), options=["-v"])

    assert "shop.t: id has no known type" in result.stderr


def test_a_null_that_a_schema_calls_a_time_may_be_the_zero_date(explain):
    event = debezium_event("shop.t", None, {"v": None}, schema=True)
    event["schema"]["fields"][1]["fields"][0] |= {"type": "int64", "name": "io.debezium.time.Timestamp"}

    keys = deleted(explain({"keys": ["k:{v}"], "null_as": "none"}, event))

    assert {"k:none", "k:0000-00-00 00:00:00", "k:0000-00-00 00:00:00.00"} <= set(keys)


@pytest.mark.parametrize(
    ("value", "has_schema", "notice"),
    [(7, True, "v is a number.*ZEROFILL"), (None, False, "v came as NULL.*zero date")],
)
def test_the_log_names_a_value_that_debezium_leaves_open(explain, value, has_schema, notice):
    event = debezium_event("shop.t", None, {"v": value}, schema=has_schema)

    assert re.search(notice, explain({"keys": ["k:{v}"]}, event, options=["-v"]).stderr)
    assert not re.search(notice, explain({"keys": ["k:{v}"], "columns": {"v": "int"}}, event, options=["-v"]).stderr)


def test_a_schemas_string_may_be_binary_under_a_filter_for_bytes(explain):
    event = debezium_event("shop.t", None, {"a": "01ff10", "b": packed(bytes(range(16)))}, schema=True)

    keys = deleted(explain({"keys": ["a:{a|hex}", "b:{b|uuid}"]}, event))

    assert keys == [f"a:{b'01ff10'.hex()}", "a:01ff10", "b:00010203-0405-0607-0809-0a0b0c0d0e0f"]


def test_a_number_that_is_no_label_is_also_a_position(explain):
    event = {"database": "shop", "table": "t", "type": "INSERT", "data": [{"size": "2"}]}

    assert deleted(explain({"keys": ["{size}"], "columns": {"size": "enum('s','m')"}}, event)) == ["m", "2"]


def test_ordinary_ids_have_one_key(explain):
    ids = [3_123_457, 2**31 - 1, 2**60 + 1, "green-tea", "651aed08-390f-4893-b2f1-36923e7b7400", "ann"]

    result = explain({"keys": ["k:{id}"]}, *(insert(id=id_) for id_ in ids))

    assert result.json_lines() == [{"action": "delete", "key": f"k:{id_}"} for id_ in ids]


def test_explain_marks_the_readings_and_a_type_leaves_one(explain):
    rule = {"keys": ["day:{day}", "slug:{slug|lower}"]}

    result = explain(rule, insert(day=19439, slug="Mate"), options=["-v"])

    marks = [(effect["key"], effect.get("ambiguous")) for effect in result.json_lines()]
    assert marks == [("day:19439", True), ("day:2023-03-23", True), ("slug:mate", None)]
    assert "day has a value that can be decoded in several ways" in result.stderr
    assert "2 of these keys are ambiguous" in explain(rule, insert(day=19439, slug="Mate")).stderr
    typed = explain(rule | {"columns": {"day": "date"}}, insert(day=19439, slug="Mate"))
    assert certainly_deleted(typed) == deleted_bytes(typed) == [b"day:2023-03-23", b"slug:mate"]
    assert typed.stderr == ""


def test_a_filter_narrows_the_readings(explain):
    rule = {"keys": ["d:{at|date:%Y%m}", "u:{id|uuid}", "h:{id|hex}"]}
    uuid = bytes.fromhex("651aed08390f4893b2f136923e7b7400")

    for at in (19439, 1679581805000, 1679581805123456):
        assert deleted(explain(rule, insert(at=at, id=packed(uuid)))) == [
            "d:202303",
            "u:651aed08-390f-4893-b2f1-36923e7b7400",
            f"h:{packed(uuid).encode().hex()}",
            f"h:{uuid.hex()}",
        ]
    lacks_zero = maxwell_event("shop.t", None, {"id": packed(uuid[:15])})
    assert f"h:{uuid.hex()}" in deleted(explain({"keys": ["h:{id|hex}"]}, lacks_zero))


def test_fields_tags_copies_and_old_rows_take_every_combination(explain):
    rule = {"hash_fields": [{"key": "h:{a}", "field": "{b}"}], "tags": ["t:{b}"], "keys": ["k:{a}"], "copies": 2}

    result = explain(rule, debezium_event("shop.t", {"a": 1, "b": 2}, {"a": 1, "b": 3}))

    of_a, of_b = ["1", "1970-01-02"], ["2", "1970-01-03", "3", "1970-01-04"]
    copies = [f"{a}{copy}" for a in of_a for copy in ("", "#0", "#1")]
    assert sorted(deleted(result)) == sorted([*(f"k:{a}" for a in copies), *(f"cachewarden:tag:t:{b}" for b in of_b)])
    fields = [(effect["key"], effect["field"]) for effect in result.json_lines() if "field" in effect]
    assert sorted(fields) == sorted((f"h:{a}", b) for a in copies for b in of_b)


def test_a_reading_that_cannot_be_a_key_is_no_fault_unless_all_are(explain):
    assert explain({"keys": ["k:{v}"], "key_encoding": "java"}, insert(v="////")).stdout
    assert "needs 16 bytes" in explain({"keys": ["k:{v|md5|hex|uuid}"]}, insert(v=1), expect=1).stderr


def test_too_many_combinations_are_a_fault_and_give_the_plain_key(explain):
    result = explain({"keys": ["both:{a}:{b}", "one:{a}"]}, insert(a="BOI=", b="BOM="), expect=1)

    assert b"one:12.50" in deleted_bytes(result)
    assert [key for key in deleted_bytes(result) if key.startswith(b"both")] == [b"both:BOI=:BOM="]
    assert "limit of 1024 possible decodings" in result.stderr
    assert "`columns`" in result.stderr


def test_canals_envelope_is_read_as_each_producer_that_writes_it(explain):
    types = {"id": "varbinary(8)", "state": "enum('0','1')"}
    event = canal_event("shop.t", None, {"id": "01ff", "state": "1"}, types=types)

    result = explain({"keys": ["{id|hex}", "s:{state}"]}, event)

    assert deleted(result) == [b"01ff".hex(), base64.b64decode("01ff").hex(), "01ff", "s:0", "s:1"]


def test_the_service_counts_a_values_readings_as_one_key(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis, rules=[{"table": "shop.t", "keys": ["day:{day}"]}]))
    days = [f"day:{date(1970, 1, 1) + timedelta(number)}" for number in range(19001, 19201)]
    fill(redis.client, [*days, "day:2023-01-01"])

    kafka.produce(shop.changes, *(insert(day=number) for number in range(19001, 19201)))
    shop.wait_done()

    assert present(redis.client, [*days, "day:2023-01-01"]) == ["day:2023-01-01"]
    for name in ("keys_sent", "keys_found", "further_readings"):
        assert worker.metric(f"invalidate_{name}_total", **{"pass": "first"}) == 200, name
    assert worker.metric("invalidate_template_keys_found_total") == 200
    assert worker.metric("invalidate_guessed_types_total", certainty="ambiguous") == 200


def test_a_refresh_loads_only_the_reading_that_its_column_can_hold(kafka, mysql, redis, start_worker):
    mysql.execute("CREATE TABLE sales (day DATE, shop INT, total INT)", "INSERT INTO sales VALUES ('2023-03-23', 7, 5)")
    topic, key = kafka.topic(), "sales:{day}:{shop}"
    config = refresh.config(mysql, redis, key=key, query="SELECT day, shop, total AS value FROM sales")
    config = refresh.with_invalidation(config, kafka, topic, delay="0")
    config["invalidate"]["rules"] = [{"table": "elsewhere.sales", "keys": [key]}]
    worker = start_worker(config)

    kafka.produce(topic, debezium_event("elsewhere.sales", None, {"day": 19439, "shop": 7}))

    worker.wait_metric("refresh_keys_total", 1, result="filled")
    assert redis.client.keys("sales:*") == ["sales:2023-03-23:7"]
    assert [worker.metric("refresh_keys_total", result=result) for result in ("no_row", "failed")] == [0, 0]


def test_a_bloom_filter_takes_every_reading(kafka, mysql, redis, start_worker):
    mysql.execute("CREATE TABLE products (id VARBINARY(8) PRIMARY KEY)")
    table, topic = f"{mysql.name}.products", kafka.topic()
    ours = {"name": "products", "table": table, "column": "id", "topics": [topic], "longest_write": "0"}
    servers = {"kafka": kafka.settings(), "redis": {"url": redis.url}, "mysql": {"url": mysql.url}}
    worker = start_worker(servers | {"bloom": {"filters": [ours]}})
    wait_until(lambda: bloom(redis.client, "check", ["tea"]), "the filter to answer absent")

    kafka.produce(topic, canal_event(table, None, {"id": "746561"}, types={"id": "varbinary"}))

    worker.wait_metric("bloom_values_added_total", 2)
    assert wait_until(lambda: bloom(redis.client, "check", ["tea", "746561", "mate"]), "an answer") == ["mate"]
