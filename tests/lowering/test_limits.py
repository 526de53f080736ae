"""Large programs work or meet a stated limit. None meets Python's recursion limit."""

import functools
import itertools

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


def test_the_limit_on_the_size_of_an_expression():
    A = tecc.placeholder((2,), "int32")
    with refused(tecc.ExpressionError, "stage 'B'", "the limit is 50000"):
        tecc.compute((2,), lambda i: sum(A[i] for _ in range(50_001)), name="B")


def test_the_limit_on_inlining():
    tensors = [tecc.placeholder((2**30,), "int32")]
    for level in range(29, 0, -1):
        tensors.append(
            tecc.compute((2**level,), lambda i: tensors[-1][2 * i] + tensors[-1][2 * i + 1])
        )
    s = tecc.create_schedule(tensors[-1].op)
    for tensor in tensors[1:-1]:
        s[tensor].compute_inline()
    with refused(tecc.ScheduleError, "more than 50000 nodes once it is inlined"):
        tecc.lower(s, [tensors[0], tensors[-1]])


def test_the_limit_on_unrolling_a_long_expression():
    A = tecc.placeholder((1000,), "int32")
    B = tecc.compute((1000,), lambda i: sum(A[i] for _ in range(1000)), name="B")
    s = tecc.create_schedule(B.op)
    s[B].unroll(B.op.axis[0])
    with refused(tecc.ScheduleError, "more than 250000 operations", line=".unroll("):
        tecc.lower(s, [A, B])


def test_a_chain_with_each_stage_attached_to_the_next():
    s, earlier, last = chain(400)
    for tensor, consumer in zip(earlier, [*earlier[1:], last], strict=True):
        s[tensor].compute_at(s[consumer], consumer.op.axis[0])
    check(s, {}, last, [400, 401])


def test_temporaries_leave_the_stack_when_their_total_is_too_large():
    parts = [tecc.compute((2, 8192), lambda i, j: i + j) for _ in range(8)]
    total = tecc.compute((2, 8192), lambda i, j: sum(part[i, j] for part in parts))
    s = tecc.create_schedule(total.op)
    for part in parts:
        s[part].compute_at(s[total], total.op.axis[0])
    text = str(tecc.lower(s, [total]))
    assert (text.count("'local'"), text.count("'heap'")) == (3, 5)
    assert tecc.check(s, [total]) == 1


@pytest.mark.parametrize("length", [31, 32])
def test_stages_nested_up_to_the_limit_on_loop_depth(length):
    n = tecc.var("n")
    tensors = [tecc.placeholder((n,), "int32")]
    for level in range(1, length + 2):
        tensors.append(tecc.compute((n - level,), lambda i: tensors[-1][i] + tensors[-1][i + 1]))
    s = tecc.create_schedule(tensors[-1].op)
    for tensor, consumer in itertools.pairwise(tensors[1:]):
        s[tensor].compute_at(s[consumer], consumer.op.axis[0])
    if length == 31:
        assert str(tecc.lower(s, [tensors[0], tensors[-1]])).count("for ") >= 32
    else:
        with refused(tecc.ScheduleError, "nested 65 deep"):
            tecc.lower(s, [tensors[0], tensors[-1]])


@pytest.mark.parametrize(
    "step", [lambda x: (x * 3 + 1) % 7, lambda x: tecc.if_then_else(x < 3, x + 1, 0)]
)
def test_the_limit_on_nested_indices_and_conditions(step):
    A = tecc.placeholder((7,))
    with refused(tecc.ExpressionError, "stage 'B'", "deep, and the limit is 300"):
        tecc.compute((7,), lambda i: A[functools.reduce(lambda x, _: step(x), range(301), i)], "B")
