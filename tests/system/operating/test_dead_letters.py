"""`dead-letters list`, `retry` and `drop`, for both halves."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import RedisCluster, wait_until
from support import debezium_event
from support.invalidation import Shop, fill, present
from support.write_oracle import BatchWriter, dead_letter_reasons, encode, plant_dead_letters, write


@pytest.fixture
def letters(cachewarden, mysql):
    """letters("retry", ...) runs that command on a database with the table `t`, and returns its JSON lines."""
    mysql.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (1, 0)")
    config = BatchWriter(cachewarden, mysql, ["t"]).config
    return lambda *arguments, expect=0: cachewarden("dead-letters", *arguments, config=config, expect=expect)


def results(output):
    return [(line["id"], line.get("result")) for line in output.json_lines()]


STEP = write("update", "t", {"id": 1}, add={"n": 1})


def test_list_filters_and_never_prints_control_codes(mysql, letters):
    plant_dead_letters(mysql, [STEP, b"\x1b[2J\xff", STEP])
    mysql.execute(
        "UPDATE cachewarden_dead_letters SET failed_at = UTC_TIMESTAMP() - INTERVAL 2 HOUR",
        "UPDATE cachewarden_dead_letters SET failed_at = UTC_TIMESTAMP(), table_name = 'shop.t', reason = 'No Row',"
        " source = 'stream:writes' WHERE id = 3",
    )

    def ids(*arguments):
        return [int(line["id"]) for line in letters("list", "--json", *arguments).json_lines()]

    first, second, _ = letters("list", "--json").json_lines()
    assert (first["message"], first["source"], first["position"]) == (encode(STEP), "kafka:planted:0", "0")
    assert base64.b64decode(second["message_base64"]) == b"\x1b[2J\xff"
    assert r"message: \x1b[2J\xff" in letters("list").stdout
    assert ids("--table", "t") == ids("--table", "shop.*") == ids("--reason", "no row") == ids("--since", "1h") == [3]
    assert ids("--source", "planted") == ids("--before", "1h") == ids("--limit", "2") == ids("2", "1") == [1, 2]
    assert ids("--source", "writes") == [3]
    assert "found no dead letter 9" in letters("list", "9", expect=1).stderr
    for wrong in [["first"], ["--half", "both"], ["--half", "invalidate"], ["--since", "soon"], ["--reason", ""]]:
        letters("drop", *wrong, expect=2)
    assert ids() == [1, 2, 3]


@pytest.mark.parametrize("command", ["drop", "retry"])
def test_an_empty_choice_takes_no_letter(mysql, letters, command):
    plant_dead_letters(mysql, [STEP, STEP])

    assert "--all" in letters(command, expect=2).stderr
    for empty in ["", " "]:
        letters(command, empty, expect=2)
        for option in ["--half", "--source", "--table", "--reason", "--since", "--before", "--limit"]:
            letters(command, option, empty, expect=2)
    letters(command, "--limit", "0", expect=2)
    letters(command, "--all", "1", expect=2)
    letters(command, "--before", "1970-01-01T00:00:00Z")
    assert len(dead_letter_reasons(mysql)) == 2

    letters(command, "--all")
    assert dead_letter_reasons(mysql) == {}
    assert mysql.value("SELECT n FROM t") == (2 if command == "retry" else 0)


def test_a_retry_that_could_overwrite_needs_force_and_a_dry_run_changes_nothing(mysql, letters):
    overwrite, missing = write("update", "t", {"id": 1}, set={"n": 50}), write("update", "t", {"id": 2}, add={"n": 1})
    plant_dead_letters(mysql, [STEP, overwrite, missing, write("delete", "t", {"id": 1})])

    foreseen = letters("retry", "--json", "--dry-run")
    assert [fate for _, fate in results(foreseen)] == ["would retry", "needs --force", "would fail", "needs --force"]
    assert results(letters("drop", "--json", "--dry-run", "4")) == [("4", "would drop")]
    assert mysql.value("SELECT n FROM t") == 0 and list(dead_letter_reasons(mysql).values()) == ["planted"] * 4

    assert "add --force" in letters("retry", "--all", expect=1).stderr
    assert mysql.value("SELECT n FROM t") == 1
    assert dead_letter_reasons(mysql) == {1: "planted", 2: "there is no row with that key to update", 3: "planted"}

    letters("retry", "--force", "2")
    assert encode(missing) in letters("drop", "--all").stdout
    assert mysql.query("SELECT * FROM t") == [(1, 50)] and dead_letter_reasons(mysql) == {}


def test_retries_side_by_side_apply_each_letter_once(mysql, cachewarden, letters, tmp_path):
    plant_dead_letters(mysql, [STEP] * 600 + [STEP | {"id": "resent"}] * 2)

    def retry(_):
        return cachewarden("dead-letters", "retry", "--all", "--batch-size", 5, "-c", tmp_path / "cachewarden.yaml")

    with ThreadPoolExecutor() as pool:
        list(pool.map(retry, range(3)))

    assert mysql.value("SELECT n FROM t") == 601


def test_list_shows_a_rows_values_and_not_its_schema(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis))
    row = {"name": "Darjeeling"} | {f"column_{number}": number for number in range(40)}
    event = debezium_event("shop.products", after=row, schema=True)
    kafka.produce(shop.changes, event)
    shop.dead_letters(1)

    listing = worker.run("dead-letters", "list").stdout

    assert "Darjeeling" in listing and "int64" not in listing
    assert json.loads(worker.run("dead-letters", "list", "--json").json()["message"]) == event


def test_invalidations_are_listed_retried_and_dropped(kafka, redis, start_worker):
    changes, messages = kafka.topic(partitions=1), kafka.topic(partitions=1)
    rule = {"table": "shop.products", "keys": ["product:{sku}"]}
    invalidate = {"change_topics": [changes], "message_topics": [messages], "rules": [rule]}
    config = {"kafka": kafka.settings(), "redis": {"url": redis.url}, "invalidate": invalidate}
    worker = start_worker(config)
    assert worker.run("dead-letters", "list").stdout == ""
    redis.client.mset({"product:7": "old", "search:tea": "old", "other": "kept"})
    for count, (topic, value) in enumerate(
        [
            (changes, b"\xffunreadable"),
            (changes, debezium_event("shop.products", before={"id": 7}, after={"id": 7})),
            (changes, "{cut"),
            (messages, json.dumps({"prefixes": ["search:"]})),
        ],
        start=1,
    ):
        kafka.produce(topic, value)
        kafka.consume(f"{kafka.group}.dead-letters", count)

    def letters(*arguments, expect=0):
        return results(worker.run("dead-letters", *arguments, "--json", expect=expect))

    second = worker.run("dead-letters", "list", "--json").json_lines()[1]
    assert (second["source"], second["position"]) == (f"kafka:{changes}:0", "1") and "sku" in second["reason"]
    assert [fate for _, fate in letters("retry", "--all", expect=1)] == ["failed"] * 4

    rule["keys"], invalidate["allowed_prefixes"] = ["product:{id}"], ["search:"]
    worker.configure(config)
    worker.restart()
    assert letters("retry", "--dry-run", "0:1") == [("0:1", "would retry")]
    assert redis.client.exists("product:7")
    assert letters("retry", "--all", expect=1) == [
        ("0:0", "failed"),
        ("0:1", "retried"),
        ("0:2", "failed"),
        ("0:3", "retried"),
    ]
    wait_until(lambda: not redis.client.exists("product:7", "search:tea"), "both keys to go")
    assert redis.client.exists("other") and len(kafka.consume(changes, 3)) == 3

    assert letters("drop", "0:2") == [("0:2", "dropped")]
    assert letters("list") == [("0:0", None)]
    letters("drop", "--all")
    assert letters("list") == []


def test_a_retry_deletes_refused_keys_and_sweeps_but_spares_write_streams(kafka, redis, mysql, start_worker):
    changes = kafka.topic(partitions=1)
    url = redis.url.replace("//", "//narrow:narrow-secret@")
    redis.client.execute_command("ACL", "SETUSER", "narrow", "on", ">narrow-secret", "+@all", "~cachewarden*", "~k:s*")
    rule = {"table": "shop.products", "keys": ["k:{sku}"]}
    config = {"kafka": kafka.settings(), "redis": {"url": url}, "mysql": {"url": mysql.url}}
    config["invalidate"] = {"change_topics": [changes], "rules": [rule]}
    config["write_behind"] = {"streams": ["k:stream"], "tables": [{"table": "t"}]}
    redis.client.mset({"k:1": "old", "k:2": "old", "other": "kept"})
    redis.client.xadd("k:stream", {"write": "{}"})
    worker = start_worker(config)
    kafka.produce(
        changes, *(debezium_event("shop.products", before={"sku": sku}, after=None) for sku in ("1", "stream"))
    )
    kafka.consume(f"{kafka.group}.dead-letters", 2)
    config["redis"]["url"] = redis.url
    worker.configure(config)

    told = worker.run("dead-letters", "retry", "--half", "invalidate", "--json", expect=1).json_lines()

    assert {line["position"]: line["result"] for line in told} == {"0": "retried", "1": "failed"}
    assert sorted(redis.client.keys("k:*")) == ["k:2", "k:stream"]

    truncate = {"op": "t", "source": {"db": "shop", "table": "products"}, "before": None, "after": None}
    headers = {"cachewarden-format": "1", "cachewarden-topic": changes}
    kafka.produce(f"{kafka.group}.dead-letters", json.dumps(truncate), headers=headers)
    worker.run("dead-letters", "retry", "--source", changes, expect=None)
    assert redis.client.keys("k:*") == ["k:stream"] and redis.client.exists("other")


def plant_invalidations(kafka, topic, *values, effect=None):
    headers = {"cachewarden-format": "1", "cachewarden-topic": topic} | (
        {"cachewarden-effect": effect} if effect else {}
    )
    kafka.create_topic(f"{kafka.group}.dead-letters", partitions=1)
    kafka.produce(f"{kafka.group}.dead-letters", *values, headers=headers)


def test_a_retry_deletes_twice_and_tells_local_caches(kafka, redis, cachewarden):
    shop = Shop(kafka)
    plant_invalidations(kafka, shop.changes, debezium_event("shop.products", {"id": 7}, {"id": 7}))
    fill(redis.client, ["product:7"])

    with redis.client.monitor() as monitor:
        cachewarden("dead-letters", "retry", "0:0", config=shop.config(redis, broadcast=True))
        redis.client.echo("end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))

    about_the_key = [command.split()[0] for command in commands if "product:7" in command]
    assert [name for name in about_the_key if name != "HDEL"] == ["UNLINK", "XADD"] * 2
    assert not redis.client.exists("product:7") and redis.client.pttl("cachewarden:broadcast") > 0


def test_a_retry_keeps_each_letter_whose_key_is_refused_again(kafka, redis, cachewarden):
    shop = Shop(kafka)
    keys = ["locked:1", "product:1", "locked:1", "cachewarden:marker:other"]
    plant_invalidations(kafka, shop.changes, *keys, effect="delete")
    fill(redis.client, keys)
    config = shop.config({"url": redis.add_user("narrow", "narrow-secret", "+@all", "~cachewarden:*", "~product:*")})

    told = cachewarden("dead-letters", "retry", "--half", "invalidate", "--json", config=config, expect=1)

    assert [fate for _, fate in results(told)] == ["failed", "retried", "failed", "failed"]
    assert present(redis.client, keys) == ["locked:1", "locked:1", "cachewarden:marker:other"]
    assert len(cachewarden("dead-letters", "list", "--json", config=config).json_lines()) == 3


def test_a_retried_sweep_follows_a_migration(kafka, start, cachewarden):
    shop, cluster = Shop(kafka), start(RedisCluster, shards=2)
    plant_invalidations(kafka, shop.changes, debezium_event("shop.products", {"id": 1}) | {"op": "t", "before": None})
    rules = [{"table": "shop.products", "keys": ["product:{{a}}:{id}"]}]
    config = shop.config(cluster, rules=rules, sweep_keys_per_second=100, second_delete_after=0)
    source = cluster.owner("{a}")
    target = next(node for node in cluster.primaries if node is not source)
    fill(source.client, [f"product:{{a}}:{number}" for number in range(300)])

    with ThreadPoolExecutor() as pool:
        retry = pool.submit(cachewarden, "dead-letters", "retry", "0:0", config=config)
        wait_until(lambda: target.calls("scan") > 0, "the empty node's scan")
        cluster.move_slot(cluster.slot("{a}"), target)
        retry.result()

    assert [node.client.keys("product:*") for node in cluster.primaries] == [[], []]
