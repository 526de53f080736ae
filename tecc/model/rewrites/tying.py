"""Keeps one copy of the weights that a rewrite derives again for each layer that shares them."""

from __future__ import annotations

from typing import Final
from weakref import WeakValueDictionary

import numpy as np

from tecc.ir.operators import Array
from tecc.lang.constants import constant
from tecc.lang.tensor import Tensor

_SAMPLES: Final = 64
_arrays: Final[WeakValueDictionary[object, Array]] = WeakValueDictionary()


def tied_constant(values: Array, name: str) -> Tensor:
    """Like `constant`, but on an earlier array if one holds the same bits."""
    values = np.asarray(values)
    sample = values.flat[:: values.size // _SAMPLES + 1].tobytes()
    earlier = _arrays.setdefault((values.shape, values.dtype, sample), values)
    bits = f"u{values.itemsize}"
    is_same = earlier is values or np.array_equal(earlier.view(bits), values.view(bits))
    return constant(earlier if is_same else values, name)
