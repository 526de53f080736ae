"""Importers, which turn the models of other frameworks into tensor expressions."""

from __future__ import annotations

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """Lets `tecc.frontends.gguf` work after a plain `import tecc`."""
    if name not in ("gguf", "onnx", "torch"):
        raise AttributeError(f"module 'tecc.frontends' has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
