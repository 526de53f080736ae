"""What tecc leaves out of TVM. Importing it succeeds, since programs import more than they use."""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import Any, Final, NoReturn

from tecc.errors import UnsupportedError

_AREAS: Final = {
    "relay relax nnvm meta_schedule graph_runtime graph_executor": (
        "TVM's graph compilers",
        "compile a model with tecc.compile_model, or a function with tecc.jit",
    ),
    "script hybrid": (
        "TVMScript or its schedules",
        "write it with te.compute or te.extern",
    ),
    "tir.Schedule tir.schedule": ("the schedules of TensorIR", "use te.create_schedule"),
    "rpc micro": ("RPC", "copy the file from export_library to that machine, and load it there"),
    "ir_pass transform analysis stmt_functor arith body params add_lower_pass instruments": (
        "TVM's IR or its passes",
        "print what tvm.lower returns to see the loops",
    ),
    "auto_scheduler": ("TVM's auto-scheduler", "use tecc.auto_schedule or tecc.tune"),
}


class NoSuchName(UnsupportedError, AttributeError):
    """`hasattr` gives false for it."""


def missing(name: str) -> NoSuchName:
    for parts, (area, remedy) in _AREAS.items():
        if any(f".{part}." in f".{name}." for part in parts.split()):
            return NoSuchName(f"{name} is not available: tecc does not have {area}", remedy)
    remedy = "see the manual's page on classic TVM for what is covered"
    return NoSuchName(f"{name} is not among the classic names that tecc has", remedy)


class Absent(ModuleType):
    """A module, class or function that raises once it is used."""

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return type(self)(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise missing(self.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__name__,)

    __getitem__ = __iter__ = __enter__ = __exit__ = __call__
    __instancecheck__ = __mro_entries__ = __call__


class Script(Absent):
    """TVMScript's decorators and annotations pass, so that the rest of their file can run.

    What they were put on raises once it is used.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_decorating = len(args) == 1 and isinstance(args[0], FunctionType | type)
        return Absent(self.__name__) if is_decorating else self

    def __getitem__(self, key: Any) -> Any:
        return self


def is_script(module: str) -> bool:
    return not {"script", "hybrid"}.isdisjoint(module.split("."))


def refuse_absent(thing: Any) -> None:
    if isinstance(thing, Absent):
        raise missing(thing.__name__)
