"""Estimates the register tiles of a reduction.

A reduction keeps a tile of `rows` x `vectors` accumulators in registers. Each way to lay that tile
over its axes gets an estimate in cycles, from the loads and the arithmetic of one step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tecc.autoschedule.cpu.operands import (
    awkward_scalars,
    depth_of,
    is_far_apart,
    operand_plans,
    packed_loads,
    panel_height,
)
from tecc.autoschedule.cpu.tile import Tile, load_cycles, pieces, run_unit
from tecc.autoschedule.work import Work
from tecc.ir.expr import Load
from tecc.lang.axis import Axis
from tecc.lowering.dots.instructions import has_byte_dot
from tecc.lowering.overhang import MOST_WASTE
from tecc.lowering.shuffles import SHUFFLED_STRIDE
from tecc.target import Target

_LATENCY: Final = 4
_MOST_ROWS: Final = 8
"""Unless they lie side by side, each needs a pointer, and its own way in the first-level cache."""


def reduction_tiles(work: Work, along: tuple[Axis, ...], lanes: int, target: Target) -> list[Tile]:
    """Return the best few tiles for each axis to unroll, with and without packing."""
    tiles: list[Tile] = []
    others = [axis for axis in work.data if axis not in {*along, *work.bounding}]
    for across in (None, *others):
        for base in operand_plans(work, Tile(along, lanes, across=across), target):
            step = _step(work, base, target)
            if across is not None and not (
                step.loads[_VECTOR] or (step.loads[_TILE] and step.loads[_PAIR])
            ):
                continue  # The rows would have nothing to share.
            shapes = [
                _estimated(work, base._replace(rows=rows, vectors=vectors), step)
                for rows, vectors in _shapes(work, base, step, target)
            ]
            best = sorted(shapes, key=lambda tile: tile.cycles)[:4]
            for tile in best:
                copying = work.count(axes) if (axes := awkward_scalars(work, tile, target)) else 0
                depth = depth_of(work, tile, target)
                unroll = 4 if depth and tile.rows == 1 and not tile.is_packed else 1
                if work.dot_steps > 1 and not along[0].is_reduction:
                    unroll = work.dot_steps
                tiles.append(
                    tile._replace(depth=depth, unroll=unroll, cycles=tile.cycles + copying)
                )
    return tiles


_TILE, _ROW, _VECTOR, _PAIR = range(4)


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


def _step(work: Work, tile: Tile, target: Target) -> _Step:
    def kind(axes: frozenset[Axis]) -> int:
        return _ROW * (tile.across in axes) + _VECTOR * (not axes.isdisjoint(tile.along))

    # The processor overlaps short reductions by itself.
    latency = _LATENCY * min(work.count(work.reduced) / 32, 1) / work.dot_steps
    step = _Step([0.0] * 4, [0.0, 0.0, 0.0, work.merge_cost / 2], latency)
    packed = packed_loads(work, tile.kept) if tile.is_packed else []
    for axes, cost in work.costs.items():
        step.arithmetic[kind(axes)] += 0 if packed and axes <= tile.kept else cost / 2
    step.loads[_VECTOR] += bool(packed) / work.dot_steps
    for read in (read for read in work.loads if read not in packed):
        cycles = load_cycles(work, read, tile.along, tile.lanes)
        step.arithmetic[kind(work.axes_of(read))] += _handling(work, read, cycles, tile, target)
        if kind(work.axes_of(read)) == _VECTOR and is_far_apart(work, read, tile, target):
            cycles += 2.5
        elif tile.across is not None and work.stride(read, tile.across) > SHUFFLED_STRIDE:
            cycles *= 1.1  # Each row touches a cache line of its own.
        step.loads[kind(work.axes_of(read))] += cycles
    return step


def _handling(work: Work, read: Load, cycles: float, tile: Tile, target: Target) -> float:
    """Estimate the arithmetic that goes with a load of so many `cycles`."""
    if cycles > 1:
        return cycles / 2  # Shuffles gather the lanes.
    is_dotted = read in work.dot_shares
    if not (is_dotted or tile.is_in_panels) or work.axes_of(read) & {*tile.along}:
        return 0
    # Beside narrow operands a broadcast is not free, and its bytes may need widening too.
    return cycles * (3 if is_dotted and not has_byte_dot(target) else 0.5)


def _shapes(work: Work, tile: Tile, step: _Step, target: Target) -> Iterator[tuple[int, int]]:
    """Yield the numbers of rows and of vectors whose accumulators and operands fit in registers."""
    most_rows = 1
    if tile.across is not None:
        is_near = all(work.stride(read, tile.across) <= SHUFFLED_STRIDE for read in work.loads)
        most_rows = min(work.sizes[tile.across], _MOST_ROWS * (1 + is_near))
    most_vectors = math.ceil(work.count(tile.along) / tile.lanes)
    # Rows that stream in from memory do best when they take short turns.
    is_streamed = not tile.is_packed and any(
        is_far_apart(work, x, tile, target) for x in work.loads
    )
    counts: Sequence[int] = (
        (1, 2, 4) if tile.along[0].is_reduction else range(1, 5 if is_streamed else 9)
    )
    if tile.is_in_panels and tile.across is None:
        # One row waits for memory, which is fastest when it is read from end to end.
        counts = (max(panel_height(work, tile.along[0]) // tile.lanes, 1),)
    if tile.along[0].is_reduction and work.dot_steps > 1:
        counts = (work.dot_steps,)  # They become one vector of narrow lanes.
    # Of a dot's arithmetic, only that of each pair is repeated all over the tile.
    cost = (
        2 * step.arithmetic[_PAIR]
        if work.dot_shares
        else sum(work.costs.values()) + work.merge_cost
    )
    heavy = max(cost, 1)
    spare = target.vector_registers - 1 - min(heavy - 1, 3)
    totals = len(work.body.values)
    if work.dot_shares and work.dot_steps == 1:
        # A dot that is written out has an accumulator of its own, and needs little else.
        totals, spare = totals + 1, target.vector_registers - 2
    for rows in range(1 + (tile.across is not None), most_rows + 1):
        for vectors in (n for n in counts if n < 2 * most_vectors or n == counts[0]):
            held = vectors if rows > 1 and step.loads[_VECTOR] else 0
            # Much arithmetic hides its own latency, and is slow to compile many times over.
            is_small = rows * vectors * heavy <= 128 or (rows, vectors) == (1, counts[0])
            if is_small and rows * vectors * totals + held <= spare:
                yield rows, vectors


def _tiled(size: int, unit: int, is_fixed: bool) -> list[tuple[int, int]]:
    """As `pieces`, for register tiles, which hang over the edge where that wastes little."""
    if is_fixed and -size % unit > size * MOST_WASTE:
        return pieces(size, unit)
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
        parts = pieces(size, run_unit(work, tile))
        widths = [(n * math.ceil(part * inner / tile.width), tile.width) for n, part in parts]
    sweep = sum(
        high * wide * step.cycles(rows, math.ceil(width / tile.lanes))
        for high, rows in heights
        for wide, width in widths
    )
    finish = 2 / min(tile.lanes, length)
    if is_across_lanes:
        finish = (2 + work.merge_cost) * (math.log2(tile.lanes) + tile.vectors / 2)
        finish /= 2 if len(work.loads) == 1 else 1  # Nothing but these steps competes to run.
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
