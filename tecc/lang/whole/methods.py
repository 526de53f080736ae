"""Gives `Tensor` its whole-tensor operators, which its own module cannot: they need `compute`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from tecc.ir.operators import Op
from tecc.lang.tensor import Tensor
from tecc.lang.whole import arithmetic, contraction, layout, slicing

_INFIX: Final[dict[str, Callable[..., Tensor]]] = {
    Op.ADD: arithmetic.add,
    Op.SUB: arithmetic.subtract,
    Op.MUL: arithmetic.multiply,
    Op.DIV: arithmetic.divide,
    Op.FLOORDIV: arithmetic.floor_divide,
    Op.FLOORMOD: arithmetic.remainder,
    Op.AND: arithmetic.bitwise_and,
    Op.OR: arithmetic.bitwise_or,
    Op.XOR: arithmetic.bitwise_xor,
    Op.SHL: arithmetic.left_shift,
    Op.SHR: arithmetic.right_shift,
    Op.LT: arithmetic.less,
    Op.LE: arithmetic.less_equal,
}

Tensor._whole.update(
    _INFIX,
    power=arithmetic.power,
    negative=arithmetic.negative,
    absolute=arithmetic.absolute,
    invert=arithmetic.invert,
    astype=arithmetic.astype,
    matmul=contraction.matmul,
    reshape=layout.reshape,
    transpose=layout.transpose,
    subscript=slicing.subscript,
)
