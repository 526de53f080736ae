"""`placeholder` and `compute`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Final

from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError, Origin, here
from tecc.ir.dtypes import FLOAT32, parse_dtype
from tecc.ir.expr import Const, Expr, Var
from tecc.lang.axis import Axis, AxisVar
from tecc.lang.expression import Expression, convert, from_index
from tecc.lang.functions import Variable, checked_name
from tecc.lang.limits import exceeded_limit
from tecc.lang.reducers import Reduced
from tecc.lang.tensor import IN_A_BODY, Body, ComputeOp, PlaceholderOp, Tensor

MAX_RANK: Final = 24
MAX_ELEMENTS: Final = 1 << 50


def placeholder(shape: Any, dtype: object = None, name: str = "placeholder") -> Tensor:
    """Declare an input tensor. The default type is float32."""
    origin = here(f"tensor '{checked_name(name)}'")
    op = PlaceholderOp(name, origin)
    op.declare([FLOAT32 if dtype is None else parse_dtype(dtype)], [checked_shape(shape, origin)])
    return op.output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """Declare the tensor whose element at each index is `fcompute(*index)`.

    If `fcompute` returns a tuple, so does this.
    """
    origin = here(f"stage '{checked_name(name)}'")
    sizes = checked_shape(shape, origin)
    names = _axis_names(fcompute, len(sizes), origin)
    axes = [Axis(axis_name, size.as_index()) for axis_name, size in zip(names, sizes, strict=True)]
    outside = IN_A_BODY.set(True)
    try:
        result = fcompute(*(axis.var for axis in axes))
        body = _body(result if isinstance(result, tuple | list) else [result])
    except ExpressionError as error:
        if not error.origin.subject:
            error.origin = error.origin.about(origin.subject)
        raise
    finally:
        IN_A_BODY.reset(outside)
    _check_axes(axes, body, origin)
    if problem := exceeded_limit(body.exprs()):
        raise ExpressionError(problem, "use tecc.reduce_axis for long sums, or more stages", origin)
    op = ComputeOp(name, origin, axes, body, tag, attrs)
    op.declare([value.dtype for value in body.values], [sizes] * len(body.values))
    return op.outputs if isinstance(result, tuple | list) else op.output(0)


def checked_shape(shape: Any, origin: Origin) -> tuple[Expression, ...]:
    entries = shape if isinstance(shape, tuple | list) else (shape,)
    if len(entries) > MAX_RANK:
        problem = f"the shape has {len(entries)} dimensions, and the limit is {MAX_RANK}"
        raise ExpressionError(problem, "merge some dimensions", origin)
    sizes = tuple(_size(entry, origin) for entry in entries)
    fixed = [size.value for size in sizes if isinstance(size.node, Const)]
    if math.prod(filter(None, fixed)) > MAX_ELEMENTS:
        problem = f"the shape {sizes} has more than 2**50 elements"
        raise ExpressionError(problem, "use a smaller shape", origin)
    return sizes


def _size(entry: Any, origin: Origin) -> Expression:
    given = convert(int(entry) if isinstance(entry, float) and entry.is_integer() else entry)
    size = given.as_index()
    size = simplify(size) if size.operands else size
    if size.reads or any(isinstance(var, AxisVar) for var in size.vars):
        problem = f"the size '{given}' depends on an axis or on a tensor"
        raise ExpressionError(problem, "build shapes from integers and tecc.var", origin)
    if isinstance(size, Const) and size.value < 0:
        raise ExpressionError(f"the size {size.value} is negative", "use 0 or more", origin)
    # Keeping the user's object lets `A.shape == (n,)` hold.
    is_tidy = size is given.exact and (isinstance(given, Variable) or not isinstance(size, Const))
    return given if is_tidy and given.is_pure else from_index(size)


def _axis_names(fcompute: Callable[..., Any], rank: int, origin: Origin) -> list[str]:
    if not callable(fcompute):
        raise ExpressionError("fcompute is not a function", "pass lambda i, j: ...", origin)
    signature = inspect.signature(fcompute)
    names = [f"i{dimension}" for dimension in range(rank)]
    try:
        bound = signature.bind(*names).arguments
    except TypeError:
        problem = f"the shape has {rank} dimensions, but the function takes {signature}"
        raise ExpressionError(problem, "give it one parameter per dimension", origin) from None
    given = [name for name, value in bound.items() if isinstance(value, str)]
    return given + names[len(given) :]


def _body(results: Sequence[Any]) -> Body:
    if not results:
        raise ExpressionError("the function returns no values", "return an expression")
    first = results[0]
    if not isinstance(first, Reduced):
        return Body(tuple(convert(result).node for result in results))
    components = [
        result.component if isinstance(result, Reduced) and result.values is first.values else None
        for result in results
    ]
    if components != list(range(len(first.values))):
        raise ExpressionError(
            "a compute that reduces must return exactly the components of one reduction",
            "return the reducer's result as it is, and put anything else in another compute",
        )
    return Body(first.values, first.reduction)


def _check_axes(axes: Sequence[Axis], body: Body, origin: Origin) -> None:
    """Make sure that each axis is used only where it has a value."""
    known: set[Var] = {axis.symbol for axis in axes}

    def check(*exprs: Expr) -> None:
        for var in set().union(*(expr.vars for expr in exprs)) - known:
            if isinstance(var, AxisVar):
                raise ExpressionError(
                    f"the axis '{var.name}' has no value here",
                    "use only this compute's own axes, and those listed in its reduction's axis=",
                    origin,
                )

    if reduction := body.reduction:
        check(*reduction.init, *reduction.combiner.identity, *reduction.combiner.results)
        for axis in reduction.axes:
            check(axis.begin, axis.extent or axis.begin)
            known.add(axis.symbol)
        check(reduction.where)
    check(*body.values)
