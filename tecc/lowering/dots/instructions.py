"""Chooses the instructions for a dot product of bytes or of 16-bit integers.

| CPU | Takes | Adds to |
|---|---|---|
| x86 with VNNI: `vpdpbusd` | 4 unsigned and 4 signed bytes | 32 bits |
| Arm: `sdot`, `udot` | 4 bytes and 4 bytes of the same kind | 32 bits |
| x86: `vpmaddubsw` | 2 unsigned and 2 signed bytes | 16 bits, saturating |
| x86: `vpmaddwd` | 2 and 2 signed 16-bit integers | 32 bits |
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from tecc.arith.intervals import multiply
from tecc.ir.build import reinterpret
from tecc.ir.dtypes import INT8, INT16, UINT8, UINT16, DType
from tecc.ir.expr import Broadcast, Dot, Expr, Shuffle, const
from tecc.lowering.dots.products import Factor, Product
from tecc.runtime.features import platform_of
from tecc.target import Target

NARROWEST: Final = 4
"""The fewest 32-bit lanes that an instruction has."""


def groups_of(target: Target) -> tuple[int, ...]:
    """Return the numbers of products that the target can add up in a lane, the largest first."""
    if not target.is_gpu and platform_of(target.triple)[0] == "x86_64":
        return 4, 2
    return (4,) if target.has("dotprod") else ()


def has_byte_dot(target: Target) -> bool:
    return any(map(target.has, ("dotprod", "avx512vnni", "avxvnni")))


def add_dots(total: Expr, dots: Sequence[Product], group: int, target: Target) -> Expr:
    """Add to an int32 `total`. Each factor's value has `group` narrow numbers in each lane."""
    machine = _Machine(target)
    if group == 2:
        for a, b in dots:
            total = machine.dot(total, _view(a, INT16), _view(b, INT16))
    elif has_byte_dot(target):
        total = machine.add_bytes(total, dots)
    else:
        total = machine.add_bytes_in_pairs(total, dots)
    return total


def _view(factor: Factor, dtype: DType) -> Expr:
    return reinterpret(factor.value, dtype)


class _Machine(NamedTuple):
    target: Target

    def dot(self, total: Expr, a: Expr, b: Expr) -> Expr:
        """An instruction takes one register."""
        has = self.target.has
        widest = 512 if has("avx512bw") else 256 if has("avx2") else 128
        if total.dtype.lanes * total.dtype.bits <= widest:
            return Dot(total, a, b)
        low, high = (self.dot(*(_half(x, side) for x in (total, a, b))) for side in (0, 1))
        return Shuffle(low, high, tuple(range(total.dtype.lanes)))

    def add_bytes(self, total: Expr, dots: Sequence[Product]) -> Expr:
        """A byte of the wrong sign is moved by 128, and what that adds is taken off at the end."""
        is_arm = self.target.has("dotprod")
        kinds = [(INT8, INT8), (UINT8, UINT8)] if is_arm else [(UINT8, INT8), (INT8, UINT8)]
        excess = zero = const(0, total.dtype)

        def add(total: Expr, a: Expr, b: Expr) -> Expr:
            return self.dot(total, *((b, a) if b.dtype.scalar is UINT8 else (a, b)))

        for a, b in dots:
            # The rows of a tile share the moved vector, and its vectors share the excess.
            a, b = (b, a) if isinstance(a.value, Broadcast) else (a, b)
            usable = [(mine, other) for mine, other in kinds if b.fits(other)]
            mine, other = max(usable, key=lambda kind: a.fits(kind[0]))
            x, y = _view(a, mine), _view(b, other)
            if not a.fits(mine):
                shift = const(128, x.dtype)
                x, excess = x ^ shift, add(excess, shift, y)
            total = add(total, x, y)
        return total if excess is zero else total - excess

    def add_bytes_in_pairs(self, total: Expr, dots: Sequence[Product]) -> Expr:
        """Sums stay in 16 bits for as long as the bounds of their factors let them."""
        zero = const(0, INT16.with_lanes(2 * total.dtype.lanes))
        runs: list[tuple[Expr, int]] = []
        for a, b in dots:
            a, b = (a, b) if a.fits(UINT8) and b.fits(INT8) else (b, a)
            size = 2 * max(map(abs, multiply(a.bounds, b.bounds)))
            room = INT16.limits[1] - size
            if not (a.fits(UINT8) and b.fits(INT8) and room >= 0 and self.target.has("ssse3")):
                for x, y in zip(_even_and_odd(a), _even_and_odd(b), strict=True):
                    total = self.dot(total, x, y)
                continue
            run, held = runs.pop() if runs and runs[-1][1] <= room else (zero, 0)
            runs.append((self.dot(run, _view(a, UINT8), _view(b, INT8)), held + size))
        for run, _ in runs:
            total = self.dot(total, run, const(1, run.dtype))
        return total


def _even_and_odd(factor: Factor) -> tuple[Expr, Expr]:
    """Widen bytes to 16 bits where they are, which takes no shuffle."""
    if factor.fits(UINT8):
        pairs = _view(factor, UINT16)
        return reinterpret(pairs & 255, INT16), reinterpret(pairs >> 8, INT16)
    pairs = _view(factor, INT16)
    return pairs << 8 >> 8, pairs >> 8


def _half(vector: Expr, side: int) -> Expr:
    lanes = vector.dtype.lanes // 2
    return Shuffle(vector, vector, tuple(range(side * lanes, side * lanes + lanes)))
