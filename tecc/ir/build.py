"""Shorthand for building expressions, and constant folding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tecc.ir.dtypes import DType
from tecc.ir.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Binary,
    Broadcast,
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Operand,
    Reinterpret,
    Select,
    binary,
    const,
    like,
)
from tecc.ir.operators import EXACT_FUNCTIONS, Array, Op, apply_cast, apply_function, apply_operator


def less(a: Expr, b: Operand) -> Expr:
    return binary(Op.LT, a, b)


def at_most(a: Expr, b: Operand) -> Expr:
    return binary(Op.LE, a, b)


def greater(a: Expr, b: Operand) -> Expr:
    return less(like(b, a), a)


def at_least(a: Expr, b: Operand) -> Expr:
    return at_most(like(b, a), a)


def equal(a: Expr, b: Operand) -> Expr:
    return binary(Op.EQ, a, b)


def unequal(a: Expr, b: Operand) -> Expr:
    return binary(Op.NE, a, b)


def minimum(a: Expr, b: Operand) -> Expr:
    return binary(Op.MIN, a, b)


def maximum(a: Expr, b: Operand) -> Expr:
    return binary(Op.MAX, a, b)


def ceil_div(a: Expr, b: Operand) -> Expr:
    return (a + b - 1) // b


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: b if a is ONE else a * b, factors, ONE)


def call(function: str, *args: Expr) -> Expr:
    return Call(function, args)


def cast(value: Expr, dtype: DType) -> Expr:
    """Convert each lane of `value` to `dtype`."""
    dtype = dtype.with_lanes(value.dtype.lanes)
    return value if value.dtype is dtype else fold(Cast(value, dtype))


def reinterpret(value: Expr, dtype: DType) -> Expr:
    dtype = dtype.filling(value.dtype)
    return value if value.dtype is dtype else Reinterpret(value, dtype)


def select(condition: Expr, then: Expr, otherwise: Operand) -> Expr:
    return fold(Select(condition, then, like(otherwise, then)))


def load(buffer: Buffer, *indices: Expr) -> Expr:
    return Load(buffer, indices, TRUE)


def strides_of(buffer: Buffer) -> tuple[Expr, ...]:
    shape = buffer.shape
    return buffer.strides or tuple(product(shape[i + 1 :]) for i in range(len(shape)))


def flat_offset(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    """Return how many elements lie between the first one and that at `indices`."""
    if len(indices) != len(buffer.shape):
        return indices[0]
    terms = [x if y is ONE else x * y for x, y in zip(indices, strides_of(buffer), strict=True)]
    return sum(terms[1:], terms[0]) if terms else ZERO


def flat_size(buffer: Buffer) -> Expr:
    """Return how many elements a buffer spans, if its strides do not rise from left to right."""
    return buffer.strides[0] * buffer.shape[0] if buffer.strides else product(buffer.shape)


def both(a: Expr, b: Expr) -> Expr:
    if a is TRUE or b is FALSE or a is b:
        return b
    return a if b is TRUE or a is FALSE else a & b


def either(a: Expr, b: Expr) -> Expr:
    if a is FALSE or b is TRUE or a is b:
        return b
    return a if b is FALSE or a is TRUE else a | b


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(both, conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(either, conditions, FALSE)


def negate(condition: Expr) -> Expr:
    """Return the opposite of a condition."""
    match condition:
        case Call("not", (inner,)):
            return inner
        case Binary(Op.EQ | Op.NE as op, a, b):
            return Binary(Op.NE if op is Op.EQ else Op.EQ, a, b)
        # Not for floats: NaN fails both `a < b` and `b <= a`.
        case Binary(Op.LT | Op.LE as op, a, b) if not a.dtype.is_float:
            return Binary(Op.LE if op is Op.LT else Op.LT, b, a)
    return fold(call("not", condition))


def conjuncts(condition: Expr) -> list[Expr]:
    """Split a condition into distinct parts that must all hold."""
    parts: list[Expr] = []
    seen = {TRUE}
    pending = [condition]
    while pending:
        part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        match part:
            case Binary(Op.AND, a, b) | Select(a, b, Const(False)):
                pending += (b, a)
            case Call("not", (Binary(Op.OR, a, b) | Select(a, Const(True), b),)):
                pending += (negate(b), negate(a))
            case _:
                parts.append(part)
    return parts


def constant_of(expr: Expr) -> Any:
    """Return the value that `expr` has in every lane, or None if it is not a constant."""
    if isinstance(expr, Broadcast):
        expr = expr.value
    return expr.value if isinstance(expr, Const) else None


def as_array(constant: Const) -> Array:
    return np.array(constant.value, constant.dtype.numpy)


def apply_node(node: Expr, operands: list[Array]) -> Array:
    """Compute an operator, a function, a cast or a select from the values of its operands."""
    match node:
        case Binary(op):
            return apply_operator(op, *operands)
        case Call(function):
            return apply_function(function, operands, node.dtype)
        case Cast(value):
            return apply_cast(operands[0], value.dtype, node.dtype)
        case Reinterpret():
            return operands[0].view(node.dtype.numpy)
    return np.where(*operands)


def fold(node: Expr) -> Expr:
    """Replace a node by its value, if its operands are constants that decide it."""
    if isinstance(node, Select):
        if isinstance(node.condition, Const):
            return node.then if node.condition.value else node.otherwise
        return node
    if not isinstance(node, Binary | Cast | Call | Reinterpret):
        return node
    constants = [operand for operand in node.operands if isinstance(operand, Const)]
    if len(constants) < len(node.operands):
        return node
    if isinstance(node, Call) and node.function not in EXACT_FUNCTIONS:
        return node
    value = apply_node(node, [as_array(constant) for constant in constants]).item()
    # A constant cannot keep the payload of a NaN.
    return node if isinstance(node, Reinterpret) and value != value else const(value, node.dtype)
