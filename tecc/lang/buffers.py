"""Buffers as users see them: `decl_buffer`, and the operands of `extern` and of intrinsics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from tecc.errors import ExpressionError, here
from tecc.ir.build import load
from tecc.ir.dtypes import FLOAT32, parse_dtype
from tecc.ir.expr import TRUE, ZERO, Address, Buffer, Expr, WritableAddress
from tecc.ir.stmt import Stmt, Store
from tecc.lang.declare import checked_shape
from tecc.lang.expression import Expression, Value, convert, from_index
from tecc.lang.functions import checked_name


class Pointer(NamedTuple):
    """An address, which can only be passed to a C function."""

    node: Expr


class BufferView:
    """Describes an array in memory. Index it with one index per dimension, or one flat index."""

    def __init__(self, buffer: Buffer, *, is_input: bool = False) -> None:
        self.buffer: Final = buffer
        self.is_input: Final = is_input
        self.name: Final = buffer.name
        self.dtype: Final = str(buffer.dtype)
        self.shape: Final = tuple(map(from_index, buffer.shape))
        self.strides: Final = tuple(map(from_index, buffer.strides or ()))
        self.elem_offset: Final = from_index(ZERO)
        """Always 0: `data` points at the first element."""

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {self.dtype}, shape={self.shape})"

    def indices(self, index: Any) -> tuple[Expr, ...]:
        given = index if isinstance(index, tuple | list) else (index,)
        if len(given) not in (1, len(self.shape)):
            raise ExpressionError(
                f"'{self.name}' has {len(self.shape)} dimensions, but gets {len(given)} indices",
                "give one index for each dimension, or a single flat one",
            )
        return tuple(convert(one).as_index() for one in given)

    def __getitem__(self, index: Any) -> Expression:
        return Expression(load(self.buffer, *self.indices(index)))

    vload = __getitem__

    def vstore(self, begin: Any, value: Value) -> Stmt:
        """Return the statement that writes one element, converted to the buffer's type."""
        return Store(self.buffer, self.indices(begin), convert(value).promoted(self.buffer.dtype))

    def access_ptr(
        self, access_mask: str, ptr_type: str = "handle", content_lanes: int = 1, offset: Value = 0
    ) -> Pointer:
        """The address of the element at a flat `offset`. The mask is "r", "w" or "rw"."""
        if access_mask not in ("r", "w", "rw", "wr"):
            raise ExpressionError(f"{access_mask!r} is not an access mask", "use 'r', 'w' or 'rw'")
        kind = WritableAddress if "w" in access_mask else Address
        return Pointer(kind(self.buffer, ((convert(offset) * content_lanes).as_index(),), TRUE))

    @property
    def data(self) -> Pointer:
        return self.access_ptr("r" if self.is_input else "rw")


def decl_buffer(
    shape: Any,
    dtype: object = None,
    name: str = "buffer",
    *,
    strides: Sequence[Value] | None = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
) -> BufferView:
    """Describe the layout of an argument, or of an intrinsic's operand.

    `strides` count elements. A `tecc.var` among them takes its value from the array that is bound.
    The last three parameters change nothing: any element-aligned array is accepted.
    """
    origin = here(f"buffer '{checked_name(name)}'")
    sizes = [size.as_index() for size in checked_shape(shape, origin)]
    steps = None if strides is None else [convert(stride).as_index() for stride in strides]
    if steps is not None and (len(steps) != len(sizes) or any(step.reads for step in steps)):
        remedy = "give an integer or a tecc.var for each dimension"
        raise ExpressionError(f"the strides {strides} do not fit the shape", remedy, origin)
    element = FLOAT32 if dtype is None else parse_dtype(dtype)
    return BufferView(Buffer(name, element, sizes, strides=steps))
