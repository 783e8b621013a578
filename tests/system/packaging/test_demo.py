"""`make demo` checks its own claims; this keeps it running."""

import os
import sys

from stack.paths import ROOT
from stack.process import run


def test_the_demo_passes_its_checks():
    output = run([sys.executable, "examples/demo/demo.py"], cwd=ROOT, env=os.environ | {"PYTHONPATH": "tests"})
    assert "Every check passed" in output
