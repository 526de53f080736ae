"""Shows that the reads of a compute stay inside their tensors, or arranges to check them.

This happens before scheduling, where indices are still simple. Split and fuse are one-to-one, so
they cannot make a read stray.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tecc.arith import isl
from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.errors import BoundsError, Origin
from tecc.ir.build import all_of, at_least, both, less, negate
from tecc.ir.expr import FALSE, TRUE, ZERO, Expr, Fault, Load, Message, Select, Var, const
from tecc.ir.printer import show, show_shape
from tecc.ir.stmt import Assert
from tecc.ir.walk import Rule, postorder, substituter
from tecc.lang.laziness import Path, item_reads, setup_reads
from tecc.lang.tensor import Body, ComputeOp

_GUARD_IT = "guard the read with tecc.if_then_else, or clamp the index with tecc.min and tecc.max"


class Domain(NamedTuple):
    """The points at which an expression is evaluated."""

    axes: tuple[Var, ...]
    condition: Expr
    facts: Facts

    def along(self, var: Var, begin: Expr, extent: Expr) -> Domain:
        inside = both(at_least(var, begin), less(var, begin + extent))
        facts = self.facts.in_loop(var, begin, begin + extent)
        return Domain((*self.axes, var), both(self.condition, inside), facts)


def domains(op: ComputeOp, body: Body, first_row: Expr = ZERO) -> tuple[Domain, Domain]:
    """Return the domain of the results of a compute, and that of its items."""
    tensors = (op.output(0), *op.input_tensors)
    sizes = dict.fromkeys(size for tensor in tensors for size in tensor.buffer.shape if size.vars)
    natural = all_of(at_least(size, 0) for size in sizes)
    results = Domain((), natural, Facts(memory_is_fixed=True).assuming(natural))
    for axis, size in zip(op.axis, op.output(0).buffer.shape, strict=True):
        begin = first_row if axis is op.axis[0] else ZERO
        results = results.along(axis.symbol, begin, size if begin is ZERO else size - begin)
    items = results
    if reduction := body.reduction:
        for axis, *span in zip(reduction.axes, reduction.begins, reduction.extents, strict=True):
            items = items.along(axis.symbol, *span)
    return results, items


def in_bounds(load: Load, facts: Facts) -> Expr:
    """Return what must hold, beyond `facts`, for a load to be inside its buffer."""
    sides = [
        side
        for index, size in zip(load.indices, load.buffer.shape, strict=True)
        for side in (at_least(index, 0), less(index, size))
    ]
    return all_of(side for side in sides if simplify(side, facts) is not TRUE)


def check_reads(op: ComputeOp, first_row: Expr = ZERO) -> tuple[Body, list[Assert]]:
    """Return the body with its run-time checks, and the checks to make at entry.

    Raises `BoundsError` for a read that is wrong whatever the sizes and the data.
    """
    body = op.definition
    results, items = domains(op, body, first_row)
    requirements: list[Assert] = []
    checked = body.map(
        _checker(item_reads(body), items, op.origin, requirements),
        _checker(setup_reads(body), results, op.origin, requirements),
    )
    return checked, requirements


def _checker(
    reads: dict[Expr, Path], domain: Domain, origin: Origin, requirements: list[Assert]
) -> Rule:
    unchecked = [
        load
        for load, path in reads.items()
        if isinstance(load, Load) and not _settle(load, path, domain, origin, requirements)
    ]

    def check(original: Load, load: Load) -> Expr:
        problem = f"{show(original)} is outside the shape {show_shape(load.buffer.shape)}"
        message = Message(problem, f"pass indices that are in range, or {_GUARD_IT}", origin)
        return Select(in_bounds(load, domain.facts), load, Fault(message, load.dtype))

    return replace_loads(unchecked, check)


def replace_loads(loads: Sequence[Load], change: Callable[[Load, Load], Expr]) -> Rule:
    """Return a function that changes these loads, the inner ones first."""
    wanted = set(loads)
    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        for node in postorder((expr,), done, enter=lambda node: node.reads):
            new = (
                node.with_operands([done.get(x, x) for x in node.operands]) if node.reads else node
            )
            if isinstance(node, Load) and isinstance(new, Load) and node in wanted:
                new = change(node, new)
            done[node] = new
        return done[expr]

    return rewrite if wanted else lambda expr: expr


def _settle(
    load: Load, path: Path, domain: Domain, origin: Origin, requirements: list[Assert]
) -> bool:
    """Try to show that a load needs no check where it runs."""
    needed = in_bounds(load, domain.facts)
    if needed is TRUE:
        return True
    reached = simplify(all_of(path), domain.facts)
    needed = simplify(needed, domain.facts)
    if reached is FALSE or simplify(needed, domain.facts.assuming(reached)) is TRUE:
        return True
    strays = reduce(both, (domain.condition, reached, negate(needed)))
    solutions = isl.solve(strays, domain.axes)
    if solutions.exist_when is None:
        return False
    fails = simplify(solutions.exist_when)
    shape = load.buffer.shape
    if fails is TRUE:
        at = substituter({var: const(value) for var, value in solutions.example.items()})
        example = ", ".join(f"{var.name} = {value}" for var, value in solutions.example.items())
        element = f"{load.buffer.name}[{', '.join(show(simplify(at(i))) for i in load.indices)}]"
        problem = f"{show(load)} is outside the shape {show_shape(shape)}"
        problem += f": at {example} it reads {element}" if example else ""
        raise BoundsError(problem, _GUARD_IT, origin)
    if fails is not FALSE:
        sizes = sorted(fails.vars, key=lambda var: var.serial)
        values = [part for var in sizes for part in (f", {var.name} = ", var)]
        text = (f"{show(load)} would be outside the shape {show_shape(shape)}", *values)
        remedy = f"pass sizes for which {show(simplify(negate(fails)))}, or {_GUARD_IT}"
        requirements.append(Assert(negate(fails), text, remedy, origin, is_read=True))
    return True
