"""`im2col`, the windows of attention, and the encodings of position."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, declare, normal
from tests.ops.test_windows import taps
from tests.support import f32, i32, numbers, refused


def columns(x, kernel, stride, pads, dilation):
    stacked = np.moveaxis(
        np.stack(list(taps(x, kernel, stride, pads, dilation).values()), -1), 1, -2
    )
    return stacked.reshape(*stacked.shape[:-2], -1)


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 9), ((4,), 2, [(2, 0)], 1)),
        ((2, 3, 7, 9), ((3, 2), 1, [(1, 1), (0, 2)], 2)),
        ((1, 2, 4, 7, 9), ((2, 1, 3), 3, [(0, 0)] * 3, 1)),
    ],
)
def test_im2col(shape, window, target):
    x = normal(*shape)
    expected = columns(x, *window)
    agree(lambda x: ops.im2col(x, *window), expected, x, symbolic=[3, 9], target=target)


@pytest.mark.parametrize("symbolic", [[], [2, 5, 8]])
def test_windows_and_back(symbolic, target):
    x = numbers(2, 5, 8, 7)
    whole = np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)])
    tiles = [image[i : i + 3, j : j + 4] for image in whole for i in (0, 3) for j in (0, 4)]

    def both(x):
        windows = ops.window_partition(x, (3, 4))
        return [windows, ops.window_unpartition(windows, x.shape[1:3])]

    agree(both, [np.stack(tiles), x], x, symbolic=symbolic, target=target)


def test_a_wrong_number_of_windows_is_refused_in_the_call():
    inputs = declare([normal(5, 2, 2, 3)], symbolic=[5])
    with refused(tecc.ArgumentError, "but an image of (4, 3) has 4"):
        tecc.evaluate(ops.window_unpartition(*inputs, (4, 3)), inputs)


@pytest.mark.parametrize("dim", [0, 1, 6, 9])
def test_timestep_embedding(dim, target):
    steps = f32([0, 0.5, 3, 41])
    angles = steps[:, None] * np.exp(-np.log(100) * np.arange(dim // 2) / max(dim // 2, 1))
    expected = f32(np.hstack([np.cos(angles), np.sin(angles), np.zeros((4, dim % 2))]))
    agree(lambda t: ops.timestep_embedding(t, dim, 100), expected, steps, target=target)

    def as_wide_as(t, other):
        return ops.timestep_embedding(t, other.shape[0], 100)

    agree(as_wide_as, expected, steps, i32(range(dim)), symbolic=[dim], target=None)


def test_relative_positions(target):
    table = normal(7, 2)
    expected = table[np.arange(3)[:, None] - np.arange(5) + 4]

    def looked_up(table):
        return ops.relative_positions(table, table.shape[0] - 4, 5)

    agree(looked_up, expected, table, symbolic=[7], target=target)


def test_add_relative_positions(target):
    scores, by_row, by_column = normal(2, 5, 12), normal(2, 5, 3), normal(5, 4)
    expected = scores + np.repeat(by_row, 4, -1) + np.tile(by_column, 3)
    arrays = scores, by_row, by_column
    agree(ops.add_relative_positions, expected, *arrays, symbolic=[3, 4, 12], target=target)
