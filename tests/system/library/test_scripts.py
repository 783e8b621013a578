"""The protocol of get.lua, fill.lua, release.lua, watch.lua and tag.lua, as docs/scripts.md states it."""

import random
from collections import Counter
from functools import partial

import pytest
from redis import ResponseError

from stack import RedisServer, redis_flavors, wait_until
from stack.paths import ROOT
from support.upkeep import SCRIPTS

MINUTE = 60_000
TABLE = "cachewarden:leases"


class Scripts:
    def __init__(self, server, *table):
        self.redis = server.raw
        self.table = table

    def __getattr__(self, name):
        script = self.redis.register_script((ROOT / f"client/scripts/{name}.lua").read_text())
        return lambda key, *arguments, client=None: script([key, *self.table], arguments, client)

    def store(self, key, *fill_arguments):
        assert self.get(key, "filler", MINUTE) == [b"load"]
        assert self.fill(key, "filler", *fill_arguments) == 1


@pytest.fixture(scope="module", params=redis_flavors())
def server(request):
    with RedisServer(flavor=request.param) as server:
        yield server


@pytest.fixture
def scripts(server):
    server.client.flushall()
    server.client.config_set("maxmemory", 0)
    return Scripts(server)


@pytest.fixture
def apart(scripts, server):
    """The scripts with a lease table."""
    return Scripts(server, TABLE)


@pytest.mark.parametrize("form", ["scripts", "apart"])
@pytest.mark.parametrize("value", [b"tea", b"", b"\0\xff\r\n", b"wait", b"x" * 1_000_000], ids=len)
def test_one_caller_loads_and_all_then_hit(request, server, form, value):
    scripts = request.getfixturevalue(form)
    assert scripts.get("k", "a", MINUTE) == [b"load"]
    assert scripts.get("k", "a", MINUTE) == [b"load"]
    assert scripts.get("k", "b", MINUTE) == [b"wait"]
    assert scripts.fill("k", "b", "intruder", MINUTE) == 0
    assert scripts.fill("k", "a", value, MINUTE) == 1
    assert scripts.fill("k", "a", "again", MINUTE) == 0
    assert scripts.get("k", "b", MINUTE) == [b"hit", value]
    assert scripts.redis.get("k") == value


def test_a_delete_revokes_the_lease(scripts):
    scripts.get("k", "slow", MINUTE)
    scripts.redis.unlink("k")
    assert scripts.fill("k", "slow", "old", MINUTE) == 0
    assert scripts.get("k", "next", MINUTE) == [b"load"]
    assert scripts.fill("k", "slow", "old", MINUTE) == 0
    assert scripts.release("k", "slow") == 0
    assert scripts.fill("k", "next", "new", MINUTE) == 1


def test_a_lease_ends_by_time_or_release(scripts):
    scripts.get("k", "dead", 20)
    wait_until(lambda: scripts.get("k", "b", MINUTE) == [b"load"], "the lease to end")
    assert scripts.fill("k", "dead", "old", MINUTE) == 0
    assert scripts.release("k", "b") == 1
    assert not scripts.redis.exists("k")


def test_a_lease_ends_even_if_other_code_renews_its_key(scripts):
    get = scripts.get
    with scripts.redis.pipeline() as at_once:
        get("k", "dead", 50, client=at_once)
        at_once.persist("k").execute()
    wait_until(lambda: get("k", "b", MINUTE) == [b"load"], "the lease to end")
    assert 0 < scripts.redis.pttl("k") <= MINUTE


def test_absent_rows_and_no_expiry(scripts):
    scripts.store("gone", "", MINUTE, "absent")
    assert scripts.get("gone", "a", MINUTE) == [b"null"]
    assert 0 < scripts.redis.pttl("gone") <= MINUTE * 1.1
    scripts.store("kept", "v", "forever")
    assert scripts.redis.pttl("kept") == -1


@pytest.mark.parametrize("stale", [MINUTE, "forever"])
def test_logical_expiry_serves_the_old_value_while_one_rebuilds(scripts, stale):
    scripts.store("k", "old", 20, "stale", stale)
    assert (scripts.redis.pttl("k") == -1) == (stale == "forever")
    wait_until(lambda: scripts.get("k", "dead", 20) == [b"load", b"old"], "the logical expiry")
    wait_until(lambda: scripts.get("k", "a", MINUTE) == [b"load", b"old"], "the lease to end")
    assert scripts.get("k", "b", MINUTE) == [b"stale", b"old"]
    assert scripts.fill("k", "dead", "late", MINUTE) == 0
    assert scripts.release("k", "a") == 1
    assert scripts.get("k", "b", MINUTE) == [b"load", b"old"]
    assert scripts.fill("k", "b", "new", MINUTE, "stale", stale) == 1
    assert scripts.get("k", "c", MINUTE) == [b"hit", b"new"]
    scripts.redis.unlink("k")
    assert scripts.get("k", "c", MINUTE) == [b"load"]


