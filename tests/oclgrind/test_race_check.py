"""The race check passes a generated kernel, and fails it once any one barrier is taken out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
needs_oclgrind = pytest.mark.skipif(
    not shutil.which("oclgrind") and os.environ.get("CI") != "true", reason="needs oclgrind"
)

# The kernel's result is not looked at, so only the simulator's report can fail these tests.
TESTS = """
import numpy as np
import pytest

import tecc
from examples.opencl_gemm import declare, shared_tiles
from tecc.runtime import opencl

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


@pytest.mark.parametrize("removed", [None, 0, 1])
def test_opencl(removed, monkeypatch):
    compile_program = opencl.Program.__init__

    def compile_without_barrier(self, queue, source, *rest):
        before, *after = source.split(BARRIER)
        assert len(after) == 2
        kept = [part if i == removed else BARRIER + part for i, part in enumerate(after)]
        compile_program(self, queue, before + "".join(kept), *rest)

    monkeypatch.setattr(opencl.Program, "__init__", compile_without_barrier)
    tensors = declare(9, 9, 64)
    f = tecc.build(shared_tiles(*tensors), tensors, "opencl")
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32) for shape in [(9, 64), (64, 9), (9, 9)]]
    f(*(tecc.nd.array(array, tecc.opencl(0)) for array in arrays))
"""


def race_check(folder, test, launcher=("oclgrind",)):
    (folder / "test_kernel.py").write_text(TESTS)
    pytest_command = [sys.executable, "-m", "pytest", "-p", "tests.oclgrind.plugin"]
    return subprocess.run(
        [*launcher, *pytest_command, f"test_kernel.py::{test}"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )


@needs_oclgrind
def test_the_generated_kernel_passes(tmp_path):
    result = race_check(tmp_path, "test_opencl[None]")
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


@needs_oclgrind
@pytest.mark.parametrize("barrier", [0, 1])
def test_a_missing_barrier_fails(barrier, tmp_path):
    result = race_check(tmp_path, f"test_opencl[{barrier}]")
    assert result.returncode == 1, result.stdout
    assert "data race at local memory address" in result.stdout


@needs_oclgrind
def test_another_device_is_refused(tmp_path):
    result = race_check(tmp_path, "test_opencl[None]", launcher=())
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "run pytest under oclgrind" in result.stdout
