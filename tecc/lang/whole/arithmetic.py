"""The elementwise operations that have an operator, with NumPy's results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tecc.errors import ExpressionError
from tecc.ir.dtypes import FLOAT64, INT64, UINT64, DType, parse_dtype
from tecc.lang import functions as scalar
from tecc.lang.expression import Expression, convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor, converted, each
from tecc.lang.whole.operation import named, operation
from tecc.lang.whole.promotion import (
    Operand,
    number_type,
    quotient_type,
    result_type,
    type_of,
    typed,
    working_type,
)

Formula = Callable[..., Any]
TypeRule = Callable[..., DType]
Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]


def apply(name: str, formula: Formula, dtype: DType, *operands: Operand) -> Tensor:
    """Convert the operands to `dtype`, and apply a formula. A 16-bit result is rounded once."""
    working = working_type(dtype)

    def value(*items: Any) -> Expression:
        result = convert(formula(*(typed(x, dtype).cast(working) for x in items)))
        return result if result.node.dtype.is_bool else result.cast(dtype)

    return each(name, value, *operands)


def unary(name: str, formula: Formula, rule: TypeRule = result_type) -> Unary:
    def function(x: Operand, /) -> Tensor:
        return apply(name, formula, rule(x), x)

    function.__doc__ = f"`{name}` of each element."
    return named(name, function)


def binary(name: str, formula: Formula, rule: TypeRule = result_type) -> Binary:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return apply(name, formula, rule(x1, x2), x1, x2)

    function.__doc__ = f"`{name}` of each pair of elements, with broadcasting."
    return named(name, function)


def _signed_type(*operands: Operand) -> DType:
    if (dtype := result_type(*operands)).is_bool:
        raise ExpressionError("'-' is not defined on bool", "use ~ or ^, or convert with .astype")
    return dtype


def _remainder(a: Expression, b: Expression) -> Any:
    if not a.node.dtype.is_float:
        return a % b
    rest = scalar.fmod(a, b)
    moved = scalar.if_then_else((rest < 0) ^ (b < 0), rest + b, rest)
    return scalar.if_then_else(rest.equal(0), scalar.copysign(rest, b), moved)


def _floor_divide(a: Expression, b: Expression) -> Any:
    if not a.node.dtype.is_float:
        return a // b
    # `floor(a / b)` would be 10 for 1 and 0.1, although 0.1 as a float goes in only 9 times.
    rest = scalar.fmod(a, b)
    is_above = ~rest.equal(0) & ((rest < 0) ^ (b < 0))
    whole = scalar.round((a - rest) / b) - is_above.cast(a.node.dtype)
    return scalar.if_then_else(b.equal(0), a / b, scalar.copysign(whole, a / b))


def _integer_power(base: Expression, exponent: Expression) -> Expression:
    one = result = base.alike(1)
    # From 2**bits on, the powers of an even number are 0, and those of an odd one repeat.
    for bit in range(base.node.dtype.bits):
        is_set = (exponent >> base.alike(bit) & one).equal(1)
        result, base = result * scalar.if_then_else(is_set, base, one), base * base
    return result


def _power(a: Expression, b: Expression) -> Any:
    known = getattr(b, "value", None)
    if known in (1, 2, 3):
        return (a, a * a, a * a * a)[int(known) - 1]
    if a.node.dtype.is_float:
        return scalar.sqrt(a) if known == 0.5 else 1 / a if known == -1 else scalar.power(a, b)
    if known is not None and known < 0:
        raise ExpressionError("an integer has a negative power", "convert it with .astype")
    is_fraction = (b < 0) & ~abs(a).equal(1)
    return scalar.if_then_else(is_fraction, a.alike(0), _integer_power(a, b))


def _comparison(name: str, compare: Formula) -> Binary:
    def exactly(a: Any, b: Any) -> Any:
        """No type holds both int64 and uint64, so the signs are compared first."""
        a, b = convert(a), convert(b)
        if UINT64 not in (a.node.dtype, b.node.dtype):
            return compare(a.cast(INT64), b.cast(INT64))
        signs = [-(x.cast(FLOAT64) < 0).cast(INT64) for x in (a, b)]
        bits = [x.cast(UINT64) for x in (a, b)]
        return scalar.if_then_else(signs[0].equal(signs[1]), compare(*bits), compare(*signs))

    def function(x1: Operand, x2: Operand, /) -> Tensor:
        dtype = result_type(x1, x2)
        if type_of(x1).is_float or type_of(x2).is_float or _holds(dtype, x1, x2):
            return apply(name, compare, dtype, x1, x2)
        return each(name, exactly, x1, x2)

    function.__doc__ = f"`{name}` of each pair of elements, with broadcasting."
    return named(name, function)


def _holds(dtype: DType, *integers: Operand) -> bool:
    return not dtype.is_float and all(
        dtype.wrap(x) == x if isinstance(x, int) else isinstance(x, Tensor) for x in integers
    )


add = binary("add", operator.add)
subtract = binary("subtract", operator.sub, _signed_type)
multiply = binary("multiply", operator.mul)
divide = binary("divide", operator.truediv, quotient_type)
floor_divide = binary("floor_divide", _floor_divide, number_type)
remainder = binary("remainder", _remainder, number_type)
power = binary("power", _power, number_type)
negative = unary("negative", operator.neg, _signed_type)
absolute = unary("abs", abs)

invert = unary("invert", operator.invert)
bitwise_and = binary("bitwise_and", operator.and_)
bitwise_or = binary("bitwise_or", operator.or_)
bitwise_xor = binary("bitwise_xor", operator.xor)
left_shift = binary("left_shift", operator.lshift, number_type)
right_shift = binary("right_shift", operator.rshift, number_type)

equal = _comparison("equal", operator.eq)
not_equal = _comparison("not_equal", operator.ne)
less = _comparison("less", operator.lt)
less_equal = _comparison("less_equal", operator.le)
greater = _comparison("greater", operator.gt)
greater_equal = _comparison("greater_equal", operator.ge)


@operation
def astype(x: Operand, dtype: object) -> Tensor:
    """Convert each element. Floats saturate to integers, and NaN gives 0."""
    return converted(as_tensor(x), parse_dtype(dtype))
