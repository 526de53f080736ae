"""Holds the statements of an `extern` stage to the same bounds as a compute, stores included."""

from __future__ import annotations

from tecc.ir.build import all_of, at_least, both, conjuncts, load, negate
from tecc.ir.dtypes import BOOL
from tecc.ir.expr import TRUE, Buffer, Expr, Load
from tecc.ir.stmt import Assert, For, If, Stmt, Store, While, when
from tecc.ir.walk import map_children, map_own_exprs, own_exprs
from tecc.lang.bounds import Domain, ReadChecker, size_domain
from tecc.lang.extern import ExternOp
from tecc.lang.laziness import conditions_of_reads


def check_accesses(op: ExternOp) -> tuple[Stmt, list[Assert]]:
    """Return the statement with its run-time checks, and the checks to make at entry."""
    checker = ReadChecker(op.origin)

    def visit(stmt: Stmt, domain: Domain) -> Stmt:
        reads = conditions_of_reads((TRUE, expr) for expr in own_exprs(stmt))
        check = checker.rule(reads, domain)
        if isinstance(stmt, If):
            then = visit(stmt.then, within(domain, stmt.condition))
            otherwise = visit(stmt.otherwise, within(domain, negate(stmt.condition)))
            return If(check(stmt.condition), then, otherwise)
        checked = map_own_exprs(stmt, check)
        if isinstance(stmt, Store) and isinstance(checked, Store):
            element = Load(stmt.buffer, stmt.indices, TRUE)
            if checker.settle(element, (), domain):
                return checked
            target = Load(stmt.buffer, checked.indices, TRUE)
            return when(checker.guard(element, target, TRUE, domain), checked)
        return map_children(checked, lambda child: visit(child, inside(stmt, domain)))

    sizes = size_domain([*op.outputs, *op.inputs], memory_is_fixed=False)
    return visit(op.stmt, sizes), [*op.requirements, *checker.requirements]


def inside(stmt: Stmt, domain: Domain) -> Domain:
    """Return the domain of the body of a loop."""
    if isinstance(stmt, While):
        return within(domain, _unknown())
    if not isinstance(stmt, For):
        return domain
    if not stmt.stop.reads:
        return domain.along(stmt.var, stmt.start, stmt.stop)
    domain = domain._replace(axes=(*domain.axes, stmt.var))
    return within(domain, both(at_least(stmt.var, 0), _unknown()))


def within(domain: Domain, condition: Expr) -> Domain:
    # Memory may change after a test, so a test that reads it says nothing about later accesses.
    parts = [_unknown() if part.reads else part for part in conjuncts(condition)]
    known = all_of(parts)
    return Domain(domain.axes, both(domain.condition, known), domain.facts.assuming(known))


def _unknown() -> Expr:
    return load(Buffer("unknown", BOOL, ()))
