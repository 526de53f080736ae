"""Wraps statements in planned loops, with their guards and the stages attached to them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tecc.arith.extremes import highest
from tecc.arith.poly import inequalities
from tecc.arith.simplify import at_least_zero
from tecc.ir.build import all_of, load, product
from tecc.ir.expr import ZERO, Buffer, Expr, Scope
from tecc.ir.stmt import Allocate, Barrier, For, Free, LoopKind, Stmt, Store, block, when
from tecc.ir.walk import buffers_read
from tecc.lowering.plan import Loop, Plan, enclosing


def nest(loops: Sequence[Loop], guards: Sequence[Expr], body: Stmt, *, attach: bool) -> Stmt:
    """Run `body` in `loops`, where all `guards` hold. Each guard goes as far out as it can.

    A guard also skips the stages attached inside it, which exist only to feed `body`. But it never
    goes around a barrier, which every thread must reach.
    """
    floor = max((i for i, x in enumerate(loops) if attach and synchronizes([x])), default=-1)
    placed: defaultdict[int, list[Expr]] = defaultdict(list)
    for guard in guards:
        levels = [i for i, loop in enumerate(loops) if loop.var in guard.vars]
        placed[max([floor, *levels])].append(guard)
        for level in levels[:-1]:
            if level > floor and loops[level].kind in (LoopKind.SERIAL, LoopKind.PARALLEL):
                placed[level] += _for_some_iteration(guard, loops[level], loops[level + 1 :])
    for level, loop in reversed(list(enumerate(loops))):
        condition = all_of(placed[level])
        if not attach:
            body = when(condition, body)
        elif level > floor:
            body = when(condition, _with_attached(loop, body))
        else:
            body = _with_attached(loop, when(condition, body))
        if loop.repeats:
            body = For(loop.var, ZERO, loop.extent, body, loop.kind, loop.origin)
    return when(all_of(placed[-1]), body)


def synchronizes(loops: Sequence[Loop]) -> bool:
    """Whether the stages attached to these loops bring a barrier."""
    plans = [plan for loop in loops for plan in loop.attached]
    return any(plan.synchronizes or plan.scope is Scope.SHARED for plan in plans)


def _for_some_iteration(guard: Expr, loop: Loop, inner: Sequence[Loop]) -> list[Expr]:
    """Return conditions that fail when `guard` fails throughout `inner`, to skip whole tiles."""
    running = {x.var: (ZERO, x.extent) for x in inner}
    bests = [highest(poly, running, inner[-1].facts) for poly in inequalities(guard) or ()]
    return [at_least_zero(best, loop.facts) for best in bests if best is not None]


def _with_attached(loop: Loop, body: Stmt) -> Stmt:
    if not loop.attached:
        return body
    parts: list[Stmt] = []
    is_shared = any(plan.scope is Scope.SHARED for plan in loop.attached)
    if is_shared and repeats_in_kernel(loop):
        parts.append(Barrier())  # Slower threads may still be reading the last turn's values.
    unpublished: set[Buffer] = set()
    for plan in loop.attached:
        if unpublished and not unpublished.isdisjoint(buffers_read(plan.stmt)):
            parts.append(Barrier())
            unpublished.clear()
        parts += [*(allocation(buffer, plan) for buffer in plan.storage), plan.stmt]
        if plan.scope is Scope.SHARED:
            unpublished.update(plan.storage)
    parts += [Barrier()] if unpublished else []
    return block([*parts, body, *(Free(b) for plan in loop.attached for b in plan.storage)])


def repeats_in_kernel(loop: Loop | None) -> bool:
    return any(x.repeats and not x.is_on_host for x in enclosing(loop))


def allocation(buffer: Buffer, plan: Plan) -> Stmt:
    return Allocate(buffer, product(buffer.shape), plan.origin)


def with_buffers(buffers: Sequence[Buffer], plan: Plan, *body: Stmt) -> Stmt:
    return block([*(allocation(buffer, plan) for buffer in buffers), *body, *map(Free, buffers)])


def store_all(
    buffers: Sequence[Buffer], indices: Sequence[Expr], values: Sequence[Expr], plan: Plan
) -> Stmt:
    """Store one value in each buffer, as if all at once."""
    at = tuple(indices)
    if len(buffers) == 1 or not any(value.reads for value in values):
        return block(
            Store(buffer, at, value) for buffer, value in zip(buffers, values, strict=True)
        )
    held = [Buffer(f"{buffer.name}.new", buffer.dtype, (), Scope.LOCAL) for buffer in buffers]
    computed = [Store(new, (), value) for new, value in zip(held, values, strict=True)]
    stored = [Store(buffer, at, load(new)) for buffer, new in zip(buffers, held, strict=True)]
    return with_buffers(held, plan, *computed, *stored)
