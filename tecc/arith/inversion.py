"""Inverts an index map: given a position, which points of a loop nest are mapped to it?

The answer is a smaller nest. Linear equations are solved by elimination, which gives loops of
fixed length and copes with symbolic strides, and `//` and `%` are first made linear. isl bounds the
loops that are left in anything else, such as a clamp.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from tecc.arith import isl
from tecc.arith.division import divide
from tecc.arith.extremes import highest, lowest
from tecc.arith.facts import Facts
from tecc.arith.poly import Poly, is_ring_operation
from tecc.arith.simplify import simplified_poly, simplify
from tecc.ir.build import (
    all_of,
    at_least,
    both,
    ceil_div,
    conjuncts,
    constant_of,
    equal,
    less,
    maximum,
    minimum,
)
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import FALSE, ONE, TRUE, ZERO, Binary, Const, Expr, Var
from tecc.ir.operators import Op
from tecc.ir.walk import Rule, postorder, rewriter, substituter

_DIVISIONS: Final = (Op.FLOORDIV, Op.FLOORMOD)
_MAX_SLOPE: Final = 1 << 31
"""A step multiplies slopes, and their product must not wrap."""


class Loop(NamedTuple):
    """`var` runs over `range(begin, begin + extent)`, which may depend on the loops outside."""

    var: Var
    begin: Expr
    extent: Expr

    def map(self, change: Rule) -> Loop:
        return Loop(self.var, change(self.begin), change(self.extent))


class Preimage(NamedTuple):
    """Each point of `loops` at which `condition` holds is one point of the old nest."""

    loops: tuple[Loop, ...]
    condition: Expr
    values: dict[Var, Expr]
    """The old variables at that point."""


def within(loops: Iterable[Loop], facts: Facts) -> Facts:
    for var, begin, extent in loops:
        facts = facts.in_loop(var, begin, simplify(begin + extent))
    return facts


def invert(loops: Sequence[Loop], condition: Expr, facts: Facts) -> Preimage | None:
    """Find the points of a nest that satisfy a condition, such as `2 * i + k == x`.

    Return None if the only way found is to test all the values of a loop.
    """
    system = _System(loops, condition, facts)
    while system.step():
        pass
    return system.preimage()


class _System:
    """Equations in unknowns, each of which runs from 0 to its extent."""

    def __init__(self, loops: Sequence[Loop], condition: Expr, facts: Facts) -> None:
        self.outer = self.facts = facts
        self.extents: dict[Var, Expr] = {}
        self.values: dict[Var, Expr] = {}
        self.equations: list[Expr] = []
        """Each must be 0."""
        self.conditions: list[Expr] = []
        self.implied: set[Var] = set()
        """The unknowns whose range follows from the other conditions."""
        self.edges: list[Expr] = []
        """Conditions that may leave only a few values of the unknowns in them."""
        for var, begin, extent in loops:
            at = substituter(self.values)
            own = Var(var.name, INDEX)
            self.values[var] = own if begin is ZERO else at(begin) + own
            self.extents[own] = extent = simplify(at(extent), self.facts)
            if not self.is_ragged(own):
                self.conditions.append(at_least(extent, 1))
                self.facts = self.facts.in_loop(own, ZERO, extent)
        for part in conjuncts(substituter(self.values)(condition)):
            if isinstance(part, Binary) and part.op is Op.EQ and part.a.dtype is INDEX:
                self.equations.append(part.a - part.b)
            else:
                self.conditions.append(part)
        for var in [var for var, extent in self.extents.items() if extent is ONE]:
            self.eliminate(var, ZERO)
        nodes = postorder(self.equations)
        self.spare_divisions = sum(isinstance(x, Binary) and x.op in _DIVISIONS for x in nodes)

    def unknowns_in(self, expr: Expr) -> list[Var]:
        return [var for var in self.extents if var in expr.vars]

    def is_ragged(self, var: Var) -> bool:
        return bool(self.unknowns_in(self.extents[var]))

    def length(self, var: Var) -> float:
        extent = self.extents[var]
        return extent.value if isinstance(extent, Const) else math.inf

    def eliminate(self, var: Var, value: Expr) -> None:
        extent = self.extents[var]
        if var not in self.implied:
            inside = all_of((at_least(value, 0), less(value, extent)))
            (self.edges if self.is_ragged(var) else self.conditions).append(inside)
        del self.extents[var]
        change = substituter({var: value})
        for table in (self.extents, self.values):
            table.update({key: change(expr) for key, expr in table.items()})
        for exprs in (self.equations, self.conditions, self.edges):
            exprs[:] = map(change, exprs)

    def fresh(self, beside: Var, extent: Expr, *, is_implied: bool) -> Expr:
        """Add an unknown, in the place of the nest where another one is."""
        extent = simplify(extent, self.facts)
        if extent is ONE and is_implied:
            return ZERO
        var, order = Var(beside.name, INDEX), list(self.extents.items())
        order.insert(list(self.extents).index(beside) + 1, (var, extent))
        self.extents = dict(order)
        if is_implied:
            self.implied.add(var)
        else:
            self.facts = self.facts.in_loop(var, ZERO, extent)
        return var

    def step(self) -> bool:
        """Make progress on the simplest equation that allows any."""
        self.equations = [simplified_poly(x, self.facts).expr() for x in self.equations]
        self.equations.sort(key=lambda equation: len(self.unknowns_in(equation)))
        if any(abs(c) > _MAX_SLOPE for x in self.equations for c in Poly.of(x).terms.values()):
            return False
        counts = dict(enumerate(len(self.unknowns_in(x)) for x in self.equations))
        if any(self.solve_ragged(n) or (counts[n] == 1 and self.solve_linear(n)) for n in counts):
            return True
        # Solving can bring in new divisions, so there has to be an end to them.
        if self.spare_divisions and any(map(self.remove_division, self.divisions())):
            self.spare_divisions -= 1
            return True
        return any(counts[n] > 1 and self.solve_linear(n) for n in counts)

    def solve_ragged(self, number: int) -> bool:
        """Such an unknown goes first, or its extent might come to depend on itself."""
        poly = Poly.of(self.equations[number])
        for var in filter(self.is_ragged, reversed(self.unknowns_in(self.equations[number]))):
            if (line := poly.linear_in(var)) and line[0].constant in (1, -1):
                del self.equations[number]
                self.eliminate(var, (-line[0] * line[1]).expr())
                return True
        return False

    def solve_linear(self, number: int) -> bool:
        unknowns = self.unknowns_in(self.equations[number])
        rest, slopes = Poly.of(self.equations[number]), dict[Var, Poly]()
        for var in unknowns:
            line = rest.linear_in(var)
            if line is None or line[0].uses(unknowns) or self.is_ragged(var):
                return False
            slopes[var], rest = line
        # The longest loop is the one to lose. Among equals it is the first, unless one comes free.
        order = sorted(unknowns, key=lambda var: (-self.length(var), var not in self.implied))
        if len(order) > 1 and (step := self.common_factor(slopes.values())):
            terms = (Poly.of(var) * divide(x, step, self.facts)[0] for var, x in slopes.items())
            self.conditions.append(equal(rest.expr() % step.expr(), 0))
            self.equations[number] = sum(terms, divide(rest, step, self.facts)[0]).expr()
            return True
        return self.take_digit(number, order, slopes, rest) or self.pivot(number, order, slopes)

    def common_factor(self, slopes: Iterable[Poly]) -> Poly | None:
        """Return a factor above 1 of all the slopes."""
        every = list(slopes)
        choices = [x * sign for x in every for sign in (1, -1) if x.constant is None]
        choices.append(Poly.of(math.gcd(*(c for x in every for c in x.terms.values()))))
        for factor in choices:
            is_usable = factor.constant != 1 and self.facts.proves(factor - 1)
            if is_usable and all(divide(x, factor, self.facts)[1].constant == 0 for x in every):
                return factor
        return None

    def take_digit(
        self, number: int, order: list[Var], slopes: dict[Var, Poly], rest: Poly
    ) -> bool:
        """From `s * i + k == x` follows `k == x % s + s * t`, and `i + t == x // s`."""
        for var in (var for var in order if slopes[var].constant in (1, -1)):
            others = {other: x * slopes[var] for other, x in slopes.items() if other is not var}
            if not (others and (step := self.common_factor(others.values()))):
                continue
            stride, extent = step.expr(), self.extents[var]
            turns = ONE if self.facts.proves(step - Poly.of(extent)) else ceil_div(extent, stride)
            count = Poly.of(simplify(turns, self.facts)).constant
            if var is order[0] and (count is None or count > max(map(self.length, others))):
                continue  # As with a dilation, `t` would be the loop to lose anyway.
            total = (-rest * slopes[var]).expr()
            turn = self.fresh(var, turns, is_implied=var not in self.implied)
            terms = (Poly.of(other) * divide(x, step, self.facts)[0] for other, x in others.items())
            self.equations[number] = sum(terms, Poly.of(turn - total // stride)).expr()
            self.eliminate(var, total % stride + stride * turn)
            return True
        return False

    def pivot(self, number: int, order: list[Var], slopes: dict[Var, Poly]) -> bool:
        """Solve for the longest loop. Another then takes only the values that divide evenly."""
        var, equation = order[0], Poly.of(self.equations[number])
        sign = 1 if self.facts.proves(slopes[var] - 1) else -1
        step, total = slopes[var] * sign, equation.split(var)[1] * -sign
        if not self.facts.proves(step - 1):
            return False
        del self.equations[number]
        self.eliminate(var, total.expr() // step.expr())
        size = step.constant
        for other in order[1:] if size and size > 1 else ():
            slope, rest = total.split(other)
            if size and slope.constant and math.gcd(slope.constant, size) == 1:
                first = (rest * pow(-slope.constant, -1, size)).expr() % size
                turns = ceil_div(self.extents[other], size)
                turn = self.fresh(other, turns, is_implied=other not in self.implied)
                self.eliminate(other, first + turn * size)
                return True
        self.conditions.append(equal(total.expr() % step.expr(), 0))
        return True

    def divisions(self) -> list[Binary]:
        """List the innermost divisions of unknowns, in the equations that hold nothing worse."""
        found: list[Binary] = []
        for equation in self.equations:
            nodes = [x for x in postorder([equation]) if x.operands and self.unknowns_in(x)]
            others = [node for node in nodes if not is_ring_operation(node)]
            own = [x for x in others if isinstance(x, Binary) and x.op in _DIVISIONS]
            if len(own) == len(others) and not any(self.unknowns_in(x.b) for x in own):
                found += [x for x in own if set(own).isdisjoint(postorder([x.a]))]
        return sorted(found, key=lambda node: constant_of(node.b) or math.inf)

    def remove_division(self, node: Binary) -> bool:
        """Make unknowns of `x // d` and `x % d`, with the equation `x == d * q + r`."""
        unknowns, quotient, remainder = self.unknowns_in(node), node.a // node.b, node.a % node.b
        running = {var: (ZERO, extent) for var, extent in self.extents.items()}
        low, high = (end(Poly.of(quotient), running, self.facts) for end in (lowest, highest))
        is_plain = not any(map(self.is_ragged, unknowns)) and self.facts.proves(Poly.of(node.b) - 1)
        if low is None or high is None or not is_plain:
            return False
        r = self.fresh(unknowns[-1], node.b, is_implied=False)
        q = low.expr() + self.fresh(unknowns[-1], (high - low + 1).expr(), is_implied=True)

        def change(x: Expr) -> Expr:
            if isinstance(x, Binary) and x.op in _DIVISIONS and x.a is node.a:
                return (
                    q
                    if x is quotient
                    else r
                    if x is remainder
                    else Binary(x.op, q * node.b + r, x.b)
                )
            return x

        self.equations = [*map(rewriter(change), self.equations)]
        if isinstance(node.a, Var):
            self.eliminate(node.a, q * node.b + r)
        else:
            self.equations.append(node.a - q * node.b - r)
        return True

    def preimage(self) -> Preimage | None:
        self.edges += [equal(equation, 0) for equation in self.equations]
        order = sorted(self.extents, key=self.is_ragged)
        loops = [Loop(var, ZERO, self.extents[var]) for var in order]
        edges = simplify(all_of(self.edges), within(loops, self.outer))
        tied = edges.vars.union(*(x.extent.vars for x in loops if x.var in edges.vars))
        if loose := [loop for loop in loops if loop.var in tied]:
            inside = all_of(all_of((at_least(x.var, 0), less(x.var, x.extent))) for x in loose)
            spans = isl.spans(all_of((inside, edges)), [loop.var for loop in loose])
            if spans is None:
                return None
            for loop, (first, last) in zip(loose, spans, strict=True):
                begin, end = maximum(first, 0), minimum(last + 1, loop.extent)
                loops[order.index(loop.var)] = Loop(loop.var, begin, maximum(end - begin, 0))
        loops = [loop.map(lambda bound: simplify(bound, self.outer)) for loop in loops]
        if any(isinstance(x.extent, Const) and x.extent.value <= 0 for x in loops):
            return Preimage((), FALSE, {})
        fixed = substituter({loop.var: loop.begin for loop in loops if loop.extent is ONE})
        loops = [loop.map(fixed) for loop in loops if loop.extent is not ONE]
        facts = within(loops, self.outer)
        condition = TRUE
        for part in map(fixed, (*self.conditions, *self.edges)):
            condition = both(condition, simplify(part, facts))
            facts = facts.assuming(part)
        values = {var: simplify(fixed(value), facts) for var, value in self.values.items()}
        return Preimage(tuple(loops), condition, values)
