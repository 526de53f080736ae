from weakref import WeakValueDictionary

import pytest
import torch

from tecc.frontends.torch.backend import compile as back_end
from tests.frontends.torch_backend.harness import Evaluated, floats


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    """After a few graphs for one function, PyTorch would silently stop compiling it."""
    torch.compiler.reset()
    monkeypatch.setattr(back_end, "_kernels", WeakValueDictionary())
    floats.count = 0


@pytest.fixture
def without_compiling(monkeypatch):
    monkeypatch.setattr(back_end, "Kernel", Evaluated)
