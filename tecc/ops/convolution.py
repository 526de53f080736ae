"""PyTorch's convolutions. The input is (N, C, ...), and the batch may be left out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecc.ir.dtypes import DType
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, converted
from tecc.lang.whole.contraction import axes_over, reduced
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import named, require, stage
from tecc.lang.whole.promotion import number_type, type_of, working_type
from tecc.lang.whole.sizes import Index, Shape, Size, integer, same, scaled, shape_of, size
from tecc.ops.normalization import require_channels
from tecc.ops.windows import Window, as_batch, integers, margins, padded, slide, under


class _Channels:
    """The output's channels. With groups they are two axes, so that no subscript divides."""

    def __init__(self, groups: int, inputs: Size, outputs: Size) -> None:
        """`inputs` and `outputs` count the channels of one group."""
        self.groups, self.inputs, self.outputs = groups, inputs, outputs
        self.count = size(groups * outputs)
        self.shape = (groups, outputs) if groups > 1 and not same(outputs, 1) else (self.count,)

    def split(self, index: Index) -> tuple[Any, Any, Index]:
        """Return the group, the channel within it and the rest of an index."""
        if len(self.shape) == 2:
            return index[0], index[1], index[2:]
        return (0, index[0], index[1:]) if self.groups == 1 else (index[0], 0, index[1:])

    def input(self, group: Any, channel: Any) -> Any:
        return _within(group, self.inputs, channel)

    def output(self, group: Any, channel: Any) -> Any:
        return _within(group, self.outputs, channel)

    def finish(self, total: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
        """Add the bias, round to the result's type, and make the channels one axis."""
        require_channels(self.count, bias=bias)

        def biased(n: Any, *index: Any) -> Any:
            offset = as_tensor(bias)(self.output(*self.split(index)[:2]))
            return (total(n, *index) + offset.cast(type_of(total))).cast(dtype)

        name, (batch, *rest) = f"{total.name}.bias", shape_of(total)
        result = converted(total, dtype) if bias is None else stage(total.shape, biased, name)
        return reshaped(result, (batch, self.count, *rest[len(self.shape) :]))


def _within(group: Any, width: Size, channel: Any) -> Any:
    return channel if isinstance(group, int) else scaled(group, width) + channel


def _checked(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: Any
) -> tuple[int, Size, DType]:
    """Return the groups, the rows of the weight that each has, and the result's type."""
    count, w = integer(groups, "groups", 1), as_tensor(weight)
    problem = f"the weight has shape {w.shape}"
    require(w.ndim == x.ndim, problem, f"give it {x.ndim} dimensions")
    rows = shape_of(w)[0]
    remedy = f"make its first size a multiple of groups={count}"
    require(convert(rows % count).equal(0), problem, remedy)
    return count, size(rows // count), number_type(x, w, *[bias] * (bias is not None))


def _require_inputs(x: Tensor, weight: Tensor, count: Size, layout: str) -> None:
    problem = f"the input has {x.shape[1]} channels, but the weight {weight.shape} is for {count}"
    agreed([shape_of(x)[1], size(count)], problem, f"give the weight the shape ({layout}, ...)")


def _convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """Correlate with a weight of shape (outputs, inputs / groups, *window).

        The padding of a dimension may be a pair `(before, after)`.
        """

        def layer(x: Tensor) -> Tensor:
            count, outputs, dtype = _checked(x, weight, bias, groups)
            _, inputs, *kernel = shape_of(weight)
            _require_inputs(x, weight, inputs * count, "outputs, inputs / groups")
            channels = _Channels(count, inputs, outputs)
            windows = slide(shape_of(x)[2:], tuple(kernel), stride, padding, dilation)
            total = _correlate(name, padded(x, windows, 0), weight, channels, windows, dtype)
            return channels.finish(total, bias, dtype)

        return as_batch(input, rank, layer)

    return named(name, convolve)


def _correlate(
    name: str, x: Tensor, weight: Tensor, channels: _Channels, windows: list[Window], dtype: DType
) -> Tensor:
    working, axes = working_type(dtype), axes_over(shape_of(weight)[1:])

    def total(n: Any, *index: Any) -> Any:
        group, channel, position = channels.split(index)
        data = x(n, channels.input(group, axes[0]), *under(windows, position, axes[1:]))
        tap = weight(channels.output(group, channel), *axes)
        return reduced(reducers.sum, data.cast(working) * tap.cast(working), axes)

    return stage((x.shape[0], *channels.shape, *(w.positions for w in windows)), total, name)


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor:
        """The adjoint of a convolution, with a weight of shape (inputs, outputs / groups, *window).

        The padding of a dimension may be a pair `(before, after)`, and may be negative.
        """

        def layer(x: Tensor) -> Tensor:
            count, inputs, dtype = _checked(x, weight, bias, groups)
            _require_inputs(x, weight, inputs * count, "inputs, outputs / groups")
            channels = _Channels(count, inputs, shape_of(weight)[1])
            windows = _adjoint_windows(
                shape_of(x)[2:], shape_of(weight)[2:], stride, padding, output_padding, dilation
            )
            patches = _patches(f"{name}.patches", x, weight, channels, working_type(dtype))
            return channels.finish(_overlaid(name, patches, windows), bias, dtype)

        return as_batch(input, rank, layer)

    return named(name, convolve)


def _adjoint_windows(
    lengths: Shape, kernel: Shape, stride: Any, padding: Any, output_padding: Any, dilation: Any
) -> list[Window]:
    """The windows of the convolution that would turn the result into the input's shape."""
    rank, windows = len(lengths), []
    steps = integers(stride, rank, "stride"), integers(dilation, rank, "dilation")
    ends = margins(padding, rank, least=None), integers(output_padding, rank, "output_padding", 0)
    for positions, taps, step, gap, pair, extra in zip(lengths, kernel, *steps, *ends, strict=True):
        length = size((positions - 1) * step + (taps - 1) * gap + 1 + extra - sum(pair))
        require(convert(length) > 0, f"the result would have the size {length}", "use less padding")
        windows.append(Window(length, taps, step, gap, pair[0], pair[1], positions))
    return windows


def _patches(name: str, x: Tensor, weight: Tensor, channels: _Channels, working: DType) -> Tensor:
    """What each input position adds under each tap: a matrix product, with no inserted zeros."""
    (k,), rank = axes_over([channels.inputs]), x.ndim - 2

    def total(n: Any, *index: Any) -> Any:
        group, channel, rest = channels.split(index)
        source = channels.input(group, k)
        data, tap = x(n, source, *rest[rank:]), weight(source, channel, *rest[:rank])
        return reduced(reducers.sum, data.cast(working) * tap.cast(working), [k])

    return stage((x.shape[0], *channels.shape, *weight.shape[2:], *x.shape[2:]), total, name)


def _overlaid(name: str, patches: Tensor, windows: list[Window]) -> Tensor:
    """Add up, at each place of the result, the patches that cover it."""
    lead = patches.ndim - 2 * len(windows)
    # Without dilation, only every stride-th tap can land on one place.
    skips = [w.stride if w.dilation == 1 else 1 for w in windows]
    axes = axes_over([size((w.taps + s - 1) // s) for w, s in zip(windows, skips, strict=True)])

    def total(*index: Any) -> Any:
        taps, positions, lands = [], [], []
        for w, skip, i, k in zip(windows, skips, index[lead:], axes, strict=True):
            tap = (i + w.before) % skip + k * skip
            start = i + w.before - tap * w.dilation
            position = start // w.stride if skip == 1 else (i + w.before) // skip - k
            lands += [tap < w.taps, position >= 0, position < w.positions]
            lands += [(start % w.stride).equal(0)] * (skip != w.stride)
            taps.append(tap)
            positions.append(position)
        patch = patches(*index[:lead], *taps, *positions)
        return reduced(reducers.sum, scalar.if_then_else(scalar.all(*lands), patch, 0), axes)

    return stage((*patches.shape[:lead], *(w.length for w in windows)), total, name)


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
