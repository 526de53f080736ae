"""What is known at one point of a program, and a small prover on top of it.

To show `goal >= 0`, the prover tries intervals. If they do not settle it, it takes the innermost
atom, replaces it with one of its bounds, and tries again: Fourier-Motzkin elimination along a few
paths only. It is sound and quick, and it may fail to prove what is true.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from tecc.arith.intervals import (
    EVERYTHING,
    Interval,
    depends_on_operands,
    intersect,
    may_wrap,
    multiply,
    node_interval,
)
from tecc.arith.poly import Poly, inequalities
from tecc.ir.build import conjuncts, negate
from tecc.ir.dtypes import INT64
from tecc.ir.expr import Binary, Const, Expr, Select, Var
from tecc.ir.operators import Op
from tecc.ir.walk import postorder

_STEPS_PER_PROOF: Final = 60


class Facts:
    """An immutable set of loop ranges and conditions. Adding to it gives a new one."""

    def __init__(self, *, memory_is_fixed: bool = False) -> None:
        self._memory_is_fixed = memory_is_fixed
        """Whether a load always gives the same value, so that facts about one stay true."""
        self._depths: dict[Var, int] = {}
        self._ranges: dict[Expr, Interval] = {}
        self._inequalities: dict[Expr, tuple[Poly, ...]] = {}
        """Polynomials that are at least 0, each under its innermost atom."""
        self.truths: dict[Expr, bool] = {}
        self._reset_caches()

    def _reset_caches(self) -> None:
        self._intervals: dict[Expr, Interval] = {}
        self._proofs: dict[Poly, bool] = {}
        self._steps_left = 0
        self.widened: tuple[Facts, Var] | None = None
        """Facts that say as much as these about anything that does not use the variable."""
        self.simplified: dict[Expr, Expr | Poly] = {}
        """The simplifier's results under these facts."""

    def _copy(self) -> Facts:
        facts = object.__new__(Facts)
        facts.__dict__.update(self.__dict__)
        facts._ranges, facts._inequalities = dict(self._ranges), dict(self._inequalities)
        facts._reset_caches()
        return facts

    def in_loop(self, var: Var, start: Expr, stop: Expr) -> Facts:
        """Return the facts inside `for var in range(start, stop)`."""
        facts = self._copy()
        facts._depths = {**self._depths, var: len(self._depths) + 1}
        if isinstance(start, Const) and isinstance(stop, Const) and var not in self._depths:
            # By far the commonest case, since each unrolled copy is one.
            facts._ranges[var] = start.value, stop.value - 1
            facts.widened = self, var
            return facts
        position = Poly.of(var)
        for first in _operands_of(Op.MAX, start):
            facts._add(position - first)
        for end in _operands_of(Op.MIN, stop):
            facts._add(end - position - 1)
            facts._add(end - Poly.of(start) - 1)
        return facts

    def with_wide_scalars(self, scalars: Iterable[Var]) -> Facts:
        """Return the facts where these variables are data, and may take any 64-bit value."""
        facts = self._copy()
        facts._ranges.update(dict.fromkeys(scalars, INT64.limits))
        return facts

    def assuming(self, condition: Expr) -> Facts:
        """Return the facts where `condition` holds."""
        facts = self._copy()
        facts.truths = dict(self.truths)
        for part in conjuncts(condition):
            if self._memory_is_fixed or not part.reads:
                facts.truths.update({part: True, negate(part): False})
                for poly in inequalities(part) or facts._off_the_edge(part):
                    facts._add(poly)
        return facts

    def _off_the_edge(self, condition: Expr) -> list[Poly]:
        """Where `a <= b` is known, `a != b` means `a < b`."""
        if not (isinstance(condition, Binary) and condition.op is Op.NE):
            return []
        return [gap - 1 for gap in inequalities(negate(condition)) or () if self.proves(gap)]

    def _add(self, poly: Poly) -> None:
        poly = poly.tightened()
        atoms = poly.atoms
        if not atoms or not self.is_exact(poly):
            return
        if not self._memory_is_fixed and any(atom.reads for atom in atoms):
            return
        atom = self.innermost(atoms)
        slope, rest = poly.split(atom)
        step, most = slope.constant, self.interval(rest)[1]
        if step is not None and most < math.inf:
            bound = (-(most // step), math.inf) if step > 0 else (-math.inf, most // -step)
            self._ranges[atom] = intersect(self._ranges.get(atom, EVERYTHING), bound)
        if step is None or rest.constant is None:
            self._inequalities[atom] = (poly, *self._inequalities.get(atom, ()))
        self._intervals, self._proofs = {}, {}
        # A fact about `x // d` alone is also one about `x`.
        if len(atoms) == 1 and step and isinstance(atom, Binary) and atom.op is Op.FLOORDIV:
            x, divisor = Poly.of(atom.a), Poly.of(atom.b).constant
            if divisor is not None and divisor > 0:
                self._add(rest * divisor + (x if step > 0 else -x + divisor - 1))

    def innermost(self, atoms: Sequence[Expr]) -> Expr:
        """Return the atom that changes fastest. A compound one comes before its own variables."""
        depths = self._depths
        return max(
            atoms,
            key=lambda atom: (
                max([depths.get(var, 0) for var in atom.vars], default=0),
                not isinstance(atom, Var),
                atom.serial,
            ),
        )

    def interval_of(self, expr: Expr) -> Interval:
        known = self._intervals
        if expr not in known and self.widened and self.widened[1] not in expr.vars:
            known[expr] = self.widened[0].interval_of(expr)
        elif expr not in known:
            for node in postorder((expr,), known, depends_on_operands):
                operands = [known[x] for x in node.operands] if depends_on_operands(node) else []
                found = node_interval(node, operands)
                known[node] = intersect(found, self._ranges.get(node, EVERYTHING))
        return known[expr]

    def interval(self, poly: Poly) -> Interval:
        low = high = 0
        for monomial, coefficient in poly.terms.items():
            term = self.interval_of(monomial[0]) if monomial else (1, 1)
            for atom in monomial[1:]:
                term = multiply(term, self.interval_of(atom))
            low += coefficient * term[coefficient < 0]
            high += coefficient * term[coefficient > 0]
        return low, high

    def is_exact(self, poly: Poly) -> bool:
        """Whether the machine's value of `poly` is its true value, so that order can be trusted."""
        intervals = [self.interval(poly), *map(self.interval_of, poly.atoms)]
        return poly.is_tame and not any(map(may_wrap, intervals))

    def holds(self, condition: Expr) -> bool:
        """Whether a condition is known to be true."""
        for part in conjuncts(condition):
            if not self.truths.get(part):
                polys = inequalities(part)
                if polys is None or not all(map(self.proves, polys)):
                    return False
        return True

    def proves(self, goal: Poly) -> bool:
        """Whether `goal >= 0` is known."""
        if goal.constant is not None:
            return goal.constant >= 0
        if self.widened and not goal.uses(self.widened[1:]):
            return self.widened[0].proves(goal)
        if goal not in self._proofs:
            self._steps_left = _STEPS_PER_PROOF
            self._proofs[goal] = self.is_exact(goal) and self._search(goal)
        return self._proofs[goal]

    def constant_bound(self, poly: Poly, limit: int) -> int | None:
        """Return the least number from 0 to `limit` that `poly` is known not to exceed."""
        if not self.proves(-poly + limit):
            return None
        low, high = 0, limit
        while low < high:
            # Such bounds are usually small, so look there first.
            probe = min((low + high) // 2, 2 * low + 1)
            low, high = (low, probe) if self.proves(-poly + probe) else (probe + 1, high)
        return high

    def _search(self, goal: Poly) -> bool:
        goal = goal.tightened()
        low, high = self.interval(goal)
        self._steps_left -= 1
        if low >= 0 or high < 0 or self._steps_left < 0:
            return bool(low >= 0)
        atoms = goal.atoms
        if any(may_wrap(self.interval_of(atom)) for atom in atoms):
            return False
        atom = self.innermost(atoms)
        if any(self._eliminate(goal, atom, fact) for fact in self._inequalities.get(atom, ())):
            return True
        for choice in atoms:
            if (cases := self._cases(goal, choice)) and all(map(self._search, cases)):
                return True
        return any(self._eliminate(goal, atom, fact) for fact in self._nature(atom))

    def _eliminate(self, goal: Poly, atom: Expr, fact: Poly) -> bool:
        """Try to prove `goal` by using `fact >= 0` to remove `atom` from it."""
        slope, rest = goal.split(atom)
        scale, bound = fact.split(atom)
        (slope_low, slope_high), (scale_low, scale_high) = (
            self.interval(slope),
            self.interval(scale),
        )
        if slope_high <= 0 and scale_high < 0:
            slope, scale = -slope, -scale
        elif not (slope_low >= 0 and scale_low > 0):
            return False
        # For integers, `goal >= 0` is the same as `scale * goal + scale - 1 >= 0`.
        return self._search(scale * rest - slope * bound + scale - 1)

    def _cases(self, goal: Poly, atom: Expr) -> list[Poly]:
        """Split on an atom that takes one of two values, if the goal needs both."""
        if isinstance(atom, Select):
            values = atom.then, atom.otherwise
        elif isinstance(atom, Binary) and atom.op in (Op.MIN, Op.MAX):
            values = atom.a, atom.b
        else:
            return []
        slope, rest = goal.split(atom)
        if isinstance(atom, Binary) and (self.interval(slope)[0] >= 0) == (atom.op is Op.MAX):
            return []
        return [slope * Poly.of(value) + rest for value in values]

    def _nature(self, atom: Expr) -> Iterator[Poly]:
        """Yield the inequalities that follow from what an atom is."""
        value = Poly({(atom,): 1})
        if isinstance(atom, Binary):
            a, b = Poly.of(atom.a), Poly.of(atom.b)
            if atom.op is Op.MIN:
                yield from (a - value, b - value)
            elif atom.op is Op.MAX:
                yield from (value - a, value - b)
            elif atom.op is Op.FLOORDIV and self.interval(b)[0] > 0 and self.is_exact(a):
                yield from (a - b * value, b * value + b - 1 - a)
            elif atom.op is Op.FLOORMOD and self.interval(b)[0] > 0:
                yield b - 1 - value
                if self.interval_of(atom.a)[0] >= 0:
                    yield a - value
        low, high = self.interval_of(atom)
        if low > -math.inf:
            yield value - low
        if high < math.inf:
            yield -value + high


def _operands_of(op: Op, expr: Expr) -> list[Poly]:
    """List the operands of nested uses of `op`."""

    def is_op(node: Expr) -> bool:
        return isinstance(node, Binary) and node.op is op

    return [Poly.of(node) for node in postorder((expr,), enter=is_op) if not is_op(node)]
