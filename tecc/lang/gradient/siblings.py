"""Takes sums that stream through the same tensor in one pass, as a layer norm's gradient has."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

from tecc.ir.expr import ZERO, Buffer, Expr
from tecc.ir.walk import Rule, load_rewriter, loads_in, substituter
from tecc.lang import functions, reducers
from tecc.lang.axis import Axis
from tecc.lang.declare import compute
from tecc.lang.expression import Expression
from tecc.lang.gradient.stages import loops_of
from tecc.lang.tensor import ComputeOp, Tensor

_SUMS: Final = reducers.comm_reducer(
    lambda a, b: tuple(map(operator.add, a, b)),
    lambda *dtypes: tuple(functions.const(0, dtype) for dtype in dtypes),
    "sums",
)
_MOST: Final = 4
"""Each needs accumulators of its own."""


def sharing_passes(sums: Sequence[Tensor]) -> Rule:
    """Merge some of these sums, none of which reads another. Return the rewrite of their reads."""
    groups: defaultdict[object, list[Tensor]] = defaultdict(list)
    for total in (x for x in sums if isinstance(x.op, ComputeOp)):
        data, over = loops_of(total.op)
        own = [loop.var for loop in (*data, *over)]
        spans = tuple((loop.begin, loop.extent) for loop in (*data, *over))
        is_box = all(begin is ZERO and extent.vars.isdisjoint(own) for begin, extent in spans)
        for read in loads_in(total.op.definition.values) if over and is_box else ():
            if set(read.indices) >= set(own):
                places = tuple(own.index(x) if x in own else x for x in read.indices)
                groups[read.buffer, places, spans, len(data)].append(total)
                break
    merged: dict[Buffer, Buffer] = {}
    for group in (group[:_MOST] for group in groups.values() if len(group) > 1):
        merged.update(
            (old.buffer, new.buffer) for old, new in zip(group, _as_one(group), strict=True)
        )
    return load_rewriter(lambda x: x.moved(merged.get(x.buffer, x.buffer), x.indices))


def _as_one(sums: list[Tensor]) -> tuple[Tensor, ...]:
    first = sums[0]
    axes = [Axis(x.name, x.extent, is_reduction=True) for x in first.op.reduce_axis]

    def item(total: Tensor, places: list[Expr]) -> Expression:
        own = [axis.symbol for axis in (*total.op.axis, *total.op.reduce_axis)]
        move = substituter(dict(zip(own, places, strict=True)))
        return Expression(move(total.op.definition.values[0]))

    def element(*index: Expression) -> Any:
        places = [x.as_index() for x in (*index, *axes)]
        return _SUMS([item(total, places) for total in sums], axes)

    results: tuple[Tensor, ...] = compute(first.shape, element, first.name)
    return results
