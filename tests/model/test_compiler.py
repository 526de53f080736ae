"""Whole graphs with constants: rewrites, packed weights, shared kernels and the arena."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tecc
from tecc import ops
from tecc.ir.stmt import Allocate, statements
from tecc.lang.constants import ConstantOp, constant
from tecc.lang.tensor import producers_first
from tecc.lowering.host import host_program
from tecc.lowering.pipeline import context_of
from tecc.model.compiler import compile_graph, simplified
from tecc.model.graph import Graph
from tecc.model.rewrites.channels import Layouts
from tecc.model.rewrites.folding import fold_constants, fold_scales
from tecc.model.rewrites.rewriting import rewritten
from tecc.model.rewrites.winograd import winograd
from tests.support import assert_same, call, like, numbers, refused


def weights(*shape):
    return constant(numbers(*shape) / 8)


def compiled(inputs, outputs, target="llvm", **options):
    graph = Graph({x.name: x for x in inputs}, dict(zip("abcdefgh", outputs, strict=False)))
    return tecc.Module(compile_graph(graph, target, **options))


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


def check(inputs, outputs, target="llvm", **options):
    module = compiled(inputs, outputs, target, **options)
    for got, want in zip(
        call(module, inputs, outputs), tecc.evaluate(outputs, inputs), strict=True
    ):
        assert_close(got, want)
    return module


def stages(outputs):
    return [op for op in producers_first(x.op for x in outputs) if not isinstance(op, ConstantOp)]


def normalized(x, variance=None):
    size = int(x.shape[1])
    variance = abs(weights(size)) + 1 if variance is None else variance
    return ops.batch_norm(x, weights(size), variance, weights(size), weights(size))


def test_a_small_network_on_each_target(target):
    x = tecc.placeholder((tecc.var("n"), 3, 20, 18), name="x")
    stem = ops.relu(normalized(ops.conv2d(x, weights(24, 3, 5, 5), weights(24), 2, 2)))
    y = ops.conv2d(stem, weights(24, 1, 3, 3), padding=1, groups=24)
    y = ops.max_pool2d(ops.conv2d(y, weights(24, 24, 1, 1)) + stem, 2)
    logits = ops.linear(ops.flatten(y, 1), weights(10, 480))
    check({x: numbers(2, 3, 20, 18)}, [logits, stem], target)


def test_constants_are_folded_but_not_blown_up():
    x, table = tecc.placeholder((500, 500)), ops.exp(weights(500) * 2)
    (y,) = rewritten([x + ops.broadcast_to(table, (500, 500))], fold_constants)
    assert [op.name for op in stages([y])][1:] == ["broadcast_to", "add"]


@pytest.mark.parametrize(
    "finish",
    [normalized, lambda y: 3 - y / weights(8, 1, 1, 1)[3], lambda y: (y + 1) * weights(8, 1, 1)],
)
def test_factors_move_into_the_weights(finish):
    inputs = {like(x := numbers(1, 4, 6, 6), "x"): x}
    y = finish(ops.conv2d(*inputs, weights(8, 4, 3, 3), weights(8)))
    (folded,) = rewritten(rewritten([y], fold_constants), fold_scales)
    assert_close(tecc.evaluate(folded, inputs), tecc.evaluate(y, inputs))
    assert len(stages([folded])) < len(stages([y]))


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: [y * weights(4, 1)],
        lambda y: [y * y],
        lambda y: [2 / y],
        lambda y: [y * 2, y],
        lambda y: [y / constant(np.zeros((8, 1, 1), "float32"))],
    ],
    ids=["by position", "square", "inverse", "needed too", "infinite"],
)
def test_other_factors_stay(finish):
    outputs = finish(ops.conv2d(tecc.placeholder((2, 4, 6, 6)), weights(8, 4, 3, 3)))
    assert all(a is b for a, b in zip(rewritten(outputs, fold_scales), outputs, strict=True))


def test_a_factor_that_would_overflow_the_weights_stays():
    y = tecc.placeholder((2, 4)) @ constant(np.full((4, 8), 1e20, "float32")) * 1e20
    assert rewritten([y], fold_scales)[0] is y


@pytest.mark.parametrize("reduce", [ops.argmax, ops.sum])
def test_a_reduction_that_numpy_would_loop_over_is_left_to_the_compiler(reduce):
    y = reduce(weights(2000, 2))
    assert rewritten([y], fold_constants)[0] is y


def test_an_empty_constant_with_an_open_size_is_not_folded():
    y = ops.broadcast_to(weights(1, 0), (tecc.var("n"), 0))
    assert rewritten([y], fold_constants)[0] is y


@pytest.mark.parametrize(("size", "channels", "span"), [((23, 26), 48, 6), ((14, 13), 256, 4)])
def test_winograd_on_sizes_that_leave_partial_tiles(size, channels, span):
    inputs = {like(x := numbers(1, channels, *size), "x"): x}
    y = ops.conv2d(*inputs, weights(channels + 2, channels, 3, 3), padding=1)
    (fast,) = rewritten([y], winograd)
    assert any(op.output(0).shape[1:3] == (span, span) for op in stages([fast]))
    assert_close(tecc.evaluate(fast, inputs), tecc.evaluate(y, inputs))


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}])
def test_winograd_leaves_other_windows(options):
    x = tecc.placeholder((1, 64, 56, 56))
    y = ops.conv2d(x, weights(64, 64 // options.get("groups", 1), 3, 3), **options)
    assert rewritten([y], winograd)[0] is y


def test_exact_leaves_out_what_changes_rounding():
    inputs = {like(x := numbers(1, 48, 16, 16), "x"): x}
    y = ops.conv2d(*inputs, weights(48, 48, 3, 3), padding=1) / weights(1, 1)[0] / 3
    expected = tecc.evaluate(y, inputs)
    assert_same(call(compiled(inputs, [y], exact=True), inputs, [y])[0] + 0, expected + 0)
    fast = call(check(inputs, [y]), inputs, [y])[0]
    assert (fast != expected).any()


def test_channels_go_last_and_stay_there():
    x = tecc.placeholder((1, 3, 20, 20))
    y = ops.max_pool2d(ops.relu(ops.conv2d(x, weights(32, 3, 3, 3))), 2)
    shapes = [tuple(op.output(0).shape) for op in stages(rewritten([y], Layouts()))]
    assert shapes[1:] == [(1, 18, 18, 32), (1, 18, 18, 32), (1, 9, 9, 32), (1, 32, 9, 9)]


def test_externs_and_scans_read_what_is_rewritten():
    inputs = {like(x := numbers(5, 7), "x"): x}
    (first,) = inputs
    y = (weights(40, 5) * 2) @ first
    state, start = tecc.placeholder((40, 7), name="state"), weights(1, 7) + 1
    step = tecc.compute((40, 7), lambda t, i: state[t - 1, i] / 2 + y[t, i])
    module = check(inputs, [ops.cumsum(y, 0), tecc.scan(start, step, state) + 1])
    assert module.get_source().count("external global") == 2


def test_inputs_constants_and_repeats_can_be_outputs(target):
    inputs = {like(x := numbers(5), "x"): x}
    (first,) = inputs
    twice = first * 2
    check(inputs, [first, weights(3) + 1, twice, twice], target)


def layers(count, rows):
    y = x = tecc.placeholder((rows, 96), name="x")
    for _ in range(count):
        y = ops.softmax(y @ weights(96, 96).T)
    return x, y


def test_weights_are_packed_once_and_only_the_packed_ones_are_kept():
    x, y = layers(3, 50)
    image = check({x: numbers(50, 96)}, [y])._image
    # A last panel may be padded, by an amount that depends on the CPU.
    assert [data.nbytes // (96 * 96 * 4) for data in image.variants[0].constants] == [1, 1, 1]
    assert bytes(image.variants[0].constants[0]) != weights(96, 96).op.value.T.tobytes()


@pytest.mark.parametrize(
    "layer", [lambda y, w: y @ w, lambda y, w: y @ w.T, lambda y, w: y @ w * 3]
)
def test_layers_that_share_weights_keep_one_copy(layer):
    shared = weights(96, 96)
    almost = constant(shared.op.value.copy())
    almost.op.value[1, 1] += 50
    y = x = tecc.placeholder((50, 96), name="x")
    for w in [shared, shared, almost, shared]:
        y = ops.softmax(layer(y, w))
    constants = check({x: numbers(50, 96)}, [y])._image.variants[0].constants
    assert len({np.asarray(data).ctypes.data for data in constants if data.nbytes > 1000}) == 2


def test_more_layers_take_no_more_kernels(target):
    def kernels(count):
        x, y = layers(count, 300)
        module = check({x: numbers(300, 96)}, [y], target)
        source = (module.imported_modules or [module])[0].get_source()
        return len(re.findall(r"^define|__kernel", source, re.MULTILINE))

    assert kernels(4) == kernels(7)


def test_the_arena_is_as_large_as_the_live_tensors():
    y = x = tecc.placeholder((1000,), name="x")
    for size in [50_000, 200_000, 100_000, 10_000, 250_000, 50_000, 1000]:
        y = ops.cumsum(ops.pad(y, (0, 250_000))[:size], 0)
    s = tecc.create_schedule(y)
    nest = tecc.lower(s, [x, y])._function
    host = host_program(nest, context_of(nest, tecc.target_info()))
    (arena,) = [stmt for stmt in statements(host) if isinstance(stmt, Allocate) and stmt.on_heap]
    assert 2 * 4 * 250_000 <= arena.size.value <= 1.25 * 2 * 4 * 250_000


def test_the_arena_is_right_for_any_sizes_and_from_two_threads():
    m, n = tecc.var("m"), tecc.var("n")
    a, b = tecc.placeholder((m,), "int32", "a"), tecc.placeholder((n,), "int32", "b")
    short, wide = ops.cumsum(a, 0), ops.cumsum(a[:, None] + b, 1)
    y = ops.cumsum(ops.cumsum(b, 0) + wide, 0) + ops.cumsum(short, 0)[:, None]
    module = compiled([a, b], [y])

    def run(sizes):
        p, q = (numbers(size, dtype="int32") for size in sizes)
        expected = (q.cumsum() + (p[:, None] + q).cumsum(1)).cumsum(0) + p.cumsum().cumsum()[
            :, None
        ]
        assert_same(call(module, {a: p, b: q}, [y])[0], expected)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, [(1, 900), (900, 1), (0, 5), (64, 64), (301, 203)] * 4))


def test_temporaries_whose_sizes_overflow_together_are_refused():
    n, x = tecc.var("n"), tecc.placeholder((1,), "float64")
    parts = [tecc.compute((n,), lambda i, k=k: x[0] + k) for k in range(8)]
    y = tecc.compute((1,), lambda i: sum(part[0] + part[n - 1] for part in parts))
    f = tecc.build(tecc.create_schedule(y), [x, n, y])
    with pytest.raises(tecc.DeviceError, match="memory"):
        f(np.ones(1), 1 << 58, np.ones(1))


def test_build_refuses_constants():
    y = weights(3) + 1
    with refused(tecc.BuildError, "only a model can hold"):
        tecc.build(tecc.create_schedule(y), [y])


def test_depthwise_weights_follow_the_channels():
    y = ops.conv2d(tecc.placeholder((1, 3, 20, 20)), weights(32, 3, 1, 1))
    y = normalized(ops.conv2d(y, weights(32, 1, 3, 3), groups=32))
    found = producers_first(x.op for x in simplified([y], "llvm", exact=False))
    shapes = [op.value.shape for op in found if isinstance(op, ConstantOp)]
    assert sorted(shapes) == [(1, 3, 3, 32), (32,), (32, 3, 1, 1)]


def test_a_broadcast_operand_has_no_say_in_the_layout():
    scores, mask = tecc.placeholder((2, 32, 48)), tecc.placeholder((48, 32))
    (y,) = rewritten([ops.exp(scores + mask.T)], Layouts())
    assert [tuple(op.output(0).shape) for op in stages([y])][-2:] == [(2, 32, 48)] * 2


def test_a_table_of_zeros_is_not_kept_as_a_constant():
    rows, at = like(numbers(2, 64), "rows"), tecc.placeholder((2,), "int32", "at")
    table = ops.index_put(ops.full((1000, 64), 0, "float32"), [at], rows, accumulate=True)
    image = compile_graph(Graph({"rows": rows, "at": at}, {"table": table}))
    assert not image.variants[0].constants
    [got] = call(tecc.Module(image), {rows: numbers(2, 64), at: np.int32([7, 7])}, [table])
    assert_same(got[7], numbers(2, 64).sum(0))
    assert not got[8:].any()


@pytest.mark.parametrize("is_read_whole", [True, False])
def test_a_large_expansion_of_small_constants_is_not_kept(is_read_whole):
    table = ops.softmax(weights(1200, 1) * weights(1, 1100), 1)
    inputs = {like(x := numbers(9, 1200), "x"): x}
    y = ops.matmul(*inputs, table if is_read_whole else ops.matmul(table, weights(1100, 3)))
    [variant] = check(inputs, [y])._image.variants
    assert sum(x.nbytes for x in variant.constants) < 100_000
    # What is small again is still computed ahead of time, so that a call needs only that.
    assert is_read_whole or len(variant.constants) == 1
