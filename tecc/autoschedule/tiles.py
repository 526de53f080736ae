"""Chooses the innermost loops of a stage on a CPU: what to vectorize, unroll and pack.

A reduction keeps a tile of `rows` x `vectors` accumulators in registers. Each way to lay that tile
over its axes gets an estimate in cycles, from the loads and the arithmetic of one step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Final, NamedTuple

from tecc.autoschedule.work import Work, are_constant
from tecc.ir.expr import Load
from tecc.ir.walk import loads_in
from tecc.lang.axis import Axis
from tecc.lang.tensor import ComputeOp, tensors_read
from tecc.lowering.overhang import MOST_WASTE
from tecc.lowering.shuffles import SHUFFLED_STRIDE
from tecc.runtime.ndarray import CACHE_LINE
from tecc.schedule.packing import axes_in, parts_within
from tecc.target import Target

PACK_SHARE: Final = 0.55
"""How much of the second-level cache packed operands may fill."""
LONG_CHAIN: Final = 16
"""The cost from which a point takes longer to compute than to fetch."""
_LATENCY: Final = 4
_MOST_ROWS: Final = 8
"""Unless they lie side by side, each needs a pointer, and its own way in the first-level cache."""
_FAR: Final = 512
"""In bytes. Steps this long use a sliver of each cache line, and defeat the prefetchers."""
_STREAMS: Final = 8
"""How many rows to read side by side from memory. Hardware prefetchers follow only a few."""


class Tile(NamedTuple):
    """The innermost loops of a stage."""

    along: tuple[Axis, ...]
    """The axes that are fused and vectorized."""
    lanes: int
    vectors: int = 1
    across: Axis | None = None
    """The data axis that is unrolled."""
    rows: int = 1
    kept: frozenset[Axis] = frozenset()
    """The axes of the operand that should stay in the cache while the others go by."""
    is_packed: bool = False
    """Whether that operand is first copied, into the order in which it is read."""
    depth: int | None = None
    """The size of a block of the first reduction axis, if it does not run in one go."""
    unroll: int = 1
    """How many steps of a long reduction loop to write out."""
    cycles: float = 0
    """The estimate for the whole stage, without packing."""
    pack_cycles: float = 0
    """The estimate for each element that is packed."""

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def is_streamed(self) -> bool:
        """Whether the kept operand is read once from memory, a few whole rows at a time."""
        return self.depth is not None and not self.is_packed


def tiles_for(work: Work, target: Target, *, any_axis: bool = False) -> list[Tile]:
    """List the best tiles, best first. With `any_axis`, one may need another layout of results."""
    lanes = target.vector_bits // 8 // work.element_bytes
    found: list[Tile] = []
    if work.can_vectorize and not work.reduced:
        found = _map_tiles(work, lanes, target.vector_registers)
    elif work.can_vectorize:
        for along in _vector_axes(work, any_axis):
            found += _reduction_tiles(work, along, lanes, target)
        found.sort(key=lambda tile: tile.cycles + tile.pack_cycles * work.count(tile.kept))
    return found or [Tile((), 1, cycles=work.points * _point_cycles(work, (), 1))]


def _runs(work: Work, axes: Sequence[Axis]) -> Iterator[tuple[Axis, ...]]:
    """Yield the last axis, then the last two, and so on, while all but the first are fixed."""
    for start in reversed(range(len(axes))):
        yield tuple(axes[start:])
        if not work.is_fixed(axes[start]):
            return


def _load_cycles(work: Work, read: Load, along: Sequence[Axis], lanes: int) -> float:
    stride = work.stride(read, along[-1]) if along else 0
    return 0.5 if stride == 0 else stride if stride <= SHUFFLED_STRIDE else lanes


def _point_cycles(work: Work, along: Sequence[Axis], lanes: int) -> float:
    loads = sum(_load_cycles(work, read, along, lanes) for read in work.loads)
    return 1 + loads + (sum(work.costs.values()) + work.merge_cost) / 2


def _map_tiles(work: Work, lanes: int, registers: int) -> list[Tile]:
    runs = [run for run in _runs(work, work.data) if work.is_one_run(run, work.loads)]
    if not runs:
        return []
    along = runs[-1]
    count = work.points / work.count(along) * math.ceil(work.count(along) / lanes)
    far = [read for read in work.loads if work.stride(read, along[-1]) > SHUFFLED_STRIDE]
    for axis in work.data[: -len(along)]:
        if work.sizes[axis] > 2 and any(work.stride(read, axis) == 1 for read in far):
            # A square of lanes is read by rows, and transposed in registers.
            rows = min(lanes, 16, work.sizes[axis])
            cycles = count * (_point_cycles(work, (), lanes) + 5)
            return [Tile(along, min(lanes, 16), 1, axis, rows, cycles=cycles)]
    cycles = _point_cycles(work, along, lanes)
    order = (1, 2, 4)
    if work.count(along) >= 8 * lanes:
        # More vectors hide the latency of a long chain, until its values no longer fit.
        is_chain = LONG_CHAIN <= sum(work.costs.values()) <= 2 * registers
        order = (4, 2, 1) if is_chain and work.count(along) >= 32 * lanes else (2, 1, 4)
    return [Tile(along, lanes, vectors, cycles=count * cycles) for vectors in order]


def _vector_axes(work: Work, any_axis: bool) -> Iterator[tuple[Axis, ...]]:
    data = list(_runs(work, work.data))
    data += [(axis,) for axis in work.data[:-1] if any_axis]
    yield from (run for run in data if work.bounding.isdisjoint(run))
    runs = [(work.reduced[-1],)] if work.is_ragged else _runs(work, work.reduced)
    yield from (run for run in runs if work.is_one_run(run, work.loads))


class _Step(NamedTuple):
    """The cycles of one step of a reduction: for the tile, each row, each vector and each pair."""

    loads: list[float]
    arithmetic: list[float]
    latency: float

    def cycles(self, rows: int, vectors: int) -> float:
        loads, arithmetic = (
            once + row * rows + (vector + pair * rows) * vectors
            for once, row, vector, pair in (self.loads, self.arithmetic)
        )
        # Loads and arithmetic overlap, but never perfectly.
        return max(loads, arithmetic, self.latency) + 0.15 * loads + 0.5


def _reduction_tiles(work: Work, along: tuple[Axis, ...], lanes: int, target: Target) -> list[Tile]:
    """Return the best few tiles for each axis to unroll, with and without packing."""
    tiles: list[Tile] = []
    others = [axis for axis in work.data if axis not in {*along, *work.bounding}]
    for across in (None, *others):
        for base in _operand_plans(work, Tile(along, lanes, across=across), target):
            step = _step(work, base, target)
            if across is not None and not (step.loads[2] or (step.loads[0] and step.loads[3])):
                continue  # The rows would have nothing to share.
            shapes = [
                _estimated(work, base._replace(rows=rows, vectors=vectors), step)
                for rows, vectors in _shapes(work, base, step, target)
            ]
            best = sorted(shapes, key=lambda tile: tile.cycles)[:4]
            for tile in best:
                copying = work.count(axes) if (axes := awkward_scalars(work, tile, target)) else 0
                depth = _depth(work, tile, target)
                tiles.append(tile._replace(depth=depth, cycles=tile.cycles + copying))
    return tiles


def _operand_plans(work: Work, tile: Tile, target: Target) -> Iterator[Tile]:
    """Yield the tile with its largest vector operand read in place, and with it packed."""
    along = frozenset(tile.along)
    vectors = [read for read in work.loads if work.axes_of(read) & along]
    kept = max(map(work.axes_of, vectors), key=work.count, default=frozenset())
    if work.is_one_run(tile.along, work.loads):
        yield tile._replace(kept=kept)
    if work.is_step or work.is_ragged or tile.along[0].is_reduction or tile.across in kept:
        return
    packed = packed_loads(work, kept)
    rest = [read for read in work.loads if read not in packed]
    if packed and along <= kept and work.is_one_run(tile.along, rest):
        size = (
            work.count(along) if work.is_one_run(tile.along, packed) else work.sizes[tile.along[-1]]
        )
        copies = sum(min(_load_cycles(work, x, tile.along, tile.lanes), 5) + 2 for x in packed)
        cycles = copies * math.ceil(size / tile.lanes) / size
        if is_prepacked(work, packed, kept):
            cycles = 0
        yield tile._replace(kept=kept, is_packed=True, pack_cycles=cycles)


def is_prepacked(work: Work, reads: list[Load], axes: frozenset[Axis]) -> bool:
    return are_constant(reads) and all(map(work.is_fixed, axes))


def packed_loads(work: Work, axes: frozenset[Axis]) -> list[Load]:
    """Return the reads that `pack` would take out of the body."""
    symbols = frozenset(axis.symbol for axis in axes)
    parts = [part for part in parts_within(work.body, symbols) if axes_in(part) == symbols]
    return loads_in(parts)


def awkward_scalars(work: Work, tile: Tile, target: Target) -> list[Axis]:
    """Return the axes of an operand that is broadcast in each step, if it is worth packing too."""
    if not tile.is_packed or work.count(tile.along) < 2 * tile.width:
        return []
    for read in work.loads:
        axes = work.axes_of(read)
        is_large = work.count(axes) * read.dtype.bytes > target.l1_bytes
        is_far = work.stride(read, work.reduced[-1]) * read.dtype.bytes >= _FAR
        is_slow = (is_large and is_far) or work.costs.get(axes)
        if is_slow and axes.isdisjoint(tile.along) and packed_loads(work, axes):
            return [axis for axis in work.sizes if axis in axes]
    return []


def _step(work: Work, tile: Tile, target: Target) -> _Step:
    def kind(axes: frozenset[Axis]) -> int:
        return (tile.across in axes) + 2 * (not axes.isdisjoint(tile.along))

    # The processor overlaps short reductions by itself.
    latency = _LATENCY * min(work.count(work.reduced) / 32, 1)
    step = _Step([0.0] * 4, [0.0, 0.0, 0.0, work.merge_cost / 2], latency)
    packed = packed_loads(work, tile.kept) if tile.is_packed else []
    for axes, cost in work.costs.items():
        step.arithmetic[kind(axes)] += 0 if packed and axes <= tile.kept else cost / 2
    step.loads[2] += bool(packed)
    for read in (read for read in work.loads if read not in packed):
        cycles = _load_cycles(work, read, tile.along, tile.lanes)
        if cycles > 1:
            step.arithmetic[kind(work.axes_of(read))] += cycles / 2  # Shuffles gather the lanes.
        if kind(work.axes_of(read)) == 2 and _is_far_apart(work, read, tile, target):
            cycles += 2.5
        elif tile.across is not None and work.stride(read, tile.across) > SHUFFLED_STRIDE:
            cycles *= 1.1  # Each row touches a cache line of its own.
        step.loads[kind(work.axes_of(read))] += cycles
    return step


def _is_far_apart(work: Work, read: Load, tile: Tile, target: Target) -> bool:
    """Whether each step lands on other cache lines, in an operand too large to stay near."""
    if tile.along[0].is_reduction:
        return False
    size = read.dtype.bytes
    footprint = work.count(work.axes_of(read) & {*tile.along, *work.reduced}) * size
    jump = min(
        (work.stride(read, axis) for axis in work.reduced if work.sizes[axis] > 1), default=0
    )
    return footprint > target.l1_bytes and jump * size > 4 * target.vector_bits // 8


def _shapes(work: Work, tile: Tile, step: _Step, target: Target) -> Iterator[tuple[int, int]]:
    """Yield the numbers of rows and of vectors whose accumulators and operands fit in registers."""
    most_rows = 1
    if tile.across is not None:
        is_near = all(work.stride(read, tile.across) <= SHUFFLED_STRIDE for read in work.loads)
        most_rows = min(work.sizes[tile.across], _MOST_ROWS * (1 + is_near))
    most_vectors = math.ceil(work.count(tile.along) / tile.lanes)
    counts = (1, 2, 4) if tile.along[0].is_reduction else range(1, 9)
    heavy = sum(work.costs.values()) + work.merge_cost
    spare = target.vector_registers - 1 - min(heavy - 1, 3)
    for rows in range(1 + (tile.across is not None), most_rows + 1):
        for vectors in (count for count in counts if count < 2 * most_vectors):
            held = vectors if rows > 1 and step.loads[2] else 0
            # Much arithmetic hides its own latency, and is slow to compile many times over.
            is_small = rows * vectors * heavy <= 128 or rows * vectors == 1
            if is_small and rows * vectors * len(work.body.values) + held <= spare:
                yield rows, vectors


def _pieces(size: int, unit: int) -> list[tuple[int, int]]:
    """Cut `size` into units: how many there are of each length."""
    return [(size // unit, unit), *([(1, size % unit)] if size % unit else [])]


def _tiled(size: int, unit: int, is_fixed: bool) -> list[tuple[int, int]]:
    """As `_pieces`, for register tiles, which hang over the edge where that wastes little."""
    if is_fixed and -size % unit > size * MOST_WASTE:
        return _pieces(size, unit)
    return [(math.ceil(size / unit), unit)]


def _estimated(work: Work, tile: Tile, step: _Step) -> Tile:
    across, length = tile.across, work.count(tile.along)
    height = 1 if across is None else work.sizes[across]
    is_across_lanes = tile.along[0].is_reduction
    heights = _tiled(height, tile.rows, across is None or work.is_fixed(across))
    widths = _tiled(length, tile.width, not is_across_lanes and work.is_fixed(tile.along[0]))
    if tile.is_packed and tile.along[1:] and run_unit(work, tile) < work.sizes[tile.along[0]]:
        # Blocks can cut only the first of the fused axes, and each then ends in an edge of its own.
        size, inner = work.sizes[tile.along[0]], work.count(tile.along[1:])
        parts = _pieces(size, run_unit(work, tile))
        widths = [(n * math.ceil(part * inner / tile.width), tile.width) for n, part in parts]
    sweep = sum(
        high * wide * step.cycles(rows, math.ceil(width / tile.lanes))
        for high, rows in heights
        for wide, width in widths
    )
    finish = 2 / min(tile.lanes, length)
    if is_across_lanes:
        finish = (2 + work.merge_cost) * (math.log2(tile.lanes) + tile.vectors / 2)
    elif tile.along[-1] is not work.data[-1]:
        finish += 12 / tile.lanes
    cycles = sweep * work.points / height / length + finish * work.count(work.data)
    # A symbolic size may be too small to fill a tile, so a fixed axis is the safer one to tile.
    # The first of several is likely a batch, and a batch is often 1.
    for axis in (x for x in (across, *tile.along) if x is not None and not work.is_fixed(x)):
        cycles *= 1.5 if axis in set(work.data[:1]) and len(work.data) > 2 else 1.25
    # Among tiles that run about as fast, the one with the least code compiles soonest.
    statements = tile.rows * (tile.vectors // (tile.vectors & -tile.vectors))
    return tile._replace(cycles=cycles * (1 + 0.003 * statements * len(heights) * len(widths)))


def _depth(work: Work, tile: Tile, target: Target) -> int | None:
    first = work.reduced[0]
    if work.is_ragged or first not in tile.kept or tile.along[0].is_reduction:
        return None
    size = work.sizes[first]
    if not tile.is_packed:
        is_streamed = any(_is_far_apart(work, read, tile, target) for read in work.loads)
        is_wide = work.count(tile.along) > tile.width
        return _STREAMS * min(tile.rows, 2) if is_streamed and is_wide else None
    slice_bytes = work.count(tile.kept.intersection(work.reduced[1:])) * work.element_bytes
    slice_bytes *= run_unit(work, tile) * work.count(tile.along[1:])
    most = max(int(target.l2_bytes * PACK_SHARE // slice_bytes), 1)
    others = [read for read in work.loads if work.axes_of(read) != tile.kept]
    if any(work.stride(x, work.reduced[-1]) * x.dtype.bytes >= CACHE_LINE for x in others):
        # Each step takes a line of the other operand, which the next rows will need too.
        most = min(most, max(2 * target.l1_bytes // CACHE_LINE // work.count(work.reduced[1:]), 1))
    # With a depth, each block of a fused group would pack again, so a mere chance of need won't do.
    is_fusable = any(isinstance(tensor.op, ComputeOp) for tensor in tensors_read(others))
    if size <= most and (work.is_fixed(first) or is_fusable):
        return None
    # Half as deep leaves room for two panels, so the other operand is fetched half as often.
    most = max(most // 2, 1)
    if not work.is_fixed(first):
        return 1 << most.bit_length() - 1
    fewest = math.ceil(size / most)
    return math.ceil(size / next((n for n in range(fewest, 2 * fewest) if size % n == 0), fewest))


def run_unit(work: Work, tile: Tile) -> int:
    """Return how many values of the first vector axis to take together, to waste few lanes."""
    inner, size = work.count(tile.along[1:]), work.sizes[tile.along[0]]
    return tile.width if inner == 1 else _run_unit(size, inner, tile.width)


@cache
def _run_unit(size: int, inner: int, width: int) -> int:
    def cost(count: int) -> float:
        tiles = sum(n * math.ceil(part * inner / width) for n, part in _pieces(size, count))
        return tiles * (1 + 0.005 * count * inner / width)

    return min(range(1, min(size, 2 * width) + 1), key=cost)
