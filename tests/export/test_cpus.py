"""Exports on emulated CPUs: the check of features, variants, and AArch64."""

import numpy as np
import pytest

import tecc
from examples import gemm
from tecc.runtime import llvm
from tecc.runtime.features import FEATURES
from tecc.runtime.image import CpuImage
from tests.export.programs import ARM, ARM_CC, call_all, execute, needs, program, scaling
from tests.support import IS_X86, assert_same, junk, numbers, refused, vectorize

pytestmark = pytest.mark.skipif(not IS_X86, reason="the tools are those of an x86-64 machine")
LEVELS = "llvm -mcpu=x86-64-v3,x86-64-v2,x86-64-v4"
MAIN = """
    int main(void) {
      float x[100] = {[99] = 1};
      DLTensor t = VECTOR(x, 100);
      for (int i = 0; i < 2; i++) twice(&t, &t) ? puts(tecc_last_error()) : printf("%g\\n", x[99]);
    }
"""


def telling_variants():
    """A module whose variant for x86-64-vN multiplies by N."""
    modules = [tecc.build(scaling("twice", n), target=f"llvm -mcpu=x86-64-v{n}") for n in (4, 3, 2)]
    return tecc.Module(CpuImage(tuple(module._image.variants[0] for module in modules)))


@needs("cc", "qemu-x86_64")
def test_c_gets_the_best_variant_or_an_error(tmp_path):
    module = telling_variants()
    module.export_library(tmp_path / "twice.a")
    main = program(MAIN, tmp_path / "twice.a")

    def on(cpu):
        return execute("qemu-x86_64", "-cpu", cpu, main).decode().splitlines()

    assert on("Nehalem") == on("SandyBridge") == ["2", "4"]
    assert on("Haswell") == ["3", "9"]
    assert on("Haswell,-bmi2") == on("Haswell,-xsave") == ["2", "4"]
    lacks = "function 'twice': this library was built for a CPU with {}, which this one lacks"
    assert on("core2duo") == [lacks.format("sse4.1, sse4.2, popcnt")] * 2

    x = np.ones(1, "float32")
    module(x, x)
    assert float(execute(main).split()[0]) == x[0]


@needs("cc")
def test_c_and_llvm_agree_on_the_features_of_this_cpu(tmp_path):
    module = tecc.build(scaling(), target="llvm -mcpu=x86-64")
    everything = ",".join(f"+{name}" for name in FEATURES["x86_64"])
    demanding = module._image.variants[0]._replace(features=everything)
    tecc.Module(CpuImage((demanding,))).export_library(tmp_path / "twice.o")
    message = execute(program(MAIN, tmp_path / "twice.o")).decode().splitlines()[0]
    lacking = [name for name in FEATURES["x86_64"] if not tecc.target_info().has(name)]
    assert f"with {', '.join(lacking)}, which" in message


def test_python_gets_the_best_variant(monkeypatch):
    image, older = telling_variants()._image, tecc.target_info("llvm -mcpu=x86-64-v2")
    monkeypatch.setattr(llvm, "host", lambda: (older.triple, older.cpu, older.features))
    x = np.ones(1, "float32")
    tecc.Module(image)(x, x)
    assert x == 2


@needs("objdump")
def test_each_variant_is_compiled_for_its_own_cpu(tmp_path):
    module = tecc.build(scaling(), target=LEVELS)
    assert [variant.cpu[-1] for variant in module._image.variants] == ["4", "3", "2"]
    assert tecc.target_info(LEVELS).vector_bits == 512
    module.export_library(tmp_path / "twice.o")
    code = execute("objdump", "-d", tmp_path / "twice.o").decode()
    assert all(text in code for text in ("\tvaddps %zmm", "\tvaddps %ymm", "\taddps  %xmm"))


