"""`tecc.jit`. Most calls are made twice, since a repeated call takes the native path."""

import collections
import dataclasses
import gc
import itertools
import operator
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tecc
from tecc import ops
from tecc.ir.dtypes import BFLOAT16
from tecc.model import jit as jit_source
from tecc.runtime import dispatch, dlpack
from tests.guard_pages import guarded
from tests.support import DTYPES, assert_same, f32, i32, numbers, refused

x, w = numbers(5, 7), numbers(7, 3)


def twice(function, *args, **kwargs):
    first, second = (function(*args, **kwargs) for _ in range(2))
    np.testing.assert_equal(second, first)
    return second


def counting(function, **options):
    """Return a jit function, and the list of the arguments that it was traced with."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    traced.__wrapped__ = function
    return tecc.jit(traced, **options), traces


def python_frames(function, *args, **kwargs):
    """Count the Python functions that a call runs."""
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return events.count("call")


@tecc.jit
def layer(x, w):
    """A product and a ReLU."""
    return ops.maximum(x @ w, 0)


def test_numpy_arrays_give_new_aligned_numpy_arrays(target):
    function = tecc.jit(layer.__wrapped__, target=target)
    results = [function(x * scale, w) for scale in range(4)]
    for scale, y in enumerate(results):
        assert type(y) is np.ndarray and y.ctypes.data % 64 == 0
        assert y.flags.writeable and y.flags.c_contiguous and y.dtype == "float32"
        np.testing.assert_array_equal(y, np.maximum(x * scale @ w, 0))


def test_nd_arrays_give_nd_arrays_on_their_device(target):
    device = tecc.device(target)
    for function in layer, tecc.jit(layer.__wrapped__, target=target):
        for _ in range(2):
            y = function(tecc.nd.array(x, device), w)
            assert (y.device, y.shape, y.dtype) == (device, (5, 3), "float32")
            np.testing.assert_array_equal(y.numpy(), np.maximum(x @ w, 0))
    # The result is an array like any other.
    z = tecc.nd.empty((5, 3), "float32", device)
    tecc.jit(lambda y: y + 1).module(y)(y, z)
    np.testing.assert_array_equal(z.numpy(), y.numpy() + 1)


def test_arrays_and_targets_that_differ_with_opencl():
    y = tecc.jit(lambda x: -x, target="opencl")(tecc.nd.array(x))
    assert y.device == tecc.cpu(0) and (y.numpy() == -x).all()
    assert (tecc.jit(lambda x: -x, target="opencl")(x.T[::-1]) == -x.T[::-1]).all()
    with refused(tecc.ArgumentError, "an array is on opencl(0), but the target is 'llvm'"):
        tecc.jit(lambda x: -x, target="llvm")(tecc.nd.array(x, tecc.opencl(0)))


def test_a_repeated_call_runs_no_python():
    function = tecc.jit(lambda x, y, axis, mode="a", scale=1.0: (ops.sum(x, axis) * scale, y + 1))
    for args, kwargs in [
        ((x, w, 0), {}),
        ((tecc.nd.array(x), w, 0, {"unused": [x, (w, 1.5)], 3: ()}), {}),
        ((x.T[::-2], w), {"scale": np.float32(2), "axis": (0, 1), "mode": None}),
    ]:
        assert python_frames(function, *args, **kwargs) > 0
        assert python_frames(function, *args, **kwargs) == 0


def test_each_dtype_and_shape_is_traced_once():
    function, traces = counting(lambda x: x[::-1])
    arrays = [abs(numbers(3)).astype(tecc.placeholder((), t).dtype) for t in DTYPES]
    arrays += [numbers(0, 2), numbers(1, 3), numbers(3, 1)]
    for array in arrays * 2:
        assert_same(function(array.copy()), array[::-1])
    assert len(traces) == len(arrays)


def test_a_result_of_rank_0(target):
    function = tecc.jit(lambda x, y: ops.sum(x) + y, target=target)
    assert_same(twice(function, x, f32(2)), f32(x.sum() + 2))


def test_results_keep_their_containers():
    Pair = collections.namedtuple("Pair", "low high")
    function = tecc.jit(
        lambda x: {"range": Pair(ops.min(x), ops.max(x)), "rest": [x + 1, None, (x.ndim,)]}
    )
    result = twice(function, x)
    assert type(result["range"]) is Pair and type(result["rest"]) is list
    expected = {"range": (x.min(), x.max()), "rest": [x + 1, None, (2,)]}
    np.testing.assert_equal(result, expected)
    result = twice(tecc.jit(lambda x: (x + 1, 7)), x)
    assert type(result) is tuple and result[1] == 7


def test_an_input_or_a_repeated_tensor_is_copied(target):
    function = tecc.jit(lambda x: (x, y := x + 1, y, x, y * 2), target=target)
    results = twice(function, x)
    np.testing.assert_equal(results, (x, x + 1, x + 1, x, 2 * x + 2))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, *results], 2))


def test_some_results_of_a_compute_and_an_unused_argument():
    def second(x, unused):
        return tecc.compute(x.shape, lambda i, j: (x[i, j] + 1, x[i, j] * 2))[1]

    assert_same(twice(tecc.jit(second), x, w), x * 2)


def test_python_values_are_constants():
    function, traces = counting(lambda x, c: x * c)
    values = [2, 2.0, 2.5, True, 1, 0.0, -0.0, np.int64(3), float("nan"), 1 << 40]
    a = numbers(4, dtype="int64")
    for value in values * 2:
        assert_same(function(a, value), a * value)
    assert len(traces) == len(values)


def test_numpy_floats_are_passed_at_each_call(target):
    function, traces = counting(lambda x, scale: x * scale, target=target)
    for kind, value in itertools.product([np.float16, np.float32, np.float64], [0.1, -3, 7]):
        assert_same(function(x, kind(value)), x * kind(value))
    assert len(traces) == 3


def test_keywords_in_any_order_and_one_array_twice():
    function, traces = counting(lambda a, b, *, c=1: a - b * c)
    y = x + 5
    for _ in range(2):
        assert_same(function(x, x), x - x)
        assert_same(function(x, y), x - y)
        assert_same(function(b=x, a=y), y - x)
        assert_same(function(a=x, b=y), x - y)
        assert_same(function(c=y, b=x, a=y), y - x * y)
    assert len(traces) == 2
    with refused(tecc.ArgumentError, "missing a required argument: 'b'", "(a, b, *, c=1)"):
        function(x)


def test_arrays_in_containers_and_changing_lists():
    function = tecc.jit(lambda params, *more, **named: params["w"][0] * params["k"] + more[0])
    params = {"k": 2, "w": [x]}
    assert_same(twice(function, params, x, other=w), x * 3)
    params["k"], params["w"][0] = 5, x + 1
    assert_same(twice(function, params, x, other=w), x * 6 + 5)

    function, axes = tecc.jit(lambda x, axes: ops.sum(x, tuple(axes[0]))), ([0],)
    assert twice(function, x, axes).shape == (7,)
    axes[0][0] = 1
    assert twice(function, x, axes).shape == (5,)


def test_each_array_in_nested_containers_keeps_its_place():
    def weigh(a, b):
        leaves = [a[0][0], a[0][1]["p"], a[0][1]["q"][0], a[1], b["r"], b["s"][0]]
        return sum(leaf * 10**i for i, leaf in enumerate(leaves))

    function = tecc.jit(weigh)
    for digits in "123456", "654321", "111111":
        p, q, r, s, t, u = (i32([digit]) for digit in digits)
        result = function(b={"s": (u,), "r": t}, a=[(p, {"q": [r], "p": q}), s])
        assert result.tolist() == [int(digits[::-1])]


@pytest.mark.parametrize("count", [125, 126, 127, 200])
def test_more_items_than_the_native_path_takes(count):
    function = tecc.jit(lambda x, values: x + sum(values))
    assert_same(twice(function, x, [1] * count), x + count)


def test_arguments_that_the_native_key_cannot_tell_apart():
    function = tecc.jit(lambda x, table: x + float(next(iter(table))))
    for value in 1, 2:
        assert_same(twice(function, x, {np.float32(value): None}), x + value)
    function, table = tecc.jit(lambda table: table["x"] + 1), collections.OrderedDict()
    for table["x"] in x, w:
        assert_same(twice(function, table), table["x"] + 1)
    function, deep = tecc.jit(lambda x: x + 1), numbers(*[1] * 12, 4)
    for view in deep, deep[..., ::-1]:
        assert_same(twice(function, view), view + 1)


def test_constants_that_come_and_go_are_not_confused():
    function = tecc.jit(lambda x, text: x + int(text[0]))
    for number in [1000, 2000, 1000, 2000]:
        assert function(x, (str(number),))[0, 0] == x[0, 0] + number


def views():
    base = guarded(numbers(4, 6, 8))
    yield from (base.T, base.transpose(1, 0, 2), base[::-1], base[::-1, :, ::-1].transpose(2, 0, 1))
    yield from (base[:, :, :5], base[:, 1:, ::3], base[::-2, :, 7], base[1:2, :, None, ::-2].T)
    yield np.broadcast_to(base[0, :, -1:], (3, 6, 5))
    yield np.broadcast_to(base[-1, -1, -1:], (2, 3))
    yield np.lib.stride_tricks.sliding_window_view(base[-1, -1], 3)
    yield base.astype(">f4").T
    yield np.frombuffer(b"\0" + base.tobytes(), "float32", offset=1)
    yield np.rec.fromarrays([base.astype("int8"), base])["f1"].view(np.ndarray)
    yield base.view(np.recarray)[1]


@pytest.mark.parametrize("dynamic", [None, True])
def test_views_of_every_kind(dynamic):
    function = tecc.jit(lambda x: x + 1, dynamic=dynamic)
    for view in views():
        assert_same(twice(function, view), np.asarray(view + 1, "float32"))


def test_views_that_differ_only_in_their_strides():
    function, traces = counting(lambda x: x * 2)
    wide = numbers(8, 9)
    for _ in range(2):
        for view in wide[:4, :4], wide[::2, 1:5], wide[:4, :4].copy(), wide[:4, :4].copy().T:
            assert_same(function(view), view * 2)
    assert len(traces) == 3


def test_a_transposed_operand_is_read_in_place():
    a, b = numbers(300, 200), numbers(100, 200)
    layer(a, b.T)
    tracemalloc.start()
    y = layer(a, b.T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.nbytes <= peak < y.nbytes + b.nbytes / 2
    np.testing.assert_array_equal(y, np.maximum(a @ b.T, 0))


class Producer:
    """It predates DLPack 1.0, and can pass its bits off as a dtype that NumPy cannot share."""

    def __init__(self, array, dtype=None):
        self.array, self.dtype = array, dtype

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        if self.dtype:
            tensor = dlpack.DLTensor.from_address(dlpack.capsule_pointer(capsule, b"dltensor"))
            tensor.dtype = dlpack.type_code(self.dtype)
        return capsule


def test_dlpack_producers():
    function = tecc.jit(lambda x: x.astype("float32") + 1)
    for array in x.T[::-1], x[:0], f32(3), x > 0:
        assert_same(twice(function, Producer(array)), f32(array + 1))
    bits = x.astype(BFLOAT16.numpy).view("uint16")
    assert_same(function(Producer(bits, BFLOAT16)), x + 1)
    with refused(tecc.ArgumentError, "'x' cannot be shared", "its dtype is not supported"):
        function(Producer(x.astype("complex64")))


def test_dynamic_sizes_share_one_trace(target):
    dynamic = {"x": {0: "m", -1: "k"}, 1: {0: "k"}}
    function, traces = counting(
        lambda x, w: (x @ w, x[1:], x.shape[0]), dynamic=dynamic, target=target
    )
    for m, k in [(5, 7), (1, 1), (37, 0), (2, 19), (5, 7)]:
        a, b = numbers(m, k), numbers(k, 3)
        np.testing.assert_equal(twice(function, a, b), (a @ b, a[1:], m))
    assert len(traces) == 1
    with refused(tecc.ArgumentError, "'w' should have shape ('k', 3) with k = 7, but has (6, 3)"):
        function(x, numbers(6, 3))


def test_unnamed_dynamic_sizes_are_checked_where_they_meet():
    function = tecc.jit(lambda a, b: a + b, dynamic={"a": 0, "b": [0]})
    assert_same(twice(function, x, x), x + x)
    with refused(tecc.ArgumentError, "do not broadcast", "a.shape[0] = 5", "b.shape[0] = 4"):
        function(x, x[1:])


@pytest.mark.parametrize(
    "dynamic, error, message",
    [
        ([0], tecc.BuildError, "does not say which argument"),
        ({"y": 0}, tecc.BuildError, "'y', which is not a parameter"),
        ({"x": "n"}, tecc.BuildError, "'n', which are not dimensions"),
        ({"x": {0: 1}}, tecc.BuildError, "are not dimensions"),
        ({"x": 2}, tecc.ArgumentError, "dimension 2 of 'x', whose shape is (5, 7)"),
        ({"c": 0}, tecc.ArgumentError, "holds 1.5 and not an array"),
    ],
)
def test_a_wrong_dynamic(dynamic, error, message):
    with refused(error, message):
        tecc.jit(lambda x, c: x * c, dynamic=dynamic)(x, 1.5)


@pytest.mark.parametrize(
    "function, arg, message",
    [
        (lambda a: a, x.astype("complex64"), "'a' has dtype complex64"),
        (lambda a: a, np.ma.masked_less(x, 0), "'a' has a mask"),
        (lambda a: a, {1}, "'a' is a set, which is no array and cannot be hashed"),
        (lambda a: None, x, "returns None, which holds no tensor"),
        (lambda a: (a, w), x, "returns an array that does not come from its arguments"),
        (lambda a: a + x, x, "got ndarray"),
        (lambda a: a @ a, x, "(5, 7)"),
    ],
)
def test_calls_that_are_refused(function, arg, message):
    with refused(tecc.TeccError, message):
        tecc.jit(function)(arg)


def test_options_that_are_refused():
    with refused(tecc.BuildError, "needs a function", "target="):
        tecc.jit("opencl")
    with refused(tecc.BuildError, "'cuda' is not a target"):
        tecc.jit(target="cuda")(lambda x: x)


def test_a_failure_on_the_native_path_raises_and_leaks_nothing():
    function, where = tecc.jit(lambda x, where: (x[where], x + 1)), i32([4, 0])
    assert_same(twice(function, x, where)[0], x[where])
    wrong = i32([5, 0])
    with refused(tecc.BoundsError, "outside the shape", line="x[where]"):
        function(x, wrong)

    wrapped = tecc.nd.array(x)
    watched = [x, where, x.dtype, np.dtype("uint8"), function(wrapped, where)[0].shape]
    before = list(map(sys.getrefcount, watched))
    result = function(x, where)
    storage = weakref.ref(result[1].base)
    del result
    for _ in range(100):
        function(x, where)
        function(wrapped, where)
    assert list(map(sys.getrefcount, watched)) == before and storage() is None


def test_an_output_too_large_for_memory():
    function = tecc.jit(lambda x: x + 1, dynamic=True)
    with refused(tecc.DeviceError, "cannot allocate"):
        function(np.broadcast_to(f32(1), (1 << 55,)))


def test_a_call_with_tensors_is_inlined():
    ramp = tecc.jit(lambda n: ops.arange(n, dtype="float32"))
    assert_same(twice(ramp, 3), f32([0, 1, 2]))
    outer = tecc.jit(lambda x, w: layer(x, w) + ramp(3))
    assert_same(twice(outer, x, w), np.maximum(x @ w, 0) + f32([0, 1, 2]))
    assert layer(tecc.placeholder(x.shape), tecc.placeholder(w.shape)).shape == (5, 3)


def test_it_behaves_like_a_function():
    @dataclasses.dataclass(frozen=True)
    class Shift:
        amount: int

        @tecc.jit
        def apply(self, x):
            return x + self.amount

    assert_same(twice(Shift(1).apply, x), x + 1)
    assert_same(twice(Shift(2).apply, x), x + 2)
    assert (layer.__name__, layer.__doc__) == ("layer", "A product and a ReLU.")
    assert pickle.loads(pickle.dumps(layer)) is layer
    copy = pickle.loads(pickle.dumps(tecc.jit(operator.neg, dynamic=True)))
    assert_same(copy(x), -x)


def test_it_keeps_no_array_and_can_be_collected():
    function, array = tecc.jit(lambda x: x + 1), x.copy()
    twice(function, array)
    references = weakref.ref(array), weakref.ref(function)
    del array
    assert references[0]() is None
    del function
    gc.collect()
    assert references[1]() is None


def test_its_module_takes_the_inputs_and_then_the_outputs(tmp_path):
    @tecc.jit(dynamic={"x": 0}, target="llvm -mcpu=generic,native")
    def affine(x, power, scale, bias):
        return x**power * scale + bias, ops.sum(x)

    affine.module(x.T.copy().T, 2, bias=x[0], scale=np.float32(0)).export_library(
        tmp_path / "f.tecc"
    )
    module = tecc.load_module(tmp_path / "f.tecc")
    assert len(module._image.variants) == 2
    y, total = np.empty((2, 7), "float32"), f32(0)
    module["affine"](x[:2], 3.0, x[1], y, total)
    np.testing.assert_equal((y, total), (x[:2] ** 2 * 3 + x[1], x[:2].sum()))


def test_arrays_in_containers_are_named_by_their_paths():
    Layer = collections.namedtuple("Layer", "weight")
    module = tecc.jit(lambda net: net["0"] + 1).module({"layers": [Layer(w)], "0": x, 0: x})
    names = [param.name for param in module._image.signatures[0].params[:-1]]
    assert names == ["net.layers.0.weight", "net.1", "net.2"]


def test_threads_share_one_trace_while_shortcuts_are_dropped(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_SHORTCUTS", 3)
    function, traces = counting(lambda x: x * 2 + 1, dynamic=True)

    def work(size):
        a = numbers(size)
        return all((function(a) == a * 2 + 1).all() for _ in range(300))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, [1, 50_000, 3, 999, 77, 50_001, 3, 8]))
    assert len(traces) == 1


def test_many_compilations_warn_and_old_ones_are_dropped(monkeypatch):
    monkeypatch.setattr(jit_source, "MANY_PROGRAMS", 2)
    monkeypatch.setattr(jit_source, "MAX_PROGRAMS", 3)
    function, traces = counting(lambda x, c: x + c)
    with pytest.warns(RuntimeWarning, match="compiled for 2 kinds of call") as caught:
        for c in 0, 1, 2, 3, 2, 0:
            assert_same(function(x, c), x + c)
    assert [trace[1] for trace in traces] == [0, 1, 2, 3, 0]
    assert [warning.filename for warning in caught] == [__file__]
