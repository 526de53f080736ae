"""Reduces expressions to the operations that a back end has."""

from __future__ import annotations

from tecc.ir.expr import Call, Expr
from tecc.ir.stmt import Stmt
from tecc.ir.walk import Rule, exprs_in, map_exprs, postorder, rewriter
from tecc.lowering.math import expand_math
from tecc.lowering.operators import expand_operator
from tecc.lowering.small_floats import convert_by_bits, through_float32
from tecc.target import Target


def legalize(body: Stmt, target: Target) -> Stmt:
    """Apply the rules in order. Each may use what the later ones remove."""
    nodes = postorder(exprs_in(body))
    has_small_floats = any(node.dtype.is_small_float for node in nodes)
    rules: list[Rule] = [through_float32] if has_small_floats else []
    if not target.is_gpu and any(isinstance(node, Call) for node in nodes):
        rules.append(lambda node: expand_math(node, target))
    if has_small_floats:
        rules.append(lambda node: convert_by_bits(node, target.has_float16))
    rules.append(expand_operator if target.has_fma else lambda node: expand_operator(_unfuse(node)))
    for rule in rules:
        body = map_exprs(body, rewriter(rule))
    return body


def _unfuse(node: Expr) -> Expr:
    match node:
        case Call("fma", (a, b, c)):
            return a * b + c
    return node
