"""Cuts images into patches: overlapping ones for a convolution, and tiles for attention."""

from __future__ import annotations

from typing import Any

from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor
from tecc.lang.whole.layout import ravel, reshaped
from tecc.lang.whole.operation import in_bounds, operation, require, stage
from tecc.lang.whole.sizes import Size, product, shape_of, size, sizes
from tecc.ops.padding import pad_with
from tecc.ops.windows import integers, padded, per_dimension, slide, under


@operation
def im2col(
    input: Tensor, kernel_size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Tensor:
    """List what a convolution's window covers: from (N, C, ...) to (N, *positions, C * taps)."""
    x = as_tensor(input)
    require(x.ndim > 2, f"the input has shape {x.shape}", "use the shape (N, C, ...)")
    (batch, channels, *lengths), rank = shape_of(x), x.ndim - 2
    kernel = sizes(per_dimension(kernel_size, rank, "kernel_size"))
    windows = slide(tuple(lengths), kernel, stride, padding, dilation)
    source, places = padded(x, windows, 0), (batch, *(w.positions for w in windows))

    def covered(n: Any, *index: Any) -> Any:
        return source(n, index[rank], *under(windows, index[:rank], index[rank + 1 :]))

    patches = stage((*places, channels, *kernel), covered, "im2col")
    return reshaped(patches, (*places, product([channels, *kernel])))


def _count(length: Size, window: int) -> Size:
    return size((length + window - 1) // window)


@operation
def window_partition(input: Tensor, window_size: Any) -> Tensor:
    """Cut (N, H, W, C) into (N * windows, height, width, C), row by row. Zeros fill the edges."""
    x, (tall, wide) = as_tensor(input), integers(window_size, 2, "window_size")
    require(x.ndim == 4, f"the input has shape {x.shape}", "use the shape (N, H, W, C)")
    batch, height, width, channels = shape_of(x)
    grid = batch, _count(height, tall), _count(width, wide)
    margins = (0, size(grid[1] * tall - height)), (0, size(grid[2] * wide - width))
    source = pad_with(x, [(0, 0), *margins, (0, 0)], 0)

    def inside(n: Any, row: Any, column: Any, i: Any, j: Any, c: Any) -> Any:
        return source(n, row * tall + i, column * wide + j, c)

    windows = stage((*grid, tall, wide, channels), inside, "window_partition")
    return reshaped(windows, (product(grid), tall, wide, channels))


@operation
def window_unpartition(windows: Tensor, image_size: Any) -> Tensor:
    """Undo `window_partition`, for images of the size `(H, W)`."""
    x, (height, width) = as_tensor(windows), sizes(per_dimension(image_size, 2, "image_size"))
    remedy = "use the shape (N * windows, height, width, C)"
    require(x.ndim == 4, f"the windows have shape {x.shape}", remedy)
    count, tall, wide, channels = shape_of(x)
    tall, wide = integers((tall, wide), 2, "the size of a window")
    for n in (height, width):
        require(convert(n) > 0, f"the image size is {(height, width)}", "use sizes of 1 or more")
    rows, columns = _count(height, tall), _count(width, wide)
    each = product([rows, columns])
    problem = f"there are {count} windows, but an image of {(height, width)} has {each}"
    require((convert(count) % each).equal(0), problem, "pass the size that was partitioned")
    grid = size(count // each), rows, columns

    def joined(n: Any, i: Any, j: Any, c: Any) -> Any:
        return x(ravel([n, i // tall, j // wide], grid), i % tall, j % wide, c)

    return in_bounds(stage((grid[0], height, width, channels), joined, "window_unpartition"))
