"""OpenCL C's spelling of names, types and constants."""

from __future__ import annotations

import math
import re
from typing import Final

from tecc.ir.build import as_array
from tecc.ir.dtypes import FLOAT16, FLOAT32, DType, Kind
from tecc.ir.expr import Const
from tecc.ir.printer import Text, float_digits

TERNARY, UNARY, ATOM = 0, 11, 12
HALF_BITS: Final = "half_bits"
"""A ushort that may also be accessed as a `half`, which C's aliasing rules forbid otherwise."""
_INTEGERS: Final = {8: "char", 16: "short", 32: "int", 64: "long"}
_TAKEN_STEMS: Final = frozenset({"as", "cl", "CL", "do", "FP", "if", "M_"})


def safe_name(name: str) -> str:
    """Keep a name such as `A` or `ko_inner`, which no keyword, macro or built-in can have."""
    is_short = re.fullmatch(r"[A-Za-z]{1,2}[0-9]*(_.*)?", name)
    return name if is_short and name[:2] not in _TAKEN_STEMS else f"v_{name}"


class Types:
    """A 16-bit float is held as its bits. A vector of bools is one of ints that are 0 or -1."""

    def __init__(self, narrow: bool) -> None:
        self.index_bits = 32 if narrow else 64

    def bits(self, dtype: DType) -> int:
        return self.index_bits if dtype.kind is Kind.INDEX else 32 if dtype.is_bool else dtype.bits

    def name(self, dtype: DType) -> str:
        lanes = "" if dtype.lanes == 1 else str(dtype.lanes)
        if dtype.is_bool:
            return f"int{lanes}" if lanes else "bool"
        if dtype.is_float and not dtype.is_small_float:
            return ("float" if dtype.bits == 32 else "double") + lanes
        return ("" if dtype.is_signed else "u") + _INTEGERS[self.bits(dtype)] + lanes

    def stored(self, dtype: DType) -> str:
        return (
            HALF_BITS if dtype is FLOAT16 else self.name(dtype.unsigned if dtype.is_bool else dtype)
        )

    def mask_for(self, dtype: DType) -> str:
        """The type of a comparison of such vectors, which is also what `select` needs."""
        return f"{_INTEGERS[self.bits(dtype)]}{dtype.lanes}"

    def literal(self, constant: Const) -> Text:
        dtype, value = constant.dtype, constant.value
        if dtype.is_bool:
            return Text("true" if value else "false", ATOM)
        if dtype.is_small_float:
            return Text(f"(ushort){int(as_array(constant).view('uint16')):#x}", UNARY)
        if dtype.is_float and math.isfinite(value):
            text = float_digits(constant) + ("f" if dtype is FLOAT32 else "")
        elif dtype.is_float:
            text = "NAN" if value != value else "INFINITY" if value > 0 else "-INFINITY"
            text = text if dtype is FLOAT32 else f"(double){text}"
        elif (bits := self.bits(dtype)) < 32:
            text = f"({self.name(dtype)}){value}"
        elif value == -(1 << bits - 1):
            text = "INT_MIN" if bits == 32 else "LONG_MIN"
        else:
            text = f"{value}{'' if dtype.is_signed else 'U'}{'L' if bits == 64 else ''}"
        return Text(text, UNARY if text[0] in "-(" else ATOM)
