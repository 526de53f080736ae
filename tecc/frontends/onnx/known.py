"""The small tensors whose elements are known at import, as numbers or in terms of open sizes.

ONNX computes shapes with the operators that it uses on data. So each node is first declared as
usual, and if its inputs are known, its definition is then worked out for each element. No operator
needs a second implementation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Final
from weakref import WeakKeyDictionary

import numpy as np

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.errors import ArgumentError
from tecc.frontends.onnx.refusals import Unsupported
from tecc.ir import build
from tecc.ir.dtypes import INDEX, INT32, INT64
from tecc.ir.expr import TRUE, Binary, Cast, Const, Expr, Load, Select, Var, const
from tecc.ir.operators import Array
from tecc.ir.walk import postorder
from tecc.lang import functions as scalar
from tecc.lang.constants import ConstantOp, constant
from tecc.lang.evaluate import evaluate
from tecc.lang.expression import Expression, convert, from_index
from tecc.lang.tensor import (
    ComputeOp,
    PlaceholderOp,
    Tensor,
    producers_first,
    tensors_read,
)
from tecc.lang.whole.operation import require, stage
from tecc.lang.whole.sizes import Size, assuming_natural, shape_of, size

_MOST_ELEMENTS: Final = 64
"""Enough for the margins of `Pad`, which has two for each dimension."""

_symbolic: WeakKeyDictionary[Tensor, list[Expr]] = WeakKeyDictionary()
"""The elements in row-major order. int32 and int64 ones are indices, so that algebra applies."""


class _Opaque(Exception):
    """An element cannot be worked out."""


def sizes_tensor(sizes: Sequence[Size], name: str) -> Tensor:
    """Return the int64 vector of these sizes."""
    if all(isinstance(n, int) for n in sizes):
        return constant(np.array(sizes, "int64"), name)
    *others, last = (convert(n).cast(INT64) for n in sizes)

    def element(i: Any) -> Any:
        pairs = enumerate(others)
        return reduce(lambda rest, x: scalar.if_then_else(i.equal(x[0]), x[1], rest), pairs, last)

    result = stage((len(sizes),), element, name)
    _symbolic[result] = [convert(n).as_index() for n in sizes]
    return result


def is_known(x: Tensor) -> bool:
    return isinstance(x.op, ConstantOp) or x in _symbolic


def _is_small(x: Tensor) -> bool:
    shape = shape_of(x)
    return all(isinstance(n, int) for n in shape) and math.prod(shape) <= _MOST_ELEMENTS


def folded(x: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Work out the result of a node, if it is small and the node's inputs are known."""
    if is_known(x) or not (all(map(is_known, inputs)) and _is_small(x)):
        return x
    if not any(one in _symbolic for one in inputs):
        ops = producers_first([x.op])
        reductions = [op for op in ops if isinstance(op, ComputeOp) and op.reduce_axis]
        is_long = any(not _is_small(read) for op in reductions for read in op.input_tensors)
        return x if is_long else constant(evaluate(x, {}), x.name)
    try:
        elements = [assuming_natural(_element(x, index)) for index in np.ndindex(shape_of(x))]
    except _Opaque:
        return x
    if (value := _array_of(x, elements)) is not None:
        return constant(value, x.name)
    _symbolic[x] = elements
    return x


def _array_of(x: Tensor, elements: list[Expr]) -> Array | None:
    values = [element.value for element in elements if isinstance(element, Const)]
    return (
        np.array(values).astype(x.dtype).reshape(shape_of(x))
        if len(values) == len(elements)
        else None
    )


def _element(x: Tensor, index: Sequence[int]) -> Expr:
    if isinstance(x.op, ConstantOp):
        return _lifted(const(x.op.value[tuple(index)].item(), x.buffer.dtype))
    if x in _symbolic:
        return _symbolic[x][int(np.ravel_multi_index(tuple(index), shape_of(x))) if index else 0]
    if not isinstance(x.op, ComputeOp) or x.op.num_outputs > 1:
        raise _Opaque
    (value,), reduction = x.op.definition
    at: dict[Expr, Expr] = {axis.symbol: const(i) for axis, i in zip(x.op.axis, index, strict=True)}
    if reduction is None:
        return _value(value, at)
    starts, counts = ([_number(e, at) for e in es] for es in (reduction.begins, reduction.extents))
    if math.prod(counts) > _MOST_ELEMENTS:
        raise _Opaque
    (total,), (item,), (merged,) = reduction.combiner[:3]
    result = _value((reduction.init or reduction.combiner.identity)[0], at)
    for point in itertools.product(*(range(a, a + n) for a, n in zip(starts, counts, strict=True))):
        inner = at | {axis.symbol: const(k) for axis, k in zip(reduction.axes, point, strict=True)}
        if _number(reduction.where, inner):
            result = _value(merged, {total: result, item: _value(value, inner)})
    return result


def _number(expr: Expr, at: dict[Expr, Expr]) -> int:
    value = _value(expr, at)
    if not isinstance(value, Const):
        raise _Opaque
    return int(value.value)


