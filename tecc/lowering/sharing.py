"""Finds the kernels that differ only in their buffers, so that each is compiled once."""

from __future__ import annotations

from dataclasses import replace

from tecc.ir.expr import Buffer, Var
from tecc.ir.stmt import Again, Function, Produce, Stmt, block, statements
from tecc.ir.walk import free_buffers, free_vars
from tecc.lang.fingerprint import fingerprint

Seen = dict[object, tuple[int, list[Buffer]]]
"""For each form of kernel: its number, and the buffers that it was first met with."""


def share_kernels(function: Function, seen: Seen | None = None) -> Function:
    """Put an `Again` for each root stage that repeats an earlier one. The passes skip those.

    The functions of a module may share `seen`. A kernel is simplified with what its function
    checks at entry, so it serves only those that check the same.
    """
    aliased = {buffer for pair in function.in_place for buffer in pair}
    first = {} if seen is None else seen
    known: set[object] = {check.condition for check in function.requirements}
    for param in function.params:
        known |= {x for x in param.shape if x.vars} if isinstance(param, Buffer) else {param}
    checked = frozenset(known)

    def shared(stmt: Stmt) -> Stmt:
        # On a GPU, an extern stage may yet become several kernels.
        if not isinstance(stmt, Produce) or stmt.is_extern:
            return stmt
        buffers = free_buffers(stmt)
        sizes = _sizes(stmt, buffers)
        # The sizes are listed first, so that the form tells which of them is used where.
        form = fingerprint([*sizes, stmt.body], follows_tensors=False)
        key = form, checked, *sizes, *(buffer in aliased for buffer in buffers)
        if key in first:
            number, own = first[key]
            return Again(number, tuple(zip(own, buffers, strict=True)))
        first[key] = len(first), buffers
        return replace(stmt, number=len(first) - 1)

    return replace(function, body=block(map(shared, statements(function.body))))


def _sizes(stmt: Stmt, buffers: list[Buffer]) -> list[Var]:
    """Until the accesses are flat, a size may appear only in the layout of a buffer."""
    layouts = [size for buffer in buffers for size in (*buffer.shape, *(buffer.strides or ()))]
    used = {*free_vars(stmt), *(var for size in layouts for var in size.vars)}
    return sorted(used, key=lambda var: var.serial)
