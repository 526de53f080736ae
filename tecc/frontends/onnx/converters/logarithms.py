"""`Log(ReduceSum(Exp(x)))` becomes `logsumexp(x)`, which keeps the digits of a result near 0.

Exporters and ONNX's own definitions spell the logarithm of a softmax this way.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from tecc import ops
from tecc.frontends.onnx.converters.table import converts
from tecc.lang.tensor import Tensor

_exponents: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()
_sums: WeakKeyDictionary[Tensor, tuple[Tensor, Any, bool]] = WeakKeyDictionary()


@converts("Exp")
def _exp(x: Tensor) -> Tensor:
    result = ops.exp(x)
    _exponents[result] = x
    return result


def total(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    result = ops.sum(x, axes, x.dtype, keepdims=keepdims)
    if x in _exponents:
        _sums[result] = _exponents[x], axes, keepdims
    return result


@converts("Log")
def _log(x: Tensor) -> Tensor:
    return ops.logsumexp(*_sums[x]) if x in _sums else ops.log(x)
