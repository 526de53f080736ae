"""A real model beside `transformers`, and the example that uses it."""

import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tecc
from benchmarks import smollm
from tests.export.programs import execute
from tests.frontends.gguf_models.synthetic import VOCABULARY, Synthetic
from tests.support import ROOT

EXAMPLE = sys.executable, ROOT / "examples" / "llama.py"


@pytest.fixture(scope="module")
def reference():
    """Tokens, and the logits for each. Importing `transformers` takes seconds."""
    import torch
    import transformers

    text = (ROOT / "docs" / "language.md").read_text(encoding="utf-8")
    tokens = Tokenizer.from_pretrained(smollm.REPOSITORY).encode(text).ids[:400]
    model = transformers.LlamaForCausalLM.from_pretrained(smollm.REPOSITORY, dtype=torch.float32)
    with torch.no_grad():
        return tokens, model(torch.tensor([tokens])).logits[0].numpy()


def last_hundred(model, tokens):
    return np.array([model.forward(tokens[:301]), *(model.forward([x]) for x in tokens[301:])])


def log_chances(logits):
    return logits - np.log(np.exp(logits.astype("float64")).sum(1, keepdims=True))


@pytest.mark.download
def test_float32_agrees_with_transformers(tmp_path, reference):
    tokens, expected = reference
    model = tecc.frontends.gguf.load(smollm.write(tmp_path / "f32.gguf", "F32"))
    np.testing.assert_allclose(last_hundred(model, tokens), expected[300:], 0, 1e-3)


@pytest.mark.download
def test_q8_0_stays_close_and_the_example_knows_a_capital(tmp_path, reference):
    tokens, expected = reference[0], log_chances(reference[1][300:])
    path = smollm.write(tmp_path / "q8.gguf", "Q8_0")
    chances = log_chances(last_hundred(tecc.frontends.gguf.load(path), tokens))
    assert (np.exp(expected) * (expected - chances)).sum(1).mean() < 0.02
    text = execute(*EXAMPLE, path, "The capital of France is", "--tokens=3", PYTHONPATH=str(ROOT))
    assert text.startswith(b"The capital of France is Paris")


def test_the_example_streams_until_the_context_is_full(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    synthetic = Synthetic(settings={"context_length": 6, "block_count": 1})
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    command = (
        *EXAMPLE,
        synthetic.write(tmp_path / "m.gguf"),
        "--tokenizer",
        tmp_path / "tokenizer.json",
    )
    tokens = [5, 9]
    while len(tokens) < 7:
        tokens.append(int(synthetic.logits(tokens)[-1].argmax()))
    assert execute(*command, "w5 w9").decode().split() == [f"w{token}" for token in tokens]
    refusal = subprocess.run([*command, "w1 " * 7], capture_output=True, text=True)
    assert refusal.returncode == 1 and refusal.stderr.startswith("the context is full")
