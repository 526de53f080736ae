"""Replaces the innermost loops of a stage with an intrinsic, once they are shown to match it."""

from __future__ import annotations

from collections.abc import Sequence

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplified_poly, simplify
from tecc.errors import ScheduleError
from tecc.ir.build import flat_offset, load, strides_of
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import ONE, TRUE, ZERO, Buffer, Expr, Load, Var
from tecc.ir.printer import show
from tecc.ir.stmt import LoopKind, Stmt, block
from tecc.ir.walk import map_accesses, map_exprs, substituter
from tecc.lang.axis import Axis
from tecc.lang.multiply_add import fuse_multiply_adds
from tecc.lowering.externs import guard_statements
from tecc.lowering.nest import nest, store_all
from tecc.lowering.plan import Loop, Plan


def tensorized(plan: Plan, guards: Sequence[Expr], facts: Facts) -> Stmt:
    """Return the statement of a stage that has a `tensorize` step."""
    assert plan.stage.tensorization is not None
    axis, intrin, _ = plan.stage.tensorization
    first = [loop.axis is axis for loop in plan.loops].index(True)
    outer, match = plan.loops[:first], _Match(plan, plan.loops[first:])
    # The data guards also go around the reset, which runs even if the reduction is empty.
    for loop in plan.loops:
        facts = facts if loop.axis.is_reduction else facts.in_loop(loop.var, ZERO, loop.extent)
    data = match.outside(guards, facts)
    every = data + match.outside([g.condition for g in plan.guards if g.is_reduction], match.facts)
    reduction = plan.work.body.reduction
    start = next((i for i, x in enumerate(outer) if x.axis.is_reduction and x.repeats), None)
    if reduction is None or (start is None and intrin.body and every == data):
        return nest(outer, every, match.instance(intrin.body, "body"), attach=True)
    start = len(outer) if start is None else start
    if intrin.reset:
        reset = match.instance(intrin.reset, "reset")
    else:
        tile = [loop for loop in match.loops if not loop.axis.is_reduction]
        reset = nest(
            tile, [], store_all(plan.storage, plan.indices, reduction.init, plan), attach=False
        )
    around = [loop for loop in outer[start:] if not loop.axis.is_reduction]
    update = nest(outer[start:], every, match.instance(intrin.update, "update"), attach=True)
    body = block([nest(around, data, reset, attach=False), update])
    return nest(outer[:start], [], body, attach=True)


