"""`cachewarden write`: what it refuses at once, where it sends, and what `--wait` says when things go wrong."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stack import free_port, wait_until
from stack.paths import ROOT

TABLES = [
    {"table": "stock"},
    {"table": "posts", "writable_columns": ["views", "Été"]},
    {"table": "profiles", "version_column": "version"},
    {"table": "pages", "key_columns": ["path", "day"]},
]


def message(op, table, key, **members):
    return {"op": op, "table": table, "key": key, **members}


def sale(sku=1, **members):
    return json.dumps(message("update", "stock", {"sku": sku}, add={"sold": 1}, **members))


def configure(database, **sections):
    database.execute("CREATE TABLE stock (sku INT PRIMARY KEY, sold INT NOT NULL)", "INSERT INTO stock VALUES (1, 0)")
    sources = sections.pop("sources", {"streams": ["writes"]})
    return {"mysql": {"url": database.url_for()}, "write_behind": {"tables": TABLES[:1], **sources}, **sections}


def sold(database):
    return database.value("SELECT sold FROM stock WHERE sku = 1")


def test_what_the_configuration_rules_out_is_not_sent(cachewarden, redis):
    row = {"id": 7}
    allowed = [
        message("update", "posts", row, add={"VIEWS": 1}, set={"id": 7, "éTÉ": 1}),
        message("delete", "profiles", row),
        message("delete", "shop.profiles", row, set={"Version": 3}),
        message("upsert", "pages", {"day": 1, "PATH": "/"}),
    ]
    refused = [
        (message("delete", "prices", row), "shop.prices is not in write_behind.tables"),
        (message("delete", "other.stock", row), "other.stock is not in write_behind.tables"),
        (message("update", "posts", row, set={"title": ""}), "column title is not in the writable_columns of posts"),
        (message("delete", "posts", row), "deletes from posts are refused"),
        (message("update", "profiles", row, set={"version": 1}, add={"n": 1}), '"add" is refused'),
        (message("upsert", "profiles", row, set={"name": "Ada"}), '"set" must give version'),
        (message("upsert", "profiles", row, set={"version": None}), '"set" must give version'),
        (message("delete", "stock", row, set={"sold": 1}), 'a delete may "set" only'),
        (message("upsert", "pages", {"path": "/"}), '"key" must have exactly the key columns of pages: path, day'),
        ({"writes": [allowed[0], message("delete", "posts", row)]}, "write 2 of 2, to shop.posts: deletes"),
        (allowed[0] | {"receipt": "0" * 31 + "1"}, '"receipt" must be a string of 32 random hex digits'),
        (allowed[0] | {"receipt": "g" * 32}, '"receipt" must be'),
        ({"writes": [allowed[0] | {"receipt": "a" * 32}]}, 'a group has one "receipt"'),
    ]
    config = {
        "mysql": {"url": f"mysql://shop@127.0.0.1:{free_port()}/shop"},
        "redis": {"url": redis.url},
        "write_behind": {"tables": TABLES, "streams": ["writes"], "wal_dir": "wal"},
    }
    lines = [json.dumps(each) for each in [*(each for each, _ in refused), *allowed]]
    errors = cachewarden("write", config=config, stdin="\n".join(lines), expect=1).stderr
    for number, (_, reason) in enumerate(refused, 1):
        assert f"stdin:{number}: {reason}" in errors
    assert [json.loads(fields["write"]) for _, fields in redis.client.xrange("writes")] == allowed

    assert "nothing was sent" in cachewarden("write", "--wait", sale(), config=config, expect=1).stderr
    for options in (["--key="], ["--timeout=1s"], ["--wait", "--timeout=soon"], ["--topic=a", "--stream=b"]):
        cachewarden("write", *options, sale(), config=config, expect=2)
    cachewarden("write", "--stream", "other", lines[0], config=config)
    assert (redis.client.xlen("writes"), redis.client.xlen("other")) == (len(allowed), 1)
    redis.client.set("text", 1)
    assert "WRONGTYPE" in cachewarden("write", "--stream", "text", stdin=sale(), config=config, expect=1).stderr


def test_waiting_names_each_refused_line_among_many(sql, redis, start_worker):
    worker = start_worker(configure(sql, redis={"url": redis.url}))
    worker.run("write", "--wait", sale(2), expect=1)
    lines = [sale(2) if number % 1000 == 0 else sale() for number in range(1, 5001)]
    errors = worker.run("write", "--wait", "--timeout=90s", stdin="\n".join(["{}", *lines]), expect=1).stderr
    assert sold(sql) == 4995
    assert [line.partition("stdin:")[2] for line in errors.splitlines() if "no row" in line] == [
        f"{number + 1}: there is no row with that key to update" for number in range(1000, 5001, 1000)
    ]
    for receipt in ("a" * 32, None):
        assert 'leave out "receipt"' in worker.run("write", "--wait", sale(receipt=receipt), expect=1).stderr


SLOW_LOSSES = [
    pytest.param(loss, marks=pytest.mark.soak, id=f"test_torture_{loss}")
    for loss in ("checkpoint set", "letter dropped")
]


@pytest.mark.parametrize("loss", ["entry lost", *SLOW_LOSSES])
def test_a_write_that_the_checkpoint_passed_has_not_landed(mysql, redis, start_worker, proxy, cachewarden, loss):
    config = configure(mysql, redis={"url": redis.url})
    worker = start_worker(config)
    worker.run("write", "--wait", sale())
    worker.stop()
    link = proxy(mysql.port)
    senders = worker.config | {"mysql": {"url": mysql.url_for(port=link.port)}}
    with ThreadPoolExecutor() as threads:
        write = sale(2 if loss == "letter dropped" else 1)
        waiting = threads.submit(cachewarden, "write", "--wait", "--timeout=2s", write, config=senders, expect=3)
        wait_until(lambda: redis.client.xlen("writes") == 2, "the write")
        link.cut()
        entry, _ = redis.client.xrange("writes")[1]
        if loss == "checkpoint set":
            worker.run("checkpoint", "set", "stream:writes", entry, "--unchecked")
        elif loss == "entry lost":
            redis.client.xdel("writes", entry)
        worker.start()
        worker.run("write", "--wait", sale())
        worker.run("dead-letters", "drop", "--all")
        link.restore()
        assert "the outcome of 1 of 1 message(s) is unknown" in waiting.result().stderr
        assert "`cachewarden status`" in waiting.result().stderr
    assert sold(mysql) == 2


def test_a_retried_letter_has_landed_and_a_receipt_may_come_twice(mysql, redis, start_worker):
    worker = start_worker(configure(mysql, redis={"url": redis.url}))
    receipts = "SELECT LOWER(HEX(digest)) FROM cachewarden_ids WHERE digest > 0x01 ORDER BY digest"
    worker.run("write", sale(receipt="A" * 32), sale(receipt="a" * 32), sale(2, receipt="b" * 32))
    worker.wait_metric("writes_total", 1, outcome="dead_letter")
    worker.run("dead-letters", "retry", "--all", expect=1)
    assert (sold(mysql), mysql.query(receipts)) == (2, [("a" * 32,)])
    mysql.execute("INSERT INTO stock VALUES (2, 0)")
    worker.run("dead-letters", "retry", "--all")
    assert mysql.query(receipts) == [("a" * 32,), ("b" * 32,)]


def test_waiting_outlasts_a_broken_link_to_mysql(mysql, kafka, start_worker, proxy, cachewarden):
    topic, link = kafka.topic(), proxy(mysql.port)
    worker = start_worker(configure(mysql, kafka=kafka.settings(), sources={"topics": [topic]}))
    unlisted = json.dumps(message("delete", "prices", {"id": 1}))
    assert "is not in write_behind.tables" in worker.run("write", unlisted, expect=1).stderr
    senders = worker.config | {"mysql": {"url": mysql.url_for(port=link.port)}}
    with ThreadPoolExecutor() as threads, mysql.connect() as locker:
        locker.begin()
        locker.cursor().execute("SELECT * FROM stock FOR UPDATE")
        waiting = threads.submit(cachewarden, "write", "--wait", "--timeout=90s", sale(), config=senders)
        kafka.consume(topic, 1)
        link.cut()
        locker.rollback()
        wait_until(lambda: sold(mysql) == 1, "the write")
        assert not waiting.done()
        link.restore()
        waiting.result()


@pytest.mark.soak
def test_torture_waiting_on_a_topic_that_was_made_again(mysql, kafka, start_worker):
    topic = kafka.topic()
    worker = start_worker(configure(mysql, kafka=kafka.settings(), sources={"topics": [topic]}))
    worker.run("write", "--wait", "--timeout=90s", *[sale()] * 10)
    worker.stop()
    kafka.delete_topic(topic)
    kafka.create_topic(topic)
    worker.run("write", "--wait", "--timeout=1s", sale(), expect=3)
    assert sold(mysql) == 10
    worker.start()
    worker.run("write", "--wait", "--timeout=90s", sale())
    assert sold(mysql) == 12


@pytest.mark.soak
def test_torture_waiting_reads_no_old_letters_or_receipts(sql, redis, start_worker):
    worker = start_worker(configure(sql, redis={"url": redis.url}))
    worker.run("write", "--wait", "--timeout=5m", stdin="\n".join([sale(), sale(2)] * 50_000), expect=1, timeout=400)
    assert sold(sql) == 50_000
    statement = (ROOT / "client/scripts/receipts.sql").read_text().replace("{prefix}", "a" * 24)
    last_letter = dict(sql.query(statement.replace("{last_letter}", str(2**63 - 1))))["last_letter"]
    worker.run("write", "--wait", sale(2), expect=1)

    def rows_read():
        return sum(int(count) for _, count in sql.query("SHOW SESSION STATUS LIKE 'Handler_read%'"))

    before = rows_read()
    sql.query(statement.replace("{last_letter}", last_letter))
    assert rows_read() - before < 1000
