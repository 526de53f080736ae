"""Writes the steps of a schedule as Python."""

from __future__ import annotations

import keyword
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

import numpy as np

from tecc.ir.expr import Binary, Call, Cast, Const, Expr, Select, Var
from tecc.ir.names import Names
from tecc.ir.printer import show
from tecc.lang.axis import Axis
from tecc.lang.expression import Expression
from tecc.lang.intrinsics import TensorIntrin
from tecc.lang.tensor import ComputeOp, Operation, Tensor
from tecc.lang.threads import ThreadAxis
from tecc.schedule.layout import mapped
from tecc.schedule.stage import Stage
from tecc.schedule.steps import Step

_RESERVED: Final = frozenset({"s", "tecc", *keyword.kwlist})


def as_python(outputs: Sequence[Operation], stages: Sequence[Stage], steps: Sequence[Step]) -> str:
    """Values that have no spelling, such as sizes and intrinsics, become further parameters."""
    writer = _Writer(stages)
    results = [writer.name(op.output(0)) for op in outputs]
    writer.lines.append(f"s = tecc.create_schedule([{', '.join(results)}])")
    writer.name_stages(steps)
    for step in steps:
        writer.step(step)
    header = f"def schedule({', '.join([*results, *writer.parameters])}):"
    return "\n    ".join([header, *writer.lines, "return s"])


def lines_of_steps(stages: Sequence[Stage], steps: Sequence[Step]) -> list[tuple[Stage, list[str]]]:
    """Give each step's lines in `as_python`, with the stage that it makes or else changes."""
    writer, found = _Writer(stages), []
    writer.name_stages(steps)
    for step in steps:
        writer.lines = []
        writer.step(step)
        made = [writer.owners[x] for x in _flat(step.result) if isinstance(x, Tensor)]
        found.append(([*made, *writer.involved(step)][0], writer.lines))
    return found


def _flat(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list):
        return [part for item in value for part in _flat(item)]
    return [] if value is None else [value]


class _Writer:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.owners = {x: stage for stage in stages for op in stage.versions for x in op.outputs}
        self.names = Names(lambda name: f"{name}_" if name in _RESERVED else name)
        self.named: dict[object, str] = {}
        self.parameters: list[str] = []
        self.layouts: Counter[Stage] = Counter()
        self.lines: list[str] = []

    def name(self, thing: Any) -> str:
        key = thing.symbol if isinstance(thing, Axis) else thing
        self.named[key] = self.names.of(key, getattr(thing, "name", "value"))
        return self.named[key]

    def name_stages(self, steps: Sequence[Step]) -> None:
        """Find the user's own stages by position, before any step has added one."""
        made = {self.owners[x] for step in steps for x in _flat(step.result) if x in self.owners}
        used = {stage for step in steps for stage in self.involved(step)}
        for position, stage in enumerate(x for x in self.stages if x not in made):
            tensor = stage.versions[0].output(0)
            if stage in used and tensor not in self.named:
                self.lines.append(f"{self.name(tensor)} = s.stages[{position}].op.output(0)")

    def involved(self, step: Step) -> list[Stage]:
        things = _flat([step.subject, step.args, list(step.kwargs.values())])
        things = [x.output(0) if isinstance(x, Operation) else x for x in things]
        stages = [self.owners.get(x) if isinstance(x, Tensor) else x for x in things]
        return [stage for stage in stages if isinstance(stage, Stage)]

    def step(self, step: Step) -> None:
        stages = self.involved(step)
        arguments = [self.value(value, stages) for value in step.args]
        arguments += [f"{key}={self.value(value, stages)}" for key, value in step.kwargs.items()]
        subject = self.stage(step.subject) if isinstance(step.subject, Stage) else "s"
        call = f"{subject}.{step.primitive}({', '.join(arguments)})"
        if results := _flat(step.result):
            call = f"{self.targets(results, isinstance(step.result, tuple | list))} = {call}"
        self.lines.append(call)

    def targets(self, things: Iterable[Any], is_sequence: bool = True) -> str:
        names = list(map(self.name, things))
        return f"({names[0]},)" if is_sequence and len(names) == 1 else ", ".join(names)

    def stage(self, stage: Stage) -> str:
        known = (self.named.get(tensor) for tensor in stage.versions[0].outputs)
        return f"s[{next(filter(None, known))}]"

    def value(self, value: Any, stages: Sequence[Stage]) -> str:
        match value:
            case None | bool() | int() | float():
                return repr(value)
            case str():
                return repr(str(value))
            case np.generic():
                return repr(value.item())
            case tuple() | list():
                return f"[{', '.join(self.value(item, stages) for item in value)}]"
            case Stage():
                return self.stage(value)
            case Operation():
                return f"{self.value(value.output(0), stages)}.op"
            case Tensor():
                return self.tensor(value)
            case Axis():
                return self.variable(value.symbol, stages)
            case Expression():
                return self.expression(value.exact or value.node, stages)
            case _ if callable(value) and not isinstance(value, TensorIntrin):
                return self.index_map(value, stages[0])
        return self.parameter(value)

    def parameter(self, thing: Any) -> str:
        if thing not in self.named:
            self.parameters.append(self.name(thing))
        return self.named[thing]

    def tensor(self, tensor: Tensor) -> str:
        if tensor not in self.named:
            stage = self.owners[tensor]
            is_first = tensor in set(stage.versions[0].outputs)
            first = self.stage(stage)[2:-1]
            op = f"{first}.op" if is_first else f"s[{first}].op"
            self.lines.append(f"{self.name(tensor)} = {op}.output({tensor.value_index})")
        return self.named[tensor]

    def variable(self, var: Var, stages: Sequence[Stage]) -> str:
        if kind := ThreadAxis.kind_of(var):
            return f'tecc.thread_axis("{kind}")'
        for stage in stages if var not in self.named else ():
            for op in (op for op in stage.versions if isinstance(op, ComputeOp)):
                for field, axes in (("axis", op.axis), ("reduce_axis", op.reduce_axis)):
                    if var not in self.named and any(axis.symbol is var for axis in axes):
                        self.lines.append(f"{self.targets(axes)} = {self.stage(stage)}.op.{field}")
        return self.parameter(var)

    def expression(self, node: Expr, stages: Sequence[Stage]) -> str:
        parts = [self.expression(operand, stages) for operand in node.operands]
        match node:
            case Const(value):
                return repr(value) if node.dtype.is_integer else f"tecc.const({value!r})"
            case Var():
                suffix = ".var" if ThreadAxis.kind_of(node) else ""
                return self.variable(node, stages) + suffix
            case Cast():
                return f'{parts[0]}.astype("{node.dtype}")' if node.dtype.is_float else parts[0]
            case Binary(op) if not op.isalpha():
                return f"({parts[0]} {op} {parts[1]})"
            case Call("neg" | "not" as name):
                return f"({'-' if name == 'neg' else '~'}{parts[0]})"
            case Binary(name) | Call(name):
                return f"tecc.{name}({', '.join(parts)})"
        assert isinstance(node, Select)
        return f"tecc.if_then_else({', '.join(parts)})"

    def index_map(self, mapping: Callable[..., Any], stage: Stage) -> str:
        """Spell the argument of a stage's next `transform_layout`, by applying it to names."""
        rank = len(stage.views[self.layouts[stage]].axes)
        self.layouts[stage] += stage.op.num_outputs
        names = [f"i{dimension}" for dimension in range(rank)]
        indices = mapped(mapping, [Axis(name, None) for name in names], stage.op.origin)
        listed = ", ".join(map(show, indices))
        return f"lambda {', '.join(names)}: [{listed}]"
