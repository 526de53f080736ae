"""`transform_layout`: stores a tensor permuted, blocked and padded.

The map has to be inverted, so that the stage can loop over the new layout in order. That is easy
when each new index is a mixed-radix number whose digits are digits of the old indices.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.errors import Origin, ScheduleError
from tecc.ir.build import all_of, at_least, both, ceil_div, equal, less, load, maximum, select
from tecc.ir.expr import ZERO, Binary, Const, Expr, Var, const
from tecc.ir.operators import Op
from tecc.ir.printer import show
from tecc.ir.walk import substituter
from tecc.lang.axis import Axis
from tecc.lang.expression import convert, from_index
from tecc.lang.tensor import Body, ComputeOp, Tensor

_FORMS = "use each axis once, whole or cut by constants, as in lambda i, j: [j // 8, i, j % 8]"


class View(NamedTuple):
    """A tensor that is not stored: its element at `axes` is `value`."""

    tensor: Tensor
    axes: tuple[Var, ...]
    value: Expr


class _Digit(NamedTuple):
    """`axis // unit % radix`, times `weight`. The top digit of an axis has no radix."""

    axis: Expr
    unit: int = 1
    radix: int | None = None
    weight: int = 1


def relaid(
    op: ComputeOp, body: Body, mapping: Callable[..., Any], origin: Origin
) -> tuple[ComputeOp, list[View]]:
    """Return a compute in the new layout, and the old tensors as views of it."""
    old_axes = tuple(axis.symbol for axis in op.axis)
    sizes = dict(zip(old_axes, op.output(0).buffer.shape, strict=True))
    indices = mapped(mapping, op.axis, origin)
    numbers = [_parse(index, sizes, origin) for index in indices]
    _check_digits([digit for digits, _ in numbers for digit in digits], sizes, origin)

    axes: list[Axis] = []
    old: dict[Var, Expr] = dict.fromkeys(old_axes, ZERO)
    inside: list[Expr] = []
    for digits, shift in numbers:
        top = digits[0] if digits else None
        extent = _count(top, sizes) * top.weight + shift if top else const(shift + 1)
        axes.append(Axis(f"ax{len(axes)}", simplify(extent)))
        rest = axes[-1].symbol - shift
        inside.append(at_least(rest, 0))
        for digit in digits:
            value, rest = rest // digit.weight, rest % digit.weight
            assert isinstance(digit.axis, Var)
            old[digit.axis] += value * digit.unit
            inside += [] if digit is top else [less(value, _count(digit, sizes))]
        inside.append(equal(rest, 0))
    inside += [less(old[axis], size) for axis, size in sizes.items()]

    facts = Facts()
    for axis in axes:
        facts = facts.in_loop(axis.symbol, ZERO, axis.extent or ZERO)
    is_real = simplify(all_of(inside), facts)
    new = derived_op(op.name, op.origin, axes, padded(body.map(substituter(old)), is_real))
    pairs = zip(op.outputs, new.outputs, strict=True)
    return new, [View(was, old_axes, load(now.buffer, *indices)) for was, now in pairs]


def derived_op(name: str, origin: Origin, axes: Sequence[Axis], body: Body) -> ComputeOp:
    """Declare a compute that a schedule has made."""
    op = ComputeOp(name, origin.about(f"stage '{name}'"), axes, body)
    shape = [from_index(axis.extent or ZERO) for axis in axes]
    op.declare([value.dtype for value in body.values], [shape] * len(body.values))
    return op


def padded(body: Body, inside: Expr) -> Body:
    """Return a body that reads nothing, and gives 0, where `inside` is false."""

    def guard(value: Expr) -> Expr:
        return select(inside, value, 0)

    reduction = body.reduction
    if reduction is None:
        return body.map(guard)
    body = body.map(lambda value: value, lambda value: guard(value) if value.reads else value)
    assert body.reduction is not None
    where = select(inside, reduction.where, 0) if reduction.where.reads else None
    where = where or both(inside, reduction.where)
    return Body(body.values, body.reduction._replace(where=where))


def mapped(mapping: Callable[..., Any], axes: Sequence[Axis], origin: Origin) -> list[Expr]:
    """Call a map. As in `lambda *outer, last:`, the names after a star take the last indices."""
    given = [axis.var for axis in axes]
    try:
        signature = inspect.signature(mapping)
        parameters = signature.parameters.values()
        named = [x.name for x in parameters if x.kind is x.KEYWORD_ONLY and x.default is x.empty]
        cut = max(len(given) - len(named), 0)
        call = signature.bind(*given[:cut], **dict(zip(named, given[cut:], strict=False)))
    except TypeError:
        problem = f"the map must be a function of {len(axes)} indices"
        raise ScheduleError(problem, _FORMS, origin) from None
    result = mapping(*call.args, **call.kwargs)
    indices = result if isinstance(result, tuple | list) else [result]
    return [convert(index).as_index() for index in indices]


def _parse(index: Expr, sizes: dict[Var, Expr], origin: Origin) -> tuple[list[_Digit], int]:
    """Split a new index into its digits, the heaviest first, and a constant shift."""
    digits: list[_Digit] = []
    shift = 0
    pending = [(index, 1)]
    while pending:
        term, weight = pending.pop()
        match term:
            case Const(value) if value >= 0:
                shift += value * weight
            case Binary(Op.ADD, a, b):
                pending += (a, weight), (b, weight)
            case Binary(Op.MUL, a, Const(scale)) | Binary(Op.MUL, Const(scale), a) if scale > 0:
                pending.append((a, weight * scale))
            case _ if (digit := _digit(term)) and digit.axis in sizes:
                digits.append(digit._replace(weight=weight))
            case _:
                raise ScheduleError(f"cannot invert the index '{show(index)}'", _FORMS, origin)
    digits.sort(key=lambda digit: (-digit.weight, digit.radix == 1))
    for heavier, digit in pairwise(digits):
        count = simplify(_count(digit, sizes))
        if not (isinstance(count, Const) and count.value * digit.weight <= heavier.weight):
            problem = f"the index '{show(index)}' may be the same for two elements"
            raise ScheduleError(problem, "multiply the outer part by the inner extent", origin)
    return digits, shift


def _digit(term: Expr) -> _Digit | None:
    match term:
        case Var():
            return _Digit(term)
        case Binary(Op.FLOORDIV | Op.FLOORMOD as op, a, Const(size)) if size > 0:
            whole = _digit(a)
            if whole is None or (whole.radix or size) % size:
                return None
            if op is Op.FLOORMOD:
                return whole._replace(radix=size)
            return _Digit(whole.axis, whole.unit * size, whole.radix and whole.radix // size)
    return None


def _count(digit: _Digit, sizes: dict[Var, Expr]) -> Expr:
    """The number of values that a digit takes."""
    assert isinstance(digit.axis, Var)
    if digit.radix:
        return const(digit.radix)
    size = sizes[digit.axis]
    return size if digit.unit == 1 else maximum(ceil_div(size, digit.unit), 0)


def _check_digits(digits: list[_Digit], sizes: dict[Var, Expr], origin: Origin) -> None:
    """Make sure that the digits of each axis cover it exactly once."""
    for axis, size in sizes.items():
        own = [digit for digit in digits if digit.axis is axis]
        covered: int | None = 1
        fits = True
        for digit in sorted(own, key=lambda digit: (digit.unit, digit.radix != 1)):
            fits = fits and digit.unit == covered
            covered = digit.radix and digit.unit * digit.radix
        if not fits or not (covered is None or (isinstance(size, Const) and size.value <= covered)):
            problem = f"the map does not use all of the axis '{axis.name}' exactly once"
            raise ScheduleError(problem, _FORMS, origin)
