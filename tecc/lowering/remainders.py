"""Runs the last, partial vector as scalars, on a target that has no masks for its type."""

from __future__ import annotations

from dataclasses import replace

from tecc.arith.extremes import lowest
from tecc.arith.facts import Facts
from tecc.arith.simplify import at_least_zero
from tecc.ir.build import all_of
from tecc.ir.expr import FALSE, TRUE
from tecc.ir.stmt import For, LoopKind, Stmt, when
from tecc.ir.walk import walk
from tecc.lowering.context import Context, map_children_with_facts
from tecc.lowering.fit_vectors import has_masks
from tecc.lowering.partition import likely_inequalities, shrink
from tecc.lowering.tidy import tidy
from tecc.target import Target


def scalar_remainders(body: Stmt, context: Context) -> Stmt:
    def visit(stmt: Stmt, facts: Facts) -> Stmt:
        if isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED:
            return (
                stmt
                if has_masks(stmt, context.target)
                else _whole_or_scalar(stmt, facts, context.target)
            )
        return map_children_with_facts(stmt, facts, visit)

    return visit(body, context.facts)


def _whole_or_scalar(loop: For, facts: Facts, target: Target) -> Stmt:
    stmts = list(walk(loop))
    inner = [stmt.var for stmt in stmts[1:] if isinstance(stmt, For)]
    polys = [poly for stmt in stmts for poly in likely_inequalities(stmt, loop.var)]
    lanes = {loop.var: (loop.start, loop.stop)}
    worst = [lowest(poly, lanes, facts) for poly in dict.fromkeys(polys) if not poly.uses(inner)]
    is_whole = all_of(at_least_zero(poly, facts) for poly in worst if poly is not None)
    if is_whole is TRUE:
        return loop
    scalar = tidy(shrink(replace(loop, kind=LoopKind.SERIAL), facts, target), facts)
    return (
        scalar
        if is_whole is FALSE
        else when(is_whole, tidy(loop, facts.assuming(is_whole)), scalar)
    )
