"""The checks at the start of a host program. They run before anything is written."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Final

from tecc.ir.build import (
    all_of,
    any_of,
    at_least,
    at_most,
    both,
    either,
    equal,
    less,
    load,
    maximum,
    minimum,
    product,
    select,
    strides_of,
)
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import FALSE, ONE, ZERO, Argument, Buffer, Const, Expr, Field, Var, const
from tecc.ir.printer import show, show_shape
from tecc.ir.stmt import (
    Allocate,
    Assert,
    For,
    Free,
    Function,
    Let,
    Scalar,
    Stmt,
    Store,
    Unpack,
    block,
)
from tecc.runtime.dlpack import CPU, OPENCL, type_code
from tecc.target import Target

_MOST_PAIRS: Final = 100


class _Array:
    """A buffer parameter, and what the host program can ask about its argument."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self.buffer = buffer
        self.position = position
        self.title = f"argument {position + 1} ('{buffer.name}')"

    def field(self, field: Field, dimension: int = 0) -> Expr:
        return Argument(self.position, field, dimension, INDEX)

    def require(self, condition: Expr, *problem: str | Expr, remedy: str) -> Stmt:
        return Assert(condition, (f"{self.title} ", *problem), remedy, culprit=self.position)

    @cached_property
    def is_empty(self) -> Expr:
        return any_of(_is(size, 0) for size in self.buffer.shape)

    @cached_property
    def extent(self) -> tuple[Expr, Expr]:
        """The address of its first byte, and that of the byte after its last."""
        shape, strides, width = self.buffer.shape, self.buffer.strides, self.buffer.dtype.bytes
        address = self.field(Field.ADDRESS)
        if strides is None:
            return address, address + product(shape) * width
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        below = sum((minimum(reach, 0) for reach in reaches), ZERO)
        above = sum((maximum(reach, 0) for reach in reaches), ONE)
        return address + below * width, address + above * width


def _is(size: Expr, value: int) -> Expr:
    return FALSE if isinstance(size, Const) and size.value != value else equal(size, value)


def check_arguments(function: Function, target: Target) -> Stmt:
    params = function.params
    arrays = [_Array(param, i) for i, param in enumerate(params) if isinstance(param, Buffer)]
    stmts = [stmt for array in arrays for stmt in _check_kind(array, target)]
    bindings: dict[Var, Expr] = {}
    for position, param in enumerate(params):
        if isinstance(param, Scalar):
            bindings[param.var] = Argument(position, Field.VALUE, 0, param.var.dtype)
    for array in arrays:
        for field, exprs in (
            (Field.SHAPE, array.buffer.shape),
            (Field.STRIDE, array.buffer.strides),
        ):
            for dimension, expr in enumerate(exprs or ()):
                if isinstance(expr, Var):
                    bindings.setdefault(expr, array.field(field, dimension))
    stmts += [Let(var, value) for var, value in bindings.items()]
    stmts += [stmt for array in arrays for stmt in _check_layout(array, bindings)]
    stmts += _check_overlap(function, arrays, target)
    stmts += function.requirements
    return block([*stmts, *(Unpack(array.buffer, array.position) for array in arrays)])


def _check_kind(array: _Array, target: Target) -> Iterator[Stmt]:
    buffer = array.buffer
    device, where = (OPENCL, "opencl") if target.is_gpu else (CPU, "cpu")
    yield array.require(
        equal(array.field(Field.DEVICE), device),
        f"should be on the device {where}",
        remedy=f"copy it with tecc.nd.array(x, tecc.{where}(0))",
    )
    yield array.require(
        equal(array.field(Field.DTYPE), type_code(buffer.dtype)),
        f"should have dtype {buffer.dtype}",
        remedy=f'convert it with .astype("{buffer.dtype}"), or declare the tensor with its dtype',
    )
    yield array.require(
        equal(array.field(Field.RANK), len(buffer.shape)),
        f"should have rank {len(buffer.shape)}, with shape {show_shape(buffer.shape)}",
        remedy="pass an array of that shape",
    )


