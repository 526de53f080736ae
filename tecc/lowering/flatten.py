"""Gives each access a single index."""

from __future__ import annotations

from tecc.ir.expr import ZERO, Buffer, Expr
from tecc.ir.stmt import Stmt
from tecc.ir.walk import map_accesses
from tecc.lowering.context import Context


def flatten_buffers(body: Stmt, context: Context) -> Stmt:
    return map_accesses(body, lambda buffer, indices: (buffer, (_offset(buffer, indices),)))


def _offset(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
    offset = ZERO
    for dimension, index in enumerate(indices):
        if buffer.strides is None:
            offset = offset * buffer.shape[dimension] + index if dimension else index
        else:
            offset += index * buffer.strides[dimension]
    return offset
