"""Constants in each kind of file, and on OpenCL devices."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tecc
from tecc.lang.constants import constant
from tecc.model.compiler import compile_graph
from tecc.model.graph import Graph
from tecc.runtime import opencl
from tecc.runtime.image import constants_of
from tests.export.programs import ARM, ARM_CC, SYSTEM_OPENCL, call_all, execute, needs, program
from tests.support import IS_X86, f32, i32, refused

WHERE = i32([4, 0, 1000])


def table(seed=0, size=1001):
    return np.random.default_rng(seed).integers(0, 1000, size).astype("float32")


def lookup(target="llvm", name="lookup", values=None):
    """`values[where] + (1, 2, 3)`. The sizes are odd, so that the second constant needs padding."""
    where = tecc.placeholder((3,), "int32", "where")
    weights = constant(table() if values is None else values)
    bias = constant(np.array([1, 2, 3], "int8"))
    result = tecc.compute((3,), lambda i: weights[where[i]] + bias[i].astype("float32"), "result")
    return tecc.Module(compile_graph(Graph({"where": where}, {"result": result}), target, name))


def expected(seed=0):
    return (table(seed)[WHERE] + f32([1, 2, 3])).tolist()


def answer(module):
    device = tecc.cpu(0) if module.type_key == "llvm" else tecc.opencl(0)
    result = tecc.nd.empty((3,), "float32", device)
    module(tecc.nd.array(WHERE, device), result)
    return result.numpy().tolist()


@needs("cc")
def test_each_file_loads_with_aligned_constants_that_it_holds_once(target, tmp_path):
    built = lookup(target)
    contents, modules = [pickle.dumps(built)], [built, pickle.loads(pickle.dumps(built))]
    built.save(tmp_path / "saved.o")
    execute("cc", "-shared", tmp_path / "saved.o", "-o", tmp_path / "saved.so")
    for name in "m.tecc", "m.so", "m.a", "m.o":
        built.export_library(tmp_path / name)
    contents += [path.read_bytes() for path in tmp_path.iterdir() if path.suffix != ".h"]
    assert [content.count(table().tobytes()) for content in contents] == [1] * 7
    modules += [tecc.load_module(tmp_path / name) for name in ("m.tecc", "m.so", "saved.so")]
    for module in modules:
        assert answer(module) == expected()
        [constants] = constants_of(module._image)
        assert {np.frombuffer(x, "uint8").ctypes.data % 64 for x in constants} == {0}


@needs("cc")
@pytest.mark.skipif(not IS_X86, reason="its CPUs are x86-64")
@pytest.mark.parametrize("suffix", [".so", ".a"])
def test_variants_share_equal_constants(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    lookup("llvm -mcpu=x86-64,x86-64-v3").export_library(path)
    assert path.read_bytes().count(table().tobytes()) == 1
    [[_, result]] = call_all(path, [("lookup", WHERE, f32([0, 0, 0]))])
    assert result.tolist() == expected()


@needs(ARM_CC, "qemu-aarch64")
def test_on_aarch64(tmp_path):
    lookup(ARM).export_library(tmp_path / "m.a")
    calls = [("lookup", WHERE, f32([0, 0, 0]))]
    [[_, result]] = call_all(tmp_path / "m.a", calls, ARM_CC, ["qemu-aarch64"])
    assert result.tolist() == expected()


TWO_MODELS = r"""
typedef int Model(const DLTensor *, DLTensor *);
int32_t indices[] = {4, 0, 1000};

void *run(void *which) {
  float *values = calloc(3, sizeof *values);
  DLTensor where = VECTOR(indices, 3), result = VECTOR(values, 3);
  where.dtype.code = kDLInt;
  Model *model = which ? second : first;
#if ON_DEVICE
  DLTensor *a = tecc_array_new(1, where.shape, where.dtype, (DLDevice){kDLOpenCL, 0});
  DLTensor *b = tecc_array_new(1, where.shape, result.dtype, (DLDevice){kDLOpenCL, 0});
  if (tecc_array_copy(a, &where) || model(a, b) || model(a, b) || tecc_array_copy(&result, b))
#else
  if (model(&where, &result))
#endif
    fputs(tecc_last_error(), stderr), exit(1);
  return values;
}

int main(void) {
  pthread_t workers[4];
  for (size_t i = 0; i < 4; i++) pthread_create(&workers[i], NULL, run, (void *)(i % 2));
  for (int i = 0; i < 4; i++) {
    void *values;
    pthread_join(workers[i], &values);
    fwrite(values, sizeof(float), 3, stdout);
  }
}
"""


@needs("cc")
@pytest.mark.parametrize("target", ["llvm", pytest.param("opencl", marks=SYSTEM_OPENCL)])
@pytest.mark.parametrize("suffixes", [(".a", ".o"), (".so", ".so")])
def test_two_models_in_one_program_keep_their_own_constants(target, tmp_path, suffixes):
    paths = [tmp_path / f"first{suffixes[0]}", tmp_path / f"second{suffixes[1]}"]
    for seed, path in enumerate(paths):
        lookup(target, path.stem, table(seed)).export_library(path)
    main = program(f"#define ON_DEVICE {int(target == 'opencl')}\n{TWO_MODELS}", *paths)
    assert np.frombuffer(execute(main), "float32").tolist() == (expected(0) + expected(1)) * 2


@needs("cc")
def test_weights_are_not_copied_on_the_way_to_a_file_or_back(tmp_path):
    values = np.zeros(8_000_000, "float32")
    module = lookup(values=values)
    tracemalloc.start()
    try:
        for name in "m.tecc", "m.a", "m.so":
            module.export_library(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 4
        for name in "m.tecc", "m.so":
            assert answer(tecc.load_module(tmp_path / name)) == [1, 2, 3]
            gc.collect()
        assert tracemalloc.get_traced_memory()[1] < values.nbytes * 1.25
    finally:
        tracemalloc.stop()


def test_a_changed_weight_is_noticed(tmp_path):
    lookup().export_library(path := tmp_path / "m.tecc")
    path.write_bytes(path.read_bytes().replace(table().tobytes(), table(1).tobytes()))
    with refused(tecc.FileError, "is damaged"):
        tecc.load_module(path)


@pytest.mark.no_simulator("the simulator runs one command at a time")
def test_threads_upload_each_constant_once(monkeypatch):
    uploads, holding = [], opencl.Queue.holding
    monkeypatch.setattr(
        opencl.Queue, "holding", lambda queue, x: uploads.append(len(x)) or holding(queue, x)
    )
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(answer, [lookup("opencl")] * 8)) == [expected()] * 8
    assert sorted(uploads) == [3, 4004]
