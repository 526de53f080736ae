"""The stack VM, which runs the host half of an OpenCL build."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from tecc.ir.dtypes import INT64, Kind, dtype_of
from tecc.ir.expr import Field
from tecc.runtime import opencl
from tecc.runtime.bytecode import FIELDS, Bytecode, Opcode
from tecc.runtime.dlpack import OPENCL
from tecc.runtime.ndarray import NDArray
from tecc.runtime.signature import Cell
from tecc.runtime.verifier import verify


def _truncdiv(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OPERATORS: Final[dict[int, Callable[[int, int], int]]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.FLOORDIV: lambda a, b: b and a // b,
    Opcode.FLOORMOD: lambda a, b: b and a % b,
    Opcode.TRUNCDIV: _truncdiv,
    Opcode.TRUNCMOD: lambda a, b: b and a - _truncdiv(a, b) * b,
    Opcode.MIN: min,
    Opcode.MAX: max,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.SHL: lambda a, b: a << b if 0 <= b < 64 else 0,
    Opcode.SHR: lambda a, b: a >> (b if 0 <= b < 64 else 63),
    Opcode.LT: operator.lt,
    Opcode.LE: operator.le,
    Opcode.EQ: operator.eq,
    Opcode.NE: operator.ne,
}


class Failed(Exception):
    """The program ran a FAIL instruction. The arguments are its code and its details."""


class Machine:
    """The state of one run."""

    __slots__ = ("at", "cells", "code", "slots", "stack")

    def __init__(
        self,
        code: Sequence[int],
        cells: Sequence[Cell],
        at: int,
        stack: list[int],
        slots: list[int],
    ) -> None:
        self.code, self.cells, self.at, self.stack, self.slots = code, cells, at, stack, slots

    def copy(self) -> Machine:
        return Machine(self.code, self.cells, self.at, self.stack.copy(), self.slots.copy())

    def compute(self) -> None:
        """Run up to the next instruction that returns or needs the device."""
        code, stack, at = self.code, self.stack, self.at
        while Opcode.RETURN < (opcode := code[at]) < Opcode.ALLOCATE:
            if opcode in _OPERATORS:
                b = stack.pop()
                stack[-1] = INT64.wrap(_OPERATORS[opcode](stack[-1], b))
                at += 1
            else:
                at = self.step(opcode, code[at + 1], at)
        self.at = at

    def step(self, opcode: int, operand: int, at: int) -> int:
        """Run one instruction, and return the place of the next."""
        code, stack = self.code, self.stack
        match opcode:
            case Opcode.PUSH:
                stack.append(operand)
            case Opcode.LOAD:
                stack.append(self.slots[operand])
            case Opcode.ARG:
                stack.append(_field(self.cells[operand], FIELDS[code[at + 2]], code[at + 3]))
                return at + 4
            case Opcode.STORE:
                self.slots[operand] = stack.pop()
            case Opcode.JUMP:
                return operand
            case Opcode.JUMP_IF | Opcode.JUMP_UNLESS:
                if bool(stack.pop()) == (opcode == Opcode.JUMP_IF):
                    return operand
            case Opcode.SELECT:
                condition, a, b = self.pop(3)
                stack.append(a if condition else b)
                return at + 1
            case Opcode.WRAP:
                dtype = dtype_of(Kind.INT if code[at + 2] else Kind.UINT, operand, 1)
                stack[-1] = dtype.wrap(stack[-1])
                return at + 3
            case Opcode.FAIL:
                raise Failed(operand, self.pop(code[at + 2]))
        return at + 2

    def pop(self, count: int) -> list[int]:
        start = len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values


def _field(cell: Cell, field: Field, dimension: int) -> int:
    if isinstance(cell, int):
        return cell
    match field:
        case Field.SHAPE | Field.STRIDE if dimension >= len(cell.shape):
            return 0
        case Field.SHAPE:
            return cell.shape[dimension]
        case Field.STRIDE:
            return cell.strides[dimension]
        case Field.RANK:
            return len(cell.shape)
    value: int = getattr(cell, field)
    return value


_RETURN, _LAUNCH, _CONSTANT = int(Opcode.RETURN), int(Opcode.LAUNCH), int(Opcode.CONSTANT)


class HostFunction:
    """A host program with its kernels, callable from Python."""

    def __init__(self, bytecode: Bytecode, source: str, constants: Sequence[memoryview]) -> None:
        verify(bytecode, len(constants))
        self._constants = constants
        self._bytecode = bytecode
        self._source = source
        self._programs: dict[int, opencl.Program] = {}
        self._compiling = threading.Lock()
        self._recent: tuple[list[Cell], Machine, opencl.Program] | None = None

    def __call__(self, *args: Any) -> None:
        signature = self._bytecode.signature
        cells = signature.cells(args, [])
        try:
            # Up to its first use of the device, a run depends only on the cells. So a repeated
            # call goes on from there, and skips the checks that those very cells have passed.
            recent = self._recent
            if recent is None or recent[0] != cells:
                recent = self._recent = self._start(cells, args)
            self._run(recent[1].copy(), recent[2], args)
        except Failed as failure:
            raise signature.error(failure.args[0], failure.args[1], args) from None

    def _start(
        self, cells: list[Cell], args: Sequence[Any]
    ) -> tuple[list[Cell], Machine, opencl.Program]:
        bytecode = self._bytecode
        devices = {x.device_id for x in cells if not isinstance(x, int) and x.device == OPENCL}
        if len(devices) > 1:
            problem = f"the arrays are on different OpenCL devices: {sorted(devices)}"
            raise bytecode.signature.refusal(problem, "copy them to one device")
        device_id = min(devices, default=0)
        queue = opencl.queue(device_id)
        machine = Machine(bytecode.code, cells, 0, [], [0] * len(bytecode.slots))
        machine.compute()
        for arg, cell in zip(args, cells, strict=True):
            if not isinstance(cell, int) and not isinstance(arg, NDArray):
                problem = f"a {type(arg).__name__} belongs to another OpenCL context"
                raise bytecode.signature.refusal(problem, "copy it with tecc.nd.array")
        with self._compiling:
            if device_id not in self._programs:
                self._programs[device_id] = opencl.Program(
                    queue, self._source, bytecode.kernels, self._constants
                )
        return cells, machine, self._programs[device_id]

    def _run(self, machine: Machine, program: opencl.Program, args: Sequence[Any]) -> None:
        code, temporaries = machine.code, dict[int, opencl.Memory]()
        while (opcode := code[machine.at]) != _RETURN:
            operand = code[machine.at + 1]
            machine.at += 2
            if opcode == _LAUNCH:
                widths = program.infos[operand].argument_bytes
                cells = machine.pop(len(widths) + 6)
                values = [
                    cell if width else temporaries.get(cell) or args[cell]._memory
                    for width, cell in zip(widths, cells, strict=False)
                ]
                program.launch(operand, values, tuple(cells[-6:]))
            elif opcode == _CONSTANT:
                temporaries[operand] = program.constants[code[machine.at]]
                machine.at += 1
            else:
                _manage(opcode, operand, machine.stack, temporaries, program.queue)
            if code[machine.at] != _RETURN:
                machine.compute()


def _manage(
    opcode: int,
    buffer: int,
    stack: list[int],
    memory: dict[int, opencl.Memory],
    queue: opencl.Queue,
) -> None:
    match opcode:
        case Opcode.ALLOCATE:
            memory[buffer] = queue.allocate(stack.pop())
        case Opcode.FREE:
            # The driver keeps it until the kernels that use it have run.
            del memory[buffer]
        case Opcode.WRITE:
            queue.write(memory[buffer], np.array([stack.pop()], np.int32))
        case Opcode.READ:
            word = np.empty(1, np.int32)
            queue.read(memory[buffer], word)
            stack.append(int(word[0]))
