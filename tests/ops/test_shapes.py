import itertools
import sys

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, declare, like_numpy
from tests.support import f32, i32, numbers, refused, run

X = np.arange(120, dtype="float32").reshape(4, 5, 6)
BOTH = pytest.mark.parametrize("symbolic", [(), (4, 5, 6)], ids=["fixed", "symbolic"])


@BOTH
def test_rearranging(symbolic):
    def everything(xp, x):
        a, b, c = x.shape
        return [
            *(x.T, x.transpose(1, -1, 0), xp.swapaxes(x, 0, -1), xp.flip(x, (0, 2))),
            *(x.reshape(-1), x.reshape((a * b, 1, c)), xp.reshape(x, (c, -1)), x.reshape(a, -1, 3)),
            *(xp.expand_dims(x, (0, -2)), xp.squeeze(x[:, None]), xp.squeeze(x[:1], 0)),
            *(xp.broadcast_to(x[:, :, None], (2, a, b, 3, c)), xp.tile(x, (2, 1, 1, 3))),
            *(xp.repeat(x, 3, -2), xp.repeat(x, 2), xp.roll(x, -7, 1), xp.roll(x, 1)),
            *(xp.tril(x, -1), xp.triu(x, 2), *xp.split(x, 3, -1), *xp.split(x, [1, -1], 1)),
        ]

    like_numpy(everything, X, symbolic=symbolic)


def test_flatten():
    expected = [X.reshape(4, 30), X.reshape(20, 6), X[0, 0, :1]]
    agree(
        lambda x: [ops.flatten(x, 1), ops.flatten(x, 0, -2), ops.flatten(x[0, 0, 0])], expected, X
    )


def test_a_reshape_divides_only_where_it_merges_and_needs_no_checks():
    n = tecc.var("n")
    x = tecc.placeholder((3, n, 12), name="x")
    assert str(x.reshape(3, n, 4, -1).op.body[0]) == "x[i0, i1, i2 * 3 + i3]"
    merged = x.reshape(-1, 12)
    assert "report_fault" not in str(tecc.lower(tecc.create_schedule(merged), [x, merged]))


@BOTH
def test_subscripts(symbolic):
    def everything(xp, x):
        slices = [x[1], x[-1, 2], x[..., -2], x[:, None, ::2], x[1:-1, ::-1, 4:1:-2], x[3:1]]
        return [*slices, x[: sys.maxsize, -99:], x[: x.shape[1] - 3], x[0] + x[1]]

    like_numpy(everything, X, symbolic=symbolic)


def test_every_slice_of_a_symbolic_size():
    x, ends = tecc.placeholder((tecc.var("n"),)), [None, -4, -1, 0, 2]
    keys = [slice(*key) for key in itertools.product(ends, ends, [1, 2, -1, -3])]
    slices = [x[key] for key in keys]
    for array in (np.arange(n, dtype="float32") for n in (0, 1, 3, 6)):
        for key, got in zip(keys, tecc.evaluate(slices, {x: array}), strict=True):
            assert got.tolist() == array[key].tolist(), (key, array)


def test_a_slice_of_a_table_meets_a_symbolic_length():
    like_numpy(lambda xp, x, table: x + table[: x.shape[0]], X[0, :3], X[1], symbolic=[3])


def test_indexing_by_tensors(target):
    def everything(xp, x, i, j):
        return [x[i], x[:, i, j], x[i, :, j], x[1, ..., j], xp.take(x, i, 1), xp.take(x, i)]

    like_numpy(everything, X, i32([[0], [-1]]), np.array([1, 2, 0], "uint8"), target=target)


@BOTH
def test_gathering(symbolic):
    index = np.random.default_rng(0).integers(-5, 5, (4, 2, 1))
    like_numpy(lambda xp, x, i: xp.take_along_axis(x, i, 1), X, index, symbolic=symbolic)
    expected = np.take_along_axis(X[:, :, :1], index, 1)
    agree(lambda x, i: ops.gather(x, 1, i), expected, X, index, symbolic=symbolic)
    agree(ops.embedding, X[0][index % 5], index % 5, X[0], symbolic=symbolic)


