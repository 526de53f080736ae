"""The kernel that main.cpp calls. `tecc compile vector_add.py:vector_add` exports it."""

import tecc


def vector_add():
    n = tecc.var("n")
    A = tecc.placeholder((n,), name="A")
    B = tecc.placeholder((n,), name="B")
    C = tecc.compute((n,), lambda i: A[i] + B[i], name="C")

    s = tecc.create_schedule(C.op)
    group, thread = s[C].split(C.op.axis[0], factor=64)
    s[C].bind(group, tecc.thread_axis("blockIdx.x"))
    s[C].bind(thread, tecc.thread_axis("threadIdx.x"))
    return s, [A, B, C]
