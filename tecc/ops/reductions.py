"""NumPy's reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tecc.ir.dtypes import INT64, UINT64, DType, Kind, parse_dtype
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.declare import compute
from tecc.lang.expression import Expression, convert
from tecc.lang.gradient.reductions import multiply_all
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor, converted, each
from tecc.lang.whole.contraction import axes_over, reduced
from tecc.lang.whole.layout import ravel
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, quotient_type, type_of, typed, working_type
from tecc.lang.whole.sizes import Index, Shape, checked_axes, checked_axis, product, shape_of
from tecc.ops.elementwise import truth

Reducer = Callable[..., Any]


class Rows:
    """Splits the dimensions of a shape into those that a reduction removes and those it keeps.

    The reduced tensors have no dimensions of size 1 in place of the removed ones, unless asked.
    """

    def __init__(self, shape: Shape, axis: Any, keepdims: bool = False) -> None:
        self.axes = sorted(checked_axes(axis, len(shape)))
        self.whole = shape
        self.extents = tuple(shape[d] for d in self.axes)
        self.count = product(self.extents)
        self._kept = [d for d in range(len(shape)) if keepdims or d not in self.axes]
        self.shape = tuple(1 if d in self.axes else shape[d] for d in self._kept)

    def row_of(self, index: Index) -> list[Any]:
        """Return the position in a reduced tensor that an element of the whole belongs to."""
        return [0 if d in self.axes else index[d] for d in self._kept]

    def index(self, row: Index, along: Index) -> list[Any]:
        at = dict(zip(self._kept, row, strict=True)) | dict(zip(self.axes, along, strict=True))
        return [at[d] for d in range(len(self.whole))]

    def reduce(self, name: str, reducer: Reducer, item: Callable[..., Any]) -> Tensor:
        """Declare the reduction of `item(*index)` over each row."""
        axes = axes_over(self.extents)
        return stage(
            self.shape, lambda *i: reduced(reducer, item(*self.index(i, axes)), axes), name
        )

    def mean(self, name: str, item: Callable[..., Any]) -> Tensor:
        total = self.reduce(f"{name}.sum", reducers.sum, item)
        return each(name, lambda x: x / self.count, total)

    def require_items(self) -> None:
        problem = f"an axis of the shape {self.whole} is empty, so there is no result"
        require(convert(self.count) > 0, problem, "reduce over one element or more")


def widened(x: Tensor, dtype: DType | None = None) -> Callable[..., Expression]:
    """Return the function that reads an element as `dtype`, and widens it to the working type."""
    own = dtype or type_of(x)
    return lambda *index: x(*index).cast(own).cast(working_type(own))


def total_type(x: Tensor, dtype: object) -> DType:
    """As in NumPy, integers add up in 64 bits."""
    own = type_of(x)
    if dtype is not None:
        return parse_dtype(dtype)
    return own if own.is_float else UINT64 if own.kind is Kind.UINT else INT64


def _rows(a: Operand, axis: Any, keepdims: bool) -> tuple[Tensor, Rows]:
    x = as_tensor(a)
    return x, Rows(shape_of(x), axis, keepdims)


@operation
def sum(a: Operand, axis: Any = None, dtype: object = None, *, keepdims: bool = False) -> Tensor:
    """The sum over an axis, a tuple of axes, or all."""
    x, rows = _rows(a, axis, keepdims)
    result = total_type(x, dtype)
    reducer = reducers.max if result.is_bool else reducers.sum
    return converted(rows.reduce("sum", reducer, widened(x, result)), result)


@operation
def prod(a: Operand, axis: Any = None, dtype: object = None, *, keepdims: bool = False) -> Tensor:
    """The product over an axis, a tuple of axes, or all."""
    x, rows = _rows(a, axis, keepdims)
    result = total_type(x, dtype)
    return converted(rows.reduce("prod", multiply_all, widened(x, result)), result)


@operation
def mean(a: Operand, axis: Any = None, dtype: object = None, *, keepdims: bool = False) -> Tensor:
    """The mean. That of integers is a float64."""
    x, rows = _rows(a, axis, keepdims)
    result = quotient_type(x) if dtype is None else parse_dtype(dtype)
    item = widened(x, result if result.is_float else quotient_type(x))
    return converted(rows.mean("mean", item), result)


def squared_deviations(name: str, rows: Rows, item: Callable[..., Any], centre: Tensor) -> Tensor:
    """The second of two passes. `mean(x * x) - mean(x) ** 2` would lose the digits that matter."""

    def square(*index: Any) -> Any:
        deviation = item(*index) - centre(*rows.row_of(index))
        return deviation * deviation

    total = rows.reduce(name, reducers.sum, square)
    total.op.flat_in = (centre,)  # The mean is where the sum is least.
    return total


def _variance(x: Tensor, rows: Rows, ddof: Any) -> Tensor:
    item = widened(x, quotient_type(x))
    total = squared_deviations("var.sum", rows, item, rows.mean("var.mean", item))
    return each("var", lambda s: s / reducers.max(convert(rows.count) - ddof, 0), total)


@operation
def var(a: Operand, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of the squared deviations, over their number less `ddof`."""
    x, rows = _rows(a, axis, keepdims)
    return converted(_variance(x, rows, ddof), quotient_type(x))


