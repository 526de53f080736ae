"""Reads a producer's region off the loads of its consumers.

The region is a box that covers every read made within one iteration of the producer's site. Where
no smaller range is proven for a dimension, it is the whole dimension.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Final

from tecc.arith.extremes import Caps, Ranges, highest, lowest
from tecc.arith.facts import Facts
from tecc.arith.poly import Poly, inequalities
from tecc.arith.simplify import extreme, simplified_poly
from tecc.ir.expr import ZERO, Const, Expr, Scope, Var, const
from tecc.ir.operators import Op
from tecc.ir.stmt import BLOCKS
from tecc.lowering.plan import Loop, Read, Span, enclosing

_LARGEST_ROUNDED_SIZE: Final = 1 << 16
_LARGEST_TILE, _LARGEST_FIXED_WINDOW = 1 << 20, 1 << 10
_MOST_DISTINCT_BOUNDS: Final = 16


def whole(shape: Sequence[Expr]) -> list[Span]:
    return [Span(ZERO, size) for size in shape]


def infer_region(
    shape: Sequence[Expr], reads: Sequence[Read], site: Loop | None, scope: Scope, facts: Facts
) -> list[Span]:
    if not reads:
        return whole(shape)
    running = [_running_loops(read, site, scope) for read in reads]
    caps = [_caps(read, loops) for read, loops in zip(reads, running, strict=True)]
    loop_vars = {loop.var for loop in (*enclosing(site), *reads[0].reader.grid)}
    is_on_chip = bool(reads[0].reader.grid) and scope is not Scope.GLOBAL
    region = []
    for dimension, size in enumerate(shape):
        lows, highs = [], []
        for read, loops, limits in zip(reads, running, caps, strict=True):
            inside = read.reader.loops[-1].facts if read.reader.loops else facts
            index = simplified_poly(read.indices[dimension], inside)
            lows.append(lowest(index, loops, inside))
            highs.append(highest(index, loops, inside, limits))
        low, high = _outermost(Op.MIN, lows, facts), _outermost(Op.MAX, highs, facts)
        span = _span(low, high, size, loop_vars, facts) if low and high else Span(ZERO, size)
        region.append(_of_constant_size(span, facts) if is_on_chip else span)
    return region


def _of_constant_size(span: Span, facts: Facts) -> Span:
    """A dimension that is known to be short is taken whole, but a GPU's buffers need constants."""
    if isinstance(span.size, Const):
        return span
    bound = facts.constant_bound(Poly.of(span.size), _LARGEST_FIXED_WINDOW)
    return span if bound is None else Span(span.start, const(bound))


def _running_loops(read: Read, site: Loop | None, scope: Scope) -> Ranges:
    """Return the loops whose iterations all use one copy of the producer."""
    reader = read.reader
    running = []
    for loop in enclosing(reader.loops[-1] if reader.loops else reader.site):
        if loop is site:
            break
        if loop.repeats:
            running.append(loop)
    # For a bound loop the scope decides, wherever the site is.
    if scope is not Scope.LOCAL:
        running += [x for x in reader.grid if scope is Scope.GLOBAL or x.kind not in BLOCKS]
    return {loop.var: (ZERO, loop.extent) for loop in running}


def _caps(read: Read, running: Ranges) -> Caps:
    """Return the reader's guards that cut short the spare iterations of a split."""
    caps = []
    for guard in read.reader.guards:
        if guard.condition.vars <= running.keys() and not guard.condition.reads:
            for poly in inequalities(guard.condition) or ():
                part = -poly + poly.offset
                if len(part.terms) > 1 and min(part.terms.values()) > 0:
                    caps.append((part, poly.offset))
    return sorted(caps, key=lambda cap: -len(cap[0].terms))


def _outermost(op: Op, bounds: list[Poly | None], facts: Facts) -> Poly | None:
    # Bounds that differ by a constant, as in a stencil, need no proof.
    groups: dict[Poly, Poly] = {}
    for bound in bounds:
        if bound is None:
            return None
        key = bound - bound.offset
        groups[key] = extreme(op, groups.get(key, bound), bound, facts)
    if len(groups) > _MOST_DISTINCT_BOUNDS:
        return None
    return reduce(lambda a, b: extreme(op, a, b, facts), groups.values())


def _span(low: Poly, high: Poly, whole_size: Expr, loop_vars: set[Var], facts: Facts) -> Span:
    """Return a span from `low` to at least `high`, whose size is the same in every iteration."""
    limit = Poly.of(whole_size)
    size = high - low + 1
    if size.constant is None and low.constant is None:
        # A constant size keeps the buffer on the stack, and lets its loops be unrolled.
        most = whole_size.value if isinstance(whole_size, Const) else _LARGEST_ROUNDED_SIZE
        bound = facts.constant_bound(size, min(most, _LARGEST_ROUNDED_SIZE))
        size = size if bound is None else Poly.of(bound)
    if facts.proves(size - limit):
        return Span(ZERO, whole_size)
    # A tile may overhang a symbolic size. But the range of an index's type is no tile.
    moves = low.uses(loop_vars)
    largest = _LARGEST_TILE if moves else _LARGEST_FIXED_WINDOW
    if size.constant is not None and (size.constant <= largest or facts.proves(limit - size)):
        return Span(low.expr(), const(max(size.constant, 0)))
    if size.constant is None and not size.uses(loop_vars) and (moves or facts.proves(limit - size)):
        return Span(low.expr(), size.expr())
    return Span(
        ZERO, whole_size, (low.expr(), high.expr()) if moves or high.uses(loop_vars) else ()
    )
