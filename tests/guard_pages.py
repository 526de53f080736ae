"""Arrays that touch an unreadable page, so that a stray access crashes and cannot pass unseen."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_NO_ACCESS = 0
_FILLER = 0xA5


def guarded(values, side="end"):
    """Copy `values` to an array whose `side`, "start" or "end", touches a guard page."""
    values = np.asarray(values)
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[page : page + room] = _FILLER
    for offset in (0, page + room):
        if _libc.mprotect(memory.ctypes.data + offset, page, _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = {"start": page, "end": page + room - values.nbytes}[side]
    array = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def poison(expected):
    """Return an array that differs from `expected` in every element, to pre-fill an output."""
    expected = np.asarray(expected)
    if expected.dtype == bool:
        return np.asarray(~expected)
    return np.where(expected == 99, 98, 99).astype(expected.dtype)
