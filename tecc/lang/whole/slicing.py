"""NumPy's indexing: integers, slices, `None`, `...` and tensors of positions."""

from __future__ import annotations

from typing import Any, NamedTuple

from tecc.errors import ExpressionError
from tecc.ir.dtypes import INT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import Expression, convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor, broadcast_shape, element, require_broadcasts
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, type_of, typed
from tecc.lang.whole.sizes import Size, integer, scaled, shape_of, shifted, size


class _Run(NamedTuple):
    """The positions `start, start + step, ...` that a slice picks."""

    start: Size
    step: int
    length: Size


@operation
def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[key]`."""
    entries = list(key) if isinstance(key, tuple) else [key]
    is_point = [not (e is None or e is ... or isinstance(e, slice)) for e in entries]
    points = [position for position, flag in enumerate(is_point) if flag]
    are_adjacent = bool(points) and all(is_point[points[0] : points[-1]])
    extents = iter(shape_of(x))
    parts = [None if e is None else (e, next(extents)) for e in _spelled_out(entries, x)]
    picks = [part and _pick(*part) for part in parts]

    # As in NumPy, the positions' dimensions replace the indexed ones, or else go first.
    shared = broadcast_shape(*(shape_of(pick) for pick in picks if isinstance(pick, Tensor)))
    is_kept = [pick is None or isinstance(pick, _Run) for pick in picks]
    first = is_kept.index(False) if are_adjacent else 0
    shape = [pick.length if pick else 1 for pick, kept in zip(picks, is_kept, strict=True) if kept]

    def source(*index: Any) -> Any:
        own = iter(index[:first] + index[first + len(shared) :])
        at = []
        for part, pick in zip(parts, picks, strict=True):
            if part is None:
                next(own)
            elif isinstance(pick, _Run):
                at.append(shifted(scaled(next(own), pick.step), pick.start))
            elif isinstance(pick, Tensor):
                at.append(from_either_end(element(pick, index[first:][: len(shared)]), part[1]))
            else:
                at.append(pick)
        return x(*at)

    name = "gather" if any(isinstance(pick, Tensor) for pick in picks) else "slice"
    return stage([*shape[:first], *shared, *shape[first:]], source, name)


@operation
def slice_put(input: Tensor, key: Any, values: Operand, accumulate: bool = False) -> Tensor:
    """Do `x[key] = values`, or with `+=`, to a copy. The key has integers, slices and `...`."""
    x, entries = as_tensor(input), list(key) if isinstance(key, tuple) else [key]
    require(all(e is not None for e in entries), "the key holds None", "reshape the values instead")
    picks = [_pick(*part) for part in zip(_spelled_out(entries, x), shape_of(x), strict=True)]
    is_plain = not any(isinstance(pick, Tensor) for pick in picks)
    require(is_plain, "the key holds a tensor", "use tecc.ops.index_put or tecc.ops.scatter")
    dtype = type_of(x)
    source = values if isinstance(values, Tensor) else as_tensor(typed(values, dtype))
    region = tuple(pick.length for pick in picks if isinstance(pick, _Run))
    require_broadcasts(source, region, "the tensor of values")

    def value(*index: Any) -> Any:
        tests, at = [], []
        for i, pick in zip(index, picks, strict=True):
            if not isinstance(pick, _Run):
                tests.append(i.equal(pick))
                continue
            distance, gap = i - pick.start if pick.step > 0 else pick.start - i, abs(pick.step)
            at.append(distance // gap)
            tests += [distance >= 0, at[-1] < pick.length, (distance % gap).equal(0)]
        old, new = x(*index), element(source, at).cast(dtype)
        if accumulate:
            new = old | new if dtype.is_bool else old + new
        return scalar.if_then_else(scalar.all(*tests), new, old)

    return stage(x.shape, value, "slice_put")


def _spelled_out(entries: list[Any], x: Tensor) -> list[Any]:
    """Replace `...`, or the missing end of the key, by whole slices."""
    dots = [position for position, entry in enumerate(entries) if entry is ...]
    require(len(dots) < 2, "there is more than one '...'", "write the others as ':'")
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    problem = f"'{x.name}' has {x.ndim} dimensions, but gets {x.ndim - spare} indices"
    require(spare >= 0, problem, "give one at most for each dimension")
    at = dots[0] if dots else len(entries)
    return [*entries[:at], *[slice(None)] * spare, *entries[at + 1 :]]


def _pick(entry: Any, extent: Size) -> Any:
    if isinstance(entry, slice):
        return _run(entry, extent)
    remedy = "use an integer tensor, or tecc.ops.stack of the parts; for one element, use a tuple"
    require(not isinstance(entry, list), "a list is not an index", remedy)
    if isinstance(entry, Tensor) or (isinstance(entry, Expression) and not entry.is_pure):
        return positions(entry)
    at = size(from_either_end(convert(size(entry, "an index")), extent))
    problem = f"the index {entry} is outside a dimension of size {extent}"
    require(scalar.all(convert(at) >= 0, convert(at) < extent), problem, "use one in range")
    return at


def positions(given: Any) -> Tensor:
    """Check a tensor of indices."""
    x = as_tensor(given)
    if not x.buffer.dtype.is_integer:
        remedy = "use an integer type; to choose by a mask, use tecc.ops.where"
        raise ExpressionError(f"the indices '{x.name}' are {x.dtype}", remedy)
    return x


def from_either_end(index: Expression, extent: Size) -> Expression:
    """Count a negative index from the end."""
    if not index.node.dtype.is_signed:
        return index
    wide = index if index.is_pure else index.cast(INT64)
    return scalar.if_then_else(wide < 0, wide + extent, wide)


def _run(entry: slice, extent: Size) -> _Run:
    step = 1 if entry.step is None else integer(entry.step, "a step")
    require(step != 0, "the step of a slice is 0", "use another step")
    bounds = [None if x is None else size(x, "a slice's bound") for x in (entry.start, entry.stop)]
    if all(isinstance(x, int | None) for x in (extent, *bounds)):
        picked = range(extent)[bounds[0] : bounds[1] : step]
        return _Run(picked.start, step if len(picked) > 1 else 1, len(picked))
    # A bound needs clipping on one side only: past the other, the slice is empty anyway.
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    lower, upper = (
        end if x is None else clip(from_either_end(convert(_within_reach(x)), extent), end)
        for x, end, clip in zip(
            bounds if step > 0 else bounds[::-1],
            (low, high),
            (reducers.max, reducers.min),
            strict=True,
        )
    )
    length = reducers.max((upper - lower + abs(step) - 1) // abs(step), 0)
    return _Run(size(lower if step > 0 else upper), step, size(length))


def _within_reach(bound: Size) -> Size:
    """Bounds such as `sys.maxsize` mean "to the end", and would overflow."""
    return max(-(1 << 59), min(bound, 1 << 59)) if isinstance(bound, int) else bound
