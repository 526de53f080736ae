"""Replaces each unrolled loop with one copy of its body per iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from tecc.arith.facts import Facts
from tecc.errors import ScheduleError
from tecc.ir.expr import Const, const
from tecc.ir.printer import show
from tecc.ir.stmt import Evaluate, For, LoopKind, Prefetch, Stmt, Store, block
from tecc.ir.walk import children, own_exprs, postorder
from tecc.lowering.context import Context, map_children_with_facts
from tecc.lowering.tidy import iteration

MAX_UNROLLED_STATEMENTS: Final = 8192
MAX_UNROLLED_OPERATIONS: Final = 250_000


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
    expected, each = unrolled_size(stmt), unrolled_size(stmt.body)
    _check_size(stmt, unrolled_size(stmt, _operations), MAX_UNROLLED_OPERATIONS, "operations")
    for value in range(stmt.start.value, stmt.stop.value):
        _check_size(stmt, expected, MAX_UNROLLED_STATEMENTS, "statements")
        copies.append(_unroll(iteration(stmt, const(value), facts), facts))
        expected += unrolled_size(copies[-1]) - each
    return block(copies)


def _check_size(loop: For, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ScheduleError(
            f"unrolling this loop gives more than {limit} {unit}",
            f"split '{loop.var.name}' and unroll only the inner axis",
            loop.origin,
        )


def _has_effect(stmt: Stmt) -> int:
    return isinstance(stmt, Store | Evaluate | Prefetch)


def _operations(stmt: Stmt) -> int:
    return len(postorder(own_exprs(stmt)))


def unrolled_size(stmt: Stmt, weigh: Callable[[Stmt], int] = _has_effect) -> int:
    """Add up the weights of the statements that there will be once constant loops are unrolled."""
    size = sum(unrolled_size(child, weigh) for child in children(stmt))
    if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED and isinstance(stmt.stop, Const):
        size *= max(int(stmt.stop.value), 0)
    return size + weigh(stmt)
