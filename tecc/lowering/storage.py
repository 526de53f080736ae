"""Puts each temporary on the stack or on the heap, and refuses what a GPU cannot hold."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from tecc.errors import ScheduleError
from tecc.ir.expr import Buffer, Const
from tecc.ir.printer import show
from tecc.ir.stmt import (
    Allocate,
    Block,
    For,
    Free,
    LoopKind,
    Produce,
    Stmt,
    block,
)
from tecc.ir.walk import map_children, walk
from tecc.lowering.context import Context

# Threads may have as little as 512 KiB of stack, and a parallel loop nests two kernels' frames.
STACK_BUDGET, LARGEST_ON_STACK = 128 << 10, 32 << 10
_SMALL: Final = 8 << 10


def place_buffers(body: Stmt, context: Context) -> Stmt:
    if context.target.is_gpu:
        return _hoist(_on_device(body))
    return _hoist(_place(body, STACK_BUDGET))


def _on_device(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Allocate):
        return replace(stmt, on_heap=True)
    if not isinstance(stmt, Produce):
        return map_children(stmt, _on_device)
    for inner in walk(stmt):
        if isinstance(inner, Allocate) and not isinstance(inner.size, Const):
            raise ScheduleError(
                f"a {inner.buffer.scope} buffer needs a constant size, not {show(inner.size)}",
                "compute it inside loops that are split by constants, or at the root",
                inner.origin,
            )
    return stmt


def _place(stmt: Stmt, budget: int) -> Stmt:
    if not isinstance(stmt, Block):
        return map_children(stmt, lambda child: _place(child, budget))
    sizes: dict[Buffer, int] = {}
    placed = []
    for inner in stmt.stmts:
        match inner:
            case Allocate(buffer, Const(count)) if _fits(count * buffer.dtype.bytes, budget):
                sizes[buffer] = max(count, 0) * buffer.dtype.bytes
                budget -= sizes[buffer]
            case Allocate():
                inner = replace(inner, on_heap=True)
            case Free(buffer):
                budget += sizes.pop(buffer, 0)
        placed.append(_place(inner, budget))
    return block(placed)


def _fits(size: int, budget: int) -> bool:
    # Large buffers leave a quarter of the budget to the small ones, which are the registers.
    reserve = 0 if size <= _SMALL else STACK_BUDGET // 4
    return size <= min(LARGEST_ON_STACK, budget - reserve)


def _hoist(stmt: Stmt) -> Stmt:
    """Allocate once before a serial loop, and not in each of its iterations."""
    stmt = map_children(stmt, _hoist)
    if not (isinstance(stmt, For) and stmt.kind is LoopKind.SERIAL):
        return stmt
    inner_vars = {inner.var for inner in walk(stmt) if isinstance(inner, For)}
    allocations = [inner for inner in walk(stmt) if isinstance(inner, Allocate)]
    movable = {x.buffer: x for x in _outside_threads(stmt) if x.on_heap}
    for allocation in allocations:
        size, first = allocation.size, movable.get(allocation.buffer)
        is_same = first is not None and size is first.size and allocation.on_heap
        if not is_same or size.reads or not inner_vars.isdisjoint(size.vars):
            movable.pop(allocation.buffer, None)

    def remove(inner: Stmt) -> Stmt:
        if isinstance(inner, Allocate | Free) and inner.buffer in movable:
            return block([])
        return map_children(inner, remove)

    return block([*movable.values(), remove(stmt), *map(Free, movable)]) if movable else stmt


def _outside_threads(loop: For) -> list[Allocate]:
    """List the allocations, but for those of a buffer that some parallel iteration owns."""
    stmts = list(walk(loop))
    threaded = [x for x in stmts if isinstance(x, For) and x.kind is LoopKind.PARALLEL]
    owned = {x.buffer for inner in threaded for x in walk(inner) if isinstance(x, Allocate)}
    return [x for x in stmts if isinstance(x, Allocate) and x.buffer not in owned]
