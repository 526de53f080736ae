"""What tecc leaves out of TVM. Importing it succeeds, since programs import more than they use."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Final, NoReturn

from tecc.errors import UnsupportedError

_AREAS: Final = {
    "relay relax nnvm meta_schedule graph_runtime graph_executor": (
        "TVM's graph compilers",
        "compile a model with tecc.compile_model, or a function with tecc.jit",
    ),
    "script hybrid Schedule": (
        "TVMScript or its schedules",
        "write it with te.compute or te.extern",
    ),
    "rpc micro": ("RPC", "copy the file from export_library to that machine, and load it there"),
    "ir_pass transform analysis stmt_functor arith body add_lower_pass instruments": (
        "TVM's IR or its passes",
        "print what tvm.lower returns to see the loops",
    ),
    "auto_scheduler": ("TVM's auto-scheduler", "use tecc.auto_schedule or tecc.tune"),
}


class NoSuchName(UnsupportedError, AttributeError):
    """`hasattr` gives false for it."""


def missing(name: str) -> NoSuchName:
    for parts, (area, remedy) in _AREAS.items():
        if not set(parts.split()).isdisjoint(name.split(".")):
            return NoSuchName(f"{name} is not available: tecc does not have {area}", remedy)
    remedy = "see the manual's page on classic TVM for what is covered"
    return NoSuchName(f"{name} is not among the classic names that tecc has", remedy)


class Absent(ModuleType):
    """A module, class or function that raises once it is used."""

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return Absent(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise missing(self.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return Absent, (self.__name__,)

    __getitem__ = __iter__ = __enter__ = __exit__ = __call__
    __instancecheck__ = __mro_entries__ = __call__
