"""Promotion, truth values, and the mistakes that a declaration can hold."""

import numpy as np
import pytest

import tecc
from tests.support import f32, refused

A, k = tecc.placeholder((4, 4), name="A"), tecc.reduce_axis((0, 4), "k")
MISTAKES = {
    "and": (lambda i, j: i == 0 and j == 0, "tecc.all(a, b) for 'a and b'"),
    "chain": (lambda i, j: 0 < i < 4, "tecc.all(0 < i, i < n)"),
    "built-in max": (lambda i, j: max(i, j), "tecc.max"),
    "equal parameters": (lambda i, j: 1 if i == j else 0, "tecc.if_then_else"),
    "integer division": (lambda i, j: i / j, "a // b", "astype"),
    "float floor division": (lambda i, j: A[i, j] // 2, "tecc.floor(a / b)"),
    "power": (lambda i, j: A[i, j] ** 2, "tecc.power"),
    "few indices": (lambda i, j: A[i], "'A' has 2 dimensions"),
    "float index": (lambda i, j: A[i, A[i, j]], "must be an integer"),
    "integer condition": (lambda i, j: tecc.if_then_else(i, 1, 0), "not bool"),
    "inner reduction": (lambda i, j: tecc.sum(A[i, k], k) + 1, "whole body"),
    "free axis": (lambda i, j: A[i, k], "'k' has no value"),
    "few parameters": (lambda i: i, "one parameter per dimension"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_names_the_stage_and_the_way_out(case):
    body, *phrases = MISTAKES[case]
    with refused(tecc.ExpressionError, "stage 'B'", *phrases):
        tecc.compute((4, 4), body, name="B")


@pytest.mark.parametrize(
    "types",
    ["int64 float32 float32", "float32 float64 float64", "int8 int16 int16", "int8 uint8 uint8"],
)
def test_promotion(types):
    a, b, result = (tecc.var("x", name) for name in types.split())
    assert (a + b).dtype == (b * a).dtype == result.dtype


def test_axes_can_be_found_in_lists():
    i, j = tecc.compute((4, 4), lambda i, j: i).op.axis
    assert [i, j].index(j) == 1
    assert k not in [i, j]


def test_evaluate_checks_its_inputs():
    B = tecc.compute((4,), lambda i: A[i, i])
    with refused(tecc.ArgumentError, "no array for 'A'"):
        tecc.evaluate(B, {})
    with refused(tecc.ArgumentError, "'A' should have shape", "(1, 1)"):
        tecc.evaluate(B, {A: f32([[1]])})


def test_numpy_scalars_are_operands_but_its_functions_are_refused():
    A = tecc.placeholder((9,))
    x = A[0]
    assert repr(np.float32(2) - x) == repr(2.0 - x) and repr(np.float32(2) < x) == repr(x > 2.0)
    assert (np.float64(2) * A).dtype == "float64" and np.sqrt(A.shape[0]) == 3
    for operand in (x, A):
        with refused(tecc.ExpressionError, "np.exp needs numbers", "tecc.exp"):
            np.exp(operand)
