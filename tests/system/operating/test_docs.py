"""The docs' examples work, their links lead somewhere, and the generated pages are current."""

import json
import os
import re
import textwrap

import pytest

from stack.paths import ROOT
from support import BINARY, run_command

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
OTHER_YAML = ("# not a configuration", "# the library's settings")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", page.read_text())
    return [(language, textwrap.dedent(body)) for language, body in found]


def as_whole_file(example):
    """Rules are shown without their section, and the files that an example names aren't on this machine."""
    example = re.sub(r"\b(\w+_file): [^\s,}]+", r"\1: ~", example)
    return f"invalidate:\n  rules:\n{textwrap.indent(example, '    ')}" if example.startswith("- ") else example


def explain_examples(language, body):
    """Each command that is given its input on the page, with the output that a console block shows for it."""
    if language == "sh":
        examples = [(body, None)] if len(re.findall(r"cachewarden \w", body)) == 1 else []
    else:
        here_document = r"[^\n]*<< ?'?EOF'?\n.*?\nEOF"
        continued = r"(?:[^\n'|\\]|'[^']*'|\\.|\|\n?)*"
        examples = re.findall(rf"(?ms)^\$ ({here_document}|{continued})\n(.*?)(?=^\$ |\Z)", body)
    return [example for example in examples if re.search(r"(?s)echo .*cachewarden explain|explain[^\n]*<<", example[0])]


@each_page
def test_examples(page, cachewarden, tmp_path):
    environment = dict.fromkeys(re.findall(r"\$\{(\w+)\}", page.read_text()), "example")
    environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    (tmp_path / "cachewarden").symlink_to(BINARY)
    (tmp_path / "build").symlink_to(tmp_path)
    config = None
    for language, body in blocks(page):
        if language == "yaml" and not body.startswith(OTHER_YAML):
            config = as_whole_file(body)
            told = cachewarden("explain", config=config, env=environment, expect=None).stderr
            assert not re.search(r"cachewarden\.yaml:\d+", told), f"{body}\n{told}"
        for command, shown in explain_examples(language, body) if language in ("sh", "console") else []:
            for name in re.findall(r"-c ([\w.-]+\.yaml)", command):
                (tmp_path / name).write_text(config)
            result = run_command("-c", command, binary="/bin/sh", cwd=tmp_path, env=environment, expect=None)
            effects = [json.loads(line) for line in (shown or "").splitlines() if line.startswith("{")]
            faults = [line for line in (shown or "").splitlines() if line.startswith("cachewarden: ")]
            assert result.stderr.splitlines() == faults, command
            assert result.json_lines() == effects if shown else result.json_lines(), command


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize(
    ("subject", "path"),
    [
        ("settings", "docs/configuration.md"),
        ("metrics", "docs/metrics.md"),
        ("schema", "schemas/configuration.schema.json"),
    ],
)
def test_the_references_are_current(cachewarden, subject, path):
    assert (ROOT / path).read_text() == cachewarden("reference", subject).stdout, "run `make reference`"


def test_the_explain_examples_are_found():
    assert any(explain_examples(*block) for block in blocks(ROOT / "docs/rules.md") if block[0] == "console")
