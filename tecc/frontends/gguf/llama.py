"""Llama, as tensor expressions. Each function becomes a compiled one that all layers share.

`x` has a row for each new token, and `position` counts the tokens before those.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tecc import ops
from tecc.lang.declare import compute
from tecc.lang.tensor import Tensor
from tecc.ops.quantized.panels import Panels
from tecc.ops.quantized.products import products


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
    """`keys` and `values` are this layer's state, of shape (key heads, context, head size)."""
    count, end = x.shape[0], position + x.shape[0]
    q, k, v = products(ops.rms_norm(x, config.width, norm, config.epsilon), wq, wk, wv)
    q = q.reshape(count, config.heads, config.head_size)
    k, v = (y.reshape(count, config.key_heads, config.head_size) for y in (k, v))
    q, k = (ops.rope(y, cos, sin, interleaved=True) for y in (q, k))
    q, k, v = (y.transpose(1, 0, 2) for y in (q, k, v))
    keys = ops.update(keys, k.astype(keys.dtype), (0, position))
    values = ops.update(values, v.astype(values.dtype), (0, position))
    is_seen = compute((count, end), lambda i, j: j <= position + i, "causal")
    mixed = ops.scaled_dot_product_attention(
        q, _first(keys, end), _first(values, end), is_seen, enable_gqa=True
    )
    (out,) = products(mixed.transpose(1, 0, 2).reshape(count, wo.columns), wo)
    return {"y": x + out}


def feed_forward(
    config: Config, y: Tensor, norm: Tensor, gate: Panels, up: Panels, down: Panels
) -> dict[str, Tensor]:
    gates, ups = products(ops.rms_norm(y, config.width, norm, config.epsilon), gate, up)
    (out,) = products(ops.silu(gates) * ups, down)
    return {"x": y + out}


def predict(config: Config, x: Tensor, norm: Tensor, output: Panels) -> dict[str, Tensor]:
    (logits,) = products(ops.rms_norm(x[-1], config.width, norm, config.epsilon), output)
    return {"logits": logits}


def _first(state: Tensor, count: Any) -> Any:
    return compute((state.shape[0], count, state.shape[2]), state.__call__, "seen")
