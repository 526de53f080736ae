"""The node classes of TVM's IR, as far as programs build with them or ask `isinstance`."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

import tecc
from tecc.arith.simplify import simplify
from tecc.compat import expressions
from tecc.compat.absent import missing
from tecc.compat.intrinsics import Intrinsic, call_intrin
from tecc.compat.lanes import in_each_lane, split_dtype
from tecc.compat.statements import IRBuilder, decl_buffer
from tecc.errors import CheckError
from tecc.ir import expr as e
from tecc.ir import stmt as s
from tecc.ir.build import flat_size
from tecc.ir.dtypes import INDEX
from tecc.ir.operators import Op
from tecc.ir.walk import map_exprs, substituter
from tecc.lang import axis
from tecc.lang.expression import Expression, as_condition, convert, from_index
from tecc.lang.functions import Variable
from tecc.lang.ir_builder import as_statement


class _Kind(type):
    """A class that makes and recognizes nodes of tecc's, and has no instances of its own."""

    make: Callable[..., Any]
    fits: Callable[[Any], object]

    def __call__(cls, *args: Any, span: Any = None, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, thing: object) -> bool:
        return bool(cls.fits(thing))


def node_class(name: str, make: Any, fits: Callable[[Any], object], **constants: Any) -> Any:
    return _Kind(name, (), {"make": make, "fits": fits, **constants})


def _top(thing: Any) -> e.Expr | None:
    if not isinstance(thing, Expression):
        return None
    return thing.exact if thing.is_pure else thing.node


def _node(name: str, make: Any, type_: type) -> Any:
    return node_class(name, make, lambda x: isinstance(_top(x), type_))


def _binary(name: str, function: Callable[[Any, Any], Any], *ops: Op) -> Any:
    return node_class(
        name,
        lambda a, b: function(convert(a), convert(b)),
        lambda x: isinstance(node := _top(x), e.Binary) and node.op in ops,
    )


def _constant(name: str, is_float: bool) -> Any:
    return node_class(
        name,
        lambda dtype, value: expressions.const(value, dtype),
        lambda x: isinstance(node := _top(x), e.Const) and node.dtype.is_float == is_float,
    )


def _substitution(var: Variable, value: Any) -> Callable[[e.Expr], e.Expr]:
    given = convert(value)
    node = given.as_index() if var.symbol.dtype is INDEX else given.promoted(var.symbol.dtype)
    return substituter({var.symbol: node})


def _iter_var(dom: Any, var: Any, iter_type: int, thread_tag: str = "") -> axis.Axis:
    if thread_tag:
        return tecc.thread_axis(thread_tag)
    if iter_type != IterVar.CommReduce or not isinstance(var, str):
        raise missing("tvm.tir.IterVar")
    return tecc.reduce_axis(dom, var)


def _flat(data: Any, dtype: Any = None) -> Any:
    buffer = data.node.buffer
    return decl_buffer((from_index(flat_size(buffer)),), dtype or str(buffer.dtype), data=data)


def _range(begin: Any, end: Any = None) -> axis.Range:
    first, last = map(convert, (0, begin) if end is None else (begin, end))
    return axis.Range(first, simplified(last - first))


def _from_min_extent(min_value: Any, extent: Any) -> axis.Range:
    return axis.Range(convert(min_value), convert(extent))


