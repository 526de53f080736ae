"""The operators that are extern stages: running sums, scattering and sorting."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, declare, like_numpy, normal
from tests.support import build, call, f32, i32, numbers, refused, run


def test_running_sums(target):
    def everything(xp, x, bytes_):
        return [xp.cumsum(x), xp.cumsum(x, 0), xp.cumprod(x, -1), xp.cumsum(bytes_, 1)]

    arrays = numbers(3, 4), np.full((2, 3), 100, "int8")
    like_numpy(everything, *arrays, symbolic=[4], target=target)
    like_numpy(lambda xp, x: xp.cumsum(x, 1), np.zeros((2, 0)), target=target)


def test_scatter(target):
    x, source, index = numbers(4, 3), numbers(5, 3), i32([[0, 3], [0, -1], [2, 1]])
    last, added, greatest, filled = (x.copy() for _ in range(4))
    for i, j in np.ndindex(index.shape):
        at = index[i, j], j
        last[at], greatest[at], filled[at] = source[i, j], max(greatest[at], source[i, j]), 0.5
        added[at] += source[i, j]

    def everything(x, index, source):
        merged = [ops.scatter(x, 0, index, source, how) for how in (None, "add", "max")]
        return [*merged, ops.scatter(x, -2, index, 0.5)]

    agree(everything, [last, added, greatest, filled], x, index, source, target=target)


def test_index_put(target):
    x, rows, columns, values = numbers(3, 4, 2), i32([[0], [-3]]), i32([1, 3, 1]), numbers(3, 2)
    written, added = x.copy(), x.copy()
    written[rows] = 7
    np.add.at(added, (rows, columns), values)

    def both(x, rows, columns, values):
        return [ops.index_put(x, [rows], 7), ops.index_put(x, [rows, columns], values, True)]

    agree(both, [written, added], x, rows, columns, values, symbolic=[4], target=target)


def test_scattering_out_of_range_raises():
    inputs = declare([f32([1, 2]), i32([2])])
    x, index = inputs
    with refused(tecc.BoundsError, "is outside the shape (2,)"):
        run(y := ops.scatter(x, 0, index, 1.0), inputs, y)


def test_one_argsort_serves_every_length(target):
    x = tecc.placeholder((2, tecc.var("n")))
    order = ops.argsort(x)
    function = build(order, [x, order], target)
    choices = f32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, *range(-9, 9)])
    for n in (0, 1, 2, 3, 5, 16, 17, 64, 65, 300):
        array = np.random.default_rng(n).choice(choices, (2, n))
        (got,) = call(function, {x: array}, [order])
        np.testing.assert_array_equal(got, np.argsort(array, stable=True))


def test_a_long_sort():
    like_numpy(lambda xp, x: xp.sort(x), normal(100_003), evaluate=False)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
def test_sorting_each_kind_of_number(dtype):
    x = numbers(5, 1, dtype="int64").astype(dtype)
    like_numpy(lambda xp, x: xp.sort(x, 0), x, target=None)


@pytest.mark.parametrize("k", [1, 64, 65])
def test_topk_of_long_lines_with_ties(k):
    x = np.stack([numbers(300), np.arange(300, dtype="float32"), -np.arange(300, dtype="float32")])
    order = np.argsort(-x, kind="stable")[:, :k]
    agree(lambda x: ops.topk(x, k), [np.take_along_axis(x, order, 1), order], x, evaluate=False)


def test_topk(target):
    x = f32([[1, 5, np.nan, 5, -2], [0, 0, 0, 7, 0]]).T
    expected = [f32([[np.nan, 5, 5], [7, 0, 0]]).T, np.array([[2, 1, 3], [3, 0, 1]]).T]
    agree(lambda x: ops.topk(x, 3, 0), expected, x, target=target, evaluate=False)
    agree(lambda x: ops.topk(x, 1, 0, False), [f32([[-2, 0]]), np.array([[4, 0]])], x, target=None)
