"""Calls a compiled function on bare addresses, for arrays whose shapes are known beforehand.

A whole network takes hundreds of arrays, and describing each anew would cost more than its kernels.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from tecc.errors import ArgumentError
from tecc.runtime.cpu import CpuFunction
from tecc.runtime.dlpack import Descriptor, DLTensor, as_struct
from tecc.runtime.signature import MAX_DETAILS


class BareCall:
    """Several threads may use one at once."""

    def __init__(self, function: CpuFunction, arrays: Sequence[Descriptor]) -> None:
        self._function = function
        self._structs = [as_struct(array) for array in arrays]
        """They own the shapes and the strides that the table points to."""
        words = np.frombuffer(b"".join(map(bytes, self._structs)), np.int64)
        self._table = words.reshape(len(arrays), -1)
        self._offsets = np.arange(len(arrays), dtype=np.int64) * ctypes.sizeof(DLTensor)
        self._filled = [place for place, array in enumerate(arrays) if 0 not in array.shape]

    def __call__(self, addresses: Sequence[int]) -> None:
        if not all(map(addresses.__getitem__, self._filled)):
            raise ArgumentError("an array has no memory", "pass one that holds its elements")
        table, details = self._table.copy(), (ctypes.c_int64 * MAX_DETAILS)()
        table[:, 0] = addresses
        cells = self._offsets + ctypes.addressof(ctypes.c_char.from_buffer(table.data))
        if code := self._function.native(cells.tobytes(), details):
            signature = self._function.signature
            plain = tuple(failure._replace(culprit=None) for failure in signature.failures)
            raise signature._replace(failures=plain).error(code, list(details), ())
