"""`scan`: a recurrence along dimension 0."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError, Origin, here
from tecc.ir.build import all_of, less
from tecc.ir.expr import Expr, Load
from tecc.ir.printer import show, show_shape
from tecc.lang.axis import Axis
from tecc.lang.bounds import domains, holds_throughout
from tecc.lang.declare import compute
from tecc.lang.functions import checked_name
from tecc.lang.laziness import item_reads, setup_reads
from tecc.lang.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, producers_first


class ScanOp(Operation):
    """Each output starts as its `init`. Each later row is that row of its `update`."""

    init: tuple[Tensor, ...]
    update: tuple[Tensor, ...]
    state_placeholder: tuple[Tensor, ...]
    """What the step reads to get the earlier rows of each output."""
    step: list[ComputeOp]
    """The computes that run once for each row, producers first."""

    @property
    def first_row(self) -> Expr:
        return self.init[0].buffer.shape[0]

    @cached_property
    def scan_axis(self) -> Axis:
        """The rows that `update` gives."""
        steps = simplify(self.output(0).buffer.shape[0] - self.first_row)
        return Axis(f"{self.name}.idx", steps, self.first_row)

    @property
    def input_tensors(self) -> list[Tensor]:
        return [*self.init, *self.update]


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """Declare a tensor whose first rows are `init`, and whose row `t` after those is `update[t]`.

    `update` reads earlier rows through `state_placeholder`. Lists give several states, and a list
    of results. `inputs` is not needed: the tensors outside the step are found without it.
    """
    origin = here(f"stage '{checked_name(name)}'")
    inits, updates, states = (
        list(x) if isinstance(x, list | tuple) else [x] for x in (init, update, state_placeholder)
    )
    _check_shapes(inits, updates, states, origin)
    op = ScanOp(name, origin, tag, attrs)
    op.declare([state.buffer.dtype for state in states], [state.shape for state in states])
    op.update, op.state_placeholder = tuple(updates), tuple(states)
    rows = states[0].buffer.shape[0]
    # An earlier scan has a step of its own.
    needed = producers_first(
        (x.op for x in updates), lambda x: () if isinstance(x, ScanOp) else x.input_tensors
    )
    members = {x.op for x in updates} | {x for x in needed if _looks_back(x, rows)}
    step = step_of(producers_first(x.op for x in updates), op, members)
    if step_of(producers_first(x.op for x in inits), op, members):
        raise ExpressionError("init depends on the state", "read it only in update", origin)
    # An init is computed straight into its result, so it has to be a compute of its own.
    op.init = tuple(
        x if isinstance(x.op, ComputeOp) and inits.count(x) == 1 else _copy(x) for x in inits
    )
    op.step = [_checked_step(member, op, step) for member in step]
    return list(op.outputs) if len(states) > 1 else op.output(0)


def step_of(
    ops: Sequence[Operation], scan: ScanOp, members: Collection[Operation]
) -> dict[Operation, None]:
    """Pick, from operations with producers first, `members` and all that depend on the step."""
    varying = set(scan.state_placeholder)
    step: dict[Operation, None] = {}
    for op in ops:
        if op in members or not varying.isdisjoint(op.input_tensors):
            step[op] = None
            varying.update(op.outputs)
    return step


def _looks_back(op: Operation, rows: Expr) -> bool:
    """Whether row `t` always reads one like `X[t - 1]`, so that the compute has no row 0."""
    if not (isinstance(op, ComputeOp) and op.output(0).buffer.shape[:1] == (rows,)):
        return False
    time = Poly.of(op.axis[0].symbol)
    reads = [x for x, path in item_reads(op.definition).items() if isinstance(x, Load) and not path]
    return any(((Poly.of(i) - time).constant or 0) < 0 for read in reads for i in read.indices)


def _copy(tensor: Tensor) -> Tensor:
    result: Tensor = compute(tensor.shape, lambda *i: tensor(*i), f"{tensor.name}.init")
    return result


def _check_shapes(inits: list[Any], updates: list[Any], states: list[Any], origin: Origin) -> None:
    everything = [*inits, *updates, *states]
    if not (states and len(inits) == len(updates) == len(states)) or not all(
        isinstance(tensor, Tensor) and tensor.ndim for tensor in everything
    ):
        remedy = "give one init, one update and one placeholder for each state, all with rows"
        raise ExpressionError("the arguments do not describe a scan", remedy, origin)
    if len({*updates, *states}) < 2 * len(states) or not all(
        isinstance(state.op, PlaceholderOp) for state in states
    ):
        remedy = "give each state a tecc.placeholder and an update of its own"
        raise ExpressionError("the states and the updates are not all distinct", remedy, origin)
    rows, first_row = states[0].buffer.shape[0], inits[0].buffer.shape[0]
    for first, later, state in zip(inits, updates, states, strict=True):
        rest = state.buffer.shape[1:]
        for tensor, shape in (
            (state, (rows, *rest)),
            (later, (rows, *rest)),
            (first, (first_row, *rest)),
        ):
            if tensor.buffer.shape != shape or tensor.dtype != state.dtype:
                problem = f"{tensor!r} does not fit the state '{state.name}'"
                raise ExpressionError(problem, f"make it {state.dtype} {show_shape(shape)}", origin)


def _checked_step(op: Operation, scan: ScanOp, step: Collection[Operation]) -> ComputeOp:
    """Make sure that row `t` of a compute needs only what is known by step `t`."""
    rows = scan.output(0).buffer.shape[0]
    if not (isinstance(op, ComputeOp) and op.output(0).buffer.shape[:1] == (rows,)):
        remedy = f"make it a tecc.compute whose first dimension is the time, {show(rows)}"
        raise ExpressionError("it depends on the state of a scan", remedy, op.origin)
    time = op.axis[0].symbol
    states = {state.buffer for state in scan.state_placeholder}
    members = {tensor.buffer for member in step for tensor in member.outputs}
    reads = setup_reads(op.definition), item_reads(op.definition)
    for domain, paths in zip(domains(op, op.definition, scan.first_row), reads, strict=True):
        for node, path in paths.items():
            if not isinstance(node, Load):
                continue
            if node.buffer in members and Poly.of(node.indices[0]) != Poly.of(time):
                remedy = f"read it at row '{time.name}', or make it a state of the scan"
                raise ExpressionError(f"{show(node)} is not from this step", remedy, op.origin)
            if node.buffer in states and not holds_throughout(
                less(node.indices[0], time), all_of(path), domain
            ):
                remedy = f"read the state at rows before '{time.name}'"
                raise ExpressionError(f"{show(node)} may not be computed yet", remedy, op.origin)
    return op
