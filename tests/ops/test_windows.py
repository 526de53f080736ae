"""Convolution, pooling and resizing, against references that loop over the window."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, normal
from tests.support import f32, numbers


def taps(x, kernel, stride, pads, dilation, fill=0):
    """Return each tap of a window, with the elements that it passes over."""
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    stops = np.array(x.shape[2:]) - (np.array(kernel) - 1) * dilation
    return {
        tap: x[..., *(slice(t * dilation, t * dilation + n, stride) for t, n in zip(tap, stops))]  # noqa: B905
        for tap in np.ndindex(*kernel)
    }


def convolve(x, w, stride, pads, dilation, groups):
    parts = zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate(
        [
            sum(
                np.einsum("nc...,oc->no...", data, kernel[..., *tap])
                for tap, data in taps(part, w.shape[2:], stride, pads, dilation).items()
            )
            for part, kernel in parts
        ],
        axis=1,
    )


CONVOLUTIONS = {
    "1d": ((2, 3, 9), (4, 3, 3), 2, [(2, 0)], 1, 1),
    "2d": ((1, 3, 7, 9), (4, 3, 3, 2), 1, [(1, 1), (0, 1)], 1, 1),
    "pointwise": ((2, 3, 7, 9), (4, 3, 1, 1), 2, [(0, 0), (0, 0)], 1, 1),
    "grouped": ((2, 4, 7, 9), (6, 2, 2, 3), 3, [(1, 2), (2, 1)], 2, 2),
    "depthwise": ((1, 4, 7, 9), (4, 1, 3, 3), 2, [(1, 1), (1, 1)], 1, 4),
    "3d": ((1, 2, 4, 7, 9), (3, 2, 2, 2, 2), 2, [(0, 1), (0, 0), (1, 0)], 2, 1),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(case):
    x, w, *options = CONVOLUTIONS[case]
    x, w, b = numbers(*x), numbers(*w), numbers(w[0])
    expected = convolve(x, w, *options) + b.reshape(-1, *[1] * (x.ndim - 2))
    function = getattr(ops, f"conv{x.ndim - 2}d")
    agree(lambda *t: function(*t, *options), expected, x, w, b, symbolic=[9])


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_transposed_convolution_is_the_adjoint(case):
    shape, w, stride, pads, dilation, groups = CONVOLUTIONS[case]
    w, size = numbers(*w), np.prod(shape[1:])
    basis = np.eye(size, dtype="float32").reshape(size, *shape[1:])
    matrix = convolve(basis, w, stride, pads, dilation, groups)
    y = numbers(2, *matrix.shape[1:])
    expected = (y.reshape(2, -1) @ matrix.reshape(size, -1).T).reshape(2, *shape[1:])
    spans = zip(shape[2:], pads, w.shape[2:], strict=True)
    extra = [(n + sum(pair) - (k - 1) * dilation - 1) % stride for n, pair, k in spans]
    function = getattr(ops, f"conv_transpose{y.ndim - 2}d")
    options = None, stride, pads, extra, groups, dilation
    agree(lambda *t: function(*t, *options), expected, y, w, symbolic=y.shape[-1:])


def test_same_padding_and_no_batch(target):
    x, w = numbers(3, 7, 8), numbers(2, 3, 4, 3)
    expected = [
        convolve(x[None], w, 1, [(1, 2), (1, 1)], 1, 1)[0],
        convolve(x[None], w, 2, [(1, 2), (0, 1)], 1, 1)[0],
    ]

    def both(x, w):
        return [ops.conv2d(x, w, stride=stride, padding="same") for stride in (1, 2)]

    agree(both, expected, x, w, symbolic=[8], target=target)


def test_a_convolution_sums_plain_products():
    x, w = tecc.placeholder((2, 4, 8), name="x"), tecc.placeholder((6, 2, 3), name="w")
    total = ops.conv1d(x, w, padding=1, groups=2).op.input_tensors[0]
    assert str(total.op.body[0]) == "pad[n, i1 * 2 + k0, i3 + k1] * w[i1 * 3 + i2, k0, k1]"
    assert ops.conv1d(x[:, :2], w).op.input_tensors[0].name == "slice"


@pytest.mark.parametrize("symbolic", [(), (6, 8)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling(ceil_mode, symbolic):
    x, pads = normal(1, 2, 6, 8) - 5, [(1, 1), (1, 1)]

    def windows(x, fill):
        # In ceil mode, there is one more window along each dimension here.
        wider = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
        return np.array([*taps(wider, (3, 3), 2, [(0, int(ceil_mode))] * 2, 1, np.nan).values()])

    places = windows(f32(np.broadcast_to(np.arange(48).reshape(6, 8), x.shape)), -1)
    best = np.nanargmax(windows(x, np.nan), 0)[None]
    expected = [
        np.nanmax(windows(x, np.nan), 0),
        np.take_along_axis(places, best, 0)[0].astype("int64"),
        np.nanmean(windows(x, 0), 0),
        np.nanmean(windows(x, np.nan), 0),
        np.nansum(windows(x, 0), 0) / 4,
    ]

    def everything(x):
        maxima = ops.max_pool2d(x, 3, 2, 1, ceil_mode=ceil_mode, return_indices=True)
        counts = [(True,), (False,), (True, 4)]
        return [*maxima, *(ops.avg_pool2d(x, 3, 2, 1, ceil_mode, *count) for count in counts)]

    agree(everything, expected, x, symbolic=symbolic)


def test_pooling_of_a_line():
    def everything(x):
        return [
            ops.max_pool1d(x.astype("int8"), 2, padding=[(1, 0)], dilation=2),
            ops.max_pool1d(x, 2, padding=1, ceil_mode=True),  # None starts in the padding.
            ops.avg_pool1d(x, 2, 1, 1, count_include_pad=False, dilation=2),
            ops.adaptive_avg_pool1d(x, 3),
            ops.adaptive_avg_pool1d(x, 1),
            ops.adaptive_max_pool1d(x, 2),
        ]

    expected = [
        np.array([[-4, -4]], "int8"),
        *map(f32, ([[-2, -4, -6]], [[-4, -5, -5, -9, -6]], [[-3, -6, -8]], [[-6]], [[-2, -6]])),
    ]
    for symbolic in ((), (5,)):
        agree(everything, expected, f32([[-2, -4, -8, -6, -10]]), symbolic=symbolic)


def resized(x, axis, count, mode, align_corners):
    n, i = x.shape[axis], np.arange(count)
    at = i * (n - 1) / max(count - 1, 1) if align_corners else (i + 0.5) * n / count - 0.5
    if mode.startswith("nearest"):
        return x.take(i * n // count if mode == "nearest" else np.floor(at + 0.5).astype(int), axis)
    sources = np.arange(-3, n + 3)
    d = abs(at[:, None] - sources)
    cubic = np.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    matrix = np.maximum(1 - d, 0) if mode == "bilinear" else cubic * (d < 2)
    wide = x.take(sources, axis, mode="clip")
    return f32(np.moveaxis(np.tensordot(matrix, wide, (1, axis)), 0, axis))


@pytest.mark.parametrize(
    ("mode", "corners"),
    [("nearest", None), ("nearest-exact", None), ("bilinear", 0), ("bilinear", 1), ("bicubic", 0)],
)
def test_interpolate(mode, corners):
    x = normal(1, 2, 6, 8)
    expected = resized(resized(x, 2, 15, mode, corners), 3, 4, mode, corners)

    def both(x):
        options = {"mode": mode, "align_corners": corners}
        return [ops.interpolate(x, *how, **options) for how in ([(15, 4)], [None, (2.5, 0.5)])]

    agree(both, [expected, expected], x, symbolic=[8])


def test_area_interpolation_is_a_mean():
    x = normal(1, 2, 6)
    agree(lambda x: ops.interpolate(x, 2, mode="area"), x.reshape(1, 2, 2, 3).mean(-1), x)
