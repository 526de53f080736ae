"""Spells out the operators whose edge cases the hardware leaves undefined, or defines otherwise.

Afterwards a division cannot trap, a shift count is in range, `min` and `max` are on integers, and a
cast neither overflows nor involves a bool.
"""

from __future__ import annotations

import math

from tecc.ir.build import (
    at_least,
    at_most,
    cast,
    constant_of,
    equal,
    greater,
    less,
    minimum,
    reinterpret,
    select,
    unequal,
)
from tecc.ir.dtypes import INT64, DType, Kind
from tecc.ir.expr import Binary, Cast, Expr, binary, const
from tecc.ir.operators import Op

_DIVISIONS = (Op.FLOORDIV, Op.FLOORMOD, Op.TRUNCDIV, Op.TRUNCMOD)


def expand_operator(node: Expr) -> Expr:
    if isinstance(node, Cast):
        return _cast(node.value, node.dtype)
    if not isinstance(node, Binary):
        return node
    op, a, b = node.op, node.a, node.b
    if op in _DIVISIONS:
        data = INT64 if node.dtype.kind is Kind.INDEX else node.dtype
        return cast(_divide(op, cast(a, data), _as_data(b)), node.dtype)
    if op in (Op.SHL, Op.SHR):
        return _shift(op, a, b)
    if op in (Op.MIN, Op.MAX) and node.dtype.is_float:
        # This passes on a NaN in `a`, and is one instruction on x86.
        result = select(less(b, a) if op is Op.MIN else less(a, b), b, a)
        fixed = constant_of(b)
        if fixed is not None and fixed == fixed:
            return result
        # Given `b` itself here, LLVM would merge the two selects and lose that instruction.
        return select(unequal(b, b), const(math.nan, node.dtype), result)
    return node


def _cast(value: Expr, dtype: DType) -> Expr:
    if dtype.is_bool:
        return unequal(value, 0)
    if value.dtype.is_bool:
        return select(value, const(1, dtype), 0)
    if not (value.dtype.is_float and dtype.is_integer):
        return Cast(value, dtype)
    low, high = dtype.limits
    # Both limits are powers of two, or zero, so the float type holds them exactly.
    inside = select(less(value, high + 1) & greater(value, low), value, 0)
    result = select(at_most(value, low), const(low, dtype), Cast(inside, dtype))
    return select(at_least(value, high + 1), const(high, dtype), result)


def _as_data(value: Expr) -> Expr:
    if value.dtype.kind is not Kind.INDEX:
        return value
    fixed = constant_of(value)
    return (
        cast(value, INT64) if fixed is None else const(fixed, INT64.with_lanes(value.dtype.lanes))
    )


def _divide(op: Op, a: Expr, b: Expr) -> Expr:
    wants_quotient = op in (Op.FLOORDIV, Op.TRUNCDIV)
    rounds_down = op in (Op.FLOORDIV, Op.FLOORMOD) and a.dtype.is_signed
    fixed = constant_of(b)
    is_positive = fixed is not None and fixed > 0
    if is_positive and rounds_down and fixed & (fixed - 1) == 0:
        return a >> int(fixed.bit_length() - 1) if wants_quotient else a & int(fixed - 1)
    is_zero, is_minus_one = equal(b, 0), equal(b, -1)
    divisor = b
    if not is_positive:
        traps = is_zero | is_minus_one if a.dtype.is_signed else is_zero
        divisor = select(traps, const(1, b.dtype), b)
    result, remainder = binary(Op.QUOT, a, divisor), binary(Op.REM, a, divisor)
    if rounds_down:
        is_off = (
            less(remainder, 0) if is_positive else unequal(remainder, 0) & less(remainder ^ b, 0)
        )
        result, remainder = (
            result - _cast(is_off, a.dtype),
            select(is_off, remainder + b, remainder),
        )
    if is_positive or not wants_quotient:
        return result if wants_quotient else remainder
    if a.dtype.is_signed:
        result = select(is_minus_one, const(0, a.dtype) - a, result)
    return select(is_zero, const(0, a.dtype), result)


def _shift(op: Op, a: Expr, count: Expr) -> Expr:
    bits, fixed = a.dtype.bits, constant_of(count)
    if fixed is not None and 0 <= fixed < bits:
        return Binary(op, a, count)
    unsigned = reinterpret(count, count.dtype.unsigned)
    shifted = Binary(op, a, reinterpret(minimum(unsigned, bits - 1), count.dtype))
    if op is Op.SHR and a.dtype.is_signed:
        return shifted
    return select(at_least(unsigned, bits), const(0, a.dtype), shifted)
