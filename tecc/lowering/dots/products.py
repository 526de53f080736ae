"""Recognizes the 32-bit products whose factors fit in 8 or 16 bits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from tecc.arith.facts import Facts
from tecc.arith.intervals import Interval, multiply
from tecc.ir.dtypes import INT8, INT16, UINT8, DType
from tecc.ir.expr import Binary, Cast, Expr
from tecc.ir.operators import Op

_MOST_TERMS: Final = 1024
"""A sum that shares its parts can have exponentially many."""


class Factor(NamedTuple):
    value: Expr
    bounds: Interval

    def fits(self, dtype: DType) -> bool:
        low, high = dtype.limits
        return bool(low <= self.bounds[0] and self.bounds[1] <= high)


class Product(NamedTuple):
    a: Factor
    b: Factor

    @property
    def group(self) -> int:
        """How many such products one lane of a dot instruction adds up."""
        return 4 if all(x.fits(INT8) or x.fits(UINT8) for x in self) else 2


def is_wide(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits == 32


def narrow_product(node: Expr, facts: Facts) -> Product | None:
    """A product with a constant is left out: LLVM does better with shifts."""
    inner = node.value if isinstance(node, Cast) else node
    if not (is_wide(node.dtype) and inner.dtype.is_integer):
        return None
    if not (isinstance(inner, Binary) and inner.op is Op.MUL and inner.a.reads and inner.b.reads):
        return None
    product = Product(*(Factor(x, facts.interval_of(x)) for x in inner.operands))
    whole = Factor(inner, multiply(product.a.bounds, product.b.bounds))
    is_exact = is_wide(inner.dtype) or whole.fits(inner.dtype)
    return product if is_exact and all(x.fits(INT16) for x in product) else None


def terms_of(total: Expr) -> Iterator[Expr]:
    """Yield what a sum adds, from left to right."""
    pending, room = [total], _MOST_TERMS
    while pending:
        node = pending.pop()
        if isinstance(node, Binary) and node.op is Op.ADD and room:
            pending += node.b, node.a
            room -= 1
        else:
            yield node
