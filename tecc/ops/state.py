"""`update`, which changes part of an input in place."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from tecc.ir.walk import loads_in
from tecc.lang.constants import ConstantOp
from tecc.lang.expression import convert
from tecc.lang.ir_builder import IRBuilder
from tecc.lang.state import updated_by
from tecc.lang.tensor import PlaceholderOp, Tensor, tensors_read
from tecc.lang.whole.broadcasting import as_tensor
from tecc.lang.whole.operation import operation, require
from tecc.lang.whole.sizes import same, shape_of
from tecc.ops.statements import written


@operation
def update(state: Tensor, values: Tensor, start: Any) -> Tensor:
    """`state`, with `values` written over the block that begins at the index `start`.

    It happens in place: `state` is a placeholder, or an update of one, and a call changes that
    argument. `start` may leave out the last dimensions, which then begin at 0.
    """
    is_input = isinstance(state, Tensor) and isinstance(state.op, PlaceholderOp)
    is_state = is_input or (isinstance(state, Tensor) and updated_by(state.op) is not None)
    remedy = "pass a tecc.placeholder, or the result of an earlier update"
    require(is_state and not isinstance(state.op, ConstantOp), "the state is not an input", remedy)
    block = as_tensor(values)
    starts = [convert(x) for x in (start if isinstance(start, tuple | list) else [start])]
    problem = f"{block!r} at {len(starts)} indices does not fit the state {state!r}"
    remedy = "give the values the state's dtype and number of dimensions"
    require(block.dtype == state.dtype and len(starts) <= block.ndim == state.ndim, problem, remedy)
    require(block is not state, "the values are the state itself", "pass a copy of it")
    sources = tensors_read(loads_in(x.as_index() for x in starts))
    require(state not in set(sources), "the start reads the state", "read it in a stage of its own")

    def write(builder: IRBuilder, _: Any, source: Any, *rest: Any) -> None:
        with ExitStack() as loops:
            index, kind = list[Any](), "parallel"
            for d, n in enumerate(shape_of(block)):
                kind = "vectorize" if d == block.ndim - 1 else kind
                loop = builder.for_range(0, n, f"i{d}", kind)
                index.append(0 if same(n, 1) else loops.enter_context(loop))
                kind = kind if same(n, 1) else "serial"
            place = [i + x for i, x in zip(index, starts, strict=False)] + index[len(starts) :]
            rest[-1][tuple(place)] = source[tuple(index)]

    name, dtypes = f"{state.name}.update", [state.buffer.dtype]
    (result,) = written(name, shape_of(state), dtypes, [state, block, *sources], write)
    result.op.is_update = True
    return result
