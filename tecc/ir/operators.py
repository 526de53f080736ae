"""The operators and math functions, and their meaning in NumPy.

This is the one definition of arithmetic. Constant folding and `tecc.evaluate` call it, and the
tests hold the back ends and the stack VM to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Any, Final

import numpy as np

from tecc.ir.dtypes import BFLOAT16, DType

Array = Any
"""A NumPy array or scalar."""


class Op(StrEnum):
    """An operator on two values of one type. None of them traps."""

    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"
    FLOORDIV = "//"
    FLOORMOD = "%"
    TRUNCDIV = "truncdiv"
    TRUNCMOD = "truncmod"
    MIN = "min"
    MAX = "max"
    AND = "&"
    OR = "|"
    XOR = "^"
    SHL = "<<"
    SHR = ">>"
    LT = "<"
    LE = "<="
    EQ = "=="
    NE = "!="
    # The machine's own division, which lowering uses where it has shown that it cannot trap.
    # On indices, both operands are also known not to be negative.
    QUOT = "quot"
    REM = "rem"


COMPARISONS: Final = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE})


def _truncdiv(a: Array, b: Array) -> Array:
    return np.floor_divide(a - np.fmod(a, b), b)


_BINARY: Final[dict[Op, Callable[[Array, Array], Array]]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.FLOORDIV: np.floor_divide,
    Op.FLOORMOD: np.mod,
    Op.TRUNCDIV: _truncdiv,
    Op.TRUNCMOD: np.fmod,
    Op.QUOT: _truncdiv,
    Op.REM: np.fmod,
    # Spelled out, because NumPy's choice between 0.0 and -0.0 depends on the CPU.
    Op.MIN: lambda a, b: np.where((b < a) | (b != b), b, a),
    Op.MAX: lambda a, b: np.where((b > a) | (b != b), b, a),
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
}


def _unsigned(x: Array) -> Array:
    return x.view(f"uint{x.itemsize * 8}")


def _leading_zeros(x: Array) -> Array:
    smeared = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> shift)
    return np.bitwise_count(~smeared)


EXACT_FUNCTIONS: Final[dict[str, Callable[..., Array]]] = {
    "neg": np.negative,
    "not": np.invert,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": np.sqrt,
    "copysign": np.copysign,
    "fmod": np.fmod,
    "nextafter": np.nextafter,
    "popcount": lambda x: np.bitwise_count(_unsigned(x)),
    "clz": _leading_zeros,
}
"""Functions with one right answer, which may therefore be folded."""

ROUNDED_FUNCTIONS: Final[dict[str, Callable[..., Array]]] = {
    "fma": lambda a, b, c: a * b + c,
    "exp": np.exp,
    "exp2": np.exp2,
    "exp10": lambda x: np.power(10.0, x),
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "hypot": np.hypot,
    "pow": np.power,
}
"""Functions whose last bits depend on the target. Folding one would let a schedule change them."""


def apply_operator(op: Op, a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        return _BINARY[op](a, b)


def apply_function(name: str, args: list[Array], dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        if name in EXACT_FUNCTIONS:
            result = EXACT_FUNCTIONS[name](*args)
        else:
            result = ROUNDED_FUNCTIONS[name](*(arg.astype(np.float64) for arg in args))
        return np.asarray(result).astype(dtype.numpy)


def apply_cast(value: Array, source: DType, dtype: DType) -> Array:
    """Convert as C does, except that floats saturate to integers and NaN gives 0."""
    with np.errstate(all="ignore"):
        if source.is_small_float or dtype is BFLOAT16:
            value = value.astype(np.float32)
        if not (source.is_float and dtype.is_integer):
            return value.astype(dtype.numpy)
        low, high = dtype.limits
        wide = value.astype(np.float64)
        inside = np.where((wide > low) & (wide < float(high + 1)), wide, 0).astype(dtype.numpy)
        lowest, highest = dtype.numpy.type(low), dtype.numpy.type(high)
        return np.where(wide <= low, lowest, np.where(wide >= float(high + 1), highest, inside))
