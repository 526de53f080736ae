"""Declares the stages of a gradient, from loops and expressions of the IR."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tecc.arith.inversion import Loop
from tecc.ir.build import load
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import TRUE, ZERO, Expr, Var
from tecc.ir.walk import substituter
from tecc.lang import reducers
from tecc.lang.axis import Axis
from tecc.lang.declare import compute
from tecc.lang.expression import Expression, from_index
from tecc.lang.tensor import ComputeOp, Tensor


def loops_over(shape: Iterable[Expr]) -> tuple[Loop, ...]:
    return tuple(Loop(Var(f"i{d}", INDEX), ZERO, size) for d, size in enumerate(shape))


def loops_of(op: ComputeOp) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    """Return the loops over the results of a compute, and those of its reduction."""
    shape, reduction = op.output(0).buffer.shape, op.definition.reduction
    data = tuple(Loop(axis.symbol, ZERO, size) for axis, size in zip(op.axis, shape, strict=True))
    spans = (
        zip(reduction.axes, reduction.begins, reduction.extents, strict=True) if reduction else ()
    )
    return data, tuple(Loop(axis.symbol, begin, extent) for axis, begin, extent in spans)


def at(tensor: Tensor, loops: Iterable[Loop]) -> Expr:
    """Read what `tabulated` stored for the current point of the same loops."""
    return load(tensor.buffer, *(x.var if x.begin is ZERO else x.var - x.begin for x in loops))


def tabulated(
    name: str,
    data: Sequence[Loop],
    value: Expr,
    over: Sequence[Loop] = (),
    where: Expr = TRUE,
    reducer: reducers.Reducer = reducers.sum,
) -> Tensor:
    """Store `value` at each point of `data`, or its reduction over more loops."""

    def element(*index: Expression) -> Any:
        values = {
            x.var: i.as_index() if x.begin is ZERO else i.as_index() + x.begin
            for x, i in zip(data, index, strict=True)
        }
        axes: list[Axis] = []
        for loop in over:
            var, begin, extent = loop.map(substituter(values))
            axes.append(Axis(f"k{len(axes)}", extent, begin, is_reduction=True))
            values[var] = axes[-1].symbol
        item, condition = (Expression(x) for x in map(substituter(values), (value, where)))
        return reducer(item, axes, where=condition) if axes else item

    result: Tensor = compute([from_index(loop.extent) for loop in data], element, name)
    return result


def constant_pullback(*adjoints: Tensor | None) -> list[tuple[Tensor, Tensor]]:
    return []


def held_constant(tensor: Tensor) -> Tensor:
    """Keep gradients from passing through a stage that has just been declared."""
    tensor.op.pullback = constant_pullback
    return tensor
