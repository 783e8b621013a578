"""One round of hits through the Python package and Django's own backend, for python_client.py.

usage: django_hits.py REDIS_URL CALLS
"""

import json
import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import redis
from django.conf import settings
from django.core.cache import caches

import cachewarden

ROW = {"id": 42, "name": "Green tea", "price": "4.50", "stock": 17}
IDS = range(100)


def no_load(*_: object) -> Any:
    raise AssertionError("a miss")


def main(url: str, calls: int) -> None:
    ours = {"BACKEND": "cachewarden.django.Cache", "LOCATION": url}
    stock = ours | {"BACKEND": "django.core.cache.backends.redis.RedisCache"}
    local = ours | {"CACHEWARDEN": {"local_cache": {"size": 1 << 20, "ttl": 3600, "max_lag": 60}}}
    settings.configure(CACHES={"default": stock, "redis": ours, "local": local})
    client = redis.Redis.from_url(url)
    client.xadd("cachewarden:broadcast", {"n": "anchor"})
    caches["default"].set_many({f"product:{id_}": ROW for id_ in IDS}, 3600)
    cache, keys = cachewarden.Cache(client, serializer=pickle), {id_: f":1:product:{id_}" for id_ in IDS}

    def count(name: str) -> int:
        statistics: Any = client.info("commandstats")
        return int(statistics.get(f"cmdstat_{name}", {}).get("calls", 0))

    polls = count("xrange")
    while count("xrange") < polls + 2:  # the local cache is on
        caches["local"].get("product:42")

    def measure(read: Callable[[], object], expected: object, times: int, commands: int) -> dict[str, float]:
        assert read() == read() == expected
        before, spans = count("get") + count("mget"), []
        for _ in range(times):
            began = time.perf_counter()
            read()
            spans.append(time.perf_counter() - began)
        assert count("get") + count("mget") - before == times * commands, "reads of Redis"
        spans.sort()
        percentiles = {"p50_us": spans[times // 2] * 1e6, "p99_us": spans[times * 99 // 100] * 1e6}
        return {"per_second": times / sum(spans)} | percentiles

    figures = {
        "stock": measure(partial(caches["default"].get, "product:42"), ROW, calls, 1),
        "redis": measure(partial(caches["redis"].get, "product:42"), ROW, calls, 1),
        "local": measure(partial(caches["local"].get, "product:42"), ROW, calls * 10, 0),
        "client": measure(lambda: pickle.loads(client.get(keys[42])), ROW, calls, 1),  # type: ignore[arg-type]
        "fetch": measure(partial(cache.fetch, keys[42], no_load), ROW, calls, 1),
        "many": measure(partial(cache.fetch_many, keys, no_load), dict.fromkeys(IDS, ROW), calls // 10, 1),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
