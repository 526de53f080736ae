"""The derivative of each scalar operator and function.

An adjoint is the derivative of the final result by some value. It is never a 16-bit float.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

from tecc.ir.build import at_most, call, cast, constant_of, equal, fold, greater, less, select
from tecc.ir.expr import Binary, Call, Const, Expr, Operand, like
from tecc.ir.operators import Op
from tecc.lang.whole.promotion import working_type

Derivative = Callable[..., Sequence[Expr | None]]
"""From a node's adjoint, its value and its operands, to their adjoints. None stands for 0."""


def widened(value: Expr) -> Expr:
    return cast(value, working_type(value.dtype))


def times(a: Expr, b: Operand) -> Expr:
    b = like(b, a)
    return b if constant_of(a) == 1 else a if constant_of(b) == 1 else fold(a * b)


def operand_adjoints(node: Binary | Call, value: Expr, adjoint: Expr) -> Sequence[Expr | None]:
    """`value` equals `node`, but may be cheaper."""
    rule: Derivative = (
        _OPERATORS[node.op] if isinstance(node, Binary) else _FUNCTIONS[node.function]
    )
    return rule(adjoint, *map(widened, (value, *node.operands)))


def _one_minus(x: Expr) -> Expr:
    return like(1, x) - x


def _unless(condition: Expr, value: Expr) -> Expr:
    return select(condition, like(0, value), value)


def _sign(x: Expr) -> Expr:
    return cast(greater(x, 0), x.dtype) - cast(less(x, 0), x.dtype)


def _extreme(is_max: bool) -> Derivative:
    """Equal operands share the adjoint, but a constant keeps it all: so a ReLU's is 0 at 0."""

    def rule(g: Expr, y: Expr, a: Expr, b: Expr) -> Sequence[Expr | None]:
        if isinstance(b, Const):
            return _unless(at_most(y, b) if is_max else at_most(b, y), g), None
        share = select(equal(a, b), g * 0.5, g)
        a_loses, b_loses = (less(a, b), less(b, a)) if is_max else (less(b, a), less(a, b))
        return _unless(a_loses, share), _unless(b_loses, share)

    return rule


def _power(g: Expr, y: Expr, a: Expr, b: Expr) -> Sequence[Expr | None]:
    by_base = _unless(fold(equal(b, 0)), times(g, b * call("pow", a, fold(b - 1))))
    return by_base, _unless(equal(a, 0) & at_most(like(0, b), b), times(g, y * call("log", a)))


def _root_of_one_minus_square(x: Expr) -> Expr:
    return call("sqrt", _one_minus(x) * (x + 1))


_OPERATORS: Final[dict[Op, Derivative]] = {
    Op.ADD: lambda g, y, a, b: (g, g),
    Op.SUB: lambda g, y, a, b: (g, -g),
    Op.MUL: lambda g, y, a, b: (times(g, b), times(g, a)),
    Op.DIV: lambda g, y, a, b: (g / b, -times(g, y) / b),
    Op.MAX: _extreme(is_max=True),
    Op.MIN: _extreme(is_max=False),
}

_FUNCTIONS: Final[dict[str, Any]] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), lambda g, y, x: (None,)),
    "neg": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (times(g, _sign(x)),),
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    "copysign": lambda g, y, a, b: (times(g, _sign(a) * _sign(y)), None),
    "fmod": lambda g, y, a, b: (g, -times(g, call("round", (a - y) / b))),
    "nextafter": lambda g, y, a, b: (g, None),
    "fma": lambda g, y, a, b, c: (times(g, b), times(g, a), g),
    "exp": lambda g, y, x: (times(g, y),),
    "exp2": lambda g, y, x: (times(g, y * math.log(2)),),
    "exp10": lambda g, y, x: (times(g, y * math.log(10)),),
    "expm1": lambda g, y, x: (times(g, call("exp", x)),),
    "log": lambda g, y, x: (g / x,),
    "log2": lambda g, y, x: (g / (x * math.log(2)),),
    "log10": lambda g, y, x: (g / (x * math.log(10)),),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "sigmoid": lambda g, y, x: (times(g, y * _one_minus(y)),),
    "erf": lambda g, y, x: (times(g, call("exp", -(x * x)) * (2 / math.sqrt(math.pi))),),
    "sin": lambda g, y, x: (times(g, call("cos", x)),),
    "cos": lambda g, y, x: (-times(g, call("sin", x)),),
    "tan": lambda g, y, x: (times(g, y * y + 1),),
    "asin": lambda g, y, x: (g / _root_of_one_minus_square(x),),
    "acos": lambda g, y, x: (-g / _root_of_one_minus_square(x),),
    "atan": lambda g, y, x: (g / (x * x + 1),),
    "atan2": lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "sinh": lambda g, y, x: (times(g, call("cosh", x)),),
    "cosh": lambda g, y, x: (times(g, call("sinh", x)),),
    "tanh": lambda g, y, x: (times(g, _one_minus(y * y)),),
    "asinh": lambda g, y, x: (g / call("sqrt", x * x + 1),),
    "acosh": lambda g, y, x: (g / call("sqrt", (x - 1) * (x + 1)),),
    "atanh": lambda g, y, x: (g / (_one_minus(x) * (x + 1)),),
    "hypot": lambda g, y, a, b: (times(g, a / y), times(g, b / y)),
    "pow": _power,
}
