"""Applies the primitives that give a group its tasks, blocks, packed operands and tiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, Final

from tecc.autoschedule.blocks import Blocks, smallest_task
from tecc.autoschedule.groups import Group
from tecc.autoschedule.tiles import LONG_CHAIN, Tile, is_prepacked, packed_loads
from tecc.autoschedule.work import Sizes, Work
from tecc.ir.expr import Load
from tecc.lang.axis import Axis
from tecc.lang.tensor import tensors_read
from tecc.lowering.overhang import MOST_WASTE
from tecc.schedule.inline import Inliner
from tecc.schedule.schedule import Schedule
from tecc.schedule.stage import Stage
from tecc.target import Target

_MOST_UNROLLED: Final = 100
"""In vector statements."""
_NEGLIGIBLE: Final = 0.01


def build_loops(
    schedule: Schedule,
    group: Group,
    tiles: Mapping[Work, Tile],
    blocks: Blocks,
    target: Target,
) -> None:
    root, stage = group.root, group.root.stage
    is_map = tiles[root].along and not (group.members or root.reduced)
    if is_map and root.is_one_run(root.data, root.loads):
        _build_flat_loop(root, tiles[root], blocks, target)
        return
    inner = {axis: axis for axis in root.data}
    tasks = _cut(stage, inner, blocks.task)
    steps = _cut(stage, inner, blocks.block)
    _reorder(stage, [*tasks, *steps, *inner.values(), *root.reduced])
    task = tasks[0] if len(tasks) == 1 else None
    if len(tasks) > 1 or (not tasks and (group.members or tiles[root].is_packed)):
        task = stage.fuse(*tasks)  # With no loops to fuse, this adds one to attach stages to.
    if task is not None and blocks.is_parallel:
        stage.parallel(task)
    block = steps[-1] if steps else task
    sizes = {**root.sizes, **blocks.task, **blocks.block}
    cut = {*blocks.task, *blocks.block}
    negligible = max(tiles[work].cycles for work in group.windows) * _NEGLIGIBLE
    for work, windows in group.windows.items():
        if work is not root:
            assert block is not None
            work.stage.compute_at(stage, block)
            if tiles[work].cycles * tiles[work].lanes < negligible:
                continue  # Plain loops are the quickest to compile.
            _align_rows(work, tiles[work])
        own_cuts = {axis for axis, window in windows.items() if window.axis in cut}
        loops = inner if work is root else {axis: axis for axis in work.data}
        nest = _Nest(work, tiles[work], loops, group.region(work, sizes), own_cuts)
        depth_loop = nest.build(target.vector_registers, blocks.are_panels_outermost)
        if group.members and blocks.block:
            _prefetch_next_block(nest, group, target)
        if nest.packed and depth_loop is not None:
            _pack(schedule, nest, work.stage, depth_loop)
        elif nest.packed:
            site = block if group.makes_any(nest.packed) else task
            assert site is not None
            _pack(schedule, nest, stage, site)


def _align_rows(work: Work, tile: Tile) -> None:
    """Start each long row of a member at a whole vector, so that none straddles two cache lines."""
    if len(work.data) > 1 and tile.along == (work.data[-1],):
        size = work.sizes[tile.along[0]]
        if size >= 8 * tile.lanes and (size % tile.lanes or not work.is_fixed(tile.along[0])):
            work.stage.storage_align(work.data[-2], tile.lanes, 0)


def _prefetch_next_block(nest: _Nest, group: Group, target: Target) -> None:
    """While a stage is busy with arithmetic, fetch what the stages before it will read next."""
    work, loop = nest.work, nest.vector_loop
    if loop is None or work.reduced or sum(work.costs.values()) < LONG_CHAIN:
        return
    shared = {read.buffer for _, read in group.shared_inputs()}
    for read in work.loads:
        is_large = work.count(work.axes_of(read)) * read.dtype.bytes > target.l2_bytes
        if read.buffer in shared and is_large and work.is_one_run(work.data, [read]):
            distance = work.count(work.data, nest.region) // nest.tile.width
            work.stage.prefetch(tensors_read([read])[0], loop, distance)


def _build_flat_loop(work: Work, tile: Tile, blocks: Blocks, target: Target) -> None:
    """With every array read in order, the shape does not matter."""
    stage = work.stage
    _reorder(stage, work.data)
    loop = stage.fuse(*work.data) if len(work.data) > 1 else work.data[0]
    if blocks.is_parallel:
        size = max(smallest_task(target) * work.points / tile.cycles, tile.width)
        task, loop = stage.split(loop, factor=1 << int(size).bit_length() - 1)
        stage.parallel(task)
    stage.vectorize(stage.split(loop, factor=tile.width)[1])


def _cut(stage: Stage, inner: dict[Axis, Axis], sizes: Sizes) -> list[Axis]:
    """Split the loops in `inner`, leave their inner parts there, and return the outer parts."""
    outer = []
    for axis in [axis for axis in inner if axis in sizes]:
        if sizes[axis] == 1:
            outer.append(inner.pop(axis))
        else:
            loop, inner[axis] = stage.split(inner[axis], factor=sizes[axis])
            outer.append(loop)
    return outer


def _reorder(stage: Stage, loops: list[Axis]) -> None:
    """Make `loops` the innermost ones, in this order."""
    listed = set(loops)
    order = [leaf for leaf in stage.leaves if leaf not in listed] + loops
    moves = [old is not new for old, new in zip(stage.leaves, order, strict=True)]
    if any(moves):
        stage.reorder(*order[moves.index(True) :])


class _Nest:
    """The loops of one stage over its part of a block."""

    def __init__(
        self, work: Work, tile: Tile, loops: dict[Axis, Axis], region: Sizes, cut: set[Axis]
    ) -> None:
        self.work, self.stage, self.region, self.cut = work, work.stage, region, cut
        self.loops = {**loops, **{axis: axis for axis in work.reduced}}
        """The current loop of each axis that has one of its own."""
        along = [axis for axis in tile.along if axis in self.loops]
        while any(axis in cut for axis in along[1:]):
            del along[0]
        self.tile = tile._replace(along=tuple(along))
        self.vector_loop: Axis | None = None
        """After `build`, the loop that steps from one tile of vectors to the next."""
        self.packed: list[Load] = packed_loads(work, tile.kept) if tile.is_packed else []

    def build(self, registers: int, are_panels_outermost: bool) -> Axis | None:
        """Return the loop over the blocks of the reduction, if there is one."""
        work, tile, stage, loops = self.work, self.tile, self.stage, self.loops
        self.are_panels_outermost = are_panels_outermost
        depth = []
        if tile.depth:
            outer, loops[work.reduced[0]] = stage.split(work.reduced[0], factor=tile.depth)
            depth = [outer]
        vector_tiles, vectors = self._vector_loops()
        row_tiles, rows = self._row_loops()
        kept = [loops[axis] for axis in work.data if axis in loops and axis in tile.kept]
        passing = [loops[axis] for axis in work.data if axis in loops and axis not in tile.kept]
        steps = self._reduction_loops()
        if tile.along and tile.along[0].is_reduction:
            steps, vector_tiles = steps + vector_tiles, []
        copies = self._short_steps(steps, registers)
        steps = [loop for loop in steps if loop not in set(copies)] + copies
        if tile.unroll > 1 and not copies and steps[-1] not in self._window():
            steps[-1:] = stage.split(steps[-1], factor=tile.unroll)
            copies = steps[-1:]
        if not work.reduced or work.is_ragged:
            outer_loops = [loops[axis] for axis in work.data if axis in loops]
            outer_loops += row_tiles + vector_tiles
        elif tile.is_packed and not are_panels_outermost:
            outer_loops = kept + depth + passing + row_tiles + vector_tiles
        elif tile.across in tile.kept:
            outer_loops = kept + depth + row_tiles + vector_tiles + passing
        else:
            outer_loops = kept + depth + vector_tiles + passing + row_tiles
        _reorder(stage, [*outer_loops, *steps, *rows, *vectors])
        for loop in copies + rows + vectors[:-1]:
            stage.unroll(loop)
        if vectors:
            stage.vectorize(vectors[-1])
        self.vector_loop = vector_tiles[0] if vector_tiles else None
        return depth[0] if depth else None

    def _is_constant(self, axes: tuple[Axis, ...]) -> bool:
        return all(self.work.is_fixed(axis) for axis in axes)

    def _fused(self, axes: tuple[Axis, ...]) -> Axis:
        loops = [self.loops.pop(axis) for axis in axes]
        if len(loops) == 1:
            return loops[0]
        start = self.stage.position(loops[0])
        between = self.stage.leaves[start : self.stage.position(loops[-1]) + 1]
        if len(between) > len(loops):
            self.stage.reorder(*(x for x in between if x not in set(loops)), *loops)
        return self.stage.fuse(*loops)

    def _row_loops(self) -> tuple[list[Axis], list[Axis]]:
        tile = self.tile
        if tile.across not in self.loops or tile.rows == 1:
            return [], []
        outer, inner = self.stage.split(self.loops.pop(tile.across), factor=tile.rows)
        return [outer], [inner]

    def _vector_loops(self) -> tuple[list[Axis], list[Axis]]:
        tile = self.tile
        if not tile.along:
            return [], []
        length = self.work.count(tile.along, self.region if len(tile.along) > 1 else None)
        outer, inner = self.stage.split(self._fused(tile.along), factor=tile.width)
        spare = -length % tile.width
        has_edge = self._is_constant(tile.along) and spare > length * MOST_WASTE
        # An edge tile can leave out its spare vectors only if each is a statement of its own.
        if has_edge and spare >= tile.lanes and not tile.along[0].is_reduction:
            return [outer], list(self.stage.split(inner, factor=tile.lanes))
        return [outer], [inner]

    def _reduction_loops(self) -> list[Axis]:
        work = self.work
        axes = tuple(axis for axis in work.reduced if axis in self.loops)
        rest = [read for read in work.loads if read not in self.packed]
        is_long = work.count(axes) > _MOST_UNROLLED / self.tile.rows
        is_dense = not self.packed or self.tile.kept.issuperset(axes)
        can_fuse = (
            not work.is_ragged and self._is_constant(axes[1:]) and work.is_one_run(axes, rest)
        )
        if len(axes) > 1 and is_long and is_dense and can_fuse:
            return [self._fused(axes)]
        return [self.loops[axis] for axis in axes]

    def _window(self) -> set[Axis]:
        """Return the innermost reduction axes that are short, as those of a sliding window are."""
        work = self.work
        inside_out = reversed(work.reduced)
        return set(takewhile(lambda x: work.is_fixed(x) and work.sizes[x] <= 16, inside_out))

    def _short_steps(self, steps: list[Axis], registers: int) -> list[Axis]:
        """Return the reduction loops to unroll whole."""
        work, tile, window = self.work, self.tile, self._window()
        size = tile.rows * tile.vectors
        is_crowded = size + tile.rows + tile.vectors > registers
        if size >= 8 and steps and steps[-1] in window and work.sizes[steps[-1]] >= 4:
            return []  # Several long steps run as fast in a loop, and that compiles sooner.
        size *= math.ceil((sum(work.costs.values()) + work.merge_cost) / 4)
        short: list[Axis] = []
        for loop in takewhile(window.__contains__, reversed(steps)):
            # LLVM keeps a load that a later step repeats, even if it must spill an accumulator.
            if not (is_crowded and self._repeats_loads(loop)):
                size *= work.sizes[loop]
                short[:0] = [loop] * (size <= _MOST_UNROLLED)
        return short

    def _repeats_loads(self, step: Axis) -> bool:
        """Whether some subscript slides along both the step and the rows of the tile."""
        reads = (read for read in self.work.loads if read not in self.packed)
        both = {step, self.tile.across}
        return any(both <= self.work.axes_of(x) for read in reads for x in read.indices)


def _pack(schedule: Schedule, nest: _Nest, host: Stage, site: Axis) -> None:
    work, tile = nest.work, nest.tile
    along = set(tile.along)
    axes = [x for x in work.data if x in tile.kept and x not in along]
    steps = [x for x in work.reduced if x in tile.kept]
    packed = schedule.pack(work.tensor, [*axes, *steps, *tile.along])
    stage = schedule[packed[0] if isinstance(packed, tuple) else packed]
    if len(tile.along) == 1 and work.sizes[tile.along[0]] > tile.width:
        stage.transform_layout(_panels(len(axes), tile.width))
    elif steps:
        stage.storage_align(stage.op.axis[len(axes) + len(steps) - 1], tile.lanes, 0)
    if is_prepacked(work, nest.packed, tile.kept):
        # At the root it reads only constants, and so runs when a model is compiled.
        if nest.are_panels_outermost and nest.vector_loop is not None and stage.views:
            work.stage.prefetch(stage.op.output(0), nest.vector_loop, 1)
        return
    stage.compute_at(host, site)
    body = Inliner(schedule.stages).inline(stage.body(), stage.op.origin)
    _build_copy(Work(stage, body, work.assumed), tile, len(tile.along))


def _panels(position: int, width: int) -> Callable[..., list[Any]]:
    return lambda *x: [*x[:position], x[-1] // width, *x[position:-1], x[-1] % width]


def _build_copy(work: Work, tile: Tile, run: int) -> None:
    """Read the source along its rows, and transpose it if the vectors run across those."""
    if not work.data:
        return
    stage, last = work.stage, work.data[-1]
    source = max(work.loads, key=lambda read: len(work.axes_of(read)))
    along = tuple(work.data[-run:])
    along = along if work.is_one_run(along, work.loads) else (last,)
    outer = [axis for axis in work.data if axis not in set(along)]
    outer.sort(key=lambda axis: -work.stride(source, axis))
    _reorder(stage, [*outer, *along])
    loop = stage.fuse(*along) if len(along) > 1 else last
    if outer and work.stride(source, last) > 4 and work.stride(source, outer[-1]) == 1:
        fused = [outer.pop()]
        while outer and work.is_one_run([outer[-1], *fused], work.loads):
            fused.insert(0, outer.pop())
        rows = stage.fuse(*fused) if len(fused) > 1 else fused[0]
        size = min(tile.lanes, 16)
        row_tiles, tiles, row, lane = stage.tile(rows, loop, size, size)
        stage.reorder(tiles, row_tiles)
        stage.unroll(row)
        stage.vectorize(lane)
    else:
        stage.vectorize(loop)
