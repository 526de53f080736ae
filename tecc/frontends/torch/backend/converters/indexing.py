"""Reads and writes at positions that a tensor holds."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.torch.backend.converters.table import Result, converts, decline_if
from tecc.ir.dtypes import INT32, INT64
from tecc.lang import functions as scalar
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import element
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, typed
from tecc.lang.whole.sizes import Size, replaced, same, shape_of
from tecc.lang.whole.slicing import subscript


def _checked(indices: Tensor, length: Size) -> Tensor:
    """Fail on an index that is out of range, or negative: only `x[i]` counts from the end."""
    positions = ops.arange(length)
    return stage(indices.shape, lambda *i: positions(indices(*i)), "indices")


def _require_positions(indices: list[Tensor | None]) -> None:
    is_mask = any(x is not None and type_of(x) not in (INT32, INT64) for x in indices)
    decline_if(is_mask, "its index is a mask")


@converts("embedding")
def _embedding(result: Result, weight: Tensor, tokens: Tensor, *for_backward: Any) -> Tensor:
    return ops.embedding(tokens, weight)


@converts("gather")
def _gather(result: Result, x: Tensor, dim: int, indices: Tensor, is_sparse: bool) -> Tensor:
    decline_if(not (x.ndim and indices.ndim), "a tensor has no dimensions")
    return stage(result.shape, lambda *i: x(*replaced(i, dim % x.ndim, indices(*i))), "gather")


@converts("index_select")
def _index_select(result: Result, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    decline_if(not x.ndim, "a tensor has no dimensions")
    d = dim % x.ndim
    return stage(result.shape, lambda *i: x(*replaced(i, d, element(indices, [i[d]]))), "select")


@converts("index.Tensor")
def _index(result: Result, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    _require_positions(indices)
    return subscript(x, tuple(slice(None) if at is None else at for at in indices))


@converts("index_put")
def _index_put(
    result: Result, x: Tensor, indices: list[Any], values: Tensor, accumulate: bool
) -> Tensor:
    first = indices[0]
    if len(indices) == 1 and type_of(first).is_bool and not (values.ndim or accumulate):
        return ops.where(first[(..., *[None] * (x.ndim - first.ndim))], values, x)
    _require_positions(indices)
    decline_if(any(at is None for at in indices), "it skips a dimension")
    return ops.index_put(x, indices, values, accumulate)


@converts("scatter.src scatter.value")
def _scatter(result: Result, x: Tensor, dim: int, indices: Tensor, source: Any) -> Tensor:
    decline_if(not (x.ndim and indices.ndim), "a tensor has no dimensions")
    d, at = dim % x.ndim, _checked(indices, x.shape[dim])
    is_one_in_each_line = all(map(same, shape_of(at), replaced(shape_of(x), d, 1)))
    if not is_one_in_each_line:
        return ops.scatter(x, d, at, source)

    def value(*index: Any) -> Any:
        line = replaced(index, d, 0)
        new = source(*line) if isinstance(source, Tensor) else typed(source, result.dtype)
        return scalar.if_then_else(at(*line).equal(index[d].cast(INT64)), new, x(*index))

    # In this form it fuses, so that a one-hot tensor is never stored.
    return stage(result.shape, value, "scatter")


@converts("scatter_add")
def _scatter_add(result: Result, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    decline_if(not (x.ndim and indices.ndim), "a tensor has no dimensions")
    return ops.scatter(x, dim, _checked(indices, x.shape[dim]), source, "add")
