"""NumPy's functions that rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tecc.lang import functions as scalar
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, element, require_broadcasts
from tecc.lang.whole.layout import reshaped, transpose
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, result_type
from tecc.lang.whole.sizes import (
    as_tuple,
    checked_axes,
    checked_axis,
    integer,
    product,
    replaced,
    same,
    shape_of,
    size,
    sizes,
)
from tecc.lang.whole.slicing import subscript


def along(a: Operand, axis: Any) -> tuple[Tensor, int]:
    """Check a tensor and one of its axes. For None, NumPy works on the flattened tensor."""
    x = as_tensor(a)
    if axis is None:
        return reshaped(x, (product(shape_of(x)),)), 0
    return x, checked_axis(axis, x.ndim)


def cut(x: Tensor, axis: int, key: Any) -> Tensor:
    """Index one dimension."""
    return subscript(x, (*[slice(None)] * axis, key))


@operation
def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    x = as_tensor(input)
    shape = shape_of(x) or (1,)
    first, last = (checked_axis(dim, len(shape)) for dim in (start_dim, end_dim))
    require(first <= last, f"dimension {start_dim} comes after {end_dim}", "swap them")
    return reshaped(x, (*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]))


@operation
def squeeze(a: Operand, axis: Any = None) -> Tensor:
    """Remove these dimensions of size 1, or all that are declared as 1."""
    x = as_tensor(a)
    shape = shape_of(x)
    gone = [d for d in checked_axes(axis, x.ndim) if axis is not None or same(shape[d], 1)]
    for d in gone:
        problem = f"axis {d} of the shape {shape} is not of size 1"
        require(convert(shape[d]).equal(1), problem, "pick one element of it with an index")
    return subscript(x, tuple(0 if d in gone else slice(None) for d in range(x.ndim)))


@operation
def expand_dims(a: Operand, axis: Any) -> Tensor:
    """Add dimensions of size 1, at these places of the result."""
    x = as_tensor(a)
    rank = x.ndim + len(as_tuple(axis))
    new = checked_axes(as_tuple(axis), rank)
    return subscript(x, tuple(None if d in new else slice(None) for d in range(rank)))


@operation
def swapaxes(a: Operand, axis1: int, axis2: int) -> Tensor:
    """Exchange two dimensions."""
    x = as_tensor(a)
    first, second = (checked_axis(axis, x.ndim) for axis in (axis1, axis2))
    return transpose(x, [{first: second, second: first}.get(d, d) for d in range(x.ndim)])


@operation
def broadcast_to(array: Operand, shape: Any) -> Tensor:
    """Repeat along new leading dimensions, and along those of size 1."""
    x = as_tensor(array)
    require_broadcasts(x, sizes(shape), "the tensor")
    return stage(sizes(shape), lambda *i: element(x, i), "broadcast_to")


@operation
def flip(m: Operand, axis: Any = None) -> Tensor:
    """Reverse an axis, a tuple of axes, or all."""
    x = as_tensor(m)
    axes = checked_axes(axis, x.ndim)
    return subscript(x, tuple(slice(None, None, -1 if d in axes else 1) for d in range(x.ndim)))


@operation
def roll(a: Operand, shift: Any, axis: int | None = None) -> Tensor:
    """Move elements along an axis. Those that leave at one end come in at the other."""
    (x, d), by = along(a, axis), size(shift, "the shift")
    rolled = stage(x.shape, lambda *i: x(*replaced(i, d, (i[d] - by) % x.shape[d])), "roll")
    return reshaped(rolled, shape_of(as_tensor(a)))


@operation
def repeat(a: Operand, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeat each element `repeats` times in a row."""
    (x, d), times = along(a, axis), size(repeats, "repeats")
    shape = replaced(x.shape, d, x.shape[d] * times)
    return stage(shape, lambda *i: x(*replaced(i, d, i[d] // times)), "repeat")


@operation
def tile(A: Operand, reps: Any) -> Tensor:
    """Repeat the whole tensor along each of its last dimensions."""
    x, counts = as_tensor(A), sizes(reps, "each count")
    rank = max(x.ndim, len(counts))
    shape, counts = (((1,) * rank + one)[len(one) :] for one in (shape_of(x), counts))

    def source(*index: Any) -> Any:
        dimensions = zip(index, shape, counts, strict=True)
        return element(x, [i if same(count, 1) else i % n for i, n, count in dimensions])

    return stage([n * count for n, count in zip(shape, counts, strict=True)], source, "tile")


def _tensors(arrays: Sequence[Operand]) -> list[Tensor]:
    is_list = isinstance(arrays, list | tuple) and len(arrays) > 0
    require(is_list, "the first argument is not a list of tensors", "write [a, b]")
    return [as_tensor(x) for x in arrays]


@operation
def concatenate(arrays: Sequence[Operand], axis: int | None = 0) -> Tensor:
    """Join tensors along a dimension that they have."""
    parts = [along(x, axis)[0] for x in _tensors(arrays)]
    d, dtype = along(parts[0], axis)[1], result_type(*parts)
    problem = f"cannot join the shapes {', '.join(dict.fromkeys(str(x.shape) for x in parts))}"
    remedy = f"make them equal in each dimension but {d}"
    require(all(x.ndim == parts[0].ndim for x in parts), problem, remedy)
    columns = list(zip(*map(shape_of, parts), strict=True))
    starts = [0, *itertools.accumulate(columns[d], lambda a, b: size(a + b))]
    shape = [starts[-1] if i == d else agreed(x, problem, remedy) for i, x in enumerate(columns)]

    def among(first: int, stop: int, index: Any) -> Any:
        """Halving keeps the conditions shallow, however many the parts are."""
        if stop - first == 1:
            own = index[d] - starts[first] if first else index[d]
            return parts[first](*replaced(index, d, own)).cast(dtype)
        middle = (first + stop) // 2
        halves = among(first, middle, index), among(middle, stop, index)
        return scalar.if_then_else(index[d] < starts[middle], *halves)

    return stage(shape, lambda *i: among(0, len(parts), i), "concatenate")


concat = concatenate


@operation
def stack(arrays: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    return concatenate([expand_dims(x, integer(axis, "axis")) for x in _tensors(arrays)], axis)


@operation
def split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cut into a number of equal parts, or before each of a list of positions."""
    x, d = along(ary, integer(axis, "axis"))
    if isinstance(indices_or_sections, list | tuple):
        ends = [None, *indices_or_sections, None]
        return [cut(x, d, slice(*pair)) for pair in itertools.pairwise(ends)]
    count, length = integer(indices_or_sections, "the number of parts", 1), shape_of(x)[d]
    problem = f"a size of {length} does not divide into {count} equal parts"
    require(convert(length % count).equal(0), problem, "pass the positions of the cuts as a list")
    width = size(length // count)

    def part(start: Any) -> Tensor:
        shape = replaced(x.shape, d, width)
        return stage(shape, lambda *i: x(*replaced(i, d, i[d] + start)), "split")

    return [part(number * width) for number in range(count)]
