"""Symbolic bounds on an index while some loops run and the others stand still."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tecc.arith.division import divide
from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.arith.simplify import extreme
from tecc.ir.expr import Binary, Expr, Select, Var
from tecc.ir.operators import Op

Ranges = Mapping[Var, tuple[Expr, Expr]]
"""The start and the stop of each running loop."""

Caps = Sequence[tuple[Poly, int]]
"""Sums of running loops, each with a value that a guard keeps it from exceeding."""

_MAX_NESTING = 24


def lowest(index: Poly, running: Ranges, facts: Facts) -> Poly | None:
    """Return a lower bound that is free of the running loops and of loads, if one is found.

    `facts` must hold wherever the bound is used. They may also cover the running loops.
    """
    return _Bounder(running, facts).bound(index, upper=False)


def highest(index: Poly, running: Ranges, facts: Facts, caps: Caps = ()) -> Poly | None:
    return _Bounder(running, facts, caps).bound(index, upper=True)


class _Bounder:
    def __init__(self, running: Ranges, facts: Facts, caps: Caps = ()) -> None:
        self.running = running
        self.caps = caps
        self.facts = facts
        self.nesting = 0
        self.known: dict[tuple[Expr, bool], Poly | None] = {}

    def moves(self, atom: Expr) -> bool:
        return atom.reads or not atom.vars.isdisjoint(self.running)

    def bound(self, index: Poly, upper: bool) -> Poly | None:
        if not self.facts.is_exact(index):
            return None
        for part, most in self.caps if upper else ():
            if part.terms.items() <= index.terms.items():
                index = index - part + most
        total = Poly.of(0)
        for monomial, coefficient in index.terms.items():
            term = Poly({tuple(atom for atom in monomial if not self.moves(atom)): coefficient})
            moving = [atom for atom in monomial if self.moves(atom)]
            low, high = self.facts.interval(term)
            if moving and low < 0 < high:
                return None
            for atom in moving:
                end = self.atom(atom, upper == (low >= 0))
                if end is None or (len(moving) > 1 and not self.is_natural(atom)):
                    return None
                term *= end
            total += term
        return total

    def is_natural(self, atom: Expr) -> bool:
        """A product rises with each factor only if none can be negative."""
        least = self.atom(atom, upper=False)
        return least is not None and self.facts.proves(least)

    def atom(self, atom: Expr, upper: bool) -> Poly | None:
        if (atom, upper) not in self.known:
            self.nesting += 1
            found = self.symbolic(atom, upper) if self.nesting < _MAX_NESTING else None
            self.nesting -= 1
            if found is None and math.isfinite(end := self.facts.interval_of(atom)[upper]):
                found = Poly.of(end)
            self.known[atom, upper] = found
        return self.known[atom, upper]

    def symbolic(self, atom: Expr, upper: bool) -> Poly | None:
        match atom:
            case Var():
                start, stop = self.running[atom]
                return self.bound(Poly.of(stop) - 1 if upper else Poly.of(start), upper)
            case Binary(Op.FLOORDIV | Op.FLOORMOD as op, a, b):
                divisor = Poly.of(b)
                if self.moves(b) or not self.facts.proves(divisor):
                    return None
                if op is Op.FLOORMOD:
                    last = extreme(Op.MAX, divisor - 1, Poly.of(0), self.facts)
                    return last if upper else Poly.of(0)
                end = self.bound(Poly.of(a), upper)
                return None if end is None else divide(end, divisor, self.facts)[0]
            case Binary(Op.MIN | Op.MAX as op, a, b):
                return self.either(op, a, b, upper)
            case Select(_, a, b):
                return self.either(Op.MAX if upper else Op.MIN, a, b, upper)
        return None

    def either(self, op: Op, a: Expr, b: Expr, upper: bool) -> Poly | None:
        first, second = self.bound(Poly.of(a), upper), self.bound(Poly.of(b), upper)
        if first is not None and second is not None:
            return extreme(op, first, second, self.facts)
        # Either operand alone bounds a minimum from above, and a maximum from below.
        return (first or second) if upper == (op is Op.MIN) else None
