"""Takes nested tuples, lists and dicts apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple


class Tree(NamedTuple):
    """A container without its leaves. Each of those is None."""

    kind: type
    keys: tuple[Any, ...]
    children: tuple[Tree | None, ...]


def flatten(value: Any, leaves: list[Any]) -> Tree | None:
    """Add the leaves to `leaves`, in order."""
    if isinstance(value, dict):
        return Tree(dict, tuple(value), tuple([flatten(item, leaves) for item in value.values()]))
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return Tree(type(value), (), tuple([flatten(item, leaves) for item in value]))
    leaves.append(value)
    return None


def unflatten(tree: Tree | None, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    items = [unflatten(child, leaves) for child in tree.children]
    if tree.kind is dict:
        return dict(zip(tree.keys, items, strict=True))
    return getattr(tree.kind, "_make", tree.kind)(items)


def leaf_names(tree: Tree | None, name: str) -> Iterator[str]:
    """Give each leaf a name of its own, such as `layers.0.bias`."""
    if tree is None:
        yield name
        return
    keys = tree.keys or getattr(tree.kind, "_fields", ())
    for position, (child, key) in enumerate(zip_longest(tree.children, keys)):
        part = key if isinstance(key, str) and key.isidentifier() else position
        yield from leaf_names(child, f"{name}.{part}")
