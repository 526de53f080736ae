import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import tecc
from tecc import compat
from tecc.compat.names import MODULES
from tecc.compat.options import _DEFAULTS
from tecc.compat.targets import _DESCRIPTIONS
from tests.support import numbers, refused


@pytest.mark.parametrize("name", MODULES)
def test_every_name_of_the_table_is_there(name, tvm):
    namespace = {}
    exec(f"from {name} import *", namespace)
    assert set(importlib.import_module(name).__all__) <= namespace.keys()


def test_the_spellings_lead_to_the_same_things(tvm):
    import topi.nn.conv2d
    from topi.util import get_const_tuple
    from tvm._ffi.base import TVMError

    assert tvm.schedule.AutoInlineInjective is tvm.te.schedule.AutoInlineInjective
    assert tvm.module.load is tvm.runtime.load_module
    assert tvm.tensor.Tensor is tecc.te.Tensor is tecc.Tensor
    assert get_const_tuple is tvm.topi.utils.get_const_tuple
    assert topi.nn.conv2d is tvm.topi.nn.conv2d and TVMError is tvm.error.TVMError


def test_what_is_out_of_scope_imports_but_raises_when_used(tvm):
    with refused(tecc.UnsupportedError, "tvm.micro is not available", "does not have RPC"):
        tvm.micro  # noqa: B018
    from tvm import relay
    from tvm.contrib import cudnn
    from tvm.script import tir as T

    @T.prim_func(private=True)
    def script(a: T.Buffer((4,), "float32"), b: T.Buffer[4]): ...

    @tvm.script.ir_module
    class Scripts: ...

    @tvm.te.hybrid.script
    def hybrid(a): ...

    for use, phrase in (
        (lambda: relay.nn.dense(1, 2), "graph compilers"),
        (lambda: tvm.build(script), "TVMScript"),
        (lambda: tvm.lower(Scripts), "TVMScript"),
        (lambda: tvm.build(tvm.IRModule({"main": script})), "TVMScript"),
        (lambda: hybrid(1), "TVMScript"),
        (lambda: tvm.tir.Schedule, "TensorIR"),
        (lambda: tvm.tir.call_llvm_intrin("int32", "llvm.x86.rdtsc", 0), "llvm.x86.rdtsc"),
        (lambda: cudnn.conv_forward(), "not among the classic names"),
        (lambda: tvm.tir.transform.Simplify(), "its passes"),
        (lambda: tvm.build_config(add_lower_pass=[(1, print)]), "its passes"),
    ):
        with refused(tecc.UnsupportedError, phrase):
            use()
    with refused(tecc.ArgumentError, "no option 'tir.fast'"):
        tvm.transform.PassContext(config={"tir.fast": True})


@pytest.mark.parametrize("kind", ["cuda", "nvptx", "metal", "vulkan", "rocm", "aocl_sw_emu"])
def test_an_absent_back_end_is_false_until_it_is_used(tvm, kind):
    assert not (tvm.context(kind, 0).exist or tvm.module.enabled(kind))
    assert not tvm.testing.device_enabled(tvm.target.Target(kind))
    A = tvm.compute((1,), lambda i: i)
    phrase = "--cuda=opencl" if kind in ("cuda", "nvptx") else "no back end for"
    with refused(tecc.BuildError, phrase):
        tvm.build(tvm.create_schedule(A.op), [A], kind)
    with refused(tecc.DeviceError, phrase):
        tvm.nd.empty((1,), ctx=tvm.context(kind))


def test_a_triple_is_enabled_only_if_it_can_be_built(tvm):
    assert tvm.runtime.enabled("llvm -mtriple=aarch64-linux-gnu")
    assert not tvm.runtime.enabled("llvm -mtriple=armv7l-linux-gnueabihf")


def test_cuda_can_stand_for_opencl(tvm):
    compat.install(cuda="opencl")
    assert tvm.gpu(0) == tvm.cl(0) and tvm.runtime.enabled("cuda")
    with refused(tecc.ArgumentError, "cannot run on 'llvm'"):
        compat.install(cuda="llvm")


