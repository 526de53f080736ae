"""A schedule: one stage for each operation that the outputs need."""

from __future__ import annotations

from typing import Any

from tecc.errors import ScheduleError
from tecc.ir.expr import Scope, Var
from tecc.lang.axis import Axis
from tecc.lang.scan import ScanOp
from tecc.lang.state import in_running_order
from tecc.lang.tensor import ComputeOp, Operation, Tensor, operations_of
from tecc.schedule.inline import Inliner
from tecc.schedule.packing import pack_parts
from tecc.schedule.rewrites import factor_reduction, read_through_copy, write_through_copy
from tecc.schedule.source import as_python
from tecc.schedule.stage import Stage
from tecc.schedule.steps import Step, recorded


def create_schedule(ops: Any) -> Schedule:
    """Make the default schedule for an operation, a tensor or a list of them."""
    return Schedule(operations_of(ops, "create_schedule"))


class Schedule:
    """Says how to compute `outputs`. Look a stage up as `s[C]` or `s[C.op]`."""

    _stage_type = Stage

    def __init__(self, outputs: list[Operation]) -> None:
        self.outputs = outputs
        self.typical_sizes: dict[Var, int] = {}
        """What the automatic scheduler plans for, where someone knows."""
        self._steps: list[Step] = []
        self.stages = [self._stage_type(op, self._steps) for op in in_running_order(outputs)]
        """Producers come before their consumers."""
        self._stage_of = {tensor: stage for stage in self.stages for tensor in stage.tensors()}
        for op in outputs:
            self[op].is_output = True
        for scan in (stage.op for stage in self.stages if isinstance(stage.op, ScanOp)):
            for member in scan.step:
                self[member].scan = scan
            for tensor in scan.input_tensors:
                self[tensor].is_scan_part = True

    def __repr__(self) -> str:
        return f"Schedule(outputs={[op.name for op in self.outputs]}, steps={len(self._steps)})"

    @property
    def steps(self) -> tuple[Step, ...]:
        """The primitives that were applied, in order."""
        return tuple(self._steps)

    def as_python(self) -> str:
        """Return the source of a function that takes the outputs and makes this schedule again."""
        return as_python(self.outputs, self.stages, self._steps)

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        tensor = key.output(0) if isinstance(key, Operation) else key
        if isinstance(tensor, Tensor):
            if tensor not in self._stage_of:
                # `transform_layout` gives a stage new tensors.
                self._stage_of = {t: stage for stage in self.stages for t in stage.tensors()}
            if tensor in self._stage_of:
                return self._stage_of[tensor]
        raise ScheduleError(
            f"{key!r} is not part of this schedule",
            "use a tensor that the schedule's outputs are computed from",
        )

    @recorded
    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """Return a copy of `tensor`, and make `readers` read the copy instead."""
        source = self[tensor]
        tensor = tensor if isinstance(tensor, Tensor) else tensor.output(0)
        where = source.parse_scope(scope)
        stages = list(dict.fromkeys(self[op] for op in operations_of(readers, "cache_read")))
        if not stages:
            raise source.error("cache_read got no readers", "list the computes that read it")
        copy = read_through_copy(tensor, f"{tensor.name}.{scope}", source, stages)
        self._insert(copy, self.stages.index(source) + 1, where)
        return copy.output(0)

    @recorded
    def cache_write(self, tensor: Any, scope: str) -> Any:
        """Return a new tensor that takes over the computation. `s[tensor]` becomes a copy of it.

        For a compute with several outputs, pass them as a list and get a list.
        """
        stages = {self[op] for op in operations_of(tensor, "cache_write")}
        if len(stages) != 1:
            raise ScheduleError("cache_write needs one stage", "pass the outputs of one compute")
        stage = stages.pop()
        stage.require_compute("cache_write")
        where = stage.parse_scope(scope)
        cache = write_through_copy(stage, f"{stage.name}.{scope}")
        self._insert(cache, self.stages.index(stage), where).scan = stage.scan
        if isinstance(tensor, tuple | list):
            return [cache.output(one.value_index) for one in tensor]
        return cache.output(getattr(tensor, "value_index", 0))

    @recorded
    def pack(self, tensor: Tensor, axes: Any) -> Any:
        """Return a tensor with one dimension for each of `axes`, which are axes of `s[tensor]`.

        It holds the part of the body that depends on just those axes, as far as the stages before
        are inlined now, and the body reads it instead. Several such parts give a tuple.
        """
        stage = self[tensor]
        stage.require_compute("pack")
        body = Inliner(self.stages).inline(stage.body(), stage.op.origin)
        packed = pack_parts(stage, body, axes if isinstance(axes, tuple | list) else [axes])
        self._insert(packed, self.stages.index(stage), None)
        return packed.outputs if packed.num_outputs > 1 else packed.output(0)

    @recorded
    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """Return partial results with the reduction loop `axis` as dimension `factor_axis`.

        `s[tensor]` then reduces over that dimension, with new axes: see `s[tensor].op`.
        """
        stage = self[tensor]
        stage.position(axis)
        if not axis.is_reduction:
            raise stage.error("rfactor needs a reduction loop", "use op.reduce_axis", axis)
        rank = len(stage.op.axis) + 1
        if not (isinstance(factor_axis, int) and -rank <= factor_axis < rank):
            problem = f"factor_axis={factor_axis!r} is out of range"
            raise stage.error(problem, f"use {-rank} to {rank - 1}")
        factored = factor_reduction(stage, axis, factor_axis % rank)
        self._insert(factored, self.stages.index(stage), None).scan = stage.scan
        return factored.outputs if factored.num_outputs > 1 else factored.output(0)

    def _insert(self, op: ComputeOp, position: int, scope: Scope | None) -> Stage:
        stage = self._stage_type(op, self._steps, is_checked=True)
        stage.scope = scope
        self.stages.insert(position, stage)
        self._stage_of.update(dict.fromkeys(op.outputs, stage))
        return stage
