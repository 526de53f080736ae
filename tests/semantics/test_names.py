"""A name is only a label: any text builds, and two objects may share one."""

import pytest

import tecc
from tests.support import check, f32, run

AWKWARD = [
    *("kernel", "half", "exp", "a.b", "float4", "int", "get_group_id", "barrier", "NAN", "M_PI"),
    *("global", "restrict", "select", "main", "", "1st", "größe", 'a"b\\', "*/", "a\nb", "%0"),
    *("status", "entry", "true", "FLT_MAX", "cl_khr_fp64", "__x", "x" * 500, "linux", "asm"),
]


def test_awkward_tensor_names(target):
    inputs = {tecc.placeholder((1,), name=name): f32([1]) for name in AWKWARD}
    B = tecc.compute((1,), lambda i: sum(A[i] for A in inputs) + tecc.exp(i * 0.0), name="*/ \n")
    check(B, inputs, B, [len(AWKWARD) + 1], target)


def test_awkward_scalar_and_axis_names(target):
    inputs = {tecc.var(name): 1 for name in AWKWARD}
    k = tecc.reduce_axis((0, 2), "for")
    B = tecc.compute((2,), lambda void: tecc.sum(tecc.max(sum(inputs), void) + k, axis=k))
    check(B, inputs, B, [2 * len(AWKWARD) + 1] * 2, target)


def test_two_inputs_with_one_name(target):
    X, Y = (tecc.placeholder((tecc.var("x"),), name="x") for _ in range(2))
    Z = tecc.compute((1,), lambda x: X[x] + Y[x], name="x")
    check(Z, {X: f32([1]), Y: f32([2])}, Z, [3], target)


@pytest.mark.parametrize("name", ["malloc", "kernel"])
def test_a_function_may_be_named_like_one_that_it_needs(target, name):
    A = tecc.placeholder((tecc.var("n"),))
    T = tecc.compute(A.shape, lambda i: A[i] + 1)
    B = tecc.compute(A.shape, lambda i: T[i] * 2)
    s = tecc.create_schedule(B.op)
    assert run(s, {A: f32([1, 2])}, B, target, name=name).tolist() == [4, 6]
