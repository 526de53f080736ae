"""The C half of an OpenCL export.

The C face is the same for every target, and comes from `face.py`. It refuses NULL pointers, fills
in NULL strides, packs the cells, and words each failure of the `Signature`. For each program it
calls

    int32_t tecc_entry_NAME(int64_t *cells, int64_t *details);

which the sources here define. That returns what a CPU entry does, or `face.EXPLAINED` (-2) once it
has written a reason of its own, of at most `face.ERROR_BYTES` (2048) with the final zero, to

    char *tecc_error_buffer_v1(void);

The face then puts "function 'NAME': " before it. Other C functions write there too, and
`tecc_last_error()` returns it.
"""

from __future__ import annotations

from typing import Final

from tecc.errors import BuildError
from tecc.runtime.image import OpenCLImage

LIBRARIES: Final = ("-ldl",)
"""What a program links with, beyond libm and pthreads."""


def c_sources(image: OpenCLImage) -> dict[str, str]:
    """Return files by name. They are put in one folder, and those that end in `.c` are compiled."""
    raise BuildError("an OpenCL module cannot be exported for C yet", "export a .tecc file")


def declarations(image: OpenCLImage) -> str:
    """Return what the header declares after the functions. Two headers may be included together."""
    return ""
