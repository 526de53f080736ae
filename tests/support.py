"""Ways to build, run and compare programs, shared by the tests."""

import contextlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tecc
from tecc.ir.dtypes import DATA_TYPES
from tecc.ir.stmt import GRID
from tecc.ir.walk import walk
from tecc.lang.evaluate import Evaluator
from tecc.lang.tensor import ComputeOp
from tests.guard_pages import guarded

ROOT = Path(__file__).parent.parent
IS_X86 = tecc.target_info("llvm").triple.startswith("x86_64")
# The oldest x86-64 has no masks, no FMA and no half instructions, so it takes every fallback.
CPUS = ["llvm", "llvm -mcpu=x86-64"] if IS_X86 else ["llvm"]
DTYPES = [str(dtype) for dtype in DATA_TYPES]
FLOATS = [name for name in DTYPES if "float" in name]
INTEGERS = [name for name in DTYPES if "int" in name]


def like(array, name="A"):
    """Declare a placeholder for an array."""
    return tecc.placeholder(array.shape, array.dtype, name)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def numbers(*shape, dtype="float32"):
    """Small integers of both signs: their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def bind(stage, axis, tag):
    stage.bind(axis, tecc.thread_axis(tag))


def vectorize(stage, width):
    """Split the innermost loop and vectorize its inner part. Return the outer part."""
    outer, inner = stage.split(stage.leaf_iter_vars[-1], width)
    stage.vectorize(inner)
    return outer


def bind_the_rest(schedule):
    """Give each root stage a work-group index, so that a CPU schedule can run on OpenCL."""
    for stage in schedule.stages:
        is_root = isinstance(stage.op, ComputeOp) and not (stage.is_inlined or stage.attachment)
        if is_root and not any(mark.kind in GRID for mark in stage.marks.values()):
            free = [x for x in stage.leaf_iter_vars[:1] if not (x.is_reduction or x in stage.marks)]
            bind(stage, free[0] if free else stage.fuse(), "blockIdx.x")


def build(schedule, args, target="llvm", **options):
    """Like `tecc.build`, but also takes tensors in place of their default schedule."""
    if not isinstance(schedule, tecc.Schedule):
        schedule = tecc.create_schedule(schedule)
    if target == "opencl":
        bind_the_rest(schedule)
    return tecc.build(schedule, args, target, **options)


def call(function, inputs, outputs):
    """Call a function of `[*inputs, *outputs]` on outputs full of junk, and return them.

    On a CPU, each array ends at a guard page.
    """
    shape_of = Evaluator(inputs).shape_of
    args = [*inputs.values(), *(junk(shape_of(out.buffer), out.dtype) for out in outputs)]
    if function.type_key == "llvm":
        args = [guarded(x) if isinstance(x, np.ndarray) else x for x in args]
        function(*args)
        return args[len(inputs) :]
    args = [tecc.nd.array(x, tecc.opencl(0)) if isinstance(x, np.ndarray) else x for x in args]
    function(*args)
    return [array.numpy() for array in args[len(inputs) :]]


def junk(shape, dtype):
    return np.full(shape, np.nan if "float" in dtype else 85).astype(dtype)


def run(schedule, inputs, outputs, target="llvm", **options):
    """Build and call. `inputs` is as for `tecc.evaluate`, and so is the result."""
    tensors = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    function = build(schedule, [*inputs, *tensors], target, **options)
    results = call(function, inputs, tensors)
    return results if isinstance(outputs, list | tuple) else results[0]


def check(schedule, inputs, output, expected, target="llvm"):
    """Require both the compiled code and `tecc.evaluate` to give `expected`."""
    expected = np.asarray(expected, output.dtype)
    assert_same(run(schedule, inputs, output, target), expected, target)
    assert_same(tecc.evaluate(output, inputs), expected, "evaluate")


def differs(got, expected):
    """Compare bit by bit, so that the sign of zero counts. All NaNs are alike."""
    bits = f"uint{got.itemsize * 8}"
    with np.errstate(all="ignore"):
        return (got.view(bits) != expected.view(bits)) & ~((got != got) & (expected != expected))


def assert_same(got, expected, what=""):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), what
    wrong = np.argwhere(differs(got, expected))[:5].tolist()
    assert not wrong, (what, [(at, got[tuple(at)], expected[tuple(at)]) for at in wrong])


def lowered(schedule, args, kind, **options):
    """List the statements of one class in the loop IR."""
    body = tecc.lower(schedule, args, **options)._function.body
    return [stmt for stmt in walk(body) if isinstance(stmt, kind)]


@contextlib.contextmanager
def refused(error, *phrases, line=None):
    """Require an error that says all the phrases, gives a remedy, and quotes the test's `line`."""
    with pytest.raises(error) as caught:
        yield
    text = str(caught.value)
    assert [phrase for phrase in phrases if phrase not in text] == [], text
    assert text.splitlines()[-1].startswith("help: ") and caught.value.remedy, text
    assert Path(caught.value.origin.file).is_relative_to(ROOT / "tests"), text
    if line is not None:
        assert line in text.splitlines()[1], text


def python(*scripts, **environment):
    """Run code in a new interpreter, and return what it prints."""
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, scripts))],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stderr}"
    return result.stdout.strip()


def tool(name):
    """Return a command that a test needs. Without it the test is skipped, but fails in CI."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
    return name
