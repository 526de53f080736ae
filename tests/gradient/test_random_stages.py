"""Random subscripts, conditions and reducers, against finite differences and compiled code."""

import random

import numpy as np
import pytest

import tecc
from tests.gradient.checks import check, noise
from tests.support import run


def random_stage(seed, x, w, picks):
    rng = random.Random(seed)

    def linear(axes):
        chosen = rng.sample(axes, rng.randint(1, min(len(axes), 2)))
        return sum((i * rng.choice([1, 1, 1, 2, 3, -1]) for i in chosen), rng.randint(-1, 1))

    def read(tensor, axes):
        index, guards = [], []
        for size in tensor.shape:
            i = linear(axes)
            i = rng.choice([i, i, i, i // 2, i % 3, picks[axes[0] % 4] + i])
            index.append(rng.choice([i, i, i, i % size, tecc.min(tecc.max(i, 0), size - 1)]))
            guards += [index[-1] >= 0, index[-1] < size]
        return tecc.if_then_else(tecc.all(*guards), tecc.sin(tensor(*index)), 0.3)

    def element(*axes):
        reduced = []
        for _ in range(rng.randint(0, 2)):
            begin = rng.choice([0, 0, 0, 1, axes[0]])
            length = rng.choice([1, 2, 3, 20, x.shape[0], axes[0] + 1])
            reduced.append(tecc.reduce_axis((begin, begin + length)))
        every = [*axes, *reduced]
        a, b = read(x, every), read(w, every)
        test = rng.choice([a > b + 0.1, linear(every) < 3, (linear(every) % 2).equal(0)])
        item = rng.choice([a * b, a * b, a * a + b, tecc.if_then_else(test, a * b, a), a / (b + 2)])
        reducer, where = rng.choice([tecc.sum, tecc.sum, tecc.max]), rng.choice([None, None, test])
        return reducer(item, reduced, where=where, init=-5.0) if reduced else item

    return tecc.compute(
        [rng.choice([1, 3, 4, x.shape[0]]) for _ in range(rng.randint(1, 2))], element
    )


def check_seed(seed, is_compiled):
    rows = (5, 5, 1, 0)[seed % 4]
    arrays = noise(rows, 6), noise(7), np.int32([2, 0, 1, 2])
    symbolic = [rows] if seed % 3 or not rows else []
    inputs, gradients = check(lambda *x: random_stage(seed, *x), *arrays, symbolic=symbolic)
    if is_compiled:
        results = run(tecc.auto_schedule(gradients), inputs, gradients)
        for got, expected in zip(results, tecc.evaluate(gradients, inputs), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_random_stages(seed):
    check_seed(seed, is_compiled=seed < 4)
