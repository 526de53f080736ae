"""Puts narrow values side by side in 32-bit lanes, as a dot instruction takes them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Final

from tecc.arith.poly import Poly
from tecc.ir.build import cast, constant_of, reinterpret
from tecc.ir.dtypes import UINT32, DType
from tecc.ir.expr import (
    ONE,
    TRUE,
    Binary,
    Broadcast,
    Cast,
    Expr,
    Load,
    Ramp,
    Reinterpret,
    broadcast,
)

_DEEPEST: Final = 8


def low_bits(value: Expr, dtype: DType) -> Expr:
    """As a cast to an unsigned `dtype`, which undoes a widening where it finds one."""
    match value:
        case Broadcast(scalar):
            return Broadcast(low_bits(scalar, dtype), value.dtype.lanes)
        case Cast(source) if source.dtype.is_integer and value.dtype.bits >= dtype.bits:
            return low_bits(source, dtype)
    return cast(value, dtype)


def as_words(values: Sequence[Expr]) -> Expr:
    """Return 32-bit lanes that each hold that lane of all `values`, the first lowest."""
    if all(isinstance(value, Broadcast) for value in values):
        return Broadcast(as_words([x.operands[0] for x in values]), values[0].dtype.lanes)
    if whole := _interleaved(values, _DEEPEST):
        return reinterpret(whole, UINT32)
    shifted = (cast(x, UINT32) << place * x.dtype.bits for place, x in enumerate(values))
    return reduce(Expr.__or__, shifted)


def _interleaved(values: Sequence[Expr], depth: int) -> Expr | None:
    """Do once, on longer vectors, what all values do alike to neighbours in memory."""
    first, count = values[0], len(values)
    if all(x is first for x in values) and (first.dtype.lanes == 1 or isinstance(first, Broadcast)):
        scalar = first.value if isinstance(first, Broadcast) else first
        return broadcast(scalar, first.dtype.lanes * count)
    if isinstance(first, Load):
        return _one_load(first, values)
    if not (depth and isinstance(first, Binary | Cast | Reinterpret)):
        return None
    if any(
        type(x) is not type(first) or x.with_operands(first.operands) is not first for x in values
    ):
        return None
    columns = zip(*(value.operands for value in values), strict=True)
    operands = [_interleaved(column, depth - 1) for column in columns]
    return first.with_operands(list(filter(None, operands))) if all(operands) else None


def _one_load(first: Load, values: Sequence[Expr]) -> Expr | None:
    starts = []
    for value in values:
        if not (type(value) is Load and value.buffer is first.buffer and value.mask is TRUE):
            return None
        (index,) = value.indices
        if isinstance(index, Ramp) and constant_of(index.stride) == len(values):
            index = index.base
        starts.append(index)
    if any(start.dtype.lanes > 1 for start in starts):
        return None
    gaps = [(Poly.of(start) - Poly.of(starts[0])).constant for start in starts]
    if gaps != list(range(len(values))):
        return None
    return Load(first.buffer, (Ramp(starts[0], ONE, first.dtype.lanes * len(values)),), TRUE)
