"""The gradient of a scan: another scan, which runs from the last row to the first."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError
from tecc.ir.build import at_least, cast, load, select
from tecc.ir.expr import ZERO, Buffer, Expr, Load, const
from tecc.ir.printer import show
from tecc.ir.walk import load_rewriter, substituter
from tecc.lang.axis import Axis
from tecc.lang.declare import placeholder
from tecc.lang.expression import from_index
from tecc.lang.gradient.derivatives import widened
from tecc.lang.gradient.stages import at, constant_pullback, loops_over, tabulated
from tecc.lang.scan import ScanOp, scan
from tecc.lang.tensor import Body, ComputeOp, Tensor, producers_first, tensors_read
from tecc.lang.whole.promotion import working_type

Pairs = list[tuple[Tensor, Tensor]]


class _Lag(NamedTuple):
    """A read of the state with this number, so many rows back."""

    state: int
    rows: int


def scan_pullback(
    op: ScanOp,
    heads: Sequence[Tensor | None],
    lead: tuple[Expr, ...],
    active: Container[Buffer],
    pulled_back: Callable[[Pairs, list[Tensor]], list[Tensor]],
) -> Pairs:
    """Return the adjoints of the initial rows, and of what the step reads from outside."""
    steps, time = _Steps(op), len(lead)
    states = [n for n, x in enumerate(op.outputs) if x.buffer.dtype.is_float]
    lags = [lag for lag in steps.lagged if lag.state in states]
    margin = const(max((lag.rows for lag in lags), default=0))
    last = steps.count + margin - 1

    def adjoint(state: int, first: Expr, rows: Expr, owed: Sequence[Tensor]) -> Tensor:
        """Some rows of a state's adjoint: its head, and what the later steps owe it."""
        output, head = op.output(state), heads[state]
        loops = loops_over((*lead, rows, *output.buffer.shape[1:]))
        others: list[Expr] = [loop.var for loop in loops]
        row = others.pop(time) + first
        terms = [] if head is None else [load(head.buffer, *others[:time], row, *others[time:])]
        dtype = working_type(output.buffer.dtype)
        for lag, debts in zip(lags, owed, strict=True):
            if lag.state == state:
                step = row + lag.rows - op.first_row
                debt = load(debts.buffer, simplify(last - step), *others)
                terms.append(debt if first is op.first_row else select(at_least(step, 0), debt, 0))
        total = reduce(add, [cast(x, dtype) for x in terms] or [const(0, dtype)])
        return tabulated(f"{output.name}.grad", loops, total)

    def seeds(owed: Sequence[Tensor]) -> Pairs:
        return [(steps.updates[n], adjoint(n, op.first_row, steps.count, owed)) for n in states]

    # The new scan holds what each step owes the rows that it read, after a margin of zeros.
    owed, zeros = [], []
    for lag in lags:
        x = op.output(lag.state).buffer
        dtype, rest = working_type(x.dtype), (*lead, *x.shape[1:])
        owed.append(placeholder([*map(from_index, (last + 1, *rest))], str(dtype), x.name))
        zeros.append(tabulated(f"{x.name}.zeros", loops_over((margin, *rest)), const(0, dtype)))
    if lags:
        debts = pulled_back(seeds(owed), [steps.lagged[lag] for lag in lags])
        found = scan(zeros, _backward(debts, owed, time), owed, name=f"{op.name}.grad")
        owed = found if isinstance(found, list) else [found]
    outside = [x for x in steps.outside if x.buffer in active]
    adjoints = pulled_back(seeds(owed), [steps.outside[x] for x in outside]) if outside else []
    firsts = [(op.init[n], adjoint(n, ZERO, op.first_row, owed)) for n in states]
    return [*zip(outside, adjoints, strict=True), *firsts]


