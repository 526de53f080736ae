"""Runs an `extern` stage that names no threads on a GPU, by way of its parallel loops."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from tecc.ir.build import ceil_div, less, maximum, product
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import ONE, ZERO, Const, Expr, Var, const
from tecc.ir.stmt import GRID, Allocate, Block, For, Free, LoopKind, Produce, Stmt, when
from tecc.ir.walk import map_children, map_exprs, substituter, walk
from tecc.lowering.context import Context

_GROUP_THREADS: Final = 64


def bind_extern_loops(body: Stmt, context: Context) -> Stmt:
    def visit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Produce):
            return map_children(stmt, visit)
        is_bound = isinstance(stmt.body, For) and stmt.body.kind in GRID
        return _kernels(stmt.body, stmt) if stmt.is_extern and not is_bound else stmt

    return visit(body) if context.target.is_gpu else body


def _kernels(stmt: Stmt, stage: Produce) -> Stmt:
    """Make a kernel of each nest of parallel loops. The host runs the loops around them."""
    if isinstance(stmt, Allocate | Free):
        return stmt
    # The host cannot read the device's memory, so what depends on data stays in one kernel.
    is_for_host = isinstance(stmt, Block) or (isinstance(stmt, For) and not stmt.stop.reads)
    if is_for_host and not _is_parallel(stmt) and any(map(_is_parallel, walk(stmt))):
        outer = replace(stmt, kind=LoopKind.SERIAL) if isinstance(stmt, For) else stmt
        return map_children(outer, lambda child: _kernels(child, stage))
    return replace(stage, body=_on_threads(stmt, stage))


def _on_threads(stmt: Stmt, stage: Produce) -> Stmt:
    """Give a thread to each iteration of the outer parallel loops. With none, there is one."""
    extents: dict[Var, Expr] = {}
    while isinstance(stmt, For) and _is_parallel(stmt) and stmt.stop.vars.isdisjoint(extents):
        extents[stmt.var] = maximum(stmt.stop, 0)
        stmt = stmt.body
    count = product(extents.values()) if extents else ONE
    is_few = isinstance(count, Const) and 0 < count.value < _GROUP_THREADS
    threads = count if is_few else const(_GROUP_THREADS)
    group, thread = Var("group", INDEX), Var("thread", INDEX)
    item = rest = group * threads + thread
    values: dict[Var, Expr] = {}
    for var, extent in reversed(extents.items()):
        is_outermost = len(values) == len(extents) - 1
        values[var], rest = (rest, ZERO) if is_outermost else (rest % extent, rest // extent)
    body = when(less(item, count), map_exprs(_serial(stmt), substituter(values)))
    body = For(thread, ZERO, threads, body, LoopKind.THREAD_X, stage.origin)
    return For(group, ZERO, ceil_div(count, threads), body, LoopKind.BLOCK_X, stage.origin)


def _is_parallel(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL and not stmt.stop.reads


def _serial(stmt: Stmt) -> Stmt:
    if isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL:
        stmt = replace(stmt, kind=LoopKind.SERIAL)
    return map_children(stmt, _serial)
