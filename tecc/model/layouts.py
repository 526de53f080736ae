"""Views of arrays, as expressions on the memory behind them.

A transposed, reversed or broadcast array is declared as a stage that reads a plain one. So the
scheduler sees how the elements really lie, and needs to know nothing of strides.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tecc.ir.dtypes import DType
from tecc.ir.operators import Array
from tecc.lang.buffers import BufferView, decl_buffer
from tecc.lang.declare import compute, placeholder
from tecc.lang.functions import var
from tecc.lang.tensor import Tensor


class Layout(NamedTuple):
    """How a view that is not contiguous lies in memory. None stands for one that is."""

    order: tuple[int, ...]
    """Its dimensions, from the longest stride to the shortest. Broadcast ones are left out."""
    backward: tuple[int, ...]
    has_gaps: bool = False
    has_steps: bool = False
    """Whether even the last dimension of `order` has gaps."""


def layout_of(array: Array) -> Layout | None:
    if array.flags.c_contiguous:
        return None
    moving = [d for d in range(array.ndim) if array.strides[d] and array.shape[d] > 1]
    order = tuple(sorted(moving, key=lambda d: -abs(array.strides[d])))
    layout = Layout(order, tuple(d for d in moving if array.strides[d] < 0))
    stored = storage_of(array, layout)
    if stored.flags.c_contiguous:
        return layout
    return layout._replace(has_gaps=True, has_steps=stored.strides[-1] != array.itemsize)


def storage_of(array: Array, layout: Layout | None) -> Array:
    """Return the view of the same memory whose strides are positive and descending."""
    if layout is None:
        return array
    index = [
        slice(None, None, -1 if d in layout.backward else 1) if d in layout.order else 0
        for d in range(array.ndim)
    ]
    kept = sorted(layout.order)
    return array[*index, ...].transpose([kept.index(d) for d in layout.order])


class Input(NamedTuple):
    seen: Tensor
    """What the traced function gets."""
    stored: Tensor
    """What the compiled function takes."""
    strided: BufferView | None


def declare_input(name: str, dtype: DType, shape: Sequence[Any], layout: Layout | None) -> Input:
    if layout is None:
        tensor = placeholder(shape, dtype.numpy, name)
        return Input(tensor, tensor, None)
    stored = placeholder([shape[d] for d in layout.order], dtype.numpy, name)

    def element(*i: Any) -> Any:
        return stored(
            *(shape[d] - 1 - i[d] if d in layout.backward else i[d] for d in layout.order)
        )

    strides: list[Any] = [var(f"{name}.stride{d}") for d in layout.order]
    if not layout.has_steps:
        strides[-1:] = [1]
    strided = (
        decl_buffer(stored.shape, stored.dtype, name, strides=strides) if layout.has_gaps else None
    )
    return Input(compute(shape, element, name), stored, strided)
