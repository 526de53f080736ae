"""Sums of products: the one stage behind `@` and `einsum`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from tecc.ir.dtypes import DType
from tecc.lang import reducers
from tecc.lang.axis import Axis, reduce_axis
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, broadcast_size, converted, element
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, result_type, working_type
from tecc.lang.whole.sizes import Index, Size, same, shape_of


class Term(NamedTuple):
    """A tensor with a label for each dimension."""

    tensor: Tensor
    labels: Sequence[Hashable]


def axes_over(extents: Sequence[Size]) -> list[Any]:
    """Return a reduction axis for each extent, or 0 where there is nothing to loop over."""
    return [0 if same(n, 1) else reduce_axis((0, n), f"k{i}") for i, n in enumerate(extents)]


def reduced(reducer: Callable[..., Any], item: Any, axes: Index) -> Any:
    """Reduce over a result of `axes_over`."""
    loops = [axis for axis in axes if isinstance(axis, Axis)]
    return reducer(item, loops) if loops else item


def label_sizes(terms: Sequence[Term]) -> dict[Hashable, Size]:
    found: dict[Hashable, list[Size]] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, shape_of(tensor), strict=True):
            found.setdefault(label, []).append(size)
    problem = f"the shapes {' and '.join(str(term.tensor.shape) for term in terms)} do not fit"
    return {label: broadcast_size(sizes, problem) for label, sizes in found.items()}


def contract(name: str, terms: Sequence[Term], kept: Sequence[Hashable], dtype: DType) -> Tensor:
    """Multiply the terms, and sum over the labels that are not kept, in the working type."""
    sizes, working = label_sizes(terms), working_type(dtype)
    summed = [label for label in sizes if label not in kept]
    axes = axes_over([sizes[label] for label in summed])
    times, total = (operator.and_, reducers.max) if dtype.is_bool else (operator.mul, reducers.sum)

    def value(*index: Any) -> Any:
        at = dict(zip([*kept, *summed], [*index, *axes], strict=True))
        items = [element(x, [at[label] for label in labels]).cast(working) for x, labels in terms]
        return reduced(total, reduce(times, items), axes)

    return stage([sizes[label] for label in kept], value, name)


def matrix_product(a: Tensor, b: Tensor, dtype: DType, name: str = "matmul") -> Tensor:
    """`matmul`, left in the working type."""
    problem = f"cannot multiply the shapes {a.shape} and {b.shape}"
    require(a.ndim > 0 and b.ndim > 0, problem, "multiply by a scalar with *")
    inner = [shape_of(a)[-1], shape_of(b)[max(b.ndim - 2, 0)]]
    agreed(inner, problem, "give the first as many columns as the second has rows")
    batch = list(range(max(a.ndim, b.ndim) - 2))
    left = Term(a, [*batch, "i", "k"][-a.ndim :])
    right = Term(b, [*batch, "k", "j"][-b.ndim :] if b.ndim > 1 else ["k"])
    kept = [*batch, *"i" * (a.ndim > 1), *"j" * (b.ndim > 1)]
    return contract(name, [left, right], kept, dtype)


@operation
def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector is a row or a column."""
    dtype = result_type(x1, x2)
    return converted(matrix_product(as_tensor(x1), as_tensor(x2), dtype), dtype)