PrimExpr = node_class("PrimExpr", convert, lambda x: isinstance(x, Expression))
Var = node_class(
    "Var", expressions.var, lambda x: isinstance(_top(x), e.Var) and not isinstance(x, axis.Axis)
)
SizeVar = node_class(
    "SizeVar", expressions.size_var, lambda x: isinstance(x, expressions.SizeVariable)
)
IterVar = node_class(
    "IterVar",
    _iter_var,
    lambda x: isinstance(x, axis.Axis),
    **{"DataPar": 0, "ThreadIndex": 1, "CommReduce": 2, "Ordered": 3, "Opaque": 4},
    **{"Unrolled": 5, "Vectorized": 6, "Parallelized": 7, "Tensorized": 8},
)
Range = node_class(
    "Range",
    _range,
    lambda x: isinstance(x, axis.Range),
    from_min_extent=_from_min_extent,
    make_by_min_extent=_from_min_extent,
)
IntImm, FloatImm = _constant("IntImm", False), _constant("FloatImm", True)
Add, Sub = _binary("Add", operator.add, Op.ADD), _binary("Sub", operator.sub, Op.SUB)
Mul, Div = _binary("Mul", operator.mul, Op.MUL), _binary("Div", tecc.div, Op.DIV, Op.TRUNCDIV)
Mod = _binary("Mod", tecc.truncmod, Op.TRUNCMOD)
FloorDiv = _binary("FloorDiv", expressions.floordiv, Op.FLOORDIV)
FloorMod = _binary("FloorMod", expressions.floormod, Op.FLOORMOD)
Min, Max = _binary("Min", tecc.min, Op.MIN), _binary("Max", tecc.max, Op.MAX)
EQ, NE = _binary("EQ", operator.eq, Op.EQ), _binary("NE", operator.ne, Op.NE)
LT, LE = _binary("LT", operator.lt, Op.LT), _binary("LE", operator.le, Op.LE)
GT, GE = _binary("GT", operator.gt), _binary("GE", operator.ge)
And, Or = _binary("And", tecc.all, Op.AND), _binary("Or", tecc.any, Op.OR)
Not = node_class("Not", lambda a: ~convert(a), lambda x: getattr(_top(x), "function", "") == "not")
Cast = _node("Cast", lambda dtype, value: expressions.cast(value, dtype), e.Cast)
Select = _node(
    "Select",
    lambda condition, true_value, false_value: tecc.if_then_else(
        condition, true_value, false_value
    ),
    e.Select,
)
Broadcast = _node("Broadcast", lambda value, lanes: in_each_lane(value, int(lanes)), e.Broadcast)
Let = node_class(
    "Let",
    lambda var, value, body: Expression(_substitution(var, value)(convert(body).node)),
    lambda x: False,
)
Call = node_class(
    "Call",
    lambda dtype, op, args, *how: call_intrin(dtype, op, *args),
    lambda x: isinstance(x, Intrinsic) or isinstance(_top(x), e.Call | e.ExternCall),
    **{"Extern": 0, "PureExtern": 2, "Intrinsic": 4, "PureIntrinsic": 5},
)
Load = _node(
    "Load",
    lambda dtype, buffer_var, index: _flat(buffer_var, split_dtype(dtype)[0]).vload(index, dtype),
    e.Load,
)
BufferLoad = _node("BufferLoad", lambda buffer, indices: buffer[indices], e.Load)
ProducerLoad = _node("ProducerLoad", lambda producer, indices: producer(*indices), e.Load)


class ForKind(enum.IntEnum):
    SERIAL, PARALLEL, VECTORIZED, UNROLLED = range(4)


def _for(loop_var: Variable, min_val: Any, extent: Any, kind: int, *rest: Any, **named: Any) -> Any:
    """The earlier spelling has one more parameter before the body."""
    body = next(x for x in (*rest, named.get("body")) if isinstance(x, s.Stmt))
    builder, how = IRBuilder(), ("serial", "parallel", "vectorize", "unroll")[kind]
    with builder.for_range(min_val, min_val + extent, loop_var.name, kind=how) as position:
        builder.emit(map_exprs(body, _substitution(loop_var, position)))
    return builder.get()


def _let(var: Variable, value: Any, body: s.Stmt) -> s.Stmt:
    builder = IRBuilder()
    builder.emit(map_exprs(body, _substitution(var, builder.let(var.name, value))))
    return builder.get()


def stmt_seq(*stmts: Any) -> s.Stmt:
    return s.block(map(as_statement, stmts))


def _branch(condition: Any, then_case: s.Stmt, else_case: s.Stmt | None = None) -> s.Stmt:
    return s.If(as_condition(condition), then_case, else_case or s.NOTHING)


def _statement(name: str, make: Any, type_: type, **constants: Any) -> Any:
    return node_class(name, make, lambda x: isinstance(x, type_), **constants)


For = _statement("For", _for, s.For, Serial=0, Parallel=1, Vectorized=2, Unrolled=3)
Store = _statement("Store", lambda data, value, index: _flat(data).vstore(index, value), s.Store)
BufferStore = _statement(
    "BufferStore", lambda buffer, value, indices: buffer.vstore(indices, value), s.Store
)
Evaluate = _statement(
    "Evaluate", lambda value: as_statement(expressions.convert(value)), s.Evaluate
)
LetStmt = node_class("LetStmt", _let, lambda x: False)
IfThenElse = _statement("IfThenElse", _branch, s.If)
SeqStmt = _statement("SeqStmt", lambda seq: stmt_seq(*seq), s.Block)


def simplified(expr: Any) -> Expression:
    if isinstance(expr, s.Stmt):
        raise missing("tvm.ir_pass.Simplify")
    x = convert(expr)
    if x.is_pure:
        return from_index(simplify(x.as_index()), x.node.dtype)
    return Expression(simplify(x.node))


def structural_equal(lhs: Any, rhs: Any) -> bool:
    if isinstance(lhs, list | tuple) and isinstance(rhs, list | tuple):
        return len(lhs) == len(rhs) and all(map(structural_equal, lhs, rhs))
    return convert(lhs).node is convert(rhs).node


def assert_structural_equal(lhs: Any, rhs: Any) -> None:
    if not structural_equal(lhs, rhs):
        raise CheckError(f"{lhs} differs from {rhs}", "simplify both first")


class Analyzer:
    """The simplifier, with nothing known about the variables."""

    simplify = rewrite_simplify = canonical_simplify = staticmethod(simplified)

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        return simplify(convert(lhs).equal(rhs).node) is e.TRUE

    def __getattr__(self, name: str) -> Any:
        raise missing(f"tvm.arith.Analyzer.{name}")
