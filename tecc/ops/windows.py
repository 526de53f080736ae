"""The geometry that convolution and pooling share: a window that slides over a padded input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import require
from tecc.lang.whole.sizes import (
    Index,
    Shape,
    Size,
    as_tuple,
    integer,
    same,
    scaled,
    shape_of,
    size,
)
from tecc.ops.padding import pad_with


class Window(NamedTuple):
    """How the window slides along one dimension of `length` elements."""

    length: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    positions: Size
    """How many places it takes, which is the size of the result."""

    def at(self, position: Any, tap: Any) -> Any:
        """Return the index that a tap reads in the padded input."""
        return scaled(position, self.stride) + scaled(tap, self.dilation)


def per_dimension(value: Any, rank: int, what: str) -> tuple[Any, ...]:
    values = as_tuple(value)
    remedy = f"give one value, or one for each of the {rank} spatial dimensions"
    require(len(values) in (1, rank), f"{what} is {value!r}", remedy)
    return values * (rank // len(values))


def integers(value: Any, rank: int, what: str, least: int = 1) -> list[int]:
    return [integer(one, what, least) for one in per_dimension(value, rank, what)]


def margins(padding: Any, rank: int, least: int | None = 0) -> list[tuple[int, int]]:
    """Return the padding before and after each dimension."""
    pairs = [as_tuple(one) for one in per_dimension(padding, rank, "padding")]
    remedy = "give each dimension a number, or a pair (before, after)"
    require(all(len(pair) in (1, 2) for pair in pairs), f"padding is {padding!r}", remedy)
    return [(integer(x[0], "padding", least), integer(x[-1], "padding", least)) for x in pairs]


def slide(
    lengths: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> list[Window]:
    """Check the usual arguments, and return a window for each spatial dimension."""
    rank, windows = len(lengths), []
    if isinstance(padding, str):
        remedy = 'use numbers, "same" or "valid"'
        require(padding in ("same", "valid"), f"there is no padding {padding!r}", remedy)
    pads = margins(0 if isinstance(padding, str) else padding, rank)
    steps = integers(stride, rank, "stride"), integers(dilation, rank, "dilation")
    for length, taps, step, gap, (before, after) in zip(lengths, kernel, *steps, pads, strict=True):
        require(convert(taps) > 0, f"the window {kernel} is empty", "give it sizes of 1 or more")
        reach = (taps - 1) * gap + 1
        if padding == "same":
            total = size(reducers.max(reach - 1 - (length - 1) % step, 0))
            before, after = size(total // 2), size(total - total // 2)
            positions = (length + step - 1) // step
        else:
            positions = (length + before + after - reach + ceil_mode * (step - 1)) // step + 1
            if ceil_mode:
                # The last window must not start in the padding after the input.
                positions = reducers.min(positions, (length + before + step - 1) // step)
            problem = f"the window {kernel} does not fit in the padded input of size {lengths}"
            require(convert(positions) > 0, problem, "use a smaller window, or more padding")
        windows.append(Window(length, taps, step, gap, before, after, size(positions)))
    return windows


def padded(x: Tensor, windows: Sequence[Window], fill: Any) -> Tensor:
    """Add the margins. In ceil mode the last window may need more than was asked for."""
    pads = [(0, 0)] * (x.ndim - len(windows))
    for w in windows:
        beyond = w.at(w.positions - 1, w.taps - 1) + 1 - w.before - w.length
        is_covered = same(size(reducers.max(beyond, w.after)), w.after)
        pads.append((w.before, w.after if is_covered else size(w.after + w.stride - 1)))
    return x if all(same(n, 0) for pair in pads for n in pair) else pad_with(x, pads, fill)


def under(windows: Sequence[Window], position: Index, taps: Index) -> list[Any]:
    return [w.at(p, tap) for w, p, tap in zip(windows, position, taps, strict=True)]


def spatial(input: Tensor, rank: int) -> Tensor:
    x = as_tensor(input)
    problem = f"the input has shape {x.shape}"
    remedy = f"give it a batch (or none), channels, and {rank} spatial dimensions"
    require(x.ndim in (rank + 1, rank + 2), problem, remedy)
    return x


def as_batch(input: Tensor, rank: int, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a layer that needs a batch to an input that may have none."""
    x = spatial(input, rank)
    if x.ndim == rank + 2:
        return layer(x)
    result = layer(reshaped(x, (1, *shape_of(x))))
    return reshaped(result, shape_of(result)[1:])
