"""Estimates how often each statement runs, by following a few iterations of the loops around it.

That is exact for a rectangular nest, and close for tails, guards and triangles.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from tecc.ir.build import apply_node, as_array
from tecc.ir.expr import Const, Expr, Var
from tecc.ir.operators import Array
from tecc.ir.walk import postorder

_SAMPLES: Final = 240


@dataclass(frozen=True)
class Samples:
    """Some iterations, and how many each stands for."""

    values: Mapping[Expr, Array]
    weights: Array = field(default_factory=lambda: np.ones(_SAMPLES))
    is_known: bool = True
    """False inside a loop whose length depends on data."""

    @property
    def count(self) -> float:
        return float(self.weights.mean())

    def value(self, expr: Expr) -> Array | None:
        """None stands for what depends on data."""
        if expr.reads or not all(var in self.values for var in expr.vars):
            return None
        done: dict[Expr, Array] = {}
        for node in postorder([expr]):
            if node.dtype.lanes > 1:
                return None
            if isinstance(node, Const | Var):
                done[node] = as_array(node) if isinstance(node, Const) else self.values[node]
            else:
                done[node] = apply_node(node, [done[x] for x in node.operands])
        return done[expr]

    def number(self, expr: Expr) -> int:
        """For a size, which is the same in every iteration."""
        value = self.value(expr)
        return 0 if value is None else int(np.max(value))

    def having(self, var: Var, value: Array | None) -> Samples:
        return self if value is None else replace(self, values={**self.values, var: value})

    def in_loop(self, var: Var, start: Expr, stop: Expr) -> Samples:
        first, last = self.value(start), self.value(stop)
        if first is None or last is None:
            return replace(self, is_known=False)
        extent = np.maximum(last - first, 0)
        # Spread evenly, and in an order of their own for each depth.
        shares = (np.random.default_rng(len(self.values)).permutation(_SAMPLES) + 0.5) / _SAMPLES
        inside = self.having(var, np.asarray(first + shares * extent // 1, var.dtype.numpy))
        return replace(inside, weights=self.weights * extent)

    def branches(self, condition: Expr) -> tuple[Samples, Samples]:
        """A condition on data is taken to hold."""
        holds = np.True_ if (value := self.value(condition)) is None else value
        return replace(self, weights=self.weights * holds), replace(
            self, weights=self.weights * ~holds
        )
