"""Checks bytecode before it runs, so that neither VM has to check as it goes.

Verified code stays inside its own words, stack, slots and tables, and uses a temporary only while
it is allocated. It may still loop for ever, and its kernels may do anything.
"""

from __future__ import annotations

from typing import Final, NoReturn

from tecc.errors import BuildError
from tecc.ir.dtypes import INT64
from tecc.ir.expr import Field
from tecc.runtime.bytecode import FIELDS, LAYOUTS, Bytecode, Opcode
from tecc.runtime.signature import MAX_DETAILS

_JUMPS: Final = frozenset({Opcode.JUMP, Opcode.JUMP_IF, Opcode.JUMP_UNLESS})
_ENDS: Final = frozenset({Opcode.JUMP, Opcode.FAIL, Opcode.RETURN})


def verify(bytecode: Bytecode, constant_count: int = 0) -> int:
    """Refuse a program that could derail a VM. Return the most values that its stack holds."""
    verifier = _Verifier(bytecode, constant_count)
    verifier.check_tables()
    verifier.check_words()
    return verifier.follow_flow()


class _Verifier:
    """One pass is enough, because the stack must be empty wherever a jump leaves or lands."""

    def __init__(self, bytecode: Bytecode, constant_count: int) -> None:
        self.constant_count = constant_count
        self.bytecode = bytecode
        self.params = bytecode.signature.params
        self.constants: set[int] = set()
        """The buffers that stand for a constant anywhere in the code."""
        self.place = ""
        self.starts: set[int] = set()
        self.stack: list[int | None] = []
        """The value of each constant, and None for all else."""
        self.allocated = 0
        """One bit for each buffer."""
        self.allocated_at: dict[int, int] = {}
        """For the start and each jump target that has been reached."""

    def refuse(self, problem: str) -> NoReturn:
        name = self.bytecode.signature.name
        problem = f"the bytecode of '{name}' is not valid{self.place}: {problem}"
        raise BuildError(problem, "build the module again, and export it anew")

    def require_among(self, number: int, allowed: range | tuple[int, ...], what: str) -> None:
        if number not in allowed:
            self.refuse(f"there is no {what} {number}")

    def require_array(self, position: int) -> None:
        if not (position in range(len(self.params)) and self.params[position].is_array):
            self.refuse(f"argument {position} is not an array")

    def check_tables(self) -> None:
        if len(self.bytecode.buffers) < len(self.params):
            self.refuse("it has fewer buffers than arguments")
        for failure in self.bytecode.signature.failures:
            if failure.culprit is not None:
                self.require_array(failure.culprit)
        for kernel in self.bytecode.kernels:
            for width in kernel.argument_bytes:
                self.require_among(width, (0, 1, 2, 4, 8), "scalar whose width in bytes is")
            if len(kernel.fixed_group) != 3:
                self.refuse(f"the work-group of {kernel.name} does not have 3 extents")

    def check_words(self) -> None:
        code, at = self.bytecode.code, 0
        low, high = INT64.limits
        if not all(type(word) is int and low <= word <= high for word in code):
            self.refuse("a word is not a 64-bit integer")
        while at < len(code):
            self.place = f" at word {at}"
            self.require_among(code[at], range(len(Opcode)), "opcode")
            self.starts.add(at)
            at += 1 + LAYOUTS[Opcode(code[at])].operands
        if at > len(code):
            self.refuse("the code ends inside an instruction")

    def follow_flow(self) -> int:
        instructions = list(self.bytecode.instructions())
        targets = {operands[0] for _, opcode, operands in instructions if opcode in _JUMPS}
        self.constants = {x[0] for _, opcode, x in instructions if opcode is Opcode.CONSTANT}
        deepest, falls_through = 0, True
        for at, opcode, operands in instructions:
            self.place = f" at word {at}"
            if not falls_through:
                if at not in self.allocated_at:
                    self.refuse("no earlier instruction leads here")
                self.stack, self.allocated = [], self.allocated_at[at]
            elif at in targets:
                self.arrive(at)
            self.step(opcode, operands)
            deepest, falls_through = max(deepest, len(self.stack)), opcode not in _ENDS
        if falls_through:
            self.refuse("the program runs past its end")
        return deepest

    def arrive(self, target: int) -> None:
        if target not in self.starts:
            self.refuse(f"no instruction starts at word {target}")
        if self.stack:
            self.refuse("the stack is not empty across a jump")
        if self.allocated_at.setdefault(target, self.allocated) != self.allocated:
            self.refuse(f"the ways to word {target} have different temporaries")

    def pop(self, count: int) -> list[int | None]:
        if count > len(self.stack):
            self.refuse(f"{count} values are taken from a stack of {len(self.stack)}")
        return [self.stack.pop() for _ in range(count)][::-1]

    def step(self, opcode: Opcode, operands: tuple[int, ...]) -> None:
        bytecode, layout = self.bytecode, LAYOUTS[opcode]
        self.pop(layout.pops)
        match opcode:
            case Opcode.LOAD | Opcode.STORE:
                self.require_among(operands[0], range(len(bytecode.slots)), "slot")
            case Opcode.ARG:
                self.check_argument(*operands)
            case Opcode.JUMP | Opcode.JUMP_IF | Opcode.JUMP_UNLESS:
                self.arrive(operands[0])
            case Opcode.FAIL:
                failures = bytecode.signature.failures
                self.require_among(operands[0], range(1, len(failures) + 1), "failure")
                self.require_among(operands[1], range(MAX_DETAILS + 1), "room for details:")
                self.pop(operands[1])
            case Opcode.WRAP:
                self.require_among(operands[0], (8, 16, 32), "narrow integer whose width is")
                self.require_among(operands[1], (0, 1), "signedness")
            case Opcode.ALLOCATE | Opcode.FREE | Opcode.WRITE if operands[0] in self.constants:
                self.refuse(f"buffer {operands[0]} is a constant")
            case Opcode.CONSTANT:
                self.require_among(operands[1], range(self.constant_count), "constant")
                self.require_temporary(operands[0], is_allocated=False)
                self.allocated ^= 1 << operands[0]
            case Opcode.ALLOCATE | Opcode.FREE:
                self.require_temporary(operands[0], is_allocated=opcode is Opcode.FREE)
                self.allocated ^= 1 << operands[0]
            case Opcode.WRITE | Opcode.READ:
                self.require_temporary(operands[0], is_allocated=True)
            case Opcode.LAUNCH:
                self.check_launch(operands[0])
        self.stack += [operands[0] if opcode is Opcode.PUSH else None] * layout.pushes

    def check_argument(self, position: int, field: int, dimension: int) -> None:
        self.require_among(position, range(len(self.params)), "argument")
        self.require_among(field, range(len(FIELDS)), "field")
        self.require_among(dimension, range(1 << 31), "dimension")
        if self.params[position].is_array == (FIELDS[field] is Field.VALUE):
            self.refuse(f"argument {position} has no {FIELDS[field]}")

    def require_temporary(self, buffer: int, is_allocated: bool) -> None:
        temporaries = range(len(self.params), len(self.bytecode.buffers))
        self.require_among(buffer, temporaries, "temporary")
        if self.allocated >> buffer & 1 != is_allocated:
            self.refuse(f"temporary {buffer} is {'not' if is_allocated else 'already'} allocated")

    def check_launch(self, number: int) -> None:
        self.require_among(number, range(len(self.bytecode.kernels)), "kernel")
        widths = self.bytecode.kernels[number].argument_bytes
        values = self.pop(len(widths))
        for buffer in (value for value, width in zip(values, widths, strict=True) if not width):
            if buffer is None:
                self.refuse("a kernel's buffer is not a constant")
            if buffer < len(self.params):
                self.require_array(buffer)
            else:
                self.require_temporary(buffer, is_allocated=True)
