"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters.reductions import p_norm
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.refusals import supported
from tecc.ir.dtypes import INT64
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted
from tecc.lang.whole.layout import ravel, unravel
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of
from tecc.lang.whole.sizes import Shape, product, shape_of

Numbers = Sequence[int] | None

register(
    {
        "GlobalAveragePool": lambda x: ops.mean(x, range(2, x.ndim), keepdims=True),
        "GlobalMaxPool": lambda x: ops.max(x, range(2, x.ndim), keepdims=True),
    }
)


def _of_rank(family: str, x: Tensor) -> Any:
    supported(3 <= x.ndim <= 5, f"{x.ndim - 2} spatial dimensions")
    return getattr(ops, f"{family}{x.ndim - 2}d")


def _pairs(pads: Numbers, rank: int) -> list[tuple[int, int]]:
    given = pads or [0] * 2 * rank
    return list(zip(given[:rank], given[rank:], strict=True))


def _halves(total: Any, is_upper: bool) -> tuple[int, int]:
    """Split a padding. If `is_upper`, the odd element goes to the end."""
    supported(isinstance(total, int), "a padding that depends on an open size")
    return (total // 2, total - total // 2) if is_upper else (total - total // 2, total // 2)


def geometry(
    x: Tensor, kernel: Shape, auto_pad: str, pads: Numbers, strides: Numbers, dilations: Numbers
) -> dict[str, Any]:
    """Return the arguments of a convolution or a pool that say how its window slides."""
    ones = [1] * (x.ndim - 2)
    strides, dilations = list(strides or ones), list(dilations or ones)
    if auto_pad == "SAME_LOWER":
        dimensions = zip(shape_of(x)[2:], kernel, strides, dilations, strict=True)
        totals = [(k - 1) * gap - (s > 1 and (n - 1) % s) for n, k, s, gap in dimensions]
        padding: Any = [tuple(max(n, 0) for n in _halves(total, False)) for total in totals]
    else:
        padding = {"NOTSET": _pairs(pads, len(ones)), "VALID": 0, "SAME_UPPER": "same"}[auto_pad]
    return {"stride": strides, "padding": padding, "dilation": dilations}


@converts("Conv")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    sliding = geometry(x, shape_of(weight)[2:], auto_pad, pads, strides, dilations)
    return _of_rank("conv", x)(x, weight, bias, groups=group, **sliding)


@converts("ConvTranspose")
def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
) -> Any:
    rank, lengths = x.ndim - 2, shape_of(x)[2:]
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    extra, padding = output_padding or [0] * rank, _pairs(pads, rank)
    if output_shape or auto_pad.startswith("SAME"):
        # By how much the unpadded result is longer than `length * stride`.
        dimensions = zip(shape_of(weight)[2:], strides, dilations, extra, strict=True)
        totals = [(k - 1) * gap + 1 + more - s for k, s, gap, more in dimensions]
        if output_shape:
            wanted = zip(totals, lengths, strides, output_shape[-rank:], strict=True)
            totals = [total + n * s - m for total, n, s, m in wanted]
        padding = [_halves(total, auto_pad == "SAME_UPPER") for total in totals]
        # A result that is longer than the windows reach grows at its end.
        padding = [pair if sum(pair) >= 0 else (0, sum(pair)) for pair in padding]
    convolve = _of_rank("conv_transpose", x)
    return convolve(x, weight, bias, strides, padding, extra, group, dilations)


@converts("MaxPool")
def _max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Shape,
    outputs: int,
    ceil_mode: int = 0,
    storage_order: int = 0,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    sliding = geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    result = _of_rank("max_pool", x)(
        x, kernel_shape, ceil_mode=bool(ceil_mode), return_indices=outputs > 1, **sliding
    )
    if outputs == 1:
        return result
    (values, places), (_, channels, *lengths) = result, shape_of(x)

    def position(n: Any, c: Any, *index: Any) -> Any:
        place = places(n, c, *index)
        if storage_order:
            place = ravel(unravel(place, tuple(lengths))[::-1], tuple(lengths[::-1]))
        return ((n * channels + c) * product(lengths)).cast(INT64) + place

    return values, stage(places.shape, position, "max_pool.indices")


@converts("AveragePool")
def _average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Shape,
    count_include_pad: int,
    ceil_mode: int = 0,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Any:
    options = geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    # ONNX counts what a last window has beyond the padding. ONNX Runtime and PyTorch, whose models
    # have no dilation, do not.
    is_disputed = ceil_mode and count_include_pad and max(options["dilation"]) > 1
    supported(not is_disputed, "dilations, ceil_mode and count_include_pad together")
    options.update(ceil_mode=bool(ceil_mode), count_include_pad=bool(count_include_pad))
    return _of_rank("avg_pool", x)(x, kernel_shape, **options)


@converts("LpPool")
def _lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Shape,
    p: int,
    ceil_mode: int = 0,
    pads: Numbers = None,
    strides: Numbers = None,
    dilations: Numbers = None,
) -> Tensor:
    options = geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    options.update(ceil_mode=bool(ceil_mode), divisor_override=1)
    pool = _of_rank("avg_pool", x)
    return converted(p_norm(x, p, lambda y: pool(y, kernel_shape, **options)), type_of(x))


@converts("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    norm = p_norm(x, p, lambda y: ops.sum(y, range(2, x.ndim), keepdims=True))
    return converted(norm, type_of(x))
