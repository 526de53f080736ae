"""Logarithms. All write their argument as `2^n * m`, with `m` between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math
from typing import Final

from tecc.ir.build import cast, equal, greater, less, reinterpret, select
from tecc.ir.dtypes import FLOAT32, FLOAT64, INT32
from tecc.ir.expr import Expr, like
from tecc.lowering.math.floats import (
    LN2,
    LN10,
    Coefficients,
    bits_of,
    fma,
    format_of,
    polynomial,
    split,
)

# log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2) for s^2 <= 0.02944, to 2^-30.2 and 2^-59.5.
_LOG: Final[Coefficients] = {
    FLOAT32: (0.66666776, 0.39977583, 0.29870877),
    FLOAT64: (
        0.6666666666666734,
        0.3999999999941654,
        0.2857142874207585,
        0.22222198597700568,
        0.18183563350630236,
        0.15314069325806254,
        0.14795813802019744,
    ),
}


def log(x: Expr) -> Expr:
    n, log_m = _parts(x)
    return _with_special_cases(x, fma(n, float(LN2), log_m))


def log2(x: Expr) -> Expr:
    n, log_m = _parts(x)
    return _with_special_cases(x, fma(log_m, float(1 / LN2), n))


def log10(x: Expr) -> Expr:
    n, log_m = _parts(x)
    # The large term is exact, so that a power of ten gives a whole number.
    high, low = split(LN2 / LN10, [12])
    return _with_special_cases(x, fma(n, high, fma(log_m, float(1 / LN10), n * low)))


def log1p(x: Expr) -> Expr:
    total = x + 1
    n, log_m = _parts_of_normal(total)
    lost = x - (total - 1)
    result = _with_special_cases(total, fma(n, float(LN2), log_m + lost / total))
    return select(equal(x, 0), x, result)


def _parts(x: Expr) -> tuple[Expr, Expr]:
    """Return `n` and `log(m)`."""
    _, fraction_bits, bias = format_of(x)
    is_subnormal = less(x, 2.0 ** (1 - bias))
    n, log_m = _parts_of_normal(select(is_subnormal, x * 2.0**fraction_bits, x))
    return select(is_subnormal, n - fraction_bits, n), log_m


def _parts_of_normal(x: Expr) -> tuple[Expr, Expr]:
    _, fraction_bits, bias = format_of(x)
    lowest = (bias - 1 << fraction_bits) + round((math.sqrt(2) - 1) * 2**fraction_bits)
    above = bits_of(x) - lowest
    f = reinterpret((above & (1 << fraction_bits) - 1) + lowest, x.dtype) - 1
    # By way of 32 bits: only AVX-512 has x86 instructions to convert vectors of 64-bit integers.
    n = cast(cast(above >> fraction_bits, INT32), x.dtype)
    # With 2 s = f - s f, the leading term is the exact f, and the rounding of s counts for little.
    s = f / (f + 2)
    square = s * s
    return n, fma(s, fma(square, polynomial(square, _LOG), -f), f)


def _with_special_cases(x: Expr, result: Expr) -> Expr:
    not_positive = select(equal(x, 0), like(-math.inf, x), math.nan)
    return select(greater(x, 0), select(less(x, math.inf), result, x), not_positive)
