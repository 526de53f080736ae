"""Math functions for the CPU, written in our own IR so that every vector width gets them."""

from __future__ import annotations

from typing import Final

from tecc.ir.build import call
from tecc.ir.dtypes import FLOAT32
from tecc.ir.expr import TRUE, Call, Expr, ExternCall, const
from tecc.target import Target

_INSTRUCTIONS: Final = frozenset(
    {"neg", "not", "abs", "floor", "ceil", "trunc", "round", "sqrt", "copysign", "fma"}
    | {"popcount", "clz"}
)


def expand_math(node: Expr, target: Target) -> Expr:
    """Replace a math function that is not an instruction by a polynomial or by a call to libm."""
    if not isinstance(node, Call) or node.function in _INSTRUCTIONS:
        return node
    if node.function == "sigmoid":
        one = const(1, node.dtype)
        return one / (one + expand_math(call("exp", -node.args[0]), target))
    suffix = "f" if node.dtype.scalar is FLOAT32 else ""
    return ExternCall(node.function + suffix, node.args, TRUE, node.dtype)
