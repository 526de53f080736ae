"""Normalization layers. ONNX's own definitions serve for their rarer forms."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters.reductions import p_norm
from tecc.frontends.onnx.converters.table import converts
from tecc.frontends.onnx.refusals import supported
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.axis import reduce_axis
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted, each
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of
from tecc.lang.whole.sizes import checked_axis, replaced, shape_of
from tecc.ops.reductions import widened

_FLOAT = 1
"""The usual `stash_type`, in which the statistics are computed."""


@converts("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    supported(spatial, "spatial=0")
    supported(training_mode or outputs == 1, "the training outputs of older opsets")
    if x.ndim == 1:
        return [ops.batch_norm(x[:, None], mean, variance, scale, bias, eps=epsilon)[:, 0, ...]]
    y = ops.batch_norm(x, mean, variance, scale, bias, bool(training_mode), eps=epsilon)
    if not training_mode:
        return [y]
    axes = (0, *range(2, x.ndim))
    pairs = (mean, ops.mean(x, axes)), (variance, ops.var(x, axes))
    return [y, *(converted(a * momentum + b * (1 - momentum), type_of(a)) for a, b in pairs)]


@converts("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> Any:
    shape = shape_of(x)[checked_axis(axis, x.ndim) :]
    rank = max(scale.ndim, 0 if bias is None else bias.ndim)
    if outputs > 1 or stash_type != _FLOAT or rank > len(shape):
        return NotImplemented
    return ops.layer_norm(x, shape, scale, bias, epsilon)


@converts("RMSNormalization")
def _rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Any:
    shape = shape_of(x)[checked_axis(axis, x.ndim) :]
    if stash_type != _FLOAT or scale.ndim > len(shape) or scale.dtype != x.dtype:
        return NotImplemented
    return ops.rms_norm(x, shape, scale, epsilon)


@converts("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return ops.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@converts("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int,
) -> Any:
    if stash_type != _FLOAT:
        return NotImplemented
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@converts("LpNormalization")
def _lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    def divided(a: Any, norm: Any) -> Any:
        return scalar.if_then_else(norm.equal(0), 0, a / norm).cast(type_of(x))

    return each("lp_norm", divided, x, p_norm(x, p, lambda y: ops.sum(y, axis, keepdims=True)))


@converts("LRN")
def _local_response(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    margins = replaced([(0, 0)] * x.ndim, 1, ((size - 1) // 2, size // 2))
    item, k = widened(ops.pad(x, margins)), reduce_axis((0, size), "k")

    def squares(*index: Any) -> Any:
        near = item(*replaced(index, 1, index[1] + k))
        return reducers.sum(near * near, k)

    def damped(a: Any, total: Any) -> Any:
        # These vectorize, and `power` does not.
        return (a * scalar.exp(-beta * scalar.log(total * (alpha / size) + bias))).cast(type_of(x))

    return each("lrn", damped, x, stage(x.shape, squares, "lrn.sum"))
