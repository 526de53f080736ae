"""Operators on each element. The operands are converted as PyTorch promotes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

import torch
import torch._inductor.inductor_prims  # It defines prims::fma, which Dynamo writes for addcmul_.

from tecc import ops
from tecc.frontends.torch.backend.converters.table import Result, converts, decline_if, working
from tecc.frontends.torch.backend.subgraph import DTYPES
from tecc.ir.dtypes import DType
from tecc.lang.tensor import Tensor
from tecc.lang.whole.arithmetic import apply
from tecc.lang.whole.promotion import type_of

_SAME_NAME: Final = (
    "abs ceil floor trunc round sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p erf sin "
    "cos tan sinh cosh tanh sigmoid silu relu mish hardsigmoid hardswish maximum minimum hypot"
)
_IN_RESULT_TYPE: Final[dict[str, Callable[..., Tensor]]] = {
    **{name: getattr(ops, name) for name in _SAME_NAME.split()},
    **{f"a{x}": getattr(ops, f"arc{x}") for x in "sin cos tan tan2 sinh cosh tanh".split()},  # noqa: SIM905
    "neg": ops.negative,
    "mul.Tensor mul.Scalar": ops.multiply,
    "div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar": ops.divide,
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": ops.power,
    "copysign.Tensor": ops.copysign,
    "clamp clamp.Tensor hardtanh": ops.clip,
    "prims::fma": lambda a, b, c: a * b + c,
    "gelu": ops.gelu,
    "leaky_relu": ops.leaky_relu,
    "softplus": ops.softplus,
    "bitwise_not": ops.invert,
    "bitwise_and.Tensor bitwise_and.Scalar": ops.bitwise_and,
    "bitwise_or.Tensor bitwise_or.Scalar": ops.bitwise_or,
    "bitwise_xor.Tensor bitwise_xor.Scalar": ops.bitwise_xor,
}
_TESTS: Final[dict[str, Callable[..., Tensor]]] = {
    "eq.Tensor eq.Scalar": ops.equal,
    "ne.Tensor ne.Scalar": ops.not_equal,
    "lt.Tensor lt.Scalar": ops.less,
    "le.Tensor le.Scalar": ops.less_equal,
    "gt.Tensor gt.Scalar": ops.greater,
    "ge.Tensor ge.Scalar": ops.greater_equal,
}


def _in_result_type(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda result, *args: function(*(working(x, result.dtype) for x in args))


def _in_own_types(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda result, *args: function(*args)


def _comparison(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def compare(result: Result, a: Any, b: Any) -> Tensor:
        dtype = _common_type(a, b)
        # PyTorch wraps a number that the type cannot hold, where NumPy compares it exactly.
        decline_if(dtype.is_integer and type(b) is int and dtype.wrap(b) != b, f"{b} is no {dtype}")
        return function(*(_rounded(x, dtype) for x in (a, b)))

    return compare


def _rounded(x: Any, dtype: DType) -> Any:
    return working(x if isinstance(x, Tensor) else ops.full((), x, dtype.numpy), dtype)


def _common_type(*operands: Any) -> DType:
    """A tensor with dimensions outranks one without, and that outranks a number."""

    def like(x: Any) -> Any:
        if isinstance(x, Tensor):
            return torch.empty([0][: x.ndim], dtype=getattr(torch, str(type_of(x))), device="meta")
        return x if isinstance(x, int | float) else 0

    return DTYPES[torch.result_type(*map(like, operands))]


for _names, _function in _IN_RESULT_TYPE.items():
    converts(_names)(_in_result_type(_function))
for _names, _function in _TESTS.items():
    converts(_names)(_comparison(_function))
for _name in "isnan", "isinf", "logical_not", "logical_and", "logical_or", "logical_xor":
    converts(_name)(_in_own_types(getattr(ops, _name)))


def scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


@converts("add.Tensor add.Scalar")
def _add(result: Result, a: Any, b: Any, alpha: Any) -> Tensor:
    return ops.add(working(a, result.dtype), scaled(working(b, result.dtype), alpha))


@converts("sub.Tensor sub.Scalar")
def _subtract(result: Result, a: Any, b: Any, alpha: Any) -> Tensor:
    return ops.subtract(working(a, result.dtype), scaled(working(b, result.dtype), alpha))


def _division(function: Callable[..., Tensor], result: Result, a: Any, b: Any) -> Tensor:
    is_safe = result.dtype.is_float or (isinstance(b, int) and b != 0)
    decline_if(not is_safe, "tecc would not raise for an integer divisor of 0")
    return function(working(a, result.dtype), working(b, result.dtype))


@converts("div.Tensor_mode div.Scalar_mode")
def _rounded_division(result: Result, a: Any, b: Any, mode: str | None) -> Tensor:
    def towards_zero(x: Any, y: Any) -> Tensor:
        if result.dtype.is_float:
            return ops.trunc(ops.divide(x, y))
        return ops.floor_divide(x - ops.fmod(x, y), y)

    decline_if(mode and result.dtype.is_small_float, "PyTorch rounds this quotient twice")
    function = {None: ops.divide, "floor": ops.floor_divide, "trunc": towards_zero}[mode]
    return _division(function, result, a, b)


@converts("remainder.Tensor remainder.Scalar")
def _remainder(result: Result, a: Any, b: Any) -> Tensor:
    return _division(ops.remainder, result, a, _number_in(b, result.dtype))


@converts("fmod.Tensor fmod.Scalar")
def _fmod(result: Result, a: Any, b: Any) -> Tensor:
    return _division(ops.fmod, result, a, _number_in(b, result.dtype))


def _number_in(x: Any, dtype: DType) -> Any:
    return _rounded(x, dtype) if dtype.is_float else x


@converts("sign")
def _sign(result: Result, x: Tensor) -> Tensor:
    """Unlike NumPy's, it is 0 for NaN."""
    return apply("sign", lambda a: (a > 0).astype("int8") - (a < 0).astype("int8"), result.dtype, x)


@converts("elu")
def _elu(result: Result, x: Tensor, alpha: Any, scale: Any, input_scale: Any) -> Any:
    x = working(x, result.dtype)
    return scaled(ops.where(x > 0, x, scaled(ops.expm1(scaled(x, input_scale)), alpha)), scale)


@converts("where.self")
def _where(result: Result, condition: Tensor, a: Any, b: Any) -> Tensor:
    return ops.where(condition, working(a, result.dtype), working(b, result.dtype))
