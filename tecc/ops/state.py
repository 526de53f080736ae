"""`update`, which changes part of an input in place."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from itertools import zip_longest
from typing import Any, Final

from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.ir.build import product
from tecc.ir.expr import ONE, Const, Var
from tecc.lang.constants import ConstantOp
from tecc.lang.declare import compute
from tecc.lang.expression import convert
from tecc.lang.ir_builder import IRBuilder
from tecc.lang.state import updated_by
from tecc.lang.tensor import ComputeOp, PlaceholderOp, Tensor
from tecc.lang.whole.broadcasting import as_tensor
from tecc.lang.whole.operation import operation, require
from tecc.lang.whole.sizes import shape_of
from tecc.ops.statements import written

_FEW: Final = 4096
"""So many elements are copied sooner than another thread could start."""


@operation
def update(state: Tensor, values: Tensor, at: Any) -> Tensor:
    """`state`, with `values` written over a part of it.

    It happens in place: `state` is a placeholder, or an update of one, and a call changes that
    argument. `at` is the index where the values begin, and may leave out last dimensions. Or it is
    a function from an index of `values` to one of `state`; of two for one place, the later wins.
    """
    is_input = isinstance(state, Tensor) and isinstance(state.op, PlaceholderOp)
    is_state = is_input or (isinstance(state, Tensor) and updated_by(state.op) is not None)
    remedy = "pass a tecc.placeholder, or the result of an earlier update"
    require(is_state and not isinstance(state.op, ConstantOp), "the state is not an input", remedy)
    block = as_tensor(values)
    problem = f"the values are {block.dtype}, and the state is {state.dtype}"
    require(block.dtype == state.dtype, problem, "convert them with .astype")
    place = _placing(at)
    # Declared as a compute, the places get its checks and its errors.
    places = compute(block.shape, place, "update.at")
    place_op = (places[0] if isinstance(places, tuple) else places).op
    problem = (
        f"the values are placed by {place_op.num_outputs} indices, in a state of {state.shape}"
    )
    require(place_op.num_outputs == state.ndim, problem, "give one for each dimension")
    sources = [block, *place_op.input_tensors]
    require(state not in set(sources), "it reads the state that it writes", "read a copy of that")

    def write(builder: IRBuilder, _: Any, source: Any, *rest: Any) -> None:
        with ExitStack() as loops:
            index = [
                0 if kind is None else loops.enter_context(builder.for_range(0, n, "i", kind))
                for n, kind in zip(block.shape, _loop_kinds(place_op, place), strict=True)
            ]
            rest[-1][place(*index)] = source[tuple(index)]

    name, dtypes = f"{state.name}.update", [state.buffer.dtype]
    (result,) = written(name, shape_of(state), dtypes, [state, *sources], write)
    result.op.is_update = True
    return result


def _placing(at: Any) -> Callable[..., Any]:
    if callable(at) and not isinstance(at, Tensor):
        return wraps(at)(lambda *index: _as_tuple(at(*index)))
    starts = list(map(_start, _as_tuple(at)))
    return lambda *index: tuple(i + x for i, x in zip_longest(index, starts, fillvalue=0))


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, tuple | list) else (index,)


def _start(start: Any) -> Any:
    if not isinstance(start, Tensor):
        return start
    remedy = "pass one element, or a function such as lambda i: places[i]"
    require(start.ndim == 0, f"the start is a tensor of shape {start.shape}", remedy)
    return start[()]


def _loop_kinds(places: ComputeOp, place: Callable[..., Any]) -> list[str | None]:
    """A loop may be spread if it alone moves one of the indices, and does so in even steps."""
    indices = [Poly.of(convert(x).as_index()) for x in place(*(a.var for a in places.axis))]
    axes = [axis.symbol for axis in places.axis]

    def is_spread(axis: Var, index: Poly) -> bool:
        line = index.linear_in(axis)
        # To the proof that iterations are independent, two reads of a start may differ.
        return bool(line and line[0].constant and not (line[1].uses(axes) or line[1].expr().reads))

    count = simplify(product(places.output(0).buffer.shape))
    is_large = not isinstance(count, Const) or count.value > _FEW
    kinds: list[str | None] = []
    for axis, size in zip(axes, places.output(0).buffer.shape, strict=True):
        if size is ONE:
            kinds.append(None)
        elif axis is axes[-1] and is_spread(axis, indices[-1]):
            kinds.append("vectorize")
        elif is_large and not any(kinds) and any(is_spread(axis, index) for index in indices):
            kinds.append("parallel")
        else:
            kinds.append("serial")
    return kinds
