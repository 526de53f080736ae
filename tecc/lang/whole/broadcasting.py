"""NumPy's broadcasting, and stages that apply a scalar function to each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecc.ir.dtypes import DType
from tecc.ir.walk import postorder
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.operation import require, stage
from tecc.lang.whole.promotion import Operand, type_of, typed
from tecc.lang.whole.sizes import Index, Shape, Size, same, shape_of


def as_tensor(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    dtype = type_of(x)
    return stage((), lambda: typed(x, dtype), "scalar")


def agreed(sizes: Sequence[Size], problem: str, remedy: str) -> Size:
    """Require sizes to be equal, and return the simplest spelling among them."""
    if all(same(size, sizes[0]) for size in sizes):
        return sizes[0]
    best = min(sizes, key=lambda x: -1 if isinstance(x, int) else len(postorder([x.exact])))
    for size in sizes:
        require(convert(size).equal(best), problem, remedy)
    return best


def broadcast_size(sizes: Sequence[Size], problem: str) -> Size:
    remedy = "make the sizes equal; only a size that is declared as 1 broadcasts"
    return agreed([size for size in sizes if not same(size, 1)] or [1], problem, remedy)


def broadcast_shape(*shapes: Shape) -> Shape:
    problem = f"the shapes {' and '.join(map(str, shapes))} do not broadcast"
    return tuple(
        broadcast_size([shape[-i] for shape in shapes if i <= len(shape)], problem)
        for i in range(max(map(len, shapes), default=0), 0, -1)
    )


def require_broadcasts(x: Tensor, shape: Shape, what: str) -> None:
    problem = f"{what} has shape {x.shape}, which does not broadcast to {shape}"
    remedy = "make each of its sizes 1, or equal to the one there"
    require(x.ndim <= len(shape), problem, remedy)
    for own, wanted in zip(shape_of(x)[::-1], shape[::-1], strict=False):
        if not same(own, 1):
            agreed([own, wanted], problem, remedy)


def broadcast_index(x: Tensor, index: Index) -> list[Any]:
    """Return the element of `x` that stands at a position of the shape that it is broadcast to."""
    pairs = zip(shape_of(x), index[len(index) - x.ndim :], strict=True)
    return [0 if same(size, 1) else i for size, i in pairs]


def element(x: Operand, index: Index) -> Any:
    return x(*broadcast_index(x, index)) if isinstance(x, Tensor) else x


def each(name: str, function: Callable[..., Any], *operands: Operand) -> Tensor:
    """Declare the tensor of `function` applied to the operands' elements."""
    shape = broadcast_shape(*(shape_of(x) for x in operands if isinstance(x, Tensor)))
    return stage(shape, lambda *i: function(*(element(x, i) for x in operands)), name)


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if type_of(x) is dtype else each("astype", lambda a: a.cast(dtype), x)
