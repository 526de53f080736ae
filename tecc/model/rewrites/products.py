"""Recognizes a sum of products with constant weights: a convolution, or a linear layer."""

from __future__ import annotations

from typing import NamedTuple

from tecc.ir.build import constant_of
from tecc.ir.expr import TRUE, Binary, Load
from tecc.ir.operators import Array, Op
from tecc.lang.constants import value_of
from tecc.lang.tensor import ComputeOp, Operation


class Weighted(NamedTuple):
    data: Load
    weight: Load
    values: Array
    """Those of the weights."""


def weighted_sum(op: Operation) -> Weighted | None:
    if not (isinstance(op, ComputeOp) and (reduction := op.definition.reduction)):
        return None
    is_sum = reduction.combiner.op is Op.ADD and constant_of(reduction.init[0]) == 0
    match op.definition.values:
        case (Binary(Op.MUL, Load() as a, Load() as b),) if is_sum and reduction.where is TRUE:
            for data, weight in ((a, b), (b, a)):
                if (values := value_of(weight.buffer)) is not None:
                    return Weighted(data, weight, values)
    return None
