"""docs/write-recipes.md, run from its own text."""

import json
import os
from datetime import datetime

import pytest

from stack import wait_until
from stack.paths import ROOT
from stack.process import run
from support.binary import BINARY
from support.write_recipes import SECTIONS, Sale, blocks, set_up

LIKES, CART, ORDER, LAST_SEEN, SALE = SECTIONS


@pytest.fixture
def follow(kafka, mysql, start_worker):
    """Sets a recipe up. Returns a function that sends messages and waits for them, and the page's messages."""

    def follow(recipe):
        topic = kafka.topic(partitions=4)
        write_behind = {"topics": [topic], "tables": set_up(mysql, recipe), "start_from": "earliest"}
        worker = start_worker({"kafka": kafka.settings(), "mysql": {"url": mysql.url}, "write_behind": write_behind})

        def send(*messages):
            goal = worker.metric("writes_total") + len(messages)
            worker.run("write", *(json.dumps(json.loads(message)) for message in messages))
            worker.wait_metric("writes_total", goal)

        send.worker, send.topic = worker, topic
        return send, *blocks(recipe, "json")

    return follow


def dead_letters(mysql):
    return mysql.value("SELECT COUNT(*) FROM cachewarden_dead_letters")


def test_a_double_like_or_unlike_counts_once(follow, kafka, mysql):
    send, like, unlike = follow(LIKES)
    mysql.execute("INSERT INTO posts (id) VALUES (1)")
    state = "SELECT likes, (SELECT COUNT(*) FROM likes), (SELECT SUM(user_id = 7) FROM likes) FROM posts"
    send(like, *(like.replace("7", str(user)) for user in range(10, 30)), like)
    assert mysql.query(state) == [(21, 21, 1)]
    send(unlike, unlike)
    assert mysql.query(state) == [(20, 20, 0)]
    send(like, unlike, unlike, like, like)
    assert mysql.query(state) == [(21, 21, 1)]
    assert sorted(kafka.end_offsets(send.topic).values()) == [0, 0, 0, 29]

    assert dead_letters(mysql) == 4
    assert "`cachewarden dead-letters drop --table '*.likes'`" in SECTIONS[LIKES]
    send.worker.run("dead-letters", "drop", "--table", "*.likes")
    assert dead_letters(mysql) == 0


def test_a_cart_stops_at_zero(follow, mysql):
    send, add_two, remove_one = follow(CART)
    send(add_two, add_two, remove_one, remove_one)
    assert (mysql.value("SELECT quantity FROM cart_items"), dead_letters(mysql)) == (1, 0)
    send(*(remove_one.replace("click-2", f"click-{click}") for click in (3, 4, 5)))
    assert (mysql.value("SELECT quantity FROM cart_items"), dead_letters(mysql)) == (0, 2)


def test_an_order_lands_with_all_its_items_or_not_at_all(follow, mysql):
    send, order = follow(ORDER)
    send(order, order, order.replace("981", "982").replace('"quantity": 1', '"quantity": -1'))
    assert mysql.query("SELECT * FROM orders") == [(981, 7)]
    assert mysql.query("SELECT * FROM order_items ORDER BY sku") == [(981, 42, 2), (981, 43, 1)]
    assert dead_letters(mysql) == 1


def test_last_seen_never_goes_back(follow, mysql):
    send, seen = follow(LAST_SEEN)
    mysql.execute("INSERT INTO users (id) VALUES (7)")
    send(seen.replace("18:30", "09:00"), seen)
    send(seen.replace("18:30", "18:29"))
    assert mysql.value("SELECT last_seen FROM users") == datetime(2027, 1, 31, 18, 30)


def test_a_flash_sale_sells_what_there_is(mysql, redis, start_worker):
    worker = start_worker(Sale(mysql, redis, {42: 2}).config)
    load, reserve, mend = blocks(SALE, "sh")
    programs = f'cachewarden() {{ "$BINARY" "$@"; }}; redis-cli() {{ command redis-cli -p {redis.port} "$@"; }}; '
    names = {"BINARY": os.path.abspath(BINARY), "CACHEWARDEN_CONFIG": str(worker.config_path)}

    def shell(text):
        return run(["bash", "-c", programs + text], cwd=ROOT, env={**os.environ, **worker.environment, **names})

    def buy(*orders):
        return [int(shell(reserve.replace("981", str(order)))) for order in orders]

    assert shell(load) == "1 loaded\n"
    assert buy(981, 981, 982, 983) == [1, 1, 0, -1]
    mysql.execute("UPDATE stock SET available = available + 1")
    assert shell(mend) == "stock:{sale}:42 held 0, not 1\n0 right; 1 mended\n"
    assert buy(983, 984) == [0, -1]
    wait_until(lambda: mysql.value("SELECT available FROM stock") == 0, "the last unit to be sold")
    assert mysql.query("SELECT order_id FROM order_items ORDER BY 1") == [(981,), (982,), (983,)]
