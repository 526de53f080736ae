"""What the algebra must be able to conclude, for lowered code to be quick."""

import pytest

from tecc.arith import isl
from tecc.arith.extremes import highest, lowest
from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.ir import build as b
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import FALSE, TRUE, ZERO, Var, const
from tecc.ir.printer import show

n, m, jo, ji, fused = (Var(name, INDEX) for name in ("n", "m", "jo", "ji", "fused"))
j = jo * 24 + ji
SPLIT = Facts().in_loop(jo, ZERO, b.ceil_div(n, 24)).in_loop(ji, ZERO, const(24))


@pytest.mark.parametrize(
    ("given", "simplest"),
    [
        (j // 24, jo),
        (j % 24, ji),
        (j // 8, jo * 3 + ji // 8),
        (j % 8, ji % 8),
        (j // 48, jo // 2),
        (j // 24 * 24 + j % 24, j),
        (j - jo * 24, ji),
        (b.minimum(ji, 23), ji),
        (b.maximum(j, 0), j),
        (b.less(jo * 24, n), TRUE),
        (b.less(j, 0), FALSE),
        (b.equal(ji, 24), FALSE),
    ],
    ids=show,
)
def test_a_split_index(given, simplest):
    assert show(simplify(given, SPLIT)) == show(simplest)


def test_the_guard_of_a_ragged_split_stays():
    assert simplify(b.less(j, n), SPLIT).vars == {jo, ji, n}


def test_a_full_tile_needs_no_guard():
    facts = Facts().in_loop(jo, ZERO, n // 24).in_loop(ji, ZERO, const(24))
    assert facts.holds(b.less(j, n))


def test_a_fused_loop_is_contiguous():
    facts = Facts().assuming(b.at_least(m, 1)).in_loop(fused, ZERO, n * m)
    assert simplify(fused // m * m + fused % m, facts) is fused


def test_a_symbolic_split_is_undone():
    facts = Facts().in_loop(jo, ZERO, n).in_loop(ji, ZERO, m)
    assert simplify((jo * m + ji) // m, facts) is jo
    assert simplify((jo * m + ji) % m, facts) is ji


def test_the_extremes_of_a_stencil_over_a_tile():
    running = {ji: (ZERO, const(24))}
    assert lowest(Poly.of(j - 1), running, SPLIT) == Poly.of(jo * 24 - 1)
    assert highest(Poly.of(j + 1), running, SPLIT) == Poly.of(jo * 24 + 24)


def test_isl_gives_the_first_read_past_the_end():
    inside = b.both(b.at_least(ji, 0), b.less(ji, 10))
    assert isl.solve(b.both(inside, b.at_least(ji * 2 + 1, 15)), [ji]) == (TRUE, {ji: 7})
    assert isl.solve(b.both(inside, b.equal(ji * 2, 7)), [ji]).exist_when is FALSE
