"""Whole programs in the manner of the classic tutorials. Each checks its own results."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tecc import compat
from tests.support import python

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_a_program_runs(path, tvm):
    compat.install(cuda="opencl")
    runpy.run_path(str(path), run_name="__main__")


def launch(*arguments):
    command = [sys.executable, "-m", "tecc.compat", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_launcher_passes_arguments_and_the_exit_code_on(tmp_path):
    (tmp_path / "beside.py").write_text("NAME = 'beside'")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, beside, tvm\n"
        "print(__name__, beside.NAME, sys.argv[1:], tvm.gpu(0))\n"
        "sys.exit(3)"
    )
    done = launch("--cuda=opencl", script, "--cuda", "x")
    assert (done.returncode, done.stdout) == (3, "__main__ beside ['--cuda', 'x'] opencl(0)\n")
    assert "there is no file" in launch(tmp_path / "none.py").stderr


def test_a_child_process_gets_the_same_tvm(tmp_path):
    script = tmp_path / "script.py"
    child = "from tvm import te; import tvm; print(tvm.gpu(0), te.var('n'))"
    script.write_text(f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {child!r}])")
    assert launch("--cuda=opencl", script).stdout == "opencl(0) n\n"


def test_a_real_tvm_is_hidden_only_while_asked(tmp_path):
    (tmp_path / "tvm.py").write_text("real = True")
    python(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
        "import tecc, tvm\n"
        "from tecc import te\n"
        "assert te.compute((2,), lambda i: i).dtype == 'int32' and sys.modules['tvm'].real\n"
        "tecc.compat.install()\n"
        "import tvm as ours\n"
        "assert not hasattr(ours, 'real') and ours.te.compute is te.compute\n"
        "assert not hasattr(ours, 'lowering')\n"
        "tecc.compat.uninstall()\n"
        "import tvm as again\n"
        "assert again is tvm"
    )


TEST_FILE = """
import tvm.testing

size = tvm.testing.parameter(1, 2)
rows, columns = tvm.testing.parameters((3, 30), (4, 40))

@tvm.testing.fixture
def double(size):
    return 2 * size

def test_fixtures(size, double, rows, columns):
    assert double == 2 * size and columns == 10 * rows

class TestInside:
    low, high = tvm.testing.parameters((1, 2), (3, 4))

    def test_rows(self, low, high):
        assert high == low + 1

@tvm.testing.parametrize_targets("llvm", "vulkan")
def test_listed(target, dev):
    assert (target, dev) == ("llvm", tvm.cpu())

@tvm.testing.exclude_targets("opencl")
def test_every_target(target, dev):
    assert (target, dev) == ("llvm", tvm.cpu())

@tvm.testing.requires_llvm
@tvm.testing.uses_gpu
def test_present():
    pass

@tvm.testing.requires_cuda
def test_absent():
    assert False

tvm.testing.main() if __name__ == "__main__" else None
"""


@pytest.mark.parametrize("runner", [(), ("-m", "pytest")])
def test_a_file_of_tests_runs_with_its_decorators(tmp_path, runner):
    (tmp_path / "test_classic.py").write_text(TEST_FILE)
    done = launch(*runner, tmp_path / "test_classic.py", "-q", "-p", "no:cacheprovider")
    assert "9 passed, 3 skipped" in done.stdout, done.stdout
