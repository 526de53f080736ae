"""Runs programs that were written for classic TVM. `names.py` maps its names onto tecc."""

from __future__ import annotations

import sys
from types import ModuleType

from tecc.compat import targets
from tecc.compat.importing import Finder, is_classic
from tecc.errors import ArgumentError

__all__ = ["install", "uninstall"]

_FINDER = Finder()
_hidden: dict[str, ModuleType] = {}


def install(cuda: str | None = None) -> None:
    """Make `import tvm` and `import topi` give tecc, also where a real TVM is installed.

    With `cuda="opencl"`, what asks for CUDA runs on OpenCL.
    """
    if cuda not in (None, "opencl"):
        raise ArgumentError(f"CUDA programs cannot run on {cuda!r}", 'pass cuda="opencl"')
    targets.STAND_INS["cuda"] = cuda
    if _FINDER not in sys.meta_path:
        _hidden.update(_take_modules())
        sys.meta_path.insert(0, _FINDER)


def uninstall() -> None:
    """Undo `install`."""
    targets.STAND_INS["cuda"] = None
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
        _take_modules()
        sys.modules.update(_hidden)
        _hidden.clear()


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_classic(name)}
