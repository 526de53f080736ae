"""Prints the IR as Python."""

from __future__ import annotations

import keyword
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import numpy as np

from tecc.errors import InternalError
from tecc.ir import expr as e
from tecc.ir import stmt as s
from tecc.ir.dtypes import FLOAT32, FLOAT64, INDEX, INT32
from tecc.ir.names import Names
from tecc.ir.operators import Op
from tecc.ir.walk import own_exprs, postorder

_CONDITIONAL, _OR, _AND, _NOT, _COMPARE, _UNARY, _ATOM = 0, 1, 2, 3, 4, 11, 12
_PRECEDENCE: Final = {
    **dict.fromkeys((Op.LT, Op.LE, Op.EQ, Op.NE), _COMPARE),
    **{Op.OR: 5, Op.XOR: 6, Op.AND: 7, Op.SHL: 8, Op.SHR: 8, Op.ADD: 9, Op.SUB: 9},
    **dict.fromkeys((Op.MUL, Op.DIV, Op.FLOORDIV, Op.FLOORMOD, Op.QUOT, Op.REM), 10),
}
_SYMBOLS: Final = {Op.QUOT: "//", Op.REM: "%"}
MIRRORED: Final = {Op.LT: ">", Op.LE: ">="}
_LONGEST_REPEAT, _LONGEST_LINE, _LONGEST_QUOTE = 60, 400, 200


class Text(NamedTuple):
    """Source text, and how tightly its outermost operator binds."""

    text: str
    precedence: int

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def float_digits(constant: e.Const) -> str:
    """Return the shortest digits that give a finite constant back, bit for bit."""
    return repr(constant.value) if constant.dtype is FLOAT64 else str(np.float32(constant.value))


def show(expr: e.Expr) -> str:
    """Print an expression for a message. A very long one is cut short."""
    printer = _Printer()
    for node in postorder((expr,)):
        text = printer.node(node)
        printer.texts[node] = text if len(text.text) <= _LONGEST_QUOTE else Text("...", _ATOM)
    return printer.texts[expr].text


def show_shape(shape: Sequence[e.Expr]) -> str:
    return f"({', '.join(map(show, shape))}{',' if len(shape) == 1 else ''})"


def show_stmt(stmt: s.Stmt) -> str:
    printer = _Printer()
    printer.stmt(stmt)
    return "\n".join(printer.lines)


