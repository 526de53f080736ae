"""LLVM's syntax: types, constants, and a function that is written line by line."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from tecc.ir.build import as_array
from tecc.ir.dtypes import HANDLE, DType
from tecc.ir.expr import Const
from tecc.ir.names import Names


@cache
def type_of(dtype: DType) -> str:
    """The type of a value in registers. A 16-bit float is only ever moved, so it is an i16."""
    if dtype.lanes > 1:
        return f"<{dtype.lanes} x {type_of(dtype.scalar)}>"
    if dtype is HANDLE:
        return "ptr"
    if dtype.is_float and not dtype.is_small_float:
        return "float" if dtype.bits == 32 else "double"
    return "i1" if dtype.is_bool else f"i{dtype.bits}"


def stored_type_of(dtype: DType) -> str:
    return type_of(dtype.unsigned if dtype.is_bool else dtype)


def suffix_of(dtype: DType) -> str:
    """How an intrinsic's name spells a type."""
    kind = "f" if dtype.is_float and not dtype.is_small_float else "i"
    return f"{f'v{dtype.lanes}' if dtype.lanes > 1 else ''}{kind}{dtype.bits}"


def literal(constant: Const) -> str:
    dtype, value = constant.dtype, constant.value
    if dtype.is_bool:
        return "true" if value else "false"
    if dtype.is_small_float:
        return str(as_array(constant).view("int16"))
    # LLVM takes the bits of a double, also for a float.
    return f"0x{struct.pack('>d', value).hex().upper()}" if dtype.is_float else str(value)


def counting(lanes: int, element: str, step: int = 1) -> str:
    """The constant vector 0, step, 2 * step, ..."""
    return f"<{', '.join(f'{element} {lane * step}' for lane in range(lanes))}>"


class FunctionText:
    """The instructions of one function. Generated names hold a dot, and users' names never do."""

    def __init__(self) -> None:
        self.names = Names()
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.block = "entry."
        self.longest_run = 0
        """The most values that were computed in a row, with no other instruction between."""
        self._count = self._run = 0

    def fresh(self, stem: str = "t") -> str:
        self._count += 1
        return f"{stem}.{self._count}"

    def emit(self, instruction: str) -> None:
        self._run = 0
        self.lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        self._count += 1
        self._run += 1
        self.longest_run = max(self.longest_run, self._run)
        self.lines.append(f"  %t.{self._count} = {instruction}")
        return f"%t.{self._count}"

    def slot(self, type_: str, stem: str = "slot", align: int = 8) -> str:
        """Reserve stack space. It is done once, at entry, however often this place runs."""
        name = f"%{self.fresh(stem)}"
        self.slots.append(f"  {name} = alloca {type_}, align {align}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    @contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.emit(f"br i1 {condition}, label %{then}, label %{after}")
        self.start(then)
        yield
        self.emit(f"br label %{after}")
        self.start(after)

    @contextmanager
    def loop(self, name: str, start: str, stop: str) -> Iterator[str]:
        """Write a loop around the instructions emitted meanwhile, and give its counter."""
        body, after = self.fresh("loop"), self.fresh("after")
        counter, following = f"%{self.names.fresh(name)}", f"%{self.fresh('next')}"
        self.emit(
            f"br i1 {self.value(f'icmp slt i64 {start}, {stop}')}, label %{body}, label %{after}"
        )
        before = self.block
        self.start(body)
        phi = len(self.lines)
        self.lines.append("")
        yield counter
        self.lines[phi] = (
            f"  {counter} = phi i64 [{start}, %{before}], [{following}, %{self.block}]"
        )
        self.emit(f"{following} = add nsw i64 {counter}, 1")
        goes_on = self.value(f"icmp slt i64 {following}, {stop}")
        self.emit(f"br i1 {goes_on}, label %{body}, label %{after}")
        self.start(after)

    def definition(self, header: str, prologue: Sequence[str] = ()) -> str:
        return "\n".join([f"{header} {{", "entry.:", *self.slots, *prologue, *self.lines, "}", ""])
