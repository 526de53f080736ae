"""Spreading a loop over threads or lanes gives the serial answer, or is refused."""

import numpy as np
import pytest

import tecc
from tests.support import bind, check, f32, like, numbers, refused


def reduction(array, reducer=tecc.sum):
    A, k = like(array), tecc.reduce_axis((0, len(array)), "k")
    S = tecc.compute((1,), lambda i: reducer(A[k], axis=k), name="S")
    return tecc.create_schedule(S.op), {A: array}, S, k


def test_parallel_on_a_reduction_axis_names_rfactor():
    s, _, S, k = reduction(f32([1] * 64))
    with refused(tecc.ScheduleError, "stage 'S', axis 'k'", "rfactor", line="s[S].parallel(k)"):
        s[S].parallel(k)


@pytest.mark.parametrize("tag", ["blockIdx.x", "vthread"])
def test_work_groups_cannot_share_a_reduction(tag):
    s, _, S, k = reduction(f32([1] * 64))
    with refused(tecc.ScheduleError, "stage 'S', axis 'k'", tag, "rfactor"):
        bind(s[S], k, tag)


def test_partial_sums_may_run_in_parallel(target):
    s, inputs, S, k = reduction(f32([1] * 64))
    partial = s.rfactor(S, s[S].split(k, 16)[0])
    if target == "llvm":
        s[partial].parallel(partial.op.axis[0])
    check(s, inputs, S, [64], target)


@pytest.mark.parametrize("count", [64, 1003])
def test_a_reduction_axis_may_be_vectorized(target, count):
    s, inputs, S, k = reduction(f32([1] * count))
    s[S].vectorize(k)
    check(s, inputs, S, [count], target)


def test_idle_lanes_hold_the_identity(target):
    s, inputs, S, k = reduction(f32([-9, -4, -7, -8, -5]), tecc.max)
    s[S].vectorize(s[S].split(k, 4)[1])
    check(s, inputs, S, [-4], target)


@pytest.mark.parametrize("threads", [3, 8])
def test_idle_threads_hold_the_identity(threads):
    s, inputs, S, k = reduction(f32([-9, -4, -7]), tecc.max)
    bind(s[S], s[S].split(k, threads)[1], "threadIdx.x")
    check(s, inputs, S, [-4], "opencl")


def test_a_thread_count_need_not_be_a_power_of_two():
    s, inputs, S, k = reduction(f32(range(1, 25)))
    bind(s[S], k, "threadIdx.x")
    check(s, inputs, S, [300], "opencl")


@pytest.mark.parametrize("loaders", ["all threads", "one thread"])
def test_reversing_through_shared_memory(loaders):
    a = f32([1, 2, 3, 4, 5, 6])
    A = like(a)
    B = tecc.compute((6,), lambda i: A[5 - i], name="B")
    s = tecc.create_schedule(B.op)
    shared = s.cache_read(A, "shared", [B])
    outer, inner = s[B].split(B.op.axis[0], 8)
    bind(s[B], outer, "blockIdx.x")
    bind(s[B], inner, "threadIdx.x")
    s[shared].compute_at(s[B], outer)
    if loaders == "all threads":
        bind(s[shared], shared.op.axis[0], "threadIdx.x")
    check(s, {A: a}, B, [6, 5, 4, 3, 2, 1], "opencl")


def test_one_group_sums_two_rows_in_turn():
    a = f32([[1] * 8, [2] * 8])
    A, k = like(a), tecc.reduce_axis((0, 8), "k")
    S = tecc.compute((2,), lambda i: tecc.sum(A[i, k], axis=k), name="S")
    s = tecc.create_schedule(S.op)
    bind(s[S], k, "threadIdx.x")
    check(s, {A: a}, S, [8, 16], "opencl")


@pytest.mark.parametrize("mark", ["parallel", "vectorize"])
def test_each_iteration_owns_its_scratch(mark):
    a = numbers(16, 301)
    A, k = like(a), tecc.reduce_axis((0, 301), "k")
    T = tecc.compute(A.shape, lambda i, j: A[i, j] * 2 + i, name="T")
    S = tecc.compute((16,), lambda i: tecc.sum(T[i, 300 - k], axis=k), name="S")
    s = tecc.create_schedule(S.op)
    getattr(s[S], mark)(S.op.axis[0])
    s[T].compute_at(s[S], S.op.axis[0])
    check(s, {A: a}, S, (a * 2).sum(1) + np.arange(16) * 301)


def test_a_wait_for_the_whole_grid_is_refused():
    A = tecc.placeholder((8, 8), name="A")
    T = tecc.compute(A.shape, lambda i, j: A[i, j] + 1, name="T")
    B = tecc.compute(A.shape, lambda i, j: T[i, 7 - j], name="B")
    s = tecc.create_schedule(B.op)
    s[B].bind(B.op.axis[1], tecc.thread_axis("blockIdx.x"))
    s[T].compute_at(s[B], B.op.axis[0])
    s[T].bind(T.op.axis[1], tecc.thread_axis("blockIdx.x"))
    with refused(tecc.ScheduleError, "stage 'T', axis 'j'", "cannot wait", line="s[T].bind"):
        tecc.build(s, [A, B], "opencl")
