"""A WAL built from docs/internals/write-behind.md alone.

Version 1 must open in every later release, so never adapt this to the code.
"""

import ctypes
import json
import struct

import pytest

from support.writes import Tally

XXHASH = ctypes.CDLL("libxxhash.so.0")
XXHASH.XXH3_64bits_withSeed.restype = ctypes.c_uint64
XXHASH.XXH3_64bits_withSeed.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
TIME = 1_700_000_000_000
NOWHERE = bytes(44)


def xxh3(data, seed=0):
    return XXHASH.XXH3_64bits_withSeed(data, len(data), seed)


def fingerprint(major, minor, message):
    return xxh3(message, xxh3(struct.pack("<QQq", major, minor, TIME)))


def position(major, minor=0, message=None):
    return struct.pack("<IIQQQqI", 1, 0, major, minor, fingerprint(major, minor, message) if message else 0, TIME, 0)


def segment(records, version=1):
    content = b"CWWAL\r\n\x1a" + struct.pack("<II", version, 0)
    content += struct.pack("<Q", xxh3(content))
    for source, before, after, messages in records:
        body = b"".join(struct.pack("<QQqI", major, minor, TIME, len(text)) + text for major, minor, text in messages)
        header = struct.pack("<HHIIQq", len(source), len(source) ^ 0xFFFF, len(messages), len(body), xxh3(body), TIME)
        header += before + after + source
        content += b"\xc7WR\x01" + struct.pack("<Q", xxh3(header, len(content))) + header + body
    return content


@pytest.fixture
def wal(tmp_path):
    (tmp_path / "wal").mkdir()
    return tmp_path / "wal"


def test_version_1_is_read(wal, mysql, cachewarden):
    tally = Tally(mysql)
    offsets = [(8 + n, 0, text.encode()) for n, text in enumerate(tally.make(4))]
    entries = [(TIME, n, text.encode()) for n, text in enumerate(tally.make(2, lane=1))]
    records = [
        (b"kafka:writes:0", NOWHERE, position(7), []),
        (b"kafka:writes:0", position(7), position(*offsets[1]), offsets[:2]),
        (b"stream:writes", NOWHERE, position(*entries[1]), entries),
        (b"kafka:writes:0", position(7), position(*offsets[3]), offsets),
    ]
    (wal / "0000000000000001.wal").write_bytes(segment(records))

    first = cachewarden("wal", "inspect", "--messages", wal).json_lines()[0]
    assert (first["position"], json.loads(first["message"])["op"]) == ("7", "upsert")
    assert "Flushed 6 writes" in cachewarden("wal", "replay", config=tally.config()).stdout
    tally.assert_exact()
    query = "SELECT source, position, fingerprint FROM cachewarden_checkpoints WHERE position IS NOT NULL ORDER BY 1"
    assert mysql.query(query) == [
        (b"kafka:writes:0", "11", fingerprint(*offsets[3])),
        (b"stream:writes", f"{TIME}-1", fingerprint(*entries[1])),
    ]


def test_a_stream_that_the_first_release_flushed_and_handed_on_is_not_doubted(wal, mysql, cachewarden):
    tally = Tally(mysql)
    entries = [(TIME, n, text.encode()) for n, text in enumerate(tally.make(2) + tally.make(4, lost=True))]
    file = wal / "0000000000000001.wal"
    file.write_bytes(segment([(b"stream:writes", NOWHERE, position(*entries[1]), entries[:2])]))
    cachewarden("wal", "replay", config=tally.config())

    # That release moves only the checkpoint's own row.
    file.write_bytes(segment([(b"stream:writes", position(*entries[1]), position(*entries[3]), entries[2:4])]))
    move = "UPDATE cachewarden_checkpoints SET position = %s, fingerprint = %s WHERE source = 'stream:writes'"
    mysql.query(move, f"{TIME}-5", fingerprint(*entries[5]))
    assert "Flushed 0 writes" in cachewarden("wal", "replay", config=tally.config()).stdout
    tally.assert_exact()


def test_a_later_version_is_refused_and_left_alone(wal, cachewarden):
    content = segment([], version=2) + b"records of another kind"
    (wal / "0000000000000001.wal").write_bytes(content)
    config = {"mysql": {"url": "mysql://nobody@127.0.0.1:1/shop"}, "write_behind": {"tables": [{"table": "t"}]}}
    for command in ("inspect", "replay"):
        assert "format version 2" in cachewarden("wal", command, config=config, expect=1).stderr
    assert (wal / "0000000000000001.wal").read_bytes() == content


def test_a_missing_directory_is_an_error(tmp_path, cachewarden):
    assert "No such file" in cachewarden("wal", "inspect", tmp_path / "absent", expect=1).stderr
