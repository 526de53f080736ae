"""PyTorch's fused attention for the CPU, and its backward pass.

The forward pass returns the logarithm of each row's sum, from which the backward pass gets the
weights again. Either may run in PyTorch, so both follow it for a query that sees no key: the
result is 0, and so is the logarithm.
"""

from __future__ import annotations

import math
from typing import Any

from tecc import ops
from tecc.frontends.torch.backend.converters.table import Result, converts, decline_if, working
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import each, element
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, typed
from tecc.lang.whole.sizes import same, shape_of, size
from tecc.ops.exponentials import PEAK, below_peak
from tecc.ops.reductions import Rows


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """A head of the keys and values may serve a run of the query's."""
    if same(shape_of(x)[1], shape_of(q)[1]):
        return x
    return ops.repeat(x, size(q.shape[1] // x.shape[1]), 1)


def _factor(q: Tensor, scale: float | None) -> Any:
    return scalar.rsqrt(typed(q.shape[-1], type_of(q))) if scale is None else scale


def _scores(q: Tensor, k: Tensor, dropout: float, is_causal: bool, mask: Any, scale: Any) -> Tensor:
    decline_if(dropout, "it has dropout")
    products = ops.einsum("bhie,bhje->bhij", q, k)

    def score(*index: Any) -> Any:
        x = products(*index) * typed(_factor(q, scale), type_of(q))
        x = x if mask is None else x + element(mask, index).cast(type_of(q))
        return scalar.if_then_else(index[3] <= index[2], x, -math.inf) if is_causal else x

    return stage(products.shape, score, "attention.scores")


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _forward(results: list[Result], *args: Any) -> list[Tensor]:
    q, k, v = (working(x, results[0].dtype) for x in args[:3])
    scores = _scores(q, _for_each_head(k, q), *args[3:])
    rows = Rows(shape_of(scores), -1)
    most = rows.reduce("attention.max", PEAK, scores)
    peak = each("attention.peak", lambda x: scalar.if_then_else(x.equal(-math.inf), 0, x), most)
    weights = stage(scores.shape, lambda *i: below_peak(scores(*i), peak(*i[:3])), "attention.exp")
    added = rows.reduce("attention.sum", reducers.sum, weights)
    total = each("attention.total", lambda s: scalar.if_then_else(s.equal(0), 1, s), added)
    mixed = weights @ _for_each_head(v, q)
    return [mixed * (1 / total)[..., None], peak + ops.log(total)]


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _backward(results: list[Result], *args: Any) -> list[Tensor]:
    head, q, k, v, output = (working(x, results[0].dtype) for x in args[:5])
    logarithms, *options = args[5:]
    keys, values = _for_each_head(k, q), _for_each_head(v, q)
    weights = ops.exp(_scores(q, keys, *options) - logarithms[..., None])
    pulls = ops.einsum("bhie,bhje->bhij", head, values) - ops.sum(head * output, 3, keepdims=True)
    slopes = weights * pulls * _factor(q, options[-1])

    def for_each_key(factors: Tensor, x: Tensor) -> Tensor:
        each_head = ops.einsum("bhij,bhie->bhje", factors, x)
        if keys is k:
            return each_head
        return ops.sum(each_head.reshape(*k.shape[:2], -1, *each_head.shape[2:]), 2)

    return [slopes @ keys, for_each_key(slopes, q), for_each_key(weights, head)]
