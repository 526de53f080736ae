"""The arguments of `build`."""

import pytest

import tecc
from tests.support import f32, refused

A = tecc.placeholder((4,), name="A")
B = tecc.compute((4,), lambda i: A[i] + 1, name="B")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"args": [B]}, "the input 'A' is not among the arguments"),
        ({"args": [A, A, B]}, "'A' is listed twice"),
        ({"target": "cuda"}, "'cuda' is not a target"),
        ({"target": "llvm -mcpu=z80"}, "'z80' is not a known CPU"),
        ({"name": "a.b"}, "'a.b' cannot name a function"),
    ],
)
def test_a_wrong_argument(options, problem):
    with refused(tecc.BuildError, problem, line="tecc.build("):
        tecc.build(tecc.create_schedule(B.op), **{"args": [A, B], **options})


def test_opencl_needs_a_bound_loop():
    with refused(tecc.ScheduleError, "stage 'B'", "no loop of this stage is bound", "blockIdx.x"):
        tecc.build(tecc.create_schedule(B.op), [A, B], "opencl")


def test_one_module_may_hold_several_functions():
    C = tecc.compute((4,), lambda i: A[i] * 3, name="C")
    module = tecc.build([tecc.lower(tecc.create_schedule(X.op), [A, X], X.name) for X in (B, C)])
    a = f32([0, 1, 2, 3])
    module["B"](a, a)
    module["C"](a, a)
    assert a.tolist() == [3, 6, 9, 12]
