"""Matrix products, convolutions and pooling."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.torch.backend.converters.elementwise import scaled
from tecc.frontends.torch.backend.converters.table import Result, converts, working
from tecc.lang.tensor import Tensor


@converts("mm bmm")
def _product(result: Result, a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(a, b)


@converts("addmm")
def _biased(result: Result, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Any:
    """With a `beta` of 0, not even a NaN in the bias counts."""
    product = scaled(working(a, result.dtype) @ working(b, result.dtype), alpha)
    is_ignored = isinstance(beta, int | float) and beta == 0
    return product if is_ignored else product + scaled(working(bias, result.dtype), beta)


def _each(values: list[Any], rank: int) -> list[Any]:
    return list(values) * rank if len(values) == 1 else list(values)


@converts("convolution")
def _convolution(result: Result, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, extra, groups = options
    rank = weight.ndim - 2
    stride, padding, dilation, extra = (_each(n, rank) for n in (stride, padding, dilation, extra))
    if is_transposed:
        transposed = getattr(ops, f"conv_transpose{rank}d")
        return transposed(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(ops, f"conv{rank}d")(x, weight, bias, stride, padding, dilation, groups)


def _register_pooling(rank: int) -> None:
    def windows(kernel: list[Any], stride: list[Any], *rest: list[Any]) -> list[list[Any]]:
        return [_each(values, rank) for values in (kernel, stride or kernel, *rest)]

    @converts(f"max_pool{rank}d_with_indices")
    def _max(results: list[Result], x: Tensor, *options: Any) -> Any:
        return getattr(ops, f"max_pool{rank}d")(x, *windows(*options[:4]), options[4], True)

    @converts(f"avg_pool{rank}d")
    def _mean(result: Result, x: Tensor, *options: Any) -> Any:
        return getattr(ops, f"avg_pool{rank}d")(x, *windows(*options[:3]), *options[3:])

    @converts(f"_adaptive_avg_pool{rank}d")
    def _adaptive(result: Result, x: Tensor, shape: list[Any]) -> Any:
        return getattr(ops, f"adaptive_avg_pool{rank}d")(x, shape)


_register_pooling(2)
_register_pooling(3)