def _value(expr: Expr, at: dict[Expr, Expr]) -> Expr:
    """Evaluate an expression as far as the open sizes allow. `at` gains each part's value."""
    if expr not in at:
        at[expr] = _lifted(_step(expr, at))
    return at[expr]


def _step(expr: Expr, at: dict[Expr, Expr]) -> Expr:
    match expr:
        case Const() | Var():
            return expr
        case Load():
            (x,), index = tensors_read([expr]), [_number(i, at) for i in expr.indices]
            pairs = zip(index, shape_of(x), strict=True)
            if not all(isinstance(n, int) and 0 <= i < n for i, n in pairs):
                raise _Opaque
            return _element(x, index)
        case Select(condition, then, otherwise):
            choice = assuming_natural(_value(condition, at))
            if isinstance(choice, Const):
                return _value(then if choice.value else otherwise, at)
            return build.select(choice, _value(then, at), _value(otherwise, at))
        case Binary(op, a, b):
            return build.fold(Binary(op, _value(a, at), _value(b, at)))
        case Cast(value, dtype):
            return build.cast(_value(value, at), INDEX if dtype in (INT32, INT64) else dtype)
    operands = [build.cast(_value(x, at), x.dtype) for x in expr.operands]
    return build.fold(expr.with_operands(operands))


def _lifted(expr: Expr) -> Expr:
    return build.cast(expr, INDEX) if expr.dtype in (INT32, INT64) else expr


def settled(expr: Expr) -> Expr:
    """Simplify. Where it helps, take open sizes to be at least 1, which each call then checks."""
    if not expr.vars or isinstance(expr, Var):
        return expr
    simple = assuming_natural(expr)
    needed = sorted(simple.vars, key=lambda x: x.serial)
    simplest = _assuming_positive(simple, needed)
    if len(postorder([simplest])) >= len(postorder([simple])):
        return simple
    # Some sizes are rightly 0, such as that of a cache of earlier keys.
    for x in needed[::-1]:
        if _assuming_positive(simple, rest := [y for y in needed if y is not x]) is simplest:
            needed = rest
    for x in needed:
        remedy = "pass a size of 1 or more, or compile the model for this shape"
        require(from_index(x) > 0, "an input is empty", remedy)
    return simplest


def _assuming_positive(expr: Expr, sizes: Sequence[Var]) -> Expr:
    ordered = sorted(expr.vars, key=lambda x: x.serial)
    bounds = (build.at_least(x, int(any(x is y for y in sizes))) for x in ordered)
    return simplify(expr, Facts().assuming(build.all_of(bounds)))


def tidy(value: Size) -> Size:
    """`settled`, for a size."""
    return value if isinstance(value, int) else _as_size(settled(value.as_index()))


def decided(condition: Any) -> bool | None:
    """Whether a condition on sizes holds, or None if that depends on them."""
    answer = settled(convert(condition).node)
    return bool(answer.value) if isinstance(answer, Const) else None


def proven(condition: Any) -> bool:
    """Whether a condition holds for all sizes, 0 included."""
    return assuming_natural(convert(condition).node) is TRUE


def _as_size(index: Expr) -> Size:
    return size(from_index(build.cast(index, INDEX)))


def array(x: Tensor, what: str) -> Array:
    """Return the value of a tensor that the shape of a result, or its meaning, depends on."""
    if isinstance(x.op, ConstantOp):
        return x.op.value
    if x in _symbolic:
        value = _array_of(x, list(map(settled, _symbolic[x])))
        if value is None:
            raise Unsupported(f"{what} that depends on an open size")
        return value
    ops = producers_first([x.op])
    inputs = [op.name for op in ops if type(op) is PlaceholderOp]
    if inputs:
        raise Unsupported(f"{what} that depends on the data", inputs)
    try:
        return np.asarray(evaluate(x, {}))
    except ArgumentError:
        raise Unsupported(f"{what} that depends on an open size") from None


def numbers(x: Any, what: str) -> list[Any]:
    """Return the elements of a constant input, or of the attribute that older opsets have."""
    values: list[Any] = np.ravel(array(x, what) if isinstance(x, Tensor) else x).tolist()
    return values


def number(x: Any, what: str) -> Any:
    (value,) = numbers(x, what)
    return value


def sizes_in(x: Any, what: str) -> list[Size]:
    """`numbers`, for integers that may be symbolic."""
    if isinstance(x, Tensor) and x in _symbolic:
        return [_as_size(settled(element)) for element in _symbolic[x]]
    return [int(value) for value in numbers(x, what)]


def literal(x: Tensor) -> Any:
    """Return the one element of a known tensor as an expression, and any other tensor as it is."""
    if not is_known(x) or not all(n is const(1) for n in x.buffer.shape):
        return x
    return Expression(build.cast(_element(x, [0] * x.ndim), x.buffer.dtype))


def with_literals(*operands: Tensor) -> list[Any]:
    """Apply `literal` to operands that broadcast, but keep one tensor of the result's rank."""
    result, rank = list(map(literal, operands)), max(x.ndim for x in operands)
    if not any(isinstance(x, Tensor) and x.ndim == rank for x in result) and rank:
        position = [x.ndim for x in operands].index(rank)
        result[position] = operands[position]
    return result
