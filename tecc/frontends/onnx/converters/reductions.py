"""Reductions, running sums and softmax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters import logarithms
from tecc.frontends.onnx.converters.shapes import sliced
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.known import number, numbers
from tecc.ir.dtypes import FLOAT16, FLOAT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted, each
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, working_type
from tecc.lang.whole.sizes import checked_axis, replaced, shape_of
from tecc.ops.reductions import Rows, widened


def _extreme(reducer: Any, name: str, x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    """Unlike in NumPy, an empty axis gives the lowest or the highest value."""
    return Rows(shape_of(x), axes, keepdims).reduce(name, reducer, widened(x))


def _wide(x: Tensor) -> Tensor:
    return converted(x, working_type(type_of(x)))


def _real(x: Tensor) -> Tensor:
    return _wide(x) if type_of(x).is_float else converted(x, FLOAT64)


_REDUCTIONS: dict[str, Callable[[Tensor, Any, bool], Tensor]] = {
    "Sum": logarithms.total,
    "Prod": lambda x, axes, keep: ops.prod(x, axes, x.dtype, keepdims=keep),
    "Mean": lambda x, axes, keep: ops.mean(x, axes, keepdims=keep),
    "Max": partial(_extreme, reducers.max, "max"),
    "Min": partial(_extreme, reducers.min, "min"),
    "L1": lambda x, axes, keep: ops.sum(ops.abs(x), axes, keepdims=keep),
    "L2": lambda x, axes, keep: ops.sqrt(ops.sum(ops.square(_real(x)), axes, keepdims=keep)),
    "SumSquare": lambda x, axes, keep: ops.sum(ops.square(_wide(x)), axes, keepdims=keep),
    "LogSum": lambda x, axes, keep: ops.log(ops.sum(_real(x), axes, keepdims=keep)),
    "LogSumExp": lambda x, axes, keep: ops.logsumexp(_real(x), axes, keep),
}


def _reduce(
    function: Any, x: Tensor, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Tensor:
    is_empty = axes is None or (isinstance(axes, Tensor) and shape_of(axes) == (0,))
    listed = [] if is_empty else numbers(axes, "axes")
    along = listed if listed or noop_with_empty_axes else None
    return converted(function(x, along, bool(keepdims)), type_of(x))


def _position(
    function: Any, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Any:
    if not select_last_index:
        return function(x, axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - function(ops.flip(x, axis), axis, keepdims=bool(keepdims))


def _running(
    function: Any, start: int, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    d = checked_axis(number(axis, "an axis"), x.ndim)
    items = ops.flip(x, d) if reverse else x
    if exclusive:
        shifted = ops.pad(items, replaced([(0, 0)] * x.ndim, d, (1, 0)), constant_values=start)
        items = sliced(shifted, {d: (0, 1, shape_of(x)[d])})
    totals: Tensor = function(items, d, x.dtype)
    return ops.flip(totals, d) if reverse else totals


def _softmax(function: Any, x: Tensor, *, axis: int, opset: int) -> Any:
    """Before opset 13, a row spans all dimensions from `axis` on."""
    return function(x, axis if opset >= 13 else range(checked_axis(axis, x.ndim), x.ndim))


def _probabilities(x: Tensor, axes: Any) -> Tensor:
    """In float16, round each step as ONNX defines it, but for a sum that would overflow."""
    if type_of(x) is not FLOAT16:
        return ops.softmax(x, axes)
    weights = ops.exp(x - converted(_extreme(reducers.max, "softmax.max", x, axes, True), FLOAT16))

    def share(weight: Any, total: Any) -> Any:
        rounded = total.cast(FLOAT16)
        return (weight / scalar.if_then_else(scalar.isinf(rounded), total, rounded)).cast(FLOAT16)

    return each("softmax", share, weights, ops.sum(weights, axes, "float32", keepdims=True))


register({f"Reduce{name}": partial(_reduce, function) for name, function in _REDUCTIONS.items()})
register(
    {
        "ArgMax": partial(_position, ops.argmax),
        "ArgMin": partial(_position, ops.argmin),
        "CumSum": partial(_running, ops.cumsum, 0),
        "CumProd": partial(_running, ops.cumprod, 1),
        "Softmax": partial(_softmax, _probabilities),
        "LogSoftmax": partial(_softmax, ops.log_softmax),
    }
)


@converts("Hardmax")
def _hardmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    d = checked_axis(axis, x.ndim)
    rows = x if opset >= 13 else ops.flatten(x, d)
    best = ops.argmax(rows, d)
    marks = stage(rows.shape, lambda *i: best(*replaced(i, d)).equal(i[d]), "hardmax")
    return ops.reshape(converted(marks, type_of(x)), x.shape)


def p_norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """`total(abs(x) ** p) ** (1 / p)`, in the working type."""
    return ops.power(total(ops.power(ops.abs(_wide(x)), p)), 1 / p)
