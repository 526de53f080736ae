"""Words what tecc took of a graph, and why it left the rest."""

from __future__ import annotations

import operator
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tecc.frontends.torch.backend.regions import Region
from tecc.frontends.torch.backend.support import is_view


def describe(title: str, regions: Iterable[Region], reasons: Mapping[Any, str]) -> str:
    taken = [Counter(map(_name, filter(_computes, region.nodes))) for region in regions]
    left = Counter(f"{_name(x)}{_place(x)}: {why}" for x, why in reasons.items() if _is_told(x))
    count = sum(names.total() for names in taken)
    lines = [f"{title} graph: tecc takes {count} of {count + left.total()} operators"]
    for number, names in enumerate(taken, 1):
        lines.append(f"  region {number}: {', '.join(map(_counted, names.items()))}")
    return "\n".join(lines + [f"  left: {_counted(entry)}" for entry in left.items()])


def _is_told(node: Any) -> bool:
    return node.target is not operator.getitem


def _computes(node: Any) -> bool:
    return _is_told(node) and not is_view(node)


def _name(node: Any) -> str:
    return str(
        getattr(getattr(node.target, "overloadpacket", node.target), "__name__", node.target)
    )


def _counted(entry: tuple[str, int]) -> str:
    return entry[0] if entry[1] == 1 else f"{entry[1]} x {entry[0]}"


def _place(node: Any) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return f" ({os.path.basename(frames[-1][0])}:{frames[-1][1]})" if frames else ""
