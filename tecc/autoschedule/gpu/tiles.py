"""Kernels for reductions that reuse their operands, as a matrix product or a convolution does.

One operand does not depend on the result's rows, and the other not on its columns. So a work-group
that computes a tile of results needs only a strip of each. It fetches the strips into shared memory
a few steps of the reduction at a time, and each thread updates a block of results in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tecc.autoschedule.choices import Choices
from tecc.autoschedule.gpu.threads import (
    SKEW,
    SharedOperand,
    arrange,
    bound,
    fused,
    operand_axes,
    packed_bytes,
    power_of_two,
)
from tecc.autoschedule.groups import Group
from tecc.autoschedule.work import Sizes, Work
from tecc.lang.axis import Axis
from tecc.schedule.schedule import Schedule
from tecc.schedule.stage import Stage
from tecc.target import Target

_REGISTER_BYTES: Final = 128
"""For the results of one thread."""
_MOST_DEPTH: Final = 32
_MOST_OPTIONS: Final = 10
_SHARED_READ, _GLOBAL_READ, _BARRIER = 1, 8, 16
"""In steps of the reduction. They only rank the tilings, and were not measured on a GPU."""


class Side(NamedTuple):
    """The rows or the columns of the result, with the operand that depends on them."""

    own: list[Axis]
    """The data axes that the other operand does not depend on."""
    operand: frozenset[Axis]
    element_bytes: int


class Spread(NamedTuple):
    """How a side is covered: by threads along each axis, that each take a run of the last."""

    threads: Sizes
    run: int

    @property
    def thread_count(self) -> int:
        return math.prod(self.threads.values())

    @property
    def tile(self) -> dict[Axis, int]:
        *_, last = self.threads
        return {**self.threads, last: self.threads[last] * self.run}


class Tiling(NamedTuple):
    spreads: Sequence[Spread]
    depth: Sizes
    """How much of each reduction axis the shared strips hold."""


def sides_of(work: Work, target: Target) -> tuple[Side, Side] | None:
    """Return the rows and the columns, if two operands are reused enough to be worth sharing."""
    if not work.reduced or work.is_ragged or work.is_step or work.stage.is_scan_part:
        return None
    least = min(4, target.group_threads // 2)
    candidates = dict.fromkeys(operand_axes(work, read) for read in work.loads)
    sizes = {axes: packed_bytes(work, axes) for axes in candidates}
    operands = [axes for axes, size in sizes.items() if size and not axes.isdisjoint(work.reduced)]
    pairs = [
        tuple(
            Side([axis for axis in work.data if axis in own - other], own, sizes[own])
            for own, other in (pair, pair[::-1])
        )
        for pair in itertools.combinations(operands, 2)
    ]

    def reuse(sides: Sequence[Side]) -> int:
        return min(work.count(side.own) for side in sides)

    best = max(pairs, key=reuse, default=())
    if not best or reuse(best) < max(least, 2) or work.count(work.reduced) < least:
        return None
    if sum(side.element_bytes for side in best) * (1 + SKEW) > target.shared_bytes:
        return None
    # The columns are the side that lies along the result's memory.
    rows, columns = sorted(best, key=lambda side: work.data.index(side.own[-1]))
    return rows, columns


def _spreads(work: Work, side: Side, most_threads: int) -> Iterator[Spread]:
    """Yield, for each count of threads and length of run, the way that leaves the fewest idle."""
    *outer, last = side.own
    for threads, run in itertools.product((1, 2, 4, 8, 16, 32), (1, 2, 4, 8)):
        if threads > most_threads or run >= 2 * work.sizes[last]:
            continue
        ways = []
        for along in (threads >> shift for shift in range(threads.bit_length())):
            counts, left = {}, threads
            for axis in (last, *reversed(outer)):
                needed = math.ceil(work.sizes[axis] / (run if axis is last else 1))
                most = along if axis is last else left
                counts[axis] = min(most, needed) if work.is_fixed(axis) else most
                left //= counts[axis]
            ways.append(Spread({axis: counts[axis] for axis in side.own}, run))
        yield min(ways, key=lambda way: _tile_count(work, way.tile))


def _tile_count(work: Work, tile: Sizes) -> int:
    return math.prod(math.ceil(work.sizes[axis] / size) for axis, size in tile.items())


def _depth(work: Work, room: int) -> dict[Axis, int]:
    """Take whole inner axes while they fit, and a power of two of the next."""
    depth = {}
    for axis in reversed(work.reduced):
        fits = work.is_fixed(axis) and work.sizes[axis] <= room
        depth[axis] = work.sizes[axis] if fits else power_of_two(room + 1) // 2
        room //= depth[axis]
    return depth


def _tilings(work: Work, sides: Sequence[Side], target: Target) -> list[Tiling]:
    """List the tilings that fit, the most promising first."""
    costs: dict[tuple[int, ...], tuple[float, Tiling]] = {}
    batch = work.count(work.data) // math.prod(work.count(side.own) for side in sides)
    for spreads in itertools.product(*(_spreads(work, x, target.group_threads) for x in sides)):
        threads = math.prod(spread.thread_count for spread in spreads)
        block = math.prod(spread.run for spread in spreads)
        strips = [spread.thread_count * spread.run for spread in spreads]
        step_bytes = sum((n + SKEW) * x.element_bytes for n, x in zip(strips, sides, strict=True))
        if (
            threads > target.group_threads
            or (block > 1 and block * work.result_bytes > _REGISTER_BYTES)
            or step_bytes > target.shared_bytes
        ):
            continue
        depth = _depth(work, min(target.shared_bytes // step_bytes, _MOST_DEPTH))
        step = (
            block
            + _SHARED_READ * sum(spread.run for spread in spreads)
            + _GLOBAL_READ * sum(strips) / threads
            + _BARRIER / math.prod(depth.values())
        )
        groups = batch * math.prod(_tile_count(work, spread.tile) for spread in spreads)
        # A compute unit takes as long for half a full work-group as for any smaller one.
        cost = max(groups, target.cores) * max(threads, target.group_threads // 2) * step
        key = tuple(n for spread in spreads for n in (*spread.threads.values(), spread.run))
        costs[key] = cost, Tiling(spreads, depth)
    # Of two equal ones, the wider writes longer runs of memory.
    ranked = sorted(costs.values(), key=lambda x: (x[0], x[1].spreads[0].thread_count))
    return [tiling for _, tiling in ranked[:_MOST_OPTIONS]]


def schedule_tiles(
    schedule: Schedule, group: Group, target: Target, choices: Choices, name: str
) -> None:
    """The group is the reduction alone, or an epilogue with the reduction as its one member."""
    root, work = group.root, list(group.windows)[-1]
    sides = sides_of(work, target)
    assert sides is not None
    spreads, depth = choices.pick(f"tile {name}", _tilings(work, sides, target))
    # A thread's run lies along the last dimension of its strip, so that it is read as a vector.
    layouts = [
        [x for x in work.extents if x in side.operand and x not in side.own] + side.own
        for side in sides
    ]
    operands = [SharedOperand(schedule, work, layout) for layout in layouts]

    sums, axes = work.stage, {axis: axis for axis in work.data}
    if work is root:
        sums = schedule[schedule.cache_write(list(sums.op.outputs), "local")[0]]
        axes = dict(zip(root.extents, sums.op.axis, strict=False))
    followed = {axis: window.axis for axis, window in group.windows[work].items()}
    site = _spread_results(root, [_in_terms_of(followed, spread) for spread in spreads])
    sums.compute_at(root.stage, site)

    halves = [sums.split(axis, depth[axis]) for axis in work.reduced]
    steps, within = ([half[i] for half in halves] for i in (0, 1))
    runs = [axes[side.own[-1]] for side in sides]
    arrange(sums, [*steps, *within, *runs])
    _keep_in_registers(sums, runs)
    threads = math.prod(spread.thread_count for spread in spreads)
    for operand, layout, side in zip(operands, layouts, sides, strict=True):
        operand.fill_at(sums, steps[-1], threads, rows=len(layout) - len(side.own))


def _in_terms_of(axes: dict[Axis, Axis], spread: Spread) -> Spread:
    return Spread({axes[axis]: count for axis, count in spread.threads.items()}, spread.run)


def _spread_results(root: Work, spreads: Sequence[Spread]) -> Axis:
    """Give each thread its block of the root's elements, and return the loop over the threads."""
    stage = root.stage
    blocks, threads, runs = {axis: axis for axis in root.data}, [], []
    # An epilogue may transpose, and it is its own stores that must be coalesced.
    for spread in sorted(spreads, key=lambda x: max(map(root.data.index, x.threads))):
        *outer, last = spread.threads
        for axis in (*(axis for axis in outer if spread.threads[axis] > 1), last):
            blocks[axis], inner = stage.split(axis, spread.tile[axis])
            if axis is last:
                inner, run = stage.split(inner, spread.run)
                runs.append(run)
            threads.append(inner)
    arrange(stage, [*blocks.values(), *threads, *runs])
    bound(stage, fused(stage, list(blocks.values())), "blockIdx.x")
    _keep_in_registers(stage, runs)
    return bound(stage, fused(stage, threads), "threadIdx.x")


def _keep_in_registers(stage: Stage, runs: Sequence[Axis]) -> None:
    stage.unroll(runs[0])
    stage.vectorize(runs[1])
