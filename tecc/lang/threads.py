"""The GPU indices that a loop can be bound to."""

from __future__ import annotations

from typing import Any, Final
from weakref import WeakKeyDictionary

from tecc.errors import ScheduleError
from tecc.ir.expr import Var
from tecc.ir.stmt import GRID, LoopKind
from tecc.lang.axis import Axis

_KINDS: Final = {str(kind): kind for kind in (*GRID, LoopKind.VIRTUAL)}
_KIND_OF_VAR: Final[WeakKeyDictionary[Var, LoopKind]] = WeakKeyDictionary()


class ThreadAxis(Axis):
    """A work-group index, a thread index or a virtual thread."""

    def __init__(self, kind: LoopKind, name: str) -> None:
        super().__init__(name, None)
        self.kind: Final = kind
        self.thread_tag: Final = str(kind)
        self.register()

    def register(self) -> None:
        """Let `kind_of` know its variable. A copy that another process sent needs this too."""
        _KIND_OF_VAR[self.symbol] = self.kind

    @staticmethod
    def kind_of(var: Var) -> LoopKind | None:
        """Return the index that a variable stands for, if it is that of a thread axis."""
        return _KIND_OF_VAR.get(var)


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    """Name a GPU index, as in `thread_axis("threadIdx.x")`.

    A range may come first, as in classic TVM. The extent is always that of the loop that is bound.
    """
    if isinstance(dom, str):
        tag = dom
    kind = _KINDS.get("vthread" if tag == "cthread" else tag) if isinstance(tag, str) else None
    if kind is None:
        raise ScheduleError(f"{tag!r} is not a thread tag", f"use one of {', '.join(_KINDS)}")
    return ThreadAxis(kind, name or tag)