@pytest.mark.parametrize(
    "options, message",
    [
        ("-mtriple=riscv64-linux-gnu", "cannot compile for the triple"),
        ("-mtriple=aarch64-linux-gnu -mcpu=native", "'native' is not a known CPU"),
        ("-mtriple=aarch64-linux-gnu -mcpu=haswell", "cortex-a53"),
        ("-mcpu=x86-64-v2,", "'' is not a known CPU"),
    ],
)
def test_targets_that_do_not_exist(options, message):
    with refused(tecc.BuildError, message):
        tecc.target_info(f"llvm {options}")


def softmax():
    X = tecc.placeholder((tecc.var("rows"), tecc.var("columns")))
    k = tecc.reduce_axis((0, X.shape[1]))
    peak = tecc.compute(X.shape[:1], lambda i: tecc.max(X[i, k], axis=k))
    E = tecc.compute(X.shape, lambda i, j: tecc.exp(X[i, j] - peak[i]))
    total = tecc.compute(X.shape[:1], lambda i: tecc.sum(E[i, k], axis=k))
    Y = tecc.compute(X.shape, lambda i, j: E[i, j] / total[i])
    s = tecc.create_schedule(Y.op)
    s[Y].parallel(Y.op.axis[0])
    for stage in peak, E, total:
        s[stage].compute_at(s[Y], Y.op.axis[0])
    for stage in peak, E, total, Y:
        vectorize(s[stage], 16)
    return tecc.lower(s, [X, Y], "softmax")


def padded_square(dtype):
    """Masked reads, and a conversion each way."""
    A = tecc.placeholder((tecc.var("n"),), dtype)
    before = lambda i: tecc.if_then_else(i > 0, A[i - 1].astype("float32"), 1.0)  # noqa: E731
    B = tecc.compute(A.shape, lambda i: (before(i) * before(i)).astype(dtype))
    s = tecc.create_schedule(B.op)
    s[B].parallel(vectorize(s[B], 16))
    return tecc.lower(s, [A, B], f"square_{dtype}")


@needs(ARM_CC, "qemu-aarch64")
def test_vectorized_threaded_kernels_on_aarch64(tmp_path, monkeypatch):
    monkeypatch.setattr(gemm, "register_tile", lambda: (6, 8))
    tensors = gemm.declare(*map(tecc.var, "mnk"))
    product = tecc.lower(gemm.threaded(*tensors), tensors, "product")
    dtypes = ["bool", "int8", "uint32", "float16", "bfloat16", "float64"]
    module = tecc.build([product, softmax(), *map(padded_square, dtypes)], target=ARM)
    with refused(tecc.DeviceError, "was built for aarch64-linux"):
        module()
    module.export_library(tmp_path / "kernels.a")
    assert b"fmla\tv" in execute("aarch64-linux-gnu-objdump", "-d", tmp_path / "kernels.a")

    a, b, x = numbers(37, 19), numbers(19, 131), numbers(13, 103)
    calls = [
        ("product", a, b, junk((37, 131), "float32")),
        ("softmax", x, junk(x.shape, "float32")),
    ]
    calls += [(f"square_{t}", abs(numbers(53)).astype(t), junk(53, t)) for t in dtypes]
    emulator = ["qemu-aarch64", "-cpu", "cortex-a53"]
    (*_, c), (_, y), *squares = call_all(tmp_path / "kernels.a", calls, ARM_CC, emulator)
    assert_same(c, a @ b)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    for given, result in squares:
        assert_same(result, np.append(1, given[:-1].astype("float32") ** 2).astype(given.dtype))


@needs(ARM_CC, "qemu-aarch64")
def test_features_on_aarch64(tmp_path):
    module = tecc.build(scaling(), target=f"{ARM} -mcpu=neoverse-n1")
    module.export_library(tmp_path / "twice.o")
    main = program(MAIN, tmp_path / "twice.o", cc=ARM_CC)
    assert execute("qemu-aarch64", "-cpu", "neoverse-n1", main).split() == [b"2", b"4"]
    assert b"dotprod, which this one lacks" in execute("qemu-aarch64", "-cpu", "cortex-a53", main)

    module.export_library(tmp_path / "twice.so")
    assert b"AArch64" in execute("readelf", "-h", tmp_path / "twice.so")
