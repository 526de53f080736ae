"""Turns a read around: sums the adjoints of all the points that read each element of a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Final, NamedTuple

from tecc.arith.facts import Facts
from tecc.arith.inversion import Loop, Preimage, invert, within
from tecc.arith.simplify import simplify
from tecc.ir.build import all_of, cast, conjuncts, constant_of, equal, load, select
from tecc.ir.dtypes import INDEX, INT64
from tecc.ir.expr import FALSE, TRUE, ZERO, Binary, Call, Expr, Var, const
from tecc.ir.operators import Op
from tecc.ir.walk import load_rewriter, substituter
from tecc.lang.gradient.chain import Adjoint, guarded, lazy_all
from tecc.lang.gradient.derivatives import times
from tecc.lang.gradient.scatter import scatter_add
from tecc.lang.gradient.stages import at, tabulated
from tecc.lang.tensor import Tensor

_FEW_TAPS: Final = 16


class Reads(NamedTuple):
    """Each point of `loops` adds `adjoint` to the element at `indices`."""

    loops: tuple[Loop, ...]
    indices: tuple[Expr, ...]
    adjoint: Adjoint


class Transposer(NamedTuple):
    name: str
    target: tuple[Loop, ...]
    """The loops over the elements."""
    facts: Facts
    in_bounds: bool
    """Whether the reads that are turned around were vouched for."""
    reduced: frozenset[Var]
    """The loops that belong to a reduction."""
    sums: list[Tensor]
    """Collects the last stage of each result, if that is a sum or a scatter-add."""

    def total(self, reads: Reads) -> Expr | None:
        """Return the sum for the element at `target`, or None for 0."""
        found = self.preimage(reads)
        if found and found.condition is FALSE:
            return None
        if free := self.worth_summing_first(reads, found):
            return self.total(self.summed_over(free, reads))
        if found is None:
            shape = [loop.extent for loop in self.target]
            self.sums.append(scatter_add(self.name, shape, *reads))
            return at(self.sums[-1], self.target)
        facts = within((*self.target, *found.loops), self.facts)
        tidy = load_rewriter(
            lambda x: x.moved(x.buffer, tuple(simplify(i, facts) for i in x.indices))
        )
        move = substituter(found.values)
        on_data = [x for x in self.conditions(reads) if x.reads]
        path = (*conjuncts(found.condition), *(tidy(move(x)) for x in on_data))
        return self.gathered(found.loops, Adjoint(path, tidy(move(reads.adjoint.value))))

    def conditions(self, reads: Reads) -> list[Expr]:
        pairs = zip(reads.indices, self.target, strict=True)
        hits = [equal(self.checked(x, loop) if x.reads else x, loop.var) for x, loop in pairs]
        return [*(part for x in reads.adjoint.path for part in conjuncts(x)), *hits]

    def checked(self, index: Expr, loop: Loop) -> Expr:
        """Look data up in a list of the positions, so that a stray index is still an error."""
        positions = tabulated(f"{self.name}.positions", [loop], cast(loop.var, INT64))
        return cast(load(positions.buffer, index), INDEX)

    def preimage(self, reads: Reads) -> Preimage | None:
        """Data cannot be inverted. It can be compared, where the rest has fixed its index."""
        if any(loop.begin.reads or loop.extent.reads for loop in reads.loops):
            return None
        known = all_of(x for x in self.conditions(reads) if not x.reads)
        found = invert(reads.loops, known, within(self.target, self.facts))
        if found is None or found.condition is FALSE:
            return found
        move, left = substituter(found.values), {loop.var for loop in found.loops}
        return None if any(x.reads and move(x).vars & left for x in reads.indices) else found

    def worth_summing_first(self, reads: Reads, found: Preimage | None) -> list[Loop]:
        """Return the loops that have no say in the element, if they deserve a stage of their own.

        That stage has no conditions and no divisions: for a convolution it is a matrix product.
        """
        bounds = [x for loop in reads.loops for x in (loop.begin, loop.extent)]
        if not _variables(bounds).isdisjoint(loop.var for loop in reads.loops):
            return []
        used = _variables([*reads.indices, *reads.adjoint.path])
        free = [x for x in reads.loops if x.var not in used and constant_of(x.extent) != 1]
        if found is None or not free:
            return [] if any(x.reads for x in bounds) else free
        is_plain = found.condition is TRUE and not any(x.operands for x in found.values.values())
        mine = _variables([found.values[loop.var] for loop in free])
        overlap = _count([loop for loop in found.loops if loop.var not in mine])
        return [] if is_plain or overlap == math.inf or overlap > _count(free) else free

    def summed_over(self, free: list[Loop], reads: Reads) -> Reads:
        kept = self.in_storage_order([x for x in reads.loops if x not in free], reads.indices)
        path, value = reads.adjoint
        partial = self.stage(f"{self.name}.part", kept, guarded(path, value), free)
        loops = tuple(loop for loop in reads.loops if loop not in free)
        return Reads(loops, reads.indices, Adjoint(path, at(partial, kept)))

    def in_storage_order(self, loops: list[Loop], indices: Sequence[Expr]) -> list[Loop]:
        """Follow the subscripts, but put the taps of a short window before its positions."""
        places = {loop.var: (0, -1) for loop in loops}
        is_trailing = True
        for d, index in reversed(list(enumerate(indices))):
            own = [loop for loop in loops if loop.var in index.vars]
            taps = [loop for loop in own if loop.var in self.reduced]
            is_trailing &= not own or (len(own) > 1 and _count(taps) ** 2 <= _count(own))
            places |= {loop.var: (is_trailing and loop not in taps, d) for loop in own}
        return sorted(loops, key=lambda loop: places[loop.var])

    def gathered(self, loops: tuple[Loop, ...], adjoint: Adjoint) -> Expr:
        """Sum over the loops. What does not change along them stays outside."""
        path, value = adjoint
        if not loops:
            return guarded(path, value)
        moving = {loop.var for loop in loops}
        if path and _count(loops) <= _FEW_TAPS and all(loop.begin is ZERO for loop in loops):
            terms = self.written_out(loops, guarded(path, value))
            return at(self.stage(f"{self.name}.sum", self.target, terms, ()), self.target)
        outer = tuple(x for x in path if not x.reads and x.vars.isdisjoint(moving))
        inside, outside = _factors(value, moving) if outer == path else (value, None)
        where = lazy_all(path)
        total = self.stage(self.name, self.target, select(where, inside, 0), loops)
        self.sums.append(total)
        stored = at(total, self.target)
        return stored if outside is None else guarded(outer, times(stored, outside))

    def written_out(self, loops: Sequence[Loop], item: Expr) -> Expr:
        """Unlike a reduction, this can be inlined, and each term's conditions are its own."""
        facts, terms = within(self.target, self.facts), []
        for point in itertools.product(*(range(constant_of(loop.extent)) for loop in loops)):
            values = {loop.var: const(i) for loop, i in zip(loops, point, strict=True)}
            terms.append(simplify(substituter(values)(item), facts))
        return sum(terms[1:], terms[0])

    def stage(self, name: str, data: Sequence[Loop], value: Expr, over: Sequence[Loop]) -> Tensor:
        result = tabulated(name, data, value, over)
        result.op.reads_in_bounds = self.in_bounds
        return result


def _variables(exprs: Sequence[Expr]) -> set[Var]:
    return {var for expr in exprs for var in expr.vars}


def _count(loops: Sequence[Loop]) -> float:
    return math.prod(math.inf if x.extent.vars else max(constant_of(x.extent), 1) for x in loops)


def _factors(value: Expr, moving: set[Var]) -> tuple[Expr, Expr | None]:
    """Split a product into the factors that depend on these variables, and the others."""
    inside, outside, pending = list[Expr](), list[Expr](), [value]
    while pending:
        match node := pending.pop():
            case _ if node.vars.isdisjoint(moving):
                outside.append(node)
            case Binary(Op.MUL, a, b) if len(inside) + len(pending) < 16:
                pending += b, a
            case Binary(Op.DIV, a, b) if b.vars.isdisjoint(moving):
                pending += const(1, b.dtype) / b, a
            case Call("neg", (a,)):
                pending += const(-1, a.dtype), a
            case _:
                inside.append(node)
    return (reduce(times, inside), reduce(times, outside)) if inside and outside else (value, None)
