"""`interpolate`. It resamples one dimension at a time, at positions that are exact fractions."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Final, NamedTuple

from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.functions import if_then_else
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor, converted
from tecc.lang.whole.operation import in_bounds, operation, require, stage
from tecc.lang.whole.promotion import quotient_type, type_of, working_type
from tecc.lang.whole.sizes import Size, replaced, same, shape_of
from tecc.lang.whole.sizes import size as checked_size
from tecc.ops.pooling import cover
from tecc.ops.windows import per_dimension

Weights = Callable[[Any], dict[int, Any]]
"""From how far a point is past an element, to the weight at each offset from that element."""


class Grid(NamedTuple):
    """Sample `i` of `count` lies at `(i * step + start) / unit` in the input."""

    count: Size
    step: Size
    start: Size
    unit: Size


def linear_weights(t: Any) -> dict[int, Any]:
    return {0: 1 - t, 1: t}


def cubic_weights(t: Any, a: float = -0.75) -> dict[int, Any]:
    """Keys' cubic convolution, with PyTorch's slope `a`."""
    near = {k: ((a + 2) * d - (a + 3)) * d * d + 1 for k, d in ((0, t), (1, 1 - t))}
    far = {k: ((a * d - 5 * a) * d + 8 * a) * d - 4 * a for k, d in ((-1, 1 + t), (2, 2 - t))}
    return near | far


_SMOOTH: Final[dict[str, Weights]] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), linear_weights),
    "bicubic": cubic_weights,
}
_MODES: Final = ("nearest", "nearest-exact", *_SMOOTH, "area")


@operation
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resize the dimensions after the first two, to a `size` or by a `scale_factor`."""
    x = as_tensor(input)
    require(x.ndim > 2, f"the input has shape {x.shape}", "use the shape (N, C, ...)")
    require(mode in _MODES, f"there is no mode {mode!r}", f"use one of {list(_MODES)}")
    problem = f"align_corners has no meaning in the mode {mode!r}"
    require(mode in _SMOOTH or not align_corners, problem, "leave it out")
    problem = "there must be either a size or a scale_factor"
    require((size is None) != (scale_factor is None), problem, "pass one of them")
    lengths = shape_of(x)[2:]
    if size is None:
        factors = per_dimension(scale_factor, len(lengths), "scale_factor")
        scalings = [_by_factor(*pair) for pair in zip(lengths, factors, strict=True)]
    else:
        counts = [checked_size(n) for n in per_dimension(size, len(lengths), "size")]
        scalings = [(count, length, count) for count, length in zip(counts, lengths, strict=True)]
    for n in (*lengths, *(count for count, _, _ in scalings)):
        require(convert(n) > 0, "the input or the result is empty", "use sizes of 1 or more")
    if mode == "area":
        return cover("interpolate", x, tuple(count for count, _, _ in scalings), is_mean=True)
    dtype = quotient_type(x) if mode in _SMOOTH else type_of(x)
    for axis, (count, old, new) in enumerate(scalings, 2):
        if align_corners:
            grid = Grid(count, lengths[axis - 2] - 1, 0, checked_size(reducers.max(count - 1, 1)))
        elif mode == "nearest":
            grid = Grid(count, old, 0, new)
        else:
            # The centre of an element is half a step in. Rounding down from it finds the nearest.
            grid = Grid(count, 2 * old, old - new * (mode in _SMOOTH), 2 * new)
        if not (same(old, new) and same(count, lengths[axis - 2])):
            x = resample(x, axis, grid, _SMOOTH.get(mode))
    return converted(x, dtype)


def _by_factor(length: Size, factor: Any) -> tuple[Size, int, int]:
    """Return the new size, and how many old elements become how many new ones."""
    is_usable = isinstance(factor, int | float) and 1e-6 <= factor < math.inf
    require(is_usable, f"the scale factor is {factor!r}", "use a positive number")
    ratio = Fraction(factor).limit_denominator(1 << 20)
    exact = length * ratio.numerator // ratio.denominator
    count = math.floor(length * factor) if isinstance(length, int) else checked_size(exact)
    return count, ratio.denominator, ratio.numerator


def resample(
    x: Tensor, axis: int, grid: Grid, weights: Weights | None, only_inside: bool = False
) -> Tensor:
    """Blend the elements around each sample, or without `weights` take the one at or before it.

    The ends repeat outwards, or with `only_inside` the weights beyond them go to the rest.
    """
    last, working = shape_of(x)[axis] - 1, working_type(quotient_type(x))

    def value(*index: Any) -> Any:
        place = index[axis] * grid.step + grid.start

        def neighbour(offset: int) -> Any:
            clamped = reducers.min(reducers.max(place // grid.unit + offset, 0), last)
            return x(*replaced(index, axis, clamped))

        if weights is None:
            return neighbour(0)
        fraction = (place % grid.unit).cast(working) / grid.unit
        taps = weights(fraction)
        if only_inside:
            at = place // grid.unit
            taps = {k: if_then_else((at >= -k) & (at <= last - k), w, 0) for k, w in taps.items()}
        first, *rest = (neighbour(k).cast(working) * w for k, w in taps.items())
        return sum(rest, first) / sum(taps.values()) if only_inside else sum(rest, first)

    return in_bounds(stage(replaced(x.shape, axis, grid.count), value, "interpolate"))
