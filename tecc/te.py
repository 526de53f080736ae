"""Classic TVM's later spelling: `from tecc import te`, then `te.compute`."""

from typing import Any

from tecc.compat.importing import classic_module

_TE = classic_module("tvm.te")
__all__ = _TE.__all__


def __getattr__(name: str) -> Any:
    return getattr(_TE, name)


def __dir__() -> list[str]:
    return __all__
