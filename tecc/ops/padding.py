"""`pad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, type_of, typed
from tecc.lang.whole.sizes import Size, as_tuple, same, shape_of, sizes

Margins = Sequence[tuple[Size, Size]]


def _folded(i: Any, period: Size, mirror: Size) -> Any:
    rest = i % reducers.max(period, 1)
    return reducers.min(rest, mirror - rest)


_SOURCES: Final[dict[str, Callable[[Any, Size], Any]]] = {
    "edge": lambda i, n: reducers.min(reducers.max(i, 0), n - 1),
    "reflect": lambda i, n: _folded(i, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda i, n: _folded(i, 2 * n, 2 * n - 1),
    "wrap": lambda i, n: i % n,
}
"""For each mode, the element that stands at position `i` of a dimension of size `n`."""


@operation
def pad(
    array: Operand, pad_width: Any, mode: str = "constant", constant_values: Operand = 0
) -> Tensor:
    """Add margins: a number, a pair `(before, after)`, or a pair for each dimension.

    The modes are "constant", "edge", "reflect", "symmetric" and "wrap".
    """
    x = as_tensor(array)
    pads = _margins(pad_width, x.ndim)
    if mode == "constant":
        return pad_with(x, pads, constant_values)
    remedy = f"use one of {['constant', *_SOURCES]}"
    require(mode in _SOURCES, f"there is no mode {mode!r}", remedy)
    is_padded = [not all(same(n, 0) for n in pair) for pair in pads]
    for length, (before, after) in zip(shape_of(x), pads, strict=True):
        has_source = scalar.any(convert(length) > 0, convert(before + after).equal(0))
        require(has_source, f"cannot extend the empty shape {x.shape}", 'use mode="constant"')

    def source(*index: Any) -> Any:
        dimensions = zip(index, shape_of(x), pads, is_padded, strict=True)
        return x(*(_SOURCES[mode](i - p[0], n) if flag else i for i, n, p, flag in dimensions))

    return stage(_padded_shape(x, pads), source, "pad")


def _margins(pad_width: Any, rank: int) -> Margins:
    entries = as_tuple(pad_width)
    is_nested = all(isinstance(entry, tuple | list) for entry in entries)
    pairs = [sizes(entry, "a margin") for entry in (entries if is_nested else [entries])]
    fits = len(pairs) in (1, rank) and all(len(pair) in (1, 2) for pair in pairs)
    problem = f"the margins {pad_width!r} do not fit {rank} dimensions"
    require(fits, problem, "give a number, a pair (before, after), or a pair for each dimension")
    for margin in (margin for pair in pairs for margin in pair):
        require(convert(margin) >= 0, f"the margin {margin} is negative", "crop with a slice")
    return [(pair[0], pair[-1]) for pair in (pairs * rank)[:rank]]


def _padded_shape(x: Tensor, pads: Margins) -> list[Size]:
    return [before + n + after for n, (before, after) in zip(shape_of(x), pads, strict=True)]


def pad_with(x: Tensor, pads: Margins, fill: Operand) -> Tensor:
    def value(*index: Any) -> Any:
        inside = []
        for i, n, (before, after) in zip(index, shape_of(x), pads, strict=True):
            inside += [i >= before] * (not same(before, 0)) + [i < before + n] * (
                not same(after, 0)
            )
        source = x(*(i if same(p[0], 0) else i - p[0] for i, p in zip(index, pads, strict=True)))
        return scalar.if_then_else(scalar.all(*inside), source, typed(fill, type_of(x)))

    return stage(_padded_shape(x, pads), value, "pad")
