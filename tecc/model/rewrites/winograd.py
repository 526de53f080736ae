"""Winograd's minimal filtering, for sums over a sliding 3 x 3 window with constant weights.

A square of `side` x `side` results takes `(side + 2)^2` products for each pair of channels, and
not `9 * side^2`. The input and the results go through small transforms, one dimension at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.arith.poly import Poly
from tecc.ir.dtypes import FLOAT32
from tecc.ir.expr import ZERO, const
from tecc.ir.operators import Array
from tecc.lang import functions, reducers
from tecc.lang.axis import reduce_axis
from tecc.lang.constants import constant
from tecc.lang.tensor import ComputeOp, Tensor, producers_first, tensors_read
from tecc.lang.whole.operation import stage
from tecc.model.rewrites.products import Weighted, weighted_sum
from tecc.model.rewrites.rewriting import Readers
from tecc.model.rewrites.tying import tied_constant

_WINDOW: Final = 3
_POINTS: Final = (0, 1, -1, 2, -0.5)
"""Where the polynomials are sampled, beside infinity. Small numbers keep the rounding small."""
_SIDES: Final = (2, 4)
_COST_OF_A_WEIGHT, _COST_OF_A_TEMPORARY = 16, 24
"""In multiply-adds: fetching one from memory, and storing one and reading it back."""
_LEAST_GAIN: Final = 1.25


class _Transforms(NamedTuple):
    data: Array
    weights: Array
    results: Array


def winograd(op: ComputeOp, readers: Readers) -> Sequence[Tensor] | None:
    product = weighted_sum(op)
    if not (product and product.data.dtype is FLOAT32 and _is_sliding(op, product)):
        return None
    outputs, inputs = map(int, product.values.shape[:2])
    height, width = (int(size) for size in op.output(0).shape[2:])

    def cost(side: int) -> float:
        tiles, span = math.ceil(height / side) * math.ceil(width / side), side + _WINDOW - 1
        transforms = (2 * span + _COST_OF_A_TEMPORARY) * (inputs + outputs) * (side > 1)
        return span * span * (tiles * transforms + (tiles + _COST_OF_A_WEIGHT) * inputs * outputs)

    side = min(_SIDES, key=cost)
    if cost(side) * _LEAST_GAIN > cost(1) or not np.isfinite(product.values).all():
        return None
    data = tensors_read([product.data])[0]
    result = _filtered(op, data, product.values, side)
    for new in producers_first(
        [result.op], lambda x: [t for t in x.input_tensors if t is not data]
    ):
        new.origin = op.origin
    result.op.requirements = op.requirements
    return [result]


def _is_sliding(op: ComputeOp, product: Weighted) -> bool:
    """Whether it is `x[n, c, i + r, j + s] * w[o, c, r, s]`, over the whole of both."""
    if (len(op.axis), len(op.reduce_axis)) != (4, 3) or product.values.shape[2:] != (_WINDOW,) * 2:
        return False
    n, o, i, j, c, r, s = (axis.symbol for axis in (*op.axis, *op.reduce_axis))
    shape, source = op.output(0).buffer.shape, product.data.buffer.shape
    sizes = [shape[1], *(axis.extent for axis in op.reduce_axis)]
    return (
        product.weight.indices == (o, c, r, s)
        and [*map(Poly.of, product.data.indices)] == [*map(Poly.of, (n, c, i + r, j + s))]
        and sizes == [const(size) for size in product.values.shape]
        and all(axis.begin is ZERO for axis in op.reduce_axis)
        and not any(size.vars for size in (*shape[2:], *source[1:]))
        and all(Poly.of(source[d] - shape[d]).offset >= _WINDOW - 1 for d in (2, 3))
    )


def _filtered(op: ComputeOp, x: Tensor, weights: Array, side: int) -> Tensor:
    """The channels come last in each step, and make the vectors."""
    batch, _, height, width = op.output(0).shape
    (outputs, inputs), span = weights.shape[:2], side + _WINDOW - 1
    rows, columns = (math.ceil(int(size) / side) for size in (height, width))
    wide, transforms = (columns - 1) * side + span, _transforms(side)
    mix, unmix = (constant(np.float32(x)) for x in (transforms.data, transforms.results))
    g = transforms.weights
    taps = np.kron(g, g).astype(np.float32) @ weights.transpose(2, 3, 1, 0).reshape(_WINDOW**2, -1)
    u = tied_constant(taps.reshape(span, span, inputs, outputs), f"{op.name}.taps")

    def padded(n: Any, i: Any, j: Any, c: Any) -> Any:
        inside = functions.all(i < int(height) + _WINDOW - 1, j < int(width) + _WINDOW - 1)
        return functions.if_then_else(inside, x(n, c, i, j), 0)

    def sum_of(term: Callable[..., Any], length: int, shape: tuple[int, ...]) -> Tensor:
        k, name = reduce_axis((0, length), "k"), f"{op.name}.{term.__name__}"
        return stage((batch, *shape), lambda *i: reducers.sum(term(k, *i), k), name)

    # `i, j` count tiles, `a, b` are places in a transformed tile, and `p, q` in one of results.
    def down(k: Any, n: Any, i: Any, a: Any, column: Any, c: Any) -> Any:
        return mix(a, k) * d(n, i * side + k, column, c)

    def across(k: Any, n: Any, a: Any, b: Any, i: Any, j: Any, c: Any) -> Any:
        return mix(b, k) * tall(n, i, a, j * side + k, c)

    def products(c: Any, n: Any, a: Any, b: Any, i: Any, j: Any, o: Any) -> Any:
        return v(n, a, b, i, j, c) * u(a, b, c, o)

    def up(a: Any, n: Any, i: Any, p: Any, b: Any, j: Any, o: Any) -> Any:
        return unmix(p, a) * m(n, a, b, i, j, o)

    def back(b: Any, n: Any, i: Any, p: Any, j: Any, q: Any, o: Any) -> Any:
        return unmix(q, b) * short(n, i, p, b, j, o)

    d = stage((batch, (rows - 1) * side + span, wide, inputs), padded, f"{op.name}.padded")
    tall = sum_of(down, span, (rows, span, wide, inputs))
    v = sum_of(across, span, (span, span, rows, columns, inputs))
    m = sum_of(products, inputs, (span, span, rows, columns, outputs))
    short = sum_of(up, span, (rows, side, span, columns, outputs))
    y = sum_of(back, span, (rows, side, columns, side, outputs))
    return stage(
        op.output(0).shape,
        lambda n, o, i, j: y(n, i // side, i % side, j // side, j % side, o),
        op.name,
    )


@cache
def _transforms(side: int) -> _Transforms:
    """A correlation is the transpose of a product of polynomials: sample, multiply, interpolate."""
    span = side + _WINDOW - 1
    points = [float(point) for point in _POINTS[: span - 1]]

    def sampling(terms: int) -> Array:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(points, terms, increasing=True), at_infinity])

    # With the divisors moved into the weights, the other two transforms hold short binary numbers.
    gaps = np.array([*(math.prod(p - q for q in points if q != p) for p in points), 1])[:, None]
    data = np.round(np.linalg.inv(sampling(span)).T * gaps, 10)
    return _Transforms(data, sampling(_WINDOW) / gaps, sampling(side).T)
