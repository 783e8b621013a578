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
BLOCK = 200


def no_load(*_: object) -> Any:
    raise AssertionError("a miss")


def figures(spans: list[float]) -> dict[str, float]:
    percentiles = {f"p{rank}_us": spans[len(spans) * rank // 100] * 1e6 for rank in (50, 99)}
    return {"per_second": len(spans) / sum(spans)} | percentiles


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

    # Each contender, its answer, its calls in a block, and its reads of Redis for each call.
    contenders: dict[str, tuple[Callable[[], object], object, int, int]] = {
        "stock": (partial(caches["default"].get, "product:42"), ROW, BLOCK, 1),
        "redis": (partial(caches["redis"].get, "product:42"), ROW, BLOCK, 1),
        "local": (partial(caches["local"].get, "product:42"), ROW, BLOCK * 10, 0),
        "client": (lambda: pickle.loads(client.get(keys[42])), ROW, BLOCK, 1),  # type: ignore[arg-type]
        "fetch": (partial(cache.fetch, keys[42], no_load), ROW, BLOCK, 1),
        "many": (partial(cache.fetch_many, keys, no_load), dict.fromkeys(IDS, ROW), BLOCK // 10, 1),
    }
    spans: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(calls // BLOCK):  # short turns, so that a change in the machine's speed falls on all alike
        for name, (read, expected, times, commands) in contenders.items():
            assert read() == expected
            before = count("get") + count("mget")
            for _ in range(times):
                began = time.perf_counter()
                read()
                spans[name].append(time.perf_counter() - began)
            assert count("get") + count("mget") - before == times * commands, "reads of Redis"
    print(json.dumps({name: figures(sorted(times)) for name, times in spans.items()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
