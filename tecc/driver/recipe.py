"""How a module was made, so that a report can make it again and watch.

A module holds only this, and no loop IR. A recipe reads its weights anew when it is followed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tecc.lang.tensor import Tensor
from tecc.schedule.schedule import Schedule


class Design(NamedTuple):
    """One function, as it was declared."""

    name: str
    args: Sequence[Any]
    schedule: Schedule | None = None
    """None leaves it to `auto_schedule`."""
    binds: Any = None
    checks: bool = True
    rewrite: Callable[[list[Tensor]], list[Tensor]] | None = None
    """What is done to the outputs before they are scheduled. Constants are then packed too."""
    values: Mapping[str, Tensor] = {}
    """The names that a model's file gives to tensors."""


class Recipe(NamedTuple):
    target: str
    designs: Callable[[str], Sequence[Design]]
    """Takes the target of one variant. It raises a `TeccError` if its sources are gone."""
