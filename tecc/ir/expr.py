"""Expressions: immutable, typed and interned.

Building a node twice gives the same object, so `is` compares structure and an expression is a DAG.
Variables and buffers are the exception: each is distinct, whatever its name.

The arithmetic operators on nodes are shorthand for `Binary`. They neither promote nor fold; a
Python number takes the type of the other operand.
"""

from __future__ import annotations

import inspect
import itertools
import struct
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any, ClassVar, Final, NamedTuple, NoReturn, Self, dataclass_transform
from weakref import WeakValueDictionary

import numpy as np

from tecc.errors import NOWHERE, ExpressionError, InternalError, Origin
from tecc.ir.dtypes import BOOL, FLOAT64, HANDLE, INDEX, DType
from tecc.ir.operators import COMPARISONS, Op, apply_cast

_interned: Final[WeakValueDictionary[object, Any]] = WeakValueDictionary()
_serials: Final = itertools.count()
_NO_VARS: Final[frozenset[Var]] = frozenset()


class Scope(StrEnum):
    """Who shares a buffer: the whole program, one work-group, or one thread."""

    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"


class Buffer:
    """A named array of scalars. It is dense and row-major unless it has `strides`."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[Expr],
        scope: Scope = Scope.GLOBAL,
        strides: Sequence[Expr] | None = None,
        *,
        scratch_lanes: bool = False,
        summed_lanes: bool = False,
    ) -> None:
        self.name: Final = name
        self.dtype: Final = dtype
        self.shape: Final = tuple(shape)
        self.scope: Final = scope
        self.strides: Final = None if strides is None else tuple(strides)
        self.scratch_lanes: Final = scratch_lanes
        """Elements that a guard skips are never used, so a vector store may write them anyway."""
        self.summed_lanes: Final = summed_lanes
        """Only the sum of each row is used, so a vector store may add to any of its lanes."""

    def __repr__(self) -> str:
        return f"Buffer({self.name!r})"


class Message(NamedTuple):
    """The text of an error that is raised at run time."""

    problem: str
    remedy: str
    origin: Origin


@dataclass_transform(eq_default=False)
class Expr:
    """A value. Subclasses list their fields, which are given by position."""

    __match_args__: ClassVar[tuple[str, ...]] = ()

    dtype: DType
    operands: tuple[Expr, ...]
    vars: frozenset[Var]
    """The variables anywhere in the expression."""
    reads: bool
    """Whether anything in the expression depends on memory, or has an effect."""
    serial: int
    """The order of creation, which gives algebra a stable order of terms."""

    _touches_memory: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.__match_args__ += tuple(inspect.get_annotations(cls))  # type: ignore[misc]

    def __new__(cls, *fields: Any) -> Self:
        key = cls._key(fields)
        node: Self | None = _interned.get(key)
        if node is None:
            node = _interned[key] = object.__new__(cls)._fill(fields)
        return node

    @classmethod
    def _key(cls, fields: tuple[Any, ...]) -> object:
        return cls, *map(_identity, fields)

    def _fill(self, fields: tuple[Any, ...]) -> Self:
        state = self.__dict__
        state.update(zip(self.__match_args__, fields, strict=True))
        state["dtype"], state["operands"] = self._derive()
        variables, reads = _NO_VARS, self._touches_memory
        for operand in self.operands:
            reads = reads or operand.reads
            if not operand.vars <= variables:
                variables = variables | operand.vars if variables else operand.vars
        state.update(vars=variables, reads=reads, serial=next(_serials))
        return self

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        """Return the type and the operands."""
        return self.dtype, ()

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        """Return a node of the same kind on other operands."""
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise InternalError("expressions are immutable")

    def __reduce__(self) -> NoReturn:
        """A copy would not be interned. tecc's own picklers make each node by its constructor."""
        raise ExpressionError(
            "tensors, expressions and schedules cannot be pickled or deep-copied",
            "pickle the built module, or make them again; s.as_python() gives a schedule as code",
            NOWHERE,  # The nearest frame outside tecc may be that of the module `copy`.
        )

    def __add__(self, other: Operand) -> Expr:
        return binary(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> Expr:
        return binary(Op.SUB, self, other)

    def __mul__(self, other: Operand) -> Expr:
        return binary(Op.MUL, self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return binary(Op.DIV, self, other)

    def __floordiv__(self, other: Operand) -> Expr:
        return binary(Op.FLOORDIV, self, other)

    def __mod__(self, other: Operand) -> Expr:
        return binary(Op.FLOORMOD, self, other)

    def __and__(self, other: Operand) -> Expr:
        return binary(Op.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return binary(Op.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return binary(Op.XOR, self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return binary(Op.SHL, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return binary(Op.SHR, self, other)

    def __neg__(self) -> Expr:
        return Call("neg", (self,))


Operand = Expr | int | float


def _identity(field: Any) -> object:
    """A key that held its operands would keep a dead graph alive, and a model's weights with it.

    The node itself holds them, so their ids cannot be reused while it can be found.
    """
    if isinstance(field, (Expr, Buffer)):
        return id(field)
    is_operands = type(field) is tuple and field and isinstance(field[0], Expr)
    return tuple(map(id, field)) if is_operands else field


class Const(Expr):
    """A scalar that its type can hold exactly. Make one with `const`."""

    value: Any
    dtype: DType

    @classmethod
    def _key(cls, fields: tuple[Any, ...]) -> object:
        value, dtype = fields
        # By bits: 0.0 equals -0.0, and NaN does not equal itself.
        return cls, dtype, struct.pack("d", value) if dtype.is_float else value


class Var(Expr):
    """A loop variable, a size, a scalar argument or the target of a `Let`."""

    name: str
    dtype: DType

    def __new__(cls, *fields: Any) -> Self:
        var = object.__new__(cls)._fill(fields)
        var.__dict__["vars"] = frozenset({var})
        return var


class Binary(Expr):
    """`op` applied to two values of one type. Integer data wraps; dividing it by zero gives 0."""

    op: Op
    a: Expr
    b: Expr

    @classmethod
    def _key(cls, fields: tuple[Any, ...]) -> object:
        op, a, b = fields  # Most nodes are of this class, so it has a short cut.
        return op, id(a), id(b)

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        dtype = self.a.dtype
        if dtype is not self.b.dtype:
            raise InternalError(f"'{self.op}' on {dtype} and {self.b.dtype}")
        return BOOL.with_lanes(dtype.lanes) if self.op in COMPARISONS else dtype, (self.a, self.b)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Binary(self.op, operands[0], operands[1])


class Call(Expr):
    """A function from `tecc.ir.operators`, on arguments of the result's type."""

    function: str
    args: tuple[Expr, ...]

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.args[0].dtype, self.args

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Call(self.function, tuple(operands))


class ExternCall(Expr):
    """A C function on scalars, called once for each lane where `mask` holds. The rest give 0."""

    symbol: str
    args: tuple[Expr, ...]
    mask: Expr
    dtype: DType

    _touches_memory = True

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.dtype, (*self.args, self.mask)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        dtype = self.dtype.with_lanes(max(operand.dtype.lanes for operand in operands))
        return ExternCall(self.symbol, tuple(operands[:-1]), operands[-1], dtype)


class Cast(Expr):
    """`value` converted to `dtype`, as `apply_cast` defines."""

    value: Expr
    dtype: DType

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.dtype, (self.value,)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Cast(operands[0], self.dtype.with_lanes(operands[0].dtype.lanes))


class Reinterpret(Expr):
    """The bits of `value`, read as another type. A vector may change its number of lanes."""

    value: Expr
    dtype: DType

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.dtype, (self.value,)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Reinterpret(operands[0], self.dtype.filling(operands[0].dtype))


class Select(Expr):
    """`then` where `condition` holds, else `otherwise`.

    In a tensor expression only the chosen side counts as read. In a loop nest both sides may be
    evaluated: by then, each load that could stray has a mask of its own.
    """

    condition: Expr
    then: Expr
    otherwise: Expr

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        if self.then.dtype is not self.otherwise.dtype:
            raise InternalError(f"select between {self.then.dtype} and {self.otherwise.dtype}")
        return self.then.dtype, (self.condition, self.then, self.otherwise)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Select(operands[0], operands[1], operands[2])


class Load(Expr):
    """An element of `buffer`. Where `mask` is false, memory is not touched and the value is 0.

    There is one index per dimension until buffers are flattened, and a single one afterwards.
    Statements that users write may have a single, flat one from the start.
    """

    buffer: Buffer
    indices: tuple[Expr, ...]
    mask: Expr

    _touches_memory = True

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        lanes = self.indices[0].dtype.lanes if self.indices else 1
        return self.buffer.dtype.with_lanes(lanes), (*self.indices, self.mask)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return type(self)(self.buffer, tuple(operands[:-1]), operands[-1])

    def moved(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        return type(self)(buffer, indices, self.mask)


class Address(Load):
    """The address of an element, for a C function to read from. It touches no memory itself."""

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return HANDLE, (*self.indices, self.mask)


class WritableAddress(Address):
    """An address that a C function may write to."""


class Fault(Expr):
    """In a tensor expression: evaluating this makes the call fail with `message`."""

    message: Message
    dtype: DType

    _touches_memory = True


class Ramp(Expr):
    """The vector `base, base + stride, base + 2 * stride, ...`."""

    base: Expr
    stride: Expr
    lanes: int

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.base.dtype.with_lanes(self.lanes), (self.base, self.stride)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Ramp(operands[0], operands[1], self.lanes)


class Broadcast(Expr):
    """The vector with `value` in every lane."""

    value: Expr
    lanes: int

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.value.dtype.with_lanes(self.lanes), (self.value,)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Broadcast(operands[0], self.lanes)


class Shuffle(Expr):
    """The vector of the lanes at `picks`, where those of `b` are counted after those of `a`."""

    a: Expr
    b: Expr
    picks: tuple[int, ...]

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.a.dtype.with_lanes(len(self.picks)), (self.a, self.b)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Shuffle(operands[0], operands[1], self.picks)


class Dot(Expr):
    """`total` plus, in each lane, the products of a run of lanes of the longer `a` and `b`.

    It is one instruction of the target, and is made only where that cannot saturate.
    """

    total: Expr
    a: Expr
    b: Expr

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return self.total.dtype, (self.total, self.a, self.b)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Dot(operands[0], operands[1], operands[2])


class AnyLane(Expr):
    """Whether some lane of a bool vector is true."""

    mask: Expr

    def _derive(self) -> tuple[DType, tuple[Expr, ...]]:
        return BOOL, (self.mask,)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return AnyLane(operands[0])


class Field(StrEnum):
    """What a host program can ask about an argument. All but `VALUE` come from a DLTensor."""

    VALUE = "value"
    DEVICE = "device"
    DTYPE = "dtype"
    RANK = "rank"
    SHAPE = "shape"
    STRIDE = "stride"
    ADDRESS = "address"


class Argument(Expr):
    """In a host program: a fact about the argument at `position`."""

    position: int
    field: Field
    dimension: int
    dtype: DType

    _touches_memory = True


def const(value: Any, dtype: DType = INDEX) -> Expr:
    """Return `value`, wrapped or rounded to `dtype`, in every lane."""
    if dtype is INDEX and type(value) is int:
        return _index_const(value)
    scalar = dtype.scalar
    if dtype.is_bool:
        value = bool(value)
    elif dtype.is_integer:
        value = dtype.wrap(int(value))
    else:
        value = float(apply_cast(np.float64(value), FLOAT64, scalar))
    return broadcast(Const(value, scalar), dtype.lanes)


@lru_cache(maxsize=4096)
def _index_const(value: int) -> Expr:
    return Const(INDEX.wrap(value), INDEX)


def broadcast(value: Expr, lanes: int) -> Expr:
    return value if value.dtype.lanes == lanes else Broadcast(value, lanes)


def like(value: Operand, model: Expr) -> Expr:
    """Give a Python number the type of `model`."""
    return value if isinstance(value, Expr) else const(value, model.dtype)


def binary(op: Op, a: Expr, b: Operand) -> Expr:
    return Binary(op, a, like(b, a))


TRUE: Final = const(True, BOOL)
FALSE: Final = const(False, BOOL)
ZERO: Final = const(0)
ONE: Final = const(1)
