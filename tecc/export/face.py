"""The C face of a module: for each function, `int name(const DLTensor *A, DLTensor *B)`."""

from __future__ import annotations

from typing import Final

from tecc.errors import BuildError
from tecc.runtime import llvm
from tecc.runtime.image import CpuImage, Image

EXPLAINED: Final = -2
ERROR_BYTES: Final = 2048


def triple_of(image: Image) -> str:
    return image.variants[0].triple if isinstance(image, CpuImage) else llvm.host()[0]


def object_file(image: Image, embedded: bytes) -> bytes:
    raise BuildError("a module cannot be exported for C yet", "export a .tecc file")
