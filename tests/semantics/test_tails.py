"""No split has to divide its loop, and a producer covers all that its consumers read."""

import numpy as np
import pytest

import tecc
from tests.support import bind, build, call, check, f32, i32, like, numbers, vectorize


def total(array):
    A, k = like(array), tecc.reduce_axis((0, len(array)), "k")
    S = tecc.compute((1,), lambda i: tecc.sum(A[k], axis=k), name="S")
    return tecc.create_schedule(S.op), {A: array}, S


def row_sums(array):
    A, k = like(array), tecc.reduce_axis((0, array.shape[1]), "k")
    S = tecc.compute(array.shape[:1], lambda i: tecc.sum(A[i, k], axis=k), name="S")
    return tecc.create_schedule(S.op), {A: array}, S


def test_a_split_of_a_split_has_its_own_bound(target):
    s, inputs, S = total(i32(range(50)))
    _, inner = s[S].split(S.op.reduce_axis[0], 12)
    s[S].split(inner, 5)
    check(s, inputs, S, [1225], target)


@pytest.mark.parametrize("again", ["partial sums", "total"])
def test_rfactor_twice(target, again):
    s, inputs, S = total(i32([1] * 37))
    partial = s.rfactor(S, s[S].split(S.op.reduce_axis[0], 4)[1])
    tensor = S if again == "total" else partial
    s.rfactor(tensor, s[tensor].split(s[tensor].op.reduce_axis[0], 3)[1])
    check(s, inputs, S, [37], target)


def test_attached_partial_sums_keep_their_bound(target):
    s, inputs, S = row_sums(np.ones((3, 1003), np.float32))
    partial = s.rfactor(S, s[S].split(S.op.reduce_axis[0], 8)[1])
    s[partial].compute_at(s[S], s[S].op.axis[0])
    check(s, inputs, S, [1003] * 3, target)


def test_spare_iterations_do_not_reset_a_sum(target):
    s, inputs, S = total(f32([1, 2, 3]))
    s[S].split(S.op.axis[0], nparts=8)
    check(s, inputs, S, [6], target)


def test_a_fused_chunk_may_straddle_rows(target):
    P = tecc.compute((3, 5), lambda i, j: 5 * i + j, name="P")
    Q = tecc.compute((3, 5), lambda i, j: P[i, j] + 1, name="Q")
    s = tecc.create_schedule(Q.op)
    outer, _ = s[Q].split(s[Q].fuse(*Q.op.axis), 4)
    s[P].compute_at(s[Q], outer)
    check(s, {}, Q, np.arange(1, 16).reshape(3, 5), target)


def test_a_producer_covers_every_read_of_its_consumer(target):
    a = numbers(13)
    A = like(a)
    P = tecc.compute((13,), lambda i: A[i] * 2 + 1, name="P")
    Q = tecc.compute((11,), lambda i: P[i] + P[i + 2] + P[12 - i] + P[i * i % 13], name="Q")
    s = tecc.create_schedule(Q.op)
    s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], 4)[0])
    p, i = a * 2 + 1, np.arange(11)
    check(s, {A: a}, Q, p[i] + p[i + 2] + p[12 - i] + p[i * i % 13], target)


def test_one_vectorized_build_serves_every_size(target):
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 8)
    function = build(s, [A, B], target)
    for size in (29, 0, 1000, 1, 7, 8, 9):
        a = numbers(size)
        np.testing.assert_array_equal(call(function, {A: a}, [B])[0], a + 1)


def test_rows_of_nothing_sum_to_zero(target):
    check(*row_sums(np.zeros((3, 0), np.float32)), [0, 0, 0], target)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_a_fixed_empty_shape_with_fused_axes(target, shape):
    a = np.zeros(shape, np.float32)
    A = like(a)
    B = tecc.compute(shape, lambda i, j: A[i, j] + 1)
    s = tecc.create_schedule(B.op)
    s[B].fuse(*B.op.axis)
    check(s, {A: a}, B, a, target)


def test_symbolic_empty_shapes_with_fused_axes_and_a_temporary(target):
    A = tecc.placeholder((tecc.var("n"), tecc.var("m")), name="A")
    T = tecc.compute(A.shape, lambda i, j: A[i, j] + 1, name="T")
    k = tecc.reduce_axis((0, A.shape[1]))
    S = tecc.compute(A.shape[:1], lambda i: tecc.sum(T[i, k], axis=k), name="S")
    s = tecc.create_schedule(S.op)
    _, inner = s[T].split(s[T].fuse(*T.op.axis), 4)
    if target == "opencl":
        bind(s[T], s[T].leaf_iter_vars[0], "blockIdx.x")
        bind(s[T], inner, "threadIdx.x")
    function = build(s, [A, S], target)
    for shape in (0, 5), (3, 0), (0, 0), (3, 5):
        a = numbers(*shape)
        np.testing.assert_array_equal(call(function, {A: a}, [S])[0], (a + 1).sum(1), strict=True)


def test_a_tensor_of_rank_zero_has_one_element(target):
    A = tecc.placeholder((), name="A")
    B = tecc.compute((), lambda: A() + 1)
    check(B, {A: f32(2)}, B, 3, target)
