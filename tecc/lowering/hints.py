"""The parts of a schedule that cannot change a result: `prefetch` and automatic unrolling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from tecc.ir.build import ceil_div
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import TRUE, ZERO, Address, Buffer, Const, Expr, Scope, Var
from tecc.ir.stmt import For, LoopKind, Prefetch, Stmt
from tecc.ir.walk import map_children, map_exprs, substituter, walk
from tecc.lowering.plan import Loop, Read
from tecc.lowering.regions import infer_region
from tecc.lowering.unroll import unrolled_size

_CACHE_LINE: Final = 64


def prefetch(buffer: Buffer, reads: Sequence[Read], loop: Loop, distance: Expr) -> Stmt:
    """Touch each cache line that the iteration `distance` ahead will read."""
    region = infer_region(buffer.shape, reads, loop, Scope.LOCAL, loop.facts)
    steps = [1] * (len(region) - 1) + [_CACHE_LINE // buffer.dtype.bytes]
    lines = [(Var("line", INDEX), span, step) for span, step in zip(region, steps, strict=False)]
    stmt: Stmt = Prefetch(Address(buffer, tuple(x.start + v * step for v, x, step in lines), TRUE))
    for var, span, step in reversed(lines):
        stmt = For(var, ZERO, ceil_div(span.size, step), stmt)
    return map_exprs(stmt, substituter({loop.var: loop.var + distance}))


def unroll_small_loops(stmt: Stmt, limit: int) -> Stmt:
    """From the inside out, mark constant serial loops as unrolled while within `limit`."""
    stmt = map_children(stmt, lambda child: unroll_small_loops(child, limit))
    if not (
        isinstance(stmt, For) and stmt.kind is LoopKind.SERIAL and isinstance(stmt.stop, Const)
    ):
        return stmt
    unrolled = replace(stmt, kind=LoopKind.UNROLLED)
    kinds = {inner.kind for inner in walk(unrolled) if isinstance(inner, For)}
    fits = kinds <= {LoopKind.UNROLLED, LoopKind.VECTORIZED} and unrolled_size(unrolled) <= limit
    return unrolled if fits else stmt
