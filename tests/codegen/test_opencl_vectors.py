import pytest

import tecc


@pytest.mark.parametrize(
    ("shift", "load"), [(4, "*(__global float4*)(A + "), (1, "(float4)(A[at], A[at + 1], ")]
)
def test_only_aligned_vectors_are_accessed_whole_on_opencl(shift, load):
    A = tecc.placeholder((40,), name="A")
    B = tecc.compute((32,), lambda i: A[i + shift], name="B")
    s = tecc.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], factor=4)
    s[B].bind(outer, tecc.thread_axis("threadIdx.x"))
    s[B].vectorize(inner)
    source = tecc.build(s, [A, B], "opencl").imported_modules[0].get_source()
    assert load in source
    assert "*(__global float4*)(B + " in source
    assert tecc.check(s, [A, B], "opencl") == 1
