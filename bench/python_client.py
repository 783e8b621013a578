"""Cache hits in Python: the Django backend beside Django's own, and the package beside redis-py."""

import json
import sys

from bench.results import Runs
from bench.rig import Rig, Workload
from stack.paths import ROOT
from stack.process import run

CONTENDERS = {
    "stock": "Django's `RedisCache`",
    "redis": "Django `get`, hit in Redis",
    "local": "Django `get`, local hit",
    "client": "redis-py's `GET`",
    "fetch": "Python `fetch`, hit in Redis",
    "many": "`fetch_many` of 100 keys, in one `MGET`",
}


def _hits(rig: Rig) -> Runs:
    rig.redis.client.flushall()
    command = ["env", f"PYTHONPATH={ROOT / 'client/python/src'}", sys.executable, "-P", f"{ROOT}/bench/django_hits.py"]
    rounds = [json.loads(run([*command, rig.redis.url, str(rig.scaled(10_000))])) for _ in range(rig.rounds)]
    return {title: [figures[name] for figures in rounds] for name, title in CONTENDERS.items()}


WORKLOADS = [Workload("python", "Cache hit in Python, one thread", "python", _hits)]
