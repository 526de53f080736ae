"""A file that tecc cannot run rightly is refused before anything is compiled."""

import numpy as np
import pytest

import tecc
from tecc.frontends.gguf import load
from tecc.frontends.gguf.files import read_checkpoint
from tests.frontends.gguf_models.synthetic import Synthetic
from tests.support import refused


@pytest.mark.parametrize(
    ("settings", "error", "phrase"),
    [
        ({"rope.scaling.type": "yarn"}, tecc.UnsupportedError, "'yarn' RoPE scaling"),
        ({"rope.scale_linear": 4.0}, tecc.UnsupportedError, "'linear' RoPE scaling"),
        ({"rope.scaling.factor": 2.0}, tecc.UnsupportedError, "'linear' RoPE scaling"),
        ({"expert_count": 8}, tecc.UnsupportedError, "mixture of experts"),
        ({"attention.head_count_kv": [2, 1]}, tecc.UnsupportedError, "has a list for"),
        ({"attention.head_count_kv": 3}, tecc.FileError, "heads whose sizes do not fit"),
        ({"rope.dimension_count": 18}, tecc.FileError, "heads whose sizes do not fit"),
        ({"attention.head_count": 0}, tecc.FileError, "has 0 for 'llama.attention.head_count'"),
        ({"rope.freq_base": "high"}, tecc.FileError, "has 'high' for"),
        ({"block_count": 4_000_000_000}, tecc.FileError, "lacks the tensor 'blk.2.attn_norm"),
        ({"block_count": 1}, tecc.UnsupportedError, "has the tensor 'blk.1."),
        ({"feed_forward_length": 64}, tecc.FileError, "has the shape (96, 64), not (64, 64)"),
    ],
)
def test_settings(tmp_path, settings, error, phrase):
    synthetic = Synthetic()
    synthetic.settings |= settings
    with refused(error, phrase):
        load(synthetic.write(tmp_path / "m.gguf"))


def test_architectures_types_and_tensors(tmp_path):
    path, synthetic = tmp_path / "m.gguf", Synthetic()
    with refused(tecc.UnsupportedError, "has the architecture 'qwen2'"):
        load(synthetic.write(path, "qwen2"))
    with refused(tecc.ArgumentError, "the context cannot be 0"):
        load(synthetic.write(path), context=0)
    synthetic.tensors["blk.0.attn_q.bias"] = "F32", np.zeros(256, np.uint8)
    with refused(tecc.UnsupportedError, "has the tensor 'blk.0.attn_q.bias'"):
        load(synthetic.write(path))
    synthetic.tensors["blk.1.ffn_up.weight"] = "Q4_1", np.zeros((96, 40), np.uint8)
    with refused(tecc.UnsupportedError, "stores 'blk.1.ffn_up.weight' as Q4_1", "Q6_K"):
        load(synthetic.write(path))
    del synthetic.settings["embedding_length"], synthetic.tensors["blk.1.ffn_up.weight"]
    with refused(tecc.FileError, "lacks the setting 'llama.embedding_length'"):
        load(synthetic.write(path))


@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
def test_a_file_cut_anywhere(tmp_path, kind):
    content = Synthetic({"": kind}).write(tmp_path / "m.gguf").read_bytes()
    for size in [*range(30), *range(30, 3500, 97), len(content) // 2, len(content) - 1]:
        (tmp_path / "cut.gguf").write_bytes(content[:size])
        with refused(tecc.FileError, "cut.gguf' is truncated"):
            load(tmp_path / "cut.gguf")


@pytest.mark.filterwarnings("error")
def test_a_damaged_header_is_refused_or_still_describes_a_model(tmp_path):
    content = Synthetic(settings={"block_count": 1}).write(tmp_path / "m.gguf").read_bytes()
    refusals = 0
    for place in range(4, 2400, 7):
        (tmp_path / "bad.gguf").write_bytes(content[:place] + b"\xff" + content[place + 1 :])
        try:
            assert read_checkpoint(tmp_path / "bad.gguf").config.width == 64
        except (tecc.FileError, tecc.UnsupportedError):
            refusals += 1
    assert refusals > 100


def test_what_is_not_gguf(tmp_path):
    (tmp_path / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    with refused(tecc.FileError, "is not a GGUF file"):
        load(tmp_path / "pointer.gguf")
    for path in (tmp_path / "absent.gguf", tmp_path):
        with refused(tecc.FileError, "cannot read"):
            load(path)
    with refused(tecc.ArgumentError, "is not a path"):
        load(None)
