"""Views, copies, and tensors that follow from their positions."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.torch.backend.converters.table import Result, converts, decline_if
from tecc.ir.dtypes import FLOAT64, INT64
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import typed
from tecc.lang.whole.sizes import Size, replaced, shifted, size
from tecc.lang.whole.slicing import from_either_end
from tecc.ops.shapes import cut


@converts("alias clone _to_copy lift_fresh_copy expand prims::convert_element_type")
def _itself(result: Result, x: Tensor, *options: Any) -> Tensor:
    """The result's type, shape and strides say all the rest."""
    return x


@converts("copy")
def _copy(result: Result, old: Tensor, new: Tensor, non_blocking: bool) -> Tensor:
    return new


@converts("view unsqueeze squeeze.dims squeeze.dim")
def _reshape(result: Result, x: Tensor, *options: Any) -> Tensor:
    return reshaped(x, result.shape)


@converts("permute")
def _permute(result: Result, x: Tensor, order: list[int]) -> Tensor:
    return ops.transpose(x, order)


def _first(start: Any, length: Size) -> Size:
    return size(reducers.max(from_either_end(convert(start), length), 0))


def _run(x: Tensor, shape: Any, dim: int, start: Size, step: Any = 1) -> Tensor:
    return stage(shape, lambda *i: x(*replaced(i, dim, shifted(i[dim] * step, start))), "slice")


@converts("slice.Tensor")
def _slice(result: Result, x: Tensor, dim: int, start: Any, stop: Any, step: Any) -> Tensor:
    first = 0 if start is None else _first(start, x.shape[dim])
    return _run(x, result.shape, dim % x.ndim, first, step)


@converts("select.int")
def _select(result: Result, x: Tensor, dim: int, index: Any) -> Tensor:
    return cut(x, dim % x.ndim, index)


@converts("split_with_sizes")
def _split(results: list[Result], x: Tensor, lengths: list[Any], dim: int) -> list[Tensor]:
    starts = (size(sum(lengths[:number])) for number in range(len(lengths)))
    return [_run(x, part.shape, dim % x.ndim, at) for part, at in zip(results, starts, strict=True)]


@converts("slice_scatter")
def _slice_scatter(
    result: Result, x: Tensor, part: Tensor, dim: int, start: Any, stop: Any, step: Any
) -> Tensor:
    d, first = dim % x.ndim, 0 if start is None else _first(start, x.shape[dim])

    def value(*index: Any) -> Any:
        at, rest = (index[d] - first) // step, (index[d] - first) % step
        is_inside = scalar.all(at >= 0, at < part.shape[d], rest.equal(0))
        new = part(*replaced(index, d, at)).cast(result.dtype)
        return scalar.if_then_else(is_inside, new, x(*index))

    return stage(result.shape, value, "slice_scatter")


@converts("cat")
def _concatenate(result: Result, parts: list[Tensor], dim: int) -> Tensor:
    """A tensor of shape (0,) may stand beside those of any rank."""
    kept = [converted(x, result.dtype) for x in parts if x.ndim == len(result.shape)]
    return ops.concatenate(kept, dim)


@converts("constant_pad_nd")
def _pad(result: Result, x: Tensor, margins: list[Any], fill: Any) -> Tensor:
    """The margins come in pairs from the last dimension on, and may be negative."""
    before = {x.ndim - 1 - d: margin for d, margin in enumerate(margins[::2])}

    def value(*index: Any) -> Any:
        at = [i - before[d] if d in before else i for d, i in enumerate(index)]
        is_inside = scalar.all(True, *((at[d] >= 0) & (at[d] < x.shape[d]) for d in before))
        return scalar.if_then_else(is_inside, x(*at), typed(fill, result.dtype))

    return stage(result.shape, value, "pad")


@converts("flip")
def _flip(result: Result, x: Tensor, dims: list[int]) -> Tensor:
    return ops.flip(x, dims) if x.ndim else x


@converts("repeat")
def _repeat(result: Result, x: Tensor, counts: list[Any]) -> Tensor:
    return ops.tile(x, counts)


@converts("full full_like")
def _full(result: Result, like: Any, value: Any, *options: Any) -> Tensor:
    return ops.full(result.shape, value, result.dtype.numpy)


@converts("scalar_tensor")
def _scalar(result: Result, value: Any, *options: Any) -> Tensor:
    return ops.full((), value, result.dtype.numpy)


@converts("arange.start_step")
def _arange(result: Result, start: Any, stop: Any, step: Any, *options: Any) -> Tensor:
    has_fractions = isinstance(start, float) or isinstance(step, float)
    decline_if(has_fractions and not result.dtype.is_float, "it counts integers in fractions")
    wide = FLOAT64 if result.dtype.is_float else INT64
    return stage(
        result.shape, lambda i: i.cast(wide) * typed(step, wide) + typed(start, wide), "arange"
    )
