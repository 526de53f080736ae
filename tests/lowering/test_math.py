"""The math functions, compiled, against references of higher precision."""

import itertools
import math
from functools import cache

import numpy as np
import pytest

import tecc
from tests.support import IS_X86

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The baseline x86-64 has no fused multiply-add.
CPUS = ["llvm", "llvm -mcpu=x86-64-v3", "llvm -mcpu=x86-64"] if IS_X86 else ["llvm"]
FLOATS = ["float32", "float64"]

POLYNOMIALS = {
    "exp": np.exp,
    "exp2": np.exp2,
    "exp10": lambda x: 10**x,
    "expm1": np.expm1,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "tanh": np.tanh,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
}
FROM_LIBM = {
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "power": np.power,
    "atan2": np.arctan2,
    "hypot": np.hypot,
}
ROUNDED = POLYNOMIALS | FROM_LIBM
EXACT = {
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
    "copysign": np.copysign,
    "fmod": np.fmod,
    "nextafter": np.nextafter,
}
BINARY = {"power", "atan2", "hypot", "copysign", "fmod", "nextafter"}

# The OpenCL C specification's bounds in ulp, for the built-ins that it allows more than 4.
OPENCL_ULPS = {"erf": 16, "power": 16, "atan2": 6, "tan": 5, "atan": 5, "tanh": 5, "atanh": 5}
# OpenCL allows 3 ulp for exp and 2.5 for a division, and sigmoid has an addition too.
OPENCL_ULPS["sigmoid"] = 9


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, info.smallest_subnormal, info.tiny, info.eps, info.max]
    sizes = np.array([*sizes, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def neighbours(values, dtype):
    """Each value and its negative, with the four floats on either side."""
    bits = np.array(values).astype(dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = (bits[:, None] + np.arange(-4, 5, dtype=bits.dtype)).ravel().view(dtype)
    return np.concatenate([near, -near])


@cache
def samples(dtype):
    """Values of every size, crowded around the places where a result overflows or changes form."""
    if dtype == "float16":
        every = np.arange(1 << 16).astype(np.uint16).view(dtype)
        return np.concatenate([special_values(dtype), every[~np.isnan(every)]])
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    ends = np.array([info.maxexp, info.minexp, info.minexp - info.nmant - 1, info.nmant, 0.5, 1.5])
    edges = [*ends, *ends * np.log(2), *ends * np.log10(2), 1, 2**0.5, 0.5**0.5, 4, 6, info.tiny]
    anything = rng.integers(0, 256, 10000 * info.bits // 8, np.uint8).view(dtype)
    parts = [
        special_values(dtype),
        neighbours([*edges, *2.0 ** np.arange(10, 32)], dtype),
        anything[~np.isnan(anything)],
        rng.uniform(-1, 1, 300) * info.tiny,
        rng.uniform(-1, 1, 4000) * 2.0 ** rng.integers(-60, 40, 4000),
        *(rng.uniform(-size, size, 3000) for size in (1, 7, 40, 1.2 * info.maxexp)),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


@cache
def sample_pairs(dtype):
    x = samples(dtype)
    grid = np.array(list(itertools.product(special_values(dtype), repeat=2)))
    y = np.random.default_rng(1).permutation(x)
    return np.concatenate([grid[:, 0], x]), np.concatenate([grid[:, 1], y])


def arguments(name, x, y):
    return (x, y) if name in BINARY else (x,)


def run(names, target, x, y=None, lanes=4):
    """Apply some functions in one kernel, and return their results by name."""
    n, dtype = tecc.var("n"), x.dtype.name
    X, Y = (tecc.placeholder((n,), dtype=dtype, name=name) for name in "XY")

    def chosen(row, i):
        results = [getattr(tecc, name)(*arguments(name, X[i], Y[i])) for name in names]
        result = results.pop().astype(dtype)
        for position, other in enumerate(results):
            result = tecc.if_then_else(row.equal(position), other.astype(dtype), result)
        return result

    Z = tecc.compute((len(names), n), chosen, name="Z")
    s = tecc.create_schedule(Z.op)
    row, column = Z.op.axis
    outer, inner = s[Z].split(column, factor=lanes)
    s[Z].unroll(row)
    s[Z].vectorize(inner)
    if target == "opencl":
        s[Z].reorder(outer, row, inner)
        s[Z].bind(outer, tecc.thread_axis("blockIdx.x"))
    device = tecc.opencl(0) if target == "opencl" else tecc.cpu(0)
    arrays = [tecc.nd.array(array, device) for array in (x, x if y is None else y)]
    z = tecc.nd.empty((len(names), len(x)), dtype, device)
    tecc.build(s, [X, Y, Z], target)(*arrays, z)
    return dict(zip(names, z.numpy(), strict=True))


@cache
def results(names, target, dtype, lanes=4):
    return run(names, target, *sample_pairs(dtype), lanes)


def widened(x):
    return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


@cache
def truth(name, dtype):
    return ROUNDED[name](*map(widened, arguments(name, *sample_pairs(dtype))))


def assert_within(ulps, actual, true, x):
    """Finite results are within `ulps`. NaN, infinities and the signs of zeros match exactly."""
    info, nearest = np.finfo(actual.dtype), true.astype(actual.dtype)
    exponent = np.frexp(np.maximum(np.abs(true), info.tiny))[1] - 1
    error = np.ldexp(np.abs(widened(actual) - true), info.nmant - exponent)
    is_right = np.where(np.isfinite(nearest) & (true != 0), error <= ulps, actual == nearest)
    is_right &= np.signbit(actual) == np.signbit(nearest)
    is_right |= np.isnan(actual) & np.isnan(true)
    wrong = np.flatnonzero(~is_right)[:5]
    assert wrong.size == 0, f"{x[wrong]} gave {actual[wrong]}, not {nearest[wrong]}"


def assert_identical(actual, expected, name):
    np.testing.assert_array_equal(actual, expected, err_msg=name)
    is_number = ~np.isnan(expected)
    signs = np.signbit(actual[is_number]), np.signbit(expected[is_number])
    np.testing.assert_array_equal(*signs, err_msg=name)


@pytest.mark.parametrize("name", POLYNOMIALS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", CPUS)
def test_polynomials_are_within_4_ulp(target, dtype, name):
    actual = results(tuple(POLYNOMIALS), target, dtype)[name]
    assert_within(4, actual, truth(name, dtype), sample_pairs(dtype)[0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("target", "lanes"), [*((cpu, 1) for cpu in CPUS), ("llvm", 32)])
def test_the_vector_width_does_not_change_a_result(target, dtype, lanes):
    expected = results(tuple(POLYNOMIALS), target, dtype)
    for name, actual in results(tuple(POLYNOMIALS), target, dtype, lanes).items():
        assert_identical(actual, expected[name], name)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", CPUS)
def test_exp_of_a_capped_argument_takes_a_shorter_way_to_the_same_bits(target, dtype):
    x = -np.abs(np.concatenate([samples(dtype), np.linspace(0, 750, 100_000, dtype=dtype)]))
    X = tecc.placeholder(x.shape, dtype)
    y = tecc.compute(x.shape, lambda i: tecc.exp(tecc.if_then_else(X[i] > 0, 0, X[i])))
    f, actual = tecc.build(tecc.create_schedule(y), [X, y], target), np.empty_like(x)
    f(x, actual)
    assert "ashr" not in f.get_source()
    assert_identical(actual, run(("exp",), target, x)["exp"], "exp")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", CPUS)
def test_sine_and_cosine_keep_their_digits_next_to_a_zero(target, dtype):
    turns = np.concatenate([np.arange(1, 100_000), np.arange(100_000, 1 << 30, 21_001)])
    x = (turns * np.arccos(np.longdouble(0))).astype(dtype)
    for name, actual in run(("sin", "cos"), target, x).items():
        assert_within(4, actual, ROUNDED[name](widened(x)), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", CPUS)
def test_well_known_values_are_exact(target, dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers, digits = np.ldexp(1.0, exponents), np.arange(11)
    cases = {
        "exp": ([0], [1]),
        "cos": ([0], [1]),
        "sigmoid": ([0, 50], [0.5, 1]),
        "tanh": ([20, -20], [1, -1]),
        "erf": ([6, -6], [1, -1]),
        "exp2": (exponents, powers),
        "log2": (powers, exponents),
        "log10": (10**digits, digits),
    }
    for name, (x, expected) in cases.items():
        actual = run((name,), target, np.array(x, dtype), lanes=1)[name]
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_polynomials_need_libm_only_for_huge_angles(dtype):
    X = tecc.placeholder((16,), dtype=dtype, name="X")
    Z = tecc.compute((16,), lambda i: sum(getattr(tecc, name)(X[i]) for name in POLYNOMIALS))
    source = tecc.build(tecc.create_schedule(Z.op), [X, Z]).get_source()
    suffix = "f" if dtype == "float32" else ""
    assert {name for name in POLYNOMIALS if f"@{name}{suffix}(" in source} == {"sin", "cos"}


@pytest.mark.parametrize("name", FROM_LIBM)
@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_from_libm_are_within_4_ulp(dtype, name):
    actual = results(tuple(FROM_LIBM), "llvm", dtype)[name]
    assert_within(4, actual, truth(name, dtype), sample_pairs(dtype)[0])


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_every_float16_is_rounded_from_an_accurate_float32(target, name):
    actual = results(tuple(ROUNDED), target, "float16")[name]
    assert_within(0.51, actual, truth(name, "float16"), sample_pairs("float16")[0])


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
@pytest.mark.parametrize("target", [*CPUS, "opencl"])
def test_exact_functions_equal_numpy(target, dtype):
    absent = {"nextafter"} if dtype == "float16" else set()
    if target == "opencl" and dtype != "float64":
        absent |= {"sqrt", "rsqrt"}  # OpenCL lets them be 3 ulp off.
    names = tuple(name for name in EXACT if name not in absent)
    for name, actual in results(names, target, dtype).items():
        expected = EXACT[name](*arguments(name, *sample_pairs(dtype)))
        assert_identical(actual, expected.astype(dtype), name)


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
def test_ldexp_rounds_once(dtype):
    x = samples(dtype)
    reach = 3 * np.finfo(dtype).maxexp
    counts = np.random.default_rng(2).integers(-reach, reach, len(x), np.int32)
    X = tecc.placeholder(x.shape, dtype=dtype, name="X")
    N = tecc.placeholder(x.shape, dtype="int32", name="N")
    Z = tecc.compute(x.shape, lambda i: tecc.ldexp(X[i], N[i]))
    s = tecc.create_schedule(Z.op)
    s[Z].vectorize(Z.op.axis[0])
    actual = np.empty_like(x)
    tecc.build(s, [X, N, Z])(x, counts, actual)
    assert_identical(actual, np.ldexp(x, counts), "ldexp")


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("dtype", FLOATS)
def test_opencl_built_ins_are_within_their_bounds(dtype, name):
    actual = results(tuple(ROUNDED), "opencl", dtype, 1)[name]
    x, true, info = sample_pairs(dtype)[0], truth(name, dtype), np.finfo(dtype)
    # PoCL's double exp overflows a little early, and its log1p turns the least subnormal into +0.
    is_kept = np.full(x.shape, True)
    if name == "exp" and dtype == "float64":
        is_kept = ~((true > 0.99999 * info.max) & (true <= info.max))
    elif name == "log1p":
        is_kept = x != -info.smallest_subnormal
    assert_within(OPENCL_ULPS.get(name, 4), actual[is_kept], true[is_kept], x[is_kept])


def test_opencl_square_roots_are_within_their_bounds():
    x = samples("float32")
    actual = run(("sqrt", "rsqrt"), "opencl", x)
    assert_within(3, actual["sqrt"], np.sqrt(widened(x)), x)
    assert_within(9, actual["rsqrt"], 1 / np.sqrt(widened(x)), x)
