"""From the adjoint of a reduction's result to those of its items and of its initial value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from tecc.arith.inversion import Loop
from tecc.errors import ExpressionError
from tecc.ir.build import all_of, cast, equal, select, unequal
from tecc.ir.expr import Binary, Expr, Select, like
from tecc.ir.operators import Op
from tecc.lang import functions, reducers
from tecc.lang.gradient.derivatives import times, widened
from tecc.lang.gradient.stages import at, loops_of, tabulated
from tecc.lang.tensor import ComputeOp

multiply_all: Final = reducers.comm_reducer(
    lambda a, b: a * b, lambda t: functions.const(1, t), "prod"
)

Share = Callable[[Sequence[Expr]], Expr]
"""From the components of an item, or of the initial value, to the adjoint of one of them."""


class Factors(NamedTuple):
    """What tells the product of all factors but one, even if some are 0."""

    product: Expr
    """That of the factors that are not 0."""
    zeros: Expr
    """How many are 0."""
    sum_of_zeros: Expr
    """This is 0, but has the derivative that a second gradient needs."""

    @staticmethod
    def parts_of(x: Expr) -> Factors:
        is_zero = equal(x, 0)
        return Factors(
            select(is_zero, like(1, x), x), cast(is_zero, x.dtype), select(is_zero, x, 0)
        )

    def without(self, x: Expr) -> Expr:
        own = Factors.parts_of(x)
        zeros, rest = self.zeros - own.zeros, self.sum_of_zeros - own.sum_of_zeros
        scale = select(equal(zeros, 0), like(1, x), select(equal(zeros, 1), rest, 0))
        return self.product / own.product * scale


def is_chosen(x: Expr, best: Expr) -> Expr:
    """A maximum or a minimum is NaN if an item is."""
    return equal(x, best) | unequal(x, x) if x.dtype.is_float else equal(x, best)


def share_of(op: ComputeOp, component: int, adjoint: Expr, lead: Sequence[Loop]) -> Share:
    """Tell sums, products and choices apart by their form, so that users' own reducers work too."""
    reduction = op.definition.reduction
    assert reduction is not None
    combiner, (data, items) = reduction.combiner, loops_of(op)
    merged, name = combiner.results[component], f"{op.output(component).name}.grad"

    def total(what: str, part: Share, reducer: reducers.Reducer = reducers.sum) -> Expr:
        item, first = part(op.definition.values), part(reduction.init)
        rest = at(tabulated(f"{name}.{what}", data, item, items, reduction.where, reducer), data)
        if reduction.init == combiner.identity:
            return rest
        return rest + first if reducer is reducers.sum else rest * first

    def choice(rivals: list[int]) -> Share:
        """The items that equal the result share its adjoint evenly."""

        def wins(values: Sequence[Expr]) -> Expr:
            return all_of(is_chosen(values[n], at(op.output(n), data)) for n in rivals)

        count = total("ties", lambda values: cast(wins(values), adjoint.dtype))
        each = at(tabulated(f"{name}.share", (*lead, *data), adjoint / count), (*lead, *data))
        return lambda values: select(wins(values), each, 0)

    def part(number: int) -> Share:
        return lambda values: Factors.parts_of(widened(values[component]))[number]

    sides = {combiner.accumulators[component], combiner.items[component]}
    match merged:
        case Binary(Op.ADD, a, b) if {a, b} == sides:
            return lambda values: adjoint
        case Binary(Op.MUL, a, b) if {a, b} == sides:
            sums = total("zeros", part(1)), total("rest", part(2))
            factors = Factors(total("product", part(0), multiply_all), *sums)
            return lambda values: times(adjoint, factors.without(widened(values[component])))
        case Binary(Op.MIN | Op.MAX, a, b) if {a, b} == sides:
            return choice([component])
        case Select(test, a, b) if {a, b} == sides:
            together = enumerate(combiner.results)
            return choice([n for n, x in together if isinstance(x, Select) and x.condition is test])
    raise ExpressionError(
        "cannot differentiate its reducer, which is not a sum, a product or a choice of one item",
        "write it with tecc.sum, tecc.max and tecc.min, in several stages if need be",
        op.origin,
    )
