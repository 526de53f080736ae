"""`.tecc` files, `load_module`, pickling and `save`."""

import copy
import hashlib
import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

import tecc
from tecc.export import container
from tecc.runtime import llvm
from tests.export.programs import ARM, execute, needs, scaling
from tests.support import IS_X86, build, f32, i32, python, refused

STORED = Path(__file__).with_name("stored")


def gather(target):
    """The module in each stored file."""
    A, Where = tecc.placeholder((tecc.var("n"),), name="A"), tecc.placeholder((3,), "int32", "W")
    scale = tecc.var("scale", "float32")
    B = tecc.compute((3,), lambda i: A[Where[i]] * scale, name="B")
    s = tecc.create_schedule(B.op)
    if target != "opencl":
        s[B].parallel(B.op.axis[0])
    return build(s, [A, Where, scale, B], target, name="gather")


def assert_gathers(module):
    device = tecc.cpu(0) if module.type_key == "llvm" else tecc.opencl(0)
    a, b = tecc.nd.array(f32([1, 2, 3, 4]), device), tecc.nd.empty((3,), "float32", device)
    module["gather"](a, tecc.nd.array(i32([3, 0, 1]), device), 0.5, b)
    assert b.numpy().tolist() == [2, 0.5, 1]
    with pytest.raises(tecc.BoundsError, match=r"test_files.py:\d+: .*'B'.* is outside the shape"):
        module(a, tecc.nd.array(i32([3, 0, 4]), device), 0.5, b)
    with refused(tecc.ArgumentError, "argument 4 ('B') should have shape (3,); got float32"):
        module(a, tecc.nd.array(i32([3, 0, 1]), device), 0.5, a)


@pytest.fixture(scope="module")
def module():
    return gather("llvm")


@pytest.fixture
def path(module, tmp_path):
    module.export_library(tmp_path / "gather.tecc")
    return tmp_path / "gather.tecc"


def test_a_loaded_module_is_the_built_one(target, tmp_path):
    built, path = gather(target), tmp_path / "my model ядро 核.tecc"
    built.export_library(path)
    assert list(tmp_path.iterdir()) == [path]
    assert str(Path(__file__).parent).encode() not in path.read_bytes()
    for loaded in tecc.load_module(str(path)), pickle.loads(pickle.dumps(built)), copy.copy(built):
        assert_gathers(loaded)
        for one, other in zip(
            [loaded, *loaded.imported_modules], [built, *built.imported_modules], strict=True
        ):
            assert (one.type_key, one.get_source()) == (other.type_key, other.get_source())


def test_loading_needs_no_tools_and_compiles_no_kernel(tmp_path):
    tecc.build([scaling("twice", 2), scaling("thrice", 3)]).export_library(tmp_path / "two.tecc")
    script = f"""
        import numpy as np, tecc
        from tecc.runtime import llvm
        compile = llvm.emit_object
        llvm.emit_object = lambda text, target: 1 / ("twice" not in text) and compile(text, target)
        module, a = tecc.load_module({str(tmp_path / "two.tecc")!r}), np.ones(40, "float32")
        module(a, a), module["thrice"](a, a)
        print(a.sum())
    """
    assert python(script, PATH="") == "240.0"


@pytest.mark.parametrize("version", range(1, container.VERSION + 1))
def test_a_stored_file_of_each_version_runs(version, target):
    if target == "llvm" and not IS_X86:
        pytest.skip("the file is for x86-64")
    assert_gathers(tecc.load_module(STORED / f"{target}-v{version}.tecc"))


@needs("cc")
def test_a_shared_library_holds_the_module(module, tmp_path):
    path = tmp_path / "-o ядро, 核.so"
    module.export_library(path)
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".h", ".so"]
    assert_gathers(tecc.load_module(path))

    content = path.read_bytes()
    for size in 5, 100, len(content) - 1:
        path.write_bytes(content[:size])
        with refused(tecc.FileError, "is truncated"):
            tecc.load_module(path)
    path.write_bytes(content.replace(b'"signatures"', b'"signatured"'))
    with refused(tecc.FileError, "is damaged"):
        tecc.load_module(path)


@needs("cc")
def test_a_library_that_is_linked_from_a_saved_object_loads(module, tmp_path):
    for write, stem in (module.save, "saved"), (module.export_library, "exported"):
        write(tmp_path / f"{stem}.o")
        execute("cc", "-shared", tmp_path / f"{stem}.o", "-o", tmp_path / f"{stem}.so")
    assert_gathers(tecc.load_module(tmp_path / "saved.so"))
    with refused(tecc.FileError, "holds no tecc module"):
        tecc.load_module(tmp_path / "exported.so")


def test_save_writes_each_form_of_source(module, tmp_path):
    kernels = gather("opencl")
    for owner, name, fmt, text in [
        (module, "a.ll", "", module.get_source()),
        (module, "a.s", "", module.get_source("asm")),
        (module, "a.txt", "ll", module.get_source()),
        (kernels, "a.cl", "", kernels.imported_modules[0].get_source()),
        (kernels.imported_modules[0], "b.cl", "", kernels.imported_modules[0].get_source()),
    ]:
        owner.save(tmp_path / name, fmt)
        assert (tmp_path / name).read_text() == text
    with refused(tecc.ArgumentError, "cannot be saved as 'a.cl'", ".ll"):
        module.save(tmp_path / "a.cl")
    with refused(tecc.ArgumentError, "holds only kernels"):
        kernels.imported_modules[0].export_library(tmp_path / "a.tecc")


