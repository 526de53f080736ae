"""Plain warnings about a kernel, from the counts of its loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from tecc.ir.expr import Buffer
from tecc.ir.walk import postorder
from tecc.lang.tensor import ComputeOp
from tecc.report.counts import Counts, operations
from tecc.report.fusion import Member
from tecc.target import Target

_LEAST_INSTRUCTIONS: Final = 1000
"""A kernel with fewer takes less time than a call from Python."""
_LEAST_WASTE, _LEAST_SCALAR, _LEAST_STRIDED = 1.5, 0.5, 0.1
_HANDOFFS: Final = 50
"""So much work, in the cycles that it takes to share a loop, is surely worth sharing."""


def warnings_for(
    counts: Counts,
    needed: float | None,
    members: Sequence[Member],
    names: Mapping[Buffer, str],
    machine: Target,
) -> Iterator[str]:
    """Each is a heading, a colon and the facts."""
    if counts.is_known and counts.instructions < _LEAST_INSTRUCTIONS:
        return
    share = counts.scalar_instructions / max(counts.instructions, 1)
    if not machine.is_gpu and share >= _LEAST_SCALAR:
        yield f"not vectorised: {share:.0%} of its instructions work on one element"
    yield from _strides(counts, names, machine)
    if needed and counts.is_known and (ratio := counts.operations / needed) >= _LEAST_WASTE:
        suspects = [f"'{x.stage.name}' ({x.place})" for x in members[:-1] if _has_arithmetic(x)]
        causes = f"look at {', '.join(suspects[:4])}, and at" if suspects else "look at"
        yield (
            f"work recomputed: its loops do {ratio:.1f} times the arithmetic of its definitions; "
            f"{causes} tiles or vectors that are partly unused"
        )
    is_long = counts.instructions > _HANDOFFS * machine.handoff_cycles
    if not machine.is_gpu and machine.cores > 1 and is_long and not counts.is_parallel:
        yield f"one thread: no loop is parallel, and the target has {machine.cores} cores"


def _strides(counts: Counts, names: Mapping[Buffer, str], machine: Target) -> Iterator[str]:
    # A GPU hides arithmetic behind its accesses, so there only those count.
    whole = sum(n for x, n in counts.elements.items() if x in names) if machine.is_gpu else 0
    for (buffer, step), elements in counts.strided.most_common(3):
        if elements < _LEAST_STRIDED * (whole or counts.instructions):
            return
        name = names.get(buffer, buffer.name)
        if step is None:
            yield f"strided access: '{name}' is reached lane by lane, at scattered places"
        else:
            who = "neighbouring threads" if machine.is_gpu else "neighbouring iterations"
            yield f"strided access: {who} reach '{name}' {abs(step)} elements apart"


def _has_arithmetic(member: Member) -> bool:
    stage = member.stage
    if not isinstance(stage.op, ComputeOp) or member.is_absorbed:
        return False
    return bool(stage.op.reduce_axis) or any(map(operations, postorder(stage.body().values)))