class _Steps:
    """The step as plain computes over all times at once, which read the scan's results.

    Their reads go through copies, at which a gradient can stop.
    """

    def __init__(self, op: ScanOp) -> None:
        self.op = op
        self.count = simplify(op.output(0).buffer.shape[0] - op.first_row)
        self.lagged: dict[_Lag, Tensor] = {}
        self.outside: dict[Tensor, Tensor] = {}
        self._members: dict[Tensor, Tensor] = {}
        for member in op.step:
            step = Axis("step", self.count)
            later = substituter({member.axis[0].symbol: step.symbol + op.first_row})
            read = load_rewriter(partial(self._read, member, step.symbol))
            copy = _like(member, [step, *member.axis[1:]], member.definition.map(read).map(later))
            self._members.update(zip(member.outputs, copy.outputs, strict=True))
        self.updates = [self._members[x] for x in op.update]

    def _read(self, member: ComputeOp, step: Expr, read: Load) -> Expr:
        (tensor,), states = tensors_read([read]), self.op.state_placeholder
        if tensor in self._members:
            return read.moved(self._members[tensor].buffer, (step, *read.indices[1:]))
        if tensor not in set(states):
            if tensor not in self.outside:
                loops = loops_over(tensor.buffer.shape)
                self.outside[tensor] = tabulated(tensor.name, loops, widened(at(tensor, loops)))
            return cast(read.moved(self.outside[tensor].buffer, read.indices), read.dtype)
        rows = Poly.of(member.axis[0].symbol - read.indices[0]).constant
        if rows is None:
            problem = f"cannot differentiate {show(read)}, which is not a fixed number of rows back"
            raise ExpressionError(problem, "carry what it needs in another state", member.origin)
        lag = _Lag([x is tensor for x in states].index(True), rows)
        if lag not in self.lagged:
            loops = loops_over((self.count, *tensor.buffer.shape[1:]))
            row = simplify(loops[0].var + self.op.first_row - rows)
            value = load(self.op.output(lag.state).buffer, row, *(x.var for x in loops[1:]))
            self.lagged[lag] = tabulated(
                tensor.name, loops, select(at_least(row, 0), widened(value), 0)
            )
        return cast(read.moved(self.lagged[lag].buffer, (step, *read.indices[1:])), read.dtype)


def _backward(debts: list[Tensor], owed: list[Tensor], time: int) -> list[Tensor]:
    """Make a scan's step of what depends on `owed`: the time comes first, and runs backward."""
    rows, new = owed[0].buffer.shape[0], dict[Buffer, Tensor]()
    states = {x.buffer for x in owed}
    for op in producers_first(x.op for x in debts):
        is_varying = any(x.buffer in new or x.buffer in states for x in op.input_tensors)
        if not is_varying and set(debts).isdisjoint(op.outputs):
            continue
        if not isinstance(op, ComputeOp):
            problem = "cannot differentiate a scan whose step indexes its state by data"
            raise ExpressionError(problem, "pick the element by a sum with a condition", op.origin)
        row = Axis("t", rows)

        def moved(read: Load, row: Expr = row.symbol) -> Expr:
            if read.buffer not in new:
                return read.moved(read.buffer, tuple(map(simplify, read.indices)))
            others = (*read.indices[:time], *read.indices[time + 1 :])
            return read.moved(new[read.buffer].buffer, (row, *others))

        body = op.definition.map(substituter({op.axis[time].symbol: rows - 1 - row.symbol}))
        copy = _like(
            op, [row, *op.axis[:time], *op.axis[time + 1 :]], body.map(load_rewriter(moved))
        )
        new.update(zip((x.buffer for x in op.outputs), copy.outputs, strict=True))
    return [new[x.buffer] for x in debts]


def _like(op: ComputeOp, axes: Sequence[Axis], body: Body) -> ComputeOp:
    result = ComputeOp(op.name, op.origin, axes, body)
    shape = [from_index(axis.extent or ZERO) for axis in axes]
    result.declare([value.dtype for value in body.values], [shape] * len(body.values))
    result.requirements, result.reads_in_bounds = op.requirements, op.reads_in_bounds
    if op.pullback is constant_pullback:
        result.pullback = constant_pullback
    return result
