"""Llama, as tensor expressions. Each function becomes a compiled one that all layers share.

`x` has a row for each new token, and `position` counts the tokens before those.
"""

from __future__ import annotations

import math
from typing import Any, Final, NamedTuple

from tecc import ops
from tecc.lang.axis import reduce_axis
from tecc.lang.declare import compute
from tecc.lang.reducers import sum as total
from tecc.lang.tensor import Tensor
from tecc.ops.quantized.panels import Panels
from tecc.ops.quantized.products import products

BLOCK: Final = 64
"""The positions that are stored together. Attention takes whole blocks, and so has no tails."""


class Config(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    epsilon: float


def embed(
    config: Config, tokens: Tensor, position: Any, rates: Tensor, table: Panels
) -> dict[str, Tensor]:
    """Look each token up, and find the angles by which its position turns the heads."""
    (count,) = tokens.shape
    x = compute((count, config.width), lambda i, k: table.element(tokens[i], k), "embedding")
    angles = ops.arange(position, position + count).astype("float32")[:, None, None] * rates
    return {"x": x, "cos": ops.cos(angles), "sin": ops.sin(angles)}


def attend(
    config: Config,
    x: Tensor,
    position: Any,
    cos: Tensor,
    sin: Tensor,
    keys: Tensor,
    values: Tensor,
    norm: Tensor,
    wq: Panels,
    wk: Panels,
    wv: Panels,
    wo: Panels,
) -> dict[str, Tensor]:
    """`keys` and `values` are this layer's state, with its positions in blocks.

    A block of keys is stored transposed, so that a vector of them gives a vector of scores.
    """
    count, size = x.shape[0], config.head_size
    q, k, v = products(ops.rms_norm(x, config.width, norm, config.epsilon), wq, wk, wv)
    q, k, v = (y.reshape(count, -1, size) for y in (q, k, v))
    q, k = (ops.rope(y, cos, sin, interleaved=True) for y in (q, k))

    def slot(i: Any) -> tuple[Any, Any]:
        return _in_blocks(position + i)

    keys = ops.update(keys, k.astype(keys.dtype), lambda i, g, d: (g, slot(i)[0], d, slot(i)[1]))
    values = ops.update(values, v.astype(values.dtype), lambda i, g, d: (g, *slot(i), d))
    (out,) = products(_attention(q, keys, values, position).reshape(count, wo.columns), wo)
    return {"y": x + out}


def _attention(q: Tensor, keys: Tensor, values: Tensor, position: Any) -> Any:
    """Each group `g` of the query's heads shares one head of keys and values."""
    (count, heads, size), groups = q.shape, keys.shape[0]
    share, blocks = heads.value // groups.value, (position + count + BLOCK - 1) // BLOCK
    e, seen = reduce_axis((0, size), "e"), reduce_axis((0, position + count), "seen")
    scores = compute(
        (groups, share, count, blocks, BLOCK),
        lambda g, h, i, b, t: total(q[i, g * share + h, e] * keys[g, b, e, t], e),
        "scores",
    ).reshape(groups, share, count, blocks * BLOCK)
    is_past = compute((count, blocks * BLOCK), lambda i, t: t <= position + i, "is_past")
    weights = ops.softmax(ops.where(is_past, scores * size.value**-0.5, -math.inf), -1)
    return compute(
        (count, groups, share, size),
        lambda i, g, h, d: total(weights[g, h, i, seen] * values[g, *_in_blocks(seen), d], seen),
        "mixed",
    )


def feed_forward(
    config: Config, y: Tensor, norm: Tensor, gate: Panels, up: Panels, down: Panels
) -> dict[str, Tensor]:
    gates, ups = products(ops.rms_norm(y, config.width, norm, config.epsilon), gate, up)
    (out,) = products(ops.silu(gates) * ups, down)
    return {"x": y + out}


def predict(config: Config, x: Tensor, norm: Tensor, output: Panels) -> dict[str, Tensor]:
    (logits,) = products(ops.rms_norm(x[-1], config.width, norm, config.epsilon), output)
    return {"logits": logits}


def _in_blocks(position: Any) -> tuple[Any, Any]:
    return position // BLOCK, position % BLOCK
