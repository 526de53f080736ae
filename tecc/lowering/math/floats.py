"""What the math functions share: polynomials, exact constants and the layout of a float.

Every table of coefficients in this package is a minimax fit, made with the Remez exchange in
60-digit arithmetic. The lowest coefficient was rounded to its type and the others were fitted
again, and so on upward. The comment on a table gives the form, the interval, and the relative error
of that form in exact arithmetic, for float32 and for float64.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Final, NamedTuple

from tecc.ir.build import call, greater, less, reinterpret, select
from tecc.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from tecc.ir.expr import TRUE, Expr, ExternCall, Operand, like

PI: Final = Fraction("3.141592653589793238462643383279502884197169399375105820974945")
LN2: Final = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10: Final = Fraction("2.302585092994045684017991454684364207601101488628772976033328")

Coefficients = Mapping[DType, Sequence[float]]
"""A polynomial for each type, from the constant term upward."""


class Format(NamedTuple):
    """How a float type divides its bits."""

    integer: DType
    fraction_bits: int
    bias: int


_FORMATS: Final = {FLOAT32: Format(INT32, 23, 127), FLOAT64: Format(INT64, 52, 1023)}


def format_of(x: Expr) -> Format:
    return _FORMATS[x.dtype.scalar]


def bits_of(x: Expr) -> Expr:
    """Read a float as a signed integer."""
    return reinterpret(x, format_of(x).integer)


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    """`a * b + c`. It is rounded twice on a CPU that cannot fuse it."""
    return call("fma", a, like(b, a), like(c, a))


def polynomial(x: Expr, coefficients: Coefficients) -> Expr:
    *lower, highest = coefficients[x.dtype.scalar]
    result = like(highest, x)
    for coefficient in reversed(lower):
        result = fma(x, result, coefficient)
    return result


def no_higher(x: Expr, limit: float) -> Expr:
    """Cap `x`, and pass NaN on."""
    return select(greater(x, limit), like(limit, x), x)


def no_lower(x: Expr, limit: float) -> Expr:
    """Raise `x` to a floor, and pass NaN on."""
    return select(less(x, limit), like(limit, x), x)


def nearest_integer(x: Expr, factor: float = 1, offset: int = 0) -> tuple[Expr, Expr]:
    """Round `x * factor` to `n`. Return `n` as a float, and an integer that ends in `n + offset`.

    The last place of the sum is 1, so the addition rounds and leaves the result in its low bits.
    """
    shift = (3 << format_of(x).fraction_bits - 1) + offset
    shifted = x + shift if factor == 1 else fma(x, factor, shift)
    return shifted - shift, bits_of(shifted)


def power_of_two(biased: Expr, model: Expr) -> Expr:
    """Make a float of the type of `model`, whose exponent field is the low bits of `biased`."""
    return reinterpret(biased << format_of(model).fraction_bits, model.dtype)


def split(value: Fraction, widths: Sequence[int]) -> list[float]:
    """Write `value` as a sum: a term with each of `widths` significant bits, and then the rest."""
    terms = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(value)[1] - width)
        term = round(value / unit) * unit
        terms.append(float(term))
        value -= term
    return [*terms, float(value)]


def subtract_multiple(x: Expr, n: Expr, terms: Sequence[float]) -> Expr:
    """`x - n * sum(terms)`, which keeps the digits that cancellation would lose."""
    for term in terms:
        x = fma(n, -term, x)
    return x


def libm(function: str, args: tuple[Expr, ...], mask: Expr = TRUE) -> Expr:
    """Call the C library for each lane where `mask` holds."""
    dtype = args[0].dtype
    return ExternCall(function + ("f" if dtype.scalar is FLOAT32 else ""), args, mask, dtype)
