"""Kernels from the builder that share memory within a work-group."""

import numpy as np
import pytest

import tecc
from tests.support import check, like, numbers, refused

DATA = numbers(3, 8)
A = like(DATA)


def kernel(write, shape=(3, 8)):
    """`write(ib, shared, row of the input, row of the output, thread)` in 3 groups of 8."""

    def statements(ins, outs):
        ib = tecc.ir_builder.create()
        thread, group = tecc.thread_axis("threadIdx.x"), tecc.thread_axis("blockIdx.x")
        ib.scope_attr(thread, "thread_extent", 8)
        ib.scope_attr(group, "thread_extent", 3)
        shared = ib.allocate("float32", (8,), "shared", "shared")
        shared[thread] = ins[0][group, thread]
        ib.buffer_ptr(outs[0])[group, thread] = write(ib, shared, thread)
        return ib.get()

    return tecc.extern(shape, [A], statements)


def reverse(ib, shared, thread, waits=True):
    if waits:
        ib.barrier()
    return shared[7 - thread]


def rotate_thrice(ib, shared, thread, waits=(True, True)):
    ib.barrier()
    with ib.for_range(0, 3):
        held = ib.let("held", shared[(thread + 1) % 8])
        if waits[0]:
            ib.barrier()
        shared[thread] = held
        if waits[1]:
            ib.barrier()
    return shared[thread]


def tree_sum(ib, shared, thread):
    for half in (4, 2, 1):
        ib.barrier()
        with ib.if_scope(thread < half):
            shared[thread] += shared[thread + half]
    ib.barrier()
    return shared[0]


def hand_on(ib, shared, thread):
    """Different turns of the loop touch the same element, but never at once."""
    with ib.for_range(0, 7) as turn:
        ib.barrier()
        with ib.if_scope(thread.equal(turn)):
            shared[thread + 1] += shared[thread]
    ib.barrier()
    return shared[thread]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (reverse, DATA[:, ::-1]),
        (rotate_thrice, np.roll(DATA, -3, 1)),
        (tree_sum, DATA.sum(1, keepdims=True).repeat(8, 1)),
        (hand_on, DATA.cumsum(1)),
    ],
    ids=["reverse", "rotate", "tree", "hand_on"],
)
def test_threads_share_memory_on_opencl(write, expected):
    B = kernel(write)
    check(B, {A: DATA}, B, expected, "opencl")


@pytest.mark.parametrize(
    "write",
    [
        lambda *args: reverse(*args, waits=False),
        lambda *args: rotate_thrice(*args, waits=(False, True)),
        lambda *args: rotate_thrice(*args, waits=(True, False)),
    ],
)
def test_a_missing_barrier_is_refused(write):
    B = kernel(write)
    with refused(tecc.ScheduleError, "not independent", "ib.barrier()"):
        tecc.lower(tecc.create_schedule(B), [A, B])


def test_a_barrier_that_some_threads_miss_is_refused():
    def write(ib, shared, thread):
        with ib.if_scope(thread < 4):
            ib.barrier()
        return shared[thread]

    B = kernel(write)
    with refused(tecc.ScheduleError, "might not reach a barrier"):
        tecc.lower(tecc.create_schedule(B), [A, B])


def test_a_barrier_needs_threads():
    ib = tecc.ir_builder.create()
    ib.barrier()
    B = tecc.extern((1,), [], lambda ins, outs: ib.get())
    with refused(tecc.ScheduleError, "need the threads of a work-group"):
        tecc.lower(tecc.create_schedule(B), [B])
