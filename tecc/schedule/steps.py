"""The record of the primitives that were applied to a schedule."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from tecc.errors import Origin, here


class Step(NamedTuple):
    """One call: `result = subject.primitive(*args, **kwargs)`."""

    subject: Any
    """The stage or the schedule."""
    primitive: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    origin: Origin

    def __str__(self) -> str:
        keywords = [f"{key}={_brief(value)}" for key, value in self.kwargs.items()]
        arguments = ", ".join([*map(_brief, self.args), *keywords])
        subject = f"s[{self.subject.name}]" if hasattr(self.subject, "name") else "s"
        call = f"{subject}.{self.primitive}({arguments})"
        return call if self.result is None else f"{call} -> {_brief(self.result).strip('[]')}"


def _brief(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_brief, value))}]"
    return str(getattr(value, "name", None) or getattr(value, "__name__", None) or repr(value))


class _Recorder(Protocol):
    @property
    def _steps(self) -> list[Step]: ...


_Self = TypeVar("_Self", bound=_Recorder)
_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def recorded(
    primitive: Callable[Concatenate[_Self, _Params], _Result],
) -> Callable[Concatenate[_Self, _Params], _Result]:
    """Add each call that succeeds to the schedule's steps."""

    @functools.wraps(primitive)
    def record(self: _Self, /, *args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
        result = primitive(self, *args, **kwargs)
        self._steps.append(Step(self, primitive.__name__, args, kwargs, result, here()))
        return result

    return record
