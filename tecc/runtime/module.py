"""Modules: what `tecc.build` returns."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecc.errors import ArgumentError
from tecc.runtime.device import Device

Entry = Callable[..., None]


class Timing(NamedTuple):
    """Seconds per call, for each batch of calls."""

    results: tuple[float, ...]
    mean: float
    median: float
    min: float
    max: float
    std: float


class NoSuchFunction(ArgumentError, AttributeError):
    """Classic programs catch a failed lookup as an `AttributeError`."""


class Module:
    """Compiled functions. Calling the module calls the first one."""

    # As a slot, `__call__` leads straight to the native entry, with no Python frame on the way.
    __slots__ = (
        "__call__",
        "__weakref__",
        "_functions",
        "_sources",
        "imported_modules",
        "type_key",
    )

    entry_name = "__main__"
    """Stands for the first function, wherever a name is expected."""

    def __init__(
        self,
        type_key: str,
        functions: Mapping[str, Entry],
        sources: Mapping[str, Callable[[], str]],
        imported_modules: Sequence[Module] = (),
    ) -> None:
        self.type_key = type_key
        """"llvm", "stackvm" or "opencl"."""
        self.imported_modules = list(imported_modules)
        """For an OpenCL build, the module that holds the kernels."""
        self._functions = dict(functions)
        self._sources = sources
        self.__call__: Entry = next(iter(functions.values()), _not_callable)

    def __repr__(self) -> str:
        return f"Module({self.type_key!r}, functions={list(self._functions)})"

    @property
    def entry_func(self) -> Entry:
        return self.__call__

    def get_function(self, name: str) -> Entry:
        if name == self.entry_name:
            return self.entry_func
        if name not in self._functions:
            raise NoSuchFunction(f"there is no function {name!r}", f"use {list(self._functions)}")
        return self._functions[name]

    __getitem__ = get_function

    def get_source(self, fmt: str = "") -> str:
        """Return LLVM IR or "asm" for a CPU, bytecode for the stack VM, and C for OpenCL."""
        if fmt not in self._sources:
            formats = ", ".join(map(repr, self._sources))
            raise ArgumentError(f"this module has no {fmt!r} form", f"use one of {formats}")
        return self._sources[fmt]()

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., Timing]:
        """Return a function that takes the same arguments, and times `repeat` batches of calls.

        A batch has `number` calls, or more if it would be shorter than `min_repeat_ms`.
        """
        function = self.get_function(func_name)
        if not isinstance(dev, Device):
            raise ArgumentError(f"{dev!r} is not a device", "pass tecc.cpu(0) or tecc.opencl(0)")
        if number < 1 or repeat < 1:
            raise ArgumentError("there is nothing to time", "make number and repeat 1 or more")

        def batch(count: int, args: Sequence[Any]) -> float:
            start = time.perf_counter()
            for _ in range(count):
                function(*args)
            dev.sync()
            return time.perf_counter() - start

        def measure(*args: Any) -> Timing:
            batch(1, args)
            count, results = number, list[float]()
            while len(results) < repeat:
                seconds = batch(count, args)
                if seconds * 1000 >= min_repeat_ms:
                    results.append(seconds / count)
                else:
                    count = int(count * min(1.2 * min_repeat_ms / (seconds * 1000), 100)) + 1
            summaries: list[Callable[..., Any]] = [np.mean, np.median, np.min, np.max, np.std]
            return Timing(tuple(results), *(float(summary(results)) for summary in summaries))

        return measure


def _not_callable(*args: Any) -> None:
    raise ArgumentError("this module holds only kernels", "call the module that imports it")
