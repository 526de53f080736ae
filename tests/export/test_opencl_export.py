"""OpenCL exports, called through C on the system's driver."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tecc
from tecc.ir.dtypes import from_numpy
from tecc.runtime.dlpack import CPU, OPENCL, Descriptor, DLTensor, as_struct, type_code
from tests.export.programs import SYSTEM_OPENCL
from tests.support import ROOT, assert_same, bind, bind_the_rest, f32, i32, numbers, tool

pytestmark = SYSTEM_OPENCL
LIBRARIES = ["-lm", "-pthread", "-ldl"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
NASTY = 'a"b\\c??/ %s %n */ é\n'


def lower(name, args, schedule=None, **options):
    schedule = schedule or tecc.create_schedule(args[-1].op)
    bind_the_rest(schedule)
    return tecc.lower(schedule, args, name, **options)


def vector(dtype="int32", name="A"):
    return tecc.placeholder((tecc.var("n"),), dtype, name)


def twice(dtype="int32"):
    A = vector(dtype)
    return lower("twice", [A, tecc.compute(A.shape, lambda i: A[i] * 2, name="B")])


def reverse_plus_one():
    A = vector()
    T = tecc.compute(A.shape, lambda i: A[i] + 1)
    return lower("reverse_plus_one", [A, tecc.compute(A.shape, lambda i: T[A.shape[0] - 1 - i])])


def running_sums():
    X = tecc.placeholder((tecc.var("m"), tecc.var("n")), name="X")
    state = tecc.placeholder(X.shape)
    first = tecc.compute((1, X.shape[1]), lambda _, j: X[0, j])
    step = tecc.compute(X.shape, lambda t, j: state[t - 1, j] + X[t, j])
    sums = tecc.scan(first, step, state, [X])
    s = tecc.create_schedule(sums.op)
    for stage in first, step:
        bind(s[stage], stage.op.axis[1], "blockIdx.x")
    return tecc.lower(s, [X, sums], "running_sums")


def gather():
    A, Where = vector("float32", NASTY), vector(name="Where")
    return lower("gather", [A, Where, tecc.compute(Where.shape, lambda i: A[Where[i]], name=NASTY)])


def scalars():
    types = "int8", "uint16", "int64", "float32", "float64", "bool"
    xs = [tecc.var(f"x{i}", dtype) for i, dtype in enumerate(types)]
    values = [x.astype("float64") for x in xs]
    B = tecc.compute((6,), lambda i: sum((i == j) * value for j, value in enumerate(values)))
    return lower("scalars", [*xs, B])


def one_group():
    A = vector()
    B = tecc.compute(A.shape, lambda i: -A[i], name=NASTY)
    s = tecc.create_schedule(B.op)
    bind(s[B], B.op.axis[0], "threadIdx.x")
    return lower("one_group", [A, B], s)


class Place(ctypes.Structure):
    _fields_ = ("type", ctypes.c_int32), ("id", ctypes.c_int32)


class Library:
    """Calls an export as a C program would."""

    def __init__(self, module, path):
        tool("cc")
        module.export_library(path)
        self.module, self.c = module, ctypes.CDLL(path)
        self.c.tecc_last_error.restype = self.c.tecc_device_name.restype = ctypes.c_char_p
        self.c.tecc_array_new.restype = ctypes.POINTER(DLTensor)

    def in_c(self, name, args):
        """Return the last argument after the call, or the error."""
        arrays = {id(x): self.upload(x) for x in args if isinstance(x, np.ndarray)}
        values = [arrays.get(id(x)) or np.ctypeslib.as_ctypes_type(x.dtype)(x.item()) for x in args]
        result = np.empty_like(args[-1])
        if self.c[name](*values) or self.c.tecc_array_copy(self.view(result), values[-1]):
            result = self.c.tecc_last_error().decode()
        for array in arrays.values():
            self.c.tecc_array_free(array)
        return result

    def in_python(self, name, args):
        name_in_c = self.c.tecc_device_name(Place(OPENCL, 0)).decode()
        device = next(x for x in map(tecc.opencl, range(99)) if x.device_name == name_in_c)
        arrays = {id(x): tecc.nd.array(x, device) for x in args if isinstance(x, np.ndarray)}
        try:
            self.module[name](*(arrays.get(id(x), x) for x in args))
        except tecc.TeccError as error:
            return error.problem.replace(str(device), "opencl(0)")
        return arrays[id(args[-1])].numpy()

    def view(self, x):
        code, strides = type_code(from_numpy(x.dtype)), [s // x.itemsize for s in x.strides]
        array = Descriptor(CPU, 0, code, x.shape, strides, x.ctypes.data, True)
        return ctypes.pointer(as_struct(array))

    def upload(self, x):
        host = self.view(x)
        array = self.c.tecc_array_new(x.ndim, host[0].shape, host[0].dtype, Place(OPENCL, 0))
        assert self.c.tecc_array_copy(array, host) == 0, self.c.tecc_last_error()
        return array


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    functions = twice, reverse_plus_one, running_sums, gather, scalars, one_group
    module = tecc.build([function() for function in functions], target="opencl")
    return Library(module, tmp_path_factory.mktemp("opencl") / "my 库.so")


X, Y, TEN = numbers(5, 3), i32([1, 2, 3]), f32(range(0, 100, 10))
SCALARS = np.int8(-3), np.uint16(65535), np.int64(-(2**40)), np.float32(0.5), np.float64(0.1)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("twice", [Y, Y], Y * 2),
        ("twice", [i32([]), i32([])], i32([])),
        ("reverse_plus_one", [Y, Y * 0], i32([4, 3, 2])),
        ("running_sums", [X, X * 0], X.cumsum(0)),
        ("gather", [TEN, Y, f32([0, 0, 0])], f32([10, 20, 30])),
        ("scalars", [*SCALARS, np.True_, np.zeros(6)], np.array([*SCALARS, 1], "f8")),
        ("one_group", [Y, Y * 0], -Y),
    ],
)
def test_both_vms_give_the_same_results(library, name, args, expected):
    assert_same(library.in_c(name, args), expected)
    assert_same(library.in_python(name, args), expected)


@pytest.mark.parametrize(
    ("name", "args", "phrase"),
    [
        ("twice", [TEN, Y], "should have dtype int32; got float32"),
        ("twice", [Y, Y.reshape(1, 3)], "should have rank 1"),
        ("twice", [Y, i32([0])], "should have shape (n,) = (3,)"),
        ("running_sums", [X, X], "should not overlap"),
        ("running_sums", [X[:0], X[:0]], "rows"),
        ("gather", [Y, Y, TEN], NASTY),
        ("gather", [TEN, Y * 4, f32([0, 0, 0])], "is outside the shape (n,)"),
        ("one_group", [i32(range(5000))] * 2, "needs 5000 threads in a work-group"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_both_vms_give_the_same_errors(library, name, args, phrase):
    problem = library.in_python(name, args)
    assert phrase in problem and problem in library.in_c(name, args)


def test_the_source_arrives_whole(library):
    library.c.tecc_source_gather.restype = ctypes.c_char_p
    source = library.module.imported_modules[0].get_source()
    assert library.c.tecc_source_gather().decode() == source


def test_a_call_that_the_driver_does_not_know(tmp_path):
    A = vector()
    B = tecc.compute(A.shape, lambda i: tecc.call_extern("int32", "no_such_builtin", A[i]))
    library = Library(tecc.build(lower("unknown", [A, B]), target="opencl"), tmp_path / "f.so")
    for _ in range(2):
        assert "cannot compile the calls to no_such_builtin" in library.in_c("unknown", [Y, Y * 0])


def execute(*command, cwd, **environment):
    env = os.environ | {"PYTHONPATH": str(ROOT), **environment}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(("first", "second"), [("first.a", "second.o"), ("first.so", "second.so")])
def test_three_exports_in_one_program_under_address_sanitizer(tmp_path, first, second):
    cc = " ".join([tool("cc"), "-g", *SANITIZERS])
    tecc.build(twice(), target="opencl").export_library(tmp_path / first, cc=cc)
    tecc.build(reverse_plus_one(), target="opencl").export_library(tmp_path / second, cc=cc)
    A = vector()
    B = tecc.compute(A.shape, lambda i: A[i] - 3)
    on_cpu = tecc.build(tecc.create_schedule(B.op), [A, B], name="minus_three")
    on_cpu.export_library(tmp_path / "on_cpu.a")
    main = Path(__file__).with_name("opencl_api.c")
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I."]
    inputs = [main, "on_cpu.a", tmp_path / first, tmp_path / second, *LIBRARIES]
    built = execute(*cc.split(), *strict, *inputs, "-o", "main", cwd=tmp_path)
    assert (built.returncode, built.stderr) == (0, "")
    # The driver's own leaks are not ours to mend.
    (tmp_path / "leaks").write_text("leak:libpocl\nleak:libLLVM\nleak:libclang\nleak:libstdc++\n")
    done = execute(
        "./main",
        cwd=tmp_path,
        LSAN_OPTIONS="suppressions=leaks:print_suppressions=0",
        ASAN_OPTIONS="use_sigaltstack=0",  # PoCL's LLVM puts its own in place of the sanitizer's.
        POCL_DEVICES="pthread pthread",
    )
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples" / "cpp", tmp_path_factory.mktemp("cpp") / "cpp")
    options = f"CXX={tool('g++')}", "CXXFLAGS=-Werror", f"TECC='{sys.executable}' -m tecc"
    built = execute(tool("make"), "clean", "main", *options, cwd=folder)
    assert built.returncode == 0, built.stderr
    return folder


def test_the_cpp_example(example):
    done = execute("./main", cwd=example)
    assert (done.returncode, done.stderr) == (0, "")
    assert "__kernel" in done.stdout and done.stdout.endswith("All 1000 sums are right.\n")


@pytest.mark.parametrize(
    ("environment", "phrase"),
    [
        ({"OCL_ICD_VENDORS": "/nonexistent.icd"}, "0 were found; install"),
        ({"LD_LIBRARY_PATH": "broken"}, "0 were found (broken/libOpenCL.so.1: "),
        ({"PATH": "/nonexistent"}, "needs the linker 'ld'"),
    ],
    ids=["driver", "library", "linker"],
)
def test_what_is_missing_gives_an_error(example, environment, phrase):
    (example / "broken").mkdir(exist_ok=True)
    (example / "broken" / "libOpenCL.so.1").touch()
    done = execute("./main", cwd=example, **environment)
    assert done.returncode == 1 and phrase in done.stderr