def test_a_refresh_keeps_the_entry_in_service(scripts):
    scripts.redis.set("k", "old", px=MINUTE)
    assert scripts.get("k", "a", 10 * MINUTE, "refresh") == [b"load", b"old"]
    assert scripts.get("k", "b", MINUTE, "refresh") == [b"wait"]
    assert scripts.get("k", "b", MINUTE) == [b"hit", b"old"]
    assert scripts.release("k", "a") == 1
    assert scripts.redis.get("k") == b"old"
    assert 0 < scripts.redis.pttl("k") <= MINUTE

    scripts.get("k", "c", MINUTE, "refresh")
    assert scripts.fill("k", "c", "", MINUTE, "absent") == 1
    assert scripts.get("k", "d", MINUTE, "refresh") == [b"load"]
    assert scripts.get("k", "e", MINUTE) == [b"null"]
    assert scripts.fill("k", "d", "back", MINUTE, "stale", MINUTE) == 1
    assert scripts.get("k", "e", MINUTE) == [b"hit", b"back"]


def test_ttls_spread_evenly_over_a_tenth(scripts):
    ttl, count = 10**12, 2000
    get, fill = scripts.get, scripts.fill
    with scripts.redis.pipeline(transaction=False) as pipeline:
        for key in range(count):
            get(key, "same", MINUTE, client=pipeline)
            fill(key, "same", "v", ttl, client=pipeline)
            pipeline.pttl(key)
        extras = [(left - ttl) / ttl for left in pipeline.execute()[2::3]]
    assert min(extras) > -1e-6 and max(extras) <= 0.1
    for percent in range(10):
        assert count / 20 < sum(int(extra * 100) == percent for extra in extras) < count / 6


def test_plain_commands_work_beside_the_scripts(scripts):
    scripts.get("k", "a", MINUTE)
    assert scripts.redis.mget("k") == [None]
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        scripts.redis.get("k")
    scripts.redis.set("k", "plain")
    assert scripts.fill("k", "a", "late", MINUTE) == 0
    assert scripts.get("k", "b", MINUTE) == [b"hit", b"plain"]


def test_keys_of_other_types_are_left_alone(scripts):
    scripts.redis.hset("cart", mapping={"lease": "a", "value": "mine"})
    scripts.redis.rpush("queue", "job")
    for key in ("cart", "queue"):
        before = scripts.redis.dump(key)
        with pytest.raises(ResponseError, match="WRONGTYPE"):
            scripts.get(key, "a", MINUTE, "refresh")
        assert scripts.fill(key, "a", "v", MINUTE) == scripts.release(key, "a") == 0
        assert scripts.redis.dump(key) == before


def test_a_full_redis_still_serves_and_releases(scripts):
    scripts.store("k", "v", MINUTE, "stale", MINUTE)
    scripts.get("leased", "a", MINUTE)
    scripts.redis.config_set("maxmemory", 1)
    assert scripts.get("k", "a", MINUTE) == [b"hit", b"v"]
    with pytest.raises(ResponseError, match="maxmemory"):
        scripts.fill("leased", "a", "v", MINUTE)
    assert scripts.release("leased", "a") == 1


def test_a_tag_keeps_its_token_until_it_is_deleted(scripts):
    assert scripts.tag("cachewarden:tag:t", "one", MINUTE) == b"one"
    assert scripts.tag("cachewarden:tag:t", "two", MINUTE) == b"one"
    scripts.redis.unlink("cachewarden:tag:t")
    assert scripts.tag("cachewarden:tag:t", "three", MINUTE) == b"three"


def test_bad_arguments_are_refused_and_change_nothing(scripts):
    scripts.get("leased", "a", MINUTE)
    before = scripts.redis.dump("leased")
    durations = [0, -1, "1.5", "10s", "", "9" * 20]
    gets = [(), ("a",), ("", 5), ("a", 5, "other"), *(("a", bad) for bad in durations)]
    fills = [("a", "v"), ("a", "v", 5, "stale"), ("a", "v", 5, "stale", 0), *(("a", "v", bad) for bad in durations)]
    for script, key, cases in [(scripts.get, "new", gets), (scripts.fill, "leased", fills)]:
        for arguments in cases:
            with pytest.raises(ResponseError, match="takes one key|whole number of milliseconds"):
                script(key, *arguments)
    assert scripts.redis.keys() == [b"leased"]
    assert scripts.redis.dump("leased") == before


