"""Cuts a graph into regions for tecc, and writes the graph that calls them.

A view belongs to no region. Each region that reads one repeats it as an expression, and PyTorch
makes it for everyone else. So a region returns only new arrays, and results alias each other and
the inputs just as they would without tecc.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any, Final, NamedTuple

import torch
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from tecc.frontends.torch.backend.subgraph import inputs_of, is_size
from tecc.frontends.torch.backend.support import is_view

_MOST_CUTS: Final = 32
"""With more, it takes too long to try merging each node with each region that it does not feed."""


class Region(NamedTuple):
    nodes: tuple[Any, ...]
    """In the graph's order, with the views that they read."""
    outputs: tuple[Any, ...]


class Call(NamedTuple):
    """Takes the values of `args`, and returns a list with those of a region's outputs."""

    function: Callable[..., list[Any]]
    args: tuple[Any, ...]


def regions_of(module: Any, left: Collection[Any]) -> list[Region]:
    nodes = list(module.graph.nodes)
    place = {node: number for number, node in enumerate(nodes)}.__getitem__
    taken = {node for node in nodes if node.op == "call_function" and node not in left}
    views = set(filter(is_view, taken))
    tensor_views = {node for node in views if not is_size(node)}
    parts = [_with_views(set(part) - views, tensor_views) for part in _partitions(module, left)]
    groups = [tuple(sorted(part, key=place)) for part in parts if part]
    needed = {x for node in _with_views(set(nodes) - taken, views) for x in node.all_input_nodes}
    needed = needed.union(*map(inputs_of, groups)) - views
    regions = [Region(group, tuple(filter(needed.__contains__, group))) for group in groups]
    return sorted((x for x in regions if x.outputs), key=lambda x: place(x.nodes[-1]))


def _partitions(module: Any, left: Collection[Any]) -> list[Iterable[Any]]:
    """What PyTorch runs keeps its order, as random numbers need. Extra edges see to that."""
    originals = {node: node.kwargs for node in left}
    for before, after in pairwise(left):
        after.update_kwarg("tecc_after", before)
    support = create_op_support(lambda _, node: node.op == "call_function" and node not in left)
    partitioner = CapabilityBasedPartitioner(
        module,
        support,
        allows_single_node_partition=True,
        skip_horizontal_fusion=len(left) > _MOST_CUTS,
    )
    partitions = partitioner.propose_partitions()
    for node, kwargs in originals.items():
        node.kwargs = kwargs
    return [partition.nodes for partition in partitions]


def _with_views(nodes: Collection[Any], views: Collection[Any]) -> set[Any]:
    """Add those of the views that the nodes read."""
    found, waiting = set(nodes), list(nodes)
    while waiting:
        for x in waiting.pop().all_input_nodes:
            if x in views and x not in found:
                found.add(x)
                waiting.append(x)
    return found


def with_calls(module: Any, left: Collection[Any], calls: Mapping[Region, Call]) -> Any:
    """Return a module in which each region is one call. It takes its arguments as one list."""
    graph, new = torch.fx.Graph(), dict[Any, Any]()
    makers = {node: region for region in calls for node in region.outputs}

    def sources(item: Any) -> list[Any]:
        used = calls[item].args if isinstance(item, Region) else item.all_input_nodes
        return [makers.get(x, x) for x in used if x not in new]

    def write(item: Any) -> None:
        if isinstance(item, Region):
            call = graph.call_function(calls[item].function, tuple(map(new.get, calls[item].args)))
            for number, node in enumerate(item.outputs):
                new[node] = graph.call_function(operator.getitem, (call, number))
        else:
            new[item] = graph.node_copy(item, new.__getitem__)

    for root in module.graph.nodes:
        if root in left or root.op in ("placeholder", "output"):
            for item in _sources_first(root, sources):
                write(item)
    graph.set_codegen(torch.fx.graph._BoxedCodeGen())
    return torch.fx.GraphModule(module, graph)


def _sources_first(root: Any, sources: Callable[[Any], list[Any]]) -> Iterable[Any]:
    edges, waiting = {}, [root]
    while waiting:
        if (item := waiting.pop()) not in edges:
            edges[item] = sources(item)
            waiting += edges[item]
    return TopologicalSorter(edges).static_order()
