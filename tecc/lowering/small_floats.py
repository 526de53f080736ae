"""Computes on float16 and bfloat16 by way of float32, rounding after each operation.

Afterwards such values are only loaded, stored, selected and reinterpreted, and float16 is cast to
and from float32 if the target can do that. No library routine is needed.
"""

from __future__ import annotations

from tecc.ir.build import call, cast, constant_of, greater, less, reinterpret, select, unequal
from tecc.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, DType
from tecc.ir.expr import Binary, Call, Cast, Expr, const


def through_float32(node: Expr) -> Expr:
    """Leave small floats in no arithmetic, and in no cast but to and from float32."""
    if isinstance(node, Cast):
        source, dtype = node.value.dtype.scalar, node.dtype.scalar
        if source is FLOAT64 and dtype is FLOAT16:
            return cast(_round_to_odd(node.value), dtype)
        if (source.is_small_float or dtype.is_small_float) and FLOAT32 not in (source, dtype):
            return cast(cast(node.value, FLOAT32), dtype)
    elif isinstance(node, Binary | Call) and node.operands[0].dtype.is_small_float:
        return cast(node.with_operands([_widened(x) for x in node.operands]), node.dtype)
    return node


def _widened(value: Expr) -> Expr:
    fixed = constant_of(value)
    dtype = FLOAT32.with_lanes(value.dtype.lanes)
    return cast(value, dtype) if fixed is None else const(fixed, dtype)


def _round_to_odd(value: Expr) -> Expr:
    """Narrow to float32 in such a way that rounding the result again does no harm."""
    nearest = cast(value, FLOAT32)
    back = cast(nearest, FLOAT64)
    bits = reinterpret(nearest, UINT32) - cast(
        greater(call("abs", back), call("abs", value)), UINT32
    )
    return reinterpret(bits | cast(unequal(back, value), UINT32), FLOAT32)


def convert_by_bits(node: Expr, has_float16: bool) -> Expr:
    """Replace a cast between float32 and a small float by integer arithmetic."""
    if not isinstance(node, Cast):
        return node
    value, source, dtype = node.value, node.value.dtype.scalar, node.dtype.scalar
    if source is BFLOAT16:
        return reinterpret(_bits(value) << 16, FLOAT32)
    if dtype is BFLOAT16:
        bits = reinterpret(value, UINT32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return _from_bits(select(unequal(value, value), bits >> 16 | 0x40, rounded), dtype)
    if source is FLOAT16 and not has_float16:
        return _from_float16(_bits(value))
    if dtype is FLOAT16 and not has_float16:
        return _from_bits(_to_float16(value), dtype)
    return node


def _bits(small: Expr) -> Expr:
    return cast(reinterpret(small, UINT16), UINT32)


def _from_bits(bits: Expr, dtype: DType) -> Expr:
    return reinterpret(cast(bits, UINT16), dtype)


def _from_float16(bits: Expr) -> Expr:
    magnitude = (bits & 0x7FFF) << 13
    # The exponent's bias moves from 15 to 127. A subnormal gets a leading 1, and then loses it.
    subnormal = reinterpret(reinterpret(magnitude + (113 << 23), FLOAT32) - 2.0**-14, UINT32)
    finite = select(less(magnitude, 0x0400 << 13), subnormal, magnitude + (112 << 23))
    result = select(less(magnitude, 0x7C00 << 13), finite, magnitude | 0x7F800000)
    return reinterpret(result | (bits & 0x8000) << 16, FLOAT32)


def _to_float16(value: Expr) -> Expr:
    magnitude = call("abs", value)
    bits = reinterpret(magnitude, UINT32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
    # The last place of 0.5 is the smallest float16, so the addition does the rounding.
    subnormal = reinterpret(magnitude + 0.5, UINT32) - 0x3F000000
    special = select(unequal(value, value), const(0x7E00, bits.dtype), 0x7C00)
    result = select(less(magnitude, 2.0**-14), subnormal, normal)
    result = select(less(magnitude, 65536.0), result, special)
    return result | reinterpret(value, UINT32) >> 16 & 0x8000
