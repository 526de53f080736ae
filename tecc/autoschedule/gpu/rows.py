"""Kernels whose threads reduce together: long rows, what is computed from them, whole tensors."""

from __future__ import annotations

from typing import Final

from tecc.autoschedule.choices import Choices
from tecc.autoschedule.gpu.threads import SEGMENT, arrange, bound, fused, power_of_two, traffic
from tecc.autoschedule.gpu.tiles import sides_of
from tecc.autoschedule.groups import Group
from tecc.autoschedule.work import Sizes, Work, estimate
from tecc.lang.axis import Axis
from tecc.schedule.schedule import Schedule
from tecc.target import Target

_ITEMS_PER_THREAD: Final = 4
"""With fewer, merging the threads' results would cost more than reducing."""
_GROUPS_PER_UNIT: Final = 4
"""A compute unit hides the wait for memory by running another work-group."""
_COALESCED_THREADS: Final = 32
_LONG: Final = 1 << 20


def _threads_to_fill(target: Target) -> int:
    return target.cores * _GROUPS_PER_UNIT * target.group_threads


def _lengths(work: Work) -> Sizes:
    """A symbolic length may be huge, and a short one loses little to a plan for a long one."""
    if work.is_ragged:
        return work.sizes
    extents = {k: work.extents[k] for k in work.reduced}
    return {k: estimate(x, dict.fromkeys(x.vars, _LONG)) for k, x in extents.items()}


def _shared_axes(work: Work) -> list[Axis]:
    """Loops cannot be fused if the range of one may depend on another."""
    return work.reduced[-1:] if work.is_ragged else work.reduced


def _row_length(work: Work) -> int:
    return work.count(_shared_axes(work), _lengths(work))


def reduces_across_threads(work: Work, target: Target) -> bool:
    """Whether threads should share each result, in place of taking one each."""
    if not work.reduced or work.result_bytes * 2 > target.shared_bytes:
        return False
    items = _row_length(work)
    if items < min(2 * _ITEMS_PER_THREAD, target.group_threads):
        return False
    if work.count(work.data) < min(items, target.group_threads) // _ITEMS_PER_THREAD:
        return True
    if not work.data:
        return True
    # Short strides, as between the windows of a pooling, cost less than merging would.
    return traffic(work, work.data[-1]) - traffic(work, work.reduced[-1]) >= SEGMENT // 2


def cut_long_reduction(
    schedule: Schedule, work: Work, target: Target, choices: Choices, name: str
) -> None:
    """Reduce in two kernels, if the results alone are too few to keep the device busy."""
    if not work.reduced or work.is_ragged or work.is_step or work.stage.is_scan_part:
        return
    # If the results may be many, a fixed count of parts could take more memory than the input.
    is_bounded = all(map(work.is_fixed, work.data))
    lengths = _lengths(work) if is_bounded else work.sizes
    busy, serial = work.count(work.data), work.count(work.reduced, lengths)
    if not sides_of(work, target) and reduces_across_threads(work, target):
        busy, serial = busy * target.group_threads, serial // target.group_threads
    longest = max(work.reduced, key=lengths.__getitem__)
    wanted = _threads_to_fill(target) // busy
    parts = min(wanted, serial // (target.group_threads // 8 or 1), lengths[longest])
    if parts >= _GROUPS_PER_UNIT and choices.pick(f"cut {name}", [True, False]):
        size = {"nparts": parts} if is_bounded else {"factor": -(-lengths[longest] // parts)}
        schedule.rfactor(work.tensor, work.stage.split(longest, **size)[0])


def row_axes(group: Group, work: Work) -> frozenset[Axis]:
    """Return the axes of the root that a stage follows."""
    return frozenset(window.axis for window in group.windows[work].values())


def schedule_rows(
    schedule: Schedule, group: Group, target: Target, choices: Choices, name: str
) -> None:
    """`threadIdx.x` runs along a row. Short rows share a work-group, along `threadIdx.y`."""
    root, stage = group.root, group.root.stage
    reductions = [work for work in group.windows if work.reduced]
    followed = row_axes(group, list(group.windows)[-1])
    rows = [axis for axis in root.data if axis in followed]
    within = [axis for axis in root.data if axis not in followed]

    room = target.shared_bytes // sum(work.result_bytes for work in reductions)
    most = min(target.group_threads, power_of_two(room + 1) // 2)
    longest = max(map(_row_length, reductions))
    # Each doubling of a row's threads adds a barrier, so many rows get few threads each.
    enough = max(_threads_to_fill(target) / root.count(rows), _COALESCED_THREADS)
    usual = power_of_two(min(longest / _ITEMS_PER_THREAD, enough))
    widths = dict.fromkeys(min(max(n, 2), most) for n in (usual, usual // 4, usual * 4))
    width = choices.pick(f"row {name}", list(widths))
    height = min(most // width, power_of_two(root.count(rows) / target.cores))

    arrange(stage, [*rows, *within, *root.reduced])
    block, site = stage.split(fused(stage, rows), height)
    bound(stage, block, "blockIdx.x")
    bound(stage, site, "threadIdx.y")
    if within:
        bound(stage, stage.split(fused(stage, within), width)[1], "threadIdx.x")
    for member in group.members:
        member.stage.set_scope("local")
        member.stage.compute_at(stage, site)
    for work in reductions:
        items = fused(work.stage, _shared_axes(work))
        bound(work.stage, work.stage.split(items, width)[1], "threadIdx.x")
