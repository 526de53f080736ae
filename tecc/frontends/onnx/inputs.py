"""Declares a model's inputs, with the sizes that the file and the user give them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tecc.errors import ArgumentError
from tecc.frontends.onnx.files import element_type
from tecc.frontends.onnx.refusals import Unsupported
from tecc.ir.operators import Array
from tecc.lang.declare import placeholder
from tecc.lang.functions import Variable, var
from tecc.lang.tensor import Tensor

Dimension = int | str | None
"""A size, the name of an open one, or None for an open one that has no name."""


class Inputs:
    """A name stands for one size throughout, so fixing it in one input fixes it in all."""

    def __init__(
        self, infos: Sequence[Any], shapes: Mapping[str, Any], values: Mapping[str, Any]
    ) -> None:
        self.infos = {info.name: info for info in infos}
        self.chosen: dict[str, tuple[int | str, str]] = {}
        """What the user makes of each name in the file, and in which input."""
        self.variables: dict[str, Variable] = {}
        self.shapes = {name: _checked(name, x) for name, x in self._entries(shapes, "shapes")}
        self.values = {name: self._array(name, x) for name, x in self._entries(values, "values")}
        for name, shape in [*self.shapes.items(), *((k, x.shape) for k, x in self.values.items())]:
            self._match(name, shape)

    def declare(self, name: str) -> Tensor:
        kind = self.infos[name].type.WhichOneof("value")
        if kind != "tensor_type":
            raise Unsupported(f"a value of the kind {kind}")
        dtype = element_type(self.infos[name].type.tensor_type.elem_type)
        declared, given = _declared(self.infos[name]), self.shapes.get(name)
        if declared is None and given is None:
            problem = f"the model does not say how many dimensions the input '{name}' has"
            raise ArgumentError(problem, "give its shape in shapes=")
        rank = len(declared or given or ())
        pairs = zip(declared or [None] * rank, given or [None] * rank, strict=True)
        shape = [self._size(*pair, f"{name}_{d}") for d, pair in enumerate(pairs)]
        return placeholder(shape, str(dtype), name)

    def _size(self, declared: Dimension, given: Dimension, default_name: str) -> Any:
        if isinstance(declared, str) and declared in self.chosen:
            size: Dimension = self.chosen[declared][0]
        else:
            size = given if declared is None else declared
        if not isinstance(size, str):
            return var(default_name) if size is None else size
        return self.variables.setdefault(size, var(size))

    def _entries(self, given: Any, what: str) -> list[tuple[str, Any]]:
        if not isinstance(given, Mapping):
            raise ArgumentError(f"{what} is not a dict", "pass one with the inputs' names as keys")
        for name in given:
            if name not in self.infos:
                remedy = f"its inputs are {', '.join(map(repr, self.infos)) or 'none'}"
                raise ArgumentError(
                    f"{what} names {name!r}, which is no input of the model", remedy
                )
        return list(given.items())

    def _array(self, name: str, value: Any) -> Array:
        code = self.infos[name].type.tensor_type.elem_type
        try:
            wanted = element_type(code).numpy
            return np.asarray(value).astype(wanted, casting="same_kind")
        except (Unsupported, TypeError, ValueError) as error:
            problem = f"the value of '{name}' does not fit the input: {error}"
            raise ArgumentError(problem, "pass an array of the input's type") from None

    def _match(self, name: str, shape: Sequence[Dimension]) -> None:
        declared = _declared(self.infos[name])
        if declared is None:
            return
        problem = f"the input '{name}' has the shape {_show(declared)}, not {_show(shape)}"
        if len(declared) != len(shape):
            raise ArgumentError(problem, f"give it {len(declared)} dimensions")
        for own, given in zip(declared, shape, strict=True):
            if isinstance(own, int) and given not in (None, own):
                raise ArgumentError(problem, "change only the sizes that the model leaves open")
            if isinstance(own, str) and given not in (None, own):
                assert given is not None
                first, where = self.chosen.setdefault(own, (given, name))
                if first != given:
                    problem = f"the size '{own}' is {first} in '{where}', but {given} in '{name}'"
                    raise ArgumentError(problem, "give it one value")


def _declared(info: Any) -> list[Dimension] | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    # Some exporters write -1 or "?" for an open size.
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?") else None)
        for dim in info.type.tensor_type.shape.dim
    ]


def _checked(name: str, shape: Any) -> list[Dimension]:
    def is_dimension(x: Any) -> bool:
        is_integer = isinstance(x, int | np.integer) and not isinstance(x, bool)
        return bool(x >= 0) if is_integer else x is None or isinstance(x, str)

    if not (isinstance(shape, tuple | list) and all(map(is_dimension, shape))):
        remedy = "pass a tuple of sizes, with a name or None for one that stays open"
        raise ArgumentError(f"the shape {shape!r} of '{name}' is not valid", remedy)
    return [int(x) if isinstance(x, np.integer) else x for x in shape]


def _show(shape: Sequence[Dimension]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"
