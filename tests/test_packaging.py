"""An installed copy holds all that it needs. No test here uses the network."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

THREADED_KERNEL = """
import numpy as np
import tecc

X = tecc.placeholder((tecc.var("n"),), "int32", name="X")
Y = tecc.compute(X.shape, lambda i: X[i] * 3, name="Y")
s = tecc.create_schedule(Y.op)
s[Y].parallel(Y.op.axis[0])
x, y = np.arange(1003, dtype="int32"), np.zeros(1003, "int32")
tecc.build(s, [X, Y], "llvm")(x, y)
np.testing.assert_array_equal(y, x * 3)
print(tecc.__file__)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(package):
    return {
        x.relative_to(package) for x in package.rglob("[!.]*.*") if "__pycache__" not in x.parts
    }


def wheel(folder):
    # By default the wheel is made from a source archive, which checks that too.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """A new repository of the working tree, so that the test sees changes not yet committed."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    run("git", "init", folder, env=env)
    for step in (["add", "--all"], ["commit", "--message", "Add everything"]):
        run("git", *identity, "--git-dir", folder / ".git", *step, cwd=ROOT, env=env)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_copy_runs_outside_the_checkout(source, tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--target", site]
    run(*install, "--no-index", "--no-deps", "--no-build-isolation", source(tmp_path / "source"))
    assert files_in(site / "tecc") == files_in(ROOT / "tecc")
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "tecc"}

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    location = run(sys.executable, "-c", THREADED_KERNEL, **outside)
    assert Path(location.strip()).is_relative_to(site)
    assert run(site / "bin" / "tecc", "--version", **outside).startswith("tecc ")
    [installed] = metadata.distributions(path=[str(site)])
    assert callable(installed.entry_points.select(group="torch_dynamo_backends")["tecc"].load())
    example = shutil.copy(ROOT / "examples" / "vector_add.py", tmp_path)
    assert "All 1000 sums equal NumPy's." in run(sys.executable, example, **outside)
