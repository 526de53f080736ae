"""CLBlast's matrix product, through its C interface."""

from __future__ import annotations

import ctypes
from ctypes import c_float, c_int, c_size_t, c_void_p
from ctypes.util import find_library
from functools import cache
from typing import Any, Final

_ROW_MAJOR: Final = 101
_NOT_TRANSPOSED: Final = 111


@cache
def library() -> Any:
    """Return None if CLBlast is not installed."""
    name = find_library("clblast")
    return ctypes.CDLL(name) if name else None


def gemm(queue: Any, m: int, n: int, k: int, a: Any, b: Any, c: Any) -> None:
    """Takes pyopencl's objects. They carry their driver, whichever loader CLBlast is linked to."""

    def matrix(buffer: Any, columns: int) -> tuple[Any, ...]:
        return c_void_p(buffer.int_ptr), c_size_t(0), c_size_t(columns)

    status = library().CLBlastSgemm(
        *map(c_int, (_ROW_MAJOR, _NOT_TRANSPOSED, _NOT_TRANSPOSED)),
        *map(c_size_t, (m, n, k)),
        c_float(1),
        *matrix(a, k),
        *matrix(b, n),
        c_float(0),
        *matrix(c, n),
        ctypes.byref(c_void_p(queue.int_ptr)),
        None,
    )
    if status != 0:
        raise RuntimeError(f"CLBlastSgemm failed with status {status}")
