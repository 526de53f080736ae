"""Finds out which of the optional peers are installed."""

from __future__ import annotations

from importlib import metadata
from typing import Final

DISTRIBUTIONS: Final = {"NumPy": "numpy", "TVM": "apache-tvm", "Halide": "halide"}


def version(peer: str) -> str | None:
    try:
        return metadata.version(DISTRIBUTIONS[peer])
    except metadata.PackageNotFoundError:
        return None


def versions() -> str:
    return ", ".join(f"{peer} {version(peer) or 'not installed'}" for peer in DISTRIBUTIONS)
