"""Works out when each read of a tensor expression really happens."""

from __future__ import annotations

from collections.abc import Iterable

from tecc.ir.build import all_of, either, negate
from tecc.ir.expr import TRUE, Expr, ExternCall, Select
from tecc.ir.walk import Rule, postorder, replacer
from tecc.lang.tensor import Body

Path = tuple[Expr, ...]
"""The conditions that lead to a node, outermost first."""


def conditions_of_reads(roots: Iterable[tuple[Expr, Expr]]) -> dict[Expr, Path]:
    """Given (condition, expression) pairs, find when each node that reads memory is evaluated."""
    paths: dict[Expr, Path] = {}

    def reach(node: Expr, path: Path) -> None:
        if node.reads:
            paths[node] = _join(paths[node], path) if node in paths else path

    for condition, root in roots:
        reach(condition, ())
        reach(root, () if condition is TRUE else (condition,))
    for node in reversed(postorder(list(paths), enter=lambda node: node.reads)):
        if not node.reads:
            continue
        path = paths[node]
        if isinstance(node, Select):
            reach(node.condition, path)
            reach(node.then, (*path, node.condition))
            reach(node.otherwise, (*path, negate(node.condition)))
        else:
            for operand in node.operands:
                reach(operand, path)
    return paths


def with_lazy_calls(reads: dict[Expr, Path], change: Rule = lambda expr: expr) -> Rule:
    """Return the rewrite that masks each C call by its path: it may have effects.

    The rewrite is for expressions to which `change` has been applied.
    """
    masks = {
        change(node): change(all_of(path))
        for node, path in reads.items()
        if isinstance(node, ExternCall) and path
    }
    return replacer(masks, lambda old, new: new.with_operands([*new.args, masks[old]]))


def item_reads(body: Body) -> dict[Expr, Path]:
    """When each read happens, among those that are made once for each item."""
    where = body.reduction.where if body.reduction else TRUE
    return conditions_of_reads((where, value) for value in body.values)


def setup_reads(body: Body) -> dict[Expr, Path]:
    return conditions_of_reads((TRUE, expr) for expr in body.setup_exprs())


def _join(a: Path, b: Path) -> Path:
    shared = 0
    while shared < min(len(a), len(b)) and a[shared] is b[shared]:
        shared += 1
    if shared == min(len(a), len(b)):
        return a[:shared]
    first, second = all_of(a[shared:]), all_of(b[shared:])
    return a[:shared] if first is negate(second) else (*a[:shared], either(first, second))
