"""The table of converters.

A converter takes a node's inputs by position, with None for one that is left out, and its
attributes by name, with ONNX's defaults. An input that older opsets have as an attribute is thus
one parameter. It may also ask for `opset`, and for `outputs`, their number. It returns a tensor or
a sequence of them, or `NotImplemented` to leave the node to ONNX's own definition of the operator.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Final, TypeVar

from tecc.lang.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: Final[dict[str, Callable[..., Any]]] = {}


def converts(operator: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters

        @wraps(function)
        def convert(inputs: Sequence[Any], attributes: Mapping[str, Any], **context: int) -> Any:
            # To ignore an attribute would risk a wrong answer.
            if not attributes.keys() <= parameters.keys():
                return NotImplemented
            asked = {name: value for name, value in context.items() if name in parameters}
            result = function(*inputs, **attributes, **asked)
            return [result] if isinstance(result, Tensor) else result

        CONVERTERS[operator] = convert
        return function

    return register


def register(table: Mapping[str, Callable[..., Any]]) -> None:
    for operator, function in table.items():
        converts(operator)(function)
