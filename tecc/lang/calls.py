"""Calls to C functions."""

from __future__ import annotations

import re
from typing import Any

from tecc.errors import ExpressionError
from tecc.ir.dtypes import INT32, DType, parse_dtype
from tecc.ir.expr import TRUE, Expr, ExternCall
from tecc.lang.buffers import Pointer
from tecc.lang.expression import Expression, convert


def call_extern(dtype: object, func_name: str, *args: Any) -> Expression:
    """Call a C function of this process, or an OpenCL built-in, that returns `dtype`.

    The arguments are scalars and `buffer.access_ptr(...)`. Their types must be the function's. In a
    compute, the schedule decides how often and in what order it is called.
    """
    if not (isinstance(func_name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", func_name)):
        raise ExpressionError(f"{func_name!r} is not a C identifier", "pass the function's name")
    result = INT32 if dtype in ("", "void") else _passable(parse_dtype(dtype))
    return Expression(ExternCall(func_name, tuple(map(_argument, args)), TRUE, result))


def _argument(arg: Any) -> Expr:
    if isinstance(arg, Pointer):
        return arg.node
    value = convert(arg)
    # C's calling conventions want a small integer widened by the caller.
    is_small = not value.node.dtype.is_float and value.node.dtype.bits < 32
    return value.promoted(INT32 if is_small else _passable(value.node.dtype))


def _passable(dtype: DType) -> DType:
    if dtype.is_small_float or dtype.is_bool:
        raise ExpressionError(f"C functions cannot exchange {dtype} here", "use float32 or uint8")
    return dtype
