"""Reductions, softmax and running sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecc import ops
from tecc.frontends.torch.backend.converters.table import Result, converts, decline_if, working
from tecc.lang import reducers
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import each
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.promotion import typed, working_type
from tecc.lang.whole.sizes import as_tuple, shape_of
from tecc.ops.reductions import Rows, squared_deviations


def _axes(x: Tensor, dims: Any) -> tuple[int, ...] | None:
    """No dimensions mean all of them, and a tensor without any still has a dimension 0."""
    return (as_tuple(dims) or None) if x.ndim and dims is not None else None


def _reduction(function: Callable[..., Tensor], has_dims: bool) -> Callable[..., Tensor]:
    def reduce(result: Result, x: Tensor, dims: Any = None, *options: Any) -> Tensor:
        total = function(working(x, result.dtype), _axes(x, dims if has_dims else None))
        return reshaped(total, result.shape)

    return reduce


for _whole, _partial, _function in (
    ("", "sum.dim_IntList", ops.sum),
    ("mean", "mean.dim", ops.mean),
    ("prod", "prod.dim_int", ops.prod),
    ("max", "amax", ops.max),
    ("min", "amin", ops.min),
):
    converts(_whole)(_reduction(_function, has_dims=False))
    converts(_partial)(_reduction(_function, has_dims=True))


@converts("any any.dim any.dims")
def _any(result: Result, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    """Here an empty list means no dimensions."""
    return reshaped(
        ops.any(x, as_tuple(dims) if x.ndim and dims is not None else None), result.shape
    )


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def find(result: Result, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        return reshaped(function(x, dim if x.ndim else None), result.shape)

    return find


def _with_position(value: Callable[..., Tensor], position: Callable[..., Tensor]) -> Any:
    return lambda results, *args: [value(results[0], *args), position(results[1], *args)]


converts("argmax")(_position(ops.argmax))
converts("argmin")(_position(ops.argmin))
converts("max.dim")(_with_position(_reduction(ops.max, has_dims=True), _position(ops.argmax)))
converts("min.dim")(_with_position(_reduction(ops.min, has_dims=True), _position(ops.argmin)))


@converts("var_mean.correction")
def _moments(results: list[Result], x: Tensor, dims: Any, correction: Any, keepdim: bool) -> Any:
    shape, dtype = results[0]
    x, rows, wide = working(x, dtype), Rows(shape_of(x), _axes(x, dims)), working_type(dtype)
    mean = rows.mean("mean", x)
    lost = typed(1 if correction is None else correction, wide)
    freedom = reducers.max(typed(rows.count, wide) - lost, 0)
    variance = each("var", lambda s: s / freedom, squared_deviations("var.sum", rows, x, mean))
    return [reshaped(variance, shape), reshaped(mean, shape)]


@converts("var.correction")
def _variance(result: Result, *args: Any) -> Any:
    return _moments([result], *args)[0]


@converts("_softmax")
def _softmax(result: Result, x: Tensor, dim: int, widens: bool) -> Tensor:
    return ops.softmax(working(x, result.dtype), dim)


@converts("_log_softmax")
def _log_softmax(result: Result, x: Tensor, dim: int, widens: bool) -> Tensor:
    return ops.log_softmax(working(x, result.dtype), dim)


@converts("cumsum")
def _cumsum(result: Result, x: Tensor, dim: int, dtype: Any) -> Tensor:
    decline_if(not x.ndim, "a tensor has no dimensions")
    # PyTorch keeps a running sum of floats in float64.
    return ops.cumsum(working(x, result.dtype), dim, "float64" if result.dtype.is_float else None)
