"""The barriers that users write: where one may stand, and which statements it keeps apart."""

from __future__ import annotations

from tecc.errors import Origin, ScheduleError
from tecc.ir.expr import Const, Scope, Var
from tecc.ir.stmt import THREADS, Allocate, Barrier, Block, For, If, LoopKind, Stmt, While
from tecc.ir.walk import children, own_exprs, walk

_IN_ORDER = LoopKind.SERIAL, LoopKind.UNROLLED


def check_barriers(body: Stmt, origin: Origin) -> None:
    """Every thread of a work-group must reach each barrier, and equally often."""

    def visit(stmt: Stmt, threads: frozenset[Var], is_uniform: bool) -> None:
        is_shared = isinstance(stmt, Allocate) and stmt.buffer.scope is Scope.SHARED
        if (is_shared or isinstance(stmt, Barrier)) and not threads:
            problem = "shared memory and barriers need the threads of a work-group"
            raise ScheduleError(problem, "give threadIdx.x an extent with ib.scope_attr", origin)
        if isinstance(stmt, Barrier) and not is_uniform:
            remedy = "keep it out of loops and conditions that depend on the thread or on data"
            raise ScheduleError("some threads might not reach a barrier", remedy, origin)
        if isinstance(stmt, For) and stmt.kind in THREADS:
            threads |= {stmt.var}
        elif threads:
            is_uniform &= not any(x.reads or x.vars & threads for x in own_exprs(stmt))
            is_uniform &= not isinstance(stmt, While)
            is_uniform &= not isinstance(stmt, For) or stmt.kind in _IN_ORDER
        for child in children(stmt):
            visit(child, threads, is_uniform)

    visit(body, frozenset(), True)


_Open = dict[Stmt, frozenset[For]]
"""The statements since the last barrier, each with the loops that have gone round since it ran."""


class Phases:
    """Finds the pairs of statements that one thread can run with no barrier in between."""

    def __init__(self, body: Stmt) -> None:
        self._turned: dict[frozenset[Stmt], frozenset[For]] = {}
        loops = [x for x in walk(body) if isinstance(x, For) and x.kind in _IN_ORDER]
        self._waiting = frozenset(filter(has_barrier, loops))
        self._run(body, {})

    def loops_in_step(self, a: Stmt, b: Stmt) -> frozenset[For] | None:
        """Return None if a barrier always separates them.

        Otherwise return the loops in which two threads that run them at once are at the same turn.
        """
        turned = self._turned.get(frozenset((a, b)))
        return None if turned is None else self._waiting - turned

    def _run(self, stmt: Stmt, before: _Open) -> _Open:
        if isinstance(stmt, Barrier):
            return {}
        if isinstance(stmt, Block):
            for inner in stmt.stmts:
                before = self._run(inner, before)
            return before
        before = _merged(before, {stmt: frozenset()})
        for earlier, turned in before.items():
            pair = frozenset((earlier, stmt))
            self._turned[pair] = self._turned.get(pair, turned) | turned
        if isinstance(stmt, If):
            if has_barrier(stmt):
                return _merged(*(self._run(side, before) for side in children(stmt)))
            return self._run(stmt.otherwise, self._run(stmt.then, before))  # Threads may differ.
        if not isinstance(stmt, For | While):
            return before
        once = self._run(stmt.body, before)
        if not (isinstance(stmt, For) and stmt in self._waiting):
            return once
        # The turns of the loops inside it start afresh too.
        loops = frozenset(x for x in walk(stmt) if isinstance(x, For))
        twice = self._run(stmt.body, {x: turned | loops for x, turned in once.items()})
        runs = isinstance(stmt.stop, Const) and stmt.stop.value > 0
        return _merged(once, twice, {} if runs else before)


def has_barrier(stmt: Stmt) -> bool:
    return any(isinstance(inner, Barrier) for inner in walk(stmt))


def _merged(*paths: _Open) -> _Open:
    result: _Open = {}
    for path in paths:
        for stmt, turned in path.items():
            result[stmt] = result.get(stmt, turned) | turned
    return result
