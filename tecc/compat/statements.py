"""Classic buffers, and the classic builder of statements."""

from __future__ import annotations

from typing import Any

import tecc
from tecc.compat.lanes import at_lane, lane_in, lane_of, split_dtype
from tecc.ir.stmt import Stmt
from tecc.lang import ir_builder
from tecc.lang.buffers import BufferView
from tecc.lang.expression import Expression, Value, convert


class Buffer(BufferView):
    """A buffer whose loads and stores may be of several neighbouring elements."""

    READ, WRITE = 1, 2

    def __init__(self, view: BufferView) -> None:
        vars(self).update(vars(view))

    def vload(self, begin: Any, dtype: Any = None) -> Expression:
        lanes = split_dtype(dtype)[1]
        return self[begin if lanes == 1 else _along(begin, lane_of(lanes))]

    def vstore(self, begin: Any, value: Value) -> Stmt:
        node = convert(value).node
        if (lane := lane_in(node)) is None:
            return super().vstore(begin, value)
        # All lanes are read before any is written.
        builder = IRBuilder()
        parts = [builder.let("lane", at_lane(node, lane, i)) for i in range(lane.count)]
        for position, part in enumerate(parts):
            builder.emit(super().vstore(_along(begin, position), part))
        return builder.get()

    def access_ptr(self, access_mask: Any, *args: Any, extent: Any = None, **kwargs: Any) -> Any:
        mask = {1: "r", 2: "w", 3: "rw"}.get(access_mask, access_mask)
        return super().access_ptr(mask, *args, **kwargs)


def _along(begin: Any, distance: Any) -> list[Any]:
    *outer, last = begin if isinstance(begin, list | tuple) else [begin]
    return [*outer, last + distance]


def decl_buffer(*args: Any, **kwargs: Any) -> Buffer:
    kwargs.pop("span", None)
    return Buffer(tecc.decl_buffer(*args, **kwargs))


class IRBuilder(ir_builder.IRBuilder):
    def emit(self, stmt: Any) -> None:
        super().emit(convert(stmt) if isinstance(stmt, int) else stmt)

    def for_range(  # type: ignore[override]
        self,
        begin: Value,
        end: Value,
        name: str = "i",
        dtype: Any = None,
        kind: str = "serial",
        for_type: str | None = None,
    ) -> Any:
        return super().for_range(begin, end, name, for_type or kind)

    def allocate(self, dtype: Any, shape: Any, name: str = "buf", scope: Any = None) -> Any:
        place = (scope or "").partition(".")[0].replace("warp", "shared")
        return super().allocate(dtype, shape, name, place)

    def buffer_ptr(self, buf: Any, shape: Any = None) -> Any:
        return super().buffer_ptr(
            buf if shape is None else decl_buffer(shape, buf.dtype, buf.name, buf.data)
        )

    def pointer(self, content_type: Any, name: str = "ptr", scope: str = "") -> Any:
        """Declare a flat array of any length, to be a parameter of a function."""
        return self.buffer_ptr(decl_buffer((tecc.var(f"{name}_size"),), content_type, name))

    def likely(self, expr: Any) -> Any:
        return expr


def create() -> IRBuilder:
    return IRBuilder()
