"""What several classic names are built on."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Final, Self

from tecc.errors import ArgumentError

_entered: Final[ContextVar[tuple[Any, ...]]] = ContextVar("entered", default=())


class BadValue(ArgumentError, ValueError):
    """Classic programs catch it as a `ValueError`."""


class Scoped:
    """A setting that holds inside its `with`."""

    def __enter__(self) -> Self:
        _entered.set((self, *_entered.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[1:])

    @classmethod
    def entered(cls) -> list[Self]:
        """Those of this class that hold now, the innermost first."""
        return [setting for setting in _entered.get() if isinstance(setting, cls)]
