"""Whatever the algebra concludes is true at every point with small signed coordinates."""

import math

import numpy as np
from hypothesis import given

from tecc.arith import isl
from tecc.arith.extremes import highest, lowest
from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.ir import build as b
from tecc.ir.expr import const
from tecc.ir.printer import show
from tests.arith.brute_force import REACH, VARIABLES, N, X, Y, Z, draws, values
from tests.properties.settings import seeded


@seeded(300)
@given(draws())
def test_a_simplified_index_keeps_its_value(draw):
    place, index = draw.place(), draw.index(4)
    place.assert_always(b.equal(index, simplify(index, place.facts)))


@seeded(200)
@given(draws())
def test_a_simplified_condition_keeps_its_value(draw):
    place, condition = draw.place(), draw.condition(2)
    place.assert_always(b.negate(condition ^ simplify(condition, place.facts)))


@seeded(200)
@given(draws())
def test_split_and_fused_indices_keep_their_values(draw):
    place, pick = draw.place(), draw.rng.choice
    sizes = [*map(const, (2, 3, 4, 6, 8, 12)), N, N * 2, N + 1]
    index = X * pick(sizes) + Y * pick([1, 2, -1, 4]) + pick([Z, 0, 1, -1, -5])
    for _ in range(draw.rng.randint(1, 3)):
        size = pick(sizes)
        whole, rest = index // size, index % size
        index = pick([whole, rest, whole * size + rest, whole * pick(sizes) + rest]) + pick(
            [0, 1, Z]
        )
    place.assert_always(b.equal(index, simplify(index, place.facts)))


@seeded(200)
@given(draws())
def test_the_prover_refuses_what_is_just_false(draw):
    place, index = draw.place(), draw.index(2) - draw.index(2)
    seen = values(index)[values(place.condition)]
    if seen.size:
        for gap in (index - int(seen.min()) - 1, const(int(seen.max())) - index - 1):
            assert not place.facts.proves(Poly.of(gap)), f"{show(gap)}, {show(place.condition)}"
            assert not place.facts.holds(b.at_least(gap, 0))


@seeded(200)
@given(draws())
def test_intervals_hold_every_value(draw):
    place, index = draw.place(), draw.index(3)
    for low, high in (place.facts.interval_of(index), place.facts.interval(Poly.of(index))):
        if math.isfinite(low):
            place.assert_always(b.at_least(index, low))
        if math.isfinite(high):
            place.assert_always(b.at_most(index, high))


@seeded(200)
@given(draws())
def test_extremes_bound_an_index_without_the_running_loops(draw):
    place, index = draw.place(), draw.index(3)
    running = {var: place.ranges[var] for var in draw.rng.choice([[Z], [Y, Z], [X, Y, Z]])}
    for find, is_beyond in ((lowest, b.at_most), (highest, b.at_least)):
        if (bound := find(Poly.of(index), running, place.facts)) is not None:
            assert bound.expr().vars.isdisjoint(running)
            place.assert_always(is_beyond(bound.expr(), index))


@seeded(60)
@given(draws(is_affine=True) | draws())
def test_isl_finds_exactly_the_sizes_that_have_a_solution(draw):
    unknowns = [X, Y, Z]
    box = b.all_of(b.both(b.at_least(var, -REACH), b.at_most(var, REACH)) for var in VARIABLES)
    condition = b.all_of([box, draw.condition(1), draw.condition(1), draw.condition(0)])
    exist_when, example = isl.solve(condition, unknowns)
    if exist_when is None:
        return
    truth = values(condition)
    assert exist_when.vars.isdisjoint(unknowns)
    np.testing.assert_array_equal(
        values(exist_when)[:, 0, 0, 0], truth.any(axis=(1, 2, 3)), show(condition)
    )
    # Elsewhere isl takes `n * n` as another size, so the example may be for sizes that cannot be.
    if draw.is_affine and truth.any():
        assert truth[:, *(example[var] + REACH for var in unknowns)].any(), show(condition)
