"""Linear quantization to 8, 16 and 32 bits. Integer products are summed in int32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters.table import converts
from tecc.frontends.onnx.converters.windows import Numbers, convolution
from tecc.frontends.onnx.files import element_type
from tecc.frontends.onnx.known import literal
from tecc.frontends.onnx.refusals import supported
from tecc.ir.dtypes import FLOAT32, INT32, UINT8
from tecc.lang import functions as scalar
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted, each
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, working_type
from tecc.lang.whole.sizes import checked_axis, product, replaced, same, shape_of


def _parameter(p: Tensor | None, rank: int, axis: int, block: int = 0) -> Callable[..., Any]:
    """Return what reads a scale or a zero point: one for all, for each slice, or for each block."""
    if p is None:
        return lambda *i: scalar.const(0)
    if same(product(shape_of(p)), 1):
        value = literal(p)
        return lambda *i: p(*[0] * p.ndim) if value is p else value
    d = checked_axis(axis, rank)
    return lambda *i: p(*replaced(i, d, i[d] // block)) if block else p(i[d])


@converts("QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else UINT8 if zero is None else type_of(zero)
    exact = element_type(precision) if precision else type_of(scale)
    supported(exact.is_float, "an integer scale")
    step, offset = (_parameter(p, x.ndim, axis, block_size) for p in (scale, zero))

    def value(*index: Any) -> Any:
        steps = scalar.round(x(*index).cast(exact) / step(*index).cast(exact))
        return (steps.cast(working_type(exact)) + offset(*index)).cast(dtype)

    return stage(x.shape, value, "quantize")


@converts("DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else type_of(scale)
    step, offset = (_parameter(p, x.ndim, axis, block_size) for p in (scale, zero))

    def value(*index: Any) -> Any:
        steps = x(*index).cast(INT32) - offset(*index).cast(INT32)
        return (steps.cast(FLOAT32) * step(*index)).cast(dtype)

    return stage(x.shape, value, "dequantize")


def _along(p: Tensor | None, rank: int, axis: int) -> Any:
    """Make a vector of parameters broadcast along one axis."""
    if p is None or p.ndim != 1:
        return p if p is None else literal(p)
    return ops.reshape(p, (-1, *[1] * (rank - 1 - axis % rank)))


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    if zero is None:
        return converted(x, INT32)
    return each("centre", lambda a, b: a.cast(INT32) - b.cast(INT32), x, _along(zero, x.ndim, axis))


@converts("MatMulInteger")
def _integer_product(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    return ops.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@converts("ConvInteger")
def _integer_convolution(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    operands = _centred(x, x_zero, 1), _centred(w, w_zero, 0), bias
    return convolution(
        *operands, auto_pad=auto_pad, group=group, pads=pads, strides=strides, dilations=dilations
    )


def _requantized(total: Tensor, scales: list[Any], zero: Tensor) -> Tensor:
    def value(a: Any, offset: Any, *steps: Any) -> Any:
        first, second, own = (step.cast(FLOAT32) for step in steps)
        return (scalar.round(a.cast(FLOAT32) * (first * second / own)) + offset).cast(type_of(zero))

    return each("requantize", value, total, literal(zero), *scales)


@converts("QLinearMatMul")
def _quantized_product(*inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    scales = [_along(a_scale, a.ndim, -2), literal(b_scale), literal(scale)]
    return _requantized(_integer_product(a, b, a_zero, b_zero), scales, zero)


@converts("QLinearConv")
def _quantized_convolution(
    *inputs: Tensor,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = _integer_convolution(
        *(x, w, x_zero, w_zero, *bias),
        auto_pad=auto_pad,
        group=group,
        pads=pads,
        strides=strides,
        dilations=dilations,
    )
    return _requantized(total, [literal(x_scale), _along(w_scale, x.ndim, 1), literal(scale)], zero)
