"""Buffers as users see them: `decl_buffer`, and the operands of `extern` and of intrinsics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError, Origin, here
from tecc.ir.build import flat_offset, load
from tecc.ir.dtypes import FLOAT32, parse_dtype
from tecc.ir.expr import TRUE, ZERO, Address, Buffer, Expr, WritableAddress
from tecc.ir.stmt import Stmt, Store
from tecc.lang.declare import checked_shape
from tecc.lang.expression import Expression, Value, convert, from_index
from tecc.lang.functions import Variable, checked_name


class Pointer(NamedTuple):
    """An address, which can only be passed to a C function."""

    node: Expr


class BufferView:
    """Describes an array in memory. Index it with one index per dimension, or one flat index."""

    def __init__(self, buffer: Buffer, *, is_input: bool = False) -> None:
        self.buffer: Final = buffer
        self.is_input = is_input
        self.name: Final = buffer.name
        self.dtype: Final = str(buffer.dtype)
        self.shape: Final = tuple(map(from_index, buffer.shape))
        self.strides: Final = tuple(map(from_index, buffer.strides or ()))
        self.elem_offset = from_index(ZERO)
        """How far its first element lies after `data`."""
        self.memory = buffer
        """The buffer that holds the elements. It is another one if `data=` was given."""
        self.broadcasts = False

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {self.dtype}, shape={self.shape})"

    def indices(self, index: Any) -> tuple[Expr, ...]:
        """Return the place in `memory` of an element."""
        given = index if isinstance(index, tuple | list) else (index,)
        if len(given) not in (1, len(self.shape)):
            raise ExpressionError(
                f"'{self.name}' has {len(self.shape)} dimensions, but gets {len(given)} indices",
                "give one index for each dimension, or a single flat one",
            )
        own = tuple(convert(one).as_index() for one in given)
        if self.memory is self.buffer:
            return own
        return (self.elem_offset.as_index() + flat_offset(self.buffer, own),)

    def __getitem__(self, index: Any) -> Expression:
        return Expression(load(self.memory, *self.indices(index)))

    vload = __getitem__

    def vstore(self, begin: Any, value: Value) -> Stmt:
        """Return the statement that writes one element, converted to the buffer's type."""
        return Store(self.memory, self.indices(begin), convert(value).promoted(self.buffer.dtype))

    def access_ptr(
        self, access_mask: str, ptr_type: str = "handle", content_lanes: int = 1, offset: Value = 0
    ) -> Pointer:
        """The address of the element at a flat `offset`. The mask is "r", "w" or "rw"."""
        if access_mask not in ("r", "w", "rw", "wr"):
            raise ExpressionError(f"{access_mask!r} is not an access mask", "use 'r', 'w' or 'rw'")
        kind = WritableAddress if "w" in access_mask else Address
        place = convert(offset) * content_lanes
        place = place if self.memory is self.buffer else place + self.elem_offset
        return Pointer(kind(self.memory, (place.as_index(),), TRUE))

    @property
    def data(self) -> Pointer:
        return Pointer((Address if self.is_input else WritableAddress)(self.memory, (ZERO,), TRUE))


def decl_buffer(
    shape: Any,
    dtype: object = None,
    name: str = "buffer",
    data: Pointer | None = None,
    strides: Sequence[Value] | None = None,
    elem_offset: Value | None = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> BufferView:
    """Describe the layout of an argument or an operand. With `data`, view another buffer anew.

    `strides` count elements. A `tecc.var` among them takes its value from the array that is bound.
    `scope`, `data_alignment` and `offset_factor` change nothing: any element-aligned array will do.
    """
    origin = here(f"buffer '{checked_name(name)}'")
    sizes = [size.as_index() for size in checked_shape(shape, origin)]
    steps = None if strides is None else [convert(stride).as_index() for stride in strides]
    if steps is not None and (len(steps) != len(sizes) or any(step.reads for step in steps)):
        remedy = "give an integer or a tecc.var for each dimension"
        raise ExpressionError(f"the strides {strides} do not fit the shape", remedy, origin)
    if buffer_type not in ("", "default", "auto_broadcast"):
        raise ExpressionError(f"{buffer_type!r} is no buffer type", "use 'auto_broadcast'", origin)
    element = FLOAT32 if dtype is None else parse_dtype(dtype)
    view = BufferView(Buffer(name, element, sizes, strides=steps))
    view.broadcasts = buffer_type == "auto_broadcast"
    offset = convert(0 if elem_offset is None else elem_offset)
    if data is not None:
        _point_at(view, data, offset, origin)
    # A variable takes its value from the array that is bound, whose data is its first element.
    elif not isinstance(offset, Variable) and offset.as_index() is not ZERO:
        remedy = "give data= too, or pass a slice of the array in the call"
        raise ExpressionError(f"an argument cannot have the offset {offset}", remedy, origin)
    return view


def _point_at(view: BufferView, data: Any, offset: Expression, origin: Origin) -> None:
    start = data.node if isinstance(data, Pointer) else None
    if not (isinstance(start, Address) and start.buffer.dtype is view.buffer.dtype):
        remedy = f"pass the .data of another {view.dtype} buffer, or leave it out"
        raise ExpressionError("data= does not point at elements of this type", remedy, origin)
    view.memory, view.is_input = start.buffer, not isinstance(start, WritableAddress)
    view.elem_offset = from_index(simplify(start.indices[0] + offset.as_index()))
