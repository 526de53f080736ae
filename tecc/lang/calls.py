"""Calls to C functions, and to Python ones."""

from __future__ import annotations

import re
from typing import Any

from tecc.errors import ExpressionError
from tecc.ir.build import cast, strides_of
from tecc.ir.dtypes import FLOAT64, INT32, INT64, UINT64, DType, parse_dtype
from tecc.ir.expr import TRUE, Expr, ExternCall
from tecc.lang.buffers import BufferView, Pointer
from tecc.lang.expression import Expression, convert
from tecc.lang.functions import checked_name
from tecc.runtime.callbacks import Parameter, symbol_for


def call_extern(dtype: object, func_name: str, *args: Any) -> Expression:
    """Call a C function of this process, or an OpenCL built-in, that returns `dtype`.

    The arguments are scalars and `buffer.access_ptr(...)`. Their types must be the function's. In a
    compute, the schedule decides how often and in what order it is called.
    """
    if not (isinstance(func_name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", func_name)):
        raise ExpressionError(f"{func_name!r} is not a C identifier", "pass the function's name")
    result = INT32 if dtype in ("", "void") else _passable(parse_dtype(dtype))
    return Expression(ExternCall(func_name, tuple(map(_argument, args)), TRUE, result))


def call_python(dtype: object, name: str, *args: Any) -> Expression:
    """Call the function that `runtime.callbacks.registry` has for `name` when the kernel runs.

    A buffer arrives as an array that is valid during the call, and a pointer as a `c_void_p`.
    """
    wanted = parse_dtype(dtype)
    result = _widest(wanted)
    described = [_described(arg) for arg in args]
    symbol = symbol_for(checked_name(name), result, [parameter for parameter, _ in described])
    passed = tuple(node for _, nodes in described for node in nodes)
    return Expression(cast(ExternCall(symbol, passed, TRUE, result), wanted))


def _described(arg: Any) -> tuple[Parameter, list[Expr]]:
    if arg is None or isinstance(arg, str | bool):
        return ("text", arg), []
    if isinstance(arg, Pointer):
        return ("pointer",), [arg.node]
    if isinstance(arg, BufferView):
        start = arg.access_ptr("r" if arg.is_input else "rw").node
        numbers = [cast(x, INT64) for x in (*arg.buffer.shape, *strides_of(arg.buffer))]
        return ("array", arg.dtype, len(arg.shape), not arg.is_input), [start, *numbers]
    value = convert(arg)
    dtype = _widest(value.node.dtype)
    return ("scalar", str(dtype)), [value.promoted(dtype)]


def _widest(dtype: DType) -> DType:
    return FLOAT64 if dtype.is_float else UINT64 if dtype is UINT64 else INT64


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
