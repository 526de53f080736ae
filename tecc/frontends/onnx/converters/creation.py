"""Tensors that follow from attributes and shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tecc import ops
from tecc.frontends.onnx.converters.table import converts
from tecc.frontends.onnx.files import element_type
from tecc.frontends.onnx.known import folded, literal, number, sizes_in, sizes_tensor, tidy
from tecc.frontends.onnx.refusals import supported
from tecc.ir.dtypes import INT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.constants import constant
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, typed, working_type
from tecc.lang.whole.sizes import checked_axis, product, replaced, scaled, shape_of, shifted


@converts("Constant")
def _constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    choices = {None: (value, sparse_value), "f4": (value_float, value_floats)}
    choices["i8"] = value_int, value_ints
    (array,) = (np.asarray(x, dtype) for dtype, xs in choices.items() for x in xs if x is not None)
    return constant(array, "constant")


@converts("Shape")
def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes_tensor(shape_of(x)[start:end], "shape")


@converts("Size")
def _size(x: Tensor) -> Tensor:
    count = sizes_tensor([product(shape_of(x))], "size")
    return folded(reshaped(count, ()), [count])


@converts("ConstantOfShape")
def _constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    return ops.full(sizes_in(shape, "a shape"), np.float32(0) if value is None else value.flat[0])


@converts("Range")
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype, step = type_of(start), number(delta, "a step")
    if dtype.is_float:
        first, stop = number(start, "a start"), number(limit, "a limit")
        count, own = max(math.ceil((stop - first) / step), 0), working_type(dtype)
        return stage((count,), lambda i: (i.cast(own) * step + first).cast(dtype), "range")
    (first,), (stop,) = sizes_in(start, "a start"), sizes_in(limit, "a limit")
    count = tidy(reducers.max(convert(-((first - stop) // step)), 0))
    return stage((count,), lambda i: shifted(scaled(i, step), first).cast(dtype), "range")


@converts("EyeLike")
def _eye(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    wanted = type_of(x) if dtype is None else element_type(dtype)
    return stage(x.shape, lambda i, j: j.equal(i + k).cast(wanted), "eye")


@converts("Trilu")
def _triangle(x: Tensor, k: Any = None, *, upper: int) -> Tensor:
    offset, zero = 0 if k is None else literal(reshaped(k, ())), typed(0, type_of(x))

    def value(*index: Any) -> Any:
        above = (index[-1] - index[-2]).cast(INT64)
        return scalar.if_then_else(above >= offset if upper else above <= offset, x(*index), zero)

    return stage(x.shape, value, "triu" if upper else "tril")


@converts("OneHot")
def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    (count,), d = sizes_in(depth, "a depth"), checked_axis(axis, indices.ndim + 1)
    supported(values.ndim == 1, "values that are not a vector")

    def value(*index: Any) -> Any:
        hot = indices(*replaced(index, d)).cast(INT64)
        is_hot = hot.equal(index[d]) | hot.equal(index[d] - count)
        return scalar.if_then_else(is_hot, values(1), values(0))

    return stage((*indices.shape[:d], count, *indices.shape[d:]), value, "one_hot")
