"""Gathering, scattering and sorting. An index that is out of range makes the call raise."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from tecc import ops
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.known import array, literal, sizes_in
from tecc.frontends.onnx.refusals import supported
from tecc.ir.dtypes import INT64
from tecc.lang import functions as scalar
from tecc.lang.constants import constant
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, working_type
from tecc.lang.whole.sizes import checked_axis, integer, replaced, shape_of
from tecc.lang.whole.slicing import from_either_end

register({"GatherElements": lambda x, indices, axis: ops.gather(x, axis, indices)})

_REDUCTIONS: Final = {"none": None, "add": "add", "mul": "multiply", "max": "max", "min": "min"}


@converts("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.ndim == 0 and literal(indices) is not indices:
        return ops.take(x, sizes_in(indices, "an index")[0], axis)
    return ops.take(x, indices, axis)


@converts("GatherND")
def _gather_points(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    *lead, depth = shape_of(indices)
    count, rank = integer(depth, "the last size of the indices"), len(lead)

    def source(*index: Any) -> Any:
        points = (indices(*index[:rank], k) for k in range(count))
        at = map(from_either_end, points, x.shape[batch_dims:])
        return x(*index[:batch_dims], *at, *index[rank:])

    return stage((*lead, *x.shape[batch_dims + count :]), source, "gather_nd")


def _scattered(put: Any, x: Tensor, updates: Tensor, reduction: str) -> Any:
    if reduction != "mean":
        return put(x, updates, _REDUCTIONS[reduction])
    supported(type_of(x).is_float, "a mean of integers")
    counts = put(ops.full(x.shape, 1, "int32"), ops.full(updates.shape, 1, "int32"), "add")
    wide = (converted(one, working_type(type_of(x))) for one in (x, updates))
    total = put(*wide, "add")
    return converted(total / converted(counts, type_of(total)), type_of(x))


@converts("Scatter")
@converts("ScatterElements")
def _scatter(x: Tensor, at: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Any:
    return _scattered(lambda a, b, how: ops.scatter(a, axis, at, b, how), x, updates, reduction)


@converts("ScatterND")
def _scatter_points(x: Tensor, at: Tensor, updates: Tensor, *, reduction: str = "none") -> Any:
    count = integer(shape_of(at)[-1], "the last size of the indices")
    # With no index at all, each update goes to the whole tensor: the one row of a new dimension.
    columns = [at[..., k] for k in range(count)] or [ops.full(at.shape[:-1], 0)]

    def put(a: Tensor, b: Tensor, how: str | None) -> Any:
        result = ops.index_put(a if count else a[None], columns, b, how or False)
        return result if count else ops.squeeze(result, 0)

    return _scattered(put, x, updates, reduction)


@converts("TensorScatter")
def _update_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    d = checked_axis(axis, cache.ndim)

    def value(*index: Any) -> Any:
        offset = index[d].cast(INT64) - (0 if starts is None else starts(index[0]))
        offset = {"linear": offset, "circular": offset % cache.shape[d]}[mode]
        is_new = scalar.all(offset >= 0, offset < update.shape[d])
        return scalar.if_then_else(is_new, update(*replaced(index, d, offset)), cache(*index))

    return stage(cache.shape, value, "tensor_scatter")


@converts("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    def source(*index: Any) -> Any:
        t, n = index[time_axis], lengths(index[batch_axis])
        return x(*replaced(index, time_axis, scalar.if_then_else(t < n, n - 1 - t, t)))

    return stage(x.shape, source, "reverse_sequence")


@converts("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.take(x, constant(np.flatnonzero(array(condition, "a condition")), "kept"), axis)


@converts("TopK")
def _top(x: Tensor, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    return ops.topk(x, sizes_in(k, "a count")[0], axis, bool(largest))
