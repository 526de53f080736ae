"""The types of results, by NumPy 2's rules. Python numbers and symbolic sizes are weak."""

from __future__ import annotations

from functools import reduce
from typing import Any, Final, TypeAlias

import numpy as np

from tecc.errors import ExpressionError
from tecc.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    DType,
    parse_dtype,
)
from tecc.lang.expression import Expression, Symbolic, convert
from tecc.lang.functions import const
from tecc.lang.tensor import Tensor

Operand: TypeAlias = Any
"""A tensor, a number or a scalar expression."""

_WEAK: Final = {bool: BOOL, int: INT64, float: FLOAT64}


def _weak_type(x: Operand) -> DType | None:
    if isinstance(x, Expression):
        return INT64 if x.is_pure and x.node.dtype is INT32 else None
    return _WEAK.get(type(x))


def type_of(x: Operand) -> DType:
    if isinstance(x, Tensor):
        return x.buffer.dtype
    if not isinstance(x, Symbolic | int | float | np.generic):
        raise ExpressionError(
            f"expected a tensor or a number, but got {type(x).__name__}",
            "declare an input with tecc.placeholder, and pass its array to the built function",
        )
    return _weak_type(x) or convert(x).node.dtype


def promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if BFLOAT16 not in (a, b):
        return parse_dtype(np.promote_types(a.numpy, b.numpy))
    other = b if a is BFLOAT16 else a
    return BFLOAT16 if other.bits == 8 else promote(FLOAT32, other)


def result_type(*operands: Operand) -> DType:
    # Floats go first: int8 and uint8 each fit in a float16, but their own common type does not.
    strong = [type_of(x) for x in operands if not _weak_type(x)]
    dtype = reduce(promote, sorted(strong, key=lambda x: not x.is_float), BOOL)
    for weak in filter(None, map(_weak_type, operands)):
        if dtype.is_bool or (weak.is_float and not dtype.is_float):
            dtype = weak
    return dtype


def float_type(*operands: Operand) -> DType:
    """The type of a math function: the narrowest float that holds the operands."""
    dtype = result_type(*operands)
    return dtype if dtype.is_float else promote(FLOAT16, dtype)


def quotient_type(*operands: Operand) -> DType:
    dtype = result_type(*operands)
    return dtype if dtype.is_float else FLOAT64


def number_type(*operands: Operand) -> DType:
    dtype = result_type(*operands)
    return INT8 if dtype.is_bool else dtype


def working_type(dtype: DType) -> DType:
    """The type for sums and long formulas, which 16 bits would round too coarsely."""
    return FLOAT32 if dtype.is_small_float else dtype


def typed(x: Any, dtype: DType) -> Expression:
    """Convert a scalar. A Python integer has to fit."""
    if type(x) not in _WEAK:
        return convert(x).cast(dtype)
    return const(x, dtype.numpy) if type(x) is int else convert(x).cast(dtype)
