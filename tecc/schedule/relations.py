"""How a stage's loops derive from its axes, and the arithmetic between the two.

Lowering, `cache_write` and `rfactor` all get their tail guards from `axis_values`, so that no
statement can miss one.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.ir.build import ceil_div, greater, less, maximum, minimum
from tecc.ir.expr import ONE, ZERO, Const, Expr
from tecc.lang.axis import Axis


class Split(NamedTuple):
    """`parent == outer * extent(inner) + inner`."""

    parent: Axis
    outer: Axis
    inner: Axis
    size: Expr
    fixes_inner: bool
    """Whether `size` is the extent of `inner`, or that of `outer`."""


class Fuse(NamedTuple):
    """`fused == outer * extent(inner) + inner`."""

    outer: Axis
    inner: Axis
    fused: Axis


class Unit(NamedTuple):
    """A loop of one iteration."""

    axis: Axis


Relation = Split | Fuse | Unit


class Guard(NamedTuple):
    """A condition that is false in the spare iterations of a loop nest."""

    condition: Expr
    is_reduction: bool


def all_extents(
    relations: Sequence[Relation],
    roots: Mapping[Axis, Expr],
    facts: Facts,
    bound: Collection[Axis] = (),
) -> dict[Axis, Expr]:
    """Find the extent of every axis from those of the roots.

    A split never makes a loop longer than its parent, unless that loop feeds one of `bound`.
    """
    feeds_thread = set(bound)
    for relation in reversed(relations):
        if isinstance(relation, Split) and not feeds_thread.isdisjoint(relation[1:3]):
            feeds_thread.add(relation.parent)
        elif isinstance(relation, Fuse) and relation.fused in feeds_thread:
            feeds_thread.update((relation.outer, relation.inner))
    extents = dict(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner, size, fixes_inner):
                fixed, other = (inner, outer) if fixes_inner else (outer, inner)
                whole = extents[parent]
                if isinstance(whole, Const) and fixed not in feeds_thread:
                    size = minimum(size, whole) if isinstance(size, Const) else size
                extents[fixed] = simplify(maximum(size, 1), facts)
                extents[other] = simplify(ceil_div(whole, extents[fixed]), facts)
            case Fuse(outer, inner, fused):
                extents[fused] = simplify(extents[outer] * extents[inner], facts)
            case Unit(axis):
                extents[axis] = ONE
    return extents


def axis_values(
    relations: Sequence[Relation], extents: Mapping[Axis, Expr], leaves: Mapping[Axis, Expr]
) -> tuple[dict[Axis, Expr], list[Guard]]:
    """Express every axis, counted from 0, in terms of the leaves. Also return the guards."""
    values = dict(leaves)
    guards: list[Guard] = []
    for relation in reversed(relations):
        match relation:
            case Split(parent, outer, inner):
                values[parent] = values[outer] * extents[inner] + values[inner]
                guards.append(Guard(less(values[parent], extents[parent]), parent.is_reduction))
            case Fuse(outer, inner, fused):
                values[outer] = values[fused] // extents[inner]
                values[inner] = values[fused] % extents[inner]
                # This tells the simplifier that the divisor is positive. It also keeps two empty
                # ranges, whose extents are both negative, from having a positive product.
                guards.append(Guard(greater(extents[inner], 0), inner.is_reduction))
    return values, guards


def leaf_values(
    relations: Sequence[Relation], extents: Mapping[Axis, Expr], roots: Mapping[Axis, Expr]
) -> dict[Axis, Expr]:
    """The inverse of `axis_values`: express every axis in terms of the roots."""
    values = dict(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner):
                values[outer] = values[parent] // extents[inner]
                values[inner] = values[parent] % extents[inner]
            case Fuse(outer, inner, fused):
                values[fused] = values[outer] * extents[inner] + values[inner]
            case Unit(axis):
                values[axis] = ZERO
    return values


def on_reduction_axes(relations: Sequence[Relation], wanted: bool) -> list[Relation]:
    """Keep the relations among reduction axes, or those among data axes."""
    return [relation for relation in relations if relation[0].is_reduction == wanted]


def successor(relations: Sequence[Relation], axis: Axis) -> Axis:
    """Return the leaf that has taken the place of `axis`."""
    for relation in relations:
        if isinstance(relation, Split) and relation.parent is axis:
            axis = relation.inner
        elif isinstance(relation, Fuse) and (relation.outer is axis or relation.inner is axis):
            axis = relation.fused
    return axis
