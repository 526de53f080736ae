"""The source that each back end writes."""

import numpy as np
import pytest

import tecc
from tests.support import bind, vectorize

A = tecc.placeholder((16,), name="A")
B = tecc.compute((16,), lambda i: A[i] + 1, name="B")
KERNEL = """\
#pragma OPENCL FP_CONTRACT OFF

__kernel __attribute__((reqd_work_group_size(16, 1, 1)))
void f_kernel0(__global const float* A, __global float* B) {
  const int i = get_local_id(0);
  B[i] = A[i] + 1.0f;
}
"""


def test_opencl_source():
    s = tecc.create_schedule(B.op)
    bind(s[B], B.op.axis[0], "threadIdx.x")
    assert tecc.build(s, [A, B], "opencl", name="f").imported_modules[0].get_source() == KERNEL


def test_llvm_ir_has_explicit_vectors_and_no_fast_math():
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 4)
    module = tecc.build(s, [A, B], name="f")
    assert "fadd <4 x float>" in module.get_source()
    assert "f_entry:" in module.get_source("asm")


def test_the_checks_of_many_arrays_are_not_optimized_and_still_hold():
    size = tecc.var("size")
    inputs = [tecc.placeholder((size,), name=f"x{n}") for n in range(40)]
    total = tecc.compute((size,), lambda i: sum(x[i] for x in inputs))
    function = tecc.build(tecc.create_schedule(total), [*inputs, total])
    [header] = [line for line in function.get_source().splitlines() if "optnone" in line]
    assert ".checks(" in header
    arrays = [np.ones(3, "float32") for _ in range(41)]
    function(*arrays)
    assert arrays[-1].tolist() == [40] * 3
    with pytest.raises(tecc.ArgumentError, match="x39"):
        function(*arrays[:39], np.ones(4, "float32"), arrays[-1])
