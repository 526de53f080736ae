"""The chain rule within one expression: from its adjoint to those of the elements that it reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import reduce
from typing import NamedTuple

from tecc.errors import ExpressionError, Origin
from tecc.ir.build import both, cast, either, negate, select
from tecc.ir.expr import (
    FALSE,
    TRUE,
    Binary,
    Buffer,
    Call,
    Cast,
    Expr,
    ExternCall,
    Load,
    Select,
)
from tecc.ir.printer import show
from tecc.ir.walk import postorder
from tecc.lang.gradient.derivatives import operand_adjoints, times
from tecc.lang.laziness import Path
from tecc.lang.whole.promotion import working_type


class Adjoint(NamedTuple):
    """`value` where the conditions hold, and 0 elsewhere. Only there may it be evaluated."""

    path: Path
    value: Expr


def lazy_all(path: Path) -> Expr:
    return reduce(lambda a, b: select(a, b, FALSE) if b.reads else both(a, b), path, TRUE)


def guarded(path: Path, value: Expr) -> Expr:
    return select(lazy_all(path), value, 0)


def read_adjoints(
    root: Expr, stored: Expr, seed: Adjoint, active: Container[Buffer], origin: Origin
) -> Iterator[tuple[Load, Adjoint]]:
    """Yield the adjoint of each read of an active buffer. `stored` equals `root`."""
    nodes = postorder([root], enter=lambda node: node.reads)
    varying = _varying(nodes, active)
    shares: defaultdict[Expr, list[Adjoint]] = defaultdict(list, {root: [seed]})
    for node in reversed(nodes):
        if node not in varying or not shares[node]:
            continue
        path, value = adjoint = _total(shares.pop(node))
        match node:
            case Load():
                yield node, adjoint
            case Select(condition, then, otherwise):
                shares[then].append(Adjoint((*path, condition), value))
                shares[otherwise].append(Adjoint((*path, negate(condition)), value))
            case Cast(operand):
                shares[operand].append(Adjoint(path, cast(value, working_type(operand.dtype))))
            case Binary() | Call():
                parts = operand_adjoints(node, stored if node is root else node, value)
                for operand, part in zip(node.operands, parts, strict=True):
                    shares[operand] += [] if part is None else [Adjoint(path, part)]
            case _:
                raise _opaque(node, origin)


def _varying(nodes: list[Expr], active: Container[Buffer]) -> set[Expr]:
    """Find the floats that change smoothly with the active buffers, and the bits of such floats."""
    found: set[Expr] = set()
    for node in nodes:
        if isinstance(node, Load):
            is_varying = node.buffer in active
        elif isinstance(node, Select):
            is_varying = node.then in found or node.otherwise in found
        elif isinstance(node, Cast):
            is_varying = node.value in found and node.dtype.is_float == node.value.dtype.is_float
        else:
            is_varying = not node.dtype.is_bool and not found.isdisjoint(node.operands)
        if is_varying:
            found.add(node)
    return found


def _opaque(node: Expr, origin: Origin) -> ExpressionError:
    what = f"the C function '{node.symbol}'" if isinstance(node, ExternCall) else show(node)
    remedy = "write it with tecc's math functions, or pass its input through ops.stop_gradient"
    return ExpressionError(f"cannot differentiate {what}", remedy, origin)


def _total(shares: list[Adjoint]) -> Adjoint:
    return reduce(_plus, shares)


def _plus(a: Adjoint, b: Adjoint) -> Adjoint:
    if a == b:
        return Adjoint(a.path, times(a.value, 2))
    pairs = zip(a.path, b.path, strict=False)
    shortest = min(len(a.path), len(b.path))
    shared = next((n for n, (x, y) in enumerate(pairs) if x is not y), shortest)
    path, first, second = a.path[:shared], lazy_all(a.path[shared:]), lazy_all(b.path[shared:])
    if first is negate(second):
        return Adjoint(path, select(first, a.value, b.value))
    total = select(first, a.value, 0) + select(second, b.value, 0)
    if shared == shortest:
        return Adjoint(path, total)
    return Adjoint(
        (*path, select(first, TRUE, second) if second.reads else either(first, second)), total
    )
