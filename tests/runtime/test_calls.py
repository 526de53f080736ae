"""What a compiled function accepts, and how it refuses the rest."""

import functools
import gc
import pickle
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import tecc
from tests.support import DTYPES, assert_same, build, f32, numbers, refused, run


@functools.cache
def adder(target="llvm"):
    A = tecc.placeholder((tecc.var("n"), 3), name="A")
    B = tecc.placeholder(A.shape, name="B")
    C = tecc.compute(A.shape, lambda i, j: A[i, j] + B[i, j], name="C")
    return build(C, [A, B, C], target, name="add")


@functools.cache
def reverser(target="llvm"):
    A = tecc.placeholder((4,), name="A")
    B = tecc.compute((4,), lambda i: A[3 - i], name="B")
    return build(B, [A, B], target)


class Producer:
    """An array of some other library: it has only the DLPack protocol."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Subclass(np.ndarray):
    pass


WRAPPERS = {
    "numpy": lambda x: x,
    "subclass": lambda x: x.view(Subclass),
    "dlpack": Producer,
    "old dlpack": OldProducer,
}


@pytest.mark.parametrize("kind", WRAPPERS)
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_the_result_lands_in_the_callers_memory(kind, rows):
    a, c = numbers(rows, 3), np.full((rows, 3), np.nan, np.float32)
    assert adder()(*map(WRAPPERS[kind], (a, a, c))) is None
    assert_same(c, a + a)


def test_kinds_of_array_can_be_mixed():
    a, c = numbers(2, 3), tecc.nd.empty((2, 3))
    view = np.from_dlpack(c)
    adder()(Producer(a), pickle.loads(pickle.dumps(a)), c)
    assert_same(view, a + a)


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bfloat16"])
def test_dlpack_and_numpy_agree_on_every_dtype(dtype):
    A = tecc.placeholder((), dtype)
    B = tecc.compute((), lambda: A())
    b = np.zeros((), dtype)
    build(B, [A, B])(Producer(np.ones((), dtype)), Producer(b))
    assert b == 1


def test_another_spelling_of_a_dtype_is_accepted():
    A = tecc.placeholder((2,), "int64")
    B = tecc.compute((2,), lambda i: A[i] + 1)
    b = np.zeros(2, np.longlong)
    build(B, [A, B])(np.ones(2, np.longlong), b)
    assert b.tolist() == [2, 2]


@pytest.mark.parametrize("kind", ["numpy", "dlpack"])
def test_views_that_are_dense(kind):
    memory, wide = f32(range(20)), numbers(8, 3)
    one_row = np.lib.stride_tricks.as_strided(wide, (1, 3), (-4000, 4))
    adder()(*map(WRAPPERS[kind], (memory[1:4].reshape(1, 3), one_row, memory[5:8].reshape(1, 3))))
    assert memory[4:9].tolist() == [4, *(wide[0] + [1, 2, 3]), 8]


def test_an_input_may_be_read_only():
    a, c = numbers(2, 3), np.zeros((2, 3), np.float32)
    a.flags.writeable = False
    adder()(a, Producer(a), c)
    assert_same(c, a + a)


def misaligned():
    return np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3)


GOOD = numbers(2, 3)
WRONG_INPUTS = {
    "dtype": (GOOD.astype("float64"), "should have dtype float32", "got float64"),
    "integers": (GOOD.astype("int32"), "should have dtype float32", "got int32"),
    "byte order": (GOOD.astype(">f4"), "should have dtype float32", "got >f4"),
    "objects": (GOOD.astype(object), "should have dtype float32", "got object"),
    "rank": (GOOD.ravel(), "should have rank 2, with shape (n, 3)", "shape (6,)"),
    "high rank": (np.zeros((1,) * 40, np.float32), "should have rank 2", "shape (1, 1, 1"),
    "fixed size": (numbers(2, 4), "should have shape (n, 3) = (2, 3)", "shape (2, 4)"),
    "symbolic size": (numbers(5, 3), "should have shape (n, 3) = (2, 3)", "shape (5, 3)"),
    "transposed": (numbers(3, 2).T, "should be contiguous", "strides (1, 2)", "ascontiguousarray"),
    "reversed": (GOOD[::-1], "should be contiguous", "strides (-3, 1)"),
    "broadcast": (np.broadcast_to(f32(1), (2, 3)), "should be contiguous", "strides (0, 0)"),
    "field": (np.zeros((2, 3), "f4,u1")["f0"], "should"),
    "misaligned": (misaligned(), "should start at a multiple of 4 bytes"),
    "list": (GOOD.tolist(), "should be an array, but is list"),
    "None": (None, "should be an array, but is NoneType"),
    "number": (1.0, "should be an array, but is float"),
    "dlpack dtype": (Producer(GOOD.astype("int8")), "should have dtype float32", "got int8"),
    "dlpack strides": (Producer(numbers(3, 2).T), "should be contiguous", "strides (1, 2)"),
    "unshareable": (Producer(GOOD.astype(">f4")), "cannot be shared through DLPack"),
}


@pytest.mark.parametrize("case", WRONG_INPUTS)
def test_a_wrong_input_is_refused_before_anything_is_written(case):
    wrong, *phrases = WRONG_INPUTS[case]
    c = np.full((2, 3), 7, np.float32)
    with refused(tecc.ArgumentError, "'add'", "argument 2 ('B')", *phrases, line="GOOD, wrong"):
        adder()(GOOD, wrong, c)
    assert (c == 7).all()


@pytest.mark.parametrize("case", ["dtype", "rank", "fixed size", "symbolic size"])
def test_the_stack_vm_makes_the_same_checks(case):
    wrong, *phrases = WRONG_INPUTS[case]
    a, b, c = (tecc.nd.array(x, tecc.opencl(0)) for x in (GOOD, wrong, GOOD * 0))
    adder("opencl")(a, a, c)
    with refused(tecc.ArgumentError, "'add'", "argument 2 ('B')", *phrases, line="(a, b, c)"):
        adder("opencl")(a, b, c)
    assert_same(c.numpy(), GOOD * 2)


@pytest.mark.parametrize("count", [0, 2, 4])
def test_a_wrong_count(target, count):
    with refused(tecc.ArgumentError, f"expected 3 arguments (A, B, C), but got {count}"):
        adder(target)(*[GOOD] * count)


def test_a_wrong_device():
    on_device = tecc.nd.array(GOOD, tecc.opencl(0))
    with refused(tecc.ArgumentError, "argument 2", "be on the device cpu", "on opencl(0)"):
        adder()(GOOD, on_device, GOOD.copy())
    for on_host in GOOD, tecc.nd.array(GOOD):
        with refused(tecc.ArgumentError, "argument 1", "be on the device opencl", "on cpu(0)"):
            adder("opencl")(on_host, on_device, on_device)


@pytest.mark.parametrize("kind", ["numpy", "dlpack"])
def test_a_read_only_output(kind):
    c = np.zeros((2, 3), np.float32)
    c.flags.writeable = False
    with refused(tecc.ArgumentError, "argument 3 ('C') is an output, but is read-only"):
        adder()(GOOD, GOOD, WRAPPERS[kind](c))
    assert not c.any()


def test_reversing_an_array_onto_itself_is_refused(target):
    a = tecc.nd.array(f32([1, 2, 3, 4]), tecc.device(target))
    with refused(tecc.ArgumentError, "argument 2 ('B')", "should not overlap argument 1 ('A')"):
        reverser(target)(a, a)
    assert a.numpy().tolist() == [1, 2, 3, 4]


def test_an_elementwise_function_may_work_in_place(target):
    a = tecc.nd.array(GOOD, tecc.device(target))
    adder(target)(a, a, a)
    assert_same(a.numpy(), GOOD * 2)


@pytest.mark.parametrize("shift", [-5, -1, 1, 5])
def test_partial_overlap_is_refused_even_when_elementwise(shift):
    memory = f32(range(18))
    with refused(tecc.ArgumentError, "argument 3 ('C')", "should not overlap argument 2 ('B')"):
        adder()(GOOD, memory[6:12].reshape(2, 3), memory[6 + shift : 12 + shift].reshape(2, 3))
    assert memory.tolist() == list(range(18))


def test_arrays_that_only_touch_do_not_overlap():
    memory = f32(range(8))
    reverser()(memory[:4], memory[4:])
    reverser()(memory[4:], memory[:4])
    assert memory.tolist() == [0, 1, 2, 3, 3, 2, 1, 0]


def test_two_outputs_may_not_overlap():
    B, C = tecc.compute((2,), lambda i: (i, i + 1), name="T")
    out = np.zeros(2, np.int32)
    with refused(tecc.ArgumentError, "argument 2 ('T.v1')", "overlap argument 1 ('T.v0')"):
        build(B, [B, C])(out, out)


def test_an_input_that_a_later_stage_reads_may_not_be_overwritten():
    A = tecc.placeholder((2,), name="A")
    B = tecc.compute((2,), lambda i: A[i] + 1, name="B")
    C = tecc.compute((2,), lambda i: A[i] * B[i], name="C")
    function, a, b = build(C, [A, B, C]), f32([2, 3]), f32([0, 0])
    with refused(tecc.ArgumentError, "('B')", "overlap argument 1 ('A')"):
        function(a, a, b)
    function(a, b, a)
    assert a.tolist() == [6, 12]


@pytest.mark.parametrize("end", ["min", "max"])
def test_scalars_of_every_type(target, end):
    inputs = {tecc.var("x", name): getattr(tecc, f"{end}_value")(name).value for name in DTYPES}
    outputs = tecc.compute((1,), lambda i: list(inputs))
    for got, (x, value) in zip(run(outputs, inputs, outputs, target), inputs.items(), strict=True):
        assert_same(got, np.array([value], x.dtype))


@functools.cache
def echo(dtype):
    x = tecc.var("x", dtype)
    B = tecc.compute((), lambda: x)
    return build(B, [x, B])


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("float32", 0.1, 0.1),
        ("float32", 3, 3),
        ("float32", 1e300, np.inf),
        ("float32", np.float64(-0.0), -0.0),
        ("float64", 0.1, 0.1),
        ("int8", -128, -128),
        ("int8", np.int64(-5), -5),
        ("bool", True, True),
        ("bool", np.True_, True),
    ],
)
def test_a_scalar_is_converted(dtype, given, expected):
    out = np.ones((), dtype)
    echo(dtype)(given, out)
    assert_same(out, np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "given", "text"),
    [
        ("int8", 128, "an integer from -128 to 127, but is 128"),
        ("int8", -129, "an integer from -128 to 127, but is -129"),
        ("int8", 2**64, "but is 18446744073709551616"),
        ("int8", 1.0, "but is 1.0"),
        ("int32", 2**31, "to 2147483647, but is 2147483648"),
        ("uint64", -1, "an integer from 0 to 18446744073709551615, but is -1"),
        ("bool", 2, "an integer from 0 to 1, but is 2"),
        ("float32", "1", "a number, but is str"),
        ("float32", np.zeros(1), "a number, but is ndarray"),
        pytest.param("float32", 10**5000, "a number, but is an integer of 16610 bits", id="huge"),
    ],
)
def test_a_scalar_out_of_range(dtype, given, text):
    out = np.ones((), dtype)
    with refused(tecc.ArgumentError, "argument 1 ('x') should be", text):
        echo(dtype)(given, out)
    assert out == 1


def test_a_size_given_as_a_scalar_must_match_the_arrays():
    n = tecc.var("n")
    B = tecc.compute((n + 1,), lambda i: i, name="B")
    with refused(tecc.ArgumentError, "should have shape (n + 1,) = (4,)", "shape (3,)"):
        build(B, [n, B])(3, np.zeros(3, np.int32))


def test_more_arguments_than_the_native_path_takes():
    inputs = {tecc.var("x"): value for value in range(300)}
    B = tecc.compute((), lambda: sum(inputs))
    assert run(B, inputs, B) == 44850


@pytest.mark.parametrize("kind", ["numpy", "dlpack"])
def test_other_threads_run_during_a_call(kind):
    n = tecc.var("n")
    k = tecc.reduce_axis((0, n))
    B = tecc.compute((2,), lambda i: tecc.sum(tecc.sqrt((k + 1).astype("float32")), k), name="B")
    function, b, has_returned = build(B, [n, B]), f32([0, 0]), threading.Event()

    def work():
        function(50_000_000, WRAPPERS[kind](b))
        has_returned.set()

    thread = threading.Thread(target=work)
    thread.start()
    # Only a thread that runs during the call can see one sum stored and not the other.
    seen = set()
    while not has_returned.is_set():
        seen.add(tuple(x > 0 for x in b.tolist()))
        time.sleep(0.001)
    thread.join()
    assert (True, False) in seen


@pytest.mark.parametrize("kind", ["numpy", "dlpack", "old dlpack"])
def test_calls_leak_no_references(kind):
    a, c, wrong = numbers(2, 3), numbers(2, 3), numbers(2, 4)
    args = [WRAPPERS[kind](x) for x in (a, c, wrong)]

    def counts_after(calls):
        for _ in range(calls):
            adder()(args[0], args[0], args[1])
            with pytest.raises(tecc.ArgumentError):
                adder()(args[0], args[2], args[1])
        gc.collect()
        return [sys.getrefcount(x) for x in (a, c, wrong, *args)], len(gc.get_objects())

    (before, objects_before), (after, objects_after) = counts_after(2), counts_after(300)
    assert after == before
    assert objects_after - objects_before < 100


def test_a_call_returns_a_reference_to_none_of_its_own():
    function, a = adder(), numbers(2, 3)
    before = sys.getrefcount(None)
    for _ in range(1000):
        function(a, a, a[:] * 0)
    assert abs(sys.getrefcount(None) - before) < 100


def test_the_callable_outlives_its_module(target):
    A = tecc.placeholder((2,))
    B = tecc.compute((), lambda: A[0] + A[1])
    module = build(B, [A, B], target)
    function, gone = module.entry_func, weakref.ref(module)
    del module
    gc.collect()
    reverser.__wrapped__()
    a, b = (tecc.nd.array(x, tecc.device(target)) for x in (f32([1, 2]), f32(0)))
    function(a, b)
    assert gone() is None
    assert b.numpy() == 3
