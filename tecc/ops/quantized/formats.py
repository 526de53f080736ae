"""ggml's weight types, as expressions over the bytes of one block.

A quantised value is `scale * (code - zero) - minimum`. A group of values shares its scale and
its minimum. Each of those is a float16 of the block, times a small integer in the K types.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from tecc.errors import ExpressionError
from tecc.lang import functions as scalar
from tecc.lang.expression import convert

Bytes = Callable[[Any], Any]
"""Gives the byte at a position in a block."""


class Floats(NamedTuple):
    """A type whose blocks hold one float each."""

    dtype: str
    bytes: int
    values: int = 1


class Codes(NamedTuple):
    values: int
    bytes: int
    code: Callable[[Bytes, Any], Any]
    """Gives the code of a value, as a uint8."""
    planes: tuple[int, ...]
    """The bits of a code, cut into parts that each divide a byte. The lowest come first."""
    zero: int
    halves: tuple[int, ...]
    """Where the float16 of the scale is, and that of the minimum if there is one."""
    factors: Callable[[Bytes, Any], tuple[Any, ...]] = lambda byte, group: ()
    """Gives a group's integer for each of `halves`."""
    group: int = 32


def bits(byte: Any, first: Any, count: int, to: int = 0) -> Any:
    """Move `count` bits of a byte from `first` to `to`, and clear the others. It stays a byte."""
    first, mask, shift = (convert(x).astype("uint8") for x in (first, (1 << count) - 1, to))
    return (byte >> first & mask) << shift


def float_at(byte: Bytes, start: Any, dtype: str = "float16") -> Any:
    width = 32 if dtype == "float32" else 16
    parts = [byte(start + i).astype("int32") << 8 * i for i in range(width // 8)]
    return scalar.reinterpret(dtype, sum(parts[1:], parts[0]).astype(f"int{width}"))


def multipliers(halves: Sequence[Any], factors: Sequence[Any]) -> list[Any]:
    """Return the scale, and the minimum if there is one. float32 holds both exactly."""
    wide = [half.astype("float32") for half in halves]
    return [x * y.astype("float32") for x, y in zip(wide, factors, strict=False)] or wide


def value_of(kind: Codes, code: Any, halves: Sequence[Any], factors: Sequence[Any]) -> Any:
    scale, *minimum = multipliers(halves, factors)
    scaled = scale * (code.astype("int32") - kind.zero).astype("float32")
    return scaled - minimum[0] if minimum else scaled


def _nibble(byte: Bytes, start: int, t: Any, run: int) -> Any:
    """Each `run` bytes hold that many values in their low halves, and then as many in the high."""
    return bits(byte(start + t // (2 * run) * run + t % run), t // run % 2 * 4, 4)


def _q8_0(byte: Bytes, t: Any) -> Any:
    return (byte(2 + t) ^ 128).astype("uint8")


def _q4_0(byte: Bytes, t: Any) -> Any:
    return _nibble(byte, 2, t, 16)


def _q5_0(byte: Bytes, t: Any) -> Any:
    return _nibble(byte, 6, t, 16) | bits(byte(2 + t // 8), t % 8, 1, 4)


def _q4_k(byte: Bytes, t: Any) -> Any:
    return _nibble(byte, 16, t, 32)


def _q5_k(byte: Bytes, t: Any) -> Any:
    return _nibble(byte, 48, t, 32) | bits(byte(16 + t % 32), t // 32, 1, 4)


def _q6_k(byte: Bytes, t: Any) -> Any:
    high = bits(byte(128 + t // 128 * 32 + t % 32), t // 32 % 4 * 2, 2, 4)
    return _nibble(byte, 0, t, 64) | high


def _six_bit_factors(byte: Bytes, group: Any) -> tuple[Any, ...]:
    """Four groups have a byte for each factor. The rest share one, and those bytes' top bits."""

    def factor(which: int) -> Any:
        own, shared = byte(4 + 4 * which + group % 4), byte(12 + group % 4)
        later = bits(shared, 4 * which, 4) | bits(own, 6, 2, 4)
        return scalar.if_then_else(group < 4, bits(own, 0, 6), later)

    return factor(0), factor(1)


def _signed_factor(byte: Bytes, group: Any) -> tuple[Any, ...]:
    return (scalar.reinterpret("int8", byte(192 + group)),)


Kind = Floats | Codes
KINDS: Final[dict[str, Kind]] = {
    "F32": Floats("float32", 4),
    "F16": Floats("float16", 2),
    "BF16": Floats("bfloat16", 2),
    "Q8_0": Codes(32, 34, _q8_0, (8,), 128, (0,)),
    "Q4_0": Codes(32, 18, _q4_0, (4,), 8, (0,)),
    "Q5_0": Codes(32, 22, _q5_0, (4, 1), 16, (0,)),
    "Q4_K": Codes(256, 144, _q4_k, (4,), 0, (0, 2), _six_bit_factors),
    "Q5_K": Codes(256, 176, _q5_k, (4, 1), 0, (0, 2), _six_bit_factors),
    "Q6_K": Codes(256, 210, _q6_k, (4, 2), 32, (208,), _signed_factor, group=16),
}


def kind_named(name: object) -> Kind:
    """Take a name in either case, or a member of the `gguf` package's enum."""
    key = str(getattr(name, "name", name))
    if key.upper() not in KINDS:
        raise ExpressionError(f"{key!r} is not a supported type", f"use one of {', '.join(KINDS)}")
    return KINDS[key.upper()]
