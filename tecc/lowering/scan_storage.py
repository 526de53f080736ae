"""Finds how few rows of a scan's result have to be stored at once."""

from __future__ import annotations

from collections.abc import Sequence

from tecc.arith.poly import Poly
from tecc.ir.expr import Address, Buffer, Const
from tecc.ir.walk import loads_in
from tecc.lang.scan import ScanOp
from tecc.lowering.plan import Read


def rows_to_keep(op: ScanOp, state: Buffer, reads: Sequence[Read]) -> int | None:
    """Return the size of a ring that can hold a result, or None if it needs all of its rows.

    `state` is how the step reads that result, and `reads` are those from after the scan. A ring
    will do if each of them stays a fixed distance from the newest row.
    """
    rows = state.shape[0]
    steps = [(x.axis[0].symbol, loads_in(x.definition.exprs())) for x in op.step]
    later = loads_in(expr for read in reads for expr in read.reader.work.body.exprs())
    # A C function may go anywhere from the address that it is given.
    if any(isinstance(x, Address) for loads in (later, *(x for _, x in steps)) for x in loads):
        return None
    spans = [Poly.of(op.first_row), *(Poly.of(rows) - Poly.of(read.indices[0]) for read in reads)]
    for time, loads in steps:
        spans += [Poly.of(time) + 1 - Poly.of(x.indices[0]) for x in loads if x.buffer is state]
    known = [span.constant for span in spans if span.constant is not None]
    if len(known) < len(spans) or (isinstance(rows, Const) and max(known) >= rows.value):
        return None
    return max(*known, 1)
