"""Types with lanes, such as "float32x4", as one more dimension.

A vector is a scalar expression in which a variable stands for the lane, so every operator and
function works on it. Storing it gives that variable its values.
"""

from __future__ import annotations

import re
from typing import Any, Final

from tecc.errors import ExpressionError
from tecc.ir.build import less
from tecc.ir.expr import Expr, Select
from tecc.ir.walk import substituter
from tecc.lang.axis import Axis
from tecc.lang.expression import Expression, convert
from tecc.lang.tensor import Tensor


class Lane(Axis):
    def __init__(self, count: int) -> None:
        super().__init__("lane", convert(count).as_index())
        self.count = count


_LANES: Final[dict[int, Lane]] = {}


def lane_of(count: int) -> Lane:
    return _LANES.setdefault(count, Lane(count))


def split_dtype(dtype: Any) -> tuple[Any, int]:
    """Return the type of one lane, and their number."""
    if isinstance(dtype, str) and (match := re.fullmatch(r"(\w+)x([1-9]\d*)", dtype)):
        return split_dtype(match[1])[0], int(match[2])
    return "bool" if isinstance(dtype, str) and dtype in ("uint1", "int1") else dtype, 1


def lane_in(*nodes: Expr) -> Lane | None:
    found = [lane for lane in _LANES.values() if any(lane.symbol in node.vars for node in nodes)]
    if len(found) > 1:
        counts = [lane.count for lane in found]
        raise ExpressionError(f"vectors of {counts} lanes are mixed", "give them equally many")
    return found[0] if found else None


def in_each_lane(value: Any, count: int) -> Expression:
    """The result names the lane, so that whatever stores it knows how many there are."""
    scalar = convert(value)
    if count == 1:
        return scalar
    return Expression(Select(less(lane_of(count).symbol, count), scalar.node, scalar.node))


def at_lane(node: Expr, lane: Lane, position: Any) -> Expression:
    return Expression(substituter({lane.symbol: convert(position).as_index()})(node))


class VectorTensor(Tensor):
    """A tensor whose last dimension is seen as the lanes of its elements."""

    def __init__(self, whole: Tensor) -> None:
        self.whole, self.lane = whole, lane_of(int(whole.shape[-1]))
        vars(self).update(vars(whole), shape=whole.shape[:-1], ndim=whole.ndim - 1)
        vars(self).update(dtype=f"{whole.dtype}x{self.lane.count}")

    def __getitem__(self, indices: Any) -> Expression:
        return self(*indices) if isinstance(indices, tuple | list) else self(indices)

    def __call__(self, *indices: Any) -> Expression:
        return self.whole(*indices, self.lane)


def whole(thing: Any) -> Any:
    """Return the tensor that the compiler knows, and anything else as it is."""
    if isinstance(thing, list | tuple):
        return [whole(part) for part in thing]
    return thing.whole if isinstance(thing, VectorTensor) else thing
