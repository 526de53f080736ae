"""PyTorch's normalization layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import Expression, convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, each, element, require_broadcasts
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import float_type, type_of, typed, working_type
from tecc.lang.whole.sizes import Index, integer, replaced, shape_of, size, sizes
from tecc.ops.reductions import Rows, squared_deviations, widened

Element = Callable[..., Any]


def _standardized(name: str, item: Element, rows: Rows, eps: Any) -> Element:
    mean = rows.mean(f"{name}.mean", item)
    scale = _inverse_root(name, squared_deviations(f"{name}.var", rows, item, mean), rows, eps)
    return lambda *i: (item(*i) - mean(*rows.row_of(i))) * scale(*rows.row_of(i))


def _inverse_root(name: str, squares: Tensor, rows: Rows, eps: Any) -> Tensor:
    dtype = type_of(squares)
    return each(
        f"{name}.scale", lambda s: scalar.rsqrt(s / rows.count + typed(eps, dtype)), squares
    )


def _affine(
    name: str,
    x: Tensor,
    normalized: Element,
    weight: Tensor | None,
    bias: Tensor | None,
    position: Callable[[Index], Index],
) -> Tensor:
    """Scale and shift. `position` says which element of the weight and the bias applies."""

    def value(*index: Any) -> Expression:
        y: Expression = normalized(*index)
        if weight is not None:
            y *= element(weight, position(index)).cast(y.node.dtype)
        if bias is not None:
            y += element(bias, position(index)).cast(y.node.dtype)
        return y.cast(float_type(x))

    return stage(x.shape, value, name)


def _last_dimensions(x: Tensor, normalized_shape: Any, **parameters: Tensor | None) -> Rows:
    shape = sizes(normalized_shape, "each size in normalized_shape")
    problem = f"the shape {x.shape} does not end in {shape}"
    remedy = "pass the last sizes of the input, such as x.shape[-1:]"
    require(0 < len(shape) <= x.ndim, problem, remedy)
    for pair in zip(shape_of(x)[-len(shape) :], shape, strict=True):
        agreed(pair, problem, remedy)
    for what, tensor in parameters.items():
        if tensor is not None:
            require_broadcasts(as_tensor(tensor), shape, f"the {what}")
    return Rows(shape_of(x), range(-len(shape), 0))


@operation
def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions mean 0 and variance 1, then scale and shift them."""
    x = as_tensor(input)
    rows = _last_dimensions(x, normalized_shape, weight=weight, bias=bias)
    normalized = _standardized("layer_norm", widened(x, float_type(x)), rows, eps)
    return _affine("layer_norm", x, normalized, weight, bias, lambda i: i)


@operation
def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide the last dimensions by their root mean square, then scale them.

    `eps` defaults to the machine epsilon of float32, or of float64 for that type.
    """
    x, dtype = as_tensor(input), float_type(input)
    rows, item = _last_dimensions(x, normalized_shape, weight=weight), widened(x, dtype)
    eps = 2.0 ** (1 - working_type(dtype).precision) if eps is None else eps
    squares = rows.reduce("rms_norm.sum", reducers.sum, lambda *i: item(*i) * item(*i))
    scale = _inverse_root("rms_norm", squares, rows, eps)
    return _affine(
        "rms_norm", x, lambda *i: item(*i) * scale(*rows.row_of(i)), weight, None, lambda i: i
    )


def require_channels(count: Any, **parameters: Tensor | None) -> None:
    """Each parameter that is given must hold one number for each channel."""
    for what, given in parameters.items():
        if given is not None:
            tensor = as_tensor(given)
            problem = f"the {what} has shape {tensor.shape}, but there are {count} channels"
            require(tensor.ndim == 1, problem, f"give it the shape ({count},)")
            agreed([shape_of(tensor)[0], count], problem, f"give it the shape ({count},)")


def _with_channels(input: Tensor, **parameters: Tensor | None) -> Tensor:
    x = as_tensor(input)
    require(x.ndim >= 2, f"the shape {x.shape} has no channels", "use the shape (N, C, ...)")
    require_channels(shape_of(x)[1], **parameters)
    return x


@operation
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each group of channels of each sample, then scale and shift each channel."""
    x, groups = (
        _with_channels(input, weight=weight, bias=bias),
        integer(num_groups, "num_groups", 1),
    )
    channels = shape_of(x)[1]
    problem = f"{channels} channels do not divide into {groups} groups"
    require(convert(channels % groups).equal(0), problem, "use a divisor of the channels")
    width = size(channels // groups)
    grouped = reshaped(x, replaced(shape_of(x), 1, groups, width))
    rows = Rows(shape_of(grouped), range(2, grouped.ndim))
    normalized = _standardized("group_norm", widened(grouped, float_type(x)), rows, eps)
    result = _affine(
        "group_norm", grouped, normalized, weight, bias, lambda i: [i[1] * width + i[2]]
    )
    return reshaped(result, shape_of(x))


@operation
def instance_norm(
    input: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each channel of each sample, then scale and shift each channel."""
    x = _with_channels(input, weight=weight, bias=bias)
    rows = Rows(shape_of(x), range(2, x.ndim))
    normalized = _standardized("instance_norm", widened(x, float_type(x)), rows, eps)
    return _affine("instance_norm", x, normalized, weight, bias, lambda i: i[1:2])


@operation
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel, then scale and shift it.

    With `training`, the mean and the variance are the batch's own. The running ones never change.
    """
    x = _with_channels(input, mean=running_mean, variance=running_var, weight=weight, bias=bias)
    item, working = widened(x, float_type(x)), working_type(float_type(x))
    if training:
        rows = Rows(shape_of(x), (0, *range(2, x.ndim)))
        normalized = _standardized("batch_norm", item, rows, eps)
    else:
        problem = "the running mean or variance is missing"
        is_given = running_mean is not None and running_var is not None
        require(is_given, problem, "pass both, or training=True")
        mean = as_tensor(running_mean)
        scale = each(
            "batch_norm.scale",
            lambda v: scalar.rsqrt(v.cast(working) + typed(eps, working)),
            running_var,
        )

        def normalized(*index: Any) -> Any:
            return (item(*index) - mean(index[1]).cast(working)) * scale(index[1])

    return _affine("batch_norm", x, normalized, weight, bias, lambda i: i[1:2])
