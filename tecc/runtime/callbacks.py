"""Lets compiled CPU code call Python functions by name.

To the compiler such a call is one to a C function. Its symbol spells out the name and the types, so
an image needs nothing more to be loaded in another process.
"""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tecc.errors import ArgumentError
from tecc.ir.dtypes import DType, parse_dtype
from tecc.runtime.ndarray import holding

registry: Final[dict[str, Callable[..., Any]]] = {}
"""A name is looked up at each call."""

Parameter = Sequence[Any]
"""("text", constant), ("scalar", dtype), ("pointer",) or ("array", dtype, rank, is_writable).

A text is not passed. An array is passed as its address, its sizes and its strides.
"""

_PREFIX: Final = "tecc_python_"


def symbol_for(name: str, result: DType, parameters: Sequence[Parameter]) -> str:
    return _PREFIX + json.dumps([name, str(result), parameters]).encode().hex()


def is_callback(symbol: str) -> bool:
    return symbol.startswith(_PREFIX)


def registered(name: str) -> Callable[..., Any]:
    if name not in registry:
        raise ArgumentError(f"no function is registered as {name!r}", "call register_func first")
    return registry[name]


class Callbacks:
    """The C functions for those of some symbols that stand for Python ones."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._errors: list[BaseException] = []
        self.functions = {x: self._c_function(x) for x in symbols if is_callback(x)}
        self.addresses = {
            symbol: ctypes.c_size_t.from_buffer(function).value
            for symbol, function in self.functions.items()
        }

    def _c_function(self, symbol: str) -> Any:
        name, result, parameters = json.loads(bytes.fromhex(symbol.removeprefix(_PREFIX)))
        types = [type_ for parameter in parameters for type_ in _c_types(parameter)]
        prototype = ctypes.CFUNCTYPE(np.ctypeslib.as_ctypes_type(result), *types)
        return prototype(partial(self._call, name, parse_dtype(result), parameters))

    def _call(self, name: str, result: DType, parameters: Sequence[Parameter], *given: Any) -> Any:
        """An exception cannot pass through compiled code, so it waits until that returns."""
        if self._errors:
            return 0
        try:
            values = iter(given)
            answer = registered(name)(*(_value(parameter, values) for parameter in parameters))
            is_number = isinstance(answer, int | float | np.generic)
            return np.asarray(answer).astype(result.numpy).item() if is_number else 0
        except BaseException as error:
            self._errors.append(error)
            return 0

    def around(self, entry: Callable[..., Any]) -> Callable[..., Any]:
        """Make a function raise what the Python functions that it called have raised."""

        def call(*args: Any) -> Any:
            try:
                return entry(*args)
            finally:
                errors, self._errors = self._errors, []
                if errors:
                    raise errors[0]

        return call if self.functions else entry


def _c_types(parameter: Parameter) -> list[Any]:
    match parameter:
        case ("scalar", dtype):
            return [np.ctypeslib.as_ctypes_type(dtype)]
        case ("array", _, rank, _):
            return [ctypes.c_void_p, *[ctypes.c_int64] * 2 * rank]
    return [ctypes.c_void_p] if parameter[0] == "pointer" else []


def _value(parameter: Parameter, values: Iterator[Any]) -> Any:
    match parameter:
        case ("text", text):
            return text
        case ("pointer",):
            return ctypes.c_void_p(next(values))
        case ("array", dtype, rank, is_writable):
            address, *numbers = (next(values) for _ in range(1 + 2 * rank))
            return _array(address, parse_dtype(dtype), numbers[:rank], numbers[rank:], is_writable)
    return next(values)


def _array(
    address: int | None, dtype: DType, shape: list[int], strides: list[int], is_writable: bool
) -> Any:
    """An `NDArray` is always dense, so a tile of a wider array comes as a NumPy view."""
    bits = dtype.unsigned.numpy  # NumPy cannot make strided views of bfloat16.
    first: Any = (ctypes.c_char * dtype.bytes).from_address(address) if address else b""
    steps = [stride * dtype.bytes for stride in strides]
    view = as_strided(np.frombuffer(first, bits), shape, steps, writeable=is_writable)
    view = view.view(dtype.numpy)
    return holding(view, dtype) if view.flags.c_contiguous else view
