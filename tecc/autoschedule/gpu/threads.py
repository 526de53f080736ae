"""What all kinds of kernels do: put loops on threads, and fill shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Final

from tecc.autoschedule.work import SCATTERED, Work
from tecc.ir.expr import Load
from tecc.lang.axis import Axis
from tecc.lang.tensor import Tensor
from tecc.lang.threads import thread_axis
from tecc.schedule.packing import axes_in, parts_within
from tecc.schedule.schedule import Schedule
from tecc.schedule.stage import Stage

SEGMENT: Final = 32
"""In bytes. Reading any part of such a segment of memory costs as much as reading all of it."""
SKEW: Final = 8
"""Up to this many elements pad each row of a shared tile, to spread the rows over the banks."""


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()


def traffic(work: Work, axis: Axis) -> int:
    """Return the bytes that each thread fetches, if neighbouring threads differ in `axis`."""
    return sum(min(work.stride(read, axis) * read.dtype.bytes, SEGMENT) for read in work.loads)


def arrange(stage: Stage, loops: Sequence[Axis]) -> None:
    """Make these the innermost loops, in this order."""
    listed = set(loops)
    order = [*(leaf for leaf in stage.leaves if leaf not in listed), *loops]
    if any(a is not b for a, b in zip(order, stage.leaves, strict=True)):
        stage.reorder(*order)


def fused(stage: Stage, loops: Sequence[Axis]) -> Axis:
    return loops[0] if len(loops) == 1 else stage.fuse(*loops)


def bound(stage: Stage, loop: Axis, tag: str) -> Axis:
    stage.bind(loop, thread_axis(tag))
    return loop


def operand_axes(work: Work, read: Load) -> frozenset[Axis]:
    """Return the axes in a read's subscripts, with those that have only one value."""
    return frozenset(axis for axis in work.extents if axis.symbol in read.vars)


def packed_bytes(work: Work, axes: frozenset[Axis]) -> int:
    """Return the bytes at each point of the operand that depends on just `axes`, or 0."""
    symbols = frozenset(axis.symbol for axis in axes)
    parts = [part for part in parts_within(work.body, symbols) if axes_in(part) == symbols]
    return sum(part.dtype.bytes for part in parts)


class SharedOperand:
    """The part of a stage's body that depends on `axes`, held in shared memory in that order."""

    def __init__(self, schedule: Schedule, work: Work, axes: Sequence[Axis]) -> None:
        packed = schedule.pack(work.tensor, list(axes))
        self.stage = schedule[packed if isinstance(packed, Tensor) else packed[0]]
        reads = [read for read in work.loads if operand_axes(work, read) == frozenset(axes)]

        def stride(position: int) -> int:
            if axes[position] not in work.sizes:
                return SCATTERED
            return sum(work.stride(read, axes[position]) for read in reads)

        order = sorted(range(len(axes)), key=stride, reverse=True)
        self.source_order: list[Axis] = [self.stage.op.axis[position] for position in order]

    def fill_at(self, reader: Stage, loop: Axis, threads: int, rows: int) -> None:
        """Let the work-group fetch it together. Its first `rows` axes count its rows."""
        stage = self.stage
        stage.set_scope("shared")
        stage.compute_at(reader, loop)
        if self.source_order[-1] in stage.op.axis[:rows]:
            # Neighbouring threads write to different rows.
            stage.storage_align(stage.op.axis[rows - 1], SKEW, SKEW // 2)
        arrange(stage, self.source_order)
        bound(stage, stage.split(fused(stage, self.source_order), threads)[1], "threadIdx.x")
