import importlib

import pytest

from tecc import compat
from tecc.runtime.callbacks import registry


@pytest.fixture
def tvm():
    compat.install()
    module = importlib.import_module("tvm")
    module.register_func, module.trace  # noqa: B018 (Each registers functions of its own.)
    before = dict(registry)
    yield module
    compat.uninstall()
    registry.clear()
    registry.update(before)


@pytest.fixture(params=["flat", "te"])
def te(request, tvm):
    """Where each spelling keeps `compute` and its like."""
    return tvm if request.param == "flat" else tvm.te
