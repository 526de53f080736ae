"""Writes to a copy of a tensor at positions that a tensor holds. Repeats apply in order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, Final, NamedTuple

from tecc.ir.dtypes import INT64
from tecc.lang import reducers
from tecc.lang.expression import Expression, convert
from tecc.lang.functions import if_then_else
from tecc.lang.gradient.reductions import Factors, is_chosen
from tecc.lang.gradient.reverse import pulled_back
from tecc.lang.ir_builder import IRBuilder
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import (
    as_tensor,
    broadcast_index,
    broadcast_shape,
    converted,
    require_broadcasts,
)
from tecc.lang.whole.layout import ravel
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, type_of, working_type
from tecc.lang.whole.sizes import Index, Shape, as_tuple, replaced, shape_of
from tecc.lang.whole.slicing import from_either_end, positions
from tecc.ops.creation import full
from tecc.ops.gathering import require_within
from tecc.ops.reductions import widened
from tecc.ops.shapes import along
from tecc.ops.statements import each_index, written

_MERGES: Final[dict[str | None, Callable[[Any, Any], Any]]] = {
    None: lambda old, new: new,
    "add": operator.add,
    "multiply": operator.mul,
    "max": reducers.max,
    "min": reducers.min,
}


class _Updates(NamedTuple):
    """There is one for each index of `shape`."""

    shape: Shape
    indices: dict[int, Tensor]
    """Where each goes in these dimensions of the result."""
    in_order: Sequence[int]
    """They can collide only along these dimensions of theirs, so the others run in parallel."""
    target: Callable[[Index], Index]
    """Where each goes in the other dimensions."""

    def place(self, index: Index, shape: Shape, views: Sequence[Any] = ()) -> Index:
        """In a statement, the indices are read through `views`."""
        at = self.target(index)
        for (d, tensor), source in zip_longest(self.indices.items(), views):
            position = (tensor if source is None else source)[tuple(broadcast_index(tensor, index))]
            at = replaced(at, d, from_either_end(position, shape[d]))
        return at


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
    return _put("scatter", x, _Updates(shape_of(at), {d: at}, [d], lambda i: i), values, reduce)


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

    updates = _Updates(shape, dict(enumerate(lined_up)), range(count), target)
    return _put("index_put", x, updates, source, reduce)


def _put(name: str, x: Tensor, updates: _Updates, values: Tensor, reduce: str | None) -> Tensor:
    require(reduce in _MERGES, f"there is no reduction {reduce!r}", f"use one of {list(_MERGES)}")
    return converted(_merged(name, x, updates, values, reduce), type_of(x))


def _merged(name: str, x: Tensor, updates: _Updates, values: Tensor, reduce: str | None) -> Tensor:
    dtype = working_type(type_of(x)) if reduce else type_of(x)
    serial = tuple(n if d in updates.in_order else 1 for d, n in enumerate(updates.shape))
    parallel = tuple(1 if d in updates.in_order else n for d, n in enumerate(updates.shape))

    def write(builder: IRBuilder, old: Any, new: Any, *rest: Any) -> None:
        *places, result = rest
        with each_index(builder, shape_of(x)) as index:
            result[index] = old[index]
        with each_index(builder, parallel) as line, each_index(builder, serial, "serial") as step:
            index = [step[d] if d in updates.in_order else line[d] for d in range(len(serial))]
            at = updates.place(index, shape_of(x), places)
            item = new[broadcast_index(values, index)].cast(type_of(x))
            result[at] = _MERGES[reduce](result[at], item)

    (result,) = written(name, shape_of(x), [dtype], [x, values, *updates.indices.values()], write)
    result.op.pullback = partial(_pullback, x, updates, values, reduce, result)
    return result


def _pullback(
    x: Tensor, updates: _Updates, values: Tensor, reduce: str | None, result: Tensor, g: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Each element of the result is a reduction, of one old value and the updates that reach it."""
    name, lead = f"{result.name}.grad", g.ndim - x.ndim
    old = stage(x.shape, widened(x), name)
    new = stage(
        updates.shape, lambda *i: widened(values, type_of(x))(*broadcast_index(values, i)), name
    )

    def tabulate(part: Callable[[Any, Index], Any]) -> tuple[Tensor, Tensor]:
        return (
            stage(x.shape, lambda *i: part(old(*i), i), name),
            stage(updates.shape, lambda *i: part(new(*i), updates.place(i, shape_of(x))), name),
        )

    def total(part: Callable[[Any, Index], Any], how: str = "add") -> Tensor:
        first, rest = tabulate(part)
        return _merged(name, first, updates, rest, how)

    def wins(item: Any, at: Index) -> Any:
        return Expression(is_chosen(item.node, result(*at).node))

    def factor(number: int) -> Callable[[Any, Index], Any]:
        return lambda item, at: Expression(Factors.parts_of(item.node)[number])

    def others(item: Any, at: Index) -> Any:
        return Expression(Factors(*(part(*at).node for part in parts)).without(item.node))

    if reduce == "multiply":
        parts = total(factor(0), reduce), total(factor(1)), total(factor(2))
        shares = tabulate(others)
    elif reduce in ("max", "min"):
        ties = total(lambda item, at: wins(item, at).astype(g.dtype))
        shares = tabulate(lambda item, at: wins(item, at).astype(g.dtype) / ties(*at))
    else:
        shares = tabulate(lambda item, at: item.alike(1)) if reduce else _survivors(x, updates)

    def scaled(share: Any, index: Index) -> Any:
        return if_then_else(share, g(*index), 0) if share.dtype == "bool" else share * g(*index)

    def of_update(*i: Any) -> Any:
        return scaled(shares[1](*i[lead:]), (*i[:lead], *updates.place(i[lead:], shape_of(x))))

    pairs = [(x, stage(g.shape, lambda *i: scaled(shares[0](*i[lead:]), i), name))]
    if type_of(values).is_float:
        adjoint = stage((*g.shape[:lead], *updates.shape), of_update, name)
        pairs.append((values, pulled_back([(new, adjoint)], [values])[0]))
    return pairs


def _survivors(x: Tensor, updates: _Updates) -> tuple[Tensor, Tensor]:
    """Which old elements and which updates are not overwritten."""
    turn = stage(updates.shape, lambda *i: convert(ravel(i, updates.shape)).cast(INT64), "turn")
    last = _merged("turn.last", full(x.shape, -1), updates, turn, None)

    def is_last(*index: Any) -> Any:
        return last(*updates.place(index, shape_of(x))).equal(turn(*index))

    return last < 0, stage(updates.shape, is_last, "turn.is_last")
