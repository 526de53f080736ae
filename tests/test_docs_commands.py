"""The manual's C programs and shell commands work, and so does the Python that needs a stand-in."""

import re
import shlex
from functools import partial
from pathlib import Path

import onnx
import pytest

import tecc
from tecc.cli.main import main
from tests.export.programs import ARM_CC, SYSTEM_OPENCL, execute, needs
from tests.frontends.gguf_models import synthetic
from tests.support import ROOT

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|c))\n")
IMAGE_MODEL = """
    <ir_version: 10, opset_import: ["": 18]>
    stand_in (float[batch, 3, 224, 224] image) => (float[batch, 3, 224, 224] y) { y = Relu(image) }
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(IMAGE_MODEL), "resnet18.onnx")


def blocks(page, *kinds):
    found = BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    return [(kind, code) for kind, code in found if not kinds or kind in kinds]


def follow(steps, capsys):
    """Do as a reader would, and return the Python names that result."""
    namespace = {}
    for kind, code in steps:
        if name := FILE_NAME.match(code):
            Path(name[1]).write_text(code, encoding="utf-8")
        elif kind in ("python", "py"):
            exec(code, namespace)
        elif kind == "sh":
            for command in code.splitlines():
                output_of(command, capsys)
        else:
            assert kind == "console"
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
                printed = output_of(command, capsys)
                assert not shown or without_sizes(printed) == without_sizes(shown), command
    return namespace


def output_of(command, capsys):
    if not command.startswith("tecc "):
        return execute("sh", "-c", command).decode()
    capsys.readouterr()
    assert main(shlex.split(command)[1:]) == 0, command
    return capsys.readouterr().out


def without_sizes(text):
    """The length of machine code changes with the compiler."""
    return re.sub(r"\d+ bytes", "bytes", text)


def test_every_block_has_a_test():
    """`test_docs.py` runs the `python` blocks, and `.ci/run` the commands of the README.

    The command in onnx.md is run by `frontends/test_backend.py`, which has made its cases already.
    """
    kinds = {
        page.stem: {kind for kind, _ in blocks(page)} - {"python", "text"}
        for page in (ROOT / "docs").glob("*.md")
    }
    assert {page: others for page, others in kinds.items() if others} == {
        "command": {"console"},
        "explain": {"console"},
        "export": {"c", "console"},
        "export-opencl": {"c", "console"},
        "gguf": {"py", "c", "sh"},
        "internals": {"c"},
        "models": {"c", "sh"},
        "onnx": {"sh"},
        "tuning": {"py"},
    }


@needs("cc", ARM_CC, "qemu-aarch64")
def test_export(capsys):
    follow(blocks("docs/export.md"), capsys)


@needs("cc")
@pytest.mark.parametrize("page", [pytest.param("export-opencl.md", marks=SYSTEM_OPENCL)])
def test_export_for_a_device(page, capsys):
    follow(blocks(f"docs/{page}"), capsys)


@needs("cc")
def test_the_command(capsys):
    follow(blocks("docs/command.md") + blocks("docs/explain.md", "console"), capsys)
    assert Path("resnet18.html").exists() and Path("twice.html").exists()


@needs("cc")
def test_models(capsys):
    follow(blocks("docs/models.md", "python", "sh"), capsys)["model"].export_library("model.a")
    [(_, declaration)] = blocks("docs/models.md", "c")
    assert declaration in Path("model.h").read_text(encoding="utf-8")


@needs("cc")
def test_gguf(capsys, monkeypatch):
    monkeypatch.setattr(synthetic, "VOCABULARY", 5000)
    stand_in = synthetic.Synthetic(settings={"block_count": 1, "context_length": 512})
    stand_in.write(Path("SmolLM2-135M-Instruct-Q4_K_M.gguf"))
    assert follow(blocks("docs/gguf.md"), capsys)["model"].position == 15


@needs("cc")
def test_the_calling_convention_is_c():
    [(_, declaration)] = blocks("docs/internals.md", "c")
    execute("cc", "-fsyntax-only", "-include", "stdint.h", "-xc", "-", data=declaration.encode())


def test_tuning_on_a_cluster(monkeypatch):
    from dask import distributed

    local = partial(distributed.Client, processes=False, dashboard_address=None, n_workers=1)
    monkeypatch.setattr(distributed, "Client", lambda address: local())
    [(_, code)] = blocks("docs/tuning.md", "py")
    namespace = {"tecc": tecc, "C": tecc.placeholder((64,)) + 1}
    exec(code.replace("workers=16", "workers=1").replace("seconds=30", "seconds=2"), namespace)
    assert namespace["s"].tuning.args[-1] is namespace["C"]
