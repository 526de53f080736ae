"""Downloads SmolLM2-135M-Instruct, and writes it as GGUF files for tests and benchmarks."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Final

import gguf
import ml_dtypes  # noqa: F401 (The checkpoint is in bfloat16, which this teaches to NumPy.)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY: Final = "HuggingFaceTB/SmolLM2-135M-Instruct"
_COUNTS: Final = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}


def _json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text(encoding="utf-8"))


def write(path: Path, kind: str) -> Path:
    """`kind` is a type that the `gguf` package can quantise to."""
    config, writer = _json("config.json"), gguf.GGUFWriter(path, "llama")
    for key, name in _COUNTS.items():
        writer.add_uint32(f"llama.{key}", config[name])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_vocabulary(writer, config)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    size, type_ = (
        config["hidden_size"] // config["num_attention_heads"],
        gguf.GGMLQuantizationType[kind],
    )
    for old, stored in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        name, values = f"{names[old.removesuffix('.weight')]}.weight", stored.astype(np.float32)
        if ".attn_q." in name or ".attn_k." in name:
            # The checkpoint pairs the two halves of a head, and GGUF pairs neighbours.
            rows = np.arange(len(values)).reshape(-1, 2, size // 2)
            values = values[rows.swapaxes(1, 2).ravel()]
        own = type_ if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(values, own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_vocabulary(writer: gguf.GGUFWriter, config: Any) -> None:
    """llama.cpp opens no file without one."""
    model = _json("tokenizer.json")["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in model["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
