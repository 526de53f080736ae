"""Reads at positions that a tensor holds. One that is out of range makes the call raise."""

from __future__ import annotations

from typing import Any

from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor, broadcast_shape, element
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand
from tecc.lang.whole.sizes import replaced, same, shape_of
from tecc.lang.whole.slicing import from_either_end, positions
from tecc.ops.shapes import along, cut


@operation
def take(a: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    """Replace a dimension by those of `indices`. A negative index counts from the end."""
    return cut(*along(a, axis), indices)


@operation
def take_along_axis(arr: Operand, indices: Tensor, axis: int | None = -1) -> Tensor:
    """Pick from each line along `axis` by that line of `indices`. Other dimensions broadcast."""
    (x, d), at = along(arr, axis), positions(indices)
    _require_rank(x, at)
    shape = broadcast_shape(replaced(shape_of(x), d, 1), shape_of(at))

    def source(*index: Any) -> Any:
        own = [0 if same(n, 1) else i for i, n in zip(index, shape_of(x), strict=True)]
        return x(*replaced(own, d, from_either_end(element(at, index), x.shape[d])))

    return stage(shape, source, "take_along_axis")


@operation
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """PyTorch's `take_along_axis`: the result has the shape of `index`, which may be smaller."""
    (x, d), at = along(input, dim), positions(index)
    require_within(at, x, d)
    return stage(
        at.shape, lambda *i: x(*replaced(i, d, from_either_end(at(*i), x.shape[d]))), "gather"
    )


@operation
def embedding(input: Tensor, weight: Tensor) -> Tensor:
    """Look up a row of `weight` for each token. A negative token is out of range."""
    tokens, table = positions(input), as_tensor(weight)
    require(table.ndim == 2, f"the weight has shape {table.shape}", "make it (tokens, features)")
    shape = (*tokens.shape, table.shape[1])
    return stage(shape, lambda *i: table(tokens(*i[:-1]), i[-1]), "embedding")


def _require_rank(x: Tensor, indices: Tensor) -> None:
    problem = f"the indices have shape {indices.shape}, and the tensor has {x.shape}"
    require(indices.ndim == x.ndim, problem, "give both as many dimensions")


def require_within(indices: Tensor, x: Tensor, free_axis: int | None) -> None:
    _require_rank(x, indices)
    problem = f"the indices have shape {indices.shape}, which is larger than {x.shape}"
    for d, (own, limit) in enumerate(zip(shape_of(indices), shape_of(x), strict=True)):
        if d != free_axis:
            require(convert(own) <= limit, problem, f"make their dimension {d} no larger")
