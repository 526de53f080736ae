"""Inlines each stage that is cheaper to compute where it is read than to store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.autoschedule.work import Work, assumed_sizes, needed_whole
from tecc.ir.expr import Buffer, Expr
from tecc.ir.walk import loads_in, postorder, substituter
from tecc.lang.tensor import ComputeOp
from tecc.schedule.schedule import Schedule

_COST_OF_STORING: Final = 3
"""In additions, for each element."""
_MOST_NODES, _MOST_READS = 400, 64
"""They bound the size of a kernel, and so keep compile time linear in a long chain."""


@dataclass(eq=False)
class _Reader:
    """A stage that is stored."""

    points: int
    nodes: int


_Read = tuple[_Reader, tuple[Expr, ...]]


def inline_cheap_stages(schedule: Schedule) -> None:
    """Consumers go first, so that each stage knows how often it would really be evaluated."""
    reads: defaultdict[Buffer, dict[_Read, None]] = defaultdict(dict)
    whole, assumed, facts = needed_whole(schedule), assumed_sizes(schedule), Facts()
    for stage in reversed(schedule.stages):
        if not isinstance(stage.op, ComputeOp):
            continue
        work = Work(stage, stage.body(), assumed)
        exprs, own = work.body.exprs(), [axis.symbol for axis in stage.op.axis]
        nodes = len(postorder(exprs))
        uses = {read: None for tensor in stage.op.outputs for read in reads[tensor.buffer]}
        if stage not in whole and not work.reduced and _is_worth_inlining(work, nodes, uses):
            stage.compute_inline()
        else:
            uses = {(_Reader(work.points, 0), tuple(own)): None}
        for reader, place in uses:
            reader.nodes += nodes
            move = substituter(dict(zip(own, place, strict=True)))
            for load in loads_in(exprs):
                indices = tuple(simplify(move(index), facts) for index in load.indices)
                reads[load.buffer][reader, indices] = None


def _is_worth_inlining(work: Work, nodes: int, uses: Collection[_Read]) -> bool:
    if len(uses) > _MOST_READS or any(reader.nodes + nodes > _MOST_NODES for reader, _ in uses):
        return False
    cost = sum(work.costs.values())
    if not work.loads and cost <= 2 * _COST_OF_STORING:
        return True
    repeats = sum(reader.points for reader, _ in uses) / work.points
    return (repeats - 1) * (cost + len(work.loads) - 1) <= _COST_OF_STORING
