"""What classic schedules and stages have beyond tecc's own."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final
from weakref import WeakKeyDictionary

import tecc
from tecc.arith.facts import Facts
from tecc.compat.absent import missing
from tecc.compat.lanes import whole
from tecc.compat.layouts import relaid_argument, without_separators
from tecc.compat.nodes import IterVar
from tecc.ir.expr import ZERO, Scope
from tecc.ir.stmt import LoopKind
from tecc.lang.axis import Axis, Range
from tecc.lang.expression import from_index
from tecc.lang.scan import ScanOp
from tecc.lang.tensor import (
    ComputeOp,
    Operation,
    PlaceholderOp,
    Tensor,
    operations_of,
    producers_first,
)
from tecc.lang.threads import ThreadAxis
from tecc.lowering.placement import Placement
from tecc.schedule.relations import all_extents
from tecc.schedule.schedule import Schedule
from tecc.schedule.stage import Stage

_TEAM_PRAGMAS: Final = (
    "parallel_launch_point",
    "parallel_stride_pattern",
    "parallel_barrier_when_finish",
)
"""Each of tecc's parallel loops ends with a wait for its threads, which is all that they ensure."""
_ITER_TYPES: Final = {
    LoopKind.UNROLLED: IterVar.Unrolled,
    LoopKind.VECTORIZED: IterVar.Vectorized,
    LoopKind.PARALLEL: IterVar.Parallelized,
}
_ready: Final[WeakKeyDictionary[Schedule, tuple[str, int]]] = WeakKeyDictionary()
"""The target of each ready schedule, and how many steps it had before the program got it."""


class ClassicStage(Stage):
    @property
    def origin_op(self) -> Operation:
        return self.versions[0]

    @property
    def all_iter_vars(self) -> list[Axis]:
        roots = [*getattr(self.op, "axis", ()), *getattr(self.op, "reduce_axis", ())]
        parts = [part for relation in self.relations for part in relation]
        return list(dict.fromkeys(x for x in roots + parts if isinstance(x, Axis)))

    @property
    def iter_var_attrs(self) -> dict[Axis, Any]:
        return {
            axis: SimpleNamespace(iter_type=_ITER_TYPES.get(mark.kind, 0), bind_thread=mark.thread)
            for axis, mark in self.marks.items()
        }

    @property
    def attach_type(self) -> int:
        return 2 if self.is_inlined else 4 if self.attachment else 1

    def same_as(self, other: object) -> bool:
        return self is other

    def split(
        self,
        parent: Axis,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
    ) -> tuple[Axis, Axis]:
        """A guard that is needed stays."""
        sizes = (factor,) if nparts is None else (factor, nparts)
        return super().split(parent, *sizes)

    def transform_layout(self, mapping_function: Callable[..., Any]) -> list[Axis]:
        mapping = without_separators(mapping_function)
        if self.is_output or isinstance(self.op, PlaceholderOp):
            stored, view = relaid_argument(self, mapping)
        if not isinstance(self.op, PlaceholderOp):
            return super().transform_layout(mapping)
        self.views.append(view)
        self._start_over(stored.op)
        return []

    def _require_movable(self, primitive: str) -> None:
        if primitive == "transform_layout" and not self.is_scan_part:
            self.require_compute(primitive)
        else:
            super()._require_movable(primitive)

    def parse_scope(self, scope: str) -> Scope:
        return super().parse_scope("shared" if scope == "shared.dyn" else scope)

    def fuse(self, *args: Axis) -> Axis:
        """Data and reduction axes together are fused by kind, and the reduction loop is given."""
        positions = self._positions("fuse", args)
        data = [axis for axis in args if not axis.is_reduction]
        if 0 < len(data) < len(args) == positions[-1] - positions[0] + 1:
            super().fuse(*data)
            return super().fuse(*(axis for axis in args if axis.is_reduction))
        return super().fuse(*args)

    def pragma(self, var: Axis, pragma_type: str, pragma_value: Any = None) -> None:
        if pragma_type in _TEAM_PRAGMAS:
            self.position(var)
        else:
            super().pragma(var, pragma_type, pragma_value)

    def _mark(self, axis: Axis, kind: LoopKind, thread: ThreadAxis | None = None) -> None:
        """A later mark replaces an earlier one, unless that is a binding."""
        old = self.marks.get(axis) if isinstance(axis, Axis) and not axis.is_reduction else None
        if old and old.thread is None:
            del self.marks[axis]
        super()._mark(axis, kind, thread)

    def __getattr__(self, name: str) -> Any:
        raise missing(f"Stage.{name}")


