"""Stable sorting, by merging runs of doubling length. NaN counts as the greatest number."""

from __future__ import annotations

from typing import Any, Final

from tecc.ir.dtypes import INT32, INT64, Kind, dtype_of
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.expression import Expression, convert
from tecc.lang.ir_builder import IRBuilder
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import each
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.promotion import Operand, type_of
from tecc.lang.whole.sizes import Size, integer, replaced, shape_of, size
from tecc.ops.shapes import along
from tecc.ops.statements import each_index, written

_CHUNK: Final = 64
"""How many results of a pass one thread merges, after a binary search for where they start."""
_FEW: Final = 64
"""Up to this many results of a line are found by insertion."""
_MOST_PASSES: Final = 48


def _key(x: Expression, descending: bool) -> Any:
    """Return an integer that sorts as `x` should."""
    dtype = x.node.dtype
    if dtype.is_float:
        signed = str(dtype_of(Kind.INT, dtype.bits, 1))
        magnitude = scalar.reinterpret(signed, abs(x))
        number = scalar.if_then_else(x < 0, -magnitude, magnitude)
        x = scalar.if_then_else(scalar.isnan(x), scalar.max_value(signed), number)
    return ~x if descending else x


def _order(x: Tensor, axis: int, descending: bool, count: Size) -> Tensor:
    """Return the positions of the first `count` elements of each line, once it is sorted."""
    keys = each("sort.keys", lambda item: _key(item, descending), x)
    is_few = isinstance(count, int) and 0 < count <= _FEW
    places = _first_few(keys, axis, int(count)) if is_few else _merged(keys, axis)
    copy = [] if is_few else [0]
    shape = replaced(x.shape, axis, count)
    return stage(
        shape, lambda *i: places(*copy, *replaced(i, axis), i[axis]).cast(INT64), "argsort"
    )


def _first_few(keys: Tensor, axis: int, count: int) -> Tensor:
    """Keep the least keys so far in order. Most of a long line fails the first comparison."""
    n, lines = shape_of(keys)[axis], replaced(shape_of(keys), axis)

    def write(builder: IRBuilder, given: Any, least: Any, places: Any) -> None:
        with each_index(builder, lines) as line, builder.for_range(0, n, "i") as i:
            key = builder.let("key", given[(*line[:axis], i, *line[axis:])])
            with builder.if_scope(scalar.any(i < count, key < least[*line, count - 1])):
                slot = builder.allocate("int64", (), "slot")
                slot[()] = reducers.min(i, count - 1)
                with builder.while_loop(scalar.all(slot[()] > 0, key < least[*line, slot[()] - 1])):
                    for buffer in (least, places):
                        buffer[*line, slot[()]] = buffer[*line, slot[()] - 1]
                    slot[()] -= 1
                least[*line, slot[()]], places[*line, slot[()]] = key, i

    return written("sort.insert", (*lines, count), [type_of(keys), INT64], [keys], write)[1]


def _merged(keys: Tensor, axis: int) -> Tensor:
    n, lines = shape_of(keys)[axis], replaced(shape_of(keys), axis)
    is_fixed = isinstance(n, int)
    passes = (max(n - 1, 0).bit_length() + 1) // 2 * 2 if is_fixed else _MOST_PASSES

    def write(builder: IRBuilder, given: Any, runs: Any, places: Any) -> None:
        with each_index(builder, (*lines, n)) as (*line, i):
            runs[0, *line, i] = given[(*line[:axis], i, *line[axis:])]
            places[0, *line, i] = i
        # The passes go back and forth between two copies. They run in pairs, to end in the first.
        with builder.for_range(0, passes, "level") as level:
            chunks = (n + _CHUNK - 1) // _CHUNK
            if not is_fixed:
                chunks = scalar.if_then_else(1 << level // 2 * 2 < n, chunks, 0)
            with each_index(builder, (*lines, chunks)) as (*line, chunk):
                _merge(builder, runs, places, line, level, chunk * _CHUNK, n)

    dtypes = [type_of(keys), INT32 if is_fixed and n < 1 << 31 else INT64]
    return written("sort.merge", (2, *lines, n), dtypes, [keys], write)[1]


def _merge(
    builder: IRBuilder, runs: Any, places: Any, line: list[Any], level: Any, first: Any, n: Size
) -> None:
    """Write one chunk of the pass that merges each two runs of length `2 ** level`."""
    source, width = (level % 2, *line), 1 << level.cast(INT64)
    left, limit = (builder.allocate("int64", (), name) for name in ("left", "limit"))
    with builder.for_range(0, _CHUNK, "step") as step, builder.if_scope(first + step < n):
        i = first + step
        start = i & -2 * width
        middle, stop = reducers.min(start + width, n), reducers.min(start + 2 * width, n)

        def right_of(position: Any) -> Any:
            """Where the right run stands at result `i`, if the left one stands at `position`."""
            return middle + i - position

        with builder.if_scope(step.equal(0) | i.equal(start)):
            left[()] = reducers.max(start, right_of(stop))
            limit[()] = reducers.min(i, middle)
            with builder.while_loop(left[()] < limit[()]):
                probe = builder.let("probe", (left[()] + limit[()]) >> 1)
                with builder.if_scope(runs[*source, probe] <= runs[*source, right_of(probe) - 1]):
                    left[()] = probe + 1
                with builder.else_scope():
                    limit[()] = probe
        a, b = left[()], right_of(left[()])
        is_lower = scalar.all(a < middle, runs[*source, a] <= runs[*source, b])
        takes_left = builder.let("takes_left", scalar.any(b >= stop, is_lower))
        taken = builder.let("taken", scalar.if_then_else(takes_left, a, b))
        for buffer in (runs, places):
            buffer[1 - level % 2, *line, i] = buffer[*source, taken]
        left[()] += takes_left.cast(INT64)


def _picked(x: Tensor, axis: int, order: Tensor) -> Tensor:
    return stage(order.shape, lambda *i: x(*replaced(i, axis, order(*i))), "sort")


@operation
def argsort(a: Operand, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    """The int64 positions that sort each line. Equal elements keep their order."""
    x, d = along(a, axis)
    return _order(x, d, descending, shape_of(x)[d])


@operation
def sort(a: Operand, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    """Sort each line."""
    x, d = along(a, axis)
    return _picked(x, d, _order(x, d, descending, shape_of(x)[d]))


@operation
def topk(input: Tensor, k: Any, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least elements of each line in sorted order, and their positions."""
    (x, d), count = along(input, integer(dim, "dim")), size(k, "k")
    problem = f"k is {count}, but the dimension has {x.shape[d]} elements"
    require(convert(count) <= x.shape[d], problem, "use a smaller k")
    order = _order(x, d, largest, count)
    return _picked(x, d, order), order
