"""Replaces strided vector loads, which fetch lane by lane, with whole loads and shuffles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final

from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.ir.build import both, constant_of, less
from tecc.ir.dtypes import BOOL
from tecc.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Broadcast,
    Expr,
    Load,
    Ramp,
    Shuffle,
    Var,
    broadcast,
    const,
)
from tecc.ir.stmt import Let, Stmt, Store, block, statements
from tecc.ir.walk import (
    buffers_written,
    exprs_in,
    loads_in,
    map_children,
    map_exprs,
    replacer,
    rewriter,
)
from tecc.lowering.context import Context
from tecc.target import Target

SHUFFLED_STRIDE: Final = 4
"""Up to this stride, even a single load is worth reading whole."""
_FEWEST_COLUMNS: Final = 3


def shuffle_strided_loads(body: Stmt, context: Context) -> Stmt:
    def visit(stmt: Stmt) -> Stmt:
        parts: list[Stmt] = []
        for is_store, run in groupby(statements(stmt), key=lambda x: isinstance(x, Store)):
            if is_store:
                parts.append(_in_run(block(run), context.target))
            else:
                parts += [map_children(inner, visit) for inner in run]
        return block(parts)

    # An OpenCL driver does this for itself.
    return body if context.target.is_gpu else visit(body)


def _in_run(stores: Stmt, target: Target) -> Stmt:
    scattered = [x for x in loads_in(exprs_in(stores)) if _is_scattered(x)]
    if not scattered:
        return stores
    loads = [x for x in scattered if isinstance(x.indices[0], Ramp)]
    written = set(buffers_written(stores))
    values: dict[Expr, Expr] = {
        x: dealt for x in scattered if x not in loads and (dealt := _dealt(x, target))
    }
    lets = []
    for columns in _neighbours([x for x in loads if x.buffer not in written], target):
        # Named first, since a store in between would make the back end load the rows again.
        for load, column in zip(columns, _transposed(columns), strict=False):
            values[load] = name = Var("column", load.dtype)
            lets.append(Let(name, column))
    for load in loads:
        if load not in values and (thinned := _thinned(load, target)):
            values[load] = thinned
    return block([*lets, map_exprs(stores, replacer(values, lambda old, _: values[old]))])


def _is_scattered(load: Load) -> bool:
    (index,) = load.indices
    if index.dtype.lanes == 1 or index.reads or load.mask.reads or isinstance(index, Broadcast):
        return False
    return not (isinstance(index, Ramp) and index.stride is ONE)


def _ramp(load: Load) -> Ramp:
    assert isinstance(load.indices[0], Ramp)
    return load.indices[0]


def _has_masks(load: Load, target: Target) -> bool:
    return load.dtype.bits in target.masked_bits


def _neighbours(loads: Sequence[Load], target: Target) -> Iterator[list[Load]]:
    """Yield groups of loads that are the adjacent columns of one matrix."""
    matrices: defaultdict[object, dict[int, Load]] = defaultdict(dict)
    for load in (x for x in loads if x.mask is TRUE or _has_masks(x, target)):
        ramp = _ramp(load)
        base, step = Poly.of(ramp.base), constant_of(ramp.stride)
        if step is None or abs(step) > SHUFFLED_STRIDE:
            key = load.buffer, base - base.offset, ramp.stride, ramp.lanes, load.mask
            matrices[key][base.offset] = load
    for found in matrices.values():
        for _, run in groupby(enumerate(sorted(found)), key=lambda pair: pair[1] - pair[0]):
            columns = [found[offset] for _, offset in run]
            while len(columns) >= _FEWEST_COLUMNS:
                count = min(len(columns), columns[0].dtype.lanes)
                if not _has_masks(columns[0], target):
                    count = 1 << count.bit_length() - 1
                yield columns[:count]
                del columns[:count]


def _transposed(columns: Sequence[Load]) -> list[Expr]:
    """Load the rows, then swap each bit of the row number with that bit of the lane number."""
    ramp, width = _ramp(columns[0]), 1 << (len(columns) - 1).bit_length()
    rows = [_row(columns, row, width) for row in range(ramp.lanes)]
    vectors = [_joined(rows[first::width]) for first in range(width)]
    lanes = ramp.lanes
    for bit in (1 << power for power in range(width.bit_length() - 1)):
        low = tuple(lanes + i - bit if i & bit else i for i in range(lanes))
        high = tuple(lanes + i if i & bit else i + bit for i in range(lanes))
        vectors = [
            Shuffle(vectors[i & ~bit], vectors[i | bit], high if i & bit else low)
            for i in range(width)
        ]
    return vectors


def _row(columns: Sequence[Load], row: int, width: int) -> Expr:
    first, ramp, mask = columns[0], _ramp(columns[0]), TRUE
    if len(columns) < width:
        mask = less(Ramp(ZERO, ONE, width), broadcast(const(len(columns)), width))
    if first.mask is not TRUE:
        mask = both(mask, broadcast(_lane(first.mask, row), width))
    start = Poly.of(ramp.base) + Poly.of(ramp.stride) * row
    return Load(first.buffer, (Ramp(start.expr(), ONE, width),), mask)


def _lane(vector: Expr, lane: int) -> Expr:
    """Return one lane of a vector that reads no memory."""

    def scalar(node: Expr) -> Expr:
        match node:
            case Ramp(base, stride):
                return base + stride * lane
            case Broadcast(value):
                return value
        return node

    return rewriter(scalar)(vector)


def _joined(parts: Sequence[Expr]) -> Expr:
    while len(parts) > 1:
        both = tuple(range(2 * parts[0].dtype.lanes))
        parts = [Shuffle(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _thinned(load: Load, target: Target) -> Expr | None:
    """Read everything from the lowest lane to the highest, and pick the lanes out of that."""
    ramp = _ramp(load)
    step, lanes = constant_of(ramp.stride), ramp.lanes
    if not step or abs(step) > SHUFFLED_STRIDE:
        return None
    if load.mask is not TRUE and not _has_masks(load, target):
        return None
    places = [lane * step for lane in range(lanes)]
    # The last piece overlaps the one before it, so as not to run past the end.
    last = max(places) - lanes + 1
    result = None
    for start in (*range(min(places), last, lanes), last):
        lane_at = {x - start: lane for lane, x in enumerate(places) if 0 <= x - start < lanes}
        mask = load.mask
        if mask is not TRUE:
            picks = tuple(lane_at.get(i, lanes) for i in range(lanes))
            mask = Shuffle(broadcast(mask, lanes), const(False, BOOL.with_lanes(lanes)), picks)
        base = (Poly.of(ramp.base) + start).expr()
        piece = Load(load.buffer, (Ramp(base, ONE, lanes),), mask)
        taken = {lane: lanes + i for i, lane in lane_at.items()}
        result = Shuffle(result or piece, piece, tuple(taken.get(i, i) for i in range(lanes)))
    return result


def _dealt(load: Load, target: Target) -> Expr | None:
    """Serve a subscript such as `i // 2` or `i % 2 * n + i // 2` from a few short runs."""
    lanes, result = load.dtype.lanes, None
    runs = _runs_of(load)
    if len(runs) > lanes // 4:
        return None
    for start, places in runs:
        width = max(1 << max(places.values()).bit_length(), 2)
        lane_at = {place: lane for lane, place in places.items()}
        mask = TRUE
        if load.mask is not TRUE or width - 1 not in lane_at:
            if not _has_masks(load, target):
                return None
            picks = tuple(lane_at.get(i, lanes) for i in range(width))
            mask = Shuffle(broadcast(load.mask, lanes), const(False, BOOL.with_lanes(lanes)), picks)
        run = Load(load.buffer, (Ramp(start.expr(), ONE, width),), mask)
        spread = Shuffle(run, run, tuple(places.get(lane, 0) for lane in range(lanes)))
        picks = tuple(lane + lanes * (lane in places) for lane in range(lanes))
        result = Shuffle(result, spread, picks) if result else spread
    return result


def _runs_of(load: Load) -> list[tuple[Poly, dict[int, int]]]:
    """Group the lanes that lie near each other: where each run starts, and their places in it."""
    lanes = load.dtype.lanes
    indices = [Poly.of(simplify(_lane(load.indices[0], lane))) for lane in range(lanes)]
    runs: list[tuple[Poly, dict[int, int]]] = []
    for lane, index in sorted(enumerate(indices), key=lambda pair: pair[1].offset):
        for start, places in runs:
            place = (index - start).constant
            # Lanes with masks of their own cannot share an element.
            is_free = load.mask is TRUE or place not in places.values()
            if place is not None and place < lanes and is_free:
                places[lane] = place
                break
        else:
            runs.append((index, {lane: 0}))
    return runs
