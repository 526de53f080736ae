"""`einsum`, and the products of layers."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Final

from tecc.errors import ExpressionError
from tecc.ir.dtypes import DType
from tecc.lang import reducers
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import (
    agreed,
    as_tensor,
    broadcast_shape,
    converted,
    each,
    element,
    require_broadcasts,
)
from tecc.lang.whole.contraction import Term, axes_over, contract, label_sizes, reduced
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, number_type, result_type, working_type
from tecc.lang.whole.sizes import Index, Size, shape_of
from tecc.lang.whole.slicing import positions

_SUBSCRIPTS: Final = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_EXAMPLE: Final = 'write them as in "ij,jk->ik" or "...qd,...kd->...qk"'
_SYMBOLIC_GUESS: Final = 256
"""The size that a symbolic dimension counts as when the order of the products is chosen."""


@operation
def einsum(subscripts: str, *operands: Operand) -> Tensor:
    """NumPy's Einstein summation. Three or more operands are multiplied a pair at a time."""
    terms, kept = _parse(subscripts, [as_tensor(x) for x in operands])
    dtype = result_type(*operands)
    if len(terms) > 1:
        terms = [_summed_alone(term, terms, kept, dtype) for term in terms]
    while len(terms) > 2:
        pair = min(itertools.combinations(range(len(terms)), 2), key=lambda p: _cost(terms, p))
        both, others = [terms[i] for i in pair], [x for i, x in enumerate(terms) if i not in pair]
        terms = [*others, _partial(both, others, kept, dtype)]
    return converted(contract("einsum", terms, kept, dtype), dtype)


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[Term], list[Hashable]]:
    require(isinstance(subscripts, str), "the subscripts are not a string", _EXAMPLE)
    left, arrow, right = "".join(subscripts.split()).partition("->")
    texts = left.split(",")
    problem = f"{subscripts!r} is for {len(texts)} operands, but there are {len(tensors)}"
    require(len(texts) == len(tensors), problem, _EXAMPLE)
    terms = []
    for text, x in zip(texts, tensors, strict=True):
        labels = _labels(text, x.ndim - len(text.replace("...", "")))
        problem = f"{text!r} does not fit the shape {x.shape}"
        require(len(labels) == x.ndim, problem, "give one letter for each dimension, or '...'")
        for label in labels:
            twins = [size for size, own in zip(shape_of(x), labels, strict=True) if own == label]
            agreed(twins, problem, "repeat a letter only for dimensions of one size")
        terms.append(Term(x, labels))
    counts = Counter(label for term in terms for label in term.labels)
    dots = sum(isinstance(label, int) for label in counts)
    if not arrow:
        right = "..." + "".join(
            sorted(x for x, n in counts.items() if isinstance(x, str) and n == 1)
        )
    kept = _labels(right, dots)
    require(not dots or "..." in right, f"the result {right!r} has no '...'", "add it")
    problem = f"the result {right!r} repeats a letter, or has one that no operand has"
    require(len(set(kept) & set(counts)) == len(kept), problem, _EXAMPLE)
    return terms, kept


def _labels(text: str, dots: int) -> list[Hashable]:
    """The dimensions of `...` are numbered from the right, as broadcasting aligns them."""
    if not (match := _SUBSCRIPTS.fullmatch(text)):
        raise ExpressionError(f"cannot read the subscripts {text!r}", _EXAMPLE)
    return [*match[1], *range(-dots if match[2] else 0, 0), *match[3]]


def _cost(terms: Sequence[Term], pair: Sequence[int]) -> int:
    sizes = label_sizes([terms[i] for i in pair]).values()
    return math.prod(size if isinstance(size, int) else _SYMBOLIC_GUESS for size in sizes)


def _needed(terms: Sequence[Term], others: Sequence[Term], kept: list[Hashable]) -> list[Hashable]:
    wanted = {*kept, *(label for term in others for label in term.labels)}
    return [x for x in dict.fromkeys(x for term in terms for x in term.labels) if x in wanted]


