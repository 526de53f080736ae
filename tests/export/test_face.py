"""Calls from C: their checks, their messages, and the thread pool."""

import ctypes
import os
import re

import numpy as np
import pytest

import tecc
from tecc.runtime.dlpack import DLTensor, as_struct, borrow
from tests.export.programs import call_all, execute, needs, program, scaling
from tests.support import DTYPES, f32, i32, numbers

pytestmark = needs("cc")
ODD_NAME = '100%s %n "x" \\ ядро'


def functions():
    m, n = tecc.var("m"), tecc.var("n")
    A, Where = tecc.placeholder((m, n), name="A"), tecc.placeholder((2,), "int32", ODD_NAME)
    Flipped = tecc.compute((m, n), lambda i, j: A[i, n - 1 - j], name="Flipped")
    Picked = tecc.compute((2,), lambda i: A[Where[i], 2], name="Picked")
    T = tecc.compute((tecc.var("size"),), lambda i: i * 3, name="T")
    Last = tecc.compute((), lambda: T[T.shape[0] - 1] + T[0], name="Last")
    strided = {A: tecc.decl_buffer(A.shape, A.dtype, strides=[tecc.var("s"), tecc.var("t")])}
    for name, args, binds in [
        ("flip", [A, Flipped], None),
        ("flip_view", [A, Flipped], strided),
        ("pick", [A, Where, Picked], None),
        ("last", [T.shape[0], Last], None),
    ]:
        yield tecc.lower(tecc.create_schedule(args[-1].op), args, name, binds)


@pytest.fixture(scope="module")
def module():
    return tecc.build(list(functions()))


@pytest.fixture(scope="module")
def from_c(module, tmp_path_factory):
    """Call a function of the library. Return its message, or None."""
    path = tmp_path_factory.mktemp("face") / "face.so"
    module.export_library(path)
    library = ctypes.CDLL(path)
    library.tecc_last_error.restype = ctypes.c_char_p

    def call(name, *args):
        args = [tensor(x) if isinstance(x, np.ndarray) else x for x in args]
        args = [ctypes.byref(x) if isinstance(x, DLTensor) else x for x in args]
        failed = library[name](*(ctypes.c_int64(x) if isinstance(x, int) else x for x in args))
        return library.tecc_last_error().decode() if failed else None

    return call


def tensor(array, **changes):
    result = as_struct(borrow(array)[0])
    result.array = array
    for field, value in changes.items():
        setattr(result, field, value)
    return result


a = numbers(2, 3)


@pytest.mark.parametrize(
    "call",
    [
        ("flip", a.astype("float64"), a.copy()),
        ("flip", a.astype("bool"), a.copy()),
        ("flip", a.astype("complex64"), a.copy()),
        ("flip", a[0], a.copy()),
        ("flip", a[0, 0, ...], a.copy()),
        ("flip", a, numbers(2, 4)),
        ("flip", a[:, ::-1], a.copy()),
        ("flip", a, a),
        ("flip", np.zeros(25, "uint8")[1:].view("float32").reshape(2, 3), a.copy()),
        ("pick", a, f32([0, 0]), f32([0, 0])),
        ("pick", a, i32([0, 2]), f32([0, 0])),
        ("pick", numbers(2, 2), i32([0, 0]), f32([0, 0])),
        ("last", -3, i32(0)),
        ("last", 1 << 55, i32(0)),
    ],
)
def test_c_gets_the_message_that_python_gets(module, from_c, call):
    with pytest.raises(tecc.TeccError) as caught:
        module[call[0]](*call[1:])
    origin, problem = caught.value.origin, caught.value.problem
    place = origin.subject if origin.subject.startswith("function") else origin.place
    assert from_c(*call) == f"{place}: {problem.replace('complex64', 'an unknown dtype')}"


