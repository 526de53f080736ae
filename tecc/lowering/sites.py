"""Finds the loop that an attached stage is computed in, and refuses one that cannot work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tecc.errors import ScheduleError
from tecc.ir.expr import Scope
from tecc.ir.stmt import BLOCKS, GRID, THREADS, LoopKind
from tecc.lowering.plan import Loop, Plan, Read, enclosing
from tecc.schedule.relations import successor
from tecc.schedule.stage import Stage


def find_site(
    stage: Stage, reads: Sequence[Read], plans: Mapping[Stage, Plan]
) -> tuple[Plan, Loop] | tuple[None, None]:
    attachment = stage.attachment
    if attachment is None:
        if stage.double_buffered:
            remedy = "use compute_at to put it inside a serial loop"
            raise ScheduleError("a root stage is filled only once", remedy, stage.double_buffered)
        return None, None

    def refuse(problem: str) -> ScheduleError:
        return ScheduleError(problem, _legal_sites(reads, plans), attachment.origin)

    parent = plans.get(attachment.parent)
    if parent is None:
        reason = "is inlined" if attachment.parent.is_inlined else "does not use it"
        raise refuse(f"cannot compute at '{attachment.parent.name}', which {reason}")
    axis = successor(parent.relations, attachment.axis)
    site = next((loop for loop in parent.loops if loop.axis is axis), None)
    if site is None:
        raise refuse(f"'{axis.name}' is no longer a loop of '{parent.stage.name}'")
    for read in reads:
        if site not in enclosing(read.within):
            raise refuse(
                f"cannot compute at loop '{axis.name}' of '{parent.stage.name}': "
                f"'{read.reader.stage.name}' reads it outside that loop"
            )
    return parent, _alternating_loop(stage, parent, site) if stage.double_buffered else site


def _alternating_loop(stage: Stage, parent: Plan, site: Loop) -> Loop:
    """Return the loop whose iterations take turns with the two halves of a double buffer."""
    assert stage.double_buffered is not None
    loop = next((x for x in enclosing(site) if x.repeats and x in parent.loops), site)
    if loop.repeats and loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
        problem = (
            f"double_buffer needs a loop that runs in order, and '{loop.axis.name}' is {loop.kind}"
        )
        raise ScheduleError(problem, "compute it at a serial loop", stage.double_buffered)
    return loop


def _legal_sites(reads: Sequence[Read], plans: Mapping[Stage, Plan]) -> str:
    common = set.intersection(*(set(enclosing(read.within)) for read in reads))
    sites = [
        f"(s[{stage.name}], {loop.axis.name})"
        for stage, plan in plans.items()
        for loop in plan.loops
        if loop in common
    ]
    return "use compute_root()" + (f", or compute_at one of {', '.join(sites)}" if sites else "")


def scope_at(stage: Stage, parent: Plan | None, site: Loop | None) -> Scope:
    """On a CPU every attached stage is local. In a kernel, the loops around it give the default."""
    if parent is None:
        return Scope.GLOBAL
    if not any(mark.kind in GRID for mark in parent.root.stage.marks.values()):
        return Scope.LOCAL
    if stage.scope in (Scope.SHARED, Scope.LOCAL):
        return stage.scope
    around = {loop.kind for loop in enclosing(site) if loop.is_launched}
    shares_work = any(m.kind in THREADS and not x.is_reduction for x, m in stage.marks.items())
    return Scope.SHARED if shares_work or (around and around <= set(BLOCKS)) else Scope.LOCAL
