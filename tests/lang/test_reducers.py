"""Reducers of the user's own, `where`, `init`, and ranges that depend on an axis."""

import numpy as np
import pytest

import tecc
from tests.support import check, like, numbers, run

a = numbers(5, 11)
A, k = like(a), tecc.reduce_axis((0, 11), "k")


def test_argmax(target):
    def larger(old, new):
        return [tecc.if_then_else(new[1] > old[1], y, x) for x, y in zip(old, new, strict=True)]

    argmax = tecc.comm_reducer(larger, lambda _, dtype: (-1, tecc.min_value(dtype)))
    outputs = tecc.compute((5,), lambda i: argmax((k, A[i, k]), axis=k))
    for got in run(outputs, {A: a}, outputs, target), tecc.evaluate(outputs, {A: a}):
        np.testing.assert_array_equal(got, [a.argmax(1), a.max(1)])


def test_where_guards_a_read_and_init_counts_once_under_rfactor(target):
    S = tecc.compute((5,), lambda i: tecc.sum(A[i, k + 2], k, where=k < 9, init=100))
    s = tecc.create_schedule(S.op)
    s.rfactor(S, s[S].split(k, 4)[1])
    check(s, {A: a}, S, a[:, 2:].sum(1) + 100, target)


def test_a_range_may_depend_on_an_axis(target):
    def prefix(i):
        j = tecc.reduce_axis((0, i))
        return tecc.sum(A[0, j], j)

    S = tecc.compute((12,), prefix)
    check(S, {A: a}, S, [0, *a[0].cumsum()], target)


@pytest.mark.parametrize("primitive", ["none", "cache_write", "rfactor"])
def test_a_reducer_may_use_the_axes_of_its_compute(primitive):
    A, k = tecc.placeholder((6,), "int32"), tecc.reduce_axis((0, 6))

    def sum_modulo(i):
        return tecc.comm_reducer(lambda x, y: (x + y) % (i + 2), lambda _: i * 0)(A[k], k)

    B = tecc.compute((4,), sum_modulo)
    s = tecc.create_schedule(B)
    if primitive == "cache_write":
        s.cache_write(B, "local")
    if primitive == "rfactor":
        s.rfactor(B, s[B].split(k, 2)[1])
    check(s, {A: np.arange(6, dtype="int32") + 2}, B, [27 % 2, 27 % 3, 27 % 4, 27 % 5])
