"""A piece of an FX graph as plain data, free of names. Its `repr` says all that it computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import sympy
import torch
from torch.fx.node import map_aggregate

from tecc.frontends.torch.backend.declining import declined
from tecc.frontends.torch.backend.sizes import Formula, evaluated, example_of, formula_of
from tecc.ir.dtypes import DATA_TYPES, DType

DTYPES: Final[dict[Any, DType]] = {getattr(torch, str(dtype)): dtype for dtype in DATA_TYPES}
_PLAIN: Final = (int, float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


class Form(NamedTuple):
    """What PyTorch expects a tensor to be."""

    dtype: Any
    shape: tuple[Formula, ...]
    order: tuple[int, ...]
    """Its dimensions, from the longest stride to the shortest."""
    strides: tuple[Formula, ...] | None
    """None if it has gaps, repeats or an offset."""


@dataclass(frozen=True)
class Earlier:
    """An argument that is an input, or the result of a step. They are numbered in that order."""

    number: int


class Step(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    """A `Form`, or a list of them with None for each that is not wanted."""


class Subgraph(NamedTuple):
    symbols: tuple[Any, ...]
    inputs: tuple[Form, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def forms_of_outputs(self) -> list[Form]:
        return [self.steps[number - len(self.inputs)].result for number in self.outputs]

    def run(
        self, sizes: Mapping[Any, Any], inputs: Sequence[Any], apply: Callable[[Step], Any]
    ) -> list[Any]:
        """`apply` gets each step with values for its arguments, which may be of any kind."""
        values = list(inputs)

        def value(x: Any) -> Any:
            if isinstance(x, Earlier):
                return values[x.number]
            return evaluated(x, sizes) if isinstance(x, sympy.Expr) else x

        for step in self.steps:
            args, kwargs = map_aggregate((step.args, step.kwargs), value)
            values.append(apply(step._replace(args=args, kwargs=kwargs)))
        return [values[number] for number in self.outputs]


def is_size(node: Any) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | int)


def inputs_of(nodes: Sequence[Any]) -> list[Any]:
    inside = set(nodes)
    used = (x for node in nodes for x in node.all_input_nodes)
    return list(dict.fromkeys(x for x in used if not (x in inside or is_size(x))))


def subgraph_of(nodes: Sequence[Any], outputs: Sequence[Any]) -> Subgraph:
    """Raise `UnsupportedError` for a value of a kind that tecc does not have."""
    inputs = inputs_of(nodes)
    numbers = {node: number for number, node in enumerate([*inputs, *nodes])}
    symbols: dict[Any, None] = {}

    def formula(size: Any) -> Formula:
        result = formula_of(size)
        symbols.update(dict.fromkeys(sorted(getattr(result, "free_symbols", ()), key=str)))
        return result

    def argument(x: Any) -> Any:
        if isinstance(x, torch.fx.Node):
            return formula(x.meta["val"]) if is_size(x) else Earlier(numbers[x])
        if not (x is None or isinstance(x, _PLAIN)):
            raise declined(f"it takes a {type(x).__name__}")
        return x

    def form(node: Any) -> Any:
        value = node.meta.get("val")
        if isinstance(value, tuple | list) and node not in inputs:
            return [None if x is None else _form_of(x, formula) for x in value]
        return _form_of(value, formula)

    forms = tuple(map(form, inputs))
    steps = [
        Step(x.target, map_aggregate(x.args, argument), map_aggregate(x.kwargs, argument), form(x))
        for x in nodes
    ]
    return Subgraph(tuple(symbols), forms, tuple(steps), tuple(numbers[x] for x in outputs))


def _form_of(tensor: Any, formula: Callable[[Any], Formula]) -> Form:
    if not isinstance(tensor, torch.Tensor):
        raise declined("a value is not a tensor or a size")
    if tensor.device.type != "cpu":
        raise declined(f"a tensor is on the device {tensor.device}")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        raise declined("a tensor is not a plain array")
    if tensor.dtype not in DTYPES:
        raise declined(f"tecc has no type {tensor.dtype}")
    sizes, strides = ([example_of(x) for x in each] for each in (tensor.shape, tensor.stride()))
    moving = [d for d, size in enumerate(sizes) if size != 1]
    by_stride = iter(sorted(moving, key=lambda d: -strides[d]))
    order = tuple(next(by_stride) if d in moving else d for d in range(len(sizes)))
    is_dense, span = formula_of(tensor.storage_offset()) == 0, 1
    for d in reversed(order):
        is_dense &= sizes[d] == 1 or strides[d] == span or 0 in sizes
        span *= sizes[d]
    known = tuple(map(formula, tensor.stride())) if is_dense else None
    return Form(tensor.dtype, tuple(map(formula, tensor.shape)), order, known)
