"""`tecc.jit`, with the adapters for other libraries' tensors. Each loads when it is needed."""

from __future__ import annotations

import importlib

from tecc.model.frameworks import LOADERS, TRACERS
from tecc.model.jit import ENTRIES, jit

__all__ = ["jit"]

LOADERS["torch"] = lambda: importlib.import_module("tecc.frontends.torch.tensors").PYTORCH
TRACERS.add("torch._dynamo")

# Dynamo may get here before the adapter is loaded. At this mark it ends its graph, and just calls.
for _entry in ENTRIES:
    _entry.__dict__["_torchdynamo_disable"] = True
