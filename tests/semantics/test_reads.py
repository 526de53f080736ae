"""Every read is in bounds: proven, checked at entry, or checked where it runs."""

import numpy as np
import pytest

import tecc
from tests.support import bind, build, call, check, f32, i32, like, refused, run, vectorize

LAZY_FORMS = {
    "if_then_else": lambda A, i: tecc.if_then_else(tecc.all(i >= 1, i < 4), A[i - 1], 0.0),
    "Select": lambda A, i: tecc.Select(tecc.any(i < 1, i >= 4), 0.0, A[i - 1]),
    "all": lambda A, i: tecc.all(i >= 1, i < 4, A[i - 1] > 0).astype("float32") * (i + 4),
}


@pytest.mark.parametrize("form", LAZY_FORMS)
def test_padding_at_vector_width_four(target, form):
    a = f32([5, 6, 7])
    A = like(a)
    B = tecc.compute((5,), lambda i: LAZY_FORMS[form](A, i))
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 4)
    check(s, {A: a}, B, [0, 5, 6, 7, 0], target)


def test_a_stray_read_of_a_fixed_shape_is_a_build_error(target):
    A = tecc.placeholder((4,), name="A")
    B = tecc.compute((4,), lambda i: A[i + 1], name="B")
    with refused(tecc.BoundsError, "stage 'B'", "at i = 3 it reads A[4]", line="A[i + 1]"):
        build(B, [A, B], target)


def test_each_axis_is_checked_by_itself():
    A = tecc.placeholder((4, 4), name="A")
    B = tecc.compute((2, 4), lambda i, j: A[i, j + 1], name="B")
    with refused(tecc.BoundsError, "outside the shape (4, 4)", "j = 3", "if_then_else"):
        build(B, [A, B])


def test_a_read_that_depends_on_sizes_is_checked_at_entry(target):
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute((tecc.var("m"),), lambda i: A[i + 1], name="B")
    function, device = build(B, [A, B], target), tecc.device(target)
    a, fits, too_long = (tecc.nd.array(f32(range(size)), device) for size in (4, 3, 4))
    function(a, fits)
    assert fits.numpy().tolist() == [1, 2, 3]
    with refused(tecc.BoundsError, "stage 'B'", "n = 4", "m = 4", line="A[i + 1]"):
        function(a, too_long)
    assert too_long.numpy().tolist() == [0, 1, 2, 3]


def gather():
    A, Where = tecc.placeholder((4,), name="A"), tecc.placeholder((5,), "int64", "Where")
    B = tecc.compute((5,), lambda i: A[Where[i]], name="B")
    return tecc.create_schedule(B.op), A, Where, B


@pytest.mark.parametrize("how", ["serial", "vectorized", "threaded"])
def test_a_read_that_depends_on_data_is_checked_where_it_runs(target, how):
    s, A, Where, B = gather()
    if how == "vectorized":
        vectorize(s[B], 4)
    elif how == "threaded" and target == "llvm":
        s[B].parallel(B.op.axis[0])
    elif how == "threaded":
        bind(s[B], B.op.axis[0], "threadIdx.x")
    function, a = build(s, [A, Where, B], target), f32([10, 11, 12, 13])
    for stray in (9, 4, -1, 1 << 32, 1 << 62, -1 << 63):
        inputs = {A: a, Where: np.array([0, 1, stray, 2, 3], np.int64)}
        with refused(tecc.BoundsError, "stage 'B'", "outside the shape (4,)", line="A[Where[i]]"):
            call(function, inputs, [B])
        with refused(tecc.BoundsError, "stage 'B'", "outside the shape (4,)"):
            tecc.evaluate(B, inputs)
    [b] = call(function, {A: a, Where: np.array([3, 0, 2, 2, 1], np.int64)}, [B])
    assert b.tolist() == [13, 10, 12, 12, 11]


def test_a_stray_index_that_is_never_used_is_no_error(target):
    a, where = f32([10, 11]), i32([1, 1 << 30, 0, -7, 1])
    A, Where = like(a), like(where, "Where")
    B = tecc.compute((5,), lambda i: tecc.if_then_else(i % 2 == 0, A[Where[i]], -1.0))
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 4)
    check(s, {A: a, Where: where}, B, [11, -1, 10, -1, 11], target)


def test_an_index_is_checked_even_where_its_producer_is_inlined():
    _, A, Where, B = gather()
    C = tecc.compute((5,), lambda i: B[i] + 1, name="C")
    s = tecc.create_schedule(C.op)
    s[B].compute_inline()
    with refused(tecc.BoundsError, "stage 'B'"):
        run(s, {A: f32(range(4)), Where: np.full(5, 9, np.int64)}, C)


def test_checks_can_be_turned_off():
    s, A, Where, B = gather()
    memory, b = f32(range(10)), f32([0] * 5)
    build(s, [A, Where, B], checks=False)(memory[:4], np.full(5, 9, np.int64), b)
    assert b.tolist() == [9] * 5


def test_a_stray_read_leaves_no_thread_waiting_at_a_barrier():
    _, A, Where, B = gather()
    C = tecc.compute((5,), lambda i: B[4 - i], name="C")
    s = tecc.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 8)
    bind(s[C], outer, "blockIdx.x")
    bind(s[C], inner, "threadIdx.x")
    s[B].compute_at(s[C], outer)
    bind(s[B], B.op.axis[0], "threadIdx.x")
    with refused(tecc.BoundsError, "stage 'B'"):
        run(s, {A: f32(range(4)), Where: np.array([0, 9, 1, 2, 3], np.int64)}, C, "opencl")
