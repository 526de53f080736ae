"""The stack VM's instruction set, and its disassembler.

Code is a flat list of 64-bit words: each opcode is followed by its operands. Stack cells and slots
hold 64-bit integers. A buffer is a number too: the arguments come first, then all others.

This is the one table of opcodes. `vm.py` reads it, and an export generates the C VM's copy from it.
Files store these numbers, so a new instruction takes a new one.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import Final, NamedTuple

from tecc.ir.expr import Field
from tecc.runtime.opencl import KernelInfo
from tecc.runtime.signature import Signature

FIELDS: Final = tuple(Field)


class Opcode(IntEnum):
    """Each comment gives the operands, then the stack before and after."""

    RETURN = 0
    PUSH = 1  # value; -> value
    LOAD = 2  # slot; -> value
    STORE = 3  # slot; value ->
    ARG = 4  # position, field, dimension; -> value, or 0 if the array lacks that dimension
    JUMP = 5  # target
    JUMP_IF = 6  # target; condition ->
    JUMP_UNLESS = 7  # target; condition ->
    FAIL = 8  # code, count; count details ->
    SELECT = 9  # condition a b -> a or b
    WRAP = 10  # bits, is_signed; value -> value cut back to that type
    # a b -> result, with the meanings in `tecc.ir.operators`.
    ADD = 11
    SUB = 12
    MUL = 13
    FLOORDIV = 14
    FLOORMOD = 15
    TRUNCDIV = 16
    TRUNCMOD = 17
    MIN = 18
    MAX = 19
    AND = 20
    OR = 21
    XOR = 22
    SHL = 23
    SHR = 24
    LT = 25
    LE = 26
    EQ = 27
    NE = 28
    # These act on the device.
    ALLOCATE = 29  # buffer; bytes ->
    FREE = 30  # buffer
    WRITE = 31  # buffer; value ->, as the buffer's one int32
    READ = 32  # buffer; -> its one int32, once all kernels have finished
    LAUNCH = 33  # kernel; its arguments, 3 group counts, 3 group extents ->
    CONSTANT = 34  # buffer, position; makes the buffer the device's copy of that constant


class Layout(NamedTuple):
    """How many words follow an opcode, and how many values it takes from the stack and leaves."""

    operands: int
    pops: int
    """FAIL also pops its details, and LAUNCH its kernel's arguments."""
    pushes: int


LAYOUTS: Final = dict.fromkeys(Opcode, Layout(0, 2, 1)) | {
    Opcode.RETURN: Layout(0, 0, 0),
    Opcode.ARG: Layout(3, 0, 1),
    Opcode.FAIL: Layout(2, 0, 0),
    Opcode.SELECT: Layout(0, 3, 1),
    Opcode.WRAP: Layout(2, 1, 1),
    Opcode.CONSTANT: Layout(2, 0, 0),
    Opcode.LAUNCH: Layout(1, 6, 0),
    **dict.fromkeys((Opcode.PUSH, Opcode.LOAD, Opcode.READ), Layout(1, 0, 1)),
    **dict.fromkeys((Opcode.STORE, Opcode.JUMP_IF, Opcode.JUMP_UNLESS), Layout(1, 1, 0)),
    **dict.fromkeys((Opcode.ALLOCATE, Opcode.WRITE), Layout(1, 1, 0)),
    **dict.fromkeys((Opcode.JUMP, Opcode.FREE), Layout(1, 0, 0)),
}


class Bytecode(NamedTuple):
    """One host program."""

    signature: Signature
    code: tuple[int, ...]
    slots: tuple[str, ...]
    """The name of each slot. Like those of the buffers, they serve only the disassembler."""
    buffers: tuple[str, ...]
    kernels: tuple[KernelInfo, ...]

    def instructions(self) -> Iterator[tuple[int, Opcode, tuple[int, ...]]]:
        at = 0
        while at < len(self.code):
            opcode = Opcode(self.code[at])
            end = at + 1 + LAYOUTS[opcode].operands
            yield at, opcode, self.code[at + 1 : end]
            at = end

    def disassemble(self) -> str:
        params = ", ".join(self.buffers[: len(self.signature.params)])
        lines = [f"program {self.signature.name}({params}):"]
        for at, opcode, operands in self.instructions():
            text = f"{at:5}  {opcode.name:<12}{' '.join(map(str, operands))}"
            note = self._note(opcode, operands)
            lines.append(f"{text:<34}; {note}" if note else text.rstrip())
        return "\n".join(lines) + "\n"

    def _note(self, opcode: Opcode, operands: tuple[int, ...]) -> str:
        match opcode:
            case Opcode.LOAD | Opcode.STORE:
                return self.slots[operands[0]]
            case Opcode.ALLOCATE | Opcode.FREE | Opcode.WRITE | Opcode.READ | Opcode.CONSTANT:
                return self.buffers[operands[0]]
            case Opcode.LAUNCH:
                return self.kernels[operands[0]].name
            case Opcode.ARG:
                position, field, dimension = operands[0], FIELDS[operands[1]], operands[2]
                subscript = f"[{dimension}]" if field in (Field.SHAPE, Field.STRIDE) else ""
                return f"{self.buffers[position]}.{field}{subscript}"
            case Opcode.FAIL:
                problem = self.signature.failures[operands[0] - 1].problem
                return repr("".join("{}" if part is None else part for part in problem))
        return ""
