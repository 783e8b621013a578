"""The local cache, and the broadcast stream that keeps it right. What all clients share is in ../clients/."""

from stack import wait_until
from support.invalidation import Shop, anchor

STREAM = "cachewarden:broadcast"
LOCAL = {"size": "1MB", "ttl": "1h"}


def warm(app, *products):
    wait_until(lambda: all(app.fetch(product).startswith("ok local") for product in products), "local hits")


def test_it_is_on_only_while_a_worker_broadcasts(application, start_worker, kafka, redis):
    redis.client.set("product:1", "100")
    app = application(local_cache=LOCAL)
    wait_until(lambda: redis.calls("xrevrange") >= 3, "attempts to find the stream")
    assert [app.fetch(), app.fetch()] == ["ok redis 100"] * 2

    worker = start_worker(Shop(kafka).config(redis, broadcast=True))
    warm(app, 1)
    worker.stop()
    assert redis.client.pexpire(STREAM, 1, xx=True)  # it has an expiry; this spares the wait for it
    wait_until(lambda: [app.fetch(), app.fetch()] == ["ok redis 100"] * 2, "the local cache to switch off")


def test_the_librarys_own_writes_reach_every_local_cache(application, shop, redis):
    anchor(redis.client)
    writer, reader = application(local_cache=LOCAL), application(local_cache=LOCAL)
    for price, call in [(110, "write_aside"), (120, "write_through")]:
        warm(writer, 1)
        warm(reader, 1)
        sql = f"UPDATE products SET price = {price} WHERE id = 1; SELECT {price}"
        assert writer.call(call, key="product:1", entries=[{"key": "product:1"}], sql=sql) == "ok"
        assert writer.fetch().endswith(f" {price}")
        reader.wait_fetch(f"ok local {price}")

    shop.set_price(130)
    redis.client.config_set("maxmemory", 1)
    assert writer.call("invalidate", entries=[{"key": "product:1"}]) == "ok"
    reader.wait_fetch("ok bypass 130")
