"""The scalar expressions that users write: operators, promotion and truth values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np

from tecc.errors import ExpressionError
from tecc.ir import build
from tecc.ir.dtypes import (
    BOOL,
    FLOAT32,
    INDEX,
    INT32,
    INT64,
    UINT64,
    DType,
    from_numpy,
    parse_dtype,
)
from tecc.ir.expr import ZERO, Binary, Const, Expr, const
from tecc.ir.operators import COMPARISONS, Op
from tecc.ir.printer import show

Value: TypeAlias = "Symbolic | bool | int | float | np.generic"


_METHOD_OF_UFUNC: Final = {
    **{"add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv"},
    **{"floor_divide": "rfloordiv", "remainder": "rmod", "power": "rpow", "matmul": "rmatmul"},
    **{"bitwise_and": "rand", "bitwise_or": "ror", "bitwise_xor": "rxor"},
    **{"left_shift": "rlshift", "right_shift": "rrshift", "equal": "eq", "not_equal": "ne"},
    **{"less": "gt", "less_equal": "ge", "greater": "lt", "greater_equal": "le"},
}
"""What Python would call on the right operand of each operator."""


class NoTruthValue(ExpressionError, ValueError):
    """Classic programs catch it as a `ValueError`."""


class Symbolic:
    """Anything that stands for a scalar inside a compute body."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy comes here for `np.float32(2) * x`, and for its own functions on `x`."""
        name, left = f"__{_METHOD_OF_UFUNC.get(ufunc.__name__)}__", inputs[0]
        if method == "__call__" and not options:
            if isinstance(left, np.ndarray | np.generic) and hasattr(self, name):
                result = getattr(self, name)(left if left.ndim else np.asarray(left)[()])
                return name == "__ne__" if result is NotImplemented else result
            if all(not isinstance(x, Symbolic) or _is_constant(x) for x in inputs):
                return ufunc(*(x.value if isinstance(x, Expression) else x for x in inputs))
        raise ExpressionError(
            f"np.{ufunc.__name__} needs numbers, and these are not known until the kernel runs",
            "use tecc's functions on scalars, such as tecc.exp, and tecc.ops on whole tensors",
        )

    def same_as(self, other: object) -> bool:
        return self is other

    def _expression(self) -> Expression:
        raise ExpressionError(f"{self!r} is not a scalar", "use a scalar expression")

    def _whole_operator(self, op: str) -> Callable[..., Any] | None:
        """Return what an operator does, if this stands for a whole tensor here."""
        return None

    def astype(self, dtype: object) -> Expression:
        """Convert to `dtype`. Floats saturate to integers, and NaN gives 0."""
        return self._expression().cast(parse_dtype(dtype))

    def equal(self, other: Value) -> Expression:
        return operate(Op.EQ, self, other)

    def __add__(self, other: Value) -> Any:
        return _infix(Op.ADD, self, other)

    def __radd__(self, other: Value) -> Any:
        return _infix(Op.ADD, other, self)

    def __sub__(self, other: Value) -> Any:
        return _infix(Op.SUB, self, other)

    def __rsub__(self, other: Value) -> Any:
        return _infix(Op.SUB, other, self)

    def __mul__(self, other: Value) -> Any:
        return _infix(Op.MUL, self, other)

    def __rmul__(self, other: Value) -> Any:
        return _infix(Op.MUL, other, self)

    def __truediv__(self, other: Value) -> Any:
        return _infix(Op.DIV, self, other)

    def __rtruediv__(self, other: Value) -> Any:
        return _infix(Op.DIV, other, self)

    def __floordiv__(self, other: Value) -> Any:
        return _infix(Op.FLOORDIV, self, other)

    def __rfloordiv__(self, other: Value) -> Any:
        return _infix(Op.FLOORDIV, other, self)

    def __mod__(self, other: Value) -> Any:
        return _infix(Op.FLOORMOD, self, other)

    def __rmod__(self, other: Value) -> Any:
        return _infix(Op.FLOORMOD, other, self)

    def __and__(self, other: Value) -> Any:
        return _infix(Op.AND, self, other)

    def __rand__(self, other: Value) -> Any:
        return _infix(Op.AND, other, self)

    def __or__(self, other: Value) -> Any:
        return _infix(Op.OR, self, other)

    def __ror__(self, other: Value) -> Any:
        return _infix(Op.OR, other, self)

    def __xor__(self, other: Value) -> Any:
        return _infix(Op.XOR, self, other)

    def __rxor__(self, other: Value) -> Any:
        return _infix(Op.XOR, other, self)

    def __lshift__(self, other: Value) -> Any:
        return _infix(Op.SHL, self, other)

    def __rlshift__(self, other: Value) -> Any:
        return _infix(Op.SHL, other, self)

    def __rshift__(self, other: Value) -> Any:
        return _infix(Op.SHR, self, other)

    def __rrshift__(self, other: Value) -> Any:
        return _infix(Op.SHR, other, self)

    def __lt__(self, other: Value) -> Any:
        return _infix(Op.LT, self, other)

    def __le__(self, other: Value) -> Any:
        return _infix(Op.LE, self, other)

    def __gt__(self, other: Value) -> Any:
        return _infix(Op.LT, other, self)

    def __ge__(self, other: Value) -> Any:
        return _infix(Op.LE, other, self)

    def __eq__(self, other: Any) -> Any:
        return self._compare(Op.EQ, other)

    def __ne__(self, other: Any) -> Any:
        return self._compare(Op.NE, other)

    __hash__ = object.__hash__

    def _compare(self, op: Op, other: Any) -> Any:
        if not isinstance(other, Symbolic | int | float | np.generic):
            return NotImplemented
        comparison = operate(op, self, other)
        if self._is_told_apart_from(other):
            comparison.truth = (self is other) == (op is Op.EQ)
        elif _is_one_size(self, other):
            comparison.truth = op is Op.EQ
        return comparison

    def _is_told_apart_from(self, other: object) -> bool:
        """Whether the truth value of `self == other` is identity, as lists and dicts need."""
        return self is other

    def __pos__(self) -> Expression:
        return self._expression()

    def __neg__(self) -> Expression:
        x = self._expression()
        if not x.node.dtype.is_float:
            return operate(Op.SUB, x.alike(0), x)
        negated = build.fold(-x.node)
        return Expression(negated, literal=None if x.literal is None else -x.literal)

    def __abs__(self) -> Expression:
        x = self._expression()
        if x.node.dtype.is_float:
            return Expression(build.fold(build.call("abs", x.node)))
        return operate(Op.MAX, x, -x) if x.node.dtype.is_signed else x

    def __invert__(self) -> Expression:
        x = self._expression()
        if x.node.dtype.is_float:
            raise ExpressionError(f"'~' is not defined on {x.dtype}", _REINTERPRET)
        return Expression(build.negate(x.node)) if x.node.dtype.is_bool else x.alike(-1) - x

    def __pow__(self, other: Value) -> Any:
        return _power(self, other)

    def __rpow__(self, other: Value) -> Any:
        return _power(other, self)

    def __bool__(self) -> bool:
        x = self._expression()
        if x.truth is not None:
            return x.truth
        if isinstance(x.node, Const):
            return bool(x.value)
        raise NoTruthValue(
            f"'{x}' has no truth value until the kernel runs",
            "write tecc.all(a, b) for 'a and b', tecc.any(a, b) for 'a or b', ~a for 'not a', "
            "tecc.all(0 < i, i < n) for '0 < i < n', tecc.if_then_else(c, x, y) for 'if', "
            "and tecc.max or tecc.min for the built-in ones",
        )


