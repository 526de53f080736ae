"""Kernels that differ only in their buffers are compiled once, and no others."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.support import assert_same, build, call, numbers, refused

m, n, k = tecc.var("m"), tecc.var("n"), tecc.var("k")
SIZES = {m: 3, n: 5, k: 7}


def applied_to_each(formula, shapes, target):
    """Check the results, and return the number of kernels."""
    arrays = [numbers(*(SIZES[size] for size in shape)) + i for i, shape in enumerate(shapes)]
    inputs = {tecc.placeholder(shape): x for shape, x in zip(shapes, arrays, strict=True)}
    outputs = [formula(ops, x) for x in inputs]
    f = build(outputs, [*inputs, *outputs], target)
    for got, x in zip(call(f, inputs, outputs), arrays, strict=True):
        assert_same(got + 0, np.ascontiguousarray(formula(np, x)) + 0)
    source = (f.imported_modules or [f])[0].get_source()
    return source.count("__kernel") + source.count("define internal")


@pytest.mark.parametrize(
    "formula", [lambda xp, x: x[:, 0], lambda xp, x: xp.sum(x, 1), lambda xp, x: x.T]
)
def test_only_equal_sizes_in_equal_places_share_a_kernel(formula, target):
    assert applied_to_each(formula, [(n, m), (n, k), (m, n)], target) == 3
    assert applied_to_each(formula, [(n, m)] * 6, target) <= 3


def test_many_arguments_are_checked_for_overlap_in_loops():
    inputs = [tecc.placeholder((n,), name=f"x{i}") for i in range(40)]
    outputs = [-x for x in inputs]
    f = build(outputs, [*inputs, *outputs])
    assert len(f._image.signatures[0].failures) < 10 * 80
    given, results = list(numbers(40, 6)), list(np.empty((40, 6), "float32"))
    f(*given, *results)
    assert_same(np.array(results), -np.array(given))
    f(*results, *results)
    assert_same(np.array(results), np.array(given))
    f(*[np.empty(0, "float32")] * 80)
    for clash, number in [(given[7], 8), (results[39], 80)]:
        with refused(tecc.ArgumentError, "argument 43", f"not overlap argument {number}"):
            f(*given, *results[:2], clash, *results[3:])
