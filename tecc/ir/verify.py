"""Checks that a function is well formed. The tests run it after every pass."""

from __future__ import annotations

from tecc.errors import InternalError
from tecc.ir.dtypes import BOOL, INDEX, Kind
from tecc.ir.expr import Buffer, Expr, Fault, Load, Select, Var
from tecc.ir.printer import show_stmt
from tecc.ir.stmt import (
    Allocate,
    For,
    Free,
    Function,
    If,
    Let,
    Scalar,
    Stmt,
    Store,
    statements,
)
from tecc.ir.walk import children, own_exprs, postorder


def verify(function: Function) -> None:
    """Raise `InternalError` unless types agree and everything is defined where it is used."""
    defined: set[Var | Buffer] = {function.status, *function.constants}
    for param in function.params:
        if isinstance(param, Scalar):
            defined.add(param.var)
        else:
            defined.add(param)
            defined.update(*(size.vars for size in param.shape + (param.strides or ())))
    _verify_block(function.body, defined)


def _verify_block(body: Stmt, outer: set[Var | Buffer]) -> None:
    defined = set(outer)
    for stmt in statements(body):
        problem = _problem(stmt, defined)
        if problem:
            raise InternalError(f"{problem} in:\n{show_stmt(stmt)}")
        for child in children(stmt):
            _verify_block(child, defined | {stmt.var} if isinstance(stmt, For) else defined)
        match stmt:
            case Let(thing) | Allocate(thing):
                defined.add(thing)
            case Free(buffer):
                defined.remove(buffer)
    for leaked in defined - outer:
        if isinstance(leaked, Buffer):
            raise InternalError(f"'{leaked.name}' is never freed")


def _problem(stmt: Stmt, defined: set[Var | Buffer]) -> str | None:
    match stmt:
        case For(var, start, stop) if not var.dtype is start.dtype is stop.dtype is INDEX:
            return "loop bounds are not indices"
        case For(thing) | Allocate(thing) if thing in defined:
            return f"'{thing.name}' is defined twice"
        case If(condition) if condition.dtype is not BOOL:
            return "the condition is not a scalar bool"
        case Let(var, value) if var.dtype is not value.dtype:
            return "the value has the wrong type"
        case Free(buffer) if buffer not in defined:
            return f"'{buffer.name}' is not allocated"
    roots = list(own_exprs(stmt))
    if isinstance(stmt, Store):
        roots.append(Load(stmt.buffer, stmt.indices, stmt.mask))
        if roots[-1].dtype is not stmt.value.dtype:
            return "the value has the wrong type"
    return next(filter(None, (_node_problem(node, defined) for node in postorder(roots))), None)


def _node_problem(node: Expr, defined: set[Var | Buffer]) -> str | None:
    match node:
        case Var() if node not in defined:
            return f"'{node.name}' is not defined"
        case Load(buffer) if buffer not in defined:
            return f"'{buffer.name}' is not allocated"
        case Load(_, indices) if any(index.dtype.kind is not Kind.INDEX for index in indices):
            return "a subscript is not an index"
        case Load(mask=mask) | Select(mask) if mask.dtype not in (
            BOOL,
            BOOL.with_lanes(node.dtype.lanes),
        ):
            return "a mask has the wrong type"
        case Fault():
            return "a fault was not turned into a report"
    return None
