"""Chooses the multiplications that fuse with an addition.

The choice is made for each compute as written. If it were made later, inlining would create new
pairs, and a schedule would change the rounding.
"""

from __future__ import annotations

from tecc.ir.build import call
from tecc.ir.dtypes import FLOAT32, FLOAT64
from tecc.ir.expr import Binary, Expr
from tecc.ir.operators import Op
from tecc.ir.walk import rewriter
from tecc.lang.tensor import Body


def fuse_multiply_adds(body: Body) -> Body:
    values, reduction = body.map(rewriter(_fuse))
    if reduction and reduction.combiner.op is Op.ADD and _is_product(values[0]):
        reduction = reduction._replace(fuses_product=True)
    return Body(values, reduction)


def _is_product(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op is Op.MUL and node.dtype in (FLOAT32, FLOAT64)


def _fuse(node: Expr) -> Expr:
    match node:
        case Binary(Op.ADD | Op.SUB as op, other, Binary(_, a, b) as right) if _is_product(right):
            return call("fma", a if op is Op.ADD else -a, b, other)
        case Binary(Op.ADD | Op.SUB as op, Binary(_, a, b) as left, other) if _is_product(left):
            return call("fma", a, b, other if op is Op.ADD else -other)
    return node
