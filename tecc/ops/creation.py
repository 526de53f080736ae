"""Tensors that follow from their positions: constants, ranges and triangles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tecc.ir.dtypes import FLOAT64, INT64, parse_dtype
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, type_of, typed
from tecc.lang.whole.sizes import integer, size, sizes


@operation
def full(shape: Any, fill_value: Operand, dtype: object = None) -> Tensor:
    """A tensor with one value throughout. As in NumPy, a Python float gives float64."""
    wanted = type_of(fill_value) if dtype is None else parse_dtype(dtype)
    return stage(sizes(shape), lambda *i: typed(fill_value, wanted), "full")


@operation
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: object = None) -> Tensor:
    """`start, start + step, ...` up to but without `stop`. Integer ends may be symbolic."""
    start, stop = (0, start) if stop is None else (start, stop)
    is_float = any(type_of(x).is_float for x in (start, stop, step))
    own = FLOAT64 if is_float else INT64
    step = float(step) if is_float else integer(step, "the step")
    require(step != 0, "the step is 0", "use another step")
    if is_float:
        start, span = float(start), (float(stop) - float(start)) / step
        require(math.isfinite(span), "the range has no end", "use finite numbers")
        count = max(math.ceil(span), 0)
    else:
        start = size(start, "the start")
        count = size(reducers.max(-((start - size(stop, "the stop")) // step), 0))
    wanted = own if dtype is None else parse_dtype(dtype)
    return stage((count,), lambda i: (i.cast(own) * step + start).cast(wanted), "arange")


def _triangle(name: str, m: Operand, k: Any, fill: Operand, keeps: Callable[..., Any]) -> Tensor:
    x, offset = as_tensor(m), size(k, "k")
    require(x.ndim >= 2, f"the shape {x.shape} is not that of a matrix", "use 2 dimensions or more")
    other = typed(fill, type_of(x))
    return stage(
        x.shape, lambda *i: scalar.if_then_else(keeps(i[-1], i[-2] + offset), x(*i), other), name
    )


@operation
def tril(m: Operand, k: Any = 0, *, fill: Operand = 0) -> Tensor:
    """Replace the elements above diagonal `k` of the last two dimensions by `fill`."""
    return _triangle("tril", m, k, fill, lambda column, diagonal: column <= diagonal)


@operation
def triu(m: Operand, k: Any = 0, *, fill: Operand = 0) -> Tensor:
    """Replace the elements below diagonal `k` of the last two dimensions by `fill`."""
    return _triangle("triu", m, k, fill, lambda column, diagonal: column >= diagonal)
