"""Interleaves virtual threads: each statement that depends on one is repeated where it stands."""

from __future__ import annotations

from dataclasses import replace

from tecc.ir.expr import Buffer, Var
from tecc.ir.stmt import For, LoopKind, Stmt
from tecc.ir.walk import buffers_written, children, loads_in, map_children, own_exprs, walk
from tecc.lowering.context import Context
from tecc.lowering.copies import allocations, replicate


def interleave_virtual_threads(body: Stmt, context: Context) -> Stmt:
    body = map_children(body, lambda child: interleave_virtual_threads(child, context))
    if not (isinstance(body, For) and body.kind is LoopKind.VIRTUAL):
        return body
    loop, sizes = body, allocations(body)
    differing: set[Buffer] = set()
    while _find_differing(loop.body, loop.var, differing, False):
        pass
    private = differing.intersection(sizes)
    body = replicate(loop.body, private, loop.stop, lambda b, index: loop.var * sizes[b] + index)
    return _push_in(body, loop)


def _find_differing(stmt: Stmt, var: Var, differing: set[Buffer], differs: bool) -> bool:
    """Add the buffers whose contents depend on `var`. Return whether any was new."""
    exprs = own_exprs(stmt)
    differs = differs or any(var in expr.vars for expr in exprs)
    differs = differs or any(load.buffer in differing for load in loads_in(exprs))
    if differs and not children(stmt) and not differing.issuperset(buffers_written(stmt)):
        differing.update(buffers_written(stmt))
        return True
    return sum(_find_differing(child, var, differing, differs) for child in children(stmt)) > 0


def _push_in(stmt: Stmt, loop: For) -> Stmt:
    is_vector = isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED
    parts = list(walk(stmt)) if is_vector else [stmt]
    if any(loop.var in expr.vars for part in parts for expr in own_exprs(part)):
        return replace(loop, body=stmt, kind=LoopKind.UNROLLED)
    return map_children(stmt, lambda child: _push_in(child, loop))
