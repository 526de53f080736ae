"""Describes a function for the runtime, and numbers the ways in which its host program fails."""

from __future__ import annotations

from tecc.ir.expr import Buffer, Expr
from tecc.ir.printer import show
from tecc.ir.stmt import Assert, Function, Scalar, Stmt
from tecc.ir.walk import walk
from tecc.runtime.signature import MAX_DETAILS, Failure, Param, Signature


def failure_codes(host: Stmt) -> dict[Assert, int]:
    asserts = [stmt for stmt in walk(host) if isinstance(stmt, Assert)]
    return {stmt: code for code, stmt in enumerate(asserts, 1)}


def details(stmt: Assert) -> list[Expr]:
    """Return the values that go into a failure's message."""
    return [part for part in stmt.problem if isinstance(part, Expr)][:MAX_DETAILS]


def signature_of(function: Function, host: Stmt) -> Signature:
    params = tuple(_param(param, function) for param in function.params)
    return Signature(function.name, params, tuple(map(_failure, failure_codes(host))))


def _param(param: Buffer | Scalar, function: Function) -> Param:
    if isinstance(param, Scalar):
        return Param(param.var.name, param.dtype, False, False)
    shape, strides = (tuple(map(show, sizes)) for sizes in (param.shape, param.strides or ()))
    return Param(param.name, param.dtype, True, param in function.outputs, shape, strides)


def _failure(stmt: Assert) -> Failure:
    problem = tuple(None if isinstance(part, Expr) else part for part in stmt.problem)
    return Failure(problem, stmt.remedy, stmt.origin, stmt.culprit, stmt.is_read)
