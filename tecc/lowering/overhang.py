"""Lets a register tile hang over the edge of its tensor, so that one loop serves every tile.

The spare accumulators are never stored, so any value will do for them. A spare row repeats the last
real one. A spare lane reads what is there if that is inside the buffer, and is masked otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from tecc.arith.facts import Facts
from tecc.arith.poly import Poly, inequalities
from tecc.arith.simplify import at_least_zero, simplify
from tecc.ir.build import all_of, both, minimum
from tecc.ir.expr import TRUE, Expr, ExternCall, Load, Var
from tecc.ir.stmt import LoopKind
from tecc.ir.walk import load_rewriter, postorder, substituter
from tecc.lang.bounds import in_bounds
from tecc.lang.tensor import Body
from tecc.lowering.plan import Loop, Plan

MOST_WASTE: Final = 1 / 16
"""Where the spare work is known to be more than this share, the edge gets a loop of its own."""


class Overhang(NamedTuple):
    body: Body
    """Safe to evaluate all over a tile whose first point is a real one."""
    replaced: list[Expr]
    """The guards that `body` does without."""
    starts: list[Expr]
    """The conditions for the first point to be real."""


def overhang(
    plan: Plan, span: Sequence[Loop], tile: Sequence[Loop], guards: Sequence[Expr]
) -> Overhang:
    result = Overhang(plan.work.body, [], [])
    if not _is_possible(plan, span, tile):
        return result
    facts, clamps, masks = plan.loops[-1].facts, dict[Var, Expr](), list[Expr]()
    edges = {guard: edge for guard in guards if (edge := simplify(guard, facts)) is not TRUE}
    for guard, edge in edges.items():
        loops = [loop for loop in tile if loop.var in guard.vars]
        room = _room(edge, loops, facts) if loops else None
        if room is None:
            continue
        # Where two splits leave edges on one loop, an edge loop would still have to test them.
        is_only_edge = sum(loops[-1].var in other.vars for other in edges) == 1
        if is_only_edge and _is_wasteful(*room, loops):
            continue
        if loops[-1].kind is LoopKind.VECTORIZED:
            masks.append(guard)
        elif len(loops) == 1 and room[1] == [1]:
            var = loops[0].var
            clamps[var] = minimum(clamps.get(var, var), room[0].expr())
        else:
            continue
        result.replaced.append(guard)
        result.starts.append(at_least_zero(room[0], facts))

    def masked(read: Load) -> Expr:
        own = read.vars.intersection(loop.var for loop in tile)
        needed = all_of(mask for mask in masks if not own.isdisjoint(mask.vars))
        if needed is TRUE or in_bounds(read, facts) is TRUE:
            return read
        return Load(read.buffer, read.indices, both(read.mask, needed))

    mask, clamp = load_rewriter(masked), substituter(clamps)
    return result._replace(body=result.body.map(lambda x: clamp(mask(x)), lambda x: x))


def _is_possible(plan: Plan, span: Sequence[Loop], tile: Sequence[Loop]) -> bool:
    """Whether spare points have no effects, and run the same loops as the real ones."""
    body, item_checks, _ = plan.work
    own = {loop.var for loop in tile}
    ranges = [*(x.extent for x in span), *(g.condition for g in plan.guards if g.is_reduction)]
    return (
        not (plan.grid or item_checks or any(loop.attached for loop in span))
        and all(own.isdisjoint(bound.vars) for bound in ranges)
        and not any(isinstance(node, ExternCall) for node in postorder(body.exprs()))
    )


def _room(guard: Expr, loops: Sequence[Loop], facts: Facts) -> tuple[Poly, list[int]] | None:
    """Write a guard as `sum(step * var) <= room` over `loops`."""
    match None if guard.reads else inequalities(guard):
        case [room] if facts.is_exact(room):
            steps = []
            for loop in loops:
                line = room.linear_in(loop.var)
                if line is None or (line[0].constant or 0) >= 0:
                    return None
                room = line[1]
                steps.append(-line[0].offset)
            return room, steps
    return None


def _is_wasteful(room: Poly, steps: Sequence[int], loops: Sequence[Loop]) -> bool:
    spans = zip(steps, loops, strict=True)
    length = max(1, *(step * Poly.of(loop.extent).offset for step, loop in spans))
    is_fixed = all(factor < 0 for monomial, factor in room.terms.items() if monomial)
    size = room.offset + 1
    return is_fixed and -size % length > size * MOST_WASTE