def test_targets(tvm):
    Target = tvm.target.Target
    gpu = tvm.target.create("opencl -device=intel_graphics")
    assert (gpu.kind.name, gpu.max_num_threads, gpu.thread_warp_size) == ("opencl", 256, 1)
    assert gpu.keys == ["intel_graphics", "opencl", "gpu"]
    which = tvm.target.generic_func(lambda: "any")
    which.register("gpu")(lambda: "gpu")
    with Target({"kind": "llvm", "mattr": ["+a", "+b"]}, host="stackvm") as cpu:
        with gpu:
            assert (Target.current(), which()) == (gpu, "gpu")
        assert (tvm.target.current_target(), which()) == (cpu, "any")
    assert (cpu.mattr, cpu.host.target_name, Target.current()) == (["+a", "+b"], "stackvm", None)
    A = tvm.compute((1,), lambda i: i)
    s = tvm.create_schedule(A.op)
    assert "ret" in tvm.build(s, [A], "llvm -target=aarch64-linux-gnu").get_source("asm")
    with refused(tecc.BuildError, "unknown option, -fast-math"):
        tvm.build(s, [A], "llvm -fast-math")


def test_scalar_functions(tvm, te):
    n = te.size_var("n")
    assert [x.dtype for x in tvm.convert([1, 1 << 40, 0.5, True])] == [
        *("int32", "int64", "float32", "bool")
    ]
    assert (tvm.te.const(1.0).dtype, tvm.const(1.0).dtype) == ("int32", "float32")
    assert (te.sum(1, 2, 3).value, te.floormod(-1.5, 2.0).value) == (6, 0.5)
    assert tvm.topi.cast(n, "float32").dtype == "float32"
    assert isinstance(n + 1, tvm.tir.Add) and not isinstance(n + 1, tvm.expr.IntImm)
    assert isinstance(n, tvm.tir.Var) and isinstance(tvm.tir.Cast("int8", 3), tvm.tir.IntImm)
    assert tvm.arith.Analyzer().simplify(n * 2 - n + 1 - n).value == 1
    with pytest.raises(ValueError, match="no truth value"):
        assert 0 <= n < 4
    with pytest.raises(RuntimeError, match="two integers"):
        n / 2


def test_tag_scopes(te):
    @te.tag_scope(tag="outer")
    def declare(tag=""):
        return te.compute((1,), lambda i: i, tag=tag)

    assert (declare().op.tag, te.compute((1,), lambda i: i).op.tag) == ("outer", "")
    with pytest.raises(ValueError, match="inside the scope of 'outer'"):
        declare("inner")


def test_inlining_and_bounds(tvm, te):
    A = te.placeholder((32,))
    B = te.compute((32,), lambda i: A[i] + 1)
    C = te.compute((32,), lambda i: B[i] + 1)
    D = te.compute((30,), lambda i: C[i] + C[i + 2])
    s = te.create_schedule(D.op)
    outer, inner = s[D].split(D.op.axis[0], factor=6)
    s[C].compute_at(s[D], outer)
    te.schedule.AutoInlineInjective(s)
    assert [s[x].is_inlined for x in (B, C, D)] == [True, False, False]
    bounds = te.schedule.InferBound(s.normalize())
    assert [bounds[x].extent.value for x in (C.op.axis[0], outer, inner)] == [8, 5, 6]


def test_several_functions_in_one_module_or_library(tvm, tmp_path):
    A = tvm.placeholder((3,))
    results = {name: tvm.compute((3,), lambda i, k=k: A[i] * k) for name, k in [("a", 2), ("b", 3)]}
    lowered = [tvm.lower(tvm.create_schedule(x.op), [A, x], name=n) for n, x in results.items()]
    objects = [tmp_path / "a.o", tmp_path / "b.o"]
    for function, path in zip(lowered, objects, strict=True):
        tvm.build(function, target="llvm -system-lib").save(path)
    tvm.contrib.cc.create_shared(tmp_path / "both.so", objects)
    together = tvm.build(lowered, "llvm")
    together.save(tmp_path / "both.bc")
    assert (tmp_path / "both.bc").read_bytes().startswith(b"BC")
    for module in (together, tvm.module.load(tmp_path / "both.so"), tvm.module.system_lib()):
        for name, k in (("a", 2), ("b", 3)):
            out = tvm.nd.empty((3,))
            module[name](tvm.nd.array(numbers(3)), out)
            np.testing.assert_array_equal(out.numpy(), numbers(3) * k)
    with pytest.raises(AttributeError, match="no function 'c'"):
        together.get_function("c")


