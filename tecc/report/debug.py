"""Runs a program with its intermediate tensors kept, and finds the first that goes wrong."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tecc.driver.build import image_of
from tecc.driver.check import difference
from tecc.driver.module import Module
from tecc.errors import ArgumentError, Origin
from tecc.ir.operators import Array
from tecc.lang.evaluate import Evaluator
from tecc.lang.scan import ScanOp
from tecc.lang.state import updated_by
from tecc.lang.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, producers_first
from tecc.report.rebuild import Lowered
from tecc.report.subjects import Subject, arguments, device_of, subject_of


@dataclass(frozen=True)
class Finding:
    """A tensor that is not as it should be. Print it for its place in the program."""

    name: str
    problem: str
    value: Array = field(repr=False)
    inputs: dict[str, Array] = field(repr=False)
    """The tensors that it was computed from."""
    _origin: Origin = field(repr=False)

    def __str__(self) -> str:
        return self._origin.describe(self.problem)


def intermediates(subject: Any, names: Any, /, *args: Any, **kwargs: Any) -> dict[Any, Array]:
    """Run a module, a model or a jit function on the arguments, and return some of its tensors.

    `names` lists tensors or their names. With None, all that are computed are returned.
    """
    run = _Run(subject_of(subject, args, kwargs, "intermediates"))
    if names is None:
        names = [run.names[x] for x in run.tensors if not isinstance(x.op, PlaceholderOp)]
    if not isinstance(names, Iterable) or isinstance(names, str | Tensor):
        names = [names]
    wanted = {name: run.tensor_called(name) for name in names}
    evaluator = run.keeping(wanted.values())
    for op in producers_first((x.op for x in wanted.values()), evaluator.missing_inputs):
        evaluator.run(op)
    return {name: evaluator.arrays[tensor.buffer] for name, tensor in wanted.items()}


def first_nan(subject: Any, /, *args: Any, **kwargs: Any) -> Finding | None:
    """Run it on the arguments, and find the first input, weight or result that holds a NaN."""
    run = _Run(subject_of(subject, args, kwargs, "first_nan"))
    evaluator = run.keeping(run.tensors)
    for tensor in run.tensors:
        for op in producers_first([tensor.op], evaluator.missing_inputs):
            evaluator.run(op)
        value = evaluator.arrays[tensor.buffer]
        if tensor.buffer.dtype.is_float and (places := np.argwhere(value != value)).shape[0]:
            element = f"{run.names[tensor]}[{', '.join(map(str, places[0]))}]"
            problem = f"{element} is NaN ({len(places)} of {value.size} elements are)"
            return run.finding(tensor, problem, value, evaluator)
    return None


def first_departure(
    subject: Any, /, *args: Any, samples: int | None = None, **kwargs: Any
) -> Finding | None:
    """Run it on the arguments, and find the first tensor that is not what `evaluate` gives.

    Each is evaluated from the compiled values of its inputs, so rounding does not add up. With
    `samples`, at most that many elements of each reduction are compared, which is much faster.
    """
    if samples is not None and not (isinstance(samples, int) and samples > 0):
        raise ArgumentError(f"samples cannot be {samples!r}", "use 1 or more, or None for all")
    run = _Run(subject_of(subject, args, kwargs, "first_departure"))
    evaluator = run.keeping(run.tensors)
    compiled = {x: evaluator.arrays.pop(x.buffer) for x in run.computed}
    for op in dict.fromkeys(tensor.op for tensor in run.tensors):
        for each in producers_first([op], evaluator.missing_inputs):
            if samples and each is op and _is_reduction(op) and compiled.keys() >= {*op.outputs}:
                _evaluate_some(evaluator, op, compiled, samples)
            evaluator.run(each)
        for tensor in filter(compiled.__contains__, op.outputs):
            value, expected = compiled[tensor], evaluator.arrays[tensor.buffer]
            if problem := difference(run.names[tensor], tensor.buffer.dtype, value, expected):
                return run.finding(tensor, problem, value, evaluator)
            evaluator.arrays[tensor.buffer] = value
    return None


def _is_reduction(op: Operation) -> bool:
    return isinstance(op, ComputeOp) and bool(op.reduce_axis)


def _evaluate_some(
    evaluator: Evaluator, op: Any, compiled: Mapping[Tensor, Array], samples: int
) -> None:
    """Evaluate a grid of elements, and take the compiled values for the rest."""
    shape = compiled[op.output(0)].shape
    counts, rng = list(shape), np.random.default_rng(0)
    while math.prod(counts) > samples:
        counts[counts.index(max(counts))] = max(counts) * 7 // 8
    # The ends go first, since faults gather at the edges.
    orders = [[size - 1, 0, *rng.permutation(range(1, size - 1))] for size in shape]
    grid = [np.array(order[:count], np.int64) for order, count in zip(orders, counts, strict=True)]
    for tensor, values in zip(op.outputs, evaluator.compute(op, grid), strict=True):
        expected = evaluator.arrays[tensor.buffer] = compiled[tensor].copy()
        expected[np.ix_(*grid)] = values


class _Run:
    def __init__(self, subject: Subject) -> None:
        if subject.values is None:
            raise ArgumentError("there is nothing to run it on", "pass the arguments of a call too")
        self.values = subject.values
        self.target, designs = subject.designs()
        self.design = design = designs[subject.chosen]
        ops = producers_first(x.op for x in design.args if isinstance(x, Tensor))
        parts = {part for op in ops if isinstance(op, ScanOp) for part in _parts_of(op)}
        self.tensors = [x for op in ops if op not in parts for x in op.outputs]
        """Producers come first."""
        self.called = self._named()
        self.names = {tensor: name for name, tensor in reversed(self.called.items())}
        self.computed: list[Tensor] = []
        """Those whose values came from compiled code."""

    def _named(self) -> dict[str, Tensor]:
        """A model's own names go first. Of the rest, repeats become `add`, `add#2` and so on."""
        called = dict(self.design.values)
        known, counts = set(called.values()), dict[str, int]()
        for tensor in (x for x in self.tensors if x not in known):
            name = tensor.name
            while name in called:
                counts[tensor.name] = counts.get(tensor.name, 1) + 1
                name = f"{tensor.name}#{counts[tensor.name]}"
            called[name] = tensor
        return called

    def tensor_called(self, name: Any) -> Tensor:
        if isinstance(name, Tensor) and name in self.names:
            return name
        if isinstance(name, str) and name in self.called:
            return self.called[name]
        close = difflib.get_close_matches(str(getattr(name, "name", name)), self.called, 5, 0)
        remedy = f"the closest names are {', '.join(map(repr, close))}; None gives all tensors"
        raise ArgumentError(f"'{self.design.name}' has no tensor {name!r} to keep", remedy)

    def keeping(self, wanted: Iterable[Tensor]) -> Evaluator:
        """Build with further outputs, run, and return the inputs and all that was stored."""
        given = {x for x in self.design.args if isinstance(x, Tensor)}
        kept = [x for x in dict.fromkeys(self._stored_for(list(wanted))) if x not in given]
        lowered = Lowered(self.design, self.target, kept)
        module = Module(image_of(lowered.nest, lowered.machine, lowered.constants, lowered.imports))
        args = arguments(lowered.args, self.values, device_of(self.values, lowered.machine.is_gpu))
        pairs = list(zip(lowered.args, args, strict=True))
        self.computed = [x for x, _ in pairs if isinstance(x, Tensor) and _is_computed(x)]
        results = set(self.computed)
        # Inputs are copied first, since the call may update them in place.
        inputs = {x: np.array(value) for x, value in pairs if x not in results}
        module(*args)
        return Evaluator(inputs | {x: np.asarray(value) for x, value in pairs if x in results})

    def _stored_for(self, wanted: Sequence[Tensor]) -> Iterator[Tensor]:
        """A given schedule stays as it is, so for what it never stores, its inputs are kept."""
        schedule, seen, pending = self.design.schedule, set(wanted), list(wanted)
        whole = set(self.tensors)
        for tensor in pending:
            if not _is_computed(tensor):
                continue
            stage = schedule[tensor] if schedule else None
            is_changed = stage and (
                stage.is_inlined or stage.attachment or stage.views or stage.alignments
            )
            is_in_step = schedule and tensor not in whole
            if not (is_changed or is_in_step or updated_by(tensor.op) is not None):
                yield tensor
                continue
            pending += [x for x in tensor.op.input_tensors if x not in seen]
            seen.update(tensor.op.input_tensors)

    def finding(self, tensor: Tensor, problem: str, value: Array, evaluator: Evaluator) -> Finding:
        known = [x for x in tensor.op.input_tensors if x in self.names]
        inputs = {self.names[x]: evaluator.arrays[x.buffer] for x in known}
        origin = Origin() if self.design.values and not _is_computed(tensor) else tensor.op.origin
        return Finding(self.names[tensor], problem, value, inputs, origin)


def _is_computed(tensor: Tensor) -> bool:
    return not isinstance(tensor.op, PlaceholderOp)


def _parts_of(scan: ScanOp) -> list[Operation]:
    """These live only within a step, or in the rows of the scan's result."""
    return [*scan.step, *(x.op for x in (*scan.init, *scan.update, *scan.state_placeholder))]
