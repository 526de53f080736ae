"""Matrix products and attention."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters.shapes import before_reshaping, viewed
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.known import literal
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, converted, each, require_broadcasts
from tecc.lang.whole.contraction import Term, contract
from tecc.lang.whole.operation import require
from tecc.lang.whole.promotion import type_of
from tecc.lang.whole.sizes import same, shape_of

register({"MatMul": ops.matmul, "Einsum": lambda *xs, equation: ops.einsum(equation, *xs)})


@converts("Gemm")
def _gemm(
    a: Tensor, b: Tensor, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    problem, remedy = f"cannot multiply the shapes {a.shape} and {b.shape}", "pass ones that fit"
    require(a.ndim > 0 and b.ndim == 2, problem, remedy)
    agreed(
        [shape_of(a)[-2 if transA and a.ndim > 1 else -1], shape_of(b)[bool(transB)]],
        problem,
        remedy,
    )
    # Exporters merge the leading dimensions for this operator, which makes subscripts divide.
    whole = before_reshaping(a)
    is_merged = whole.ndim > a.ndim and same(shape_of(whole)[-1], shape_of(a)[-1])
    if is_merged and not transA and (c is None or c.ndim < 2):
        result = _gemm(whole, b, c, alpha=alpha, beta=beta, transA=0, transB=transB)
        return viewed(result, (*shape_of(a)[:-1], shape_of(result)[-1]))
    rows = list(range(a.ndim - 1))
    left = [*rows[:-1], "k", *rows[-1:]] if transA else [*rows, "k"]
    terms = [Term(a, left), Term(b, "jk" if transB else "kj")]
    total, dtype = contract("gemm", terms, [*rows, "j"], type_of(a)), type_of(a)
    addends = [] if c is None or beta == 0 else [c]
    if alpha == 1 and not addends:
        return converted(total, dtype)
    for addend in addends:
        require_broadcasts(addend, shape_of(total), "the addend")

    def times(x: Any, factor: float) -> Any:
        wide = x.cast(type_of(total))
        return wide if factor == 1 else (wide if dtype.is_float else x.astype("float64")) * factor

    def value(product: Any, *rest: Any) -> Any:
        return sum((times(x, beta) for x in rest), times(product, alpha)).cast(dtype)

    return each("gemm.bias", value, total, *map(literal, addends))


@converts("Attention")
def _attention(
    *inputs: Any,
    outputs: int,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Any:
    """The plain form. ONNX's own definition serves for caches, windows and short masks."""
    q, k, v, mask, *caches = (*inputs, None)
    is_plain = outputs == 1 and not softcap and left_window_size == right_window_size == -1
    if not is_plain or any(x is not None for x in caches) or type_of(q).is_small_float:
        return NotImplemented
    if mask is not None and not (mask.ndim and same(shape_of(mask)[-1], shape_of(k)[-2])):
        return NotImplemented
    is_packed = q.ndim == 3
    if is_packed:
        q, k, v = map(_unpacked, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    y = ops.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=True
    )
    return converted(ops.flatten(ops.swapaxes(y, 1, 2), 2) if is_packed else y, type_of(q))


def _unpacked(x: Tensor, heads: int) -> Tensor:
    *lead, width = shape_of(x)
    return ops.swapaxes(ops.reshape(x, (*lead, heads, width // heads)), 1, 2)
