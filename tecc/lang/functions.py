"""Scalar constants, variables, logic and math."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable

import numpy as np

from tecc.errors import ExpressionError
from tecc.ir import build
from tecc.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INDEX,
    INT32,
    INT64,
    DType,
    parse_dtype,
)
from tecc.ir.expr import FALSE, TRUE, Reinterpret, Var
from tecc.ir.operators import Op
from tecc.lang.expression import (
    Expression,
    Value,
    as_condition,
    choose,
    common_type,
    constant,
    convert,
    operate,
)


class Variable(Expression):
    """A symbolic size, or a scalar argument."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name = name
        is_size = dtype in (INT32, INT64)
        self.symbol = Var(name, INDEX if is_size else dtype)
        exact = self.symbol if is_size else None
        super().__init__(build.cast(self.symbol, dtype), exact, is_pure=is_size)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise ExpressionError(f"the name {name!r} is not a string", 'pass it as name="A"')
    return name


def var(name: str = "tindex", dtype: object = "int32") -> Variable:
    """Declare a symbolic scalar. Two variables are distinct even if they share a name."""
    return Variable(checked_name(name), parse_dtype(dtype))


def const(value: bool | int | float | np.generic, dtype: object = None) -> Expression:
    """Make a constant. Without `dtype`, an int is int32 (or int64) and a float is float32."""
    if not isinstance(value, int | float | np.generic):
        raise ExpressionError(f"{value!r} is not a number", "convert an expression with .astype")
    if dtype is None:
        return convert(value)
    wanted = parse_dtype(dtype)
    number = value.item() if isinstance(value, np.generic) else value
    low, high = wanted.limits
    if wanted.is_integer and not (isinstance(number, int | float) and low <= number <= high):
        raise ExpressionError(f"{value} does not fit in {wanted}", f"use {low} to {high}")
    return constant(number, wanted)


def min_value(dtype: object) -> Expression:
    """The lowest finite value of a type."""
    return _limit(parse_dtype(dtype), highest=False)


def max_value(dtype: object) -> Expression:
    """The highest finite value of a type."""
    return _limit(parse_dtype(dtype), highest=True)


def _limit(dtype: DType, highest: bool) -> Expression:
    if not dtype.is_float:
        return constant(dtype.limits[highest], dtype)
    return constant(dtype.largest if highest else -dtype.largest, dtype)


def if_then_else(cond: Value, t: Value, f: Value) -> Expression:
    """Choose a value. Only the chosen side is read, so this can guard an index."""
    return choose(as_condition(cond), convert(t), convert(f))


def all(*conds: Value) -> Expression:
    """Whether every condition holds. Like `and`, it stops reading at the first false one."""
    result = TRUE
    for cond in map(as_condition, conds):
        result = build.select(result, cond, FALSE) if cond.reads else build.both(result, cond)
    return Expression(result)


def any(*conds: Value) -> Expression:
    """Whether some condition holds. Like `or`, it stops reading at the first true one."""
    result = FALSE
    for cond in map(as_condition, conds):
        result = build.select(result, TRUE, cond) if cond.reads else build.either(result, cond)
    return Expression(result)


def reinterpret(dtype: object, value: Value) -> Expression:
    """Read the bits of `value` as another type of the same width."""
    wanted, x = parse_dtype(dtype), convert(value).node
    if wanted is x.dtype:
        return Expression(x)
    if wanted.bits != x.dtype.bits or wanted.is_bool or x.dtype.is_bool:
        raise ExpressionError(
            f"cannot reinterpret {x.dtype} as {wanted}",
            "use two numeric types of the same width, or convert the value with .astype",
        )
    return Expression(build.fold(Reinterpret(x, wanted)))


def _operator(op: Op, doc: str) -> Callable[[Value, Value], Expression]:
    def function(a: Value, b: Value) -> Expression:
        return operate(op, a, b)

    function.__doc__ = doc
    return function


floordiv = _operator(Op.FLOORDIV, "`a // b`: the integer quotient, rounded down.")
floormod = _operator(Op.FLOORMOD, "`a % b`: the remainder, with the sign of `b`.")
truncdiv = _operator(Op.TRUNCDIV, "The integer quotient, rounded toward zero.")
truncmod = _operator(Op.TRUNCMOD, "The remainder, with the sign of `a`.")


