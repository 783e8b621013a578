"""Accounts, TLS, databases and the servers that speak Redis."""

import pytest

from stack import Certificates, RedisCluster, RedisSentinel, RedisServer, redis_flavors
from support import wait_until
from support.invalidation import Shop, fill, present, product_keys, wait_gone

LEAST_RIGHTS = ["+unlink", "+hdel", "+scan", "+eval", "+hget", "+hset", "+select", "~cachewarden:*"]


def redis_error(worker):
    def found():
        return next((one.get("last_error") for one in worker.status()["servers"] if one["kind"] == "redis"), None)

    return wait_until(found, "an error from Redis in /status")


@pytest.mark.parametrize("server", redis_flavors())
def test_a_least_privilege_account_where_config_is_blocked(shop, start, start_worker, server):
    redis = start(RedisServer, flavor=server, config=['rename-command CONFIG ""'])
    url = redis.add_user("warden", "p/ss?w@rd#1", *LEAST_RIGHTS, "~product:*").removesuffix("/0") + "/3"
    chosen = redis.connect(db=3)
    for client in (chosen, redis.client):
        fill(client, [*product_keys([1, 2]), "secret"])
    worker = start_worker(shop.config({"url": url}))

    shop.send(["product:1", "secret", "product:2"])
    shop.wait_done()

    assert present(chosen, [*product_keys([1, 2]), "secret"]) == ["secret"]
    assert redis.client.dbsize() == 3
    [letter] = shop.dead_letters(1)
    assert (letter["value"], letter["effect"], letter["offset"]) == (b"secret", "delete", "0")
    assert "NOPERM" in letter["reason"]
    assert worker.metric("invalidate_marker_failures_total") == 0
    assert chosen.keys("cachewarden:marker:*")


def test_a_wrong_password_or_a_missing_right_is_an_outage_not_a_dead_letter(shop, redis, start_worker):
    fill(redis.client, ["product:1"])
    worker = start_worker(shop.config({"url": redis.url_for(user="warden", password="hunter2-secret")}))
    shop.change([1])
    assert "WRONGPASS" in redis_error(worker)
    redis.add_user("warden", "hunter2-secret", "+@all", "-unlink", "~*")
    wait_until(lambda: "NOPERM" in redis_error(worker), "the refusal of UNLINK")
    redis.add_user("warden", "hunter2-secret", "+unlink")
    wait_gone(redis.client, ["product:1"])
    assert worker.metric("invalidate_dead_letters_total") == 0
    assert "hunter2" not in worker.log + worker.get("/status")[1]


def test_a_database_that_does_not_exist_is_not_mistaken_for_the_first(shop, redis, start_worker):
    fill(redis.client, ["product:1"])
    shop.change([1])
    worker = start_worker(shop.config({"url": redis.url.removesuffix("/0") + "/99"}))
    assert "out of range" in redis_error(worker)
    assert redis.client.keys() == ["product:1"]


def test_without_scripts_deletes_go_on_and_the_loss_of_the_marker_is_loud(shop, redis, start_worker):
    fill(redis.client, ["product:1"])
    worker = start_worker(shop.config({"url": redis.add_user("warden", "password", "+unlink", "~*")}))
    shop.change([1])
    wait_gone(redis.client, ["product:1"])
    worker.wait_log("refuses the marker")


@pytest.mark.parametrize("kind", [RedisSentinel, RedisCluster])
def test_tls_and_a_password_on_every_topology(shop, start, start_worker, certificates, kind):
    topology = start(kind, tls=certificates, password="swordfish")
    client = topology.primary.client if kind is RedisSentinel else topology.client
    settings = topology.settings() | {"url": topology.nodes[0].url, "tls": {"ca_file": str(certificates.ca)}}
    if kind is RedisSentinel:
        settings["sentinel"]["password"] = "swordfish"
    keys = product_keys(range(100))
    fill(client, keys)
    start_worker(shop.config(settings))
    shop.change(range(100))
    wait_gone(client, keys)


def test_tls_verifies_the_chain_and_the_name(shop, start, start_worker, certificates, tmp_path):
    other = Certificates(tmp_path / "other", names="DNS:cache.example")
    redis = RedisServer(tmp_path / "redis", tls=other)
    redis.client = redis.connect(decode_responses=True, ssl_check_hostname=False)
    with redis:
        fill(redis.client, ["product:1"])
        shop.change([1])
        for ca, complaint in [(certificates.ca, "not trusted"), (other.ca, "mismatch")]:
            worker = start_worker(shop.config({"url": redis.url, "tls": {"ca_file": str(ca)}}))
            assert complaint in redis_error(worker)
            worker.stop()
        assert redis.client.exists("product:1")

        start_worker(shop.config({"url": redis.url, "tls": {"ca_file": str(other.ca), "server_name": "cache.example"}}))
        wait_gone(redis.client, ["product:1"])
        shop.wait_done()


@pytest.mark.parametrize("server", ["redis", "sentinel"])
def test_a_rotated_password_is_used_at_the_next_connection(kafka, start, start_worker, tmp_path, server):
    topology, shop, file = start(RedisSentinel), Shop(kafka), tmp_path / "password"
    guarded = topology.primary if server == "redis" else topology.sentinels[0]
    url = guarded.add_user("worker", "first-password", "+@all", "~*").replace(":first-password", "")
    file.write_text("first-password")
    sentinel = topology.settings()["sentinel"] | {"user": "worker", "password_file": file}
    worker = start_worker(
        shop.config({"url": url, "password_file": file} if server == "redis" else {"sentinel": sentinel})
    )
    shop.change([1])
    shop.wait_done()

    guarded.add_user("worker", "second-password", "<first-password")
    guarded.client.client_kill_filter(user="worker")
    shop.change([2])
    worker.wait_log("WRONGPASS")
    file.write_text("second-password")

    # Only a Sentinel can name the new primary.
    primary = topology.primary if server == "redis" else topology.fail_over()
    primary.client.set("product:3", "old")
    shop.change([3])
    wait_gone(primary.client, ["product:3"])
    assert "refused the login" in worker.log
    assert "-password" not in worker.log.replace("username-password", "")
