"""Refuses a loop nest that its target cannot run."""

from __future__ import annotations

from tecc.errors import ScheduleError
from tecc.ir.expr import Buffer, Expr, Scope, Var
from tecc.ir.stmt import (
    GRID,
    THREADS,
    Barrier,
    For,
    If,
    LoopKind,
    Produce,
    Stmt,
)
from tecc.ir.walk import children, loads_in, own_exprs, walk
from tecc.lowering.context import Context


def check_target(body: Stmt, context: Context) -> Stmt:
    for stmt in walk(body):
        if context.target.is_gpu:
            _check_for_gpu(stmt)
        elif isinstance(stmt, For) and stmt.kind in GRID:
            raise ScheduleError(
                f"the loop is bound to {stmt.kind}, but the target is a CPU",
                'build for "opencl", or use parallel instead of bind',
                stmt.origin,
            )
    return body


def _check_for_gpu(stmt: Stmt) -> None:
    if isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL:
        raise ScheduleError(
            "parallel runs on CPU threads, but the target is OpenCL",
            'use s[C].bind(axis, tecc.thread_axis("blockIdx.x"))',
            stmt.origin,
        )
    if isinstance(stmt, Produce):
        if not (isinstance(stmt.body, For) and stmt.body.kind in GRID) and _has_loops(stmt):
            raise ScheduleError(
                "no loop of this stage is bound, so a single GPU thread would do all its work",
                'bind its loops to tecc.thread_axis("blockIdx.x") and "threadIdx.x", '
                "or inline it, or use compute_at",
                stmt.origin,
            )
        _check_barriers(stmt, frozenset(), None)


def _has_loops(stmt: Stmt) -> bool:
    return any(isinstance(inner, For) for inner in walk(stmt))


def _check_barriers(stmt: Stmt, threads: frozenset[Var], divergent: For | If | None) -> None:
    """Every thread of a work-group must reach each barrier, and equally often."""
    if isinstance(stmt, Barrier) and divergent is not None:
        assert isinstance(divergent, For), "guards never go around a barrier"
        raise ScheduleError(
            "the threads run this loop unequally often, but must wait for each other inside it",
            "compute the shared stage outside this loop, or move its limit into where=",
            divergent.origin,
        )
    if isinstance(stmt, For) and stmt.kind in (*THREADS, LoopKind.VIRTUAL):
        threads |= {stmt.var}
    elif isinstance(stmt, For | If) and any(_diverges(x, threads) for x in own_exprs(stmt)):
        divergent = divergent or stmt
    for child in children(stmt):
        _check_barriers(child, threads, divergent)


def _diverges(expr: Expr, threads: frozenset[Var]) -> bool:
    buffers: list[Buffer] = [load.buffer for load in loads_in((expr,))]
    return bool(threads & expr.vars) or any(buffer.scope is Scope.LOCAL for buffer in buffers)
