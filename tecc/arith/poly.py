"""Index expressions in normal form: integer polynomials over atoms.

An atom is any index that is not a sum or a product: a variable, `x // 4`, `min(x, y)`, a load.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Final, TypeGuard

from tecc.ir.build import product
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import ZERO, Binary, Const, Expr, Var, const
from tecc.ir.operators import Op
from tecc.ir.walk import postorder

Monomial = tuple[Expr, ...]
"""A product of atoms, oldest first. The empty one stands for 1."""

_RING: Final = frozenset({Op.ADD, Op.SUB, Op.MUL})
_EXPANSION: Final = "expansion"
_MAX_TERMS, _MAX_DEGREE = 64, 12
_MAX_COEFFICIENT = 1 << 52


class Poly:
    """A sum of monomials with integer coefficients, none of them zero. Never changed once made."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms: Final = terms

    @staticmethod
    def of(value: int | Expr) -> Poly:
        """Expand an index expression, or wrap a number."""
        if isinstance(value, int):
            return Poly({(): value} if value else {})
        if isinstance(value, Const):
            return Poly.of(value.value)
        if not is_ring_operation(value):
            return Poly({(value,): 1})
        # Each sum remembers its expansion, since every pass asks for it again.
        if _EXPANSION not in value.__dict__:
            for node in postorder((value,), enter=_is_unexpanded):
                if _is_unexpanded(node):
                    node.__dict__[_EXPANSION] = combine(node.op, Poly.of(node.a), Poly.of(node.b))
        expansion: Poly = value.__dict__[_EXPANSION]
        return expansion

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Poly | int) -> Poly:
        return self._plus(other, 1)

    def __sub__(self, other: Poly | int) -> Poly:
        return self._plus(other, -1)

    def _plus(self, other: Poly | int, sign: int) -> Poly:
        terms = dict(self.terms)
        for monomial, coefficient in (
            [((), other)] if isinstance(other, int) else other.terms.items()
        ):
            total = terms.get(monomial, 0) + sign * coefficient
            if total:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Poly(terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly({m: c * other for m, c in self.terms.items()} if other else {})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                both = left + right
                if left and right:
                    both = tuple(sorted(both, key=lambda atom: atom.serial))
                terms[both] = terms.get(both, 0) + a * b
        return Poly({m: c for m, c in terms.items() if c})

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if there are no atoms."""
        return self.offset if len(self.terms) == (() in self.terms) else None

    @property
    def atoms(self) -> list[Expr]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @property
    def is_tame(self) -> bool:
        """False for constants so large (a hash, say) that the sum may wrap and lose its order."""
        return all(abs(c) < _MAX_COEFFICIENT for c in self.terms.values())

    def uses(self, variables: Iterable[Var]) -> bool:
        wanted = frozenset(variables)
        return any(not wanted.isdisjoint(atom.vars) for m in self.terms for atom in m)

    def split(self, atom: Expr) -> tuple[Poly, Poly]:
        """Return `slope` and `rest` such that this is `slope * atom + rest`."""
        slope, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                slope[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Poly(slope), Poly(rest)

    def linear_in(self, var: Var) -> tuple[Poly, Poly] | None:
        """As `split`, or None if `var` also occurs in some other way."""
        slope, rest = self.split(var)
        return None if slope.uses((var,)) or rest.uses((var,)) else (slope, rest)

    def tightened(self) -> Poly:
        """Return the smallest polynomial that is at least 0 exactly when this one is."""
        common = math.gcd(*(c for m, c in self.terms.items() if m))
        if common <= 1:
            return self
        return Poly({m: c // common for m, c in self.terms.items() if c // common})

    def expr(self) -> Expr:
        """Write the polynomial as a person would: `(i * 4 + j) * n + k - 1`."""
        if len(self.terms) <= 1 and (constant := self.constant) is not None:
            return const(constant)
        added: list[Expr] = []
        subtracted: list[Expr] = []
        rest = self
        while (atom := rest._common_factor()) is not None:
            slope, rest = rest.split(atom)
            added.append(slope.expr() * atom)
        for monomial in sorted(filter(None, rest.terms), key=rest._importance):
            coefficient = rest.terms[monomial]
            term = product(monomial)
            term = term if abs(coefficient) == 1 else term * abs(coefficient)
            (added if coefficient > 0 else subtracted).append(term)
        offset = self.offset
        if not added:
            added, offset = [const(offset) if offset else ZERO], 0
        total = sum(added[1:], added[0])
        for term in subtracted:
            total -= term
        if offset:
            return total + offset if offset > 0 else total - -offset
        return total

    def _importance(self, monomial: Monomial) -> tuple[int, int, list[int]]:
        return -len(monomial), -abs(self.terms[monomial]), [atom.serial for atom in monomial]

    def _common_factor(self) -> Expr | None:
        products = [monomial for monomial in self.terms if len(monomial) > 1]
        if len(products) < 2:
            return None
        counts = Counter(atom for monomial in products for atom in set(monomial))
        atom = max(counts, key=lambda atom: (counts[atom], -atom.serial))
        return atom if counts[atom] > 1 else None


def is_ring_operation(node: Expr) -> TypeGuard[Binary]:
    return isinstance(node, Binary) and node.dtype is INDEX and node.op in _RING


def _is_unexpanded(node: Expr) -> TypeGuard[Binary]:
    return is_ring_operation(node) and _EXPANSION not in node.__dict__


def combine(op: Op, a: Poly, b: Poly) -> Poly:
    """Add, subtract or multiply. A product too large to multiply out becomes an atom."""
    if op is not Op.MUL:
        return a + b if op is Op.ADD else a - b
    if a.constant is None and b.constant is None:
        degree = max(map(len, a.terms)) + max(map(len, b.terms))
        if len(a.terms) * len(b.terms) > _MAX_TERMS or degree > _MAX_DEGREE:
            return Poly({(a.expr() * b.expr(),): 1})
    result = a * b
    if result.is_tame:
        return result
    return Poly({m: INDEX.wrap(c) for m, c in result.terms.items() if INDEX.wrap(c)})


def inequalities(condition: Expr) -> list[Poly] | None:
    """Write a comparison of indices as polynomials that must all be at least 0."""
    if not (isinstance(condition, Binary) and condition.a.dtype is INDEX):
        return None
    gap = Poly.of(condition.b) - Poly.of(condition.a)
    if not gap.is_tame:
        return None
    return {Op.LT: [gap - 1], Op.LE: [gap], Op.EQ: [gap, -gap]}.get(condition.op)
