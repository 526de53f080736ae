"""Simplifies statements, using the loop ranges and the conditions around them."""

from __future__ import annotations

from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.ir.expr import FALSE, TRUE, Binary, Const, Expr
from tecc.ir.operators import Op
from tecc.ir.stmt import GRID, NOTHING, Allocate, For, If, Stmt, Store
from tecc.ir.walk import map_exprs, map_own_exprs, substituter
from tecc.lowering.context import Context, map_children_with_facts


def simplify_statements(body: Stmt, context: Context) -> Stmt:
    return tidy(body, context.facts)


def tidy(stmt: Stmt, facts: Facts) -> Stmt:
    stmt = map_own_exprs(stmt, lambda expr: simplify(expr, facts))
    match stmt:
        case If(condition, then, otherwise) if condition in (TRUE, FALSE):
            return tidy(then if condition is TRUE else otherwise, facts)
        case If(condition, then, otherwise):
            stmt = If(_without_repeats(condition, facts), then, otherwise)
        case For(_, start, stop, kind=kind):
            count = Poly.of(stop) - Poly.of(start)
            if facts.proves(-count):
                return NOTHING
            if count.constant == 1 and kind not in GRID:
                return iteration(stmt, start, facts)
        case Store() | Allocate():
            return stmt
    return map_children_with_facts(stmt, facts, tidy)


def _without_repeats(condition: Expr, facts: Facts) -> Expr:
    """Drop the last part of a condition if the rest implies it, as in a split of a split."""
    match condition:
        case Binary(Op.AND, rest, last) if facts.assuming(rest).holds(last):
            return rest
    return condition


def iteration(loop: For, value: Expr, facts: Facts) -> Stmt:
    """Return the simplified body of one iteration."""
    if isinstance(value, Const):
        # The simplifier replaces a variable that can take only one value.
        return tidy(loop.body, facts.in_loop(loop.var, value, value + 1))
    return tidy(map_exprs(loop.body, substituter({loop.var: value})), facts)
