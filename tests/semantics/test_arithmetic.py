"""The corners of integer and float arithmetic, with the results written out."""

import math

import numpy as np
import pytest

import tecc
from tests.support import CPUS, assert_same, check, f32, i32, like, run, vectorize

NAN, INF, LOWEST = math.nan, math.inf, -(2**31)


@pytest.fixture(params=[*CPUS, "opencl"])
def target(request):
    return request.param


def check_cases(target, dtype, cases):
    """Check each `(function, operands, result)` folded, on scalars, and in vector lanes."""
    operands = np.array([x for _, given, _ in cases for x in given], dtype)
    rows = np.repeat(operands[:, None], 5, axis=1)
    A = like(rows)

    def values(i):
        loads = (A[row, i] for row in range(len(rows)))
        loaded = [function(*(next(loads) for _ in given)) for function, given, _ in cases]
        constant = [f(*(tecc.const(x, dtype) for x in given)) for f, given, _ in cases]
        return loaded + constant

    for width in (1, 4):
        outputs = tecc.compute((5,), values)
        s = tecc.create_schedule(outputs[0].op)
        vectorize(s[outputs[0]], width)
        for results in run(s, {A: rows}, outputs, target), tecc.evaluate(outputs, {A: rows}):
            for got, (_, given, result) in zip(results, cases * 2, strict=True):
                assert_same(got, np.full(5, result, got.dtype), given)


