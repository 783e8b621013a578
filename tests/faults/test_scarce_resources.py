"""Too few descriptors or threads, under the kernel's real limits."""

import os
import re
import resource
import secrets
from contextlib import contextmanager
from pathlib import Path

import pytest

from stack import wait_until
from stack.process import run
from stack.sql_client import PASSWORD, USER
from support import BINARY, run_command
from support.binary import write_config
from support.library import DRIVER, Application
from support.shop import DemoShop

COMPLAINTS = {"nofile": "out of file descriptors", "nproc": "raise the limit on processes"}
# The leak check needs descriptors and a thread of its own.
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}


def limited(name, count):
    """Threads are counted for each user, and never for root, so the command gets an identity of its own."""
    identity = ["unshare", "--user"]
    if os.geteuid() == 0:
        file_access = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        identity = ["setpriv", f"--reuid={100_000 + secrets.randbelow(100_000)}", *file_access, "--pdeathsig=keep"]
    return [*(identity if name == "nproc" else []), "prlimit", f"--{name}={count}"]


def run_limited(name, count, *command):
    wrapper, *arguments = limited(name, count)
    return run_command(*arguments, *command, binary=Path(wrapper), env=NO_LEAK_CHECK, expect=None)


@contextmanager
def no_descriptors(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    # Open descriptors stay usable. The limit is not lower still because poll() refuses more of them than that.
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(6, min(set(range(len(taken) + 1)) - taken)), limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(("limit", "counts"), [("nofile", range(8, 400, 9)), ("nproc", range(1, 100, 3))])
def test_under_any_limit_the_worker_works_or_names_the_limit(kafka, redis, mysql, new_worker, limit, counts):
    shop = DemoShop(kafka, redis, mysql)
    redis.client.set("product:42", "old")
    kafka.produce(shop.deletes, "product:42")
    kafka.produce(shop.writes, shop.view())

    def is_done():
        return shop.views() == {"/tea": 1} and not redis.client.exists("product:42")

    for count in counts:
        worker = new_worker(shop.config(), wrapper=limited(limit, count), env=NO_LEAK_CHECK).start(wait=False)
        wait_until(lambda worker=worker: is_done() or COMPLAINTS[limit] in worker.log or not worker.running, "a sign")
        if is_done():
            break
        assert COMPLAINTS[limit] in worker.log, f"with {count}"
        worker.send_signal(9)
        assert worker.wait_exit() in (1, -9), f"with {count}"
    assert is_done() and count > counts[1]


@pytest.mark.parametrize(("limit", "counts"), [("nofile", range(6, 400, 7)), ("nproc", range(1, 100, 3))])
@pytest.mark.parametrize("command", ["check", "delete key", "replay --since 1m", "dead-letters list"])
def test_under_any_limit_a_command_works_or_names_the_limit(kafka, redis, mysql, tmp_path, command, limit, counts):
    config = DemoShop(kafka, redis, mysql).config()
    del config["write_behind"]  # `check` would find that the new identity may not write to the WAL
    path = write_config(tmp_path / "cachewarden.yaml", config)

    for count in counts:
        result = run_limited(limit, count, BINARY, *command.split(), "-c", path)
        if result.returncode == 0:
            break
        assert COMPLAINTS[limit] in result.stdout + result.stderr, (count, result)
    assert result.returncode == 0 and count > counts[0]


def test_the_soft_limit_on_descriptors_is_raised(kafka, redis, mysql, start_worker):
    shop = DemoShop(kafka, redis, mysql)
    worker = start_worker(shop.config(), wrapper=["prlimit", "--nofile=20:1000"])
    shop.assert_both_halves_work()
    assert resource.prlimit(worker.pid, resource.RLIMIT_NOFILE) == (1000, 1000)


def test_a_passing_shortage_is_logged_and_waited_out(kafka, redis, mysql, proxy, start_worker):
    shop = DemoShop(kafka, redis, mysql)
    to_redis, to_mysql = proxy(redis.port), proxy(mysql.port)
    by_name = redis.url_for(port=to_redis.port).replace("127.0.0.1", "localhost")
    links = {"redis": {"url": by_name}, "mysql": {"url": mysql.url_for(port=to_mysql.port)}}
    worker = start_worker(shop.config() | links)
    shop.assert_both_halves_work()
    redis.client.set("product:7", "old")

    with no_descriptors(worker.pid):
        to_redis.drop()
        to_mysql.drop()
        kafka.produce(shop.deletes, "product:7", "{broken")
        kafka.produce(shop.writes, shop.view())
        worker.wait_log("redis at .* is down")
        worker.wait_log("error +out of file descriptors")
        assert redis.client.exists("product:7")

    shop.wait_evicted("product:7")
    shop.wait_views({"/tea": 2})
    kafka.wait_committed("invalidate", shop.deletes)
    worker.wait_log("descriptors are available again")
    assert worker.metric("descriptor_shortages_total") > 0


def test_a_passing_shortage_of_threads_is_waited_out(kafka, redis, mysql, start_worker):
    shop = DemoShop(kafka, redis, mysql)
    config = shop.config()
    config["invalidate"] |= {"change_topics": [kafka.topic()], "rules": [{"table": "shop.tea", "keys": ["tea:{id}"]}]}
    worker = start_worker(config, wrapper=limited("nproc", 1000), env=NO_LEAK_CHECK)
    shop.assert_both_halves_work()

    def allow_threads(count):
        owner = Path(f"/proc/{worker.pid}/status").read_text().partition("Uid:")[2].split()[0]
        run(["setpriv", f"--reuid={owner}", "prlimit", f"--pid={worker.pid}", f"--nproc={count}:"])

    allow_threads(1)
    worker.reload()
    worker.wait_log("reload refused.*out of threads")
    kafka.produce(shop.deletes, "{broken")
    worker.wait_log("cannot open a Kafka client.*out of threads")
    kafka.produce(shop.writes, shop.view())
    allow_threads(1000)

    shop.wait_views({"/tea": 2})
    kafka.wait_committed("invalidate", shop.deletes)
    assert worker.metric("thread_shortages_total") > 0


@pytest.mark.parametrize(("limit", "counts"), [("nofile", range(5, 80, 2)), ("nproc", range(1, 30))])
def test_under_any_limit_the_library_opens_or_names_the_limit(kafka, redis, mysql, tmp_path, limit, counts):
    settings = {"redis": {"url": redis.url}, "kafka": kafka.settings(), "delete_topic": "unused"}
    settings["local_cache"] = {"size": "1MB"}
    driver = [DRIVER, write_config(tmp_path / "client.yaml", settings), mysql.port, USER, PASSWORD, mysql.name]

    for count in counts:
        result = run_limited(limit, count, *driver)
        if result.returncode == 0:
            break
        assert result.returncode == 2 and re.fullmatch(f".*{COMPLAINTS[limit]}.*\n", result.stderr), (count, result)
    assert result.returncode == 0 and count > counts[1]


def test_the_library_outlives_a_host_that_has_no_descriptors_left(redis, mysql, tmp_path):
    entries = [{"key": "product:1"}]
    redis.client.set("product:1", "old")
    with Application(tmp_path / "application", mysql, {"redis": {"url": redis.url}}) as application:
        assert application.call("invalidate", entries=[]) == "ok"
        with no_descriptors(application._process.pid):
            assert "out of file descriptors" in application.call("invalidate", entries=entries)
        wait_until(lambda: application.call("invalidate", entries=entries) == "ok", "the library to recover")
    assert not redis.client.exists("product:1")
