"""`call_intrin`, and the rules with which programs say what an intrinsic is on a target."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Final

import tecc
from tecc.compat.absent import missing
from tecc.errors import BuildError
from tecc.ir.expr import TRUE, Address, Call, Expr, ExternCall, Load, WritableAddress
from tecc.ir.operators import EXACT_FUNCTIONS, ROUNDED_FUNCTIONS
from tecc.ir.stmt import Barrier, Function, Prefetch
from tecc.ir.walk import map_exprs, rewriter
from tecc.lang.buffers import Pointer
from tecc.lang.expression import Expression, convert

_OPEN: Final = "tecc_intrinsic_"
"""Starts the name of a call that still needs its rule."""
_OTHER_NAMES: Final = {"pow": "power", "fabs": "abs", "tvm_if_then_else": "if_then_else"}
_MATH: Final = {*EXACT_FUNCTIONS, *ROUNDED_FUNCTIONS, "rsqrt", "fabs"} - {"neg", "not", "fma"}
_BIT_COUNTS: Final = {"ctlz": tecc.clz, "ctpop": tecc.popcount}
_rules: Final[dict[tuple[str, str], Callable[..., Any]]] = {}


class CallEffectKind(enum.IntEnum):
    ExprAnnotation, Pure, ReadState, UpdateState = range(4)
    Opaque = 3


class Intrinsic:
    """A call, as a rule gets it."""

    def __init__(self, name: str, node: Call | ExternCall) -> None:
        self.name, self.op = name, SimpleNamespace(name=f"tir.{name}")
        self.dtype, self.args = str(node.dtype), [Expression(arg) for arg in node.args]


def tvm_storage_sync(storage_scope: str = "shared") -> Barrier:
    if storage_scope not in ("shared", "warp"):
        raise BuildError("only the threads of one work-group can wait", "use separate kernels")
    return Barrier()


def call_intrin(dtype: Any, func_name: str, *args: Any, span: Any = None) -> Any:
    name = func_name.removeprefix("tir.")
    if name == "tvm_storage_sync":
        return tvm_storage_sync(*args)
    if name in ("address_of", "tvm_address_of") and isinstance(x := convert(*args).node, Load):
        return Pointer(WritableAddress(x.buffer, x.indices, TRUE))
    if name == "prefetch" and args and isinstance(at := getattr(args[0], "node", None), Address):
        return Prefetch(Address(at.buffer, at.indices, TRUE))
    if name == "reinterpret":
        return tecc.reinterpret(dtype, *args)
    if name in _MATH or name in ("tvm_if_then_else", "if_then_else", "isnan"):
        return getattr(tecc, _OTHER_NAMES.get(name, name))(*args)
    return tecc.call_extern(dtype, _OPEN + name, *args)


def call_llvm_intrin(dtype: Any, name: str, count: Any, *args: Any, span: Any = None) -> Any:
    """Only those that are a function of tecc's. The others belong to one kind of CPU."""
    stem = name.removeprefix("llvm.").partition(".")[0]
    if stem in _BIT_COUNTS:
        return _BIT_COUNTS[stem](args[0])
    if stem not in _MATH - {"round"}:  # LLVM's takes ties away from zero.
        raise missing(f"call_llvm_intrin({name!r})")
    return call_intrin(dtype, stem, *args)


def register_intrin_rule(target: str, intrin: str, f: Any = None, override: bool = False) -> Any:
    if f is None:
        return partial(register_intrin_rule, target, intrin)
    _rules[target, intrin.removeprefix("tir.")] = f
    return f


def vscale() -> Any:
    """No target has scalable vectors, so a build refuses it."""
    return call_intrin("int32", "vscale")


def register_intrin_lowering(op_name: str, target: str, *, f: Any = None, level: int = 10) -> Any:
    return register_intrin_rule(target, op_name, f)


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> None:
    """tecc takes every call to have an effect, which is safe for any kind."""
    if attr_key != "TCallEffectKind":
        raise missing(f"tvm.ir.register_op_attr({attr_key!r})")


def with_rules_applied(nest: Function, kind: str) -> Function:
    def apply(node: Expr) -> Expr:
        if not isinstance(node, Call | ExternCall):
            return node
        is_open = isinstance(node, ExternCall) and node.symbol.startswith(_OPEN)
        name = node.function if isinstance(node, Call) else node.symbol.removeprefix(_OPEN)
        rule = _rules.get((kind, name)) or _rules.get(("default", name))
        if rule and (is_open or isinstance(node, Call)):
            given = Intrinsic(name, node)
            if (answer := rule(given)) is not given and answer is not None:
                return in_opencl(convert(answer).promoted(node.dtype))
        if is_open:
            problem = f"the intrinsic '{name}' has no meaning on {kind} for {node.dtype}"
            raise BuildError(problem, "give it one with register_intrin_rule, or use call_extern")
        return in_opencl(node)

    def in_opencl(node: Expr) -> Expr:
        """CUDA's `expf` and `__expf` are both OpenCL's `exp`."""
        if kind == "cuda" and isinstance(node, ExternCall):
            match = re.fullmatch(r"(?:__)?(\w+)f", node.symbol)
            if match and match[1] in _MATH:
                return ExternCall(match[1], node.args, node.mask, node.dtype)
        return node

    return replace(nest, body=map_exprs(nest.body, rewriter(apply)))
