"""Running sums and products: one pass along each line, with the lines in parallel."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tecc.lang.ir_builder import IRBuilder
from tecc.lang.tensor import Tensor
from tecc.lang.whole.operation import operation
from tecc.lang.whole.promotion import Operand, typed, working_type
from tecc.lang.whole.sizes import replaced, shape_of
from tecc.ops.reductions import total_type
from tecc.ops.shapes import along
from tecc.ops.statements import each_index, written


def _running(
    name: str, merge: Callable[..., Any], start: int, a: Operand, axis: Any, dtype: object
) -> Tensor:
    x, d = along(a, axis)
    result, shape = total_type(x, dtype), shape_of(x)

    def write(builder: IRBuilder, items: Any, totals: Any) -> None:
        with each_index(builder, replaced(shape, d, 1)) as line:
            total = builder.allocate(str(working_type(result)), (), "total")
            total[()] = typed(start, result)
            with builder.for_range(0, shape[d], "t") as t:
                at = replaced(line, d, t)
                total[()] = merge(total[()], items[at].cast(result))
                totals[at] = total[()]

    return written(name, shape, [result], [x], write)[0]


@operation
def cumsum(a: Operand, axis: int | None = None, dtype: object = None) -> Tensor:
    """The sum of each element and those before it."""
    return _running("cumsum", operator.add, 0, a, axis, dtype)


@operation
def cumprod(a: Operand, axis: int | None = None, dtype: object = None) -> Tensor:
    """The product of each element and those before it."""
    return _running("cumprod", operator.mul, 1, a, axis, dtype)