def test_a_file_of_llvm_ir_is_compiled_as_it_stands(tvm, tmp_path):
    A, path = tvm.compute((2,), lambda i: 1234), tmp_path / "a.ll"
    tvm.build(tvm.create_schedule(A.op), [A]).save(path)
    text, out = path.read_text(), tvm.nd.empty((2,), "int32")
    path.write_text(text.replace("i32 1234", "i32 77"))
    tvm.module.load(path)(out)
    assert out.numpy().tolist() == [77, 77]
    for damaged in ("not LLVM\n" + text, text.rpartition("; tecc")[0]):
        path.write_text(damaged)
        with refused(tecc.FileError, "another format"):
            tvm.module.load(path)


@pytest.mark.parametrize("takes_target", [False, True])
def test_a_registered_function_rewrites_the_kernels(tvm, takes_target):
    def rewrite(code):
        return code.replace("1234", "77")

    later = (lambda code, target: rewrite(code)) if takes_target else None
    tvm.register_func("tvm_callback_opencl_postproc", later or rewrite)
    A = tvm.compute((2,), lambda i: 1234)
    s, out = tvm.create_schedule(A.op), tvm.nd.empty((2,), "int32", tvm.cl())
    s[A].bind(A.op.axis[0], tvm.thread_axis("threadIdx.x"))
    tvm.build(s, [A], "opencl")(out)
    assert out.numpy().tolist() == [77, 77]


def test_bfloat16_is_exchanged_as_its_bits(tvm):
    A = tvm.placeholder((2,), "bfloat16")
    B = tvm.compute((2,), lambda i: A[i] + A[i])
    a, b = (tvm.nd.empty((2,), "bfloat16") for _ in "ab")
    tvm.build(tvm.create_schedule(B.op), [A, B])(a.copyfrom(np.array([0x3F80, 0xC040], "u2")), b)
    assert b.asnumpy().tolist() == [0x4000, 0xC0C0]
    assert b.copyto(a).numpy().tolist() == [0x4000, 0xC0C0]
    assert np.asarray(b, "float32").tolist() == [2, -6]


def test_a_capsule_shares_its_memory(tvm):
    first = tvm.nd.empty((3,))
    second = tvm.nd.from_dlpack(first.to_dlpack())
    first.copyfrom(numbers(3))
    np.testing.assert_array_equal(second.numpy(), numbers(3))


def test_an_imported_opencl_file_gives_the_kernels(tvm, tmp_path):
    A = tvm.compute((2,), lambda i: 1234)
    s = tvm.create_schedule(A.op)
    s[A].bind(A.op.axis[0], tvm.thread_axis("threadIdx.x"))
    built, kernels = tvm.build(s, [A], "opencl", "stackvm"), tmp_path / "kernels.cl"
    built.export_library(tmp_path / "host.stackvm")
    kernels.write_text(built.imported_modules[0].get_source().replace("1234", "77"))
    host, out = tvm.module.load(tmp_path / "host.stackvm"), tvm.nd.empty((2,), "int32", tvm.cl())
    host.import_module(tvm.module.load(kernels))
    host(out)
    assert out.numpy().tolist() == [77, 77]
    kernels.write_text("__kernel void other() {}")
    with refused(tecc.ArgumentError, "not the kernels of this module"):
        host.import_module(tvm.module.load(kernels))


