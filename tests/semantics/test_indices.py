"""Axes and sizes are int32 as data, and exact in subscripts, conditions and casts."""

import numpy as np
import pytest

import tecc
from tests.support import build, check, f32, i32, like, refused, run, vectorize


def test_an_axis_wraps_as_data_but_not_in_a_condition_or_a_cast(target):
    big = 2**30
    outputs = tecc.compute(
        (4,),
        lambda i: (i * big, (i * big).astype("int64"), (i * big).astype("float64"), i * big >= big),
    )
    exact = [0, big, 2 * big, 3 * big]
    expected = [[0, big, -2 * big, -big], exact, exact, [False, True, True, True]]
    assert outputs[0].dtype == "int32"
    assert [x.tolist() for x in run(outputs, {}, outputs, target)] == expected
    assert [x.tolist() for x in tecc.evaluate(outputs, {})] == expected


def test_a_subscript_is_exact(target):
    a = f32([5, 6, 7, 8])
    A = like(a)
    B = tecc.compute((4,), lambda i: A[(i * 2**30 + 5) // 2**30])
    check(B, {A: a}, B, a, target)


def test_inlining_keeps_the_wrap_of_a_stored_value(target):
    P = tecc.compute((4,), lambda i: i * 2**30)
    Q = tecc.compute((4,), lambda i: P[i].astype("int64") + (P[i] < 0))
    s = tecc.create_schedule(Q.op)
    s[P].compute_inline()
    check(s, {}, Q, [0, 2**30, 1 - 2**31, 1 - 2**30], target)


def test_the_last_offset_of_a_large_square(target):
    n = tecc.var("n")
    P = tecc.compute((n, n), lambda i, j: (i * n + j).astype("int64"))
    Q = tecc.compute((1,), lambda i: P[n - 1, n - 1])
    s = tecc.create_schedule(Q.op)
    s[P].compute_inline()
    assert run(s, {n: 50000}, Q, target).tolist() == [2499999999]


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_an_array_of_more_than_two_billion_elements(is_symbolic):
    # Pages of zeros cost nothing until they are touched.
    a = np.zeros((50000, 50000), np.uint8)
    a[-1, -3:] = 1, 2, 3
    n = tecc.var("n") if is_symbolic else 50000
    A = tecc.placeholder((n, n), "uint8")
    B = tecc.compute((n,), lambda j: A[n - 1, j])
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 32)
    b = np.ones(50000, np.uint8)
    build(s, [A, B])(a, b)
    np.testing.assert_array_equal(b, a[-1])


def test_a_loop_of_more_than_two_billion_iterations():
    a = np.zeros(2**31 + 77, np.uint8)
    a[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 4, 8
    A = tecc.placeholder((tecc.var("n"),), "uint8")
    k = tecc.reduce_axis((0, A.shape[0]))
    S = tecc.compute((), lambda: tecc.sum(A[k], axis=k))
    s = tecc.create_schedule(S.op)
    vectorize(s[S], 64)
    total = np.zeros((), np.uint8)
    build(s, [A, S])(a, total)
    assert total == 15


def test_a_fixed_shape_too_large_to_count_is_refused():
    with refused(tecc.ExpressionError, "tensor 'A'", "more than 2**50 elements"):
        tecc.placeholder((2**40, 2**40), name="A")


@pytest.mark.parametrize("size", [2**40, 2**32, 2**31])
def test_a_symbolic_shape_too_large_to_count_is_refused(target, size):
    n, Where = tecc.var("n"), tecc.placeholder((1,), "int32")
    T = tecc.compute((n, n), lambda i, j: i + j, name="T")
    B = tecc.compute((1,), lambda i: T[Where[i], Where[i]])
    function = build(B, [n, Where, B], target)
    arrays = [tecc.nd.array(i32([0]), tecc.device(target)) for _ in range(2)]
    with refused(tecc.ArgumentError, "stage 'T'", "too many elements"):
        function(size, *arrays)


def test_a_size_that_comes_out_negative_is_refused(target):
    A = tecc.placeholder((tecc.var("n"),))
    T = tecc.compute((A.shape[0] - 2,), lambda i: A[i + 2], name="T")
    k = tecc.reduce_axis((0, T.shape[0]))
    S = tecc.compute((1,), lambda i: tecc.sum(T[k], axis=k))
    with refused(tecc.ArgumentError, "stage 'T'", "n - 2 would be -1"):
        run(S, {A: f32([1])}, S, target)
