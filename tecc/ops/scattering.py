"""Writes to a copy of a tensor at positions that a tensor holds. Repeats apply in order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Final

from tecc.lang import reducers
from tecc.lang.ir_builder import IRBuilder
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import (
    as_tensor,
    broadcast_index,
    broadcast_shape,
    converted,
    require_broadcasts,
)
from tecc.lang.whole.operation import operation, require
from tecc.lang.whole.promotion import Operand, type_of, working_type
from tecc.lang.whole.sizes import Index, Shape, as_tuple, replaced, shape_of
from tecc.lang.whole.slicing import from_either_end, positions
from tecc.ops.creation import full
from tecc.ops.gathering import require_within
from tecc.ops.shapes import along
from tecc.ops.statements import each_index, written

_MERGES: Final[dict[str | None, Callable[[Any, Any], Any]]] = {
    None: lambda old, new: new,
    "add": operator.add,
    "multiply": operator.mul,
    "max": reducers.max,
    "min": reducers.min,
}


@operation
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand, reduce: str | None = None
) -> Tensor:
    """The inverse of `gather`: put each element of `src` where `index` says, along `dim`.

    `reduce` merges with what is there, and is "add", "multiply", "max" or "min".
    """
    (x, d), at = along(input, dim), positions(index)
    require_within(at, x, d)
    is_scalar = not (isinstance(src, Tensor) and src.ndim)
    values = full(at.shape, src, x.dtype) if is_scalar else src
    require_within(at, values, None)
    return _put("scatter", x, [d], [at], values, shape_of(at), [d], lambda i: i, reduce)


@operation
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Operand, accumulate: bool | str = False
) -> Tensor:
    """Do `x[indices] = values`, for tensors that index the first dimensions, or with `+=`.

    `accumulate` may also be one of the reductions of `scatter`.
    """
    x, given = as_tensor(input), [positions(one) for one in as_tuple(indices)]
    problem = f"there are {len(given)} tensors of indices for the shape {x.shape}"
    require(0 < len(given) <= x.ndim, problem, "give one for each of the first dimensions")
    shared = broadcast_shape(*map(shape_of, given))
    shape, count = (*shared, *shape_of(x)[len(given) :]), len(shared)
    source = values if isinstance(values, Tensor) else full((), values, x.dtype)
    require_broadcasts(source, shape, "the tensor of values")
    lined_up = [one[(..., *[None] * (len(shape) - count))] for one in given]
    reduce = accumulate if isinstance(accumulate, str) else "add" if accumulate else None

    def target(index: Index) -> Index:
        return [0] * len(given) + list(index[count:])

    return _put(
        "index_put", x, range(len(given)), lined_up, source, shape, range(count), target, reduce
    )


def _put(
    name: str,
    x: Tensor,
    indexed: Sequence[int],
    indices: list[Tensor],
    values: Tensor,
    updates: Shape,
    in_order: Sequence[int],
    target: Callable[[Index], Index],
    reduce: str | None,
) -> Tensor:
    """Apply an update for each index of the shape `updates`.

    It goes to `target(index)`, but for the dimensions `indexed`, which `indices` give. Updates can
    collide only along the dimensions `in_order`, so the others run in parallel.
    """
    require(reduce in _MERGES, f"there is no reduction {reduce!r}", f"use one of {list(_MERGES)}")
    dtype = working_type(type_of(x)) if reduce else type_of(x)
    serial = tuple(n if d in in_order else 1 for d, n in enumerate(updates))
    parallel = tuple(1 if d in in_order else n for d, n in enumerate(updates))

    def write(builder: IRBuilder, old: Any, new: Any, *rest: Any) -> None:
        *places, result = rest
        with each_index(builder, shape_of(x)) as index:
            result[index] = old[index]
        with each_index(builder, parallel) as line, each_index(builder, serial, "serial") as step:
            index = [step[d] if d in in_order else line[d] for d in range(len(updates))]
            at = target(index)
            for d, tensor, place in zip(indexed, indices, places, strict=True):
                position = place[broadcast_index(tensor, index)]
                at = replaced(at, d, from_either_end(position, x.shape[d]))
            item = new[broadcast_index(values, index)].cast(type_of(x))
            result[at] = _MERGES[reduce](result[at], item)

    return converted(
        written(name, shape_of(x), [dtype], [x, values, *indices], write)[0], type_of(x)
    )
