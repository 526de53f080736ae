"""`tecc.gradient` on computes that users write."""

import math

import numpy as np
import pytest

import tecc
from tecc import ops
from tecc.lang.tensor import ComputeOp, PlaceholderOp, producers_first
from tests.arith.test_inversion import function_of
from tests.gradient.checks import check, noise, with_head
from tests.support import refused, run

X, V = noise(4, 6), noise(7)
AT = np.array([3, 0, 3, 6, 3], "int32")
choose = tecc.if_then_else


def total(length, item, **options):
    k = tecc.reduce_axis(length if isinstance(length, tuple) else (0, length))
    return tecc.sum(item(k), k, **{key: value(k) for key, value in options.items()})


def vector(length, element):
    return tecc.compute((length,), element)


def reduced_by(reducer, x, **options):
    k = tecc.reduce_axis((0, x.shape[1]))
    return vector(
        x.shape[0], lambda i: reducer(x[i, k], k, **{n: f(i) for n, f in options.items()})
    )


def sparse_product(values, columns, starts, x):
    return vector(
        3, lambda i: total((starts[i], starts[i + 1]), lambda k: values[k] * x[columns[k]])
    )


def sum_and_product(x):
    both = tecc.comm_reducer(
        lambda a, b: (a[0] + b[0], a[1] * b[1]), lambda s, t: (tecc.const(0, s), tecc.const(1, t))
    )
    k = tecc.reduce_axis((0, 6))
    sums, products = vector(4, lambda i: both((x[i, k] * x[i, 0], x[i, k]), k))
    return sums * products


def recurrence(x, w):
    """Two states, two lags and a reduction in the step."""
    width = x.shape[1]
    h, c = (tecc.placeholder(x.shape, x.dtype) for _ in range(2))
    mixed = tecc.compute(x.shape, lambda t, j: total(width, lambda k: h[t - 1, k] * w[k, j]))
    new_c = tecc.compute(x.shape, lambda t, j: c[t - 2, j] * 0.5 + tecc.tanh(mixed[t, j] + x[t, j]))
    new_h = tecc.compute(x.shape, lambda t, j: new_c[t, j] * h[t - 1, width - 1 - j])
    first = tecc.compute((2, width), lambda t, j: x[t, j])
    return tecc.scan([first, first * 2], [new_h, new_c], [h, c])[0]


