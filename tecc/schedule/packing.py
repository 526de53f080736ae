"""`pack`: stores the parts of a body that depend on only some of its axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tecc.arith.simplify import simplify
from tecc.ir.build import all_of, load, maximum, select
from tecc.ir.dtypes import DATA_TYPES
from tecc.ir.expr import ONE, ZERO, Address, Cast, Expr, ExternCall, Fault, Load, Var
from tecc.ir.walk import postorder, replacer, substituter
from tecc.lang.axis import Axis, AxisVar
from tecc.lang.bounds import domains, in_bounds, size_domain
from tecc.lang.laziness import item_reads
from tecc.lang.tensor import Body, ComputeOp
from tecc.schedule.layout import derived_op
from tecc.schedule.stage import Stage


def axes_in(expr: Expr) -> frozenset[Var]:
    return frozenset(var for var in expr.vars if isinstance(var, AxisVar))


def without_unit_axes(stage: Stage, body: Body, kept: Collection[Axis] = ()) -> Body:
    """Put 0 for each data axis of one element, so that no part of the body depends on it."""
    sizes = zip(stage.op.axis, stage.op.output(0).buffer.shape, strict=True)
    zeros = {axis.symbol: ZERO for axis, size in sizes if size is ONE and axis not in set(kept)}
    return body.map(substituter(zeros), lambda setup: setup) if zeros else body


def parts_within(body: Body, axes: frozenset[Var]) -> list[Expr]:
    """Return the largest parts of a body that read memory, use no other axes, and can be stored."""
    pinned: set[Expr] = set()
    for node in postorder(body.values, enter=lambda node: node.reads):
        # These may fail or have effects, so they must happen just when the body says.
        is_gather = isinstance(node, Load) and any(operand.reads for operand in node.operands)
        is_pinned = is_gather or isinstance(node, Fault | ExternCall | Address)
        if is_pinned or not pinned.isdisjoint(node.operands):
            pinned.add(node)
    if body.reduction and body.reduction.fuses_product:
        pinned.add(body.values[0])  # Storing the product would round it.

    def is_part(node: Expr) -> bool:
        is_free = node.reads and node not in pinned
        return is_free and node.dtype in DATA_TYPES and axes_in(node) <= axes and not _widens(node)

    nodes = postorder(body.values, enter=lambda node: node.reads and not is_part(node))
    return list(filter(is_part, nodes))


def _widens(node: Expr) -> bool:
    """Narrow integers are stored as they are, so that dot instructions can still take them."""
    if not (isinstance(node, Cast) and node.dtype.is_integer and node.value.dtype.is_integer):
        return False
    return node.value.dtype.bits < node.dtype.bits


def pack_parts(stage: Stage, body: Body, axes: Sequence[Axis]) -> ComputeOp:
    """Make `stage`, whose inlined body is `body`, read its parts on `axes` from a new compute."""
    spans = _spans(stage, body, axes)
    body, symbols = without_unit_axes(stage, body, axes), frozenset(axis.symbol for axis in axes)
    parts = [part for part in parts_within(body, symbols) if axes_in(part) == symbols]
    if not parts:
        problem = f"no part of the body reads memory and depends on just {list(axes)}"
        raise stage.error(problem, "list the axes in the subscripts of one operand")

    own = [Axis(axis.name, extent) for axis, (_, extent) in zip(axes, spans, strict=True)]
    places = zip(axes, own, spans, strict=True)
    move = substituter({old.symbol: begin + new.symbol for old, new, (begin, _) in places})
    name = f"{stage.name}.pack"
    draft = derived_op(name, stage.op.origin, own, Body(tuple(map(move, parts))))
    values = tuple(_without_stray_reads(draft, value) for value in draft.definition.values)
    packed = derived_op(name, stage.op.origin, own, Body(values))

    indices = [axis.symbol - begin for axis, (begin, _) in zip(axes, spans, strict=True)]
    reads = {part: load(t.buffer, *indices) for part, t in zip(parts, packed.outputs, strict=True)}
    redirect = replacer(reads, lambda old, _: reads[old])
    stage.redefine(Body(tuple(map(redirect, body.values)), body.reduction))
    return packed


def _spans(stage: Stage, body: Body, axes: Sequence[Axis]) -> list[tuple[Expr, Expr]]:
    """Return the start and the extent of each axis."""
    known = {axis: (axis.begin, axis.extent) for axis in stage.op.axis}
    if reduction := body.reduction:
        ranges = zip(reduction.begins, reduction.extents, strict=True)
        known.update(zip(reduction.axes, ranges, strict=True))
    if not all(isinstance(axis, Axis) and axis in known for axis in axes):
        raise stage.error(f"cannot pack along {list(axes)}", f"use some of its axes: {list(known)}")
    if len(set(axes)) < len(axes):
        raise stage.error(f"pack got an axis twice in {list(axes)}", "name each axis once")
    for axis in axes:
        if any(bound.reads or axes_in(bound) for bound in known[axis]):
            problem = "pack needs a range that depends on neither data nor another axis"
            raise stage.error(problem, "move the limit into where=", axis)
    # The range of a reduction may be negative, and a size may not, even if there are no results.
    facts = size_domain([stage.op.output(0), *stage.op.input_tensors], memory_is_fixed=True).facts
    return [(known[axis][0], simplify(maximum(known[axis][1], 0), facts)) for axis in axes]


def _without_stray_reads(op: ComputeOp, part: Expr) -> Expr:
    """The body may have read a part only under a condition, or not at all if a loop is empty."""
    facts = domains(op, op.definition)[1].facts
    reads = item_reads(Body((part,)))
    always = [node for node, path in reads.items() if isinstance(node, Load) and not path]
    return select(all_of(in_bounds(read, facts) for read in always), part, 0)
