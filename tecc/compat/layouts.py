"""`transform_layout` on arguments. A classic caller then passes arrays in the new layout."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Final

import tecc
from tecc.arith.simplify import simplify
from tecc.ir.build import flat_size, load
from tecc.ir.expr import ZERO
from tecc.lang.tensor import Tensor
from tecc.schedule.layout import View, mapped, relaid
from tecc.schedule.stage import Stage

AXIS_SEPARATOR: Final = "axis_separator"
"""It groups dimensions for memory that is not flat, and all of tecc's is."""


def without_separators(mapping: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(mapping)
    def indices(*args: Any, **kwargs: Any) -> list[Any]:
        return [index for index in mapping(*args, **kwargs) if index is not AXIS_SEPARATOR]

    return indices


def relaid_argument(stage: Stage, mapping: Callable[..., Any]) -> tuple[Tensor, View]:
    """Return a placeholder in the new layout, and the stage's tensor as a view of it."""
    old = stage.op.output(0)
    blank = tecc.compute(old.shape, lambda *i: 0).op
    shape = relaid(blank, blank.definition, mapping, stage.origin())[0].output(0).shape
    new = tecc.placeholder(shape, old.dtype, old.name)
    if simplify(flat_size(new.buffer) - flat_size(old.buffer)) is not ZERO:
        raise stage.error("this layout may leave gaps in an argument", "cut it by a divisor")
    element = load(new.buffer, *mapped(mapping, blank.axis, stage.origin()))
    return new, View(old, tuple(axis.symbol for axis in blank.axis), element)


def as_stored(schedule: Any, args: list[Any]) -> list[Any]:
    stored = {
        id(view.tensor): stage.op.output(view.tensor.value_index)
        for stage in getattr(schedule, "stages", ())
        for view in stage.views
    }
    return [stored.get(id(arg), arg) for arg in args]
