"""The scalar functions whose classic form takes more than tecc's own does."""

from __future__ import annotations

import math
from typing import Any, Final

import tecc
from tecc.compat import runtime  # noqa: F401 (It registers the functions that TVM comes with.)
from tecc.compat.base import BadValue
from tecc.compat.lanes import in_each_lane, split_dtype
from tecc.errors import ExpressionError
from tecc.ir.operators import Op
from tecc.lang import expression
from tecc.lang.axis import Axis
from tecc.lang.calls import call_python
from tecc.lang.expression import Expression, Symbolic, operate
from tecc.lang.functions import Variable
from tecc.runtime.callbacks import registered, registry

int8, int32, float32 = "int8", "int32", "float32"
_DEFAULT_TRACE: Final = "tvm.default_trace_action"


class SizeVariable(Variable):
    """tecc knows by itself that a variable in a shape is not negative."""


def var(name: str = "tindex", dtype: Any = "int32", span: Any = None) -> Variable:
    return tecc.var(name, split_dtype(dtype)[0])


def size_var(name: str = "size", dtype: Any = "int32", span: Any = None) -> Variable:
    return SizeVariable(name, var(name, dtype).node.dtype)


def const(value: Any, dtype: Any = None, span: Any = None) -> Expression:
    number: Any = getattr(value, "value", value) if isinstance(value, Expression) else value
    scalar, lanes = split_dtype(dtype)
    return in_each_lane(tecc.const(number, scalar), lanes)


def te_const(value: Any, dtype: Any = "int32", span: Any = None) -> Expression:
    return const(value, dtype)


def infinity(dtype: Any) -> Expression:
    return const(math.inf, dtype)


def convert(value: Any, span: Any = None) -> Any:
    """Turn numbers into expressions, also inside lists and dictionaries."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    is_number = hasattr(value, "real") and not isinstance(value, Symbolic)
    return expression.convert(value) if is_number else value


def cast(src: Any, dtype: Any) -> Any:
    return convert(src).astype(split_dtype(dtype)[0])


def _truth(value: Any) -> Expression:
    x = expression.convert(value)
    return x.astype("bool") if x.node.dtype.is_integer else x


def _conditions(given: tuple[Any, ...]) -> list[Expression]:
    if not given:
        raise BadValue("there is no condition to combine", "pass at least one")
    return list(map(_truth, given))


def all(*args: Any, span: Any = None) -> Expression:
    return tecc.all(*_conditions(args))


def any(*args: Any, span: Any = None) -> Expression:
    return tecc.any(*_conditions(args))


def unchanged(thing: Any, *hints: Any, **more: Any) -> Any:
    """Stands for a hint or a pass that has nothing to do here."""
    return thing


def sum(expr: Any, axis: Any, *more: Any, **options: Any) -> Any:
    """Without a reduction axis it adds its arguments, as `min` and `max` compare theirs."""
    if isinstance(axis, Axis | list | tuple) or options:
        return tecc.sum(expr, axis, *more, **options)
    for term in (axis, *more):
        expr = operate(Op.ADD, expr, term)
    return expr


def _is_float(*values: Any) -> bool:
    return True in [expression.convert(value).node.dtype.is_float for value in values]


def exp(x: Any) -> Expression:
    return tecc.exp(x if _is_float(x) else cast(x, float32))


def clz(x: Any) -> Expression:
    return tecc.clz(x).astype(int32)


def floordiv(a: Any, b: Any, span: Any = None) -> Expression:
    return tecc.floor(tecc.div(a, b)) if _is_float(a, b) else tecc.floordiv(a, b)


def floormod(a: Any, b: Any, span: Any = None) -> Any:
    return a - floordiv(a, b) * b if _is_float(a, b) else tecc.floormod(a, b)


def ceildiv(lhs: Any, rhs: Any, span: Any = None) -> Expression:
    return tecc.floordiv(lhs + rhs - 1, rhs)


def call_packed(name: str, *args: Any, span: Any = None) -> Expression:
    return call_python(int32, name, *args)


def trace(args: list[Any], trace_action: str = _DEFAULT_TRACE) -> Expression:
    """Pass some values to a registered function. Give what that returns, or else the last one."""
    if not (isinstance(args, list) and args):
        raise ExpressionError("trace needs a list of values", "write trace([i, A[i]])")
    return call_python(expression.convert(args[-1]).dtype, "tecc.trace", trace_action, *args)


def _run_trace(action: str, *values: Any) -> Any:
    answer = registered(action)(*values)
    return values[-1] if answer is None else answer


registry.update({"tecc.trace": _run_trace, _DEFAULT_TRACE: print})
