"""Lays the temporaries of a host program out in one allocation, reusing the room of dead ones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Final

from tecc.arith.simplify import simplify
from tecc.ir.build import maximum, minimum
from tecc.ir.dtypes import INDEX, UINT8
from tecc.ir.expr import ZERO, Buffer, Const, Expr, Var, const
from tecc.ir.stmt import Allocate, Free, Let, Place, Stmt, block, statements
from tecc.ir.walk import substituter
from tecc.runtime.ndarray import CACHE_LINE

_TOO_LARGE: Final = 1 << 47
"""In bytes. No allocation this large succeeds, so sizes are cut off here before they are added."""
_TYPICAL_SIZE: Final = 64
"""Symbolic sizes are arranged as if they had this value. The result is right for any."""


@dataclass(eq=False)
class _Tenant:
    size: Expr
    typical: int
    start: int
    stop: int = 0

    def meets(self, other: _Tenant) -> bool:
        return self.start < other.stop and other.start < self.stop


def in_one_arena(body: Stmt) -> Stmt:
    stmts = statements(body)
    tenants: dict[Buffer, _Tenant] = {}
    for position, stmt in enumerate(stmts):
        if isinstance(stmt, Allocate) and stmt.on_heap and not stmt.size.reads:
            tenants[stmt.buffer] = _tenant(stmt, position)
        elif isinstance(stmt, Free) and stmt.buffer in tenants:
            tenants[stmt.buffer].stop = position
    if len(tenants) < 2:
        return body
    lets, offsets, total = _offsets(_neighbours(list(tenants.values())))
    arena = Buffer("arena", UINT8, (total,))

    def moved(stmt: Stmt) -> list[Stmt]:
        if not (isinstance(stmt, Allocate | Free) and stmt.buffer in tenants):
            return [stmt]
        offset = offsets[tenants[stmt.buffer]]
        return [Place(stmt.buffer, arena, offset)] if isinstance(stmt, Allocate) else []

    inside = [each for stmt in stmts for each in moved(stmt)]
    return block([*lets, Allocate(arena, total, on_heap=True), *inside, Free(arena)])


def _tenant(stmt: Allocate, position: int) -> _Tenant:
    size = minimum(maximum(stmt.size, 0) * stmt.buffer.dtype.bytes, _TOO_LARGE)
    size = _folded((size + (CACHE_LINE - 1)) & -CACHE_LINE)
    typical = simplify(substituter({x: const(_TYPICAL_SIZE, x.dtype) for x in size.vars})(size))
    return _Tenant(size, typical.value if isinstance(typical, Const) else 1, position)


def _folded(size: Expr) -> Expr:
    return size if size.vars else simplify(size)


def _neighbours(tenants: list[_Tenant]) -> dict[_Tenant, list[_Tenant]]:
    """For tenants in the order of their starts, list those that are live beside each."""
    found: dict[_Tenant, list[_Tenant]] = {}
    live: list[_Tenant] = []
    for tenant in tenants:
        live = found[tenant] = [other for other in live if other.meets(tenant)]
        for other in live:
            found[other].append(tenant)
        live = [*live, tenant]
    return found


def _offsets(
    neighbours: dict[_Tenant, list[_Tenant]],
) -> tuple[list[Stmt], dict[_Tenant, Expr], Expr]:
    """Place the largest first, each in the lowest gap. Then rest each on those that are below."""
    placed: dict[_Tenant, int] = {}
    for tenant in sorted(neighbours, key=lambda tenant: -tenant.typical):
        offset = 0
        for other in sorted(
            filter(placed.__contains__, neighbours[tenant]), key=placed.__getitem__
        ):
            if offset + tenant.typical <= placed[other]:
                break
            offset = max(offset, placed[other] + other.typical)
        placed[tenant] = offset

    lets: dict[Expr, Let] = {}

    def named(value: Expr) -> Expr:
        if not (value := _folded(value)).operands:
            return value
        return lets.setdefault(value, Let(Var("offset", INDEX), value)).var

    def highest(ends: list[Expr]) -> Expr:
        return reduce(lambda a, b: named(maximum(a, b)), dict.fromkeys(ends), ZERO)

    offsets: dict[_Tenant, Expr] = {}
    ends: dict[_Tenant, Expr] = {}
    for tenant in sorted(placed, key=placed.__getitem__):
        offsets[tenant] = highest([ends[other] for other in neighbours[tenant] if other in ends])
        ends[tenant] = named(offsets[tenant] + tenant.size)
    total = highest(list(ends.values()))
    return list(lets.values()), offsets, total
