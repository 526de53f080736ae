"""PyTorch's pooling. The input is (N, C, ...), and the batch may be left out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tecc.ir.dtypes import INT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.axis import reduce_axis
from tecc.lang.declare import compute
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted, each
from tecc.lang.whole.contraction import axes_over, reduced
from tecc.lang.whole.layout import ravel
from tecc.lang.whole.operation import named, require, stage
from tecc.lang.whole.promotion import quotient_type, type_of
from tecc.lang.whole.sizes import Shape, Size, same, shape_of, size, sizes
from tecc.ops.reductions import Reducer, first_extreme, widened
from tecc.ops.windows import Window, padded, per_dimension, slide, spatial, under


def _windows(x: Tensor, rank: int, kernel_size: Any, stride: Any, *rest: Any) -> list[Window]:
    kernel = sizes(per_dimension(kernel_size, rank, "kernel_size"), "kernel_size")
    return slide(shape_of(x)[-rank:], kernel, kernel if stride is None else stride, *rest)


def _pooled_shape(x: Tensor, windows: list[Window]) -> Shape:
    return (*shape_of(x)[: -len(windows)], *(w.positions for w in windows))


def _pool(name: str, reducer: Reducer, item: Any, x: Tensor, windows: list[Window]) -> Tensor:
    axes, rank = axes_over([w.taps for w in windows]), len(windows)

    def value(*index: Any) -> Any:
        return reduced(reducer, item(*index[:-rank], *under(windows, index[-rank:], axes)), axes)

    return stage(_pooled_shape(x, windows), value, name)


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The greatest element of each window, and if asked its flat position in its channel."""
        x = spatial(input, rank)
        windows, dtype = (
            _windows(x, rank, kernel_size, stride, padding, dilation, ceil_mode),
            type_of(x),
        )
        source = padded(x, windows, -math.inf if dtype.is_float else dtype.limits[0])
        values = converted(_pool(name, reducers.max, widened(source), x, windows), dtype)
        return (values, _peak_positions(name, x, windows)) if return_indices else values

    return named(name, pool)


def _peak_positions(name: str, x: Tensor, windows: list[Window]) -> Tensor:
    axes, rank = [reduce_axis((0, w.taps), f"k{i}") for i, w in enumerate(windows)], len(windows)

    def best(*index: Any) -> Any:
        at = [
            i - w.before for w, i in zip(windows, under(windows, index[-rank:], axes), strict=True)
        ]
        inside = [(i >= 0) & (i < w.length) for w, i in zip(windows, at, strict=True)]
        pair = ravel(at, shape_of(x)[-rank:]).cast(INT64), widened(x)(*index[:-rank], *at)
        return first_extreme(is_max=True)(pair, axes, where=scalar.all(*inside))

    positions = compute(_pooled_shape(x, windows), best, f"{name}.pair")[0]
    return each(f"{name}.indices", lambda position: position, positions)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Any = 1,
    ) -> Tensor:
        """The mean of each window. What `ceil_mode` adds beyond the padding never counts."""
        x = spatial(input, rank)
        windows, dtype = (
            _windows(x, rank, kernel_size, stride, padding, dilation, ceil_mode),
            quotient_type(x),
        )
        require(divisor_override != 0, "divisor_override is 0", "use None or another number")
        total = _pool(
            f"{name}.sum", reducers.sum, widened(padded(x, windows, 0), dtype), x, windows
        )

        def mean(*index: Any) -> Any:
            pairs = zip(windows, index[-rank:], strict=True)
            count = math.prod(_taps_inside(w, i, count_include_pad) for w, i in pairs)
            return (total(*index) / (divisor_override or count)).cast(dtype)

        return stage(total.shape, mean, name)

    return named(name, pool)


def _taps_inside(w: Window, position: Any, with_padding: bool) -> Any:
    low, high = (0, w.length + w.after) if with_padding else (w.before, w.length)
    high, start = high + w.before, w.at(position, 0)
    overhang = size(reducers.max(w.at(w.positions - 1, w.taps - 1) + 1 - high, 0))
    first = 0 if same(low, 0) else reducers.max(-((start - low) // w.dilation), 0)
    stop = w.taps if same(overhang, 0) else reducers.min(-((start - high) // w.dilation), w.taps)
    return stop - first


def _adaptive_pool(rank: int, is_mean: bool) -> Callable[..., Tensor]:
    name = f"adaptive_{'avg' if is_mean else 'max'}_pool{rank}d"

    def pool(input: Tensor, output_size: Any) -> Tensor:
        """Pool over windows that cover the input evenly. A size of None stays as it is."""
        x = spatial(input, rank)
        wanted = zip(
            shape_of(x)[-rank:], per_dimension(output_size, rank, "output_size"), strict=True
        )
        return cover(name, x, tuple(n if m is None else size(m) for n, m in wanted), is_mean)

    return named(name, pool)


def cover(name: str, x: Tensor, counts: Shape, is_mean: bool) -> Tensor:
    """Pool the last dimensions down, or up, to these sizes."""
    rank, dtype = len(counts), quotient_type(x) if is_mean else type_of(x)
    lengths = shape_of(x)[-rank:]
    for length in lengths:
        require(convert(length) > 0, f"the shape {x.shape} is empty", "pool one element or more")

    def spans(index: Any) -> list[tuple[Any, Any]]:
        return [_span(*one) for one in zip(index[-rank:], lengths, counts, strict=True)]

    def pooled(*index: Any) -> Any:
        axes = axes_over([width for _, width in spans(index)])
        at = [start + k for (start, _), k in zip(spans(index), axes, strict=True)]
        item = widened(x, dtype)(*index[:-rank], *at)
        return reduced(reducers.sum if is_mean else reducers.max, item, axes)

    def mean(*index: Any) -> Any:
        return (total(*index) / math.prod(width for _, width in spans(index))).cast(dtype)

    total = stage((*x.shape[:-rank], *counts), pooled, f"{name}.sum" if is_mean else name)
    return stage(total.shape, mean, name) if is_mean else converted(total, dtype)


def _span(position: Any, length: Size, count: Size) -> tuple[Any, Any]:
    """Return the start and the width of one of `count` windows over `length` elements."""
    if same(count, 1):
        return 0, length
    width = size(convert(length) // count)
    if same(size(width * count), length):
        return position * width, width
    start = position * length // count
    return start, ((position + 1) * length + count - 1) // count - start


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive_pool(rank, is_mean=False) for rank in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive_pool(rank, is_mean=True) for rank in (1, 2, 3)
)
