"""Uses the machine's plain division where the operands are known to be positive."""

from __future__ import annotations

from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.ir.dtypes import INDEX, Kind
from tecc.ir.expr import Binary, Broadcast, Expr
from tecc.ir.operators import Op
from tecc.ir.stmt import Stmt
from tecc.ir.walk import map_own_exprs, own_exprs, postorder, walk
from tecc.lowering.context import Context, map_children_with_facts

_PLAIN = {Op.FLOORDIV: Op.QUOT, Op.FLOORMOD: Op.REM}


def plain_divisions(body: Stmt, context: Context) -> Stmt:
    exprs = [expr for stmt in walk(body) for expr in own_exprs(stmt)]
    dividing: set[Expr] = set()
    for node in postorder(exprs):
        if _is_division(node) or not dividing.isdisjoint(node.operands):
            dividing.add(node)

    def visit(stmt: Stmt, facts: Facts) -> Stmt:
        if not any(expr in dividing for inner in walk(stmt) for expr in own_exprs(inner)):
            return stmt
        # The children first: their facts come from this statement's expressions as they were.
        stmt = map_children_with_facts(stmt, facts, visit)
        return map_own_exprs(stmt, lambda expr: _rewrite(expr, dividing, facts))

    return visit(body, context.facts)


def _is_division(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op in _PLAIN and node.dtype.kind is Kind.INDEX


def _rewrite(expr: Expr, dividing: set[Expr], facts: Facts) -> Expr:
    done: dict[Expr, Expr] = {}
    for node in postorder((expr,), enter=dividing.__contains__):
        if node in dividing:
            operands = [done.get(operand, operand) for operand in node.operands]
            is_plain = _is_division(node) and _is_safe(*node.operands, facts=facts)
            op = _PLAIN[node.op] if isinstance(node, Binary) and is_plain else None
            done[node] = Binary(op, *operands) if op else node.with_operands(operands)
    return done.get(expr, expr)


def _is_safe(*operands: Expr, facts: Facts) -> bool:
    dividend, divisor = operands
    return _at_least(dividend, 0, facts) and _at_least(divisor, 1, facts)


def _at_least(value: Expr, least: int, facts: Facts) -> bool:
    value = value.value if isinstance(value, Broadcast) else value
    if value.dtype is INDEX:
        return facts.proves(Poly.of(value) - least)
    return bool(facts.interval_of(value)[0] >= least)
