"""Makes a body safe to evaluate eagerly, as vector code must.

A load that happens only under a condition gets its own bounds as a mask. That is enough: where
the load counts it is in bounds, and elsewhere its value is not used. It also needs no context, so
later passes can move and share expressions freely.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tecc.arith.facts import Facts
from tecc.ir.build import all_of
from tecc.ir.expr import Expr, Fault, Load, Message, Select, const
from tecc.ir.walk import Rule, replacer, rewriter
from tecc.lang.bounds import domains, in_bounds, is_read
from tecc.lang.laziness import Path, item_reads, setup_reads, with_lazy_calls
from tecc.lang.tensor import Body, ComputeOp


class Check(NamedTuple):
    """The call must fail with `message` if `fails` holds."""

    fails: Expr
    message: Message


class Guarded(NamedTuple):
    """A body with no faults in it, and the checks that they have become."""

    body: Body
    item_checks: tuple[Check, ...]
    setup_checks: tuple[Check, ...]

    def map(self, change: Rule) -> Guarded:
        items, setup = (
            tuple(Check(change(check.fails), check.message) for check in checks)
            for checks in (self.item_checks, self.setup_checks)
        )
        return Guarded(self.body.map(change), items, setup)


def guard_reads(op: ComputeOp, body: Body, checks: bool) -> Guarded:
    if not checks:
        body = body.map(without_checks)
    facts = domains(op, body)[1].facts
    guard_items, item_checks = eager(item_reads(body), facts, bool)
    # The bounds of a loop may be evaluated before the guards on the data axes are.
    guard_setup, setup_checks = eager(setup_reads(body), Facts(), lambda path: True)
    return Guarded(body.map(guard_items, guard_setup), item_checks, setup_checks)


def eager(
    reads: dict[Expr, Path], facts: Facts, may_stray: Callable[[Path], bool]
) -> tuple[Rule, tuple[Check, ...]]:
    """Return the rewrite that masks these reads, and the checks for the faults among them."""
    loads = {node for node, path in reads.items() if is_read(node) and may_stray(path)}
    mask = replacer(loads, lambda _, new: Load(new.buffer, new.indices, in_bounds(new, facts)))
    defuse = rewriter(_defuse, enter=lambda node: node.reads)
    withhold = with_lazy_calls(reads, lambda expr: defuse(mask(expr)))

    def rewrite(expr: Expr) -> Expr:
        return withhold(defuse(mask(expr)))

    faults = [(node, path) for node, path in reads.items() if isinstance(node, Fault)]
    return rewrite, tuple(Check(rewrite(all_of(path)), fault.message) for fault, path in faults)


def without_checks(expr: Expr) -> Expr:
    return rewriter(_trust, enter=lambda node: node.reads)(expr)


def _trust(node: Expr) -> Expr:
    return node.then if isinstance(node, Select) and isinstance(node.otherwise, Fault) else node


def _defuse(node: Expr) -> Expr:
    return const(0, node.dtype) if isinstance(node, Fault) else node
