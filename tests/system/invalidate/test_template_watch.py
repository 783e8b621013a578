"""A template that never finds a key is named, and one whose rows are seldom cached is not."""

import pytest

from stack import RedisCluster, wait_until
from support.invalidation import Shop, fill, product_keys


def suspects(worker):
    return [row["template"] for row in worker.status()["invalidate"]["templates"] if "error" in row]


def rules(*keys, **more):
    return [{"table": "shop.products", "keys": list(keys), **more}]


def test_a_mistyped_template_is_named_beside_a_sound_one(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis, rules=rules("product:{id}", "prise:{id}")))
    fill(redis.client, [f"{kind}:{number}" for kind in ("product", "price") for number in range(150)])

    shop.change(range(150))

    worker.wait_log(r'"prise:\{id\}" has never found a key')
    shop.wait_done()
    assert suspects(worker) == ["prise:{id}"]
    assert '! invalidate shop.products: the template "prise:{id}"' in worker.run("status").stdout
    assert worker.metric("invalidate_template_suspect") == 1
    assert worker.metric("invalidate_template_suspect", template="prise:{id}") == 1
    assert worker.metric("invalidate_template_keys_sent_total", template="prise:{id}") == 150
    assert worker.metric("invalidate_template_keys_found_total", template="product:{id}") > 0
    assert worker.metric("invalidate_keys_sent_total", **{"pass": "first"}) == 300
    assert worker.metric("invalidate_keys_found_total", rule="shop.products") == 150

    worker.reload(shop.config(redis, rules=rules("product:{id}", "price:{id}")))
    wait_until(lambda: worker.metric("invalidate_template_suspect") == 0, "the mended template to end the report")
    assert suspects(worker) == []


@pytest.mark.parametrize("topology", ["alone", "cluster"])
def test_rows_that_are_seldom_cached_and_tags_are_not_suspect(kafka, redis, start, start_worker, topology):
    shop = Shop(kafka)
    cache = redis if topology == "alone" else start(RedisCluster, replicas=0)
    both = [*rules("product:{id}", tags=["item:{id}"]), *rules("last:{id}", name="last")]
    worker = start_worker(shop.config(cache, rules=both))
    fill(cache.client, [*product_keys([5000]), "last:7:views"])

    shop.change(range(500))

    worker.wait_log(r'"last:\{id\}" has never found a key')
    shop.wait_done()
    assert suspects(worker) == ["last:{id}"]
    assert worker.log.count("has never found a key") == 1

    cache.client.set("last:1", "old")
    shop.change([1])
    wait_until(lambda: suspects(worker) == [], "a key that is found to end the report")


def test_a_rare_form_in_a_large_cache_is_not_suspect(kafka, redis, start_worker):
    rare = [f"rare:{number}" for number in range(1000, 1100)]
    redis.client.eval("for i = 1, 300000 do redis.call('SET', 'other:' .. i, 1) end", 0)
    fill(redis.client, rare)
    *met_early, _ = redis.client.scan_iter("rare:*", 10000)
    redis.client.delete(*met_early)
    shop = Shop(kafka)
    worker = start_worker(shop.config(redis, rules=rules("rare:{id}")))

    shop.change(range(150))
    shop.wait_done()
    # Searches take turns, so this template's verdict comes after the first one's.
    worker.reload(shop.config(redis, rules=rules("rare:{id}", "typo:{id}")))
    wait_until(lambda: len(worker.status()["invalidate"]["templates"]) == 2, "the second template to be in use")
    shop.change(range(150))

    worker.wait_log(r'"typo:\{id\}" has never found a key')
    assert suspects(worker) == ["typo:{id}"]


def test_proven_templates_share_their_commands_again(kafka, redis, start_worker):
    shop = Shop(kafka)
    worker = start_worker(
        shop.config(redis, rules=rules("a:{id}", "b:{id}", columns={"id": "int"}), second_delete_after=0)
    )
    fill(redis.client, ["a:1", "b:1"])
    for batches in range(1, 11):
        shop.change([1])
        worker.wait_metric("invalidate_keys_sent_total", 2 * batches)

    assert redis.calls("unlink") < 15
