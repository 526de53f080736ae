"""Orders the dots of a register tile so that each chain hides the latency of the others."""

from __future__ import annotations

from collections.abc import Sequence

from tecc.ir.expr import Dot, Expr, Load, Var
from tecc.ir.stmt import Let, Stmt, Store
from tecc.ir.walk import map_own_exprs, postorder, replacer


def in_turns(stores: Sequence[Store]) -> list[Stmt]:
    """Name the first dot of every chain, then the second of every chain, and so on."""
    written = {store.buffer for store in stores}
    depths: dict[Expr, int] = {}
    for node in postorder(store.value for store in stores):
        # What reads the result of a store has to stay where it is.
        is_written = isinstance(node, Load) and node.buffer in written
        if not is_written and all(operand in depths for operand in node.operands):
            below = max((depths[operand] for operand in node.operands), default=0)
            depths[node] = below + isinstance(node, Dot)
    dots = sorted((x for x in depths if isinstance(x, Dot)), key=depths.__getitem__)
    names: dict[Expr, Var] = {dot: Var("dot", dot.dtype) for dot in dots if len(stores) > 1}
    named = replacer(names, lambda old, _: names[old])
    lets = [Let(x, dot.with_operands(list(map(named, dot.operands)))) for dot, x in names.items()]
    return [*lets, *(map_own_exprs(store, named) for store in stores)]