@pytest.mark.parametrize(
    ("lookup", "stray"),
    [(lambda i, x: x[i], -4), (lambda i, x: x[i], 2**32), (ops.embedding, -1), (ops.embedding, 3)],
)
def test_an_index_out_of_range_raises(lookup, stray):
    inputs = declare([np.array([0, stray]), X[0, :3]])
    with refused(tecc.BoundsError, "is outside the shape (3, 6)"):
        run(rows := lookup(*inputs), inputs, rows)


@BOTH
def test_joining(symbolic):
    def everything(xp, x, y):
        joined = [xp.concatenate([x, y, y[:, :0], x], 1), xp.concatenate([x, y], None)]
        return [*joined, xp.stack([x, -x, x * 2], -1)]

    like_numpy(everything, X, X[:, :2].astype("int16"), symbolic=symbolic)


def test_joining_more_tensors_than_conditions_can_nest():
    like_numpy(lambda xp, x: xp.concatenate([x] * 400), f32([1, 2]), target=None)


@BOTH
def test_padding(symbolic):
    def everything(xp, x):
        modes = ["constant", "edge", "reflect", "symmetric", "wrap"]
        wide = [xp.pad(x, ((0, 0), (13, 2)), mode) for mode in modes]
        return [*wide, xp.pad(x, 1, constant_values=7), xp.pad(x[:1], (2, 1), "reflect")]

    like_numpy(everything, X[0], symbolic=symbolic)


def test_creation():
    def everything(xp, x):
        ranges = [xp.arange(5), xp.arange(9, -2, -3), xp.arange(0, 1, 0.3), xp.arange(3, 1)]
        return [*ranges, xp.arange(1, x.shape[0], 2, "float32"), xp.full(x.shape, 2.5)]

    like_numpy(everything, X, symbolic=[4])


def test_empty_tensors():
    def everything(xp, x):
        return [x.reshape(0, 7), x.T, xp.pad(x, 1), xp.tile(x, 2), xp.roll(x, 1, 1), x[:, ::-1]]

    like_numpy(everything, np.zeros((3, 0), "float32"))


def test_a_result_is_never_the_argument_itself():
    agree(lambda x: [x.astype("float32"), x.reshape(x.shape)], [X, X], X)


def test_a_triangle_with_another_fill(target):
    x, (i, j) = numbers(2, 3, 5), np.ogrid[:3, :5]
    expected = [np.where(j <= i + 2, x, -np.inf), np.where(j >= i, x, 7)]

    def both(x):
        return [ops.tril(x, x.shape[2] - 3, fill=-np.inf), ops.triu(x, fill=7)]

    agree(both, expected, x, symbolic=[5], target=target)


KEYS = [np.s_[1:3], np.s_[-1, ::2], np.s_[..., 5:0:-3], np.s_[2, 6], np.s_[3:1], np.s_[:9, -4:]]


def put(x, key, values, accumulate):
    result = x.copy()
    result[key] = x[key] + values if accumulate else values
    return result


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("symbolic", [[], [4, 7]])
def test_slice_put(key, symbolic):
    x = numbers(4, 7)
    values = np.asarray(numbers(*x[key].shape, dtype="int8"))

    def everything(x, values):
        return [ops.slice_put(x, key, v, more) for v in (values, 2.5) for more in (False, True)]

    expected = [put(x, key, v, more) for v in (values, 2.5) for more in (False, True)]
    agree(everything, expected, x, values, symbolic=symbolic)


def test_slice_put_at_a_symbolic_place(target):
    x, values = numbers(7, 20), numbers(3, 1)

    def at_the_end(x, values):
        return ops.slice_put(x, np.s_[x.shape[0] - values.shape[0] :, 1::2], values, True)

    expected = put(x, np.s_[4:, 1::2], values, True)
    agree(at_the_end, expected, x, values, symbolic=[3, 7], target=target)