def _check_layout(array: _Array, bindings: dict[Var, Expr]) -> Iterator[Stmt]:
    buffer, shape = array.buffer, array.buffer.shape
    sizes = [(array.field(Field.SHAPE, dimension), size) for dimension, size in enumerate(shape)]
    unchecked = [
        (x, size) for x, size in sizes if not (isinstance(size, Var) and bindings[size] is x)
    ]
    if unchecked:
        values = [part for size in shape for part in (", ", size)][1:]
        numbers = [" = (", *values, "," * (len(shape) == 1) + ")"]
        yield array.require(
            all_of(equal(given, size) for given, size in unchecked),
            f"should have shape {show_shape(shape)}",
            *(numbers if any(size.vars for size in shape) else ()),
            remedy="pass an array of that shape",
        )
    strides = strides_of(buffer)
    fitting = all_of(
        either(_is(size, 1), equal(array.field(Field.STRIDE, dimension), stride))
        for dimension, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )
    wanted = (
        f"have strides ({', '.join(map(show, strides))})" if buffer.strides else "be contiguous"
    )
    if shape:
        yield array.require(
            either(fitting, array.is_empty),
            f"should {wanted}",
            remedy="copy it with np.ascontiguousarray, or declare strides with tecc.decl_buffer",
        )
    if buffer.dtype.bytes > 1:
        yield array.require(
            either(equal(array.field(Field.ADDRESS) & (buffer.dtype.bytes - 1), 0), array.is_empty),
            f"should start at a multiple of {buffer.dtype.bytes} bytes",
            remedy="copy it",
        )


def _check_overlap(function: Function, arrays: list[_Array], target: Target) -> Iterator[Stmt]:
    outputs = [array for array in arrays if array.buffer in function.outputs]
    for output in (output for output in outputs if output.buffer.strides):
        yield output.require(
            either(_has_distinct_elements(output.buffer), output.is_empty),
            "is written, so its elements should not overlap each other",
            remedy="pass a plain array, or a slice or transpose of one",
        )
    # The stack VM has no tables, but its code is cheap to make.
    if len(outputs) * len(arrays) > _MOST_PAIRS and not target.is_gpu:
        yield from _check_pairs_in_loops(function, arrays, outputs)
        return
    for output in outputs:
        for other in arrays:
            if other.buffer not in function.outputs or other.position < output.position:
                harmless = [_are_apart(output, *other.extent), other.is_empty]
                if (other.buffer, output.buffer) in function.in_place:
                    harmless.append(_are_one(output, other.buffer, other.extent[0]))
                yield _require_no_overlap(output, harmless, other.title)


def _check_pairs_in_loops(
    function: Function, arrays: list[_Array], outputs: list[_Array]
) -> Iterator[Stmt]:
    """Code for each pair would take LLVM minutes. Scalars and empty arrays get empty extents."""
    count, at = const(len(function.params)), Var("other", INDEX)
    tables = [Buffer(name, INDEX, (count,)) for name in ("starts", "ends")]
    yield from (Allocate(table, count) for table in tables)
    by_position = {array.position: array for array in arrays}
    for position in range(len(function.params)):
        array = by_position.get(position)
        for side, table in enumerate(tables):
            address = select(array.is_empty, ZERO, array.extent[side]) if array else ZERO
            yield Store(table, (const(position),), address)
    start, end = (load(table, at) for table in tables)
    for output in outputs:
        harmless = [_are_apart(output, start, end), equal(at, output.position)]
        twins = [x for x in arrays if (x.buffer, output.buffer) in function.in_place]
        # Neighbours of one shape make one condition.
        for _, run in groupby(
            enumerate(twins), lambda x: (x[1].position - x[0], x[1].buffer.shape)
        ):
            alike = [twin for _, twin in run]
            is_among = both(at_least(at, alike[0].position), at_most(at, alike[-1].position))
            harmless.append(both(is_among, _are_one(output, alike[0].buffer, start)))
        yield For(at, ZERO, count, _require_no_overlap(output, harmless, "argument ", at + 1))
    yield from map(Free, tables)


def _are_apart(output: _Array, start: Expr, end: Expr) -> Expr:
    return either(at_most(output.extent[1], start), at_least(output.extent[0], end))


def _are_one(output: _Array, other: Buffer, start: Expr) -> Expr:
    pairs = zip(output.buffer.shape, other.shape, strict=True)
    same_shape = all_of(equal(a, b) for a, b in pairs if a is not b)
    return both(equal(output.extent[0], start), same_shape)


def _require_no_overlap(output: _Array, harmless: list[Expr], *other: str | Expr) -> Stmt:
    return output.require(
        any_of([*harmless, output.is_empty]),
        "is written, so it should not overlap ",
        *other,
        remedy="pass a separate array for the output",
    )


def _has_distinct_elements(buffer: Buffer) -> Expr:
    """Each stride must step over all that the dimensions with smaller strides reach."""
    steps = [maximum(stride, stride * -1) for stride in strides_of(buffer)]
    dimensions = list(enumerate(zip(buffer.shape, steps, strict=True)))
    conditions = []
    for i, (size, step) in dimensions:
        finer = [select(at_most(s, step), (n - 1) * s, 0) for j, (n, s) in dimensions if j != i]
        conditions.append(either(equal(size, 1), less(sum(finer, ZERO), step)))
    return all_of(conditions)
