"""Random index expressions and facts, and their values at every point of a small grid."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from tecc.arith.facts import Facts
from tecc.ir import build as b
from tecc.ir.dtypes import INDEX, INT8, UINT8
from tecc.ir.expr import TRUE, Binary, Const, Expr, Var, const
from tecc.ir.operators import Op
from tecc.ir.printer import show
from tecc.ir.walk import postorder

N, X, Y, Z = VARIABLES = tuple(Var(name, INDEX) for name in "nxyz")
"""The size `n`, and three loop variables, outermost first."""
REACH = 7
_GRID = dict(zip(VARIABLES, np.ix_(*[np.arange(-REACH, REACH + 1)] * 4), strict=True))
_SHAPE = (2 * REACH + 1,) * 4

_AFFINE = [Op.ADD, Op.ADD, Op.SUB, Op.MIN, Op.MAX]
_BY_CONSTANT = [Op.MUL, Op.MUL, Op.FLOORDIV, Op.FLOORMOD]
_OTHERS = [Op.MUL, Op.FLOORDIV, Op.FLOORMOD, Op.TRUNCDIV, Op.TRUNCMOD, Op.AND, Op.OR, Op.XOR]
_RELATIONS = [b.less, b.less, b.at_most, b.at_most, b.equal, b.unequal]


def values(expr):
    """Return the value of an expression at each point, with one dimension for each variable."""
    known = dict(_GRID)
    for node in postorder((expr,), known):
        operands = [known[operand] for operand in node.operands]
        known[node] = b.as_array(node) if isinstance(node, Const) else b.apply_node(node, operands)
    return np.broadcast_to(known[expr], _SHAPE)


class Draw:
    """Makes expressions from a random generator, which hypothesis controls and shrinks."""

    def __init__(self, rng, is_affine):
        self.rng, self.is_affine = rng, is_affine

    def index(self, depth, variables=VARIABLES):
        pick = self.rng.choice
        kind = self.rng.randrange(12) if depth else 0
        if kind == 0:
            return pick(variables) if self.rng.randrange(4) < 3 else const(self.rng.randint(-4, 9))
        a = self.index(depth - 1, variables)
        if kind < 5:
            op = pick(_BY_CONSTANT)
            signed = [-2, 0] if op is Op.MUL or not self.is_affine else []
            return Binary(op, a, const(pick([2, 3, 4, 6, 8, 1, *signed])))
        other = self.index(self.rng.randrange(depth), variables)
        if kind == 9:
            return b.select(self.condition(0, variables), a, other)
        if kind < 9 or self.is_affine:
            return Binary(pick(_AFFINE), a, other)
        if kind == 10:
            return Binary(pick(_OTHERS), a, other)
        count = const(self.rng.randint(-1, 3))
        narrowed = b.cast(b.cast(a * 16, pick([INT8, UINT8])), INDEX)
        return pick([a << count, a >> count, a & (count * 2 + 1), narrowed, a * other])

    def condition(self, depth, variables=VARIABLES):
        kind = self.rng.randrange(5) if depth else 0
        if kind < 2:
            sides = (self.index(self.rng.randint(0, depth + 1), variables) for _ in range(2))
            return self.rng.choice(_RELATIONS)(*sides)
        first, second = (self.condition(depth - 1, variables) for _ in range(2))
        return [first & second, first | second, b.call("not", first)][kind - 2]

    def place(self):
        """Return a nest of three loops, with some conditions inside."""
        facts, condition, ranges = Facts(), TRUE, {}
        if self.rng.randrange(2):
            condition = b.at_least(N, self.rng.randint(0, 1))
            facts = facts.assuming(condition)
        for depth, var in enumerate(VARIABLES[1:], 1):
            start, stop = const(0), const(self.rng.randint(1, REACH))
            start = self.index(1, VARIABLES[:depth]) if self.rng.randrange(4) == 3 else start
            stop = self.index(1, VARIABLES[:depth]) if self.rng.randrange(3) == 2 else stop
            ranges[var] = start, stop
            facts = facts.in_loop(var, start, stop)
            condition = b.all_of([condition, b.at_most(start, var), b.less(var, stop)])
        for _ in range(self.rng.randint(0, 2)):
            extra = self.condition(self.rng.randint(0, 1))
            if np.any(values(condition & extra)):
                facts, condition = facts.assuming(extra), b.both(condition, extra)
        return Place(facts, condition, ranges)


class Place(NamedTuple):
    facts: Facts
    condition: Expr
    """The same as `facts`, in a form that can be evaluated."""
    ranges: dict

    def assert_always(self, claim):
        broken = np.argwhere(values(self.condition) & ~values(claim)) - REACH
        assert not len(broken), (
            f"{show(claim)} is false at n, x, y, z = {broken[0]}, where {show(self.condition)}"
        )


def draws(is_affine=False):
    # Hypothesis shrinks the first kind, and the second kind gives larger expressions.
    generators = st.randoms(use_true_random=False) | st.randoms(use_true_random=True)
    return generators.map(lambda rng: Draw(rng, is_affine))
