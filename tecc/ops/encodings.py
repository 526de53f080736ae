"""Encodings of position other than the rotary one: sinusoids, and tables of distances."""

from __future__ import annotations

import math
from typing import Any

from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, element, require_broadcasts
from tecc.lang.whole.layout import reshaped
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, number_type, working_type
from tecc.lang.whole.sizes import product, same, shape_of, size
from tecc.ops.attention import rope_tables
from tecc.ops.padding import pad_with
from tecc.ops.shapes import concatenate


@operation
def timestep_embedding(
    timesteps: Operand, dim: Any, max_period: float = 10000.0, dtype: object = "float32"
) -> Tensor:
    """Add a last dimension of `dim // 2` cosines, as many sines, and for an odd `dim` a zero.

    Angle `i` is `timestep * max_period ** (-i / (dim // 2))`.
    """
    width = size(dim, "dim")
    require(convert(width) >= 0, f"dim is {width}", "use 0 or more")
    is_usable = isinstance(max_period, int | float) and 0 < max_period < math.inf
    require(is_usable, f"max_period is {max_period!r}", "use a positive number")
    waves = concatenate(rope_tables(timesteps, width // 2 * 2, float(max_period), dtype), -1)
    if same(size(width % 2), 0):
        return waves
    return pad_with(waves, [*[(0, 0)] * (waves.ndim - 1), (0, size(width % 2))], 0)


@operation
def relative_positions(table: Tensor, queries: Any, keys: Any) -> Tensor:
    """Look up the row for the distance of each query from each key: `table[i - j + keys - 1]`."""
    x, rows, columns = as_tensor(table), size(queries, "queries"), size(keys, "keys")
    problem = f"the table has shape {x.shape}, for {rows} queries and {columns} keys"
    remedy = "give it a row for each distance, which makes queries + keys - 1"
    require(x.ndim > 0, problem, remedy)
    agreed([shape_of(x)[0], size(rows + columns - 1)], problem, remedy)
    shape = (rows, columns, *x.shape[1:])
    return stage(shape, lambda i, j, *c: x(i - j + columns - 1, *c), "relative_positions")


@operation
def add_relative_positions(scores: Tensor, by_row: Tensor, by_column: Tensor) -> Tensor:
    """Bias the scores (..., H * W) for a grid of keys by its rows (..., H) and columns (..., W)."""
    x, rows, columns = map(as_tensor, (scores, by_row, by_column))
    problem = f"the scores {x.shape} do not fit the biases {rows.shape} and {columns.shape}"
    remedy = "give them the shapes (..., H * W), (..., H) and (..., W)"
    require(min(x.ndim, rows.ndim, columns.ndim) > 0, problem, remedy)
    (*lead, keys), grid = shape_of(x), (shape_of(rows)[-1], shape_of(columns)[-1])
    agreed([keys, product(grid)], problem, remedy)
    require_broadcasts(rows, (*lead, grid[0]), "by_row")
    require_broadcasts(columns, (*lead, grid[1]), "by_column")
    dtype, on_grid = number_type(x, rows, columns), reshaped(x, (*lead, *grid))

    def biased(*index: Any) -> Any:
        *query, i, j = index
        terms = on_grid(*index), element(rows, [*query, i]), element(columns, [*query, j])
        score, row, column = (term.cast(working_type(dtype)) for term in terms)
        return (score + row + column).cast(dtype)

    return reshaped(stage(on_grid.shape, biased, "add_relative_positions"), shape_of(x))
