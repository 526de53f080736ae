"""Schedules a graph for a CPU: reshapes its reductions, fuses its stages and builds their loops."""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from tecc.autoschedule.blocks import Planner, transfer_cycles
from tecc.autoschedule.choices import Choices
from tecc.autoschedule.groups import Group
from tecc.autoschedule.loops import build_loops
from tecc.autoschedule.reshaping import reshape_reduction
from tecc.autoschedule.tiles import Tile, tiles_for
from tecc.autoschedule.work import Work, are_constant, needed_whole, stored_work
from tecc.ir.expr import Buffer, Load
from tecc.ir.walk import loads_in
from tecc.schedule.schedule import Schedule
from tecc.target import Target

_MOST_MEMBERS: Final = 12
_MAPPED_BYTES: Final = 16 << 20
_MOST_TILES: Final = 12


def schedule_for_cpu(schedule: Schedule, target: Target, choices: Choices) -> None:
    works = stored_work(schedule)
    reshaped = [
        reshape_reduction(schedule, work, target, choices, str(number))
        for number, work in enumerate(works)
        if work.reduced and not (work.is_step or work.stage.is_scan_part)
    ]
    works = stored_work(schedule) if any(reshaped) else works
    names = {work: str(number) for number, work in enumerate(works)}
    tiles = {work: _pick_tile(work, target, choices, name) for work, name in names.items()}
    for group in _fuse(schedule, works, tiles, target, choices):
        blocks = Planner(group, tiles, target).plan(choices, names[group.root])
        build_loops(schedule, group, tiles, blocks, target)


def _pick_tile(work: Work, target: Target, choices: Choices, name: str) -> Tile:
    tile = choices.pick(f"tile {name}", tiles_for(work, target)[:_MOST_TILES])
    if tile.depth or tile.is_packed:
        size = tile.depth or work.sizes[work.reduced[0]]
        depths = [tile.depth, *(max(n, 1) for n in (size // 2, size // 4, size * 2))]
        tile = tile._replace(depth=choices.pick(f"depth {name}", depths[: 3 + bool(tile.depth)]))
    if work.reduced and tile.along and not work.is_ragged:
        unrolls = [tile.unroll, *(n for n in (1, 2, 4) if n != tile.unroll)]
        tile = tile._replace(unroll=choices.pick(f"unroll {name}", unrolls))
    return tile


def _fuse(
    schedule: Schedule, works: list[Work], tiles: dict[Work, Tile], target: Target, choices: Choices
) -> list[Group]:
    """Let each stage join the group of its consumers, if that is estimated to be faster."""
    whole = needed_whole(schedule) | {work.stage for work in works if are_constant(work.loads)}
    maker = {x.buffer: work for work in works if work.stage not in whole for x in work.outputs}
    reads: defaultdict[Buffer, list[tuple[Work, Load]]] = defaultdict(list)
    root_of: dict[Work, Work] = {}
    plans: dict[Work, tuple[Group, float]] = {}

    def timed(group: Group) -> tuple[Group, float]:
        return group, Planner(group, tiles, target).best_cycles()

    for number, work in reversed(list(enumerate(works))):
        uses = [use for tensor in work.outputs for use in reads[tensor.buffer]]
        roots = {root_of[reader] for reader, _ in uses}
        options = [timed(Group.of(work))]
        if work.stage not in whole and not work.is_step and len(roots) == 1:
            group, cycles = plans[roots.pop()]
            if not group.root.is_step and len(group.members) < _MOST_MEMBERS:
                joined = timed(group.joined_by(work, uses))
                # A producer that both would read has to be stored too.
                both = group.buffers_read() & {read.buffer for read in work.loads}
                stored = {work, *(maker[buffer] for buffer in both if buffer in maker)}
                apart = cycles + options[0][1] + sum(_storing_cycles(x, target) for x in stored)
                # A stage left behind keeps its producers out too, so a near tie goes to fusing.
                options.insert(joined[1] > 1.03 * apart, joined)
        group, cycles = choices.pick(f"fuse {number}", options)
        root_of[work], plans[group.root] = group.root, (group, cycles)
        for read in loads_in(work.body.exprs()):
            reads[read.buffer].append((work, read))
    return [group for group, _ in plans.values()]


def _storing_cycles(work: Work, target: Target) -> float:
    """Estimate what it costs to write a whole tensor, and to read it back later."""
    size = work.count(work.data) * work.result_bytes / target.cores
    # The C library maps fresh pages for each very large allocation, and each of them faults.
    faults = size if size * target.cores > _MAPPED_BYTES else 0
    return 2 * transfer_cycles(size, 2 * size, target) + faults + target.handoff_cycles / 8
