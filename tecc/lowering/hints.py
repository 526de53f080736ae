"""The parts of a schedule that cannot change a result: `prefetch` and automatic unrolling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import dropwhile
from typing import Final

from tecc.arith.simplify import simplify
from tecc.ir.build import ceil_div, product, strides_of
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import ONE, TRUE, ZERO, Address, Buffer, Const, Expr, Scope, Var
from tecc.ir.stmt import For, LoopKind, Prefetch, Stmt, block
from tecc.ir.walk import map_children, map_exprs, substituter, walk
from tecc.lowering.plan import Loop, Read, Span
from tecc.lowering.regions import infer_region
from tecc.lowering.unroll import MAX_UNROLLED_STATEMENTS, unrolled_size
from tecc.runtime.ndarray import CACHE_LINE

_LONGEST_BURST: Final = 16 * CACHE_LINE
_FEW_LINES: Final = 8
_ROUNDS: Final = 3
"""A prefetch is spread over this many runs of a reduction. A symbolic size may give no more."""


def prefetch(
    buffer: Buffer, reads: Sequence[Read], loop: Loop, inner: Sequence[Loop], distance: Expr
) -> tuple[Loop, Stmt]:
    """Touch each cache line that the iteration `distance` ahead will read.

    Also return the loop to do that in, which may be one of the `inner` ones.
    """
    region = infer_region(buffer.shape, reads, loop, Scope.LOCAL, loop.facts)
    site, stmt = _spread(buffer, region, inner) or (loop, _at_once(buffer, region))
    return site, map_exprs(stmt, substituter({loop.var: loop.var + distance}))


def _at_once(buffer: Buffer, region: Sequence[Span]) -> Stmt:
    starts, sizes = [span.start for span in region], _in_runs(buffer, region)
    steps = [1] * (len(region) - 1) + [CACHE_LINE // buffer.dtype.bytes]
    lines = [Var("line", INDEX) for _ in region]
    place = tuple(x + var * step for x, var, step in zip(starts, lines, steps, strict=False))
    stmt: Stmt = Prefetch(Address(buffer, place, TRUE))
    for var, size, step in reversed(list(zip(lines, sizes, steps, strict=False))):
        stmt = For(var, ZERO, simplify(ceil_div(size, step)), stmt)
    return unroll_small_loops(stmt, _FEW_LINES)


def _in_runs(buffer: Buffer, region: Sequence[Span]) -> list[Expr]:
    """Return the sizes, with the last taking in each dimension that leaves no line untouched."""
    sizes, strides = [span.size for span in region], list(map(simplify, strides_of(buffer)))
    for d in reversed(range(len(region) - 1)):
        run, stride = sizes[-1], strides[d]
        if not (isinstance(run, Const) and isinstance(stride, Const) and strides[-1] is ONE):
            break
        if not 0 <= (stride.value - run.value) * buffer.dtype.bytes < CACHE_LINE:
            break
        sizes[d], sizes[-1] = ONE, simplify((sizes[d] - 1) * stride + run)
    return sizes


def _spread(
    buffer: Buffer, region: Sequence[Span], inner: Sequence[Loop]
) -> tuple[Loop, Stmt] | None:
    """Share a long run of memory out among the steps of a reduction: a burst would stall them."""
    loops = [x for x in inner if x.kind is LoopKind.SERIAL and x.repeats]
    steps = [x for x in loops if x.axis.is_reduction]
    length, count = _run_length(buffer, region), simplify(product(x.extent for x in steps))
    if not (steps and isinstance(count, Const) and count.value > 0 and steps[-1] is loops[-1]):
        return None
    if length * buffer.dtype.bytes <= _LONGEST_BURST:
        return None
    rows = [x for x in loops if not x.axis.is_reduction]
    runs = simplify(product(x.extent for x in rows))
    rounds = max(min(runs.value, _ROUNDS), 1) if isinstance(runs, Const) else _ROUNDS
    share = -(-length // (count.value * rounds))
    offset = (_position(rows) % rounds * count + _position(steps)) * share
    *outer, last = (span.start for span in region)
    lines = range(0, share, CACHE_LINE // buffer.dtype.bytes)
    if len(lines) * CACHE_LINE > _LONGEST_BURST:
        return None
    addresses = (Address(buffer, (*outer, last + offset + line), TRUE) for line in lines)
    return steps[-1], block(map(Prefetch, addresses))


def _run_length(buffer: Buffer, region: Sequence[Span]) -> int:
    """Return the number of elements in a region, if that is fixed and they lie side by side."""
    cut = list(dropwhile(lambda d: region[d].size is ONE, range(len(region))))
    is_run = buffer.strides is None and all(region[d].size is buffer.shape[d] for d in cut[1:])
    length = simplify(product(span.size for span in region))
    return length.value if is_run and isinstance(length, Const) else 0


def _position(loops: Sequence[Loop]) -> Expr:
    return reduce(lambda outer, loop: outer * loop.extent + loop.var, loops, ZERO)


def unroll_limit(asked: int, grid: Sequence[Loop]) -> int:
    """Return how far one thread's loops may unroll. Virtual threads will repeat each statement."""
    copies = simplify(product(loop.extent for loop in grid if loop.kind is LoopKind.VIRTUAL))
    count = max(int(copies.value), 1) if isinstance(copies, Const) else 1
    return min(asked, MAX_UNROLLED_STATEMENTS) // count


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
