"""The `tecc` command, on files as users save them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tecc
from tecc.cli import commands
from tecc.cli.main import main
from tests.support import ROOT, python

KERNELS = """\
import tecc

print("chatter")


def twice():
    A = tecc.placeholder((tecc.var("n"),), name="Größe")
    B = tecc.compute(A.shape, lambda i: A[i] * 2, name="B")
    return tecc.create_schedule(B.op), [A, B]


def bound():
    s, (A, B) = twice()
    s[B].bind(B.op.axis[0], tecc.thread_axis("blockIdx.x"))
    return s, (A, B)


def either(target):
    return bound() if target == "opencl" else twice()


def with_size(n):
    return twice()


def forgets():
    twice()


def divides():
    return 1 / 0


def overreads():
    A = tecc.placeholder((4,), name="A")
    B = tecc.compute((4,), lambda i: A[i + 1], name="B")
    return tecc.create_schedule(B.op), [A, B]


layer = tecc.jit(lambda x: x + 1)

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


@pytest.fixture
def tecc_(tmp_path, monkeypatch, capsys):
    """Run the command in a folder that holds k.py. Return its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "argv", sys.argv)
    (tmp_path / "k.py").write_text(KERNELS, encoding="utf-8")

    def run(*args):
        try:
            code = main(args)
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return code, out, err.replace("chatter\n", "")

    return run


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ("k.py:twice", "def twice("),
        ("k.py:twice k.py:either --emit ir", "def either("),
        ("k.py:twice --emit llvm --name double_it", "double_it"),
        ("k.py:twice --emit asm", ".text"),
        ("k.py:bound", "blockIdx.x("),
        ("k.py:bound --emit opencl", "void bound_kernel0("),
        ("k.py:either --emit vm", "LAUNCH"),
    ],
)
def test_show(tecc_, args, text):
    code, out, err = tecc_("show", *args.split())
    assert (code, err) == (0, "")
    assert text in out and "chatter" not in out


def test_show_for_another_cpu(tecc_):
    target = "llvm -mtriple=aarch64-linux-gnu"
    assert "fadd\ts" in tecc_("show", "k.py:twice", "--emit", "asm", "--target", target)[1]


def test_compile_then_inspect_then_load(tecc_):
    assert tecc_("compile", "k.py:twice", "k.py:either", "-o", "k.tecc") == (
        0,
        "wrote k.tecc\n",
        "",
    )
    code, out, _ = tecc_("inspect", "k.tecc")
    assert code == 0 and "runs here: yes" in out
    assert "twice(Größe, B)\n  Größe: float32[n], input\n  B: float32[n], output\n" in out
    b = np.empty(3, "f4")
    tecc.load_module("k.tecc")["either"](np.arange(3, dtype="f4"), b)
    assert b.tolist() == [0, 2, 4]


def test_a_bound_loop_chooses_opencl(tecc_):
    tecc_("compile", "k.py:bound", "-o", "k.tecc")
    assert tecc_("inspect", "k.tecc")[1].startswith("code: OpenCL, 1 kernel, ")


def test_a_static_library_points_to_its_header(tecc_):
    assert tecc_("compile", "k.py:twice", "-o", "k.a")[1] == "wrote k.a and k.h\n"
    code, _, err = tecc_("inspect", "k.a")
    assert code == 1 and "read 'k.h'" in err


@pytest.mark.parametrize(
    "content",
    [
        KERNELS.encode("utf-8-sig"),
        KERNELS.replace("\n", "\r\n").encode("utf-8-sig"),
        KERNELS.replace("    ", "\t").rstrip().encode(),
        f"# coding: latin-1\n{KERNELS}".encode("latin-1"),
    ],
    ids=["bom", "crlf", "tabs", "latin-1"],
)
def test_a_file_saved_another_way_gives_the_same(tecc_, tmp_path, content):
    path = tmp_path / "my 核: v1.2" / "ядро (copy).py"
    path.parent.mkdir()
    path.write_bytes(content)
    assert tecc_("show", f"{path}:twice") == tecc_("show", "k.py:twice")
    assert list(path.parent.iterdir()) == [path]


def test_a_file_finds_its_neighbours_and_none_of_our_options(tecc_, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "k.py").rename(tmp_path / "sub" / "neighbour_of_main.py")
    text = (
        "import argparse\nargparse.ArgumentParser().parse_args()\nfrom neighbour_of_main import *"
    )
    (tmp_path / "sub" / "main.py").write_text(text)
    assert tecc_("show", "sub/main.py:twice", "--emit", "ir")[0] == 0


@pytest.mark.parametrize(
    ("args", "phrases"),
    [
        ("show nothing.py:f", ["cannot read 'nothing.py': No such file"]),
        ("show .:f", ["Is a directory"]),
        ("show k.py:thrice", ["has no function 'thrice'", "use twice, bound,"]),
        ("show k.py:with_size", ["missing a required argument: 'n'"]),
        ("show k.py:layer", ["is a jit function", "layer.module(*arrays)"]),
        ("show k.py:forgets", ["should return a schedule and its arguments, not None"]),
        ("show k.py:divides", ["k.py:31: ZeroDivisionError", "return 1 / 0"]),
        ("show k.py:overreads", ["k.py:36:", "A[i + 1]"]),
        ("show k.py:twice --target cuda", ["'cuda' is not a target"]),
        ("show k.py:twice --emit vm", ["bind"]),
        ("show k.py:twice --emit asm --target opencl", ["has no 'asm' form"]),
        ("show k.py:twice k.py:bound --name f", ["--name cannot name several"]),
        ("show k.py:twice --name a-b", ["'a-b' cannot name a function"]),
        ("compile k.py:twice -o k.py", ["names no kind of library"]),
        ("compile k.py:twice -o missing/k.tecc", ["cannot write 'missing/k.tecc'"]),
        ("inspect k.py", ["is not a tecc module"]),
        ("inspect nothing.a", ["cannot read 'nothing.a'"]),
    ],
)
def test_an_error_is_short_and_has_a_way_out(tecc_, args, phrases):
    code, out, err = tecc_(*args.split())
    assert (code, out) == (1, "")
    assert err.startswith("tecc: error: ") and err.splitlines()[-1].startswith("help: ")
    assert all(phrase in err for phrase in phrases) and len(err.splitlines()) <= 3, err
    assert "test_command.py" not in err  # It stands for the script that starts the command.


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (KERNELS.encode("utf-16"), "saved as UTF-16"),
        (KERNELS.encode("latin-1"), "saved as UTF-8"),
        (b"\x7fELF\0", "not a text file"),
        (b"x = 1\ndef f(:\n", "bad.py:2: SyntaxError"),
        (b"import no_such_module", "bad.py:1: ModuleNotFoundError"),
        (b"import sys; sys.exit(0)", "if __name__"),
        (b"", "define one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_run(tecc_, tmp_path, content, phrase):
    (tmp_path / "bad.py").write_bytes(content)
    code, _, err = tecc_("show", "bad.py:twice")
    assert code == 1 and phrase in err and "Traceback" not in err


def test_a_traceback_on_request(tecc_):
    code, _, err = tecc_("show", "k.py:divides", "--traceback")
    assert code == 1 and "Traceback" in err and "in divides" in err


def test_a_bug_of_ours_has_its_own_code(tecc_, monkeypatch):
    monkeypatch.setattr(commands, "read_image", None)
    code, _, err = tecc_("inspect", "k.py")
    assert code == 70 and "Traceback" in err and "a bug in tecc" in err


@pytest.mark.parametrize("args", ["", "run", "show k.py", "show k.py:f --emit c", "compile k.py:f"])
def test_a_wrong_command_line(tecc_, args):
    code, out, err = tecc_(*args.split())
    assert (code, out) == (2, "") and err.startswith("usage: tecc")


@pytest.mark.parametrize("command", ["", "show", "compile", "inspect", "devices"])
def test_help(tecc_, command):
    code, out, _ = tecc_(*command.split(), "--help")
    assert code == 0 and out.startswith(f"usage: tecc {command}")


def test_devices(tecc_):
    code, out, _ = tecc_("devices")
    assert code == 0 and out.startswith("cpu(0): ")
    assert f"opencl(0): {tecc.opencl(0).device_name}\n" in out


@pytest.mark.skipif(sys.platform != "linux", reason="needs the ICD loader")
def test_devices_without_a_driver():
    script = "from tecc.cli.main import main; exit(main(['devices']))"
    assert "no OpenCL device\n  install" in python(script, OCL_ICD_VENDORS="/nonexistent.icd")


def test_a_closed_pipe_is_quiet(tecc_):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tecc", "show", "k.py:twice"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"chatter\n")
