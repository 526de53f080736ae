"""Holds an operator to a NumPy reference, through `tecc.evaluate` and through a built module."""

import numpy as np

import tecc
from tests.support import run

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}


def normal(*shape, dtype="float32"):
    return np.random.default_rng([7, *shape]).standard_normal(shape).astype(dtype)


def declare(arrays, symbolic=()):
    """Return `{placeholder: array}`. Each size listed in `symbolic` becomes a variable."""
    sizes = {n: tecc.var(f"n{n}") for n in symbolic}
    return {
        tecc.placeholder([sizes.get(n, n) for n in x.shape], x.dtype, f"x{i}"): x
        for i, x in enumerate(arrays)
    }


def assert_close(got, expected):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if tolerance := TOLERANCES.get(str(got.dtype)):
        got, expected = got.astype("float64"), expected.astype("float64")
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, expected)


def agree(function, expected, *arrays, symbolic=(), target="llvm", evaluate=True):
    """Require `function` of the arrays' tensors to give `expected`: an array, or a list of them.

    With `target=None`, nothing is built. On OpenCL, the schedule is the automatic one.
    """
    inputs = declare(arrays, symbolic)
    outputs = function(*inputs)
    if isinstance(outputs, tecc.Tensor):
        outputs, expected = [outputs], [expected]
    results = [tecc.evaluate(outputs, inputs)] if evaluate else []
    schedule = tecc.auto_schedule(outputs, target) if target == "opencl" else list(outputs)
    results += [run(schedule, inputs, outputs, target)] if target else []
    for result in results:
        for got, wanted in zip(result, expected, strict=True):
            assert_close(got, wanted)


def like_numpy(function, *arrays, **options):
    """Require `function(module, *operands)` to give the same for `tecc.ops` as for NumPy."""
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    agree(lambda *tensors: function(tecc.ops, *tensors), expected, *arrays, **options)
