"""Finds out which of the optional peers are installed."""

from __future__ import annotations

from importlib import metadata
from typing import Final

from benchmarks import with_clblast

DISTRIBUTIONS: Final = {
    "NumPy": "numpy",
    "TVM": "apache-tvm",
    "Halide": "halide",
    "PyTorch": "torch",
    "ONNX Runtime": "onnxruntime",
    "ONNX": "onnx",
    "llama.cpp": "llama-cpp-python",
}


def version(peer: str) -> str | None:
    try:
        return metadata.version(DISTRIBUTIONS[peer])
    except metadata.PackageNotFoundError:
        return None


def versions() -> str:
    found = {peer: version(peer) for peer in DISTRIBUTIONS}
    found["CLBlast"] = "installed" if with_clblast.library() else None
    return ", ".join(f"{peer} {state or 'not installed'}" for peer, state in found.items())
