"""Automatic schedules for OpenCL: the kernels that they make, and the answers that those give."""

import random
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st

import tecc
from tecc import ops
from tecc.autoschedule.auto import schedule_for
from tecc.autoschedule.choices import Choices
from tecc.ir.expr import Const, Scope
from tecc.ir.stmt import THREADS, Allocate, For, Produce
from tecc.ir.walk import walk
from tecc.runtime import opencl
from tests.ops.compare import assert_close, declare
from tests.properties.automatic import for_a_tiny_machine, replayed
from tests.properties.settings import seeded
from tests.support import call, lowered, numbers, refused

LARGE = tecc.target_info("opencl -num-cores=32 -group-threads=256 -shared-bytes=16384")
SMALL = LARGE._replace(cores=1, group_threads=16, shared_bytes=1024)


class Kernel(NamedTuple):
    threads: int
    shared_bytes: int


def kernels(schedule, args):
    found = []
    for kernel in lowered(schedule, args, Produce, target="opencl"):
        stmts = list(walk(kernel))
        extents = [x.stop for x in stmts if isinstance(x, For) and x.kind in THREADS]
        shared = [x for x in stmts if isinstance(x, Allocate) and x.buffer.scope is Scope.SHARED]
        assert all(isinstance(extent, Const) for extent in extents)
        size = sum(x.size.value * x.buffer.dtype.bytes for x in shared)
        found.append(Kernel(int(np.prod([x.value for x in extents])), size))
    return found


def min_plus(a, b):
    return ops.min(a[:, :, None] + b, 1)


def recurrence(x, w):
    state = tecc.placeholder(x.shape, name="state")
    k = tecc.reduce_axis((0, w.shape[0]))
    mixed = tecc.compute(x.shape, lambda t, j: tecc.max(state[t - 1, k] + w[j, k], axis=k))
    return tecc.scan(x[:1], tecc.compute(x.shape, lambda t, j: mixed[t, j] - x[t, j]), state)


def prefix_sums(x):
    def total(i):
        k = tecc.reduce_axis((0, i * 9 + 1))
        return tecc.sum(x[i, k], axis=k)

    return tecc.compute(x.shape[:1], total)


def attention(q, k, v):
    return ops.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.01)


# For each: the function, the shapes, and for each kernel on SMALL whether it shares memory.
CASES = {
    "elementwise": (lambda x, b: ops.relu(x + b) * 2, [(7, 37), (37,)], [False]),
    "scalar": (lambda x: x + 1, [()], [False]),
    "product": (lambda a, b, c: ops.relu(a @ b + c), [(13, 21), (21, 37), (37,)], [True]),
    "transposed product": (lambda a, b: (a @ b.T).T, [(13, 21), (37, 21)], [True]),
    "batch": (lambda a, b: a.astype("float16") @ b.astype("int8"), [(3, 13, 9), (9, 11)], [True]),
    "min-plus": (min_plus, [(13, 21), (21, 37)], [True]),
    "pairs": (lambda a, b: ops.argmax(a[:, :, None] * b, 1), [(13, 21), (21, 37)], [True]),
    "convolution": (
        lambda *x: ops.relu(ops.conv2d(*x, stride=2, padding=1)),
        [(1, 3, 9, 13), (5, 3, 3, 3), (5,)],
        [True],
    ),
    "pooling": (lambda x: ops.avg_pool2d(x, 3, 2, 1), [(2, 9, 13)], [False]),
    "softmax": (ops.softmax, [(13, 37)], [True]),
    "layer norm": (lambda x, w: ops.layer_norm(x, x.shape[-1], w), [(2, 7, 37), (37,)], [True]),
    "variance": (lambda x: ops.var(x, 1), [(13, 37)], [True]),
    "columns": (lambda x: ops.sum(x, 0), [(13, 37)], [False]),
    "whole": (ops.argmin, [(37, 37)], [True, False]),
    "scan": (recurrence, [(4, 13), (13, 13)], [False, True, False]),
    "ragged": (prefix_sums, [(5, 37)], [True]),
    "attention": (attention, [(2, 13, 8), (2, 37, 8), (2, 37, 8)], [True] * 4),
}


def assert_computes(schedule, inputs, output):
    function = tecc.build(schedule, [*inputs, output], "opencl")
    assert_close(call(function, inputs, [output])[0], tecc.evaluate(output, inputs))


@pytest.mark.parametrize("case", CASES)
def test_kernels_fit_and_give_the_answer(case):
    function, shapes, shares = CASES[case]
    inputs = declare([numbers(*shape) for shape in shapes])
    output = function(*inputs)
    schedule = schedule_for(output, SMALL, Choices())
    found = kernels(schedule, [*inputs, output])
    assert [kernel.shared_bytes > 0 for kernel in found] == shares
    assert all(x.threads <= 16 and x.shared_bytes <= 1024 for x in found), found
    assert_computes(replayed(schedule), inputs, output)


@pytest.mark.parametrize("case", ["product", "convolution", "softmax", "whole"])
def test_symbolic_sizes(case):
    function, shapes, _ = CASES[case]
    inputs = declare([numbers(*shape) for shape in shapes], symbolic=[13, 21, 37])
    output = function(*inputs)
    assert_computes(tecc.auto_schedule(output, "opencl"), inputs, output)


