"""A schedule that only lowering can judge is refused at the line that asked for it."""

import pytest

import tecc
from tests.support import refused

A = tecc.placeholder((tecc.var("n"), 8), name="A")
T = tecc.compute(A.shape, lambda i, j: A[i, j] + 1, name="T")
U = tecc.compute(A.shape, lambda i, j: T[i, j] * 2, name="U")
B = tecc.compute(A.shape, lambda i, j: T[i, j] + U[i, j], name="B")
i, j = B.op.axis
THREAD = tecc.thread_axis("threadIdx.x")

# The key is the primitive whose line the error must quote.
MISTAKES = {
    "unroll": (lambda s: s[B].unroll(i), "llvm", "stage 'B', axis 'i'", "not a constant"),
    "bind": (lambda s: s[B].bind(j, THREAD), "llvm", "stage 'B', axis 'j'", "use parallel"),
    "parallel": (lambda s: s[T].parallel(T.op.axis[0]), "opencl", "stage 'T'", "blockIdx.x"),
    "vectorize": (lambda s: (s[B].vectorize(i), s[B].parallel(j)), "llvm", "parallel loop 'j'"),
    "compute_at": (
        lambda s: s[T].compute_at(s[B], i),
        "llvm",
        "stage 'T'",
        "'U' reads it outside that loop",
        "compute_root()",
    ),
}


@pytest.mark.parametrize("primitive", MISTAKES)
def test_the_error_names_the_stage_the_line_and_the_remedy(primitive):
    mistake, target, *phrases = MISTAKES[primitive]
    s = tecc.create_schedule(B.op)
    mistake(s)
    if target == "opencl":
        s[T].bind(T.op.axis[1], THREAD)
    with refused(tecc.ScheduleError, *phrases, line=f".{primitive}("):
        tecc.build(s, [A, B], target)


def test_a_barrier_that_some_threads_would_miss():
    A = tecc.placeholder((8,), name="A")

    def prefix_sum(i):
        k = tecc.reduce_axis((0, i + 1), "k")
        return tecc.sum(A[k], axis=k)

    B = tecc.compute((8,), prefix_sum, name="B")
    s = tecc.create_schedule(B.op)
    cache = s.cache_read(A, "shared", [B])
    s[B].bind(B.op.axis[0], tecc.thread_axis("threadIdx.x"))
    s[cache].compute_at(s[B], B.op.reduce_axis[0])
    with refused(tecc.ScheduleError, "stage 'B', axis 'k'", "unequally often"):
        tecc.build(s, [A, B], "opencl")


def test_a_function_needs_an_output():
    A = tecc.placeholder((8,), name="A")
    B = tecc.compute((8,), lambda i: A[i], name="B")
    with refused(tecc.BuildError, "a call would give nothing"):
        tecc.build(tecc.create_schedule(B.op), [A])


def test_virtual_threads_are_not_refused_on_a_cpu():
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute(A.shape, lambda i: A[i] * 2, name="B")
    s = tecc.create_schedule(B.op)
    cache = s.cache_read(A, "warp", [B])
    virtual, rest = s[B].split(B.op.axis[0], nparts=3)
    s[B].bind(virtual, tecc.thread_axis("vthread"))
    s[cache].compute_at(s[B], rest)
    assert tecc.check(s, [A, B]) == 11
