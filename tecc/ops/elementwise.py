"""NumPy's elementwise functions, beyond those that have an operator."""

from __future__ import annotations

from typing import Any

from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import Expression, convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.arithmetic import Formula, Unary, apply, binary, unary
from tecc.lang.whole.broadcasting import as_tensor, each
from tecc.lang.whole.operation import operation
from tecc.lang.whole.promotion import Operand, float_type, number_type, result_type, typed


def math_function(name: str, formula: Formula) -> Unary:
    return unary(name, formula, float_type)


def truth(x: Any) -> Expression:
    return convert(x).astype("bool")


def _sign(x: Expression) -> Expression:
    direction = (x > 0).cast(x.node.dtype) - (x < 0).cast(x.node.dtype)
    return scalar.if_then_else(scalar.isnan(x), x, direction)


def _fmod(a: Expression, b: Expression) -> Expression:
    return scalar.fmod(a, b) if a.node.dtype.is_float else scalar.truncmod(a, b)


exp, exp2 = math_function("exp", scalar.exp), math_function("exp2", scalar.exp2)
log, log2 = math_function("log", scalar.log), math_function("log2", scalar.log2)
expm1, log1p = math_function("expm1", scalar.expm1), math_function("log1p", scalar.log1p)
log10, erf = math_function("log10", scalar.log10), math_function("erf", scalar.erf)
sqrt, rsqrt = math_function("sqrt", scalar.sqrt), math_function("rsqrt", scalar.rsqrt)
sin, arcsin = math_function("sin", scalar.sin), math_function("arcsin", scalar.asin)
cos, arccos = math_function("cos", scalar.cos), math_function("arccos", scalar.acos)
tan, arctan = math_function("tan", scalar.tan), math_function("arctan", scalar.atan)
sinh, arcsinh = math_function("sinh", scalar.sinh), math_function("arcsinh", scalar.asinh)
cosh, arccosh = math_function("cosh", scalar.cosh), math_function("arccosh", scalar.acosh)
tanh, arctanh = math_function("tanh", scalar.tanh), math_function("arctanh", scalar.atanh)
arctan2, hypot = (
    binary("arctan2", scalar.atan2, float_type),
    binary("hypot", scalar.hypot, float_type),
)
copysign = binary("copysign", scalar.copysign, float_type)

floor, ceil = unary("floor", scalar.floor), unary("ceil", scalar.ceil)
trunc, round = unary("trunc", scalar.trunc), unary("round", scalar.round)
sign, square = unary("sign", _sign, number_type), unary("square", lambda x: x * x, number_type)
reciprocal = unary("reciprocal", lambda x: scalar.div(x.alike(1), x), number_type)
maximum, minimum = binary("maximum", reducers.max), binary("minimum", reducers.min)
fmod = binary("fmod", _fmod, number_type)

isnan, isinf = unary("isnan", scalar.isnan), unary("isinf", scalar.isinf)
isfinite = unary("isfinite", scalar.isfinite)
logical_not = unary("logical_not", lambda x: ~truth(x))
logical_and = binary("logical_and", lambda a, b: truth(a) & truth(b))
logical_or = binary("logical_or", lambda a, b: truth(a) | truth(b))
logical_xor = binary("logical_xor", lambda a, b: truth(a) ^ truth(b))


@operation
def where(condition: Operand, x: Operand, y: Operand, /) -> Tensor:
    """`x` where the condition is not zero, and `y` elsewhere."""
    dtype = result_type(x, y)

    def choose(c: Any, a: Any, b: Any) -> Expression:
        return scalar.if_then_else(truth(c), typed(a, dtype), typed(b, dtype))

    return each("where", choose, as_tensor(condition), x, y)


@operation
def clip(a: Operand, min: Operand = None, max: Operand = None) -> Tensor:
    """Limit each element to a range. Either end may be None, and `max` wins if they cross."""
    dtype = result_type(a, *(end for end in (min, max) if end is not None))
    if dtype.is_integer:
        # NumPy lets a Python integer lie beyond the type, on the side where it limits nothing.
        min = None if isinstance(min, int) and min < dtype.limits[0] else min
        max = None if isinstance(max, int) and max > dtype.limits[1] else max
    ends = [(x, f) for x, f in ((min, reducers.max), (max, reducers.min)) if x is not None]

    def limited(x: Expression, *limits: Expression) -> Expression:
        for limit, (_, function) in zip(limits, ends, strict=True):
            x = function(x, limit)
        return x

    return apply("clip", limited, dtype, a, *(end for end, _ in ends))