def test_a_transpose_goes_through_shared_memory():
    inputs = declare([numbers(2, 33, 37)])
    output = next(iter(inputs)).transpose(0, 2, 1) * 2
    schedule = schedule_for(output, LARGE, Choices())
    assert kernels(schedule, [*inputs, output]) == [(256, 32 * 36 * 4)]
    assert_computes(schedule, inputs, output)


@pytest.mark.parametrize("function", [lambda x, w: ops.relu(x[:1] @ w), lambda x, _: x[:16].T * 2])
def test_a_symbolic_size_that_is_known_to_be_less_than_a_tile(function):
    inputs = declare([numbers(5, 33), numbers(33, 33)], symbolic=[5])
    output = function(*inputs)
    assert_computes(schedule_for(output, LARGE, Choices()), inputs, output)


def test_every_tiling_that_a_tuner_may_ask_for_fits():
    a, b = (tecc.placeholder((1000, 1000), "float64") for _ in "ab")
    asked = Choices()
    schedule_for(c := a @ b, LARGE, asked)
    assert asked.asked["tile 0"] > 1
    for option in range(asked.asked["tile 0"]):
        (kernel,) = kernels(schedule_for(c, LARGE, Choices({"tile 0": option})), [a, b, c])
        assert kernel.threads <= 256 and 0 < kernel.shared_bytes <= 16384


@pytest.mark.parametrize(
    ("devices", "threads"),
    [([], 256), ([opencl.Limits(4, 1024, 65536), opencl.Limits(1, 48, 2048)], 32)],
)
def test_the_limits_are_those_of_the_smallest_device(devices, threads, monkeypatch):
    monkeypatch.setattr(opencl, "device_limits", lambda: devices)
    a = tecc.placeholder((1024, 1024))
    (kernel,) = kernels(tecc.auto_schedule(c := a @ a, "opencl"), [a, c])
    assert kernel.threads == threads
    assert kernel.shared_bytes <= min([16384, *(device.shared_bytes for device in devices)])


def test_the_target_may_state_the_limits(monkeypatch):
    monkeypatch.delattr(opencl, "device_limits")
    a = tecc.placeholder((1024, 1024))
    schedule = tecc.auto_schedule(
        c := a @ a, "opencl -num-cores=4 -group-threads=100 -shared-bytes=3000"
    )
    (kernel,) = kernels(schedule, [a, c])
    assert kernel.threads == 64 and 0 < kernel.shared_bytes <= 3000
    with refused(tecc.BuildError, "-group-threads cannot be '0'"):
        tecc.auto_schedule(c, "opencl -group-threads=0")


def test_a_sum_of_unknown_length_fills_its_work_groups():
    x = tecc.placeholder((tecc.var("n"),))
    parts, _ = kernels(schedule_for(total := ops.sum(x), LARGE, Choices()), [x, total])
    assert parts.threads == 256
    assert len(kernels(schedule_for(few := ops.sum(x[:3]), LARGE, Choices()), [x, few])) == 1


def test_partial_sums_of_unknown_shape_are_fewer_than_their_items():
    x = tecc.placeholder((tecc.var("m"), tecc.var("n")))
    schedule = schedule_for(total := ops.sum(x, 0), LARGE, Choices())
    assert "empty(n * ((m + 31) // 32)," in str(tecc.lower(schedule, [x, total]))
    assert_computes(schedule, {x: numbers(70, 3)}, total)


def random_contraction(rng):
    """The random graphs of the property tests seldom have two operands to tile."""
    letters = rng.sample("abcdef", rng.randint(3, 5))
    sizes = {letter: rng.choice([1, 2, 3, 4, 5, 8, 9]) for letter in letters}
    roles = dict(zip(letters, ["a", "b", "k", *rng.choices("abkn", k=2)], strict=False))
    words = ["".join(x for x in letters if roles[x] in kinds) for kinds in ("akn", "bkn", "abn")]
    a, b, result = ("".join(rng.sample(word, len(word))) for word in words)
    arrays = [numbers(*map(sizes.get, word)) for word in (a, b)]
    inputs = declare(arrays, symbolic=rng.sample([2, 3, 5, 8, 9], rng.randint(0, 2)))
    output = ops.einsum(f"{a},{b}->{result}", *inputs)
    return inputs, rng.choice([lambda x: x, ops.relu, ops.transpose, ops.softmax])(output)


@seeded(10, phases=[Phase.generate])
@given(st.binary(min_size=8, max_size=8))
def test_random_contractions(seed):
    rng = random.Random(seed)
    inputs, output = random_contraction(rng)
    assert_computes(for_a_tiny_machine(output, "opencl", rng.random()), inputs, output)


def test_an_empty_reader_of_a_single_sum():
    A, k = tecc.placeholder((12,), "int32"), tecc.reduce_axis((0, 12))
    total = tecc.compute((1,), lambda i: tecc.sum(A[k], k))
    empty = tecc.compute((0,), lambda i: total[i])
    assert tecc.check(tecc.auto_schedule(empty, "opencl"), [A, empty], "opencl")
