"""Axes: the loops of a compute, as users name them in expressions and schedules."""

from __future__ import annotations

from typing import Any, Final, NamedTuple

from tecc.arith.simplify import simplify
from tecc.errors import ExpressionError
from tecc.ir.build import cast
from tecc.ir.dtypes import INDEX, INT32
from tecc.ir.expr import ZERO, Expr, Var
from tecc.lang.expression import Expression, convert, from_index
from tecc.lang.functions import checked_name


class AxisVar(Var):
    """The variable of an axis. Unlike a size, it has a value only inside its own compute."""


class Range(NamedTuple):
    """The values `min, min + 1, ..., min + extent - 1`."""

    min: Expression
    extent: Expression


class Axis(Expression):
    """One loop of a stage. It can be used directly in expressions."""

    def __init__(
        self, name: str, extent: Expr | None, begin: Expr = ZERO, *, is_reduction: bool = False
    ) -> None:
        self.name: Final = name
        self.begin: Final = begin
        self.extent: Final = extent
        """None for an axis made by a schedule: its extent is known only after lowering."""
        self.is_reduction: Final = is_reduction
        self.symbol: Final[Var] = AxisVar(name, INDEX)
        self.var: Final = from_index(self.symbol)
        vars(self.var)["name"] = name  # Programs print it.
        super().__init__(cast(self.symbol, INT32), self.symbol, is_pure=True)

    def __repr__(self) -> str:
        return self.name

    @property
    def dom(self) -> Range | None:
        if self.extent is None:
            return None
        return Range(from_index(self.begin), from_index(self.extent))

    def _is_told_apart_from(self, other: object) -> bool:
        return isinstance(other, Axis)


def reduce_axis(dom: Any, name: str = "rv") -> Axis:
    """Declare an axis to reduce over. `dom` is `(begin, end)`, with the end excluded."""
    if isinstance(dom, Range):
        dom = dom.min, dom.min + dom.extent
    if not (isinstance(dom, tuple | list) and len(dom) == 2):
        raise ExpressionError(f"{dom!r} is not a range", "write reduce_axis((begin, end))")
    begin, end = (convert(bound).as_index() for bound in dom)
    return Axis(checked_name(name), simplify(end - begin), simplify(begin), is_reduction=True)
