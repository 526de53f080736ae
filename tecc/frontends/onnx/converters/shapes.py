"""The operators that rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from tecc import ops
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.known import decided, literal, numbers, proven, sizes_in, tidy
from tecc.frontends.onnx.refusals import supported
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, broadcast_shape
from tecc.lang.whole.layout import quotient, reshaped
from tecc.lang.whole.operation import in_bounds, require, stage
from tecc.lang.whole.sizes import (
    Shape,
    Size,
    checked_axes,
    checked_axis,
    product,
    replaced,
    same,
    scaled,
    shape_of,
    shifted,
)
from tecc.ops.padding import Margins

register(
    {
        "Transpose": lambda x, perm=None: ops.transpose(x, perm),
        "Concat": lambda *parts, axis: parts[0] if len(parts) == 1 else ops.concat(parts, axis),
        "Unsqueeze": lambda x, axes: ops.expand_dims(x, numbers(axes, "axes")),
        "Tile": lambda x, repeats: ops.tile(x, sizes_in(repeats, "a count")),
    }
)

Run = tuple[Size, int, Size]
"""The start, the step and the length of a slice."""
_FAR = 1 << 31
"""Exporters write "to the end" as the greatest int32 or int64."""
_sources: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()


@converts("Reshape")
def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    old, given = shape_of(x), sizes_in(shape, "a shape")
    new = tuple(old[d] if same(n, 0) and not allowzero else n for d, n in enumerate(given))
    problem = f"cannot reshape {old} to {new}"
    for d in (d for d, n in enumerate(new) if same(n, -1)):
        new = replaced(new, d, tidy(quotient(old, replaced(new, d), problem)))
    agreed([product(old), product(new)], problem, "pass sizes that keep the number of elements")
    return viewed(x, new)


def viewed(x: Tensor, shape: Shape) -> Tensor:
    """`reshaped`, straight from the source of an earlier one, so that a round trip vanishes."""
    source = before_reshaping(x)
    if (result := reshaped(source, shape)) is not source:
        _sources[result] = source
    return result


def before_reshaping(x: Tensor) -> Tensor:
    return _sources.get(x, x)


@converts("Flatten")
def _flatten(x: Tensor, *, axis: int) -> Tensor:
    shape, d = shape_of(x), axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return viewed(x, (product(shape[:d]), product(shape[d:])))


@converts("Squeeze")
def _squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is None:
        # An open size of 1 would change the number of dimensions.
        for n in shape_of(x):
            problem = f"a size of 1 in the shape {x.shape} would be squeezed out"
            require(isinstance(n, int) or n != 1, problem, "compile the model for that shape")
    return ops.squeeze(x, None if axes is None else numbers(axes, "axes"))


@converts("Expand")
def _expand(x: Tensor, shape: Tensor) -> Tensor:
    new = broadcast_shape(shape_of(x), tuple(sizes_in(shape, "a shape")))
    if len(new) == x.ndim and all(map(same, new, shape_of(x))):
        return x
    return ops.broadcast_to(x, new) if (value := literal(x)) is x else ops.full(new, value, x.dtype)


@converts("Slice")
def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    bounds = sizes_in(starts, "a start"), sizes_in(ends, "an end")
    count = len(bounds[0])
    along = checked_axes(range(count) if axes is None else numbers(axes, "axes"), x.ndim)
    strides = [1] * count if steps is None else numbers(steps, "a step")
    slices = zip(along, *bounds, strides, strict=True)
    return sliced(x, {d: _run(shape_of(x)[d], *rest) for d, *rest in slices})


def _run(extent: Size, start: Size, end: Size, step: int) -> Run:
    last = extent if step > 0 else extent - 1
    first, stop = _bound(start, extent, 0, last), _bound(end, extent, -(step < 0), last)
    step = max(-_FAR, min(step, _FAR))
    span = stop - first if step > 0 else first - stop
    length = tidy(reducers.max(convert((span + abs(step) - 1) // abs(step)), 0))
    return first, step, length


def _bound(given: Size, extent: Size, low: int, high: Size) -> Size:
    """Count from the end if negative, and clamp.

    A symbolic bound, as in `positions[:n]`, is checked instead: its size is then simply `n`.
    """

    def clamped(at: Any) -> Size:
        return tidy(reducers.min(reducers.max(convert(at), low), high))

    if isinstance(given, int):
        is_far = abs(given) >= _FAR - 1 and not (isinstance(extent, int) and extent >= _FAR - 1)
        if is_far:
            return tidy(high) if given > 0 else clamped(low)
        return clamped(given + extent if given < 0 else given)
    is_negative = decided(given < 0)
    if is_negative is None:
        return clamped(scalar.if_then_else(given < 0, given + extent, given))
    at = tidy(given + extent) if is_negative else given
    if proven(convert(at) >= high) or proven(convert(at) <= low):
        return clamped(at)
    problem = f"the bound {given} of a slice is outside a dimension of size {extent}"
    is_inside = scalar.all(convert(at) >= low, convert(at) <= high)
    require(is_inside, problem, "pass a smaller input, or compile the model for this shape")
    return at


def sliced(x: Tensor, runs: dict[int, Run]) -> Tensor:
    """Take a run, which must be in bounds, from some of the dimensions."""
    every = [runs.get(d, (0, 1, n)) for d, n in enumerate(shape_of(x))]
    whole = [(0, 1, n) for n in shape_of(x)]
    if all(map(same, itertools.chain(*every), itertools.chain(*whole))):
        return x

    def source(*index: Any) -> Any:
        pairs = zip(index, every, strict=True)
        return x(*(shifted(scaled(i, step), start) for i, (start, step, _) in pairs))

    return in_bounds(stage([length for _, _, length in every], source, "slice"))


@converts("Split")
def _split(
    x: Tensor, split: Any = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Tensor]:
    d = checked_axis(axis, x.ndim)
    extent, count = shape_of(x)[d], outputs
    if num_outputs not in (None, count):
        raise ValueError(f"num_outputs is {num_outputs}, but it has {count} outputs")
    if split is None:
        width = tidy((extent + count - 1) // count)
        lengths = [*[width] * (count - 1), tidy(extent - width * (count - 1))]
    else:
        lengths = sizes_in(split, "lengths")
    problem = f"cannot split a size of {extent} into {lengths}"
    agreed([extent, tidy(sum(lengths))], problem, "pass a size that is their sum")
    require(scalar.all(*(convert(n) >= 0 for n in lengths)), problem, "pass a larger size")
    starts = itertools.accumulate(lengths, initial=0)
    return [sliced(x, {d: (tidy(at), 1, n)}) for at, n in zip(starts, lengths, strict=False)]


@converts("Pad")
def _pad(
    x: Tensor, pads: Any, value: Any = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    along = checked_axes(None if axes is None else numbers(axes, "axes"), x.ndim)
    given = sizes_in(pads, "margins")
    pairs = dict(
        zip(along, zip(given[: len(along)], given[len(along) :], strict=True), strict=True)
    )
    margins = [pairs.get(d, (0, 0)) for d in range(x.ndim)]
    supported(mode in ("constant", "edge", "reflect", "wrap"), f"the mode {mode!r}")
    if isinstance(value, Tensor):
        value = reshaped(value, ()) if literal(value) is value else literal(value)
    # A constant margin can be cropped from the other end. Other margins copy what is left.
    if mode == "constant":
        return _cropped(_extended(x, margins, mode, 0 if value is None else value), margins)
    return _extended(_cropped(x, margins), margins, mode, 0)


def _extended(x: Tensor, margins: Margins, mode: str, value: Any) -> Tensor:
    added = [_at_least_zero(pair) for pair in margins]
    return x if all(same(n, 0) for pair in added for n in pair) else ops.pad(x, added, mode, value)


def _cropped(x: Tensor, margins: Margins) -> Tensor:
    """Apply the margins that are negative."""
    cuts = [_at_least_zero([-n for n in pair]) for pair in margins]
    return sliced(x, {d: (a, 1, tidy(shape_of(x)[d] - a - b)) for d, (a, b) in enumerate(cuts)})


def _at_least_zero(sizes: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(max(n, 0) if isinstance(n, int) else tidy(reducers.max(n, 0)) for n in sizes)


@converts("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, channels, height, width), b = shape_of(x), blocksize
    c = tidy(channels // (b * b))
    parts, order = {
        "DCR": ((b, b, c), (0, 3, 4, 1, 5, 2)),
        "CRD": ((c, b, b), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = ops.transpose(ops.reshape(x, (n, *parts, height, width)), order)
    return ops.reshape(blocks, (n, c, height * b, width * b))


@converts("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, height, width), b = shape_of(x), blocksize
    blocks = ops.reshape(x, (n, c, height // b, b, width // b, b))
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return ops.reshape(ops.transpose(blocks, order), (n, c * b * b, height // b, width // b))
