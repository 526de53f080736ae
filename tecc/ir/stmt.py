"""Statements, and the functions and programs that hold them.

A `Let` or an `Allocate` holds for the rest of its block, as in Python. So a long program is a long
block, not a deep nest, and passes may recurse over statements.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, NamedTuple

from tecc.errors import NOWHERE, Origin
from tecc.ir.dtypes import DType
from tecc.ir.expr import FALSE, TRUE, Buffer, Expr, Message, Var


class LoopKind(StrEnum):
    """How a loop runs. In all but serial and unrolled loops, iterations are independent."""

    SERIAL = "range"
    UNROLLED = "unrolled"
    VECTORIZED = "vectorized"
    PARALLEL = "parallel"
    VIRTUAL = "vthread"
    BLOCK_X = "blockIdx.x"
    BLOCK_Y = "blockIdx.y"
    BLOCK_Z = "blockIdx.z"
    THREAD_X = "threadIdx.x"
    THREAD_Y = "threadIdx.y"
    THREAD_Z = "threadIdx.z"


BLOCKS: Final = (LoopKind.BLOCK_X, LoopKind.BLOCK_Y, LoopKind.BLOCK_Z)
THREADS: Final = (LoopKind.THREAD_X, LoopKind.THREAD_Y, LoopKind.THREAD_Z)
GRID: Final = BLOCKS + THREADS


class Stmt:
    """Something that runs."""


@dataclass(frozen=True, eq=False)
class Block(Stmt):
    """Runs `stmts` in order. Make one with `block`."""

    stmts: tuple[Stmt, ...]


NOTHING: Final[Stmt] = Block(())


@dataclass(frozen=True, eq=False)
class For(Stmt):
    """Runs `body` once for each value of `var` in `range(start, stop)`."""

    var: Var
    start: Expr
    stop: Expr
    body: Stmt
    kind: LoopKind = LoopKind.SERIAL
    origin: Origin = NOWHERE


@dataclass(frozen=True, eq=False)
class If(Stmt):
    """Runs one of two statements. Make one with `when`."""

    condition: Expr
    then: Stmt
    otherwise: Stmt = NOTHING


@dataclass(frozen=True, eq=False)
class While(Stmt):
    condition: Expr
    body: Stmt


@dataclass(frozen=True, eq=False)
class Evaluate(Stmt):
    """Evaluates a call for its effect."""

    value: Expr


@dataclass(frozen=True, eq=False)
class Prefetch(Stmt):
    """Hints that an address, which need not be valid, will be read soon."""

    value: Expr


@dataclass(frozen=True, eq=False)
class Produce(Stmt):
    """Computes one root stage, with all that is attached to it. It becomes one kernel."""

    name: str
    body: Stmt
    origin: Origin
    is_extern: bool = False
    """Whether the user wrote its loops, so that no schedule can bind them."""
    number: int | None = None
    """What an `Again` calls it."""


@dataclass(frozen=True, eq=False)
class Again(Stmt):
    """Runs an earlier `Produce` once more, with the second buffer of each pair for the first."""

    number: int
    buffers: tuple[tuple[Buffer, Buffer], ...]


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    """Writes the lanes of `value` where `mask` holds. Indices are as for `Load`."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr = TRUE


@dataclass(frozen=True, eq=False)
class Let(Stmt):
    """Evaluates `value` now, and names it for the rest of the block."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate(Stmt):
    """Gives `buffer` room for `size` undefined elements, until its `Free` in the same block."""

    buffer: Buffer
    size: Expr
    origin: Origin = NOWHERE
    on_heap: bool = False


@dataclass(frozen=True, eq=False)
class Free(Stmt):
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Barrier(Stmt):
    """Waits until every thread of the work-group is here, and its shared writes are visible."""


@dataclass(frozen=True, eq=False)
class Report(Stmt):
    """Records in `status` that fault number `code` happened, and carries on."""

    status: Buffer
    code: int


@dataclass(frozen=True, eq=False)
class Assert(Stmt):
    """In a host program: ends the call with an error unless `condition` holds."""

    condition: Expr
    problem: tuple[str | Expr, ...]
    """Text, with indices whose values are filled in."""
    remedy: str
    origin: Origin = NOWHERE
    culprit: int | None = None
    """The position of the argument at fault, if there is one."""
    is_read: bool = False
    """Whether a failure is a read out of bounds, not a wrong argument."""


@dataclass(frozen=True, eq=False)
class Unpack(Stmt):
    """In a host program: makes `buffer` the data of the argument at `position`."""

    buffer: Buffer
    position: int


@dataclass(frozen=True, eq=False)
class Constant(Stmt):
    """In a host program: makes `buffer` the data of the image's constant at `position`."""

    buffer: Buffer
    position: int


@dataclass(frozen=True, eq=False)
class Place(Stmt):
    """In a host program for a CPU: makes `buffer` start `offset` bytes into `arena`."""

    buffer: Buffer
    arena: Buffer
    offset: Expr


@dataclass(frozen=True, eq=False)
class Launch(Stmt):
    """In a host program: runs `kernel` on `buffers`, and on the variables that it names."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    grid: tuple[Expr, ...]
    """The extent of each of the kernel's grid loops. None is below 1."""


class Kernel(NamedTuple):
    """A loop nest that is compiled as a function of its own."""

    name: str
    buffers: tuple[Buffer, ...]
    scalars: tuple[Var, ...]
    grid: tuple[For, ...]
    """The work-group and thread loops that were around `body`."""
    body: Stmt
    aliased: frozenset[Buffer]
    """The buffers that may be the same array as another one."""
    narrow: bool
    """Whether every index is known to fit in 32 bits."""
    origin: Origin


class Scalar(NamedTuple):
    """A scalar parameter, and the type that its argument must fit."""

    var: Var
    dtype: DType


@dataclass(frozen=True, eq=False)
class Function:
    """A loop nest with its parameters."""

    name: str
    params: tuple[Buffer | Scalar, ...]
    body: Stmt
    requirements: tuple[Assert, ...]
    """What the sizes must satisfy. `body` relies on it."""
    in_place: frozenset[tuple[Buffer, Buffer]]
    """The (input, output) pairs that may be one array."""
    outputs: frozenset[Buffer]
    status: Buffer
    faults: tuple[Message, ...]
    """The message for each `Report` code, counting from 1."""
    constants: tuple[Buffer, ...] = ()
    """The buffers whose data comes with the compiled code."""


def block(stmts: Iterable[Stmt]) -> Stmt:
    """Join statements into one flat block."""
    flat = [part for stmt in stmts for part in statements(stmt)]
    if len(flat) == 1:
        return flat[0]
    return Block(tuple(flat)) if flat else NOTHING


def statements(stmt: Stmt) -> tuple[Stmt, ...]:
    return stmt.stmts if isinstance(stmt, Block) else (stmt,)


def when(condition: Expr, then: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else If(condition, then, otherwise)
