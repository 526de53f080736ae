"""Arithmetic, logic, casts and activations. Constants of one element become literals."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.files import element_type
from tecc.frontends.onnx.known import folded, number, with_literals
from tecc.frontends.onnx.refusals import supported
from tecc.ir.dtypes import FLOAT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.tensor import Tensor
from tecc.lang.whole.arithmetic import apply
from tecc.lang.whole.broadcasting import converted, each
from tecc.lang.whole.promotion import result_type, type_of, working_type

register(
    {
        **{"Abs": ops.abs, "Neg": ops.negative, "Sign": ops.sign, "Reciprocal": ops.reciprocal},
        **{"Floor": ops.floor, "Ceil": ops.ceil, "Round": ops.round, "Sqrt": ops.sqrt},
        **{"Expm1": ops.expm1, "Log1p": ops.log1p, "Erf": ops.erf},
        **{"Sin": ops.sin, "Cos": ops.cos, "Tan": ops.tan},
        **{"Asin": ops.arcsin, "Acos": ops.arccos, "Atan": ops.arctan},
        **{"Sinh": ops.sinh, "Cosh": ops.cosh, "Tanh": ops.tanh},
        **{"Asinh": ops.arcsinh, "Acosh": ops.arccosh, "Atanh": ops.arctanh},
        **{"Not": ops.logical_not, "BitwiseNot": ops.invert, "IsNaN": ops.isnan},
        **{"Relu": ops.relu, "Sigmoid": ops.sigmoid, "Softsign": ops.softsign, "Mish": ops.mish},
        "HardSwish": ops.hardswish,
        "Gelu": ops.gelu,
        "Elu": ops.elu,
        "Softplus": lambda x: ops.softplus(x, threshold=math.inf),
        "LeakyRelu": lambda x, alpha: ops.leaky_relu(x, alpha),
        "Identity": lambda x: x,
    }
)


def pointwise(name: str, formula: Callable[..., Any], *operands: Tensor) -> Tensor:
    """Apply a formula in the type of the first operand, which ONNX makes that of all."""
    return apply(name, formula, type_of(operands[0]), *with_literals(*operands))


def _chain(name: str, formula: Callable[..., Any], *operands: Tensor) -> Tensor:
    if len({x.dtype for x in operands}) > 1:
        raise ValueError(f"the inputs have the types {', '.join(x.dtype for x in operands)}")
    return reduce(partial(pointwise, name, formula), operands)


_FORMULAS: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": scalar.div},
    **{"Sum": operator.add, "Max": reducers.max, "Min": reducers.min},
    **{"And": operator.and_, "Or": operator.or_, "Xor": operator.xor},
    **{"BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor},
    **{"Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt},
    **{"LessOrEqual": operator.le, "GreaterOrEqual": operator.ge},
    "PRelu": lambda x, slope: scalar.if_then_else(x < 0, x * slope, x),
}
register({name: partial(_chain, name.lower(), formula) for name, formula in _FORMULAS.items()})


@converts("Mean")
def _mean(*operands: Tensor) -> Any:
    return _chain("mean.sum", operator.add, *operands) / len(operands)


@converts("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return (ops.fmod if fmod else ops.remainder)(*with_literals(a, b))


@converts("BitShift")
def _shift(a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    return {"LEFT": ops.left_shift, "RIGHT": ops.right_shift}[direction](*with_literals(a, b))


@converts("Pow")
def _power(base: Tensor, exponent: Tensor) -> Tensor:
    own, other = type_of(base), type_of(exponent)
    if own is other:
        dtype = own
    elif own.is_float:
        dtype = result_type(base, exponent) if other.is_float else working_type(own)
    else:
        dtype = FLOAT64 if other.is_float else own
    operands = with_literals(base, exponent)
    cast = (converted(x, dtype) if isinstance(x, Tensor) else x.cast(dtype) for x in operands)
    return converted(ops.power(*cast), own)


@converts("Where")
def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return each("where", scalar.if_then_else, *with_literals(condition, x, y))


@converts("Clip")
def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    ends = (with_literals(x, end)[1] if isinstance(end, Tensor) else end for end in (min, max))
    return ops.clip(x, *ends)


@converts("IsInf")
def _is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    ends = [-math.inf] * bool(detect_negative) + [math.inf] * bool(detect_positive)
    return each("isinf", lambda a: scalar.any(*(a.equal(end) for end in ends)), x)


@converts("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return pointwise("hardsigmoid", lambda a: reducers.min(reducers.max(a * alpha + beta, 0), 1), x)


@converts("Selu")
def _selu(x: Tensor, *, alpha: float, gamma: float) -> Any:
    return ops.elu(x, alpha) * gamma


@converts("Cast")
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only 8-bit floats."""
    return converted(x, element_type(to))


@converts("CastLike")
def _cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return folded(converted(x, type_of(like)), [x])


@converts("BitCast")
def _bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    supported(not (dtype.is_bool or type_of(x).is_bool), "the type bool")
    return each("bitcast", lambda a: scalar.reinterpret(str(dtype), a), x)


@converts("Dropout")
def _dropout(x: Tensor, ratio: Any = 0.5, training: Any = None, *, seed: int = 0) -> list[Tensor]:
    if training is not None and number(training, "a training mode"):
        supported(ratio is not None and number(ratio, "a ratio") == 0, "random numbers")
    return [x, ops.full(x.shape, True)]
