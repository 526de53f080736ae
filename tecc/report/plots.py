"""The geometry of the roofline and of the memory plan. The template draws them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tecc.report.memory import Temporary
from tecc.report.roofs import Roofs
from tecc.report.study import Entry

WIDTH, HEIGHT = 400, 200


class Axis(NamedTuple):
    """A logarithmic one, between two powers of ten."""

    low: int
    high: int
    length: int

    def __call__(self, value: float) -> float:
        return round((math.log10(value) - self.low) / (self.high - self.low) * self.length, 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self(10.0**x), f"{10.0**x:g}") for x in range(self.low, self.high + 1)]


def _axis(values: Sequence[float], length: int) -> Axis:
    low = math.floor(math.log10(min(values)))
    return Axis(low, max(math.ceil(math.log10(max(values))), low + 1), length)


class Roofline:
    """Operations for each byte go to the right, and GFLOP/s go up."""

    def __init__(self, entries: Sequence[Entry], roofs: Roofs) -> None:
        peak, slopes = roofs.operations / 1e9, {k: x / 1e9 for k, x in roofs.bandwidths.items()}
        points = [
            (entry, x.operations / x.bytes, x.operations / x.seconds / 1e9, x.seconds)
            for entry in entries
            if (x := entry.kernel).operations and x.bytes and x.seconds
        ]
        ridges = [peak / slope for slope in slopes.values()]
        self.x = _axis([min(ridges) / 2, max(ridges) * 2, *(x[1] for x in points)], WIDTH)
        left = 10.0**self.x.low
        speeds = [peak * 1.5, left * min(slopes.values()), *(x[2] for x in points)]
        self.y = _axis(speeds, HEIGHT)
        self.top = HEIGHT - self.y(peak)
        self.slopes = [
            (name, slope, HEIGHT - self.y(left * slope), self.x(peak / slope))
            for name, slope in slopes.items()
        ]
        """Each has its name, its GB/s, its height at the left and the place of its ridge."""
        longest = max((x[3] for x in points), default=1)
        self.dots = [
            (entry, self.x(x), HEIGHT - self.y(y), round(2.5 + 5 * math.sqrt(time / longest), 1))
            for entry, x, y, time in sorted(points, key=lambda x: -x[3])
        ]


def stacked(temporaries: Sequence[Temporary]) -> Iterator[tuple[Temporary, int]]:
    """Give each its offset in the arena. The others are drawn above, in the lowest gap."""
    base = max((x.offset + x.size for x in temporaries if x.offset is not None), default=0)
    live: list[tuple[int, Temporary]] = []
    for temporary in temporaries:
        if temporary.offset is not None:
            yield temporary, temporary.offset
            continue
        live, offset = [pair for pair in live if pair[1].last >= temporary.first], base
        for start, other in sorted(live, key=lambda pair: pair[0]):
            if offset + temporary.size > start:
                offset = max(offset, start + other.size)
        live.append((offset, temporary))
        yield temporary, offset
