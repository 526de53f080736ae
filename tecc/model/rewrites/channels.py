"""Chooses the layout of each intermediate: which of its dimensions lies along memory.

Constant weights can be packed for free, so a sum over them is best vectorized along an axis of
theirs, such as the output channel of a convolution. The stages after it keep that axis last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, TypeVar

import numpy as np

from tecc.autoschedule.work import estimate
from tecc.ir.build import load
from tecc.ir.expr import ONE, Buffer, Expr, Load
from tecc.ir.walk import load_rewriter, loads_in
from tecc.lang.axis import Axis
from tecc.lang.constants import value_of
from tecc.lang.tensor import Body, ComputeOp, Tensor
from tecc.model.rewrites.products import weighted_sum
from tecc.model.rewrites.rewriting import Readers, redefined
from tecc.model.rewrites.tying import tied_constant

_LEAST_SIZE: Final = 16
"""A shorter axis would not fill a vector."""
_Item = TypeVar("_Item")


class Layouts:
    """A rule. What it moves is stored in its new order, and leaves a view in the old one."""

    def __init__(self) -> None:
        self.views: dict[Buffer, tuple[Buffer, int]] = {}
        """For each view, the buffer behind it and the dimension that comes last there."""
        self.moved: set[Buffer] = set()

    def __call__(self, op: ComputeOp, readers: Readers) -> Sequence[Tensor] | None:
        body = op.definition.map(load_rewriter(self._through_view))
        last = self._best_last_axis(op, body)
        if any(read.buffer in self.moved for read in loads_in(body.values)):
            body = _along_memory(body)
        if last is None or last is op.axis[-1]:
            return redefined(op, body).outputs
        body = _with_weights_along(last, body)
        dimension = [axis is last for axis in op.axis].index(True)
        stored = redefined(op, body, _to_the_end(op.axis, dimension))
        own = [Axis(axis.name, axis.extent) for axis in op.axis]
        at = _to_the_end([axis.symbol for axis in own], dimension)
        views = [redefined(op, Body((load(x.buffer, *at),)), own) for x in stored.outputs]
        for view, tensor in zip(views, stored.outputs, strict=True):
            self.views[view.output(0).buffer] = tensor.buffer, dimension
            self.moved.add(tensor.buffer)
        return [view.output(0) for view in views]

    def _through_view(self, read: Load) -> Expr:
        if read.buffer not in self.views:
            return read
        buffer, dimension = self.views[read.buffer]
        return read.moved(buffer, _to_the_end(read.indices, dimension))

    def _best_last_axis(self, op: ComputeOp, body: Body) -> Axis | None:
        long = [x for x in op.axis if x.extent is not None and estimate(x.extent) >= _LEAST_SIZE]
        if product := weighted_sum(op):
            for axis in reversed([x for x in long if x.symbol in product.weight.indices]):
                if axis.symbol in product.data.indices or axis.symbol not in product.data.vars:
                    return axis
        # A stage that only rearranges a tensor follows that tensor, wherever it came from.
        reads = loads_in(body.values)
        is_view = len(reads) == 1 and reads[0] is body.values[0]
        reads = [read for read in reads if is_view or read.buffer in self.moved]
        needed = {axis.symbol for axis in op.axis if axis.extent is not ONE}
        for read in (read for read in reads if needed <= read.vars):
            axes = [x for x in op.axis if read.indices and x.symbol in read.indices[-1].vars]
            if len(axes) == 1 and axes[0] in set(long):
                return axes[0]
        return None


def _to_the_end(items: Sequence[_Item], position: int) -> tuple[_Item, ...]:
    return (*items[:position], *items[position + 1 :], items[position])


def _along_memory(body: Body) -> Body:
    """Order the axes of a reduction as the dimensions of its data are now."""
    reduction = body.reduction
    reads = [read for read in loads_in(body.values) if value_of(read.buffer) is None]
    if reduction is None or any(bound.vars for bound in reduction.begins + reduction.extents):
        return body

    def depth(position: int) -> int:
        symbol = reduction.axes[position].symbol
        return max((d for d, x in enumerate(reads[0].indices) if symbol in x.vars), default=0)

    order = sorted(range(len(reduction.axes)), key=depth)
    axes = tuple(reduction.axes[position] for position in order)
    begins, extents = (tuple(x[p] for p in order) for x in (reduction.begins, reduction.extents))
    return Body(body.values, reduction._replace(axes=axes, begins=begins, extents=extents))


def _with_weights_along(last: Axis, body: Body) -> Body:
    """Weights that share the vector axis with the data are not packed, so they are moved here."""
    reads = loads_in(body.values)
    if not any(last.symbol in x.vars and value_of(x.buffer) is None for x in reads):
        return body

    def moved(read: Load) -> Expr:
        values = value_of(read.buffer)
        if values is None or last.symbol not in read.indices[:-1]:
            return read
        dimension = read.indices.index(last.symbol)
        tensor = tied_constant(np.moveaxis(values, dimension, -1), read.buffer.name)
        return read.moved(tensor.buffer, _to_the_end(read.indices, dimension))

    return body.map(load_rewriter(moved))
