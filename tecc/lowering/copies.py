"""Gives each lane or virtual thread its own copy of a temporary."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from tecc.ir.expr import Buffer, Expr
from tecc.ir.stmt import Allocate, Stmt
from tecc.ir.walk import map_accesses, map_children, walk


def allocations(stmt: Stmt) -> dict[Buffer, Expr]:
    """Return the size of each buffer that is allocated in a statement."""
    return {inner.buffer: inner.size for inner in walk(stmt) if isinstance(inner, Allocate)}


def replicate(
    stmt: Stmt, buffers: Collection[Buffer], count: Expr, place: Callable[[Buffer, Expr], Expr]
) -> Stmt:
    """Make `buffers` `count` times as large, and move each access to `place(buffer, index)`."""

    def enlarge(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Allocate) and stmt.buffer in buffers:
            return replace(stmt, size=stmt.size * count)
        return map_children(stmt, enlarge)

    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        return buffer, (place(buffer, indices[0]),) if buffer in buffers else indices

    return map_accesses(enlarge(stmt), move) if buffers else stmt
