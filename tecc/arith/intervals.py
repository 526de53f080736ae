"""Constant bounds on integer expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from tecc.ir.dtypes import Kind
from tecc.ir.expr import Binary, Broadcast, Cast, Const, Expr, Ramp, Select
from tecc.ir.operators import Op

Interval = tuple[Any, Any]
"""The lowest and the highest value: each an integer or an infinity."""

EVERYTHING: Final[Interval] = (-math.inf, math.inf)


def multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def intersect(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def may_wrap(a: Interval) -> bool:
    """Whether an index is known to come near the end of 64 bits. An unbounded one is a size."""
    return bool(-math.inf < a[0] < -(1 << 62) or 1 << 62 < a[1] < math.inf)


def depends_on_operands(node: Expr) -> bool:
    """Whether `node_interval` needs the intervals of the node's operands."""
    return node.dtype.is_integer and isinstance(node, Binary | Cast | Select | Ramp | Broadcast)


def node_interval(node: Expr, operands: Sequence[Interval]) -> Interval:
    """Bound a node, given bounds on its operands."""
    if node.dtype.is_float:
        return EVERYTHING
    low, high = _unwrapped(node, operands) if operands or isinstance(node, Const) else EVERYTHING
    lowest, highest = node.dtype.limits
    # A size has no bound, yet is taken not to wrap. What comes from data has no such claim.
    is_size = node.dtype.kind is Kind.INDEX and not isinstance(node, Cast)
    if is_size and not any(map(may_wrap, [(low, high), *operands])):
        return low, high
    return (low, high) if lowest <= low and high <= highest else (lowest, highest)


def _unwrapped(node: Expr, operands: Sequence[Interval]) -> Interval:
    match node:
        case Const(value):
            return int(value), int(value)
        case Cast() | Broadcast():
            return operands[0]
        case Select():
            _, then, otherwise = operands
            return min(then[0], otherwise[0]), max(then[1], otherwise[1])
        case Ramp(lanes=lanes):
            return _binary(Op.ADD, operands[0], multiply(operands[1], (0, lanes - 1)))
        case Binary(op):
            return _binary(op, operands[0], operands[1])
    return EVERYTHING


def _binary(op: Op, a: Interval, b: Interval) -> Interval:
    match op:
        case Op.ADD:
            return a[0] + b[0], a[1] + b[1]
        case Op.SUB:
            return a[0] - b[1], a[1] - b[0]
        case Op.MUL:
            return multiply(a, b)
        case Op.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case Op.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case Op.FLOORDIV | Op.QUOT if b[0] >= 0 and (op is Op.FLOORDIV or a[0] >= 0):
            corners = [_floor_divide(x, y) for x in a for y in (max(b[0], 1), max(b[1], 1))]
            corners += [0] if b[0] == 0 else []
            return min(corners), max(corners)
        case Op.FLOORMOD | Op.REM if b[0] >= 0 and (op is Op.FLOORMOD or a[0] >= 0):
            return 0, min(max(b[1] - 1, 0), a[1] if a[0] >= 0 else math.inf)
        case Op.AND if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case Op.OR | Op.XOR if a[0] >= 0 and b[0] >= 0 and max(a[1], b[1]) < math.inf:
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        case Op.SHL if b[0] == b[1] and 0 <= b[0] < 64:
            return multiply(a, (1 << b[0], 1 << b[0]))
        case Op.SHR if b[0] == b[1] and 0 <= b[0] < 64:
            return _floor_divide(a[0], 1 << b[0]), _floor_divide(a[1], 1 << b[0])
    return EVERYTHING


def _floor_divide(x: Any, divisor: Any) -> Any:
    if isinstance(x, float):
        return x
    return -(x < 0) if divisor == math.inf else x // divisor
