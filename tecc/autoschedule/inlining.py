"""Inlines each stage that is cheaper to compute where it is read than to store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final

from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.autoschedule.work import STENCIL_ROWS, Work, assumed_sizes, needed_whole
from tecc.ir.expr import Buffer, Expr, Var
from tecc.ir.walk import loads_in, postorder, substituter
from tecc.lang.tensor import ComputeOp
from tecc.schedule.schedule import Schedule
from tecc.target import Target

_COST_OF_STORING: Final = 3
"""In additions, for each element."""
_MOST_NODES, _MOST_READS = 300, 64
"""They bound the size of a kernel, and so keep compile time linear in a long chain."""


@dataclass(eq=False)
class _Reader:
    """A stage that is stored."""

    points: int
    nodes: int
    unrolls_rows: bool
    """Whether it will compute several rows at once, which share what they have in common."""


_Read = tuple[_Reader, tuple[Expr, ...]]


def inline_cheap_stages(schedule: Schedule, target: Target) -> None:
    """Consumers go first, so that each stage knows how often it would really be evaluated."""
    reads: defaultdict[Buffer, dict[_Read, None]] = defaultdict(dict)
    whole, assumed, facts = needed_whole(schedule), assumed_sizes(schedule), Facts()
    for stage in reversed(schedule.stages):
        if not isinstance(stage.op, ComputeOp):
            continue
        work = Work(stage, stage.body(), assumed)
        exprs, own = work.body.exprs(), [axis.symbol for axis in stage.op.axis]
        nodes = sum(bool(node.operands) for node in postorder(exprs))
        uses = {read: None for tensor in stage.op.outputs for read in reads[tensor.buffer]}
        if stage not in whole and not work.reduced and _is_worth_inlining(work, nodes, uses):
            stage.compute_inline()
        else:
            unrolls_rows = not (work.reduced or target.is_gpu)
            uses = {(_Reader(work.points, 0, unrolls_rows), tuple(own)): None}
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
    saving = _COST_OF_STORING
    if _are_rows_of_a_stencil(uses):
        # Its reads are saved too, and one pass lets the loads and the stores overlap.
        repeats, saving = 1 + (repeats - 1) / STENCIL_ROWS, 2 * (saving + len(uses))
    return (repeats - 1) * (cost + len(work.loads) - 1) <= saving


def _are_rows_of_a_stencil(uses: Collection[_Read]) -> bool:
    """Whether one stage reads it at places that are one after the other, in one outer dimension."""
    readers, places = zip(*uses, strict=True)
    if len(uses) < 2 or len(set(readers)) > 1 or not readers[0].unrolls_rows:
        return False
    varying = [indices for indices in zip(*places, strict=True) if len(set(indices)) > 1]
    if len(varying) > 1 or len({place[-1] for place in places}) > 1:
        return False
    gaps = [(Poly.of(index) - Poly.of(varying[0][0])).constant for index in varying[0]]
    known = sorted(gap for gap in gaps if gap is not None)
    first = Poly.of(varying[0][0])
    is_sliding = isinstance((first - first.offset).expr(), Var)
    return is_sliding and len(known) == len(gaps) and known[-1] - known[0] < len(gaps)