def test_a_lease_in_the_table_is_unseen_and_ends_in_every_way(apart):
    redis = apart.redis
    for revoke in (lambda: redis.hdel(TABLE, "k"), lambda: redis.unlink(TABLE), lambda: apart.release("k", "a b")):
        assert apart.get("k", "a b", MINUTE) == [b"load"]
        assert (redis.get("k"), redis.pttl(TABLE) > MINUTE) == (None, True)
        assert revoke() == 1
        assert apart.fill("k", "a b", "old", MINUTE) == 0
        assert redis.dbsize() == 0
    apart.get("k", "dead", 20)
    wait_until(lambda: apart.get("k", "b", MINUTE) == [b"load"], "the lease to end")
    assert (apart.fill("k", "dead", "old", MINUTE), apart.fill("k", "b", "new", MINUTE)) == (0, 1)
    assert redis.keys() == [b"k"]


def test_the_leases_of_dead_holders_do_not_pile_up_and_the_rest_outlast_the_clean_up(apart):
    apart.get("loading", "holder", MINUTE)
    watch = apart.watch("watched", "begin", "w")
    apart.redis.hset(TABLE, mapping={"forgotten": "1 1 - 0 final dead", "unanswered": "watch 1 dead"})
    apart.redis.pexpire(TABLE, 3 * MINUTE)
    apart.get("k", "a", MINUTE)
    assert apart.redis.pttl(TABLE) <= 3 * MINUTE
    apart.get("later", "b", 4 * MINUTE)
    assert sorted(apart.redis.hkeys(TABLE)) == [TABLE.encode(), b"k", b"later", b"loading", b"watched"]
    assert apart.redis.pttl(TABLE) > 10 * MINUTE
    assert [apart.fill("loading", "holder", "v", MINUTE), apart.watch("watched", "set", watch, "v", MINUTE)] == [1, 1]


def test_a_table_that_is_too_large_to_clean_up_is_replaced(apart):
    apart.redis.hset(TABLE, mapping=dict.fromkeys(range(10_001), f"1 {10**13} - 0 final holder"))
    apart.redis.pexpire(TABLE, MINUTE)
    apart.get("later", "b", 2 * MINUTE)
    assert apart.redis.hkeys(TABLE) == [b"later"]


def test_with_a_table_no_option_stores_anything_but_a_string(apart):
    redis = apart.redis
    apart.store("k", "old", MINUTE, "stale", 10 * MINUTE)
    assert apart.get("k", "a", MINUTE, "stale", 10 * MINUTE) == [b"hit", b"old"]
    redis.pexpire("k", 9 * MINUTE)  # past its logical expiry
    assert apart.get("k", "a", MINUTE, "stale", 10 * MINUTE) == [b"load", b"old"]
    assert apart.get("k", "b", MINUTE, "stale", 10 * MINUTE) == [b"stale", b"old"]
    assert apart.get("k", "b", MINUTE, "refresh") == [b"wait"]
    assert redis.get("k") == b"old"
    assert apart.fill("k", "a", "", MINUTE, "absent") == 1
    assert redis.dbsize() == 0


def test_a_provisional_value_is_confirmed_or_taken_back(apart):
    for end, expected in [("release", None), ("fill", b"sure")]:
        apart.store("k", "maybe", MINUTE, "provisional")
        assert (apart.redis.get("k"), apart.redis.pttl("k") <= MINUTE) == (b"maybe", True)
        assert getattr(apart, end)("k", "filler", *(("sure", "forever") if expected else ())) == 1
        assert apart.redis.get("k") == expected
    apart.store("deleted", "maybe", MINUTE, "provisional")
    apart.redis.delete("deleted")
    assert apart.fill("deleted", "filler", "sure", MINUTE) == 0