def test_every_truncation_and_every_changed_byte_is_noticed(path):
    content = path.read_bytes()
    for at in [*range(40), *range(40, len(content), 97), len(content) - 1]:
        with refused(tecc.FileError, "is truncated"):
            container.decode(content[:at], "it")
        with refused(tecc.FileError):
            container.decode(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], "it")
    path.write_bytes(content + b"\n")
    with refused(tecc.FileError, "gather.tecc' is damaged"):
        tecc.load_module(path)


def test_a_newer_file(path):
    content = path.read_bytes()
    path.write_bytes(content[:8] + struct.pack("<I", 99) + content[12:])
    with refused(tecc.FileError, "has format version 99", "upgrade tecc"):
        tecc.load_module(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.update(kind="gpu"),
        lambda manifest: manifest.update(variants=[]),
        lambda manifest: manifest["variants"][0].update(code=[0, 1 << 40]),
        lambda manifest: manifest["variants"][0].update(cpu=7),
        lambda manifest: manifest["variants"][0]["signatures"][0].pop("params"),
        lambda manifest: manifest["variants"][0]["signatures"][0]["params"][0].update(dtype="f"),
    ],
)
def test_a_malformed_manifest_under_a_right_checksum(path, change):
    """This reads and writes the file as the manual describes it."""
    content = path.read_bytes()
    magic, version, length, size = struct.unpack_from("<8sIQQ", content)
    manifest, data = json.loads(content[28 : 28 + length]), content[28 + length : -32]

    def write():
        text = json.dumps(manifest).encode()
        whole = struct.pack("<8sIQQ", magic, version, len(text), size) + text + data
        path.write_bytes(whole + hashlib.sha256(whole).digest())

    write()
    assert tecc.load_module(path).type_key == "llvm"
    change(manifest)
    write()
    with refused(tecc.FileError, "manifest is malformed"):
        tecc.load_module(path)


def test_what_is_not_a_module(tmp_path):
    with refused(tecc.FileError, "No such file"):
        tecc.load_module(tmp_path / "absent.tecc")
    with refused(tecc.FileError, "Is a directory"):
        tecc.load_module(tmp_path)
    with refused(tecc.FileError, "is not a tecc module"):
        tecc.load_module(__file__)
    with refused(tecc.ArgumentError, "is not a path"):
        tecc.load_module(3)


@pytest.mark.skipif(not IS_X86, reason="its CPUs are x86-64")
def test_a_file_for_another_cpu(tmp_path, monkeypatch):
    gather(ARM).export_library(tmp_path / "arm.tecc")
    with refused(tecc.DeviceError, "built for aarch64-linux, but this machine is x86_64"):
        tecc.load_module(tmp_path / "arm.tecc")

    newer = gather("llvm -mcpu=x86-64-v3")
    newer.export_library(tmp_path / "v3.tecc")
    older = tecc.target_info("llvm -mcpu=x86-64-v2")
    monkeypatch.setattr(llvm, "host", lambda: (older.triple, older.cpu, older.features))
    with refused(tecc.DeviceError, "v3.tecc' was built for a CPU with", "avx2"):
        tecc.load_module(tmp_path / "v3.tecc")
    with refused(tecc.DeviceError, "avx2"):
        pickle.loads(pickle.dumps(newer))(np.ones(3))


def test_a_failed_export_leaves_the_old_files(module, tmp_path):
    old = {tmp_path / "f.so": b"library", tmp_path / "f.h": b"header"}
    for path, content in old.items():
        path.write_bytes(content)
    with refused(tecc.BuildError, "needs a C compiler", "'no-such-cc' cannot be run"):
        module.export_library(tmp_path / "f.so", cc="no-such-cc")
    with refused(tecc.BuildError, "the C compiler 'false' failed"):
        module.export_library(tmp_path / "f.so", cc="false")
    with refused(tecc.BuildError, "'true' wrote no library"):
        module.export_library(tmp_path / "f.so", cc="true")
    with refused(tecc.FileError, "would replace", "f.h', which tecc did not write"):
        module.export_library(tmp_path / "f.a")
    with refused(tecc.ArgumentError, "'f.dll' names no kind of library", ".so"):
        module.export_library(tmp_path / "f.dll")
    with refused(tecc.FileError, "cannot write", "No such file"):
        module.export_library(tmp_path / "absent" / "f.tecc")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old


def test_a_second_export_replaces_the_first_through_a_link(module, tmp_path):
    (tmp_path / "real").mkdir()
    real, link = tmp_path / "real" / "f.a", tmp_path / "f.a"
    link.symlink_to(real)
    tecc.build(scaling("first")).export_library(link)
    real.chmod(0o640)
    module.export_library(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert b"gather" in real.read_bytes() and "int gather(" in (tmp_path / "f.h").read_text()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_replaced(module, tmp_path, make):
    make(tmp_path / "f.h")
    with refused(tecc.FileError, "f.h': it is not a regular file"):
        module.export_library(tmp_path / "f.a")
    assert [(path.name, path.is_file()) for path in tmp_path.iterdir()] == [("f.h", False)]


def test_a_write_that_runs_out_of_room_leaves_the_old_file(path):
    content = path.read_bytes()
    script = f"""
        import resource, tecc
        module = tecc.load_module({str(path)!r})
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            module.export_library({str(path)!r})
        except tecc.FileError as error:
            print(error.problem)
    """
    assert "File too large" in python(script)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: content}
