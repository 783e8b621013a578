"""The library as it is installed, its settings, and its benchmark."""

import json
import os
import re

import pytest

from stack.paths import ROOT
from stack.process import run
from support.binary import BINARY, run_command
from support.library import DRIVER


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    # As it was built, which may be with sanitizers or on other libraries.
    libraries = {"PKG_CONFIG_PATH": path} if (path := os.environ.get("CACHEWARDEN_PKG_CONFIG_PATH")) else {}
    command = ["make", "-C", ROOT, "--assume-old=library", "install-library", f"BUILD={BINARY.parent}"]
    run([*command, f"PREFIX={prefix}"], env=os.environ | libraries)
    return prefix


@pytest.mark.parametrize(("file", "table"), [("libcachewarden.so", "--dynamic"), ("libcachewarden.a", "--extern-only")])
def test_only_the_api_is_exported(prefix, file, table):
    declared = set(re.findall(r"\b(cachewarden_\w+)\(", (prefix / "include/cachewarden.h").read_text()))
    symbols = run(["nm", table, "--defined-only", prefix / "lib" / file])
    assert set(re.findall(r"^\w+ [^A] (\w+)", symbols, re.MULTILINE)) == declared - {
        "cachewarden_loader",
        "cachewarden_many_loader",
        "cachewarden_query",
        "cachewarden_writer",
    }


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_a_program_builds_with_pkg_config_alone(prefix, redis, tmp_path, linking):
    search = os.pathsep.join(filter(None, [str(prefix / "lib/pkgconfig"), os.environ.get("PKG_CONFIG_PATH")]))
    options = ["--cflags", "--libs", *(["--static"] if linking == "static" else [])]
    flags = run(["pkg-config", *options, "cachewarden"], env=os.environ | {"PKG_CONFIG_PATH": search}).split()
    if linking == "static":
        flags[flags.index("-lcachewarden")] = "-l:libcachewarden.a"
    flags += [f"-Wl,-rpath,{flag[2:]}" for flag in flags if flag.startswith("-L")]
    if "__asan_init" in run(["nm", "--dynamic", prefix / "lib/libcachewarden.so"]):
        flags.append("-fsanitize=address,undefined")
    program = tmp_path / "example"
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run(["cc", *strict, "-o", program, ROOT / "examples/read_through/read_through.c", *flags])

    first, second = (run_command(f"redis: {{url: '{redis.url}'}}", binary=program).stdout.split() for _ in range(2))
    assert (first[0], second[0], second[1]) == ("loaded", "cached", first[1])
    assert ("libcachewarden" in run(["ldd", program])) == (linking == "shared")
    assert "redis: this setting is required" in run_command(binary=program, expect=2).stderr


def test_the_header_is_cpp_too_and_the_scripts_come_along(prefix):
    run(["c++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-x", "c++", prefix / "include/cachewarden.h"])
    assert sorted(os.listdir(prefix / "share/cachewarden/scripts")) == sorted(os.listdir(ROOT / "client/scripts"))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("leese: 5s", r'client.yaml:2: unknown setting "leese"; did you mean "lease"'),
        ("ttl: 600", r"client.yaml:2: ttl: .*unit"),
        ("max_loads: 0", r"client.yaml:2: max_loads: "),
        ("local_cache: {ttl: 1s}", r"local_cache.size: this setting is required"),
        ("delete_topic: deletes", r'need the section "kafka"'),
        ("write_topic: '^w.*'", r"not to a pattern"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, complaint):
    path = tmp_path / "client.yaml"
    path.write_text(f"redis: {{url: 'redis://127.0.0.1:1'}}\n{settings}\n")
    assert re.search(complaint, run_command(path, 0, "", "", "", binary=DRIVER, expect=2).stderr)


def test_the_manual_lists_each_setting_with_its_default():
    manual = (ROOT / "docs/library.md").read_text()
    definitions = re.findall(r'SETTING\("(\w+)"(.*?)\.help', (ROOT / "client/settings.c").read_text(), re.DOTALL)
    assert definitions
    for name, definition in definitions:
        default = re.search(r'\.fallback = "(.*?)"', definition)
        row = rf"^\| `(\w+\.)?{name}` \| `{default[1]}` \|" if default else rf"^\| `(\w+\.)?{name}[`.]"
        assert re.search(row, manual, re.MULTILINE), name


@pytest.mark.parametrize(("keys", "plain_gets"), [(1, 200), (100, 0)])
def test_the_benchmark_reports_each_method(redis, keys, plain_gets):
    report = json.loads(run_command(redis.port, 2, 100, 200, keys, binary=BINARY.parent / "bench/fetch").stdout)
    assert (report["reads"], redis.calls("get")) == (200, plain_gets)
    assert all(report[method]["per_second"] > 0 for method in ("get", "fetch", "fetch_local"))