class _Match:
    """Finds the tile of a tensor that each of the intrinsic's operands stands for."""

    def __init__(self, plan: Plan, loops: list[Loop]) -> None:
        assert plan.stage.tensorization is not None
        _, self.intrin, self.origin = plan.stage.tensorization
        self.loops, self.facts = loops, loops[-1].facts
        self.inner = {loop.var for loop in loops}
        self.values: dict[Var, Expr] = {}
        """What each axis, size, stride and scalar of the intrinsic is."""
        self.tiles: dict[Buffer, tuple[Buffer, list[Expr]]] = {}
        if plan.work.item_checks or plan.work.setup_checks or plan.predicate:
            raise self.mismatch(
                "the stage has indices that are checked at run time, or a predicate"
            )
        for loop in plan.loops:
            is_in_order = loop.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
            if not is_in_order and (loop in loops or loop.axis.is_reduction):
                raise self.mismatch(f"the loop '{loop.axis.name}' is marked {loop.kind}")
            if loop.attached and loop in loops:
                raise self.mismatch(f"a stage is attached at '{loop.axis.name}'")
        self.match_loops(plan)
        self.match_bodies(plan)

    def mismatch(self, reason: str) -> ScheduleError:
        return ScheduleError(
            f"these loops do not match the intrinsic '{self.intrin.name}': {reason}",
            "split and reorder so that they compute exactly one whole tile of the intrinsic",
            self.origin,
        )

    def match_loops(self, plan: Plan) -> None:
        moving = [loop for loop in self.loops if loop.repeats]
        data = [loop for loop in moving if not loop.axis.is_reduction]
        data.sort(key=lambda x: [x.var in index.vars for index in plan.indices], reverse=True)
        self.pair(self.intrin.op.axis, data, "data")
        self.pair(
            self.intrin.op.reduce_axis, [x for x in moving if x.axis.is_reduction], "reduction"
        )

    def pair(self, axes: Sequence[Axis], loops: Sequence[Loop], kind: str) -> None:
        self.values.update({axis.symbol: axis.begin for axis in axes})
        axes = [axis for axis in axes if axis.extent is not ONE]
        given = [simplify(loop.extent) for loop in loops]
        pairs = list(zip(axes, loops, given, strict=False))
        if len(axes) != len(loops) or not all(self.bind(a.extent or ONE, x) for a, _, x in pairs):
            wanted = [show(axis.extent or ONE) for axis in axes]
            reason = f"its {kind} loops have extents ({', '.join(wanted)})"
            raise self.mismatch(f"{reason}, and these have ({', '.join(map(show, given))})")
        self.values.update({axis.symbol: axis.begin + loop.var for axis, loop, _ in pairs})

    def bind(self, pattern: Expr, value: Expr) -> bool:
        """Give a free variable of the intrinsic its value, or check that two values are equal."""
        if isinstance(pattern, Var) and pattern not in self.values:
            self.values[pattern] = value
            return pattern.dtype is value.dtype and self.inner.isdisjoint(value.vars)
        known = simplify(substituter(self.values)(pattern), self.facts)
        return known is simplify(value, self.facts)

    def match_bodies(self, plan: Plan) -> None:
        op, (values, reduction) = self.intrin.op, plan.work.body
        patterns, model = fuse_multiply_adds(op.definition)
        if len(patterns) != len(values) or (model is None) != (reduction is None):
            raise self.mismatch("only one of them reduces, or they have different outputs")
        pending = list(zip(patterns, values, strict=True))
        if model and reduction:
            sides = reduction.combiner.accumulators, reduction.combiner.items
            is_typed = [x.dtype for x in patterns] == [x.dtype for x in values]
            if not is_typed or model.combiner.merge(*sides) != reduction.combiner.results:
                raise self.mismatch("they have different reducers or dtypes")
            pending += [
                (model.where, reduction.where),
                *zip(model.init, reduction.init, strict=True),
            ]
        for tensor, storage in zip(op.outputs, plan.storage, strict=True):
            element = load(tensor.buffer, *(axis.symbol for axis in op.axis))
            pending.append((element, load(storage, *plan.indices)))
        seen = set(pending)
        while pending:
            for pair in self.match_nodes(*pending.pop()):
                pending += [] if pair in seen else [pair]
                seen.add(pair)

    def match_nodes(self, pattern: Expr, node: Expr) -> list[tuple[Expr, Expr]]:
        """Compare two nodes, and return the pairs of operands that must match too."""
        if pattern.dtype is node.dtype:
            if isinstance(pattern, Load) and isinstance(node, Load):
                self.match_tile(pattern, node)
                return []
            if pattern.dtype is INDEX or not pattern.operands:
                if not node.reads and self.bind(pattern, node):
                    return []
            elif _has_same_shape(pattern, node):
                return list(zip(pattern.operands, node.operands, strict=True))
        theirs, ours = (f"{show(x)} ({x.dtype})" for x in (pattern, simplify(node, self.facts)))
        raise self.mismatch(f"it has {theirs} where the stage has {ours}")

    def match_tile(self, pattern: Load, node: Load) -> None:
        spare = len(node.indices) - len(pattern.indices)
        offsets = [ZERO] * spare + list(map(substituter(self.values), pattern.indices))
        corner = [
            simplified_poly(a - b, self.facts) for a, b in zip(node.indices, offsets, strict=False)
        ]
        tile = node.buffer, [start.expr() for start in corner]
        if (
            spare < 0
            or node.mask is not TRUE
            or any(start.uses(self.inner) for start in corner)
            or self.tiles.setdefault(self.intrin.buffers[pattern.buffer], tile) != tile
        ):
            raise self.mismatch(
                f"{show(simplify(node, self.facts))} is not a tile like {show(pattern)}"
            )
        operand = self.intrin.buffers[pattern.buffer]
        actual = strides_of(node.buffer)[spare:]
        for size, declared, stride in zip(operand.shape, strides_of(operand), actual, strict=True):
            if not self.bind(declared, stride) and size is not ONE:
                raise ScheduleError(
                    f"the intrinsic takes '{operand.name}' with a stride of {show(declared)}, "
                    f"but this tile of '{node.buffer.name}' has {show(simplify(stride))}",
                    "bind it to tecc.decl_buffer(..., strides=[tecc.var('s'), 1])",
                    self.origin,
                )

    def outside(self, guards: Sequence[Expr], facts: Facts) -> list[Expr]:
        """Return the guards that are needed. Each must be the same for the whole tile."""
        needed = [x for guard in guards if (x := simplify(guard, facts)) is not TRUE]
        for guard in needed:
            if not self.inner.isdisjoint(guard.vars):
                raise self.mismatch(f"the last tile is partial: {show(guard)} may not hold")
        return needed

    def instance(self, stmt: Stmt | None, role: str) -> Stmt:
        if stmt is None:
            raise self.mismatch(f"this schedule needs its '{role}' statement, and it has none")
        stmt = guard_statements(stmt, lambda _: block([]), checks=False)
        return map_accesses(map_exprs(stmt, substituter(self.values)), self.place)

    def place(self, operand: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if operand not in self.tiles:
            return operand, indices
        buffer, corner = self.tiles[operand]
        if len(indices) != len(operand.shape):
            return buffer, (flat_offset(buffer, corner) + indices[0],)
        offsets = [ZERO] * (len(corner) - len(indices)) + list(indices)
        return buffer, tuple(a + b for a, b in zip(corner, offsets, strict=True))


def _has_same_shape(a: Expr, b: Expr) -> bool:
    """Whether two nodes differ only in their operands."""
    return [x.dtype for x in a.operands] == [x.dtype for x in b.operands] and (
        a.with_operands(b.operands) is b
    )
