"""Sine and cosine. Both write `|x|` as `n * pi / 2 + r`, and leave huge arguments to libm."""

from __future__ import annotations

from typing import Final, NamedTuple

from tecc.ir.build import call, equal, greater, reinterpret, select
from tecc.ir.dtypes import FLOAT32, FLOAT64
from tecc.ir.expr import Expr
from tecc.lowering.math.floats import (
    PI,
    Coefficients,
    bits_of,
    fma,
    libm,
    nearest_integer,
    polynomial,
    split,
    subtract_multiple,
)

# sin(r) = r + r^3 P(r^2) for |r| <= 0.8, to 2^-27.7 and 2^-57.5.
_SIN: Final[Coefficients] = {
    FLOAT32: (-0.16666654, 0.008332095, -0.00019505541),
    FLOAT64: (
        -0.1666666666666662,
        0.008333333333319726,
        -0.00019841269827637308,
        2.7557312933537926e-06,
        -2.5050638699413734e-08,
        1.5889843415399363e-10,
    ),
}
# cos(r) = P(r^2) for |r| <= 0.8, to 2^-32.6 and 2^-63.5.
_COS: Final[Coefficients] = {
    FLOAT32: (1.0, -0.5, 0.04166664, -0.001388713, 2.4412098e-05),
    FLOAT64: (
        1.0,
        -0.5,
        0.041666666666666574,
        -0.0013888888888869768,
        2.480158728677994e-05,
        -2.755731357653585e-07,
        2.0875618453219602e-09,
        -1.1354252538169712e-11,
    ),
}


class _Reduction(NamedTuple):
    limit: float
    """The largest argument that still leaves an accurate `r` next to a multiple of pi / 2."""
    terms: list[float]


# By type, and by whether `fma` is fused. If it is not, a term times `n` must fit in a float.
_REDUCTIONS: Final = {
    (FLOAT32, True): _Reduction(2.0**17, split(PI / 2, [24, 24])),
    (FLOAT32, False): _Reduction(2.0**13, split(PI / 2, [11, 11, 11, 11])),
    (FLOAT64, True): _Reduction(2.0**30, split(PI / 2, [53, 53])),
    (FLOAT64, False): _Reduction(2.0**20, split(PI / 2, [33, 33, 33])),
}


def sin(x: Expr, has_fma: bool) -> Expr:
    return _sine_or_cosine("sin", x, has_fma)


def cos(x: Expr, has_fma: bool) -> Expr:
    return _sine_or_cosine("cos", x, has_fma)


def _sine_or_cosine(function: str, x: Expr, has_fma: bool) -> Expr:
    limit, terms = _REDUCTIONS[x.dtype.scalar, has_fma]
    size, sign_bit = call("abs", x), x.dtype.bits - 1
    n, quadrant = nearest_integer(size, float(2 / PI))
    r = subtract_multiple(size, n, terms)
    square = r * r
    sine, cosine = fma(r * square, polynomial(square, _SIN), r), polynomial(square, _COS)
    # The cosine is a quarter turn ahead of the sine. Only the sine takes the sign of x.
    if function == "cos":
        quadrant = quadrant + 1
    sign = quadrant << sign_bit - 1
    if function == "sin":
        sign = sign ^ bits_of(x)
    bits = bits_of(select(equal(quadrant & 1, 0), sine, cosine)) ^ (sign & -1 << sign_bit)
    is_huge = greater(size, limit)
    return select(is_huge, libm(function, (x,), is_huge), reinterpret(bits, x.dtype))
