"""Finds the inputs that may be the very same array as an output."""

from __future__ import annotations

from tecc.arith.poly import Poly
from tecc.ir.expr import Buffer
from tecc.lang.state import updated_by
from tecc.lowering.placement import Placement
from tecc.lowering.plan import Plan, Read


def in_place_pairs(placement: Placement) -> frozenset[tuple[Buffer, Buffer]]:
    """An input may be overwritten if each element is last read no later than its own store."""
    order = {plan: position for position, plan in enumerate(placement.plans)}
    first_writer = {buffer: plan for plan in reversed(placement.plans) for buffer in plan.storage}
    buffers = [param for param in placement.arguments.values() if param.strides is None]

    def comes_in_time(read: Read, writer: Plan) -> bool:
        reader = read.reader
        if reader is not writer:
            return order[placement.outermost(reader)] < order[writer]
        same_element = list(map(Poly.of, read.indices)) == list(map(Poly.of, writer.indices))
        is_plain = writer.work.body.reduction is None and writer.stage.tensorization is None
        return same_element and is_plain

    def is_harmless(source: Buffer, output: Buffer) -> bool:
        writer = first_writer[output]
        return (
            source.dtype.bytes == output.dtype.bytes
            and len(source.shape) == len(output.shape)
            and all(comes_in_time(read, writer) for read in placement.reads[source])
            and all(order[plan] < order[writer] for plan in placement.opaque_readers[source])
        )

    # State is read as well as written, so it is never the same array as another argument.
    outputs = [x for x in buffers if x in first_writer and not updated_by(first_writer[x].stage.op)]
    inputs = [buffer for buffer in buffers if buffer not in first_writer]
    return frozenset((a, b) for b in outputs for a in inputs if is_harmless(a, b))
