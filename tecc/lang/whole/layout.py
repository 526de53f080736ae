"""`reshape` and `transpose`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor
from tecc.lang.whole.operation import in_bounds, operation, require, stage
from tecc.lang.whole.promotion import Operand, type_of, typed
from tecc.lang.whole.sizes import (
    Index,
    Shape,
    checked_axes,
    product,
    replaced,
    same,
    shape_of,
    size,
    sizes,
)


@operation
def transpose(a: Operand, axes: Any = None) -> Tensor:
    """Put the dimensions in the order of `axes`, which by default reverses them."""
    x = as_tensor(a)
    order = tuple(reversed(range(x.ndim))) if axes is None else checked_axes(axes, x.ndim)
    require(len(order) == x.ndim, f"{axes} does not order {x.ndim} dimensions", "list each once")
    shape = [x.shape[axis] for axis in order]
    return stage(shape, lambda *i: x(*(i[order.index(d)] for d in range(x.ndim))), "transpose")


@operation
def reshape(a: Operand, shape: Any) -> Tensor:
    """Give the same elements another shape, in row-major order. One size may be -1."""
    x, new = as_tensor(a), sizes(shape)
    problem, count = f"cannot reshape {x.shape} to {new}", product(shape_of(x))
    if unknown := [d for d, n in enumerate(new) if same(n, -1)]:
        require(len(unknown) == 1, problem, "use -1 for one size at most")
        new = replaced(new, unknown[0], quotient(shape_of(x), replaced(new, unknown[0]), problem))
    agreed([count, product(new)], problem, "keep the number of elements")
    return reshaped(x, new)


def quotient(whole: Shape, part: Shape, problem: str) -> Any:
    """Cancel equal sizes first: the simplifier cannot divide by one that may be 0."""
    above, below = list(whole), []
    for n in part:
        require(not same(n, 0), problem, "-1 is ambiguous beside a size of 0")
        if twins := [d for d, other in enumerate(above) if same(n, other)]:
            del above[twins[0]]
        else:
            below.append(n)
    return size(convert(product(above)) // product(below))


def reshaped(x: Tensor, new: Shape) -> Tensor:
    """`reshape`, for a shape that is known to fit."""
    old = shape_of(x)
    if len(old) == len(new) and all(map(same, old, new)):
        return x
    if same(product(old), 0):
        return stage(new, lambda *i: typed(0, type_of(x)), "reshape")

    def source(*index: Any) -> Any:
        at = dict.fromkeys(range(len(old)), 0)
        for read, written in _groups(old, new):
            flat = ravel([index[d] for d in written], tuple(new[d] for d in written))
            at.update(zip(read, unravel(flat, tuple(old[d] for d in read)), strict=True))
        return x(*at.values())

    return in_bounds(stage(new, source, "reshape"))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Pair runs of dimensions that hold equally many elements. Only such a run needs division."""
    left, right = ([d for d, n in enumerate(shape) if not same(n, 1)] for shape in (old, new))
    while left and right and same(old[left[-1]], new[right[-1]]):
        yield [left.pop()], [right.pop()]
    while left or right:
        ends = {
            convert(product(new[d] for d in right[:j])).exact: j for j in range(len(right), 0, -1)
        }
        counts = (convert(product(old[d] for d in left[: i + 1])).exact for i in range(len(left)))
        matches = ((i, ends[count]) for i, count in enumerate(counts, 1) if count in ends)
        i, j = next(matches, (len(left), len(right)))
        yield left[:i], right[:j]
        left, right = left[i:], right[j:]


def ravel(index: Index, shape: Shape) -> Any:
    flat = index[0] if index else 0
    for i, n in zip(index[1:], shape[1:], strict=True):
        flat = flat * n + i
    return flat


def unravel(flat: Any, shape: Shape) -> list[Any]:
    index = []
    for n in shape[:0:-1]:
        flat, rest = flat // n, flat % n
        index.append(rest)
    return [flat, *reversed(index)] if shape else []
