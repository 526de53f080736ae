"""Whole models beside ONNX Runtime, and the examples that use them."""

import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import tecc
from tecc.cli.main import main
from tests.export.programs import WARNINGS, execute, needs
from tests.support import ROOT

EXAMPLES = ROOT / "examples" / "models"


def assert_agrees(model, path, inputs):
    """Within a thousandth of each output's range. Return ONNX Runtime's outputs."""
    outputs = model.run(inputs)
    references = onnxruntime.InferenceSession(path).run(list(outputs), inputs)
    for output, reference in zip(outputs.values(), references, strict=True):
        tolerance = 1e-3 * np.ptp(reference)
        np.testing.assert_allclose(output, reference, 0, tolerance, equal_nan=False, strict=True)
    return references


@needs("cc")
@pytest.mark.parametrize(
    "options", [["--random"], pytest.param([], marks=pytest.mark.download)], ids=["random", "timm"]
)
def test_resnet18_from_python_and_from_c(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    execute(sys.executable, EXAMPLES / "resnet18.py", "resnet18.onnx", *options)
    assert (
        main(["compile", "resnet18.onnx", "--shape", "image=1x3x224x224", "-o", "resnet18.a"]) == 0
    )
    model = tecc.compile_model("resnet18.onnx", shapes={"image": (1, 3, 224, 224)}, name="resnet18")

    blocks = np.random.default_rng(0).integers(0, 256, (8, 10, 3), "uint8")
    picture = blocks.repeat(28, 0).repeat(28, 1)
    image = (picture[:, 28:-28] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = {"image": image.transpose(2, 0, 1)[None].astype("float32")}
    [[logits]] = assert_agrees(model, "resnet18.onnx", inputs)

    source = EXAMPLES / "classify.c"
    execute("cc", *WARNINGS, "-I.", source, "resnet18.a", "-lm", "-pthread", "-o", "classify")
    content = b"P6\n# A comment.\n280 224\n255\n" + picture.tobytes()
    (tmp_path / "whole.ppm").write_bytes(content)
    shown = re.findall(r"(\d+): +([\d.]+)%", execute("./classify", "whole.ppm").decode())
    assert [int(number) for number, _ in shown] == np.argsort(-logits)[:5].tolist()
    chances = 100 * np.exp(logits) / np.exp(logits).sum()
    assert float(shown[0][1]) == pytest.approx(chances.max(), abs=0.05)
    (tmp_path / "cut.ppm").write_bytes(content[:-1])
    assert b"not a whole" in subprocess.run(["./classify", "cut.ppm"], capture_output=True).stderr


@pytest.mark.download
def test_minilm_with_open_sizes_and_its_example():
    from huggingface_hub import hf_hub_download

    from examples.models import similarity

    path = hf_hub_download(similarity.REPOSITORY, "onnx/model.onnx")
    model = tecc.compile_model(path)
    for sentences in similarity.SENTENCES, [""], ["Many words. " * 42]:
        inputs = similarity.tokens(sentences)
        assert_agrees(model, path, inputs)
    with pytest.raises(tecc.BoundsError, match="a value of 'input_ids' is out of range"):
        model.run(inputs | {"input_ids": inputs["input_ids"] + 30522})

    lines = execute(sys.executable, EXAMPLES / "similarity.py", PYTHONPATH=str(ROOT)).splitlines()
    assert b"Refunds" in lines[1]


@pytest.mark.download
def test_minilm_with_fixed_sizes():
    from huggingface_hub import hf_hub_download

    from examples.models import similarity

    path = hf_hub_download(similarity.REPOSITORY, "onnx/model.onnx")
    inputs = similarity.tokens(similarity.SENTENCES)
    model = tecc.compile_model(path, shapes={name: x.shape for name, x in inputs.items()})
    assert_agrees(model, path, inputs)