def _partial(terms: list[Term], others: list[Term], kept: list[Hashable], dtype: DType) -> Term:
    labels = _needed(terms, others, kept)
    return Term(contract("einsum.part", terms, labels, dtype), labels)


def _summed_alone(term: Term, terms: list[Term], kept: list[Hashable], dtype: DType) -> Term:
    """Sum over the letters that only this operand has, before any product."""
    others = [other for other in terms if other is not term]
    is_all_needed = len(_needed([term], others, kept)) == len(set(term.labels))
    return term if is_all_needed else _partial([term], others, kept, dtype)


@operation
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (outputs, inputs)."""
    x, w = as_tensor(input), as_tensor(weight)
    problem = f"an input of shape {x.shape} does not fit a weight of shape {w.shape}"
    remedy = "give the weight the shape (outputs, inputs), and the input (..., inputs)"
    require(x.ndim > 0 and w.ndim in (1, 2), problem, remedy)
    agreed([shape_of(x)[-1], shape_of(w)[-1]], problem, remedy)
    dtype = result_type(x, w, *[bias] * (bias is not None))
    rows, columns = range(x.ndim - 1), "j" * (w.ndim - 1)
    terms = [Term(x, [*rows, "k"]), Term(w, [*columns, "k"])]
    total = contract("linear", terms, [*rows, *columns], dtype)
    if bias is None:
        return converted(total, dtype)
    offset = as_tensor(bias)
    require_broadcasts(offset, shape_of(total), "the bias")
    return each("linear.bias", lambda y, b: (y + b.astype(y.dtype)).cast(dtype), total, offset)


@operation
def indexed_linear(
    input: Tensor, weight: Tensor, indices: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`linear`, in which each row picks one of the weights (experts, outputs, inputs).

    `indices` and the rows of the input, (..., inputs), broadcast. `bias` is (experts, outputs).
    """
    x, w, chosen = as_tensor(input), as_tensor(weight), positions(indices)
    problem = f"an input of shape {x.shape} does not fit a weight of shape {w.shape}"
    remedy = "give the weight the shape (experts, outputs, inputs), and the input (..., inputs)"
    require(x.ndim > 0 and w.ndim == 3, problem, remedy)
    axes = axes_over([agreed([shape_of(x)[-1], shape_of(w)[-1]], problem, remedy)])
    shape = (*broadcast_shape(shape_of(x)[:-1], shape_of(chosen)), shape_of(w)[1])
    dtype = number_type(x, w, *[bias] * (bias is not None))
    working, expert = working_type(dtype), _checked_choice(chosen, shape_of(w)[0])

    def product(*index: Any) -> Any:
        *row, j = index
        factors = element(x, [*row, *axes]), w(expert(row), j, *axes)
        return reduced(reducers.sum, factors[0].cast(working) * factors[1].cast(working), axes)

    total = stage(shape, product, "indexed_linear")
    if bias is None:
        return converted(total, dtype)
    offsets = as_tensor(bias)
    require_broadcasts(offsets, shape_of(w)[:2], "the bias")

    def biased(*index: Any) -> Any:
        offset = element(offsets, [expert(index[:-1]), index[-1]])
        return (total(*index) + offset.cast(working)).cast(dtype)

    return stage(shape, biased, "indexed_linear.bias")


def _checked_choice(indices: Tensor, count: Size) -> Callable[[Index], Any]:
    """Check each index once, in a stage of its own, so that the product's loop has no check."""
    require(convert(count) > 0, "the weight has no experts", "give it one or more")
    experts = stage((count,), lambda i: i, "experts")
    checked = stage(indices.shape, lambda *i: experts(indices(*i)), "indexed_linear.experts")
    return lambda row: reducers.min(reducers.max(element(checked, row), 0), count - 1)
