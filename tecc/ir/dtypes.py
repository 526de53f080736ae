"""The types of values."""

from __future__ import annotations

import math
from enum import StrEnum
from functools import cache
from typing import Any, Final

import numpy as np

from tecc.errors import ExpressionError


class Kind(StrEnum):
    BOOL = "bool"
    INT = "int"
    UINT = "uint"
    FLOAT = "float"
    BFLOAT = "bfloat"
    HANDLE = "handle"
    INDEX = "index"
    """A size or a position, in 64 bits. Unlike data it is taken not to wrap, so algebra holds."""


class DType:
    """A scalar or vector type. Make one with `dtype_of`, so that `is` compares types."""

    def __init__(self, kind: Kind, bits: int, lanes: int) -> None:
        self.kind: Final = kind
        self.bits: Final = bits
        self.lanes: Final = lanes
        self.bytes: Final = bits // 8
        self.is_bool: Final = kind is Kind.BOOL
        self.is_float: Final = kind in (Kind.FLOAT, Kind.BFLOAT)
        self.is_signed: Final = kind in (Kind.INT, Kind.INDEX)
        self.is_integer: Final = self.is_signed or kind is Kind.UINT

    def __repr__(self) -> str:
        name = str(self.kind) if self.kind in (Kind.BOOL, Kind.INDEX) else f"{self.kind}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    def with_lanes(self, lanes: int) -> DType:
        return dtype_of(self.kind, self.bits, lanes)

    def filling(self, other: DType) -> DType:
        """This type, with as many lanes as there is room for in `other`."""
        return self.with_lanes(other.lanes * other.bits // self.bits)

    @property
    def scalar(self) -> DType:
        return self.with_lanes(1)

    @property
    def unsigned(self) -> DType:
        """The unsigned integer type of the same width."""
        return dtype_of(Kind.UINT, self.bits, self.lanes)

    @property
    def is_small_float(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest value of an integer or bool type."""
        if self.is_signed:
            return -(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1
        return 0, 1 if self.is_bool else (1 << self.bits) - 1

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self.scalar)

    @property
    def precision(self) -> int:
        """The significant bits of a float type."""
        return 8 if self.kind is Kind.BFLOAT else {16: 11, 32: 24, 64: 53}[self.bits]

    @property
    def largest(self) -> float:
        """The highest finite value of a float type."""
        exponent_bits = self.bits - self.precision
        return math.ldexp(1 - 2.0**-self.precision, 1 << exponent_bits - 1)

    def wrap(self, value: int) -> int:
        """Cut an integer back to this type, as two's complement does."""
        low, high = self.limits
        return (value - low) % (high - low + 1) + low


@cache
def dtype_of(kind: Kind, bits: int, lanes: int, /) -> DType:
    return DType(kind, bits, lanes)


BOOL: Final = dtype_of(Kind.BOOL, 8, 1)
INDEX: Final = dtype_of(Kind.INDEX, 64, 1)
HANDLE: Final = dtype_of(Kind.HANDLE, 64, 1)
INT8, INT16, INT32, INT64 = (dtype_of(Kind.INT, bits, 1) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (dtype_of(Kind.UINT, bits, 1) for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (dtype_of(Kind.FLOAT, bits, 1) for bits in (16, 32, 64))
BFLOAT16: Final = dtype_of(Kind.BFLOAT, 16, 1)

DATA_TYPES: Final = (
    *(BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
    *(FLOAT16, BFLOAT16, FLOAT32, FLOAT64),
)
_BY_NAME: Final = {str(dtype): dtype for dtype in DATA_TYPES} | {"float": FLOAT32, "int": INT32}


@cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is not BFLOAT16:
        return np.dtype("int64" if dtype is INDEX else str(dtype))
    import ml_dtypes  # It takes several times as long to import as NumPy does.

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    found = _BY_NAME.get(dtype.name)
    return found if found and found.numpy == dtype else None


def parse_dtype(spec: object) -> DType:
    """Return the type that a user means by a name, a NumPy dtype or a NumPy scalar class."""
    if isinstance(spec, str):
        found = _BY_NAME.get(spec)
    elif isinstance(spec, np.dtype | type):
        found = from_numpy(np.dtype(spec))
    else:
        found = None
    if found is None:
        names = ", ".join(map(str, DATA_TYPES))
        raise ExpressionError(f"{spec!r} is not a supported dtype", f"use one of {names}")
    _numpy_dtype(found)  # From here on NumPy knows the name too, as `x.astype(A.dtype)` needs.
    return found
