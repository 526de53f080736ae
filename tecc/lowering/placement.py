"""Decides where each stage is computed, consumers first, and refuses a place that cannot work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from tecc.arith.facts import Facts
from tecc.errors import ScheduleError
from tecc.ir.expr import Buffer, Scope
from tecc.ir.stmt import BLOCKS, GRID, THREADS
from tecc.ir.walk import loads_in
from tecc.lang.tensor import ComputeOp
from tecc.lowering.guard_reads import guard_reads
from tecc.lowering.inline import Inliner
from tecc.lowering.loops import plan_loops
from tecc.lowering.plan import Loop, Plan, Read, enclosing
from tecc.lowering.regions import infer_region, whole
from tecc.schedule.relations import successor
from tecc.schedule.schedule import Schedule
from tecc.schedule.stage import Attachment, Stage


class Placement:
    """The plans of all stages, and the reads that they make."""

    def __init__(
        self, schedule: Schedule, arguments: Collection[Buffer], facts: Facts, checks: bool
    ) -> None:
        self.arguments = arguments
        self.facts = facts
        self.checks = checks
        self.inliner = Inliner(schedule)
        self.reads: defaultdict[Buffer, list[Read]] = defaultdict(list)
        self.plan_of: dict[Stage, Plan] = {}
        self.plans: list[Plan] = []
        """Producers come first."""
        for stage in reversed(schedule.stages):
            if isinstance(stage.op, ComputeOp):
                self._place(stage)
        self.plans.reverse()

    def _place(self, stage: Stage) -> None:
        buffers = [tensor.buffer for tensor in stage.op.outputs]
        is_argument = any(buffer in self.arguments for buffer in buffers)
        if is_argument and (stage.is_inlined or stage.attachment):
            # The caller expects the whole tensor, whatever its consumers do.
            self._plan(stage.unscheduled(), None, [])
        if stage.is_inlined:
            _require_plain(stage)
            return
        reads = [read for buffer in buffers for read in self.reads[buffer]]
        is_whole = (is_argument or stage.is_output) and not stage.attachment
        if reads or is_whole:
            self._plan(stage, stage.attachment, [] if is_whole else reads)

    def _plan(self, stage: Stage, attachment: Attachment | None, reads: list[Read]) -> None:
        parent, site = self._site(attachment, reads) if attachment else (None, None)
        scope = _scope(stage, parent, site)
        facts = site.facts if site else self.facts
        buffers = tuple(tensor.buffer for tensor in stage.op.outputs)
        shape = buffers[0].shape
        region = infer_region(shape, reads, site, scope, facts)
        storage: tuple[Buffer, ...] = buffers
        if site is not None or region != whole(shape):
            sizes = [span.size for span in region]
            storage = tuple(Buffer(old.name, old.dtype, sizes, scope) for old in buffers)
        body = self.inliner.inline(stage.body(), stage.op.origin)
        work = guard_reads(stage.op, body, self.checks)
        plan = Plan(stage, site, scope, parent.grid if parent else [], region, storage, work)
        plan.root = parent.root if parent else plan
        plan_loops(plan, facts)
        if site is not None:
            site.attached.insert(0, plan)
        self.plan_of[stage] = plan
        self.plans.append(plan)
        self._record_reads(plan)

    def _record_reads(self, plan: Plan) -> None:
        body, item_checks, setup_checks = plan.work
        items = [*body.values, *(check.fails for check in item_checks)]
        items += [body.reduction.where] if body.reduction else []
        setup = [*body.setup_exprs(), *(check.fails for check in setup_checks)]
        innermost = plan.loops[-1] if plan.loops else plan.site
        before = next((x.outer for x in plan.loops if x.axis.is_reduction), innermost)
        for exprs, within in ((items, innermost), (setup, before)):
            for load in loads_in(exprs):
                self.reads[load.buffer].append(Read(load.indices, plan, within))

    def _site(self, attachment: Attachment, reads: list[Read]) -> tuple[Plan, Loop]:
        parent = self.plan_of.get(attachment.parent)
        if parent is None:
            reason = "is inlined" if attachment.parent.is_inlined else "does not use it"
            problem = f"cannot compute at '{attachment.parent.name}', which {reason}"
            raise ScheduleError(problem, _legal_sites(reads, self.plans), attachment.origin)
        axis = successor(parent.relations, attachment.axis)
        site = next((loop for loop in parent.loops if loop.axis is axis), None)
        if site is None:
            problem = f"'{axis.name}' is no longer a loop of '{parent.stage.name}'"
            raise ScheduleError(problem, _legal_sites(reads, self.plans), attachment.origin)
        for read in reads:
            if site not in enclosing(read.within):
                problem = (
                    f"cannot compute at loop '{axis.name}' of '{parent.stage.name}': "
                    f"'{read.reader.stage.name}' reads it outside that loop"
                )
                raise ScheduleError(problem, _legal_sites(reads, self.plans), attachment.origin)
        return parent, site


def _legal_sites(reads: list[Read], plans: list[Plan]) -> str:
    common = set.intersection(*(set(enclosing(read.within)) for read in reads))
    sites = [
        f"(s[{plan.stage.name}], {loop.axis.name})"
        for plan in plans
        for loop in plan.loops
        if loop in common
    ]
    return "use compute_root()" + (f", or compute_at one of {', '.join(sites)}" if sites else "")


def _require_plain(stage: Stage) -> None:
    for mark in stage.marks.values():
        problem = f"an inlined stage has no loops, so this one cannot be {mark.kind}"
        raise ScheduleError(problem, "mark the consumer's loop, or do not inline", mark.origin)


def _scope(stage: Stage, parent: Plan | None, site: Loop | None) -> Scope:
    if parent is None:
        return Scope.GLOBAL
    if not any(mark.kind in GRID for mark in parent.root.stage.marks.values()):
        return Scope.LOCAL
    if stage.scope in (Scope.SHARED, Scope.LOCAL):
        return stage.scope
    around = {loop.kind for loop in enclosing(site) if loop.is_launched}
    shares_work = any(m.kind in THREADS and not x.is_reduction for x, m in stage.marks.items())
    return Scope.SHARED if shares_work or (around and around <= set(BLOCKS)) else Scope.LOCAL
