"""Classic arrays, and the registry of global functions."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Final, NamedTuple

import numpy as np

import tecc
from tecc.compat import targets
from tecc.compat.base import BadValue
from tecc.compat.lanes import split_dtype
from tecc.errors import ArgumentError
from tecc.ir.dtypes import parse_dtype
from tecc.runtime import llvm, ndarray
from tecc.runtime.callbacks import registry

VERSION: Final = "0.19.0"
"""The last release with schedules."""


def _place(given: Any) -> targets.ClassicDevice:
    place = targets.device(given or "cpu")
    place.require_back_end()
    return place


def array(arr: Any, device: Any = None, mem_scope: Any = None, *, ctx: Any = None) -> Any:
    return ndarray.array(arr, _place(device or ctx))


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Any = None,
    mem_scope: Any = None,
    *,
    ctx: Any = None,
) -> ndarray.NDArray:
    scalar, lanes = split_dtype(dtype)
    if lanes > 1:
        shape = [*(shape if isinstance(shape, tuple | list) else [shape]), lanes]
    result = ndarray.empty(shape, scalar, _place(device or ctx))
    if result.dtype == "bfloat16":
        result.__class__ = _Bfloat16Array
    return result


class _Bfloat16Array(ndarray.NDArray):
    """NumPy had no such type, so classic programs exchange its bits as uint16."""

    __slots__ = ()

    def numpy(self) -> Any:
        return super().numpy().view("uint16")

    asnumpy = numpy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(super().numpy(), dtype, copy=copy)

    def copyfrom(self, source_array: Any) -> ndarray.NDArray:
        source = np.asarray(source_array)
        return super().copyfrom(source.view(self.dtype) if source.dtype == "uint16" else source)


class _Capsule(NamedTuple):
    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def from_dlpack(dltensor: Any) -> ndarray.NDArray:
    """Share the memory of a dense array on the CPU. It may come as a DLPack capsule."""
    if type(dltensor).__name__ == "PyCapsule":
        dltensor = _Capsule(dltensor)
    shared = np.from_dlpack(dltensor) if hasattr(dltensor, "__dlpack__") else None
    if shared is None or not shared.flags.c_contiguous:
        raise ArgumentError("this is not a dense array with __dlpack__", "copy it with nd.array")
    return ndarray.holding(shared, parse_dtype(shared.dtype))


class DataType(str):
    """A dtype stays a string, with the fields of its parts."""

    @property
    def bits(self) -> int:
        return int(re.sub(r"\D", "", split_dtype(self)[0]) or 1)

    @property
    def lanes(self) -> int:
        return split_dtype(self)[1]


def llvm_version_major(allow_none: bool = False) -> int:
    return int(re.findall(r"\d+", llvm.version())[0])


def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """Give a function a name for `call_packed`. It is a decorator too, with a name or without."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if f is None:
        return partial(register_func, func_name, override=override)
    if not (isinstance(func_name, str) and callable(f)):
        raise ArgumentError("register_func needs a name and a function", "pass them in that order")
    if func_name in registry and not override:
        raise ArgumentError(f"{func_name!r} is registered already", "pass override=True")
    registry[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if not (name in registry or allow_missing):
        raise BadValue(f"no function is registered as {name!r}", "call register_func first")
    return registry.get(name)


def list_global_func_names() -> list[str]:
    return list(registry)


def remove_global_func(name: str) -> None:
    registry.pop(name, None)


def _matmul(a: Any, b: Any, c: Any, transa: bool = False, transb: bool = False) -> None:
    """The external function that the tutorials call. Here it is one more kernel of tecc's."""
    left, right = np.asarray(a), np.asarray(b)
    c.copyfrom(_product()(left.T if transa else left, right.T if transb else right))


@cache
def _product() -> Any:
    return tecc.jit(lambda a, b: a @ b)


registry["tvm.contrib.cblas.matmul"] = _matmul
