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
