"""Traversal. Expressions may be thousands of nodes deep, so nothing here recurses over them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tecc.ir.expr import Buffer, Expr, ExternCall, Load, Var, WritableAddress
from tecc.ir.stmt import (
    NOTHING,
    Allocate,
    Assert,
    Block,
    Evaluate,
    For,
    Free,
    If,
    Launch,
    Let,
    Place,
    Prefetch,
    Produce,
    Report,
    Stmt,
    Store,
    While,
    block,
    when,
)

Rule = Callable[[Expr], Expr]


def postorder(
    roots: Iterable[Expr], done: Container[Expr] = (), enter: Callable[[Expr], object] | None = None
) -> list[Expr]:
    """List each node once, after its operands.

    Nodes in `done` are left out. Nodes for which `enter` is false are not looked into.
    """
    order: list[Expr] = []
    seen: set[Expr] = set()
    path: list[Expr] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node in seen or node in done:
                continue
            seen.add(node)
            if node.operands and (enter is None or enter(node)):
                path.append(node)
                pending.append(iter(node.operands))
                break
            order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def rewriter(rule: Rule, enter: Callable[[Expr], object] | None = None) -> Rule:
    """Return a function that applies `rule` bottom-up, once to each node that it ever sees."""
    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        for node in postorder((expr,), done, enter):
            operands = tuple([done.get(operand, operand) for operand in node.operands])
            done[node] = rule(node if operands == node.operands else node.with_operands(operands))
        return done[expr]

    return rewrite


def substituter(values: Mapping[Var, Expr]) -> Rule:
    """Return a function that replaces variables by their values, all at once."""
    keys = frozenset(values)
    return rewriter(
        lambda node: values.get(node, node) if isinstance(node, Var) else node,
        enter=lambda node: not keys.isdisjoint(node.vars),
    )


def load_rewriter(rule: Callable[[Load], Expr]) -> Rule:
    """Return a function that applies `rule` to each load."""
    return rewriter(
        lambda node: rule(node) if isinstance(node, Load) else node, enter=lambda node: node.reads
    )


def replacer(nodes: Collection[Expr], change: Callable[[Any, Any], Expr]) -> Rule:
    """Return a function that replaces each of `nodes`, which read memory, inner ones first.

    `change` gets the node as it was, and as it is after the changes to its operands.
    """
    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        for node in postorder((expr,), done, enter=lambda node: node.reads):
            new = node.with_operands([done[x] for x in node.operands]) if node.reads else node
            done[node] = change(node, new) if node in nodes else new
        return done[expr]

    return rewrite if nodes else lambda expr: expr


def loads_in(roots: Iterable[Expr]) -> list[Load]:
    nodes = postorder(roots, enter=lambda node: node.reads)
    return [node for node in nodes if isinstance(node, Load)]


def children(stmt: Stmt) -> tuple[Stmt, ...]:
    match stmt:
        case Block():
            return stmt.stmts
        case For() | Produce() | While():
            return (stmt.body,)
        case If():
            return stmt.then, stmt.otherwise
    return ()


def map_children(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """Rebuild a statement from its changed children."""
    match stmt:
        case Block():
            return block([change(child) for child in stmt.stmts])
        case For() | Produce():
            body = change(stmt.body)
            return body if body is NOTHING else replace(stmt, body=body)
        case While():
            return While(stmt.condition, change(stmt.body))
        case If():
            return when(stmt.condition, change(stmt.then), change(stmt.otherwise))
    return stmt


def walk(stmt: Stmt) -> Iterator[Stmt]:
    """Yield a statement and all those inside it, in program order."""
    pending = [stmt]
    while pending:
        stmt = pending.pop()
        yield stmt
        pending.extend(reversed(children(stmt)))


def own_exprs(stmt: Stmt) -> tuple[Expr, ...]:
    """Return the expressions that a statement itself evaluates."""
    match stmt:
        case Store():
            return (*stmt.indices, stmt.value, stmt.mask)
        case For():
            return stmt.start, stmt.stop
        case If() | While():
            return (stmt.condition,)
        case Let() | Evaluate() | Prefetch():
            return (stmt.value,)
        case Allocate():
            return (stmt.size,)
        case Place():
            return (stmt.offset,)
        case Assert():
            return (stmt.condition, *(part for part in stmt.problem if isinstance(part, Expr)))
        case Launch():
            return (*stmt.grid, *stmt.kernel.scalars)
    return ()


def map_own_exprs(stmt: Stmt, change: Rule) -> Stmt:
    match stmt:
        case Store(buffer, indices, value, mask):
            return Store(buffer, tuple(map(change, indices)), change(value), change(mask))
        case For():
            return replace(stmt, start=change(stmt.start), stop=change(stmt.stop))
        case If():
            return If(change(stmt.condition), stmt.then, stmt.otherwise)
        case While():
            return While(change(stmt.condition), stmt.body)
        case Let() | Evaluate() | Prefetch():
            return replace(stmt, value=change(stmt.value))
        case Allocate():
            return replace(stmt, size=change(stmt.size))
        case Assert():
            problem = tuple(change(p) if isinstance(p, Expr) else p for p in stmt.problem)
            return replace(stmt, condition=change(stmt.condition), problem=problem)
    return stmt


def map_exprs(stmt: Stmt, change: Rule) -> Stmt:
    """Change every expression in a statement and in those inside it."""
    return map_children(map_own_exprs(stmt, change), lambda child: map_exprs(child, change))


def map_accesses(
    stmt: Stmt, move: Callable[[Buffer, tuple[Expr, ...]], tuple[Buffer, tuple[Expr, ...]]]
) -> Stmt:
    """Change the buffer and the indices of every load and store."""
    move_loads = load_rewriter(lambda load: load.moved(*move(load.buffer, load.indices)))

    def visit(stmt: Stmt) -> Stmt:
        stmt = map_children(map_own_exprs(stmt, move_loads), visit)
        if isinstance(stmt, Store):
            return Store(*move(stmt.buffer, stmt.indices), stmt.value, stmt.mask)
        return stmt

    return visit(stmt)


def exprs_in(stmt: Stmt) -> list[Expr]:
    return [expr for inner in walk(stmt) for expr in own_exprs(inner)]


def accesses_in(stmt: Stmt) -> list[Load | Store]:
    return [*loads_in(exprs_in(stmt)), *(inner for inner in walk(stmt) if isinstance(inner, Store))]


def extern_symbols(stmt: Stmt) -> list[str]:
    nodes = postorder(exprs_in(stmt), enter=lambda node: node.reads)
    return list(dict.fromkeys(node.symbol for node in nodes if isinstance(node, ExternCall)))


def buffers_read(stmt: Stmt) -> list[Buffer]:
    return list(dict.fromkeys(load.buffer for load in loads_in(exprs_in(stmt))))


def buffers_written(stmt: Stmt) -> list[Buffer]:
    passed = [x.buffer for x in loads_in(exprs_in(stmt)) if isinstance(x, WritableAddress)]
    written = dict.fromkeys(passed)
    for inner in walk(stmt):
        if isinstance(inner, Store):
            written[inner.buffer] = None
        elif isinstance(inner, Report):
            written[inner.status] = None
    return list(written)


def free_buffers(stmt: Stmt) -> list[Buffer]:
    """Return the buffers that a statement uses but does not allocate."""
    own = {inner.buffer for inner in walk(stmt) if isinstance(inner, Free)}
    used = dict.fromkeys(buffers_read(stmt) + buffers_written(stmt))
    return [buffer for buffer in used if buffer not in own]


def free_vars(stmt: Stmt) -> list[Var]:
    """Return the variables that a statement uses but does not define, oldest first."""
    used = {var for expr in exprs_in(stmt) for var in expr.vars}
    defined = {inner.var for inner in walk(stmt) if isinstance(inner, For | Let)}
    return sorted(used - defined, key=lambda var: var.serial)
