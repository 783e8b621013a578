"""Cache hits in a Spring application: stock, through the starter, and in Redisson's local cache."""

import json

from bench.results import Runs
from bench.rig import JVM_OPTIONS, Rig, Workload
from stack.paths import ROOT, installed
from stack.process import run
from support.spring import classes

STOCK = "Stock `@Cacheable`"
IN_REDIS = "`@Cacheable`, Redis hit"
LOCAL = "`@Cacheable`, local hit"
FETCH_LOCAL = "`fetch`, local hit"
REDISSON = "Redisson, local hit"
FETCH_ALL = "`fetchAll` of 100 keys"
_NAMES = {
    "stock": STOCK,
    "redis": IN_REDIS,
    "local": LOCAL,
    "fetch_local": FETCH_LOCAL,
    "redisson": REDISSON,
    "fetch_all": FETCH_ALL,
}


def _hits(rig: Rig) -> Runs:
    rig.redis.client.flushall()
    rig.redis.client.xadd("cachewarden:broadcast", {"n": "anchor"})  # as a worker would
    directory = rig.directory / rig.new_name("spring")
    jars = [installed(f"java/{name}", "bench") / "*" for name in ("spring4", "redisson")]
    path = ":".join(map(str, [directory, classes() / "starter", *jars]))
    run(["javac", "-proc:none", "-cp", path, "-d", directory, ROOT / "bench/java/spring/SpringHits.java"])
    numbers = map(str, (rig.redis.port, rig.scaled(20_000), rig.rounds))
    lines = run(["java", *JVM_OPTIONS, "-cp", path, "SpringHits", *numbers]).splitlines()
    rounds = [json.loads(line.removeprefix("figures ")) for line in lines if line.startswith("figures ")]
    return {name: [figures[method] for figures in rounds] for method, name in _NAMES.items()}


WORKLOADS = [Workload("spring", "Cache hit in Spring Boot, one thread", "spring", _hits)]
