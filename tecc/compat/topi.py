"""topi's operators over `tecc.ops`, and its ready schedules over `auto_schedule`.

Unlike NumPy's, they promote as scalar expressions do, and reduce in the type of their input.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from string import ascii_letters
from typing import Any

import tecc
from tecc import ops
from tecc.compat import expressions
from tecc.compat.absent import missing
from tecc.compat.scheduling import ready_schedule
from tecc.compat.targets import target_or_current
from tecc.errors import ExpressionError
from tecc.lang.expression import convert
from tecc.lang.tensor import ComputeOp, Tensor


def _broadcasting(name: str, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(lhs: Any, rhs: Any) -> Any:
        tensors = [x for x in (lhs, rhs) if isinstance(x, Tensor)]
        if not tensors:
            return function(convert(lhs), convert(rhs))
        shape = ops.equal(tensors[0], tensors[-1]).shape
        sides = [_stretched(x, shape) for x in (lhs, rhs)]
        return tecc.compute(shape, lambda *i: function(*(side(*i) for side in sides)), f"T_{name}")

    return apply


def _stretched(x: Any, shape: Sequence[Any]) -> Callable[..., Any]:
    if not isinstance(x, Tensor):
        return lambda *i: convert(x)
    is_unit = [getattr(size, "value", None) == 1 for size in x.shape]
    spare = len(shape) - x.ndim
    return lambda *i: x(*(0 if unit else j for unit, j in zip(is_unit, i[spare:], strict=True)))


def _remainder(a: Any, b: Any) -> Any:
    return tecc.fmod(a, b) if (a + b).node.dtype.is_float else tecc.truncmod(a, b)


add = _broadcasting("add", operator.add)
subtract = _broadcasting("subtract", operator.sub)
multiply = _broadcasting("multiply", operator.mul)
divide = _broadcasting("divide", tecc.div)
floor_divide = _broadcasting("floor_divide", expressions.floordiv)
mod = _broadcasting("mod", _remainder)
floor_mod = _broadcasting("floor_mod", expressions.floormod)
maximum = _broadcasting("maximum", tecc.max)
minimum = _broadcasting("minimum", tecc.min)
power = _broadcasting("power", tecc.power)
left_shift = _broadcasting("left_shift", operator.lshift)
right_shift = _broadcasting("right_shift", operator.rshift)
equal = _broadcasting("equal", operator.eq)
not_equal = _broadcasting("not_equal", operator.ne)
less = _broadcasting("less", operator.lt)
less_equal = _broadcasting("less_equal", operator.le)
greater = _broadcasting("greater", operator.gt)
greater_equal = _broadcasting("greater_equal", operator.ge)


def _reduction(function: Callable[..., Tensor], dtype: str | None = None) -> Callable[..., Tensor]:
    def apply(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        axes = tuple(axis) if isinstance(axis, list) else axis
        own_type = [data.dtype] if function in (ops.sum, ops.prod) else []
        return _as_type(function(data, axes, *own_type, keepdims=keepdims), dtype)

    return apply


sum, prod = _reduction(ops.sum), _reduction(ops.prod)
max, min = _reduction(ops.max), _reduction(ops.min)
all, any = _reduction(ops.all), _reduction(ops.any)
argmax, argmin = _reduction(ops.argmax, "int32"), _reduction(ops.argmin, "int32")


def elemwise_sum(xs: Sequence[Tensor]) -> Any:
    return reduce(add, xs[1:], identity(xs[0]))


def identity(x: Tensor) -> Any:
    return tecc.compute(x.shape, lambda *i: x(*i), "identity")


def full(shape: Any, dtype: Any, fill_value: Any) -> Any:
    return tecc.compute(shape, lambda *i: convert(fill_value).astype(dtype), "T_full")


def full_like(x: Tensor, fill_value: Any) -> Any:
    return full(x.shape, x.dtype, fill_value)


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    first = axis + a.ndim + 1 if axis < 0 else axis
    return ops.expand_dims(a, tuple(range(first, first + num_newaxis)))


def reshape(a: Tensor, newshape: Any) -> Tensor:
    """A shape of fewer elements gets the first ones."""
    before, after = (get_const_tuple(shape) for shape in (a.shape, newshape))
    if {*map(type, before + after)} == {int} and 0 < math.prod(after) < math.prod(before):
        a = ops.reshape(a, -1)[: math.prod(after)]
    return ops.reshape(a, after)


def take(a: Tensor, indices: Tensor, axis: Any = None, *, mode: str = "clip") -> Tensor:
    source, axis = (ops.reshape(a, -1), 0) if axis is None else (a, axis)
    size = source.shape[axis]
    places = {"clip": maximum(minimum(indices, size - 1), 0), "wrap": floor_mod(indices, size)}
    return ops.take(source, places.get(mode, indices), axis)


def tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    is_count = isinstance(axes, int)
    summed = (range(a.ndim - axes, a.ndim), range(axes)) if is_count else axes
    left, right = list(ascii_letters[: a.ndim]), list(ascii_letters[a.ndim : a.ndim + b.ndim])
    for ours, theirs in zip(*([x] if isinstance(x, int) else x for x in summed), strict=True):
        right[theirs] = left[ours]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return ops.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Any:
    left, right = (ops.swapaxes(x, -1, -2) if t else x for x, t in ((a, transp_a), (b, transp_b)))
    return left @ right


def cblas_matmul(lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False) -> Any:
    return matmul(lhs, rhs, transa, transb)


def cast(x: Any, dtype: Any) -> Any:
    return ops.astype(x, dtype) if isinstance(x, Tensor) else expressions.cast(x, dtype)


def _as_type(x: Tensor, dtype: Any) -> Tensor:
    return ops.astype(x, dtype) if dtype and dtype != x.dtype else x


def nn_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    left, right = _as_type(tensor_a, out_dtype), _as_type(tensor_b, out_dtype)
    product = matmul(left, right, transpose_a, transpose_b)
    return product if bias is None else add(product, bias)


def dense(data: Tensor, weight: Tensor, bias: Any = None, out_dtype: Any = None) -> Any:
    return nn_matmul(data, weight, bias, out_dtype, transpose_b=True)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return ops.softmax(x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return ops.log_softmax(x, axis)


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return ops.leaky_relu(x, alpha)


def flatten(data: Tensor) -> Tensor:
    return ops.flatten(data, 1)


def pad(
    data: Tensor, pad_before: Any, pad_after: Any = None, pad_value: Any = 0.0, name: str = ""
) -> Tensor:
    margins = list(zip(pad_before, pad_after or pad_before, strict=True))
    return ops.pad(data, margins, constant_values=convert(pad_value).astype(data.dtype))


def pair(value: Any) -> tuple[int, ...]:
    return get_const_tuple(value) if isinstance(value, list | tuple) else (int(value),) * 2


def get_pad_tuple(padding: Any, kernel: Any) -> tuple[int, ...]:
    """Return the margins at the top, the left, the bottom and the right."""
    if padding in ("SAME", "VALID"):
        totals = [(int(size) - 1) * (padding == "SAME") for size in kernel]
        return *((total + 1) // 2 for total in totals), *(total // 2 for total in totals)
    margins = pair(padding)
    return margins * 2 if len(margins) == 2 else margins


def _require_nchw(layout: str, name: str) -> None:
    if layout != "NCHW":
        raise missing(f"topi.nn.{name} in the layout {layout}")


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Tensor:
    """Templates schedule its parts, so it has the classic form: a padding stage, and one sum."""
    (down, across), gaps = pair(stride), pair(dilation)
    window = [(int(size) - 1) * gap + 1 for size, gap in zip(Filter.shape[2:], gaps, strict=True)]
    top, left, bottom, right = get_pad_tuple(padding, window)
    margins = [(top, bottom), (left, right)]
    shape = ops.conv2d(Input, Filter, None, (down, across), margins, gaps).shape
    padded = pad(Input, (0, 0, top, left), (0, 0, bottom, right))
    padded, dtype = identity(Input) if padded is Input else padded, out_dtype or Input.dtype
    names = "rc", "ry", "rx"
    axes = [tecc.reduce_axis((0, n), name) for n, name in zip(Filter.shape[1:], names, strict=True)]

    def element(nn: Any, ff: Any, yy: Any, xx: Any) -> Any:
        rc, ry, rx = axes
        value = padded[nn, rc, yy * down + ry * gaps[0], xx * across + rx * gaps[1]]
        return tecc.sum(value.astype(dtype) * Filter[ff, rc, ry, rx].astype(dtype), axes)

    result: Tensor = tecc.compute(shape, element, "conv2d_nchw", "conv2d_nchw")
    return result


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any = 1,
    layout: str = "NCHW",
    out_dtype: Any = None,
    *,
    data_layout: str = "NCHW",
) -> Tensor:
    for given in (layout, data_layout):
        _require_nchw(given, "conv2d")
    return conv2d_nchw(input, filter, strides, padding, dilation, out_dtype)


def pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Any:
    _require_nchw(layout, "pool2d")
    top, left, bottom, right = get_pad_tuple(padding, kernel)
    window = data, pair(kernel), pair(stride), [(top, bottom), (left, right)]
    if pool_type == "max":
        return ops.max_pool2d(*window, pair(dilation), ceil_mode)
    if pool_type != "avg":
        raise ExpressionError(f"{pool_type!r} is not a kind of pooling", "use 'max' or 'avg'")
    return ops.avg_pool2d(*window, ceil_mode, count_include_pad, dilation=pair(dilation))


def pool(data: Tensor, kernel: Any, stride: Any, *args: Any, **kwargs: Any) -> Any:
    return pool2d(data, kernel, stride, 1, *args, **kwargs)


def get_const_int(expr: Any) -> int:
    return int(expr)


def get_const_tuple(in_tuple: Sequence[Any]) -> tuple[Any, ...]:
    """Symbolic sizes stay as they are."""
    return tuple(getattr(size, "value", size) for size in in_tuple)


def traverse_inline(s: Any, final_op: Any, callback: Callable[[Any], None]) -> None:
    """Inline the elementwise stages before an operation, and call `callback` on each operation."""
    seen = set()

    def visit(op: Any) -> None:
        if op in seen:
            return
        seen.add(op)
        if isinstance(op, ComputeOp) and not op.reduce_axis:
            if op not in s.outputs:
                s[op].compute_inline()
            for tensor in op.input_tensors:
                visit(tensor.op) if isinstance(tensor.op, ComputeOp) else None
        callback(op)

    visit(final_op)


def _schedule(target: Any, outs: Any) -> Any:
    chosen = target_or_current(target)
    return ready_schedule(outs, chosen.for_tecc() if "cpu" in chosen.keys else "opencl")


def schedule_for_cpu(outs: Any) -> Any:
    current = target_or_current(None)
    return _schedule(current if "cpu" in current.keys else "llvm", outs)


def scheduler_for_target(ending: str) -> Callable[[Any], Any]:
    """`get_injective_schedule(target)` and its like give a function that schedules."""
    if not ending.endswith("_schedule"):
        raise missing(f"topi.testing.get_{ending}")
    return lambda target: partial(_schedule, target)


def get_conv2d_nchw_implement(target: Any) -> tuple[Any, Any]:
    return conv2d_nchw, partial(_schedule, target)


schedule_for_current = partial(_schedule, None)
schedule_for_gpu = partial(_schedule, "opencl")
