"""Exponentials, and the functions made from them.

All write their argument as `n * ln(2) + r` with a whole `n`, so that `exp(x) = 2^n * exp(r)`.
Where `can_scale` is true, one instruction multiplies by `2^n`. It gives the same bits.
"""

from __future__ import annotations

from fractions import Fraction
from typing import Final

from tecc.ir.build import call, constant_of, less, select
from tecc.ir.dtypes import FLOAT32, FLOAT64
from tecc.ir.expr import Binary, Call, Expr, Select
from tecc.ir.operators import Op
from tecc.lowering.math.floats import (
    LN2,
    LN10,
    Coefficients,
    fma,
    format_of,
    nearest_integer,
    no_higher,
    no_lower,
    polynomial,
    power_of_two,
    split,
    subtract_multiple,
)

# expm1(r) = r + r^2 P(r) for |r| <= 0.3467, to 2^-25.4 and 2^-59.0.
_EXPM1: Final[Coefficients] = {
    FLOAT32: (0.49999997, 0.16666548, 0.04166737, 0.008366681, 0.001390353),
    FLOAT64: (
        0.5,
        0.16666666666666677,
        0.041666666666666685,
        0.008333333333321744,
        0.0013888888888894163,
        0.00019841269885904447,
        2.4801587288930427e-05,
        2.7557243849442567e-06,
        2.7557293243336574e-07,
        2.5109392834601563e-08,
        2.0916452385963785e-09,
    ),
}


def exp(x: Expr, can_scale: bool) -> Expr:
    return _power(x, Fraction(1), can_scale)


def exp2(x: Expr, can_scale: bool) -> Expr:
    return _power(x, LN2, can_scale)


def exp10(x: Expr, can_scale: bool) -> Expr:
    return _power(x, LN10, can_scale)


def sigmoid(x: Expr, can_scale: bool) -> Expr:
    # Unlike 1 / (1 + exp(-x)), this cannot overflow while the result is still above zero.
    small = exp(-call("abs", x), can_scale)
    return select(less(x, 0), small, 1) / (small + 1)


def expm1(x: Expr) -> Expr:
    _, fraction_bits, bias = format_of(x)
    inside = no_higher(no_lower(x, -fraction_bits), float((bias + 1.25) * LN2))
    n, biased = nearest_integer(inside, float(1 / LN2), bias - 1)
    # Half of 2^n, since the whole overflows a little before the result does.
    half = power_of_two(biased, x)
    result = fma(_small_expm1(_remainder(inside, n, LN2)), half, half - 0.5) * 2
    return select(less(call("abs", x), 2.0 ** -(fraction_bits + 2)), x, result)


def tanh(x: Expr) -> Expr:
    """`e / (e + 2)`, where `e = expm1(2 |x|)`."""
    _, fraction_bits, bias = format_of(x)
    # The result is 1 well before the cap.
    doubled = no_higher(call("abs", x) * 2, fraction_bits)
    n, biased = nearest_integer(doubled, float(1 / LN2), bias)
    # A rounded ln(2) will do, because tanh shrinks a relative error in its argument.
    r, scale = fma(n, -float(LN2), doubled), power_of_two(biased, x)
    e = fma(_small_expm1(r), scale, scale - 1)
    return call("copysign", e / (e + 2), x)


def moderate_exp2(x: Expr) -> Expr:
    """`2^x`, where that is known to be a normal number."""
    n, biased = nearest_integer(x, offset=format_of(x).bias)
    return _small_exp((x - n) * float(LN2)) * power_of_two(biased, x)


def _power(x: Expr, log_of_base: Fraction, can_scale: bool) -> Expr:
    _, fraction_bits, bias = format_of(x)
    step, is_small = LN2 / log_of_base, _is_never_positive(x)
    # At these limits the result has already rounded to zero or to infinity.
    inside = no_lower(x, float(-(bias + fraction_bits + 1) * step))
    inside = inside if is_small else no_higher(inside, float((bias + 2) * step))
    lift = fraction_bits + 2 if is_small else bias
    n, biased = nearest_integer(inside, float(1 / step), bias + lift)
    r = _remainder(inside, n, step)
    r = r if log_of_base == 1 else r * float(log_of_base)
    if can_scale:
        return call("scale", _small_exp(r), n)
    # 2^n may not be a normal number, so it comes in two factors. Only the second product rounds.
    if is_small:
        return _small_exp(r, 2.0**-lift) * power_of_two(biased, x)
    half = biased >> 1
    return _small_exp(r) * power_of_two(half, x) * power_of_two(biased - half, x)


def _is_never_positive(x: Expr) -> bool:
    """Whether the form of `x` shows it. The result then needs fewer steps, and is the same."""
    match x:
        case Call("neg", (Call("abs"),)):
            return True
        case Select(Binary(Op.LT, limit, value), capped, kept):
            return capped is limit and kept is value and constant_of(limit) == 0
    return False


def _remainder(x: Expr, n: Expr, step: Fraction) -> Expr:
    """`x - n * step`. The first term of `step` is short enough that its product is exact."""
    if step == 1:
        return x - n
    _, fraction_bits, bias = format_of(x)
    return subtract_multiple(x, n, split(step, [fraction_bits - bias.bit_length()]))


def _small_exp(r: Expr, factor: float = 1) -> Expr:
    """`exp(r) * factor`, where the factor is a power of two."""
    terms = [term * factor for term in (1, 1, *_EXPM1[r.dtype.scalar])]
    return polynomial(r, {r.dtype.scalar: terms})


def _small_expm1(r: Expr) -> Expr:
    return fma(r * r, polynomial(r, _EXPM1), r)
