"""Decides for each node of a graph whether tecc can take it, by trying to convert it."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from typing import Any, Final

import torch

from tecc.frontends.torch.backend.converters import CONVERTERS
from tecc.frontends.torch.backend.declining import REFUSALS, declined
from tecc.frontends.torch.backend.importer import import_subgraph
from tecc.frontends.torch.backend.sizes import example_of, formula_of
from tecc.frontends.torch.backend.subgraph import is_size, subgraph_of

_ATTENTION: Final = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_ITS_BACKWARD: Final = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_MOST_SCORES: Final = 8 << 20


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
    tried: set[str] = set()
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


def _try(node: Any, symbols: Collection[Any], tried: set[str]) -> None:
    if is_size(node):
        _require_known(getattr(formula_of(node.meta["val"]), "free_symbols", ()), symbols)
        return
    if node.target not in CONVERTERS:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        raise declined("it draws random numbers" if is_random else "it has no converter")
    if (scores := _stored_scores(node)) > _MOST_SCORES:
        raise declined(f"tecc would store its {scores:,} scores, and PyTorch does not")
    subgraph = subgraph_of([node], [])
    _require_known(subgraph.symbols, symbols)
    result = subgraph.steps[0].result
    forms = result if isinstance(result, list) else [result]
    if not is_view(node) and any(form and form.strides is None for form in forms):
        raise declined("its result has gaps in memory")
    if (key := repr(subgraph)) not in tried:
        import_subgraph(subgraph)
        tried.add(key)


def _stored_scores(node: Any) -> int:
    """Attention with one result is one kernel. In training it has several, which share scores."""
    if node.target not in (_ATTENTION, _ITS_BACKWARD):
        return 0
    if node.target is _ATTENTION and sum(bool(result.users) for result in node.users) < 2:
        return 0
    first = int(node.target is _ITS_BACKWARD)
    query, key = (x.meta["val"].shape for x in node.args[first : first + 2])
    return math.prod(map(example_of, (*query[:3], key[2])))


def _require_known(used: Collection[Any], symbols: Collection[Any]) -> None:
    if not all(symbol in symbols for symbol in used):
        raise declined("a size is not known when the graph starts")
