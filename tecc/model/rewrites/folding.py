"""Does ahead of time what needs only constants, and moves constant factors into weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tecc.ir.dtypes import FLOAT32, FLOAT64
from tecc.ir.expr import ONE, Binary, Const, Expr, ExternCall, Load, Var, const
from tecc.ir.operators import Array, Op
from tecc.ir.walk import load_rewriter, loads_in, postorder, substituter
from tecc.lang.axis import Axis, AxisVar
from tecc.lang.constants import ConstantOp, constant, value_of
from tecc.lang.evaluate import evaluate
from tecc.lang.reducers import Reduction
from tecc.lang.tensor import Body, ComputeOp, Tensor, tensors_read
from tecc.model.rewrites.products import weighted_sum
from tecc.model.rewrites.rewriting import Readers, redefined
from tecc.model.rewrites.tying import tied_constant

_MOST_GROWTH, _SMALL = 4, 4096
_MOST_TERMS, _MOST_ROUNDS = 1 << 26, 1024
"""NumPy would take longer over a larger reduction than compiling it takes."""
_MOST_STEPS, _MOST_NODES = 4, 100
"""They bound the elementwise stages that are looked through, to keep the time linear."""


def fold_constants(op: ComputeOp, readers: Readers) -> Sequence[Tensor] | None:
    """A small constant that is broadcast or tiled stays small."""
    inputs, body = op.input_tensors, op.definition
    if not inputs or op.requirements or not all(isinstance(x.op, ConstantOp) for x in inputs):
        return None
    shape = op.output(0).buffer.shape
    is_open = any(not isinstance(var, AxisVar) for x in body.exprs() for var in x.vars)
    if is_open or any(isinstance(node, ExternCall) for node in postorder(body.exprs())):
        return None
    most = max(_MOST_GROWTH * sum(x.op.value.size for x in inputs), _SMALL)
    if _count(shape) > most or (body.reduction and _is_slow(body.reduction, shape)):
        return None
    arrays = evaluate(list(op.outputs), {})
    return [tied_constant(array, x.name) for array, x in zip(arrays, op.outputs, strict=True)]


def _is_slow(reduction: Reduction, shape: tuple[Expr, ...]) -> bool:
    """`evaluate` loops in Python over each axis but the last, and over that too for an argmax."""
    terms = reduction.extents
    rounds = terms[:-1] if reduction.combiner.op else terms
    return _count(shape + terms) > _MOST_TERMS or _count(rounds) > _MOST_ROUNDS


def _count(sizes: Sequence[Expr]) -> float:
    """An open size gives infinity, even beside a size of 0."""
    known = [size.value for size in sizes if isinstance(size, Const)]
    return math.prod(known) if len(known) == len(sizes) else math.inf


def fold_scales(op: ComputeOp, readers: Readers) -> Sequence[Tensor] | None:
    """Turn `sum(x * w) * a + b` into `sum(x * (w * a)) + b`. A batch norm has that form."""
    if not (found := _over_a_sum(op, readers)):
        return None
    value, read = found
    (total,) = tensors_read([read])
    line, product = _line(value, read), weighted_sum(total.op)
    if not (line and product) or line.scale is const(1, read.dtype):
        return None
    # The dimension of the weights that each of this stage's axes runs along, if there is one.
    pairs = zip(op.axis, total.op.axis, strict=True)
    subscripts = product.weight.indices
    along = {x: subscripts.index(y.symbol) for x, y in pairs if y.symbol in subscripts}
    axes = sorted((axis for axis in along if axis.symbol in line.scale.vars), key=along.__getitem__)
    shape = [1] * len(subscripts)
    for axis in axes:
        shape[along[axis]] = product.values.shape[along[axis]]
    scale, shift = (_tabulated(op, expr, axes) for expr in line)
    if scale is None or shift is None or scale.size != math.prod(shape):
        return None
    with np.errstate(all="ignore"):
        values = product.values * scale.reshape(shape)
    if not np.isfinite(values).all():
        return None
    weights = tied_constant(values, product.weight.buffer.name)
    item = product.data * product.weight.moved(weights.buffer, subscripts)
    scaled = redefined(total.op, total.op.definition._replace(values=(item,))).output(0)
    offset = constant(shift, f"{op.name}.shift")(*axes).node
    result = redefined(op, Body((read.moved(scaled.buffer, read.indices) + offset,)))
    return result.outputs


def _over_a_sum(op: ComputeOp, readers: Readers) -> tuple[Expr, Load] | None:
    """Write an elementwise stage in terms of one reduction that nothing else needs."""
    here, shape = tuple(axis.symbol for axis in op.axis), op.output(0).buffer.shape
    if op.reduce_axis or op.num_outputs > 1 or op.output(0).buffer.dtype not in (FLOAT32, FLOAT64):
        return None
    value = op.definition.values[0]
    for _ in range(_MOST_STEPS):
        reads = [read for read in loads_in([value]) if value_of(read.buffer) is None]
        if len(reads) != 1 or len(postorder([value])) > _MOST_NODES:
            return None
        (read,), (source,) = reads, tensors_read(reads)
        is_alike = (
            not any(index.reads for index in read.indices)
            and source.buffer.shape == shape
            and all(
                index is own or size is ONE
                for index, own, size in zip(read.indices, here, shape, strict=True)
            )
        )
        if not (is_alike and readers[source] == 1 and isinstance(source.op, ComputeOp)):
            return None
        if source.op.reduce_axis:
            return value, read
        if source.op.requirements:
            return None
        move = substituter({x.symbol: y for x, y in zip(source.op.axis, here, strict=True)})
        value = _with(value, read, move(source.op.definition.values[source.value_index]))
    return None


def _with(value: Expr, read: Load, meaning: Expr) -> Expr:
    return load_rewriter(lambda load: meaning if load is read else load)(value)


class _Line(NamedTuple):
    scale: Expr
    shift: Expr


def _line(value: Expr, read: Load) -> _Line | None:
    """Write `value` as `read * scale + shift`."""
    zero = const(0, value.dtype)
    if value is read:
        return _Line(const(1, value.dtype), zero)
    if read not in loads_in([value]):
        return _Line(zero, value)
    if not isinstance(value, Binary):
        return None
    a, b = _line(value.a, read), _line(value.b, read)
    if a is None or b is None:
        return None
    if value.op in (Op.ADD, Op.MUL) and a.scale is zero:
        a, b = b, a
    shift = value.with_operands([a.shift, b.shift])
    if value.op in (Op.ADD, Op.SUB):
        return _Line(a.scale if b.scale is zero else value.with_operands([a.scale, b.scale]), shift)
    if value.op in (Op.MUL, Op.DIV) and b.scale is zero:
        return _Line(value.with_operands([a.scale, b.shift]), shift)
    return None


def _tabulated(op: ComputeOp, value: Expr, axes: Sequence[Axis]) -> Array | None:
    """Evaluate an expression of constants, if it needs only `axes` and is finite."""
    known: set[Var] = {axis.symbol for axis in axes}
    if not value.vars <= known or not all(isinstance(axis.extent, Const) for axis in axes):
        return None
    table = redefined(op, Body((value,)), axes)
    table.requirements = ()
    array: Array = evaluate(table.output(0), {})
    return array if np.isfinite(array).all() else None
