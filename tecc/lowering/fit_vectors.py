"""Cuts each vectorized loop into vectors that the target has: a power of two, and not too wide."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.errors import ScheduleError
from tecc.ir.build import ceil_div, conjuncts, less
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import TRUE, ZERO, Address, Binary, Const, Expr, Load, Var, const
from tecc.ir.operators import Op
from tecc.ir.stmt import NOTHING, Barrier, Block, For, If, LoopKind, Stmt, Store, While, when
from tecc.ir.walk import (
    buffers_read,
    buffers_written,
    loads_in,
    map_children,
    map_exprs,
    own_exprs,
    postorder,
    substituter,
    walk,
)
from tecc.lowering.context import Context
from tecc.lowering.copies import allocations, replicate
from tecc.target import Target

_MOST_LANES: Final = 64
_WIDEST_OPENCL_VECTOR: Final = 256
"""In bits. PoCL 3.0 miscompiles built-in functions on wider ones."""
_REGISTERS_PER_VALUE: Final = 4
_MOST_UNROLLED_VECTORS: Final = 16


def fit_vectors(body: Stmt, context: Context) -> Stmt:
    if not (isinstance(body, For) and body.kind is LoopKind.VECTORIZED):
        return map_children(body, lambda child: fit_vectors(child, context))
    loop = body
    extent = simplify(loop.stop)
    count = extent.value if isinstance(extent, Const) else None
    if any(isinstance(x, For) and x.kind is LoopKind.VECTORIZED for x in walk(loop.body)):
        # A vector has one dimension, so this loop runs over the vectors of the inner one.
        is_few = count is not None and count <= _MOST_UNROLLED_VECTORS
        kind = LoopKind.UNROLLED if is_few else LoopKind.SERIAL
        return fit_vectors(replace(loop, stop=extent, kind=kind), context)
    _check_contents(loop)
    if count is not None and count <= 1:
        return replace(loop, kind=LoopKind.SERIAL)
    lanes = _lanes(loop, count, context.target)
    if lanes == count:
        return _with_own_temporaries(loop)
    outer, lane = Var(f"{loop.var.name}.vector", INDEX), Var(f"{loop.var.name}.lane", INDEX)
    value = outer * lanes + lane
    inner = when(less(value, extent), map_exprs(loop.body, substituter({loop.var: value})))
    vector = _with_own_temporaries(replace(loop, var=lane, stop=const(lanes), body=inner))
    is_short = count is not None and count <= lanes * _MOST_UNROLLED_VECTORS
    kind = LoopKind.UNROLLED if is_short else LoopKind.SERIAL
    return For(outer, ZERO, ceil_div(extent, lanes), vector, kind, loop.origin)


def has_masks(loop: For, target: Target) -> bool:
    return _element_bits(loop) <= target.masked_bits


def _element_bits(loop: For) -> set[int]:
    return {buffer.dtype.bits for buffer in buffers_read(loop) + buffers_written(loop)}


def _lanes(loop: For, count: int | None, target: Target) -> int:
    bits, masks = _element_bits(loop) or {32}, has_masks(loop, target)
    native = target.vector_bits // max(bits)
    # A value of a few registers is as fast as its parts, and quicker to compile. Without masks,
    # though, its whole tail would run as scalars.
    widest = min(
        native * _REGISTERS_PER_VALUE if masks else target.vector_bits // min(bits), _MOST_LANES
    )
    if target.is_gpu:
        native = _WIDEST_OPENCL_VECTOR // 64
        widest = _WIDEST_OPENCL_VECTOR // 32 if _has_no_wide_vectors(loop) else native
    if count is None:
        return native
    even = min(count & -count, widest)
    if even == count or even >= native:
        return even
    return min(native, 1 << count.bit_length() - (not masks))


def _has_no_wide_vectors(loop: For) -> bool:
    """Whether no 64-bit value will differ by lane: no such data, no mask and no scattered index."""

    def slope(index: Expr) -> int | None:
        line = Poly.of(index).linear_in(loop.var)
        return line[0].constant if line else None

    def is_tail_guard(part: Expr) -> bool:
        is_range = isinstance(part, Binary) and part.op in (Op.LT, Op.LE) and not part.reads
        return is_range and all(x.dtype is INDEX and slope(x) is not None for x in part.operands)

    values, guards = [], []
    for stmt in walk(loop.body):
        if isinstance(stmt, Store):
            values += [stmt.value, Load(stmt.buffer, stmt.indices, stmt.mask)]
        elif isinstance(stmt, If) and stmt.otherwise is NOTHING:
            guards += conjuncts(stmt.condition)
        elif not isinstance(stmt, Block):
            return False
    nodes = postorder(values, enter=lambda node: not isinstance(node, Load))
    return all(is_tail_guard(part) for part in guards if loop.var in part.vars) and all(
        node.dtype.bits < 64
        and (not isinstance(node, Load) or (node.mask is TRUE and slope(node.indices[0]) == 1))
        for node in nodes
        if loop.var in node.vars
    )


def _with_own_temporaries(loop: For) -> For:
    body = replicate(loop.body, allocations(loop), loop.stop, lambda _, i: i * loop.stop + loop.var)
    return replace(loop, body=body)


def _check_contents(loop: For) -> None:
    for inner in walk(loop.body):
        if isinstance(inner, Barrier):
            problem = "the threads must wait for each other inside it"
        elif isinstance(inner, While):
            problem = "there is a while loop inside it"
        elif any(isinstance(x, Address) for x in loads_in(own_exprs(inner))):
            problem = "a prefetch, or a call that takes a pointer, is inside it"
        elif isinstance(inner, For) and inner.kind is LoopKind.PARALLEL:
            problem = f"the {inner.kind} loop '{inner.var.name}' is inside it"
        elif isinstance(inner, For) and any(_varies(x, loop) for x in own_exprs(inner)):
            problem = f"the range of the loop '{inner.var.name}' differs from lane to lane"
        else:
            continue
        remedy = "vectorize a loop further in, or reorder so that this one is innermost"
        raise ScheduleError(f"cannot vectorize this loop: {problem}", remedy, loop.origin)


def _varies(bound: Expr, loop: For) -> bool:
    if loop.var in simplify(bound).vars:
        return True
    return bound.reads and any(load.buffer in allocations(loop) for load in loads_in((bound,)))