@pytest.mark.parametrize(
    "given, message",
    [
        (None, "is NULL"),
        (tensor(a, data=None), "has elements, but its data is NULL"),
        (tensor(a, shape=None), "has dimensions, but its shape is NULL"),
        (tensor(a, rank=-1), "has an ndim that is not from 0 to 64"),
        (tensor(a, rank=1 << 30), "has an ndim that is not from 0 to 64"),
        (tensor(a, shape=(ctypes.c_int64 * 2)(2, -3)), "has a negative size in its shape"),
        (tensor(a, device=2, device_id=1), r"should be on the device cpu; got .* on cuda\(1\)"),
        (tensor(a, device=77), r"should be on the device cpu; got .* on device77\(0\)"),
        (tensor(a, dtype=2 | 32 << 8 | 4 << 16), "should have dtype float32; got an unknown .*"),
        (tensor(a[0], strides=None), r"should have rank 2.* shape \(3,\) and strides \(1,\) .*"),
    ],
)
def test_tensors_that_only_c_can_make(from_c, given, message):
    out = np.full((2, 3), 7, "float32")
    assert re.fullmatch(
        rf"function 'flip': argument 1 \('A'\) {message}", from_c("flip", given, out)
    )
    assert (out == 7).all()
    assert from_c("flip", a, given).startswith("function 'flip': argument 2 ('Flipped')")


@pytest.mark.parametrize("name", ["flip", "flip_view"])
def test_null_strides_a_byte_offset_and_no_data(from_c, name):
    out = np.zeros((3, 3), "float32")
    shifted = tensor(out[:2], byte_offset=12, strides=None)
    assert from_c(name, tensor(a, strides=None), shifted) is None
    assert out.tolist() == [[0, 0, 0], *a[:, ::-1].tolist()]
    assert not shifted.strides
    assert "should not overlap" in from_c(name, out[1:], shifted)
    empty = tensor(np.empty((0, 3), "float32"), data=None, strides=None)
    assert from_c(name, empty, empty) is None


def test_a_strided_argument(from_c):
    out = np.empty((3, 2), "float32")
    assert from_c("flip_view", a.T[::-1], out) is None
    assert (out == a.T[::-1, ::-1]).all()


def test_a_long_message_is_cut_short(tmp_path):
    A = tecc.placeholder((1,), name="x" * 5000)
    B = tecc.compute((1,), lambda i: A[i])
    tecc.build(tecc.create_schedule(B.op), [A, B], name="f").export_library(tmp_path / "f.o")
    text = 'int main(void) { f(NULL, NULL); printf("%zu", strlen(tecc_last_error())); }'
    assert execute(program(text, tmp_path / "f.o")) == b"2047"


def test_scalars_of_each_type(tmp_path):
    values = [True, -128, -300, -70000, -(1 << 40), 255, 65535, (1 << 32) - 1, 1 << 62]
    values += [-2.5, -2.5, -2.5, 0.1]
    scalars = [tecc.var(dtype, dtype) for dtype in DTYPES]
    outputs = list(map(constant, scalars))
    s = tecc.create_schedule([output.op for output in outputs])
    tecc.build(s, [*scalars, *outputs], name="store").export_library(tmp_path / "store.a")

    expected = [np.array(value).astype(dtype) for value, dtype in zip(values, DTYPES, strict=True)]
    passed = [
        int(x.view("uint16")) if x.dtype.name.endswith("float16") else x.item() for x in expected
    ]
    [results] = call_all(
        tmp_path / "store.a", [("store", 1, *passed[1:], *map(np.zeros_like, expected))]
    )
    assert results[len(DTYPES) :] == expected


def constant(value):
    return tecc.compute((), lambda: value)


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # No toolchain is needed.
        tecc.build(scaling("twice", 2)).export_library(folder / "twice.a")
        tecc.build(scaling("thrice", 3)).export_library(folder / "thrice.a")
    return folder / "twice.a", folder / "thrice.a"


