"""Takes a design through the compiler again, and keeps what each step made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tecc.autoschedule.auto import auto_schedule
from tecc.driver.lower import first_nest, llvm_imports
from tecc.driver.recipe import Design
from tecc.driver.targets import target_info
from tecc.ir.operators import Array
from tecc.ir.stmt import Again, Function, Launch, Produce, Stmt, statements
from tecc.ir.walk import map_children, walk
from tecc.lang.tensor import PlaceholderOp, Tensor
from tecc.lowering.host import host_program
from tecc.lowering.pipeline import Pass, context_of, run_passes
from tecc.lowering.sharing import share_kernels
from tecc.model.weights import with_constants
from tecc.report.fusion import Member, members_of
from tecc.schedule.schedule import Schedule


@dataclass(eq=False)
class Site:
    """A root stage, as the host program runs it."""

    number: int
    first: Produce
    """Its part of the first loop nest."""
    members: list[Member]
    twin: Site | None = None
    """The earlier one whose code it runs on buffers of its own."""
    forms: dict[str, list[Stmt]] = field(default_factory=lambda: defaultdict(list))
    """Its loops after each pass. On OpenCL, an extern stage may become several kernels."""
    launches: list[Launch] = field(default_factory=list)


class Lowered:
    """A function up to its first loop nest, with `kept` as further outputs."""

    def __init__(self, design: Design, target: str, kept: Sequence[Tensor] = ()) -> None:
        self.machine = target_info(target)
        self.args = [*design.args, *kept]
        self.schedule, args = _scheduled(design, self.args, target)
        self.imports = llvm_imports(self.schedule)
        self.whole = first_nest(self.schedule, args, design.name, design.binds, design.checks)
        self.nest = self.whole
        """What is left once the weights are packed."""
        self.constants: list[Array] = []
        if design.schedule is None:
            self.nest, self.constants = with_constants(self.whole, not self.machine.is_gpu)


def _scheduled(design: Design, args: list[Any], target: str) -> tuple[Schedule, list[Any]]:
    if design.schedule:
        return design.schedule, args
    declared = [x for x in args if isinstance(x, Tensor) and not isinstance(x.op, PlaceholderOp)]
    outputs = design.rewrite(declared) if design.rewrite else declared
    return auto_schedule(outputs, target), [*args[: -len(outputs)], *outputs]


class Rebuilt(Lowered):
    def __init__(self, design: Design, target: str) -> None:
        super().__init__(design, target)
        members = members_of(self.schedule, self.whole)
        self.sites: list[Site] = []
        self._repeats: dict[Stmt, Site] = {}

        # The passes keep a stage's name, and no code depends on it.
        def numbered(stmt: Stmt) -> Stmt:
            if not isinstance(stmt, Produce):
                return map_children(stmt, numbered)
            self.sites.append(Site(len(self.sites), stmt, members[stmt]))
            return replace(stmt, name=str(len(self.sites) - 1))

        shared = self._shared(replace(self.nest, body=numbered(self.nest.body)))
        self.function = run_passes(shared, self.machine, self._observe)
        self.host = host_program(self.function, context_of(shared, self.machine), self._launched)

    def site_of(self, stmt: Produce | Again) -> Site:
        return self._repeats[stmt] if isinstance(stmt, Again) else self.sites[int(stmt.name)]

    def _shared(self, nest: Function) -> Function:
        shared, originals = share_kernels(nest), {}
        for old, new in zip(statements(nest.body), statements(shared.body), strict=True):
            if isinstance(new, Produce):
                originals[new.number] = self.site_of(new)
            elif isinstance(new, Again) and isinstance(old, Produce):
                self._repeats[new] = self.site_of(old)
                self._repeats[new].twin = originals[new.number]
        return shared

    def _observe(self, step: Pass, function: Function) -> None:
        for stmt in walk(function.body):
            if isinstance(stmt, Produce):
                self.site_of(stmt).forms[step.run.__name__].append(stmt.body)

    def _launched(self, stage: Produce | Again, launch: Stmt) -> Stmt:
        self.site_of(stage).launches += [x for x in walk(launch) if isinstance(x, Launch)]
        return launch