@operation
def std(a: Operand, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    x, rows = _rows(a, axis, keepdims)
    return each("std", lambda v: scalar.sqrt(v).cast(quotient_type(x)), _variance(x, rows, ddof))


def _extreme(name: str, reducer: Reducer, x: Tensor, rows: Rows, initial: Any) -> Tensor:
    if initial is None:
        rows.require_items()
    best = converted(rows.reduce(name, reducer, widened(x)), type_of(x))
    if initial is None:
        return best
    return each(f"{name}.initial", lambda a: reducer(a, typed(initial, type_of(x))), best)


@operation
def max(a: Operand, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The greatest element, or NaN if there is one. An empty axis needs `initial`."""
    return _extreme("max", reducers.max, *_rows(a, axis, keepdims), initial)


@operation
def min(a: Operand, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The least element, or NaN if there is one. An empty axis needs `initial`."""
    return _extreme("min", reducers.min, *_rows(a, axis, keepdims), initial)


@operation
def any(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero."""
    x, rows = _rows(a, axis, keepdims)
    return rows.reduce("any", reducers.max, lambda *i: truth(x(*i)))


@operation
def all(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    x, rows = _rows(a, axis, keepdims)
    return rows.reduce("all", reducers.min, lambda *i: truth(x(*i)))


def first_extreme(is_max: bool) -> Reducer:
    """The reducer of `(position, value)` pairs. NaN beats any number, and ties go to the first."""

    def better(a: Sequence[Expression], b: Sequence[Expression]) -> tuple[Expression, ...]:
        keep = (a[1] > b[1] if is_max else a[1] < b[1]) | (a[1].equal(b[1]) & (a[0] < b[0]))
        if a[1].node.dtype.is_float:
            keep |= scalar.isnan(a[1]) & (~scalar.isnan(b[1]) | (a[0] < b[0]))
        return tuple(scalar.if_then_else(keep, x, y) for x, y in zip(a, b, strict=True))

    def identity(position: str, value: str) -> tuple[Any, Any]:
        dtype = parse_dtype(value)
        low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        return scalar.max_value(position), low if is_max else high

    return reducers.comm_reducer(better, identity, "argmax" if is_max else "argmin")


def _position(name: str, a: Operand, axis: Any, keepdims: bool) -> Tensor:
    x = as_tensor(a)
    rows = Rows(shape_of(x), None if axis is None else checked_axis(axis, x.ndim), keepdims)
    rows.require_items()
    axes, reducer = axes_over(rows.extents), first_extreme(name == "argmax")

    def best(*row: Any) -> Any:
        position = convert(ravel(axes, rows.extents)).cast(INT64)
        return reduced(reducer, (position, widened(x)(*rows.index(row, axes))), axes)

    return each(name, lambda position: position, compute(rows.shape, best, f"{name}.pair")[0])


@operation
def argmax(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first greatest element, or of the first NaN."""
    return _position("argmax", a, axis, keepdims)


@operation
def argmin(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first least element, or of the first NaN."""
    return _position("argmin", a, axis, keepdims)
