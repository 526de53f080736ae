"""`tecc.jit`, with the adapters for other libraries' tensors. Each loads when a call has one."""

from __future__ import annotations

import importlib

from tecc.model.frameworks import LOADERS
from tecc.model.jit import jit

__all__ = ["jit"]

LOADERS["torch"] = lambda: importlib.import_module("tecc.frontends.torch.tensors").PYTORCH
