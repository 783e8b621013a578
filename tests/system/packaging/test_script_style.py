"""Every shipped Redis script is written so that proxies can route it."""

import re

from stack.paths import ROOT
from stack.redis_proxies import indirect_calls


def shipped_scripts():
    for directory in ("client", "common", "worker"):
        for path in (ROOT / directory).rglob("*.lua"):
            yield path, path.read_text()
        for path in (ROOT / directory).rglob("*.c"):
            literals = "".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', path.read_text()))
            if "redis." in literals:
                yield path, literals.replace("\\n", "\n")


def test_the_check_tells_literal_calls_from_others():
    assert not indirect_calls("redis.call('TIME') redis.pcall(\n 'GET', KEYS[2]) redis.call('OBJECT', 'FREQ', KEYS[1])")
    for call in ["redis.call('GET', key)", "redis.call(name, KEYS[1])", "redis.call('GET', KEYS[i])", "f = redis.call"]:
        assert indirect_calls(f"redis.call('GET', KEYS[1]) {call}") == [call.removeprefix("f = ")]


def test_scripts_name_their_commands_and_keys_in_place():
    calls = {str(path.relative_to(ROOT)): indirect_calls(script) for path, script in shipped_scripts()}
    assert "worker/engine/marker/marker.lua" in calls
    assert {name: found for name, found in calls.items() if found} == {}
