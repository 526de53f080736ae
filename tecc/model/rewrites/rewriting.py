"""Applies a rule to each compute of a graph, and rebuilds what reads the ones that change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tecc.arith.simplify import simplify
from tecc.ir.expr import ZERO, Buffer
from tecc.ir.walk import load_rewriter, map_accesses
from tecc.lang.axis import Axis
from tecc.lang.expression import from_index
from tecc.lang.extern import ExternOp
from tecc.lang.scan import ScanOp
from tecc.lang.tensor import Body, ComputeOp, Operation, Tensor, producers_first

Readers = Mapping[Tensor, int]
"""How many operations read each tensor. Being an output counts as one."""
Rule = Callable[[ComputeOp, Readers], Sequence[Tensor] | None]
"""Takes a compute whose inputs are already rewritten, and may return tensors to stand for its."""


def rewritten(outputs: Sequence[Tensor], rule: Rule) -> list[Tensor]:
    ops = producers_first(tensor.op for tensor in outputs)
    readers = Counter([*outputs, *(tensor for op in ops for tensor in op.input_tensors)])
    scans = [op for op in ops if isinstance(op, ScanOp)]
    scan_parts = {op for scan in scans for op in (*scan.step, *(x.op for x in scan.init))}
    new: dict[Tensor, Tensor] = {}
    for old in ops:
        op = _reading(old, new) if any(tensor in new for tensor in old.input_tensors) else old
        is_free = isinstance(op, ComputeOp) and old not in scan_parts
        results = rule(op, readers) if isinstance(op, ComputeOp) and is_free else None
        for before, after in zip(old.outputs, results or op.outputs, strict=True):
            if after is not before:
                new[before], readers[after] = after, readers[before]
    return [new.get(tensor, tensor) for tensor in outputs]


def substituted(outputs: Sequence[Tensor], others: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Rebuild a graph so that it reads other tensors in the place of some."""
    new = dict(others)
    ops = producers_first(
        (x.op for x in outputs), lambda op: [x for x in op.input_tensors if x not in others]
    )
    for op in ops:
        if any(tensor in new for tensor in op.input_tensors):
            for before, after in zip(op.outputs, _reading(op, new).outputs, strict=True):
                new.setdefault(before, after)
    return [new.get(tensor, tensor) for tensor in outputs]


def redefined(op: ComputeOp, body: Body, axes: Sequence[Axis] | None = None) -> ComputeOp:
    """Return a compute like `op`, with another body or with its axes in another order."""
    result = ComputeOp(op.name, op.origin, op.axis if axes is None else axes, body)
    shape = [from_index(axis.extent or ZERO) for axis in result.axis]
    result.declare([value.dtype for value in body.values], [shape] * len(body.values))
    result.requirements, result.reads_in_bounds = op.requirements, op.reads_in_bounds
    return result


def plain_subscripts(op: ComputeOp, readers: Readers) -> Sequence[Tensor] | None:
    """A rule that goes first, so that the others see `i` where an operator wrote `i * 1 + 0`."""
    plain = load_rewriter(lambda x: x.moved(x.buffer, tuple(map(simplify, x.indices))))
    body = op.definition.map(plain)
    return None if body.exprs() == op.definition.exprs() else redefined(op, body).outputs


def _reading(op: Operation, new: Mapping[Tensor, Tensor]) -> Operation:
    buffers: dict[Buffer, Buffer] = {x.buffer: new[x].buffer for x in op.input_tensors if x in new}
    if isinstance(op, ComputeOp):
        move = load_rewriter(lambda x: x.moved(buffers.get(x.buffer, x.buffer), x.indices))
        return redefined(op, op.definition.map(move))

    def moved(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(new.get(tensor, tensor) for tensor in tensors)

    copy = type(op)(op.name, op.origin)
    copy.declare([x.buffer.dtype for x in op.outputs], [x.shape for x in op.outputs])
    copy.requirements = op.requirements
    if isinstance(op, ExternOp) and isinstance(copy, ExternOp):
        buffers |= {a.buffer: b.buffer for a, b in zip(op.outputs, copy.outputs, strict=True)}
        copy.inputs, copy.is_update = moved(op.inputs), op.is_update
        copy.stmt = map_accesses(op.stmt, lambda x, indices: (buffers.get(x, x), indices))
    else:
        assert isinstance(op, ScanOp) and isinstance(copy, ScanOp)
        copy.init, copy.update = moved(op.init), moved(op.update)
        copy.state_placeholder = op.state_placeholder
        copy.step = [moved(member.outputs)[0].op for member in op.step]
    return copy
