"""Matrix products, convolutions and pooling."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.torch.backend.converters.elementwise import scaled
from tecc.frontends.torch.backend.converters.table import (
    Converter,
    Result,
    converts,
    fitted,
    working,
)
from tecc.lang.gradient.reverse import gradient
from tecc.lang.tensor import Tensor
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.promotion import type_of
from tecc.lang.whole.sizes import product, shape_of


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
def _convolution(result: Result | None, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, extra, groups = options
    rank = weight.ndim - 2
    stride, padding, dilation, extra = (_each(n, rank) for n in (stride, padding, dilation, extra))
    if is_transposed:
        transposed = getattr(ops, f"conv_transpose{rank}d")
        return transposed(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(ops, f"conv{rank}d")(x, weight, bias, stride, padding, dilation, groups)


@converts("convolution_backward")
def _convolution_backward(results: list[Result | None], head: Tensor, *args: Any) -> list[Any]:
    """Only the gradients that are wanted have a result."""
    x, weight = (working(operand, type_of(head)) for operand in args[:2])
    head = working(head, type_of(head))
    output = fitted(_convolution(None, x, weight, None, *args[3:-1]), _like(head))
    by_bias = ops.sum(head, (0, *range(2, head.ndim)))
    return [*gradient(output, [x, weight], head), by_bias]


def _like(x: Tensor) -> Result:
    return Result(shape_of(x), type_of(x))


def _backward_of(forward: Converter) -> Converter:
    def backward(result: Result, head: Tensor, x: Tensor, *options: Any) -> Tensor:
        x, head = working(x, result.dtype), working(head, result.dtype)
        return gradient(fitted(forward(_like(head), x, *options), _like(head)), [x], head)[0]

    return backward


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
    def _adaptive(result: Result, x: Tensor, *shape: Any) -> Any:
        return getattr(ops, f"adaptive_avg_pool{rank}d")(x, result.shape[-rank:])

    @converts(f"max_pool{rank}d_with_indices_backward")
    def _max_backward(result: Result, head: Tensor, x: Tensor, *options: Any) -> Tensor:
        zeros = ops.full((*result.shape[:-rank], product(result.shape[-rank:])), 0, head.dtype)
        indices, head = (ops.flatten(each, -rank) for each in (options[-1], head))
        return reshaped(ops.scatter(zeros, -1, indices, head, "add"), result.shape)

    converts(f"avg_pool{rank}d_backward")(_backward_of(_mean))
    converts(f"_adaptive_avg_pool{rank}d_backward")(_backward_of(_adaptive))


_register_pooling(2)
_register_pooling(3)