def div(a: Value, b: Value) -> Expression:
    """Divide as C does: floats exactly, integers toward zero."""
    dtype = common_type(convert(a).node.dtype, convert(b).node.dtype)
    return operate(Op.DIV if dtype.is_float else Op.TRUNCDIV, a, b)


def _call(name: str, *args: Value) -> Expression:
    values = [convert(arg) for arg in args]
    dtype = common_type(values[0].node.dtype, values[-1].node.dtype)
    if not dtype.is_float:
        raise ExpressionError(f"{name} needs a float, not {dtype}", 'use .astype("float32") first')
    return Expression(build.fold(build.call(name, *(x.promoted(dtype) for x in values))))


def _unary(name: str) -> Callable[[Value], Expression]:
    def function(x: Value) -> Expression:
        return _call(name, x)

    function.__name__, function.__doc__ = name, f"`{name}(x)` of a float, in the same type."
    return function


def _binary(name: str) -> Callable[[Value, Value], Expression]:
    def function(x: Value, y: Value) -> Expression:
        return _call(name, x, y)

    function.__name__, function.__doc__ = name, f"C's `{name}(x, y)`, in the operands' common type."
    return function


def _rounding(name: str, doc: str) -> Callable[[Value], Expression]:
    def function(x: Value) -> Expression:
        value = convert(x)
        return _call(name, value) if value.node.dtype.is_float else value

    function.__name__, function.__doc__ = name, doc
    return function


exp, exp2, exp10, expm1 = map(_unary, ("exp", "exp2", "exp10", "expm1"))
log, log2, log10, log1p = map(_unary, ("log", "log2", "log10", "log1p"))
sqrt, sigmoid, erf = map(_unary, ("sqrt", "sigmoid", "erf"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_unary, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
power, fmod, atan2, hypot = map(_binary, ("pow", "fmod", "atan2", "hypot"))
copysign = _binary("copysign")
floor = _rounding("floor", "Round down.")
ceil = _rounding("ceil", "Round up.")
trunc = _rounding("trunc", "Round toward zero.")
round = _rounding("round", "Round to the nearest integer, with ties to even.")


def abs(x: Value) -> Expression:
    """The magnitude. As in NumPy, the lowest signed integer gives itself."""
    return builtins.abs(convert(x))


def rsqrt(x: Value) -> Expression:
    """`1 / sqrt(x)`."""
    return operate(Op.DIV, 1, sqrt(x))


def nextafter(x: Value, y: Value) -> Expression:
    """The float next to `x` in the direction of `y`."""
    result = _call("nextafter", x, y)
    if result.node.dtype.is_small_float:
        raise ExpressionError(f"nextafter is not defined on {result.dtype}", "use float32")
    return result


def ldexp(x: Value, n: Value) -> Expression:
    """`x * 2 ** n` for an integer `n`."""
    value, limit = convert(x), 2100
    dtype = value.node.dtype if value.node.dtype.is_float else FLOAT32
    count = convert(n).cast(FLOAT64)
    count = operate(Op.MIN, operate(Op.MAX, count, -limit), limit).cast(INT64)
    # Three exact powers of two reach any result. The largest comes last, to round only once.
    last = operate(Op.MIN, operate(Op.MAX, count, -1022), 1023)
    first = operate(Op.TRUNCDIV, count - last, 2)
    result = value.cast(FLOAT64)
    for step in (first, count - last - first, last):
        result = result * reinterpret("float64", (step + 1023) << 52)
    return result.cast(dtype)


def isnan(x: Value) -> Expression:
    """Whether `x` is NaN."""
    return Expression(operate(Op.NE, x, x).node)


def isinf(x: Value) -> Expression:
    """Whether `x` is an infinity."""
    return abs(x).equal(math.inf)


def isfinite(x: Value) -> Expression:
    """Whether `x` is neither NaN nor an infinity."""
    return operate(Op.LT, abs(x), math.inf)


def _count_bits(name: str, x: Value) -> Expression:
    node = convert(x).node
    if not node.dtype.is_integer:
        raise ExpressionError(f"{name} needs an integer, not {node.dtype}", "use tecc.reinterpret")
    return Expression(build.fold(build.call(name, node)))


def popcount(x: Value) -> Expression:
    """The number of bits that are set."""
    return _count_bits("popcount", x)


def clz(x: Value) -> Expression:
    """The number of zero bits above the highest set one."""
    return _count_bits("clz", x)
