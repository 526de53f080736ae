"""Resizing, and sampling at the points of a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.frontends.onnx.converters.table import converts
from tecc.frontends.onnx.known import decided, numbers, sizes_in, tidy
from tecc.frontends.onnx.refusals import supported
from tecc.ir.dtypes import INT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, converted
from tecc.lang.whole.operation import in_bounds, require, stage
from tecc.lang.whole.promotion import quotient_type, type_of, typed, working_type
from tecc.lang.whole.sizes import Size, checked_axes, same, shape_of
from tecc.ops.resize import Grid, Weights, cubic_weights, linear_weights, resample

_MOST_TAPS: Final = 256


class _Scaling(NamedTuple):
    """`length` elements become `count`, at a rate of `new` for each `old`."""

    length: Size
    count: Size
    old: Size
    new: Size


def _fraction(x: float) -> Fraction:
    """Return a simple fraction that rounds to this float32, such as 3/5 for 0.6."""
    if not math.isfinite(x):
        raise ValueError(f"a scale or a region holds {x}")
    guesses = [Fraction(x).limit_denominator(10**digits) for digits in range(1, 8)]
    return next((y for y in guesses if np.float32(float(y)) == np.float32(x)), guesses[-1])


def _given(x: Tensor | None) -> bool:
    return x is not None and shape_of(x) != (0,)


def _scalings(lengths: list[Size], scales: Any, sizes: Any, policy: str) -> list[_Scaling]:
    if not _given(sizes):
        ratios, half = [_fraction(x) for x in numbers(scales, "a scale")], Fraction(0)
    elif policy == "stretch":
        pairs = zip(lengths, sizes_in(sizes, "a shape"), strict=True)
        return [_Scaling(n, count, n, count) for n, count in pairs]
    else:
        supported(all(isinstance(n, int) for n in lengths), "an aspect ratio of open sizes")
        choose = {"not_larger": min, "not_smaller": max}[policy]
        ratio = choose(map(Fraction, numbers(sizes, "a shape"), lengths))
        ratios, half = [ratio] * len(lengths), Fraction(1, 2)
    rates = (ratio.as_integer_ratio() for ratio in ratios)
    return [
        _Scaling(n, tidy((n * new + int(half * old)) // old), old, new)
        for n, (new, old) in zip(lengths, rates, strict=True)
    ]


def _grid(scaling: _Scaling, mode: str, region: Sequence[Fraction]) -> Grid:
    length, count, old, new = scaling
    if mode == "tf_crop_and_resize":
        supported(isinstance(length, int) and isinstance(count, int), "a crop of open sizes")
        first, last = (end * (length - 1) for end in region)
        step = (last - first) / max(count - 1, 1)
        start = first if count > 1 else (first + last) / 2
        unit = math.lcm(start.denominator, step.denominator)
        return Grid(count, int(step * unit), int(start * unit), unit)
    if mode == "align_corners":
        return Grid(count, length - 1, 0, tidy(reducers.max(convert(count) - 1, 1)))
    if mode == "pytorch_half_pixel":
        if decided(convert(count) > 1) is False:
            return Grid(count, 0, 0, 1)
        require(convert(count) > 1, "a resized dimension has size 1", "compile for that shape")
    starts = {
        "asymmetric": 0,
        "half_pixel": old - new,
        "pytorch_half_pixel": old - new,
        "half_pixel_symmetric": old - new + length * new - count * old,
        "tf_half_pixel_for_nn": old,
    }
    return Grid(count, 2 * old, tidy(starts[mode]), 2 * new)


def _rounded(grid: Grid, mode: str) -> Grid:
    """Move a grid, so that rounding down finds the element that `mode` asks for."""
    count, step, start, unit = grid
    moves = {"floor": 0, "ceil": 2 * unit - 1, "round_prefer_ceil": unit}
    moves["round_prefer_floor"] = unit - 1
    return Grid(count, 2 * step, 2 * start + moves[mode], 2 * unit)


def _stretched(weights: Weights, reach: int, scale: float) -> Weights:
    """Widen a filter, for antialiasing."""
    taps = math.ceil(reach / scale)
    supported(2 * taps <= _MOST_TAPS, f"a filter of more than {_MOST_TAPS} elements")

    def at(distance: Any) -> Any:
        whole = scalar.floor(distance)
        near = weights(distance - whole)
        inner = scalar.if_then_else(whole < 1, near[0], near.get(-1, 0))
        return scalar.if_then_else(whole < reach, inner, 0)

    def stretched(t: Any) -> dict[int, Any]:
        raw = {k: at(abs(t - k) * scale) for k in range(1 - taps, taps + 1)}
        share = 1 / sum(raw.values())
        return {k: weight * share for k, weight in raw.items()}

    return stretched


@converts("Resize")
def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    opset: int = 11,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    supported(opset >= 11, f"opset {opset}")
    along, dtype = checked_axes(axes, x.ndim), type_of(x)
    if not (_given(scales) or _given(sizes)):
        raise ValueError("there are neither scales nor sizes")
    scalings = _scalings([shape_of(x)[d] for d in along], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    ends = [_fraction(end) for end in numbers(roi, "a region")] if crops else []
    filters: dict[str, Weights] = {
        "linear": linear_weights,
        "cubic": partial(cubic_weights, a=cubic_coeff_a),
    }
    supported(mode == "nearest" or dtype.is_float, "a blend of integers")
    grids = {}
    for i, (d, scaling) in enumerate(zip(along, scalings, strict=True)):
        length, count, old, new = scaling
        region = ends[i :: len(along)]
        if same(old, new) and same(length, count) and region in ([], [0, 1]):
            continue
        has_source = scalar.any(convert(length) > 0, convert(count).equal(0))
        require(has_source, "cannot resize an empty tensor", "pass one that has elements")
        grid = grids[d] = _grid(scaling, coordinate_transformation_mode, region)
        if mode == "nearest":
            x = resample(x, d, _rounded(grid, nearest_mode), None)
            continue
        weights = filters[mode]
        if antialias and decided(convert(new) >= old) is not True:
            supported(isinstance(old, int) and isinstance(new, int), "antialiasing of open sizes")
            weights = _stretched(weights, 1 + (mode == "cubic"), new / old)
        x = resample(x, d, grid, weights, only_inside=bool(exclude_outside))
    lengths = {d: scaling.length for d, scaling in zip(along, scalings, strict=True)}
    y = converted(x, dtype)
    return _extrapolated(y, grids, lengths, extrapolation_value) if crops else y


def _extrapolated(x: Tensor, grids: dict[int, Grid], lengths: dict[int, Size], fill: float) -> Any:
    def value(*index: Any) -> Any:
        inside: list[Any] = []
        for d, grid in grids.items():
            place = index[d] * grid.step + grid.start
            inside += place >= 0, place <= (lengths[d] - 1) * grid.unit
        return scalar.if_then_else(scalar.all(*inside), x(*index), typed(fill, type_of(x)))

    return stage(x.shape, value, "resize.crop")


def _mirrored(x: Any, low: Any, high: Any) -> Any:
    span = high - low
    rest = scalar.fmod(abs(x - low), 2 * span)
    return scalar.if_then_else(span > 0, low + reducers.min(rest, 2 * span - rest), low)


_FILTERS: Final[dict[str, Callable[[Any], dict[int, Any]]]] = {
    **dict.fromkeys(("linear", "bilinear"), linear_weights),
    **dict.fromkeys(("cubic", "bicubic"), cubic_weights),
}


@converts("GridSample")
def _grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    (batch, channels, *lengths), working = shape_of(x), working_type(quotient_type(x))
    problem, remedy = f"the grid {grid.shape} does not fit {x.shape}", "pass inputs that fit"
    agreed([batch, shape_of(grid)[0]], problem, remedy)
    agreed([len(lengths), shape_of(grid)[-1]], problem, remedy)
    require(scalar.all(*(convert(n) > 0 for n in lengths)), problem, remedy)
    supported(len(lengths) <= 3, f"{len(lengths)} spatial dimensions")
    keeps = {"zeros": False, "border": True, "reflection": True}[padding_mode]

    def taps(point: Any, length: Size) -> list[tuple[Any, Any, Any]]:
        """Return the index, the weight and the validity of each element near a coordinate."""
        n, margin = typed(length, working), 0 if align_corners else 0.5
        at = (point.cast(working) + 1) * 0.5 * (n - 1 + 2 * margin) - margin
        first = scalar.round(at) if mode == "nearest" else scalar.floor(at)
        result = []
        for k, weight in ({0: 1} if mode == "nearest" else _FILTERS[mode](at - first)).items():
            place = first + k
            if padding_mode == "reflection":
                place = _mirrored(place, typed(-margin, working), n - 1 + margin)
            index = reducers.min(reducers.max(place.cast(INT64), 0), length - 1)
            result.append((index, weight, keeps or (place >= 0) & (place < n)))
        return result

    def value(n: Any, c: Any, *index: Any) -> Any:
        points = [grid(n, *index, k) for k in reversed(range(len(lengths)))]
        terms = []
        for corner in itertools.product(*map(taps, points, lengths)):
            at, weights, valid = zip(*corner, strict=True)
            term = math.prod(weights, start=x(n, c, *at).cast(working))
            terms.append(scalar.if_then_else(scalar.all(*valid), term, 0))
        return sum(terms[1:], terms[0]).cast(type_of(x))

    return in_bounds(stage((batch, channels, *grid.shape[1:-1]), value, "grid_sample"))
