"""The limits on an expression. They are far above real use, and keep every build finite."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from tecc.arith.poly import is_ring_operation
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import Binary, Expr, Load, Select
from tecc.ir.walk import postorder

MAX_NODES: Final = 50_000
MAX_NESTING: Final = 300
"""For conditions, subscripts and divisions of indices: proofs cost more at each level of those."""


def exceeded_limit(exprs: Iterable[Expr]) -> str | None:
    """Say which limit some expressions are over, if any."""
    nodes = postorder(exprs)
    if len(nodes) > MAX_NODES:
        return f"the expression has {len(nodes)} nodes, and the limit is {MAX_NODES}"
    depths: dict[Expr, int] = {}
    for node in nodes:
        is_choice = isinstance(node, Binary) and node.dtype is INDEX and not is_ring_operation(node)
        inner = max([depths[operand] for operand in node.operands], default=0)
        depths[node] = inner + (is_choice or isinstance(node, Select | Load))
    if (depth := max(depths.values(), default=0)) > MAX_NESTING:
        return f"conditions and subscripts are nested {depth} deep, and the limit is {MAX_NESTING}"
    return None