def test_topi_keeps_classic_types_and_meanings(tvm):
    topi, rng = tvm.topi, np.random.default_rng(0)
    X, Y = tvm.placeholder((2, 3), "int32"), tvm.placeholder((1, 3), "int32")
    Image, Weight = tvm.placeholder((1, 2, 4, 4)), tvm.placeholder((3, 32))
    x, y = np.array([[7, -7, 1], [2, 9, -4]], "i4"), np.array([[2, 2, -3]], "i4")
    image, weight = rng.random((1, 2, 4, 4), "f4"), rng.random((3, 32), "f4")
    assert len(topi.sum(X).op.reduce_axis) == 2  # Programs schedule them.
    blocks = image.reshape(1, 2, 2, 2, 2, 2)
    for tensor, expected in (
        (topi.divide(X, Y), np.trunc(x / y).astype("i4")),
        (topi.add(X, 0.5), (x + 0.5).astype("f4")),
        (topi.sum(X, axis=[1], keepdims=True), x.sum(1, "i4", keepdims=True)),
        (topi.argmax(X, 1), x.argmax(1).astype("i4")),
        (topi.take(X, Y), x.take(y, mode="clip")),
        (topi.take(X, Y, 1, mode="wrap"), x.take(y, 1, mode="wrap")),
        (topi.tensordot(X, Y, (1, 1)), np.tensordot(x, y, (1, 1))),
        (topi.reshape(X, (2, 2)), x.ravel()[:4].reshape(2, 2)),
        (topi.full_like(X, 2.5), np.full_like(x, 2)),
        (topi.expand_dims(topi.cast(Y, "int8"), -1, 2), y.astype("i1")[..., None, None]),
        (topi.nn.pad(Y, [1, 0], [0, 2], 5), np.pad(y, [(1, 0), (0, 2)], constant_values=5)),
        (topi.nn.pool2d(Image, (2, 2), (2, 2), (1, 1), (0,) * 4, "max"), blocks.max((3, 5))),
        (topi.nn.pool(Image, (2, 2), (2, 2), (0,) * 4, "avg"), blocks.mean((3, 5))),
        (topi.nn.dense(topi.nn.flatten(Image), Weight), image.reshape(1, -1) @ weight.T),
        (topi.nn.softmax(Weight), topi.testing.softmax_python(weight)),
    ):
        got = tecc.evaluate(tensor, {X: x, Y: y, Image: image, Weight: weight})
        np.testing.assert_allclose(got, expected, rtol=1e-5, strict=True)


def test_the_knobs_of_a_space(tvm):
    cfg = tvm.autotvm.ConfigSpace()
    outer, inner = cfg.define_split("exact", cfg.axis(12), num_outputs=2)
    cfg.define_split("three", 8, num_outputs=3, max_factor=4)
    cfg.define_split("ragged", 12, policy="power2", num_outputs=2)
    cfg.define_reorder("order", [outer, inner], policy="all")
    cfg.define_annotate("marks", [outer, inner], policy="try_unroll_vec")
    assert [len(options) for options in cfg.space_map.values()] == [6, 8, 4, 2, 8]
    with refused(tecc.ArgumentError, "no option 'max_factors'"):
        cfg.define_split("typo", 8, max_factors=4)
    config = cfg.get(len(cfg) - 1)
    A = tvm.compute((12,), lambda i: i)
    s = tvm.create_schedule(A.op)
    axes = config["order"].apply(s, A, config["ragged"].apply(s, A, A.op.axis[0]))
    config["marks"].apply(s, A, axes)
    assert [str(step) for step in s.steps] == [
        "s[compute].split(i, 8) -> i.outer, i.inner",
        "s[compute].reorder(i.inner, i.outer)",
        "s[compute].vectorize(i.inner)",
        "s[compute].unroll(i.outer)",
    ]


def test_numerical_gradients_catch_a_wrong_one(tvm):
    x = np.array([1.0, -2.0])
    tvm.testing.check_numerical_grads(lambda x: (x**3).sum(), {"x": x}, {"x": 3 * x**2})
    with pytest.raises(AssertionError, match="should be"):
        tvm.testing.check_numerical_grads(lambda x: (x**3).sum(), [x], [2 * x**2])


def test_the_manual_lists_the_options_that_have_no_effect():
    page = (Path(__file__).parents[2] / "docs" / "classic.md").read_text()
    listed = set(re.findall(r"`-?([\w-]+)`", page.partition("## Accepted")[2]))
    assert (_DESCRIPTIONS | _DEFAULTS.keys()) - listed == set()
