"""Walks a graph from its results to its inputs, and declares the adjoint of each tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

from tecc.arith.inversion import Loop
from tecc.errors import ExpressionError
from tecc.ir.build import all_of, cast, conjuncts, equal, load
from tecc.ir.dtypes import DType
from tecc.ir.expr import Buffer, Expr, Load, Var, const
from tecc.ir.printer import show_shape
from tecc.lang.bounds import size_domain
from tecc.lang.gradient.chain import Adjoint, read_adjoints
from tecc.lang.gradient.reductions import share_of
from tecc.lang.gradient.scans import scan_pullback
from tecc.lang.gradient.scatter import ScatterOp
from tecc.lang.gradient.siblings import sharing_passes
from tecc.lang.gradient.stages import at, constant_pullback, loops_of, loops_over, tabulated
from tecc.lang.gradient.transpose import Reads, Transposer
from tecc.lang.scan import ScanOp
from tecc.lang.tensor import (
    ComputeOp,
    Operation,
    Tensor,
    TensorBuffer,
    producers_first,
    tensors_read,
)
from tecc.lang.whole.broadcasting import agreed
from tecc.lang.whole.operation import gathering_requirements
from tecc.lang.whole.promotion import working_type
from tecc.lang.whole.sizes import shape_of


def gradient(output: Tensor, inputs: Any, head: Tensor | None = None) -> list[Tensor]:
    """Declare the derivative of `output` by each of `inputs`, multiplied by `head`.

    If `head` has the shape `P + output.shape`, each result has the shape `P + input.shape`. Without
    a head the results are whole Jacobians, so for an output of shape () they are plain gradients.
    """
    wanted = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for what, tensor in [("the output", output), *(("an input", x) for x in wanted)]:
        _check_float(what, tensor)
    with gathering_requirements() as requirements:
        seed = _identity(output) if head is None else _checked_head(head, output)
    results = pulled_back([(output, seed)], wanted)
    for result in results:
        result.op.requirements += tuple(requirements)
    return results


def _check_float(what: str, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        problem = f"{what} of a gradient must be a tensor, but is a {type(tensor).__name__}"
        raise ExpressionError(problem, "call it as tecc.gradient(y, [x, w], head)")
    if not tensor.buffer.dtype.is_float:
        problem = f"{what} of a gradient must be a float, but '{tensor.name}' is {tensor.dtype}"
        raise ExpressionError(problem, 'leave it out, or convert it with .astype("float32")')


def _checked_head(head: Tensor, output: Tensor) -> Tensor:
    _check_float("the head", head)
    wanted = show_shape(output.buffer.shape)
    problem = f"the head has shape {show_shape(head.buffer.shape)}, which does not end in {wanted}"
    remedy = "give it the shape of the output, after any leading dimensions"
    if head.ndim < output.ndim:
        raise ExpressionError(problem, remedy)
    for pair in zip(shape_of(head)[::-1], shape_of(output)[::-1], strict=False):
        agreed(pair, problem, remedy)
    return head


def _identity(output: Tensor) -> Tensor:
    rows, columns = loops_over(output.buffer.shape), loops_over(output.buffer.shape)
    same = all_of(equal(i.var, j.var) for i, j in zip(rows, columns, strict=True))
    return tabulated("identity", (*rows, *columns), cast(same, output.buffer.dtype))


def pulled_back(heads: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """`gradient`, for the sum over several outputs, each with its head."""
    ops = producers_first((output.op for output, _ in heads), _outer_inputs)
    _check_outside_scans(inputs, [op for op in ops if isinstance(op, ScanOp)])
    sweep = _Sweep(ops, heads, inputs)
    for output, head in heads:
        sweep.add(output, head)
    for op in reversed(ops):
        if op.pullback or not sweep.active.isdisjoint(x.buffer for x in _outer_inputs(op)):
            sweep.pull_through(op)
    results = [sweep.result(x) for x in inputs]
    # The forward stages that check the sizes may be no part of the gradient.
    requirements = {x.condition: x for op in reversed(ops) for x in op.requirements}
    for result in results:
        result.op.requirements = tuple(reversed(requirements.values()))
    return results


def _check_outside_scans(inputs: Sequence[Tensor], scans: list[ScanOp]) -> None:
    inner = {op for scan in scans for op in (*scan.step, *(x.op for x in scan.state_placeholder))}
    for tensor in (x for x in inputs if x.op in inner):
        problem = f"cannot differentiate by '{tensor.name}', which is part of the step of a scan"
        raise ExpressionError(problem, "use the scan's result, its init, or what its step reads")


def _outer_inputs(op: Operation) -> list[Tensor]:
    """A scan is one operation here, and its step a part of it."""
    if not isinstance(op, ScanOp):
        return op.input_tensors
    read = [*op.init, *(x for member in op.step for x in member.input_tensors)]
    return [x for x in read if x.op not in op.step and x not in set(op.state_placeholder)]


def _active(ops: list[Operation], inputs: Sequence[Tensor]) -> set[Buffer]:
    """Find the floats that depend on the inputs. Only a pullback can reach across integers."""
    active: set[Buffer] = {x.buffer for x in inputs}
    dependent = set(active)
    for op in (op for op in ops if op.pullback is not constant_pullback):
        read, made = [x.buffer for x in _outer_inputs(op)], [x.buffer for x in op.outputs]
        if not (dependent if op.pullback else active).isdisjoint(read):
            active.update(buffer for buffer in made if buffer.dtype.is_float)
        if not dependent.isdisjoint(read):
            dependent.update(made)
    return active


class _Sweep:
    def __init__(
        self, ops: list[Operation], heads: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]
    ) -> None:
        self.active = _active(ops, inputs)
        output, head = heads[0]
        self.lead = head.buffer.shape[: head.ndim - output.ndim]
        """The sizes that come before a tensor's own in its adjoint."""
        sizes = size_domain([head, *(x for op in ops for x in op.outputs)], memory_is_fixed=True)
        self.facts = sizes.facts.assuming(
            all_of(x.condition for op in ops for x in op.requirements)
        )
        self.elements: dict[Tensor, tuple[Loop, ...]] = {}
        self.terms: defaultdict[Tensor, list[Expr]] = defaultdict(list)
        """What is added up at the `elements` of each adjoint."""
        self.checked: set[Tensor] = set()
        """The tensors with a term whose reads are not vouched for."""
        self.sums: set[Tensor] = set()
        """The sums declared here that are not yet a result."""

    def elements_of(self, tensor: Tensor) -> tuple[Loop, ...]:
        if tensor not in self.elements:
            self.elements[tensor] = loops_over((*self.lead, *tensor.buffer.shape))
        return self.elements[tensor]

    def add(self, tensor: Tensor, adjoint: Tensor) -> None:
        value = cast(at(adjoint, self.elements_of(tensor)), working_type(tensor.buffer.dtype))
        self.terms[tensor].append(value)
        self.checked.add(tensor)

    def declared(self, tensor: Tensor, dtype: DType) -> Tensor:
        terms = self.terms[tensor] or [const(0, dtype)]
        result = tabulated(
            f"{tensor.name}.grad", self.elements_of(tensor), cast(reduce(add, terms), dtype)
        )
        result.op.reads_in_bounds = tensor not in self.checked
        return result

    def as_it_stands(self, tensor: Tensor) -> Tensor | None:
        """Return the tensor that the adjoint would be a mere copy of."""
        elements = self.elements_of(tensor)
        match self.terms[tensor]:
            case [Load(TensorBuffer() as buffer) as read] if read is at(buffer.tensor, elements):
                return buffer.tensor if buffer.shape == tuple(x.extent for x in elements) else None
        return None

    def result(self, tensor: Tensor) -> Tensor:
        """Each is a stage of its own, to be an argument of a function."""
        found = self.as_it_stands(tensor)
        if found is None or found not in self.sums or found.dtype != tensor.dtype:
            return self.declared(tensor, tensor.buffer.dtype)
        self.sums.remove(found)
        return found

    def adjoint_of(self, tensor: Tensor) -> Tensor | None:
        """Call this once all the readers of the tensor have been pulled through."""
        if not self.terms[tensor] or tensor.buffer not in self.active:
            return None
        result = self.as_it_stands(tensor)
        if result is None:
            result = self.declared(tensor, working_type(tensor.buffer.dtype))
            self.terms[tensor] = [at(result, self.elements_of(tensor))]
        return result

    def pull_through(self, op: Operation) -> None:
        adjoints = [self.adjoint_of(x) for x in op.outputs]
        given = [(number, x) for number, x in enumerate(adjoints) if x is not None]
        lead = loops_over(self.lead)
        if not given:
            return
        if op.pullback:
            self.add_all(op.pullback(*adjoints))
        elif isinstance(op, ScanOp):
            self.add_all(scan_pullback(op, adjoints, self.lead, self.active, pulled_back))
        elif isinstance(op, ScatterOp):
            seed = load(given[0][1].buffer, *(x.var for x in lead), *op.indices)
            self.spread(op, lead, op.loops, op.item.value, Adjoint(op.item.path, seed))
        elif isinstance(op, ComputeOp):
            for number, adjoint in given:
                self.pull_through_compute(op, number, adjoint, lead)
        else:
            remedy = "write it with tecc.compute, or pass its inputs through ops.stop_gradient"
            raise ExpressionError("cannot differentiate an extern stage", remedy, op.origin)

    def add_all(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        for tensor, adjoint in pairs:
            if tensor.buffer in self.active:
                self.add(tensor, adjoint)

    def pull_through_compute(
        self, op: ComputeOp, number: int, adjoint: Tensor, lead: tuple[Loop, ...]
    ) -> None:
        (data, items), (values, reduction) = loops_of(op), op.definition
        seed = at(adjoint, (*lead, *data))
        if reduction is None:
            self.spread(
                op, lead, data, values[number], Adjoint((), seed), at(op.output(number), data)
            )
            return
        share, path = share_of(op, number, seed, lead), tuple(conjuncts(reduction.where))
        self.spread(op, lead, (*data, *items), values[number], Adjoint(path, share(values)))
        self.spread(op, lead, data, reduction.init[number], Adjoint((), share(reduction.init)))

    def spread(
        self,
        op: Operation,
        lead: tuple[Loop, ...],
        loops: tuple[Loop, ...],
        value: Expr,
        seed: Adjoint,
        stored: Expr | None = None,
    ) -> None:
        """Pass the adjoint of a value, at each point of the loops, to the tensors that it reads."""
        in_bounds, reduced = False, frozenset[Var]()
        if isinstance(op, ComputeOp):
            in_bounds, reduced = op.reads_in_bounds, frozenset(x.symbol for x in op.reduce_axis)
        found, sums = list[tuple[Tensor, Expr]](), list[Tensor]()
        for read, adjoint in read_adjoints(value, stored or value, seed, self.active, op.origin):
            (tensor,) = tensors_read([read])
            if tensor in set(op.flat_in):
                continue
            name, elements = f"{tensor.name}.grad", self.elements_of(tensor)
            transposer = Transposer(name, elements, self.facts, in_bounds, reduced, sums)
            reads = Reads((*lead, *loops), (*(x.var for x in lead), *read.indices), adjoint)
            if term := transposer.total(reads):
                found.append((tensor, term))
        self.sums.update(sums)
        share = sharing_passes(sums)
        for tensor, term in found:
            self.terms[tensor].append(share(term))
            self.checked.update([] if in_bounds else [tensor])