def _is_one_size(a: object, b: object) -> bool:
    """Nodes are interned, so two wrappers may hold one and the same size."""
    if not (isinstance(a, Expression) and isinstance(b, Expression)):
        return False
    return a.is_pure and b.is_pure and a.exact is b.exact


def _is_constant(x: Symbolic) -> bool:
    return isinstance(x, Expression) and isinstance(x.node, Const)


def _on_tensors(op: str, *operands: Value) -> Any:
    """Apply an operator to whole tensors. Return None if the operands are all scalars."""
    for operand in operands:
        if isinstance(operand, Symbolic) and (whole := operand._whole_operator(op)):
            return whole(*operands)
    return None


def _infix(op: Op, left: Value, right: Value) -> Any:
    result = _on_tensors(op, left, right)
    return operate(op, left, right) if result is None else result


def _power(base: Any, exponent: Any) -> Any:
    if (result := _on_tensors("power", base, exponent)) is not None:
        return result
    if all(isinstance(convert(x).node, Const) for x in (base, exponent)):
        # Fixed sizes are expressions too, and `x.shape[-1] ** -0.5` is common.
        a, b = (x._expression().value if isinstance(x, Symbolic) else x for x in (base, exponent))
        return a**b
    raise ExpressionError("there is no '**' on expressions", "write x * x or tecc.power(x, y)")


