"""PyTorch's activation functions. Each is one stage, and rounds a 16-bit result once."""

from __future__ import annotations

import math
from typing import Any

from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import Expression
from tecc.lang.tensor import Tensor
from tecc.lang.whole.arithmetic import apply, unary
from tecc.lang.whole.operation import operation, require
from tecc.lang.whole.promotion import Operand, float_type
from tecc.ops.elementwise import math_function


def _softplus(x: Expression) -> Any:
    """`log(1 + exp(x))`, which as written would overflow.

    With `max` and `abs`, two corners would have to cancel at 0, and the gradient would be wrong.
    """
    rest = scalar.log1p(scalar.exp(scalar.if_then_else(x > 0, -x, x)))
    return scalar.if_then_else(x > 0, x, 0) + rest


def _hardsigmoid(x: Expression) -> Any:
    return reducers.min(reducers.max(x + 3, 0), 6) / 6


def _elu(x: Expression, alpha: Any) -> Expression:
    return scalar.if_then_else(x > 0, x, alpha * scalar.expm1(x))


def _leaky(x: Expression, slope: Expression) -> Expression:
    return scalar.if_then_else(x > 0, x, x * slope)


def _gelu(x: Expression) -> Any:
    half = x * 0.5
    return half + half * scalar.erf(x * math.sqrt(0.5))


def _gelu_by_tanh(x: Expression) -> Any:
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative u.
    slope = 2 * math.sqrt(2 / math.pi)
    return x * scalar.sigmoid(x * (x * x * (slope * 0.044715) + slope))


relu = unary("relu", lambda x: reducers.max(x, x.alike(0)))
relu6 = unary("relu6", lambda x: reducers.min(reducers.max(x, x.alike(0)), x.alike(6)))
sigmoid = math_function("sigmoid", scalar.sigmoid)
logsigmoid = math_function("logsigmoid", lambda x: -_softplus(-x))
silu = math_function("silu", lambda x: x * scalar.sigmoid(x))
mish = math_function("mish", lambda x: x * scalar.tanh(_softplus(x)))
softsign = math_function("softsign", lambda x: x / (1 + abs(x)))
hardsigmoid = math_function("hardsigmoid", _hardsigmoid)
hardswish = math_function("hardswish", lambda x: x * _hardsigmoid(x))
selu = math_function("selu", lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772))


@operation
def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution's integral up to `x`, or its "tanh" approximation."""
    problem = f"there is no approximation {approximate!r}"
    require(approximate in ("none", "tanh"), problem, 'use "none" or "tanh"')
    return apply(
        "gelu", _gelu if approximate == "none" else _gelu_by_tanh, float_type(input), input
    )


@operation
def leaky_relu(input: Operand, negative_slope: Operand = 0.01) -> Tensor:
    """`x` where it is positive, and `x * negative_slope` elsewhere. The slope may be a tensor."""
    return apply("leaky_relu", _leaky, float_type(input), input, negative_slope)


@operation
def elu(input: Operand, alpha: Operand = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return apply("elu", _elu, float_type(input), input, alpha)


@operation
def softplus(input: Operand, beta: Operand = 1.0, threshold: Operand = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is over the threshold."""

    def formula(x: Expression, scale: Expression, limit: Expression) -> Expression:
        return scalar.if_then_else(x * scale > limit, x, _softplus(x * scale) / scale)

    return apply("softplus", formula, float_type(input), input, beta, threshold)
