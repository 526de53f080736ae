"""Matrix products and attention."""

from __future__ import annotations

from typing import Any

from tecc import ops
from tecc.frontends.onnx.converters.table import converts, register
from tecc.frontends.onnx.known import literal
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, converted, each, require_broadcasts
from tecc.lang.whole.contraction import Term, contract
from tecc.lang.whole.operation import require
from tecc.lang.whole.promotion import type_of
from tecc.lang.whole.sizes import shape_of

register({"MatMul": ops.matmul, "Einsum": lambda *xs, equation: ops.einsum(equation, *xs)})


@converts("Gemm")
def _gemm(
    a: Tensor, b: Tensor, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    problem, remedy = f"cannot multiply the shapes {a.shape} and {b.shape}", "pass ones that fit"
    require(a.ndim == b.ndim == 2, problem, remedy)
    agreed([shape_of(a)[not transA], shape_of(b)[bool(transB)]], problem, remedy)
    terms = [Term(a, "ki" if transA else "ik"), Term(b, "jk" if transB else "kj")]
    total, dtype = contract("gemm", terms, "ij", type_of(a)), type_of(a)
    addends = [] if c is None or beta == 0 else [c]
    if alpha == 1 and not addends:
        return converted(total, dtype)
    for addend in addends:
        require_broadcasts(addend, shape_of(total), "the addend")

    def times(x: Any, factor: float) -> Any:
        wide = x.cast(type_of(total))
        return wide if factor == 1 else (wide if dtype.is_float else x.astype("float64")) * factor

    def value(product: Any, *rest: Any) -> Any:
        return sum((times(x, beta) for x in rest), times(product, alpha)).cast(dtype)

    return each("gemm.bias", value, total, *map(literal, addends))