def test_integer_division_rounds_down_and_never_traps(target):
    cases = [
        (lambda a, b: a // b, (-7, 2), -4),
        (lambda a, b: a % b, (-7, 2), 1),
        (lambda a, b: a % b, (7, -2), -1),
        (lambda a, b: a // b, (7, 0), 0),
        (lambda a, b: a % b, (7, 0), 0),
        (lambda a, b: a // b, (LOWEST, -1), LOWEST),
        (lambda a, b: a % b, (LOWEST, -1), 0),
        (lambda a: a // 2, (-7,), -4),
        (lambda a: a // 0, (7,), 0),
        (lambda a: a // -1, (LOWEST,), LOWEST),
        (lambda a, b: a << b, (1, 32), 0),
        (lambda a, b: a >> b, (-8, 32), -1),
        (lambda a: a.astype("bool").astype("int32"), (-1,), 1),
        (lambda a: a.astype("bool").astype("int32"), (0,), 0),
        (lambda a: a.astype("bool").astype("int32"), (2,), 1),
        (lambda a: a.astype("bool").astype("int32"), (256,), 1),
    ]
    check_cases(target, "int32", cases)


def test_narrow_integers_wrap_after_each_operation(target):
    two = tecc.const(2, "int8")
    cases = [
        (lambda a, b: (a + b) // two, (100, 100), -28),
        (lambda a, b: a + b > a, (100, 100), False),
        (lambda a: a * two // two, (100,), -28),
        (lambda a: (-a).astype("int32"), (-128,), -128),
    ]
    check_cases(target, "int8", cases)


def test_floats_get_no_algebra(target):
    cases = [
        (tecc.max, (NAN, 1), NAN),
        (tecc.max, (1, NAN), NAN),
        (tecc.min, (NAN, 1), NAN),
        (tecc.min, (1, NAN), NAN),
        (lambda x: tecc.max(x, 1), (NAN,), NAN),
        (lambda x: tecc.min(1, x), (NAN,), NAN),
        (lambda x: x * 0, (INF,), NAN),
        (lambda x: x - x, (INF,), NAN),
        (lambda x: x / x, (0,), NAN),
        (lambda x: x + 0, (-0.0,), 0.0),
        (lambda x: ~(x < 1), (NAN,), True),
        (lambda x: (x + 1) - x, (16777216,), 0),
        (tecc.round, (0.5,), 0),
        (tecc.round, (1.5,), 2),
        (tecc.round, (2.5,), 2),
        (tecc.exp, (NAN,), NAN),
        (tecc.exp, (INF,), INF),
        (tecc.exp, (1e10,), INF),
        (tecc.exp, (-INF,), 0),
        (lambda x: x.astype("float16"), (2049,), 2048),
        (lambda x: x.astype("float16"), (65520,), INF),
        (lambda x: x.astype("int32"), (NAN,), 0),
        (lambda x: x.astype("int32"), (3e9,), 2**31 - 1),
        (lambda x: x.astype("uint8"), (-5,), 0),
    ]
    check_cases(target, "float32", cases)


def test_lanes_that_wrap_around_are_not_one_load(target):
    a = i32(range(8))
    A = like(a)
    B = tecc.compute((4,), lambda i: A[(i + 6) % 8])
    s = tecc.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    check(s, {A: a}, B, [6, 7, 0, 1], target)


@pytest.mark.parametrize(("reducer", "value"), [(tecc.max, -INF), (tecc.min, INF)])
def test_extremes_start_at_infinity_and_pass_nan_on(target, reducer, value):
    a = f32([[value, value], [NAN, 1], [1, NAN]])
    A, k = like(a), tecc.reduce_axis((0, 2))
    B = tecc.compute((3,), lambda i: reducer(A[i, k], axis=k))
    check(B, {A: a}, B, [value, NAN, NAN], target)


def test_a_softmax_row_that_holds_a_nan_is_nan(target):
    a = f32([[1, NAN, 2, 3], [5, 5, 5, 5]])
    A, k = like(a), tecc.reduce_axis((0, 4))
    Top = tecc.compute((2,), lambda i: tecc.max(A[i, k], axis=k))
    E = tecc.compute(a.shape, lambda i, j: tecc.exp(A[i, j] - Top[i]))
    Sum = tecc.compute((2,), lambda i: tecc.sum(E[i, k], axis=k))
    B = tecc.compute(a.shape, lambda i, j: E[i, j] / Sum[i])
    s = tecc.create_schedule(B.op)
    for tensor in Top, E, Sum:
        s[tensor].compute_at(s[B], B.op.axis[0])
    for tensor in Top, E, Sum, B:
        s[tensor].vectorize(s[tensor].leaf_iter_vars[-1])
    check(s, {A: a}, B, [[NAN] * 4, [0.25] * 4], target)


@pytest.mark.parametrize(("accumulator", "expected"), [("float32", 4096), ("float16", 2048)])
def test_a_sum_accumulates_in_the_type_of_its_items(target, accumulator, expected):
    a = np.ones(4096, np.float16)
    A, k = like(a), tecc.reduce_axis((0, 4096))
    S = tecc.compute((1,), lambda i: tecc.sum(A[k].astype(accumulator), axis=k))
    assert_same(run(S, {A: a}, S, target), np.array([expected], accumulator))


def test_inlining_does_not_fuse_a_product_with_a_sum(target):
    a = f32([1 + 2**-12])
    A = like(a)
    Square = tecc.compute((1,), lambda i: A[i] * A[i])
    B = tecc.compute((1,), lambda i: Square[i] - (1 + 2**-11))
    s = tecc.create_schedule(B.op)
    s[Square].compute_inline()
    check(s, {A: a}, B, [0], target)


def test_a_multiply_add_rounds_alike_under_every_schedule(target):
    a = np.random.default_rng(0).standard_normal((3, 29), np.float32)
    A = like(a)
    B = tecc.compute((29,), lambda i: A[0, i] * A[1, i] + A[2, i])
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 8)
    assert_same(run(s, {A: a}, B, target), run(B, {A: a}, B, target))


def test_literals_survive_the_trip_through_source(target):
    literals = [
        *((x, "float64") for x in (math.pi, 1e-20, 5e-324, 1.7976931348623157e308, -0.0, -INF)),
        *((x, "float32") for x in (1 / 3, -0.0, INF, -INF, NAN, 1e-45, 16777216.0)),
        *((x, dtype) for x in (1 / 3, -0.0, INF, NAN, 6e-8) for dtype in ("float16", "bfloat16")),
        *((-(2 ** (bits - 1)), f"int{bits}") for bits in (8, 16, 32, 64)),
        *((2**bits - 1, f"uint{bits}") for bits in (8, 16, 32, 64)),
        (NAN, "float64"),
        (True, "bool"),
    ]
    outputs = tecc.compute((1,), lambda i: [tecc.const(*literal) for literal in literals])
    for got, (value, dtype) in zip(run(outputs, {}, outputs, target), literals, strict=True):
        assert_same(got, np.array([value], dtype))


def test_a_python_float_keeps_its_digits_beside_a_float64(target):
    A = tecc.placeholder((1,), "float64")
    B = tecc.compute((1,), lambda i: A[i] * math.pi)
    check(B, {A: np.ones(1)}, B, [math.pi], target)
