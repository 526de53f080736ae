"""Builds the first loop nest of a schedule: plans each stage, then writes its statements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tecc.ir.build import equal
from tecc.ir.dtypes import INT32
from tecc.ir.expr import ONE, ZERO, Buffer, Expr, Load, Message, Scope
from tecc.ir.stmt import (
    GRID,
    THREADS,
    For,
    Free,
    Function,
    Produce,
    Report,
    Scalar,
    Stmt,
    block,
    when,
)
from tecc.ir.walk import free_buffers, load_rewriter
from tecc.lowering.guard_reads import Check
from tecc.lowering.in_place import in_place_pairs
from tecc.lowering.nest import allocation, nest, store_all, synchronizes
from tecc.lowering.placement import Placement
from tecc.lowering.plan import Plan
from tecc.lowering.reductions import ReductionNest
from tecc.lowering.signature import check_signature, entry_facts, requirements_of
from tecc.schedule.schedule import Schedule


def assemble(
    schedule: Schedule, params: Sequence[Buffer | Scalar], name: str, checks: bool
) -> Function:
    requirements = requirements_of(schedule, params)
    arguments = {param for param in params if isinstance(param, Buffer)}
    placement = Placement(schedule, arguments, entry_facts(params, requirements), checks)
    writer = _Writer(placement.plan_of.values())
    for plan in placement.plans:
        writer.write(plan)
    roots = [plan for plan in placement.plans if plan.site is None]
    function = Function(
        name,
        tuple(params),
        _in_sequence(roots, arguments),
        requirements,
        in_place_pairs(roots, placement.reads, params),
        frozenset(arguments.intersection(buffer for plan in roots for buffer in plan.storage)),
        writer.status,
        tuple(writer.codes),
    )
    check_signature(function, schedule)
    return function


class _Writer:
    def __init__(self, plans: Iterable[Plan]) -> None:
        self.status = Buffer("status", INT32, (ONE,))
        self.codes: dict[Message, int] = {}
        self.homes = {
            tensor.buffer: (storage, plan.region)
            for plan in plans
            for tensor, storage in zip(plan.stage.op.outputs, plan.storage, strict=True)
            if storage is not tensor.buffer
        }
        self.relocate = load_rewriter(self._relocated)

    def _relocated(self, load: Load) -> Expr:
        """Read from the region that is stored, and not from the whole tensor."""
        if load.buffer not in self.homes:
            return load
        storage, region = self.homes[load.buffer]
        indices = (index - span.start for index, span in zip(load.indices, region, strict=True))
        return Load(storage, tuple(indices), load.mask)

    def write(self, plan: Plan) -> None:
        plan.work = plan.work.map(self.relocate)
        plan.guards = [g._replace(condition=self.relocate(g.condition)) for g in plan.guards]
        for loop in plan.loops:
            loop.extent = self.relocate(loop.extent)
        body, item_checks, setup_checks = plan.work
        guards = [g.condition for g in plan.guards if not g.is_reduction] + _one_writer(plan)
        checks = self._reports(item_checks)
        if body.reduction:
            plan.stmt = ReductionNest(plan, guards, self._reports(setup_checks), checks).build()
        else:
            store = store_all(plan.storage, plan.indices, body.values, plan)
            guards += [] if plan.predicate is None else [plan.predicate]
            plan.stmt = nest(plan.loops, guards, block([checks, store]), attach=True)
        plan.synchronizes = synchronizes(plan.loops) or bool(plan.thread_reductions)

    def _reports(self, checks: Sequence[Check]) -> Stmt:
        return block(
            when(fails, Report(self.status, self.codes.setdefault(message, len(self.codes) + 1)))
            for fails, message in checks
        )


def _one_writer(plan: Plan) -> list[Expr]:
    """Threads that a stage does not bind would all write the same values. One is enough."""
    if plan.scope is Scope.LOCAL:
        return []
    used = {loop.var for loop in plan.loops}.union(plan.predicate.vars if plan.predicate else ())
    return [equal(x.var, 0) for x in plan.grid if x.kind in THREADS and x.var not in used]


def _kernel(plan: Plan) -> Stmt:
    body = plan.stmt
    order = {kind: (kind in THREADS, -position) for position, kind in enumerate(GRID)}
    for loop in sorted(plan.grid, key=lambda x: order.get(x.kind, (True, 1)), reverse=True):
        body = For(loop.var, ZERO, loop.extent, body, loop.kind, loop.origin)
    return Produce(plan.stage.name, body, plan.origin)


def _in_sequence(roots: Sequence[Plan], arguments: set[Buffer]) -> Stmt:
    """Run the root stages in order. Each temporary lives from its producer to its last reader."""
    kernels = [_kernel(plan) for plan in roots]
    temporaries = {buffer for plan in roots for buffer in plan.storage} - arguments
    parts: list[Stmt] = []
    for plan, kernel in zip(reversed(roots), reversed(kernels), strict=True):
        last_uses = [
            b for b in dict.fromkeys([*free_buffers(kernel), *plan.storage]) if b in temporaries
        ]
        temporaries.difference_update(last_uses)
        parts += [*map(Free, last_uses), kernel]
        parts += [allocation(buffer, plan) for buffer in plan.storage if buffer not in arguments]
    return block(reversed(parts))
