"""Gives each access a single index."""

from __future__ import annotations

from tecc.ir.build import flat_offset
from tecc.ir.stmt import Stmt
from tecc.ir.walk import map_accesses
from tecc.lowering.context import Context


def flatten_buffers(body: Stmt, context: Context) -> Stmt:
    return map_accesses(body, lambda buffer, indices: (buffer, (flat_offset(buffer, indices),)))
