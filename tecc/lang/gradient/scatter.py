"""A scatter-add: the gradient of a read whose subscripts cannot be inverted, as with data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from tecc.arith.inversion import Loop
from tecc.errors import Origin, here
from tecc.ir.build import ceil_div, load, minimum
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import TRUE, ZERO, Expr, Var, const
from tecc.ir.stmt import For, LoopKind, Stmt, Store, block, when
from tecc.ir.walk import exprs_in, loads_in, map_exprs, substituter
from tecc.lang.axis import AxisVar
from tecc.lang.expression import from_index
from tecc.lang.extern import ExternOp
from tecc.lang.gradient.chain import Adjoint, lazy_all
from tecc.lang.gradient.stages import loops_over
from tecc.lang.tensor import Tensor, tensors_read

_COLUMNS: Final = 128
"""How many elements of a row one thread adds to, when it cannot have whole rows."""


class ScatterOp(ExternOp):
    """Starts from zeros. Each point of `loops` adds `item` to the element at `indices`."""

    loops: tuple[Loop, ...]
    indices: tuple[Expr, ...]
    item: Adjoint


def scatter_add(
    name: str,
    shape: Sequence[Expr],
    loops: tuple[Loop, ...],
    indices: tuple[Expr, ...],
    item: Adjoint,
) -> Tensor:
    op = ScatterOp(name, here(f"stage '{name}'"))
    op.declare([item.value.dtype], [list(map(from_index, shape))])
    op.loops, op.indices, op.item = loops, indices, item
    buffer, elements = op.output(0).buffer, loops_over(shape)
    clear = Store(buffer, tuple(x.var for x in elements), const(0, buffer.dtype), TRUE)
    add = Store(buffer, indices, load(buffer, *indices) + item.value, TRUE)
    op.stmt = block(
        [
            _nest(elements, clear.indices, clear, op.origin),
            _nest(loops, indices, when(lazy_all(item.path), add), op.origin),
        ]
    )
    op.inputs = tuple(x for x in tensors_read(loads_in(exprs_in(op.stmt))) if x.op is not op)
    return op.output(0)


def _nest(loops: Sequence[Loop], indices: Sequence[Expr], body: Stmt, origin: Origin) -> Stmt:
    """A loop that is a subscript by itself can run in parallel, since its writes cannot collide."""
    every = {loop.var for loop in loops}
    apart = [
        x for x in loops if x.var in indices and every.isdisjoint(x.begin.vars | x.extent.vars)
    ]
    bounds = {var for x in loops for var in x.begin.vars | x.extent.vars}
    nest = [(x, LoopKind.PARALLEL) for x in apart]
    nest += [(x, LoopKind.SERIAL) for x in loops if x not in apart]
    for number, (var, begin, extent) in enumerate(apart):
        if var is indices[-1] and var not in bounds:
            # Along a row, neighbours go to one thread, as vectors.
            part = Var("part", INDEX)
            first = part * _COLUMNS
            nest[number] = Loop(part, ZERO, ceil_div(extent, _COLUMNS)), LoopKind.PARALLEL
            row = Loop(var, begin + first, minimum(extent - first, _COLUMNS))
            nest.append((row, LoopKind.VECTORIZED))
    for (var, begin, extent), kind in reversed(nest):
        own = AxisVar(var.name, INDEX)
        body = For(
            own, ZERO, extent, map_exprs(body, substituter({var: own + begin})), kind, origin
        )
    return body
