"""What is tuned: a graph under the automatic scheduler, or a user's schedule function.

Both make a schedule from picks, which give the position of an option for each question.
"""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tecc.autoschedule.auto import schedule_with
from tecc.autoschedule.choices import Choices
from tecc.errors import ArgumentError
from tecc.lang.fingerprint import fingerprint
from tecc.lang.functions import Variable
from tecc.lang.scan import ScanOp
from tecc.lang.state import updated_by
from tecc.lang.tensor import Operation, PlaceholderOp, Tensor, operations_of, producers_first
from tecc.schedule.schedule import Schedule

Picks = dict[str, int]
"""It leaves out each question that gets its first option."""
Key = frozenset[tuple[str, int]]


def key(picks: Picks) -> Key:
    return frozenset(picks.items())


class Made(NamedTuple):
    schedule: Schedule
    args: list[Any]
    asked: dict[str, int]
    """The number of options of each question."""


class Graph(NamedTuple):
    outputs: list[Operation]
    args: list[Any]
    target: str

    def make(self, picks: Picks) -> Made:
        choices = Choices(picks)
        return Made(schedule_with(self.outputs, self.target, choices), self.args, choices.asked)

    def fingerprint(self, first: Made) -> str:
        return fingerprint(self.outputs)

    def describe(self, picks: Picks) -> dict[str, Any]:
        return dict(picks)


class Template(NamedTuple):
    function: Callable[..., Any]
    options: dict[str, list[Any]]
    target: str

    def make(self, picks: Picks) -> Made:
        match self.function(**self.describe(picks)):
            case (Schedule() as schedule, list() | tuple() as args):
                return Made(schedule, list(args), {k: len(v) for k, v in self.options.items()})
        problem = "the function should return a schedule and its arguments"
        raise ArgumentError(problem, "end it with a line such as 'return s, [A, B, C]'")

    def reference(self) -> Made:
        """The user's own first schedule could be the one that skips its work."""
        args = self.make({}).args
        return Graph(operations_of(list(filter(is_output, args)), "tune"), args, self.target).make(
            {}
        )

    def fingerprint(self, first: Made) -> str:
        text = repr((fingerprint(first.args), self.options))
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()

    def describe(self, picks: Picks) -> dict[str, Any]:
        choices = Choices(picks)
        return {name: choices.pick(name, options) for name, options in self.options.items()}


Subject = Graph | Template


def is_output(arg: object) -> bool:
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def subject_of(outputs: Any, target: str, choices: Any, given: Iterable[Any]) -> Subject:
    """`given` are the keys of the user's inputs."""
    if callable(outputs) and not isinstance(outputs, Tensor):
        return Template(outputs, _options(outputs, choices), target)
    if choices is not None:
        remedy = "leave it out, or pass a function that takes the choices and returns (s, args)"
        raise ArgumentError("choices= needs a schedule function, but got tensors", remedy)
    ops = operations_of(outputs, "tune")
    graph = producers_first(ops)
    states = {x.op for op in graph if isinstance(op, ScanOp) for x in op.state_placeholder}
    inputs = [op for op in graph if isinstance(op, PlaceholderOp) and op not in states]
    passed = [op for op in dict.fromkeys([*inputs, *ops]) if updated_by(op) is None]
    tensors = [tensor for op in passed for tensor in op.outputs]
    return Graph(ops, [*tensors, *(x for x in given if isinstance(x, Variable))], target)


def _options(function: Callable[..., Any], choices: Any) -> dict[str, list[Any]]:
    remedy = 'list the options of each parameter, as in choices={"rows": [4, 6, 8]}'
    if not (isinstance(choices, Mapping) and choices):
        raise ArgumentError("a schedule function needs choices=", remedy)
    for name, options in choices.items():
        is_list = isinstance(options, Sequence) and not isinstance(options, str)
        if not (isinstance(name, str) and is_list and options):
            raise ArgumentError(f"the choice {name!r} has no list of options", remedy)
    try:
        inspect.signature(function).bind(**choices)
    except TypeError as error:
        raise ArgumentError(f"the function does not take those choices: {error}", remedy) from None
    return {name: list(options) for name, options in choices.items()}