class Expression(Symbolic):
    """A scalar expression.

    Axes and sizes are int32 as data, but exact in subscripts, shapes, conditions and casts. So an
    integer expression is built twice: as `node`, which wraps, and as `exact`, which is an index.
    """

    def __init__(
        self,
        node: Expr,
        exact: Expr | None = None,
        *,
        is_pure: bool = False,
        literal: float | None = None,
    ) -> None:
        self.node: Final = node
        self.exact: Final = exact
        self.is_pure: Final = is_pure
        """Whether it is made of axes, sizes and integer constants alone."""
        self.literal: Final = literal
        """The Python float that it came from, whose digits a float64 operand keeps."""
        self.truth: bool | None = None

    def _expression(self) -> Expression:
        return self

    def __repr__(self) -> str:
        return show(self.exact if self.exact and self.is_pure else self.node)

    def __hash__(self) -> int:
        return hash(self.value) if isinstance(self.node, Const) else id(self)

    @property
    def dtype(self) -> str:
        return str(self.node.dtype)

    @property
    def value(self) -> Any:
        """The Python number that a constant holds."""
        if not isinstance(self.node, Const):
            raise AttributeError(f"'{self}' is not a constant, so it has no value")
        return self.exact.value if isinstance(self.exact, Const) else self.node.value

    def _number(self) -> Any:
        if not isinstance(self.node, Const):
            raise ExpressionError(
                f"Python needs a number here, but '{self}' is not known until the kernel runs",
                "use tecc's own functions, .astype to convert, and tecc.reduce_axis to loop",
            )
        return self.value

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __index__(self) -> int:
        return int(self._number().__index__())

    def alike(self, value: int) -> Expression:
        """Return a constant of the same type."""
        return constant(value, self.node.dtype)

    def as_index(self) -> Expr:
        """Return the value as a subscript or a size."""
        if not self.node.dtype.is_integer:
            raise ExpressionError(
                f"'{self}' is {self.dtype}, but a subscript or a size must be an integer",
                'convert it with .astype("int32")',
            )
        return self.exact or build.cast(self.node, INDEX)

    def cast(self, dtype: DType) -> Expression:
        if self.literal is not None and dtype.is_float:
            return Expression(const(self.literal, dtype))
        if self.exact is None or not self.is_pure:
            return Expression(build.cast(self.node, dtype))
        node = build.cast(self.exact if self.node.dtype is INT32 else self.node, dtype)
        return Expression(node, self.exact, is_pure=True) if dtype is INT64 else Expression(node)

    def promoted(self, dtype: DType) -> Expr:
        return self.node if self.node.dtype is dtype else self.cast(dtype).node


def from_index(index: Expr, dtype: DType = INT32) -> Expression:
    """Wrap a size or an axis."""
    if isinstance(index, Const):
        return convert(index.value)
    return Expression(build.cast(index, dtype), index, is_pure=True)


def constant(value: Any, dtype: DType) -> Expression:
    node = const(value, dtype)
    if dtype in (INT32, INT64):
        return Expression(node, const(dtype.wrap(int(value)), INDEX), is_pure=True)
    return Expression(node)


