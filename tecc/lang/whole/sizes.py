"""Sizes, which are Python integers where they are fixed, and the numbers of axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError
from tecc.ir.build import all_of, at_least
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import Const, Expr, const
from tecc.lang.expression import Expression, convert, from_index
from tecc.lang.tensor import Tensor

Size: TypeAlias = Any
"""An `int`, or an integer expression in symbolic sizes."""
Shape: TypeAlias = tuple[Size, ...]
Index: TypeAlias = Sequence[Any]
"""One subscript for each dimension."""


@lru_cache(1024)  # The layers of a model ask about the same few sizes.
def assuming_natural(expr: Expr) -> Expr:
    """Simplify, taking each variable for a size."""
    natural = all_of(at_least(var, 0) for var in expr.vars if var.dtype is INDEX)
    return simplify(expr, Facts().assuming(natural))


def size(value: Any, what: str = "a size") -> Size:
    """Check a size or an offset, and give it its simplest form."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if not (isinstance(value, Expression) and value.is_pure):
        problem = f"{what} must be an integer, but is {value!r}"
        raise ExpressionError(problem, "build it from integers and tecc.var")
    simple = assuming_natural(value.as_index())
    if isinstance(simple, Const):
        return int(simple.value)
    return value if simple is value.exact else from_index(simple)


def sizes(values: Any, what: str = "a size") -> Shape:
    return tuple(size(value, what) for value in as_tuple(values))


def integer(value: Any, what: str, least: int | None = None) -> int:
    """Check an argument that cannot be symbolic."""
    number = size(value, what)
    if not isinstance(number, int):
        raise ExpressionError(f"{what} cannot be symbolic", "pass a Python integer")
    if least is not None and number < least:
        raise ExpressionError(f"{what} is {number}", f"use {least} or more")
    return number


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list | range) else (values,)


def shape_of(tensor: Tensor) -> Shape:
    return tuple(x.value if isinstance(x.node, Const) else x for x in tensor.shape)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal for sure."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return _exact(a) is _exact(b)


def _exact(x: Size) -> Expr | None:
    return const(x) if type(x) is int and abs(x) < 1 << 63 else convert(x).exact


def product(factors: Iterable[Size]) -> Size:
    every = list(factors)
    fixed = math.prod(n for n in every if isinstance(n, int))
    return size(math.prod((n for n in every if not isinstance(n, int)), start=fixed))


def scaled(index: Any, factor: Size) -> Any:
    """Leave a factor of 1 out, since users read subscripts in messages."""
    return index if same(factor, 1) else index * factor


def shifted(index: Any, offset: Size) -> Any:
    """Leave an offset of 0 out, likewise."""
    return index if same(offset, 0) else index + offset


def replaced(items: Sequence[Any], position: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:position], *new, *items[position + 1 :])


def checked_axis(axis: Any, rank: int) -> int:
    """Count an axis from the front."""
    number = integer(axis, "an axis")
    if not -rank <= number < rank:
        remedy = f"use {-rank} to {rank - 1}" if rank else "a tensor of shape () has no axes"
        raise ExpressionError(f"axis {number} is out of range for {rank} dimensions", remedy)
    return number % rank


def checked_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Accept an axis, a tuple of them, or None for all."""
    if axes is None:
        return tuple(range(rank))
    numbers = tuple(checked_axis(axis, rank) for axis in as_tuple(axes))
    if len(set(numbers)) < len(numbers):
        raise ExpressionError(f"the axes {axes} hold a repeat", "list each axis once")
    return numbers
