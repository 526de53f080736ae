"""A matrix of weights, repacked so that neighbouring rows lie side by side.

A product then keeps one row in each lane of a vector, and never adds across lanes. The weights
stay as small as they were, but for the six-bit factors of the K types, which get a byte each.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Final, NamedTuple

from tecc.lang import reducers
from tecc.lang.tensor import Tensor
from tecc.lang.whole.operation import stage
from tecc.lang.whole.sizes import Size, shape_of, size
from tecc.ops.quantized.formats import Bytes, Codes, Floats, Kind, bits, float_at, value_of

_CODE_ROWS, _FLOAT_ROWS = 16, 32
"""The rows of a panel: enough to fill a cache line."""
_RUN: Final = 4
"""How many bytes of a row stay together. A dot instruction takes that many for each lane."""


class Panels(NamedTuple):
    kind: Kind
    rows: Size
    columns: Size
    fields: tuple[Tensor, ...]
    """The floats; or else the planes of the codes, then the halves, then the factors."""

    def element(self, row: Any, column: Any) -> Any:
        """Return one weight, as a float32."""
        kind = self.kind
        if isinstance(kind, Floats):
            return self.fields[0](row // _FLOAT_ROWS, column, row % _FLOAT_ROWS).astype("float32")
        group = column // kind.group
        return value_of(kind, self.code(row, group, column % kind.group), *self.scales(row, group))

    def code(self, row: Any, group: Any, t: Any) -> Any:
        """A plane with `span` bytes to a group has values `t` and `t + span` in one byte."""
        assert isinstance(self.kind, Codes)
        parts, low = [], 0
        for plane, width in zip(self.fields, self.kind.planes, strict=False):
            span = self.kind.group * width // 8
            byte = plane(row // _CODE_ROWS, group, t % span // _RUN, row % _CODE_ROWS, t % _RUN)
            parts.append(bits(byte, t // span * width, width, low))
            low += width
        return reduce(operator.or_, parts)

    def scales(self, row: Any, group: Any) -> tuple[list[Any], list[Any]]:
        """Return the halves and the factors of a group."""
        kind, panel, lane = self.kind, row // _CODE_ROWS, row % _CODE_ROWS
        assert isinstance(kind, Codes)
        rest, count = self.fields[len(kind.planes) :], len(kind.halves)
        halves = [x(panel, group // (kind.values // kind.group), lane) for x in rest[:count]]
        return halves, [x(panel, group, lane) for x in rest[count:]]


def repacked(blocks: Tensor, kind: Kind) -> Panels:
    """Declare the panels of a matrix of bytes, whose shape is (rows, blocks, bytes of a block)."""
    rows, count, _ = shape_of(blocks)
    height = _FLOAT_ROWS if isinstance(kind, Floats) else _CODE_ROWS

    def field(name: str, inner: tuple[Any, ...], value: Callable[..., Any]) -> Tensor:
        return stage(((rows + height - 1) // height, *inner), value, f"{blocks.name}.{name}")

    def block(panel: Any, lane: Any, number: Any) -> Bytes:
        row = reducers.min(panel * height + lane, rows - 1)  # The last row fills up its panel.
        return lambda place: blocks(row, number, place)

    def floats(name: str, start: int, dtype: str) -> Tensor:
        return field(name, (count, height), lambda p, b, i: float_at(block(p, i, b), start, dtype))

    if isinstance(kind, Floats):
        return Panels(kind, rows, count, (floats("floats", 0, kind.dtype),))
    groups = kind.values // kind.group

    def plane(low: int, width: int) -> Tensor:
        span = kind.group * width // 8

        def byte(panel: Any, group: Any, run: Any, lane: Any, place: Any) -> Any:
            source = block(panel, lane, group // groups)
            first = group % groups * kind.group + run * _RUN + place
            codes = [kind.code(source, first + step * span) for step in range(8 // width)]
            return reduce(
                operator.or_, (bits(x, low, width, n * width) for n, x in enumerate(codes))
            )

        return field("codes", (count * groups, span // _RUN, height, _RUN), byte)

    def factors(which: int) -> Tensor:
        def value(panel: Any, group: Any, lane: Any) -> Any:
            return kind.factors(block(panel, lane, group // groups), group % groups)[which]

        return field("factors", (count * groups, height), value)

    fields = [plane(sum(kind.planes[:n]), width) for n, width in enumerate(kind.planes)]
    fields += [floats("halves", start, "float16") for start in kind.halves]
    fields += [factors(which) for which in range(len(kind.halves)) if groups > 1]
    return Panels(kind, rows, size(count * kind.values), tuple(fields))
