"""PyTorch's symbolic sizes, as SymPy formulas, as numbers and as tecc's expressions.

Asking a `SymInt` for its value or its truth would tie the compiled graph to that answer, so only
its formula and its example value are ever read.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Final, TypeAlias

import torch

from tecc.frontends.torch.backend.declining import declined
from tecc.lang import reducers

Formula: TypeAlias = Any
"""An `int`, or a SymPy expression."""

_ARITHMETIC: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
}
_EXTREMES: Final = {"Max": (max, reducers.max), "Min": (min, reducers.min)}


def formula_of(size: Any) -> Formula:
    if not isinstance(size, torch.SymInt):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr


def example_of(size: Any) -> int:
    example: int | None = size.node.hint if isinstance(size, torch.SymInt) else size
    if example is None:
        raise declined("a size depends on the data")
    return example


def evaluated(formula: Formula, symbols: Mapping[Any, Any]) -> Any:
    """`symbols` holds either numbers or tecc's variables."""
    if isinstance(formula, int) or formula.is_Integer:
        return int(formula)
    if formula.is_Symbol:
        return symbols[formula]
    kind, parts = type(formula).__name__, [evaluated(part, symbols) for part in formula.args]
    if kind in _ARITHMETIC:
        return reduce(_ARITHMETIC[kind], parts)
    if kind in _EXTREMES:
        return reduce(_EXTREMES[kind][any(type(part) is not int for part in parts)], parts)
    if kind == "Pow" and type(parts[1]) is int and parts[1] > 0:
        return reduce(operator.mul, parts[:1] * parts[1])
    raise declined(f"tecc cannot compute the size {formula}")
