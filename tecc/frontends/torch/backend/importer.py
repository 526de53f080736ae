"""Turns a subgraph of ATen operators into tensor expressions."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

from tecc.frontends.torch.backend.converters import CONVERTERS
from tecc.frontends.torch.backend.converters.table import Result, fitted
from tecc.frontends.torch.backend.sizes import evaluated
from tecc.frontends.torch.backend.subgraph import DTYPES, Form, Step, Subgraph
from tecc.lang.declare import placeholder
from tecc.lang.functions import var
from tecc.lang.tensor import Tensor
from tecc.lang.whole.layout import transpose
from tecc.lang.whole.sizes import sizes
from tecc.model.graph import Graph

Variables = Mapping[Any, Any]
"""tecc's variable for each of PyTorch's symbols."""


def import_subgraph(subgraph: Subgraph) -> Graph:
    """Inputs and outputs have their dimensions in the order in which they lie in memory.

    A symbol may appear only in formulas, so each gets its value from an empty input of its own.
    """
    variables = {symbol: var(symbol.name) for symbol in subgraph.symbols}
    inputs = {x.name: placeholder((x, 0), "bool", x.name) for x in variables.values()}
    seen = []
    for number, form in enumerate(subgraph.inputs):
        (shape, dtype), name = _result(form, variables), f"input{number}"
        inputs[name] = placeholder([shape[d] for d in form.order], dtype.numpy, name)
        seen.append(_in_order(inputs[name], tuple(map(form.order.index, range(len(shape))))))
    results = subgraph.run(variables, seen, partial(_converted, variables))
    pairs = enumerate(zip(results, subgraph.forms_of_outputs(), strict=True))
    return Graph(inputs, {f"output{n}": _in_order(x, form.order) for n, (x, form) in pairs})


def _in_order(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return x if list(order) == sorted(order) else transpose(x, order)


def _result(form: Form, variables: Variables) -> Result:
    return Result(sizes([evaluated(x, variables) for x in form.shape]), DTYPES[form.dtype])


def _converted(variables: Variables, step: Step) -> Any:
    if step.operator is operator.getitem:
        return operator.getitem(*step.args)
    convert, args = CONVERTERS[step.operator], _all_arguments(step)
    if isinstance(step.result, Form):
        result = _result(step.result, variables)
        return fitted(convert(result, *args), result)
    results = [form and _result(form, variables) for form in step.result]
    pairs = zip(convert(results, *args), results, strict=True)
    return [result and fitted(x, result) for x, result in pairs]


def _all_arguments(step: Step) -> list[Any]:
    rest = step.operator._schema.arguments[len(step.args) :]
    return [*step.args, *(step.kwargs.get(x.name, x.default_value) for x in rest)]
