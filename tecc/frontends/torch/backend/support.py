"""Decides for each node of a graph whether tecc can take it, by trying to convert it."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any, Final

from tecc.errors import BoundsError, BuildError, ExpressionError, ScheduleError, UnsupportedError
from tecc.frontends.torch.backend.converters import CONVERTERS
from tecc.frontends.torch.backend.importer import import_subgraph
from tecc.frontends.torch.backend.sizes import formula_of
from tecc.frontends.torch.backend.subgraph import is_size, subgraph_of

REFUSALS: Final = (BoundsError, BuildError, ExpressionError, ScheduleError, UnsupportedError)
"""The errors that are about a graph, and not about the user's settings."""


def is_view(node: Any) -> bool:
    """Whether it computes no elements: a view of a tensor, or arithmetic on sizes."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return is_size(node) or bool(getattr(node.target, "is_view", False))


def reasons_to_leave(graph: Any, symbols: Collection[Any]) -> dict[Any, str]:
    """Return the calls that stay with PyTorch. `symbols` are the sizes that the graph is given."""
    calls = [node for node in graph.nodes if node.op.startswith("call_")]
    # Regions run out of the graph's order, which only a graph without writes allows.
    if any(getattr(getattr(x.target, "_schema", None), "is_mutable", False) for x in calls):
        return dict.fromkeys(calls, "the graph writes to a tensor in place")
    reasons: dict[Any, str] = {}
    tried: dict[str, None] = {}
    for node in calls:
        if node.target is operator.getitem:
            if (source := node.args[0]) in reasons or source.op != "call_function":
                reasons[node] = reasons.get(source, "it takes a list apart")
            continue
        try:
            _try(node, symbols, tried)
        except REFUSALS as error:
            reasons[node] = error.problem
    return reasons


def _try(node: Any, symbols: Collection[Any], tried: dict[str, None]) -> None:
    if is_size(node):
        _require_known(getattr(formula_of(node.meta["val"]), "free_symbols", ()), symbols)
        return
    if node.target not in CONVERTERS:
        raise UnsupportedError("tecc does not have this operator", "leave it to PyTorch")
    subgraph = subgraph_of([node], [])
    _require_known(subgraph.symbols, symbols)
    result = subgraph.steps[0].result
    forms = result if isinstance(result, list) else [result]
    if not is_view(node) and any(form.strides is None for form in forms):
        raise UnsupportedError("its result has gaps in memory", "leave it to PyTorch")
    if (key := repr(subgraph)) not in tried:
        import_subgraph(subgraph)
        tried[key] = None


def _require_known(used: Collection[Any], symbols: Collection[Any]) -> None:
    if not all(symbol in symbols for symbol in used):
        raise UnsupportedError("a size is not known when the graph starts", "leave it to PyTorch")