PROGRAMS = {
    "diagonal": (lambda x: vector(4, lambda i: x[i, i] * x[i, 5 - i]), X),
    "triangle": (lambda v: vector(7, lambda i: total(i + 1, lambda k: v[k] * v[i - k])), V),
    "band": (lambda v: vector(5, lambda i: total((i, i + 3), lambda k: tecc.sin(v[k]))), V),
    "where": (lambda v: vector(7, lambda i: total(7, v, where=lambda k: v[k] > v[i])), V),
    "init": (lambda v: vector(7, lambda i: total(3, v, init=lambda k: v[i] * v[i])), V),
    "max from init": (lambda x, v: reduced_by(tecc.max, x, init=lambda i: v[i] + 1), X, V),
    "two reducers": (sum_and_product, X),
    "square subscript": (lambda v: vector(3, lambda i: v[i * i]), V),
    "hashed subscript": (lambda v: vector(9, lambda i: v[i * 2**40 % 7] + v[i * 5 % 7]), V),
    "guarded": (
        lambda v: vector(9, lambda i: choose((i > 0) & (i < 8), v[i - 1] * v[i - 1], 1)),
        V,
    ),
    "guarded by data": (
        lambda v, at: vector(
            5, lambda i: choose(tecc.all(at[i] < 4, v[at[i] + 3] > 0), v[at[i] + 3], v[i])
        ),
        V,
        AT,
    ),
    "rows by data": (
        lambda x, at: tecc.compute((5, 6), lambda i, j: x[at[i] % 4, j] * x[0, j]),
        X,
        AT,
    ),
    "sparse": (sparse_product, V[:5], AT, np.array([0, 2, 2, 5], "int32"), V),
    "functions": (
        lambda v: vector(
            7, lambda i: tecc.exp10(v[i]) + tecc.ldexp(v[i], i) + tecc.nextafter(v[i], 0)
        ),
        V,
    ),
    "two results": (lambda v: ops.multiply(*vector(7, lambda i: (v[i] * v[0], tecc.exp(v[i])))), V),
    "scan": (recurrence, noise(5, 3), noise(3, 3)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(*PROGRAMS[name])


def test_scan_with_symbolic_sizes():
    for rows in (2, 5):
        check(recurrence, noise(rows, 3), noise(3, 3), symbolic=(rows, 3))


COMPILED = {
    **{
        name: PROGRAMS[name]
        for name in ("triangle", "guarded by data", "rows by data", "sparse", "scan")
    },
    "convolution": (
        lambda x, w: ops.max_pool2d(ops.conv2d(x, w, stride=2, padding=1), 2, 1),
        noise(2, 3, 7, 9),
        noise(10, 3, 3, 3),
    ),
    "resizing": (lambda x: ops.interpolate(x, 11, mode="linear"), noise(1, 2, 7)),
    "classifier": (
        lambda at, table, labels: ops.cross_entropy(ops.embedding(at, table), labels),
        AT,
        noise(7, 150),
        AT * 20,
    ),
}


@pytest.mark.parametrize("target", ["llvm", "opencl"])
@pytest.mark.parametrize("name", COMPILED)
def test_compiled(name, target):
    function, *arrays = COMPILED[name]
    arrays = [x.astype("float32") if x.dtype.kind == "f" else x for x in arrays]
    inputs, _, gradients = with_head(function, arrays, symbolic=(7,))
    results = run(tecc.auto_schedule(gradients, target), inputs, gradients, target)
    for got, expected in zip(results, tecc.evaluate(gradients, inputs), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def work(tensors, without=()):
    """Count the points of all stages."""
    stages = set(producers_first(x.op for x in tensors)) - set(
        producers_first(x.op for x in without)
    )
    stages = [op for op in stages if not isinstance(op, PlaceholderOp)]
    assert all(isinstance(op, ComputeOp) for op in stages)
    return sum(math.prod(x.extent.value for x in (*op.axis, *op.reduce_axis)) for op in stages)


@pytest.mark.parametrize(
    ("taps", "options"),
    [
        (3, {"stride": 2}),
        (3, {"dilation": 4}),
        (5, {"stride": 2, "dilation": 3}),
        (8, {"stride": 8}),
    ],
)
def test_a_convolution_costs_as_much_backward_as_forward(taps, options):
    x, w = tecc.placeholder((2, 32, 200, 200)), tecc.placeholder((64, 32, taps, taps))
    y = ops.conv2d(x, w, **options)
    for gradient in tecc.gradient(y, [x, w], tecc.placeholder(y.shape)):
        assert work([gradient], without=[y]) < 1.1 * work([y])


def test_a_reshape_is_turned_around_without_loops():
    n, m = tecc.var("n"), tecc.var("m")
    for old, new in [((2, 3, 5), (5, 6)), ((n, m, 6), (m, 2, n, 3)), ((n * m,), (n, m))]:
        x = tecc.placeholder(old)
        (gradient,) = tecc.gradient(x.reshape(new), [x], head := tecc.placeholder(new))
        assert gradient.op.input_tensors == [head]


def test_isl_bounds_the_readers_of_a_clamp():
    x, head = tecc.placeholder((n := tecc.var("n"),)), tecc.placeholder((n + 5,))
    (gradient,) = tecc.gradient(ops.pad(x, (2, 3), "edge"), x, head)
    (axis,), own = gradient.op.reduce_axis, gradient.op.axis[0].symbol
    assert [function_of(axis.extent)({own: i, n.symbol: 4}) for i in range(4)] == [3, 1, 1, 4]


@pytest.mark.parametrize(
    "name", ["diagonal", "rows by data", "max from init", "scan", "cumprod", "put"]
)
def test_without_a_head_it_is_the_jacobian(name):
    function, *arrays = {
        **PROGRAMS,
        "cumprod": (lambda x: ops.cumsum(ops.cumprod(x, 1), 0), X[:2, :3]),
        "put": (lambda v, at, u: ops.index_put(v, [at], u), V, AT, V[:5]),
    }[name]
    inputs, output, gradients = with_head(function, arrays)
    x, head = next(iter(inputs)), list(inputs.values())[-1]
    jacobian, expected = tecc.evaluate([*tecc.gradient(output, [x]), gradients[0]], inputs)
    assert jacobian.shape == head.shape + expected.shape
    np.testing.assert_allclose(np.tensordot(head, jacobian, head.ndim), expected, atol=1e-12)


def gradient_at(function, *arrays):
    inputs = {tecc.placeholder(np.shape(x), "float32"): np.float32(x) for x in arrays}
    return tecc.evaluate(tecc.gradient(ops.sum(function(*inputs)), list(inputs)), inputs)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (ops.relu, [-1, 0, 1], [0, 0, 1]),
        (abs, [-1, 0, 1], [-1, 0, 1]),
        (ops.softplus, [0], [0.5]),
        (ops.logsigmoid, [0], [0.5]),
        (ops.max, [3, 1, 3], [0.5, 0, 0.5]),
        (ops.min, [3, np.nan], [0, 1]),
        (lambda x: ops.maximum(x, x[::-1]), [1, 2, 3], [0, 1, 2]),
        (ops.logsumexp, [2, 2, -np.inf], [0.5, 0.5, 0]),
        (lambda x: x**4, [0, -1], [0, -4]),
        (lambda x: x * ops.stop_gradient(x * x), [2, 3], [4, 9]),
        (lambda x: vector(2, lambda i: choose(x[i] > 0, tecc.log(x[i]), 0)), [0, 2], [0, 0.5]),
        (lambda x: ops.index_put(x, [ops.full((2,), 0)], x[1:]), [1, 2, 3], [0, 1, 2]),
        (lambda x: ops.argmax(x).astype("float32"), [1, 2], [0, 0]),
        (lambda x: ops.broadcast_to(x, (0, 2)), [1, 2], [0, 0]),
    ],
)
def test_corners(function, at, expected):
    assert gradient_at(function, at)[0].tolist() == expected


def test_a_hessian():
    x = tecc.placeholder((3,), "float64")
    (hessian,) = tecc.gradient(tecc.gradient(ops.logsumexp(x), x)[0], x)
    got = tecc.evaluate(hessian, {x: np.zeros(3)})
    np.testing.assert_allclose(got, np.eye(3) / 3 - 1 / 9)


def test_results_are_stages_of_their_own():
    x, y, unused, head = (tecc.placeholder((2,)) for _ in range(4))
    middle = x + y
    results = tecc.gradient(middle * 3, [x, y, unused, x, middle], head)
    values = run(results, {head: np.float32([1, 2])}, results)
    assert [x.tolist() for x in values] == [[3, 6], [3, 6], [0, 0], [3, 6], [3, 6]]


def test_small_floats_add_up_in_float32():
    x = tecc.placeholder((1,), "bfloat16")
    (gradient,) = tecc.gradient(ops.sum(ops.broadcast_to(x, (4096,))), x)
    got = tecc.evaluate(gradient, {x: np.ones(1, "bfloat16")})
    assert (got.dtype, got[0]) == ("bfloat16", 4096)


def test_the_sizes_are_still_checked():
    x, y, head = (tecc.placeholder((tecc.var(name),)) for name in "nmk")
    (gradient,) = tecc.gradient(x + y, [y], head)
    for sizes, problem in [((3, 2, 3), "do not broadcast"), ((2, 2, 3), "does not end in")]:
        with refused(tecc.ArgumentError, problem):
            run(
                [gradient],
                {t: np.ones(n, "float32") for t, n in zip((x, y, head), sizes, strict=True)},
                gradient,
            )


def test_a_stray_index_is_an_error():
    x, at = tecc.placeholder((3,)), tecc.placeholder((2,), "int32")
    for output in (ops.sum(x[at]), ops.cross_entropy(ops.stack([x, x]), at)):
        (gradient,) = tecc.gradient(output, x)
        with pytest.raises(tecc.BoundsError):
            run([gradient], {x: np.ones(3, "float32"), at: np.int32([0, 3])}, gradient)


def copied(x):
    return tecc.extern((), [x], lambda ins, outs: outs[0].vstore((), ins[0].vload(0)), "copy")


def looks_back(x):
    state = tecc.placeholder((4,))
    return tecc.scan(x[:1], vector(4, lambda t: state[t // 2] * x[t]), state)


NORM = tecc.comm_reducer(tecc.hypot, lambda t: tecc.const(0, t))


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (copied, "stage 'copy': cannot differentiate an extern stage"),
        (
            lambda x: vector(4, lambda i: tecc.call_extern("float32", "cbrtf", x[i])),
            "C function 'cbrtf'",
        ),
        (
            lambda x: vector(
                4, lambda i: tecc.reinterpret("float32", tecc.reinterpret("int32", x[i]) + 1)
            ),
            "cannot differentiate as_float32(",
        ),
        (lambda x: reduced_by(NORM, x[None]), "cannot differentiate its reducer"),
        (looks_back, "not a fixed number of rows back"),
    ],
)
def test_what_has_no_derivative_is_named(function, problem):
    x = tecc.placeholder((4,))
    with refused(tecc.ExpressionError, problem):
        tecc.gradient(function(x), x)
    (gradient,) = tecc.gradient(ops.sum(function(ops.stop_gradient(x))), x)
    assert not tecc.evaluate(gradient, {x: np.ones(4, "float32")}).any()


def test_mistakes():
    x, count = tecc.placeholder((2, 3)), tecc.placeholder((2, 3), "int32", "count")
    for args, problem in [
        ((x * count, [count]), "an input of a gradient must be a float, but 'count' is int32"),
        ((count, [x]), "the output of a gradient must be a float"),
        ((x[0, 0], [x]), "must be a tensor"),
        ((x, [np.ones(3)]), "is a ndarray"),
        ((x, x, x.T), "the head has shape (3, 2), which does not end in (2, 3)"),
        ((x, x, x[0]), "does not end in (2, 3)"),
        ((scan := looks_back(tecc.placeholder((4,))), scan.op.update), "part of the step"),
    ]:
        with refused(tecc.ExpressionError, problem):
            tecc.gradient(*args)
