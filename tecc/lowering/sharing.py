"""Finds the kernels that differ only in their buffers, so that each is compiled once."""

from __future__ import annotations

from dataclasses import replace

from tecc.ir.expr import Buffer
from tecc.ir.stmt import Again, Function, Produce, Stmt, block, statements
from tecc.ir.walk import free_buffers, free_vars
from tecc.lang.fingerprint import fingerprint


def share_kernels(function: Function) -> Function:
    """Put an `Again` for each root stage that repeats an earlier one. The passes skip those."""
    aliased = {buffer for pair in function.in_place for buffer in pair}
    first: dict[object, tuple[int, list[Buffer]]] = {}

    def shared(stmt: Stmt) -> Stmt:
        # On a GPU, an extern stage may yet become several kernels.
        if not isinstance(stmt, Produce) or stmt.is_extern:
            return stmt
        buffers = free_buffers(stmt)
        form = fingerprint([stmt.body], follows_tensors=False)
        key = form, *free_vars(stmt), *(buffer in aliased for buffer in buffers)
        if key in first:
            number, own = first[key]
            return Again(number, tuple(zip(own, buffers, strict=True)))
        first[key] = len(first), buffers
        return replace(stmt, number=len(first) - 1)

    return replace(function, body=block(map(shared, statements(function.body))))