SUM = """
    static float x[1000];
    int sum(void) {
      for (int i = 0; i < 1000; i++) x[i] = 1;
      DLTensor t = VECTOR(x, 1000);
      if (twice(&t, &t) || thrice(&t, &t)) exit(puts(tecc_last_error()) < 0);
      int total = 0;
      for (int i = 0; i < 1000; i++) total += x[i];
      return total;
    }
"""


def test_two_exports_share_one_pool_that_survives_a_fork(archives):
    text = r"""
        void report(void) { int total = sum(); dprintf(1, "%d %d\n", total, threads()); }
        int main(void) {
          report();
          if (fork() == 0) return alarm(60), report(), 0;
          wait(NULL);
          report();
        }
    """
    main = program(SUM + text, *archives)
    assert main.stat().st_size < 100_000
    assert execute(main, TECC_NUM_THREADS=" 3 ") == b"6000 3\n" * 3
    first_cpu = str(min(os.sched_getaffinity(0)))
    assert execute("taskset", "-c", first_cpu, main, TECC_NUM_THREADS="") == b"6000 1\n" * 3
    count = min(len(os.sched_getaffinity(0)), 63)
    assert execute(main, TECC_NUM_THREADS="") == f"6000 {count}\n".encode() * 3
    for setting in "0", "-1", "257", "two", "1.5", "+2", "9" * 50:
        message = f"function 'twice': TECC_NUM_THREADS is '{setting}', and not a number from 1 to"
        assert execute(main, TECC_NUM_THREADS=setting).decode().startswith(message)


def test_each_thread_has_its_own_last_error(archives):
    text = """
        pthread_barrier_t all_have_failed;
        void *work(void *size) {
          static _Thread_local float x[500];
          char wanted[40];
          if (*tecc_last_error()) return "an error before any call";
          DLTensor all = VECTOR(x, 500), part = VECTOR(x, (int64_t)size);
          x[499] = 1;
          for (int i = 0; i < 10; i++) twice(&all, &all);
          thrice(&all, &part);
          pthread_barrier_wait(&all_have_failed);
          sprintf(wanted, "with shape (%d,)", (int)(int64_t)size);
          return x[499] == 1024 && strstr(tecc_last_error(), wanted) ? "own" : "wrong";
        }
        int main(void) {
          pthread_t workers[4];
          pthread_barrier_init(&all_have_failed, NULL, 4);
          for (int64_t i = 0; i < 4; i++) pthread_create(&workers[i], NULL, work, (void *)i);
          for (int i = 0; i < 4; i++) { void *said; pthread_join(workers[i], &said); puts(said); }
        }
    """
    assert execute(program(text, *archives), TECC_NUM_THREADS="3").split() == [b"own"] * 4


def test_a_shared_library_needs_only_the_c_library_and_outlives_dlclose(tmp_path):
    tecc.build(scaling()).export_library(tmp_path / "twice.so")
    dynamic = execute("readelf", "-d", tmp_path / "twice.so").decode()
    needed = set(re.findall(r"NEEDED.*\[(lib[a-z_]+|ld)", dynamic))
    assert "libc" in needed and needed <= {"libc", "libm", "libpthread", "ld"}
    assert "NODELETE" in dynamic
    ones = np.ones(100, "float32")
    assert call_all(tmp_path / "twice.so", [("twice", ones, ones)])[0][1].sum() == 200


def test_a_call_to_a_c_function_is_left_to_the_linker(tmp_path):
    A = tecc.placeholder((2,), "float64")
    B = tecc.compute((2,), lambda i: tecc.call_extern("float64", "cbrt", A[i]))
    module = tecc.build(tecc.create_schedule(B.op), [A, B], name="roots")
    module.export_library(tmp_path / "roots.o")
    [(_, roots)] = call_all(tmp_path / "roots.o", [("roots", np.array([8.0, -64]), np.zeros(2))])
    np.testing.assert_allclose(roots, [2, -4])
