import itertools
import math
import operator

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, declare, like_numpy, normal
from tests.support import DTYPES, f32, numbers, refused, run

INF, NAN = math.inf, math.nan
NUMPY_TYPES = [name for name in DTYPES if name != "bfloat16"]
AWKWARD = f32([-INF, -7.5, -2.5, -1, -0.0, 0, 0.1, 0.5, 1, 1.5, 3, INF, NAN])
UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh floor ceil trunc round sign square reciprocal abs negative isnan isinf
    isfinite logical_not"""
BINARY = """add subtract multiply divide floor_divide remainder fmod power maximum minimum arctan2
    hypot copysign equal not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor"""
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift"


def test_unary_functions():
    like_numpy(lambda xp, x: [getattr(xp, name)(x) for name in UNARY.split()], AWKWARD)


def test_binary_functions_of_floats():
    def everything(xp, a, b):
        return [getattr(xp, name)(a, b) for name in BINARY.split()]

    like_numpy(everything, AWKWARD[:, None], AWKWARD)


@pytest.mark.parametrize("dtype", ["int8", "uint32"])
def test_binary_functions_of_integers(dtype):
    def everything(xp, a, b):
        names = [name for name in f"{BINARY} {BITWISE}".split() if name != "power"]
        return [*(getattr(xp, name)(a, b) for name in names), a ** (b & 63), ~a, xp.sign(a)]

    values = np.array([-128, -7, -1, 0, 1, 2, 9, 127]).astype(dtype)
    like_numpy(everything, values[:, None], values, target="llvm" if dtype == "int8" else None)


def test_operators_broadcast(target):
    def formula(xp, a, b):
        return xp.where((a > b) & ~(a >= 1), -(a**2) / 3 + 2**b, abs(b) - a % 2 * (1 - b))

    like_numpy(formula, normal(5, 1, 3), normal(4, 1), symbolic=[5, 3], target=target)


def test_promotion_is_that_of_numpy():
    operands = [*(np.ones(1, name) for name in NUMPY_TYPES), True, 2, 2.0, np.int16(2)]
    tensors = [*declare(operands[: len(NUMPY_TYPES)]), *operands[len(NUMPY_TYPES) :]]
    for (a, x), (b, y) in itertools.product(zip(operands, tensors, strict=True), repeat=2):
        if isinstance(a, np.ndarray):
            for function in (operator.mul, operator.truediv):
                assert function(y, x).dtype == function(b, a).dtype, (a, b, function)
    for a, x in zip(operands, tensors[: len(NUMPY_TYPES)], strict=False):
        for name in ("exp", "sum", "mean", "cumsum", "square"):
            assert getattr(ops, name)(x).dtype == getattr(np, name)(a).dtype, (a, name)


def test_promotion_of_bfloat16():
    x = tecc.placeholder((1,), "bfloat16")
    others = [0.5, *(x.astype(name) for name in ("int8", "int16", "float16", "int64"))]
    expected = ["bfloat16", "bfloat16", "float32", "float32", "float64"]
    assert [(x * other).dtype for other in others] == expected


def test_integers_compare_exactly():
    def comparisons(xp, signed, unsigned, byte):
        return [signed < unsigned, xp.equal(signed, unsigned), byte < 300, byte > -1]

    big = 2**63 - 1
    arrays = np.array([-1, big, big]), np.array([2**64 - 1, big, big + 1], "uint64")
    like_numpy(comparisons, *arrays, np.array([0, 255], "uint8"))


def test_sizes_and_scalar_variables_are_operands():
    n, scale = tecc.var("n"), tecc.var("scale", "float32")
    x = tecc.placeholder((n,))
    y = scale * x / n + ops.sum(x) * 2
    assert run(y, {x: f32([2, 4]), scale: 3.0}, y).tolist() == [15, 18]
    assert tecc.placeholder((2, 16)).shape[-1] ** -0.5 == 0.25


def test_a_scalar_tensor_is_an_element_only_inside_a_compute():
    s, x = tecc.placeholder(()), tecc.placeholder((3,))
    assert isinstance(-s + 1, tecc.Tensor)
    assert tecc.compute((3,), lambda i: (-s + 1) * x[i]).op.input_tensors == [s, x]


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalar_and_empty_tensors(shape):
    like_numpy(lambda xp, a: [xp.exp(a) + a, a.astype("int8")], numbers(*shape))


def test_where_and_clip():
    def everything(xp, x, bytes_):
        floats = [xp.where(x, 1, x), xp.clip(x, -1, None), xp.clip(x, 2, 1)]
        return [*floats, xp.clip(bytes_, -5, 3), xp.clip(bytes_, 0.5, 300)]

    like_numpy(everything, AWKWARD, np.arange(6, dtype="uint8"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_activations(dtype):
    given = np.array([-100, -30, -4, -1.5, -1e-3, 0, 0.25, 2, 5, 30, 100, NAN], dtype)
    x = given.astype("float64")
    with np.errstate(invalid="ignore"):
        softplus, sigmoid = np.logaddexp(x, 0), 1 / (1 + np.exp(-x))
    erf, elu = np.vectorize(math.erf), np.where(x > 0, 1, np.expm1(x))
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    references = {
        ops.relu: np.maximum(x, 0),
        ops.relu6: np.clip(x, 0, 6),
        ops.leaky_relu: np.where(x > 0, x, x * 0.01),
        ops.elu: np.where(x > 0, x, elu),
        ops.selu: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * elu),
        ops.sigmoid: sigmoid,
        ops.logsigmoid: x - softplus,
        ops.silu: x * sigmoid,
        ops.softplus: softplus,
        ops.softsign: x / (1 + abs(x)),
        ops.mish: x * np.tanh(softplus),
        ops.hardsigmoid: np.clip(x / 6 + 0.5, 0, 1),
        ops.hardswish: x * np.clip(x / 6 + 0.5, 0, 1),
        ops.erf: erf(x),
        ops.gelu: x / 2 * (1 + erf(x / math.sqrt(2))),
        lambda t: ops.gelu(t, "tanh"): x / 2 * (1 + np.tanh(inner)),
        lambda t: ops.rsqrt(abs(t) + 1): (abs(x) + 1) ** -0.5,
    }
    expected = [y.astype(dtype) for y in references.values()]
    target = "llvm" if dtype == "float32" else None
    agree(lambda t: [f(t) for f in references], expected, given, target=target)


def test_symbolic_sizes_that_must_be_equal_are_checked_in_each_call():
    a, b = tecc.placeholder((tecc.var("m"),)), tecc.placeholder((tecc.var("n"),))
    total = a + b
    assert run(total, {a: f32([1, 2]), b: f32([3, 4])}, total).tolist() == [4, 6]
    for compute in (tecc.evaluate, lambda y, inputs: run(y, inputs, y)):
        with refused(tecc.ArgumentError, "do not broadcast, m = 2, n = 3", line="a + b"):
            compute(total, {a: f32([1, 2]), b: f32([3, 4, 5])})