def show_function(function: s.Function) -> str:
    printer = _Printer()
    params = ", ".join(printer.param(param) for param in function.params)
    printer.suite(f"def {function.name}({params})", function.body)
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.names = Names(lambda name: f"{name}_" if keyword.iskeyword(name) else name)
        self.texts: dict[e.Expr, Text] = {}
        self.lines: list[str] = []
        self.depth = 0

    def name(self, thing: e.Var | e.Buffer) -> str:
        return self.names.of(thing, thing.name)

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def suite(self, header: str, body: s.Stmt) -> None:
        self.line(f"{header}:")
        self.depth += 1
        if body is s.NOTHING:
            self.line("pass")
        self.stmt(body)
        self.depth -= 1

    def param(self, param: e.Buffer | s.Scalar) -> str:
        if isinstance(param, s.Scalar):
            return f"{self.name(param.var)}: {param.dtype}"
        name = self.name(param)
        self.prepare(param.shape)
        return f"{name}: {param.dtype}[{self.join(param.shape) or '()'}]"

    def prepare(self, roots: Sequence[e.Expr]) -> None:
        """Find the text of each node, and give a line of its own to any that is long."""
        nodes = postorder(roots)
        uses = Counter(operand for node in nodes for operand in node.operands)
        self.texts = {}
        for node in nodes:
            text = self.node(node)
            if len(text.text) > (_LONGEST_REPEAT if uses[node] > 1 else _LONGEST_LINE):
                name = self.names.fresh("t")
                self.line(f"{name} = {text.text}")
                text = Text(name, _ATOM)
            self.texts[node] = text

    def join(self, nodes: Iterable[e.Expr]) -> str:
        return ", ".join(self.texts[node].text for node in nodes)

    def stmt(self, stmt: s.Stmt) -> None:
        self.prepare(own_exprs(stmt))
        match stmt:
            case s.Block(stmts):
                for inner in stmts:
                    self.stmt(inner)
            case s.Produce(name, body):
                self.line(f"# {name!r}" if not name.isprintable() else f"# {name}")
                self.stmt(body)
            case s.For(var, start, stop, body, kind):
                bounds = self.join((stop,) if start is e.ZERO else (start, stop))
                self.suite(f"for {self.name(var)} in {kind}({bounds})", body)
            case s.While(condition, body):
                self.suite(f"while {self.join([condition])}", body)
            case s.If(condition, then, otherwise):
                self.suite(f"if {self.join([condition])}", then)
                if otherwise is not s.NOTHING:
                    self.suite("else", otherwise)
            case _:
                self.line(self.simple(stmt))

    def simple(self, stmt: s.Stmt) -> str:
        match stmt:
            case s.Store(buffer, indices, value, mask):
                return f"{self.access(buffer, indices, mask)} = {self.join([value])}"
            case s.Let(var, value):
                return f"{self.name(var)} = {self.join([value])}"
            case s.Allocate(buffer, size):
                where = "heap" if stmt.on_heap else buffer.scope
                return (
                    f"{self.name(buffer)} = empty({self.join([size])}, {buffer.dtype}, '{where}')"
                )
            case s.Again(number, buffers):
                return f"kernel{number}({', '.join(self.name(new) for _, new in buffers)})"
            case s.Free(buffer):
                return f"del {self.name(buffer)}"
            case s.Evaluate(value):
                return self.join([value])
            case s.Prefetch(value):
                return f"prefetch({self.join([value])})"
            case s.Barrier():
                return "barrier()"
            case s.Report(_, code):
                return f"report_fault({code})"
            case s.Assert(condition):
                return f"assert {self.join([condition])}"
            case s.Unpack(buffer, position):
                return f"{self.name(buffer)} = args[{position}].data"
            case s.Constant(buffer, position):
                return f"{self.name(buffer)} = constants[{position}]"
            case s.Place(buffer, arena, offset):
                return f"{self.name(buffer)} = {self.name(arena)}[{self.join([offset])}:]"
            case s.Launch(kernel, buffers, grid):
                args = ", ".join([*map(self.name, buffers), *map(self.name, kernel.scalars)])
                return f"{kernel.name}{f'[{self.join(grid)}]' if grid else ''}({args})"
        raise InternalError(f"cannot print {stmt}")

    def access(self, buffer: e.Buffer, indices: Sequence[e.Expr], mask: e.Expr) -> str:
        text = f"{self.name(buffer)}[{self.join(indices) or '()'}]"
        return text if mask is e.TRUE else f"{text}.where({self.join([mask])})[:]"

    def node(self, node: e.Expr) -> Text:
        texts = self.texts
        match node:
            case e.Const():
                return _constant(node)
            case e.Var():
                return Text(self.name(node), _ATOM)
            case e.Binary():
                return self.binary(node)
            case e.Call("not", (a,)) if a.dtype.is_bool:
                return Text(f"not {texts[a].within(_NOT)}", _NOT)
            case e.Call("neg" | "not" as function, (a,)):
                return Text(("-" if function == "neg" else "~") + texts[a].within(_ATOM), _UNARY)
            case e.Select(condition, then, otherwise):
                return self.conditional(texts[condition], texts[then], texts[otherwise])
            case e.Address(buffer, indices):
                return Text(f"address({self.access(buffer, indices, e.TRUE)})", _ATOM)
            case e.Load(buffer, indices, mask) if mask.dtype.lanes == 1 and mask is not e.TRUE:
                value = Text(self.access(buffer, indices, e.TRUE), _ATOM)
                return self.conditional(texts[mask], value, Text("0", _ATOM))
            case e.Load(buffer, indices, mask):
                return Text(self.access(buffer, indices, mask).removesuffix("[:]"), _ATOM)
            case e.Broadcast(value):
                return texts[value]
            case e.Ramp(base, stride, lanes):
                step = "" if stride is e.ONE else f", step={texts[stride].text}"
                return Text(f"lanes({texts[base].text}, {lanes}{step})", _ATOM)
            case e.Argument(position, field, dimension):
                subscript = f"[{dimension}]" if field in (e.Field.SHAPE, e.Field.STRIDE) else ""
                return Text(f"args[{position}].{field}{subscript}", _ATOM)
        operands = node.args if isinstance(node, e.ExternCall) else node.operands
        return Text(f"{_function_name(node)}({self.join(operands)})", _ATOM)

    def conditional(self, condition: Text, then: Text, otherwise: Text) -> Text:
        text = f"{then.within(_OR)} if {condition.within(_OR)} else {otherwise.text}"
        return Text(text, _CONDITIONAL)

    def binary(self, node: e.Binary) -> Text:
        op, a, b = node.op, self.texts[node.a], self.texts[node.b]
        if op not in _PRECEDENCE:
            return Text(f"{op}({a.text}, {b.text})", _ATOM)
        symbol, precedence = _SYMBOLS.get(op, str(op)), _PRECEDENCE[op]
        if node.a.dtype.is_bool and op in (Op.AND, Op.OR):
            symbol, precedence = ("and", _AND) if op is Op.AND else ("or", _OR)
        elif op in MIRRORED and isinstance(node.a, e.Const):
            symbol, a, b = MIRRORED[op], b, a
        left = a.within(precedence + (precedence == _COMPARE))
        return Text(f"{left} {symbol} {b.within(precedence + 1)}", precedence)


def _constant(node: e.Const) -> Text:
    dtype, value = node.dtype, node.value
    if dtype.is_float:
        text = float_digits(node) if math.isfinite(value) else str(value)
    else:
        text = str(value)
    if dtype.is_bool or dtype in (INDEX, INT32, FLOAT32):
        return Text(text, _UNARY if text.startswith("-") else _ATOM)
    return Text(f"{dtype}({text})", _ATOM)


def _function_name(node: e.Expr) -> str:
    match node:
        case e.Call(name) | e.ExternCall(name):
            return name
        case e.Cast():
            return str(node.dtype.scalar)
        case e.Reinterpret():
            return f"as_{node.dtype.scalar}"
        case e.Dot():
            return "dot"
        case e.AnyLane():
            return "any"
        case e.Shuffle(picks=picks):
            return f"shuffle[{', '.join(map(str, picks))}]"
    return "fault"
