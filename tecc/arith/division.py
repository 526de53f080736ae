"""The algebra of `//` and `%`, which undoes what `split` and `fuse` do to indices."""

from __future__ import annotations

import math

from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.ir.expr import Binary, const
from tecc.ir.operators import Op


def divide(x: Poly, divisor: Poly, facts: Facts) -> tuple[Poly, Poly]:
    """Return `x // divisor` and `x % divisor` in their simplest known form."""
    size = divisor.constant
    if size == 0:
        return Poly.of(0), Poly.of(0)
    if size is not None and x.constant is not None:
        return Poly.of(const(x.constant // size)), Poly.of(x.constant % size)
    if not (facts.is_exact(x) and facts.proves(divisor - 1)):
        return _atoms(x, divisor)
    # (d * q + r) // d == q + r // d, and (d * q + r) % d == r % d.
    whole, rest = _multiples(x, divisor)
    if size is not None:
        quotient, remainder = _divide_by_constant(rest, size, facts)
    elif facts.proves(rest) and facts.proves(divisor - rest - 1):
        quotient, remainder = Poly.of(0), rest
    else:
        quotient, remainder = _atoms(rest, divisor)
    return whole + quotient, remainder


def _atoms(x: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    a, b = x.expr(), divisor.expr()
    return Poly.of(a // b), Poly.of(a % b)


def _multiples(x: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """Return `whole` and `rest` such that `x` is `divisor * whole + rest`."""
    if len(divisor.terms) > 1:
        return Poly.of(0), x
    ((factors, scale),) = divisor.terms.items()
    slope = x
    for atom in factors:
        slope = slope.split(atom)[0]
    whole = Poly({m: c // scale for m, c in slope.terms.items() if c % scale == 0})
    if not factors:
        whole += x.offset // scale - whole.offset
    return whole, x - whole * divisor


def _divide_by_constant(x: Poly, size: int, facts: Facts) -> tuple[Poly, Poly]:
    low, high = facts.interval(x)
    if low > -math.inf:
        # All values lie between the same two multiples.
        floor = low // size * size
        if high < floor + size or facts.proves(-x + floor + size - 1):
            return Poly.of(floor // size), x - floor
    # With 0 <= r < g, and g a factor of d: (g * q + r) // d == q // (d / g).
    factors = {math.gcd(c, size) for m, c in x.terms.items() if m} - {1, size}
    for factor in sorted(factors, reverse=True):
        coarse, fine = _multiples(x, Poly.of(factor))
        low, high = facts.interval(fine)
        if low >= 0 and high < factor:
            quotient, remainder = divide(coarse, Poly.of(size // factor), facts)
            return quotient, remainder * factor + fine
    quotient, remainder = _atoms(x, Poly.of(size))
    match x.atoms:
        case [Binary(Op.FLOORDIV | Op.FLOORMOD as op, a, b) as atom] if x.terms.get((atom,)) == 1:
            inner = Poly.of(b).constant
            if inner is None or inner <= 0 or len(x.terms) > 1 + bool(x.offset):
                return quotient, remainder
            if op is Op.FLOORDIV:  # (a // b + c) // d == (a + b * c) // (b * d)
                quotient = _atoms(Poly.of(a) + inner * x.offset, Poly.of(inner * size))[0]
            elif inner % size == 0:  # (a % (k * d) + c) % d == (a + c) % d
                remainder = _atoms(Poly.of(a) + x.offset, Poly.of(size))[1]
    return quotient, remainder


def recombine(poly: Poly, facts: Facts) -> Poly:
    """Replace `x // d * d + x % d` by `x`. This is what makes a fused loop contiguous."""
    for atom in poly.atoms:
        if not (isinstance(atom, Binary) and atom.op is Op.FLOORMOD):
            continue
        x, divisor = Poly.of(atom.a), Poly.of(atom.b)
        slope, rest = poly.split(atom)
        if not rest.atoms or not facts.proves(divisor - 1):
            continue
        partner = divide(x, divisor, facts)[0] * divisor * slope
        wanted = [(m, c) for m, c in partner.terms.items() if m]
        if wanted and all(rest.terms.get(m) == c for m, c in wanted):
            return recombine(rest - partner + x * slope, facts)
    return poly
