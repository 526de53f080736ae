"""Proves that the parallel, vector and bound loops of an `extern` stage have no races.

A compute needs no such proof: each iteration of a data loop stores an element of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from tecc.arith import isl
from tecc.arith.extremes import highest, lowest
from tecc.arith.poly import Poly
from tecc.errors import ScheduleError
from tecc.ir.build import all_of, equal, flat_offset, negate, unequal
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import FALSE, TRUE, Address, Buffer, Load, Scope, Var
from tecc.ir.printer import show
from tecc.ir.stmt import THREADS, Allocate, For, If, LoopKind, Stmt, Store
from tecc.ir.walk import children, loads_in, own_exprs, substituter, walk
from tecc.lang.barriers import Phases, check_barriers
from tecc.lang.bounds import Domain, show_at, size_domain
from tecc.lang.extern import ExternOp
from tecc.lang.extern_bounds import inside, within


class _Access(NamedTuple):
    element: Load
    writes: bool
    domain: Domain
    loops: tuple[For, ...]
    """The loops around it, inside the one under test."""
    stmt: Stmt


def check_races(op: ExternOp) -> None:
    def visit(stmt: Stmt, domain: Domain) -> None:
        if isinstance(stmt, For) and stmt.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
            _check_loop(stmt, inside(stmt, domain))
        for child, known in _parts(stmt, domain):
            visit(child, known)

    check_barriers(op.stmt, op.origin)
    visit(op.stmt, size_domain([*op.outputs, *op.inputs], memory_is_fixed=False))


def _parts(stmt: Stmt, domain: Domain) -> list[tuple[Stmt, Domain]]:
    if isinstance(stmt, If):
        sides = (stmt.then, stmt.condition), (stmt.otherwise, negate(stmt.condition))
        return [(side, within(domain, condition)) for side, condition in sides]
    return [(child, inside(stmt, domain)) for child in children(stmt)]


def _accesses(stmt: Stmt, domain: Domain, loops: tuple[For, ...]) -> Iterator[_Access]:
    # What a C function does with a pointer is taken on trust.
    for node in loads_in(own_exprs(stmt)):
        if not isinstance(node, Address):
            yield _Access(node, False, domain, loops, stmt)
    if isinstance(stmt, Store):
        yield _Access(Load(stmt.buffer, stmt.indices, TRUE), True, domain, loops, stmt)
    for child, known in _parts(stmt, domain):
        yield from _accesses(child, known, (*loops, stmt) if isinstance(stmt, For) else loops)


def _check_loop(loop: For, domain: Domain) -> None:
    own = {stmt.buffer for stmt in walk(loop) if isinstance(stmt, Allocate)}
    if loop.kind in THREADS:
        own = {buffer for buffer in own if buffer.scope is not Scope.SHARED}
    by_buffer: defaultdict[Buffer, list[_Access]] = defaultdict(list)
    for access in _accesses(loop.body, domain, ()):
        if access.element.buffer not in own:
            by_buffer[access.element.buffer].append(access)
    for buffer, accesses in by_buffer.items():
        writes = [access for access in accesses if access.writes]
        if not writes or _in_separate_slabs(loop, accesses, domain):
            continue
        # A barrier orders only what is done to shared memory.
        phases = Phases(loop.body) if buffer.scope is Scope.SHARED else None
        for write in writes:
            for other in accesses:
                in_step = phases.loops_in_step(write.stmt, other.stmt) if phases else ()
                if in_step is not None:
                    _check_pair(loop, write, other, in_step)


def _in_separate_slabs(loop: For, accesses: Sequence[_Access], domain: Domain) -> bool:
    """The cheap test: along some dimension, each iteration keeps to a range of its own."""
    if len({len(access.element.indices) for access in accesses}) > 1:
        return False
    for dimension in range(len(accesses[0].element.indices)):
        lows, highs = (
            [
                bound(
                    Poly.of(access.element.indices[dimension]),
                    {inner.var: (inner.start, inner.stop) for inner in access.loops},
                    access.domain.facts,
                )
                for access in accesses
            ]
            for bound in (lowest, highest)
        )
        lines = [end.linear_in(loop.var) if end else None for end in lows + highs]
        offsets = [line[1] for line in lines if line and lines[0] and line[0] == lines[0][0]]
        if lines[0] and len(offsets) == len(lines):
            pairs = [(a, b) for a in set(offsets[: len(lows)]) for b in set(offsets[len(lows) :])]
            for step in (lines[0][0], -lines[0][0]):
                if all(domain.facts.proves(step - (high - low) - 1) for low, high in pairs):
                    return True
    return False


def _check_pair(loop: For, write: _Access, other: _Access, in_step: Container[For]) -> None:
    """Both accesses are in the same iteration of each loop that is `in_step`."""
    twins = {x.var: Var(x.var.name, INDEX) for x in (loop, *other.loops) if x not in in_step}
    again = substituter(twins)
    mine, theirs = write.element.indices, other.element.indices
    if len(mine) != len(theirs):
        mine, theirs = ((flat_offset(write.element.buffer, x),) for x in (mine, theirs))
    # An index that depends on data may equal anything.
    pairs = [(a, b) for a, b in zip(mine, theirs, strict=True) if not (a.reads or b.reads)]
    collide = [
        write.domain.condition,
        again(other.domain.condition),
        unequal(loop.var, twins[loop.var]),
    ]
    collide += [equal(a, again(b)) for a, b in pairs]
    found = isl.solve(all_of(collide), [*write.domain.axes, *twins.values()])
    if found.exist_when is FALSE:
        return
    buffer, verb = write.element.buffer, "writes" if other.writes else "reads"
    if found.exist_when is None or len(pairs) < len(mine):
        problem = f"one may write {show(write.element)} where another {verb} {show(other.element)}"
    else:
        element = show_at(write.element, found.example)
        first, second = found.example[loop.var], found.example[twins[loop.var]]
        problem = f"iteration {first} writes {element}, and iteration {second} {verb} it"
    remedy = (
        f"make the loop serial, give each iteration its own row, as in {buffer.name}[i, ...], "
        "or allocate the temporary inside the loop"
    )
    raise ScheduleError(
        f"the iterations of this {loop.kind} loop are not independent: {problem}",
        "put ib.barrier() between the two" if buffer.scope is Scope.SHARED else remedy,
        loop.origin,
    )
