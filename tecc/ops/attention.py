"""Attention, and rotary position embeddings."""

from __future__ import annotations

import math
from typing import Any

from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.gradient.stages import held_constant
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, each, element, require_broadcasts
from tecc.lang.whole.contraction import Term, contract, matrix_product
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, float_type, type_of, typed, working_type
from tecc.lang.whole.sizes import Size, replaced, same, shape_of, size
from tecc.ops.exponentials import PEAK, below_peak
from tecc.ops.reductions import Rows, widened


@operation
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: Operand = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`, over the last two dimensions.

    A bool mask is True where a query may look; any other is added to the scores. `is_causal` lets
    query `i` see the keys up to `i`. A query that sees no key gets zeros. With `enable_gqa`, each
    head of the keys and values serves a run of the query's heads.
    """
    q, k, v = map(as_tensor, (query, key, value))
    problem = f"the query {q.shape}, the key {k.shape} and the value {v.shape} do not fit"
    remedy = "give them the shapes (..., heads, L, E), (..., heads, S, E) and (..., heads, S, F)"
    require(min(q.ndim, k.ndim, v.ndim) >= 2 + enable_gqa, problem, remedy)
    agreed([shape_of(q)[-1], shape_of(k)[-1]], problem, remedy)
    agreed([shape_of(k)[-2], shape_of(v)[-2]], problem, remedy)
    mask = None if attn_mask is None else as_tensor(attn_mask)
    if not enable_gqa or all(same(shape_of(x)[-3], shape_of(q)[-3]) for x in (k, v)):
        return _attend(q, k, v, mask, is_causal, scale)

    # The heads become two axes, so that no subscript of a product has to divide.
    heads, groups = shape_of(q)[-3], agreed([shape_of(x)[-3] for x in (k, v)], problem, remedy)
    remedy = "give the query a multiple of the key's heads"
    require(convert(groups) > 0, problem, remedy)
    require(convert(heads % groups).equal(0), problem, remedy)
    share = size(heads // groups)
    if mask is not None and mask.ndim > 2:
        require_broadcasts(mask, replaced(shape_of(mask), mask.ndim - 3, heads), "the mask")
        mask = _heads_as(mask, *((1, 1) if same(shape_of(mask)[-3], 1) else (groups, share)))
    k, v = _heads_as(k, groups, 1), _heads_as(v, groups, 1)
    result = _attend(_heads_as(q, groups, share), k, v, mask, is_causal, scale)
    return reshaped(result, (*shape_of(result)[:-4], heads, *shape_of(result)[-2:]))


def _heads_as(x: Tensor, groups: Size, share: Size) -> Tensor:
    return reshaped(x, replaced(shape_of(x), x.ndim - 3, groups, share))


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: Operand
) -> Tensor:
    dtype, batch = float_type(q, k, v), list(range(max(q.ndim, k.ndim) - 2))
    working = working_type(dtype)
    terms = [Term(q, [*batch, "i", "e"][-q.ndim :]), Term(k, [*batch, "j", "e"][-k.ndim :])]
    products = contract("attention.products", terms, [*batch, "i", "j"], dtype)
    if scale is None:
        scale = scalar.rsqrt(convert(size(reducers.max(q.shape[-1], 1))).cast(working))
    if mask is not None:
        require_broadcasts(mask, shape_of(products), "the mask")

    def score(*index: Any) -> Any:
        x = products(*index) * typed(scale, working)
        if mask is not None and type_of(mask).is_bool:
            x = scalar.if_then_else(element(mask, index), x, -math.inf)
        elif mask is not None:
            x += element(mask, index).cast(working)
        return scalar.if_then_else(index[-1] <= index[-2], x, -math.inf) if is_causal else x

    scores = stage(products.shape, score, "attention.scores")
    rows = Rows(shape_of(scores), -1)
    most = held_constant(rows.reduce("attention.max", PEAK, scores))
    # For a query that sees no key, subtracting minus infinity from itself would give NaN.
    peak = each("attention.peak", lambda x: scalar.if_then_else(x.equal(-math.inf), 0, x), most)
    weights = stage(scores.shape, lambda *i: below_peak(scores(*i), peak(*i[:-1])), "attention.exp")
    total = rows.reduce("attention.sum", reducers.sum, weights)
    share = each("attention.scale", lambda s: scalar.if_then_else(s.equal(0), 0, 1 / s), total)
    # Dividing after the second product takes one step for each result, not one for each score.
    mixed = matrix_product(weights, v, working, "attention.mixed")
    return stage(
        mixed.shape, lambda *i: (mixed(*i) * element(share, i[:-1])).cast(dtype), "attention"
    )


@operation
def rope_tables(
    positions: Operand, dim: Any, base: float = 10000.0, dtype: object = "float32"
) -> tuple[Tensor, Tensor]:
    """The cosines and sines for `rope`, of shape `(*positions.shape, dim // 2)`.

    Pair `i` turns by `position * base ** (-2 * i / dim)`.
    """
    at, width, wanted = as_tensor(positions), size(dim, "dim"), float_type(scalar.const(0, dtype))
    require(convert(width % 2).equal(0), f"dim is {width}", "use an even number")
    working = working_type(wanted)

    def rate(i: Any) -> Any:
        return 1 / scalar.power(typed(base, working), (2 * i).cast(working) / width)

    rates = stage((width // 2,), rate, "rope.rates")
    shape = (*at.shape, width // 2)
    angles = stage(shape, lambda *i: at(*i[:-1]).cast(working) * rates(i[-1]), "rope.angles")
    return (
        each("rope.cos", lambda x: scalar.cos(x).cast(wanted), angles),
        each("rope.sin", lambda x: scalar.sin(x).cast(wanted), angles),
    )


@operation
def rope(input: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Rotate pairs of features in the last dimension, by tables that broadcast to `(..., pairs)`.

    Pair `i` is the features `i` and `i + pairs`, or `2 * i` and `2 * i + 1` if `interleaved`.
    Features beyond the pairs stay as they are.
    """
    x, tables = as_tensor(input), [as_tensor(cos), as_tensor(sin)]
    problem = f"the tables {tables[0].shape} and {tables[1].shape} do not fit the input {x.shape}"
    remedy = "give them one column for each pair of features"
    require(all(tensor.ndim > 0 for tensor in (x, *tables)), problem, remedy)
    pairs = agreed([shape_of(table)[-1] for table in tables], problem, remedy)
    *lead, width = shape_of(x)
    require(convert(2 * pairs) <= width, problem, remedy)
    for table in tables:
        require_broadcasts(table, (*lead, pairs), "a table")
    dtype = float_type(x)
    item = widened(x, dtype)

    def rotated(*index: Any) -> Any:
        *row, j = index

        def turned(pair: Any, other: Any, sign: int) -> Any:
            c, s = (element(table, [*row, pair]).cast(working_type(dtype)) for table in tables)
            own, partner = item(*index) * c, item(*row, other) * s
            return own + partner if sign > 0 else own - partner

        if interleaved:
            sides = (j % 2).equal(0), turned(j // 2, j + 1, -1), turned(j // 2, j - 1, 1)
        else:
            sides = j < pairs, turned(j, j + pairs, -1), turned(j - pairs, j - pairs, 1)
        y = scalar.if_then_else(*sides)
        is_whole = same(size(2 * pairs), width)
        return (y if is_whole else scalar.if_then_else(j < 2 * pairs, y, item(*index))).cast(dtype)

    return stage(x.shape, rotated, "rope")
