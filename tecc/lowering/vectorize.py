"""Replaces each vectorized loop with vector statements. A guard on the lanes becomes a mask."""

from __future__ import annotations

from itertools import groupby

from tecc.arith.extremes import highest
from tecc.arith.facts import Facts
from tecc.arith.poly import Poly, inequalities
from tecc.arith.simplify import at_least_zero
from tecc.ir.build import all_of, both, conjuncts, negate
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import (
    ONE,
    TRUE,
    AnyLane,
    Buffer,
    Const,
    Expr,
    ExternCall,
    Load,
    Ramp,
    Scope,
    Select,
    Var,
    broadcast,
    const,
)
from tecc.ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    Stmt,
    Store,
    block,
    when,
)
from tecc.ir.walk import children, map_children, postorder
from tecc.lowering.context import Context, map_children_with_facts


def vectorize_loops(body: Stmt, context: Context) -> Stmt:
    return _visit(body, context.facts, {})


def _visit(stmt: Stmt, facts: Facts, private: dict[Buffer, int]) -> Stmt:
    """`private` holds the size of each small buffer that only this thread can touch."""
    match stmt:
        case Allocate(buffer, Const(size)) if buffer.scope is Scope.LOCAL:
            private[buffer] = size
        case Allocate(buffer):
            private.pop(buffer, None)
        case For(kind=LoopKind.PARALLEL):
            private = {}
        case For(kind=LoopKind.VECTORIZED):
            return _Vectorizer(stmt, facts, private, TRUE).stmt(stmt.body)
    stmt = map_children_with_facts(stmt, facts, lambda x, known: _visit(x, known, private))
    return _with_shared_guards(stmt) if isinstance(stmt, Block) else stmt


def _with_shared_guards(stmts: Block) -> Stmt:
    """Test once what the copies of an unrolled loop would each test."""

    def guard(stmt: Stmt) -> Expr:
        match stmt:
            case If(condition, Store(), otherwise) if otherwise is NOTHING and not condition.reads:
                return condition
        return TRUE

    return block(
        when(condition, block(x if condition is TRUE else children(x)[0] for x in run))
        for condition, run in groupby(stmts.stmts, guard)
    )


class _Vectorizer:
    """Rewrites the body of `loop` for the lanes in `mask`, of which at least one is on."""

    def __init__(self, loop: For, facts: Facts, private: dict[Buffer, int], mask: Expr) -> None:
        assert isinstance(loop.stop, Const)
        self.loop = loop
        self.lanes: int = loop.stop.value
        self.facts = facts
        self.private = private
        self.mask = mask
        self.done: dict[Expr, Expr] = {}

    def stmt(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Store(buffer, (index,), value) if self.varies(index) or self.varies(value):
                return self.store(buffer, self.wide(index), self.wide(value))
            case Evaluate(value) if self.varies(value):
                return Evaluate(self.wide(value))
            case If(condition, then, otherwise) if self.varies(condition):
                return self.branch(condition, then, otherwise)
        return map_children(stmt, self.stmt)

    def branch(self, condition: Expr, then: Stmt, otherwise: Stmt) -> Stmt:
        parts = conjuncts(condition) if otherwise is NOTHING else [condition]
        varying = all_of(part for part in parts if self.varies(part))
        mask, setup = self.wide(varying), NOTHING
        if mask.reads:  # The statements under it may change what it reads.
            held = Var("mask", mask.dtype)
            mask, setup = held, Let(held, mask)
        first = self.masked(mask, varying, then)
        second = self.masked(negate(mask), negate(varying), otherwise)
        uniform = all_of(part for part in parts if not self.varies(part))
        return when(uniform, block([setup, first, second]))

    def masked(self, mask: Expr, condition: Expr, body: Stmt) -> Stmt:
        """A load that is the same for all lanes has no mask, so skip the body if no lane is on."""
        if body is NOTHING:
            return body
        mask = both(self.mask, mask)
        some_lane: Expr = AnyLane(mask)
        match inequalities(condition):
            case [poly] if self.mask is TRUE and poly.linear_in(self.loop.var):
                lanes = {self.loop.var: (self.loop.start, self.loop.stop)}
                best = None if condition.reads else highest(poly, lanes, self.facts)
                some_lane = some_lane if best is None else at_least_zero(best, self.facts)
        return when(some_lane, _Vectorizer(self.loop, self.facts, self.private, mask).stmt(body))

    def needs_no_mask(self, buffer: Buffer, index: Expr) -> bool:
        """Whether all lanes may be touched. Unmasked, such a buffer can live in registers."""
        match index:
            case Ramp(Const(first), stride) if stride is ONE:
                return bool(0 <= first <= self.private.get(buffer, 0) - self.lanes)
        return False

    def store(self, buffer: Buffer, index: Expr, value: Expr) -> Stmt:
        if self.mask is TRUE or not self.needs_no_mask(buffer, index):
            return Store(buffer, (index,), value, self.mask)
        if not buffer.scratch_lanes:
            value = Select(self.mask, value, Load(buffer, (index,), TRUE))
        return Store(buffer, (index,), value)

    def load(self, buffer: Buffer, index: Expr, own_mask: Expr) -> Expr:
        mask = both(self.mask, own_mask)
        if mask is TRUE or not self.needs_no_mask(buffer, index):
            return Load(buffer, (index,), mask)
        value = Load(buffer, (index,), TRUE)
        return value if buffer.scratch_lanes else Select(mask, value, const(0, value.dtype))

    def varies(self, expr: Expr) -> bool:
        return self.loop.var in expr.vars

    def wide(self, expr: Expr) -> Expr:
        """Return the vector of the values that `expr` takes in each lane."""
        for node in postorder((expr,), self.done, self.needs_operands):
            if node not in self.done:
                self.done[node] = self.node(node)
        return self.done[expr]

    def needs_operands(self, node: Expr) -> bool:
        if not self.varies(node):
            return False
        linear = Poly.of(node).linear_in(self.loop.var) if node.dtype is INDEX else None
        if linear:
            self.done[node] = Ramp(linear[1].expr(), linear[0].expr(), self.lanes)
        return not linear

    def node(self, node: Expr) -> Expr:
        if not self.varies(node):
            return broadcast(node, self.lanes)
        if node is self.loop.var:
            return Ramp(self.loop.start, ONE, self.lanes)
        operands = [self.done[operand] for operand in node.operands]
        if isinstance(node, Load):
            return self.load(node.buffer, operands[0], TRUE if node.mask is TRUE else operands[1])
        if isinstance(node, ExternCall):
            operands[-1] = both(self.mask, TRUE if node.mask is TRUE else operands[-1])
        return node.with_operands(operands)
