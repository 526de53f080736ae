"""Cuts a graph into groups, each of which becomes one kernel on a CPU."""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from tecc.autoschedule.choices import Choices
from tecc.autoschedule.cpu.blocks import Planner
from tecc.autoschedule.cpu.tile import Tile
from tecc.autoschedule.cpu.traffic import transfer_cycles
from tecc.autoschedule.groups import Group
from tecc.autoschedule.work import Work, are_constant, needed_whole
from tecc.ir.expr import Buffer, Load
from tecc.ir.walk import loads_in
from tecc.schedule.schedule import Schedule
from tecc.target import Target

_MOST_MEMBERS: Final = 12
_MAPPED_BYTES: Final = 16 << 20


def fused_groups(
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
