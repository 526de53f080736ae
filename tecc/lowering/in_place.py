"""Finds the inputs that may be the very same array as an output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tecc.arith.poly import Poly
from tecc.ir.expr import Buffer
from tecc.ir.stmt import Scalar
from tecc.lowering.plan import Plan, Read


def in_place_pairs(
    roots: Sequence[Plan], reads: Mapping[Buffer, list[Read]], params: Sequence[Buffer | Scalar]
) -> frozenset[tuple[Buffer, Buffer]]:
    """An input may be overwritten if each element is last read no later than its own store."""
    order = {plan: position for position, plan in enumerate(roots)}
    writers = {buffer: plan for plan in roots for buffer in plan.storage}
    buffers = [param for param in params if isinstance(param, Buffer) and param.strides is None]

    def comes_in_time(read: Read, writer: Plan) -> bool:
        if read.reader is not writer:
            return order[read.reader.root] < order[writer]
        same_element = list(map(Poly.of, read.indices)) == list(map(Poly.of, writer.indices))
        return same_element and writer.work.body.reduction is None

    return frozenset(
        (source, output)
        for output in buffers
        if output in writers
        for source in buffers
        if source not in writers
        and source.dtype.bytes == output.dtype.bytes
        and len(source.shape) == len(output.shape)
        and all(comes_in_time(read, writers[output]) for read in reads.get(source, ()))
    )
