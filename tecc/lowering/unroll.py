"""Replaces each unrolled loop with one copy of its body per iteration."""

from __future__ import annotations

from typing import Final

from tecc.arith.facts import Facts
from tecc.errors import ScheduleError
from tecc.ir.expr import Const, const
from tecc.ir.printer import show
from tecc.ir.stmt import Evaluate, For, LoopKind, Prefetch, Stmt, Store, block
from tecc.ir.walk import children
from tecc.lowering.context import Context, map_children_with_facts
from tecc.lowering.tidy import iteration

MAX_UNROLLED_STATEMENTS: Final = 8192


def unroll_loops(body: Stmt, context: Context) -> Stmt:
    return _unroll(body, context.facts)


def _unroll(stmt: Stmt, facts: Facts) -> Stmt:
    if not (isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED):
        return map_children_with_facts(stmt, facts, _unroll)
    if not (isinstance(stmt.start, Const) and isinstance(stmt.stop, Const)):
        raise ScheduleError(
            f"cannot unroll a loop whose extent, {show(stmt.stop)}, is not a constant",
            f"split '{stmt.var.name}' by a constant factor and unroll the inner axis",
            stmt.origin,
        )
    # Outermost first: fixing the variable can make an inner extent constant.
    copies: list[Stmt] = []
    size = unrolled_size(stmt)
    for value in range(stmt.start.value, stmt.stop.value):
        if size > MAX_UNROLLED_STATEMENTS:
            raise ScheduleError(
                f"unrolling this loop gives more than {MAX_UNROLLED_STATEMENTS} statements",
                f"split '{stmt.var.name}' and unroll only the inner axis",
                stmt.origin,
            )
        copies.append(_unroll(iteration(stmt, const(value), facts), facts))
        size += unrolled_size(copies[-1]) - unrolled_size(stmt.body)
    return block(copies)


def unrolled_size(stmt: Stmt) -> int:
    """Count the stores that there will be once constant loops are unrolled."""
    size = isinstance(stmt, Store | Evaluate | Prefetch) + sum(map(unrolled_size, children(stmt)))
    if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED and isinstance(stmt.stop, Const):
        return size * max(int(stmt.stop.value), 0)
    return size
