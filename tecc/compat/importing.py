"""Makes modules of the table in `names.py`. Each name is looked up at its first use."""

from __future__ import annotations

import importlib
import importlib.abc
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tecc.compat.absent import Absent, Script, is_script, missing
from tecc.compat.names import MODULES, canonical


def is_classic(module: str) -> bool:
    return module.partition(".")[0] in ("tvm", "topi")


class ClassicModule(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._sources: dict[str, tuple[str, str]] = {}
        for source, entries in MODULES[canonical(name)]:
            for entry in entries.split():
                ours, _, theirs = entry.partition("=")
                self._sources[ours] = source, theirs or ours
        self.__all__ = [name for name in self._sources if not name.endswith("*")]

    def __getattr__(self, name: str) -> Any:
        whole = f"{self.__name__}.{name}"
        if found := self._sources.get(name) or self._sources.get(f"{name.partition('_')[0]}_*"):
            source, attribute = found
            value = getattr(importlib.import_module(source, "tecc.compat"), attribute.strip("*"))
            # A name with a star stands for a family, and gives a function of the rest of the name.
            value = value(name.partition("_")[2]) if attribute.endswith("*") else value
        elif canonical(whole) in MODULES:
            value = classic_module(whole)
        elif is_script(whole):
            value = Script(whole)
        else:
            raise missing(whole)
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing from the module `topi.nn.conv2d` must not hide the function of that name."""
        if not (isinstance(value, ModuleType) and name in self._sources):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A template takes the modules that it names along to the tuner's workers."""
        return classic_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        return [*self.__all__, *(name for name in vars(self) if name not in self._sources)]


@cache
def classic_module(name: str) -> ClassicModule:
    return ClassicModule(name)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if is_classic(fullname) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if canonical(spec.name) in MODULES:
            return classic_module(spec.name)
        return (Script if is_script(spec.name) else Absent)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run."""
