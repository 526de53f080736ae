"""Chooses the buffer that holds a stage's region."""

from __future__ import annotations

from collections.abc import Sequence

from tecc.arith.simplify import simplify
from tecc.ir.expr import ONE, Buffer, Expr, Scope, const
from tecc.schedule.stage import Stage


def region_buffer(stage: Stage, tensor: Buffer, sizes: Sequence[Expr], scope: Scope) -> Buffer:
    """A double buffer gets a first dimension of 2, and an aligned one gets strides."""
    shape = [const(2)] * (stage.double_buffered is not None) + list(sizes)
    if not stage.alignments:
        return Buffer(tensor.name, tensor.dtype, shape, scope)
    rules = [None] * (len(shape) - len(sizes)) + [stage.alignments.get(x) for x in stage.op.axis]
    strides, stride = list[Expr](), ONE
    for size, rule in zip(reversed(shape), reversed(rules), strict=True):
        if rule is not None:
            stride += (const(rule.offset) - stride) % rule.factor
        strides.insert(0, simplify(stride))
        stride = strides[0] * size
    return Buffer(tensor.name, tensor.dtype, shape, scope, strides)
