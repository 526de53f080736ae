"""Helps to write the operators that no compute can do in linear time, as extern stages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tecc.ir.dtypes import DType
from tecc.lang.extern import extern
from tecc.lang.ir_builder import IRBuilder
from tecc.lang.tensor import Tensor
from tecc.lang.whole.sizes import Shape, same


def written(
    name: str,
    shape: Shape,
    dtypes: Sequence[DType],
    inputs: list[Tensor],
    write: Callable[..., None],
) -> tuple[Tensor, ...]:
    """Declare tensors of one shape that `write(builder, *inputs, *outputs)` fills."""

    def statement(ins: list[Any], outs: list[Any]) -> Any:
        builder = IRBuilder()
        write(builder, *map(builder.buffer_ptr, ins + outs))
        return builder.get()

    result = extern([shape] * len(dtypes), inputs, statement, name, list(map(str, dtypes)))
    return tuple(result) if len(dtypes) > 1 else (result,)


@contextmanager
def each_index(builder: IRBuilder, shape: Shape, kind: str = "parallel") -> Iterator[list[Any]]:
    """Loop over a shape, by default in parallel."""
    with ExitStack() as loops:
        yield [
            0 if same(n, 1) else loops.enter_context(builder.for_range(0, n, f"i{d}", kind))
            for d, n in enumerate(shape)
        ]
