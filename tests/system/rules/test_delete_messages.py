"""The delete-cache message: its forms, its limits, and its agreement with the published JSON Schema."""

import itertools
import json
import re

import jsonschema
import pytest

from stack.paths import ROOT
from support.effects import as_input, deleted, swept

CONFIG = {"invalidate": {"message_topics": ["deletes"], "allowed_prefixes": ["search:", "cache", "k"]}}


@pytest.fixture
def explain(cachewarden):
    def run(*messages, expect=0):
        return cachewarden("explain", "-v", "--topic=deletes", config=CONFIG, stdin=as_input(messages), expect=expect)

    return run


def test_every_form(explain):
    request = {"keys": ["a"], "key": "b", "tags": ["c"], "prefixes": ["search:*[x]"], "second_delete_after_ms": 500}
    result = explain(request, ["d", "e\0 "], '"f"', "plain key\r", "{user1}:cart", "[eu]:top", "42")

    assert deleted(result) == [
        "a",
        "b",
        "cachewarden:tag:c",
        "d",
        "e\0 ",
        "f",
        "plain key",
        "{user1}:cart",
        "[eu]:top",
        "42",
    ]
    assert swept(result) == [r"search:\*\[x\]*"]
    assert [effect["second_delete_after_ms"] for effect in result.json_lines()] == [500] * 4 + [1000] * 7


@pytest.mark.parametrize(
    ("message", "cause", "keys"),
    [
        ('{"keys": ["a"', "bad JSON", []),
        ("{keys: [a]}", "bad JSON", []),
        ("{broken", "bad JSON", []),
        ("[42]", "must be a string", []),
        (b"\xac\xed\x00\x05t\x00\x01a", "StringSerializer", []),
        (b"caf\xe9", "63 61 66 e9", []),
        ({"key": "a", "tag": "b"}, 'unknown member "tag"', ["a"]),
        ({"keys": ["cachewarden:marker", "a"]}, "worker's own", ["a"]),
        ({"prefixes": ["product:", "search", "cachewarden:"], "key": "a"}, "allowed_prefixes", ["a"]),
        ({"key": "a", "second_delete_after_ms": 600001}, "600000", ["a"]),
    ],
)
def test_a_fault_is_named_and_costs_only_itself(explain, message, cause, keys):
    result = explain(message, ["next"], expect=1)

    assert cause in result.stderr
    assert deleted(result) == [*keys, "next"]
    assert swept(result) == []


def test_the_schema_accepts_what_the_decoder_accepts(explain):
    schema = json.loads((ROOT / "schemas/delete-cache.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    names = ["k", "", "cachewarden:x", "cachewarden:tag:x", "k" * 4097, "k" * 65535, "k" * 65536]
    values = [None, True, 0, 500.0, 0.5, -1, 600000, 600001, {}, [], [None], [1], [["k"]], ["k"] * 1001]
    values += names + [[name] for name in names]
    members = ["key", "keys", "tags", "prefixes", "second_delete_after_ms", "other"]
    messages = [value for value in values if isinstance(value, str | list | dict)] + schema["examples"]
    for base, member, value in itertools.product([{}, {"key": "k"}], members, values):
        messages.append(base | {member: value})

    result = explain(*map(json.dumps, messages), expect=1)

    refused = {int(line) for line in re.findall(r"^cachewarden: stdin:(\d+):", result.stderr, re.MULTILINE)}
    validator = jsonschema.Draft202012Validator(schema)
    assert refused == {line for line, message in enumerate(messages, 1) if not validator.is_valid(message)}
