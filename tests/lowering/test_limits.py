"""Large programs work or meet a stated limit. None meets Python's recursion limit."""

import pytest

import tecc
from tests.support import check, i32, refused


def test_an_expression_of_5000_terms():
    A = tecc.placeholder((2,), "int32")
    B = tecc.compute((2,), lambda i: sum(A[i] for _ in range(5000)))
    check(B, {A: i32([1, -2])}, B, [5000, -10000])


def chain(length):
    tensors = [tecc.compute((2,), lambda i: i)]
    for _ in range(length):
        tensors.append(tecc.compute((2,), lambda i: tensors[-1][i] + 1))
    return tecc.create_schedule(tensors[-1].op), tensors[:-1], tensors[-1]


@pytest.mark.parametrize("place", ["root", "inline", "at"])
def test_a_chain_of_1000_stages(place):
    s, earlier, last = chain(1000)
    for tensor in earlier:
        where = (s[last], last.op.axis[0]) if place == "at" else ()
        getattr(s[tensor], f"compute_{place}")(*where)
    check(s, {}, last, [1000, 1001])


def test_the_limit_on_rank():
    with refused(tecc.ExpressionError, "25 dimensions", "the limit is 24"):
        tecc.placeholder((1,) * 25)


def test_the_limit_on_unrolling():
    B = tecc.compute((10_000,), lambda i: i, name="B")
    s = tecc.create_schedule(B.op)
    s[B].unroll(B.op.axis[0])
    with refused(tecc.ScheduleError, "stage 'B', axis 'i'", "more than 8192", line=".unroll("):
        tecc.lower(s, [B])


def test_the_limit_on_loop_depth():
    axes = [tecc.reduce_axis((0, 2)) for _ in range(65)]
    B = tecc.compute((), lambda: tecc.sum(1, axes), name="B")
    with refused(tecc.ScheduleError, "stage 'B'", "the limit is 64"):
        tecc.lower(tecc.create_schedule(B.op), [B])
