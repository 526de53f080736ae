"""Lowers the statements that a user wrote, in an `extern` stage or an intrinsic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tecc.arith.facts import Facts
from tecc.errors import ScheduleError
from tecc.ir.build import load
from tecc.ir.dtypes import BOOL
from tecc.ir.expr import ONE, TRUE, Buffer, Scope
from tecc.ir.stmt import (
    GRID,
    Allocate,
    Block,
    For,
    Free,
    LoopKind,
    Produce,
    Stmt,
    Store,
    While,
    block,
)
from tecc.ir.walk import map_children, map_own_exprs, own_exprs, walk
from tecc.lang.laziness import conditions_of_reads
from tecc.lang.tensor import Operation
from tecc.lowering.guard_reads import Check, eager, without_checks

Reporter = Callable[[Sequence[Check]], Stmt]


def guard_statements(stmt: Stmt, report: Reporter, checks: bool) -> Stmt:
    """Do for each statement what `guard_reads` does for a compute."""
    stmt = map_children(stmt, lambda child: guard_statements(child, report, checks))
    stmt = stmt if checks else map_own_exprs(stmt, without_checks)
    reads = conditions_of_reads((TRUE, expr) for expr in own_exprs(stmt))
    rewrite, faults = eager(reads, Facts(), bool)
    stmt = map_own_exprs(stmt, rewrite)
    if not isinstance(stmt, While):
        return block([report(faults), stmt])
    # The condition's own checks must run before each test, so it becomes a flag.
    flag = Buffer("goes_on", BOOL, (), Scope.LOCAL)
    test = block([report(faults), Store(flag, (), stmt.condition)])
    return block(
        [Allocate(flag, ONE), test, While(load(flag), block([stmt.body, test])), Free(flag)]
    )


def as_kernels(stmt: Stmt, op: Operation) -> Stmt:
    """Make a kernel of each nest of bound loops, and leave what is around them to the host."""
    if isinstance(stmt, Allocate | Free):
        return stmt
    if _is_bound(stmt):
        body = stmt
        while isinstance(body, For) and body.kind in GRID:
            body = body.body
        _require(not any(map(_is_bound, walk(body))), op)
        return Produce(op.name, stmt, op.origin)
    if not any(map(_is_bound, walk(stmt))):
        return Produce(op.name, stmt, op.origin, is_extern=True)
    _require(isinstance(stmt, Block | For) and not any(x.reads for x in own_exprs(stmt)), op)
    if isinstance(stmt, For):
        stmt = replace(stmt, kind=LoopKind.SERIAL)
    return map_children(stmt, lambda child: as_kernels(child, op))


def _is_bound(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind in GRID


def _require(holds: bool, op: Operation) -> None:
    if not holds:
        raise ScheduleError(
            "a thread extent is set under a condition, or in the middle of a kernel",
            "set all of a kernel's extents together, at the top of its scope",
            op.origin,
        )
