"""`decl_tensor_intrin`: a small compute, paired with statements that do the same."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tecc.errors import ExpressionError, here
from tecc.ir.expr import Buffer
from tecc.ir.stmt import Stmt
from tecc.ir.walk import buffers_read, map_accesses
from tecc.lang.buffers import BufferView
from tecc.lang.extern import check_statement, views
from tecc.lang.functions import Variable, checked_name
from tecc.lang.ir_builder import as_statement
from tecc.lang.tensor import ComputeOp, PlaceholderOp, Tensor, operations_of


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    name: str
    op: ComputeOp
    buffers: dict[Buffer, Buffer]
    """For each tensor of `op`, the buffer that the statements use."""
    body: Stmt | None
    """Overwrites the outputs."""
    reset: Stmt | None
    """Starts a reduction."""
    update: Stmt | None
    """Adds to a reduction."""


def decl_tensor_intrin(
    op: Any,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, BufferView] | None = None,
    scalar_params: Sequence[Variable] | None = None,
) -> TensorIntrin:
    """Declare that `fcompute(ins, outs)` computes `op`, for use with `tensorize`.

    It returns one statement, or the triple `(body, reset, update)`. They are taken on trust.
    `scalar_params` are variables of `op`, which `fcompute` gets as a third list if it takes one.
    """
    origin = here(f"intrinsic '{checked_name(name)}'")
    (op,) = operations_of([op], "decl_tensor_intrin")
    if not isinstance(op, ComputeOp) or not all(
        isinstance(tensor.op, PlaceholderOp) for tensor in op.input_tensors
    ):
        raise ExpressionError("it needs one compute on placeholders", "declare such a one", origin)
    declared = bound_buffers(binds)
    buffers: dict[Buffer, Buffer] = {
        t.buffer: declared.get(t.buffer, t.buffer) for t in (*op.input_tensors, *op.outputs)
    }
    ins, outs = ([buffers[t.buffer] for t in side] for side in (op.input_tensors, op.outputs))
    scalars = list(scalar_params or ())
    if not all(isinstance(scalar, Variable) for scalar in scalars):
        raise ExpressionError("scalar_params must be variables", "list tecc.var only", origin)
    takes_scalars = scalar_params is not None and len(inspect.signature(fcompute).parameters) > 2
    result = fcompute(*views(ins, outs), *[scalars] * takes_scalars)
    given = list(result) if isinstance(result, tuple | list) else [result, None, None]
    if len(given) != 3:
        raise ExpressionError(f"it gives {len(given)} statements", "give one or three", origin)
    # The statements may also name the buffers of `binds` themselves.
    named = {view.buffer: declared[tensor.buffer] for tensor, view in (binds or {}).items()}
    stmts = [
        None if one is None else map_accesses(as_statement(one), lambda x, i: (named.get(x, x), i))
        for one in given
    ]
    for stmt in filter(None, stmts):
        check_statement(stmt, ins, outs, origin)
    if stmts[1] and not set(buffers_read(stmts[1])).isdisjoint(ins):
        raise ExpressionError("its reset reads an input", "only start the outputs there", origin)
    return TensorIntrin(name, op, buffers, *stmts)


def bound_buffers(binds: Any) -> dict[Buffer, Buffer]:
    """Check a `binds` argument, and return the layout that it gives each tensor's buffer."""
    pairs: list[tuple[Any, Any]] = (
        list(binds.items()) if isinstance(binds, Mapping) else [(binds, None)] * bool(binds)
    )
    for tensor, view in pairs:
        if not (isinstance(tensor, Tensor) and isinstance(view, BufferView)):
            raise ExpressionError(
                "binds is not a map of tensors", "write {A: tecc.decl_buffer(...)}"
            )
        if view.memory is not view.buffer:
            raise ExpressionError(f"{view!r} is a view of another buffer", "leave data= out")
        if (view.buffer.shape, view.dtype) != (tensor.buffer.shape, tensor.dtype):
            remedy = "declare it with the tensor's shape and dtype"
            raise ExpressionError(f"{view!r} does not fit {tensor!r}", remedy)
    return {
        tensor.buffer: Buffer(tensor.name, x.buffer.dtype, x.buffer.shape, strides=x.buffer.strides)
        for tensor, x in pairs
    }
