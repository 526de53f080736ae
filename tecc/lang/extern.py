"""`extern`: a stage whose statements the user writes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError, Origin, here
from tecc.ir.build import strides_of
from tecc.ir.dtypes import FLOAT32, parse_dtype
from tecc.ir.expr import ZERO, Buffer, Var
from tecc.ir.stmt import NOTHING, Allocate, For, Free, Stmt, statements
from tecc.ir.walk import (
    buffers_written,
    children,
    exprs_in,
    loads_in,
    map_accesses,
    map_exprs,
    own_exprs,
    substituter,
)
from tecc.lang.axis import AxisVar
from tecc.lang.buffers import BufferView
from tecc.lang.declare import checked_shape
from tecc.lang.functions import checked_name
from tecc.lang.ir_builder import as_statement
from tecc.lang.limits import exceeded_limit
from tecc.lang.tensor import Operation, Tensor


class ExternOp(Operation):
    """Runs `stmt`, which reads `inputs` whole and writes the outputs."""

    inputs: tuple[Tensor, ...] = ()
    stmt: Stmt = NOTHING
    is_update: bool = False
    """Whether the output starts with the values of the first input, and replaces it."""

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(self.inputs))


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """Declare tensors that the statement `fcompute(ins, outs)` writes, given two lists of buffers.

    A list of shapes gives a list of tensors. `dtype`, one or a list, defaults to the inputs'.
    `in_buffers` and `out_buffers`, from `decl_buffer`, are what `fcompute` gets for the tensors.
    """
    origin = here(f"stage '{checked_name(name)}'")
    if not (isinstance(inputs, list | tuple) and all(isinstance(x, Tensor) for x in inputs)):
        raise ExpressionError("the inputs are not a list of tensors", "write [A, B]", origin)
    is_several = isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple)
    shapes = [checked_shape(one, origin) for one in (shape if is_several else [shape])]
    if dtype is None and out_buffers is not None:
        dtype = [getattr(view, "dtype", None) for view in _listed(out_buffers)]
    given = {tensor.buffer.dtype for tensor in inputs} or {FLOAT32}
    if dtype is None and len(given) > 1:
        raise ExpressionError("the inputs have different dtypes", "pass dtype=", origin)
    wanted = dtype if isinstance(dtype, list | tuple) else [dtype] * len(shapes)
    if len(wanted) != len(shapes):
        raise ExpressionError("there are not as many dtypes as shapes", "give one each", origin)
    op = ExternOp(name, origin, tag, attrs)
    op.declare([next(iter(given)) if one is None else parse_dtype(one) for one in wanted], shapes)
    op.inputs = tuple(inputs)
    ins, outs = ([tensor.buffer for tensor in side] for side in (op.inputs, op.outputs))
    in_views, out_views = views(ins, outs)
    declared: dict[Buffer, Buffer] = {}
    for own, users in ((in_views, in_buffers), (out_views, out_buffers)):
        if users is not None:
            declared |= _stand_ins(_listed(users), own, origin)
    op.stmt = as_statement(fcompute(in_views, out_views))
    if declared:
        op.stmt = _on_tensors(op.stmt, declared)
    check_statement(op.stmt, ins, outs, origin)
    return list(op.outputs) if len(shapes) > 1 else op.output(0)


def _listed(things: Any) -> list[Any]:
    return list(things) if isinstance(things, list | tuple) else [things]


def _stand_ins(users: list[Any], own: list[BufferView], origin: Origin) -> dict[Buffer, Buffer]:
    """Put the user's buffers in the places of `own`, and return the tensor that each stands for."""
    if len(users) != len(own):
        problem = f"there are {len(users)} buffers for {len(own)} tensors"
        raise ExpressionError(problem, "give one tecc.decl_buffer for each", origin)
    tensors = {}
    for position, (user, view) in enumerate(zip(users, own, strict=True)):
        if not (isinstance(user, BufferView) and _describes(user, view.buffer)):
            remedy = "declare it with the tensor's shape and dtype, and with no gaps"
            raise ExpressionError(f"{user!r} does not fit {view!r}", remedy, origin)
        tensors[user.buffer], own[position] = view.buffer, copy.copy(user)
        own[position].is_input = view.is_input
    return tensors


def _describes(view: BufferView, tensor: Buffer) -> bool:
    buffer = view.buffer
    if view.memory is not buffer or (buffer.shape, buffer.dtype) != (tensor.shape, tensor.dtype):
        return False
    pairs = zip(strides_of(buffer), strides_of(tensor), strict=True)
    return all(a in _open_strides(buffer) or simplify(a - b) is ZERO for a, b in pairs)


def _open_strides(buffer: Buffer) -> list[Var]:
    return [x for x in buffer.strides or () if isinstance(x, Var) and x not in buffer.shape]


def _on_tensors(stmt: Stmt, tensors: Mapping[Buffer, Buffer]) -> Stmt:
    strides = {
        var: strides_of(tensor)[strides_of(buffer).index(var)]
        for buffer, tensor in tensors.items()
        for var in _open_strides(buffer)
    }
    stmt = map_exprs(stmt, substituter(strides))
    return map_accesses(stmt, lambda buffer, indices: (tensors.get(buffer, buffer), indices))


def views(ins: Sequence[Buffer], outs: Sequence[Buffer]) -> tuple[list[BufferView], ...]:
    return [BufferView(x, is_input=True) for x in ins], [BufferView(x) for x in outs]


def check_statement(
    stmt: Stmt, ins: Sequence[Buffer], outs: Sequence[Buffer], origin: Origin
) -> None:
    """Make sure that a user's statement touches only its own buffers and variables."""
    for buffer in buffers_written(stmt):
        if buffer in ins:
            problem = f"it writes its input '{buffer.name}'"
            raise ExpressionError(problem, "copy the input to an output, and change that", origin)
    if excess := exceeded_limit(exprs_in(stmt)):
        raise ExpressionError(excess, "use the builder's loops, and its let", origin)
    _check_scopes(stmt, {*ins, *outs}, origin)


def _check_scopes(body: Stmt, outer: Collection[Buffer | Var], origin: Origin) -> None:
    known = set(outer)
    for stmt in statements(body):
        exprs = own_exprs(stmt)
        used: list[Buffer | Var] = [load.buffer for load in loads_in(exprs)]
        used += buffers_written(stmt) if not children(stmt) else []
        used += [var for expr in exprs for var in expr.vars if isinstance(var, AxisVar)]
        for thing in used:
            if thing not in known:
                remedy = "list each tensor in the inputs, and use a loop's variables only inside it"
                raise ExpressionError(f"'{thing.name}' is used outside its scope", remedy, origin)
        for child in children(stmt):
            _check_scopes(child, known | {stmt.var} if isinstance(stmt, For) else known, origin)
        if isinstance(stmt, Allocate | Free):
            known ^= {stmt.buffer}
