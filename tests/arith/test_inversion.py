"""`invert` against brute force: it must give each point that hits a position exactly once."""

import itertools
import operator
import random
from collections import defaultdict

import pytest

from tecc.arith.facts import Facts
from tecc.arith.inversion import Loop, invert, within
from tecc.ir.build import all_of, equal, less, maximum, minimum
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import ZERO, Var, const
from tecc.ir.walk import postorder

OPERATORS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max},
    **dict.fromkeys(("//",), lambda a, b: a // b if b else 0),
    **dict.fromkeys(("%",), lambda a, b: a % b if b else 0),
    **{"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne},
    **{"&": operator.and_, "|": operator.or_},
}


def function_of(expr):
    nodes = postorder([expr])

    def value(point):
        known = dict(point)
        for node in nodes:
            args = [known[x] for x in node.operands]
            if len(args) == 3:
                known[node] = args[1] if args[0] else args[2]
            elif args:
                known[node] = OPERATORS[node.op](*args) if args[1:] else not args[0]
            elif not node.vars:
                known[node] = node.value
        return known[expr]

    return value


def points(loops, outer):
    found = [outer]
    for var, begin, extent in loops:
        first, count = function_of(begin), function_of(extent)
        found = [{**p, var: first(p) + k} for p in found for k in range(count(p))]
    return found


def random_map(rng, size):
    loops = []
    for name in "ijk"[: rng.randint(1, 3)]:
        extents = [const(rng.randint(1, 7))] * 5 + [size, *(x.var + 1 for x in loops[:1])]
        begins = [ZERO] * 4 + [const(rng.randint(-2, 2)), *(x.var for x in loops[:1])]
        loops.append(Loop(Var(name, INDEX), rng.choice(begins), rng.choice(extents)))

    def linear():
        slopes = [*map(const, (1, 1, 1, -1, 2, 3, 4, 6, -2)), size]
        chosen = rng.sample(loops, rng.randint(1, len(loops)))
        return sum((x.var * rng.choice(slopes) for x in chosen), const(rng.randint(-2, 3)))

    def indices():
        x, a, b = linear(), rng.randint(2, 5), rng.randint(2, 3)
        return rng.choice(
            [
                *[[x]] * 4,
                *(
                    [x // a],
                    [x % a],
                    [x // a + linear()],
                    [(x // a + linear()) // b],
                    [minimum(maximum(x, 0), a)],
                ),
                *([x // a, x % a], [x // a // b, x // a % b, x % a], [x, linear()]),
            ]
        )

    return (
        loops,
        indices(),
        rng.choice([all_of([])] * 3 + [less(linear(), 5), equal(linear() % 3, 0)]),
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_maps(seed):
    rng, size, solved = random.Random(seed), Var("n", INDEX), 0
    for _ in range(25):
        loops, indices, condition = random_map(rng, size)
        target = [Loop(Var("x", INDEX), ZERO, const(9 // len(indices))) for _ in indices]
        hits = all_of([condition, *(equal(i, x.var) for i, x in zip(indices, target, strict=True))])
        found = invert(loops, hits, within(target, Facts()))
        solved += found is not None
        for n in (0, 1, 3) if found else ():
            expected, holds = defaultdict(list), function_of(condition)
            for point in filter(holds, points(loops, {size: n})):
                place = tuple(function_of(index)(point) for index in indices)
                expected[place].append([point[x.var] for x in loops])
            for place in itertools.product(*(range(x.extent.value) for x in target)):
                outer = {size: n, **{x.var: i for x, i in zip(target, place, strict=True)}}
                kept = filter(function_of(found.condition), points(found.loops, outer))
                got = [[function_of(found.values[x.var])(p) for x in loops] for p in kept]
                assert sorted(got) == sorted(expected[place])
    assert solved >= 15