def test_the_two_forms_share_a_key(scripts, apart):
    scripts.get("k", "a", MINUTE)
    assert apart.get("k", "b", MINUTE) == [b"wait"]
    scripts.fill("k", "a", "", MINUTE, "absent")
    assert apart.get("k", "b", MINUTE) == [b"null"]
    scripts.redis.delete("k")

    assert apart.get("k", "b", MINUTE) == scripts.get("k", "a", MINUTE) == [b"load"]
    assert (apart.fill("k", "b", "first", MINUTE), scripts.fill("k", "a", "second", MINUTE)) == (0, 1)
    assert apart.get("k", "b", MINUTE) == [b"hit", b"second"]


def test_a_misnamed_table_is_refused(scripts, server):
    with pytest.raises(ResponseError, match="the lease table is"):
        Scripts(server, "k:lease").get("k", "a", MINUTE)


def test_a_watch_is_shared_and_lasts_until_an_invalidation(apart):
    watch = apart.watch("k", "begin", "a")
    assert apart.watch("k", "begin", "b") == watch
    assert 0 < apart.redis.pttl(TABLE) <= 10 * MINUTE
    assert [apart.watch("k", "add", watch, "one", "forever"), apart.watch("k", "add", watch, "two", MINUTE)] == [1, 0]
    assert [apart.redis.get("k"), apart.redis.pttl("k")] == [b"one", -1]
    assert [apart.watch("k", "set", watch, "two", MINUTE), apart.redis.get("k")] == [1, b"two"]
    assert 0 < apart.redis.pttl("k") <= MINUTE
    apart.redis.hdel(TABLE, "k")
    assert apart.watch("k", "set", watch, "two", MINUTE) == 0
    assert apart.watch("k", "begin", "c") != watch
    assert [apart.watch("k", "set", watch, "two", MINUTE), apart.redis.get("k")] == [0, b"two"]
    assert [apart.watch("k", "set", watch, "old", MINUTE), apart.redis.get("k")] == [0, None]
    with pytest.raises(ResponseError, match="watch.lua takes"):
        apart.watch("k", "set", watch, "value", 0)


def test_the_loss_of_the_table_is_no_invalidation(apart):
    watch = apart.watch("k", "begin", "a")
    apart.redis.unlink(TABLE)
    assert apart.watch("k", "set", watch, "value", MINUTE) == -1
    apart.watch("k", "begin", "b")
    assert [apart.watch("k", "set", watch, "value", MINUTE), apart.redis.get("k")] == [-1, None]


