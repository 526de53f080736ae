"""Tensors whose values are known when a model is compiled, such as its weights."""

from __future__ import annotations

import numpy as np

from tecc.errors import here
from tecc.ir.dtypes import parse_dtype
from tecc.ir.expr import Buffer
from tecc.ir.operators import Array
from tecc.lang.declare import checked_shape
from tecc.lang.functions import checked_name
from tecc.lang.tensor import PlaceholderOp, Tensor, TensorBuffer


class ConstantOp(PlaceholderOp):
    """An input that the compiled program carries with it."""

    value: Array


def constant(value: Array, name: str = "constant") -> Tensor:
    """The array is not copied, so it must not change afterwards."""
    op = ConstantOp(name, here(f"tensor '{checked_name(name)}'"))
    op.value = np.asarray(value)
    op.declare([parse_dtype(op.value.dtype)], [checked_shape(op.value.shape, op.origin)])
    return op.output(0)


def value_of(buffer: Buffer) -> Array | None:
    op = buffer.tensor.op if isinstance(buffer, TensorBuffer) else None
    return op.value if isinstance(op, ConstantOp) else None
