"""Reductions: `sum`, `min`, `max`, and reducers of the user's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from tecc.errors import ExpressionError
from tecc.ir.build import call
from tecc.ir.dtypes import DType
from tecc.ir.expr import TRUE, Binary, Expr, Var
from tecc.ir.operators import Op
from tecc.ir.walk import substituter
from tecc.lang.axis import Axis
from tecc.lang.expression import (
    Expression,
    Symbolic,
    Value,
    as_condition,
    constant,
    convert,
    operate,
)
from tecc.lang.functions import checked_name


class Combiner(NamedTuple):
    """How to merge an item into a running result. Each field has one entry per component."""

    accumulators: tuple[Var, ...]
    items: tuple[Var, ...]
    results: tuple[Expr, ...]
    identity: tuple[Expr, ...]
    op: Op | None
    """The operator, if it is a built-in reducer."""

    def merge(self, accumulators: Sequence[Expr], items: Sequence[Expr]) -> tuple[Expr, ...]:
        values = dict(zip(self.accumulators + self.items, (*accumulators, *items), strict=True))
        return tuple(map(substituter(values), self.results))


class Reduction(NamedTuple):
    """Everything about a reduction but the values that it merges."""

    combiner: Combiner
    axes: tuple[Axis, ...]
    begins: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    where: Expr
    init: tuple[Expr, ...]
    fuses_product: bool = False
    """Whether adding the item, which is a product, rounds only once."""

    def step(self, accumulators: Sequence[Expr], items: Sequence[Expr]) -> tuple[Expr, ...]:
        item = items[0]
        if self.fuses_product and isinstance(item, Binary) and item.op is Op.MUL:
            return (call("fma", item.a, item.b, accumulators[0]),)
        return self.combiner.merge(accumulators, items)


class Reduced(Symbolic):
    """One component of a reduction, on its way to becoming the body of a compute."""

    def __init__(self, reduction: Reduction, values: tuple[Expr, ...], component: int) -> None:
        self.reduction = reduction
        self.values = values
        self.component = component

    def _expression(self) -> Expression:
        raise ExpressionError(
            "a reduction must be the whole body of a compute",
            "give the reduction a compute of its own, and read that tensor here",
        )


class Reducer:
    """Reduces over axes, or merges its arguments if none of them is a reduction axis."""

    def __init__(
        self, combine: Callable[..., Any], identity: Callable[..., Any], name: str, op: Op | None
    ) -> None:
        self._combine = combine
        self._identity = identity
        self._op = op
        self.name = name

    def __call__(
        self, expr: Any, axis: Any = None, *more: Value, where: Any = None, init: Any = None
    ) -> Any:
        axes = list(axis) if isinstance(axis, tuple | list) else [axis]
        if not all(isinstance(one, Axis) and one.is_reduction for one in axes):
            if axis is None or isinstance(axis, tuple | list) or self._op is Op.ADD:
                raise ExpressionError(
                    f"{self.name} needs reduction axes, but got axis={axis!r}",
                    "declare one with k = tecc.reduce_axis((0, n)) and pass axis=k",
                )
            if where is not None or init is not None:
                raise ExpressionError("where and init need a reduction axis", "pass axis=k")
            return reduce(self._combine, map(convert, (expr, axis, *more)))
        if more:
            where, init = (*more, init)[:2]
        if len(set(axes)) < len(axes):
            raise ExpressionError(f"the axes {axes} hold a repeat", "list each axis once")
        components = self._reduce(expr, tuple(axes), where, init)
        return components if isinstance(expr, tuple | list) else components[0]

    def _reduce(self, expr: Any, axes: tuple[Axis, ...], where: Any, init: Any) -> tuple[Any, ...]:
        values = tuple(convert(item).node for item in _as_tuple(expr))
        dtypes = [value.dtype for value in values]
        combiner = self._combiner(dtypes, isinstance(expr, tuple | list))
        extents = tuple(axis.extent for axis in axes if axis.extent is not None)
        if len(extents) < len(axes):
            raise ExpressionError("cannot reduce over a split axis", "use tecc.reduce_axis")
        reduction = Reduction(
            combiner,
            axes,
            tuple(axis.begin for axis in axes),
            extents,
            TRUE if where is None else as_condition(where),
            combiner.identity if init is None else self._typed(init, dtypes, "init"),
        )
        return tuple(Reduced(reduction, values, i) for i in range(len(values)))

    def _combiner(self, dtypes: list[DType], is_tuple: bool) -> Combiner:
        if self._op and is_tuple:
            raise ExpressionError(f"{self.name} takes one value", "use comm_reducer for tuples")
        if self._op is Op.ADD and dtypes[0].is_bool:
            raise ExpressionError("cannot sum bools", 'count them with .astype("int32")')
        sides = [tuple(Var(name, dtype) for dtype in dtypes) for name in ("total", "item")]
        wrapped = [tuple(map(Expression, side)) for side in sides]
        results = self._combine(*(side if is_tuple else side[0] for side in wrapped))
        identity = self._identity(*(dtypes if self._op else map(str, dtypes)))
        combiner = Combiner(
            sides[0],
            sides[1],
            self._typed(results, dtypes, "fcombine"),
            self._typed(identity, dtypes, "fidentity"),
            self._op,
        )
        if any(part.reads for part in combiner.results + combiner.identity):
            raise ExpressionError(
                f"the reducer '{self.name}' reads a tensor", "pass that value in as a component"
            )
        return combiner

    def _typed(self, given: Any, dtypes: list[DType], source: str) -> tuple[Expr, ...]:
        values = [convert(value) for value in _as_tuple(given)]
        if len(values) != len(dtypes):
            raise ExpressionError(
                f"{source} gives {len(values)} values, but {len(dtypes)} are reduced",
                "give one for each component",
            )
        return tuple(value.promoted(dtype) for value, dtype in zip(values, dtypes, strict=True))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """Make a reducer from an associative, commutative `fcombine` and its identity."""
    return Reducer(fcombine, fidentity, checked_name(name), None)


def _built_in(name: str, op: Op, identity: Callable[[DType], Any]) -> Reducer:
    return Reducer(lambda a, b: operate(op, a, b), lambda t: constant(identity(t), t), name, op)


sum = _built_in("sum", Op.ADD, lambda t: 0)
min = _built_in("min", Op.MIN, lambda t: math.inf if t.is_float else t.limits[1])
max = _built_in("max", Op.MAX, lambda t: -math.inf if t.is_float else t.limits[0])
