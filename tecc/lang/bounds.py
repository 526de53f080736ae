"""Shows that the reads of a compute stay inside their tensors, or arranges to check them.

This happens before scheduling, where indices are still simple. Split and fuse are one-to-one, so
they cannot make a read stray.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeGuard

from tecc.arith import isl
from tecc.arith.extremes import lowest
from tecc.arith.facts import Facts
from tecc.arith.poly import inequalities
from tecc.arith.simplify import simplify
from tecc.errors import BoundsError, Origin
from tecc.ir.build import all_of, at_least, both, conjuncts, flat_size, less, negate
from tecc.ir.expr import FALSE, TRUE, ZERO, Address, Expr, Fault, Load, Message, Select, Var, const
from tecc.ir.printer import show, show_shape
from tecc.ir.stmt import Assert
from tecc.ir.walk import Rule, replacer, substituter
from tecc.lang.laziness import Path, item_reads, setup_reads
from tecc.lang.tensor import Body, ComputeOp, Tensor

_GUARD_IT = "guard the read with tecc.if_then_else, or clamp the index with tecc.min and tecc.max"


class Domain(NamedTuple):
    """The points at which an expression is evaluated."""

    axes: tuple[Var, ...]
    condition: Expr
    facts: Facts
    box: dict[Var, tuple[Expr, Expr]] | None = None
    """The start and the stop of each axis, if the points are all their combinations."""

    def along(self, var: Var, begin: Expr, extent: Expr) -> Domain:
        inside = both(at_least(var, begin), less(var, begin + extent))
        facts = self.facts.in_loop(var, begin, begin + extent)
        end = begin + extent
        box = None if self.box is None else {**self.box, var: (begin, end)}
        is_fixed = not end.reads and end.vars.isdisjoint(self.axes)
        return Domain(
            (*self.axes, var), both(self.condition, inside), facts, box if is_fixed else None
        )


def size_domain(tensors: Iterable[Tensor], *, memory_is_fixed: bool) -> Domain:
    """Return the domain with no loops, in which no size of these tensors is negative."""
    sizes = dict.fromkeys(size for tensor in tensors for size in tensor.buffer.shape if size.vars)
    natural = all_of(at_least(size, 0) for size in sizes)
    return Domain((), natural, Facts(memory_is_fixed=memory_is_fixed).assuming(natural), {})


def domains(op: ComputeOp, body: Body, first_row: Expr = ZERO) -> tuple[Domain, Domain]:
    """Return the domain of the results of a compute, and that of its items."""
    results = size_domain((op.output(0), *op.input_tensors), memory_is_fixed=True)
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
    buffer = load.buffer
    shape = buffer.shape if len(load.indices) == len(buffer.shape) else (flat_size(buffer),)
    sides = [
        side
        for index, size in zip(load.indices, shape, strict=True)
        for side in (at_least(index, 0), less(index, size))
    ]
    return all_of(side for side in sides if simplify(side, facts) is not TRUE)


def check_reads(op: ComputeOp, first_row: Expr = ZERO) -> tuple[Body, list[Assert]]:
    """Return the body with its run-time checks, and the checks to make at entry.

    Raises `BoundsError` for a read that is wrong whatever the sizes and the data.
    """
    body = op.definition
    if op.reads_in_bounds:
        return body, list(op.requirements)
    results, items = domains(op, body, first_row)
    checker = ReadChecker(op.origin)
    rules = checker.rule(item_reads(body), items), checker.rule(setup_reads(body), results)
    return body.map(*rules), [*op.requirements, *checker.requirements]


def holds_throughout(claim: Expr, reached: Expr, domain: Domain) -> bool:
    return _exceptions(claim, reached, domain).exist_when is FALSE


def _exceptions(claim: Expr, reached: Expr, domain: Domain) -> isl.Solutions:
    """Find the points of the domain that are reached, but at which `claim` is false."""
    claim = simplify(claim, domain.facts)
    reached = FALSE if claim is TRUE else simplify(reached, domain.facts)
    if reached is FALSE or simplify(claim, domain.facts.assuming(reached)) is TRUE:
        return isl.Solutions(FALSE, {})
    # A failure that does not depend on the sizes still goes to isl, for its example.
    if reached is TRUE and (fails := _fails_at_a_corner(claim, domain)) and fails is not TRUE:
        return isl.Solutions(fails, {})
    return isl.solve(all_of((domain.condition, reached, negate(claim))), domain.axes)


def _fails_at_a_corner(claim: Expr, domain: Domain) -> Expr | None:
    """A linear inequality holds throughout a box if it holds at the worst corner."""
    if domain.box is None or claim.reads:
        return None
    corners = []
    for part in conjuncts(claim):
        polys = inequalities(part) or []
        lines = [poly.linear_in(var) for poly in polys for var in domain.box]
        is_linear = len(polys) == 1 and all(line and line[0].constant is not None for line in lines)
        worst = lowest(polys[0], domain.box, Facts()) if is_linear else None
        if worst is None:
            return None
        corners.append(at_least(worst.expr(), 0))
    has_points = all_of(less(start, stop) for start, stop in domain.box.values())
    return simplify(both(has_points, negate(all_of(corners))))


class ReadChecker:
    """Sorts the accesses of one stage: proven, wrong, checked at entry, or checked in place."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.requirements: list[Assert] = []

    def rule(self, reads: dict[Expr, Path], domain: Domain) -> Rule:
        """Return the rewrite that adds a check to each of these reads that needs one."""
        open_loads = {
            x for x, path in reads.items() if is_read(x) and not self.settle(x, path, domain)
        }
        return replacer(open_loads, lambda old, new: self.guard(old, new, new, domain))

    def guard(self, original: Load, load: Load, value: Expr, domain: Domain) -> Expr:
        """Return what gives `value` if `load` is in bounds, and otherwise a fault."""
        problem = f"{show(original)} is outside the shape {show_shape(load.buffer.shape)}"
        message = Message(problem, f"pass indices that are in range, or {_GUARD_IT}", self.origin)
        return Select(in_bounds(load, domain.facts), value, Fault(message, value.dtype))

    def settle(self, load: Load, path: Path, domain: Domain) -> bool:
        """Try to show that an access needs no check where it runs."""
        solutions = _exceptions(in_bounds(load, domain.facts), all_of(path), domain)
        if solutions.exist_when is None:
            return False
        fails = simplify(solutions.exist_when)
        if fails is FALSE:
            return True
        access, shape = show(load), show_shape(load.buffer.shape)
        if fails is TRUE:
            example = ", ".join(f"{var.name} = {value}" for var, value in solutions.example.items())
            where = f": at {example} it reads {show_at(load, solutions.example)}" if example else ""
            raise BoundsError(
                f"{access} is outside the shape {shape}{where}", _GUARD_IT, self.origin
            )
        sizes = sorted(fails.vars, key=lambda var: var.serial)
        values = [part for var in sizes for part in (f", {var.name} = ", var)]
        text = (f"{access} would be outside the shape {shape}", *values)
        remedy = f"pass sizes for which {show(simplify(negate(fails)))}, or {_GUARD_IT}"
        self.requirements.append(Assert(negate(fails), text, remedy, self.origin, is_read=True))
        return True


def is_read(node: Expr) -> TypeGuard[Load]:
    return isinstance(node, Load) and not isinstance(node, Address)


def show_at(element: Load, point: Mapping[Var, int]) -> str:
    """Print an element with the indices that it has at one point."""
    at = substituter({var: const(value) for var, value in point.items()})
    return show(element.moved(element.buffer, tuple(simplify(at(x)) for x in element.indices)))
