"""Loads the thread pool of `pool.ll` into this process."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any, Final

from tecc.errors import DeviceError
from tecc.runtime import llvm

PARALLEL_FOR: Final = "tecc_parallel_for_v1"
_RESET: Final = "tecc_pool_reset_v1"
_TEAM: Final = "tecc_team_v1"
MAX_THREADS: Final = 256
_PAUSES: Final = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    **dict.fromkeys(("aarch64", "arm64"), "call void @llvm.aarch64.isb(i32 15)"),
}


def source(triple: str) -> str:
    """Return the pool's LLVM IR. Only the way to wait a moment depends on the CPU."""
    pause = _PAUSES.get(triple.split("-")[0], "")
    text = Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")
    return f"{text}\ndefine internal void @tecc_pause() {{\n  {pause}\n  ret void\n}}\n"


def thread_count() -> int:
    """`TECC_NUM_THREADS`, or else the number of CPUs that this process may use."""
    setting = os.environ.get("TECC_NUM_THREADS", "").strip()
    if not setting:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return min(allowed or os.cpu_count() or 1, MAX_THREADS)
    if not (setting.isdecimal() and len(setting) < 9 and 1 <= int(setting) <= MAX_THREADS):
        remedy = f"set it to a number from 1 to {MAX_THREADS}, or unset it"
        raise DeviceError(f"TECC_NUM_THREADS is {setting!r}", remedy)
    return int(setting)


def parallel_for_address() -> int:
    with llvm.lock:
        return int(_library()[PARALLEL_FOR])


class OpenMPTeam:
    """Inside `with`, parallel loops run on the OpenMP threads of a library, if it has any.

    The setting is one for the process. Either kind of thread gives the same results, so it does no
    harm if several Python threads undo it for each other.
    """

    def __init__(self, library_path: str) -> None:
        library = ctypes.CDLL(library_path)
        found = [getattr(library, x, 0) for x in ("GOMP_parallel", "omp_get_thread_num")]
        self._functions = (ctypes.c_void_p * 2)(*(ctypes.cast(x, ctypes.c_void_p) for x in found))
        address = ctypes.addressof(self._functions) if all(self._functions) else None
        self._address = ctypes.c_void_p(address)
        with llvm.lock:
            self._setting = ctypes.c_void_p.from_address(_library()[_TEAM])
        # In a child, libgomp would wait for ever for the threads that it had in the parent.
        os.register_at_fork(after_in_child=self._disband)

    def _disband(self) -> None:
        self._address.value = None

    def cells(self) -> tuple[int, int]:
        """Native code does as `with` does by copying the word at one address to the other."""
        return ctypes.addressof(self._address), ctypes.addressof(self._setting)

    def __enter__(self) -> None:
        self._setting.value = self._address.value

    def __exit__(self, *error: object) -> None:
        self._setting.value = None


@cache
def _library() -> Any:
    threads = thread_count()
    library = llvm.load_for_host(source(llvm.host()[0]), [PARALLEL_FOR, _RESET, _TEAM], {})
    reset = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(library[_RESET])
    reset(threads)
    # A child has none of the workers, and its locks may be held by threads that it lacks too.
    os.register_at_fork(after_in_child=lambda: reset(threads))
    return library
