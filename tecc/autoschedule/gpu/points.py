"""Kernels in which each thread computes elements by itself."""

from __future__ import annotations

from typing import Final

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
from tecc.autoschedule.work import Work
from tecc.lang.axis import Axis
from tecc.schedule.schedule import Schedule
from tecc.target import Target

_SMALLEST_GROUP: Final = 32
_TURNED_SIDE: Final = 32


def schedule_points(
    schedule: Schedule, group: Group, target: Target, choices: Choices, name: str
) -> None:
    root, stage = group.root, group.root.stage
    turned = None if group.members else _crosswise_operand(root, target)
    if turned and choices.pick(f"turn {name}", [True, False]):
        _turn_in_shared_memory(schedule, root, *turned, target)
        return
    # Small work-groups leave a small kernel enough of them for all the compute units.
    count = root.count(root.data)
    usual = max(power_of_two(count / target.cores), min(power_of_two(count), _SMALLEST_GROUP))
    sizes = dict.fromkeys(min(n, target.group_threads) for n in (usual, 64, 128, 256))
    threads = choices.pick(f"threads {name}", list(sizes))
    arrange(stage, [*root.data, *root.reduced])
    groups, thread = stage.split(fused(stage, root.data), threads)
    bound(stage, groups, "blockIdx.x")
    bound(stage, thread, "threadIdx.x")
    for member in group.members:
        member.stage.compute_at(stage, thread)


def _crosswise_operand(work: Work, target: Target) -> tuple[frozenset[Axis], Axis] | None:
    """Find a read that runs along another axis than the result. Return its axes, and that one."""
    if work.reduced or work.is_step or work.stage.is_scan_part:
        return None
    wide = [axis for axis in work.data if work.sizes[axis] >= _TURNED_SIDE // 2]
    if not wide or wide[-1] is not work.data[-1]:
        return None
    for read in work.loads:
        axes = operand_axes(work, read)
        along = [axis for axis in wide[:-1] if work.stride(read, axis) == 1]
        size = packed_bytes(work, axes) * _TURNED_SIDE * (_TURNED_SIDE + SKEW)
        if along and work.stride(read, wide[-1]) > 1 and 0 < size <= target.shared_bytes:
            return axes, along[0]
    return None


def _turn_in_shared_memory(
    schedule: Schedule, work: Work, axes: frozenset[Axis], along: Axis, target: Target
) -> None:
    """Read a square in the operand's order and write it in the result's, so both are coalesced."""
    stage, last = work.stage, work.data[-1]
    layout = [*(axis for axis in work.extents if axis in axes and axis is not last), last]
    operand = SharedOperand(schedule, work, layout)
    halves = {axis: stage.split(axis, _TURNED_SIDE) for axis in (along, last)}
    blocks = [halves[axis][0] if axis in halves else axis for axis in work.data]
    square = [inner for _, inner in halves.values()]
    arrange(stage, [*blocks, *square])
    block = bound(stage, fused(stage, blocks), "blockIdx.x")
    bound(stage, stage.split(fused(stage, square), target.group_threads)[1], "threadIdx.x")
    operand.fill_at(stage, block, target.group_threads, rows=len(axes) - 1)
