"""`tecc.load_module`."""

from __future__ import annotations

import os

from tecc.driver.module import Module, best_variant
from tecc.errors import DeviceError
from tecc.export.files import read_image
from tecc.runtime.features import lacking
from tecc.runtime.image import CpuImage


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Module:
    """Open a `.tecc` or `.so` file that `export_library` wrote. Its code is trusted.

    The contents tell the format, so `fmt` changes nothing.
    """
    image = read_image(path)
    if isinstance(image, CpuImage) and (reason := lacking(best_variant(image).target)):
        remedy = "build it on this machine, or for a target that includes this machine"
        raise DeviceError(f"{os.fspath(path)!r} {reason}", remedy)
    return Module(image)
