"""The GGUF front end. It needs the `gguf` package, which is imported on first use."""

from __future__ import annotations

import os
from importlib.util import find_spec

from tecc.errors import UnsupportedError
from tecc.frontends.gguf.model import LanguageModel

__all__ = ["LanguageModel", "load"]


def load(
    path: str | os.PathLike[str],
    target: str = "llvm",
    *,
    context: int | None = None,
    name: str = "model",
) -> LanguageModel:
    """Compile the Llama in a GGUF file, or find its code in the disk cache, and read its weights.

    `context` is the most tokens that it can hold. `name` starts the name of each function in C.
    """
    if find_spec("gguf") is None:
        problem = "reading a GGUF file needs the package 'gguf', which is not installed"
        raise UnsupportedError(problem, "pip install 'tecc[gguf]'")
    from tecc.frontends.gguf.files import read_checkpoint

    return LanguageModel(read_checkpoint(path), target, context, name)