def convert(value: Any) -> Expression:
    """Turn a number into an expression, and leave an expression as it is."""
    if isinstance(value, Symbolic):
        return value._expression()
    if isinstance(value, np.generic) and (own := from_numpy(value.dtype)):
        return constant(value.item(), own)
    if isinstance(value, bool):
        return constant(value, BOOL)
    if isinstance(value, float):
        return Expression(const(value, FLOAT32), literal=value)
    if isinstance(value, int):
        for dtype in (INT32, INT64, UINT64):
            if dtype.wrap(value) == value:
                return constant(value, dtype)
        raise ExpressionError("this integer does not fit in 64 bits", "write it as a float")
    raise ExpressionError(
        f"a {type(value).__name__} cannot be used as a scalar expression",
        "use a number, an axis or a tensor element such as A[i]",
    )


def common_type(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_bool or b.is_bool:
        return b if a.is_bool else a
    if a.bits != b.bits:
        return a if a.bits > b.bits else b
    if a is b:
        return a
    return FLOAT32 if a.is_float else a.unsigned


_REINTERPRET: Final = "use an integer type; tecc.reinterpret gives the bits of a float"
_BITWISE: Final = frozenset({Op.AND, Op.OR, Op.XOR})
_ON_FLOATS: Final = COMPARISONS | {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX}


def operate(op: Op, left: Value, right: Value) -> Expression:
    """Promote two operands to one type and apply `op`."""
    a, b = convert(left), convert(right)
    if op in (Op.MIN, Op.MAX) and isinstance(a.node, Const):
        a, b = b, a  # With the constant second, it takes one instruction.
    dtype = common_type(a.node.dtype, b.node.dtype)
    _check_operands(op, dtype)
    if dtype.is_bool and op not in _BITWISE:
        if op in (Op.MIN, Op.MAX):
            return operate(Op.AND if op is Op.MIN else Op.OR, a, b)
        dtype = INT32
    is_wide_data = any(x.exact is None and x.node.dtype.bits == 64 for x in (a, b))
    if op in COMPARISONS and _is_positional(a, b, dtype) and not is_wide_data:
        x, y = (side.cast(INT64).as_index() for side in (a, b))
        return Expression(build.fold(Binary(op, x, y)))
    node = build.fold(Binary(op, a.promoted(dtype), b.promoted(dtype)))
    if op in COMPARISONS or not _is_positional(a, b, dtype):
        return Expression(node)
    exact = build.fold(Binary(op, a.as_index(), b.as_index()))
    return Expression(node, exact, is_pure=a.is_pure and b.is_pure)


def choose(condition: Expr, a: Expression, b: Expression) -> Expression:
    dtype = common_type(a.node.dtype, b.node.dtype)
    node = build.select(condition, a.promoted(dtype), b.promoted(dtype))
    if not _is_positional(a, b, dtype):
        return Expression(node)
    exact = build.select(condition, a.as_index(), b.as_index())
    return Expression(node, exact, is_pure=a.is_pure and b.is_pure)


def _is_positional(a: Expression, b: Expression, dtype: DType) -> bool:
    """Whether an operation is on axes or sizes, and so has an exact value too."""
    if dtype is UINT64 or not (a.node.dtype.is_integer and b.node.dtype.is_integer):
        return False
    return (a.is_pure and b.is_pure) or bool((a.exact or ZERO).vars or (b.exact or ZERO).vars)


def _check_operands(op: Op, dtype: DType) -> None:
    if op is Op.DIV and not dtype.is_float:
        raise ExpressionError(
            "'/' on two integers is ambiguous",
            'write a // b to round down, or a.astype("float32") / b for the quotient',
        )
    if dtype.is_float and op not in _ON_FLOATS:
        divides = op not in _BITWISE | {Op.SHL, Op.SHR}
        remedy = "write tecc.floor(a / b) or tecc.fmod(a, b)" if divides else _REINTERPRET
        raise ExpressionError(f"'{op}' is not defined on {dtype}", remedy)


def as_condition(value: Value) -> Expr:
    x = convert(value)
    if x.node.dtype is not BOOL:
        raise ExpressionError(f"the condition '{x}' is {x.dtype}, not bool", "compare it: x != 0")
    return x.node
