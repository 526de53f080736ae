"""Each example checks its own results, so it passes if it runs to the end."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# llama.py needs a model, and is tested with the GGUF front end.
EXAMPLES = sorted(x for x in (ROOT / "examples").glob("*.py") if x.stem != "llama")
ARGUMENTS = {"gemm": ["67"], "tune": ["4"]}


def name_with_target(example):
    """The race check picks its tests by the word "opencl" in their ids."""
    uses_opencl = "tecc.opencl(" in example.read_text(encoding="utf-8")
    return f"{example.stem}-{'opencl' if uses_opencl else 'llvm'}"


@pytest.mark.parametrize("example", EXAMPLES, ids=name_with_target)
def test_example_agrees_with_numpy(example, tmp_path):
    result = subprocess.run(
        [sys.executable, example, *ARGUMENTS.get(example.stem, [])],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "NumPy" in result.stdout.splitlines()[-1]
