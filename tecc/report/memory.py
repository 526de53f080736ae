"""The memory plan: where each temporary between kernels lies, and for how long."""

from __future__ import annotations

from typing import NamedTuple

from tecc.ir.expr import Buffer
from tecc.ir.stmt import Again, Allocate, Free, Let, Place, Produce, statements
from tecc.ir.walk import walk
from tecc.report.rebuild import Rebuilt
from tecc.report.sampling import Samples


class Temporary(NamedTuple):
    name: str
    size: int
    first: int
    last: int
    """The numbers of the first and the last kernel that need it."""
    offset: int | None
    """In the arena, if it is there."""
    home: str


class Memory(NamedTuple):
    temporaries: list[Temporary]
    arena: int
    constants: int

    @property
    def without_reuse(self) -> int:
        return sum(x.size for x in self.temporaries)

    @property
    def most_live(self) -> int:
        changes = [(x.first, x.size) for x in self.temporaries]
        changes += [(x.last + 1, -x.size) for x in self.temporaries]
        live = most = 0
        for _, change in sorted(changes):
            live += change
            most = max(most, live)
        return most


def memory_plan(rebuilt: Rebuilt, sizes: Samples) -> Memory:
    offsets, arena = _arena(rebuilt, sizes)
    live: dict[Buffer, Temporary] = {}
    done, coming = [], 0
    for stmt in statements(rebuilt.function.body):
        if isinstance(stmt, Allocate):
            buffer = stmt.buffer
            heap = "device" if rebuilt.machine.is_gpu else "heap"
            home = "arena" if buffer in offsets else heap if stmt.on_heap else "stack"
            size = max(sizes.number(stmt.size), 0) * buffer.dtype.bytes
            live[buffer] = Temporary(buffer.name, size, coming, coming, offsets.get(buffer), home)
        elif isinstance(stmt, Free):
            temporary = live.pop(stmt.buffer)
            done.append(temporary._replace(last=max(coming - 1, temporary.first)))
        for inner in walk(stmt):
            if isinstance(inner, Produce | Again):
                coming = rebuilt.site_of(inner).number + 1
    constants = sum({id(x): x.nbytes for x in rebuilt.constants}.values())
    return Memory(sorted(done, key=lambda x: x.first), arena, constants)


def _arena(rebuilt: Rebuilt, sizes: Samples) -> tuple[dict[Buffer, int], int]:
    """Follow the host program, which computes the offsets in each call."""
    offsets, total = {}, 0
    for stmt in statements(rebuilt.host):
        if isinstance(stmt, Let):
            sizes = sizes.having(stmt.var, sizes.value(stmt.value))
        elif isinstance(stmt, Place):
            offsets[stmt.buffer] = sizes.number(stmt.offset)
            total = total or sizes.number(stmt.arena.shape[0])
    return offsets, total