@pytest.mark.parametrize("end", ["fill", "release", "revoke", "none"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_watch_keeps_no_one_waiting_and_outlasts_a_lease(apart, is_first, end):
    watch = is_first and apart.watch("k", "begin", "a")
    assert apart.get("k", "holder", MINUTE) == [b"load"]
    watch = watch or apart.watch("k", "begin", "a")
    assert apart.get("k", "other", MINUTE) == [b"wait"]
    if end == "fill":
        assert apart.fill("k", "holder", "loaded", MINUTE) == 1
    elif end == "release":
        assert apart.release("k", "holder") == 1
    elif end == "revoke":
        assert [apart.watch("k", "revoke"), apart.fill("k", "holder", "late", MINUTE)] == [1, 0]
    assert [apart.watch("k", "set", watch, value, MINUTE) for value in ("one", "two")] == [1, 1]
    assert [apart.fill("k", "holder", "late", MINUTE), apart.redis.get("k")] == [0, b"two"]


def test_a_watch_prolongs_its_table_and_removes_old_fields(apart):
    apart.redis.hset(TABLE, mapping={"k": "watch 1 a", "unanswered": "watch 1 b", "forgotten": "1 1 - 0 final c"})
    apart.redis.pexpire(TABLE, MINUTE)
    assert [apart.watch("k", "begin", "d"), apart.watch("other", "begin", "e")] == [b"d:a", b"d:e"]
    assert sorted(apart.redis.hkeys(TABLE)) == [b"cachewarden:leases", b"k", b"other"]
    assert apart.redis.pttl(TABLE) > 5 * MINUTE


def test_a_full_table_gives_no_watch_and_ends_none(apart):
    redis, watch = apart.redis, apart.watch("k", "begin", "a")
    redis.hset(TABLE, mapping=dict.fromkeys(range(89_998), f"watch {redis.time()[0] * 1000} a"))
    assert [apart.watch("other", "begin", "b"), redis.hlen(TABLE)] == [b"", 90_000]
    assert apart.watch("k", "set", watch, "value", MINUTE) == 1


# Several keys in one call


def call_many(server, name, keys, *arguments):
    return server.raw.eval(SCRIPTS[name], len(keys) + 1, keys[0], TABLE, *keys[1:], *arguments)


BEFORE_LEASE = [
    lambda one, apart, key: None,
    lambda one, apart, key: one.redis.set(key, "old"),
    lambda one, apart, key: one.redis.set(key, "new", px=5 * MINUTE),
    lambda one, apart, key: one.redis.rpush(key, "a list"),
    lambda one, apart, key: one.redis.hset(key, "an application's", "hash"),
    lambda one, apart, key: one.redis.hset(key, mapping={"cachewarden": 1, "lease": "dead", "lease_until": 1}),
    lambda one, apart, key: one.redis.hset(key, mapping={"cachewarden": 1, "value": "old", "fresh_until": 1}),
    lambda one, apart, key: one.store(key, "", 5 * MINUTE, "absent"),
    lambda one, apart, key: one.get(key, "other", 5 * MINUTE),
    lambda one, apart, key: apart.get(key, "other", 5 * MINUTE),
    lambda one, apart, key: apart.get(key, "a", 5 * MINUTE),
]
BEFORE_FILL = [
    lambda redis, key: None,
    lambda redis, key: redis.delete(key),
    lambda redis, key: redis.hdel(TABLE, key),
    lambda redis, key: redis.set(key, "mine"),
    lambda redis, key: redis.set(key, "new", px=20 * MINUTE),
    lambda redis, key: (redis.delete(key), redis.rpush(key, "a list")),
]


@pytest.mark.parametrize("kinds", [3, len(BEFORE_LEASE)], ids=["strings", "any"])
@pytest.mark.parametrize("mode", [(), ("refresh",)])
@pytest.mark.parametrize("option", [(), ("provisional",), ("absent",), ("stale", 100 * MINUTE)])
def test_a_call_for_many_keys_does_what_a_call_for_each_does(server, scripts, apart, kinds, mode, option):
    redis = server.raw
    cases = [(first, second) for first in BEFORE_LEASE[:kinds] for second in BEFORE_FILL]
    random.Random(str((mode, option))).shuffle(cases)
    keys = [f"k{n}" for n in range(len(cases))]
    values = ["new" if n % 3 else f"new {n}" for n in range(len(cases))]

    def each(name, keys, token, *arguments):
        pipeline = redis.pipeline(transaction=False)
        for n, key in enumerate(keys):
            own = arguments if name == "get" else (arguments[n], *arguments[len(keys) :])
            pipeline.eval(SCRIPTS[name], 2, key, TABLE, token, *own)
        return pipeline.execute(raise_on_error=False)

    def outcomes(call):
        redis.flushall()
        for key, (prepare, _) in zip(keys, cases, strict=True):
            prepare(scripts, apart, key)
        leased = call("get", keys, "a", 5 * MINUTE, *mode)
        for key, (_, disturb) in zip(keys, cases, strict=True):
            disturb(redis, key)
        filled = call("fill", keys, "a", *values, 1000 * MINUTE, *option)
        leases = [lease and lease.split()[2::2] for lease in redis.hmget(TABLE, keys)]
        is_long_lived = [redis.pttl(key) > 900 * MINUTE for key in keys]
        states = ["WRONGTYPE" in str(reply) or reply for reply in leased]
        return list(zip(states, filled, redis.mget(keys), leases, is_long_lived, strict=True))

    together = outcomes(partial(call_many, server))
    assert together == outcomes(each)
    assert {filled for _, filled, *_ in together} == {0, 1}


def test_the_ttls_of_one_call_spread_over_a_tenth(server, scripts):
    keys = [f"k{n}" for n in range(1000)]
    assert call_many(server, "get", keys, "a", MINUTE) == [[b"load"]] * 1000
    assert call_many(server, "fill", keys, "a", *keys, 10_000 * MINUTE) == [1] * 1000
    tenths = Counter((server.raw.pttl(key) + MINUTE) // (100 * MINUTE) for key in keys)
    assert all(90 <= tenths[tenth] <= 110 for tenth in range(100, 110))


def test_a_call_for_many_keys_is_checked(server, scripts):
    for name, keys, arguments in [
        ("get", ["a", "b"], ["t", MINUTE, "stale", MINUTE]),
        ("get", range(1001), ["t", MINUTE]),
        ("fill", ["a", "b"], ["t", "one value", MINUTE]),
        ("fill", range(1001), ["t", *range(1001), MINUTE]),
    ]:
        with pytest.raises(ResponseError, match="takes one key"):
            call_many(server, name, keys, *arguments)
    assert server.raw.dbsize() == 0