class Group:
    """Stages that are placed together. One that is inlined, or placed inside the group, stays."""

    def __init__(self, members: list[Stage]) -> None:
        self._members = members

    def _free(self) -> list[Stage]:
        stored = [stage for stage in self._members if not stage.is_inlined]
        return [x for x in stored if not (x.attachment and x.attachment.parent in self._members)]

    def compute_at(self, parent: Stage, scope: Axis) -> None:
        for stage in self._free():
            stage.compute_at(parent, scope)

    def compute_root(self) -> None:
        for stage in self._free():
            stage.compute_root()


class ClassicSchedule(Schedule):
    _stage_type = ClassicStage

    @property
    def stage_map(self) -> dict[Operation, Stage]:
        return {stage.versions[0]: stage for stage in self.stages}

    def __getitem__(self, key: Any) -> Stage:
        return super().__getitem__(whole(key))

    def cache_read(self, tensor: Any, scope: str, readers: Any) -> Any:
        return super().cache_read(whole(tensor), scope, readers)

    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> Group:
        """Group the computes on the ways from `inputs` to `outputs`."""
        ends, starts = (operations_of(x, "create_group") for x in (outputs, inputs))
        needed = producers_first(ends, lambda op: () if op in starts else self[op].op.input_tensors)
        reached = {self[op]: None for op in needed if op in starts}
        for stage in map(self.__getitem__, needed):
            if any(self[tensor] in reached for tensor in stage.op.input_tensors):
                reached[stage] = None
        left_out = [] if include_inputs else [self[op] for op in starts]
        return Group([x for x in reached if isinstance(x.op, ComputeOp) and x not in left_out])

    def normalize(self) -> Schedule:
        return self

    def __getattr__(self, name: str) -> Any:
        raise missing(f"Schedule.{name}")


def create_schedule(ops: Any) -> ClassicSchedule:
    return ClassicSchedule(operations_of(ops, "create_schedule"))


def ready_schedule(outputs: Any, target: str) -> Schedule:
    schedule: Schedule = tecc.auto_schedule(outputs, target)
    _ready[schedule] = target, len(schedule.steps)
    return schedule


def for_arguments(schedule: Any, args: Any) -> Any:
    """A ready schedule may have fused an intermediate that turns out to be an argument."""
    target, steps = _ready.get(schedule, ("", 0)) if isinstance(schedule, Schedule) else ("", 0)
    if not (target and steps == len(schedule.steps) and isinstance(args, list)):
        return schedule
    computed = [x.op for x in args if isinstance(x, Tensor) and x.op.input_tensors]
    more = [op for op in computed if op not in schedule.outputs]
    return tecc.auto_schedule([*schedule.outputs, *more], target) if more else schedule


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each compute that is no output, no reduction, and not yet scheduled."""
    scheduled = {step.subject for step in sch.steps}
    for stage in sch.stages:
        is_injective = isinstance(stage.op, ComputeOp) and not stage.op.reduce_axis
        is_fixed = stage.is_output or stage.is_scan_part or stage in scheduled or stage.scope
        if is_injective and not is_fixed:
            stage.compute_inline()


def InferBound(sch: Schedule) -> dict[Axis, Range]:
    """Return the range that each axis will run over."""
    bounds: dict[Axis, Any] = {}
    for plan in Placement(sch, {}, Facts(), checks=True).plans:
        op = plan.stage.op
        if isinstance(op, ScanOp):
            bounds[op.scan_axis] = op.scan_axis.dom
        if not isinstance(op, ComputeOp):
            continue
        spans = {axis: span[:2] for axis, span in zip(op.axis, plan.region, strict=True)}
        spans |= {axis: (axis.begin, axis.extent or ZERO) for axis in op.reduce_axis}
        sizes = {axis: size for axis, (_, size) in spans.items()}
        extents = all_extents(plan.relations, sizes, Facts())
        for axis, extent in (extents | {loop.axis: loop.extent for loop in plan.loops}).items():
            bounds[axis] = Range(from_index(spans.get(axis, (ZERO,))[0]), from_index(extent))
    return bounds
