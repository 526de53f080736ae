"""What training needs beside `tecc.gradient`: a loss, an optimizer's step, and a way to opt out."""

from __future__ import annotations

from typing import Any

from tecc.ir.dtypes import FLOAT64, INT64, DType
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.declare import compute
from tecc.lang.gradient.stages import held_constant
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, converted, each
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, float_type, type_of, typed, working_type
from tecc.lang.whole.sizes import Shape, integer, replaced, shape_of
from tecc.ops.exponentials import PEAK, below_peak
from tecc.ops.normalization import require_channels
from tecc.ops.reductions import Rows, widened

_REDUCTIONS = ("mean", "sum", "none")


@operation
def stop_gradient(x: Operand) -> Tensor:
    """The same values, which count as constants in a gradient."""
    given = as_tensor(x)
    return held_constant(stage(given.shape, given.__call__, "stop_gradient"))


@operation
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of scores of shape (N, C, ...) or (C,), against classes or their probabilities."""
    x, labels, dtype = as_tensor(input), as_tensor(target), float_type(input)
    require(x.ndim > 0, "the input has no dimension of classes", "give it the shape (N, C, ...)")
    require(reduction in _REDUCTIONS, f"there is no reduction {reduction!r}", f"use {_REDUCTIONS}")
    is_share = isinstance(label_smoothing, int | float) and 0 <= label_smoothing <= 1
    require(is_share, f"label_smoothing is {label_smoothing!r}", "use a number from 0 to 1")
    rows, working = Rows(shape_of(x), min(x.ndim - 1, 1)), working_type(dtype)
    (d,), is_soft = rows.axes, type_of(labels).is_float
    require(is_soft or type_of(labels).is_integer, "the target is bool", "pass class numbers")
    problem = f"the target has shape {labels.shape}, and the input {x.shape}"
    remedy = f"pass classes of shape {rows.shape}, or probabilities of the input's shape"
    _require_shape(labels, rows.whole if is_soft else rows.shape, problem, remedy)
    require_channels(rows.count, weight=weight)
    ignored, surprise = integer(ignore_index, "ignore_index"), _surprise(x, rows, dtype)

    def weighted(value: Any, c: Any) -> Any:
        return value if weight is None else value * weight(c).cast(working)

    def of_class(value: Any) -> Any:
        def element(*row: Any) -> Any:
            c = labels(*row).cast(INT64)
            return scalar.if_then_else(c.equal(ignored), 0, value(row, c))

        return element

    even = typed(label_smoothing, working) / rows.count
    if is_soft:

        def term(*i: Any) -> Any:
            share = labels(*i).cast(working)
            share = share * (1 - label_smoothing) + even if label_smoothing else share
            return weighted(share * surprise(*i), i[d])

        losses = rows.reduce("cross_entropy.each", reducers.sum, term)
    else:
        spread = rows.reduce(
            "cross_entropy.spread", reducers.sum, lambda *i: weighted(surprise(*i), i[d])
        )

        def loss(row: Any, c: Any) -> Any:
            own = weighted(surprise(*rows.index(row, [c])), c)
            return own * (1 - label_smoothing) + spread(*row) * even if label_smoothing else own

        losses = stage(rows.shape, of_class(loss), "cross_entropy.each")
    if reduction == "none":
        return converted(losses, dtype)
    every = Rows(rows.shape, None)
    total = every.reduce("cross_entropy.sum", reducers.sum, losses)
    if reduction == "sum":
        return converted(total, dtype)
    one = of_class(lambda row, c: weighted(typed(1, working), c))
    count = every.count if is_soft else every.reduce("cross_entropy.count", reducers.sum, one)
    return each("cross_entropy", lambda a, b: (a / b).cast(dtype), total, count)


def _require_shape(x: Tensor, shape: Shape, problem: str, remedy: str) -> None:
    require(x.ndim == len(shape), problem, remedy)
    for pair in zip(shape_of(x), shape, strict=True):
        agreed(pair, problem, remedy)


def _surprise(x: Tensor, rows: Rows, dtype: DType) -> Any:
    """Return the function that gives an element of `-log(softmax(x))`."""
    item = widened(x, dtype)
    peak = held_constant(rows.reduce("cross_entropy.max", PEAK, item))
    total = rows.reduce(
        "cross_entropy.exp", reducers.sum, lambda *i: below_peak(item(*i), peak(*rows.row_of(i)))
    )
    excess = each("cross_entropy.log", scalar.log, total)
    return lambda *i: peak(*rows.row_of(i)) - item(*i) + excess(*rows.row_of(i))


@operation
def adamw(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: Operand,
    lr: Operand = 1e-3,
    betas: tuple[Operand, Operand] = (0.9, 0.999),
    eps: Operand = 1e-8,
    weight_decay: Operand = 1e-2,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of AdamW: the new `param`, `exp_avg` and `exp_avg_sq`. The first `step` is 1."""
    tensors = [as_tensor(x) for x in (param, grad, exp_avg, exp_avg_sq)]
    for what, x in zip(("param", "grad", "exp_avg", "exp_avg_sq"), tensors, strict=True):
        require(type_of(x).is_float, f"{what} is {x.dtype}", "use a float type")
        problem = f"{what} has shape {x.shape}, and param has {tensors[0].shape}"
        _require_shape(x, shape_of(tensors[0]), problem, "give all four tensors one shape")
    require(
        isinstance(betas, tuple | list) and len(betas) == 2, f"betas is {betas!r}", "pass a pair"
    )
    for x in (step, lr, *betas, eps, weight_decay):
        problem = "the step or a setting is not one number"
        require(not (isinstance(x, Tensor) and x.ndim), problem, "pass a scalar, or the shape ()")
    require(not isinstance(step, int | float) or step >= 1, f"step is {step}", "count from 1")
    working = working_type(float_type(*tensors))

    def setting(formula: Any, *operands: Operand) -> Tensor:
        """Python numbers keep their digits, which `1 - beta` needs."""
        is_known = all(isinstance(x, int | float) for x in operands)
        exact = FLOAT64 if is_known else working
        return each(
            "adamw.setting",
            lambda *xs: formula(*(typed(x, exact) for x in xs)).cast(working),
            *operands,
        )

    def correction(rest: Any, t: Any) -> Any:
        """`1 - beta ** t`, without the cancellation."""
        return -scalar.expm1(t * scalar.log1p(-rest))

    rests = [setting(lambda beta: 1 - beta, beta) for beta in betas]
    kept = setting(lambda rate, decay: 1 - rate * decay, lr, weight_decay)
    stride = setting(lambda rate, rest, t: rate / correction(rest, t), lr, rests[0], step)
    scale = setting(lambda rest, t: scalar.rsqrt(correction(rest, t)), rests[1], step)

    def update(*i: Any) -> tuple[Any, ...]:
        p, g, m, v = (x(*i).cast(working) for x in tensors)
        m, v = m + (g - m) * rests[0](), v + (g * g - v) * rests[1]()
        p = p * kept() - stride() * m / (scalar.sqrt(v) * scale() + typed(eps, working))
        return tuple(
            new.cast(type_of(old)) for new, old in zip((p, m, v), replaced(tensors, 1), strict=True)
        )

    new_param, new_avg, new_avg_sq = compute(tensors[0].shape, update, "adamw")
    return new_param, new_avg, new_avg_sq
