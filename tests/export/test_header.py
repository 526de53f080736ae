"""The header, and the names in it."""

import pytest

import tecc
from tests.export.programs import WARNINGS, execute, needs, scaling
from tests.support import refused

DLPACK = "/usr/include/dlpack/dlpack.h"
NAMES = ["int", "class", "I", "NULL", "int64_t", "DLTensor", "x", "x", "", "2d", "a.b", "ядро"]
NAMES += ["*/ oops /*", "two\nlines", "ends in \\", "trigraph ??/", "\u202e", "\0", "\udc80"]


def export(folder, stem, name, names=("A",)):
    n = tecc.var("*/ n")
    inputs = [tecc.placeholder((n,), name=each) for each in names]
    flag = tecc.var("bool", "bool")
    B = tecc.compute((n,), lambda i: tecc.if_then_else(flag, sum(x[i] for x in inputs), 0))
    module = tecc.build(tecc.create_schedule(B.op), [*inputs, flag, B], name=name)
    module.export_library(folder / f"{stem}.o")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("headers")
    export(folder, "odd", "odd", NAMES)
    export(folder, "ядро 2", "matmul_t")
    return folder


@needs("cc", "c++", DLPACK)
@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
@pytest.mark.parametrize("is_on_the_path", [True, False])
@pytest.mark.parametrize("position", [None, 0, 3])
def test_headers_compile_beside_dlpack_and_alone(
    folder, tmp_path, compiler, is_on_the_path, position
):
    includes = ['"odd.h"', '"ядро 2.h"', '"odd.h"']
    if position is not None:
        includes.insert(position, f'"{DLPACK}"')
    text = "".join(f"#include {name}\n" for name in includes)
    text += """
        int main(void) {
          DLManagedTensor managed;
          managed.dl_tensor.dtype.code = kDLBfloat;
          return sizeof(DLTensor) != 48 || !matmul_t(NULL, true, &managed.dl_tensor)
                 || *tecc_last_error() != 'f';
        }
    """
    (tmp_path / "main").write_text(text, encoding="utf-8")
    options = [*WARNINGS, f"-I{folder}"]
    if not is_on_the_path:
        # Only the compiler's own headers.
        own = execute("cc", "-print-file-name=include").decode().strip()
        options += ["-ffreestanding", "-nostdinc", "-isystem", own]
    objects = folder.glob("*.o")
    execute(
        *compiler.split(), *options, tmp_path / "main", "-xnone", *objects, "-o", tmp_path / "a"
    )
    execute(tmp_path / "a")


def test_the_header_describes_each_argument(tmp_path):
    m, scale = tecc.var("m"), tecc.var("scale", "float32")
    A = tecc.placeholder((m, 3), "int8", name="my input")
    B = tecc.compute((m * 3,), lambda i: A[i // 3, i % 3] * scale, name="B")
    binds = {A: tecc.decl_buffer(A.shape, A.dtype, strides=[tecc.var("pitch"), 1])}
    module = tecc.build(tecc.create_schedule(B.op), [A, scale, B], name="flat", binds=binds)
    module.export_library(tmp_path / "libflat.a")
    assert (
        "/*\n"
        " * my_input ('my input'): input, int8 {kDLInt, 8, 1}, shape (m, 3), strides (pitch, 1), "
        "on kDLCPU.\n"
        " * scale: float32 scalar.\n"
        " * B: output, float32 {kDLFloat, 32, 1}, shape (m * 3,), contiguous, on kDLCPU.\n"
        " */\n"
        "int flat(const DLTensor *my_input, float scale, DLTensor *B);\n"
    ) in (tmp_path / "libflat.h").read_text()


@pytest.mark.parametrize(
    "name, reason",
    [
        *((name, "a keyword") for name in ("double", "class", "xor")),
        *((name, "reserves it") for name in ("main", "_x", "tecc_last_error", "size_t", "kDLCPU")),
        *((name, "would replace the C function") for name in ("exp", "free", "select")),
    ],
)
def test_a_name_that_c_cannot_have(tmp_path, name, reason):
    B = tecc.compute((1,), lambda i: i)
    module = tecc.build(tecc.create_schedule(B.op), [B], name=name)
    with refused(tecc.BuildError, f"'{name}' cannot name a function in C", reason, "name="):
        module.export_library(tmp_path / "f.a")
    assert list(tmp_path.iterdir()) == []
    module.export_library(tmp_path / "f.tecc")


@needs("nm")
def test_functions_may_have_the_names_of_private_symbols(tmp_path):
    names = ["worker", "f", "f_kernel0", "f_entry", "spin"]
    tecc.build([scaling(name) for name in names]).export_library(tmp_path / "f.o")
    listing = execute("nm", "-g", "--defined-only", tmp_path / "f.o").decode()
    symbols = [line.split()[-1] for line in listing.splitlines()]
    assert {symbol for symbol in symbols if not symbol.startswith("tecc_")} == set(names)
