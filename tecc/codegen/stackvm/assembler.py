"""Compiles a host program to bytecode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Final

from tecc.codegen.signature import details, failure_codes, signature_of
from tecc.errors import BuildError, InternalError
from tecc.ir import expr as e
from tecc.ir import stmt as s
from tecc.ir.dtypes import UINT64, DType
from tecc.ir.names import Names
from tecc.ir.operators import Op
from tecc.ir.printer import show
from tecc.ir.walk import postorder
from tecc.runtime.bytecode import FIELDS, Bytecode, Opcode
from tecc.runtime.opencl import KernelInfo

_OPCODES: Final = {op: Opcode[op.name] for op in Op if op.name in Opcode.__members__} | {
    Op.QUOT: Opcode.FLOORDIV,
    Op.REM: Opcode.FLOORMOD,
}


def assemble(function: s.Function, host: s.Stmt, kernels: Mapping[str, KernelInfo]) -> Bytecode:
    signature = signature_of(function, host)
    assembler = Assembler(failure_codes(host), list(kernels))
    for param in signature.params:
        assembler.buffer_names.append(assembler.names.fresh(param.name))
    assembler.stmt(host)
    assembler.emit(Opcode.RETURN)
    code, slots, buffers = assembler.code, assembler.slot_names, assembler.buffer_names
    return Bytecode(signature, tuple(code), tuple(slots), tuple(buffers), tuple(kernels.values()))


class Assembler:
    def __init__(self, failures: Mapping[s.Assert, int], kernels: list[str]) -> None:
        self.failures = failures
        self.kernels = {name: number for number, name in enumerate(kernels)}
        self.names = Names()
        self.code: list[int] = []
        self.slots: dict[e.Expr, int] = {}
        self.slot_names: list[str] = []
        self.buffers: dict[e.Buffer, int] = {}
        self.buffer_names: list[str] = []

    def emit(self, opcode: Opcode, *operands: int) -> None:
        self.code += [int(opcode), *operands]

    def jump(self, opcode: Opcode) -> int:
        """Emit a jump forward, and return the word for `land` to fill in."""
        self.emit(opcode, 0)
        return len(self.code) - 1

    def land(self, word: int) -> None:
        self.code[word] = len(self.code)

    def store(self, value: e.Expr) -> None:
        if value not in self.slots:
            self.slots[value] = len(self.slot_names)
            self.slot_names.append(
                self.names.fresh(value.name if isinstance(value, e.Var) else "t")
            )
        self.emit(Opcode.STORE, self.slots[value])

    def declare(self, buffer: e.Buffer) -> int:
        self.buffers[buffer] = len(self.buffer_names)
        self.buffer_names.append(self.names.fresh(buffer.name))
        return self.buffers[buffer]

    def stmt(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.Block(stmts):
                for inner in stmts:
                    self.stmt(inner)
            case s.Let(var, value):
                self.push(value)
                self.store(var)
            case s.Assert(condition):
                self.push(condition)
                passed = self.jump(Opcode.JUMP_IF)
                self.push(*details(stmt))
                self.emit(Opcode.FAIL, self.failures[stmt], len(details(stmt)))
                self.land(passed)
            case s.If(condition, then, s.NOTHING):
                self.push(condition)
                skipped = self.jump(Opcode.JUMP_UNLESS)
                self.stmt(then)
                self.land(skipped)
            case s.For():
                self.loop(stmt)
            case s.Unpack(buffer, position):
                self.buffers[buffer] = position
            case s.Constant(buffer, position):
                self.emit(Opcode.CONSTANT, self.declare(buffer), position)
            case s.Allocate(buffer, size):
                self.push(size * buffer.dtype.bytes)
                self.emit(Opcode.ALLOCATE, self.declare(buffer))
            case s.Free(buffer):
                self.emit(Opcode.FREE, self.buffers[buffer])
            case s.Store(buffer, (e.ZERO,), value):
                self.push(value)
                self.emit(Opcode.WRITE, self.buffers[buffer])
            case s.Launch(kernel, buffers, grid):
                extents = {loop.kind: x for loop, x in zip(kernel.grid, grid, strict=True)}
                self.push(*(e.const(self.buffers[buffer]) for buffer in buffers))
                self.push(*kernel.scalars, *(extents.get(kind, e.ONE) for kind in s.GRID))
                self.emit(Opcode.LAUNCH, self.kernels[kernel.name])
            case _:
                raise InternalError(f"no bytecode for {type(stmt).__name__}")

    def loop(self, loop: s.For) -> None:
        self.push(loop.start)
        self.store(loop.var)
        top = len(self.code)
        self.push(e.Binary(Op.LT, loop.var, loop.stop))
        done = self.jump(Opcode.JUMP_UNLESS)
        self.stmt(loop.body)
        self.stmt(s.Let(loop.var, loop.var + 1))
        self.emit(Opcode.JUMP, top)
        self.land(done)

    def push(self, *roots: e.Expr) -> None:
        """Leave the values of `roots` on the stack. What they use twice goes through a slot."""
        nodes = postorder(roots, enter=lambda node: not isinstance(node, e.Load))
        uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
        saved: set[e.Expr] = set()
        pending = [(root, False) for root in reversed(roots)]
        while pending:
            node, operands_are_pushed = pending.pop()
            if node in saved or isinstance(node, e.Var):
                self.emit(Opcode.LOAD, self.slots[node])
            elif node.operands and not operands_are_pushed and not isinstance(node, e.Load):
                pending += [(node, True), *((x, False) for x in reversed(node.operands))]
            else:
                self.operation(node)
                if uses[node] > 1 and node.operands:
                    self.store(node)
                    saved.add(node)
                    pending.append((node, False))

    def operation(self, node: e.Expr) -> None:
        if isinstance(node, e.Argument):
            self.emit(Opcode.ARG, node.position, FIELDS.index(node.field), node.dimension)
            return
        if any(x.dtype.is_float or x.dtype is UINT64 for x in (node, *node.operands)):
            raise _unsupported(node)
        match node:
            case e.Const(value):
                self.emit(Opcode.PUSH, int(value))
            case e.Binary(op):
                self.emit(_OPCODES[op])
                self.wrap(node.dtype)
            case e.Select():
                self.emit(Opcode.SELECT)
            case e.Call("not") | e.Cast() if node.dtype.is_bool:
                self.emit(Opcode.PUSH, 0)
                self.emit(Opcode.NE if isinstance(node, e.Cast) else Opcode.EQ)
            case e.Cast() | e.Reinterpret():
                self.wrap(node.dtype)
            case e.Load(buffer, (e.ZERO,)):
                self.emit(Opcode.READ, self.buffers[buffer])
            case _:
                raise _unsupported(node)

    def wrap(self, dtype: DType) -> None:
        if dtype.is_integer and dtype.bits < 64:
            self.emit(Opcode.WRAP, dtype.bits, int(dtype.is_signed))


def _unsupported(node: e.Expr) -> BuildError:
    return BuildError(
        f"a size depends on '{show(node)}', but the host program has only integer operators",
        "compute that size in Python, and pass it as a tecc.var",
    )
