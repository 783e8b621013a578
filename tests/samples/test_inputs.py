"""Each folder in CACHEWARDEN_INPUTS holds a configuration, messages, and lines that `explain` must print for them."""

import os
from pathlib import Path

import pytest

from support import run_command

pytestmark = pytest.mark.samples


def test_inputs_give_their_expected_lines():
    folders = [path.parent for path in Path(os.environ["CACHEWARDEN_INPUTS"]).glob("*/input.jsonl")]
    assert folders

    for folder in folders:
        arguments = ["explain", "-c", "cachewarden.yaml", "--topic", "cdc.shop.items", "input.jsonl"]
        printed = run_command(*arguments, cwd=folder).stdout.splitlines()
        assert set((folder / "expected.txt").read_text().splitlines()) <= set(printed), folder.name
