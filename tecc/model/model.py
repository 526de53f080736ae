"""A compiled model, which takes and gives arrays by name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final

import numpy as np

from tecc.driver.module import Module
from tecc.errors import ArgumentError, BoundsError, here
from tecc.ir.expr import Buffer
from tecc.model.arguments import is_array, plain_array
from tecc.model.interface import Interface, array_type
from tecc.runtime import ndarray
from tecc.runtime.device import opencl
from tecc.runtime.ndarray import NDArray

_MOST_SHAPES: Final = 1024


class Model:
    """What `tecc.compile_model` returns. Several threads may run it at once."""

    def __init__(self, module: Module, interface: Interface) -> None:
        self.module = module
        """Its function takes the inputs, and then the outputs to fill, in their order."""
        self.inputs = {buffer.name: array_type(buffer) for buffer in interface.inputs}
        self.outputs = {buffer.name: array_type(buffer) for buffer in interface.outputs}
        self._interface = interface
        self._output_shapes = lru_cache(_MOST_SHAPES)(interface.output_shapes)

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.module, self._interface.to_bytes())

    def export_library(self, file_name: str | os.PathLike[str], *, cc: str | None = None) -> None:
        """Write a `.so`, `.a` or `.o` with a C header, or a `.tecc` file. Weights are included."""
        self.module.export_library(file_name, cc=cc)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return new NumPy arrays, or arrays on the OpenCL device if an input is there."""
        arrays, shapes = self._checked(inputs)
        types = zip(shapes, [buffer.dtype for buffer in self._interface.outputs], strict=True)
        if self.module.type_key == "llvm":
            outputs = [ndarray.aligned_array(shape, dtype) for shape, dtype in types]
            self._call(*arrays, *outputs)
            return dict(zip(self.outputs, outputs, strict=True))
        homes = [x.device for x in arrays if isinstance(x, NDArray)]
        device = homes[0] if homes else opencl(0)
        arrays = [x if isinstance(x, NDArray) else ndarray.array(x, device) for x in arrays]
        outputs = [NDArray(shape, dtype, device) for shape, dtype in types]
        self._call(*arrays, *outputs)
        return dict(
            zip(self.outputs, outputs if homes else map(NDArray.numpy, outputs), strict=True)
        )

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[list[Any], list[tuple[int, ...]]]:
        """Return the inputs in their order, and the shapes of the outputs."""
        if type(inputs) is not dict or inputs.keys() != self.inputs.keys():
            self._check_names(inputs)
        arrays = [_array(buffer, inputs[buffer.name]) for buffer in self._interface.inputs]
        return arrays, self._output_shapes(tuple([array.shape for array in arrays]))

    def _call(self, *args: Any) -> None:
        try:
            self.module(*args)
        except (ArgumentError, BoundsError) as error:
            raise type(error)(error.problem, error.remedy, here(error.origin.subject)) from None

    def _check_names(self, inputs: object) -> None:
        remedy = f"pass a dict with {self.inputs}" if self.inputs else "pass an empty dict"
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"the inputs are a {type(inputs).__name__}, with no names", remedy)
        problems = [f"the model has no input {x!r}" for x in inputs if x not in self.inputs]
        problems += [f"the input {x!r} is missing" for x in self.inputs if x not in inputs]
        if problems:
            raise ArgumentError("; ".join(problems), remedy)


def _array(buffer: Buffer, value: Any) -> Any:
    """Return a contiguous NumPy array, or an array on OpenCL."""
    if type(value) is np.ndarray and value.dtype is buffer.dtype.numpy and value.flags.carray:
        return value
    if not (is_array(value) or isinstance(value, np.generic)):
        problem = f"the input '{buffer.name}' should be an array, but is {type(value).__name__}"
        raise ArgumentError(problem, f'make one with np.array(x, "{buffer.dtype}")')
    array, dtype = plain_array(buffer.name, np.asarray(value) if np.isscalar(value) else value)
    if dtype is not buffer.dtype:
        problem = f"the input '{buffer.name}' should have dtype {buffer.dtype}, but has {dtype}"
        raise ArgumentError(problem, f'convert it with .astype("{buffer.dtype}")')
    return array if isinstance(array, NDArray) else np.asarray(array, order="C")


def _unpickle(module: Module, interface: bytes) -> Model:
    return Model(module, Interface.from_bytes(interface))
