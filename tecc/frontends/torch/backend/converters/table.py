"""The table of converters, and what they share.

A converter takes the `Result` that PyTorch expects, or a list of them, and then each argument in
the operator's schema. PyTorch has checked the arguments and worked out the shapes and the types.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Final, NamedTuple

import torch

from tecc.frontends.torch.backend.declining import declined
from tecc.ir.dtypes import DType
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted, element
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import working_type
from tecc.lang.whole.sizes import Shape, same, shape_of

Converter = Callable[..., Any]
CONVERTERS: Final[dict[Any, Converter]] = {}


class Result(NamedTuple):
    shape: Shape
    dtype: DType


def converts(names: str) -> Callable[[Converter], Converter]:
    """Register a converter for overloads, such as "add.Tensor relu prims::fma"."""

    def register(converter: Converter) -> Converter:
        for name in names.split():
            path = name.replace("::", ".") if "::" in name else f"aten.{name}"
            CONVERTERS[attrgetter(path if "." in name else f"{path}.default")(torch.ops)] = (
                converter
            )
        return converter

    return register


def decline_if(condition: object, reason: str) -> None:
    if condition:
        raise declined(reason)


def working(x: Any, dtype: DType) -> Any:
    """Convert a tensor to `dtype`, and on to the type in which that is computed."""
    return converted(converted(x, dtype), working_type(dtype)) if isinstance(x, Tensor) else x


def fitted(x: Tensor, result: Result) -> Tensor:
    """Round and broadcast to the result, and spell its sizes as PyTorch does."""
    if x.ndim != len(result.shape) or not all(map(same, shape_of(x), result.shape)):
        source = x
        x = stage(result.shape, lambda *i: element(source, i), x.name)
    return converted(x, result.dtype)
