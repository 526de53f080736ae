"""Math functions for the CPU, written in our own IR so that every vector width gets them.

Each is within 4 ulp of the true value, whether or not `fma` is fused, and treats NaN, infinities
and signed zeros as C does. No lane depends on another, so a schedule cannot change a result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from tecc.ir.expr import Call, Expr
from tecc.lowering.math import exponentials, logarithms
from tecc.lowering.math.erf import erf
from tecc.lowering.math.floats import libm
from tecc.lowering.math.trigonometry import cos, sin
from tecc.target import Target

_INSTRUCTIONS: Final = frozenset(
    {"neg", "not", "abs", "floor", "ceil", "trunc", "round", "sqrt", "copysign", "fma"}
    | {"popcount", "clz"}
)
_EXPONENTIALS: Final = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "exp10": exponentials.exp10,
    "sigmoid": exponentials.sigmoid,
}
_POLYNOMIALS: Final[dict[str, Callable[[Expr], Expr]]] = {
    "expm1": exponentials.expm1,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "erf": erf,
}
_PERIODIC: Final = {"sin": sin, "cos": cos}


def expand_math(node: Expr, target: Target) -> Expr:
    """Replace a math function that is not an instruction by a polynomial or by a call to libm."""
    if not isinstance(node, Call) or node.function in _INSTRUCTIONS:
        return node
    if node.function in _EXPONENTIALS:
        can_scale = target.has("avx512f") and node.dtype.lanes * node.dtype.bits >= 512
        return _EXPONENTIALS[node.function](node.args[0], can_scale)
    if node.function in _POLYNOMIALS:
        return _POLYNOMIALS[node.function](*node.args)
    if node.function in _PERIODIC:
        return _PERIODIC[node.function](node.args[0], target.has_fma)
    return libm(node.function, node.args)
