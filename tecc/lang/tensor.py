"""Tensors, and the operations that give them their values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any, ClassVar, Final, NamedTuple, NoReturn

from tecc.errors import ExpressionError, Origin
from tecc.ir.build import load
from tecc.ir.dtypes import DType
from tecc.ir.expr import Buffer, Expr, Load
from tecc.ir.operators import Op
from tecc.ir.printer import show_shape
from tecc.ir.stmt import Assert
from tecc.ir.walk import Rule, loads_in
from tecc.lang.axis import Axis, AxisVar
from tecc.lang.expression import Expression, Symbolic, convert
from tecc.lang.reducers import Reduction

IN_A_BODY: Final = ContextVar("in_a_body", default=False)
"""Whether the function of a compute is running. There, a tensor of shape () is its one element."""


class TensorBuffer(Buffer):
    """The buffer that loads name when they read `tensor`."""

    tensor: Tensor


class Tensor(Symbolic):
    """One result of an operation. `A[i, j]` is an element; `A + B` and `A[1:]` are tensors."""

    _whole: ClassVar[dict[str, Callable[..., Any]]] = {}
    """The operators on whole tensors, from `whole/methods.py`."""

    def __init__(
        self, op: Operation, name: str, dtype: DType, shape: Sequence[Expression], value_index: int
    ) -> None:
        self.op: Final[Any] = op
        self.name: Final = name
        self.dtype: Final = str(dtype)
        self.shape: Final = tuple(shape)
        self.ndim: Final = len(shape)
        self.value_index: Final = value_index
        self.buffer: Final = TensorBuffer(name, dtype, [size.as_index() for size in shape])
        self.buffer.tensor = self

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, shape={show_shape(self.buffer.shape)})"

    def __getitem__(self, indices: Any) -> Any:
        entries = indices if isinstance(indices, tuple | list) else (indices,)
        # In a body, a list holds an index for each dimension. To NumPy it means something else.
        is_numpys = len(entries) < self.ndim or isinstance(indices, list)
        if any(map(_picks_several, entries)) or (
            is_numpys and not IN_A_BODY.get() and not any(map(_has_axes, entries))
        ):
            return self._whole["subscript"](self, indices)
        return _Row(self, ())[indices]

    def __call__(self, *indices: Any) -> Expression:
        return _Row(self, indices)._expression()

    def __iter__(self) -> NoReturn:
        raise ExpressionError(f"cannot iterate over '{self.name}'", "put it in a list: [A]")

    def __bool__(self) -> bool:
        return self.ndim > 0 or super().__bool__()

    def _expression(self) -> Expression:
        return self()

    def _whole_operator(self, op: str) -> Callable[..., Any] | None:
        return self._whole[op] if self.ndim or not IN_A_BODY.get() else None

    def __matmul__(self, other: Tensor) -> Any:
        return self._whole["matmul"](self, other)

    def __rmatmul__(self, other: Tensor) -> Any:
        return self._whole["matmul"](other, self)

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return (self._whole_operator("negative") or Symbolic.__neg__)(self)

    def __abs__(self) -> Any:
        return (self._whole_operator("absolute") or Symbolic.__abs__)(self)

    def __invert__(self) -> Any:
        return (self._whole_operator("invert") or Symbolic.__invert__)(self)

    def astype(self, dtype: object) -> Any:
        """Convert each element. Floats saturate to integers, and NaN gives 0."""
        return (self._whole_operator("astype") or Symbolic.astype)(self, dtype)

    def reshape(self, *shape: Any) -> Any:
        """Give the same elements another shape, as a tuple or as separate sizes."""
        return self._whole["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """Put the dimensions in the order of `axes`, which by default reverses them."""
        return self._whole["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Any:
        """The tensor with its dimensions reversed."""
        return self.transpose()

    def _compare(self, op: Op, other: Any) -> Any:
        if isinstance(other, Tensor) and (self.ndim or other.ndim):
            return (self is other) == (op is Op.EQ)
        return super()._compare(op, other)

    def _is_told_apart_from(self, other: object) -> bool:
        return isinstance(other, Tensor)


def _picks_several(entry: Any) -> bool:
    is_positions = isinstance(entry, Tensor) and entry.ndim > 0
    return is_positions or entry is None or entry is ... or isinstance(entry, slice)


def _has_axes(entry: Any) -> bool:
    return isinstance(entry, Expression) and any(isinstance(x, AxisVar) for x in entry.node.vars)


class _Row(Symbolic):
    """A tensor with its first few indices, as in the middle of `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor = tensor
        self.indices = indices

    def __getitem__(self, more: Any) -> Any:
        more = tuple(more) if isinstance(more, tuple | list) else (more,)
        row = _Row(self.tensor, self.indices + more)
        return row if more and len(row.indices) < self.tensor.ndim else row._expression()

    def _expression(self) -> Expression:
        tensor = self.tensor
        if len(self.indices) != tensor.ndim:
            raise ExpressionError(
                f"'{tensor.name}' has {tensor.ndim} dimensions, "
                f"but is read with {len(self.indices)} indices",
                "give one index for each dimension inside a tecc.compute; "
                "the functions for whole tensors are in tecc.ops",
            )
        return Expression(load(tensor.buffer, *(convert(i).as_index() for i in self.indices)))


class Body(NamedTuple):
    """What a compute stores at each point: its `values`, merged by `reduction` if it has one."""

    values: tuple[Expr, ...]
    reduction: Reduction | None = None

    def exprs(self) -> tuple[Expr, ...]:
        reduction = self.reduction
        if reduction is None:
            return self.values
        return (*self.values, reduction.where, *self.setup_exprs())

    def setup_exprs(self) -> tuple[Expr, ...]:
        """The expressions that are evaluated once for each result, not once for each item."""
        reduction = self.reduction
        return () if reduction is None else reduction.begins + reduction.extents + reduction.init

    def map(self, change: Rule, change_setup: Rule | None = None) -> Body:
        """Change every expression. Those of `setup_exprs` may be changed differently."""
        values, reduction = tuple(map(change, self.values)), self.reduction
        if reduction is None:
            return Body(values)
        setup, combiner = change_setup or change, reduction.combiner
        parts = (*combiner.results, *combiner.identity)
        if any(isinstance(var, AxisVar) for part in parts for var in part.vars):
            results, identity = (
                tuple(map(setup, x)) for x in (combiner.results, combiner.identity)
            )
            combiner = combiner._replace(results=results, identity=identity)
        reduction = reduction._replace(
            combiner=combiner,
            where=change(reduction.where),
            begins=tuple(map(setup, reduction.begins)),
            extents=tuple(map(setup, reduction.extents)),
            init=tuple(map(setup, reduction.init)),
        )
        return Body(values, reduction)


class Operation:
    """A node of the graph of tensors."""

    pullback: Callable[..., Sequence[tuple[Tensor, Tensor]]] | None = None
    """Takes the place of the derived gradient. From an adjoint or None for each output, it gives
    pairs of a tensor and an adjoint to add to it. Adjoints may have more, leading dimensions."""
    flat_in: tuple[Tensor, ...] = ()
    """Tensors that it reads, but by which its derivative is always 0."""

    def __init__(self, name: str, origin: Origin, tag: str = "", attrs: Any = None) -> None:
        self.name: Final = name
        self.origin = origin
        self.tag: Final = tag
        self.attrs: Final = dict(attrs or {})
        self.outputs: tuple[Tensor, ...] = ()
        self.requirements: tuple[Assert, ...] = ()
        """What it needs of the symbolic sizes, beyond that its reads are in bounds."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def declare(self, dtypes: Sequence[DType], shapes: Sequence[Sequence[Expression]]) -> None:
        """Make the tensors that this operation gives."""
        self.outputs = tuple(
            Tensor(self, f"{self.name}.v{i}" if len(dtypes) > 1 else self.name, dtype, shape, i)
            for i, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=True))
        )

    def same_as(self, other: object) -> bool:
        return self is other

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    @property
    def input_tensors(self) -> list[Tensor]:
        return []


class PlaceholderOp(Operation):
    """An input."""


class ComputeOp(Operation):
    """Evaluates `definition` at each point of `axis`."""

    def __init__(
        self,
        name: str,
        origin: Origin,
        axis: Sequence[Axis],
        definition: Body,
        tag: str = "",
        attrs: Any = None,
    ) -> None:
        super().__init__(name, origin, tag, attrs)
        self.axis: Final = tuple(axis)
        self.definition: Final = definition
        self.reduce_axis: Final = definition.reduction.axes if definition.reduction else ()
        self.reads_in_bounds = False
        """Set by an operator whose reads hold by construction, but are not affine."""

    @property
    def body(self) -> list[Expression]:
        """The value of each output; for a reduction, the item that is merged."""
        return [Expression(value) for value in self.definition.values]

    @cached_property
    def input_tensors(self) -> list[Tensor]:
        return tensors_read(loads_in(self.definition.exprs()))


def tensors_read(loads: Iterable[Load]) -> list[Tensor]:
    buffers = dict.fromkeys(load.buffer for load in loads)
    return [buffer.tensor for buffer in buffers if isinstance(buffer, TensorBuffer)]


def operations_of(things: Any, caller: str) -> list[Operation]:
    """Accept an operation, a tensor or a list of them."""
    things = things if isinstance(things, tuple | list) else [things]
    for thing in things:
        if not isinstance(thing, Operation | Tensor):
            raise ExpressionError(
                f"{caller} got a {type(thing).__name__}", "pass a tensor, its .op or a list of them"
            )
    return list(dict.fromkeys(thing.op if isinstance(thing, Tensor) else thing for thing in things))


def producers_first(
    outputs: Iterable[Operation], inputs_of: Callable[[Operation], Iterable[Tensor]] | None = None
) -> list[Operation]:
    """List the operations that `outputs` need, each after those that it reads."""
    order: dict[Operation, None] = {}
    seen: set[Operation] = set()
    pending = [(op, False) for op in reversed(list(outputs))]
    while pending:
        op, inputs_are_listed = pending.pop()
        if inputs_are_listed:
            order[op] = None
        elif op not in seen:
            seen.add(op)
            pending.append((op, True))
            inputs = list(inputs_of(op)) if inputs_of else op.input_tensors
            pending.extend((tensor.op, False) for tensor in reversed(inputs))
    return list(order)
